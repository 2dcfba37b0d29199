//! The log of denials. Its lines read as those of Kafka's `kafka-authorizer.log`.

use std::net::IpAddr;
use std::time::Duration;

use parking_lot::Mutex;
use zooka_access::{Operation, Resource, host_text};
use zooka_security::Principal;
use zooka_types::Time;

/// A client that retries in a loop must not fill the disk.
const LINES_A_SECOND: u64 = 100;
const MAX_NAME_BYTES: usize = 256;

#[derive(Default)]
pub(super) struct Denials {
    /// When the present second ends, and the denials in it.
    second: Mutex<(Time, u64)>,
}

impl Denials {
    pub fn record(
        &self,
        (principal, address): (&Principal, IpAddr),
        request: &str,
        operation: Operation,
        resource: Resource,
    ) {
        let (is_logged, left_out) = self.count(Time::now());
        if left_out > 0 {
            tracing::info!("{left_out} more denials in one second were not logged");
        }
        if is_logged {
            let (kind, name) = resource.parts();
            let [principal, name] = [principal.as_str(), name]
                .map(|text| text[..text.floor_char_boundary(MAX_NAME_BYTES)].escape_debug());
            tracing::info!(
                "Principal = {principal} is Denied Operation = {} from host = {} \
                 on resource = {}:LITERAL:{name} for request = {request}",
                operation.name(),
                host_text(address),
                kind.name(),
            );
        }
    }

    /// Whether this denial gets a line, and how many of an earlier second got none.
    fn count(&self, now: Time) -> (bool, u64) {
        let (end, count) = &mut *self.second.lock();
        let mut left_out = 0;
        if now >= *end {
            left_out = std::mem::take(count).saturating_sub(LINES_A_SECOND);
            *end = now + Duration::from_secs(1);
        }
        *count += 1;
        (*count <= LINES_A_SECOND, left_out)
    }
}

#[test]
fn a_flood_of_denials_is_counted() {
    let denials = Denials::default();
    assert_eq!((0..250).filter(|_| denials.count(Time(5)).0).count(), 100);
    assert_eq!(denials.count(Time(1005)), (true, 150));
}

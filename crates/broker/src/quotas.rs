//! Kafka's throttling: a client over its quota is answered as usual, with the time that it owes,
//! and its connection is not read until that has passed.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use zooka_access::quota::{Meter, Quota, Quotas, Windows};
use zooka_config::{BrokerConfig, keys};
use zooka_types::{ApiError, ErrorCode, Time};

use crate::handlers::Context;

pub(crate) fn windows(config: &BrokerConfig) -> Windows {
    let length = config.get(keys::QUOTA_WINDOW_SIZE_SECONDS);
    Windows {
        length,
        burst: length * (config.get(keys::QUOTA_WINDOW_NUM) - 1).max(1).unsigned_abs(),
        mutation_burst: config.get(keys::CONTROLLER_QUOTA_WINDOW_SIZE_SECONDS)
            * config.get(keys::CONTROLLER_QUOTA_WINDOW_NUM).unsigned_abs(),
    }
}

/// The milliseconds that the sender owes after `amount`.
#[inline]
pub(crate) fn charge(quotas: &Quotas, quota: Option<Quota>, amount: impl FnOnce() -> f64) -> i32 {
    quota.map_or(0, |quota| millis(quotas.charge(quota, amount(), Time::now())))
}

fn millis(span: Duration) -> i32 {
    span.as_millis().try_into().unwrap_or(i32::MAX)
}

/// Also gives the time that `work` has kept a thread busy, in the unit of `Meter::RequestTime`.
pub(crate) async fn timed<T>(mut work: Pin<&mut impl Future<Output = T>>) -> (T, f64) {
    let mut spent = Duration::ZERO;
    let outcome = poll_fn(|cx| {
        let began = Instant::now();
        let polled = work.as_mut().poll(cx);
        spent += began.elapsed();
        polled
    });
    (outcome.await, 100.0 * spent.as_secs_f64())
}

/// One request's dealings with its sender's quota on creating and deleting partitions.
pub(crate) struct Mutations<'a> {
    quotas: &'a Quotas,
    quota: Option<Quota>,
    /// The client knows `THROTTLING_QUOTA_EXCEEDED`. An older one is served, and then muted.
    is_strict: bool,
    owes_until: AtomicU64,
}

impl Mutations<'_> {
    pub fn of(cx: &Context, is_strict: bool) -> Mutations<'_> {
        let quotas = &cx.broker.quotas;
        let quota = quotas.of(Meter::Mutations, cx.peer.principal.name(), cx.client_id.as_bytes());
        Mutations { quotas, quota, is_strict, owes_until: AtomicU64::new(0) }
    }

    /// Whoever owes nothing may take any number, so that no topic is too large ever to be made.
    pub fn spend(&self, partitions: usize) -> Result<(), ApiError> {
        let (Some(quota), now) = (self.quota, Time::now()) else { return Ok(()) };
        let owe = |span: Duration| self.owes_until.store((now + span).0, Ordering::Relaxed);
        let owed = self.quotas.owed(quota, now);
        if self.is_strict && millis(owed) > 0 {
            owe(owed);
            return Err(ErrorCode::ThrottlingQuotaExceeded.because(format_args!(
                "this client has used up its controller_mutation_rate; try again in {} s",
                owed.as_secs().saturating_add(1)
            )));
        }
        let owed = self.quotas.charge(quota, partitions as f64, now);
        if !self.is_strict {
            owe(owed);
        }
        Ok(())
    }

    pub fn throttle_ms(&self) -> i32 {
        let left = self.owes_until.load(Ordering::Relaxed).saturating_sub(Time::now().0);
        millis(Duration::from_millis(left))
    }
}

//! Limits on the traffic that brings replicas into sync, which reassignments set.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use zooka_config::{BrokerConfig, keys, topic_keys};
use zooka_types::{BrokerId, Time};

use super::Partition;

/// Unused allowance is kept for this long.
const BURST: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(crate) enum Side {
    Leader,
    Follower,
}

pub(crate) struct Throttle {
    bytes_per_second: AtomicI64,
    /// When the bytes sent so far are paid for, in microseconds of `Time`.
    paid_at: Mutex<u64>,
}

pub(crate) struct Throttles([Throttle; 2]);

impl Default for Throttles {
    fn default() -> Throttles {
        Throttles(std::array::from_fn(|_| Throttle {
            bytes_per_second: AtomicI64::new(i64::MAX),
            paid_at: Mutex::new(0),
        }))
    }
}

impl Throttles {
    pub fn configure(&self, config: &BrokerConfig) {
        let rates =
            [keys::LEADER_REPLICATION_THROTTLED_RATE, keys::FOLLOWER_REPLICATION_THROTTLED_RATE];
        for (throttle, key) in self.0.iter().zip(rates) {
            let rate = config.get(key).max(1);
            if throttle.bytes_per_second.swap(rate, Ordering::Relaxed) != rate {
                *throttle.paid_at.lock() = 0;
            }
        }
    }

    /// The throttle, if it has a rate and the topic lists this broker's replica under it.
    pub fn over(&self, side: Side, partition: &Partition, me: BrokerId) -> Option<&Throttle> {
        let throttle = &self.0[side as usize];
        if throttle.bytes_per_second.load(Ordering::Relaxed) == i64::MAX {
            return None;
        }
        let listed = partition.settings().config.get(match side {
            Side::Leader => topic_keys::LEADER_REPLICATION_THROTTLED_REPLICAS,
            Side::Follower => topic_keys::FOLLOWER_REPLICATION_THROTTLED_REPLICAS,
        });
        let ours = format!("{}:{me}", partition.id.index);
        listed.iter().any(|entry| entry == "*" || *entry == ours).then_some(throttle)
    }
}

impl Throttle {
    pub fn is_exceeded(&self, now: Time) -> bool {
        *self.paid_at.lock() > now.0 * 1000
    }

    pub fn charge(&self, bytes: usize, now: Time) {
        let rate = self.bytes_per_second.load(Ordering::Relaxed).unsigned_abs();
        let earliest = (now.0 * 1000).saturating_sub(BURST.as_micros() as u64);
        let mut paid_at = self.paid_at.lock();
        *paid_at = paid_at.max(earliest) + bytes as u64 * 1_000_000 / rate;
    }
}

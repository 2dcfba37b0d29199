//! Limits on what each user, client id and address may use in a second.
//!
//! An account is a bucket that fills at its quota's rate. Whoever takes more than is there owes
//! the time that the rest takes to arrive.

mod accounts;
mod rates;
#[cfg(test)]
mod tests;

use std::hash::{BuildHasher, Hash, RandomState};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use zooka_config::Properties;
use zooka_types::Time;
use zooka_znodes::ConfigEntity;

use accounts::Accounts;
use rates::Table;
pub use rates::get_quota_keys;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Meter {
    /// In bytes.
    Produce,
    /// In bytes.
    Fetch,
    /// In hundredths of a second of one thread.
    RequestTime,
    /// In partitions that are created or deleted.
    Mutations,
    Connections,
}

/// Kafka measures rates in windows, which here give the size of a bucket.
#[derive(Debug, Clone, Copy, Default)]
pub struct Windows {
    pub length: Duration,
    /// How long unused allowance is kept.
    pub burst: Duration,
    pub mutation_burst: Duration,
}

#[derive(Default)]
pub struct Quotas {
    /// A bit for each meter on which anyone has a quota. A request looks at no more without one.
    metered: AtomicU8,
    table: ArcSwap<(Table, Windows)>,
    accounts: Mutex<Accounts>,
    /// Accounts go by a keyed hash, so that long names take no room.
    hasher: RandomState,
}

/// One sender's limit on one meter.
#[derive(Debug, Clone, Copy)]
pub struct Quota {
    account: u64,
    /// The user's account for all of its client ids, for when there is no room for one more.
    fallback: u64,
    /// A rate of 0 is always exceeded, by one `window`.
    rate: f64,
    /// In seconds.
    burst: f64,
    window: Duration,
    /// Kafka forgets old request time and connections, and makes them wait one window at most.
    is_capped: bool,
}

impl Quota {
    /// More than this at once would put even an idle sender in debt.
    pub fn capacity(&self) -> f64 {
        self.rate * self.burst
    }
}

impl Quotas {
    /// Puts the settings of `changed` in force. With `is_all`, every other entity has none.
    pub fn configure(
        &self,
        windows: Windows,
        changed: impl IntoIterator<Item = (ConfigEntity, Properties)>,
        is_all: bool,
    ) {
        let mut table = if is_all { Table::default() } else { self.table.load().0.clone() };
        changed.into_iter().for_each(|(entity, entries)| table.set(&entity, &entries));
        self.metered.store(table.metered(), Ordering::Relaxed);
        self.table.store(Arc::new((table, windows)));
    }

    /// Whether anyone has a quota on it.
    #[inline]
    pub fn is_metered(&self, meter: Meter) -> bool {
        self.metered.load(Ordering::Relaxed) & 1 << meter as u8 != 0
    }

    #[inline]
    pub fn of(&self, meter: Meter, user: &str, client_id: &[u8]) -> Option<Quota> {
        if !self.is_metered(meter) {
            return None;
        }
        let (rate, owner) = self.table.load().0.of_client(meter, user, client_id)?;
        Some(self.quota(meter, rate, owner, user))
    }

    pub fn of_address(&self, address: IpAddr) -> Option<Quota> {
        let address = address.to_canonical();
        let rate = self.table.load().0.of_address(address)?;
        Some(self.quota(Meter::Connections, rate, address, ""))
    }

    /// For the connections to one listener, or with no name to all.
    pub fn of_listener(&self, name: &str, rate: f64) -> Quota {
        self.quota(Meter::Connections, rate, name, name)
    }

    /// How long the sender has to wait.
    pub fn owed(&self, quota: Quota, now: Time) -> Duration {
        self.charge(quota, 0.0, now)
    }

    /// How long the sender has to wait, after this.
    pub fn charge(&self, quota: Quota, amount: f64, now: Time) -> Duration {
        self.accounts.lock().charge(quota, amount, now)
    }

    fn quota(&self, meter: Meter, rate: f64, owner: impl Hash, user: &str) -> Quota {
        let Windows { length, burst, mutation_burst } = self.table.load().1;
        let is_capped = matches!(meter, Meter::RequestTime | Meter::Connections);
        // A debt is a time, which means nothing at another rate, so a new rate is a new account.
        let terms = (meter, rate.to_bits());
        Quota {
            account: self.hasher.hash_one((terms, 0, owner)),
            fallback: self.hasher.hash_one((terms, 1, user)),
            rate,
            burst: if meter == Meter::Mutations { mutation_burst } else { burst }.as_secs_f64(),
            window: length,
            is_capped,
        }
    }
}

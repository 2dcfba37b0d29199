//! What each sender has used. A full bucket is the same as none, so only recent senders are kept.

use std::collections::HashMap;
use std::time::Duration;

use zooka_types::Time;

use super::Quota;

/// Below this many accounts none are looked over.
const FEW: usize = 1024;
pub(super) const MAX_ACCOUNTS: usize = 100_000;

#[derive(Default)]
pub(super) struct Accounts {
    /// When each bucket is full again, in seconds of `Time`.
    pub full_at: HashMap<u64, f64>,
    sweep_at: usize,
    swept: f64,
}

impl Accounts {
    pub fn charge(&mut self, quota: Quota, amount: f64, now: Time) -> Duration {
        if quota.rate == 0.0 {
            return quota.window;
        }
        let now = Duration::from_millis(now.0).as_secs_f64();
        let is_crowded = self.full_at.len() >= MAX_ACCOUNTS;
        if self.full_at.len() >= self.sweep_at || is_crowded && now >= self.swept + 1.0 {
            self.full_at.retain(|_, full_at| *full_at > now);
            (self.sweep_at, self.swept) = (FEW.max(2 * self.full_at.len()), now);
        }
        let has_room =
            self.full_at.len() < MAX_ACCOUNTS || self.full_at.contains_key(&quota.account);
        let key = if has_room { quota.account } else { quota.fallback };
        let full_at = self.full_at.entry(key).or_default();
        *full_at = full_at.max(now) + amount / quota.rate.max(f64::MIN_POSITIVE);
        let mut owed = *full_at - now - quota.burst;
        if quota.is_capped {
            *full_at = full_at.min(now + 2.0 * quota.burst);
            owed = owed.min(quota.window.as_secs_f64());
        }
        Duration::try_from_secs_f64(owed.max(0.0)).unwrap_or(Duration::MAX)
    }
}

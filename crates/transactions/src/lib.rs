//! The transaction coordinator for one partition of `__transaction_state`, as a state machine.
//!
//! A transaction changes only when a committed record is replayed, and each transactional id has
//! at most one write in flight. So whatever a client is told, and whatever a marker says, is what
//! the next coordinator will load. For the same reason the driver sends `Started` only once all
//! that it has replayed is committed.
//!
//! Internal to zooka: nothing here is promised to stay.

pub mod format;
mod requests;
mod rules;
mod shard;
mod transaction;

use std::time::Duration;

pub use requests::*;
pub use shard::Shard;
pub use transaction::{State, Transaction};
use zooka_types::ErrorCode;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Config {
    pub max_timeout: Duration,
    pub timeout_check_interval: Duration,
    /// In one shard.
    pub max_ids: usize,
    pub id_expiry: Duration,
    pub expiry_check_interval: Duration,
}

/// Kafka's defaults.
impl Default for Config {
    fn default() -> Config {
        Config {
            max_timeout: Duration::from_mins(15),
            timeout_check_interval: Duration::from_secs(10),
            max_ids: 1_000_000,
            id_expiry: Duration::from_hours(7 * 24),
            expiry_check_interval: Duration::from_hours(1),
        }
    }
}

impl Config {
    /// The timeout that a producer asks for, if it may have it.
    pub fn timeout(&self, millis: i32) -> Result<Duration, ErrorCode> {
        let timeout = Duration::from_millis(millis.try_into().unwrap_or(0));
        if timeout.is_zero() || timeout > self.max_timeout {
            return Err(ErrorCode::InvalidTransactionTimeout);
        }
        Ok(timeout)
    }
}

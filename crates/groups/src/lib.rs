//! The group coordinator for one partition of `__consumer_offsets`, as a state machine.
//!
//! Offsets change only when a committed record is replayed, while loading and while serving
//! alike, so what a client reads is what the next coordinator will load. Membership runs ahead of
//! the log, and is stored before a member is told what it owns, and when the group empties.
//!
//! Internal to zooka: nothing here is promised to stay.

mod catalog;
mod classic;
mod consumer;
mod context;
mod embedded;
pub mod format;
mod offsets;
mod requests;
mod shard;

use std::time::Duration;

pub use catalog::*;
pub use consumer::{
    Assignor, Beat, Candidate, ConsumerConfig, ConsumerDescription, DescribedConsumer, Sight,
    Standing, Subscription,
};
pub use requests::*;
pub use shard::Shard;
pub use zooka_coordinator::machine;
use zooka_coordinator::timers;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Config {
    pub min_session_timeout: Duration,
    pub max_session_timeout: Duration,
    pub max_group_size: usize,
    /// In one shard.
    pub max_groups: usize,
    pub initial_rebalance_delay: Duration,
    /// In UTF-16 code units, which is how Kafka counts.
    pub max_metadata_length: usize,
    pub offsets_retention: Duration,
    pub retention_check_interval: Duration,
    /// How long a reply waits for its records to commit.
    pub commit_timeout: Duration,
    pub consumer: ConsumerConfig,
}

/// Kafka's defaults.
impl Default for Config {
    fn default() -> Config {
        Config {
            min_session_timeout: Duration::from_secs(6),
            max_session_timeout: Duration::from_mins(30),
            max_group_size: usize::MAX,
            max_groups: 100_000,
            initial_rebalance_delay: Duration::from_secs(3),
            max_metadata_length: 4096,
            offsets_retention: Duration::from_hours(7 * 24),
            retention_check_interval: Duration::from_mins(10),
            commit_timeout: Duration::from_secs(5),
            consumer: ConsumerConfig::default(),
        }
    }
}

impl Config {
    pub fn metadata_fits(&self, metadata: &str) -> bool {
        metadata.len() <= format::MAX_TEXT_BYTES
            && metadata.encode_utf16().count() <= self.max_metadata_length
    }
}

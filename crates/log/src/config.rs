//! A topic's settings, as far as they bear on its logs.

use std::time::Duration;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// The default is Kafka's.
#[derive(Debug, Clone, PartialEq)]
pub struct LogConfig {
    pub segment_bytes: u32,
    pub segment_age: Duration,
    /// Up to this much is taken off each segment's age, so that partitions do not all roll at once.
    pub segment_jitter: Duration,
    pub index_bytes: u32,
    pub index_interval_bytes: u32,
    pub retention_age: Option<Duration>,
    pub retention_bytes: Option<u64>,
    /// `cleanup.policy` has `delete`; without it, retention does not apply.
    pub deletes: bool,
    pub compacts: bool,
    /// How long compaction keeps a tombstone, or the marker of a transaction that has no records left.
    pub delete_retention: Duration,
    pub min_compaction_lag: Duration,
    pub max_compaction_lag: Option<Duration>,
    pub min_dirty_ratio: f64,
    pub preallocate: bool,
    pub flush_messages: Option<u64>,
    pub flush_interval: Option<Duration>,
    pub producer_expiry: Duration,
}

impl Default for LogConfig {
    fn default() -> LogConfig {
        LogConfig {
            segment_bytes: 1 << 30,
            segment_age: 7 * DAY,
            segment_jitter: Duration::ZERO,
            index_bytes: 10 << 20,
            index_interval_bytes: 4096,
            retention_age: Some(7 * DAY),
            retention_bytes: None,
            deletes: true,
            compacts: false,
            delete_retention: DAY,
            min_compaction_lag: Duration::ZERO,
            max_compaction_lag: None,
            min_dirty_ratio: 0.5,
            preallocate: false,
            flush_messages: None,
            flush_interval: None,
            producer_expiry: DAY,
        }
    }
}

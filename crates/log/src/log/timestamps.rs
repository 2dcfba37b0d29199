//! The timestamps on which retention, rolling, compaction and searches depend.

use std::time::Duration;

use zooka_types::Timestamp;

use super::Log;
use crate::error::{Result, none_if_corrupt, unless_full};
use crate::segment::Verification;

/// A timestamp further than this after the time of its write is in another unit, or is garbage.
const MAX_TIMESTAMP_LEAD: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// Whether a record's `timestamp` can give the age of a segment that was written at `write_time`.
#[inline]
pub(crate) fn is_plausible(timestamp: Timestamp, write_time: Timestamp) -> bool {
    timestamp >= Timestamp(0) && timestamp <= write_time + MAX_TIMESTAMP_LEAD
}

impl Log {
    /// The largest timestamp in a segment. The time index has no checksum, so the first call
    /// verifies its last entry against the records, and rebuilds it if they disagree.
    pub(super) fn get_max_timestamp(&mut self, index: usize) -> Result<Timestamp> {
        self.get_verified_max_timestamp(index, Verification::Tail)
    }

    fn get_verified_max_timestamp(
        &mut self,
        index: usize,
        mut level: Verification,
    ) -> Result<Timestamp> {
        if self.segments[index].max_timestamp_verification < level {
            let result = self.segments[index].verify_max_timestamp(&self.place, level);
            if none_if_corrupt(result)? != Some(true) {
                // The batch may be the corrupt one of the two.
                self.scan_for_corruption(index)?;
                let segment = &mut self.segments[index];
                tracing::warn!(
                    "the time index of segment {} of {} disagrees with its records; rebuilding it",
                    segment.base,
                    self.partition
                );
                segment.rebuild_time_index(&self.place, self.config.index_interval_bytes)?;
                unless_full(segment.flush_indexes(&self.place))?;
                level = Verification::Full;
            }
            self.segments[index].max_timestamp_verification = level;
        }
        self.segments[index].max_timestamp(&self.place)
    }

    /// The time from which retention and `min.compaction.lag.ms` count a segment's age: its largest
    /// timestamp, or its modification time if that timestamp is absent, implausible or unreadable.
    /// An age of `age_limit` or more lets records be deleted, so it gets a full verification.
    pub(super) fn get_retention_timestamp(
        &mut self,
        index: usize,
        age_limit: Duration,
        now: Timestamp,
    ) -> Result<Timestamp> {
        let timestamp = self.compute_retention_timestamp(index, Verification::Tail, now)?;
        if now - timestamp < age_limit {
            return Ok(timestamp);
        }
        self.compute_retention_timestamp(index, Verification::Full, now)
    }

    fn compute_retention_timestamp(
        &mut self,
        index: usize,
        level: Verification,
        now: Timestamp,
    ) -> Result<Timestamp> {
        let max_timestamp = none_if_corrupt(self.get_verified_max_timestamp(index, level))?
            .unwrap_or(Timestamp::NONE);
        let segment = &mut self.segments[index];
        let is_intact = segment.corrupt_ranges.is_empty();
        if is_intact && (Timestamp(0)..=now).contains(&max_timestamp) {
            return Ok(max_timestamp);
        }
        let modified = self.place.last_written(segment.base)?;
        if is_plausible(max_timestamp, modified) {
            return Ok(if is_intact { max_timestamp } else { max_timestamp.max(modified) });
        }
        let entry = segment.find_time_entry_below(&self.place, modified + MAX_TIMESTAMP_LEAD)?;
        Ok(entry.map_or(modified, |entry| entry.timestamp.max(modified)))
    }
}

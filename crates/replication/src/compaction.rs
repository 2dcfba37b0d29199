//! Keeps a follower of a compacted topic from missing tombstones and transaction markers.
//!
//! The leader removes both after `delete.retention.ms`. A follower that then continues from its
//! old log end offset keeps the deleted key or the aborted record, and serves it once it leads.

use std::time::Duration;

use zooka_records::{BatchHeader, HEADER_BYTES, batches};
use zooka_types::{BrokerId, Offset, Time, Timestamp};

use crate::{FetchPosition, Now, Replica};

/// The longest interval between fetch responses for which a copy counts as uninterrupted. The
/// leader holds compaction back for twice as long.
const COPY_IDLE_TIMEOUT: Duration = Duration::from_secs(150);

/// A follower's progress from an empty log to the leader's high watermark.
#[derive(Debug, Clone, Copy)]
pub(crate) struct FullCopy {
    started_at: Time,
    leader: BrokerId,
    last_response_at: Time,
}

impl Replica {
    /// The offset below which the log may be compacted: the last stable offset, or the fetch
    /// offset of a follower that is catching up.
    pub fn get_compaction_limit(&mut self, now: Time) -> Offset {
        let leader = self.leader().ok();
        let copy_offset = leader.and_then(|it| it.get_min_copy_offset(COPY_IDLE_TIMEOUT * 2, now));
        let last_stable = self.last_stable();
        copy_offset.map_or(last_stable, |offset| offset.min(last_stable))
    }

    /// Whether `records`, the leader's response to `position`, skip offsets that may have held
    /// tombstones or markers for records in this log. Call it for each response.
    pub(crate) fn may_have_missed_tombstones(
        &mut self,
        position: &FetchPosition,
        records: &[u8],
        leader_high_watermark: Offset,
        now: Now,
    ) -> bool {
        // An ISR member is never below the high watermark, and compaction never above it.
        if !self.log.config().compacts || position.offset >= leader_high_watermark {
            self.full_copy = None;
            return false;
        }
        // The other half is a margin for clocks: a batch's timestamp comes from its producer's.
        let safe_age = self.log.config().delete_retention / 2;
        let is_valid = |copy: &FullCopy| {
            let idle_time = now.time - copy.last_response_at;
            now.time - copy.started_at < safe_age
                || copy.leader == position.leader && idle_time < COPY_IDLE_TIMEOUT
        };
        let copy_start = match position.offset <= position.log_start {
            true => Some(now.time),
            false => self.full_copy.filter(is_valid).map(|copy| copy.started_at),
        };
        if let Some(started_at) = copy_start {
            let leader = position.leader;
            self.full_copy = Some(FullCopy { started_at, leader, last_response_at: now.time });
            return false;
        }
        // A skipped tombstone is newer than our last batch.
        let is_recent = |time: Timestamp| time <= now.wall && now.wall - time < safe_age;
        skips_offsets(position.offset, records)
            && !self.read_timestamp_before(position.offset).is_some_and(is_recent)
    }

    fn read_timestamp_before(&mut self, offset: Offset) -> Option<Timestamp> {
        let slice = self.log.read(offset + -1, HEADER_BYTES, offset, true).ok()??;
        Some(BatchHeader::parse(&slice.read().ok()?).ok()??.max_timestamp)
    }
}

/// Whether `records` lack any offset from `first_offset` to their end.
fn skips_offsets(first_offset: Offset, records: &[u8]) -> bool {
    let mut next_offset = first_offset;
    // The headers of message formats 0 and 1 give no record count.
    let headers = batches(records).map_while(Result::ok).map(|batch| batch.header);
    headers.take_while(|header| header.old_format.is_none()).any(|header| {
        let expected_offset = std::mem::replace(&mut next_offset, header.next_offset());
        header.base_offset > expected_offset || header.count <= header.last_offset_delta
    })
}

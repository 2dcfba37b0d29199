//! Writes down, without a sync, what could otherwise be had only by reading the log.
//!
//! A snapshot is written last. So as long as the page cache lives, a snapshot's name proves that
//! the log, its indexes and its epochs are complete below that offset.

use std::ops::RangeBounds;

use zooka_types::{Offset, Timestamp};

use super::{Log, holding};
use crate::disk::File;
use crate::error::{At, Result};
use crate::names::Kind;
use crate::producers::Producers;
use crate::segment::Segment;
use crate::snapshot;

/// About the most of one log that a restart after a kill has to read.
const SAVE_EVERY_BYTES: u64 = 16 << 20;
/// Stretches that interval where snapshots are large, so that they stay a small share of the writes.
const BYTES_PER_PRODUCER: u64 = 8 << 10;
/// A snapshot up to this size is written at every roll.
const SMALL_SNAPSHOT_BYTES: usize = 512;
const MAX_PENDING_ENTRIES: usize = 256;
/// Inside the active segment. The older one serves a truncation to just below the newer.
const KEPT_SNAPSHOTS: usize = 2;

impl Log {
    /// Completes the files for a clean shutdown. `LogDir::close` then syncs them.
    pub fn close(&mut self) -> Result<()> {
        self.cut_to_size(self.expected_size > 0)?;
        self.save_losses()?;
        self.active_mut().0.index_newest();
        self.flush_metadata()?;
        if self.place.shared.is_kafkas {
            // Kafka logs an error for a segment without indexes, even an empty one.
            let (active, place) = self.active_mut();
            active.flush_indexes(place)?;
        }
        if self.snapshots.last().unwrap_or(&self.segments[0].base) != &self.end {
            self.save(self.end)?;
        }
        self.retire();
        Ok(())
    }

    /// The append has succeeded whatever happens here. A fault that lasts shows at the next roll.
    #[inline]
    pub(super) fn save_if_due(&mut self) {
        let interval =
            SAVE_EVERY_BYTES.max(self.producers.iter().len() as u64 * BYTES_PER_PRODUCER);
        let outcome = if self.unsaved_bytes >= interval {
            self.save(self.end)
        } else if self.active().pending_entries() >= MAX_PENDING_ENTRIES {
            let (active, place) = self.active_mut();
            active.flush_indexes(place)
        } else {
            return;
        };
        if let Err(error) = outcome {
            tracing::debug!("cannot write the indexes of {} yet: {error}", self.partition);
        }
    }

    /// The indexes of every segment that is not yet synced, and the epochs.
    pub(super) fn flush_metadata(&mut self) -> Result<()> {
        let (first, active) =
            (holding(&self.segments, self.sync.recovery_point), self.active().base);
        for segment in &mut self.segments[first..] {
            if segment.size > 0 || segment.base != active {
                segment.flush_indexes(&self.place)?;
            }
        }
        self.save_txn_index_checksums()?;
        // An epoch with no batches is dropped at the next start, so an empty log needs no file.
        if self.end > self.segments[0].base { self.epochs.save(&self.place) } else { Ok(()) }
    }

    /// `offset` is the log's end, or the base of the segment that comes next.
    pub(super) fn save(&mut self, offset: Offset) -> Result<()> {
        self.unsaved_bytes = 0;
        self.flush_metadata_below(offset)?;
        self.write_snapshot(offset, &snapshot::encode(&self.producers))?;
        match self.snapshots.iter().nth_back(KEPT_SNAPSHOTS - 1) {
            Some(&oldest_kept) => self.remove_snapshots(self.active().base.next()..oldest_kept),
            None => Ok(()),
        }
    }

    /// As `save`, but leaves out a snapshot that is larger than the segments since the last one, so
    /// that snapshots stay in proportion to the log.
    pub(super) fn save_before_roll(&mut self, next_base: Offset) -> Result<()> {
        let snapshot_bytes = self.producers.iter().len() * snapshot::ENTRY_BYTES;
        let mut log_bytes = SMALL_SNAPSHOT_BYTES;
        for segment in self.segments.iter().rev() {
            log_bytes += segment.size as usize;
            if log_bytes >= snapshot_bytes {
                return self.save(next_base);
            } else if self.snapshots.binary_search(&segment.base).is_ok() {
                break;
            }
        }
        // One that `maintain` or `close` has written would stay permanently at a segment's base.
        self.flush_metadata_below(next_base)?;
        self.remove_snapshots(next_base..)
    }

    fn flush_metadata_below(&mut self, offset: Offset) -> Result<()> {
        self.flush_metadata()?;
        self.sync.stalled = false;
        if offset > self.active().base {
            let (active, place) = self.active_mut();
            active.flush_indexes(place)?;
        }
        Ok(())
    }

    fn write_snapshot(&mut self, offset: Offset, bytes: &[u8]) -> Result<Box<dyn File>> {
        // Listed first, since a write that fails can leave a file that truncation must remove.
        if let Err(index) = self.snapshots.binary_search(&offset) {
            self.snapshots.insert(index, offset);
        }
        self.place.disk().write(&self.place.path(offset, Kind::Snapshot), bytes)
    }

    /// Writes and syncs the snapshot at a segment's `base` if there is none. Call it before the
    /// batches below `base` are deleted or compacted.
    pub(super) fn ensure_snapshot(&mut self, base: Offset) -> Result<()> {
        if self.snapshots.binary_search(&base).is_ok() || self.producers.iter().len() == 0 {
            return Ok(());
        }
        let (producers, _) = self.retry_on_corruption(|log| log.replay_producers(base))?;
        let path = self.place.path(base, Kind::Snapshot);
        let result = self.write_snapshot(base, &snapshot::encode(&producers));
        result
            .and_then(|file| file.sync().at(&path))
            .or_else(|error| self.remove_snapshots(base..=base).and(Err(error)))
    }

    pub(super) fn remove_snapshots(&mut self, range: impl RangeBounds<Offset>) -> Result<()> {
        while let Some(index) = self.snapshots.iter().rposition(|offset| range.contains(offset)) {
            let path = self.place.path(self.snapshots[index], Kind::Snapshot);
            self.place.disk().remove_if_found(&path)?;
            self.snapshots.remove(index);
        }
        Ok(())
    }

    /// From the newest whole snapshot and the batches after it. No snapshot lies past the log's end.
    pub(super) fn reload_producers(&mut self, now: Timestamp) -> Result<()> {
        let (producers, replayed_bytes) =
            self.retry_on_corruption(|log| log.replay_producers(log.end))?;
        self.producers = producers;
        self.unsaved_bytes += replayed_bytes;
        self.producers.expire(self.config.producer_expiry, now);
        Ok(())
    }

    /// The producer state before `end_offset`, and how many bytes of batches it had to replay.
    fn replay_producers(&mut self, end_offset: Offset) -> Result<(Producers, u64)> {
        let (mut producers, mut from) = (Producers::default(), self.segments[0].base);
        while let Some(&offset) = self.snapshots.iter().rfind(|offset| **offset <= end_offset) {
            let bytes = self.place.disk().read(&self.place.path(offset, Kind::Snapshot))?;
            if let Some(decoded) = bytes.and_then(|bytes| snapshot::decode(&bytes, offset)) {
                (producers, from) = (decoded, offset);
                break;
            }
            self.remove_snapshots(offset..=offset)?;
        }
        let (first, mut replayed_bytes) = (holding(&self.segments, from), 0);
        let is_needed = |segment: &&mut Segment| segment.base.max(from) < end_offset;
        for segment in self.segments[first..].iter_mut().take_while(is_needed) {
            let (mut walk, mut next) = segment.seek(&self.place, from)?;
            while let Some(header) = next {
                producers.apply(&header, walk.marker(&header)?);
                replayed_bytes += header.size as u64;
                next = walk.next()?;
            }
        }
        Ok((producers, replayed_bytes))
    }
}

//! The log's side of compaction: when a pass is due, and putting its segments in place.

use std::io::ErrorKind;
use std::sync::{Arc, Weak};

use zooka_types::{Offset, Timestamp};

use super::timestamps::is_plausible;
use super::{DeleteJob, Log, holding};
use crate::compact::{Aborts, Claim, Cleaned, Compacted, Compaction, LastWord, Reader, Source};
use crate::dir::Mark;
use crate::error::{At, Result, StorageError, unless_full};
use crate::names::{FileName, Kind, Stage};
use crate::segment::Segment;

#[derive(Default)]
pub(super) struct Cleaning {
    pass: Weak<Claim>,
    /// By then every tombstone and marker that the last pass kept may go.
    last_horizon: Option<Timestamp>,
}

impl Cleaning {
    pub fn is_running(&self) -> bool {
        self.pass.strong_count() > 0
    }

    /// Due before any change to the files that a pass may be reading.
    pub fn cancel(&self) {
        if let Some(claim) = self.pass.upgrade() {
            claim.cancel();
        }
    }

    fn holds(&self, claim: &Arc<Claim>) -> bool {
        std::ptr::eq(self.pass.as_ptr(), Arc::as_ptr(claim)) && !claim.is_cancelled()
    }
}

impl Log {
    /// If a pass is due, the share of its bytes that no pass has seen. `stable` is the last stable
    /// offset. It rolls a segment whose records have waited for `max.compaction.lag.ms`.
    pub fn compaction_due(&mut self, stable: Offset, now: Timestamp) -> Result<Option<f64>> {
        if !self.may_compact() {
            return Ok(None);
        }
        let active = self.segments.len() - 1;
        if self.is_past_max_lag(active, now)? {
            self.roll(self.end, now)?;
        }
        let (first_dirty, count) = self.cleanable(stable, now)?;
        let dirty = holding(&self.segments, first_dirty).min(count);
        let bytes =
            |segments: &[Segment]| segments.iter().map(|each| f64::from(each.size)).sum::<f64>();
        let ratio = bytes(&self.segments[dirty..count]) / bytes(&self.segments[..count]).max(1.0);
        let is_due = ratio > self.config.min_dirty_ratio
            || dirty < count && self.is_past_max_lag(dirty, now)?
            || count > 0 && self.cleaning.last_horizon.is_some_and(|horizon| horizon <= now);
        Ok(is_due.then_some(ratio))
    }

    /// A pass over everything that may be compacted now, whether or not one is due.
    pub fn compaction(&mut self, stable: Offset, now: Timestamp) -> Result<Option<Compaction>> {
        let (first_dirty, count) = self.cleanable(stable, now)?;
        if count == 0 || !self.may_compact() {
            return Ok(None);
        }
        let aborts = Aborts::new(self.aborted(self.segments[0].base, self.segments[count].base)?);
        let sources = self.segments[..=count].windows(2);
        let sources = sources.map(|pair| Source {
            base: pair[0].base,
            end: pair[1].base,
            size: pair[0].size,
            is_overdue: false,
        });
        let producers = self.producers.iter().map(|(id, producer)| match producer.batches.last() {
            Some(last) => (id, LastWord::Data(last.last_offset)),
            None => (id, LastWord::Marker(producer.epoch)),
        });
        let skipped_ranges = self.segments[..count].iter().flat_map(|segment| {
            let ranges = segment.corrupt_ranges.iter().filter(|range| range.is_skipped);
            ranges.map(|range| (segment.base, range.clone()))
        });
        let skipped_ranges = skipped_ranges.collect();
        // The pass saves the checkpoints before it changes a segment.
        self.allow_gaps_below(self.segments[count].base);
        let claim = Arc::new(Claim::default());
        self.cleaning.pass = Arc::downgrade(&claim);
        Ok(Some(Compaction {
            reader: Reader { place: self.place.clone(), claim, skipped_ranges },
            config: self.config.clone(),
            sources: sources.collect(),
            first_dirty,
            aborts,
            producers: producers.collect(),
            now,
        }))
    }

    fn may_compact(&self) -> bool {
        self.config.compacts && !self.closed && !self.cleaning.is_running() && !self.is_moving()
    }

    /// The first offset that no pass has seen, and how many segments a pass may rewrite.
    fn cleanable(&mut self, stable: Offset, now: Timestamp) -> Result<(Offset, usize)> {
        let cleaned = self.place.shared.marks.get(Mark::Cleaned, &self.partition);
        let first_dirty = cleaned.max(self.segments[0].base);
        let count = holding(&self.segments, stable.min(self.sync.recovery_point));
        let lag = self.config.min_compaction_lag;
        for index in (holding(&self.segments, first_dirty)..count).take_while(|_| !lag.is_zero()) {
            if now - self.get_retention_timestamp(index, lag, now)? < lag {
                return Ok((first_dirty, index));
            }
        }
        Ok((first_dirty, count))
    }

    fn is_past_max_lag(&mut self, index: usize, now: Timestamp) -> Result<bool> {
        let Segment { base, size, .. } = self.segments[index];
        let Some(lag) = self.config.max_compaction_lag.filter(|_| size > 0) else {
            return Ok(false);
        };
        let first = match self.read_first_header(index)? {
            Some(header) if is_plausible(header.max_timestamp, now) => header.max_timestamp,
            // Every append advances the modification time of the active segment.
            _ if base == self.active().base => {
                self.place.last_written(base)?.min(self.active_since)
            }
            _ => self.place.last_written(base)?,
        };
        Ok(now - first > lag)
    }

    /// Only renames files, in Kafka's order: a start undoes the swap if it finds a `.cleaned` file,
    /// and finishes it otherwise. Readers keep the old files open.
    pub fn swap_in(&mut self, cleaned: Cleaned) -> Result<DeleteJob> {
        let Cleaned { claim, segment, end } = cleaned;
        let mut job = self.delete_job();
        if !self.cleaning.holds(&claim) {
            return Ok(job);
        }
        // The compacted segments no longer give the whole producer state.
        self.ensure_snapshot(end)?;
        self.remove_txn_index_checksums()?;
        // Half a swap is for a start to mend, so the cause must not pass for a lack of room.
        self.replace_segments(segment, end, &mut job).map_err(|error| {
            StorageError::new(&error.path, ErrorKind::Other, format_args!("swap: {}", error.source))
        })?;
        unless_full(self.save_txn_index_checksums())?;
        Ok(job)
    }

    fn replace_segments(
        &mut self,
        segment: Segment,
        end: Offset,
        job: &mut DeleteJob,
    ) -> Result<()> {
        let (base, place) = (segment.base, self.place.clone());
        let rename = |kind: &Kind, from, to| {
            let [from, to] =
                [from, to].map(|stage| place.path_of(FileName { base, kind: *kind, stage }));
            place.disk().rename(&from, &to).at(&from)
        };
        let replaced = holding(&self.segments, base)..holding(&self.segments, end);
        segment
            .kinds()
            .iter()
            .rev()
            .try_for_each(|kind| rename(kind, Stage::Cleaned, Stage::Swap))?;
        // Oldest first: a tombstone must not go before the records that it deletes.
        self.segments[replaced.clone()].iter().try_for_each(|old| self.condemn(old, job))?;
        segment.kinds().iter().try_for_each(|kind| rename(kind, Stage::Swap, Stage::Live))?;
        self.peaks.truncate(replaced.start);
        self.segments.splice(replaced, [segment]);
        // They may name a transaction as open whose marker is gone.
        self.remove_snapshots(self.segments[0].base.next()..end)
    }

    /// Notes how far a pass has got. That is durable after the directory's next checkpoint.
    pub fn compacted(&mut self, done: Compacted) {
        if self.cleaning.holds(&done.claim) {
            self.place.shared.marks.set(Mark::Cleaned, &self.partition, done.clean_below);
            self.cleaning.last_horizon = done.last_horizon;
        }
    }
}

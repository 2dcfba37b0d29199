//! Taking records off either end of a log: retention and truncation.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use zooka_types::{Offset, Timestamp};

use super::{Log, holding};
use crate::dir::{Mark, Shared};
use crate::disk::Open;
use crate::epochs::Epochs;
use crate::error::{At, Result, none_if_corrupt, unless_full};
use crate::names::{self, FileName, Kind, Stage};
use crate::producers::Producers;
use crate::recent::Recent;
use crate::segment::Segment;

/// A restart reads less than this about as fast as it would read a snapshot.
const WORTH_SAVING_BYTES: u64 = 64 << 10;

/// Removes what has already been renamed out of the way. What is left undone, the next start does.
#[must_use = "the disk space is freed only when the job is run"]
pub struct DeleteJob {
    shared: Arc<Shared>,
    files: Vec<PathBuf>,
    /// Each with the time until which it should stay.
    dirs: Vec<(PathBuf, Timestamp)>,
}

impl DeleteJob {
    pub(crate) fn new(shared: &Arc<Shared>, dirs: Vec<PathBuf>) -> DeleteJob {
        DeleteJob::with_deadlines(shared, dirs.into_iter().map(|dir| (dir, Timestamp(0))).collect())
    }

    pub(crate) fn with_deadlines(
        shared: &Arc<Shared>,
        dirs: Vec<(PathBuf, Timestamp)>,
    ) -> DeleteJob {
        DeleteJob { shared: shared.clone(), files: Vec::new(), dirs }
    }

    /// Splits off the directories whose deadline is after `now`, each with its remaining delay.
    pub fn take_delayed_jobs(&mut self, now: Timestamp) -> Vec<(Duration, DeleteJob)> {
        let delayed = self.dirs.extract_if(.., |(_, deadline)| *deadline > now);
        delayed
            .map(|(dir, deadline)| (deadline - now, DeleteJob::new(&self.shared, vec![dir])))
            .collect()
    }

    pub(crate) fn add_files(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        self.files.extend(paths);
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.dirs.is_empty()
    }

    /// Blocks until the disk has answered.
    pub fn run(self) -> Result<()> {
        let Shared { disk, marks, .. } = &*self.shared;
        if !self.files.is_empty() {
            // Until the log start is durable, the `.deleted` files show that no segment is missing.
            self.shared.save_log_starts()?;
        }
        self.files.iter().try_for_each(|path| disk.remove_if_found(path))?;
        if !self.dirs.is_empty() {
            // A replica that the checkpoints name, and of which no trace is left, counts as lost.
            unless_full(marks.save_stale())?;
        }
        self.dirs.iter().try_for_each(|(dir, _)| disk.remove_tree(dir).if_found(dir).map(drop))
    }
}

impl Log {
    /// Hides the records below `offset`. That is durable after the directory's next checkpoint.
    pub fn raise_start(&mut self, offset: Offset) {
        let offset = offset.min(self.end);
        self.forget_losses_below(offset);
        if offset > self.start {
            self.start = offset;
            self.epochs.forget_below(offset);
            self.place.shared.marks.set(Mark::LogStart, &self.partition, offset);
        }
    }

    /// Periodic upkeep: applies retention, forgets expired producers, and frees an idle log's memory.
    pub fn maintain(&mut self, high_watermark: Offset, now: Timestamp) -> Result<DeleteJob> {
        let mut job = self.delete_job();
        if self.closed {
            return Ok(job);
        }
        let expired =
            if self.cleaning.is_running() { 0 } else { self.count_expired(high_watermark, now)? };
        if expired == self.segments.len() {
            unless_full(self.roll(self.end, now))?;
        }
        // On a full disk the active segment stays until deleting the others has made room.
        let expired = expired.min(self.segments.len() - 1);
        if expired > 0 {
            none_if_corrupt(unless_full(self.ensure_snapshot(self.segments[expired].base)))?;
            self.secure_snapshot(self.segments[expired].base)?;
            for index in 0..expired {
                self.condemn(&self.segments[index], &mut job)?;
            }
            self.segments.drain(..expired);
            self.peaks.clear();
            self.raise_start(self.segments[0].base);
            self.remove_snapshots(..self.segments[0].base)?;
            self.sync.names_changed();
        }

        self.delete_expired_quarantine_files(&mut job, now);
        unless_full(self.save_losses())?;
        self.segments.iter_mut().for_each(Segment::forget_signposts);
        self.sync.stalled = false;
        self.producers.expire(self.config.producer_expiry, now);
        self.producers.first_unstable_offset(high_watermark);
        if self.unsaved_bytes >= WORTH_SAVING_BYTES && self.snapshots.last() != Some(&self.end) {
            unless_full(self.save(self.end))?;
        }
        if !std::mem::take(&mut self.appended_since_upkeep) {
            self.recent = Recent::default();
        }
        Ok(job)
    }

    /// Once the segments before it are gone, a snapshot is all that is left of their producers.
    /// A sync job has nearly always seen to it, except when a whole log expires at once.
    fn secure_snapshot(&self, offset: Offset) -> Result<()> {
        let path = self.place.path(offset, Kind::Snapshot);
        if offset > self.sync.recovery_point
            && let Some(file) = self.place.disk().open(&path, Open::Existing).if_found(&path)?
        {
            file.sync().at(&path)?;
        }
        Ok(())
    }

    /// How many segments, from the oldest on, may go.
    fn count_expired(&mut self, high_watermark: Offset, now: Timestamp) -> Result<usize> {
        let deletes = self.config.deletes;
        let (max_bytes, max_age) = (self.config.retention_bytes, self.config.retention_age);
        let mut bytes_after = self.size_bytes();
        for index in 0..self.segments.len() {
            let next_base = self.segments.get(index + 1).map(|next| next.base);
            let segment = &self.segments[index];
            bytes_after -= u64::from(segment.size);
            if next_base.unwrap_or(self.end) > high_watermark
                || next_base.is_none() && segment.size == 0
            {
                return Ok(index);
            }
            if next_base.is_some_and(|end| end <= self.start)
                || deletes && max_bytes.is_some_and(|limit| bytes_after >= limit)
            {
                continue;
            }
            let Some(max_age) = max_age.filter(|_| deletes) else { return Ok(index) };
            if now - self.get_retention_timestamp(index, max_age, now)? <= max_age {
                return Ok(index);
            }
        }
        Ok(self.segments.len())
    }

    /// Removes every batch that reaches `offset`, so the log may end a little below it.
    /// It can block, as it may have to lower a checkpoint first.
    pub fn truncate_to(&mut self, offset: Offset, now: Timestamp) -> Result<DeleteJob> {
        if offset < self.segments[0].base {
            return self.restart_at(offset.max(Offset(0)), now);
        }
        let mut job = self.delete_job();
        if offset < self.end {
            // First, since a log that ends below its checkpointed start is emptied when it is loaded.
            let index = holding(&self.segments, offset);
            let first_cut = self.retry_on_corruption(|log| {
                // `cut` reads from the batch before, and must not fail halfway.
                log.segments[index].seek(&log.place, offset + -1)?;
                Ok(log.segments[index].seek(&log.place, offset)?.1)
            })?;
            self.lower_start(first_cut.map_or(offset, |batch| batch.base_offset.min(offset)))?;
            self.cut(offset, &mut job, now)?;
            if self.producers.unchanged_from > self.end {
                self.reload_producers(now)?;
            }
            // A gap that compaction left can take the end lower still.
            self.lower_start(self.end)?;
        }
        self.epochs.forget_from(self.end);
        self.losses.clamp_to(Offset(0)..self.end);
        unless_full(self.save_losses())?;
        Ok(job)
    }

    fn lower_start(&mut self, offset: Offset) -> Result<()> {
        self.place.shared.marks.lower(Mark::LogStart, &self.partition, offset)?;
        self.start = self.start.min(offset);
        Ok(())
    }

    /// Empties the log, and lets it begin at `offset`. It blocks for a sync.
    pub fn restart_at(&mut self, offset: Offset, now: Timestamp) -> Result<DeleteJob> {
        let (mut job, old_base) = (self.delete_job(), self.segments[0].base);
        let (place, marks) = (self.place.clone(), &self.place.shared.clone().marks);
        marks.lower(Mark::RecoveryPoint, &self.partition, offset)?;
        marks.lower(Mark::LogStart, &self.partition, offset)?;
        marks.lower(Mark::Cleaned, &self.partition, offset)?;
        place.shared.limit_high_watermark(&self.partition, offset)?;
        self.note_cut(Offset(0));
        self.cut(old_base, &mut job, now)?;
        self.remove_snapshots(..)?;
        place.disk().remove_if_found(&place.dir.join(names::EPOCHS))?;
        (self.epochs, self.producers) = (Epochs::default(), Producers::default());

        // To rename the emptied file is one step, and needs no room. It must be durably empty first.
        let handle = self.segments[0].handle(&place)?;
        handle.file.sync().at(&handle.path)?;
        self.close_files();
        // Otherwise the next start would report the offsets below the new base as missing segments.
        marks.set(Mark::LogStart, &self.partition, offset);
        place.shared.save_log_starts()?;
        place.disk().rename(&handle.path, &place.path(offset, Kind::Log)).at(&handle.path)?;
        self.segments[0] = Segment::empty(offset);
        (self.start, self.end) = (offset, offset);
        (self.sync.synced, self.sync.recovery_point) = (offset, offset);
        self.sync.truncated(offset);
        place.disk().sync_dir(&place.dir).at(&place.dir)?;
        self.losses.clamp_to(offset..offset);
        self.save_losses()?;
        Ok(job)
    }

    /// In an order that leaves a log which can be recovered, wherever it is interrupted.
    fn cut(&mut self, offset: Offset, job: &mut DeleteJob, now: Timestamp) -> Result<()> {
        let kept = holding(&self.segments, offset);
        let base = self.segments[kept].base;
        self.cleaning.cancel();
        self.note_cut(base);
        self.peaks.truncate(kept);
        // Or else what is appended next could pass for compacted, and its tombstones go too early.
        self.place.shared.marks.lower(Mark::Cleaned, &self.partition, base)?;
        self.place.shared.marks.lower(Mark::RecoveryPoint, &self.partition, base)?;
        self.sync.recovery_point = self.sync.recovery_point.min(base);
        self.place.shared.limit_high_watermark(&self.partition, offset)?;
        self.remove_snapshots(offset.next()..)?;
        if self.segments.len() > kept + 1 {
            while self.segments.len() > kept + 1 {
                self.condemn(self.active(), job)?;
                self.segments.pop();
            }
            // If they came back after a loss of power, they could pass for what follows the cut.
            self.place.disk().sync_dir(&self.place.dir).at(&self.place.dir)?;
        }
        self.active_changed(now);
        let (active, place) = self.active_mut();
        let end = active.rewind(place, offset)?;
        if end < offset {
            self.place.shared.limit_high_watermark(&self.partition, end)?;
        }
        let (active, place) = self.active_mut();
        active.cut_file(place)?;
        (self.end, self.torn) = (end, false);
        self.sync.truncated(end);
        // If the cut records came back after a loss of power, a later segment could fit onto them.
        let (active, place) = self.active_mut();
        let handle = active.handle(place)?;
        handle.file.sync().at(&handle.path)?;
        self.remove_snapshots(end.next()..)
    }

    pub(super) fn delete_job(&self) -> DeleteJob {
        DeleteJob::new(&self.place.shared, Vec::new())
    }

    /// Renames the segment's files. The `.log` goes first: indexes without one are mere litter.
    pub(super) fn condemn(&self, segment: &Segment, job: &mut DeleteJob) -> Result<()> {
        segment.close_files(&self.place);
        for kind in [Kind::Log, Kind::OffsetIndex, Kind::TimeIndex, Kind::TxnIndex] {
            let name = FileName::live(segment.base, kind);
            let from = self.place.path_of(name);
            let to = self.place.path_of(FileName { stage: Stage::Deleted, ..name });
            match self.place.disk().rename(&from, &to).if_found(&from) {
                Ok(renamed) => job.files.extend(renamed.map(|()| to)),
                // A longer name may need room that only this deletion can make.
                Err(error) if error.is_full() => self.place.disk().remove_if_found(&from)?,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

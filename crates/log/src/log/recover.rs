//! Loading a log: finds the offset below which its files can be trusted, and reads on from there.

use std::io::ErrorKind;
use std::sync::Arc;

use zooka_types::{Offset, Timestamp};

use super::replay::Recovery;
use super::{Log, holding};
use crate::LogConfig;
use crate::dir::{Mark, Replica};
use crate::epochs::Epochs;
use crate::error::{At, Result, StorageError, none_if_corrupt, unless_full};
use crate::names::{self, FileName, Kind};
use crate::place::Place;
use crate::segment::{MAX_SPAN, Segment, TOO_WIDE};
use crate::walk::Walk;

/// How the last broker on a directory stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    Clean,
    /// It was zooka, and the page cache has outlived it.
    Killed,
    /// It was zooka, and whatever it had not synced may be gone.
    PowerLost,
    /// Nothing is known. It may have been Apache Kafka.
    Unknown,
}

#[derive(Clone, Copy)]
pub struct Trust {
    pub stop: Stop,
    pub recovery_point: Offset,
    pub log_start: Offset,
    /// The last broker deleted no segment at or above `log_start`, except to a `.deleted` file.
    pub is_log_start_exact: bool,
    /// The last broker maintained the checksums of the `.txnindex` files.
    pub has_checksums: bool,
    /// The log reached this offset, and the page cache has lost nothing since.
    pub written_offset: Option<Offset>,
    /// Compaction may have left gaps between segments above `Mark::Contiguous`.
    pub has_unrecorded_gaps: bool,
}

impl Log {
    /// Also returns whether it dropped or skipped any bytes.
    pub(crate) fn recover(
        place: Place,
        replica: &Replica,
        trust: Trust,
        config: Arc<LogConfig>,
        now: Timestamp,
    ) -> Result<(Log, bool)> {
        let files = replica.tidy(&place)?;
        let mut segments = find_segments(&place, &files)?;
        let was_empty = segments.is_empty();
        if was_empty {
            segments.push(Segment::create(&place, trust.log_start)?);
        }
        let mut log = Log::new(place, replica.partition.clone(), config, segments, now);
        let snapshots = files.iter().filter(|file| file.kind == Kind::Snapshot && !was_empty);
        log.snapshots = snapshots.map(|file| file.base).collect();
        log.topic_id = replica.topic_id;
        log.remove_snapshots(..log.start)?;
        if replica.has_epochs {
            log.epochs = Epochs::load(&log.place)?;
        }
        log.quarantine_files.clone_from(&replica.quarantine_files);
        if replica.has_lost_offsets {
            log.load_losses()?;
        }
        let leading_gap = trust.log_start..log.start;
        if trust.is_log_start_exact
            && !leading_gap.is_empty()
            && !replica.has_deleted_segment_in(&log.place, &leading_gap)?
        {
            log.record_missing_segments(leading_gap);
        }
        if trust.has_unrecorded_gaps {
            log.allow_gaps_below(log.active().base);
        }
        let is_clean = trust.stop == Stop::Clean;
        let clean_end_offset =
            log.snapshots.last().copied().filter(|offset| is_clean && *offset > log.active().base);

        let synced_below = match trust.stop {
            Stop::Clean => log.active().base,
            _ => log.segments[holding(&log.segments, trust.recovery_point)].base,
        };
        let mut corrupt_base = None;
        if replica.has_txn_index_checksums && trust.has_checksums {
            corrupt_base = log.find_corrupt_txn_index()?;
        } else if replica.has_txn_index_checksums {
            log.remove_txn_index_checksums()?;
        }
        let (resume, file_size) = log.rewind_to_trusted(trust.stop, synced_below, corrupt_base)?;
        log.end = resume;
        let resume_index = holding(&log.segments, resume);
        log.detect_missing_segments(resume_index)?;
        let later = log.segments.split_off(resume_index + 1);
        log.sync.recovery_point = synced_below.min(log.active().base);
        log.remove_snapshots(resume.next()..)?;
        log.epochs.forget_from(resume);
        if none_if_corrupt(log.verify_latest_epoch())? == Some(false) {
            tracing::warn!(
                "the leader epochs of {} disagree with its records; rebuilding",
                log.partition
            );
            log.epochs.forget_from(Offset(0));
        }
        log.retry_on_corruption(|log| log.restore_early_epochs(log.start.max(trust.log_start)))?;
        log.reload_producers(now)?;
        // We roll at the log's end and leave no gap, so after us a gap means that a tail was lost.
        let gaps_are_losses = trust.stop == Stop::PowerLost;
        let complete_offset = trust.written_offset.unwrap_or_default().max(trust.recovery_point);
        let mut recovery = Recovery {
            synced_offset: if is_clean { Offset(i64::MAX) } else { complete_offset },
            is_page_cache_intact: trust.written_offset.is_some(),
            clean_end_offset,
            min_end_offset: clean_end_offset.unwrap_or_default().max(complete_offset),
            gaps_are_losses,
            has_gaps: false,
            has_dropped_bytes: false,
            now,
        };
        log.recover_segments(file_size, later, &mut recovery)?;

        log.sync.synced = log.sync.recovery_point;
        if trust.stop == Stop::Clean && log.end == resume && !was_empty {
            (log.sync.synced, log.sync.unsynced) = (resume, Default::default());
        }
        log.place.shared.marks.set(Mark::RecoveryPoint, &log.partition, log.sync.recovery_point);
        if trust.log_start > log.end {
            log.restart_at(trust.log_start, now)?.run()?;
        }
        log.pad_lost_tail(&mut recovery)?;
        log.start = log.start.max(trust.log_start);
        log.losses.clamp_to(trust.log_start..log.end);
        log.record_log_start();
        unless_full(log.save_losses())?;
        log.epochs.forget_below(log.start);
        if log.end == log.segments[0].base && replica.has_epochs {
            // An empty log writes no such file, so an old one would stay as it is, torn or stale.
            log.place.disk().remove_if_found(&log.place.dir.join(names::EPOCHS))?;
            log.epochs = Epochs::default();
        }
        // Gaps that belong in the log must get below the recovery point, or they could pass for losses.
        if recovery.has_gaps
            && let Some(job) = log.sync_job(now)
        {
            unless_full(log.synced(job.run()))?;
        }
        log.close_files();
        Ok((log, recovery.has_dropped_bytes))
    }

    /// Gives the offset from which to read on, and the size of the file that holds it.
    fn rewind_to_trusted(
        &mut self,
        stop: Stop,
        synced_below: Offset,
        corrupt_index_base: Option<Offset>,
    ) -> Result<(Offset, u32)> {
        let saved = self.snapshots.last().filter(|_| matches!(stop, Stop::Clean | Stop::Killed));
        let mut resume = saved.map_or(synced_below, |saved| synced_below.max(*saved));

        if let Some(bare) = self.segments.iter().find(|segment| !segment.is_indexed()) {
            resume = resume.min(bare.base);
        }
        resume = corrupt_index_base.map_or(resume, |base| resume.min(base));
        if resume < synced_below {
            tracing::warn!("an index of {} is missing or corrupt; rebuilding", self.partition);
            let marks = &self.place.shared.marks;
            marks.set(Mark::RecoveryPoint, &self.partition, resume);
            marks.save_or_drop_recovery_points()?;
        }
        loop {
            let index = holding(&self.segments, resume);
            let segment = &mut self.segments[index];
            let (base, file_size) = (segment.base, segment.size);
            if resume == base {
                // They would vouch for the indexes that are about to go.
                self.remove_snapshots(resume.next()..)?;
            }
            match self.segments[index].rewind(&self.place, resume) {
                Ok(end) if end == resume && self.is_batch_boundary(index, file_size)? => {
                    return Ok((resume, file_size));
                }
                Err(error) if !error.is_damage() => return Err(error),
                // The log does not bear the snapshot out.
                _ => (self.segments[index].size, resume) = (file_size, synced_below.min(base)),
            }
        }
    }

    /// Whether the size that `rewind` gave a segment is the end of a batch. A corrupt length field
    /// of its last batch puts it elsewhere.
    fn is_batch_boundary(&mut self, index: usize, file_size: u32) -> Result<bool> {
        let segment = &mut self.segments[index];
        if segment.size == 0 || segment.size == file_size {
            return Ok(true);
        }
        let mut walk = Walk::new(segment.handle(&self.place)?, segment.size, file_size);
        Ok(none_if_corrupt(walk.next())?.is_some())
    }

    /// Whether the records confirm the last entry of the epoch file, on which truncation depends.
    fn verify_latest_epoch(&mut self) -> Result<bool> {
        let Some((epoch, start)) = self.epochs.get_last_entry() else { return Ok(true) };
        let has_earlier_epochs = self.epochs.first_offset() < Some(start);
        let boundary = [start + -1, start].into_iter().filter(|_| has_earlier_epochs);
        for offset in boundary.chain([self.end + -1]) {
            let index = holding(&self.segments, offset);
            if let Some(header) = self.segments[index].seek(&self.place, offset)?.1
                && let Some(actual) = header.leader_epoch
                && if header.last_offset() < start { actual >= epoch } else { actual != epoch }
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The file may be lost, or trimmed to a log start that the checkpoint never learnt of.
    fn restore_early_epochs(&mut self, start: Offset) -> Result<()> {
        let known_from = self.epochs.first_offset().unwrap_or(self.end);
        if known_from <= start {
            return Ok(());
        }
        // Old messages have no epochs, and a log of them is not worth reading at every start.
        let probe = if known_from < self.end { start } else { self.end + -1 };
        let index = holding(&self.segments, probe);
        let found = self.segments[index].seek(&self.place, probe)?.1;
        if found.is_some_and(|header| header.old_format.is_some()) {
            return Ok(());
        }
        let (mut early, first) = (Epochs::default(), holding(&self.segments, start));
        for segment in self.segments[first..].iter_mut().take_while(|next| next.base < known_from) {
            let (mut walk, mut next) = segment.seek(&self.place, start)?;
            while let Some(header) = next.filter(|header| header.base_offset < known_from) {
                if let Some(epoch) = header.leader_epoch {
                    early.begin(epoch, header.base_offset);
                } else if header.old_format.is_some() {
                    early = Epochs::default();
                }
                next = walk.next()?;
            }
        }
        self.epochs.prepend(early);
        Ok(())
    }
}

/// `files` are sorted.
fn find_segments(place: &Place, files: &[FileName]) -> Result<Vec<Segment>> {
    let segment = |&FileName { base, .. }| {
        let path = place.path(base, Kind::Log);
        let size = u32::try_from(place.disk().info(&path).at(&path)?.size).ok();
        let size = size.filter(|size| *size <= MAX_SPAN).ok_or_else(|| too_wide(place, base))?;
        let has_file = |kind| files.binary_search(&FileName::live(base, kind)).is_ok();
        Ok(Segment::found(base, size, has_file))
    };
    let mut segments: Vec<_> =
        files.iter().filter(|file| file.kind == Kind::Log).map(segment).collect::<Result<_>>()?;
    segments.shrink_to_fit();
    Ok(segments)
}

pub(super) fn too_wide(location: &Place, base: Offset) -> StorageError {
    let reason = format_args!("it {TOO_WIDE}");
    StorageError::new(&location.path(base, Kind::Log), ErrorKind::Unsupported, reason)
}

//! Moving a log to another directory: its files are copied to a `-future` directory there, piece
//! by piece, and the log then carries on in the copy with all that it has in memory.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use zooka_types::{Offset, Timestamp, TopicPartition};

use super::sync::SyncState;
use super::{DeleteJob, Log, holding, metadata_text};
use crate::dir::Mark;
use crate::disk::Open;
use crate::error::{At, Result};
use crate::names::{self, Kind};
use crate::place::Place;
use crate::segment::Segment;
use crate::{FileSlice, LogDir};

/// Keeps short the last sync, which appends have to wait for.
const SYNC_EVERY_BYTES: u32 = 16 << 20;
const LAST_PIECE_BYTES: u32 = 1 << 20;
const NOT_CUT: i64 = i64::MAX;

/// While it exists, its log is not compacted. To drop it leaves the copy, which a start will find.
pub struct Move {
    future: Place,
    partition: TopicPartition,
    /// The base of the lowest segment that has been truncated since the last piece.
    cut_from: Arc<AtomicI64>,
    /// The log's first segments, with the bytes copied of each.
    copied: Vec<(Offset, u32)>,
    /// The last of them is complete, with its indexes; the others always are.
    is_sealed: bool,
    /// The log has given up its own directory, so the copy is the only one.
    is_committed: bool,
}

/// One step of a move.
pub struct Piece(Step);

enum Step {
    /// Of the copied segments, these are gone from the log or have changed.
    Remove(Range<usize>),
    Records(Offset, FileSlice),
    Seal {
        base: Offset,
        last_written: Timestamp,
        small_files: Vec<(Kind, Vec<u8>)>,
    },
}

impl Log {
    /// Creates the `-future` directory. An earlier move of this log must have been abandoned.
    pub fn begin_move(&mut self, to: &LogDir) -> Result<Move> {
        let future = to.place(&self.partition);
        let future = Place { dir: self.free_name(&future, "future")?.into(), ..future };
        future.disk().create_dir(&future.dir).at(&future.dir)?;
        let (partition, cut_from) = (self.partition.clone(), Arc::new(AtomicI64::new(NOT_CUT)));
        if let Err(error) = self.write_topic_id(&future) {
            return future.disk().remove_tree(&future.dir).at(&future.dir).and(Err(error));
        }
        self.cleaning.cancel();
        self.moving = Arc::downgrade(&cut_from);
        Ok(Move {
            future,
            partition,
            cut_from,
            copied: Vec::new(),
            is_sealed: true,
            is_committed: false,
        })
    }

    pub(super) fn is_moving(&self) -> bool {
        self.moving.strong_count() > 0
    }

    pub(super) fn note_cut(&self, base: Offset) {
        if let Some(cut_from) = self.moving.upgrade() {
            cut_from.fetch_min(base.0, Ordering::SeqCst);
        }
    }

    /// What `Move::copy` must do next, or `None` if the copy has caught up. It may wait for the disk.
    pub fn next_piece(&mut self, to: &mut Move, max_bytes: u32) -> Result<Option<Piece>> {
        let cut_from = Offset(to.cut_from.swap(NOT_CUT, Ordering::SeqCst));
        let below = |offset| to.copied.partition_point(|(base, _)| *base < offset);
        let stale = [below(cut_from)..to.copied.len(), 0..below(self.segments[0].base)];
        if let Some(stale) = stale.into_iter().find(|range| !range.is_empty()) {
            return Ok(Some(Piece(Step::Remove(stale))));
        }
        let (index, position) = match to.copied.last() {
            Some(&(_, position)) if !to.is_sealed => (to.copied.len() - 1, position),
            _ => (to.copied.len(), 0),
        };
        let is_active = index + 1 == self.segments.len();
        let segment = &mut self.segments[index];
        if position < segment.size {
            let bytes = position..segment.size.min(position.saturating_add(max_bytes.max(1)));
            let slice = FileSlice::new(segment.handle(&self.place)?, segment.base, bytes, false);
            return Ok(Some(Piece(Step::Records(segment.base, slice))));
        }
        (!is_active).then(|| self.seal(index)).transpose()
    }

    /// Takes the entries that are only in memory too, so that it needs no room on a full disk.
    fn seal(&mut self, index: usize) -> Result<Piece> {
        let (segment, place) = (&mut self.segments[index], &self.place);
        let (base, mut small_files) = (segment.base, segment.index_files(place)?);
        let snapshot = place.disk().read(&place.path(base, Kind::Snapshot))?;
        small_files.extend(snapshot.map(|bytes| (Kind::Snapshot, bytes)));
        Ok(Piece(Step::Seal { base, last_written: place.last_written(base)?, small_files }))
    }

    /// How far the copy is behind, in offsets. It is an estimate within a segment.
    pub fn lag_of(&self, copy: &Move) -> i64 {
        let Some(&(base, bytes)) = copy.copied.last() else { return self.end - self.start };
        let index = holding(&self.segments, base);
        let end = self.segments.get(index + 1).map_or(self.end, |next| next.base);
        let done = f64::from(bytes) / f64::from(self.segments[index].size.max(1));
        (self.end - base - ((end - base) as f64 * done) as i64).max(0)
    }

    /// Copies what is left and changes over. It blocks for several syncs. After an error the log
    /// is as it was, unless `Move::is_committed`: then it is closed, and a start finds the copy.
    pub fn finish_move(
        &mut self,
        to: &mut Move,
        high_watermark: Offset,
        now: Timestamp,
    ) -> Result<DeleteJob> {
        while let Some(piece) = self.next_piece(to, LAST_PIECE_BYTES)? {
            to.copy(piece)?;
        }
        to.copy(self.seal(self.segments.len() - 1)?)?;
        let (future, base) = (&to.future, self.active().base);
        self.write_topic_id(future)?;
        self.epochs.write_copy(future)?;
        self.write_losses(future)?;
        let path = future.path(self.end, Kind::Snapshot);
        future.disk().write(&path, &crate::snapshot::encode(&self.producers))?.sync().at(&path)?;
        future.disk().sync_dir(&future.dir).at(&future.dir)?;
        let (old, new) = (self.place.shared.clone(), future.shared.clone());
        new.disk.sync_dir(&new.path).at(&new.path)?;
        new.marks.set(Mark::RecoveryPoint, &self.partition, base);
        new.marks.set(Mark::LogStart, &self.partition, self.start);
        new.marks.set(Mark::HighWatermark, &self.partition, high_watermark);
        for mark in [Mark::Cleaned, Mark::Contiguous] {
            new.marks.set(mark, &self.partition, old.marks.get(mark, &self.partition));
        }
        new.marks.save_all()?;

        // Two directories of the plain name would stop a start; with none it takes the copy.
        to.is_committed = true;
        let left_behind = self.give_up("delete")?;
        old.disk.sync_dir(&old.path).at(&old.path)?;
        let dir = new.path.join(self.partition.to_string());
        new.disk.rename(&future.dir, &dir).at(&future.dir)?;
        new.disk.sync_dir(&new.path).at(&new.path)?;

        new.open_logs.fetch_add(1, Ordering::SeqCst);
        self.place = Place { dir: dir.into(), ..future.clone() };
        self.segments.iter_mut().for_each(Segment::moved);
        self.snapshots.retain(|offset| *offset <= base && *offset < self.end);
        self.snapshots.push(self.end);
        self.txn_index_checksums.clear();
        self.sync = SyncState::new(base, now);
        (self.sync.synced, self.closed, self.torn) = (self.end, false, false);
        Ok(DeleteJob::new(&old, vec![left_behind]))
    }

    fn write_topic_id(&self, into: &Place) -> Result<()> {
        let path = into.dir.join(names::PARTITION_METADATA);
        let write = |id| into.disk().write(&path, &metadata_text(id))?.sync().at(&path);
        self.topic_id.map_or(Ok(()), write)
    }
}

impl Piece {
    pub fn record_bytes(&self) -> usize {
        if let Step::Records(_, slice) = &self.0 { slice.len() } else { 0 }
    }
}

impl Move {
    pub fn copied_bytes(&self) -> u64 {
        self.copied.iter().map(|(_, bytes)| u64::from(*bytes)).sum()
    }

    pub fn is_committed(&self) -> bool {
        self.is_committed
    }

    /// Blocks until the disks have answered. After an error the move must be abandoned.
    pub fn copy(&mut self, Piece(step): Piece) -> Result<()> {
        let future = self.future.clone();
        match step {
            Step::Remove(range) => {
                self.is_sealed |= range.end == self.copied.len();
                for (base, _) in self.copied.drain(range) {
                    let mut paths = Kind::ALL.into_iter().map(|kind| future.path(base, kind));
                    paths.try_for_each(|path| future.disk().remove_if_found(&path))?;
                }
            }
            Step::Records(base, slice) => {
                let bytes = match slice.read() {
                    // The next piece will undo this segment.
                    Err(_) if !slice.is_intact() => return Ok(()),
                    bytes => bytes.at(slice.path())?,
                };
                let (path, how) = (future.path(base, Kind::Log), self.enter(base));
                let file = future.disk().open(&path, how).at(&path)?;
                file.write_at(slice.position(), &bytes).at(&path)?;
                let (start, last) = (slice.position() as u32, self.copied.len() - 1);
                self.copied[last].1 = start + bytes.len() as u32;
                if self.copied[last].1 / SYNC_EVERY_BYTES > start / SYNC_EVERY_BYTES {
                    file.sync().at(&path)?;
                }
            }
            Step::Seal { base, last_written, small_files } => {
                let (path, how) = (future.path(base, Kind::Log), self.enter(base));
                let file = future.disk().open(&path, how).at(&path)?;
                file.set_modified(last_written).and_then(|()| file.sync()).at(&path)?;
                for (kind, bytes) in small_files {
                    let path = future.path(base, kind);
                    future.disk().write(&path, &bytes)?.sync().at(&path)?;
                }
                self.is_sealed = true;
            }
        }
        Ok(())
    }

    /// Makes this the segment that is being copied, and says how to open its file.
    fn enter(&mut self, base: Offset) -> Open {
        if !std::mem::take(&mut self.is_sealed) {
            return Open::Existing;
        }
        self.copied.push((base, 0));
        Open::Fresh
    }

    /// Blocks until the copy is gone.
    pub fn abandon(self) -> Result<()> {
        if self.is_committed {
            return Ok(());
        }
        let Place { shared, dir, .. } = &self.future;
        shared.marks.forget(&self.partition);
        DeleteJob::new(shared, vec![dir.to_path_buf()]).run()?;
        shared.disk.sync_dir(&shared.path).at(&shared.path)
    }
}

//! Syncing, in three steps, of which the slow one needs no access to the log.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use zooka_types::{Offset, Timestamp};

use super::{Log, holding};
use crate::LogConfig;
use crate::dir::Mark;
use crate::disk::Open;
use crate::error::{At, Result, StorageError};
use crate::names::{self, Kind};
use crate::open_files::Handle;
use crate::place::Place;

pub(super) struct SyncState {
    /// The records below this survive a loss of power.
    pub synced: Offset,
    /// The segments below this are synced with their indexes, and recovery does not read them.
    /// It is never inside a segment, so that to truncate the active one needs no checkpoint.
    pub recovery_point: Offset,
    /// A sync of the records below this is due.
    wanted: Offset,
    last_sync: Timestamp,
    pub unsynced: Names,
    /// A job from before a truncation proves nothing about the offsets as they are now.
    truncations: u64,
    running: bool,
    /// The indexes or epochs could not be written, so a job would not move the recovery point.
    pub stalled: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Names {
    /// The list of the log's files.
    files: bool,
    /// The name of the log's directory, and its topic id.
    identity: bool,
}

impl SyncState {
    pub fn new(start: Offset, now: Timestamp) -> SyncState {
        SyncState {
            synced: start,
            recovery_point: start,
            wanted: Offset(0),
            last_sync: now,
            unsynced: Names { files: true, identity: true },
            truncations: 0,
            running: false,
            stalled: false,
        }
    }

    pub fn names_changed(&mut self) {
        self.unsynced.files = true;
    }

    pub fn identity_changed(&mut self) {
        self.unsynced = Names { files: true, identity: true };
    }

    pub fn truncated(&mut self, end: Offset) {
        self.synced = self.synced.min(end);
        self.wanted = self.wanted.min(end);
        self.truncations += 1;
    }

    #[inline]
    pub fn count_messages(&mut self, config: &LogConfig, end: Offset) {
        let uncovered = (end - self.synced.max(self.wanted)).unsigned_abs();
        if config.flush_messages.is_some_and(|limit| uncovered >= limit) {
            self.wanted = end;
        }
    }

    pub fn is_awaited(&self, next_offset: Offset) -> bool {
        self.synced < next_offset && next_offset <= self.wanted
    }
}

#[must_use = "the log hands out no other job until this one is run and passed to `synced`"]
pub struct SyncJob {
    place: Place,
    /// Of sealed segments, and whatever else has changed.
    files: Vec<PathBuf>,
    active: Option<Arc<Handle>>,
    covers: Covers,
}

#[derive(Clone, Copy)]
struct Covers {
    records: Offset,
    recovery_point: Offset,
    names: Names,
    truncations: u64,
}

#[must_use = "pass it to `Log::synced`"]
pub struct SyncDone {
    dir: Arc<Path>,
    covers: Covers,
    outcome: Result<()>,
}

impl Log {
    pub fn synced_offset(&self) -> Offset {
        self.sync.synced
    }

    /// Makes a sync of everything so far due.
    pub fn request_sync(&mut self) {
        self.sync.wanted = self.end;
    }

    /// Whether `sync_job` would give a job.
    #[inline]
    pub fn wants_sync(&self, now: Timestamp) -> bool {
        !self.sync.running
            && !self.closed
            && (self.has_unsynced_roll() || self.records_are_due(now))
    }

    fn has_unsynced_roll(&self) -> bool {
        self.sync.recovery_point < self.active().base && !self.sync.stalled
    }

    fn records_are_due(&self, now: Timestamp) -> bool {
        // A wall clock that steps back must not postpone the sync.
        let overdue = |interval| now < self.sync.last_sync || now - self.sync.last_sync >= interval;
        let unsynced = (self.end - self.sync.synced).unsigned_abs();
        unsynced > 0
            && (self.sync.synced < self.sync.wanted
                || self.config.flush_messages.is_some_and(|limit| unsynced >= limit)
                || self.config.flush_interval.is_some_and(overdue))
    }

    /// One job at a time: the appends that come while it runs share the next.
    pub fn sync_job(&mut self, now: Timestamp) -> Option<SyncJob> {
        if !self.wants_sync(now) {
            return None;
        }
        let (place, base) = (self.place.clone(), self.active().base);
        let mut covers = Covers {
            records: base,
            recovery_point: base,
            names: std::mem::take(&mut self.sync.unsynced),
            truncations: self.sync.truncations,
        };
        let mut files = Vec::new();
        if self.sync.recovery_point < base {
            // Normally the roll has written these. If they cannot be, the records still count.
            self.sync.stalled = self.flush_metadata().is_err();
            if self.sync.stalled {
                covers.recovery_point = self.sync.recovery_point;
            }
            let first = holding(&self.segments, self.sync.recovery_point);
            for sealed in &self.segments[first..self.segments.len() - 1] {
                files.extend(Kind::ALL.map(|kind| place.path(sealed.base, kind)));
            }
            files.extend([place.path(base, Kind::Snapshot), place.dir.join(names::EPOCHS)]);
            covers.names.files = true;
        }
        if covers.names.identity {
            files.push(place.dir.join(names::PARTITION_METADATA));
        }
        let mut active = None;
        if self.records_are_due(now) {
            (covers.records, self.sync.last_sync) = (self.end, now);
            self.sync.wanted = self.end;
            active = self.active_mut().0.handle(&place).ok();
            if active.is_none() {
                // The job tries again, and it has a way to report the error.
                files.push(place.path(base, Kind::Log));
            }
        }
        self.sync.running = true;
        Some(SyncJob { place, files, active, covers })
    }

    pub fn synced(&mut self, done: SyncDone) -> Result<()> {
        // The job may be from a log of the same name that has been deleted since.
        if !Arc::ptr_eq(&done.dir, &self.place.dir) {
            return Ok(());
        }
        let (covers, was) = (done.covers, self.sync.recovery_point);
        self.sync.running = false;
        if done.outcome.is_err() || covers.truncations != self.sync.truncations {
            self.sync.identity_changed();
            return done.outcome;
        }
        self.sync.synced = self.sync.synced.max(covers.records);
        if covers.recovery_point > was {
            self.sync.recovery_point = covers.recovery_point;
            self.place.shared.marks.set(
                Mark::RecoveryPoint,
                &self.partition,
                covers.recovery_point,
            );
        }
        Ok(())
    }
}

impl SyncJob {
    /// Blocks until the disk has answered.
    pub fn run(self) -> SyncDone {
        SyncDone { outcome: self.sync_all(), dir: self.place.dir, covers: self.covers }
    }

    fn sync_all(&self) -> Result<()> {
        let (disk, dir) = (self.place.disk(), &self.place.dir);
        // A file that is not there was never needed, or has been deleted since.
        for path in &self.files {
            if let Some(file) = disk.open(path, Open::Existing).if_found(path)? {
                file.sync().at(path).map_err(|error| self.distrust_cache(error))?;
            }
        }
        if let Some(active) = &self.active {
            active.file.sync().at(&active.path).map_err(|error| self.distrust_cache(error))?;
        }
        if self.covers.names.files {
            disk.sync_dir(dir).if_found(dir)?;
        }
        if self.covers.names.identity {
            disk.sync_dir(&self.place.shared.path).at(&self.place.shared.path)?;
        }
        Ok(())
    }

    /// After a failed sync the kernel may drop the pages and report success the next time. So this
    /// is never a passing lack of room, and the next start must read everything that is unsynced.
    fn distrust_cache(&self, error: StorageError) -> StorageError {
        self.place.shared.distrust_cache();
        StorageError::new(&error.path, ErrorKind::Other, format_args!("sync: {}", error.source))
    }
}

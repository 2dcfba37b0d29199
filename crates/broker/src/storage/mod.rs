//! The broker's log directories, and what happens when one fails.

mod cache;
mod cleaner;
mod deletion;
mod moves;
mod page_cache_id;
mod upkeep;

pub(crate) use cleaner::compaction;
pub(crate) use deletion::delete_replica;
pub(crate) use moves::{FutureReplica, moves};
pub(crate) use page_cache_id::{boot_id, get_page_cache_id};
pub(crate) use upkeep::{checkpoints, failures, retention, timed_syncs};

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{Notify, watch};
use zooka_log::{Fate, LogDir, OpenError, OpenFiles, RealDisk, StorageError};
use zooka_types::{ApiError, ErrorCode, TopicPartition};

use deletion::delete_segments;

pub(crate) struct Dir {
    pub logs: LogDir,
    pub replica_count: AtomicUsize,
    /// Some high watermark may differ from the checkpoint's.
    has_advanced: AtomicBool,
    is_failed: AtomicBool,
    is_full: AtomicBool,
    /// Ends the delay of every pending deletion.
    disk_full: watch::Sender<()>,
    corrupt_files: Mutex<HashSet<PathBuf>>,
    on_failure: Arc<Notify>,
}

impl Dir {
    pub fn is_failed(&self) -> bool {
        self.is_failed.load(Ordering::Relaxed)
    }

    /// Has the next checkpoint collect the high watermarks.
    pub fn note_advance(&self) {
        // Reading first leaves the flag in every core's cache.
        if !self.has_advanced.load(Ordering::SeqCst) {
            self.has_advanced.store(true, Ordering::SeqCst);
        }
    }

    /// Takes the directory offline, unless the disk is only full or one file is corrupt.
    pub fn report(&self, error: &StorageError) -> ApiError {
        if error.is_full() {
            if !self.is_full.swap(true, Ordering::Relaxed) {
                tracing::error!("{error}; writes are refused until there is room");
            }
            if error.is_out_of_space() {
                self.disk_full.send_replace(());
            }
        } else if error.is_damage() {
            // Clients retry a failed read, so each corrupt file is logged once.
            if self.corrupt_files.lock().insert(error.path.clone()) {
                tracing::error!("{error}; requests that need these bytes fail");
            }
        } else {
            self.fail(error);
        }
        ErrorCode::KafkaStorageError.because(&error.source)
    }

    fn fail(&self, error: &StorageError) {
        if !self.is_failed.swap(true, Ordering::Relaxed) {
            tracing::error!("{error}; {} is offline until a restart", self.logs.path().display());
            self.on_failure.notify_one();
        }
    }
}

pub(crate) struct Storage {
    pub dirs: Vec<Arc<Dir>>,
    /// Those that had failed before the start.
    pub unusable: Vec<PathBuf>,
    pub moves: moves::Moves,
    /// The moves that the last broker left unfinished, each with its target.
    pub interrupted_moves: Vec<(TopicPartition, PathBuf)>,
    files: Arc<OpenFiles>,
    on_failure: Arc<Notify>,
}

impl Storage {
    /// Creates and locks the directories. A broken disk is passed over while another works.
    pub fn open(paths: &[PathBuf]) -> Result<Storage, OpenError> {
        let files = OpenFiles::new(descriptor_limit() / 2);
        let on_failure = Arc::new(Notify::new());
        let (mut dirs, mut broken) = (Vec::new(), Vec::new());
        for path in paths {
            match LogDir::open(Arc::new(RealDisk), path, files.clone()) {
                Ok(logs) => dirs.push(logs),
                Err(error @ OpenError::Storage(_)) => broken.push((path.clone(), error)),
                Err(error) => return Err(error),
            }
        }
        let mut unusable = Vec::new();
        for (path, error) in broken {
            if dirs.is_empty() {
                return Err(error);
            }
            tracing::error!("{error}; {} is offline until a restart", path.display());
            unusable.push(path);
        }
        let interrupted_moves = decide_futures(&mut dirs, unusable.is_empty())?;
        let dirs = dirs.into_iter().map(|logs| {
            Arc::new(Dir {
                logs,
                replica_count: AtomicUsize::new(0),
                has_advanced: AtomicBool::new(true),
                is_failed: AtomicBool::new(false),
                is_full: AtomicBool::new(false),
                disk_full: watch::Sender::new(()),
                corrupt_files: Mutex::default(),
                on_failure: on_failure.clone(),
            })
        });
        let (dirs, moves) = (dirs.collect(), Default::default());
        Ok(Storage { dirs, unusable, moves, interrupted_moves, files, on_failure })
    }

    pub fn live_dirs(&self) -> impl Iterator<Item = &Arc<Dir>> {
        self.dirs.iter().filter(|dir| !dir.is_failed())
    }

    pub fn open_files(&self) -> usize {
        self.files.count()
    }

    pub fn has_offline_dirs(&self) -> bool {
        !self.unusable.is_empty() || self.dirs.iter().any(|dir| dir.is_failed())
    }

    pub fn dir_for_new(&self, id: &TopicPartition) -> Option<Arc<Dir>> {
        let emptiest =
            || self.live_dirs().min_by_key(|dir| dir.replica_count.load(Ordering::Relaxed));
        self.moves.take_wish(id).or_else(|| emptiest().cloned())
    }
}

/// A copy whose replica exists is made anew. One whose replica is nowhere takes its place.
fn decide_futures(
    dirs: &mut [LogDir],
    sees_every_dir: bool,
) -> Result<Vec<(TopicPartition, PathBuf)>, OpenError> {
    let mut replicas: HashSet<_> = dirs.iter().flat_map(LogDir::replicas).collect();
    let mut moves = Vec::new();
    for dir in dirs {
        let target = dir.path().to_owned();
        dir.decide_futures(|id| {
            if replicas.contains(id) {
                moves.push((id.clone(), target.clone()));
                Fate::Discard
            } else if sees_every_dir {
                replicas.insert(id.clone());
                Fate::Adopt
            } else {
                Fate::Leave
            }
        })?;
    }
    Ok(moves)
}

/// Raises the process's limit as far as it may go, as the JVM does.
fn descriptor_limit() -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // Where that is refused, the present limit stands.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize)
}

//! The keeper's files. They lie flat, so that they can share a directory with Kafka's logs.
//!
//! Every call here may wait for the disk, unless it says otherwise.

mod encoding;
mod frames;
mod fsync;
mod history;
mod log;
mod manifest;
mod segment;
mod snapshot;
mod tree;

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use openraft::EntryPayload;

pub use encoding::Stored;
pub(crate) use encoding::{stored_enum, stored_struct};
pub use history::{History, read_snapshot};
pub use log::{Log, Record, Room};
pub use snapshot::Snapshots;
pub use tree::read_tree;

use self::fsync::Syncer;
use crate::machine::Machine;
use crate::raft::Membership;
use crate::{KeeperConfig, KeeperError};

const LOCK_FILE: &str = "zooka-keeper.lock";
const SNAPSHOT_FILE: &str = "zooka-keeper.snapshot";
const QUARANTINE_FILE: &str = "zooka-keeper.quarantine";
const SEGMENT_PREFIX: &str = "zooka-keeper.log.";

/// Whether a keeper has stored anything in `dir`. A missing directory holds nothing.
pub fn holds_data(dir: &Path) -> io::Result<bool> {
    Ok(dir.try_exists()? && (dir.join(SNAPSHOT_FILE).exists() || !segments_in(dir)?.is_empty()))
}

/// The size of the keeper's files in `dir`.
pub fn bytes_in(dir: &Path) -> u64 {
    let files = fs::read_dir(dir).into_iter().flatten().flatten();
    let ours = files.filter(|file| file.file_name().to_string_lossy().starts_with("zooka-keeper."));
    ours.filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
}

/// The numbers of the log's segments, in rising order.
fn segments_in(dir: &Path) -> io::Result<Vec<u64>> {
    let mut numbers = Vec::new();
    for entry in fs::read_dir(dir)? {
        let name = entry?.file_name();
        let number = name.to_str().and_then(|name| name.strip_prefix(SEGMENT_PREFIX));
        numbers.extend(number.and_then(|number| number.parse::<u64>().ok()));
    }
    numbers.sort_unstable();
    Ok(numbers)
}

pub struct Storage {
    pub log: Log,
    pub snapshots: Snapshots,
    /// Held while entries are on their way to the log, which keeps its writes in order.
    pub appending: Arc<tokio::sync::Mutex<()>>,
    pub syncer: Syncer,
    locks: Vec<File>,
}

impl Storage {
    /// Also gives the state in the snapshot. The log of a new directory has no file until it is
    /// first written.
    pub fn open(config: &KeeperConfig) -> Result<(Storage, Machine), KeeperError> {
        let (storage, machine) = Storage::open_files(config)?;
        let apache = config.data_dir.join("version-2");
        if storage.log.is_new() && fs::read_dir(&apache).is_ok_and(|mut it| it.next().is_some()) {
            return Err(KeeperError::ApacheData(apache));
        }
        Ok((storage, machine))
    }

    /// Apache ZooKeeper's files may lie beside it.
    pub fn open_empty(config: &KeeperConfig) -> Result<Storage, KeeperError> {
        let (storage, _) = Storage::open_files(config)?;
        if storage.log.is_new() {
            Ok(storage)
        } else {
            Err(KeeperError::NotEmpty(config.data_dir.clone()))
        }
    }

    fn open_files(config: &KeeperConfig) -> Result<(Storage, Machine), KeeperError> {
        let data_dir = &config.data_dir;
        let log_dir = config.log_dir.as_ref().unwrap_or(data_dir);
        let syncer = Syncer::default();
        let mut locks = vec![lock(data_dir, &syncer)?];
        if log_dir.canonicalize().ok() != data_dir.canonicalize().ok() {
            locks.push(lock(log_dir, &syncer)?);
        }
        let log = Log::open(log_dir, config, syncer.clone())?;
        let lacks = |dir: &PathBuf, what: &str| KeeperError::Incomplete {
            dir: dir.clone(),
            missing: what.into(),
        };
        if log.is_new() && holds_data(data_dir).map_err(KeeperError::disk(data_dir))? {
            return Err(lacks(log_dir, "its log"));
        }
        let (snapshots, machine) = Snapshots::open(data_dir, syncer.clone())?;
        if snapshots.meta().and_then(|meta| meta.last_log_id) < log.state().last_purged_log_id {
            return Err(lacks(data_dir, "its latest snapshot"));
        }
        Ok((Storage { log, snapshots, appending: Arc::default(), syncer, locks }, machine))
    }

    /// The latest, committed or not. `None` if the directory holds no data yet.
    pub fn membership(&self) -> Result<Option<Membership>, KeeperError> {
        let snapshot = self.snapshots.meta().filter(|meta| meta.last_log_id.is_some());
        let covered = snapshot.as_ref().and_then(|meta| meta.last_log_id).map(|last| last.index);
        if let Some(at) = self.log.last_membership().filter(|at| Some(*at) > covered)
            && let Some(entry) = self.log.read(at..=at, u64::MAX)?.pop()
            && let EntryPayload::Membership(membership) = entry.payload
        {
            return Ok(Some(membership));
        }
        Ok(snapshot.map(|meta| meta.last_membership.membership().clone()))
    }

    /// Waits for work in progress, refuses any more, and lets another keeper in.
    pub fn close(&self, healthy: bool) -> Result<(), KeeperError> {
        self.snapshots.close();
        let sealed = self.log.close(healthy);
        for lock in &self.locks {
            // A lock that stays ends when its file closes.
            let _ = lock.unlock();
        }
        sealed
    }
}

fn lock(dir: &Path, syncer: &Syncer) -> Result<File, KeeperError> {
    create_dir(dir, syncer).map_err(KeeperError::disk(dir))?;
    let path = dir.join(LOCK_FILE);
    let file = File::create(&path).map_err(KeeperError::disk(&path))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(KeeperError::Locked(dir.to_owned())),
        Err(TryLockError::Error(cause)) => Err(KeeperError::Disk { path, cause }),
    }
}

/// Syncs each new directory's name, or a power cut could take all that is in it.
fn create_dir(dir: &Path, syncer: &Syncer) -> io::Result<()> {
    let dir = std::path::absolute(dir)?;
    let missing = dir.ancestors().take_while(|dir| !dir.exists()).count();
    fs::create_dir_all(&dir)?;
    dir.ancestors().skip(1).take(missing).try_for_each(|parent| syncer.sync_directory(parent))
}

/// Where a file grows until it is whole. Only one of each kind is written at a time.
fn draft_of(path: &Path) -> PathBuf {
    path.with_added_extension("tmp")
}

/// Gives `path` what `fill` writes, whole or not at all. The caller syncs the directory.
fn publish<T>(
    path: &Path,
    syncer: &Syncer,
    fill: impl FnOnce(&mut File) -> io::Result<T>,
) -> io::Result<(File, T)> {
    let draft = draft_of(path);
    let write = || {
        // The files hold session passwords and data that ACLs protect.
        let mut options = File::options();
        let mut file =
            options.read(true).write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        let filled = fill(&mut file)?;
        syncer.sync_all(&file, &draft)?;
        fs::rename(&draft, path)?;
        Ok((file, filled))
    };
    write().inspect_err(|_| drop(fs::remove_file(&draft)))
}

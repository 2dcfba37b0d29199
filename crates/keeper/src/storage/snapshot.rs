//! The one snapshot: a frame with its place in the log, the machine's image, and an empty frame.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::encoding::Stored;
use super::frames::{FrameReader, Magic, Salt};
use super::fsync::Syncer;
use super::{SNAPSHOT_FILE, draft_of, publish};
use crate::KeeperError;
use crate::codec::Reader;
use crate::machine::{Image, Machine};
use crate::raft::SnapshotMeta;

pub const MAGIC: &Magic = b"zooka-ks";
/// A sync of the log can have to wait for all unsynced data on its disk.
const MAX_UNSYNCED_BYTES: u64 = 4 << 20;

pub struct Snapshots {
    dir: PathBuf,
    syncer: Syncer,
    /// The snapshot on disk, and its size.
    current: Mutex<Option<(SnapshotMeta, u64)>>,
    /// Held while a snapshot is written.
    closed: Mutex<bool>,
}

impl Snapshots {
    pub fn open(dir: &Path, syncer: Syncer) -> Result<(Snapshots, Machine), KeeperError> {
        let snapshots = Snapshots {
            dir: dir.to_owned(),
            syncer,
            current: Mutex::new(None),
            closed: Mutex::new(false),
        };
        let path = snapshots.path();
        let _ = fs::remove_file(draft_of(&path));
        snapshots.discard_incoming()?;
        if !path.try_exists().map_err(KeeperError::disk(&path))? {
            return Ok((snapshots, Machine::default()));
        }
        let (meta, machine, bytes) = Snapshots::load(&path)?;
        *snapshots.current.lock() = Some((meta, bytes));
        Ok((snapshots, machine))
    }

    pub fn load(path: &Path) -> Result<(SnapshotMeta, Machine, u64), KeeperError> {
        let mut frames = FrameReader::open(path, MAGIC)?;
        let meta = read_meta(&mut frames)?;
        let mut loader = Image::loader();
        while let Some((offset, piece)) = frames.next()? {
            if piece.is_empty() {
                return Ok((meta, loader.finish(), frames.file_len));
            }
            loader.load(piece).map_err(|_| frames.damaged_at(offset))?;
        }
        Err(frames.damaged_at(frames.offset))
    }

    pub fn path(&self) -> PathBuf {
        self.dir.join(SNAPSHOT_FILE)
    }

    /// Does not wait for the disk.
    pub fn meta(&self) -> Option<SnapshotMeta> {
        self.current.lock().as_ref().map(|(meta, _)| meta.clone())
    }

    /// Does not wait for the disk.
    pub fn bytes(&self) -> u64 {
        self.current.lock().as_ref().map_or(0, |(_, bytes)| *bytes)
    }

    /// Replaces the snapshot, unless that one is further along.
    pub fn save(&self, meta: SnapshotMeta, image: &Image) -> Result<(), KeeperError> {
        let closed = self.closed.lock();
        if *closed || self.meta().is_some_and(|saved| saved.last_log_id > meta.last_log_id) {
            return Ok(());
        }
        let (path, salt) = (self.path(), Salt::random());
        let written = publish(&path, &self.syncer, |file| {
            file.write_all(&salt.file_header(MAGIC))?;
            let (mut bytes, mut synced) = (0, 0);
            let mut emit = |piece: &[u8]| {
                if bytes - synced > MAX_UNSYNCED_BYTES {
                    self.syncer.sync_data(file, &draft_of(&path))?;
                    synced = bytes;
                }
                bytes += piece.len() as u64;
                file.write_all(&salt.frame(piece))
            };
            let mut place = Vec::new();
            meta.put(&mut place);
            emit(&place)?;
            image.encode(&mut emit)?;
            emit(&[])?;
            Ok(bytes)
        });
        let (_, bytes) = written.map_err(KeeperError::disk(&path))?;
        self.syncer.sync_directory(&self.dir).map_err(KeeperError::disk(&self.dir))?;
        *self.current.lock() = Some((meta, bytes));
        Ok(())
    }

    fn incoming_path(&self) -> PathBuf {
        self.path().with_added_extension("incoming")
    }

    /// A file for the leader's snapshot. There is one at a time.
    pub fn incoming(&self) -> Result<Incoming, KeeperError> {
        let path = self.incoming_path();
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&path);
        Ok(Incoming {
            file: file.map_err(KeeperError::disk(&path))?,
            path,
            syncer: self.syncer.clone(),
            unsynced: 0,
        })
    }

    pub fn discard_incoming(&self) -> Result<(), KeeperError> {
        let path = self.incoming_path();
        match fs::remove_file(&path) {
            Err(cause) if cause.kind() != ErrorKind::NotFound => {
                Err(KeeperError::Disk { path, cause })
            }
            _ => Ok(()),
        }
    }

    /// Makes a whole and synced file the snapshot, and gives its state.
    pub fn install(&self, file: &Path) -> Result<Machine, KeeperError> {
        let (meta, machine, bytes) = Snapshots::load(file)?;
        let closed = self.closed.lock();
        if *closed {
            return Err(KeeperError::stopped("its files are closed"));
        }
        let installed =
            fs::rename(file, self.path()).and_then(|()| self.syncer.sync_directory(&self.dir));
        installed.map_err(KeeperError::disk(file))?;
        *self.current.lock() = Some((meta, bytes));
        Ok(machine)
    }

    pub fn close(&self) {
        *self.closed.lock() = true;
    }
}

fn read_meta(frames: &mut FrameReader) -> Result<SnapshotMeta, KeeperError> {
    let start = frames.offset;
    let meta = frames.next()?.and_then(|(_, bytes)| Stored::get(&mut Reader(bytes)).ok());
    meta.ok_or_else(|| frames.damaged_at(start))
}

pub struct Incoming {
    path: PathBuf,
    file: File,
    syncer: Syncer,
    unsynced: u64,
}

impl Incoming {
    pub fn write(&mut self, piece: &[u8]) -> Result<(), KeeperError> {
        if self.unsynced > MAX_UNSYNCED_BYTES {
            self.syncer.sync_data(&self.file, &self.path).map_err(KeeperError::disk(&self.path))?;
            self.unsynced = 0;
        }
        self.unsynced += piece.len() as u64;
        self.file.write_all(piece).map_err(KeeperError::disk(&self.path))
    }

    /// Checks every frame here, since Raft stops for good if installing fails.
    pub fn finish(self) -> Result<(SnapshotMeta, PathBuf), KeeperError> {
        self.syncer.sync_all(&self.file, &self.path).map_err(KeeperError::disk(&self.path))?;
        let mut frames = FrameReader::open(&self.path, MAGIC)?;
        let meta = read_meta(&mut frames)?;
        while let Some((_, piece)) = frames.next()? {
            if piece.is_empty() {
                return Ok((meta, self.path));
            }
        }
        Err(frames.damaged_at(frames.offset))
    }
}

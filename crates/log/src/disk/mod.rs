//! The only way in which this crate reaches files.

mod memory;
mod real;

use std::io;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use zooka_types::Timestamp;

pub use memory::MemoryDisk;
pub use real::RealDisk;

use crate::error::{At, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Open {
    Existing,
    /// Creates the file, or empties it.
    Fresh,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DirEntry {
    pub name: String,
    pub is_dir: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FileInfo {
    pub size: u64,
    pub modified: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Space {
    pub total_bytes: u64,
    pub usable_bytes: u64,
}

pub trait Disk: Send + Sync {
    fn open(&self, path: &Path, how: Open) -> io::Result<Box<dyn File>>;
    fn info(&self, path: &Path) -> io::Result<FileInfo>;
    fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>>;
    fn create_dir(&self, dir: &Path) -> io::Result<()>;
    /// Within one directory.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn hard_link(&self, source: &Path, link: &Path) -> io::Result<()>;
    fn remove_file(&self, path: &Path) -> io::Result<()>;
    fn remove_tree(&self, dir: &Path) -> io::Result<()>;
    /// Makes the directory's list of names durable.
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
    /// Makes everything in and below the directory durable.
    fn sync_tree(&self, dir: &Path) -> io::Result<()>;
    /// Holds the lock until the result is dropped; `None` if someone else holds it.
    fn lock(&self, path: &Path) -> io::Result<Option<Box<dyn Send + Sync>>>;
    fn space(&self, dir: &Path) -> io::Result<Space>;
}

pub trait File: Send + Sync {
    /// Fills the buffer, or fails.
    fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()>;
    /// After a failure any first part of the bytes may have been written.
    fn write_at(&self, position: u64, bytes: &[u8]) -> io::Result<()>;
    fn size(&self) -> io::Result<u64>;
    fn truncate(&self, size: u64) -> io::Result<()>;
    /// Claims room for this many bytes, where the system can. The size stays as it is, and to
    /// truncate the file gives the rest back.
    fn reserve(&self, bytes: u64) -> io::Result<()>;
    /// Says that these bytes will be written soon. It may claim their room, as `reserve` does.
    fn expect_writes(&self, _position: u64, _bytes: u64) {}
    fn set_modified(&self, time: Timestamp) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    fn fd(&self) -> Option<BorrowedFd<'_>>;
}

impl dyn Disk {
    pub(crate) fn read(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        let Some(file) = self.open(path, Open::Existing).if_found(path)? else { return Ok(None) };
        let mut bytes = vec![0; file.size().at(path)? as usize];
        file.read_at(0, &mut bytes).at(path)?;
        Ok(Some(bytes))
    }

    pub(crate) fn write(&self, path: &Path, bytes: &[u8]) -> Result<Box<dyn File>> {
        let file = self.open(path, Open::Fresh).at(path)?;
        file.write_at(0, bytes).at(path)?;
        Ok(file)
    }

    /// A killed process leaves the old contents or the new; a loss of power may leave neither.
    pub(crate) fn replace(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        let temporary = temporary(path);
        self.write(&temporary, bytes)?;
        self.rename(&temporary, path).at(path)
    }

    /// Whatever happens leaves the old contents or the new, and which is settled by a `sync_dir`.
    pub(crate) fn replace_synced(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        let temporary = temporary(path);
        self.write(&temporary, bytes)?.sync().at(&temporary)?;
        self.rename(&temporary, path).at(path)
    }

    pub(crate) fn remove_if_found(&self, path: &Path) -> Result<()> {
        self.remove_file(path).if_found(path).map(drop)
    }
}

fn temporary(path: &Path) -> PathBuf {
    path.with_added_extension("tmp")
}

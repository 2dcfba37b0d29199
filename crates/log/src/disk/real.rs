//! The operating system's files.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::{fs, io};

use zooka_types::Timestamp;

use super::{DirEntry, Disk, File, FileInfo, Open, Space};

#[derive(Debug, Clone, Copy, Default)]
pub struct RealDisk;

impl Disk for RealDisk {
    fn open(&self, path: &Path, how: Open) -> io::Result<Box<dyn File>> {
        let fresh = how == Open::Fresh;
        let mut options = fs::File::options();
        Ok(Box::new(options.read(true).write(true).create(fresh).truncate(fresh).open(path)?))
    }

    fn info(&self, path: &Path) -> io::Result<FileInfo> {
        let metadata = fs::metadata(path)?;
        Ok(FileInfo { size: metadata.len(), modified: metadata.modified()?.into() })
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>> {
        let describe = |entry: io::Result<fs::DirEntry>| {
            let entry = entry?;
            let kind = entry.file_type()?;
            let is_dir = kind.is_dir() || kind.is_symlink() && entry.path().is_dir();
            Ok(DirEntry { name: entry.file_name().to_string_lossy().into_owned(), is_dir })
        };
        fs::read_dir(dir)?.map(describe).collect()
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        fs::create_dir(dir)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn hard_link(&self, source: &Path, link: &Path) -> io::Result<()> {
        fs::hard_link(source, link)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn remove_tree(&self, dir: &Path) -> io::Result<()> {
        fs::remove_dir_all(dir)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        fs::File::open(dir)?.sync_all()
    }

    #[cfg(target_os = "linux")]
    fn sync_tree(&self, dir: &Path) -> io::Result<()> {
        Ok(rustix::fs::syncfs(fs::File::open(dir)?)?)
    }

    #[cfg(not(target_os = "linux"))]
    fn sync_tree(&self, dir: &Path) -> io::Result<()> {
        for entry in self.list(dir)? {
            let path = dir.join(entry.name);
            let outcome = if entry.is_dir {
                self.sync_tree(&path)
            } else if path.ends_with(crate::names::LOCK) {
                // Here, to close any descriptor of the file would give up the lock.
                continue;
            } else {
                fs::File::open(&path).and_then(|file| file.sync_all())
            };
            match outcome {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                other => other?,
            }
        }
        self.sync_dir(dir)
    }

    fn lock(&self, path: &Path) -> io::Result<Option<Box<dyn Send + Sync>>> {
        // Both kinds conflict with Java's lock. Linux's also conflicts within one process.
        #[cfg(target_os = "linux")]
        const SET_LOCK: libc::c_int = libc::F_OFD_SETLK;
        #[cfg(not(target_os = "linux"))]
        const SET_LOCK: libc::c_int = libc::F_SETLK;

        let file = fs::File::options().write(true).create(true).truncate(false).open(path)?;
        // SAFETY: `flock` holds only integers, and zeros in it mean "the whole file".
        let mut request: libc::flock = unsafe { std::mem::zeroed() };
        request.l_type = libc::F_WRLCK as libc::c_short;
        // SAFETY: the descriptor is open, and this command reads one `flock` through the pointer.
        if unsafe { libc::fcntl(file.as_raw_fd(), SET_LOCK, &raw const request) } == 0 {
            return Ok(Some(Box::new(file)));
        }
        let error = io::Error::last_os_error();
        match error.raw_os_error() {
            Some(libc::EAGAIN | libc::EACCES) => Ok(None),
            _ => Err(error),
        }
    }

    fn space(&self, dir: &Path) -> io::Result<Space> {
        let volume = rustix::fs::statvfs(dir)?;
        Ok(Space {
            total_bytes: volume.f_blocks.saturating_mul(volume.f_frsize),
            usable_bytes: volume.f_bavail.saturating_mul(volume.f_frsize),
        })
    }
}

impl File for fs::File {
    fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(buffer, position)
    }

    fn write_at(&self, position: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, position)
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    #[cfg(target_os = "linux")]
    fn reserve(&self, bytes: u64) -> io::Result<()> {
        Ok(rustix::fs::fallocate(self, rustix::fs::FallocateFlags::KEEP_SIZE, 0, bytes)?)
    }

    #[cfg(not(target_os = "linux"))]
    fn reserve(&self, _bytes: u64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// ext4 otherwise accounts for each block by itself, which is a quarter of a write's cost.
    /// Other file systems gain nothing, or stop compressing.
    #[cfg(target_os = "linux")]
    fn expect_writes(&self, position: u64, bytes: u64) {
        use rustix::fs::{FallocateFlags, StatFs, fallocate, fstatfs};
        const AMPLE_BYTES: u64 = 4 << 30;
        let suits = |volume: StatFs| {
            volume.f_type == libc::EXT4_SUPER_MAGIC as rustix::fs::FsWord
                && volume.f_bavail.saturating_mul(volume.f_bsize as u64) >= AMPLE_BYTES
        };
        if fstatfs(self).is_ok_and(suits) {
            // The writes do without.
            let _ = fallocate(self, FallocateFlags::KEEP_SIZE, position, bytes);
        }
    }

    fn set_modified(&self, time: Timestamp) -> io::Result<()> {
        fs::File::set_modified(self, std::time::UNIX_EPOCH + (time - Timestamp(0)))
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.as_fd())
    }
}

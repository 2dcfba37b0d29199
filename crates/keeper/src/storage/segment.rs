//! One file of the log, and the disk space held for it.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::frames::{Magic, Salt};
use super::fsync::Syncer;
use super::{SEGMENT_PREFIX, publish};

pub const MAGIC: &Magic = b"zooka-kl";

pub struct SegmentFile {
    pub number: u64,
    pub path: PathBuf,
    pub file: File,
}

pub fn path_of(dir: &Path, number: u64) -> PathBuf {
    dir.join(format!("{SEGMENT_PREFIX}{number:010}"))
}

/// The segment that is being written.
pub struct Tail {
    pub segment: Arc<SegmentFile>,
    pub salt: Salt,
    pub len: u64,
    /// Writes that end before this offset cannot fail for want of space.
    pub allocated: u64,
    /// Its header names an earlier format, whose release must not find our records behind it.
    pub is_outdated: bool,
}

impl Tail {
    /// A segment that holds one frame, and has space for `spare` more bytes.
    pub fn create(
        dir: &Path,
        number: u64,
        payload: &[u8],
        spare: u64,
        syncer: &Syncer,
    ) -> io::Result<Tail> {
        let (path, salt) = (path_of(dir, number), Salt::random());
        let bytes = [salt.file_header(MAGIC), salt.frame(payload)].concat();
        let len = bytes.len() as u64;
        let (file, ()) = publish(&path, syncer, |file| {
            allocate(file, 0, len + spare)?;
            file.write_all(&bytes)
        })?;
        let segment = Arc::new(SegmentFile { number, path, file });
        Ok(Tail { segment, salt, len, allocated: len + spare, is_outdated: false })
    }

    /// Writes one frame without an fsync, and returns the offset of its end.
    pub fn append(&mut self, payload: &[u8]) -> io::Result<u64> {
        let frame = self.salt.frame(payload);
        self.segment.file.write_all_at(&frame, self.len)?;
        self.len += frame.len() as u64;
        Ok(self.len)
    }

    /// Writes and syncs one frame, and returns the offset of its end. An empty frame, the sync
    /// marker, follows it: recovery then knows that it was complete, even if it is the last one.
    pub fn append_synced(&mut self, payload: &[u8], syncer: &Syncer) -> io::Result<u64> {
        let (start, end) = (self.len, self.append(payload)?);
        if let Err(error) = self.sync(syncer) {
            // After a restart, the page cache must not show a frame that the disk may lack.
            // The fsync error is the one to report.
            let _ = self.segment.file.set_len(start);
            return Err(error);
        }
        self.append(&[]).map(|_| end)
    }

    pub fn sync(&self, syncer: &Syncer) -> io::Result<()> {
        syncer.sync_data(&self.segment.file, &self.segment.path)
    }

    pub fn spare(&self) -> u64 {
        self.allocated.saturating_sub(self.len)
    }

    pub fn hold_spare(&mut self, spare: u64) -> io::Result<()> {
        if self.spare() < spare {
            let from = self.allocated.max(self.len);
            allocate(&self.segment.file, from, self.len + spare - from)?;
            self.allocated = self.len + spare;
        }
        Ok(())
    }
}

/// Takes disk space for a range of the file, and leaves the file's length alone.
fn allocate(file: &File, offset: u64, length: u64) -> io::Result<()> {
    #[cfg(test)]
    if crate::tests::disk_is_full(file) {
        return Err(io::ErrorKind::StorageFull.into());
    }
    #[cfg(target_os = "linux")]
    match rustix::fs::fallocate(file, rustix::fs::FallocateFlags::KEEP_SIZE, offset, length) {
        Err(rustix::io::Errno::OPNOTSUPP) => {}
        allocated => return Ok(allocated?),
    }
    // Where space cannot be held, it can at least be seen to be free.
    let volume = rustix::fs::fstatvfs(file)?;
    let needed = (offset + length).saturating_sub(file.metadata()?.len());
    if volume.f_bavail.saturating_mul(volume.f_frsize) < needed {
        return Err(io::ErrorKind::StorageFull.into());
    }
    Ok(())
}

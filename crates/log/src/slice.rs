//! Bytes of a segment that a reader has been promised.

use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::{fmt, io};

use zooka_types::Offset;

use crate::open_files::Handle;
use crate::page_cache::read_now;

/// It keeps its file open, and so outlives the deletion of its segment or of its log.
#[derive(Clone)]
pub struct FileSlice {
    handle: Arc<Handle>,
    /// Of the segment.
    base: Offset,
    bytes: Range<u32>,
    cuts: u64,
    has_more: bool,
}

#[expect(clippy::len_without_is_empty, reason = "a slice is never empty")]
impl FileSlice {
    pub(crate) fn new(
        handle: Arc<Handle>,
        base: Offset,
        bytes: Range<u32>,
        has_more: bool,
    ) -> FileSlice {
        FileSlice { cuts: handle.cuts.load(Ordering::SeqCst), handle, base, bytes, has_more }
    }

    pub(crate) fn base(&self) -> Offset {
        self.base
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn position(&self) -> u64 {
        self.bytes.start.into()
    }

    pub(crate) fn path(&self) -> &Path {
        &self.handle.path
    }

    /// `None` on a disk that is not the operating system's.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.handle.file.fd()
    }

    /// Whether to read it would not wait for the disk. Logs are written and read from front to
    /// back, so the last byte speaks for the rest.
    pub fn is_cached(&self) -> bool {
        self.fd().is_none_or(|file| {
            let read = read_now(file, u64::from(self.bytes.end) - 1, &mut [0]);
            // A file system in memory cannot be asked.
            read.err().is_none_or(|error| error.raw_os_error() == Some(libc::EOPNOTSUPP))
        })
    }

    /// False once the file has been truncated: other records may lie here now.
    pub fn is_intact(&self) -> bool {
        self.handle.cuts.load(Ordering::SeqCst) == self.cuts
    }

    /// Whether the read stopped before its bound, at the byte limit or at the end of a segment.
    pub fn has_more(&self) -> bool {
        self.has_more
    }

    pub fn read(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.len()];
        self.read_at(0, &mut bytes)?;
        Ok(bytes)
    }

    pub fn read_at(&self, skip: usize, buffer: &mut [u8]) -> io::Result<()> {
        if skip.saturating_add(buffer.len()) > self.len() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.handle.file.read_at(self.position() + skip as u64, buffer)?;
        if self.is_intact() { Ok(()) } else { Err(io::Error::other("the log was truncated")) }
    }
}

impl fmt::Debug for FileSlice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}[{:?}]", self.handle.path, self.bytes)
    }
}

//! Reading without waiting for the disk, so that a reader of old records holds up neither a thread
//! that serves sockets nor, by its lock, the log's writers.

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use crate::error::{At, Result};
use crate::open_files::Handle;

enum Mode {
    Patient,
    Impatient(Option<Miss>),
}

thread_local! {
    static MODE: RefCell<Mode> = const { RefCell::new(Mode::Patient) };
}

/// Bytes that were not in memory.
pub struct Miss {
    handle: Arc<Handle>,
    position: u64,
    length: usize,
}

impl Miss {
    /// Waits for the disk, and says whether another try would get past these bytes.
    pub fn load(self) -> bool {
        let mut buffer = vec![0; self.length];
        self.handle.read_at(self.position, &mut buffer).is_ok()
            && from_page_cache(|| self.handle.read_at(self.position, &mut buffer)).is_ok()
    }
}

/// Does `work`, unless a log would have to wait for an index or a batch's header. The records of a
/// `FileSlice` are another matter: see `FileSlice::is_cached`.
pub fn from_page_cache<T>(work: impl FnOnce() -> T) -> Result<T, Miss> {
    let outer = MODE.replace(Mode::Impatient(None));
    let outcome = work();
    match MODE.replace(outer) {
        Mode::Impatient(Some(miss)) => Err(miss),
        _ => Ok(outcome),
    }
}

pub(crate) fn read_at(handle: &Arc<Handle>, position: u64, buffer: &mut [u8]) -> Result<()> {
    let outcome = MODE.with_borrow_mut(|mode| match (mode, handle.file.fd()) {
        (Mode::Impatient(miss), Some(file)) => {
            if read_now(file, position, buffer).is_ok_and(|count| count == buffer.len()) {
                return Ok(());
            }
            // A fault counts too: the patient read that follows reports it.
            *miss = Some(Miss { handle: handle.clone(), position, length: buffer.len() });
            Err(ErrorKind::WouldBlock.into())
        }
        _ => handle.file.read_at(position, buffer),
    });
    outcome.at(&handle.path)
}

#[cfg(target_os = "linux")]
pub(crate) fn read_now(file: BorrowedFd, position: u64, buffer: &mut [u8]) -> io::Result<usize> {
    use rustix::io::{ReadWriteFlags, preadv2};
    Ok(preadv2(file, &mut [io::IoSliceMut::new(buffer)], position, ReadWriteFlags::NOWAIT)?)
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn read_now(_: BorrowedFd, _: u64, _: &mut [u8]) -> io::Result<usize> {
    Err(ErrorKind::WouldBlock.into())
}

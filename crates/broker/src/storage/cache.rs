//! `sendfile` waits for the disk on the thread that calls it, so cold records are read in first.

use zooka_log::{FileSlice, StorageError};
use zooka_types::ErrorCode;

use super::Dir;

const CHUNK_BYTES: usize = 256 << 10;

impl Dir {
    /// Brings the slice into the page cache. It may wait for the disk, and find that it has failed.
    pub fn warm_up(&self, slice: &FileSlice) -> Result<(), ErrorCode> {
        if slice.is_cached() {
            return Ok(());
        }
        let mut chunk = vec![0; CHUNK_BYTES.min(slice.len())];
        let read = (0..slice.len()).step_by(CHUNK_BYTES).try_for_each(|skip| {
            slice.read_at(skip, &mut chunk[..CHUNK_BYTES.min(slice.len() - skip)])
        });
        read.map_err(|source| match source.raw_os_error() {
            Some(_) => {
                self.report(&StorageError { path: self.logs.path().to_owned(), source }).code
            }
            // The log was truncated meanwhile, which only a follower's is.
            None => ErrorCode::NotLeaderOrFollower,
        })
    }
}

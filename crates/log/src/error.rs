//! What can go wrong, by operation.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use zooka_types::{ApiError, ErrorCode};

pub(crate) type Result<T, E = StorageError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[error("{path:?}: {source}")]
pub struct StorageError {
    pub path: PathBuf,
    pub source: io::Error,
}

impl StorageError {
    /// The disk is out of room, or the process out of descriptors. Nothing is damaged, and the
    /// same call can work later. An error that is neither this nor `is_damage` fails the directory.
    pub fn is_full(&self) -> bool {
        self.is_out_of_space()
            || matches!(self.source.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
    }

    pub fn is_out_of_space(&self) -> bool {
        matches!(self.source.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
    }

    pub(crate) fn new(path: &Path, kind: ErrorKind, reason: impl ToString) -> StorageError {
        StorageError { path: path.to_owned(), source: io::Error::new(kind, reason.to_string()) }
    }

    /// The disk answered, but with bytes that cannot be right.
    pub fn is_damage(&self) -> bool {
        matches!(self.source.kind(), ErrorKind::InvalidData | ErrorKind::UnexpectedEof)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("{0:?} is in use by another broker; stop that one, or give this one its own log.dirs")]
    Locked(PathBuf),
    #[error("{path:?} {reason}")]
    NotUnderstood { path: PathBuf, reason: String },
    #[error("cannot use the log directory: {0}; check log.dirs, its permissions and its disk")]
    Storage(#[from] StorageError),
}

impl OpenError {
    pub(crate) fn not_understood(path: &Path, reason: impl ToString) -> OpenError {
        OpenError::NotUnderstood { path: path.to_owned(), reason: reason.to_string() }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum AppendError {
    #[error(transparent)]
    Refused(#[from] ApiError),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

impl From<AppendError> for ApiError {
    fn from(error: AppendError) -> ApiError {
        match error {
            AppendError::Refused(error) => error,
            // The path is the operator's business, not the client's.
            AppendError::Storage(error) => ErrorCode::KafkaStorageError.because(error.source),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the offset is outside the log")]
    OutOfRange,
    #[error(transparent)]
    Storage(#[from] StorageError),
}

pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T>;

    /// A file that does not exist gives `None`.
    fn if_found(self, path: &Path) -> Result<Option<T>>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|source| StorageError { path: path.to_owned(), source })
    }

    fn if_found(self, path: &Path) -> Result<Option<T>> {
        match self {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            other => other.map(Some).at(path),
        }
    }
}

pub(crate) fn none_if_corrupt<T>(result: Result<T>) -> Result<Option<T>> {
    result.map(Some).or_else(|error| if error.is_damage() { Ok(None) } else { Err(error) })
}

/// For writes that can wait: a broker must start, and delete, on a full disk.
pub(crate) fn unless_full(outcome: Result<()>) -> Result<()> {
    outcome.or_else(|error| if error.is_full() { Ok(()) } else { Err(error) })
}

use std::io;
use std::path::{Path, PathBuf};

use zooka_types::HostPort;

/// Why a keeper did not start, or stopped.
#[derive(Debug, thiserror::Error)]
pub enum KeeperError {
    #[error(
        "the keeper cannot listen on {address}: {cause}; stop the program that has this port, \
         or choose another address"
    )]
    Bind { address: HostPort, cause: io::Error },
    #[error("the keeper cannot use its listening socket: {0}")]
    Socket(io::Error),
    #[error("another keeper is using {0:?}; stop it, or give this one its own data directory")]
    Locked(PathBuf),
    #[error("the keeper cannot use {path:?}: {cause}; check the disk, its free space and rights")]
    Disk { path: PathBuf, cause: io::Error },
    #[error(
        "{path:?} is damaged at byte {offset}; restore the zooka-keeper.* files from a backup or, \
         in a quorum whose majority is sound, remove them: this server then copies the others"
    )]
    Damaged { path: PathBuf, offset: u64 },
    #[error(
        "the keeper's data in {dir:?} lacks {missing}; point it at the directories that hold all \
         its zooka-keeper.* files, or restore them from a backup"
    )]
    Incomplete { dir: PathBuf, missing: String },
    #[error("{path:?} has format {version}, which only a newer zooka can read; run that release")]
    NewerFormat { path: PathBuf, version: u32 },
    #[error(
        "{0:?} holds Apache ZooKeeper's data; load it with `zooka keeper import`, or move it away \
         if another server of the ensemble has imported it"
    )]
    ApacheData(PathBuf),
    #[error("the keeper's data in {dir:?} {reason}")]
    WrongQuorum { dir: PathBuf, reason: String },
    #[error("the settings describe no quorum: {0}")]
    BadQuorum(String),
    #[error("{0:?} already holds a keeper's data; give it an empty directory")]
    NotEmpty(PathBuf),
    #[error("the keeper stopped: {0}; mend the cause and start it again")]
    Stopped(String),
}

impl KeeperError {
    pub(crate) fn disk(path: &Path) -> impl FnOnce(io::Error) -> KeeperError {
        move |cause| KeeperError::Disk { path: path.to_owned(), cause }
    }

    pub(crate) fn stopped(cause: impl ToString) -> KeeperError {
        KeeperError::Stopped(cause.to_string())
    }
}

impl From<KeeperError> for io::Error {
    fn from(error: KeeperError) -> io::Error {
        io::Error::other(error)
    }
}

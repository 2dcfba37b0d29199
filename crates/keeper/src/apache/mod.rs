//! Apache ZooKeeper's transaction logs and snapshots.

mod export;
mod import;
mod log;
mod snapshot;

use std::io;
use std::path::{Path, PathBuf};

pub use export::save;
pub use import::{Loaded, load};
pub use log::LogReader;
pub use snapshot::read_snapshot;

use crate::machine::Zxid;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("cannot read {path:?}: {cause}")]
    Disk { path: PathBuf, cause: io::Error },
    #[error("{path:?} is damaged at byte {offset}: {cause}; take another server's copy")]
    Damaged { path: PathBuf, offset: u64, cause: &'static str },
    #[error(
        "ZooKeeper's data in {dirs:?} lacks {what}; give both its dataDir and its dataLogDir, or \
         take another server's copy"
    )]
    Incomplete { dirs: Vec<PathBuf>, what: String },
}

impl ReadError {
    fn disk(path: &Path) -> impl FnOnce(io::Error) -> ReadError {
        move |cause| ReadError::Disk { path: path.to_owned(), cause }
    }
}

/// The files of one directory by rising zxid: a log's first, or the last before a snapshot began.
#[derive(Debug, Default)]
pub struct Files {
    pub logs: Vec<(Zxid, PathBuf)>,
    pub snapshots: Vec<(Zxid, PathBuf)>,
}

impl Files {
    /// `dir` is a `dataDir`, a `dataLogDir`, or the `version-2` in one.
    pub fn list(dir: &Path) -> Result<Files, ReadError> {
        let inner = dir.join("version-2");
        let dir = if inner.is_dir() { &inner } else { dir };
        let mut files = Files::default();
        for entry in dir.read_dir().map_err(ReadError::disk(dir))? {
            let entry = entry.map_err(ReadError::disk(dir))?;
            let name = entry.file_name();
            let (list, zxid) = match name.to_str().unwrap_or("").split('.').collect::<Vec<_>>()[..]
            {
                ["log", zxid] => (&mut files.logs, zxid),
                ["snapshot", zxid] | ["snapshot", zxid, "gz" | "snappy"] => {
                    (&mut files.snapshots, zxid)
                }
                _ => continue,
            };
            list.extend(i64::from_str_radix(zxid, 16).map(|zxid| (Zxid(zxid), entry.path())));
        }
        files.logs.sort();
        files.snapshots.sort();
        Ok(files)
    }
}

/// Both kinds of file start with four letters, the format's version and an unused id.
const HEADER_BYTES: usize = 16;

fn check_header(bytes: &[u8], magic: &[u8; 4]) -> Result<(), &'static str> {
    match bytes.first_chunk::<HEADER_BYTES>() {
        None => Err("it ends within its header"),
        Some(header) if !header.starts_with(magic) => Err("it lacks ZooKeeper's header"),
        Some(header) if header[4..8] != [0, 0, 0, 2] => Err("its format is not version 2"),
        Some(_) => Ok(()),
    }
}

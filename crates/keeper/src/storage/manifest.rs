//! `zooka-keeper.manifest` shows what the log cannot: that its last segment is missing, or that the
//! directory is a copy, which may be older than what this server has acknowledged.
//!
//! It is one line: the format version, the number of the last segment, and the file's own inode and
//! creation time, which no copy shares.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use super::fsync::Syncer;
use super::publish;
use crate::KeeperError;

const FILE_NAME: &str = "zooka-keeper.manifest";
const VERSION: u32 = 1;

pub struct Manifest {
    /// 0 if it is not known.
    pub last_segment: u64,
    pub is_copy: bool,
}

pub fn get_path(directory: &Path) -> PathBuf {
    directory.join(FILE_NAME)
}

impl Manifest {
    /// `None` if there is no such file. One that cannot be parsed counts as a copy.
    pub fn read(directory: &Path) -> Result<Option<Manifest>, KeeperError> {
        let path = get_path(directory);
        let (bytes, metadata) =
            match fs::read(&path).and_then(|bytes| Ok((bytes, path.metadata()?))) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
                result => result.map_err(KeeperError::disk(&path))?,
            };
        let text = String::from_utf8_lossy(&bytes);
        let mut fields = text.split_whitespace();
        if let Some(Ok(version)) = fields.next().map(str::parse)
            && version > VERSION
        {
            return Err(KeeperError::NewerFormat { path, version });
        }
        Ok(Some(Manifest {
            last_segment: fields.next().and_then(|number| number.parse().ok()).unwrap_or(0),
            is_copy: fields.next() != Some(&get_file_identity(&metadata)),
        }))
    }

    /// The caller has synced the name of `last_segment`. The previous manifest stays valid until
    /// this one's name reaches the disk.
    pub fn write(&self, directory: &Path, syncer: &Syncer) -> io::Result<()> {
        let fill = |file: &mut File| {
            let identity =
                if self.is_copy { "copy".to_owned() } else { get_file_identity(&file.metadata()?) };
            file.write_all(format!("{VERSION} {} {identity}\n", self.last_segment).as_bytes())
        };
        publish(&get_path(directory), syncer, fill).map(drop)
    }
}

fn get_file_identity(metadata: &Metadata) -> String {
    let created = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    format!("{}:{}", metadata.ino(), created.unwrap_or_default().as_nanos())
}

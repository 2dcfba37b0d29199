//! The file in each log directory that holds a `Memory`.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use parking_lot::Mutex;
use zooka_membership::{Heritage, Memory, Place};
use zooka_types::SessionId;

use super::Error;
use crate::broker::blocking;

struct Stored {
    dir: PathBuf,
    file: File,
    /// The file's name may not be on disk yet.
    is_new: bool,
    memory: Memory,
    place: Place,
}

#[derive(Clone)]
pub struct Memories(Arc<Mutex<Vec<Stored>>>);

impl Memories {
    pub async fn open(dirs: Vec<PathBuf>) -> Result<(Memories, Heritage), Error> {
        let stored: Vec<Stored> = blocking(move || {
            let boot = crate::storage::boot_id();
            dirs.iter().map(|dir| Stored::open(dir, boot.clone())).collect::<Result<_, _>>()
        })
        .await?;
        let found: Vec<_> = stored.iter().map(|it| (it.memory.clone(), it.place.clone())).collect();
        Ok((Memories(Arc::new(Mutex::new(stored))), Heritage::of(&found)))
    }

    /// A doubt needs no sync if a power cut would raise it again anyway.
    pub async fn set_doubt(&self, doubt: bool, sync: bool) {
        self.update(sync, move |stored| stored.memory.doubt = doubt).await;
    }

    pub async fn claim(&self, sessions: Vec<SessionId>) {
        let count = self.0.lock().len();
        self.update(true, move |it| it.memory.claim(it.place.clone(), &sessions, count)).await;
    }

    /// A directory that cannot be written keeps its older memory, which errs towards doubt.
    async fn update(&self, sync: bool, edit: impl Fn(&mut Stored) + Send + 'static) {
        let all = self.0.clone();
        blocking(move || {
            for stored in all.lock().iter_mut() {
                edit(stored);
                if let Err(error) = stored.write(sync) {
                    let path = stored.dir.join(Memory::FILE_NAME);
                    tracing::warn!("cannot write {path:?}: {error}; the next start may be slower");
                }
            }
        })
        .await;
    }
}

impl Stored {
    fn open(dir: &Path, boot: Option<String>) -> Result<Stored, Error> {
        let path = dir.join(Memory::FILE_NAME);
        let read = || -> io::Result<_> {
            let mut options = File::options();
            let mut file =
                options.read(true).write(true).create(true).truncate(false).open(&path)?;
            let mut data = Vec::new();
            file.read_to_end(&mut data)?;
            Ok((file.metadata()?, file, data))
        };
        let (metadata, file, data) =
            read().map_err(|error| Error::File { path: path.clone(), error })?;
        let is_new = data.is_empty();
        let memory = if is_new { Ok(Memory::default()) } else { Memory::decode(&data) };
        let memory = memory.map_err(|error| Error::NewerFile { path, error })?;
        // A restored backup may get the inode number of the file that it replaces, but not its birth.
        let born = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let born = born.unwrap_or_default().as_nanos();
        let place = Place { boot, file: format!("{}-{}-{born}", metadata.dev(), metadata.ino()) };
        Ok(Stored { dir: dir.to_owned(), file, is_new, memory, place })
    }

    fn write(&mut self, sync: bool) -> io::Result<()> {
        let data = self.memory.encode();
        self.file.write_all_at(&data, 0)?;
        if self.file.metadata()?.len() > data.len() as u64 {
            self.file.set_len(data.len() as u64)?;
        }
        if sync {
            self.file.sync_data()?;
            if std::mem::take(&mut self.is_new) {
                File::open(&self.dir)?.sync_all()?;
            }
        }
        Ok(())
    }
}

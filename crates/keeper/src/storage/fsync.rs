//! Every fsync of the keeper's files. The first failure stops the keeper, whatever its cause: the
//! kernel may have discarded the dirty pages, and a later fsync would still report success.

use std::fs::File;
use std::io;
use std::path::Path;

use tokio::sync::watch;

use crate::KeeperError;

/// Clones share the first failure.
#[derive(Clone, Default)]
pub struct Syncer {
    failure: watch::Sender<Option<String>>,
}

impl Syncer {
    pub fn sync_data(&self, file: &File, path: &Path) -> io::Result<()> {
        self.run_sync(path, || file.sync_data())
    }

    pub fn sync_all(&self, file: &File, path: &Path) -> io::Result<()> {
        self.run_sync(path, || file.sync_all())
    }

    pub fn sync_directory(&self, directory: &Path) -> io::Result<()> {
        self.run_sync(directory, || File::open(directory)?.sync_all())
    }

    fn run_sync(&self, path: &Path, sync: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        if let Some(failure) = &*self.failure.borrow() {
            return Err(io::Error::other(failure.clone()));
        }
        #[cfg(test)]
        let sync = || crate::tests::inject_fsync_error(path).and_then(|()| sync());
        sync().map_err(|cause| {
            let failure = format!("fsync of {path:?} failed: {cause}");
            self.failure.send_modify(|first| _ = first.get_or_insert(failure.clone()));
            io::Error::other(failure)
        })
    }

    /// Resolves when an fsync has failed.
    pub async fn wait_for_failure(&self) -> KeeperError {
        let mut receiver = self.failure.subscribe();
        let failure = receiver.wait_for(Option::is_some).await.ok().and_then(|first| first.clone());
        KeeperError::Stopped(failure.unwrap_or_default())
    }
}

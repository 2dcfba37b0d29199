//! Where one log's files are, and the means to reach them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use zooka_types::{Offset, Timestamp};

use crate::dir::Shared;
use crate::disk::{Disk, Open};
use crate::error::{At, Result};
use crate::names::{FileName, Kind, Stage};
use crate::open_files::{Handle, LazyFile};

#[derive(Clone)]
pub struct Place {
    pub shared: Arc<Shared>,
    pub dir: Arc<Path>,
    /// Of the files that `path` names.
    pub stage: Stage,
}

impl Place {
    pub fn disk(&self) -> &(dyn Disk + 'static) {
        &*self.shared.disk
    }

    pub fn path_of(&self, name: FileName) -> PathBuf {
        self.dir.join(name.text())
    }

    pub fn path(&self, base: Offset, kind: Kind) -> PathBuf {
        self.path_of(FileName { base, kind, stage: self.stage })
    }

    pub fn last_written(&self, base: Offset) -> Result<Timestamp> {
        let path = self.path(base, Kind::Log);
        Ok(self.disk().info(&path).at(&path)?.modified)
    }

    #[inline]
    pub fn handle(&self, file: &mut LazyFile, base: Offset, kind: Kind) -> Result<Arc<Handle>> {
        match file.if_open() {
            Some(handle) => Ok(handle),
            None => self.open(file, self.path(base, kind), Open::Existing),
        }
    }

    pub fn open(&self, file: &mut LazyFile, path: PathBuf, how: Open) -> Result<Arc<Handle>> {
        file.open(self.disk(), &self.shared.files, path, how)
    }
}

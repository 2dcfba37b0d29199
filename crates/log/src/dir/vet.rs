//! Finds, without a write, whatever would make the loading of a replica fail or drop a file that
//! it does not understand.

use std::path::Path;

use zooka_types::Offset;

use super::Replica;
use crate::disk::{Disk, Open};
use crate::error::{At, OpenError, Result, none_if_corrupt};
use crate::names::{self, Kind, Stage};
use crate::open_files::{LazyFile, OpenFiles};
use crate::segment::{MAX_SPAN, TOO_WIDE};
use crate::snapshot;
use crate::walk::Walk;

impl Replica {
    pub fn vet(&self, disk: &(dyn Disk + 'static), dir: &Path) -> Result<(), OpenError> {
        let live = |kind| {
            self.files.iter().filter(move |file| (file.kind, file.stage) == (kind, Stage::Live))
        };
        let refuse_later = |path: &Path, version: fn(&[u8]) -> Option<u16>| {
            let later = disk.read(path)?.and_then(|bytes| version(&bytes));
            later.map_or(Ok(()), |version| {
                let reason =
                    format!("has the unknown version {version}; use the release that wrote it");
                Err(OpenError::not_understood(path, reason))
            })
        };
        refuse_later(&dir.join(names::EPOCHS), later_checkpoint)?;
        if self.has_lost_offsets {
            refuse_later(&dir.join(names::LOST_OFFSETS), later_checkpoint)?;
        }
        if let Some(newest) = live(Kind::Snapshot).next_back() {
            refuse_later(&dir.join(newest.text()), snapshot::later_version)?;
        }

        let mut segments = live(Kind::Log).peekable();
        while let Some(segment) = segments.next() {
            let (path, base) = (dir.join(segment.text()), segment.base);
            let Some(info) = disk.info(&path).if_found(&path)? else { continue };
            let end = segments.peek().map(|next| next.base);
            let fits = match u32::try_from(info.size).ok().filter(|size| *size <= MAX_SPAN) {
                Some(size) if end.is_some_and(|end| end - base > MAX_SPAN.into()) => {
                    let last = none_if_corrupt(last_offset(disk, &path, size))?.flatten();
                    last.is_none_or(|last| last - base <= MAX_SPAN.into())
                }
                size => size.is_some(),
            };
            if !fits {
                return Err(OpenError::not_understood(&path, TOO_WIDE));
            }
        }
        Ok(())
    }
}

fn later_checkpoint(bytes: &[u8]) -> Option<u16> {
    let (first_line, _) = str::from_utf8(bytes).ok()?.split_once('\n')?;
    first_line.trim().parse().ok().filter(|version| *version > 0)
}

/// Checks every batch on the way.
fn last_offset(disk: &dyn Disk, path: &Path, size: u32) -> Result<Option<Offset>> {
    let files = OpenFiles::new(1);
    let handle = LazyFile::default().open(disk, &files, path.to_owned(), Open::Existing)?;
    let (mut walk, mut last) = (Walk::new(handle, 0, size), None);
    while let Some(header) = walk.next()? {
        walk.with_batch(|batch| batch.verify())?;
        last = Some(header.last_offset());
    }
    Ok(last)
}

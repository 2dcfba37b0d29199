//! Quarantine files: bytes that were removed from a log, kept for an operator to inspect.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use zooka_types::{Offset, Timestamp};

use super::{DeleteJob, Log, holding};
use crate::disk::Open;
use crate::error::{At, Result, none_if_corrupt};
use crate::names::{Kind, QuarantineName};
use crate::scan::{for_each_chunk, is_all_zeros};

const QUARANTINE_RETENTION: Duration = Duration::from_secs(7 * 24 * 60 * 60);

impl Log {
    /// Preserves the batches from `offset` on, and returns one file for each segment that has any.
    /// The log does not change. It blocks for a copy of the first segment's part and for a sync.
    pub fn quarantine_from(&mut self, offset: Offset, now: Timestamp) -> Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        if offset >= self.end {
            return Ok(paths);
        }
        let first_index = holding(&self.segments, offset);
        let segment = &mut self.segments[first_index];
        let found = none_if_corrupt(segment.seek(&self.place, offset))?;
        let position = found.map_or(0, |(walk, _)| walk.position());
        let corrupt_range = segment.corrupt_ranges.iter().find(|it| it.offsets.end > offset);
        let position = corrupt_range.map_or(position, |range| range.bytes.start.min(position));
        // Truncation changes this segment's file in place, so a link would not preserve it.
        let (first_offset, bytes) = (offset.max(segment.base), position..segment.size);
        paths.extend(self.copy_to_quarantine(first_index, bytes, first_offset, now)?);
        for index in first_index + 1..self.segments.len() {
            let (base, size) = (self.segments[index].base, self.segments[index].size);
            let (name, path) = self.choose_quarantine_name(base, now);
            let source = self.place.path(base, Kind::Log);
            if size > 0 && self.place.disk().hard_link(&source, &path).is_ok() {
                self.quarantine_files.push(name);
                self.segments[index].handle(&self.place)?.file.sync().at(&source)?;
                paths.push(path);
            } else {
                // Not every file system has hard links.
                paths.extend(self.copy_to_quarantine(index, 0..size, base, now)?);
            }
        }
        self.place.disk().sync_dir(&self.place.dir).at(&self.place.dir)?;
        Ok(paths)
    }

    /// Syncs the copy but not its name. Bytes that are all zeros get no file.
    pub(super) fn copy_to_quarantine(
        &mut self,
        segment_index: usize,
        bytes: Range<u32>,
        first_offset: Offset,
        now: Timestamp,
    ) -> Result<Option<PathBuf>> {
        let source = self.segments[segment_index].handle(&self.place)?;
        let (name, path) = self.choose_quarantine_name(first_offset, now);
        let (disk, mut target, mut position) = (self.place.disk(), None, 0);
        let result = for_each_chunk(&source, bytes, |chunk| {
            if target.is_none() && !is_all_zeros(chunk) {
                target = Some(disk.open(&path, Open::Fresh).at(&path)?);
            }
            target.iter().try_for_each(|file| file.write_at(position, chunk)).at(&path)?;
            position += chunk.len() as u64;
            Ok(())
        });
        let Some(target) = target else { return result.map(|()| None) };
        if let Err(error) = result.and_then(|()| target.sync().at(&path)) {
            return disk.remove_if_found(&path).and(Err(error));
        }
        self.quarantine_files.push(name);
        Ok(Some(path))
    }

    /// Moves a whole `.log` file, which needs no disk space.
    pub(super) fn rename_to_quarantine(
        &mut self,
        source: &Path,
        base: Offset,
        now: Timestamp,
    ) -> Result<()> {
        let (name, path) = self.choose_quarantine_name(base, now);
        self.place.disk().rename(source, &path).at(source)?;
        self.quarantine_files.push(name);
        Ok(())
    }

    fn choose_quarantine_name(&self, offset: Offset, now: Timestamp) -> (QuarantineName, PathBuf) {
        let mut name = QuarantineName { offset, created: now };
        while self.quarantine_files.contains(&name) {
            name.created.0 += 1;
        }
        (name, self.place.dir.join(name.to_string()))
    }

    pub(super) fn delete_expired_quarantine_files(&mut self, job: &mut DeleteJob, now: Timestamp) {
        let is_expired = |name: &mut QuarantineName| now - name.created >= QUARANTINE_RETENTION;
        let expired = self.quarantine_files.extract_if(.., is_expired);
        job.add_files(expired.map(|name| self.place.dir.join(name.to_string())));
    }
}

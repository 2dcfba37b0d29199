//! Corruption that a read meets in a segment which recovery did not scan.

use zooka_types::{Offset, Timestamp};

use super::{Log, holding};
use crate::FileSlice;
use crate::error::{Result, StorageError, unless_full};
use crate::names::Kind;
use crate::recent::Recent;
use crate::scan::{ScanItem, ScanOptions, Scanner};

impl Log {
    /// Runs `operation`. If it meets corrupt bytes, this finds their extent and runs it again.
    #[inline]
    pub(super) fn retry_on_corruption<T>(
        &mut self,
        mut operation: impl FnMut(&mut Log) -> Result<T>,
    ) -> Result<T> {
        loop {
            match operation(self) {
                Err(error) if error.is_damage() && self.find_corrupt_ranges(&error)? => {}
                result => return result,
            }
        }
    }

    /// Scans the segment that `error` names, and returns whether it found new corruption.
    #[cold]
    pub fn find_corrupt_ranges(&mut self, error: &StorageError) -> Result<bool> {
        let mut paths = self.segments.iter().map(|it| self.place.path(it.base, Kind::Log));
        let Some(index) = paths.position(|path| path == error.path) else { return Ok(false) };
        if self.segments[index].has_unexplained_read_error {
            return Ok(false);
        }
        let result = self.scan_for_corruption(index);
        self.segments[index].has_unexplained_read_error = match &result {
            Ok(has_new_corruption) => !has_new_corruption,
            Err(error) => error.is_damage(),
        };
        result
    }

    /// Scans the segment that contains `slice`, and returns whether it found new corruption.
    pub fn scan_segment_of(&mut self, slice: &FileSlice) -> Result<bool> {
        self.scan_for_corruption(holding(&self.segments, slice.base()))
    }

    /// Makes reads and compaction skip every known corrupt range, as they do those that recovery
    /// found. It copies the bytes to quarantine files, and blocks for a sync.
    pub fn skip_corrupt_ranges(&mut self, now: Timestamp) -> Result<()> {
        for segment_index in 0..self.segments.len() {
            for mut range in self.segments[segment_index].corrupt_ranges.clone() {
                if range.is_skipped {
                    continue;
                }
                let (bytes, offset) = (range.bytes.clone(), range.offsets.start);
                unless_full(self.copy_to_quarantine(segment_index, bytes, offset, now).map(drop))?;
                range.is_skipped = true;
                self.segments[segment_index].add_corrupt_range(range);
                self.losses.mark_dirty();
            }
        }
        unless_full(self.save_losses())
    }

    pub fn count_skipped_ranges(&self) -> usize {
        let ranges = self.segments.iter().flat_map(|segment| &segment.corrupt_ranges);
        ranges.filter(|range| range.is_skipped).count()
    }

    pub(super) fn scan_for_corruption(&mut self, index: usize) -> Result<bool> {
        let mut scanner = self.create_segment_scanner(index)?;
        let mut has_new_corruption = false;
        while let Some(item) = scanner.next_item()? {
            if let ScanItem::RepairableMarker(repair) = item {
                repair.write_to(&*self.segments[index].handle(&self.place)?)?;
                has_new_corruption = true;
            } else if let ScanItem::Corruption(range, reason) = item {
                tracing::error!(
                    "{reason}; offsets {:?} of {} are unreadable on this replica. If another replica is in sync, restart this broker to fetch them again",
                    range.offsets.start.0..range.offsets.end.0,
                    self.partition
                );
                self.losses.record(range.offsets.start.max(self.start)..range.offsets.end);
                self.segments[index].add_corrupt_range(range);
                self.recent = Recent::default();
                has_new_corruption = true;
            }
        }
        unless_full(self.save_losses())?;
        Ok(has_new_corruption)
    }

    fn create_segment_scanner(&mut self, index: usize) -> Result<Scanner> {
        let end_offset = Some(self.get_segment_end(index));
        let segment = &mut self.segments[index];
        let options = ScanOptions {
            base_offset: segment.base,
            bytes: 0..segment.size,
            next_offset: segment.base,
            end_offset,
            synced_offset: Offset(i64::MAX),
            is_page_cache_intact: false,
            is_compacted: self.config.compacts,
            known_ranges: segment.corrupt_ranges.clone(),
        };
        Ok(Scanner::new(segment.handle(&self.place)?, options))
    }

    /// The base offset of the next segment, or the log end offset.
    pub(super) fn get_segment_end(&self, index: usize) -> Offset {
        self.segments.get(index + 1).map_or(self.end, |next| next.base)
    }
}

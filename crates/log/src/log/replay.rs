//! Recovery of the batches that cannot be trusted: applies the valid ones, skips the corrupt ones,
//! and truncates the log at a partial write.

use std::ops::Range;

use zooka_records::build_empty_batch;
use zooka_types::{Offset, Timestamp};

use super::Log;
use super::recover::too_wide;
use crate::error::{At, Result, unless_full};
use crate::names::Kind;
use crate::scan::{ScanItem, ScanOptions, Scanner};
use crate::segment::{CorruptRange, Segment};

/// The state of the scan from the trusted offset to the end of the log.
pub(super) struct Recovery {
    /// No batch below this offset is a partial write.
    pub synced_offset: Offset,
    pub is_page_cache_intact: bool,
    /// The log end offset at the last stop, if that was clean.
    pub clean_end_offset: Option<Offset>,
    /// These offsets have been assigned, so the log must not end below this one.
    pub min_end_offset: Offset,
    /// A gap before an unsynced segment means that the tail of its predecessor was lost.
    pub gaps_are_losses: bool,
    pub has_gaps: bool,
    pub has_dropped_bytes: bool,
    pub now: Timestamp,
}

impl Log {
    /// Applies the rest of the active segment and `later` ones, up to the first partial write.
    pub(super) fn recover_segments(
        &mut self,
        mut file_size: u32,
        later: Vec<Segment>,
        recovery: &mut Recovery,
    ) -> Result<()> {
        let mut later = later.into_iter().peekable();
        let partial_write = loop {
            let next_base = later.peek().map(|next| next.base);
            let partial_write = self.scan_active_segment(file_size, next_base, recovery)?;
            let Some(next_base) = next_base.filter(|_| partial_write.is_none()) else {
                break partial_write;
            };
            let corrupt_end = self.active().corrupt_ranges.last().map(|range| range.offsets.end);
            let end = corrupt_end.map_or(self.end, |end| end.min(next_base).max(self.end));
            let is_synced = next_base <= recovery.synced_offset;
            let missing_offsets = self.exclude_allowed_gaps(end..next_base);
            let is_tail_lost = recovery.gaps_are_losses
                && next_base > end
                && !(self.config.compacts && missing_offsets.is_empty());
            if !is_synced && (next_base < end || is_tail_lost) {
                break Some(format!("the next segment begins at offset {next_base}"));
            }
            if !missing_offsets.is_empty() {
                self.record_missing_segments(missing_offsets);
            }
            recovery.has_gaps |= next_base > self.end;
            self.active_mut().0.index_newest();
            let Some(mut next) = later.next() else { break None };
            file_size = next.size;
            next.rewind(&self.place, next.base)?;
            unless_full(self.save_before_roll(next.base))?;
            self.active().close_files(&self.place);
            self.activate(next, recovery.now)?;
        };
        if let Some(reason) = &partial_write {
            tracing::warn!("{} now ends at offset {}: {reason}", self.partition, self.end);
            recovery.has_dropped_bytes = true;
            let bytes = self.active().size..file_size;
            self.quarantine_active_bytes(bytes, recovery.now)?;
        }
        let mut job = self.delete_job();
        let has_later_segments = later.peek().is_some();
        for segment in later.rev() {
            let path = self.place.path(segment.base, Kind::Log);
            if segment.size > 0 {
                unless_full(self.rename_to_quarantine(&path, segment.base, recovery.now))?;
            }
            self.condemn(&segment, &mut job)?;
        }
        if has_later_segments || recovery.has_dropped_bytes {
            self.place.disk().sync_dir(&self.place.dir).at(&self.place.dir)?;
        }
        let (active, _) = self.active_mut();
        let valid_size = active.corrupt_ranges.iter().rev().fold(active.size, |size, range| {
            if range.bytes.end == size { range.bytes.start } else { size }
        });
        if valid_size < file_size {
            active.size = valid_size;
            // The corrupt bytes are the only other evidence of the loss.
            unless_full(self.save_losses())?;
            let (active, place) = self.active_mut();
            active.cut_file(place)?;
        }
        job.run()
    }

    /// Skips corrupt batches. Returns the reason if it stops at a partial write.
    fn scan_active_segment(
        &mut self,
        file_size: u32,
        next_base: Option<Offset>,
        recovery: &mut Recovery,
    ) -> Result<Option<String>> {
        let active = self.active();
        if active.size == file_size {
            return Ok(None);
        }
        let options = ScanOptions {
            base_offset: active.base,
            bytes: active.size..file_size,
            next_offset: self.end,
            end_offset: next_base.or(recovery.clean_end_offset),
            synced_offset: recovery.synced_offset,
            is_page_cache_intact: recovery.is_page_cache_intact,
            is_compacted: self.config.compacts,
            known_ranges: active.corrupt_ranges.clone(),
        };
        let (active, place) = self.active_mut();
        let mut scanner = Scanner::new(active.handle(place)?, options);
        while let Some(item) = scanner.next_item()? {
            let range = match item {
                ScanItem::Batch(header, marker) => {
                    if !self.active().can_hold(header.last_offset()) {
                        return Err(too_wide(&self.place, self.active().base));
                    }
                    self.take_in(&header, marker);
                    continue;
                }
                ScanItem::RepairableMarker(repair) => {
                    let (active, location) = self.active_mut();
                    unless_full(repair.write_to(&*active.handle(location)?))?;
                    self.take_in(&repair.header, Some(repair.marker));
                    continue;
                }
                ScanItem::PartialWrite(reason) => return Ok(Some(reason)),
                ScanItem::KnownRange(range) => range,
                ScanItem::Corruption(range, reason) => {
                    let offsets = range.offsets.start.0..range.offsets.end.0;
                    tracing::error!("{reason}; {} skips offsets {offsets:?}", self.partition);
                    recovery.has_dropped_bytes = true;
                    self.quarantine_active_bytes(range.bytes.clone(), recovery.now)?;
                    self.losses.record(range.offsets.clone());
                    self.losses.mark_dirty();
                    range
                }
            };
            recovery.min_end_offset = recovery.min_end_offset.max(range.offsets.end);
            let (active, _) = self.active_mut();
            active.size = range.bytes.end;
            active.add_corrupt_range(CorruptRange { is_skipped: true, ..range });
        }
        Ok(None)
    }

    /// A full disk must not stop the start, so then the bytes are not preserved.
    fn quarantine_active_bytes(&mut self, bytes: Range<u32>, now: Timestamp) -> Result<()> {
        let byte_count = bytes.len();
        match self.copy_to_quarantine(self.segments.len() - 1, bytes, self.end, now) {
            Ok(Some(path)) => tracing::warn!("{byte_count} bytes are preserved in {path:?}"),
            Ok(None) => {}
            Err(error) if error.is_full() => {
                tracing::warn!("{error}; {byte_count} bytes are not preserved")
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Ends the log with an empty batch at the last lost offset, so that no offset is assigned
    /// twice and readers still reach the log end offset.
    pub(super) fn pad_lost_tail(&mut self, recovery: &mut Recovery) -> Result<()> {
        let pending_end = self.losses.get_pending_end(self.end).unwrap_or_default();
        let end = recovery.min_end_offset.max(pending_end);
        if end <= self.end {
            return Ok(());
        }
        tracing::error!("{} has lost its last offsets, {:?}", self.partition, self.end.0..end.0);
        self.losses.record(self.end..end);
        unless_full(self.save_losses())?;
        let (header, bytes) = build_empty_batch(end + -1, self.epochs.latest());
        unless_full(self.write(&bytes, &[(header, None)], recovery.now))?;
        (self.end, recovery.has_gaps) = (end, true);
        self.request_sync();
        Ok(())
    }
}

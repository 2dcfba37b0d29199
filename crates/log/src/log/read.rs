//! Finding records by offset and by time, and the aborted transactions among them.

use std::ops::Range;

use zooka_types::{LeaderEpoch, Offset, Timestamp};

use super::{Log, holding};
use crate::error::{ReadError, Result};
use crate::index::Aborted;
use crate::segment::LARGE_BATCH_BYTES;
use crate::{FileSlice, from_page_cache};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Found {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub leader_epoch: Option<LeaderEpoch>,
}

impl Log {
    /// The batches of one segment, from the one that holds `offset` to the last that lies wholly
    /// below `below`. The slice may end inside a batch, though never inside its first. If that one
    /// is larger than `max_bytes`, `at_least_one` decides between it and nothing.
    pub fn read(
        &mut self,
        offset: Offset,
        max_bytes: usize,
        below: Offset,
        at_least_one: bool,
    ) -> Result<Option<FileSlice>, ReadError> {
        if !(self.start..=self.end).contains(&offset) {
            return Err(ReadError::OutOfRange);
        }
        let below = below.min(self.end);
        if offset >= below || max_bytes == 0 && !at_least_one {
            return Ok(None);
        }
        // A known corrupt range needs no further scan, so this check is outside the retry.
        let index = holding(&self.segments, offset);
        let slice =
            self.retry_on_corruption(|log| log.read_slice(offset, max_bytes, below, at_least_one))?;
        self.segments[index].check_readable(&self.place, offset..offset.next())?;
        Ok(slice)
    }

    #[inline]
    fn read_slice(
        &mut self,
        offset: Offset,
        max_bytes: usize,
        below: Offset,
        at_least_one: bool,
    ) -> Result<Option<FileSlice>> {
        // After compaction the offset may lie in a gap at the end of its segment.
        let mut index = holding(&self.segments, offset);
        let first = loop {
            match self.locate(index, offset)? {
                Some(first) => break first,
                None if index + 1 == self.segments.len() => return Ok(None),
                None => index += 1,
            }
        };
        let segment_end = self.get_segment_end(index);
        let bound = if below < segment_end { self.locate(index, below)? } else { None };
        let limit = bound.map_or(self.segments[index].size, |batch| batch.start);
        let mut corrupt_starts =
            self.segments[index].corrupt_ranges.iter().map(|it| it.bytes.start);
        let corrupt_start = corrupt_starts.find(|start| (first.end..limit).contains(start));
        let limit = corrupt_start.unwrap_or(limit);
        if first.end > limit || first.len() > max_bytes && !at_least_one {
            return Ok(None);
        }
        let room = u32::try_from(max_bytes).unwrap_or(u32::MAX);
        let mut end = first.start.saturating_add(room).clamp(first.end, limit);
        if end < limit {
            end = self.boundary_up_to(index, first.clone(), end).unwrap_or(end);
        }
        let has_more = end < limit || below > segment_end || corrupt_start.is_some();
        let segment = &mut self.segments[index];
        Ok(Some(FileSlice::new(
            segment.handle(&self.place)?,
            segment.base,
            first.start..end,
            has_more,
        )))
    }

    /// The reader would throw a part of a batch away.
    fn boundary_up_to(&mut self, index: usize, first: Range<u32>, end: u32) -> Option<u32> {
        let is_active = index + 1 == self.segments.len();
        self.recent.boundary_up_to(end).filter(|_| is_active).or_else(|| {
            if first.len() < LARGE_BATCH_BYTES {
                return None;
            }
            let segment = &mut self.segments[index];
            from_page_cache(|| segment.boundary_up_to(&self.place, first.end, end)).ok()?
        })
    }

    /// Whether `read` can do without opening a segment, which may wait for the disk.
    pub fn is_open_at(&self, offset: Offset) -> bool {
        self.is_recent(offset) || self.segments[holding(&self.segments, offset)].is_open()
    }

    /// Whether `read` can answer from memory, with bytes that were written a moment ago.
    pub fn is_recent(&self, offset: Offset) -> bool {
        !(self.start..self.end).contains(&offset)
            || self.recent.locate(offset - self.active().base).is_some()
    }

    #[inline]
    fn locate(&mut self, index: usize, offset: Offset) -> Result<Option<Range<u32>>> {
        if index + 1 == self.segments.len()
            && let Some(batch) = self.recent.locate(offset - self.active().base)
        {
            return Ok(Some(batch));
        }
        let end_offset = self.get_segment_end(index);
        self.segments[index].locate(&self.place, offset, end_offset)
    }

    /// The first record whose time is no earlier than this one.
    pub fn offset_for_timestamp(&mut self, timestamp: Timestamp) -> Result<Option<Found>> {
        self.search(timestamp, self.start)
    }

    /// The first record that has the largest time.
    pub fn max_timestamp(&mut self) -> Result<Option<Found>> {
        let (mut largest, first) = (Timestamp::NONE, holding(&self.segments, self.start));
        for index in first..self.segments.len() {
            largest = largest.max(self.get_max_timestamp(index)?);
        }
        if largest == Timestamp::NONE {
            return Ok(None);
        }
        match self.search(largest, self.start)? {
            // The record lies before the log's start. Kafka names it all the same.
            None => self.search(largest, self.segments[first].base),
            found => Ok(found),
        }
    }

    /// Each segment's base offset and the time of its last write, oldest first.
    pub fn segment_times(&self) -> Result<Vec<(Offset, Timestamp)>> {
        let bases = self.segments.iter().map(|segment| segment.base);
        bases.map(|base| Ok((base, self.place.last_written(base)?))).collect()
    }

    /// How many sealed segments, from the oldest on, hold only earlier times.
    fn segments_before(&mut self, timestamp: Timestamp) -> Result<usize> {
        let sealed = self.segments.len() - 1;
        let mut peak = self.peaks.last().copied().unwrap_or(Timestamp::NONE);
        while self.peaks.len() < sealed && peak < timestamp {
            peak = peak.max(self.get_max_timestamp(self.peaks.len())?);
            self.peaks.push(peak);
        }
        Ok(self.peaks.partition_point(|peak| *peak < timestamp))
    }

    fn search(&mut self, timestamp: Timestamp, from: Offset) -> Result<Option<Found>> {
        let found = self.retry_on_corruption(|log| log.search_readable_batches(timestamp, from))?;
        // The right result may be in unreadable batches just before this one.
        let previous = found.map_or(self.end, |found| found.offset) + -1;
        if previous >= from {
            self.segments[holding(&self.segments, previous)]
                .check_readable(&self.place, previous..previous.next())?;
        }
        Ok(found)
    }

    fn search_readable_batches(
        &mut self,
        timestamp: Timestamp,
        from: Offset,
    ) -> Result<Option<Found>> {
        let first = holding(&self.segments, from).max(self.segments_before(timestamp)?);
        let mut scratch = Vec::new();
        for index in first..self.segments.len() {
            if self.get_max_timestamp(index)? < timestamp {
                continue;
            }
            let segment = &mut self.segments[index];
            let nearby = segment.offset_before(&self.place, timestamp)?.max(from);
            let (mut walk, mut next) = segment.seek(&self.place, nearby)?;
            while let Some(header) = next {
                if header.max_timestamp >= timestamp {
                    let found = walk.with_batch(|batch| {
                        batch.verify()?;
                        for record in batch.records(&mut scratch)? {
                            let record = record?;
                            if record.timestamp >= timestamp && record.offset >= from {
                                return Ok(Some((record.offset, record.timestamp)));
                            }
                        }
                        Ok(None)
                    })?;
                    if let Some((offset, timestamp)) = found {
                        return Ok(Some(Found {
                            offset,
                            timestamp,
                            leader_epoch: header.leader_epoch,
                        }));
                    }
                }
                next = walk.next()?;
            }
        }
        Ok(None)
    }

    /// The aborted transactions that overlap the slice which `read` gave for these offsets.
    pub fn aborted_in(
        &mut self,
        slice: &FileSlice,
        from: Offset,
        below: Offset,
    ) -> Result<Vec<Aborted>> {
        if !slice.has_more() || holding(&self.segments, from) > self.last_with_aborts() {
            return self.aborted(from, below);
        }
        let index = holding(&self.segments, slice.base());
        let position = slice.position() as u32 + slice.len() as u32;
        let end =
            self.retry_on_corruption(|log| log.segments[index].offset_at(&log.place, position))?;
        self.aborted(from, below.min(end))
    }

    fn last_with_aborts(&self) -> usize {
        holding(&self.segments, self.last_abort)
    }

    /// The aborted transactions that overlap these offsets, in the order of their markers.
    pub fn aborted(&mut self, from: Offset, below: Offset) -> Result<Vec<Aborted>> {
        let (first, last) = (holding(&self.segments, from), self.last_with_aborts());
        let mut found = Vec::new();
        for segment in self.segments.get_mut(first..=last).unwrap_or_default() {
            let (aborts, base) = (&mut segment.aborts, segment.base);
            let mut next = aborts.search(&self.place, base, |entry| entry.marker_offset < from)?.0;
            while next < aborts.len(&self.place, base)? {
                for entry in aborts.read_from(&self.place, base, next)? {
                    if entry.first_offset < below {
                        found.push(entry);
                    }
                    if entry.last_stable_offset >= below {
                        return Ok(found);
                    }
                    next += 1;
                }
            }
        }
        Ok(found)
    }
}

//! One `.log` file with its indexes. Nothing is read or opened until it is needed.

use std::io::ErrorKind;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use zooka_records::BatchHeader;
use zooka_types::{Offset, Timestamp};

use crate::disk::Open;
use crate::error::{At, Result, StorageError};
use crate::index::{Aborted, Index, OffsetEntry, TimeEntry};
use crate::names::Kind;
use crate::open_files::{Handle, LazyFile};
use crate::place::Place;
use crate::walk::Walk;

/// Kafka reads both positions and relative offsets as signed 32-bit numbers.
pub const MAX_SPAN: u32 = i32::MAX as u32;
/// From this size on, to find the last whole batch of a read costs less than to send a part of one.
pub const LARGE_BATCH_BYTES: usize = 64 << 10;
/// Completes a sentence about a file.
pub const TOO_WIDE: &str = "has a size or offsets that no index can hold; start Apache Kafka on this \
                            directory to split it, or remove the replica and let it replicate";

pub struct Segment {
    pub base: Offset,
    pub size: u32,
    file: LazyFile,
    offsets: Index<OffsetEntry>,
    times: Index<TimeEntry>,
    pub aborts: Index<Aborted>,
    /// `None` until it has been read from the time index.
    newest: Option<TimeEntry>,
    last_indexed_position: u32,
    last_indexed_time: Timestamp,
    bookmark: Bookmark,
    /// In ascending order.
    pub corrupt_ranges: Vec<CorruptRange>,
    /// A read failed, and a scan found no corrupt range that explains it.
    pub has_unexplained_read_error: bool,
    pub max_timestamp_verification: Verification,
}

/// The batches with which a segment's `max_timestamp` has been compared.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verification {
    None,
    /// The batch that the time index names, and those from the last offset index entry on.
    Tail,
    /// The named batch and every later one.
    Full,
}

/// Bytes of a segment that are not valid batches. They stay in the file, and no read returns them.
#[derive(Clone)]
pub struct CorruptRange {
    pub bytes: Range<u32>,
    /// The offsets of the records that they held.
    pub offsets: Range<Offset>,
    /// Identifies the bytes after a restart.
    pub checksum: u32,
    /// Recovery found them, and `offsets` are a gap. Otherwise a read at `offsets` fails.
    pub is_skipped: bool,
}

/// The batch before which a read last stopped, and which its reader asks for next.
#[derive(Default)]
struct Bookmark {
    /// From the segment's base.
    offsets: Range<u32>,
    bytes: Range<u32>,
}

impl Segment {
    pub fn found(base: Offset, size: u32, has_file: impl Fn(Kind) -> bool) -> Segment {
        Segment {
            base,
            size,
            file: LazyFile::default(),
            offsets: Index::new(has_file(Kind::OffsetIndex)),
            times: Index::new(has_file(Kind::TimeIndex)),
            aborts: Index::new(has_file(Kind::TxnIndex)),
            newest: None,
            last_indexed_position: 0,
            last_indexed_time: Timestamp::NONE,
            bookmark: Bookmark::default(),
            corrupt_ranges: Vec::new(),
            has_unexplained_read_error: false,
            max_timestamp_verification: Verification::None,
        }
    }

    /// For an empty `.log` file that has no indexes yet.
    pub fn empty(base: Offset) -> Segment {
        Segment {
            newest: Some(TimeEntry::NONE),
            max_timestamp_verification: Verification::Full,
            ..Segment::found(base, 0, |_| false)
        }
    }

    pub fn create(place: &Place, base: Offset) -> Result<Segment> {
        let path = place.path(base, Kind::Log);
        place.disk().open(&path, Open::Fresh).at(&path)?;
        Ok(Segment::empty(base))
    }

    #[inline]
    pub fn handle(&mut self, place: &Place) -> Result<Arc<Handle>> {
        place.handle(&mut self.file, self.base, Kind::Log)
    }

    pub fn is_open(&self) -> bool {
        self.file.if_open().is_some()
    }

    pub fn can_hold(&self, offset: Offset) -> bool {
        offset - self.base <= MAX_SPAN.into()
    }

    pub fn is_indexed(&self) -> bool {
        self.offsets.has_file() && self.times.has_file()
    }

    /// The files that it has once its indexes are flushed, the `.log` first.
    pub fn kinds(&self) -> &'static [Kind] {
        &Kind::ALL[..3 + usize::from(self.aborts.has_contents())]
    }

    pub fn index_files(&mut self, place: &Place) -> Result<Vec<(Kind, Vec<u8>)>> {
        let contents = [
            self.offsets.contents(place, self.base)?,
            self.times.contents(place, self.base)?,
            self.aborts.contents(place, self.base)?,
        ];
        Ok(self.kinds()[1..].iter().copied().zip(contents).collect())
    }

    /// Its files are now others, which hold what `index_files` gave.
    pub fn moved(&mut self) {
        self.file = LazyFile::default();
        (self.offsets, self.times) = (Index::new(true), Index::new(true));
        self.aborts = Index::new(self.aborts.has_contents());
    }

    pub fn pending_entries(&self) -> usize {
        self.offsets.pending() + self.aborts.pending()
    }

    #[inline]
    pub fn indexes_are_full(&mut self, place: &Place, index_bytes: u32) -> Result<bool> {
        // The time index keeps a place for the entry that seals it.
        Ok((self.offsets.len(place, self.base)? + 1) * 8 > index_bytes as usize
            || (self.times.len(place, self.base)? + 2) * 12 > index_bytes as usize)
    }

    /// Takes in a batch that lies in the file at `self.size`.
    #[inline]
    pub fn extend(&mut self, header: &BatchHeader, index_interval: u32) {
        let offset = (header.last_offset() - self.base) as u32;
        self.note_time(header);
        if self.size - self.last_indexed_position > index_interval {
            self.offsets.push(OffsetEntry { offset, position: self.size });
            self.last_indexed_position = self.size;
            self.index_newest();
        }
        self.size += header.size as u32;
    }

    #[inline]
    fn note_time(&mut self, header: &BatchHeader) {
        if header.max_timestamp > self.newest.unwrap_or(TimeEntry::NONE).timestamp {
            let offset = (header.last_offset() - self.base) as u32;
            self.newest = Some(TimeEntry { timestamp: header.max_timestamp, offset });
        }
    }

    /// Due also when a segment stops growing: Kafka's retention goes by the last entry.
    pub fn index_newest(&mut self) {
        if let Some(newest) = self.newest.filter(|entry| entry.timestamp > self.last_indexed_time) {
            self.times.push(newest);
            self.last_indexed_time = newest.timestamp;
        }
    }

    pub fn flush_indexes(&mut self, place: &Place) -> Result<()> {
        if self.aborts.pending() > 0 {
            self.aborts.flush(place, self.base)?;
        }
        self.times.flush(place, self.base)?;
        self.offsets.flush(place, self.base)
    }

    pub fn max_timestamp(&mut self, place: &Place) -> Result<Timestamp> {
        if self.newest.is_none() {
            let last = self.times.search(place, self.base, |_| true)?.1.unwrap_or(TimeEntry::NONE);
            (self.newest, self.last_indexed_time) = (Some(last), last.timestamp);
        }
        Ok(self.newest.unwrap_or(TimeEntry::NONE).timestamp)
    }

    /// Whether the batch that `max_timestamp` names has that timestamp, and no later one a larger.
    pub fn verify_max_timestamp(&mut self, location: &Place, level: Verification) -> Result<bool> {
        let max_timestamp = self.max_timestamp(location)?;
        let offset = self.base + self.newest.map_or(0, |entry| entry.offset.into());
        let (mut walk, mut next) = self.seek(location, offset)?;
        if next.map_or(Timestamp::NONE, |header| header.max_timestamp) != max_timestamp {
            return Ok(false);
        }
        if level == Verification::Tail {
            let last_entry = self.offsets.search(location, self.base, |_| true)?.1;
            (walk, next) = self.walk_from_entry(location, last_entry)?;
        }
        while next.is_some_and(|header| header.max_timestamp <= max_timestamp) {
            next = walk.next()?;
        }
        Ok(next.is_none())
    }

    /// Removes the file, and leaves the new entries pending.
    pub fn rebuild_time_index(&mut self, location: &Place, index_interval: u32) -> Result<()> {
        self.times.clear(location, self.base)?;
        (self.newest, self.last_indexed_time) = (Some(TimeEntry::NONE), Timestamp::NONE);
        let (mut walk, mut indexed_position) = (self.walk(location, 0)?, 0);
        while let Some(header) = walk.next()? {
            self.note_time(&header);
            if walk.position() - indexed_position > index_interval {
                indexed_position = walk.position();
                self.index_newest();
            }
        }
        self.index_newest();
        Ok(())
    }

    pub fn find_time_entry_below(
        &mut self,
        location: &Place,
        timestamp: Timestamp,
    ) -> Result<Option<TimeEntry>> {
        Ok(self.times.search(location, self.base, |entry| entry.timestamp < timestamp)?.1)
    }

    /// No batch that ends below the result has a time as late as `timestamp`.
    pub fn offset_before(&mut self, place: &Place, timestamp: Timestamp) -> Result<Offset> {
        let Some(entry) = self.find_time_entry_below(place, timestamp)? else {
            return Ok(self.base);
        };
        let offset = self.base + entry.offset.into();
        let header = self.seek(place, offset)?.1;
        let is_confirmed = header.is_some_and(|header| header.max_timestamp == entry.timestamp);
        Ok(if is_confirmed { offset } else { self.base })
    }

    pub fn walk(&mut self, place: &Place, position: u32) -> Result<Walk> {
        Ok(Walk::new(self.handle(place)?, position, self.size)
            .with_skipped_ranges(&self.corrupt_ranges))
    }

    /// Replaces the ranges that `range` overlaps.
    pub fn add_corrupt_range(&mut self, range: CorruptRange) {
        let (ranges, bytes) = (&mut self.corrupt_ranges, &range.bytes);
        ranges.retain(|other| other.bytes.end <= bytes.start || other.bytes.start >= bytes.end);
        ranges.insert(ranges.partition_point(|other| other.bytes.start < bytes.start), range);
        self.bookmark = Bookmark::default();
    }

    /// Fails if a corrupt range that recovery did not skip overlaps `offsets`.
    #[inline]
    pub fn check_readable(&self, location: &Place, offsets: Range<Offset>) -> Result<()> {
        let overlaps = |range: &&CorruptRange| {
            !range.is_skipped
                && range.offsets.start < offsets.end
                && offsets.start < range.offsets.end
        };
        self.corrupt_ranges.iter().find(overlaps).map_or(Ok(()), |range| {
            let reason = format!(
                "the batches at offsets {:?} are corrupt",
                range.offsets.start.0..range.offsets.end.0
            );
            Err(StorageError::new(
                &location.path(self.base, Kind::Log),
                ErrorKind::InvalidData,
                reason,
            ))
        })
    }

    /// A walk that stands on the first batch that ends at or after `offset`, with its header.
    pub fn seek(&mut self, place: &Place, offset: Offset) -> Result<(Walk, Option<BatchHeader>)> {
        let (walk, header, _) = self.seek_with_predecessor(place, offset)?;
        Ok((walk, header))
    }

    /// As `seek`, with the position of the batch before the result, if it was read.
    fn seek_with_predecessor(
        &mut self,
        location: &Place,
        offset: Offset,
    ) -> Result<(Walk, Option<BatchHeader>, Option<u32>)> {
        let relative = offset - self.base;
        let below = |entry: &OffsetEntry| i64::from(entry.offset) <= relative;
        let entry = self.offsets.search(location, self.base, below)?.1;
        let (mut walk, mut header) = self.walk_from_entry(location, entry)?;
        let (mut predecessor, mut next_offset) = (None, self.base);
        while let Some(current) = header {
            if current.base_offset < next_offset || current.last_offset_delta < 0 {
                return Err(walk.damage("the offsets go backwards"));
            } else if current.last_offset() >= offset {
                break;
            }
            (predecessor, next_offset) = (Some(walk.position()), current.next_offset());
            header = walk.next()?;
        }
        Ok((walk, header, predecessor))
    }

    pub fn verify_batch_at(&mut self, location: &Place, position: u32) -> Result<()> {
        let mut walk = self.walk(location, position)?;
        walk.next()?;
        walk.with_batch(|batch| batch.verify())
    }

    /// An index has no checksum. An entry that does not lead to its batch costs time, nothing more.
    fn walk_from_entry(
        &mut self,
        place: &Place,
        entry: Option<OffsetEntry>,
    ) -> Result<(Walk, Option<BatchHeader>)> {
        if let Some(entry) = entry {
            let mut walk = self.walk(place, entry.position)?;
            let offsets = self.base..=self.base + entry.offset.into();
            match walk.next() {
                Ok(Some(header)) if offsets.contains(&header.last_offset()) => {
                    return Ok((walk, Some(header)));
                }
                Err(error) if !error.is_damage() => return Err(error),
                _ => {}
            }
        }
        let mut walk = self.walk(place, 0)?;
        let header = walk.next()?;
        Ok((walk, header))
    }

    /// The offset after the last batch that begins before this position.
    pub fn offset_at(&mut self, place: &Place, position: u32) -> Result<Offset> {
        let entry = self.offsets.search(place, self.base, |entry| entry.position < position)?.1;
        let (mut walk, mut next) = self.walk_from_entry(place, entry)?;
        let mut end = self.base;
        while let Some(header) = next {
            end = header.next_offset();
            if walk.bytes_of_batch().end >= position {
                break;
            }
            next = walk.next()?;
        }
        Ok(end)
    }

    /// The bytes of the first batch that ends at or after `offset`. The segment ends at `end_offset`.
    ///
    /// The adjacent batches must confirm its length and offsets, which no reader's checksum does.
    pub fn locate(
        &mut self,
        place: &Place,
        offset: Offset,
        end_offset: Offset,
    ) -> Result<Option<Range<u32>>> {
        if u32::try_from(offset - self.base).is_ok_and(|it| self.bookmark.offsets.contains(&it)) {
            return Ok(Some(self.bookmark.bytes.clone()));
        }
        let (mut walk, header, predecessor) = self.seek_with_predecessor(place, offset)?;
        if let Some(position) =
            predecessor.filter(|_| header.is_none_or(|it| it.base_offset > offset))
        {
            self.verify_batch_at(place, position)?;
        }
        let Some(header) = header else { return Ok(None) };
        let bytes = walk.bytes_of_batch();
        let next_offset = walk.next()?.map_or(end_offset, |next| next.base_offset);
        if next_offset < header.next_offset() {
            return Err(walk.damage("the offsets go backwards"));
        } else if next_offset > header.next_offset() {
            self.verify_batch_at(place, bytes.start)?;
        }
        Ok(Some(bytes))
    }

    /// Steps from one boundary to the last that is not past `end`, while the batches are large.
    pub fn boundary_up_to(&mut self, place: &Place, from: u32, end: u32) -> Option<u32> {
        let mut walk = self.walk(place, from).ok()?.among_large_batches();
        loop {
            let (header, bytes) = (walk.next().ok()??, walk.bytes_of_batch());
            if bytes.end > end {
                let relative = |offset| u32::try_from(offset - self.base).ok();
                let offsets = relative(header.base_offset)?..relative(header.next_offset())?;
                self.bookmark = Bookmark { offsets, bytes };
                return Some(walk.position());
            } else if header.size < LARGE_BATCH_BYTES {
                return None;
            }
        }
    }

    /// Frees what only speeds up searches.
    pub fn forget_signposts(&mut self) {
        self.offsets.forget_signposts();
        self.times.forget_signposts();
        self.aborts.forget_signposts();
    }

    /// Forgets the batches that reach `offset`, and gives the offset after the last one kept.
    /// The `.log` file stays as it is: the caller cuts it, or takes its batches in again.
    pub fn rewind(&mut self, place: &Place, offset: Offset) -> Result<Offset> {
        let (base, relative) = (self.base, offset - self.base);
        self.bookmark = Bookmark::default();
        if relative <= 0 {
            self.offsets.clear(place, base)?;
            self.times.clear(place, base)?;
            self.aborts.clear(place, base)?;
            let (file, corrupt_ranges) =
                (std::mem::take(&mut self.file), std::mem::take(&mut self.corrupt_ranges));
            *self = Segment { file, corrupt_ranges, ..Segment::empty(base) };
            return Ok(base);
        }
        let entry = self.offsets.keep(place, base, |entry| i64::from(entry.offset) < relative)?;
        let time = self.times.keep(place, base, |entry| i64::from(entry.offset) < relative)?;
        self.aborts.keep(place, base, |aborted| aborted.marker_offset < offset)?;

        // The time index is complete up to the last entry of the offset index.
        let time = time.unwrap_or(TimeEntry::NONE);
        self.max_timestamp_verification = Verification::None;
        (self.newest, self.last_indexed_time) = (Some(time), time.timestamp);
        let (mut walk, mut next) = self.walk_from_entry(place, entry)?;
        let (mut end, mut size) = (base, 0);
        let indexed_position = walk.position();
        while let Some(header) = next.filter(|header| header.last_offset() < offset) {
            self.note_time(&header);
            (end, size) = (header.next_offset(), walk.bytes_of_batch().end);
            // What follows may be a torn batch, which is not for this function to judge.
            next = if end == offset { None } else { walk.next()? };
        }
        (self.size, self.last_indexed_position) = (size, indexed_position.min(size));
        Ok(end)
    }

    /// Cuts the file to `self.size`, and tells the readers that hold parts of it.
    pub fn cut_file(&mut self, place: &Place) -> Result<()> {
        let handle = self.handle(place)?;
        self.corrupt_ranges.retain(|range| range.bytes.end <= self.size);
        handle.cuts.fetch_add(1, Ordering::SeqCst);
        handle.truncate(self.size.into())
    }

    pub fn close_files(&self, place: &Place) {
        let files = &place.shared.files;
        self.file.close(files);
        self.offsets.close(files);
        self.times.close(files);
        self.aborts.close(files);
    }
}

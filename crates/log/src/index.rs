//! A segment's three indexes. Each is a file of sorted entries of one size, followed by the entries
//! that are still only in memory. A file is never longer than its entries: Kafka counts by length.

use std::sync::Arc;

use zooka_types::{Offset, ProducerId, Timestamp};

use crate::disk::Open;
use crate::error::{At, Result};
use crate::names::Kind;
use crate::open_files::{Handle, LazyFile, OpenFiles};
use crate::place::Place;

/// A search reads one block.
const BLOCK_BYTES: usize = 2048;
const MAX_ENTRY_BYTES: usize = Aborted::BYTES;

pub trait Entry: Copy {
    const KIND: Kind;
    const BYTES: usize;

    fn read(bytes: &[u8]) -> Self;
    fn write(&self, out: &mut Vec<u8>);
}

/// The caller has checked the length.
pub fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[at + index])
}

/// Offsets in entries count from the segment's base.
#[derive(Debug, Clone, Copy, Default)]
pub struct OffsetEntry {
    /// The last offset of what was written at `position`.
    pub offset: u32,
    pub position: u32,
}

impl Entry for OffsetEntry {
    const KIND: Kind = Kind::OffsetIndex;
    const BYTES: usize = 8;

    fn read(bytes: &[u8]) -> OffsetEntry {
        let int = |at| u32::from_be_bytes(field(bytes, at));
        OffsetEntry { offset: int(0), position: int(4) }
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend([self.offset, self.position].map(u32::to_be_bytes).as_flattened());
    }
}

/// The largest time so far, and the last offset of the first batch that has it.
#[derive(Debug, Clone, Copy)]
pub struct TimeEntry {
    pub timestamp: Timestamp,
    pub offset: u32,
}

impl TimeEntry {
    pub const NONE: TimeEntry = TimeEntry { timestamp: Timestamp::NONE, offset: 0 };
}

impl Entry for TimeEntry {
    const KIND: Kind = Kind::TimeIndex;
    const BYTES: usize = 12;

    fn read(bytes: &[u8]) -> TimeEntry {
        let timestamp = Timestamp(i64::from_be_bytes(field(bytes, 0)));
        TimeEntry { timestamp, offset: u32::from_be_bytes(field(bytes, 8)) }
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.timestamp.0.to_be_bytes());
        out.extend(self.offset.to_be_bytes());
    }
}

/// An aborted transaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Aborted {
    pub producer_id: ProducerId,
    pub first_offset: Offset,
    pub marker_offset: Offset,
    /// Every transaction that began below this had ended when the marker was written.
    pub last_stable_offset: Offset,
}

impl Entry for Aborted {
    const KIND: Kind = Kind::TxnIndex;
    const BYTES: usize = 34;

    fn read(bytes: &[u8]) -> Aborted {
        let long = |at| i64::from_be_bytes(field(bytes, at));
        Aborted {
            producer_id: ProducerId(long(2)),
            first_offset: Offset(long(10)),
            marker_offset: Offset(long(18)),
            last_stable_offset: Offset(long(26)),
        }
    }

    fn write(&self, out: &mut Vec<u8>) {
        let Aborted { producer_id, first_offset, marker_offset, last_stable_offset } = self;
        let version = 0u16;
        out.extend(version.to_be_bytes());
        let longs = [producer_id.0, first_offset.0, marker_offset.0, last_stable_offset.0];
        out.extend(longs.map(i64::to_be_bytes).as_flattened());
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stored {
    NoFile,
    NotCounted,
    Entries(u32),
}

/// The CRC-32C of an index's first entries.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct PrefixChecksum {
    pub entry_count: usize,
    pub checksum: u32,
}

pub struct Index<E> {
    file: LazyFile,
    stored: Stored,
    pending: Vec<E>,
    /// The first entry of each block of the file, as far as searches have come by it.
    signposts: Vec<Option<E>>,
    /// The last result of `compute_checksum`.
    prefix: PrefixChecksum,
}

impl<E: Entry> Index<E> {
    const PER_BLOCK: usize = BLOCK_BYTES / E::BYTES;

    pub fn new(has_file: bool) -> Index<E> {
        let stored = if has_file { Stored::NotCounted } else { Stored::NoFile };
        Index {
            file: LazyFile::default(),
            stored,
            pending: Vec::new(),
            signposts: Vec::new(),
            prefix: PrefixChecksum::default(),
        }
    }

    pub fn has_file(&self) -> bool {
        self.stored != Stored::NoFile
    }

    pub fn push(&mut self, entry: E) {
        self.pending.push(entry);
    }

    pub fn pending(&self) -> usize {
        self.pending.len()
    }

    #[inline]
    pub fn len(&mut self, place: &Place, base: Offset) -> Result<usize> {
        Ok(self.stored(place, base)? + self.pending.len())
    }

    fn handle(&mut self, place: &Place, base: Offset) -> Result<Arc<Handle>> {
        place.handle(&mut self.file, base, E::KIND)
    }

    #[inline]
    fn stored(&mut self, place: &Place, base: Offset) -> Result<usize> {
        match self.stored {
            Stored::NoFile => Ok(0),
            Stored::Entries(count) => Ok(count as usize),
            Stored::NotCounted => self.count_stored(place, base),
        }
    }

    /// Kafka fills its active indexes with zeros, and leaves them so when it is killed.
    fn count_stored(&mut self, place: &Place, base: Offset) -> Result<usize> {
        let handle = self.handle(place, base)?;
        let size = handle.file.size().at(&handle.path)?;
        let slots = size as usize / E::BYTES;
        let is_written = |slot: usize| {
            let bytes = &mut [0; MAX_ENTRY_BYTES][..E::BYTES];
            handle.read_at((slot * E::BYTES) as u64, bytes)?;
            Ok(bytes.iter().any(|byte| *byte != 0))
        };
        let count = count_passing(slots, is_written)?;
        if (count * E::BYTES) as u64 != size {
            handle.truncate((count * E::BYTES) as u64)?;
        }
        self.stored = Stored::Entries(count as u32);
        Ok(count)
    }

    /// How many entries from the first on pass the test, and the last that does.
    pub fn search(
        &mut self,
        place: &Place,
        base: Offset,
        passes: impl Fn(&E) -> bool,
    ) -> Result<(usize, Option<E>)> {
        let stored = self.stored(place, base)?;
        let count = self.pending.partition_point(&passes);
        if count > 0 || stored == 0 {
            return Ok((stored + count, self.pending[..count].last().copied()));
        }
        let handle = self.handle(place, base)?;
        // The first block needs no signpost: a search that passes no other ends there.
        let later_blocks = (stored - 1) / Self::PER_BLOCK;
        self.signposts.resize(later_blocks, None);
        let block = count_passing(later_blocks, |at| Ok(passes(&self.signpost(&handle, at)?)))?;
        let first = block * Self::PER_BLOCK;
        let count = (stored - first).min(Self::PER_BLOCK);
        let bytes = &mut [0; BLOCK_BYTES][..count * E::BYTES];
        handle.read_at((first * E::BYTES) as u64, bytes)?;
        let entry = |at: usize| E::read(&bytes[at * E::BYTES..]);
        let passed = count_passing(count, |at| Ok(passes(&entry(at))))?;
        Ok((first + passed, passed.checked_sub(1).map(entry)))
    }

    fn signpost(&mut self, handle: &Arc<Handle>, at: usize) -> Result<E> {
        if let Some(entry) = self.signposts[at] {
            return Ok(entry);
        }
        let bytes = &mut [0; MAX_ENTRY_BYTES][..E::BYTES];
        handle.read_at(((at + 1) * Self::PER_BLOCK * E::BYTES) as u64, bytes)?;
        Ok(*self.signposts[at].insert(E::read(bytes)))
    }

    pub fn forget_signposts(&mut self) {
        self.signposts = Vec::new();
    }

    /// Some of the entries from `first` on; none only at the end.
    pub fn read_from(&mut self, place: &Place, base: Offset, first: usize) -> Result<Vec<E>> {
        let stored = self.stored(place, base)?;
        if first >= stored {
            return Ok(self.pending[first - stored..].to_vec());
        }
        let mut bytes = vec![0; (stored - first).min(Self::PER_BLOCK) * E::BYTES];
        self.handle(place, base)?.read_at((first * E::BYTES) as u64, &mut bytes)?;
        Ok(bytes.chunks_exact(E::BYTES).map(E::read).collect())
    }

    /// Extends the last result to at most `max_entry_count` entries, reading only the new ones.
    pub fn compute_checksum(
        &mut self,
        place: &Place,
        base: Offset,
        max_entry_count: usize,
    ) -> Result<PrefixChecksum> {
        let entry_count = self.len(place, base)?.min(max_entry_count);
        while self.prefix.entry_count < entry_count {
            let mut entries = self.read_from(place, base, self.prefix.entry_count)?;
            entries.truncate(entry_count - self.prefix.entry_count);
            let mut bytes = Vec::new();
            entries.iter().for_each(|entry| entry.write(&mut bytes));
            self.prefix.checksum = crc32c::crc32c_append(self.prefix.checksum, &bytes);
            self.prefix.entry_count += entries.len();
        }
        Ok(self.prefix)
    }

    /// Keeps the entries, from the first on, that pass the test, and gives the last of them.
    pub fn keep(
        &mut self,
        place: &Place,
        base: Offset,
        passes: impl Fn(&E) -> bool,
    ) -> Result<Option<E>> {
        let (count, last) = self.search(place, base, passes)?;
        let stored = self.stored(place, base)?;
        self.forget_signposts();
        if count < self.prefix.entry_count {
            self.prefix = PrefixChecksum::default();
        }
        // After a write that failed, the file may hold some of the pending entries too.
        if count < stored + self.pending.len() && self.has_file() {
            self.handle(place, base)?.truncate((count.min(stored) * E::BYTES) as u64)?;
            self.stored = Stored::Entries(count.min(stored) as u32);
        }
        self.pending.truncate(count.saturating_sub(stored));
        Ok(last)
    }

    /// Trusts nothing in the file.
    pub fn clear(&mut self, place: &Place, base: Offset) -> Result<()> {
        if self.has_file() {
            self.close(&place.shared.files);
            place.disk().remove_if_found(&place.path(base, E::KIND))?;
        }
        *self = Index::new(false);
        Ok(())
    }

    /// Writes the pending entries. The file exists afterwards, even if it is empty.
    pub fn flush(&mut self, place: &Place, base: Offset) -> Result<()> {
        if !self.has_file() {
            place.open(&mut self.file, place.path(base, E::KIND), Open::Fresh)?;
            self.stored = Stored::Entries(0);
        }
        if !self.pending.is_empty() {
            let stored = self.stored(place, base)?;
            let mut bytes = Vec::with_capacity(self.pending.len() * E::BYTES);
            self.pending.iter().for_each(|entry| entry.write(&mut bytes));
            self.handle(place, base)?.write_at((stored * E::BYTES) as u64, &bytes)?;
            self.stored = Stored::Entries((stored + self.pending.len()) as u32);
            self.pending = Vec::new();
        }
        Ok(())
    }

    pub fn has_contents(&self) -> bool {
        self.has_file() || !self.pending.is_empty()
    }

    /// What the file would hold after a flush.
    pub fn contents(&mut self, place: &Place, base: Offset) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.stored(place, base)? * E::BYTES];
        if !bytes.is_empty() {
            self.handle(place, base)?.read_at(0, &mut bytes)?;
        }
        self.pending.iter().for_each(|entry| entry.write(&mut bytes));
        Ok(bytes)
    }

    pub fn close(&self, files: &OpenFiles) {
        self.file.close(files);
    }
}

/// How many from the first on pass the test. It tries the last first, where most readers are.
fn count_passing(count: usize, mut passes: impl FnMut(usize) -> Result<bool>) -> Result<usize> {
    let (mut low, mut high) = (0, count);
    while low < high {
        let at = if high == count { count - 1 } else { low.midpoint(high) };
        (low, high) = if passes(at)? { (at + 1, high) } else { (low, at) };
    }
    Ok(low)
}

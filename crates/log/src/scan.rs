//! Verifies every batch of a segment, and finds the next valid batch after corrupt bytes.

use std::ops::Range;
use std::sync::Arc;

use zooka_records::{
    Batch, BatchHeader, HEADER_BYTES, Marker, find_flipped_bit, parse_checksummed_header,
    write_unchecksummed_fields,
};
use zooka_types::{LeaderEpoch, Offset};

use crate::error::{At, Result, none_if_corrupt};
use crate::open_files::Handle;
use crate::segment::{CorruptRange, MAX_SPAN};
use crate::walk::Walk;

const CHUNK_BYTES: u32 = 256 << 10;
const SECTOR_BYTES: usize = 512;
/// The base offset and the length.
const FRAME_BYTES: u32 = 12;
/// The frame, the leader epoch, the magic byte and the checksum.
const PREFIX_BYTES: u32 = 21;
/// No larger batch is read into memory to test a hypothesis about its size.
const MAX_CANDIDATE_BYTES: u32 = 128 << 20;
/// A run of batches that is this long is not part of a record's value.
const CONCLUSIVE_RUN_BYTES: u32 = 16 << 20;
const MIN_RECORD_BYTES: u32 = 7;

pub struct ScanOptions {
    pub base_offset: Offset,
    /// The bytes to scan. They start at a batch boundary.
    pub bytes: Range<u32>,
    /// The offset after the last batch before `bytes`.
    pub next_offset: Offset,
    /// The offset after the segment's last batch, if another file records it.
    pub end_offset: Option<Offset>,
    /// No batch below this offset is a partial write.
    pub synced_offset: Offset,
    /// No page was lost, so a partial write can only be at the end of the file.
    pub is_page_cache_intact: bool,
    pub is_compacted: bool,
    pub known_ranges: Vec<CorruptRange>,
}

pub enum ScanItem {
    Batch(BatchHeader, Option<Marker>),
    /// One of `known_ranges`.
    KnownRange(CorruptRange),
    Corruption(CorruptRange, String),
    /// A corrupt transaction marker whose checksum determines its original bytes. Without it, an
    /// aborted transaction would be part of its producer's next one.
    RepairableMarker(MarkerRepair),
    /// An unsynced write did not reach the disk whole. The scan ends here.
    PartialWrite(String),
}

pub struct MarkerRepair {
    pub header: BatchHeader,
    pub marker: Marker,
    position: u32,
    bytes: Vec<u8>,
}

impl MarkerRepair {
    /// Blocks for a sync.
    pub fn write_to(&self, handle: &Handle) -> Result<()> {
        tracing::warn!(
            "{:?}: repairing the corrupt transaction marker at offset {}",
            handle.path,
            self.header.base_offset
        );
        handle.write_at(self.position.into(), &self.bytes)?;
        handle.file.sync().at(&handle.path)
    }
}

pub struct Scanner {
    handle: Arc<Handle>,
    walk: Walk,
    options: ScanOptions,
    position: u32,
    next_offset: Offset,
    leader_epoch: Option<LeaderEpoch>,
}

/// The extent of corrupt bytes that start at the scanner's position.
struct Extent {
    end_position: u32,
    end_offset: Offset,
    /// An interrupted write or a lost page would leave the same bytes.
    resembles_partial_write: bool,
    marker_repair: Option<MarkerRepair>,
}

impl Scanner {
    pub fn new(handle: Arc<Handle>, options: ScanOptions) -> Scanner {
        let Range { start: position, end } = options.bytes;
        let (walk, next_offset) = (Walk::new(handle.clone(), position, end), options.next_offset);
        Scanner { handle, walk, options, position, next_offset, leader_epoch: None }
    }

    pub fn next_item(&mut self) -> Result<Option<ScanItem>> {
        if self.position >= self.options.bytes.end {
            return Ok(None);
        }
        let mut known_ranges = self.options.known_ranges.iter();
        if let Some(range) = known_ranges.find(|it| it.bytes.start == self.position).cloned() {
            self.skip_range(&range);
            return Ok(Some(ScanItem::KnownRange(range)));
        }
        let reason = match self.verify_batch() {
            Ok(batch) => return Ok(batch),
            Err(error) if error.is_damage() => error.to_string(),
            Err(error) => return Err(error),
        };
        let may_be_unsynced = self.next_offset >= self.options.synced_offset;
        // Zeros need no measuring, and Apache Kafka's `preallocate` leaves a whole segment of them.
        let is_unwritten = may_be_unsynced && self.is_unwritten()?;
        let extent = (!is_unwritten).then(|| self.measure_corruption()).transpose()?;
        let Some(extent) = extent.filter(|it| !(may_be_unsynced && it.resembles_partial_write))
        else {
            self.position = self.options.bytes.end;
            return Ok(Some(ScanItem::PartialWrite(reason)));
        };
        if let Some(repair) = extent.marker_repair {
            (self.position, self.next_offset) = (extent.end_position, extent.end_offset);
            self.walk = self.walk_from(self.position);
            return Ok(Some(ScanItem::RepairableMarker(repair)));
        }
        let bytes = self.position..extent.end_position;
        let range = CorruptRange {
            checksum: compute_checksum(&self.handle, bytes.clone())?,
            bytes,
            offsets: self.next_offset..extent.end_offset,
            is_skipped: false,
        };
        self.skip_range(&range);
        Ok(Some(ScanItem::Corruption(range, reason)))
    }

    fn skip_range(&mut self, range: &CorruptRange) {
        self.position = range.bytes.end;
        self.next_offset = self.next_offset.max(range.offsets.end);
        self.walk = self.walk_from(self.position);
    }

    fn walk_from(&self, position: u32) -> Walk {
        Walk::new(self.handle.clone(), position, self.options.bytes.end)
    }

    fn verify_batch(&mut self) -> Result<Option<ScanItem>> {
        let Some(header) = self.walk.next()? else { return Ok(None) };
        let marker = self.walk.with_batch(|batch| batch.verify().and_then(|()| batch.marker()))?;
        if header.base_offset < self.next_offset || header.last_offset_delta < 0 {
            return Err(self.walk.damage("the offsets go backwards"));
        }
        let batch_end = self.walk.bytes_of_batch().end;
        let has_gap = header.base_offset > self.next_offset;
        let has_new_epoch = self.leader_epoch.is_some() && header.leader_epoch != self.leader_epoch;
        // The checksum covers neither field, so only the adjacent batches can contradict them.
        if has_gap || has_new_epoch {
            let successor = self.read_valid_header(batch_end)?;
            if has_gap && self.is_base_offset_corrupt(&header, successor) {
                return Err(self.walk.damage("a batch has a corrupt base offset"));
            }
            if has_new_epoch && successor.is_some_and(|it| it.leader_epoch == self.leader_epoch) {
                return Err(self.walk.damage("a batch has a corrupt leader epoch"));
            }
        }
        (self.position, self.next_offset) = (batch_end, header.next_offset());
        self.leader_epoch = header.leader_epoch;
        Ok(Some(ScanItem::Batch(header, marker)))
    }

    /// For a batch after an offset gap, which compaction or the leader's log may have left.
    fn is_base_offset_corrupt(&self, header: &BatchHeader, successor: Option<BatchHeader>) -> bool {
        let contiguous_end = self.next_offset + i64::from(header.last_offset_delta) + 1;
        if let Some(bound) = successor.map(|next| next.base_offset).or(self.options.end_offset) {
            return (contiguous_end..header.next_offset()).contains(&bound);
        }
        let is_gap_expected =
            self.options.is_compacted || header.count == 0 || header.old_format.is_some();
        differ_in_one_bit(header.base_offset, self.next_offset)
            && (!is_gap_expected || header.last_offset() > self.get_max_offset())
    }

    fn get_max_offset(&self) -> Offset {
        self.options.base_offset + i64::from(MAX_SPAN)
    }

    fn read_valid_header(&self, position: u32) -> Result<Option<BatchHeader>> {
        let mut walk = self.walk_from(position);
        let Some(header) = none_if_corrupt(walk.next())?.flatten() else { return Ok(None) };
        Ok(none_if_corrupt(walk.with_batch(|batch| batch.verify()))?.map(|()| header))
    }

    /// Reads `length` bytes, or up to the end of the scanned range.
    fn read_bytes(&self, position: u32, length: u32) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length.min(self.options.bytes.end - position) as usize];
        self.handle.read_at(position.into(), &mut bytes)?;
        Ok(bytes)
    }

    fn is_unwritten(&self) -> Result<bool> {
        let rest = self.position..self.options.bytes.end;
        Ok(self.is_zero_prefix(self.position)?
            && (!self.options.is_page_cache_intact
                || self.find_longest_zero_run(rest.clone())? == rest.len()))
    }

    fn is_zero_prefix(&self, position: u32) -> Result<bool> {
        let prefix = self.read_bytes(position, PREFIX_BYTES)?;
        Ok(!prefix.is_empty() && is_all_zeros(&prefix))
    }

    fn measure_corruption(&self) -> Result<Extent> {
        let header_bytes = self.read_bytes(self.position, HEADER_BYTES as u32)?;
        match self.measure_by_checksum(&header_bytes)? {
            Some(extent) => Ok(extent),
            None => self.measure_by_search(&header_bytes),
        }
    }

    /// Finds the exact extent where the corruption is one bit, or is outside the checksummed bytes.
    fn measure_by_checksum(&self, header_bytes: &[u8]) -> Result<Option<Extent>> {
        let length = header_bytes.get(..FRAME_BYTES as usize).and_then(<[u8]>::last_chunk);
        let Some(length) = length.copied().map(u32::from_be_bytes) else { return Ok(None) };
        let max_size = MAX_CANDIDATE_BYTES.min(self.options.bytes.end - self.position);
        for length_mask in [0].into_iter().chain((0..u32::BITS).map(|bit| 1 << bit)) {
            let size = (length ^ length_mask).saturating_add(FRAME_BYTES);
            if size > max_size {
                continue;
            }
            let mut batch = self.read_bytes(self.position, size)?;
            let end_position = self.position + size;
            let flipped_bit = (length_mask == 0).then(|| find_flipped_bit(&batch)).flatten();
            let mut resembles_partial_write = false;
            if let Some((index, mask)) = flipped_bit {
                resembles_partial_write =
                    is_all_zeros(&batch[index..]) && self.is_zero_prefix(end_position)?;
                batch[index] ^= mask;
            }
            let Some(header) = parse_checksummed_header(&batch) else { continue };
            resembles_partial_write |= header.base_offset < self.next_offset
                && !differ_in_one_bit(header.base_offset, self.next_offset);
            resembles_partial_write &= !self.options.is_page_cache_intact;
            let is_base_offset_intact = flipped_bit.is_some() || length_mask != 0;
            let base_offset = if is_base_offset_intact {
                header.base_offset.max(self.next_offset)
            } else {
                self.next_offset
            };
            let end_offset = base_offset + i64::from(header.last_offset_delta.max(0)) + 1;
            let is_epoch_intact = is_base_offset_intact || header.base_offset != base_offset;
            let leader_epoch =
                self.leader_epoch.filter(|_| !is_epoch_intact).or(header.leader_epoch);
            let mut original = header;
            (original.base_offset, original.leader_epoch) = (base_offset, leader_epoch);
            let marker_repair = self.plan_marker_repair(original, batch);
            return Ok(Some(Extent {
                end_position,
                end_offset,
                resembles_partial_write,
                marker_repair,
            }));
        }
        Ok(None)
    }

    fn plan_marker_repair(&self, header: BatchHeader, mut bytes: Vec<u8>) -> Option<MarkerRepair> {
        write_unchecksummed_fields(&header, &mut bytes);
        let marker = Batch::first(&bytes).ok()??.marker().ok()??;
        Some(MarkerRepair { header, marker, position: self.position, bytes })
    }

    /// The corruption extends to the next valid batch.
    fn measure_by_search(&self, header_bytes: &[u8]) -> Result<Extent> {
        let (start, end) = (self.position, self.options.bytes.end);
        let header = self.parse_plausible_header(header_bytes);
        let claimed_end = header.map(|header| start + header.size as u32).filter(|it| *it <= end);
        let is_incomplete =
            claimed_end.is_none() && (header.is_some() || header_bytes.len() < HEADER_BYTES);
        let successor = match (header, claimed_end) {
            _ if is_incomplete && self.next_offset >= self.options.synced_offset => None,
            (Some(header), Some(position)) => match self.read_valid_header(position)? {
                Some(next) if next.base_offset == header.next_offset() => Some((position, next)),
                _ => self.find_valid_batch(position)?,
            },
            _ => self.find_valid_batch(start + 1)?,
        };
        let end_position = successor.map_or(end, |(position, _)| position);
        let zero_run = self.find_longest_zero_run(start..end_position)?;
        let recorded_end = self.options.end_offset.filter(|offset| *offset >= self.next_offset);
        let end_offset =
            match (successor.map(|(_, next)| next.base_offset).or(recorded_end), header) {
                (Some(offset), _) => offset,
                (None, Some(header))
                    if claimed_end == Some(end) && has_consistent_count(&header) =>
                {
                    header.next_offset()
                }
                // Apache Kafka's `preallocate` leaves zeros after the last batch.
                _ if zero_run == (end - start) as usize => self.next_offset,
                _ => {
                    let estimate = self.next_offset + i64::from((end - start) / MIN_RECORD_BYTES);
                    let claimed = header.filter(has_consistent_count).map(|it| it.next_offset());
                    claimed.unwrap_or_default().max(estimate)
                }
            };
        let has_zero_suffix = match claimed_end {
            Some(position) => {
                is_all_zeros(&self.read_bytes(position - 2, 2)?) || self.is_zero_prefix(position)?
            }
            None => header_bytes.get(PREFIX_BYTES as usize..).is_some_and(is_all_zeros),
        };
        let first_sector_bytes = SECTOR_BYTES - start as usize % SECTOR_BYTES;
        let has_zero_sector = zero_run >= SECTOR_BYTES
            || first_sector_bytes > size_of::<Offset>()
                && is_all_zeros(&self.read_bytes(start, first_sector_bytes as u32)?);
        // Nothing shows that these bytes were ever a batch of this log.
        let is_trailing_garbage =
            successor.is_none() && !header_bytes.starts_with(&self.next_offset.0.to_be_bytes());
        let resembles_partial_write = is_incomplete
            || is_trailing_garbage
            || !self.options.is_page_cache_intact && (has_zero_suffix || has_zero_sector);
        Ok(Extent { end_position, end_offset, resembles_partial_write, marker_repair: None })
    }

    fn parse_plausible_header(&self, bytes: &[u8]) -> Option<BatchHeader> {
        let is_plausible = |header: &BatchHeader| {
            (self.next_offset..=self.get_max_offset()).contains(&header.base_offset)
                && header.size <= MAX_SPAN as usize
        };
        BatchHeader::parse(bytes).ok()?.filter(is_plausible)
    }

    /// A record's value may contain valid batches. Unlike the log's own, a run of those ends at
    /// the next field of the enclosing batch.
    fn find_valid_batch(&self, mut position: u32) -> Result<Option<(u32, BatchHeader)>> {
        while position < self.options.bytes.end {
            let chunk = self.read_bytes(position, CHUNK_BYTES + HEADER_BYTES as u32)?;
            let mut index = 0;
            while index < CHUNK_BYTES.min(chunk.len() as u32) {
                let header = self.parse_plausible_header(&chunk[index as usize..]);
                if header.is_some_and(|header| header.base_offset > self.next_offset)
                    && let Some(header) = self.read_valid_header(position + index)?
                {
                    match self.find_end_of_run(position + index)? {
                        None => return Ok(Some((position + index, header))),
                        Some(run_end) => index = run_end - position,
                    }
                } else {
                    index += 1;
                }
            }
            position += index;
        }
        Ok(None)
    }

    /// The position after the consecutive batches from the valid one at `start`. `None` if they
    /// are conclusive: they reach the end of the file, a partial write or `CONCLUSIVE_RUN_BYTES`.
    fn find_end_of_run(&self, start: u32) -> Result<Option<u32>> {
        let (mut walk, mut next_offset) = (self.walk_from(start), self.next_offset);
        while walk.position() - start < CONCLUSIVE_RUN_BYTES {
            match none_if_corrupt(walk.next())? {
                Some(None) => break,
                Some(Some(header)) if header.base_offset >= next_offset => {
                    next_offset = header.next_offset();
                }
                _ => {
                    // The header may be intact up to its base offset.
                    let base_offset =
                        self.read_bytes(walk.position(), size_of::<Offset>() as u32)?;
                    let is_conclusive = base_offset == next_offset.0.to_be_bytes();
                    return Ok((!is_conclusive).then_some(walk.position().max(start + 1)));
                }
            }
        }
        Ok(None)
    }

    fn find_longest_zero_run(&self, bytes: Range<u32>) -> Result<usize> {
        let (mut longest, mut current) = (0, 0);
        for_each_chunk(&self.handle, bytes, |chunk| {
            for byte in chunk {
                current = if *byte == 0 { current + 1 } else { 0 };
                longest = longest.max(current);
            }
            Ok(())
        })?;
        Ok(longest)
    }
}

fn has_consistent_count(header: &BatchHeader) -> bool {
    header.count > 0 && header.count - 1 == header.last_offset_delta
}

fn differ_in_one_bit(left: Offset, right: Offset) -> bool {
    (left.0 ^ right.0).count_ones() == 1
}

pub fn is_all_zeros(bytes: &[u8]) -> bool {
    bytes.iter().all(|byte| *byte == 0)
}

pub fn for_each_chunk(
    handle: &Arc<Handle>,
    bytes: Range<u32>,
    mut visit: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let mut buffer = vec![0; bytes.len().min(CHUNK_BYTES as usize)];
    bytes.clone().step_by(CHUNK_BYTES as usize).try_for_each(|position| {
        let chunk = &mut buffer[..CHUNK_BYTES.min(bytes.end - position) as usize];
        handle.read_at(position.into(), chunk)?;
        visit(chunk)
    })
}

pub fn compute_checksum(handle: &Arc<Handle>, bytes: Range<u32>) -> Result<u32> {
    let mut checksum = 0;
    for_each_chunk(handle, bytes, |chunk| {
        checksum = crc32c::crc32c_append(checksum, chunk);
        Ok(())
    })?;
    Ok(checksum)
}

//! Takes records out of a batch for compaction. The batch keeps its offsets and its producer.

use std::ops::Range;

use zooka_types::{Offset, Timestamp};

use crate::header::{CODEC_MASK, DELETE_HORIZON};
use crate::{Batch, BatchError, BatchHeader, HEADER_BYTES, Record, Records};
use crate::{compression, legacy, varint};

/// Its buffers serve one batch after another.
#[derive(Default)]
pub struct Sieve {
    inflated: Vec<u8>,
    kept: Vec<Range<usize>>,
    plain: Vec<u8>,
}

/// A batch, and the choice of its records that stay.
pub struct Sifted<'a> {
    batch: Batch<'a>,
    records: &'a [u8],
    kept: &'a [Range<usize>],
    plain: &'a mut Vec<u8>,
    newest: Timestamp,
    last_kept: Offset,
    is_whole: bool,
    has_tombstone: bool,
}

impl Sieve {
    pub fn sift<'a>(
        &'a mut self,
        batch: Batch<'a>,
        mut keep: impl FnMut(&Record) -> bool,
    ) -> Result<Sifted<'a>, BatchError> {
        let records = batch.inflated(&mut self.inflated)?;
        let mut reader = Records::of(&batch.header, records)?;
        let (mut last_kept, mut is_whole) = (batch.header.base_offset, true);
        let (mut start, mut newest, mut has_tombstone) = (0, Timestamp::NONE, false);
        self.kept.clear();
        while let Some(record) = reader.next().transpose()? {
            let end = records.len() - reader.bytes_left();
            if keep(&record) {
                self.kept.push(start..end);
                newest = newest.max(record.timestamp);
                has_tombstone |= record.value.is_none();
                last_kept = record.offset;
            } else {
                is_whole = false;
            }
            start = end;
        }
        let (kept, plain) = (&self.kept[..], &mut self.plain);
        Ok(Sifted { batch, records, kept, plain, newest, last_kept, is_whole, has_tombstone })
    }
}

impl Sifted<'_> {
    pub fn is_empty(&self) -> bool {
        self.kept.is_empty()
    }

    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    pub fn has_tombstone(&self) -> bool {
        self.has_tombstone
    }

    /// Appends the batch of the records that stay, with a new delete horizon if one is given.
    /// An old message keeps its format, which has no horizon and cannot be empty.
    pub fn write(
        self,
        horizon: Option<Timestamp>,
        out: &mut Vec<u8>,
    ) -> Result<BatchHeader, BatchError> {
        let mut header = self.batch.header;
        let horizon = horizon.filter(|_| header.old_format.is_none());
        if self.is_whole() && horizon.is_none() {
            out.extend_from_slice(self.batch.bytes());
            return Ok(header);
        }
        self.plain.clear();
        for record in self.kept.iter().map(|bytes| &self.records[bytes.clone()]) {
            match horizon {
                None => self.plain.extend_from_slice(record),
                Some(horizon) => {
                    let shift = header.base_timestamp.0.wrapping_sub(horizon.0);
                    shift_time(record, shift, self.plain).ok_or(BatchError::Records)?;
                }
            }
        }
        let start = out.len();
        if let Some(format) = header.old_format {
            header.base_offset = self.last_kept;
            (header.base_timestamp, header.max_timestamp) = (self.newest, self.newest);
            legacy::wrap(self.plain, &header, format, out)?;
            return Ok(BatchHeader { size: out.len() - start, ..header });
        }
        if let Some(horizon) = horizon {
            // It takes the place of the base time, from which the records count theirs.
            header.base_timestamp = horizon;
            header.attributes |= DELETE_HORIZON;
        }
        if self.kept.is_empty() {
            header.attributes &= !(CODEC_MASK | DELETE_HORIZON);
            header.base_timestamp = Timestamp::NONE;
        } else {
            header.max_timestamp = self.newest;
        }
        out.resize(start + HEADER_BYTES, 0);
        compression::deflate(header.compression()?, None, self.plain, out);
        (header.count, header.size) = (self.kept.len() as i32, out.len() - start);
        header.write(&mut out[start..]);
        Ok(header)
    }
}

fn shift_time(mut record: &[u8], by: i64, out: &mut Vec<u8>) -> Option<()> {
    let (attributes, mut rest) = varint::nullable_bytes(&mut record)??.split_first()?;
    let delta = varint::long(&mut rest)?.wrapping_add(by);
    varint::put(out, (1 + varint::size(delta) + rest.len()) as i64);
    out.push(*attributes);
    varint::put(out, delta);
    out.extend_from_slice(rest);
    Some(())
}

//! Steps through the batches of a segment file, and reads no more of it than the caller needs.

use std::io::ErrorKind;
use std::ops::Range;
use std::sync::Arc;

use zooka_records::{Batch, BatchError, BatchHeader, HEADER_BYTES, Marker, is_old_message};

use crate::error::{Result, StorageError};
use crate::open_files::Handle;
use crate::segment::CorruptRange;

/// Enough to get from one index entry to the next, at the default interval.
const FIRST_READ_BYTES: usize = 4096 + 512;
const MAX_READ_BYTES: usize = 256 << 10;
/// Above this size it is cheaper to ask for the next header alone than to read past a batch.
const SKIP_BYTES: usize = 4096;

pub struct Walk {
    handle: Arc<Handle>,
    /// Of the batch that `next` gave last, or at which it failed or ended.
    position: u32,
    /// Of that batch.
    size: usize,
    end: u32,
    buffer: Vec<u8>,
    buffer_position: u32,
    read_ahead: usize,
    /// Corrupt bytes that `next` steps over, in ascending order.
    skipped_bytes: Vec<Range<u32>>,
}

impl Walk {
    pub fn new(handle: Arc<Handle>, position: u32, end: u32) -> Walk {
        let (buffer, read_ahead, skipped_bytes) = (Vec::new(), FIRST_READ_BYTES, Vec::new());
        Walk {
            handle,
            position,
            size: 0,
            end,
            buffer,
            buffer_position: position,
            read_ahead,
            skipped_bytes,
        }
    }

    pub fn with_skipped_ranges<'a>(
        self,
        ranges: impl IntoIterator<Item = &'a CorruptRange>,
    ) -> Walk {
        Walk {
            skipped_bytes: ranges.into_iter().map(|range| range.bytes.clone()).collect(),
            ..self
        }
    }

    pub fn among_large_batches(self) -> Walk {
        Walk { read_ahead: 0, ..self }
    }

    pub fn position(&self) -> u32 {
        self.position
    }

    /// Of the batch that `next` gave last.
    pub fn bytes_of_batch(&self) -> Range<u32> {
        self.position..self.position + self.size as u32
    }

    pub fn next(&mut self) -> Result<Option<BatchHeader>> {
        let skipping = self.size > SKIP_BYTES;
        self.position += std::mem::take(&mut self.size) as u32;
        for bytes in &self.skipped_bytes {
            if bytes.contains(&self.position) {
                self.position = bytes.end;
            }
        }
        let left = self.end.saturating_sub(self.position) as usize;
        if left == 0 {
            return Ok(None);
        }
        let bytes = self.bytes(HEADER_BYTES.min(left), skipping)?;
        match BatchHeader::parse(bytes) {
            Ok(Some(header)) if header.size <= left => {
                // Any bytes with a 0 in the format's place would pass for an old message's header.
                if header.old_format.is_some() && !is_old_message(self.bytes(header.size, false)?) {
                    return Err(self.damage(BatchError::Checksum));
                }
                self.size = header.size;
                Ok(Some(header))
            }
            Ok(_) => Err(self.damage("a batch is cut short")),
            Err(error) => Err(self.damage(error)),
        }
    }

    /// Reads the whole of the current batch, and gives it to `look`.
    pub fn with_batch<T>(
        &mut self,
        look: impl FnOnce(Batch) -> Result<T, BatchError>,
    ) -> Result<T> {
        let batch = Batch::first(self.bytes(self.size, false)?);
        let outcome = batch.and_then(|batch| look(batch.ok_or(BatchError::Records)?));
        outcome.map_err(|error| self.damage(error))
    }

    pub fn marker(&mut self, header: &BatchHeader) -> Result<Option<Marker>> {
        if !header.is_control() {
            return Ok(None);
        }
        self.with_batch(|batch| batch.verify().and_then(|()| batch.marker()))
    }

    pub fn damage(&self, reason: impl std::fmt::Display) -> StorageError {
        let reason = format!("at byte {} {reason}", self.position);
        StorageError::new(&self.handle.path, ErrorKind::InvalidData, reason)
    }

    fn bytes(&mut self, count: usize, exactly: bool) -> Result<&[u8]> {
        if (self.position - self.buffer_position) as usize + count > self.buffer.len() {
            let ahead = if exactly { 0 } else { self.read_ahead };
            self.read_ahead = (self.read_ahead + ahead).min(MAX_READ_BYTES);
            self.buffer.resize((count + ahead).min((self.end - self.position) as usize), 0);
            self.buffer_position = self.position;
            self.handle.read_at(self.position.into(), &mut self.buffer)?;
        }
        Ok(&self.buffer[(self.position - self.buffer_position) as usize..][..count])
    }
}

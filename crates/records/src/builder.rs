//! Builds a batch at offset 0, as a producer would send it.

use zooka_types::{LeaderEpoch, Offset, Timestamp};

use crate::header::{CONTROL, TRANSACTIONAL};
use crate::{BatchHeader, Compression, HEADER_BYTES, Producer, compression, varint};

#[derive(Debug, Clone)]
pub struct BatchBuilder {
    header: BatchHeader,
    compression: Compression,
    level: Option<i32>,
    /// Room for the header, then the records, not yet compressed.
    bytes: Vec<u8>,
}

/// A batch that occupies `offset` and has no record, as compaction leaves one.
pub fn build_empty_batch(
    offset: Offset,
    leader_epoch: Option<LeaderEpoch>,
) -> (BatchHeader, Vec<u8>) {
    let mut builder = BatchBuilder::new(Compression::None);
    builder.header =
        BatchHeader { base_offset: offset, leader_epoch, last_offset_delta: 0, ..builder.header };
    builder.finish_with_header()
}

impl BatchBuilder {
    pub fn new(compression: Compression) -> BatchBuilder {
        let header = BatchHeader {
            base_offset: Offset(0),
            size: HEADER_BYTES,
            leader_epoch: None,
            attributes: compression as u16,
            last_offset_delta: -1,
            base_timestamp: Timestamp::NONE,
            max_timestamp: Timestamp::NONE,
            producer: None,
            count: 0,
            old_format: None,
        };
        BatchBuilder { header, compression, level: None, bytes: vec![0; HEADER_BYTES] }
    }

    #[must_use]
    pub fn producer(mut self, producer: Producer) -> BatchBuilder {
        self.header.producer = Some(producer);
        self
    }

    #[must_use]
    pub fn transactional(mut self) -> BatchBuilder {
        self.header.attributes |= TRANSACTIONAL;
        self
    }

    pub(crate) fn level(mut self, level: Option<i32>) -> BatchBuilder {
        self.level = level;
        self
    }

    pub(crate) fn control(mut self) -> BatchBuilder {
        self.header.attributes |= CONTROL;
        self
    }

    pub fn push(&mut self, timestamp: Timestamp, key: Option<&[u8]>, value: Option<&[u8]>) {
        self.push_with_headers(timestamp, key, value, &[]);
    }

    pub fn push_with_headers(
        &mut self,
        timestamp: Timestamp,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[(&[u8], Option<&[u8]>)],
    ) {
        let header = &mut self.header;
        if header.count == 0 {
            header.base_timestamp = timestamp;
        }
        let timestamp_delta = timestamp.0.wrapping_sub(header.base_timestamp.0);
        let numbers = [timestamp_delta, header.count.into(), headers.len() as i64];
        let header_strings = || headers.iter().flat_map(|&(name, value)| [Some(name), value]);
        let strings = [key, value].into_iter().chain(header_strings());
        let length = 1
            + numbers.into_iter().map(varint::size).sum::<usize>()
            + strings.map(varint::bytes_size).sum::<usize>();

        let out = &mut self.bytes;
        varint::put(out, length as i64);
        out.push(0);
        varint::put(out, timestamp_delta);
        varint::put(out, header.count.into());
        varint::put_bytes(out, key);
        varint::put_bytes(out, value);
        varint::put(out, headers.len() as i64);
        header_strings().for_each(|bytes| varint::put_bytes(out, bytes));

        header.max_timestamp = header.max_timestamp.max(timestamp);
        header.last_offset_delta = header.count;
        header.count += 1;
    }

    pub fn count(&self) -> usize {
        self.header.count as usize
    }

    /// Before compression.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn finish(self) -> Vec<u8> {
        self.finish_with_header().1
    }

    pub(crate) fn finish_with_header(mut self) -> (BatchHeader, Vec<u8>) {
        if self.compression != Compression::None {
            let mut packed = vec![0; HEADER_BYTES];
            compression::deflate(
                self.compression,
                self.level,
                &self.bytes[HEADER_BYTES..],
                &mut packed,
            );
            self.bytes = packed;
        }
        self.header.size = self.bytes.len();
        self.header.write(&mut self.bytes);
        (self.header, self.bytes)
    }
}

//! The records inside a batch.

use zooka_types::{Offset, Timestamp};

use crate::{BatchError, BatchHeader, legacy, varint};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Record<'a> {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// Checked, and without their count.
    headers: &'a [u8],
}

impl<'a> Record<'a> {
    pub(crate) fn bare(
        offset: Offset,
        timestamp: Timestamp,
        key: Option<&'a [u8]>,
        value: Option<&'a [u8]>,
    ) -> Record<'a> {
        Record { offset, timestamp, key, value, headers: &[] }
    }

    pub fn headers(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
        let mut rest = self.headers;
        std::iter::from_fn(move || header(&mut rest))
    }
}

#[inline(always)]
fn header<'a>(input: &mut &'a [u8]) -> Option<(&'a [u8], Option<&'a [u8]>)> {
    Some((varint::nullable_bytes(input)??, varint::nullable_bytes(input)?))
}

/// Reads one record and checks every length in it. Each produced record passes through here.
#[inline(always)]
pub(crate) fn parse<'a>(
    input: &mut &'a [u8],
    base_offset: Offset,
    base_timestamp: Timestamp,
) -> Option<Record<'a>> {
    let (_attributes, mut body) = varint::nullable_bytes(input)??.split_first()?;
    let timestamp = Timestamp(base_timestamp.0.wrapping_add(varint::long(&mut body)?));
    let offset = Offset(base_offset.0.wrapping_add(varint::int(&mut body)?.into()));
    let key = varint::nullable_bytes(&mut body)?;
    let value = varint::nullable_bytes(&mut body)?;
    if matches!(body, [0]) {
        return Some(Record { offset, timestamp, key, value, headers: &[] });
    }
    let count = u32::try_from(varint::int(&mut body)?).ok()?;
    let headers = body;
    for _ in 0..count {
        header(&mut body)?;
    }
    body.is_empty().then_some(Record { offset, timestamp, key, value, headers })
}

/// Ends after the first error.
#[derive(Debug, Clone)]
pub struct Records<'a> {
    header: BatchHeader,
    rest: &'a [u8],
    left: i32,
}

impl<'a> Records<'a> {
    pub(crate) fn new(header: &BatchHeader, inflated: &'a [u8]) -> Records<'a> {
        Records { header: *header, rest: inflated, left: header.count }
    }

    /// As `new`, for a batch that may be an old message.
    pub(crate) fn of(header: &BatchHeader, inflated: &'a [u8]) -> Result<Records<'a>, BatchError> {
        let Some(format) = header.old_format else { return Ok(Records::new(header, inflated)) };
        let (count, base_offset) = legacy::extent(inflated, format, header.last_offset())?;
        Ok(Records::new(&BatchHeader { count, base_offset, ..*header }, inflated))
    }

    pub(crate) fn bytes_left(&self) -> usize {
        self.rest.len()
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, BatchError>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.left == 0 && self.rest.is_empty() {
            return None;
        }
        let BatchHeader { base_offset, base_timestamp, old_format, .. } = self.header;
        let record = match old_format {
            None => parse(&mut self.rest, base_offset, base_timestamp),
            Some(format) => legacy::record(&mut self.rest, format, base_offset),
        };
        let Some(mut record) = record.filter(|_| self.left > 0) else {
            (self.left, self.rest) = (0, &[]);
            return Some(Err(BatchError::Records));
        };
        self.left -= 1;
        if self.header.is_log_append_time() {
            record.timestamp = self.header.max_timestamp;
        }
        Some(Ok(record))
    }
}

//! `kafka-protocol` reserves memory for an array before it reads the elements, so a short frame
//! that claims a long array could abort the process. A first pass turns such claims into errors.

use std::ops::Range;

use bytes::{Buf, Bytes, TryGetError};
use kafka_protocol::protocol::Decodable;
use kafka_protocol::protocol::buf::ByteBuf;

use crate::DecodeError;
use crate::fields::Reader;
use crate::produce::MAX_PARTITIONS;

/// A varint may also be the number of a tag, which the bytes left do not bound.
const LARGEST_TAG: usize = 1 << 14;

/// What one message may hold. A decoded array element takes some tens of bytes, however few it
/// took on the wire.
#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    /// Counts, lengths and small numbers in all.
    fields: usize,
    /// Of one array, string or run of bytes.
    length: usize,
}

impl Bounds {
    /// For a response, or what else comes from a broker. 100,000 partitions need two million.
    pub const WIDE: Bounds = Bounds { fields: 16_000_000, length: usize::MAX };

    pub const fn of_request(key: i16) -> Bounds {
        match key {
            // Produce, the controller's commands and AlterPartition.
            0 | 4..=6 | 56 => Bounds::WIDE,
            // Fetch has eight fields for a partition that is alone in its topic.
            1 => Bounds { fields: 2_000_000, length: MAX_PARTITIONS },
            // JoinGroup, SyncGroup and SaslAuthenticate carry long runs of bytes.
            11 | 14 | 36 => Bounds { fields: 1_000_000, length: usize::MAX },
            _ => Bounds { fields: 1_000_000, length: MAX_PARTITIONS },
        }
    }
}

/// Any field may hold this number, but it is refused as a length.
const NOT_A_LENGTH: i32 = -2;

pub(crate) fn decode<M: Decodable>(
    body: Bytes,
    version: i16,
    bounds: Bounds,
) -> Result<M, DecodeError> {
    let pass = |input: &mut Input| {
        M::decode(input, version).map_err(|error| match input.fields > bounds.fields {
            true => {
                DecodeError(format!("it has over {} fields; ask for less at a time", bounds.fields))
            }
            false if body.len() > bounds.length => {
                DecodeError(format!("{error}, or a list in it is longer than {}", bounds.length))
            }
            false => DecodeError(error.to_string()),
        })
    };
    let mut probe = Input { bytes: body.clone(), bounds, masking: true, masked: false, fields: 0 };
    let message = pass(&mut probe)?;
    if !probe.masked {
        return Ok(message);
    }
    drop(message);
    pass(&mut Input { bytes: body.clone(), bounds, masking: false, masked: false, fields: 0 })
}

struct Input {
    bytes: Bytes,
    bounds: Bounds,
    masking: bool,
    masked: bool,
    fields: usize,
}

impl Input {
    fn count_field(&mut self) -> Result<(), TryGetError> {
        self.fields += 1;
        match self.fields {
            requested if requested <= self.bounds.fields => Ok(()),
            requested => Err(TryGetError { requested, available: self.bounds.fields }),
        }
    }

    fn longest(&self) -> usize {
        self.remaining().min(self.bounds.length)
    }
}

impl Buf for Input {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
    }

    fn try_get_i16(&mut self) -> Result<i16, TryGetError> {
        self.count_field()?;
        self.bytes.try_get_i16()
    }

    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        self.count_field()?;
        let number = self.bytes.try_get_i32()?;
        if self.masking && usize::try_from(number).is_ok_and(|claim| claim > self.longest()) {
            self.masked = true;
            return Ok(NOT_A_LENGTH);
        }
        Ok(number)
    }

    /// Varints are read through this, a byte at a time.
    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        self.count_field()?;
        // A compact length is one more than the length.
        let available = self.remaining().min(self.bounds.length.saturating_add(1));
        match Reader::new(&self.bytes, true).varint() {
            Ok(claim) if claim > available.max(LARGEST_TAG) => {
                Err(TryGetError { requested: claim, available })
            }
            _ => self.bytes.try_get_u8(),
        }
    }
}

impl ByteBuf for Input {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.slice(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.bytes.split_to(size)
    }
}

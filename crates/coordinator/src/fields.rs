//! The fields that the records of the internal topics are made of.

use std::time::Duration;

use bytes::{BufMut, Bytes};
use zooka_types::Timestamp;

use crate::machine::Unreadable;

/// A stored string has a 16-bit length.
pub const MAX_TEXT_BYTES: usize = i16::MAX as usize;

pub fn put_text(out: &mut Vec<u8>, text: Option<&str>) {
    let length = text.map_or(Ok(-1), |text| i16::try_from(text.len()));
    out.put_i16(length.expect("text is checked against MAX_TEXT_BYTES as it comes in"));
    out.put_slice(text.unwrap_or_default().as_bytes());
}

pub fn put_length(out: &mut Vec<u8>, length: usize) {
    out.put_i32(i32::try_from(length).expect("a request's frame has a 32-bit length"));
}

const CUT_SHORT: Unreadable = Unreadable("a field runs past its end");
const NULL: Unreadable = Unreadable("a required field is null");

pub struct Reader<'a> {
    bytes: &'a [u8],
    flexible: bool,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Reader<'a> {
        Reader { bytes, flexible: false }
    }

    /// Reads a value's version. The first flexible one is also the last that is known.
    pub fn value(bytes: &'a [u8], first_flexible: i16) -> Result<(i16, Reader<'a>), Unreadable> {
        let mut reader = Reader::new(bytes);
        let version = reader.i16()?;
        if !(0..=first_flexible).contains(&version) {
            return Err(Unreadable("its version is not one that Kafka 3.9 knows"));
        }
        reader.flexible = version == first_flexible;
        Ok((version, reader))
    }

    pub fn take(&mut self, length: usize) -> Result<&'a [u8], Unreadable> {
        self.bytes.split_off(..length).ok_or(CUT_SHORT)
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Unreadable> {
        self.take(N)?.try_into().map_err(|_| CUT_SHORT)
    }

    pub fn i16(&mut self) -> Result<i16, Unreadable> {
        self.array().map(i16::from_be_bytes)
    }

    pub fn i32(&mut self) -> Result<i32, Unreadable> {
        self.array().map(i32::from_be_bytes)
    }

    pub fn i64(&mut self) -> Result<i64, Unreadable> {
        self.array().map(i64::from_be_bytes)
    }

    pub fn timestamp(&mut self) -> Result<Option<Timestamp>, Unreadable> {
        Ok(Some(Timestamp(self.i64()?)).filter(|time| *time != Timestamp::NONE))
    }

    pub fn millis(&mut self) -> Result<Duration, Unreadable> {
        Ok(Duration::from_millis(u64::try_from(self.i32()?).unwrap_or(0)))
    }

    fn varint(&mut self) -> Result<usize, Unreadable> {
        let mut number = 0;
        for shift in [0, 7, 14, 21, 28] {
            let [byte] = self.array()?;
            number |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(Unreadable("a length has more than five bytes"))
    }

    /// The length of an array or of bytes.
    pub fn length(&mut self) -> Result<usize, Unreadable> {
        self.nullable_length()?.ok_or(NULL)
    }

    pub fn nullable_length(&mut self) -> Result<Option<usize>, Unreadable> {
        Ok(if self.flexible {
            self.varint()?.checked_sub(1)
        } else {
            usize::try_from(self.i32()?).ok()
        })
    }

    /// A copy, so that a group does not keep the loader's whole buffer alive.
    pub fn bytes(&mut self) -> Result<Bytes, Unreadable> {
        let length = self.length()?;
        self.take(length).map(Bytes::copy_from_slice)
    }

    pub fn nullable_text(&mut self) -> Result<Option<&'a str>, Unreadable> {
        let length = if self.flexible {
            self.varint()?.checked_sub(1)
        } else {
            usize::try_from(self.i16()?).ok()
        };
        match length {
            None => Ok(None),
            Some(length) if length > MAX_TEXT_BYTES => Err(Unreadable("a string is too long")),
            Some(length) => str::from_utf8(self.take(length)?)
                .map(Some)
                .map_err(|_| Unreadable("a string is not UTF-8")),
        }
    }

    pub fn text(&mut self) -> Result<&'a str, Unreadable> {
        self.nullable_text()?.ok_or(NULL)
    }

    pub fn skip_tags(&mut self) -> Result<(), Unreadable> {
        if self.flexible {
            for _ in 0..self.varint()? {
                self.varint()?;
                let size = self.varint()?;
                self.take(size)?;
            }
        }
        Ok(())
    }
}

//! The protocol's primitive fields, for the codecs that we write ourselves.

use std::ops::Range;

use bytes::BufMut;

use crate::DecodeError;

#[cold]
fn malformed(cause: &str) -> DecodeError {
    DecodeError(cause.to_owned())
}

pub(crate) struct Reader<'a> {
    bytes: &'a [u8],
    pub position: usize,
    pub flexible: bool,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8], flexible: bool) -> Reader<'a> {
        Reader { bytes, position: 0, flexible }
    }

    fn skip(&mut self, length: usize) -> Result<Range<usize>, DecodeError> {
        if length > self.bytes.len() - self.position {
            return Err(malformed("a field runs past the end of the frame"));
        }
        self.position += length;
        Ok(self.position - length..self.position)
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let mut array = [0; N];
        array.copy_from_slice(&self.bytes[self.skip(N)?]);
        Ok(array)
    }

    pub fn i16(&mut self) -> Result<i16, DecodeError> {
        self.array().map(i16::from_be_bytes)
    }

    pub fn i32(&mut self) -> Result<i32, DecodeError> {
        self.array().map(i32::from_be_bytes)
    }

    /// Reads five bytes at most, as `kafka-protocol` does.
    pub fn varint(&mut self) -> Result<usize, DecodeError> {
        let mut number = 0u32;
        for shift in [0, 7, 14, 21, 28] {
            let [byte] = self.array()?;
            number |= u32::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                break;
            }
        }
        Ok(number as usize)
    }

    /// The length of an array or of bytes; `None` for null.
    pub fn length(&mut self) -> Result<Option<usize>, DecodeError> {
        Ok(if self.flexible {
            self.varint()?.checked_sub(1)
        } else {
            usize::try_from(self.i32()?).ok()
        })
    }

    pub fn count(&mut self) -> Result<usize, DecodeError> {
        self.length()?.ok_or_else(|| malformed("an array is null"))
    }

    /// Where the bytes of the field lie.
    pub fn nullable_bytes(&mut self) -> Result<Option<Range<usize>>, DecodeError> {
        self.length()?.map(|length| self.skip(length)).transpose()
    }

    /// Where the bytes of the string lie. They are not checked to be UTF-8.
    pub fn nullable_string(&mut self) -> Result<Option<Range<usize>>, DecodeError> {
        let length = if self.flexible { self.length()? } else { usize::try_from(self.i16()?).ok() };
        length.map(|length| self.skip(length)).transpose()
    }

    pub fn nullable_text(&mut self) -> Result<Option<&'a str>, DecodeError> {
        let bytes = self.bytes;
        let text = self.nullable_string()?.map(|range| str::from_utf8(&bytes[range]));
        text.transpose().map_err(|_| malformed("a string is not UTF-8"))
    }

    pub fn text(&mut self) -> Result<&'a str, DecodeError> {
        self.nullable_text()?.ok_or_else(|| malformed("a string is null"))
    }

    pub fn skip_tags(&mut self) -> Result<(), DecodeError> {
        if self.flexible {
            for _ in 0..self.varint()? {
                self.varint()?;
                let size = self.varint()?;
                self.skip(size)?;
            }
        }
        Ok(())
    }
}

pub(crate) struct Writer<'a> {
    pub out: &'a mut Vec<u8>,
    pub flexible: bool,
}

impl Writer<'_> {
    pub fn varint(&mut self, mut number: usize) {
        while number >= 0x80 {
            self.out.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.out.push(number as u8);
    }

    /// The length of an array or of bytes; `None` for null.
    pub fn length(&mut self, length: Option<usize>) {
        if self.flexible {
            self.varint(length.map_or(0, |length| length + 1));
        } else {
            self.out.put_i32(length.map_or(-1, |length| length as i32));
        }
    }

    pub fn string(&mut self, text: Option<&str>) {
        let text = text.map(|text| &text[..text.floor_char_boundary(i16::MAX as usize)]);
        if self.flexible {
            self.length(text.map(str::len));
        } else {
            self.out.put_i16(text.map_or(-1, |text| text.len() as i16));
        }
        self.out.extend_from_slice(text.unwrap_or_default().as_bytes());
    }

    /// Starts the tagged fields of a struct, which only flexible versions have.
    pub fn tag_count(&mut self, count: usize) {
        if self.flexible {
            self.varint(count);
        }
    }

    pub fn tagged(&mut self, tag: usize, write: impl FnOnce(&mut Writer)) {
        let mut field = Vec::new();
        write(&mut Writer { out: &mut field, flexible: true });
        self.varint(tag);
        self.varint(field.len());
        self.out.extend_from_slice(&field);
    }
}

//! What stands before the body of a request and of a response.

use bytes::BufMut;

use crate::fields::{Reader, Writer};
use crate::{Api, DecodeError};

/// The fields that every version of the request header starts with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RequestHeader {
    pub key: i16,
    pub version: i16,
    pub correlation_id: i32,
}

impl RequestHeader {
    pub const BYTES: usize = 8;

    /// `frame` starts after the length, and need not be whole yet.
    pub fn decode(frame: &[u8]) -> Result<RequestHeader, DecodeError> {
        let mut reader = Reader::new(frame, false);
        Ok(RequestHeader {
            key: reader.i16()?,
            version: reader.i16()?,
            correlation_id: reader.i32()?,
        })
    }

    /// Splits a whole frame into its client id and its body.
    pub fn split<'a>(
        &self,
        api: &Api,
        frame: &'a mut [u8],
    ) -> Result<(&'a [u8], &'a mut [u8]), DecodeError> {
        let mut reader = Reader::new(frame, false);
        reader.position = Self::BYTES.min(frame.len());
        let client_id = if self.has_client_id() { reader.nullable_string()? } else { None };
        reader.flexible = api.is_flexible(self.version);
        reader.skip_tags()?;
        let body_start = reader.position;
        let (header, body) = frame.split_at_mut(body_start);
        Ok((&header[client_id.unwrap_or_default()], body))
    }

    pub(crate) fn encode(&self, api: &Api, client_id: &str, out: &mut Vec<u8>) {
        out.put_i16(self.key);
        out.put_i16(self.version);
        out.put_i32(self.correlation_id);
        if self.has_client_id() {
            Writer { out, flexible: false }.string(Some(client_id));
        }
        Writer { out, flexible: api.is_flexible(self.version) }.tag_count(0);
    }

    /// The first ControlledShutdown predates the client id.
    fn has_client_id(&self) -> bool {
        (self.key, self.version) != (7, 0)
    }
}

/// A response whose header is written and whose length is still to be filled in.
#[must_use]
pub struct ResponseFrame {
    start: usize,
}

impl ResponseFrame {
    pub fn begin(out: &mut Vec<u8>, api: &Api, request: &RequestHeader) -> ResponseFrame {
        let start = out.len();
        out.put_i32(0);
        out.put_i32(request.correlation_id);
        Writer { out, flexible: api.has_tags_in_response_header(request.version) }.tag_count(0);
        ResponseFrame { start }
    }

    /// `file_bytes` belong to the frame but are sent from files.
    pub fn end(self, out: &mut [u8], file_bytes: usize) {
        let length = out.len() - self.start - 4 + file_bytes;
        out[self.start..self.start + 4].copy_from_slice(&(length as u32).to_be_bytes());
    }
}

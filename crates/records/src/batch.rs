//! Views of a batch, and of a run of batches, in someone else's buffer.

use zooka_types::ErrorCode;

use crate::header::crc_matches;
use crate::{BatchHeader, HEADER_BYTES, MAX_INFLATED_BYTES, Records, compression, legacy};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("a batch claims a length of {0} bytes, which is less than its header needs")]
    Length(i64),
    #[error("a batch claims message format {0}, which does not exist")]
    UnknownFormat(u8),
    #[error("a batch does not match its checksum")]
    Checksum,
    #[error("a batch claims compression type {0}, which does not exist")]
    UnknownCodec(u16),
    #[error("a batch holds damaged {0} data")]
    Inflate(&'static str),
    #[error("a batch inflates to more than {} MiB; send smaller batches", MAX_INFLATED_BYTES >> 20)]
    InflatesTooFar,
    #[error("the records of a batch do not fit their lengths or their count")]
    Records,
    #[error("a control batch holds a damaged transaction marker")]
    Marker,
    #[error("message formats 0 and 1 cannot carry zstd")]
    NoOldZstd,
}

impl BatchError {
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::Length(_) | Self::UnknownFormat(_) | Self::Checksum => ErrorCode::CorruptMessage,
            // The checksum was right, so to send the same bytes again would not help.
            _ => ErrorCode::InvalidRecord,
        }
    }
}

/// A whole batch, or message of format 0 or 1. Its checksum has not been looked at.
#[derive(Debug, Clone, Copy)]
pub struct Batch<'a> {
    pub header: BatchHeader,
    bytes: &'a [u8],
}

impl<'a> Batch<'a> {
    /// The batch that `bytes` begins, or `None` if they end inside it.
    #[inline]
    pub fn first(bytes: &'a [u8]) -> Result<Option<Batch<'a>>, BatchError> {
        let Some(header) = BatchHeader::parse(bytes)? else { return Ok(None) };
        Ok(bytes.get(..header.size).map(|bytes| Batch { header, bytes }))
    }

    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    pub fn verify(&self) -> Result<(), BatchError> {
        let is_sound = match self.header.old_format {
            None => crc_matches(self.bytes),
            Some(_) => legacy::is_old_message(self.bytes),
        };
        if is_sound { Ok(()) } else { Err(BatchError::Checksum) }
    }

    /// A compressed batch is inflated into `scratch`, which is worth keeping for the next one.
    pub fn records<'s>(&self, scratch: &'s mut Vec<u8>) -> Result<Records<'s>, BatchError>
    where
        'a: 's,
    {
        Records::of(&self.header, self.inflated(scratch)?)
    }

    pub(crate) fn inflated<'s>(&self, scratch: &'s mut Vec<u8>) -> Result<&'s [u8], BatchError>
    where
        'a: 's,
    {
        if let Some(format) = self.header.old_format {
            return legacy::inflated(self.bytes, format, scratch);
        }
        compression::inflate(self.header.compression()?, &self.bytes[HEADER_BYTES..], scratch)
    }
}

/// The batches in `bytes`. A partial one at the end, as a fetch may carry, is left out.
pub fn batches(mut bytes: &[u8]) -> impl Iterator<Item = Result<Batch<'_>, BatchError>> {
    std::iter::from_fn(move || {
        let batch = Batch::first(bytes).transpose()?;
        bytes = batch.as_ref().map_or(&[], |batch| &bytes[batch.header.size..]);
        Some(batch)
    })
}

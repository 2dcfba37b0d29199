//! Fetch v0 and v1 carry message format 0, and v2 and v3 format 1, so their records are converted.

use zooka_log::FileSlice;
use zooka_records::{BatchError, MessageSet, OldFormat, batches};
use zooka_types::{ErrorCode, Offset};

/// Converted records are held in memory until they are sent, so a response takes no more.
pub(super) const MAX_CONVERTED_BYTES: usize = 8 << 20;

pub(crate) enum Records {
    Stored(FileSlice),
    Converted { bytes: Vec<u8>, has_more: bool },
}

impl Records {
    pub fn len(&self) -> usize {
        match self {
            Records::Stored(slice) => slice.len(),
            Records::Converted { bytes, .. } => bytes.len(),
        }
    }

    pub fn has_more(&self) -> bool {
        match self {
            Records::Stored(slice) => slice.has_more(),
            Records::Converted { has_more, .. } => *has_more,
        }
    }
}

pub(super) fn format_of(version: i16) -> Option<OldFormat> {
    match version {
        ..=1 => Some(OldFormat::Untimed),
        2..=3 => Some(OldFormat::Timed),
        _ => None,
    }
}

pub(super) struct Conversion {
    pub format: OldFormat,
    pub from: Offset,
    pub max_bytes: usize,
    /// Before v3 an oversized message is cut short, which tells the consumer to ask for more.
    pub limit_is_hard: bool,
}

impl Conversion {
    /// Gives the records, if any are of use, and the offset after the last batch that it read.
    pub fn run(&self, slice: &FileSlice) -> Result<(Option<Records>, Offset), ErrorCode> {
        let stored = slice.read().or(Err(ErrorCode::KafkaStorageError))?;
        let mut set = MessageSet::new(self.format, self.from, self.max_bytes);
        let (mut scratch, mut next, mut fault) = (Vec::new(), self.from, None);
        for batch in batches(&stored) {
            match batch.and_then(|batch| set.add(&batch, &mut scratch).map(|()| batch.header)) {
                Ok(header) => next = header.next_offset(),
                Err(error) => fault = Some(error),
            }
            if set.is_full() || fault.is_some() {
                break;
            }
        }
        let has_more = set.is_full() || fault.is_some() || slice.has_more();
        let mut bytes = set.into_bytes();
        // A message that only the conversion has made too large is not the consumer's fault.
        if self.limit_is_hard && stored.len() > self.max_bytes {
            bytes.truncate(self.max_bytes);
        }
        match fault {
            // The next request will begin at the fault, and hear of it.
            _ if !bytes.is_empty() => Ok((Some(Records::Converted { bytes, has_more }), next)),
            Some(BatchError::NoOldZstd) => Err(ErrorCode::UnsupportedCompressionType),
            Some(_) => Err(ErrorCode::CorruptMessage),
            None => Ok((None, next)),
        }
    }
}

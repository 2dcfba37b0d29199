//! Message formats 0 and 1, which clients older than Kafka 0.11 speak. zooka stores what
//! those send as format 2, but a log that it takes over from Kafka may hold both.
//!
//! A message is: offset, length, CRC-32, format, attributes, a time (in format 1), key and value.
//! A compressed one is a wrapper, whose value is more messages.

use zooka_types::{Offset, Timestamp};

use crate::compression::{self, Lz4Checksum};
use crate::header::{CODEC_MASK, FRAME_BYTES, LOG_APPEND_TIME, MAGIC};
use crate::{Batch, BatchBuilder, BatchError, BatchHeader, Compression};
use crate::{ProduceRules, Record, Refusal, claimed_size};

/// A batch becomes wrappers of about this many plain bytes, so that a response can end inside it.
const WRAPPER_BYTES: usize = 64 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OldFormat {
    Untimed = 0,
    Timed = 1,
}

impl OldFormat {
    /// Of the message that `bytes` begins.
    #[inline]
    pub(crate) fn of(bytes: &[u8]) -> Option<OldFormat> {
        match bytes.get(MAGIC)? {
            0 => Some(OldFormat::Untimed),
            1 => Some(OldFormat::Timed),
            _ => None,
        }
    }
}

/// Whether `bytes` is exactly one message of format 0 or 1, with the right checksum.
pub fn is_old_message(bytes: &[u8]) -> bool {
    matches!(bytes.get(MAGIC), Some(0 | 1))
        && bytes[FRAME_BYTES..MAGIC] == crc32fast::hash(&bytes[MAGIC..]).to_be_bytes()
}

#[derive(Clone, Copy)]
struct Message<'a> {
    format: OldFormat,
    attributes: u16,
    timestamp: Timestamp,
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
}

impl<'a> Message<'a> {
    /// `bytes` is one whole message, of a set that began in `format`.
    fn parse(bytes: &'a [u8], format: OldFormat) -> Result<Message<'a>, Refusal> {
        match bytes[MAGIC] {
            found if found == format as u8 => {}
            0..=2 => return Err(Refusal::invalid("the messages are not all of one format")),
            found => return Err(BatchError::UnknownFormat(found).into()),
        }
        if !is_old_message(bytes) {
            return Err(BatchError::Checksum.into());
        }
        Ok(Message::fields(&bytes[MAGIC + 1..], format).ok_or(BatchError::Records)?)
    }

    fn fields(mut rest: &'a [u8], format: OldFormat) -> Option<Message<'a>> {
        let attributes = (*rest.split_off_first()?).into();
        let timestamp = match format {
            OldFormat::Untimed => Timestamp::NONE,
            OldFormat::Timed => Timestamp(i64::from_be_bytes(compression::take(&mut rest)?)),
        };
        let mut string = || match i32::from_be_bytes(compression::take(&mut rest)?) {
            ..0 => Some(None),
            length => rest.split_off(..length as usize).map(Some),
        };
        let (key, value) = (string()?, string()?);
        rest.is_empty().then_some(Message { format, attributes, timestamp, key, value })
    }

    fn codec(&self) -> Result<Compression, BatchError> {
        let id = self.attributes & CODEC_MASK;
        let known = Compression::ALL.get(usize::from(id)).copied();
        known.filter(|codec| *codec != Compression::Zstd).ok_or(BatchError::UnknownCodec(id))
    }

    /// The messages inside a wrapper.
    fn inflate<'s>(&self, scratch: &'s mut Vec<u8>) -> Result<&'s [u8], BatchError> {
        let (codec, mut packed) = (self.codec()?, self.value.unwrap_or_default().to_vec());
        if (codec, self.format) == (Compression::Lz4, OldFormat::Untimed) {
            compression::set_lz4_checksum(&mut packed, Lz4Checksum::Right);
        }
        let length = compression::inflate(codec, &packed, scratch)?.len();
        scratch.get(..length).ok_or(BatchError::Records)
    }

    fn write(&self, offset: Offset, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend(offset.0.to_be_bytes());
        out.resize(start + MAGIC, 0);
        out.extend([self.format as u8, self.attributes as u8]);
        if self.format == OldFormat::Timed {
            out.extend(self.timestamp.0.to_be_bytes());
        }
        for string in [self.key, self.value] {
            out.extend(string.map_or(-1, |bytes| bytes.len() as i32).to_be_bytes());
            out.extend_from_slice(string.unwrap_or_default());
        }
        let message = &mut out[start..];
        let words = [(message.len() - FRAME_BYTES) as u32, crc32fast::hash(&message[MAGIC..])];
        message[size_of::<i64>()..MAGIC]
            .copy_from_slice(words.map(u32::to_be_bytes).as_flattened());
    }
}

/// Takes the first message off a set. A partial one at the end is left there.
fn next_message<'a>(set: &mut &'a [u8]) -> Result<Option<&'a [u8]>, BatchError> {
    Ok(claimed_size(set)?.and_then(|size| set.split_off(..size)))
}

/// Gives a producer's messages as one uncompressed batch, and the codec in which they came.
pub(crate) fn upgrade(
    mut set: &[u8],
    format: OldFormat,
    rules: &ProduceRules,
) -> Result<(Vec<u8>, Compression), Refusal> {
    let (mut builder, mut sent_in) = (BatchBuilder::new(Compression::None), Compression::None);
    while let Some(bytes) = next_message(&mut set)? {
        rules.check_size(bytes.len())?;
        let message = Message::parse(bytes, format)?;
        let codec = message.codec()?;
        if builder.count() > 0 && (codec != Compression::None || sent_in != Compression::None) {
            return Err(Refusal::invalid("a compressed message must be the only one in its set"));
        }
        sent_in = codec;
        match codec {
            Compression::None => builder.push(message.timestamp, message.key, message.value),
            _ => unwrap(&message, &mut builder)?,
        }
    }
    if builder.count() == 0 {
        return Err(Refusal::invalid("the records hold no whole message"));
    }
    Ok((builder.finish(), sent_in))
}

fn unwrap(wrapper: &Message, into: &mut BatchBuilder) -> Result<(), Refusal> {
    let mut scratch = Vec::new();
    let mut set = wrapper.inflate(&mut scratch)?;
    while let Some(bytes) = next_message(&mut set)? {
        let message = Message::parse(bytes, wrapper.format)?;
        if message.codec()? != Compression::None {
            return Err(Refusal::invalid("a compressed message holds another compressed one"));
        }
        into.push(message.timestamp, message.key, message.value);
    }
    if into.count() == 0 || !set.is_empty() {
        return Err(BatchError::Records.into());
    }
    Ok(())
}

fn deflate(set: &[u8], codec: Compression, format: OldFormat) -> Vec<u8> {
    let mut packed = Vec::new();
    compression::deflate(codec, None, set, &mut packed);
    if (codec, format) == (Compression::Lz4, OldFormat::Untimed) {
        compression::set_lz4_checksum(&mut packed, Lz4Checksum::OfFormat0);
    }
    packed
}

/// The plain messages of a stored one: itself, or those inside it.
pub(crate) fn inflated<'s>(
    stored: &'s [u8],
    format: OldFormat,
    scratch: &'s mut Vec<u8>,
) -> Result<&'s [u8], BatchError> {
    let message = Message::fields(&stored[MAGIC + 1..], format).ok_or(BatchError::Records)?;
    if message.codec()? == Compression::None { Ok(stored) } else { message.inflate(scratch) }
}

/// How many messages a set holds, and what to add to their offsets if the last is at `last`.
pub(crate) fn extent(
    mut set: &[u8],
    format: OldFormat,
    last: Offset,
) -> Result<(i32, Offset), BatchError> {
    let (mut count, mut written) = (0, None);
    while let Some(record) = record(&mut set, format, Offset(0)) {
        (count, written) = (count + 1, Some(record.offset));
    }
    let written = written.ok_or(BatchError::Records)?;
    // Inside a wrapper of format 1, offsets are relative.
    let base = if format == OldFormat::Timed { last.0.wrapping_sub(written.0) } else { 0 };
    Ok((count, Offset(base)))
}

/// Takes the first plain message off a set.
#[cold]
pub(crate) fn record<'a>(
    set: &mut &'a [u8],
    format: OldFormat,
    base: Offset,
) -> Option<Record<'a>> {
    let mut rest = *set;
    let bytes = next_message(&mut rest).ok()??;
    let message = Message::fields(&bytes[MAGIC + 1..], format)?;
    if OldFormat::of(bytes) != Some(format) || message.codec() != Ok(Compression::None) {
        return None;
    }
    let offset = Offset(base.0.wrapping_add(i64::from_be_bytes(*bytes.first_chunk()?)));
    *set = rest;
    Some(Record::bare(offset, message.timestamp, message.key, message.value))
}

/// Appends a wrapper of `set`, with the last offset, the time and the codec that `header` gives.
pub(crate) fn wrap(
    set: &[u8],
    header: &BatchHeader,
    format: OldFormat,
    out: &mut Vec<u8>,
) -> Result<(), BatchError> {
    let packed = deflate(set, header.compression()?, format);
    let (attributes, timestamp) = (header.attributes, header.max_timestamp);
    let wrapper = Message { format, attributes, timestamp, key: None, value: Some(&packed) };
    wrapper.write(header.last_offset(), out);
    Ok(())
}

/// The records of stored batches, as an old consumer reads them. They lose their headers.
pub struct MessageSet {
    format: OldFormat,
    from: Offset,
    max_bytes: usize,
    bytes: Vec<u8>,
    is_full: bool,
}

impl MessageSet {
    /// It leaves out the records before `from`. Only a first message can exceed `max_bytes`.
    pub fn new(format: OldFormat, from: Offset, max_bytes: usize) -> MessageSet {
        MessageSet { format, from, max_bytes, bytes: Vec::new(), is_full: false }
    }

    /// Whether a record has been left out for want of room.
    pub fn is_full(&self) -> bool {
        self.is_full
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    /// Takes as many of the batch's records as fit, and keeps their codec.
    pub fn add(&mut self, batch: &Batch, scratch: &mut Vec<u8>) -> Result<(), BatchError> {
        let (header, format, from) = (&batch.header, self.format, self.from);
        if header.is_control() {
            return Ok(());
        }
        let codec = header.compression()?;
        if codec == Compression::Zstd {
            return Err(BatchError::NoOldZstd);
        }
        // The new checksums would hide any damage.
        batch.verify()?;
        let is_timed = format == OldFormat::Timed;
        let attributes = if is_timed { header.attributes & LOG_APPEND_TIME } else { 0 };
        let mut records = batch.records(scratch)?.peekable();
        let (mut inner, mut first, mut newest) = (Vec::new(), None, Timestamp::NONE);
        while !self.is_full
            && let Some(record) = records.next().transpose()?
        {
            if record.offset < from {
                continue;
            }
            let (timestamp, key, value) = (record.timestamp, record.key, record.value);
            let message = Message { format, attributes, timestamp, key, value };
            if codec == Compression::None {
                self.push(&message, record.offset);
                continue;
            }
            // Inside a wrapper of format 1, offsets count from the first message.
            let base = if is_timed { *first.get_or_insert(record.offset) } else { Offset(0) };
            message.write(Offset(record.offset.0.wrapping_sub(base.0)), &mut inner);
            newest = newest.max(timestamp);
            if inner.len() >= WRAPPER_BYTES || records.peek().is_none() {
                let packed = deflate(&inner, codec, format);
                let (attributes, value) = (attributes | codec as u16, Some(&packed[..]));
                let wrapper = Message { format, attributes, timestamp: newest, key: None, value };
                self.push(&wrapper, record.offset);
                inner.clear();
                (first, newest) = (None, Timestamp::NONE);
            }
        }
        Ok(())
    }

    fn push(&mut self, message: &Message, offset: Offset) {
        let before = self.bytes.len();
        message.write(offset, &mut self.bytes);
        self.is_full = self.bytes.len() > self.max_bytes;
        if self.is_full && before > 0 {
            self.bytes.truncate(before);
        }
    }
}

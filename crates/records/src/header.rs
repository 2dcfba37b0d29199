//! The 61 bytes that begin a batch of format 2, and what stands for them in an old message.

use zooka_types::{LeaderEpoch, Offset, ProducerEpoch, ProducerId, Timestamp};

use crate::{BatchError, Compression, OldFormat};

pub const HEADER_BYTES: usize = 61;

// Where each field begins. Every format has the offset, the length and the magic byte in one place.
pub(crate) const LENGTH: usize = 8;
const LEADER_EPOCH: usize = 12;
pub(crate) const MAGIC: usize = 16;
pub(crate) const CRC: usize = 17;
pub(crate) const ATTRIBUTES: usize = 21;
const LAST_OFFSET_DELTA: usize = 23;
const BASE_TIMESTAMP: usize = 27;
const MAX_TIMESTAMP: usize = 35;
const PRODUCER_ID: usize = 43;
const PRODUCER_EPOCH: usize = 51;
const BASE_SEQUENCE: usize = 53;
const COUNT: usize = 57;

/// The offset and the length, which the length does not count.
pub(crate) const FRAME_BYTES: usize = 12;
/// A message of format 0 with no key and no value.
const SMALLEST_MESSAGE_BYTES: usize = 26;

pub(crate) const CODEC_MASK: u16 = 0x07;
pub(crate) const LOG_APPEND_TIME: u16 = 0x08;
pub(crate) const TRANSACTIONAL: u16 = 0x10;
pub(crate) const CONTROL: u16 = 0x20;
pub(crate) const DELETE_HORIZON: u16 = 0x40;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Producer {
    pub id: ProducerId,
    pub epoch: ProducerEpoch,
    /// -1 in a marker.
    pub base_sequence: i32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BatchHeader {
    pub base_offset: Offset,
    /// Of the whole batch, this header included.
    pub size: usize,
    pub leader_epoch: Option<LeaderEpoch>,
    pub(crate) attributes: u16,
    pub last_offset_delta: i32,
    pub base_timestamp: Timestamp,
    pub max_timestamp: Timestamp,
    pub producer: Option<Producer>,
    /// Compaction can leave fewer records than offsets, or none.
    pub count: i32,
    /// An old message counts as a batch of one record, at its last offset. Only by inflating a
    /// compressed one can the records before that be found.
    pub old_format: Option<OldFormat>,
}

#[inline(always)]
fn field<const N: usize>(header: &[u8; HEADER_BYTES], at: usize) -> [u8; N] {
    std::array::from_fn(|index| header[at + index])
}

/// The size of the batch or old message that `bytes` begins, or `None` if they are too few to say.
#[inline]
pub fn claimed_size(bytes: &[u8]) -> Result<Option<usize>, BatchError> {
    let Some(length) = bytes.get(LENGTH..).and_then(<[u8]>::first_chunk) else { return Ok(None) };
    let length = i32::from_be_bytes(*length);
    match usize::try_from(length) {
        Ok(rest) if rest + FRAME_BYTES >= SMALLEST_MESSAGE_BYTES => Ok(Some(rest + FRAME_BYTES)),
        _ => Err(BatchError::Length(length.into())),
    }
}

impl BatchHeader {
    /// Reads the header that `bytes` begins, or gives `None` if they end inside it.
    #[inline]
    pub fn parse(bytes: &[u8]) -> Result<Option<BatchHeader>, BatchError> {
        let Some(size) = claimed_size(bytes)? else { return Ok(None) };
        match bytes.get(MAGIC) {
            None => return Ok(None),
            Some(2) => {}
            Some(0) => return BatchHeader::of_old(bytes, size, OldFormat::Untimed),
            Some(1) => return BatchHeader::of_old(bytes, size, OldFormat::Timed),
            Some(&magic) => return Err(BatchError::UnknownFormat(magic)),
        }
        if size < HEADER_BYTES {
            return Err(BatchError::Length((size - FRAME_BYTES) as i64));
        }
        let Some(header) = bytes.first_chunk() else { return Ok(None) };
        let int = |at| i32::from_be_bytes(field(header, at));
        let long = |at| i64::from_be_bytes(field(header, at));
        Ok(Some(BatchHeader {
            base_offset: Offset(long(0)),
            size,
            leader_epoch: LeaderEpoch::from_wire(int(LEADER_EPOCH)),
            attributes: u16::from_be_bytes(field(header, ATTRIBUTES)),
            last_offset_delta: int(LAST_OFFSET_DELTA),
            base_timestamp: Timestamp(long(BASE_TIMESTAMP)),
            max_timestamp: Timestamp(long(MAX_TIMESTAMP)),
            producer: ProducerId::from_wire(long(PRODUCER_ID)).map(|id| Producer {
                id,
                epoch: ProducerEpoch(i16::from_be_bytes(field(header, PRODUCER_EPOCH))),
                base_sequence: int(BASE_SEQUENCE),
            }),
            count: int(COUNT),
            old_format: None,
        }))
    }

    #[cold]
    fn of_old(bytes: &[u8], size: usize, format: OldFormat) -> Result<Option<Self>, BatchError> {
        let is_timed = format == OldFormat::Timed;
        if is_timed && size < SMALLEST_MESSAGE_BYTES + size_of::<Timestamp>() {
            return Err(BatchError::Length((size - FRAME_BYTES) as i64));
        }
        let long = |at: usize| Some(i64::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
        let header = || {
            let timestamp = if is_timed { Timestamp(long(MAGIC + 2)?) } else { Timestamp::NONE };
            let known = if is_timed { CODEC_MASK | LOG_APPEND_TIME } else { CODEC_MASK };
            Some(BatchHeader {
                base_offset: Offset(long(0)?),
                size,
                leader_epoch: None,
                attributes: u16::from(*bytes.get(MAGIC + 1)?) & known,
                last_offset_delta: 0,
                base_timestamp: timestamp,
                max_timestamp: timestamp,
                producer: None,
                count: 1,
                old_format: Some(format),
            })
        };
        Ok(header())
    }

    #[inline]
    pub fn last_offset(&self) -> Offset {
        self.base_offset + i64::from(self.last_offset_delta)
    }

    #[inline]
    pub fn next_offset(&self) -> Offset {
        self.last_offset().next()
    }

    pub fn compression(&self) -> Result<Compression, BatchError> {
        let id = self.attributes & CODEC_MASK;
        Compression::ALL.get(usize::from(id)).copied().ok_or(BatchError::UnknownCodec(id))
    }

    pub fn is_log_append_time(&self) -> bool {
        self.attributes & LOG_APPEND_TIME != 0
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes & TRANSACTIONAL != 0
    }

    pub fn is_control(&self) -> bool {
        self.attributes & CONTROL != 0
    }

    /// From when on compaction may drop the batch's tombstones, or its marker.
    pub fn delete_horizon(&self) -> Option<Timestamp> {
        (self.attributes & DELETE_HORIZON != 0).then_some(self.base_timestamp)
    }

    /// Writes the two fields that the CRC leaves out.
    #[inline]
    pub(crate) fn write_position(&self, batch: &mut [u8]) {
        put(batch, 0, self.base_offset.0.to_be_bytes());
        put(batch, LEADER_EPOCH, LeaderEpoch::to_wire(self.leader_epoch).to_be_bytes());
    }

    /// Writes every field, and the CRC over the records that `batch` already holds.
    pub(crate) fn write(&self, batch: &mut [u8]) {
        let (id, epoch, sequence) = self.producer.map_or((-1, -1, -1), |producer| {
            (producer.id.0, producer.epoch.0, producer.base_sequence)
        });
        self.write_position(batch);
        put(batch, LENGTH, ((self.size - FRAME_BYTES) as u32).to_be_bytes());
        put(batch, MAGIC, [2]);
        put(batch, ATTRIBUTES, self.attributes.to_be_bytes());
        put(batch, LAST_OFFSET_DELTA, self.last_offset_delta.to_be_bytes());
        put(batch, BASE_TIMESTAMP, self.base_timestamp.0.to_be_bytes());
        put(batch, MAX_TIMESTAMP, self.max_timestamp.0.to_be_bytes());
        put(batch, PRODUCER_ID, id.to_be_bytes());
        put(batch, PRODUCER_EPOCH, epoch.to_be_bytes());
        put(batch, BASE_SEQUENCE, sequence.to_be_bytes());
        put(batch, COUNT, self.count.to_be_bytes());
        let crc = computed_crc(batch);
        put(batch, CRC, crc);
    }
}

#[inline(always)]
fn put<const N: usize>(batch: &mut [u8], at: usize, bytes: [u8; N]) {
    batch[at..at + N].copy_from_slice(&bytes);
}

fn computed_crc(batch: &[u8]) -> [u8; 4] {
    crc32c::crc32c(&batch[ATTRIBUTES..]).to_be_bytes()
}

/// `batch` is whole, so it is no shorter than a header.
pub(crate) fn crc_matches(batch: &[u8]) -> bool {
    batch[CRC..ATTRIBUTES] == computed_crc(batch)
}

//! The `.snapshot` file: producer state before some offset.
//!
//! Kafka writes one entry for each producer, and so forgets all but its last batch. We write one
//! for each remembered batch, oldest first. Kafka lets the last entry win; we keep them all, and
//! still know every batch that a producer may send again after a restart.

use std::collections::BTreeMap;

use zooka_types::{Offset, ProducerEpoch, ProducerId, Timestamp};

use crate::index::field;
use crate::producers::{Producer, Producers, Written};

const VERSION: [u8; 2] = [0, 1];
/// The version and the checksum come before what the checksum covers.
const COUNT_AT: usize = 6;
const ENTRIES_AT: usize = 10;
pub const ENTRY_BYTES: usize = 46;

pub fn encode(producers: &Producers) -> Vec<u8> {
    let mut out = vec![0; ENTRIES_AT];
    for (id, producer) in producers.iter() {
        let timestamp = producer.last_timestamp;
        let no_batch =
            Written { last_sequence: -1, offset_delta: 0, last_offset: Offset(-1), timestamp };
        let (last, earlier) = producer.batches.split_last().unwrap_or((&no_batch, &[]));
        for batch in earlier.iter().chain([&Written { timestamp, ..*last }]) {
            out.extend(id.0.to_be_bytes());
            out.extend(producer.epoch.0.to_be_bytes());
            out.extend(batch.last_sequence.to_be_bytes());
            out.extend(batch.last_offset.0.to_be_bytes());
            out.extend(batch.offset_delta.to_be_bytes());
            out.extend(batch.timestamp.0.to_be_bytes());
            out.extend(producer.coordinator_epoch.to_be_bytes());
            out.extend(Offset::to_wire(producer.transaction_start).to_be_bytes());
        }
    }
    let count = ((out.len() - ENTRIES_AT) / ENTRY_BYTES) as u32;
    out[COUNT_AT..ENTRIES_AT].copy_from_slice(&count.to_be_bytes());
    let crc = crc32c::crc32c(&out[COUNT_AT..]);
    out[..COUNT_AT].copy_from_slice(&[&VERSION[..], &crc.to_be_bytes()].concat());
    out
}

/// The version of a sound file in a later format than ours.
pub fn later_version(bytes: &[u8]) -> Option<u16> {
    let checksum = crc32c::crc32c(bytes.get(COUNT_AT..)?).to_be_bytes();
    let is_later = field(bytes, 0) > VERSION && field(bytes, VERSION.len()) == checksum;
    is_later.then(|| u16::from_be_bytes(field(bytes, 0)))
}

/// `None` if the file is damaged; the state can then be had from an older one and the log.
pub fn decode(bytes: &[u8], at: Offset) -> Option<Producers> {
    let (entries, rest) = bytes.get(ENTRIES_AT..)?.as_chunks::<ENTRY_BYTES>();
    if !bytes.starts_with(&VERSION)
        || field(bytes, VERSION.len()) != crc32c::crc32c(&bytes[COUNT_AT..]).to_be_bytes()
        || field(bytes, COUNT_AT) != (entries.len() as u32).to_be_bytes()
        || !rest.is_empty()
    {
        return None;
    }
    let mut by_id: BTreeMap<ProducerId, Box<Producer>> = BTreeMap::new();
    for entry in entries {
        let int = |at| i32::from_be_bytes(field(entry, at));
        let long = |at| i64::from_be_bytes(field(entry, at));
        let epoch = ProducerEpoch(i16::from_be_bytes(field(entry, 8)));
        let producer = by_id.entry(ProducerId(long(0))).or_insert(Producer::new(epoch).into());
        let timestamp = Timestamp(long(26));
        if let Some(last_offset) = Offset::from_wire(long(14)) {
            let (last_sequence, offset_delta) = (int(10), int(22));
            producer.remember(Written { last_sequence, offset_delta, last_offset, timestamp });
        }
        producer.last_timestamp = timestamp;
        producer.coordinator_epoch = int(34);
        producer.transaction_start = Offset::from_wire(long(38));
    }
    Some(Producers::restored(by_id, at))
}

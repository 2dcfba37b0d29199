//! The files beside a log: three kinds of index, and snapshots of producers.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bytes::Buf;
use serde_json::json;
use zooka_records::{BatchHeader, HEADER_BYTES};
use zooka_types::Offset;

use super::{Dump, base_offset};

/// An index of either kind, with the log that it points into.
struct Index {
    base: Offset,
    bytes: Vec<u8>,
    log: File,
}

impl Index {
    fn open(path: &Path) -> Result<Index> {
        let log = path.with_extension("log");
        let log = File::open(&log).with_context(|| format!("it is checked against {log:?}"))?;
        Ok(Index { base: Offset(base_offset(path)?), bytes: std::fs::read(path)?, log })
    }

    /// Kafka fills the rest of an index in use with zeros.
    fn entries(&self, size: usize) -> impl Iterator<Item = &[u8]> {
        self.bytes.chunks_exact(size).take_while(|entry| entry.iter().any(|byte| *byte != 0))
    }

    /// The batches from `position` on, each with its own.
    fn batches(&self, mut position: u64) -> impl Iterator<Item = (u64, BatchHeader)> {
        std::iter::from_fn(move || {
            let mut bytes = [0; HEADER_BYTES];
            self.log.read_exact_at(&mut bytes, position).ok()?;
            let (at, header) = (position, BatchHeader::parse(&bytes).ok()??);
            position += header.size as u64;
            Some((at, header))
        })
    }

    fn check_order(&self, dump: &mut Dump, path: &Path, size: usize) -> Result<()> {
        let is_sound = self.bytes.len().is_multiple_of(size) && self.entries(size).is_sorted();
        ensure!(
            is_sound,
            "it is cut short or out of order; delete it, and the broker builds it anew at its start"
        );
        Ok(dump.say(format_args!("{} passed sanity check.", path.display()))?)
    }
}

pub fn offsets(dump: &mut Dump, path: &Path) -> Result<()> {
    const ENTRY_BYTES: usize = 8;
    let index = Index::open(path)?;
    if index.bytes.is_empty() {
        return Ok(dump.say(format_args!("{} is empty.", path.display()))?);
    }
    if dump.arguments.index_sanity_check {
        return index.check_order(dump, path, ENTRY_BYTES);
    }
    for mut entry in index.entries(ENTRY_BYTES) {
        let (offset, position) = (index.base + entry.get_u32().into(), entry.get_u32());
        // A follower writes one entry for all the batches of a fetch.
        let mut ends = index.batches(position.into()).map(|(_, header)| header.last_offset());
        let found = ends.find(|end| *end >= offset);
        if found != Some(offset) {
            let found = Offset::to_wire(found);
            dump.faults.push(format!(
                "Mismatch in {}: Index offset: {offset}, log offset: {found}",
                path.display()
            ));
        }
        if !dump.arguments.verify_index_only {
            dump.row("", vec![("offset", json!(offset.0)), ("position", json!(position))])?;
        }
    }
    Ok(())
}

pub fn times(dump: &mut Dump, path: &Path) -> Result<()> {
    const ENTRY_BYTES: usize = 12;
    let (index, mut position) = (Index::open(path)?, 0);
    if dump.arguments.index_sanity_check {
        return index.check_order(dump, path, ENTRY_BYTES);
    }
    for mut entry in index.entries(ENTRY_BYTES) {
        let (timestamp, offset) = (entry.get_i64(), index.base + entry.get_u32().into());
        let batches = index.batches(position).inspect(|(at, _)| position = *at);
        let found = batches.map(|(_, header)| header).find(|header| header.last_offset() >= offset);
        let found = found.map_or(-1, |header| header.max_timestamp.0);
        if found != timestamp {
            dump.faults.push(format!(
                "Mismatch in {}: Index timestamp: {timestamp}, log timestamp: {found}",
                path.display()
            ));
        }
        if !dump.arguments.verify_index_only {
            dump.row("", vec![("timestamp", json!(timestamp)), ("offset", json!(offset.0))])?;
        }
    }
    Ok(())
}

pub fn aborted(dump: &mut Dump, bytes: &[u8]) -> Result<()> {
    bytes.as_chunks::<34>().0.iter().try_for_each(|entry| {
        let mut entry = &entry[..];
        let mut fields = vec![("version", json!(entry.get_i16()))];
        let names = ["producerId", "firstOffset", "lastOffset", "lastStableOffset"];
        fields.extend(names.map(|name| (name, json!(entry.get_i64()))));
        dump.row("", fields)
    })
}

pub fn producers(dump: &mut Dump, mut bytes: &[u8]) -> Result<()> {
    let head = (bytes.try_get_i16(), bytes.try_get_u32());
    ensure!(
        head == (Ok(1), Ok(crc32c::crc32c(bytes))) && bytes.try_get_u32().is_ok(),
        "it is damaged, or no snapshot of producers; a broker rebuilds that state from the log"
    );
    for entry in bytes.as_chunks::<46>().0 {
        let mut entry = &entry[..];
        let (id, epoch, last_sequence) = (entry.get_i64(), entry.get_i16(), entry.get_i32());
        let (last_offset, delta, timestamp) = (entry.get_i64(), entry.get_i32(), entry.get_i64());
        let mut fields = vec![
            ("producerId", json!(id)),
            ("producerEpoch", json!(epoch)),
            ("coordinatorEpoch", json!(entry.get_i32())),
            (
                "currentTxnFirstOffset",
                dump.optional(Some(entry.get_i64()).filter(|first| *first >= 0)),
            ),
            ("lastTimestamp", json!(timestamp)),
        ];
        let batch = [
            ("firstSequence", json!(last_sequence.wrapping_sub(delta) & i32::MAX)),
            ("lastSequence", json!(last_sequence)),
            ("lastOffset", json!(last_offset)),
            ("offsetDelta", json!(delta)),
            ("timestamp", json!(timestamp)),
        ];
        fields.extend(batch.into_iter().filter(|_| last_offset >= 0));
        dump.row("", fields)?;
    }
    Ok(())
}

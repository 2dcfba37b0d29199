//! A `.log` file.

use std::io::Read;
use std::path::Path;

use anyhow::Result;
use bytes::Buf;
use serde_json::json;
use zooka_records::{Batch, BatchHeader, OldFormat, Record, claimed_size};
use zooka_types::{LeaderEpoch, Offset};

use super::{Dump, Field, offsets, transactions};

/// The offset and the length.
const FRAME_BYTES: u64 = 12;
const CRC_AT: usize = 17;
const BASE_SEQUENCE_AT: usize = 53;

/// Enough to see a pattern. Compaction leaves gaps everywhere.
const MAX_GAPS: usize = 1000;

pub fn dump(dump: &mut Dump, path: &Path, mut file: impl Read, size: u64) -> Result<()> {
    let arguments = dump.arguments;
    let is_deep = arguments.deep_iteration || arguments.shows_data();
    let end = size.min(arguments.max_bytes.unwrap_or(u64::MAX));
    let (mut position, mut bytes, mut scratch) = (0, Vec::new(), Vec::new());
    let (mut last, mut gaps) = (None::<Offset>, Vec::new());
    while let Some(batch) = next_batch(&mut file, end - position, &mut bytes)? {
        dump.row("", batch_fields(dump, &batch, position))?;
        if is_deep {
            let records =
                batch.records(&mut scratch).and_then(Iterator::collect::<Result<Vec<_>, _>>);
            let fault = |error: &_| {
                dump.faults.push(format!("The batch at {position} is damaged: {error}"))
            };
            for record in records.inspect_err(fault).unwrap_or_default() {
                if let Some(last) =
                    last.replace(record.offset).filter(|last| last.next() != record.offset)
                {
                    gaps.extend(
                        (gaps.len() < MAX_GAPS)
                            .then(|| format!("  {last} is followed by {}", record.offset)),
                    );
                }
                dump.row("| ", record_fields(dump, &batch, &record))?;
            }
        }
        position += batch.header.size as u64;
    }
    if !gaps.is_empty() {
        dump.faults.push(format!("Non-consecutive offsets in {}", path.display()));
        dump.faults.append(&mut gaps);
    }
    if position < end && arguments.max_bytes.is_none() {
        let name = path.file_name().unwrap_or_default().display();
        let fault = format!("Found {} invalid bytes at the end of {name}", end - position);
        dump.say(&fault)?;
        dump.faults.extend(arguments.json.then_some(fault));
    }
    Ok(())
}

/// `None` where the `left` bytes begin no whole batch.
fn next_batch<'a>(
    file: &mut impl Read,
    left: u64,
    bytes: &'a mut Vec<u8>,
) -> Result<Option<Batch<'a>>> {
    bytes.clear();
    file.take(left.min(FRAME_BYTES)).read_to_end(bytes)?;
    match claimed_size(bytes) {
        Ok(Some(size)) if size as u64 <= left => {
            file.take(size as u64 - FRAME_BYTES).read_to_end(bytes)?;
            Ok(Batch::first(bytes).ok().flatten())
        }
        _ => Ok(None),
    }
}

/// Sequence numbers wrap to 0. Kafka's coordinator writes some though it has no producer id.
fn sequence(batch: &Batch, offset: Offset) -> i32 {
    if batch.header.old_format.is_some() {
        return -1;
    }
    let delta = offset.0.wrapping_sub(batch.header.base_offset.0) as i32;
    match (&batch.bytes()[BASE_SEQUENCE_AT..]).get_i32() {
        base @ 0.. => base.wrapping_add(delta) & i32::MAX,
        none => none,
    }
}

fn time_kind(header: &BatchHeader) -> &'static str {
    match header.old_format {
        Some(OldFormat::Untimed) => "NoTimestampType",
        _ if header.is_log_append_time() => "LogAppendTime",
        _ => "CreateTime",
    }
}

fn batch_fields(dump: &Dump, batch: &Batch, position: u64) -> Vec<Field> {
    let header = &batch.header;
    let crc_at = if header.old_format.is_some() { FRAME_BYTES as usize } else { CRC_AT };
    let crc = (&batch.bytes()[crc_at..]).get_u32();
    let horizon = header.delete_horizon().map(|horizon| horizon.0);
    let mut fields = vec![
        ("baseOffset", json!(header.base_offset.0)),
        ("lastOffset", json!(header.last_offset().0)),
        ("count", json!(header.count)),
        ("baseSequence", json!(sequence(batch, header.base_offset))),
        ("lastSequence", json!(sequence(batch, header.last_offset()))),
        ("producerId", json!(header.producer.map_or(-1, |producer| producer.id.0))),
        ("producerEpoch", json!(header.producer.map_or(-1, |producer| producer.epoch.0))),
        ("partitionLeaderEpoch", json!(LeaderEpoch::to_wire(header.leader_epoch))),
        ("isTransactional", json!(header.is_transactional())),
        ("isControl", json!(header.is_control())),
        ("deleteHorizonMs", dump.optional(horizon)),
    ];
    if header.old_format.is_some() {
        fields = vec![("offset", json!(header.last_offset().0))];
    }
    fields.extend([
        ("position", json!(position)),
        (time_kind(header), json!(header.max_timestamp.0)),
        ("size", json!(header.size)),
        ("magic", json!(header.old_format.map_or(2, |format| format as u8))),
        ("compresscodec", json!(header.compression().map_or("unknown", |codec| codec.name()))),
        ("crc", json!(crc)),
        ("isvalid", json!(batch.verify().is_ok())),
    ]);
    fields
}

fn record_fields(dump: &Dump, batch: &Batch, record: &Record) -> Vec<Field> {
    let (arguments, header, mut fields) = (dump.arguments, &batch.header, Vec::new());
    if !arguments.skip_record_metadata {
        let size = |part: Option<&[u8]>| json!(part.map_or(-1, |bytes| bytes.len() as i64));
        let keys: Vec<_> = record.headers().map(|(key, _)| String::from_utf8_lossy(key)).collect();
        fields.extend([
            ("offset", json!(record.offset.0)),
            (time_kind(header), json!(record.timestamp.0)),
            ("keySize", size(record.key)),
            ("valueSize", size(record.value)),
        ]);
        let of_format_2 = [
            ("sequence", json!(sequence(batch, record.offset))),
            (
                "headerKeys",
                if arguments.json { json!(keys) } else { json!(format!("[{}]", keys.join(","))) },
            ),
        ];
        fields.extend(of_format_2.into_iter().filter(|_| header.old_format.is_none()));
        if let Ok(Some(marker)) = batch.marker() {
            fields.push(("endTxnMarker", json!(if marker.commit { "COMMIT" } else { "ABORT" })));
            fields.push(("coordinatorEpoch", json!(marker.coordinator_epoch)));
        }
    }
    if arguments.shows_data() && !header.is_control() {
        let [key, payload] = if arguments.offsets_decoder {
            offsets::decode(record)
        } else if arguments.transaction_log_decoder {
            transactions::decode(record)
        } else {
            [record.key, record.value].map(|part| Some(String::from_utf8_lossy(part?).into()))
        };
        fields.extend([("key", json!(key)), ("payload", json!(payload))]);
    }
    fields
}

mod old_formats;

use std::io::Write;
use std::time::Duration;

use lz4_flex::frame::{BlockMode, FrameEncoder, FrameInfo};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use zooka_records::*;
use zooka_types::{ErrorCode, LeaderEpoch, Offset, ProducerEpoch, ProducerId, Timestamp};

const NOW: Timestamp = Timestamp(1_000_000);
const PRODUCER: Producer =
    Producer { id: ProducerId(7), epoch: ProducerEpoch(1), base_sequence: 5 };

/// Three records; the second has no key, and the third is the oldest.
fn sample(codec: Compression, value_bytes: usize) -> Vec<u8> {
    let value: Vec<u8> = (0..value_bytes).map(|index| (index % 251) as u8).collect();
    let mut builder = BatchBuilder::new(codec).producer(PRODUCER).transactional();
    builder.push(NOW, Some(b"a"), Some(&value));
    builder.push_with_headers(
        Timestamp(NOW.0 + 500),
        None,
        None,
        &[(b"h", Some(b"v")), (b"", None)],
    );
    builder.push(Timestamp(NOW.0 - 500), Some(b""), Some(b"c"));
    builder.finish()
}

fn contents(bytes: &[u8]) -> Vec<String> {
    let batch = Batch::first(bytes).unwrap().unwrap();
    batch.verify().unwrap();
    let mut scratch = Vec::new();
    let describe = |record: Record| {
        let (value, headers) = (record.value.map(crc32c::crc32c), Vec::from_iter(record.headers()));
        format!("{} {} {:?} {value:?} {headers:?}", record.offset, record.timestamp.0, record.key)
    };
    batch.records(&mut scratch).unwrap().map(|record| describe(record.unwrap())).collect()
}

/// Overwrites some bytes, and makes the length and the checksum agree with the result.
fn edited(mut batch: Vec<u8>, at: usize, bytes: &[u8]) -> Vec<u8> {
    batch[at..at + bytes.len()].copy_from_slice(bytes);
    let (length, crc) = (batch.len() as u32 - 12, crc32c::crc32c(&batch[21..]));
    batch[8..12].copy_from_slice(&length.to_be_bytes());
    batch[17..21].copy_from_slice(&crc.to_be_bytes());
    batch
}

fn with_body(codec: Compression, body: &[u8]) -> Vec<u8> {
    edited([&sample(codec, 0)[..HEADER_BYTES], body].concat(), 0, &[])
}

fn stored(mut batch: Vec<u8>, rules: &ProduceRules) -> Result<Vec<u8>, Refusal> {
    check_produced(&mut batch, 9, rules, NOW).map(|checked| checked.bytes().to_vec())
}

fn code(batch: Vec<u8>) -> Option<ErrorCode> {
    stored(batch, &ProduceRules::default()).err().map(|refusal| refusal.code)
}

#[test]
fn records_read_back_as_built() {
    let bytes = sample(Compression::None, 3);
    let batch = Batch::first(&bytes).unwrap().unwrap();
    let mut scratch = Vec::new();
    let records: Vec<_> = batch.records(&mut scratch).unwrap().map(Result::unwrap).collect();
    assert_eq!((records[0].key, records[0].value), (Some(&b"a"[..]), Some(&[0, 1, 2][..])));
    assert_eq!(Vec::from_iter(records[1].headers()), [(&b"h"[..], Some(&b"v"[..])), (b"", None)]);
    assert_eq!((records[2].offset, records[2].timestamp), (Offset(2), Timestamp(NOW.0 - 500)));
    assert_eq!(batch.header.producer, Some(PRODUCER));
}

#[test]
fn every_codec_converts_to_every_other() {
    for size in [0, 300_000] {
        let expected = contents(&sample(Compression::None, size));
        for source in Compression::ALL {
            let sent = sample(source, size);
            for target in Compression::ALL {
                let rules = ProduceRules { compression: Some(target), ..ProduceRules::default() };
                let bytes = stored(sent.clone(), &rules).unwrap();
                let header = BatchHeader::parse(&bytes).unwrap().unwrap();
                assert_eq!((header.compression(), header.producer), (Ok(target), Some(PRODUCER)));
                assert!(header.is_transactional());
                assert_eq!(contents(&bytes), expected);
            }
        }
    }
}

#[test]
fn other_clients_framings_are_read() {
    let plain = sample(Compression::None, 200_000);
    let body = &plain[HEADER_BYTES..];
    let lz4 = |frame: FrameInfo| {
        let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
        encoder.write_all(body).unwrap();
        with_body(Compression::Lz4, &encoder.finish().unwrap())
    };
    let checksummed = FrameInfo::new().block_checksums(true).content_checksum(true);
    let two_frames = body.chunks(150_000).flat_map(|part| zstd::encode_all(part, 1).unwrap());
    for batch in [
        with_body(Compression::Snappy, &snap::raw::Encoder::new().compress_vec(body).unwrap()),
        lz4(checksummed.content_size(Some(body.len() as u64))),
        with_body(Compression::Zstd, &two_frames.collect::<Vec<_>>()),
    ] {
        assert_eq!(contents(&stored(batch, &ProduceRules::default()).unwrap()), contents(&plain));
    }
    let linked = lz4(FrameInfo::new().block_mode(BlockMode::Linked));
    assert_eq!(code(linked), Some(ErrorCode::InvalidRecord));
}

#[test]
fn faults_get_kafkas_codes() {
    use ErrorCode::*;
    let good = || sample(Compression::None, 10);
    let marker = Marker { commit: true, coordinator_epoch: 1 };
    let mut flipped = good();
    flipped[70] ^= 1;
    let counted = |count: i32| {
        edited(edited(good(), 57, &count.to_be_bytes()), 23, &(count - 1).to_be_bytes())
    };
    for (name, batch, expected) in [
        ("good", good(), None),
        ("partial second batch", [&good()[..], &good()[..30]].concat(), None),
        ("checksum", flipped, Some(CorruptMessage)),
        ("format 3", edited(good(), 16, &[3]), Some(CorruptMessage)),
        ("zeros", vec![0; 100], Some(CorruptMessage)),
        ("format 1", edited(good(), 16, &[1]), Some(InvalidRecord)),
        ("empty", Vec::new(), Some(InvalidRecord)),
        ("cut", good()[..70].to_vec(), Some(InvalidRecord)),
        ("two batches", good().repeat(2), Some(InvalidRecord)),
        ("base offset", edited(good(), 7, &[1]), Some(InvalidRecord)),
        ("last offset", edited(good(), 26, &[9]), Some(InvalidRecord)),
        ("no records", counted(0), Some(InvalidRecord)),
        ("too few counted", counted(2), Some(InvalidRecord)),
        ("too many counted", counted(i32::MAX), Some(InvalidRecord)),
        ("no sequence", edited(good(), 53, &[0xff; 4]), Some(InvalidRecord)),
        ("marker", marker_batch(PRODUCER.id, PRODUCER.epoch, marker, NOW), Some(InvalidRecord)),
        ("large", sample(Compression::None, 1_100_000), Some(MessageTooLarge)),
    ] {
        assert_eq!(code(batch), expected, "{name}");
    }
    let at = |version, mut batch: Vec<u8>| {
        check_produced(&mut batch, version, &ProduceRules::default(), NOW).err().map(|r| r.code)
    };
    assert_eq!(at(6, sample(Compression::Zstd, 1)), Some(UnsupportedCompressionType));
    assert_eq!(at(7, sample(Compression::Zstd, 1)), None);
    assert_eq!(at(2, edited(good(), 16, &[1])), Some(CorruptMessage));
}

#[test]
fn bad_records_are_named() {
    let faults = |rules: ProduceRules| {
        let refusal = stored(sample(Compression::Lz4, 1), &rules).err()?;
        Some((refusal.code, Vec::from_iter(refusal.record_errors.iter().map(|error| error.0))))
    };
    let rules = |compacted, before, after| ProduceRules {
        compacted,
        timestamp_before_max: Some(Duration::from_millis(before)),
        timestamp_after_max: Some(Duration::from_millis(after)),
        ..ProduceRules::default()
    };
    assert_eq!(faults(rules(false, 500, 500)), None);
    assert_eq!(faults(rules(true, 500, 500)), Some((ErrorCode::InvalidRecord, vec![1])));
    assert_eq!(faults(rules(false, 500, 499)), Some((ErrorCode::InvalidTimestamp, vec![1])));
    assert_eq!(faults(rules(true, 499, 500)), Some((ErrorCode::InvalidTimestamp, vec![1, 2])));
    assert_eq!(faults(ProduceRules { log_append_time: true, ..rules(false, 0, 0) }), None);
}

#[test]
fn a_wrong_largest_time_or_numbering_is_mended() {
    let good = sample(Compression::None, 1);
    let no_max_time = edited(good.clone(), 35, &[0xff; 8]);
    let first_record_at_offset_2 = edited(good.clone(), HEADER_BYTES + 3, &[4]);
    for batch in [no_max_time, first_record_at_offset_2] {
        assert_eq!(stored(batch, &ProduceRules::default()).unwrap(), good);
    }
}

#[test]
fn stamping_happens_in_place() {
    let mut bytes = sample(Compression::Gzip, 1);
    let rules = ProduceRules { log_append_time: true, ..ProduceRules::default() };
    let mut checked = check_produced(&mut bytes, 9, &rules, NOW).unwrap();
    checked.stamp(Offset(40), LeaderEpoch(3), Timestamp(77));
    let header = *checked.header();
    assert_eq!(BatchHeader::parse(&bytes), Ok(Some(header)));
    assert_eq!((header.next_offset(), header.leader_epoch), (Offset(43), Some(LeaderEpoch(3))));
    assert!(contents(&bytes)[2].starts_with("42 77 "));
}

#[test]
fn a_coordinator_may_write_markers_and_they_are_never_compressed() {
    let marker = Marker { commit: false, coordinator_epoch: 9 };
    let mut bytes = marker_batch(PRODUCER.id, PRODUCER.epoch, marker, NOW);
    let rules = ProduceRules { compression: Some(Compression::Zstd), ..ProduceRules::default() };
    let checked = check_internal(&mut bytes, &rules, NOW).unwrap();
    assert_eq!((checked.marker(), checked.len()), (Some(marker), 78));
}

#[test]
fn a_batch_that_inflates_past_the_limit_is_refused() {
    let frame = zstd::bulk::compress(&vec![0; 1 << 20], 1).unwrap();
    let batch = with_body(Compression::Zstd, &frame.repeat(10_000));
    let refusal = stored(batch, &ProduceRules::default()).unwrap_err();
    assert_eq!(refusal, BatchError::InflatesTooFar.into());
}

#[test]
fn a_run_of_batches_ends_at_a_partial_one() {
    let one = sample(Compression::None, 1);
    let run = one.repeat(3);
    for cut in 0..=run.len() {
        assert_eq!(batches(&run[..cut]).map(Result::unwrap).count(), cut / one.len());
    }
}

#[test]
fn whatever_passes_after_damage_can_be_read() {
    let mut random = StdRng::seed_from_u64(1);
    let samples = Compression::ALL.map(|codec| sample(codec, 40));
    let mut accepted = 0;
    for round in 0..20_000 {
        let mut batch = samples[round % samples.len()].clone();
        if random.random_ratio(1, 8) {
            batch.truncate(random.random_range(HEADER_BYTES..batch.len()));
        }
        for _ in 0..random.random_range(1..4) {
            let at = random.random_range(0..batch.len());
            batch[at] = random.random();
        }
        if random.random_ratio(7, 8) {
            batch = edited(batch, 0, &[]);
        }
        if let Ok(bytes) = stored(batch, &ProduceRules::default()) {
            assert_eq!(contents(&bytes).len(), 3);
            accepted += 1;
        }
    }
    assert!((1..10_000).contains(&accepted), "{accepted}");
}

#[test]
fn a_sifted_batch_keeps_its_offsets_its_producer_and_the_times_of_its_records() {
    for (codec, horizon) in
        Compression::ALL.into_iter().zip([None, Some(Timestamp(1 << 41))].into_iter().cycle())
    {
        let (bytes, mut sieve, mut out) = (sample(codec, 300), Sieve::default(), Vec::new());
        let batch = Batch::first(&bytes).unwrap().unwrap();
        let sifted = sieve.sift(batch, |record| record.offset == Offset(1)).unwrap();
        assert!(sifted.has_tombstone() && !sifted.is_whole());
        let header = sifted.write(horizon, &mut out).unwrap();
        assert_eq!(contents(&out), contents(&bytes)[1..2]);
        assert_eq!(BatchHeader::parse(&out), Ok(Some(header)));
        assert_eq!((header.base_offset, header.last_offset()), (Offset(0), Offset(2)));
        assert_eq!((header.producer, header.delete_horizon()), (Some(PRODUCER), horizon));
        assert_eq!(header.compression(), Ok(codec));
    }
}

#[test]
fn a_higher_level_gives_a_smaller_batch() {
    let mut random = StdRng::seed_from_u64(2);
    let text: String =
        (0..20_000).map(|_| format!("word{} ", random.random_range(0..300))).collect();
    let mut builder = BatchBuilder::new(Compression::None);
    builder.push(NOW, None, Some(text.as_bytes()));
    let batch = builder.finish();
    for (codec, levels) in
        [(Compression::Gzip, [1, 9]), (Compression::Lz4, [9, 12]), (Compression::Zstd, [-5, 9])]
    {
        let [low, high] = levels.map(|level| {
            let (compression, compression_level) = (Some(codec), Some(level));
            let rules = ProduceRules { compression, compression_level, ..ProduceRules::default() };
            stored(batch.clone(), &rules).unwrap()
        });
        assert!(high.len() < low.len(), "{codec:?}");
        assert_eq!([contents(&low), contents(&high)], [contents(&batch), contents(&batch)]);
    }
}

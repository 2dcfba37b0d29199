//! Message formats 0 and 1, there and back. `interop/` compares them with other people's code.

use super::*;

const CODECS: [Compression; 4] =
    [Compression::None, Compression::Gzip, Compression::Snappy, Compression::Lz4];

fn numbered(codec: Compression, count: i64) -> Vec<u8> {
    let mut builder = BatchBuilder::new(codec);
    for number in 0..count {
        let value = (number != 1).then(|| number.to_be_bytes());
        builder.push(Timestamp(NOW.0 + number), Some(b"k"), value.as_ref().map(|bytes| &bytes[..]));
    }
    builder.finish()
}

fn converted(batch: &[u8], format: OldFormat, from: i64, max_bytes: usize) -> Vec<u8> {
    let mut set = MessageSet::new(format, Offset(from), max_bytes);
    set.add(&Batch::first(batch).unwrap().unwrap(), &mut Vec::new()).unwrap();
    set.into_bytes()
}

fn produced(mut set: Vec<u8>) -> Result<Vec<u8>, ErrorCode> {
    let checked = check_produced(&mut set, 2, &ProduceRules::default(), NOW);
    checked.map(|checked| checked.bytes().to_vec()).map_err(|refusal| refusal.code)
}

/// Makes the length and the checksum of a single message agree with its other bytes.
fn sealed(mut message: Vec<u8>) -> Vec<u8> {
    let words = [message.len() as u32 - 12, crc32fast::hash(&message[16..])];
    message[8..16].copy_from_slice(words.map(u32::to_be_bytes).as_flattened());
    message
}

/// Of format 0, in raw snappy.
fn wrapped(set: &[u8]) -> Vec<u8> {
    let packed = snap::raw::Encoder::new().compress_vec(set).unwrap();
    sealed([&[0; 17][..], &[2], &[0xff; 4], &(packed.len() as u32).to_be_bytes(), &packed].concat())
}

#[test]
fn records_survive_the_way_there_and_back() {
    for codec in CODECS {
        let batch = numbered(codec, 3);
        assert_eq!(produced(converted(&batch, OldFormat::Timed, 0, 1000)), Ok(batch.clone()));
        let untimed = produced(converted(&batch, OldFormat::Untimed, 2, 1000)).unwrap();
        assert_eq!(contents(&untimed), [contents(&batch)[2].replace("2 1000002", "0 -1")]);
    }
}

#[test]
fn a_set_ends_at_its_limit_even_inside_a_batch() {
    for codec in CODECS {
        let batch = numbered(codec, 30_000);
        let size = converted(&batch, OldFormat::Timed, 0, 100_000).len();
        assert!((50_000..=100_000).contains(&size), "{codec:?} {size}");
        assert!(is_old_message(&converted(&batch, OldFormat::Timed, 0, 1)));
    }
}

#[test]
fn a_faulty_set_gets_kafkas_code() {
    use ErrorCode::{CorruptMessage, InvalidRecord};
    let plain = converted(&numbered(Compression::None, 2), OldFormat::Untimed, 0, 1000);
    let timed = converted(&numbered(Compression::None, 2), OldFormat::Timed, 0, 1000);
    let mut flipped = plain.clone();
    flipped[30] ^= 1;
    for (name, set, expected) in [
        ("wrapped", wrapped(&plain), None),
        ("partial last message", plain[..plain.len() - 1].to_vec(), None),
        ("checksum", flipped.clone(), Some(CorruptMessage)),
        ("inner checksum", wrapped(&flipped), Some(CorruptMessage)),
        ("two formats", [&plain[..], &timed].concat(), Some(InvalidRecord)),
        ("inner format", wrapped(&timed), Some(InvalidRecord)),
        ("two wrappers", wrapped(&plain).repeat(2), Some(InvalidRecord)),
        ("nested", wrapped(&wrapped(&plain)), Some(InvalidRecord)),
        ("empty wrapper", wrapped(&[]), Some(InvalidRecord)),
        ("cut inside", wrapped(&plain[..plain.len() - 1]), Some(InvalidRecord)),
    ] {
        assert_eq!(produced(set).err(), expected, "{name}");
    }
}

#[test]
fn whatever_old_message_passes_after_damage_can_be_read() {
    let mut random = StdRng::seed_from_u64(3);
    let formats = [OldFormat::Untimed, OldFormat::Timed];
    let samples =
        formats.map(|format| CODECS.map(|codec| converted(&numbered(codec, 1), format, 0, 1)));
    let mut accepted = 0;
    for sample in samples.as_flattened().iter().cycle().take(4000) {
        let mut message = sample.clone();
        if random.random_ratio(1, 8) {
            message.truncate(random.random_range(17..message.len()));
        }
        let at = random.random_range(0..message.len());
        message[at] = random.random();
        if let Ok(batch) = produced(if at < 12 { message } else { sealed(message) }) {
            assert_eq!(contents(&batch).len(), 1);
            accepted += 1;
        }
    }
    assert!((1..3000).contains(&accepted), "{accepted}");
}

//! Record batches and old message sets: whatever a producer gets stored can be read, compacted
//! and converted for old clients.

#![no_main]

use libfuzzer_sys::fuzz_target;
use zooka_fuzz::{plant, seal_batches, tagged};
use zooka_records::*;
use zooka_types::{Offset, Timestamp};

const NOW: Timestamp = Timestamp(1_000_000);
const OLD_FORMATS: [OldFormat; 2] = [OldFormat::Untimed, OldFormat::Timed];

fuzz_target!(init: plant("batches", seeds()), |input: &[u8]| {
    let [choice, bytes @ ..] = input else { return };
    let mut bytes = bytes.to_vec();
    seal_batches(&mut bytes);
    // A follower and the tools read batches that nobody has checked.
    batches(&bytes).map_while(Result::ok).for_each(|batch| drop(use_every_way(batch)));

    let rules = ProduceRules {
        compacted: choice & 1 != 0,
        log_append_time: choice & 2 != 0,
        compression: (choice & 4 != 0).then_some(Compression::Snappy),
        ..ProduceRules::default()
    };
    let version = if choice & 8 == 0 { 9 } else { 2 };
    if let Ok(checked) = check_produced(&mut bytes, version, &rules, NOW) {
        for batch in batches(checked.bytes()) {
            let batch = batch.unwrap();
            batch.verify().unwrap();
            use_every_way(batch).unwrap();
        }
    }
});

fn use_every_way(batch: Batch) -> Result<(), BatchError> {
    let mut scratch = Vec::new();
    for record in batch.records(&mut scratch)? {
        record?.headers().for_each(drop);
    }
    for format in OLD_FORMATS {
        // Old formats have no zstd, which is an error for the client and no damage.
        let _ = MessageSet::new(format, Offset(0), 1 << 16).add(&batch, &mut scratch);
    }
    let (mut sieve, mut compacted) = (Sieve::default(), Vec::new());
    sieve.sift(batch, |record| record.key.is_some())?.write(Some(NOW), &mut compacted)?;
    Batch::first(&compacted).unwrap().unwrap().verify().unwrap();
    Ok(())
}

fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for codec in Compression::ALL {
        let mut builder = BatchBuilder::new(codec);
        builder.push(NOW, Some(b"key"), Some(&[7; 40]));
        builder.push_with_headers(Timestamp(NOW.0 + 5), None, None, &[(b"name", Some(b"value"))]);
        let bytes = builder.finish();
        for format in OLD_FORMATS {
            let mut old = MessageSet::new(format, Offset(0), 1 << 16);
            if old.add(&Batch::first(&bytes).unwrap().unwrap(), &mut Vec::new()).is_ok() {
                seeds.push(tagged(8, old.into_bytes()));
            }
        }
        seeds.push(tagged(0, bytes));
    }
    seeds
}

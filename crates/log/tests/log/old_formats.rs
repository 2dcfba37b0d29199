//! Logs in which Kafka stored message formats 0 and 1.

use std::time::Duration;

use zooka_log::*;
use zooka_records::*;
use zooka_types::*;

use crate::broker::*;
use crate::compaction::{compact, compacted, keyed};

/// Each text is one set, as `keyed` reads it.
fn holding(config: LogConfig, format: OldFormat, codec: Compression, sets: &[&str]) -> Broker {
    let mut broker = Broker::new(config);
    for records in sets {
        let mut batch = keyed(BatchBuilder::new(codec), records);
        batch[..8].copy_from_slice(&broker.log.end_offset().0.to_be_bytes());
        let mut set = MessageSet::new(format, Offset(0), 1000);
        set.add(&Batch::first(&batch).unwrap().unwrap(), &mut Vec::new()).unwrap();
        broker.log.append_as_follower(&set.into_bytes(), LeaderEpoch(0), NOW).unwrap();
    }
    broker
}

fn offsets(log: &mut Log) -> Vec<i64> {
    let mut found = Vec::new();
    for bytes in read_all(log) {
        let (batch, mut scratch) = (Batch::first(&bytes).unwrap().unwrap(), Vec::new());
        found.extend(batch.records(&mut scratch).unwrap().map(|record| record.unwrap().offset.0));
    }
    found
}

#[test]
fn old_messages_are_recovered_read_and_cut() {
    for format in [OldFormat::Untimed, OldFormat::Timed] {
        for codec in [Compression::None, Compression::Gzip, Compression::Lz4] {
            for stop in STOPS {
                let mut broker = holding(small_segments(), format, codec, &["a=1 b=2"; 20]);
                broker.log.start_epoch(LeaderEpoch(4));
                broker.fill(2);
                let log = &mut broker.restart(stop).log;
                assert_eq!(offsets(log), Vec::from_iter(0..42), "{format:?} {codec:?} {stop:?}");
                assert_eq!(
                    [39, 40].map(|at| log.epoch_at(Offset(at))),
                    [None, Some(LeaderEpoch(4))]
                );
                let first_timed = if format == OldFormat::Timed { 0 } else { 40 };
                assert_eq!(
                    log.offset_for_timestamp(NOW).unwrap().unwrap().offset,
                    Offset(first_timed)
                );
                log.truncate_to(Offset(7), NOW).unwrap().run().unwrap();
                assert_eq!(
                    log.end_offset(),
                    Offset(if codec == Compression::None { 7 } else { 6 })
                );
            }
        }
    }
}

#[test]
fn compaction_keeps_their_format_and_drops_tombstones_by_the_segments_age() {
    let sets = ["a=1 b=1 c=1 d=1", "b a=2 d", "e=1"];
    let config = LogConfig { delete_retention: Duration::ZERO, ..compacted() };
    let mut broker = holding(config, OldFormat::Timed, Compression::Snappy, &sets);
    assert_eq!(compact(&mut broker, NOW), "[2:c=1][4:b 5:a=2 6:d][7:e=1]");
    broker.put(keyed(BatchBuilder::new(Compression::None), "f=1")).unwrap();
    assert_eq!(compact(&mut broker, NOW), "[2:c=1][5:a=2][7:e=1][8:f=1]");
    let all = read_all(&mut broker.restart(Stop::Kill).log);
    assert!(all[..3].iter().all(|bytes| is_old_message(bytes)));

    let mut broker =
        holding(compacted(), OldFormat::Timed, Compression::None, &["a=1", "a", "b=1"]);
    compact(&mut broker, NOW);
    broker.put(keyed(BatchBuilder::new(Compression::None), "c=1")).unwrap();
    assert_eq!(compact(&mut broker, NOW), "[1:a][2:b=1][3:c=1]");
}

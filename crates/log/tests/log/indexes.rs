//! Indexes and checkpoints have no checksum, and a corrupt one must not change a result.

use std::time::Duration;

use zooka_log::*;
use zooka_types::*;

use crate::broker::*;
use crate::corruption::flip_bit;

#[test]
fn a_corrupt_time_index_changes_neither_retention_nor_a_search() {
    let config = LogConfig { retention_age: Some(Duration::from_millis(100)), ..small_segments() };
    let create_stopped_log = || {
        let mut broker = Broker::new(config.clone());
        broker.fill(30);
        broker.stop(Stop::Clean)
    };
    let name = file(0, "timeindex");
    let size = create_stopped_log().disk.get(&name).len();
    for (index, bit) in (0..=size).flat_map(|index| [0, 3, 7].map(|bit| (index, bit))) {
        let stopped = create_stopped_log();
        if index < size {
            flip_bit(&stopped.disk, &name, index, bit);
        } else {
            stopped.disk.set(&name, &stopped.disk.get(&name)[..size - 12]);
        }
        let mut log = stopped.start().unwrap().log;
        // The last record of the first segment has the timestamp `NOW + 11`.
        log.maintain(Offset(30), Timestamp(NOW.0 + 111)).unwrap().run().unwrap();
        assert_eq!(log.start_offset(), Offset(0), "byte {index}, bit {bit}");
        for offset in 0..13 {
            let found = log.offset_for_timestamp(Timestamp(NOW.0 + offset)).unwrap().unwrap();
            assert_eq!(found.offset, Offset(offset), "byte {index}, bit {bit}");
        }
        log.maintain(Offset(30), Timestamp(NOW.0 + 112)).unwrap().run().unwrap();
        assert_eq!(log.start_offset(), Offset(12), "byte {index}, bit {bit}");
    }
}

#[test]
fn a_corrupt_or_missing_transaction_index_is_rebuilt() {
    for (stop, base) in
        [(Stop::Clean, 0), (Stop::Clean, 24), (Stop::Kill, 12), (Stop::PowerLoss(1), 0)]
    {
        for index in 0..=34 {
            let mut broker = Broker::new(small_segments());
            for sequence in 0..15 {
                broker.put(batch(idempotent(1, 0, sequence).transactional(), &[NOW.0])).unwrap();
                broker.put(marker(1, 0, false, 0)).unwrap();
            }
            sync(&mut broker.log).unwrap();
            broker.dir.checkpoint([]).unwrap();
            broker.disk.sync_tree(&path("")).unwrap();
            let expected = broker.log.aborted(Offset(0), Offset(30)).unwrap();
            let (stopped, name) = (broker.stop(stop), file(base, "txnindex"));
            if index < 34 {
                flip_bit(&stopped.disk, &name, index, 1);
            } else {
                stopped.disk.remove_file(&path(&name)).unwrap();
            }
            let actual = stopped.start().unwrap().log.aborted(Offset(0), Offset(30)).unwrap();
            assert_eq!((actual.len(), actual), (15, expected), "{stop:?}, byte {index}");
        }
    }
}

#[test]
fn a_corrupt_log_start_checkpoint_hides_no_record() {
    let mut broker = Broker::new(small_segments());
    broker.fill(30);
    broker.log.raise_start(Offset(3));
    let stopped = broker.stop(Stop::Clean);
    assert_eq!(stopped.disk.get("log-start-offset-checkpoint"), b"0\n1\nt 0 3");
    stopped.disk.set("log-start-offset-checkpoint", b"0\n1\nt 0 7\n");
    assert_eq!(stopped.start().unwrap().log.start_offset(), Offset(3));
    assert_eq!(stopped.disk.get("log-start-offset-checkpoint"), b"0\n1\nt 0 3");
}

#[test]
fn a_corrupt_epoch_file_is_rebuilt() {
    for last_line in ["6 15", "4 11", "4 17", "0 15"] {
        let mut broker = Broker::new(small_segments());
        broker.fill(15);
        broker.log.start_epoch(LeaderEpoch(4));
        broker.fill(15);
        let stopped = broker.stop(Stop::Clean);
        stopped
            .disk
            .set("t-0/leader-epoch-checkpoint", format!("0\n2\n0 0\n{last_line}\n").as_bytes());
        let disk = stopped.start().unwrap().stop(Stop::Clean).disk;
        assert_eq!(disk.get("t-0/leader-epoch-checkpoint"), b"0\n2\n0 0\n4 15\n", "{last_line}");
    }
}

#[test]
fn only_a_deletion_verifies_the_max_timestamp_against_the_whole_segment() {
    let config = LogConfig { retention_age: Some(Duration::from_millis(100)), ..small_segments() };
    let mut broker = Broker::new(config);
    for offset in 0..13 {
        broker.put(plain(&[if offset == 5 { NOW.0 + 50 } else { NOW.0 }])).unwrap();
    }
    let (stopped, name) = (broker.stop(Stop::Clean), file(0, "timeindex"));
    let complete_index = stopped.disk.get(&name);
    stopped.disk.set(&name, &complete_index[..12]);
    let mut log = stopped.start().unwrap().log;
    assert_eq!(log.offset_for_timestamp(NOW).unwrap().unwrap().offset, Offset(0));
    // A read of batch 5 would have rebuilt the index.
    assert_eq!(stopped.disk.get(&name), complete_index[..12]);
    log.maintain(Offset(13), Timestamp(NOW.0 + 101)).unwrap().run().unwrap();
    assert_eq!((log.start_offset(), stopped.disk.get(&name)), (Offset(0), complete_index));
}

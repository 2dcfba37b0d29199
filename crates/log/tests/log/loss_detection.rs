//! What a start concludes from the checkpoints: real losses are reported, and healthy logs are not.

use std::cell::{Cell, RefCell};

use zooka_log::*;
use zooka_records::*;
use zooka_types::*;

use crate::broker::*;
use crate::compaction::{Host, ROOMY, compact_with};
use crate::corruption::{create_synced_log, read_offsets, remove_segment};

const BATCH_BYTES: usize = 79;
const HIGH_WATERMARKS: &str = "replication-offset-checkpoint";

fn assert_no_loss(broker: &Broker) {
    assert_eq!((broker.log.first_lost_offset(), broker.has_lost_records), (None, false));
}

fn create_checkpointed_log(batch_count: i64) -> Broker {
    let mut broker = Broker::new(LogConfig::default());
    broker.fill(batch_count);
    broker.dir.checkpoint([(partition(), Offset(batch_count))]).unwrap();
    broker
}

/// Every record has the same key, so a pass leaves gaps at the ends of segments.
fn create_compactable_log() -> Broker {
    let mut broker = create_synced_log(40);
    broker.log.set_config(LogConfig { compacts: true, ..small_segments() }.into());
    broker
}

#[test]
fn the_boot_file_is_not_trusted_after_another_broker_has_run() {
    for (name, contents) in
        [(HIGH_WATERMARKS, "0\n1\nt 0 30\n"), ("log-start-offset-checkpoint", "0\n0\n")]
    {
        let stopped = create_synced_log(30).stop(Stop::Kill);
        remove_segment(&stopped.disk, 0);
        stopped.disk.set(name, contents.as_bytes());
        let broker = stopped.start().unwrap();
        assert_no_loss(&broker);
        let stopped = broker.stop(Stop::Kill);
        remove_segment(&stopped.disk, 12);
        assert_eq!(stopped.start().unwrap().log.first_lost_offset(), Some(Offset(12)), "{name}");
    }
}

#[test]
fn a_log_start_that_kafka_raised_is_kept() {
    let mut broker = create_checkpointed_log(10);
    broker.log.raise_start(Offset(1));
    broker.dir.checkpoint([]).unwrap();
    let stopped = broker.stop(Stop::Kill);
    stopped.disk.set("log-start-offset-checkpoint", b"0\n1\nt 0 5\n");
    assert_eq!(stopped.start().unwrap().log.start_offset(), Offset(5));
}

#[test]
fn a_zeroed_sector_after_a_kill_is_corruption() {
    for high_watermark in [0, 30] {
        let broker = create_checkpointed_log(30);
        broker.dir.checkpoint([(partition(), Offset(high_watermark))]).unwrap();
        let stopped = broker.stop(Stop::Kill);
        let mut bytes = stopped.disk.get(&file(0, "log"));
        bytes[512..1024].fill(0);
        stopped.disk.set(&file(0, "log"), &bytes);
        let mut log = stopped.start().unwrap().log;
        assert_eq!(read_offsets(&mut log), Vec::from_iter((0..6).chain(13..30)));
        assert_eq!(log.first_lost_offset(), Some(Offset(6)));
    }
}

#[test]
fn a_corrupt_batch_that_ends_in_zeros_is_not_a_partial_write_after_a_kill() {
    let mut broker = Broker::new(LogConfig::default());
    let mut builder = BatchBuilder::new(Compression::None);
    builder.push(NOW, None, Some(b"value\0"));
    let batch = builder.finish();
    for _ in 0..10 {
        broker.put(batch.clone()).unwrap();
    }
    let stopped = broker.stop(Stop::Kill);
    let mut bytes = stopped.disk.get(&file(0, "log"));
    bytes[3 * batch.len() - 4] ^= 0b11;
    stopped.disk.set(&file(0, "log"), &bytes);
    let mut broker = stopped.start().unwrap();
    assert_eq!(read_offsets(&mut broker.log), [0, 1, 3, 4, 5, 6, 7, 8, 9]);
    assert_eq!(broker.put(batch), Ok(10));
}

#[test]
fn a_log_that_ends_below_its_high_watermark_after_a_kill_has_a_loss() {
    let stopped = create_checkpointed_log(10).stop(Stop::Kill);
    stopped.disk.set(&file(0, "log"), &stopped.disk.get(&file(0, "log"))[..4 * BATCH_BYTES]);
    let log = stopped.start().unwrap().log;
    assert_eq!((log.first_lost_offset(), log.end_offset()), (Some(Offset(4)), Offset(10)));
}

#[test]
fn a_kill_after_a_truncation_is_no_loss() {
    for capacity in [None, Some(0)] {
        let mut broker = create_checkpointed_log(10);
        broker.disk.set_capacity(capacity);
        broker.log.truncate_to(Offset(4), NOW).unwrap().run().unwrap();
        broker.disk.set_capacity(None);
        let log = broker.restart(Stop::Kill).log;
        assert_eq!((log.first_lost_offset(), log.end_offset()), (None, Offset(4)));
    }
}

#[test]
fn a_high_watermark_from_before_a_truncation_is_not_checkpointed() {
    let mut broker = create_checkpointed_log(10);
    let (log, high_watermark) = (RefCell::new(&mut broker.log), Cell::new(Offset(10)));
    broker.dir.update_high_watermarks(|| {
        log.borrow_mut().truncate_to(Offset(4), NOW).unwrap().run().unwrap();
        vec![(partition(), high_watermark.replace(Offset(4)))]
    });
    broker.dir.checkpoint([]).unwrap();
    assert_eq!(broker.disk.get(HIGH_WATERMARKS), b"0\n1\nt 0 4");
    assert_no_loss(&broker.restart(Stop::Kill));
}

#[test]
fn gaps_in_a_formerly_compacted_log_are_no_loss() {
    let names = ["cleaner-offset-checkpoint", "zooka-contiguous-offsets"];
    for (stop, removed) in STOPS.into_iter().flat_map(|stop| [(stop, &names[..1]), (stop, &names)])
    {
        let mut broker = create_compactable_log();
        compact_with(&mut broker.log, ROOMY, NOW);
        broker.dir.checkpoint([]).unwrap();
        broker.log.set_config(small_segments().into());
        let stopped = broker.stop(stop);
        removed.iter().for_each(|name| stopped.disk.remove_file(&path(name)).unwrap());
        assert_no_loss(&stopped.start().unwrap().restart(stop));
    }
}

#[test]
fn a_pass_that_was_not_checkpointed_is_no_loss() {
    for stop in STOPS {
        let mut broker = create_compactable_log();
        let pass = broker.log.compaction(Offset(40), NOW).unwrap().unwrap();
        pass.run(ROOMY, &mut Host(&mut broker.log, |_: &mut Log| Ok(()))).unwrap();
        assert_no_loss(&broker.restart(stop));
    }
}

#[test]
fn gaps_that_another_broker_left_in_a_compacted_log_are_no_loss() {
    let stopped = create_compactable_log().stop(Stop::Kill);
    remove_segment(&stopped.disk, 12);
    stopped.disk.set(HIGH_WATERMARKS, b"0\n1\nt 0 40\n");
    assert_no_loss(&stopped.start().unwrap().restart(Stop::Kill).restart(Stop::Clean));
}

#[test]
fn a_missing_segment_that_no_pass_has_seen_is_a_loss() {
    for (stop, is_compacted) in STOPS.into_iter().flat_map(|stop| [(stop, false), (stop, true)]) {
        let mut broker = create_compactable_log();
        if is_compacted {
            compact_with(&mut broker.log, ROOMY, NOW);
        }
        broker.fill(30);
        sync(&mut broker.log).unwrap();
        broker.dir.checkpoint([]).unwrap();
        let stopped = broker.stop(stop);
        remove_segment(&stopped.disk, 36);
        assert_eq!(stopped.start().unwrap().log.first_lost_offset(), Some(Offset(36)), "{stop:?}");
    }
}

#[test]
fn trailing_bytes_with_another_base_offset_are_a_partial_write() {
    let batch = plain(&[NOW.0]);
    for tail in [batch[..BATCH_BYTES - 3].to_vec(), [&batch[..BATCH_BYTES - 2], b"X\0"].concat()] {
        let stopped = create_checkpointed_log(1).stop(Stop::Kill);
        stopped.disk.set(&file(0, "log"), &[stopped.disk.get(&file(0, "log")), tail].concat());
        let log = stopped.start().unwrap().log;
        assert_eq!((log.first_lost_offset(), log.end_offset()), (None, Offset(1)));
    }
}

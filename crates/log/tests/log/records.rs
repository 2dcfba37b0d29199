//! Appending, reading, rolling, syncing and trimming one log.

use std::time::Duration;

use zooka_log::*;
use zooka_records::*;
use zooka_types::*;

use crate::broker::*;

const NO_BOUND: Offset = Offset(i64::MAX);

fn bases(log: &Log) -> Vec<i64> {
    log.segment_times().unwrap().iter().map(|(base, _)| base.0).collect()
}

fn read(
    log: &mut Log,
    offset: i64,
    max_bytes: usize,
    below: Offset,
    at_least_one: bool,
) -> Vec<i64> {
    let slice = log.read(Offset(offset), max_bytes, below, at_least_one).unwrap();
    let bytes = slice.map(|slice| slice.read().unwrap()).unwrap_or_default();
    batches(&bytes).map(|batch| batch.unwrap().header.base_offset.0).collect()
}

#[test]
fn reads_keep_to_their_bounds_from_memory_and_from_the_index() {
    let mut broker = Broker::new(LogConfig::default());
    (0..4).for_each(|_| assert!(broker.put(plain(&[1, 2])).is_ok()));
    let size = plain(&[1, 2]).len();
    for recent in [true, false] {
        let log = &mut broker.log;
        assert_eq!(log.is_recent(Offset(3)), recent);
        assert_eq!(read(log, 3, usize::MAX, NO_BOUND, false), [2, 4, 6]);
        assert_eq!(read(log, 0, usize::MAX, Offset(5), false), [0, 2]);
        assert_eq!(read(log, 0, 2 * size + 70, NO_BOUND, false), [0, 2]);
        assert_eq!(read(log, 2, 1, NO_BOUND, true), [2]);
        assert_eq!(read(log, 2, size - 1, NO_BOUND, false), []);
        assert_eq!(read(log, 2, usize::MAX, Offset(3), true), []);
        assert_eq!(read(log, 8, usize::MAX, NO_BOUND, true), []);
        assert!(matches!(log.read(Offset(9), 1, NO_BOUND, true), Err(ReadError::OutOfRange)));
        assert!(log.read(Offset(0), size, Offset(4), true).unwrap().unwrap().has_more());
        assert!(!log.read(Offset(2), size, Offset(4), true).unwrap().unwrap().has_more());
        broker = broker.restart(Stop::Clean);
    }
}

#[test]
fn every_offset_and_time_is_found_in_a_long_index() {
    let mut broker = Broker::new(LogConfig { index_interval_bytes: 0, ..LogConfig::default() });
    broker.fill(2000);
    for stop in STOPS {
        for offset in (0..2000).step_by(3) {
            assert_eq!(read(&mut broker.log, offset, 1, NO_BOUND, true), [offset]);
            let found = broker.log.offset_for_timestamp(Timestamp(NOW.0 + offset)).unwrap();
            assert_eq!(found.unwrap().offset, Offset(offset));
        }
        broker = broker.restart(stop);
    }
}

#[test]
fn searches_forget_what_truncation_and_retention_took() {
    let config = LogConfig { index_interval_bytes: 0, segment_bytes: 50_000, ..small_segments() };
    let mut broker = Broker::new(config);
    let mut times = Vec::new();
    for (round, kept) in [(0, 0), (1, 900), (2, 300), (3, 2000), (4, 2299)] {
        broker.log.truncate_to(Offset(kept), NOW).unwrap().run().unwrap();
        times.truncate(kept as usize);
        // Times that go back now and then, in batches of another size each round.
        for offset in kept..kept + 2000 {
            times.push(NOW.0 + (1 + round) * offset - 700 * (offset % 3));
            let mut batch = BatchBuilder::new(Compression::None);
            batch.push(Timestamp(times[offset as usize]), None, Some(&[0; 5][round as usize..]));
            broker.put(batch.finish()).unwrap();
        }
        let start = if round == 3 { 1500 } else { broker.log.start_offset().0 };
        for start in [broker.log.start_offset().0, start] {
            if start > broker.log.start_offset().0 {
                broker.log.raise_start(Offset(start));
                broker.log.maintain(NO_BOUND, NOW).unwrap().run().unwrap();
            }
            for offset in (start..kept + 2000).step_by(7) {
                assert_eq!(read(&mut broker.log, offset, 1, NO_BOUND, true), [offset]);
                let time = times[offset as usize];
                let first = (start..).find(|at| times[*at as usize] >= time).map(Offset);
                let found = broker.log.offset_for_timestamp(Timestamp(time)).unwrap();
                assert_eq!(found.map(|found| found.offset), first, "round {round}");
            }
        }
    }
}

#[test]
fn an_append_is_one_write_and_neither_it_nor_a_roll_syncs() {
    let mut broker = Broker::new(small_segments());
    broker.disk.fail_after(Some(13));
    broker.fill(12);
    broker.disk.fail_after(None);
    assert!(!broker.log.wants_sync(NOW));
    broker.fill(1);
    assert_eq!((bases(&broker.log), broker.log.synced_offset()), (vec![0, 12], Offset(0)));
    sync(&mut broker.log).unwrap();
    broker.dir.checkpoint([]).unwrap();
    assert_eq!(broker.disk.get("recovery-point-offset-checkpoint"), b"0\n1\nt 0 12\n");
}

#[test]
fn times_are_found_inside_compressed_batches() {
    for codec in Compression::ALL {
        let mut broker = Broker::new(small_segments());
        assert_eq!(broker.log.max_timestamp().unwrap(), None);
        broker.put(batch(BatchBuilder::new(codec), &[2, 8, 8, 4])).unwrap();
        broker.put(plain(&[8])).unwrap();
        let leader_epoch = Some(LeaderEpoch(0));
        let second = Some(Found { offset: Offset(1), timestamp: Timestamp(8), leader_epoch });
        assert_eq!(broker.log.offset_for_timestamp(Timestamp(3)).unwrap(), second);
        assert_eq!(broker.log.max_timestamp().unwrap(), second);
        assert_eq!(broker.log.offset_for_timestamp(Timestamp(9)).unwrap(), None);
    }
}

#[test]
fn segments_roll_by_age_and_by_index_size() {
    let by_age = LogConfig { segment_age: Duration::from_millis(4), ..LogConfig::default() };
    let by_index = LogConfig { index_bytes: 60, index_interval_bytes: 0, ..LogConfig::default() };
    for config in [by_age, by_index] {
        let mut broker = Broker::new(config);
        broker.fill(12);
        assert_eq!(bases(&broker.log), [0, 5, 10]);
    }
    let too_large = Broker::new(small_segments()).put(plain(&[1; 100]));
    assert_eq!(too_large, Err(ErrorCode::RecordListTooLarge));
}

#[test]
fn retention_stops_at_the_high_watermark() {
    let start_after = |config: LogConfig, high_watermark, later_ms| {
        let mut broker = Broker::new(config);
        broker.fill(30);
        let now = NOW + Duration::from_millis(later_ms);
        broker.log.maintain(Offset(high_watermark), now).unwrap().run().unwrap();
        let broker = broker.restart(Stop::Kill);
        assert_eq!(broker.log.end_offset(), Offset(30));
        assert_eq!(broker.disk.names("t-0").contains(&file(0, "log")), bases(&broker.log)[0] == 0);
        broker.log.start_offset().0
    };
    let by_age =
        || LogConfig { retention_age: Some(Duration::from_millis(100)), ..small_segments() };
    assert_eq!(start_after(by_age(), 30, 111), 0);
    assert_eq!(start_after(by_age(), 30, 112), 12);
    assert_eq!(start_after(by_age(), 23, 999), 12);
    assert_eq!(start_after(by_age(), 30, 999), 30);
    assert_eq!(start_after(LogConfig { deletes: false, ..by_age() }, 30, 999), 0);
    let by_size = |bytes| LogConfig { retention_bytes: Some(bytes), ..small_segments() };
    assert_eq!(start_after(by_size(18 * 79), 30, 0), 12);
    assert_eq!(start_after(by_size(18 * 79 + 1), 30, 0), 0);
}

#[test]
fn appends_that_come_during_a_sync_share_the_next() {
    let mut broker = Broker::new(LogConfig { flush_messages: Some(1), ..LogConfig::default() });
    let log = &mut broker.log;
    assert!(append(log, &mut plain(&[1]), 0).unwrap().needs_sync);
    let job = log.sync_job(NOW).unwrap();
    (0..3).for_each(|_| assert!(append(log, &mut plain(&[1]), 0).unwrap().needs_sync));
    assert!(log.sync_job(NOW).is_none());
    log.synced(job.run()).unwrap();
    assert_eq!(log.synced_offset(), Offset(1));
    let job = log.sync_job(NOW).unwrap();
    log.synced(job.run()).unwrap();
    assert_eq!((log.synced_offset(), log.wants_sync(NOW)), (Offset(4), false));
}

#[test]
fn a_full_disk_refuses_writes_and_still_starts_and_deletes() {
    let mut broker = Broker::new(small_segments());
    broker.disk.set_capacity(Some(2000));
    while broker.put(plain(&[1])).is_ok() {}
    let error = append(&mut broker.log, &mut plain(&[1]), 0).unwrap_err();
    assert!(matches!(error, AppendError::Storage(error) if error.is_full()));
    let kept = read_all(&mut broker.log);

    broker.disk.set_capacity(Some(0));
    let mut broker = broker.restart(Stop::PowerLoss(1));
    assert_eq!(read_all(&mut broker.log), kept);
    broker.disk.set_capacity(Some(2000));
    let later = NOW + Duration::from_secs(999_999);
    broker.log.maintain(NO_BOUND, later).unwrap().run().unwrap();
    assert_eq!(broker.put(plain(&[1])), Ok(kept.len() as i64));
}

#[test]
fn a_follower_ends_with_its_leaders_batches() {
    let (mut leader, mut follower) =
        (Broker::new(LogConfig::default()), Broker::new(small_segments()));
    leader.fill(30);
    leader.log.start_epoch(LeaderEpoch(2));
    leader.put(plain(&[1, 2, 3])).unwrap();
    leader.fill(1);
    let all = read_all(&mut leader.log);
    let bytes = all.concat();
    let log = &mut follower.log;
    let mut follow = |bytes: &[u8], epoch| {
        log.append_as_follower(bytes, LeaderEpoch(epoch), NOW)
            .map_err(|error| ApiError::from(error).code)
    };
    assert_eq!(follow(&bytes[..100], 0), Ok(79));
    assert_eq!(follow(&bytes, 0), Err(ErrorCode::OffsetOutOfRange));
    assert_eq!(follow(&[&bytes[79..157], b"x"].concat(), 0), Err(ErrorCode::CorruptMessage));
    assert_eq!(follow(&bytes[79..], 1), Ok(29 * 79));
    assert_eq!(follow(&bytes[30 * 79..], 2), Ok(bytes.len() - 30 * 79));
    assert_eq!(read_all(log), all);
    let ends =
        [0, 1, 2, 3].map(|epoch| log.end_of_epoch(LeaderEpoch(epoch)).map(|(e, end)| (e.0, end.0)));
    assert_eq!(ends, [Some((0, 30)), Some((0, 30)), Some((2, 34)), None]);

    // The leader's start lies inside a batch.
    log.restart_at(Offset(31), NOW).unwrap().run().unwrap();
    log.append_as_follower(&bytes[30 * 79..], LeaderEpoch(2), NOW).unwrap();
    assert_eq!(read_all(&mut follower.restart(Stop::PowerLoss(1)).log), all[30..]);
}

#[test]
fn a_follower_keeps_the_gaps_that_compaction_left() {
    let at = |offset: i64| {
        [&offset.to_be_bytes()[..], &[0, 0, 0, 67, 0, 0, 0, 0], &plain(&[1])[16..]].concat()
    };
    let sparse = [0, 50, 1 << 33, (1 << 33) + 9].map(at);
    for stop in STOPS {
        let mut broker = Broker::new(LogConfig { compacts: true, ..small_segments() });
        broker.log.append_as_follower(&sparse.concat(), LeaderEpoch(0), NOW).unwrap();
        let mut broker = broker.restart(stop);
        assert_eq!(read_all(&mut broker.log), sparse);
        assert_eq!(read(&mut broker.log, 51, 1, NO_BOUND, true), [1 << 33]);
    }
}

#[test]
fn a_slice_outlives_deletion_but_not_truncation() {
    let mut broker = Broker::new(small_segments());
    broker.fill(20);
    let mut slice = |offset| broker.log.read(Offset(offset), 999, NO_BOUND, true).unwrap().unwrap();
    let (old, new) = (slice(0), slice(15));
    broker.log.truncate_to(Offset(15), NOW).unwrap().run().unwrap();
    broker.fill(5);
    assert!(!new.is_intact() && new.read().is_err());
    broker.dir.delete(broker.log).unwrap().run().unwrap();
    assert_eq!(batches(&old.read().unwrap()).count(), 12);
}

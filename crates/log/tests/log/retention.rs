//! How long files stay, and how much space they take.

use std::time::Duration;

use zooka_log::*;
use zooka_records::*;
use zooka_types::*;

use crate::broker::*;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const WRITE_TIME: Timestamp = Timestamp(1_800_000_000_000);
const MICROSECONDS: Timestamp = Timestamp(WRITE_TIME.0 * 1000);

fn append_at(broker: &mut Broker, timestamp: Timestamp, now: Timestamp) {
    broker.disk.set_time(now);
    let mut bytes = plain(&[timestamp.0]);
    let checked = check_produced(&mut bytes, 9, &ProduceRules::default(), now).unwrap();
    broker.log.append(checked, LeaderEpoch(0), now).unwrap();
}

#[test]
fn retention_counts_an_implausible_timestamp_from_the_time_of_the_write() {
    for (timestamp, retained_days) in [(MICROSECONDS, 7), (WRITE_TIME + 30 * DAY, 37)] {
        let mut broker = Broker::new(LogConfig::default());
        append_at(&mut broker, timestamp, WRITE_TIME);
        let mut log = broker.restart(Stop::Clean).log;
        for (days, expected) in [(retained_days, 0), (retained_days + 1, 1)] {
            log.maintain(Offset(1), WRITE_TIME + days * DAY).unwrap().run().unwrap();
            assert_eq!(log.start_offset(), Offset(expected), "{timestamp:?} after {days} days");
        }
    }
}

/// The record in microseconds is the first of the active segment, at offset 12.
fn create_log_with_microseconds(config: LogConfig) -> Broker {
    let mut broker = Broker::new(LogConfig { segment_bytes: 1000, ..config });
    (0..12).for_each(|_| append_at(&mut broker, WRITE_TIME, WRITE_TIME));
    append_at(&mut broker, MICROSECONDS, WRITE_TIME);
    broker
}

#[test]
fn a_segment_that_starts_with_an_implausible_timestamp_rolls_by_age() {
    let mut broker = create_log_with_microseconds(LogConfig::default());
    for (days, segment_count) in [(6, 2), (8, 3)] {
        append_at(&mut broker, WRITE_TIME + days * DAY, WRITE_TIME + days * DAY);
        assert_eq!(broker.log.segment_times().unwrap().len(), segment_count);
    }
}

#[test]
fn compaction_lags_elapse_despite_an_implausible_timestamp() {
    let (min_compaction_lag, max_compaction_lag) = (DAY, Some(2 * DAY));
    let config = LogConfig {
        compacts: true,
        min_compaction_lag,
        max_compaction_lag,
        ..LogConfig::default()
    };
    let mut log = create_log_with_microseconds(config).log;
    log.compaction_due(Offset(13), WRITE_TIME + 3 * DAY).unwrap();
    assert_eq!(log.segment_times().unwrap().len(), 3);
    log.raise_start(Offset(12));
    log.set_config(LogConfig { deletes: false, ..(**log.config()).clone() }.into());
    log.maintain(Offset(13), WRITE_TIME).unwrap().run().unwrap();
    sync(&mut log).unwrap();
    assert_eq!(log.compaction_due(Offset(13), WRITE_TIME + 3 * DAY).unwrap(), Some(1.0));
}

#[test]
fn snapshots_stay_in_proportion_to_the_log_and_keep_every_producer() {
    let config = LogConfig { segment_bytes: 100, ..LogConfig::default() };
    for stop in STOPS {
        let mut broker = Broker::new(config.clone());
        for id in 0..300 {
            broker.put(batch(idempotent(id, 0, 0), &[NOW.0])).unwrap();
        }
        let mut broker = broker.restart(stop);
        let snapshots =
            broker.disk.names("t-0").into_iter().filter(|name| name.ends_with(".snapshot"));
        let snapshot_bytes: usize = snapshots.map(|name| broker.disk.get(&name).len()).sum();
        assert!(snapshot_bytes as u64 <= 3 * broker.log.size_bytes(), "{snapshot_bytes}");

        broker.log.set_config(LogConfig { retention_bytes: Some(1000), ..config.clone() }.into());
        broker.log.maintain(Offset(300), NOW).unwrap().run().unwrap();
        assert_eq!(broker.log.start_offset(), Offset(287));
        broker.log.truncate_to(Offset(290), NOW).unwrap().run().unwrap();
        assert_eq!(broker.restart(stop).log.producers().count(), 290);
    }
}

#[test]
fn a_deleted_replica_keeps_its_deadline_across_a_restart() {
    let broker = Broker::new(small_segments());
    let mut job = broker.dir.delete_after(broker.log, NOW + DAY).unwrap();
    assert_eq!((job.take_delayed_jobs(NOW)[0].0, job.is_empty()), (DAY, true));
    drop(broker.dir);
    let dir = open(&broker.disk).unwrap();
    let mut leftovers = dir.load(None, &|_| small_segments().into(), NOW).unwrap().leftovers;
    let (delay, job) = leftovers.take_delayed_jobs(NOW + DAY / 4).remove(0);
    let has_directory = || broker.disk.names("").iter().any(|name| name.ends_with("-delete"));
    leftovers.run().unwrap();
    assert_eq!((delay, has_directory()), (DAY * 3 / 4, true));
    job.run().unwrap();
    assert!(!has_directory());
}

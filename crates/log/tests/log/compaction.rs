//! What compaction keeps, and when it runs.

use std::time::Duration;

use zooka_log::*;
use zooka_records::*;
use zooka_types::*;

use crate::broker::*;

pub const ROOMY: KeyBudget = KeyBudget { bytes: 1 << 20, load_factor: 0.9, seed: 0 };
const SECOND: Duration = Duration::from_secs(1);

/// Each batch gets a segment of its own, and a pass joins none.
pub fn compacted() -> LogConfig {
    LogConfig {
        compacts: true,
        deletes: false,
        delete_retention: SECOND,
        index_bytes: 12,
        index_interval_bytes: 0,
        ..small_segments()
    }
}

/// `k=v` is a record, and `k` a tombstone.
pub fn keyed(mut builder: BatchBuilder, records: &str) -> Vec<u8> {
    for record in records.split(' ') {
        let mut parts = record.split('=').map(str::as_bytes);
        builder.push(NOW, parts.next(), parts.next());
    }
    builder.finish()
}

fn records(records: &str) -> Vec<u8> {
    keyed(BatchBuilder::new(Compression::Lz4), records)
}

/// Swaps each segment in, after it has done something else to the log.
pub struct Host<'a, F>(pub &'a mut Log, pub F);

impl<F: FnMut(&mut Log) -> Result<(), StorageError>> CompactionHost for Host<'_, F> {
    fn pace(&mut self, _bytes: usize) {}

    fn swap_in(&mut self, cleaned: Cleaned) -> Result<(), StorageError> {
        self.1(self.0)?;
        self.0.swap_in(cleaned)?.run()
    }
}

pub fn stable(log: &mut Log) -> Offset {
    let end = log.end_offset();
    log.first_unstable_offset(end).unwrap_or(end)
}

pub fn compact_with(log: &mut Log, budget: KeyBudget, now: Timestamp) {
    sync(log).unwrap();
    let stable = stable(log);
    let pass = log.compaction(stable, now).unwrap().unwrap();
    let done = pass.run(budget, &mut Host(log, |_: &mut Log| Ok(()))).unwrap();
    log.compacted(done.unwrap());
}

pub fn compact(broker: &mut Broker, now: Timestamp) -> String {
    compact_with(&mut broker.log, ROOMY, now);
    shown(&mut broker.log)
}

fn is_due(broker: &mut Broker, now: Timestamp) -> bool {
    sync(&mut broker.log).unwrap();
    broker.log.compaction_due(broker.log.end_offset(), now).unwrap().is_some()
}

/// Each batch in brackets, with the offset of each record.
fn shown(log: &mut Log) -> String {
    let show = |bytes: Vec<u8>| {
        let (batch, mut scratch) = (Batch::first(&bytes).unwrap().unwrap(), Vec::new());
        batch.verify().unwrap();
        let records = batch.records(&mut scratch).unwrap().map(Result::unwrap).map(|record| {
            assert_eq!(record.timestamp, NOW);
            let parts = Vec::from_iter(record.key.into_iter().chain(record.value)).join(&b'=');
            let text = if batch.header.is_control() {
                "marker".into()
            } else {
                String::from_utf8(parts).unwrap()
            };
            format!("{}:{text}", record.offset)
        });
        format!("[{}]", Vec::from_iter(records).join(" "))
    };
    read_all(log).into_iter().map(show).collect()
}

fn holding(config: LogConfig, batches: impl IntoIterator<Item = Vec<u8>>) -> Broker {
    let mut broker = Broker::new(config);
    for batch in batches {
        broker.put(batch).unwrap();
    }
    broker
}

#[test]
fn the_newest_value_stays_and_a_tombstone_waits_for_its_horizon() {
    let mut broker = holding(compacted(), ["a=1 b=1 c=1", "a=2", "b a=3", "c=2"].map(records));
    assert!(is_due(&mut broker, NOW));
    assert_eq!(compact(&mut broker, NOW), "[2:c=1][4:b 5:a=3][6:c=2]");
    assert!(!is_due(&mut broker, NOW + SECOND / 2) && is_due(&mut broker, NOW + SECOND));
    let mut broker = broker.restart(Stop::Clean);
    assert_eq!(broker.disk.get("cleaner-offset-checkpoint"), b"0\n1\nt 0 6\n");
    assert_eq!(compact(&mut broker, NOW + SECOND / 2), "[2:c=1][4:b 5:a=3][6:c=2]");
    assert_eq!(compact(&mut broker, NOW + SECOND), "[2:c=1][5:a=3][6:c=2]");
    assert!(!is_due(&mut broker, NOW + 100 * SECOND));
}

#[test]
fn a_producers_last_batch_stays_even_when_it_is_empty() {
    let sent = [keyed(idempotent(1, 0, 0), "k=1"), keyed(idempotent(1, 0, 1), "k=2 k=3")];
    let mut broker = holding(compacted(), sent.into_iter().chain(["k=4", "z=0"].map(records)));
    assert_eq!(compact(&mut broker, NOW), "[][3:k=4][4:z=0]");
    let mut follower = Broker::new(compacted());
    follower
        .log
        .append_as_follower(&read_all(&mut broker.log).concat(), LeaderEpoch(0), NOW)
        .unwrap();
    assert_eq!(Vec::from_iter(follower.log.producers()), Vec::from_iter(broker.log.producers()));
}

#[test]
fn aborted_records_go_and_then_their_markers_and_an_open_transaction_is_a_bound() {
    let txn = |id, sequence, records| keyed(idempotent(id, 0, sequence).transactional(), records);
    let mut broker = holding(
        compacted(),
        [
            txn(1, 0, "a=1"),
            marker(1, 0, true, 0),
            txn(1, 1, "a=2 b=2"),
            marker(1, 0, false, 0),
            txn(2, 0, "c=1"),
            marker(2, 0, false, 0),
            txn(1, 3, "a=3"),
            records("a=4"),
            records("a=5"),
        ],
    );
    let rest = "[][6:marker][7:a=3][8:a=4][9:a=5]";
    assert_eq!(compact(&mut broker, NOW), format!("[0:a=1][1:marker][4:marker]{rest}"));
    assert_eq!(compact(&mut broker, NOW + SECOND), format!("[0:a=1][1:marker]{rest}"));
    let aborted = broker.log.aborted(Offset(0), Offset(10)).unwrap();
    assert_eq!(Vec::from_iter(aborted.iter().map(|txn| txn.marker_offset)), [Offset(6)]);
}

#[test]
fn more_keys_than_fit_take_more_passes() {
    let all =
        |value| records(&Vec::from_iter((0..50).map(|key| format!("{key}={value}"))).join(" "));
    let mut broker = holding(compacted(), [all(1), all(2), records("z=0")]);
    let mut passes = 0;
    while is_due(&mut broker, NOW) || shown(&mut broker.log).contains("=1") {
        compact_with(&mut broker.log, KeyBudget { bytes: 0, ..ROOMY }, NOW);
        passes += 1;
        assert!(passes < 10);
    }
    assert!(passes > 5);
    assert_eq!(shown(&mut broker.log).matches("=2").count(), 50);
}

#[test]
fn the_ratio_and_the_lags_say_when_a_pass_is_due() {
    let lags = LogConfig {
        min_compaction_lag: SECOND,
        max_compaction_lag: Some(9 * SECOND),
        ..compacted()
    };
    let mut broker = holding(lags, ["a=1", "b=1", "c=1", "a=2"].map(records));
    assert!(!is_due(&mut broker, NOW) && is_due(&mut broker, NOW + SECOND));
    compact(&mut broker, NOW + SECOND);
    broker.put(records("b=2")).unwrap();
    assert!(!is_due(&mut broker, NOW + 9 * SECOND) && is_due(&mut broker, NOW + 10 * SECOND));
    assert_eq!(compact(&mut broker, NOW + 10 * SECOND), "[2:c=1][3:a=2][4:b=2]");
}

#[test]
fn small_segments_are_joined_and_a_reader_keeps_its_records() {
    let config = LogConfig { compacts: true, ..small_segments() };
    let mut broker = holding(config, (0..60).map(|_| records("k=1")));
    let slice = broker.log.read(Offset(0), 500, Offset(60), true).unwrap().unwrap();
    let before = slice.read().unwrap();
    let written = broker.log.segment_times().unwrap()[0].1;
    broker.disk.set_time(NOW + SECOND);
    compact(&mut broker, NOW);
    compact(&mut broker, NOW);
    assert_eq!(
        Vec::from_iter(broker.log.segment_times().unwrap().iter().map(|each| each.1)),
        [written; 2]
    );
    assert_eq!(slice.read().unwrap(), before);
}

#[test]
fn a_pass_does_not_touch_a_new_log_of_the_same_name() {
    let mut broker = holding(compacted(), ["a=1", "a=2", "a=3"].map(records));
    sync(&mut broker.log).unwrap();
    let pass = broker.log.compaction(Offset(3), NOW).unwrap().unwrap();
    let config = broker.log.config().clone();
    broker.dir.delete(broker.log).unwrap().run().unwrap();
    let mut log = broker.dir.create(partition(), None, config, NOW).unwrap();
    append(&mut log, &mut records("a=9"), 0).unwrap();
    assert!(pass.run(ROOMY, &mut Host(&mut log, |_: &mut Log| Ok(()))).unwrap().is_none());
    assert_eq!(shown(&mut log), "[0:a=9]");
}

#[test]
fn damage_ends_a_pass_and_nothing_is_removed() {
    let mut broker = holding(
        compacted(),
        ["a=1", "b=2", "z=0"].map(|text| keyed(BatchBuilder::new(Compression::None), text)),
    );
    let mut bytes = broker.disk.get(&file(1, "log"));
    *bytes.iter_mut().rfind(|byte| **byte == b'b').unwrap() = b'a';
    broker.disk.set(&file(1, "log"), &bytes);
    sync(&mut broker.log).unwrap();
    let (pass, before) =
        (broker.log.compaction(Offset(3), NOW).unwrap().unwrap(), read_all(&mut broker.log));
    let outcome = pass.run(ROOMY, &mut Host(&mut broker.log, |_: &mut Log| Ok(())));
    assert!(outcome.is_err_and(|error| error.is_damage()));
    assert_eq!(read_all(&mut broker.log), before);
}

//! Seeded operations against a model, with kills, losses of power and a full disk at any write.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use zooka_log::*;
use zooka_records::*;
use zooka_types::*;

use crate::broker::*;

#[derive(Default)]
struct Model {
    /// By base offset.
    batches: BTreeMap<Offset, Vec<u8>>,
    /// Batches that were cut off, or whose append failed, and that a crash may bring back.
    ghosts: Vec<Vec<u8>>,
    /// Must survive a kill, and a loss of power.
    written: Offset,
    synced: Offset,
    epoch: i32,
}

pub fn next_batch(log: &Log, random: &mut StdRng) -> Vec<u8> {
    let times =
        Vec::from_iter((0..random.random_range(1..5)).map(|_| NOW.0 + random.random_range(0..900)));
    let id = random.random_range(0..4);
    let known = log.producers().find(|producer| producer.id == ProducerId(id));
    let builder = idempotent(id, 0, known.map_or(0, |producer| producer.last_sequence + 1));
    match id {
        0 => batch(BatchBuilder::new(Compression::Snappy), &times),
        1 => batch(builder, &times),
        _ if random.random_ratio(1, 3) => marker(id, 0, random.random(), 0),
        _ => batch(builder.transactional(), &times),
    }
}

fn step(
    broker: &mut Broker,
    model: &mut Model,
    job: &mut Option<SyncJob>,
    random: &mut StdRng,
) -> Result<(), StorageError> {
    let log = &mut broker.log;
    let (start, end) = (log.start_offset(), log.end_offset());
    match random.random_range(0..100) {
        0..66 => {
            let mut batch = next_batch(log, random);
            match append(log, &mut batch, model.epoch) {
                Ok(appended) => {
                    assert_eq!((appended.base_offset, appended.duplicate), (end, false))
                }
                Err(AppendError::Storage(error)) => {
                    assert_eq!(log.end_offset(), end);
                    model.ghosts.push(batch);
                    return Err(error);
                }
                Err(error) => panic!("{error}"),
            }
            model.batches.insert(end, batch);
        }
        66..70 => {
            model.epoch += 1;
            log.start_epoch(LeaderEpoch(model.epoch));
        }
        70..84 => match job.take() {
            Some(job) => log.synced(job.run())?,
            None => {
                if random.random() {
                    log.request_sync();
                }
                *job = log.sync_job(NOW);
            }
        },
        84..90 => broker.dir.checkpoint([])?,
        90..94 => {
            let target = start.max(end + -random.random_range(0..60));
            let before = (model.batches.clone(), model.synced);
            let cut =
                model.batches.extract_if(.., |_, batch| header(batch).last_offset() >= target);
            model.ghosts.extend(cut.map(|(_, batch)| batch));
            let kept = model
                .batches
                .values()
                .last()
                .map_or(Offset(0), |batch| header(batch).next_offset());
            (model.written, model.synced) = (kept, model.synced.min(kept));
            model.epoch += 1;
            let outcome = log.truncate_to(target, NOW);
            if outcome.as_ref().is_err_and(StorageError::is_full) {
                assert_eq!(log.end_offset(), end);
                (model.batches, model.synced) = before;
                model.written = end;
            }
            outcome?.run()?;
        }
        94..96 => log.raise_start(model.synced.min(start + random.random_range(0..40))),
        _ => log.maintain(model.synced, NOW)?.run()?,
    }
    model.written = broker.log.end_offset();
    model.synced = model.synced.max(broker.log.synced_offset());
    assert!(broker.log.synced_offset() <= model.written);
    Ok(())
}

/// Compares the log with the model, and then lets the model take over what a crash has decided.
fn verify(log: &mut Log, model: &mut Model, must_reach: Offset, random: &mut StdRng) {
    let (found, start, end) = (read_all(log), log.start_offset(), log.end_offset());
    assert_eq!(log.first_lost_offset(), None, "a crash is no corruption");
    assert!(end >= must_reach, "the log ends at {end}, not {must_reach}");
    let mut next = found.first().map_or(end, |batch| header(batch).base_offset);
    assert!(next <= start);
    for batch in &found {
        let header = header(batch);
        assert_eq!(header.base_offset, next, "a hole");
        next = header.next_offset();
        let is_current = model.batches.get(&header.base_offset) == Some(batch);
        assert!(is_current || next > must_reach && model.ghosts.contains(batch), "{header:?}");
        assert_eq!(log.epoch_at(header.last_offset()), header.leader_epoch, "{header:?}");
    }
    assert_eq!(next, end);
    let first = found.first().map_or(end, |batch| header(batch).base_offset);
    let lost = model.batches.split_off(&first);
    model.ghosts.extend(lost.into_values().filter(|batch| !found.contains(batch)));
    model.batches.extend(found.into_iter().map(|batch| (header(&batch).base_offset, batch)));
    (model.written, model.synced) = (end, model.synced.min(end));

    let (mut open, mut aborts, mut times) = (BTreeMap::new(), Vec::new(), Vec::new());
    let mut last_sequences = BTreeMap::new();
    for batch in model.batches.values().map(|bytes| Batch::first(bytes).unwrap().unwrap()) {
        let (header, mut scratch) = (batch.header, Vec::new());
        let records = batch.records(&mut scratch).unwrap().map(Result::unwrap);
        times.extend(records.map(|record| (record.offset, record.timestamp)));
        let Some(producer) = header.producer else { continue };
        if let Some(marker) = batch.marker().unwrap() {
            let first = open.remove(&producer.id).filter(|_| !marker.commit);
            aborts.extend(first.map(|first| (first, header.base_offset)));
        } else {
            last_sequences.insert(producer.id, producer.base_sequence + header.count - 1);
            if header.is_transactional() {
                open.entry(producer.id).or_insert(header.base_offset);
            }
        }
    }
    let writers = log.producers().filter(|producer| producer.last_sequence >= 0);
    assert_eq!(BTreeMap::from_iter(writers.map(|p| (p.id, p.last_sequence))), last_sequences);
    assert_eq!(log.first_unstable_offset(end), open.values().min().map(|first| start.max(*first)));

    let from = Offset(random.random_range(start.0..=end.0));
    let below = Offset(random.random_range(from.0..=end.0));
    aborts.retain(|(first, marker)| *marker >= from && *first < below);
    let listed = log.aborted(from, below).unwrap().into_iter();
    assert_eq!(Vec::from_iter(listed.map(|txn| (txn.first_offset, txn.marker_offset))), aborts);

    for _ in 0..3 {
        let wanted = Timestamp(NOW.0 + random.random_range(800..910));
        let expected = times.iter().find(|(offset, time)| *offset >= start && *time >= wanted);
        let found = log.offset_for_timestamp(wanted).unwrap();
        assert_eq!(found.map(|found| (found.offset, found.timestamp)), expected.copied());
    }
}

fn run(seed: u64) {
    let random = &mut StdRng::seed_from_u64(seed);
    let segment_bytes = random.random_range(400..4000);
    let mut broker = Broker::new(LogConfig { segment_bytes, ..small_segments() });
    let model = &mut Model::default();
    for _ in 0..6 {
        let (disk, mut job) = (broker.disk.clone(), None);
        if random.random() {
            disk.fail_after(Some(random.random_range(0..150)));
        }
        let mut failed = false;
        for _ in 0..random.random_range(0..120) {
            if random.random_ratio(1, 25) {
                disk.set_capacity(Some(u64::MAX));
                let used = u64::MAX - broker.dir.space().unwrap().usable_bytes;
                disk.set_capacity(
                    random.random_ratio(1, 3).then_some(used + random.random_range(0..200)),
                );
            }
            failed =
                step(&mut broker, model, &mut job, random).is_err_and(|error| !error.is_full());
            if failed {
                break;
            }
        }
        if !failed && random.random_ratio(1, 3) && broker.close().is_ok() {
            model.synced = broker.log.end_offset();
        }
        let mut stopped = broker.stop(Stop::Kill);
        let mut must_reach = model.written;
        disk.set_capacity(None);
        // Recovery itself is interrupted too.
        broker = loop {
            if random.random() {
                stopped.lose_power(random.random());
                must_reach = model.synced;
            }
            disk.fail_after(random.random_ratio(1, 3).then(|| random.random_range(0..20)));
            match stopped.start() {
                Ok(broker) => break broker,
                Err(error) => assert!(error.to_string().contains("disk has failed"), "{error}"),
            }
        };
        disk.fail_after(None);
        model.epoch += 1;
        verify(&mut broker.log, model, must_reach, random);
    }
}

/// `ZOOKA_SEEDS=5000..9000` runs other seeds.
#[test]
fn nothing_promised_is_lost_and_nothing_is_invented() {
    for_seeds("0..300", run);
}

pub fn for_seeds(default: &str, run: fn(u64)) {
    let seeds = std::env::var("ZOOKA_SEEDS").unwrap_or(default.to_owned());
    let (first, end) = seeds.split_once("..").unwrap();
    let fails = |seed: &u64| std::panic::catch_unwind(|| run(*seed)).is_err();
    let failed = (first.parse().unwrap()..end.parse().unwrap()).filter(fails).take(8);
    assert_eq!(Vec::from_iter(failed), [], "these seeds failed");
}

#[test]
fn damage_to_any_file_gives_an_error_or_a_log_but_no_panic() {
    let mut started = 0;
    for seed in 0..400 {
        let random = &mut StdRng::seed_from_u64(seed);
        let (mut broker, mut model) = (Broker::new(small_segments()), Model::default());
        for _ in 0..50 {
            step(&mut broker, &mut model, &mut None, random).unwrap();
        }
        broker.dir.write_meta(&Meta { broker_id: Some(BrokerId(1)), cluster_id: None }).unwrap();
        let stopped = broker.stop(STOPS[seed as usize % 2]);
        let mut names = [stopped.disk.names(""), stopped.disk.names("t-0")].concat();
        names.retain(|name| name != "t-0");
        for _ in 0..3 {
            let name = &names[random.random_range(0..names.len())];
            let mut bytes = stopped.disk.get(name);
            let at = random.random_range(0..=bytes.len());
            match bytes.get_mut(at) {
                Some(byte) if random.random_ratio(3, 4) => *byte = random.random(),
                _ => bytes.truncate(at / 2),
            }
            stopped.disk.set(name, &bytes);
        }
        let Ok(Broker { mut log, .. }) = stopped.start() else { continue };
        started += 1;
        for offset in (0..120).step_by(7).map(Offset) {
            if let Ok(Some(slice)) = log.read(offset, 300, offset + 9, true) {
                assert_eq!(slice.read().unwrap().len(), slice.len());
            }
            let _ = (
                log.offset_for_timestamp(Timestamp(NOW.0 + offset.0)),
                log.aborted(offset, offset + 9),
            );
        }
        let _ = (log.max_timestamp(), log.truncate_to(Offset(30), NOW));
    }
    assert!((100..400).contains(&started), "{started}");
}

#[test]
fn rare_interleavings_of_truncation_with_a_crash() {
    [615, 884, 1245, 1500, 1711, 3520, 3697, 3742].into_iter().for_each(run);
}

//! Seeded compaction with kills, losses of power, a full disk and truncations at any point. Whatever
//! happens, a `read_committed` consumer must build the same table from the log as from all that was sent.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use zooka_log::*;
use zooka_records::*;
use zooka_types::*;

use crate::broker::*;
use crate::compaction::{Host, ROOMY, keyed, stable};

type Table = BTreeMap<Vec<u8>, (Offset, Vec<u8>)>;

/// Reads as a consumer does, with the first offset of each aborted transaction and its producer.
fn table(batches: &[Vec<u8>], mut aborted: BTreeMap<Offset, ProducerId>, below: Offset) -> Table {
    let (mut table, mut hidden, mut scratch) = (Table::new(), BTreeSet::new(), Vec::new());
    for batch in batches.iter().map(|bytes| Batch::first(bytes).unwrap().unwrap()) {
        let (header, producer) = (batch.header, batch.header.producer.map(|sent| sent.id));
        batch.verify().unwrap();
        hidden.extend(
            aborted.extract_if(..=header.last_offset(), |_, _| true).map(|(_, id)| Some(id)),
        );
        if batch.marker().unwrap().is_some_and(|marker| !marker.commit) {
            hidden.remove(&producer);
        }
        if header.is_control() || hidden.contains(&producer) || header.base_offset >= below {
            continue;
        }
        for record in batch.records(&mut scratch).unwrap().map(Result::unwrap) {
            let key = record.key.unwrap().to_vec();
            match record.value {
                Some(value) => table.insert(key, (record.offset, value.to_vec())),
                None => table.remove(&key),
            };
        }
    }
    table
}

fn verify(log: &mut Log, sent: &[Vec<u8>]) {
    let (mut open, mut aborted, mut sequences) =
        (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    for batch in sent.iter().map(|bytes| Batch::first(bytes).unwrap().unwrap()) {
        let Some(producer) = batch.header.producer else { continue };
        if let Some(marker) = batch.marker().unwrap() {
            aborted.extend(
                open.remove(&producer.id).filter(|_| !marker.commit).map(|at| (at, producer.id)),
            );
            continue;
        }
        sequences.insert(producer.id, producer.base_sequence + batch.header.count - 1);
        if batch.header.is_transactional() {
            open.entry(producer.id).or_insert(batch.header.base_offset);
        }
    }
    let (end, below) = (log.end_offset(), stable(log));
    assert_eq!(end, sent.last().map_or(Offset(0), |last| header(last).next_offset()));
    assert_eq!(below, open.into_values().min().unwrap_or(end));
    let writers = log.producers().filter(|producer| producer.last_sequence >= 0);
    assert_eq!(BTreeMap::from_iter(writers.map(|each| (each.id, each.last_sequence))), sequences);
    let listed = log.aborted(Offset(0), end).unwrap();
    let listed = listed.iter().map(|txn| (txn.first_offset, txn.producer_id)).collect();
    let found = read_all(log);
    assert!(found.is_sorted_by(|a, b| header(a).last_offset() < header(b).base_offset));
    assert_eq!(table(&found, listed, below), table(sent, aborted, below));
}

fn send(log: &mut Log, sent: &mut Vec<Vec<u8>>, random: &mut StdRng) {
    let id = random.random_range(0..4);
    let known = log.producers().find(|producer| producer.id == ProducerId(id));
    let builder = idempotent(id, 0, known.map_or(0, |producer| producer.last_sequence + 1));
    let records = (0..random.random_range(1..5)).map(|_| {
        format!(
            "{}{}",
            random.random_range(0..25),
            if random.random_ratio(1, 4) { "" } else { "=v" }
        )
    });
    let records = Vec::from_iter(records).join(" ");
    let mut batch = match id {
        0 => keyed(BatchBuilder::new(Compression::Snappy), &records),
        1 => keyed(builder, &records),
        _ if random.random() => marker(id, 0, random.random(), 0),
        _ => keyed(builder.transactional(), &records),
    };
    append(log, &mut batch, 0).unwrap();
    sent.push(batch);
}

fn run(seed: u64) {
    let random = &mut StdRng::seed_from_u64(seed);
    let mut broker = Broker::new(LogConfig {
        compacts: true,
        segment_bytes: random.random_range(300..1200),
        delete_retention: Duration::from_millis(random.random_range(0..3)),
        ..small_segments()
    });
    let mut sent = Vec::new();
    for round in 0..10 {
        let log = &mut broker.log;
        (0..random.random_range(0..20)).for_each(|_| send(log, &mut sent, random));
        log.request_sync();
        sync(log).unwrap();
        let (below, disk) = (stable(log), broker.disk.clone());
        let Some(pass) = log.compaction(below, Timestamp(NOW.0 + round)).unwrap() else { continue };

        // Only records that no consumer can have seen are ever truncated.
        let mut truncates = random.random_ratio(1, 6) && below == log.end_offset();
        if truncates {
            send(log, &mut Vec::new(), random);
        } else if random.random_ratio(2, 3) {
            disk.fail_after(Some(random.random_range(0..90)));
        } else if random.random() {
            disk.set_capacity(Some(u64::MAX));
            let used = u64::MAX - broker.dir.space().unwrap().usable_bytes;
            disk.set_capacity(Some(used + random.random_range(0..300)));
        }
        let must_truncate = truncates;
        let meddle = |log: &mut Log| match std::mem::take(&mut truncates) {
            true => log.truncate_to(below, NOW)?.run(),
            false => Ok(()),
        };
        let budget = KeyBudget { bytes: if random.random() { 0 } else { 1 << 12 }, ..ROOMY };
        let outcome = pass.run(budget, &mut Host(log, meddle));
        let failed = outcome.as_ref().is_err_and(|error| !error.is_full());
        if let Ok(Some(done)) = outcome {
            log.compacted(done);
        }
        if must_truncate {
            log.truncate_to(below, NOW).unwrap().run().unwrap();
            disk.sync_tree(&path("")).unwrap();
        }
        disk.set_capacity(None);
        if failed || random.random_ratio(1, 3) {
            let mut stopped = broker.stop(Stop::Kill);
            broker = loop {
                if random.random() {
                    stopped.lose_power(random.random());
                }
                disk.fail_after(random.random_ratio(1, 3).then(|| random.random_range(0..20)));
                match stopped.start() {
                    Ok(broker) => break broker,
                    Err(error) => assert!(error.to_string().contains("disk has failed"), "{error}"),
                }
            };
        }
        disk.fail_after(None);
        let is_litter = |name: &String| name.ends_with(".cleaned") || name.ends_with(".swap");
        assert!(!disk.names("t-0").iter().any(is_litter));
        verify(&mut broker.log, &sent);
    }
}

#[test]
fn compaction_loses_no_key_and_brings_none_back() {
    crate::crashes::for_seeds("0..60", run);
}

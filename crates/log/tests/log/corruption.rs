//! Corrupt batches and missing segments: detection, quarantine, and what stays readable.

use zooka_log::*;
use zooka_records::*;
use zooka_types::*;

use crate::broker::*;

const BATCH_BYTES: usize = 79;

pub fn flip_bit(disk: &MemoryDisk, name: &str, index: usize, bit: usize) {
    let mut bytes = disk.get(name);
    bytes[index] ^= 1 << bit;
    disk.set(name, &bytes);
    disk.sync_tree(&path("")).unwrap();
}

pub fn read_offsets(log: &mut Log) -> Vec<i64> {
    let headers = read_all(log).into_iter().map(|batch| header(&batch));
    headers.filter(|header| header.count > 0).map(|header| header.base_offset.0).collect()
}

fn read_quarantine_files(disk: &MemoryDisk) -> Vec<Vec<u8>> {
    let names = disk.names("t-0").into_iter().filter(|name| name.ends_with(".quarantine"));
    names.map(|name| disk.get(&name)).collect()
}

/// Twelve batches fill a segment.
pub fn create_synced_log(batch_count: i64) -> Broker {
    let mut broker = Broker::new(small_segments());
    broker.fill(batch_count);
    broker.log.request_sync();
    sync(&mut broker.log).unwrap();
    broker.dir.checkpoint([]).unwrap();
    broker
}

pub fn remove_segment(disk: &MemoryDisk, base: i64) {
    let prefix = file(base, "");
    for name in disk.names("t-0").into_iter().filter(|name| name.starts_with(&prefix)) {
        disk.remove_file(&path(&name)).unwrap();
    }
}

fn list_offsets_except(end: i64, excluded: i64) -> Vec<i64> {
    (0..end).filter(|offset| *offset != excluded).collect()
}

#[test]
fn any_flipped_bit_costs_one_batch_and_no_offset_is_assigned_twice() {
    for corrupt in [2, 9] {
        for (index, bit) in (0..BATCH_BYTES).flat_map(|index| (0..8).map(move |bit| (index, bit))) {
            let stopped = create_synced_log(10).stop(Stop::PowerLoss(1));
            flip_bit(&stopped.disk, &file(0, "log"), corrupt * BATCH_BYTES + index, bit);
            let corrupt_bytes =
                stopped.disk.get(&file(0, "log"))[corrupt * BATCH_BYTES..][..BATCH_BYTES].to_vec();
            let mut broker = stopped.start().unwrap();
            let context = format!("batch {corrupt}, byte {index}, bit {bit}");
            if corrupt == 9 && (12..16).contains(&index) {
                // The last batch may have any leader epoch, and its records are intact.
                assert_eq!(read_offsets(&mut broker.log), Vec::from_iter(0..10), "{context}");
                continue;
            }
            let expected = list_offsets_except(10, corrupt as i64);
            assert_eq!(read_offsets(&mut broker.log), expected, "{context}");
            assert_eq!(broker.log.first_lost_offset(), Some(Offset(corrupt as i64)), "{context}");
            assert_eq!(read_quarantine_files(&broker.disk), [corrupt_bytes], "{context}");
            assert!(broker.has_lost_records, "{context}");
            assert_eq!(broker.put(plain(&[NOW.0])), Ok(10), "{context}");
        }
    }
}

#[test]
fn a_loss_survives_restarts_until_it_is_accepted_or_truncated() {
    for (stop, corrupt) in STOPS.into_iter().flat_map(|stop| [(stop, 2), (stop, 9)]) {
        let restart_with_loss = || {
            let stopped = create_synced_log(10).stop(Stop::Kill);
            flip_bit(&stopped.disk, &file(0, "log"), corrupt as usize * BATCH_BYTES + 70, 0);
            let mut broker = stopped.start().unwrap();
            broker.fill(20);
            broker.restart(stop)
        };
        let mut broker = restart_with_loss();
        assert_eq!(
            (broker.log.first_lost_offset(), broker.has_lost_records),
            (Some(Offset(corrupt)), true)
        );
        broker.log.accept_loss().unwrap();
        let mut broker = broker.restart(stop);
        assert_eq!((broker.log.first_lost_offset(), broker.has_lost_records), (None, false));
        assert_eq!(
            Vec::from_iter(broker.log.lost_offsets()),
            [Offset(corrupt)..Offset(corrupt + 1)]
        );
        assert_eq!(read_offsets(&mut broker.log), list_offsets_except(30, corrupt));
        assert_eq!(read_quarantine_files(&broker.disk).len(), 1);

        let mut broker = restart_with_loss();
        broker.log.truncate_to(Offset(corrupt), NOW).unwrap().run().unwrap();
        broker.fill(5);
        let mut broker = broker.restart(stop);
        assert_eq!((broker.log.lost_offsets().count(), broker.has_lost_records), (0, false));
        assert_eq!(read_offsets(&mut broker.log), Vec::from_iter(0..corrupt + 5));
    }
}

#[test]
fn a_batch_inside_a_record_value_is_not_served() {
    let mut embedded = plain(&[7]);
    embedded[7] = 2;
    // One bit of the length field, and then the whole header.
    for corrupt_bytes in [11..12, 0..HEADER_BYTES] {
        let mut broker = Broker::new(small_segments());
        broker.fill(1);
        let mut builder = BatchBuilder::new(Compression::None);
        builder.push(NOW, None, Some(&embedded));
        broker.put(builder.finish()).unwrap();
        broker.fill(2);
        let mut expected = read_all(&mut broker.log);
        expected.remove(1);
        let stopped = broker.stop(Stop::Kill);
        corrupt_bytes
            .for_each(|index| flip_bit(&stopped.disk, &file(0, "log"), BATCH_BYTES + index, 6));
        assert_eq!(read_all(&mut stopped.start().unwrap().log), expected);
    }
}

#[test]
fn unsynced_batches_after_a_lost_sector_are_quarantined_and_not_served() {
    let mut broker = Broker::new(LogConfig::default());
    broker.fill(30);
    let mut stopped = broker.stop(Stop::Kill);
    let mut bytes = stopped.disk.get(&file(0, "log"));
    bytes[512..1024].fill(0);
    stopped.disk.set(&file(0, "log"), &bytes);
    stopped.disk.sync_tree(&path("")).unwrap();
    stopped.lose_power(0);
    let broker = stopped.start().unwrap();
    assert_eq!((broker.log.end_offset(), broker.log.first_lost_offset()), (Offset(6), None));
    assert_eq!(read_quarantine_files(&broker.disk), [&bytes[6 * BATCH_BYTES..]]);
    assert!(broker.has_lost_records);
}

#[test]
fn a_full_disk_does_not_stop_recovery() {
    let stopped = create_synced_log(10).stop(Stop::PowerLoss(1));
    flip_bit(&stopped.disk, &file(0, "log"), 2 * BATCH_BYTES + 70, 0);
    stopped.disk.set_capacity(Some(0));
    let mut broker = stopped.start().unwrap();
    assert_eq!(read_offsets(&mut broker.log), list_offsets_except(10, 2));
    assert_eq!(broker.log.first_lost_offset(), Some(Offset(2)));
}

#[test]
fn a_missing_segment_is_a_loss() {
    for (stop, base) in STOPS.into_iter().flat_map(|stop| [(stop, 0), (stop, 12), (stop, 48)]) {
        let stopped = create_synced_log(52).stop(stop);
        if base == 48 && stop != Stop::Clean {
            // The recovery point is the base of the last segment, so only the one before is known.
            remove_segment(&stopped.disk, 36);
        }
        remove_segment(&stopped.disk, base);
        let expected = Offset(if base == 48 && stop != Stop::Clean { 36 } else { base });
        let mut broker = stopped.start().unwrap().restart(stop);
        assert_eq!(
            (broker.log.first_lost_offset(), broker.has_lost_records),
            (Some(expected), true),
            "{stop:?}"
        );
        broker.log.truncate_to(expected, NOW).unwrap().run().unwrap();
        let broker = broker.restart(stop);
        assert_eq!((broker.log.start_offset(), broker.log.end_offset()), (Offset(0), expected));
        assert_eq!((broker.log.first_lost_offset(), broker.has_lost_records), (None, false));
    }
}

#[test]
fn an_accepted_missing_segment_is_not_reported_again() {
    for (stop, base) in STOPS.into_iter().flat_map(|stop| [(stop, 0), (stop, 12)]) {
        let stopped = create_synced_log(52).stop(stop);
        remove_segment(&stopped.disk, base);
        let mut broker = stopped.start().unwrap();
        broker.log.accept_loss().unwrap();
        let broker = broker.restart(stop).restart(stop);
        assert_eq!((broker.log.first_lost_offset(), broker.has_lost_records), (None, false));
    }
}

#[test]
fn segments_that_retention_deleted_are_not_missing() {
    for (stop, runs_job) in STOPS.into_iter().flat_map(|stop| [(stop, true), (stop, false)]) {
        let mut broker = create_synced_log(30);
        broker.log.set_config(LogConfig { retention_bytes: Some(1000), ..small_segments() }.into());
        let job = broker.log.maintain(Offset(30), NOW).unwrap();
        if runs_job {
            job.run().unwrap();
        } else {
            drop(job);
        }
        let broker = broker.restart(stop);
        assert_eq!((broker.log.first_lost_offset(), broker.has_lost_records), (None, false));
    }
}

#[test]
fn segments_that_another_broker_deleted_are_not_missing() {
    let stopped = create_synced_log(30).stop(Stop::Clean);
    remove_segment(&stopped.disk, 0);
    stopped.disk.set(".kafka_cleanshutdown", br#"{"version":0,"brokerEpoch":-1}"#);
    let broker = stopped.start().unwrap().restart(Stop::Kill);
    assert_eq!((broker.log.start_offset(), broker.has_lost_records), (Offset(12), false));

    let stopped = broker.stop(Stop::Kill);
    remove_segment(&stopped.disk, 12);
    assert_eq!(stopped.start().unwrap().log.first_lost_offset(), Some(Offset(12)));
}

#[test]
fn quarantine_preserves_a_truncated_suffix_for_a_week() {
    let mut broker = create_synced_log(30);
    let expected = read_all(&mut broker.log)[5..].concat();
    assert_eq!(broker.log.quarantine_from(Offset(30), NOW).unwrap().len(), 0);
    assert_eq!(broker.log.quarantine_from(Offset(5), NOW).unwrap().len(), 3);
    broker.log.truncate_to(Offset(5), NOW).unwrap().run().unwrap();
    broker.fill(20);
    let mut broker = broker.restart(Stop::PowerLoss(1));
    let week = 7 * 24 * 3_600_000;
    broker.log.maintain(Offset(0), Timestamp(NOW.0 + week - 1)).unwrap().run().unwrap();
    assert_eq!(read_quarantine_files(&broker.disk).concat(), expected);
    broker.log.maintain(Offset(0), Timestamp(NOW.0 + week)).unwrap().run().unwrap();
    assert_eq!(read_quarantine_files(&broker.disk).len(), 0);
}

#[test]
fn a_corrupt_header_in_a_sealed_segment_fails_only_reads_of_its_batch() {
    for corrupt in [12, 17, 23] {
        for (index, bit) in
            (0..12).chain([16]).flat_map(|index| (0..8).map(move |bit| (index, bit)))
        {
            let stopped = create_synced_log(30).stop(Stop::Clean);
            flip_bit(&stopped.disk, &file(12, "log"), (corrupt - 12) * BATCH_BYTES + index, bit);
            let mut log = stopped.start().unwrap().log;
            for offset in (0..30).map(Offset) {
                let context = format!("batch {corrupt}, byte {index}, bit {bit}, offset {offset}");
                match log.read(offset, 1, Offset(30), true) {
                    Err(ReadError::Storage(error)) => {
                        assert!(error.is_damage() && offset.0 == corrupt as i64, "{context}");
                    }
                    slice => {
                        let batch = slice.unwrap().unwrap().read().unwrap();
                        assert_eq!(
                            (header(&batch).base_offset, batch.len()),
                            (offset, BATCH_BYTES),
                            "{context}"
                        );
                    }
                }
            }
            assert_eq!(log.first_lost_offset(), Some(Offset(corrupt as i64)));
        }
    }
}

#[test]
fn an_index_is_rebuilt_over_a_corrupt_synced_segment() {
    let stopped = create_synced_log(30).stop(Stop::Clean);
    flip_bit(&stopped.disk, &file(0, "log"), 11 * BATCH_BYTES + 70, 0);
    stopped.disk.remove_file(&path(&file(0, "index"))).unwrap();
    let mut broker = stopped.start().unwrap().restart(Stop::PowerLoss(1));
    assert_eq!(read_offsets(&mut broker.log), list_offsets_except(30, 11));
    assert_eq!(broker.log.first_lost_offset(), Some(Offset(11)));
}

#[test]
fn a_flipped_bit_in_an_abort_marker_is_repaired() {
    for (index, bit) in
        (0..marker(1, 0, false, 0).len()).flat_map(|index| [0, 6].map(|bit| (index, bit)))
    {
        let mut broker = Broker::new(small_segments());
        for (sequence, commit) in [(0, false), (1, true)] {
            broker.put(batch(idempotent(1, 0, sequence).transactional(), &[NOW.0])).unwrap();
            broker.put(marker(1, 0, commit, 0)).unwrap();
        }
        let expected = read_all(&mut broker.log);
        let stopped = broker.stop(Stop::Kill);
        flip_bit(&stopped.disk, &file(0, "log"), BATCH_BYTES + index, bit);
        let mut log = stopped.start().unwrap().log;
        assert_eq!(read_all(&mut log), expected, "byte {index}, bit {bit}");
        assert_eq!(log.aborted(Offset(0), Offset(4)).unwrap()[0].marker_offset, Offset(1));
    }
}

#[test]
fn a_search_by_timestamp_fails_only_at_a_corrupt_batch() {
    let stopped = create_synced_log(30).stop(Stop::Clean);
    flip_bit(&stopped.disk, &file(12, "log"), 5 * BATCH_BYTES + 70, 0);
    let mut log = stopped.start().unwrap().log;
    let mut search = |offset| log.offset_for_timestamp(Timestamp(NOW.0 + offset));
    assert!(search(17).unwrap_err().is_damage());
    for offset in (0..17).chain(19..30) {
        assert_eq!(search(offset).unwrap().unwrap().offset, Offset(offset));
    }
}

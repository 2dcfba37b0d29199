//! Opening, loading and closing a log directory.

use std::sync::Arc;

use zooka_log::*;
use zooka_records::build_empty_batch;
use zooka_types::*;

use crate::broker::*;

fn filled(stop: Stop) -> (Stopped, Vec<Vec<u8>>) {
    let mut broker = Broker::new(small_segments());
    broker.put(batch(idempotent(1, 0, 0).transactional(), &[NOW.0])).unwrap();
    broker.put(marker(1, 0, false, 0)).unwrap();
    broker.log.start_epoch(LeaderEpoch(3));
    broker.fill(28);
    broker.dir.checkpoint([(partition(), Offset(30))]).unwrap();
    let all = read_all(&mut broker.log);
    (broker.stop(stop), all)
}

fn contents(disk: &MemoryDisk) -> Vec<(String, Vec<u8>)> {
    disk.names("t-0").into_iter().map(|name| (name.clone(), disk.get(&name))).collect()
}

#[test]
fn real_files_are_locked_bounded_in_number_and_loaded_again() {
    let temporary = tempfile::tempdir().unwrap();
    let (root, files) = (temporary.path().join("a/b"), OpenFiles::new(8));
    let open = || LogDir::open(Arc::new(RealDisk), &root, files.clone());
    let config = Arc::new(small_segments());
    let meta = Meta { broker_id: Some(BrokerId(3)), cluster_id: Some("a:b".to_owned()) };

    let dir = open().unwrap();
    assert!(matches!(open(), Err(OpenError::Locked(_))));
    assert!(dir.load(None, &|_| config.clone(), NOW).unwrap().logs.is_empty());
    dir.write_meta(&meta).unwrap();
    let create =
        |index| dir.create(partition().topic.partition(index), Some(TOPIC_ID), config.clone(), NOW);
    let mut logs: Vec<Log> = (0..40).map(|index| create(index).unwrap()).collect();
    for _ in 0..20 {
        logs.iter_mut().for_each(|log| assert!(append(log, &mut plain(&[1]), 0).is_ok()));
    }
    assert_eq!(files.count(), 8);
    files.close_idle();
    files.close_idle();
    assert_eq!(files.count(), 0);
    assert!(logs[0].read(Offset(0), 1, Offset(1), true).unwrap().unwrap().fd().is_some());
    logs.iter_mut().try_for_each(Log::close).unwrap();
    dir.close([(partition(), Offset(5))]).unwrap();
    drop(dir);

    let dir = open().unwrap();
    assert_eq!((dir.meta(), dir.was_clean()), (Some(meta), true));
    let mut logs = dir.load(None, &|_| config.clone(), NOW).unwrap().logs;
    assert_eq!((logs.len(), logs[0].1, logs[1].1), (40, Offset(5), Offset(0)));
    for (log, _) in &mut logs {
        assert_eq!((read_all(log).len(), log.topic_id()), (20, Some(TOPIC_ID)));
    }
    assert!(dir.space().unwrap().usable_bytes > 0);
}

#[test]
fn the_marker_needs_every_log_closed() {
    let broker = Broker::new(small_segments());
    broker.dir.close([]).unwrap();
    assert!(!broker.restart(Stop::Kill).dir.was_clean());
}

#[test]
fn what_is_not_understood_stops_the_start_and_changes_nothing() {
    let snapshot = [&[0, 2][..], &crc32c::crc32c(&[0; 4]).to_be_bytes(), &[0; 4]].concat();
    for (name, bytes, reason) in [
        ("backup", None, "is not named topic-partition"),
        ("meta.properties", Some(&b"\xef\xbb\xbfversion=\xe2"[..]), "only 0 is known"),
        ("meta.properties", Some(&b"version=1\nnode.id=1\n"[..]), "KRaft"),
        ("meta.properties", Some(b"broker.id=one\n"), "not a number"),
        ("log-start-offset-checkpoint", Some(b"0\n2\nt 0 5\n"), "counts 2 entries"),
        ("zooka-boot", Some(b"version: 1\n"), "has version 1"),
        ("t-0/partition.metadata", Some(b"version: 1\n"), "has version 1"),
        ("t-0/old.log", Some(b""), "20 digits"),
        ("t-1.backup-delete", None, "is not named topic-partition"),
        ("t-0/leader-epoch-checkpoint", Some(b"1\n0\n"), "unknown version 1"),
        (&file(30, "snapshot"), Some(&snapshot), "unknown version 2"),
        ("t-0/zooka-lost-offsets", Some(b"1\n0\n"), "unknown version 1"),
    ] {
        let (stopped, _) = filled(Stop::Clean);
        stopped.disk.set(&file(99, "log.deleted"), b"");
        match bytes {
            Some(bytes) => stopped.disk.set(name, bytes),
            None => stopped.disk.create_dir(&path(name)).unwrap(),
        }
        stopped.disk.fail_after(Some(0));
        let error = stopped.start().err().unwrap().to_string();
        assert!(error.contains(name) && error.contains(reason), "{error}");
    }
}

#[test]
fn files_saved_by_an_editor_read_the_same() {
    let (stopped, _) = filled(Stop::Clean);
    stopped
        .disk
        .set("meta.properties", b"\xef\xbb\xbfbroker.id = 4 \r\n\r\n#c\r\ndirectory.id=x\r\n");
    stopped.disk.set("log-start-offset-checkpoint", b"\xef\xbb\xbf0\r\n1\r\n\r\nt  0 5 \r\n");
    let broker = stopped.start().unwrap();
    assert_eq!(broker.log.start_offset(), Offset(5));
    let meta = Meta { cluster_id: Some("c".to_owned()), ..broker.dir.meta().unwrap() };
    broker.dir.write_meta(&meta).unwrap();
    assert_eq!(
        broker.disk.get("meta.properties"),
        b"version=0\nbroker.id=4\ncluster.id=c\ndirectory.id=x\n"
    );
}

#[test]
fn lost_indexes_epochs_and_snapshots_are_rebuilt_as_they_were() {
    for lost in ["index", "timeindex", "checkpoint", "snapshot"] {
        let (stopped, _) = filled(Stop::Clean);
        let mut before = contents(&stopped.disk);
        for (name, _) in before.iter().filter(|(name, _)| name.ends_with(lost)) {
            stopped.disk.remove_file(&path(name)).unwrap();
        }
        if lost == "snapshot" {
            before.retain(|(name, _)| !name.ends_with(lost) || *name == file(30, lost));
        }
        assert_eq!(contents(&stopped.start().unwrap().stop(Stop::Clean).disk), before, "{lost}");
    }
}

#[test]
fn a_cut_tail_is_reported() {
    for stop in [Stop::Clean, Stop::Kill] {
        let (stopped, all) = filled(stop);
        let name = file(24, "log");
        stopped.disk.set(&name, &stopped.disk.get(&name)[..5 * 79 + 20]);
        let mut broker = stopped.start().unwrap();
        let mut expected = all[..29].to_vec();
        // Offset 29 is not assigned again. After a kill, the 20 bytes could have held two records.
        let last_offset = Offset(if stop == Stop::Clean { 29 } else { 30 });
        expected.push(build_empty_batch(last_offset, Some(LeaderEpoch(3))).1);
        assert_eq!(broker.disk.get(&name), expected[24..].concat());
        assert_eq!((read_all(&mut broker.log), broker.has_lost_records), (expected, true));
    }
    let (stopped, _) = filled(Stop::Kill);
    assert!(!stopped.start().unwrap().has_lost_records);
    stopped.disk.remove_tree(&path("t-0")).unwrap();
    assert!(stopped.start().unwrap().has_lost_records);
}

#[test]
fn only_a_new_boot_reads_again_what_was_saved() {
    let (mut stopped, _) = filled(Stop::Kill);
    let mut damaged = stopped.disk.get(&file(12, "log"));
    damaged[79 + 70] ^= 1;
    stopped.disk.set(&file(12, "log"), &damaged);
    assert_eq!(stopped.start().unwrap().log.first_lost_offset(), None);
    stopped.disk.sync_tree(&path("")).unwrap();
    stopped.lose_power(0);
    assert_eq!(stopped.start().unwrap().log.first_lost_offset(), Some(Offset(13)));
}

#[test]
fn kafkas_zero_filled_indexes_are_trimmed() {
    let (stopped, all) = filled(Stop::Clean);
    let before = contents(&stopped.disk);
    for name in [file(24, "index"), file(24, "timeindex")] {
        stopped.disk.set(&name, &[stopped.disk.get(&name), vec![0; 24_000]].concat());
    }
    let mut broker = stopped.start().unwrap();
    assert_eq!(read_all(&mut broker.log), all);
    assert_eq!(contents(&broker.stop(Stop::Clean).disk), before);
}

#[test]
fn a_swap_is_finished_only_if_compaction_had_finished() {
    for finished in [true, false] {
        let (stopped, all) = filled(Stop::Clean);
        let compacted = [all[5].clone(), all[20].clone()];
        stopped.disk.set(&file(0, "log.swap"), &compacted.concat());
        stopped.disk.set(&file(0, if finished { "index.swap" } else { "index.cleaned" }), b"");
        stopped.disk.set(&file(7, "log.deleted"), b"x");
        stopped.disk.set(&file(8, "index"), b"");
        let mut broker = stopped.start().unwrap();
        let expected = if finished { [&compacted, &all[24..]].concat() } else { all };
        assert_eq!(read_all(&mut broker.log), expected);
        let litter = ["swap", "cleaned", "deleted", "8.index"];
        let names = broker.disk.names("t-0");
        assert!(
            !names.iter().any(|name| litter.iter().any(|end| name.ends_with(end))),
            "{names:?}"
        );
    }
}

#[test]
fn a_new_log_inherits_nothing_from_a_deleted_one() {
    let mut broker = filled(Stop::Clean).0.start().unwrap();
    broker.log.raise_start(Offset(20));
    broker.dir.checkpoint([]).unwrap();
    drop(broker.dir.delete(broker.log).unwrap());
    broker.log = broker.dir.create(partition(), None, small_segments().into(), NOW).unwrap();
    broker.fill(3);
    let mut broker = broker.restart(Stop::PowerLoss(1));
    assert_eq!((read_all(&mut broker.log).len(), broker.has_lost_records), (3, false));
    assert!(!broker.disk.names("").iter().any(|name| name.ends_with("-delete")));

    let aside = broker.dir.set_aside(broker.log).unwrap();
    drop(broker.dir);
    assert_eq!(open(&broker.disk).unwrap().replicas(), []);
    assert!(!broker.disk.list(&aside).unwrap().is_empty());
}

#[test]
fn a_power_loss_does_not_bring_deleted_records_back() {
    for seed in 0..50 {
        let mut broker = Broker::new(small_segments());
        broker.fill(3);
        drop(broker.dir.delete(broker.log).unwrap());
        drop(broker.dir);
        broker.disk.crash(seed);
        assert_eq!(open(&broker.disk).unwrap().replicas(), [], "seed {seed}");
    }
}

#[test]
fn a_directory_of_kafkas_never_has_a_small_file_that_kafka_cannot_read() {
    for seed in 0..100 {
        let stopped = Broker::new(small_segments()).stop(Stop::Clean);
        stopped.disk.remove_tree(&path("t-0")).unwrap();
        stopped.disk.set("meta.properties", b"#\n#Mon Jan 01\nbroker.id=1\n");
        stopped.disk.sync_tree(&path("")).unwrap();
        let mut broker = stopped.start().unwrap();
        broker.fill(30);
        let disk = broker.stop(Stop::PowerLoss(seed)).disk;
        for (name, whole) in [
            ("t-0/partition.metadata", format!("version: 0\ntopic_id: {TOPIC_ID}")),
            ("t-0/leader-epoch-checkpoint", "0\n1\n0 0\n".to_owned()),
        ] {
            assert!(
                disk.info(&path(name)).is_err() || disk.get(name) == whole.as_bytes(),
                "{seed}"
            );
        }
    }
}

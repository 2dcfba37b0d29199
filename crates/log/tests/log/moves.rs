//! Moving a log to another directory while it is written, cut and trimmed, and crashing meanwhile.

use std::path::Path;
use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use zooka_log::*;
use zooka_types::*;

use crate::broker::*;
use crate::crashes::{for_seeds, next_batch};

fn open_target(disk: &Arc<MemoryDisk>) -> LogDir {
    LogDir::open(disk.clone(), Path::new("/other"), OpenFiles::new(3)).unwrap()
}

fn load(dir: &LogDir, boot: &str) -> Option<Log> {
    let loaded = dir.load(Some(boot), &|_| small_segments().into(), NOW).unwrap();
    loaded.logs.into_iter().next().map(|(log, _)| log)
}

fn change(log: &mut Log, random: &mut StdRng) {
    let (start, end) = (log.start_offset(), log.end_offset());
    match random.random_range(0..30) {
        0 => log
            .truncate_to(start.max(end + -random.random_range(0..40)), NOW)
            .unwrap()
            .run()
            .unwrap(),
        1 => {
            log.raise_start(start + random.random_range(0..40));
            log.maintain(end, NOW).unwrap().run().unwrap();
        }
        _ => {
            let mut batch = next_batch(log, random);
            append(log, &mut batch, end.0 as i32 / 20).unwrap();
        }
    }
}

fn state(log: &mut Log) -> impl PartialEq + std::fmt::Debug + use<> {
    let (start, end) = (log.start_offset(), log.end_offset());
    let producers = Vec::from_iter(
        log.producers().map(|each| (each.id, each.last_sequence, each.transaction_start)),
    );
    let late = log.offset_for_timestamp(Timestamp(NOW.0 + 880)).unwrap();
    (start, end, read_all(log), log.aborted(start, end).unwrap(), producers, late, log.topic_id())
}

fn run(seed: u64) {
    let random = &mut StdRng::seed_from_u64(seed);
    let Broker { disk, dir, mut log, .. } = Broker::new(small_segments());
    let target = open_target(&disk);
    load(&target, "0");
    (0..random.random_range(0..60)).for_each(|_| change(&mut log, random));
    let mut copy = log.begin_move(&target).unwrap();
    for _ in 0..random.random_range(0..40) {
        let piece = log.next_piece(&mut copy, 400).unwrap();
        change(&mut log, random);
        piece.into_iter().for_each(|piece| copy.copy(piece).unwrap());
    }
    log.request_sync();
    sync(&mut log).unwrap();
    dir.checkpoint([]).unwrap();
    disk.sync_tree(&path("")).unwrap();
    let mut expected = state(&mut log);

    // The danger lies in the last steps, so the failure is aimed at them.
    while let Some(piece) = log.next_piece(&mut copy, 4000).unwrap() {
        copy.copy(piece).unwrap();
    }
    disk.fail_after(Some(random.random_range(20..55)));
    if let Ok(job) = log.finish_move(&mut copy, Offset(0), NOW) {
        disk.fail_after(None);
        job.run().unwrap();
        assert!(disk.names("").iter().all(|name| !name.starts_with("t-0")));
        assert_eq!(state(&mut log), expected);
        (0..random.random_range(0..20)).for_each(|_| change(&mut log, random));
        log.request_sync();
        sync(&mut log).unwrap();
        target.checkpoint([]).unwrap();
        disk.sync_tree(target.path()).unwrap();
        expected = state(&mut log);
    }
    drop((log, copy, dir, target));
    disk.crash(random.random());

    let (source, mut target) = (open(&disk).unwrap(), open_target(&disk));
    let fate = if source.replicas().is_empty() { Fate::Adopt } else { Fate::Discard };
    target.decide_futures(|_| fate).unwrap();
    let mut logs = Vec::from_iter([&source, &target].into_iter().filter_map(|dir| load(dir, "1")));
    assert_eq!(logs.len(), 1);
    assert_eq!(state(&mut logs[0]), expected);
    assert!(disk.list(target.path()).unwrap().iter().all(|entry| !entry.name.ends_with("-future")));
}

#[test]
fn a_move_leaves_one_whole_log_wherever_it_is_interrupted() {
    for_seeds("0..60", run);
}

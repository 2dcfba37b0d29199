//! Large batches on a real disk: their room, and reading them once they are old.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use zooka_log::*;
use zooka_records::*;
use zooka_types::*;

use crate::broker::*;

const LARGE: usize = 100_000;

/// Reopened, so that none of its batches is a recent one.
fn log_of(root: &Path, sizes: &[usize]) -> (LogDir, Log) {
    let config = Arc::new(LogConfig { segment_bytes: 18_500_000, ..LogConfig::default() });
    let open = || {
        let dir = LogDir::open(Arc::new(RealDisk), root, OpenFiles::new(8)).unwrap();
        let loaded = dir.load(None, &|_| config.clone(), NOW).unwrap();
        (dir, loaded.logs)
    };
    let (dir, _) = open();
    let mut log = dir.create(partition(), None, config.clone(), NOW).unwrap();
    for size in sizes {
        let mut batch = BatchBuilder::new(Compression::None);
        batch.push(NOW, None, Some(&vec![7; *size]));
        append(&mut log, &mut batch.finish(), 0).unwrap();
    }
    log.close().unwrap();
    dir.close([]).unwrap();
    drop((log, dir));
    let (dir, mut logs) = open();
    (dir, logs.remove(0).0)
}

fn segment(root: &Path) -> File {
    File::options().write(true).open(root.join("t-0/00000000000000000000.log")).unwrap()
}

/// The whole batches in a read, and the bytes that follow them.
fn shape(log: &mut Log, offset: i64, max_bytes: usize) -> Result<(usize, usize), ReadError> {
    let bytes = log.read(Offset(offset), max_bytes, Offset(99), true)?.unwrap().read().unwrap();
    let whole: Vec<_> = batches(&bytes).map(|batch| batch.unwrap().bytes().len()).collect();
    Ok((whole.len(), bytes.len() - whole.iter().sum::<usize>()))
}

#[test]
fn a_segment_that_has_rolled_keeps_no_room_beyond_its_records() {
    let root = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (_dir, mut log) = log_of(root.path(), &[10 * LARGE; 20]);
    let first = segment(root.path()).metadata().unwrap();
    assert!(first.len() > 16 << 20 && first.len() < log.size_bytes());
    assert!(first.blocks() * 512 < first.len() + (1 << 20), "{first:?}");
    assert_eq!(shape(&mut log, 0, usize::MAX).unwrap(), (18, 0));
}

#[cfg(target_os = "linux")]
#[test]
fn a_read_of_large_batches_ends_with_a_whole_one() {
    let root = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (_dir, mut log) = log_of(root.path(), &[LARGE, LARGE, LARGE, LARGE, 10, LARGE, LARGE]);
    assert!(!log.is_open_at(Offset(0)));
    assert_eq!(shape(&mut log, 0, 3 * LARGE).unwrap(), (2, 0));
    assert!(log.is_open_at(Offset(0)));
    assert_eq!(shape(&mut log, 1, LARGE + 5000).unwrap(), (1, 0));
    assert_eq!(shape(&mut log, 5, 9 * LARGE).unwrap(), (2, 0));
    // Small batches are not worth a walk.
    assert!(matches!(shape(&mut log, 3, 2 * LARGE).unwrap(), (2, 1..)));
}

#[cfg(target_os = "linux")]
#[test]
fn a_read_goes_on_where_the_last_stopped_unless_the_log_was_cut() {
    let root = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (_dir, mut log) = log_of(root.path(), &[LARGE; 6]);
    let place = |log: &mut Log, offset| {
        let slice = log.read(Offset(offset), 3 * LARGE, Offset(99), true).unwrap().unwrap();
        assert_eq!(header(&slice.read().unwrap()).base_offset, Offset(offset));
        slice.position()..slice.position() + slice.len() as u64
    };
    assert_eq!(place(&mut log, 0).end, place(&mut log, 2).start);
    log.truncate_to(Offset(3), NOW).unwrap().run().unwrap();
    for _ in 0..300 {
        append(&mut log, &mut plain(&[NOW.0]), 0).unwrap();
    }
    assert!(!log.is_recent(Offset(4)));
    assert_eq!(place(&mut log, 3).start + plain(&[NOW.0]).len() as u64, place(&mut log, 4).start);
}

#[cfg(target_os = "linux")]
#[test]
fn a_read_succeeds_once_its_misses_are_loaded() {
    let root = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (_dir, mut log) = log_of(root.path(), &[LARGE; 5]);
    rustix::fs::fadvise(segment(root.path()), 0, None, rustix::fs::Advice::DontNeed).unwrap();
    let found = (0..9).find_map(|_| match from_page_cache(|| shape(&mut log, 3, 9 * LARGE)) {
        Ok(found) => Some(found),
        Err(miss) => (!miss.load()).then(|| shape(&mut log, 3, 9 * LARGE)),
    });
    assert_eq!(found.unwrap().unwrap(), (2, 0));
}

#[test]
fn a_fault_is_left_to_the_patient_read() {
    let root = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (_dir, mut log) = log_of(root.path(), &[LARGE; 5]);
    segment(root.path()).set_len(10).unwrap();
    assert!(!from_page_cache(|| shape(&mut log, 3, LARGE)).unwrap_err().load());
    assert!(matches!(shape(&mut log, 3, LARGE), Err(ReadError::Storage(_))));
}

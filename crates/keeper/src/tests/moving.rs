//! Import and export. `interop/` has Apache ZooKeeper judge both.

use std::path::Path;

use bytes::BufMut;
use tempfile::TempDir;
use zooka_types::Timestamp;

use super::apache_files::{create, entry, header};
use super::machine::with_session;
use crate::apache::{Loaded, load, save};
use crate::machine::{CreateMode, Machine, Op};

/// A tree at zxid 2 that holds `/a`.
fn exported() -> TempDir {
    let (dir, (mut machine, caller)) = (TempDir::new().unwrap(), with_session());
    machine.write(&caller, &Op::create("/a", None, CreateMode::Container), Timestamp(5)).unwrap();
    save(&machine, dir.path()).unwrap();
    assert_eq!(import(dir.path()).unwrap().machine.listing(), machine.listing());
    dir
}

fn import(dir: &Path) -> Result<Loaded, String> {
    load(&[dir.to_owned()], true).map_err(|error| error.to_string())
}

/// Creates `/a/<zxid>` for each.
fn log(zxids: &[i64]) -> Vec<u8> {
    let entries = zxids.iter().flat_map(|zxid| entry(*zxid, 1, &create(&format!("/a/{zxid}"))));
    header(b"ZKLG").into_iter().chain(entries).collect()
}

fn with_logs(logs: &[(i64, Vec<u8>)]) -> Result<Loaded, String> {
    let dir = exported();
    for (zxid, bytes) in logs {
        std::fs::write(dir.path().join(format!("version-2/log.{zxid:x}")), bytes).unwrap();
    }
    import(dir.path())
}

#[test]
fn logs_go_on_from_the_snapshot_and_across_epochs_but_not_across_a_gap() {
    let later = (1 << 32) + 1;
    let Loaded { machine, warnings } =
        with_logs(&[(3, log(&[3, 4])), (later, log(&[later]))]).unwrap();
    assert_eq!((machine.zxid().0, machine.node_count(), warnings.len()), (later, 8, 0));
    for missing in [6, later + 1] {
        let error = with_logs(&[(3, log(&[3, 4])), (missing, log(&[missing]))]).err().unwrap();
        assert!(error.contains(&format!("the writes between 0x4 and {missing:#x}")), "{error}");
    }
}

#[test]
fn an_unfinished_write_is_left_out_and_other_damage_is_refused() {
    let (whole, first_end) = (log(&[3, 4]), log(&[3]).len());
    for cut in first_end + 1..whole.len() {
        let mut torn = whole[..cut].to_vec();
        torn.put_bytes(0, cut % 2 * 200);
        match with_logs(&[(3, torn)]) {
            Ok(loaded) => assert_eq!(loaded.machine.zxid().0, 3),
            Err(_) => assert!(whole[..cut].iter().rfind(|byte| **byte != 0) == Some(&b'B')),
        }
    }
    for at in (16..whole.len() - 1).step_by(3) {
        let mut damaged = whole.clone();
        damaged[at] ^= 0x10;
        assert!(with_logs(&[(3, damaged)]).err().unwrap().contains("is damaged at byte"), "{at}");
    }
}

#[test]
fn a_snapshot_needs_its_logs() {
    let dir = exported();
    let file = |name| dir.path().join("version-2").join(name);
    std::fs::write(file("log.3"), log(&[])).unwrap();
    std::fs::write(file("snapshot.9"), b"ZKSN").unwrap();
    assert_eq!(import(dir.path()).unwrap().warnings.len(), 1);
    std::fs::rename(file("snapshot.2"), file("snapshot.1")).unwrap();
    assert!(import(dir.path()).err().unwrap().contains("lacks writes after 0x1"));
    std::fs::remove_file(file("log.3")).unwrap();
    assert!(import(dir.path()).err().unwrap().contains("lacks a transaction log"));
    assert!(save(&Machine::default(), dir.path()).is_err());

    let only_logs = TempDir::new().unwrap();
    std::fs::write(only_logs.path().join("log.500000001"), log(&[0x5_0000_0001])).unwrap();
    assert!(import(only_logs.path()).err().unwrap().contains("lacks a snapshot"));
}

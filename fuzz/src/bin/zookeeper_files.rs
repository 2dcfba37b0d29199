//! Apache ZooKeeper's snapshots and logs: whatever is imported can be exported, and imported again.

#![no_main]

use std::fs;
use std::path::Path;

use libfuzzer_sys::fuzz_target;
use zooka_fuzz::{plant, sized, tagged};
use zooka_keeper::apache;
use zooka_keeper::machine::Machine;

fuzz_target!(init: plant("zookeeper_files", seeds()), |input: &[u8]| {
    let [choice, bytes @ ..] = input else { return };
    let (name, content) = match choice % 4 {
        0 => ("log.1", log(bytes)),
        1 => ("log.1", bytes.to_vec()),
        2 => ("snapshot.0", sealed(bytes)),
        _ => ("snapshot.1.snappy", bytes.to_vec()),
    };
    let dir = tempfile::tempdir().unwrap();
    let files = dir.path().join("version-2");
    fs::create_dir(&files).unwrap();
    fs::write(files.join("snapshot.0"), sealed(&snapshot())).unwrap();
    fs::write(files.join(name), content).unwrap();
    if let Some(imported) = import(dir.path()) {
        let copy = tempfile::tempdir().unwrap();
        apache::save(&imported, copy.path()).unwrap();
        assert_eq!(import(copy.path()).unwrap().node_count(), imported.node_count());
    }
});

fn import(dir: &Path) -> Option<Machine> {
    apache::load(&[dir.to_owned()], false).ok().map(|loaded| loaded.machine)
}

fn header(magic: &[u8]) -> Vec<u8> {
    [magic, &[0, 0, 0, 2], &[0; 8]].concat()
}

fn checksum(bytes: &[u8]) -> [u8; 8] {
    u64::from(adler2::adler32_slice(bytes)).to_be_bytes()
}

fn sealed(snapshot: &[u8]) -> Vec<u8> {
    [snapshot, &checksum(snapshot), &sized("/")].concat()
}

/// Each transaction in `rest` is a byte for the opcode, a byte for the length, and the body.
fn log(mut rest: &[u8]) -> Vec<u8> {
    let (mut file, mut zxid) = (header(b"ZKLG"), 0i64);
    while let [opcode, length, tail @ ..] = rest
        && let Some((body, tail)) = tail.split_at_checked(usize::from(*length))
    {
        (rest, zxid) = (tail, zxid + 1);
        let opcode = i32::from(opcode.cast_signed()).to_be_bytes();
        let txn = [&[1; 12][..], &zxid.to_be_bytes(), &[1; 8], &opcode, body].concat();
        file.extend([&checksum(&txn)[..], &sized(&txn), b"B"].concat());
    }
    file
}

/// No sessions, no ACLs, and two nodes. It lacks the checksum.
fn snapshot() -> Vec<u8> {
    let node = |path| [sized(path), sized("data"), vec![0xff; 8], vec![0; 60]].concat();
    [header(b"ZKSN"), vec![0; 8], node(""), node("/a"), sized("/")].concat()
}

fn seeds() -> Vec<Vec<u8>> {
    let int = |number: i32| number.to_be_bytes().to_vec();
    let acl = [int(1), int(31), sized("world"), sized("anyone")].concat();
    let create = [sized("/a/b"), sized("data"), acl.clone(), vec![1], int(1)].concat();
    let txns = [
        (-10i8, int(4000)),
        (1, create.clone()),
        (5, [sized("/a"), sized("more"), int(1)].concat()),
        (7, [sized("/a"), acl, int(1)].concat()),
        (2, sized("/a/b")),
        (14, [int(1), int(1), sized(create)].concat()),
        (-11, Vec::new()),
    ];
    let txns =
        txns.map(|(opcode, body)| [vec![opcode as u8, body.len() as u8], body].concat()).concat();
    vec![tagged(0, &txns), tagged(1, log(&txns)), tagged(2, snapshot())]
}

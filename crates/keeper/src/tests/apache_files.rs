//! Files built here by the format's rules. `interop/` reads those that ZooKeeper itself wrote.

use std::path::Path;

use bytes::BufMut;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::apache::{LogReader, read_snapshot};
use crate::changes::{Change, SnapshotEntry, Txn};
use crate::codec::Put;
use crate::machine::{Acl, CreateMode, Perms};

pub fn header(magic: &[u8]) -> Vec<u8> {
    [magic, &[0, 0, 0, 2], &[0; 8]].concat()
}

pub fn create(path: &str) -> Vec<u8> {
    let mut body = Vec::new();
    body.put_sized(path);
    body.put_sized("data");
    body.put_acl(&[Acl::anyone(Perms::ALL)]);
    body.put_bool(true);
    body.put_i32(4);
    body
}

pub fn entry(zxid: i64, opcode: i32, body: &[u8]) -> Vec<u8> {
    let txn = [&[1; 12][..], &zxid.to_be_bytes(), &[1; 8], &opcode.to_be_bytes(), body].concat();
    let mut entry = u64::from(adler2::adler32_slice(&txn)).to_be_bytes().to_vec();
    entry.put_sized(txn);
    entry.put_u8(b'B');
    entry
}

fn log() -> Vec<u8> {
    let mut failed_multi = Vec::new();
    failed_multi.put_list([(1, create("/b")), (-1, vec![255, 255, 255, 155])], |out, part| {
        out.put_i32(part.0);
        out.put_sized(part.1);
    });
    let mut file = header(b"ZKLG");
    for (opcode, body) in [(1, create("/a")), (14, failed_multi), (-11, Vec::new())] {
        file.extend(entry(1, opcode, &body));
    }
    file.extend([0; 20]);
    file
}

fn snapshot() -> Vec<u8> {
    let mut file = header(b"ZKSN");
    file.put_i64(0); // no sessions, no ACLs
    for (path, owner) in [("", 0), ("/a", i64::MIN), ("/a/b", 7), ("/c", (-1 << 56) + 500)] {
        file.put_sized(path);
        file.put_nullable(None);
        [-1, 1, 2, 3, 4].into_iter().for_each(|long| file.put_i64(long));
        [5, 6, 7].into_iter().for_each(|int| file.put_i32(int));
        [owner, 8].into_iter().for_each(|long| file.put_i64(long));
    }
    file.put_sized("/");
    file.put_u64(adler2::adler32_slice(&file).into());
    file
}

/// The transactions, and whether they are all.
fn read_log(path: &Path, bytes: &[u8]) -> (Vec<Txn>, bool) {
    std::fs::write(path, bytes).unwrap();
    let (mut reader, mut txns) = (LogReader::open(path).unwrap(), Vec::new());
    loop {
        match reader.next_txn() {
            Ok(Some(txn)) => txns.push(txn),
            end => return (txns, end.is_ok() && reader.check_rest_is_blank().is_ok()),
        }
    }
}

fn damage(bytes: &[u8], random: &mut StdRng) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    // The id in the header means nothing.
    let at = (16 + random.random_range(0..bytes.len() - 8)) % bytes.len();
    bytes[at] ^= random.random_range(1..=255);
    bytes
}

#[test]
fn a_damaged_log_gives_only_sound_transactions_and_says_so() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let (whole, is_all) = read_log(file.path(), &log());
    let changes: Vec<_> = whole.iter().flat_map(|txn| txn.changes.clone()).collect();
    assert!(is_all);
    assert!(matches!(
        changes[..],
        [
            Change::Create { mode: CreateMode::Ephemeral, parent_creates: Some(4), .. },
            Change::Refused { code: -101, .. },
            Change::CloseSession { .. }
        ]
    ));
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..500 {
        let (txns, is_all) = read_log(file.path(), &damage(&log(), &mut random));
        assert!(whole.starts_with(&txns) && !is_all);
    }
}

#[test]
fn a_snapshot_gives_every_stat_and_any_damage_is_noticed() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let read = |bytes: &[u8]| {
        std::fs::write(file.path(), bytes).unwrap();
        read_snapshot(file.path()).unwrap()
    };
    let whole = read(&snapshot());
    assert!(whole.damage.is_none());
    let nodes = whole.entries.iter().map(|entry| match entry {
        SnapshotEntry::Node(node) => (node.mode, node.stat.num_children, node.stat.cversion),
        other => panic!("{other:?}"),
    });
    let expected = [
        (CreateMode::Persistent, 2, 10),
        (CreateMode::Container, 1, 11),
        (CreateMode::Ephemeral, 0, 12),
        (CreateMode::Ttl { ms: 500 }, 0, 12),
    ];
    assert_eq!(nodes.collect::<Vec<_>>(), expected);
    let mut random = StdRng::seed_from_u64(1);
    assert!((0..500).all(|_| read(&damage(&snapshot(), &mut random)).damage.is_some()));
    assert!((0..snapshot().len()).all(|length| read(&snapshot()[..length]).damage.is_some()));
}

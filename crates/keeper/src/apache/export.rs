//! Writes a data directory that Apache ZooKeeper starts from.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use bytes::BufMut;
use foldhash::HashMap;

use super::snapshot::{CONTAINER_OWNER, TTL_BITS, TTL_MARK};
use crate::changes::{SnapshotEntry, SnapshotNode};
use crate::codec::Put;
use crate::machine::{CreateMode, Machine};

const PIECE_BYTES: usize = 256 << 10;
/// It tells an import that no log was forgotten, and holds the snapshot's size. An empty log would
/// not do: a ZooKeeper with a `dataLogDir` refuses to start with one beside its snapshots.
const MARK_FILE: &str = "zooka-export";

/// Whether an export wrote this snapshot, and ZooKeeper has not written it anew.
pub(super) fn is_export(snapshot: &Path) -> bool {
    let mark = fs::read_to_string(snapshot.with_file_name(MARK_FILE));
    mark.is_ok_and(|mark| snapshot.metadata().is_ok_and(|file| file.len().to_string() == mark))
}

/// Gives the path of the new `version-2`, which appears whole or not at all.
pub fn save(machine: &Machine, data_dir: &Path) -> io::Result<PathBuf> {
    let (target, draft) = (data_dir.join("version-2"), data_dir.join("version-2.unfinished"));
    if target.read_dir().is_ok_and(|mut files| files.next().is_some()) {
        let cause = "it already holds ZooKeeper's data; give a new directory";
        return Err(io::Error::new(ErrorKind::AlreadyExists, cause));
    }
    if draft.exists() {
        fs::remove_dir_all(&draft)?;
    }
    fs::create_dir_all(&draft)?;
    let create = |name: String| {
        // The files hold data that ACLs protect.
        File::options().write(true).create_new(true).mode(0o600).open(draft.join(name))
    };
    let zxid = machine.zxid().0;
    let mut snapshot = create(format!("snapshot.{zxid:x}"))?;
    write_snapshot(&machine.listing(), &mut snapshot)?;
    snapshot.sync_all()?;
    let mut mark = create(MARK_FILE.to_owned())?;
    write!(mark, "{}", snapshot.metadata()?.len())?;
    mark.sync_all()?;
    File::open(&draft)?.sync_all()?;
    fs::rename(&draft, &target)?;
    File::open(data_dir)?.sync_all()?;
    Ok(target)
}

fn header(magic: &[u8; 4]) -> Vec<u8> {
    [&magic[..], &[0, 0, 0, 2], &[0; 8]].concat()
}

fn write_snapshot(entries: &[SnapshotEntry], file: &mut File) -> io::Result<()> {
    let (mut sessions, mut nodes) = (Vec::new(), Vec::new());
    let mut acl_numbers = HashMap::default();
    for entry in entries {
        match entry {
            SnapshotEntry::Session { id, timeout } => sessions.push((id, timeout)),
            SnapshotEntry::Node(node) => {
                let next_number = acl_numbers.len() as i64 + 1;
                nodes.push((node, *acl_numbers.entry(&node.acl).or_insert(next_number)));
            }
        }
    }
    let (mut out, mut checksum) = (header(b"ZKSN"), adler2::Adler32::new());
    out.put_list(sessions, |out, (id, timeout)| {
        out.put_i64(id.0);
        out.put_i32(timeout.as_millis() as i32);
    });
    let mut acls = Vec::from_iter(acl_numbers);
    acls.sort_by_key(|(_, number)| *number);
    out.put_list(acls, |out, (acl, number)| {
        out.put_i64(number);
        out.put_acl(acl);
    });
    for (node, acl_number) in nodes {
        put_node(&mut out, node, acl_number);
        if out.len() >= PIECE_BYTES {
            checksum.write_slice(&out);
            file.write_all(&out)?;
            out.clear();
        }
    }
    out.put_sized("/");
    checksum.write_slice(&out);
    out.put_u64(checksum.checksum().into());
    out.put_sized("/");
    file.write_all(&out)
}

fn put_node(out: &mut Vec<u8>, node: &SnapshotNode, acl_number: i64) {
    let stat = &node.stat;
    out.put_sized(if node.path == "/" { "" } else { &node.path });
    out.put_nullable(node.data.as_deref());
    for long in [acl_number, stat.czxid.0, stat.mzxid.0, stat.ctime.0, stat.mtime.0] {
        out.put_i64(long);
    }
    for int in [stat.version, node.creates, stat.aversion] {
        out.put_i32(int);
    }
    out.put_i64(match node.mode {
        CreateMode::Container => CONTAINER_OWNER,
        CreateMode::Ttl { ms } => (TTL_MARK << TTL_BITS).cast_signed() | ms,
        _ => stat.ephemeral_owner.map_or(0, |owner| owner.0),
    });
    out.put_i64(stat.pzxid.0);
}

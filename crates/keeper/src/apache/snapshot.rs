//! `snapshot.<zxid>`: a header, sessions, ACLs, nodes, and one Adler-32 of all that.
//!
//! ZooKeeper takes it while it serves, so it may hold some of the writes after its zxid.

use std::fs;
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use foldhash::HashMap;
use zooka_types::{SessionId, Timestamp};

use super::{HEADER_BYTES, ReadError, check_header};
use crate::changes::{Snapshot, SnapshotEntry, SnapshotNode};
use crate::codec::{Decoded, Malformed, Reader};
use crate::machine::{Acl, CreateMode, Perms, Stat, Zxid};

/// ZooKeeper holds its whole tree in its heap.
const MAX_INFLATED_BYTES: u64 = 16 << 30;
const OPEN_ACL: i64 = -1;
pub const CONTAINER_OWNER: i64 = i64::MIN;
/// The owner of a TTL node is these bits, and then the time to live.
pub const TTL_MARK: u64 = 0xff_0000;
pub const TTL_BITS: u32 = 40;

/// As in ZooKeeper, the name says whether the file is compressed.
pub fn read_snapshot(path: &Path) -> Result<Snapshot<ReadError>, ReadError> {
    let stored = fs::read(path).map_err(ReadError::disk(path))?;
    let mut inflated = Vec::new();
    // What a damaged stream gave is read, and is then found to end early.
    let bytes = match path.extension().and_then(|extension| extension.to_str()) {
        Some("gz") => {
            let stream = flate2::read::GzDecoder::new(&stored[..]);
            let _ = stream.take(MAX_INFLATED_BYTES).read_to_end(&mut inflated);
            &inflated
        }
        Some("snappy") => {
            let _ = inflate_snappy(&stored, &mut inflated);
            &inflated
        }
        _ => &stored,
    };
    let (mut entries, mut sound) = (Vec::new(), 0);
    let damage = decode(bytes, &mut entries, &mut sound).err();
    count_children(&mut entries);
    let damaged = |cause| ReadError::Damaged { path: path.to_owned(), offset: sound as u64, cause };
    Ok(Snapshot { entries, damage: damage.map(damaged) })
}

/// snappy-java's stream: a header, then blocks behind their lengths.
fn inflate_snappy(stored: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    const MAX_RATIO: usize = 32;
    let mut input = Reader(stored.get(16..).unwrap_or_default());
    while let Ok(block) = input.bytes()
        && snap::raw::decompress_len(block)? <= block.len() * MAX_RATIO
    {
        out.extend(snap::raw::Decoder::new().decompress_vec(block)?);
    }
    Ok(())
}

/// `sound` is left at the end of what could be read.
fn decode(
    bytes: &[u8],
    entries: &mut Vec<SnapshotEntry>,
    sound: &mut usize,
) -> Result<(), &'static str> {
    check_header(bytes, b"ZKSN")?;
    *sound = HEADER_BYTES;
    let input = &mut Reader(&bytes[HEADER_BYTES..]);
    let mut keep = |entry, input: &Reader| {
        entries.push(entry);
        *sound = bytes.len() - input.0.len();
    };
    let mut read_all = || {
        for _ in 0..input.i32()? {
            let (id, timeout_ms) = (SessionId(input.i64()?), input.u32()?.into());
            keep(SnapshotEntry::Session { id, timeout: Duration::from_millis(timeout_ms) }, input);
        }
        let mut acls = HashMap::from_iter(input.list(|input| Ok((input.i64()?, input.acl()?)))?);
        acls.insert(OPEN_ACL, vec![Acl::anyone(Perms::ALL)]);
        loop {
            // The root is stored with an empty path.
            let path = match input.text()? {
                "/" => return Ok((bytes.len() - input.0.len(), input.u64()?)),
                "" => "/",
                path if path.starts_with('/') => path,
                _ => return Err(Malformed),
            };
            keep(SnapshotEntry::Node(decode_node(path, input, &acls)?), input);
        }
    };
    let (end, checksum) = read_all().map_err(|_| "the rest is cut off or cannot be read")?;
    if u64::from(adler2::adler32_slice(&bytes[..end])) == checksum {
        Ok(())
    } else {
        Err("the checksum of all before it does not match, so any entry may be wrong")
    }
}

fn decode_node(
    path: &str,
    input: &mut Reader,
    acls: &HashMap<i64, Vec<Acl>>,
) -> Decoded<SnapshotNode> {
    let data = input.nullable()?.map(<[u8]>::to_vec);
    // An ACL made while the snapshot was taken is missing from it. The log then has it.
    let acl = acls.get(&input.i64()?).cloned().unwrap_or_default();
    let (czxid, mzxid) = (Zxid(input.i64()?), Zxid(input.i64()?));
    let (ctime, mtime) = (Timestamp(input.i64()?), Timestamp(input.i64()?));
    let (version, creates, aversion) = (input.i32()?, input.i32()?, input.i32()?);
    let (owner, pzxid) = (input.i64()?, Zxid(input.i64()?));
    let mode = match owner {
        0 => CreateMode::Persistent,
        CONTAINER_OWNER => CreateMode::Container,
        _ if owner.cast_unsigned() >> TTL_BITS == TTL_MARK => {
            CreateMode::Ttl { ms: owner & ((1 << TTL_BITS) - 1) }
        }
        _ => CreateMode::Ephemeral,
    };
    let stat = Stat {
        czxid,
        mzxid,
        ctime,
        mtime,
        version,
        cversion: creates.wrapping_mul(2),
        aversion,
        ephemeral_owner: (mode == CreateMode::Ephemeral).then_some(SessionId(owner)),
        data_length: data.as_ref().map_or(0, |data| data.len() as i32),
        num_children: 0,
        pzxid,
    };
    Ok(SnapshotNode { path: path.to_owned(), data, acl, mode, stat, creates })
}

/// The file stores neither the number of children nor the `cversion` that follows from it.
fn count_children(entries: &mut [SnapshotEntry]) {
    let mut counts = HashMap::<String, i32>::default();
    for entry in entries.iter_mut().rev() {
        let SnapshotEntry::Node(SnapshotNode { path, stat, .. }) = entry else { continue };
        stat.num_children = counts.remove(path).unwrap_or(0);
        stat.cversion = stat.cversion.wrapping_sub(stat.num_children);
        let parent = &path[..path.rfind('/').unwrap_or(0).max(1)];
        *counts.entry(parent.to_owned()).or_default() += 1;
    }
}

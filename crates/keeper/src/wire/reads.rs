//! The requests that one server answers alone, with nothing to log.

use bytes::BufMut;

use super::opcode::*;
use super::{next_part, put_end_of_parts, put_failed_part, put_part, put_stat};
use crate::codec::{Put, Reader};
use crate::machine::{CONFIG_PATH, Caller, Machine, WatchKind, ZkError, Zxid};

/// A small multi-read can ask for one large node very many times.
const MAX_MULTI_READ_BYTES: usize = 64 << 20;

/// Writes the reply's body. An opcode that is no read is `Unimplemented`.
pub fn answer_read(
    machine: &mut Machine,
    caller: &Caller,
    opcode: i32,
    body: &[u8],
    out: &mut Vec<u8>,
) -> Result<(), ZkError> {
    let input = &mut Reader(body);
    let session = caller.session;
    match opcode {
        PING => {}
        // A lone server is never behind.
        SYNC => out.put_sized(input.text()?),
        EXISTS => {
            let (path, watch) = (input.text()?, input.bool()?);
            if path.contains('\0') {
                return Err(ZkError::BadArguments);
            }
            put_stat(out, &machine.exists(caller, path, watch)?);
        }
        GET_DATA | GET_CHILDREN | GET_CHILDREN2 => {
            read_node(machine, caller, opcode, input.text()?, input.bool()?, out)?;
        }
        MULTI_READ => multi_read(machine, caller, input, out)?,
        GET_ACL => {
            let (acl, stat) = machine.get_acl(caller, input.text()?)?;
            out.put_acl(&acl);
            put_stat(out, &stat);
        }
        GET_ALL_CHILDREN_NUMBER => {
            out.put_i32(machine.count_descendants(caller, input.text()?)? as i32);
        }
        GET_EPHEMERALS => {
            out.put_list(machine.get_ephemerals(session, input.text()?), Put::put_sized);
        }
        WHO_AM_I => out.put_list(&caller.identities, |out, identity| {
            let user = identity.id.split(':').next().filter(|_| identity.scheme == "digest");
            out.put_sized(&identity.scheme);
            out.put_sized(user.unwrap_or(&identity.id));
        }),
        ADD_WATCH => {
            let (path, mode) = (input.text()?, input.i32()?);
            match mode {
                0 => machine.add_watch(session, path, WatchKind::Persistent),
                1 => machine.add_watch(session, path, WatchKind::Recursive),
                _ => return Err(ZkError::Marshalling),
            }
            out.put_i32(0);
        }
        CHECK_WATCHES | REMOVE_WATCHES => {
            let (path, kinds) = (input.text()?, watch_kinds(input.i32()?)?);
            let found = kinds.iter().filter(|&&kind| match opcode {
                CHECK_WATCHES => machine.has_watch(session, path, kind),
                _ => machine.remove_watch(session, path, kind),
            });
            if found.count() == 0 {
                return Err(ZkError::NoWatcher);
            }
        }
        SET_WATCHES | SET_WATCHES2 => {
            let seen = Zxid(input.i64()?);
            let lists = [
                (WatchKind::Data, true),
                (WatchKind::Data, false),
                (WatchKind::Children, true),
                (WatchKind::Persistent, true),
                (WatchKind::Recursive, true),
            ];
            for &(kind, existed) in &lists[..if opcode == SET_WATCHES { 3 } else { 5 }] {
                for path in input.list(Reader::text)? {
                    machine.restore_watch(session, path, kind, existed, seen);
                }
            }
        }
        // What is left of it once the change is made.
        RECONFIG => read_node(machine, caller, GET_DATA, CONFIG_PATH, false, out)?,
        _ => return Err(ZkError::Unimplemented),
    }
    Ok(())
}

fn read_node(
    machine: &mut Machine,
    caller: &Caller,
    opcode: i32,
    path: &str,
    watch: bool,
    out: &mut Vec<u8>,
) -> Result<(), ZkError> {
    let stat = if opcode == GET_DATA {
        let (data, stat) = machine.get_data(caller, path, watch)?;
        out.put_nullable(data);
        stat
    } else {
        let (names, stat) = machine.get_children(caller, path, watch)?;
        out.put_list(names, Put::put_sized);
        stat
    };
    if opcode != GET_CHILDREN {
        put_stat(out, &stat);
    }
    Ok(())
}

/// Each part succeeds or fails alone. Their watch flags are ignored, as in ZooKeeper.
fn multi_read(
    machine: &mut Machine,
    caller: &Caller,
    input: &mut Reader,
    out: &mut Vec<u8>,
) -> Result<(), ZkError> {
    let start = out.len();
    while let Some(opcode) = next_part(input)? {
        if !matches!(opcode, GET_DATA | GET_CHILDREN) {
            return Err(ZkError::Marshalling);
        }
        let (path, _watch) = (input.text()?, input.bool()?);
        let part_start = out.len();
        put_part(out, opcode);
        if let Err(error) = read_node(machine, caller, opcode, path, false, out) {
            out.truncate(part_start);
            put_failed_part(out, Some(error));
        }
        if out.len() - start > MAX_MULTI_READ_BYTES {
            return Err(ZkError::BadArguments);
        }
    }
    put_end_of_parts(out);
    Ok(())
}

fn watch_kinds(watcher_type: i32) -> Result<&'static [WatchKind], ZkError> {
    match watcher_type {
        1 => Ok(&[WatchKind::Children]),
        2 => Ok(&[WatchKind::Data]),
        3 => Ok(&WatchKind::ALL),
        4 => Ok(&[WatchKind::Persistent]),
        5 => Ok(&[WatchKind::Recursive]),
        _ => Err(ZkError::Marshalling),
    }
}

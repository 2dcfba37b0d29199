//! Damaged input is refused, or read as something else: it never panics, nor breaks the tree.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use zooka_types::Timestamp;

use super::client::*;
use super::machine::{pieces, with_session};
use crate::KeeperConfig;
use crate::command::{Batch, Command, Origin};
use crate::machine::Image;
use crate::server::Shared;
use crate::wire::opcode::*;
use crate::wire::{Hello, Write, answer_read};

/// Checks that `accepts` takes the original, and turns down some of its mutations.
pub fn mutate(original: &[u8], mut accepts: impl FnMut(&[u8]) -> bool) {
    assert!(accepts(original));
    let (mut random, mut refused) = (StdRng::seed_from_u64(7), 0);
    for _ in 0..1000 {
        let (mut bytes, at) = (original.to_vec(), random.random_range(0..original.len()));
        match random.random_range(0..4) {
            0 => bytes.truncate(at),
            1 => drop(bytes.remove(at)),
            2 => bytes[at] = [0, 0x7f, 0xff, b'/', b'.'][random.random_range(0..5)],
            _ => bytes[at] ^= 1 << random.random_range(0..8),
        }
        refused += usize::from(!accepts(&bytes));
    }
    assert!(refused > 0);
}

#[test]
fn requests() {
    let (mut machine, caller) = with_session();
    let parts =
        [create("/a/b", 3), set("/a", b"x", -1), with_number(CHECK, "/a", -1), delete("/a")];
    for (opcode, body) in [
        create("/a", 0),
        create_ttl("/a/t", 6, 9),
        multi(MULTI, &parts),
        multi(MULTI_READ, &[read(GET_DATA, "/a", false), read(GET_CHILDREN, "/", false)]),
        read(GET_CHILDREN2, "/a", true),
        with_number(ADD_WATCH, "/a", 1),
        request(GET_ALL_CHILDREN_NUMBER, "/a", &[]),
        set_watches(SET_WATCHES, 0, &[&["/a"], &["/b"], &["/"]]),
    ] {
        mutate(&body, |body| {
            let out = &mut Vec::new();
            if !Write::has_opcode(opcode) {
                return answer_read(&mut machine, &caller, opcode, body, out).is_ok();
            }
            let write = Write::decode(opcode, body);
            write.and_then(|write| write.apply(&mut machine, &caller, Timestamp(1), out)).is_ok()
        });
    }
    let (mut unvisited, mut reached) = (vec![String::new()], 0);
    while let Some(path) = unvisited.pop() {
        let name = if path.is_empty() { "/" } else { &path };
        let root = crate::machine::Identity::super_user();
        let caller = crate::machine::Caller { identities: vec![root], ..caller.clone() };
        let (children, _) = machine.get_children(&caller, name, false).unwrap();
        unvisited.extend(children.iter().map(|child| format!("{path}/{child}")));
        reached += 1;
    }
    assert_eq!(reached, machine.node_count());
    mutate(&hello(0, 1, 2, [3; 16]), |frame| Hello::decode(frame).is_ok());
}

#[test]
fn commands_and_images() {
    let (machine, caller) = with_session();
    mutate(&pieces(&machine.image())[0], |piece| Image::loader().load(piece).is_ok());

    let (mut commands, (opcode, body)) = (Vec::new(), create("/a", 1));
    for command in [
        Command::OpenSession { timeout: Duration::from_secs(1), password: [0; 16] },
        Command::Write { caller: Cow::Borrowed(&caller), opcode, body: &body },
        Command::Sweep,
        Command::CloseSession,
    ] {
        command.encode(Origin { session: caller.session, ticket: 0 }, &mut commands);
    }
    let shared = Shared::new(Arc::new(KeeperConfig::on_free_port("")), machine, Vec::new());
    mutate(&commands, |bytes| {
        let batch = Batch { time: Timestamp(1), commands: bytes.to_vec().into() };
        shared.hub.lock().apply(&batch).is_ok()
    });
}

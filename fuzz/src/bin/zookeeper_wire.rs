//! ZooKeeper's requests as the keeper reads them, its replies as our client does, and the messages
//! between keepers.

#![no_main]

use libfuzzer_sys::fuzz_target;
use zooka_fuzz::{plant, sized, tagged};

fuzz_target!(init: plant("zookeeper_wire", seeds()), |input: &[u8]| {
    match input {
        [0, reply @ ..] => zooka_zk::check_reply(reply),
        [1, message @ ..] => _ = zooka_keeper::check_peer_message(message),
        [_, session @ ..] => zooka_keeper::check_requests(requests(session)),
        [] => {}
    }
});

/// Each is a byte for the opcode, a byte for the length, and the body.
fn requests(mut rest: &[u8]) -> impl Iterator<Item = (i32, &[u8])> {
    std::iter::from_fn(move || {
        let [opcode, length, tail @ ..] = rest else { return None };
        let (body, tail) = tail.split_at_checked(usize::from(*length))?;
        rest = tail;
        Some((i32::from(*opcode), body))
    })
}

fn seeds() -> Vec<Vec<u8>> {
    let int = |number: i32| number.to_be_bytes().to_vec();
    let acl = [int(1), int(31), sized("world"), sized("anyone")].concat();
    let create = |path, flags| [sized(path), sized("data"), acl.clone(), int(flags)].concat();
    let part = |opcode, done| [int(opcode), vec![done], int(-1)].concat();
    let watched = [sized("/a"), vec![1]].concat();
    let paths = [int(1), sized("/a")].concat();
    let calls = [
        (1, create("/a/b", 3)),
        (15, create("/b", 1)),
        (19, create("/c", 4)),
        (21, [create("/t", 5), vec![0, 0, 0, 0, 0, 0, 0, 9]].concat()),
        (2, [sized("/a"), int(-1)].concat()),
        (5, [sized("/a"), sized("more"), int(0)].concat()),
        (7, [sized("/a"), acl.clone(), int(-1)].concat()),
        (
            14,
            [part(1, 0), create("/a/c", 0), part(2, 0), sized("/a"), int(0), part(-1, 1)].concat(),
        ),
        (22, [part(4, 0), watched.clone(), part(-1, 1)].concat()),
        (12, watched),
        (101, [vec![0; 8], paths.clone(), paths.clone(), paths].concat()),
        (106, [sized("/a"), int(1)].concat()),
    ];
    let framed = |opcode: u8, body: &[u8]| [&[opcode, body.len() as u8], body].concat();
    let first = framed(1, &create("/a", 0));
    let sessions =
        calls.map(|(opcode, body)| tagged(2, [first.clone(), framed(opcode, &body)].concat()));
    let others =
        [tagged(0, [vec![0; 16], sized("/k/a"), vec![0; 68]].concat()), tagged(1, [0; 64])];
    sessions.into_iter().chain(others).collect()
}

//! The way into the request codecs for a fuzzer, which needs no socket or disk.

use std::convert::Infallible;
use std::time::Duration;

use zooka_types::{SessionId, Timestamp};

use super::{Hello, Write, answer_read};
use crate::machine::{Caller, Image, Machine};

/// Serves each opcode and body in one session. Panics unless the tree can then be stored and read.
pub fn check_requests<'a>(requests: impl Iterator<Item = (i32, &'a [u8])>) {
    let (mut machine, caller) = (Machine::default(), Caller::new(SessionId(1)));
    machine.open_session(caller.session, Duration::from_secs(10), [1; 16]);
    for (opcode, body) in requests {
        let (out, now) = (&mut Vec::new(), Timestamp(1));
        let _ = Hello::decode(body);
        let _ = Image::loader().load(body);
        let _ = match Write::has_opcode(opcode) {
            true => Write::decode(opcode, body)
                .and_then(|write| write.apply(&mut machine, &caller, now, out)),
            false => answer_read(&mut machine, &caller, opcode, body, out),
        };
    }
    let mut loader = Image::loader();
    let Ok(()) = machine.image().encode(|piece| {
        assert!(loader.load(piece).is_ok());
        Ok::<_, Infallible>(())
    });
    assert_eq!(loader.finish().node_count(), machine.node_count());
}

//! The server's side of the ZooKeeper protocol.

pub mod fuzzing;
mod reads;
mod writes;

use std::time::Duration;

use bytes::BufMut;
use zooka_types::SessionId;

pub use reads::answer_read;
pub use writes::Write;

use crate::codec::{Decoded, Malformed, Put, Reader, sized};
use crate::machine::{Password, Stat, WatchEvent, ZkError, Zxid};

pub mod opcode {
    pub const CLOSE_SESSION: i32 = -11;
    pub const OPEN_SESSION: i32 = -10;
    pub const ERROR: i32 = -1;
    pub const CREATE: i32 = 1;
    pub const DELETE: i32 = 2;
    pub const EXISTS: i32 = 3;
    pub const GET_DATA: i32 = 4;
    pub const SET_DATA: i32 = 5;
    pub const GET_ACL: i32 = 6;
    pub const SET_ACL: i32 = 7;
    pub const GET_CHILDREN: i32 = 8;
    pub const SYNC: i32 = 9;
    pub const PING: i32 = 11;
    pub const GET_CHILDREN2: i32 = 12;
    pub const CHECK: i32 = 13;
    pub const MULTI: i32 = 14;
    pub const CREATE2: i32 = 15;
    pub const RECONFIG: i32 = 16;
    pub const CHECK_WATCHES: i32 = 17;
    pub const REMOVE_WATCHES: i32 = 18;
    pub const CREATE_CONTAINER: i32 = 19;
    pub const CREATE_TTL: i32 = 21;
    pub const MULTI_READ: i32 = 22;
    pub const AUTH: i32 = 100;
    pub const SET_WATCHES: i32 = 101;
    pub const SASL: i32 = 102;
    pub const GET_EPHEMERALS: i32 = 103;
    pub const GET_ALL_CHILDREN_NUMBER: i32 = 104;
    pub const SET_WATCHES2: i32 = 105;
    pub const ADD_WATCH: i32 = 106;
    pub const WHO_AM_I: i32 = 107;
}

const EVENT_XID: i32 = -1;
pub const PING_XID: i32 = -2;
const STATE_CONNECTED: i32 = 3;

impl From<Malformed> for ZkError {
    fn from(_: Malformed) -> ZkError {
        ZkError::Marshalling
    }
}

/// The first message of a connection.
pub struct Hello {
    pub last_zxid_seen: Zxid,
    pub timeout: Duration,
    /// The session to go on with, or `None` for a new one.
    pub session: Option<SessionId>,
    pub password: Password,
    /// Clients before 3.4 neither send nor expect the read-only flag.
    knows_read_only: bool,
    /// A server without a quorum will do.
    pub accepts_read_only: bool,
}

impl Hello {
    pub fn decode(frame: &[u8]) -> Decoded<Hello> {
        let mut input = Reader(frame);
        let _protocol_version = input.i32()?;
        Ok(Hello {
            last_zxid_seen: Zxid(input.i64()?),
            timeout: Duration::from_millis(input.i32()?.try_into().unwrap_or(0)),
            session: Some(SessionId(input.i64()?)).filter(|session| session.0 != 0),
            password: input.bytes()?.try_into().unwrap_or_default(),
            knows_read_only: !input.0.is_empty(),
            accepts_read_only: input.bool().unwrap_or(false),
        })
    }

    /// With no session granted, the client learns that its own has expired.
    pub fn put_answer(&self, out: &mut Vec<u8>, granted: Option<(SessionId, Duration)>) {
        self.put_answer_in_mode(out, granted, false);
    }

    pub fn put_answer_in_mode(
        &self,
        out: &mut Vec<u8>,
        granted: Option<(SessionId, Duration)>,
        is_read_only: bool,
    ) {
        let (session, timeout) = granted.unwrap_or((SessionId(0), Duration::ZERO));
        sized(out, |out| {
            out.put_i32(0);
            out.put_i32(timeout.as_millis() as i32);
            out.put_i64(session.0);
            out.put_sized(granted.map_or(Password::default(), |_| self.password));
            if self.knows_read_only {
                out.put_bool(is_read_only);
            }
        });
    }
}

/// A reply is its header and what `body` writes, or the header alone if that fails.
pub fn put_reply(
    out: &mut Vec<u8>,
    xid: i32,
    zxid: Zxid,
    body: impl FnOnce(&mut Vec<u8>) -> Result<(), ZkError>,
) -> Result<(), ZkError> {
    sized(out, |out| {
        out.put_i32(xid);
        out.put_i64(zxid.0);
        let code_at = out.len();
        out.put_i32(0);
        body(out).inspect_err(|&error| {
            out.truncate(code_at);
            out.put_i32(error as i32);
        })
    })
}

pub fn put_event(out: &mut Vec<u8>, event: &WatchEvent) {
    sized(out, |out| {
        out.put_i32(EVENT_XID);
        out.put_i64(event.zxid.map_or(-1, |zxid| zxid.0));
        out.put_i32(0);
        out.put_i32(event.kind as i32);
        out.put_i32(STATE_CONNECTED);
        out.put_sized(&*event.path);
    });
}

fn put_stat(out: &mut Vec<u8>, stat: &Stat) {
    out.put_i64(stat.czxid.0);
    out.put_i64(stat.mzxid.0);
    out.put_i64(stat.ctime.0);
    out.put_i64(stat.mtime.0);
    out.put_i32(stat.version);
    out.put_i32(stat.cversion);
    out.put_i32(stat.aversion);
    out.put_i64(stat.ephemeral_owner.map_or(0, |owner| owner.0));
    out.put_i32(stat.data_length);
    out.put_i32(stat.num_children);
    out.put_i64(stat.pzxid.0);
}

/// The opcode of a multi's next part, or `None` at its end.
fn next_part(input: &mut Reader) -> Decoded<Option<i32>> {
    let (opcode, done, _error) = (input.i32()?, input.bool()?, input.i32()?);
    Ok((!done).then_some(opcode))
}

fn put_part(out: &mut Vec<u8>, opcode: i32) {
    out.put_i32(opcode);
    out.put_bool(false);
    out.put_i32(0);
}

/// `None` marks a part that was fine, in a multi that failed.
fn put_failed_part(out: &mut Vec<u8>, error: Option<ZkError>) {
    let code = error.map_or(0, |error| error as i32);
    out.put_i32(opcode::ERROR);
    out.put_bool(false);
    out.put_i32(code);
    out.put_i32(code);
}

fn put_end_of_parts(out: &mut Vec<u8>) {
    out.put_i32(-1);
    out.put_bool(true);
    out.put_i32(-1);
}

//! What a Raft entry holds: the time, then the commands that share its sync. This is a stored
//! format.

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use zooka_types::{SessionId, Timestamp};

use crate::codec::{Decoded, Malformed, Put, Reader};
use crate::machine::{Caller, Password, Rules};

/// Tells the server that proposed a command which of its clients waits for the outcome.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Origin {
    pub session: SessionId,
    pub ticket: u64,
}

impl Origin {
    pub fn decode(input: &mut Reader) -> Decoded<Origin> {
        Ok(Origin { session: SessionId(input.i64()?), ticket: input.u64()? })
    }
}

/// Each concerns its origin's session.
pub enum Command<'a> {
    OpenSession {
        timeout: Duration,
        password: Password,
    },
    /// Logged so that a new connection sees every write that the old one had sent.
    ResumeSession {
        timeout: Duration,
    },
    CloseSession,
    Write {
        caller: Cow<'a, Caller>,
        opcode: i32,
        body: &'a [u8],
    },
    Sweep,
    /// Changes nothing. A server that applies it has all that was committed before it asked.
    Sync,
}

impl<'a> Command<'a> {
    pub fn encode(&self, origin: Origin, out: &mut Vec<u8>) {
        out.put_i64(origin.session.0);
        out.put_u64(origin.ticket);
        match self {
            Command::OpenSession { timeout, password } => {
                out.put_u8(1);
                out.put_u32(timeout.as_millis() as u32);
                out.put_slice(password);
            }
            Command::ResumeSession { timeout } => {
                out.put_u8(2);
                out.put_u32(timeout.as_millis() as u32);
            }
            Command::CloseSession => out.put_u8(3),
            Command::Write { caller, opcode, body } => {
                out.put_u8(4);
                out.put_list(&caller.identities, Put::put_identity);
                out.put_u8(caller.rules.0);
                out.put_i32(*opcode);
                out.put_sized(body);
            }
            Command::Sweep => out.put_u8(5),
            Command::Sync => out.put_u8(6),
        }
    }

    pub fn decode(input: &mut Reader<'a>) -> Decoded<(Origin, Command<'a>)> {
        let origin = Origin::decode(input)?;
        let timeout = |input: &mut Reader| input.u32().map(|ms| Duration::from_millis(ms.into()));
        let command = match input.u8()? {
            1 => Command::OpenSession { timeout: timeout(input)?, password: input.array()? },
            2 => Command::ResumeSession { timeout: timeout(input)? },
            3 => Command::CloseSession,
            4 => Command::Write {
                caller: Cow::Owned(Caller {
                    identities: input.list(Reader::identity)?,
                    rules: Rules(input.u8()?),
                    ..Caller::new(origin.session)
                }),
                opcode: input.i32()?,
                body: input.bytes()?,
            },
            5 => Command::Sweep,
            6 => Command::Sync,
            _ => return Err(Malformed),
        };
        Ok((origin, command))
    }
}

#[derive(Clone)]
pub struct Batch {
    pub time: Timestamp,
    /// Encoded commands, one after another.
    pub commands: Bytes,
}

/// Leaves the commands out: they hold passwords and users' data.
impl fmt::Display for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes of commands", self.commands.len())
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

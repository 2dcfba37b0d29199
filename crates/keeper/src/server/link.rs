//! A session's connection, as the hub sees it: its requests in order, and the bytes to send.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use zooka_security::zookeeper::digest_md5::Challenge;
use zooka_types::{SessionId, Time};

use super::traffic::Traffic;
use crate::machine::{Caller, WatchEvent, ZkError};
use crate::wire::{self, Hello, opcode};

/// Past any of these four, no more requests are taken from the socket.
const MAX_WAITING_REQUESTS: usize = 2048;
const MAX_WAITING_BYTES: usize = 4 << 20;
/// Low, since each may turn into a large reply whether or not the client reads.
const MAX_WAITING_READS: usize = 64;
const PAUSE_AT_OUTPUT_BYTES: usize = 256 << 10;
/// Events, and the reads behind a write, cannot be paused, so
/// a client this far behind loses its connection.
const DROP_AT_OUTPUT_BYTES: usize = 128 << 20;

pub enum Turn {
    /// The handshake, which waits for the log like a write.
    Hello(Hello),
    Write,
    CloseSession,
    Read {
        caller: Arc<Caller>,
        opcode: i32,
        body: Vec<u8>,
    },
    /// The request's body. Nothing is taken after it until it is answered.
    Reconfig(Vec<u8>),
    /// The body of its answer.
    Answered(Vec<u8>),
    /// Its answer is known, and has no body.
    Settled(Result<(), ZkError>),
}

/// A request that is answered once all before it are.
pub struct Waiting {
    pub xid: i32,
    pub turn: Turn,
    /// Set while its command is on the way through the log.
    pub ticket: Option<u64>,
    pub bytes: usize,
    pub arrived: Time,
}

pub struct Link {
    pub caller: Arc<Caller>,
    /// The keeper has a `Guard`, and that trusts none of the caller's identities.
    pub is_untrusted: bool,
    /// Set between the two steps of a SASL login.
    pub challenge: Option<Challenge>,
    pub peer: SocketAddr,
    pub since: Time,
    pub traffic: Traffic,
    pub output: Vec<u8>,
    /// Nothing more is read or answered: the output is sent, and the connection closed.
    pub closing: bool,
    /// Wakes the connection's task, and tells it apart from others of the same session.
    pub wake: Arc<Notify>,
    /// The ticket of its handshake. Earlier ones are from other connections.
    pub first_ticket: u64,
    /// The session's timeout, once the handshake is answered.
    pub timeout: Option<Duration>,
    waiting: VecDeque<Waiting>,
    waiting_bytes: usize,
    waiting_reads: usize,
}

impl Link {
    pub fn new(caller: Caller, peer: SocketAddr, wake: Arc<Notify>, first_ticket: u64) -> Link {
        let mut traffic = Traffic::default();
        traffic.note_request(opcode::OPEN_SESSION, 0);
        Link {
            caller: Arc::new(caller),
            peer: SocketAddr::new(peer.ip().to_canonical(), peer.port()),
            is_untrusted: false,
            challenge: None,
            since: Time::now(),
            traffic,
            output: Vec::new(),
            closing: false,
            wake,
            first_ticket,
            timeout: None,
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            waiting_reads: 0,
        }
    }

    pub fn takes_requests(&self) -> bool {
        let last = self.waiting.back().map(|waiting| &waiting.turn);
        !self.closing
            && !matches!(last, Some(Turn::Hello(_) | Turn::CloseSession | Turn::Reconfig(_)))
            && !matches!(
                last,
                Some(Turn::Settled(Err(ZkError::AuthFailed | ZkError::LoginRequired)))
            )
            && self.waiting.len() < MAX_WAITING_REQUESTS
            && self.waiting_bytes < MAX_WAITING_BYTES
            && self.waiting_reads < MAX_WAITING_READS
            && self.output.len() < PAUSE_AT_OUTPUT_BYTES
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    pub fn push(&mut self, waiting: Waiting) {
        self.waiting_bytes += waiting.bytes;
        self.waiting_reads += usize::from(matches!(waiting.turn, Turn::Read { .. }));
        self.waiting.push_back(waiting);
    }

    /// The next request, if it waits for this ticket, or for none.
    pub fn pop(&mut self, ticket: Option<u64>) -> Option<Waiting> {
        let next = self.waiting.pop_front_if(|next| {
            next.ticket == ticket && !self.closing && !matches!(next.turn, Turn::Reconfig(_))
        })?;
        self.waiting_bytes -= next.bytes;
        self.waiting_reads -= usize::from(matches!(next.turn, Turn::Read { .. }));
        Some(next)
    }

    /// The body of a `reconfig` whose turn has come.
    pub fn due_reconfig(&self) -> Option<Vec<u8>> {
        match self.waiting.front()? {
            Waiting { turn: Turn::Reconfig(body), ticket: None, .. } => Some(body.clone()),
            _ => None,
        }
    }

    pub fn end_reconfig(&mut self, result: Result<(), ZkError>) {
        let Some(waiting) = self.waiting.front_mut() else { return };
        self.waiting_reads += usize::from(result.is_ok());
        let (caller, opcode) = (self.caller.clone(), opcode::RECONFIG);
        waiting.turn = match result {
            Ok(()) => Turn::Read { caller, opcode, body: Vec::new() },
            Err(_) => Turn::Settled(result),
        };
    }

    /// Ends the wait of a request for the log. With an error, that is its answer.
    pub fn release(&mut self, ticket: u64, error: Option<ZkError>) {
        let found = self.waiting.iter_mut().find(|waiting| waiting.ticket == Some(ticket));
        let Some(waiting) = found else { return };
        waiting.ticket = None;
        if let Some(error) = error {
            let turn = std::mem::replace(&mut waiting.turn, Turn::Settled(Err(error)));
            self.waiting_reads -= usize::from(matches!(turn, Turn::Read { .. }));
        }
        self.wake.notify_one();
    }

    pub fn drop_if_flooded(&mut self, session: SessionId) -> bool {
        let is_flooded = self.output.len() > DROP_AT_OUTPUT_BYTES;
        if is_flooded {
            tracing::warn!("Session {session} is not reading what it asks for: disconnecting");
            (self.output, self.closing) = (Vec::new(), true);
        }
        is_flooded
    }

    /// Whether the event goes out.
    pub fn announce(&mut self, event: &WatchEvent) -> bool {
        if self.closing || !event.visible_to(&self.caller) {
            return false;
        }
        if !self.drop_if_flooded(event.session) {
            wire::put_event(&mut self.output, event);
            self.traffic.sent += 1;
        }
        self.wake.notify_one();
        !self.closing
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.wake.notify_one();
    }
}

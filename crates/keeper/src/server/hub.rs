//! The machine and its clients under one lock, so that every client gets its replies and events
//! in the order of the writes that caused them.

use std::borrow::Cow;
use std::net::SocketAddr;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use tokio::sync::{Notify, watch};
use zooka_types::{SessionId, Time};

use super::link::{Link, Turn, Waiting};
use super::logins;
use super::outbox::{Outbox, Part};
use super::standing::Duty;
use super::traffic::Traffic;
use crate::codec::{Decoded, Reader};
use crate::command::{Batch, Command, Origin};
use crate::machine::{Caller, Machine, Op, ZkError};
use crate::raft::LeaderId;
use crate::wire::{self, Hello, Write, opcode};
use crate::{KeeperConfig, Member, server_lines};

pub struct Hub {
    pub(super) config: Arc<KeeperConfig>,
    pub machine: Machine,
    /// As far as the log is applied. A lone keeper has none.
    pub members: Vec<Member>,
    pub(super) links: HashMap<SessionId, Link>,
    pub(super) traffic: Traffic,
    pub(super) outbox: Outbox,
    pub(super) proposed: Arc<Notify>,
    /// The leader that made the last applied entry. Commands go to no other.
    pub(super) leader: watch::Sender<Option<LeaderId>>,
    pub(super) duty: Duty,
    /// The sessions that the leader has yet to hear of.
    pub(super) touched: HashSet<SessionId>,
    /// False without a quorum.
    pub(super) serving: bool,
}

impl Hub {
    pub fn new(config: Arc<KeeperConfig>, machine: Machine, proposed: Arc<Notify>) -> Hub {
        let alone = config.quorum.is_none();
        Hub {
            config,
            machine,
            members: Vec::new(),
            links: HashMap::default(),
            traffic: Traffic::default(),
            outbox: Outbox::default(),
            proposed,
            leader: watch::Sender::new(None),
            duty: if alone { Duty::Leads } else { Duty::Follows },
            touched: HashSet::default(),
            serving: alone,
        }
    }

    /// Runs at the same place in the log on every server. The list may be the same as before.
    pub fn apply_members(&mut self, members: Vec<Member>) {
        self.machine.set_config(&server_lines::text(&members));
        self.announce_events();
        self.members = members;
    }

    /// Links a connection to its session. An error holds the last bytes to send to it.
    pub(super) fn connect(
        &mut self,
        mut hello: Hello,
        peer: SocketAddr,
        subject: Option<&str>,
        wake: Arc<Notify>,
    ) -> Result<SessionId, Vec<u8>> {
        self.traffic.received += 1;
        if !(self.serving || self.is_read_only() && hello.accepts_read_only) {
            return Err(Vec::new());
        }
        if hello.last_zxid_seen > self.machine.zxid() {
            tracing::warn!(
                "Refusing {peer}: it has seen zxid {:#x}, and this keeper is at {:#x}; \
                 if the keeper's data was replaced, restart that client",
                hello.last_zxid_seen.0,
                self.machine.zxid().0
            );
            return Err(Vec::new());
        }
        let config = self.config.clone();
        let timeout = hello.timeout.max(config.min_session_timeout).min(config.max_session_timeout);
        let caller = logins::newcomer(&config, peer.ip(), subject);
        let is_untrusted = logins::is_untrusted(&caller, &config);
        if is_untrusted {
            self.make_room_for_a_stranger();
        }
        if !self.serving {
            let (session, answer) = self.local_session(&hello, timeout)?;
            let mut link = Link::new(Caller { session, ..caller }, peer, wake, 0);
            (link.output, link.is_untrusted) = (answer, is_untrusted);
            self.links.insert(session, link);
            return Ok(session);
        }
        let (session, command) = match hello.session {
            Some(session) if self.machine.session_timeout(session, &hello.password).is_some() => {
                (session, Command::ResumeSession { timeout })
            }
            Some(_) => {
                let mut expired = Vec::new();
                hello.put_answer(&mut expired, None);
                return Err(expired);
            }
            None => {
                hello.password = rand::random();
                // ZooKeeper gives a meaning to owners whose top byte is 0x80 or 0xff.
                let session = SessionId(1 << 56 | (rand::random::<u64>() >> 8) as i64);
                (session, Command::OpenSession { timeout, password: hello.password })
            }
        };
        let (ticket, arrived) = (self.propose(session, &command, Part::Takes, true), Time::now());
        let mut link = Link::new(Caller { session, ..caller }, peer, wake, ticket);
        link.is_untrusted = is_untrusted;
        let ticket = Some(ticket);
        link.push(Waiting { xid: 0, turn: Turn::Hello(hello), ticket, bytes: 0, arrived });
        self.touch(session, arrived);
        self.machine.drop_watches(session);
        self.links.insert(session, link);
        Ok(session)
    }

    /// The oldest goes, and not the newest, which may be a broker that is about to log in.
    fn make_room_for_a_stranger(&mut self) {
        const MAX_STRANGERS: usize = 256;
        let strangers = self.links.iter().filter(|(_, link)| link.is_untrusted);
        let strangers = Vec::from_iter(strangers.map(|(session, link)| (link.since, *session)));
        if strangers.len() >= MAX_STRANGERS
            && let Some((_, oldest)) = strangers.into_iter().min()
        {
            self.unlink(oldest);
        }
    }

    /// The session's link, unless a later connection has taken it over.
    pub(super) fn link(&mut self, session: SessionId, wake: &Arc<Notify>) -> Option<&mut Link> {
        self.links.get_mut(&session).filter(|link| Arc::ptr_eq(&link.wake, wake))
    }

    pub(super) fn disconnect(&mut self, session: SessionId, wake: &Arc<Notify>) {
        if self.link(session, wake).is_some() {
            self.unlink(session);
        }
    }

    pub(super) fn unlink(&mut self, session: SessionId) {
        self.links.remove(&session);
        self.machine.drop_watches(session);
    }

    /// Takes a request from a linked session. Fails if it has no header.
    pub(super) fn request(&mut self, session: SessionId, frame: &[u8], now: Time) -> Decoded<()> {
        let mut input = Reader(frame);
        let (xid, opcode, body) = (input.i32()?, input.i32()?, input.0);
        let xid = if opcode == opcode::PING { wire::PING_XID } else { xid };
        let Some(link) = self.links.get_mut(&session) else { return Ok(()) };
        let caller = link.caller.clone();
        self.traffic.received += 1;
        link.traffic.note_request(opcode, xid);
        let needs_quorum =
            Write::has_opcode(opcode) || matches!(opcode, opcode::SYNC | opcode::RECONFIG);
        let refused = |error| (Turn::Settled(Err(error)), None);
        let (turn, ticket) = match opcode {
            opcode::AUTH => (Turn::Settled(logins::add_auth(link, body, &self.config)), None),
            opcode::SASL => match logins::sasl(link, body, &self.config) {
                Ok(answer) => (Turn::Answered(answer), None),
                Err(error) => refused(error),
            },
            _ if opcode != opcode::CLOSE_SESSION && logins::is_awaited(&caller, &self.config) => {
                refused(ZkError::LoginRequired)
            }
            // Watch requests are rejected too: a watch that fires or stays shows that a znode exists.
            _ if link.is_untrusted
                && !matches!(opcode, opcode::PING | opcode::CLOSE_SESSION | opcode::WHO_AM_I) =>
            {
                refused(ZkError::NoAuth)
            }
            _ if needs_quorum && !self.serving => refused(ZkError::NotReadOnly),
            opcode::RECONFIG if !self.config.reconfig => refused(ZkError::ReconfigDisabled),
            opcode::RECONFIG if self.config.quorum.is_none() => refused(ZkError::Unimplemented),
            // It is judged by the latest members and ACL.
            opcode::RECONFIG => {
                let ticket = self.propose(session, &Command::Sync, Part::Uses, true);
                (Turn::Reconfig(body.to_vec()), Some(ticket))
            }
            opcode::CLOSE_SESSION if !self.serving => (Turn::CloseSession, None),
            opcode::CLOSE_SESSION => {
                let ticket = self.propose(session, &Command::CloseSession, Part::Closes, true);
                (Turn::CloseSession, Some(ticket))
            }
            _ if Write::has_opcode(opcode) => match Write::decode(opcode, body) {
                Ok(write) => {
                    let urgent = write.ops().iter().all(|op| self.is_urgent(op));
                    let command = Command::Write { caller: Cow::Borrowed(&caller), opcode, body };
                    (Turn::Write, Some(self.propose(session, &command, Part::Uses, urgent)))
                }
                Err(error) => refused(error),
            },
            _ => {
                let awaits_log = opcode == opcode::SYNC && self.config.quorum.is_some();
                let ticket =
                    awaits_log.then(|| self.propose(session, &Command::Sync, Part::Uses, true));
                (Turn::Read { caller, opcode, body: body.to_vec() }, ticket)
            }
        };
        if let Some(link) = self.links.get_mut(&session) {
            link.push(Waiting { xid, turn, ticket, bytes: frame.len(), arrived: now });
        }
        self.answer_what_is_ready(session, now);
        Ok(())
    }

    fn is_urgent(&self, op: &Op) -> bool {
        matches!(op, Op::Delete { .. } | Op::Check { .. })
            || self.config.urgent_paths.iter().any(|prefix| op.path().starts_with(prefix))
    }

    /// Applies a committed batch, and answers the clients that wait for it here.
    pub fn apply(&mut self, batch: &Batch) -> Decoded<()> {
        let (mut input, mut body, now) = (Reader(&batch.commands), Vec::new(), Time::now());
        while !input.0.is_empty() {
            let (origin, command) = Command::decode(&mut input)?;
            self.retire_through(origin.ticket, now);
            let (machine, session) = (&mut self.machine, origin.session);
            let ends_session = matches!(command, Command::CloseSession);
            let mut result = Ok(());
            body.clear();
            match command {
                Command::OpenSession { timeout, password } => {
                    machine.open_session(session, timeout, password);
                    machine.touch(session, now);
                }
                Command::ResumeSession { timeout } => {
                    machine.set_session_timeout(session, timeout);
                    // It has moved to another server, unless a handshake here is still to come.
                    if self.links.get(&session).is_some_and(|link| link.timeout.is_some()) {
                        self.unlink(session);
                    }
                    self.machine.touch(session, now);
                }
                Command::Sync => {
                    self.release(origin, None, now);
                    continue;
                }
                Command::CloseSession => machine.close_session(session),
                Command::Sweep => machine.sweep(batch.time),
                Command::Write { caller, opcode, body: request } => {
                    result = Write::decode(opcode, request)
                        .and_then(|write| write.apply(machine, &caller, batch.time, &mut body));
                }
            }
            self.announce_events();
            self.settle(origin, result.map(|()| &body[..]), now);
            if ends_session && let Some(link) = self.links.get_mut(&session) {
                link.closing = true;
                link.wake.notify_one();
            }
        }
        Ok(())
    }

    /// Answers the request behind a command, and the reads that waited for it.
    pub(super) fn settle(&mut self, origin: Origin, result: Result<&[u8], ZkError>, now: Time) {
        let session = origin.session;
        let Some(link) = self.links.get_mut(&session) else { return };
        let Some(waiting) = link.pop(Some(origin.ticket)) else { return };
        if let Turn::Hello(hello) = &waiting.turn {
            let timeout = self.machine.session_timeout(session, &hello.password);
            (link.timeout, link.closing) = (timeout, timeout.is_none());
            // A client that is refused its first session just tries again.
            if timeout.is_some() || hello.session.is_some() {
                hello.put_answer(&mut link.output, timeout.map(|timeout| (session, timeout)));
            }
        } else {
            let body = |out: &mut Vec<u8>| result.map(|body| out.extend_from_slice(body));
            let _ = wire::put_reply(&mut link.output, waiting.xid, self.machine.zxid(), body);
            link.closing = matches!(waiting.turn, Turn::CloseSession);
        }
        link.wake.notify_one();
        link.traffic.note_reply(self.machine.zxid(), waiting.arrived, now);
        self.traffic.note_reply(self.machine.zxid(), waiting.arrived, now);
        // The client may have been kept from sending, by a slow disk.
        self.touch(session, now);
        self.answer_what_is_ready(session, now);
    }

    /// Lets a request take its turn without an answer from the log.
    pub(super) fn release(&mut self, origin: Origin, error: Option<ZkError>, now: Time) {
        if let Some(link) = self.links.get_mut(&origin.session) {
            link.release(origin.ticket, error);
            self.answer_what_is_ready(origin.session, now);
        }
    }

    pub(super) fn answer_what_is_ready(&mut self, session: SessionId, now: Time) {
        let Some(link) = self.links.get_mut(&session) else { return };
        while let Some(waiting) = link.pop(None) {
            if link.drop_if_flooded(session) {
                return;
            }
            let (machine, start) = (&mut self.machine, link.output.len());
            let zxid = machine.zxid();
            let result =
                wire::put_reply(&mut link.output, waiting.xid, zxid, |out| match &waiting.turn {
                    Turn::Read { caller, opcode, body } => {
                        wire::answer_read(machine, caller, *opcode, body, out)
                    }
                    Turn::Answered(body) => {
                        out.extend_from_slice(body);
                        Ok(())
                    }
                    Turn::Settled(result) => *result,
                    Turn::CloseSession => Ok(()),
                    _ => unreachable!("the other turns have tickets"),
                });
            let max_watch_bytes = self.config.max_watch_bytes;
            if machine.watch_bytes(session) > max_watch_bytes {
                tracing::warn!(
                    "Session {session} has set more than {} MiB of watches: disconnecting; \
                     one recursive watch can stand for many",
                    max_watch_bytes >> 20
                );
                link.output.truncate(start);
                link.closing = true;
            }
            let missed = machine.take_events();
            if !missed.is_empty() {
                // They go first: the reply's zxid tells the client that it has missed nothing.
                let reply = link.output.split_off(start);
                self.traffic.sent +=
                    missed.iter().filter(|event| link.announce(event)).count() as u64;
                link.output.extend(reply.iter().filter(|_| !link.closing));
            }
            let is_shut_out = matches!(result, Err(ZkError::AuthFailed | ZkError::LoginRequired));
            link.closing |= is_shut_out
                || result == Err(ZkError::Unimplemented)
                || matches!(waiting.turn, Turn::CloseSession);
            self.traffic.failed_logins += u64::from(is_shut_out);
            link.traffic.note_reply(zxid, waiting.arrived, now);
            self.traffic.note_reply(zxid, waiting.arrived, now);
        }
    }

    fn announce_events(&mut self) {
        for event in self.machine.take_events() {
            if let Some(link) = self.links.get_mut(&event.session) {
                self.traffic.sent += u64::from(link.announce(&event));
            }
        }
    }
}

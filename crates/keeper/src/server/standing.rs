//! The hub's side of the quorum: where its commands go, and whether it may serve.

use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::sync::{oneshot, watch};
use zooka_types::{SessionId, Time};

use super::Hub;
use super::outbox::{Part, Proposal};
use crate::command::{Command, Origin};
use crate::machine::{Machine, ZkError};
use crate::raft::LeaderId;
use crate::wire::Hello;

/// Only a leader ends sessions, and only while it would hear of them.
#[derive(Clone, Copy)]
pub enum Duty {
    Follows,
    LeadsUntil(Instant),
    /// With no other member.
    Leads,
}

impl Hub {
    pub fn run(&self) -> u64 {
        self.outbox.run
    }

    pub fn leader(&self) -> Option<LeaderId> {
        *self.leader.borrow()
    }

    pub fn leaders(&self) -> watch::Receiver<Option<LeaderId>> {
        self.leader.subscribe()
    }

    /// Returns its ticket.
    pub(super) fn propose(
        &mut self,
        session: SessionId,
        command: &Command,
        part: Part,
        urgent: bool,
    ) -> u64 {
        self.push(session, command, part, urgent).origin.ticket
    }

    fn push(
        &mut self,
        session: SessionId,
        command: &Command,
        part: Part,
        urgent: bool,
    ) -> &mut Proposal {
        if self.outbox.is_all_sent() {
            self.proposed.notify_one();
        }
        self.outbox.push(session, command, part, urgent)
    }

    /// A member that lags must not tell a client that its session has expired, or that it has seen
    /// too much. If this may be such a client, the result says when to judge it.
    pub(super) fn catch_up_with(&mut self, hello: &Hello) -> Option<oneshot::Receiver<()>> {
        let is_ahead = hello.last_zxid_seen > self.machine.zxid()
            || hello.session.is_some_and(|session| !self.machine.has_session(session));
        (is_ahead && self.serving && self.config.quorum.is_some()).then(|| {
            let (applied, caught_up) = oneshot::channel();
            self.push(SessionId(0), &Command::Sync, Part::Unrelated, true).applied = Some(applied);
            caught_up
        })
    }

    /// `None` if there is nothing to send, or nothing to that leader.
    pub fn take_parcel(&mut self, leader: LeaderId) -> Option<Bytes> {
        let has_some = !self.outbox.is_all_sent() && self.leader() == Some(leader);
        has_some.then(|| self.outbox.take_parcel().into())
    }

    /// For a new connection to the same leader, which skips what it has had.
    pub fn send_again(&mut self) {
        self.outbox.rewind(|_| true);
    }

    /// Told the leader of each entry before that is applied.
    pub fn follow(&mut self, leader: LeaderId) {
        if self.leader() == Some(leader) {
            return;
        }
        self.leader.send_replace(Some(leader));
        // The new leader does not know whose connection has ended, or which sessions are alive.
        self.outbox.rewind(|proposal| match proposal.part {
            Part::Expires | Part::Unrelated => proposal.applied.is_some(),
            _ => (self.links.get(&proposal.origin.session))
                .is_some_and(|link| link.first_ticket <= proposal.origin.ticket),
        });
        if self.config.quorum.is_some() {
            self.duty = Duty::Follows;
        }
    }

    /// Told the ticket of each command before that is applied. The leader has passed over ours
    /// that are older.
    pub(super) fn retire_through(&mut self, ticket: u64, now: Time) {
        while let Some(proposal) = self.outbox.pop_through(ticket) {
            if proposal.origin.ticket < ticket {
                self.answer_refused(proposal.origin, now);
            } else if let Some(applied) = proposal.applied {
                // Its client may have left.
                let _ = applied.send(());
            }
        }
    }

    /// That leader's disk has no room for the command.
    pub fn refuse(&mut self, leader: LeaderId, ticket: u64) {
        if self.leader() == Some(leader)
            && let Some(proposal) = self.outbox.remove(ticket)
        {
            self.answer_refused(proposal.origin, Time::now());
        }
    }

    fn answer_refused(&mut self, origin: Origin, now: Time) {
        let link = self.links.get(&origin.session);
        if link.is_none_or(|link| link.first_ticket != origin.ticket) {
            self.release(origin, Some(ZkError::NotReadOnly), now);
        } else if self.config.quorum.is_none() {
            // No other server has the session, so it can go on unlogged.
            self.settle(origin, Err(ZkError::NotReadOnly), now);
        } else {
            self.unlink(origin.session);
        }
    }

    /// Notes a sign of life, for the leader.
    pub(super) fn touch(&mut self, session: SessionId, now: Time) {
        match self.duty {
            Duty::Follows if !self.serving => {}
            Duty::Follows => _ = self.touched.insert(session),
            _ => self.machine.touch(session, now),
        }
    }

    pub fn take_touched(&mut self) -> Vec<SessionId> {
        self.touched.drain().collect()
    }

    pub(super) fn leads(&self, now: Time) -> bool {
        match self.duty {
            Duty::Follows => false,
            Duty::LeadsUntil(end) => now.instant() < end,
            Duty::Leads => true,
        }
    }

    /// The duty was decided under `leader`, and is void if the next one has come since.
    pub fn set_duty(&mut self, duty: Duty, leader: Option<LeaderId>, now: Time) {
        let led = self.leads(now);
        self.duty = if leader == self.leader() { duty } else { Duty::Follows };
        if !led && self.leads(now) {
            self.machine.touch_all(now);
        }
    }

    pub fn set_serving(&mut self, serving: bool) {
        if std::mem::replace(&mut self.serving, serving) != serving {
            self.drop_clients();
        }
    }

    /// Disconnects the clients whose sessions a leader out of reach may soon end. Left here, they
    /// would go on believing that they hold their locks. Those in a handshake had better try another
    /// server.
    pub fn drop_endangered(&mut self, silence: Duration) {
        let links = self.links.iter();
        let endangered = links.filter(|(_, link)| link.timeout.is_none_or(|all| silence > all / 2));
        let sessions: Vec<SessionId> = endangered.map(|(session, _)| *session).collect();
        sessions.into_iter().for_each(|session| self.unlink(session));
        self.outbox.forget_waiters();
    }

    /// Nothing tells which commands are in the new tree, or which watches have fired.
    pub fn replace_machine(&mut self, machine: Machine) {
        self.drop_clients();
        self.machine = machine;
    }

    fn drop_clients(&mut self) {
        for (session, _) in self.links.drain() {
            self.machine.drop_watches(session);
        }
        self.outbox.rewind(|_| false);
        self.touched.clear();
    }
}

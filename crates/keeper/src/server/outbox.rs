//! This server's commands, from when they are proposed until it applies them.
//!
//! A leader logs a server's commands in the order of their tickets, and none twice. Once an entry
//! of the next leader is applied, no more of the last one's can follow, so what is still here was
//! never logged and is sent again. Clients thus keep their connections through an election.

use std::collections::VecDeque;

use bytes::BufMut;
use tokio::sync::oneshot;
use zooka_types::SessionId;

use crate::codec::{Decoded, Malformed, Put, Reader};
use crate::command::{Command, Origin};

/// Reads wait while a batch is applied.
pub const FULL_PARCEL_BYTES: usize = 512 << 10;

/// What a command has to do with its session, which only one server at a time may speak for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Takes = 0,
    Uses = 1,
    Closes = 2,
    /// The leader's own doing, like all that follow.
    Expires = 3,
    Unrelated = 4,
}

pub struct Proposal {
    pub origin: Origin,
    pub part: Part,
    /// May use the space in reserve.
    urgent: bool,
    bytes: Vec<u8>,
    /// Told when it is applied.
    pub applied: Option<oneshot::Sender<()>>,
}

pub struct Outbox {
    /// The ticket before the first. It is random, and so names this run of this server.
    pub run: u64,
    last_ticket: u64,
    proposals: VecDeque<Proposal>,
    sent: usize,
}

impl Default for Outbox {
    fn default() -> Outbox {
        let run = rand::random::<u64>() >> 1;
        Outbox { run, last_ticket: run, proposals: VecDeque::new(), sent: 0 }
    }
}

impl Outbox {
    pub fn push(
        &mut self,
        session: SessionId,
        command: &Command,
        part: Part,
        urgent: bool,
    ) -> &mut Proposal {
        self.last_ticket += 1;
        let origin = Origin { session, ticket: self.last_ticket };
        let mut bytes = Vec::with_capacity(256);
        command.encode(origin, &mut bytes);
        self.proposals.push_back_mut(Proposal { origin, part, urgent, bytes, applied: None })
    }

    pub fn is_all_sent(&self) -> bool {
        self.sent == self.proposals.len()
    }

    /// The next unsent proposals, for `Item::decode` to read. Empty if there are none.
    pub fn take_parcel(&mut self) -> Vec<u8> {
        let mut parcel = Vec::new();
        while parcel.len() < FULL_PARCEL_BYTES
            && let Some(proposal) = self.proposals.get(self.sent)
        {
            parcel.put_u8(proposal.part as u8);
            parcel.put_bool(proposal.urgent);
            parcel.put_sized(&proposal.bytes);
            self.sent += 1;
        }
        parcel
    }

    /// Makes unsent those that it keeps.
    pub fn rewind(&mut self, keep: impl FnMut(&Proposal) -> bool) {
        self.proposals.retain(keep);
        self.sent = 0;
    }

    pub fn forget_waiters(&mut self) {
        self.proposals.iter_mut().for_each(|proposal| proposal.applied = None);
    }

    /// The oldest proposal, if an applied command with this ticket is it or has overtaken it.
    pub fn pop_through(&mut self, ticket: u64) -> Option<Proposal> {
        let is_ours = ticket <= self.last_ticket;
        let oldest = self.proposals.pop_front_if(|next| is_ours && next.origin.ticket <= ticket)?;
        self.sent = self.sent.saturating_sub(1);
        Some(oldest)
    }

    pub fn remove(&mut self, ticket: u64) -> Option<Proposal> {
        let found = self.proposals.binary_search_by_key(&ticket, |next| next.origin.ticket);
        let place = found.ok()?;
        self.sent -= usize::from(place < self.sent);
        self.proposals.remove(place)
    }
}

/// One proposal of a parcel.
pub struct Item<'a> {
    pub origin: Origin,
    pub part: Part,
    pub urgent: bool,
    pub command: &'a [u8],
}

impl<'a> Item<'a> {
    pub fn decode(input: &mut Reader<'a>) -> Decoded<Item<'a>> {
        let parts = [Part::Takes, Part::Uses, Part::Closes, Part::Expires, Part::Unrelated];
        let part = *parts.get(usize::from(input.u8()?)).ok_or(Malformed)?;
        let (urgent, command) = (input.bool()?, input.bytes()?);
        Ok(Item { origin: Origin::decode(&mut Reader(command))?, part, urgent, command })
    }
}

/// A logged command that cannot be read would stop every member.
pub fn check_parcel(parcel: &[u8]) -> Decoded<()> {
    let input = &mut Reader(parcel);
    while !input.0.is_empty() {
        let command = &mut Reader(Item::decode(input)?.command);
        Command::decode(command)?;
        if !command.0.is_empty() {
            return Err(Malformed);
        }
    }
    Ok(())
}

//! An idempotent producer with several batches in flight. With `acks=all` it never gives one up.

use std::collections::VecDeque;
use std::time::Duration;

use zooka_records::{BatchBuilder, Compression, Producer as Identity};
use zooka_replication::Acks;
use zooka_types::{ErrorCode, ProducerEpoch, ProducerId, Time};

use super::{Client, REQUEST_TIMEOUT, RETRY, find_leader};
use crate::Count;
use crate::broker::Host;
use crate::env::Env;
use crate::message::{Batches, Call, LogId, Node, Request, Response};

const IN_FLIGHT: usize = 3;

struct Pending {
    identity: Identity,
    bytes: Vec<u8>,
    /// The open call, when it ends, and whether all earlier batches were acknowledged before it.
    call: Option<(Call, Time, bool)>,
    is_acked: bool,
    is_after_healing: bool,
}

pub struct Producer {
    log: LogId,
    acks: Acks,
    next: Identity,
    pending: VecDeque<Pending>,
    leader: Option<Node>,
    longest_gap: Duration,
    next_write: Time,
    paused_until: Time,
    is_done: bool,
}

impl Producer {
    pub fn new(log: LogId, acks: Acks, env: &mut Env) -> Producer {
        let id = ProducerId(env.id().cast_signed());
        Producer {
            log,
            acks,
            next: Identity { id, epoch: ProducerEpoch(0), base_sequence: 0 },
            pending: VecDeque::new(),
            leader: None,
            longest_gap: Duration::from_millis(env.dice.pick(&[200, 500, 1200])),
            next_write: env.now,
            paused_until: env.now,
            is_done: false,
        }
    }

    fn has_room(&self) -> bool {
        // A leader takes any sequence from a producer that it does not know, so the first goes alone.
        let is_known = self.pending.front().is_none_or(|first| first.identity.base_sequence > 0);
        is_known && self.pending.len() < IN_FLIGHT
    }

    fn write(&mut self, env: &mut Env) {
        let mut builder = BatchBuilder::new(Compression::None).producer(self.next);
        let (identity, count) = (self.next, env.dice.pick(&[1, 1, 2, 3]));
        for _ in 0..count {
            builder.push(env.wall(), None, Some(&env.dice.number().to_be_bytes()));
        }
        self.next.base_sequence += count;
        let (bytes, is_after_healing) = (builder.finish(), env.is_healed());
        self.pending.push_back(Pending {
            identity,
            bytes,
            call: None,
            is_acked: false,
            is_after_healing,
        });
    }

    fn back_off(&mut self, env: &mut Env) {
        (self.leader, self.paused_until) = (None, env.within(RETRY));
    }
}

impl Client for Producer {
    fn answered(&mut self, call: Call, response: Response, env: &mut Env) {
        let is_for = |batch: &&mut Pending| batch.call.is_some_and(|(open, ..)| open == call);
        let Some(batch) = self.pending.iter_mut().find(is_for) else { return };
        let was_next = batch.call.take().is_some_and(|(.., was_next)| was_next);
        let (account, identity) = (env.ledger.account(&self.log), batch.identity);
        match response {
            Response::Produced(offset) => {
                batch.is_acked = true;
                self.is_done |= batch.is_after_healing;
                if self.acks == Acks::All {
                    let kept = account.acknowledged(identity, offset);
                    env.require(kept);
                }
                env.count(if self.acks == Acks::All { Count::AckedAll } else { Count::AckedOne });
                while self.pending.pop_front_if(|batch| batch.is_acked).is_some() {}
            }
            Response::Failed(ErrorCode::OutOfOrderSequenceNumber) if was_next => {
                // A deposed leader, which does not know that yet, may say so too.
                if self.acks == Acks::Leader || !account.keeps_sequences() {
                    self.next =
                        Identity { epoch: self.next.epoch.next(), base_sequence: 0, ..self.next };
                    self.pending.clear();
                }
                self.back_off(env);
            }
            _ => self.back_off(env),
        }
    }

    fn poll(&mut self, hosts: &[Host], env: &mut Env) {
        if !self.is_done && self.has_room() && env.is_due(self.next_write) {
            self.next_write = env.within(self.longest_gap);
            self.write(env);
        }
        let mut calls = self.pending.iter_mut().map(|batch| &mut batch.call);
        if calls.any(|call| call.take_if(|(_, limit, _)| env.is_due(*limit)).is_some()) {
            self.back_off(env);
        }
        let is_unsent = |batch: &Pending| batch.call.is_none() && !batch.is_acked;
        if !self.pending.iter().any(is_unsent) || !env.is_due(self.paused_until) {
            return;
        }
        self.leader = self.leader.or_else(|| find_leader(&self.log, hosts, env));
        let Some(leader) = self.leader else { return self.back_off(env) };
        for (place, batch) in self.pending.iter_mut().enumerate().filter(|(_, it)| is_unsent(it)) {
            let request =
                Request::Produce(self.log.clone(), self.acks, Batches(batch.bytes.clone()));
            batch.call = Some((env.call(leader, request), env.after(REQUEST_TIMEOUT), place == 0));
        }
    }

    fn awaits(&self) -> Option<String> {
        (!self.is_done || !self.pending.is_empty())
            .then(|| format!("{:?} takes no write from producer {}", self.log, self.next.id))
    }

    fn log(&self) -> &LogId {
        &self.log
    }
}

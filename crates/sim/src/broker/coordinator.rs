//! Stands for `coordinator/`: runs a state machine on one partition of an internal topic. Nothing
//! here is particular to groups.

use std::collections::{BTreeMap, VecDeque};

use zooka_groups::machine::{Effect, Entry, Event, Machine, Now, Record, Ticket, WriteId};
use zooka_records::{BatchBuilder, Compression, ProduceRules, batches, check_internal};
use zooka_replication::{Acks, Replica};
use zooka_types::{ErrorCode, LeaderEpoch, Offset};

use super::partition::refusal;
use super::{Partition, stored};
use crate::env::Env;
use crate::message::{Caller, Response};
use crate::{Count, ledger};

pub struct Coordinator<M: Machine> {
    /// Takes a seed.
    create: fn(u64) -> M,
    respond: fn(M::Answer, LeaderEpoch) -> Response,
    starts_on_committed_log: bool,
    term: Option<Term<M>>,
}

struct Term<M: Machine> {
    epoch: LeaderEpoch,
    machine: M,
    is_started: bool,
    replayed: Offset,
    requests: VecDeque<(Option<Caller>, M::Request)>,
    callers: BTreeMap<Ticket, Option<Caller>>,
    /// Each settles with its outcome once the high watermark has reached its offset.
    writes: VecDeque<(Offset, WriteId, Result<(), ErrorCode>)>,
}

impl<M: Machine> Coordinator<M> {
    pub fn new(create: fn(u64) -> M, respond: fn(M::Answer, LeaderEpoch) -> Response) -> Self {
        Coordinator { create, respond, starts_on_committed_log: false, term: None }
    }

    pub fn on_committed_log(self) -> Self {
        Coordinator { starts_on_committed_log: true, ..self }
    }

    /// With the coordinator epoch.
    pub fn machine(&mut self) -> Option<(&mut M, LeaderEpoch)> {
        self.term.as_mut().map(|term| (&mut term.machine, term.epoch))
    }

    /// A request of the broker's own, whose reply goes nowhere.
    pub fn tell(&mut self, request: M::Request) {
        if let Some(term) = &mut self.term {
            term.requests.push_back((None, request));
        }
    }

    pub fn ask(&mut self, caller: Caller, request: M::Request) -> Result<(), ErrorCode> {
        let term = self.term.as_mut().ok_or(ErrorCode::NotCoordinator)?;
        term.requests.push_back((Some(caller), request));
        Ok(())
    }

    pub fn poll(&mut self, partition: Option<&mut Partition>, lease_holds: bool, env: &mut Env) {
        let replica = partition.map(|it| &mut it.replica).filter(|replica| replica.is_leader());
        let epoch = replica.as_ref().and_then(|replica| replica.leader_epoch());
        if let Some(ended) = self.term.take_if(|term| Some(term.epoch) != epoch) {
            for caller in ended.callers.into_values().flatten() {
                env.reply(caller, Response::Failed(ErrorCode::NotCoordinator));
            }
        }
        let Some((replica, epoch)) = replica.zip(epoch) else { return };
        let term = self.term.get_or_insert_with(|| Term {
            epoch,
            machine: (self.create)(env.dice.number()),
            is_started: false,
            replayed: replica.log.start_offset(),
            requests: VecDeque::new(),
            callers: BTreeMap::new(),
            writes: VecDeque::new(),
        });
        if self.starts_on_committed_log
            && !term.is_started
            && replica.high_watermark() < replica.log.end_offset()
        {
            return;
        }
        while let Some(event) = term.next_event(replica, env) {
            for effect in term.machine.step(event, Now { time: env.now, wall: env.wall() }) {
                match effect {
                    Effect::Append(write, batches) => {
                        let mut last = None;
                        let outcome = batches.iter().try_for_each(|records| {
                            append(replica, records, lease_holds, env).map(|it| last = Some(it))
                        });
                        match (last, outcome) {
                            (None, Err(_)) => term.writes.push_front((Offset(0), write, outcome)),
                            _ => term.writes.push_back((last.unwrap_or_default(), write, outcome)),
                        }
                    }
                    Effect::AppendInTransaction(..) => {
                        unreachable!("no simulated client asks for it")
                    }
                    Effect::Reply(ticket, answer) => {
                        let caller =
                            term.callers.remove(&ticket).expect("each ticket has one reply");
                        let Some(caller) = caller else { continue };
                        env.reply(
                            caller,
                            answer.map_or_else(Response::Failed, |it| (self.respond)(it, epoch)),
                        );
                    }
                }
            }
        }
    }
}

impl<M: Machine> Term<M> {
    fn next_event(&mut self, replica: &mut Replica, env: &mut Env) -> Option<Event<M::Request>> {
        let committed = replica.high_watermark();
        if !std::mem::replace(&mut self.is_started, true) {
            // A new leader's high watermark can lag behind what its predecessor acknowledged.
            self.replay(replica, replica.log.end_offset());
            note!(env, "coordinates {} at epoch {}", replica.log.partition(), self.epoch);
            env.count(Count::CoordinatorLoad);
            return Some(Event::Started);
        }
        self.replay(replica, committed);
        if let Some((_, write, outcome)) = self.writes.pop_front_if(|write| write.0 <= committed) {
            return Some(Event::Settled(write, outcome));
        }
        if let Some((caller, request)) = self.requests.pop_front() {
            let ticket = Ticket(env.id());
            self.callers.insert(ticket, caller);
            return Some(Event::Request(ticket, request));
        }
        self.machine.deadline().is_some_and(|at| env.is_due(at)).then_some(Event::Tick)
    }

    fn replay(&mut self, replica: &mut Replica, end: Offset) {
        while self.replayed < end {
            let bytes = stored(ledger::read(&mut replica.log, self.replayed, end));
            assert!(!bytes.is_empty(), "the log has nothing at {}", self.replayed);
            for batch in batches(&bytes).map(stored) {
                for record in stored(batch.records(&mut Vec::new())).map(stored) {
                    let (offset, key, value) =
                        (record.offset, record.key.unwrap_or_default(), record.value);
                    stored(self.machine.replay(Entry::Record {
                        offset,
                        transaction: None,
                        topic_id: None,
                        key,
                        value,
                    }));
                }
                self.replayed = batch.header.next_offset();
            }
        }
    }
}

/// Returns the offset after the batch.
fn append(
    replica: &mut Replica,
    records: &[Record],
    lease_holds: bool,
    env: &Env,
) -> Result<Offset, ErrorCode> {
    let mut builder = BatchBuilder::new(Compression::None);
    for record in records {
        builder.push(env.wall(), Some(&record.key), record.value.as_deref());
    }
    let mut bytes = builder.finish();
    let batch = check_internal(&mut bytes, &ProduceRules::default(), env.wall());
    let batch = batch.map_err(|refusal| refusal.code)?;
    Ok(replica.append(batch, Acks::All, lease_holds, env.clocks()).map_err(refusal)?.0.next_offset)
}

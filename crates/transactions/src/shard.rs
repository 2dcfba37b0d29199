//! The transactional ids of one partition, with their writes in flight, waiting requests and
//! deadlines.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use zooka_coordinator::machine::{
    Effect, Entry, Event, Machine, Now, Record, Ticket, Unreadable, WriteId, tombstones, translate,
};
use zooka_coordinator::timers::{Alarm, Timers};
use zooka_types::{ErrorCode, Time, Writer};

use crate::format::{decode_key, encode_key};
use crate::rules::{Decision, Facts};
use crate::{
    Answer, Change, Config, Listed, Markers, Request, State, Transaction, TransactionalId,
};

/// How long a request waits for the change before it. Markers usually take a millisecond or so,
/// and a client that is turned away backs off for up to a hundred.
const PATIENCE: Duration = Duration::from_secs(1);

/// A producer has one request in flight, so more come only from rivals and retries.
const MAX_WAITING: usize = 16;

/// The pause after the log has refused the record that completes a transaction.
const COMPLETION_RETRY: Duration = Duration::from_millis(100);

pub struct Shard {
    config: Config,
    ids: BTreeMap<TransactionalId, Box<Tracked>>,
    writes: BTreeMap<WriteId, Write>,
    last_write: WriteId,
    timers: Timers<Timer>,
    now: Now,
    effects: Vec<Effect<Answer>>,
    markers: Vec<Markers>,
    /// The last new id was refused, and the log has said why.
    is_full: bool,
}

/// All but `stored` is lost in a failover.
#[derive(Default)]
struct Tracked {
    /// `None` until the id's first record commits.
    stored: Option<Transaction>,
    predecessor: Option<Writer>,
    is_writing: bool,
    delivery: Delivery,
    /// Of the open transaction. It counts from when this shard first saw it, since `started_at`
    /// comes from a wall clock, which may be another broker's.
    abort_deadline: Option<Time>,
    /// Oldest first.
    waiting: Vec<Waiting>,
    review: Alarm,
}

/// How far the markers of a prepared transaction are.
#[derive(Default, Clone, Copy, PartialEq)]
enum Delivery {
    #[default]
    Unsent,
    Sent,
    Written,
}

struct Waiting {
    ticket: Ticket,
    change: Change,
    until: Time,
    alarm: Alarm,
}

struct Write {
    ids: Vec<TransactionalId>,
    /// Taken when the write is overdue. The write itself may still commit.
    then: Option<Then>,
    overdue: Alarm,
    /// What the id's `predecessor` becomes.
    predecessor: Option<Writer>,
}

enum Then {
    Reply(Ticket, Answer),
    DecideAgain(Ticket, Change),
}

enum Timer {
    Review(TransactionalId),
    Patience(TransactionalId, Ticket),
    Write(WriteId),
}

impl Machine for Shard {
    type Request = Request;
    type Answer = Answer;

    fn replay(&mut self, entry: Entry<'_>) -> Result<(), Unreadable> {
        let Entry::Record { key, value, .. } = entry else { return Ok(()) };
        let Some(id) = decode_key(key)? else { return Ok(()) };
        let stored = value.map(Transaction::decode).transpose()?;
        let Some(tracked) = self.ids.get_mut(id) else {
            if stored.is_some() {
                self.ids.insert(id.into(), Box::new(Tracked { stored, ..Tracked::default() }));
            }
            return Ok(());
        };
        let writer = |stored: &Option<Transaction>| stored.as_ref().map(|stored| stored.writer);
        if writer(&tracked.stored) != writer(&stored) {
            tracked.predecessor = None;
        }
        let identify = |stored: &Transaction| (stored.state, stored.writer, stored.started_at);
        if tracked.stored.as_ref().map(identify) != stored.as_ref().map(identify) {
            tracked.abort_deadline = None;
        }
        tracked.stored = stored;
        tracked.delivery = Delivery::Unsent;
        if tracked.stored.is_none() && !tracked.is_writing {
            self.ids.remove(id);
        }
        Ok(())
    }

    fn step(&mut self, event: Event<Request>, now: Now) -> Vec<Effect<Answer>> {
        self.now = now;
        match event {
            Event::Started => {
                let ids: Vec<_> = self.ids.keys().cloned().collect();
                ids.iter().for_each(|id| self.proceed(id));
            }
            Event::Request(ticket, request) => self.serve(ticket, request),
            Event::Settled(write, outcome) => self.settle(write, outcome),
            Event::Tick => {}
        }
        self.ring_timers();
        mem::take(&mut self.effects)
    }

    fn deadline(&self) -> Option<Time> {
        self.timers.next()
    }
}

impl Shard {
    pub fn new(config: Config) -> Shard {
        Shard {
            config,
            ids: BTreeMap::new(),
            writes: BTreeMap::new(),
            last_write: WriteId::default(),
            timers: Timers::default(),
            now: Now::default(),
            effects: Vec::new(),
            markers: Vec::new(),
            is_full: false,
        }
    }

    /// Call it after each step. Each is given once, and is owed a `Request::MarkersWritten`.
    pub fn take_markers(&mut self) -> Vec<Markers> {
        mem::take(&mut self.markers)
    }

    fn facts(&self, id: &str) -> Facts<'_> {
        let tracked = self.ids.get(id);
        Facts {
            stored: tracked.and_then(|tracked| tracked.stored.as_ref()),
            predecessor: tracked.and_then(|tracked| tracked.predecessor),
            is_writing: tracked.is_some_and(|tracked| tracked.is_writing),
            now: self.now.wall,
        }
    }

    fn reply(&mut self, ticket: Ticket, answer: Result<Answer, ErrorCode>) {
        self.effects.push(Effect::Reply(ticket, answer));
    }

    fn serve(&mut self, ticket: Ticket, request: Request) {
        let answer = match request {
            Request::Change(id, change) => {
                if !matches!(change, Change::Init { .. }) || self.has_room_for(&id) {
                    return self.change(&id, ticket, change, self.now.time + PATIENCE);
                }
                Err(ErrorCode::PolicyViolation)
            }
            Request::Verify { id, writer, partitions } => {
                self.facts(&id).verify(writer, &partitions)
            }
            Request::Describe(id) => {
                let stored = self.facts(&id).stored.cloned();
                stored.map(Answer::Description).ok_or(ErrorCode::TransactionalIdNotFound)
            }
            Request::List => {
                let listed = self.ids.iter().filter_map(|(id, tracked)| {
                    let &Transaction { writer, state, started_at, .. } = tracked.stored.as_ref()?;
                    Some(Listed { id: id.clone(), producer: writer.id, state, started_at })
                });
                Ok(Answer::Listed(listed.collect()))
            }
            Request::MarkersWritten(id) => {
                if let Some(tracked) = self.ids.get_mut(&id)
                    && tracked.delivery == Delivery::Sent
                {
                    tracked.delivery = Delivery::Written;
                    self.review(&id);
                }
                Ok(Answer::Done)
            }
        };
        self.reply(ticket, answer);
    }

    fn has_room_for(&mut self, id: &str) -> bool {
        if self.ids.contains_key(id) {
            return true;
        }
        let was_full = mem::replace(&mut self.is_full, self.ids.len() >= self.config.max_ids);
        if self.is_full && !was_full {
            tracing::warn!(
                "transactional id {id:?} is refused, since its partition of __transaction_state is \
                 full; lower transactional.id.expiration.ms, or raise transaction.partition.max.ids"
            );
        }
        !self.is_full
    }

    fn change(&mut self, id: &TransactionalId, ticket: Ticket, change: Change, until: Time) {
        match self.facts(id).decide(&change) {
            Err(error) => self.reply(ticket, Err(error)),
            Ok(Decision::Answer(answer)) => self.reply(ticket, Ok(answer)),
            Ok(Decision::Store(next, answer)) => {
                let predecessor =
                    if let Change::Init { current, .. } = change { current } else { None };
                self.store(id, &next, Some(Then::Reply(ticket, answer)), predecessor);
            }
            Ok(Decision::Fence(abort)) => {
                self.store(id, &abort, Some(Then::DecideAgain(ticket, change)), None)
            }
            Ok(Decision::Wait) => match self.ids.get_mut(id) {
                Some(tracked) if tracked.waiting.len() < MAX_WAITING => {
                    let mut alarm = Alarm::default();
                    self.timers.set(&mut alarm, until, Timer::Patience(id.clone(), ticket));
                    tracked.waiting.push(Waiting { ticket, change, until, alarm });
                }
                _ => self.reply(ticket, Err(ErrorCode::ConcurrentTransactions)),
            },
        }
    }

    fn store(
        &mut self,
        id: &TransactionalId,
        next: &Transaction,
        then: Option<Then>,
        predecessor: Option<Writer>,
    ) {
        let record = Record::new(encode_key(id), Some(next.encode()));
        let mut write =
            Write { ids: vec![id.clone()], then, overdue: Alarm::default(), predecessor };
        if write.then.is_some() {
            let timer = Timer::Write(WriteId(self.last_write.0 + 1));
            self.timers.set(&mut write.overdue, self.now.time + next.timeout.max(PATIENCE), timer);
        }
        self.append(write, vec![vec![record]]);
    }

    fn append(&mut self, write: Write, batches: Vec<Vec<Record>>) {
        for id in &write.ids {
            let tracked = self.ids.entry(id.clone()).or_default();
            tracked.is_writing = true;
            self.timers.cancel(&mut tracked.review);
        }
        self.last_write.0 += 1;
        self.writes.insert(self.last_write, write);
        self.effects.push(Effect::Append(self.last_write, batches));
    }

    fn settle(&mut self, write: WriteId, outcome: Result<(), ErrorCode>) {
        let Some(mut write) = self.writes.remove(&write) else { return };
        self.timers.cancel(&mut write.overdue);
        for id in &write.ids {
            let Some(tracked) = self.ids.get_mut(id) else { continue };
            tracked.is_writing = false;
            if outcome.is_ok() {
                tracked.predecessor = write.predecessor.or(tracked.predecessor);
            }
            match (write.then.take(), outcome) {
                (Some(Then::Reply(ticket, answer)), Ok(())) => self.reply(ticket, Ok(answer)),
                (Some(Then::DecideAgain(ticket, change)), Ok(())) => {
                    let (until, alarm) = (self.now.time + PATIENCE, Alarm::default());
                    tracked.waiting.insert(0, Waiting { ticket, change, until, alarm });
                }
                (then, Err(error)) => self.refuse(then, error),
                (None, Ok(())) => {}
            }
            self.proceed(id);
        }
    }

    fn refuse(&mut self, then: Option<Then>, error: ErrorCode) {
        if let Some(Then::Reply(ticket, _) | Then::DecideAgain(ticket, _)) = then {
            let error =
                translate(error, ErrorCode::UnknownServerError, ErrorCode::CoordinatorNotAvailable);
            self.reply(ticket, Err(error));
        }
    }

    /// Does what follows from the id's state, now that no write of it is in flight.
    fn proceed(&mut self, id: &TransactionalId) {
        let waiting = self.ids.get_mut(id).map(|tracked| mem::take(&mut tracked.waiting));
        for Waiting { ticket, change, until, mut alarm } in waiting.into_iter().flatten() {
            self.timers.cancel(&mut alarm);
            self.change(id, ticket, change, until);
        }
        let Some(tracked) = self.ids.get_mut(id).filter(|tracked| !tracked.is_writing) else {
            return;
        };
        let Some(stored) = &tracked.stored else {
            self.ids.remove(id);
            return;
        };
        // Checks fall on multiples of their interval, so that all ids share one wake-up.
        let Now { time, wall } = self.now;
        let at = match (stored.state, tracked.delivery) {
            (State::Ongoing, _) => time.next_check(
                *tracked.abort_deadline.get_or_insert(time + stored.timeout) - time,
                self.config.timeout_check_interval,
            ),
            (State::Empty | State::CompleteCommit | State::CompleteAbort, _) => time.next_check(
                stored.updated_at + self.config.id_expiry - wall,
                self.config.expiry_check_interval,
            ),
            (_, Delivery::Unsent) => {
                tracked.delivery = Delivery::Sent;
                return self.markers.push(Markers {
                    id: id.clone(),
                    writer: stored.writer,
                    commit: stored.state == State::PrepareCommit,
                    partitions: stored.partitions.iter().cloned().collect(),
                });
            }
            (_, Delivery::Sent) => return,
            (_, Delivery::Written) => time + COMPLETION_RETRY,
        };
        self.timers.set(&mut tracked.review, at, Timer::Review(id.clone()));
    }

    /// Completes or aborts the id's transaction if that is due. Returns whether the id has expired.
    fn review(&mut self, id: &TransactionalId) -> bool {
        let Some(stored) = self.facts(id).stored else { return false };
        let Now { time, wall } = self.now;
        let abort_deadline = self.ids.get(id).and_then(|tracked| tracked.abort_deadline);
        let next = match stored.state {
            State::PrepareCommit | State::PrepareAbort => stored.completed(wall),
            State::Ongoing if abort_deadline.is_some_and(|deadline| deadline <= time) => {
                tracing::info!(
                    "aborting the transaction of {id:?}: it is older than its timeout, {:?}",
                    stored.timeout
                );
                stored.fenced(wall)
            }
            state
                if state != State::Ongoing && stored.updated_at + self.config.id_expiry <= wall =>
            {
                return true;
            }
            // The wall clock has been set back.
            _ => {
                self.proceed(id);
                return false;
            }
        };
        self.store(id, &next, None, None);
        false
    }

    fn ring_timers(&mut self) {
        let mut expired = Vec::new();
        while let Some(timer) = self.timers.pop_due(self.now.time) {
            match timer {
                Timer::Review(id) => expired.extend(self.review(&id).then_some(id)),
                Timer::Patience(id, ticket) => {
                    if let Some(tracked) = self.ids.get_mut(&id) {
                        tracked.waiting.retain(|waiting| waiting.ticket != ticket);
                    }
                    self.reply(ticket, Err(ErrorCode::ConcurrentTransactions));
                }
                Timer::Write(write) => {
                    let then = self.writes.get_mut(&write).and_then(|write| write.then.take());
                    self.refuse(then, ErrorCode::RequestTimedOut);
                }
            }
        }
        if !expired.is_empty() {
            let batches = tombstones(&expired.iter().map(|id| encode_key(id)).collect::<Vec<_>>());
            self.append(
                Write { ids: expired, then: None, overdue: Alarm::default(), predecessor: None },
                batches,
            );
        }
    }
}

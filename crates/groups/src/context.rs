//! What the groups of a shard share: settings, the time, deadlines, writes in flight and effects.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use zooka_types::{ErrorCode, TopicPartition};

use crate::classic::Replacement;
use crate::consumer::Stored;
use crate::machine::{Effect, InTransaction, Now, Record, Ticket, WriteId};
use crate::timers::{Alarm, Timers};
use crate::{Answer, Catalog, CatalogSource, Config, Generation, Text};

pub(crate) enum Timer {
    Session {
        group: Text,
        member: Text,
    },
    /// The end of the wait for joins or for syncs.
    Phase {
        group: Text,
    },
    /// The end of a member's time to give up partitions.
    Revocation {
        group: Text,
        member: Text,
    },
    /// The end of the pause between two writes of a group.
    Store {
        group: Text,
    },
    Retention {
        group: Text,
    },
    Write(WriteId),
}

pub(crate) struct Write {
    pub group: Text,
    pub hold: Hold,
    /// Taken when the write is overdue. The write itself may still commit.
    pub waiter: Option<Waiter>,
    pub overdue: Alarm,
}

/// What stays in doubt until a write is settled.
pub(crate) enum Hold {
    Nothing,
    Offsets(Vec<TopicPartition>),
    /// The write deletes the group.
    Group,
}

/// Who waits for a write.
pub(crate) enum Waiter {
    Assignment(Generation),
    Replacement(Box<Replacement>),
    Consumers(Stored),
    /// `outcomes` holds `Ok` for each offset that was written.
    Commit {
        ticket: Ticket,
        outcomes: Vec<Result<(), ErrorCode>>,
    },
    Removal {
        ticket: Ticket,
        answer: Box<Answer>,
    },
}

pub(crate) struct Context {
    pub config: Config,
    pub now: Now,
    pub timers: Timers<Timer>,
    pub writes: BTreeMap<WriteId, Write>,
    pub effects: Vec<Effect<Answer>>,
    pub catalog: CatalogSource,
    last_write: WriteId,
    random: StdRng,
}

impl Context {
    pub fn new(config: Config, seed: u64) -> Context {
        Context {
            config,
            now: Now::default(),
            timers: Timers::default(),
            writes: BTreeMap::new(),
            effects: Vec::new(),
            catalog: Box::new(|| None),
            last_write: WriteId::default(),
            random: StdRng::seed_from_u64(seed),
        }
    }

    pub fn catalog(&self) -> Option<Arc<Catalog>> {
        (self.catalog)()
    }

    pub fn next_write(&self) -> WriteId {
        WriteId(self.last_write.0 + 1)
    }

    pub fn reply(&mut self, ticket: Ticket, answer: Result<Answer, ErrorCode>) {
        self.effects.push(Effect::Reply(ticket, answer));
    }

    /// Refuses a request that was parked, if there is one.
    pub fn refuse(&mut self, ticket: Option<Ticket>, error: ErrorCode) {
        self.effects.extend(ticket.map(|ticket| Effect::Reply(ticket, Err(error))));
    }

    pub fn ring_after(&mut self, alarm: &mut Alarm, delay: Duration, timer: Timer) {
        self.timers.set(alarm, self.now.time + delay, timer);
    }

    pub fn append(
        &mut self,
        group: &Text,
        batches: Vec<Vec<Record>>,
        hold: Hold,
        waiter: Option<Waiter>,
    ) {
        let id = self.begin_write(group, hold, waiter);
        self.effects.push(Effect::Append(id, batches));
    }

    pub fn append_in_transaction(
        &mut self,
        group: &Text,
        records: Vec<Record>,
        transaction: InTransaction,
        hold: Hold,
        waiter: Waiter,
    ) {
        let id = self.begin_write(group, hold, Some(waiter));
        self.effects.push(Effect::AppendInTransaction(id, records, transaction));
    }

    fn begin_write(&mut self, group: &Text, hold: Hold, waiter: Option<Waiter>) -> WriteId {
        let id = self.next_write();
        self.last_write = id;
        let mut overdue = Alarm::default();
        if waiter.is_some() {
            self.ring_after(&mut overdue, self.config.commit_timeout, Timer::Write(id));
        }
        self.writes.insert(id, Write { group: group.clone(), hold, waiter, overdue });
        id
    }

    pub fn new_member_id(&mut self, prefix: &str) -> Text {
        let uuid = uuid::Builder::from_random_bytes(self.random.random()).into_uuid();
        format!("{prefix}-{uuid}").into()
    }
}

/// Whether a client is done with a request, or its ticket was kept for a later reply.
pub(crate) enum Progress {
    Answered(Answer),
    Parked,
}

//! A shard on a log in memory, with a clock that jumps from deadline to deadline.

use std::collections::VecDeque;
use std::time::Duration;

use zooka_coordinator::machine::{Effect, Event, Machine, Now, Record, Ticket, WriteId};
use zooka_transactions::{Answer, Config, Markers, Request, Shard};
use zooka_types::{ErrorCode, Offset, Time, Timestamp};

pub enum Output {
    Write(Vec<Record>),
    Reply(Ticket, Result<Answer, ErrorCode>),
    Markers(Markers),
}

pub struct Driver {
    shard: Shard,
    now: Now,
    /// All since the test last took them.
    pub outputs: Vec<Output>,
    /// Appends wait for `commit_one`.
    pub holding: bool,
    pub refusal: Option<ErrorCode>,
    pub log: Vec<Record>,
    tickets: u64,
    uncommitted: VecDeque<(WriteId, Vec<Record>)>,
}

impl Driver {
    pub fn new() -> Driver {
        Driver {
            shard: Shard::new(Config::default()),
            now: Now { time: Time(0), wall: Timestamp(1_700_000_000_000) },
            outputs: Vec::new(),
            holding: false,
            refusal: None,
            log: Vec::new(),
            tickets: 0,
            uncommitted: VecDeque::new(),
        }
    }

    pub fn wall(&mut self) -> &mut Timestamp {
        &mut self.now.wall
    }

    fn step(&mut self, event: Event<Request>) {
        let mut refused = Vec::new();
        for effect in self.shard.step(event, self.now) {
            match (effect, self.refusal) {
                (Effect::Append(write, _), Some(error)) => {
                    refused.push(Event::Settled(write, Err(error)))
                }
                (Effect::Append(write, batches), None) => {
                    self.outputs.push(Output::Write(batches.concat()));
                    self.uncommitted.push_back((write, batches.concat()));
                }
                (Effect::Reply(ticket, answer), _) => {
                    self.outputs.push(Output::Reply(ticket, answer))
                }
                (other, _) => panic!("{other:?}"),
            }
        }
        self.outputs.extend(self.shard.take_markers().into_iter().map(Output::Markers));
        refused.into_iter().for_each(|event| self.step(event));
        while !self.holding && self.commit_one() {}
    }

    pub fn ask(&mut self, request: Request) -> Ticket {
        self.tickets += 1;
        self.step(Event::Request(Ticket(self.tickets), request));
        Ticket(self.tickets)
    }

    pub fn commit_one(&mut self) -> bool {
        let Some((write, records)) = self.uncommitted.pop_front() else { return false };
        for record in records {
            self.shard.replay(record.at(Offset(self.log.len() as i64))).unwrap();
            self.log.push(record);
        }
        self.step(Event::Settled(write, Ok(())));
        true
    }

    /// Lets the log work again.
    pub fn heal(&mut self) {
        (self.holding, self.refusal) = (false, None);
        while self.commit_one() {}
    }

    pub fn advance(&mut self, span: Duration) {
        let end = self.now.time + span;
        loop {
            let time = self.shard.deadline().map_or(end, |deadline| deadline.min(end));
            self.now = Now { time, wall: self.now.wall + (time - self.now.time) };
            self.step(Event::Tick);
            if time == end {
                return;
            }
        }
    }

    /// The new leader has the first `kept` of the writes that had not committed.
    pub fn fail_over(&mut self, kept: usize) {
        self.log.extend(self.uncommitted.drain(..).take(kept).flat_map(|(_, records)| records));
        self.shard = Shard::new(Config::default());
        for (offset, record) in (0..).zip(&self.log) {
            self.shard.replay(record.at(Offset(offset))).unwrap();
        }
        self.holding = false;
        self.step(Event::Started);
    }
}

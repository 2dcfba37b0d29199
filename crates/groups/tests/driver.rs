//! A shard on a log in memory, with a clock that jumps from deadline to deadline.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use zooka_groups::machine::{Effect, Entry, Event, Machine, Now, Record, Ticket, WriteId};
use zooka_groups::{Answer, Catalog, Config, Request, Shard, Topic};
use zooka_types::{ErrorCode, Offset, ProducerId, Time, Timestamp, TopicId, Uuid};

pub enum Logged {
    Record(Option<ProducerId>, Record),
    Marker(ProducerId, bool),
}

pub struct Driver {
    pub config: Config,
    pub shard: Shard,
    pub now: Now,
    /// Every effect since the test last took them.
    pub effects: Vec<Effect<Answer>>,
    /// Appends wait for `commit_one`.
    pub holding: bool,
    pub refusal: Option<ErrorCode>,
    pub tickets: u64,
    pub catalog: Arc<Mutex<Arc<Catalog>>>,
    log: Vec<Logged>,
    uncommitted: VecDeque<(WriteId, Option<ProducerId>, Vec<Record>)>,
}

fn replay(shard: &mut Shard, position: usize, logged: &Logged) {
    let entry = match logged {
        Logged::Record(transaction, Record { key, value, topic_id }) => {
            let offset = Offset(position as i64);
            Entry::Record {
                offset,
                transaction: *transaction,
                key,
                value: value.as_deref(),
                topic_id: *topic_id,
            }
        }
        &Logged::Marker(producer, commit) => Entry::Marker { producer, commit },
    };
    shard.replay(entry).unwrap();
}

impl Driver {
    pub fn new(config: Config) -> Driver {
        let mut driver = Driver {
            shard: Shard::new(config.clone(), 0),
            config,
            now: Now { time: Time(0), wall: Timestamp(1_700_000_000_000) },
            effects: Vec::new(),
            holding: false,
            refusal: None,
            tickets: 0,
            catalog: Arc::default(),
            log: Vec::new(),
            uncommitted: VecDeque::new(),
        };
        driver.fail_over();
        driver
    }

    fn step(&mut self, event: Event<Request>) {
        let effects = self.shard.step(event, self.now);
        self.effects.extend(effects.clone());
        let mut refused = Vec::new();
        for effect in effects {
            match (effect, self.refusal) {
                (
                    Effect::Append(write, _) | Effect::AppendInTransaction(write, ..),
                    Some(error),
                ) => refused.push(Event::Settled(write, Err(error))),
                (Effect::Append(write, batches), None) => {
                    self.uncommitted.push_back((write, None, batches.concat()))
                }
                (Effect::AppendInTransaction(write, records, transaction), None) => {
                    self.uncommitted.push_back((write, Some(transaction.writer.id), records))
                }
                (Effect::Reply(..), _) => {}
            }
        }
        refused.into_iter().for_each(|event| self.step(event));
        while !self.holding && self.commit_one() {}
    }

    pub fn ask(&mut self, request: Request) -> Ticket {
        self.tickets += 1;
        self.step(Event::Request(Ticket(self.tickets), request));
        Ticket(self.tickets)
    }

    /// For a request that is answered at once.
    pub fn read(&mut self, request: Request) -> Result<Answer, ErrorCode> {
        self.ask(request);
        let Some(Effect::Reply(_, answer)) = self.effects.pop() else { panic!("it was parked") };
        answer
    }

    /// With no partitions the topic is deleted.
    pub fn set_topic(&mut self, name: &str, partitions: i32) {
        let mut catalog = self.catalog.lock().unwrap();
        let mut topics = catalog.topics().clone();
        topics.insert(name.parse().unwrap(), Topic { id: topic_id(name), partitions });
        *catalog = Arc::new(topics.into_iter().filter(|(_, it)| it.partitions > 0).collect());
    }

    pub fn write(&mut self, logged: Logged) {
        replay(&mut self.shard, self.log.len(), &logged);
        self.log.push(logged);
    }

    pub fn commit_one(&mut self) -> bool {
        let Some((write, producer, records)) = self.uncommitted.pop_front() else { return false };
        records.into_iter().for_each(|record| self.write(Logged::Record(producer, record)));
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

    /// What another broker would load. It has only the committed records.
    pub fn successor(&self) -> Shard {
        let mut shard = Shard::new(self.config.clone(), self.tickets + 1);
        let catalog = self.catalog.clone();
        shard.read_topics_from(Box::new(move || Some(catalog.lock().unwrap().clone())));
        self.log
            .iter()
            .enumerate()
            .for_each(|(position, logged)| replay(&mut shard, position, logged));
        shard
    }

    pub fn fail_over(&mut self) {
        self.shard = self.successor();
        self.uncommitted.clear();
        self.holding = false;
        self.step(Event::Started);
    }
}

/// The name, padded with spaces.
pub fn topic_id(name: &str) -> TopicId {
    Uuid(format!("{name:16}").into_bytes().try_into().unwrap())
}

/// A consumer's metadata at version 0.
pub fn subscription<'a>(topics: impl Iterator<Item = &'a str> + Clone) -> bytes::Bytes {
    let mut out = vec![0, 0];
    out.extend((topics.clone().count() as i32).to_be_bytes());
    for topic in topics {
        out.extend((topic.len() as i16).to_be_bytes());
        out.extend(topic.bytes());
    }
    out.extend([0xff; 4]);
    out.into()
}

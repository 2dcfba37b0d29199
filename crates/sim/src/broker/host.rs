//! A broker's machine: its disk, its power, and the start and end of its process (`start.rs`,
//! `stop.rs`).

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use zooka_groups::Shard;
use zooka_log::{LogDir, MemoryDisk, Meta, OpenFiles};
use zooka_membership::{LogsFound, Place};
use zooka_types::{BrokerId, Time, TopicName};

use super::membership::{Membership, Sector};
use super::{Coordinator, Partition, Process, stored};
use crate::Count;
use crate::clients::{group_config, transaction_config};
use crate::env::Env;
use crate::message::{Caller, Message, Node, Response};
use crate::zookeeper;

/// From the loading of the logs to the first word with ZooKeeper.
const LONGEST_START: Duration = Duration::from_millis(80);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    Kill,
    PowerLoss,
    /// The process is killed, and its volume loses its unsynced writes with no reboot.
    Remount,
    /// The process is killed, and its disk replaced.
    Wipe,
}

pub struct Host {
    pub id: BrokerId,
    disk: Arc<MemoryDisk>,
    sector: Sector,
    boot: u64,
    mount_id: u64,
    disk_serial: u64,
    is_dark: bool,
    pub process: Option<Process>,
    /// Nothing runs before this, be it a process that is paused or one yet to start.
    resumes_at: Time,
    /// How long the process stays away once it has handed over.
    rest: Duration,
    backlog: VecDeque<(Node, Message)>,
}

impl Host {
    pub fn new(id: BrokerId) -> Host {
        Host {
            id,
            disk: MemoryDisk::new(),
            sector: Sector::default(),
            boot: 0,
            mount_id: 0,
            disk_serial: 0,
            is_dark: false,
            process: None,
            resumes_at: Time(0),
            rest: Duration::ZERO,
            backlog: VecDeque::new(),
        }
    }

    pub fn receive(&mut self, from: Node, message: Message, env: &mut Env) {
        match (&self.process, &message) {
            (Some(_), _) => self.backlog.push_back((from, message)),
            (None, Message::Request(call, _)) if !self.is_dark => {
                env.reply(Caller { node: from, call: *call }, Response::Refused);
            }
            (None, _) => {}
        }
    }

    pub fn poll(&mut self, env: &mut Env) {
        if !env.is_due(self.resumes_at) {
            return;
        }
        self.disk.set_time(env.wall());
        if self.process.is_none() {
            self.process = Some(self.start(env));
        }
        let Some(process) = &mut self.process else { return };
        if let Some((from, message)) = self.backlog.pop_front() {
            process.receive(from, message, env);
        }
        process.poll(env);
        if !self.backlog.is_empty() {
            env.wake_at(env.now);
        }
        if process.membership.is_refused || process.petitions.is_relieved {
            self.stop_cleanly(env);
        }
    }

    pub fn pause(&mut self, until: Time) {
        self.resumes_at = self.resumes_at.max(until);
    }

    /// Begins a controlled shutdown.
    pub fn retire(&mut self, rest: Duration, env: &mut Env) {
        if let Some(process) = &mut self.process {
            self.rest = rest;
            process.petitions.hand_over(env);
        }
    }

    pub fn stop(&mut self, how: Stop, until: Time, env: &mut Env) {
        self.backlog.clear();
        self.resumes_at = until;
        if let Some(mut process) = self.process.take() {
            // Without power no connection is closed: its peers hear nothing.
            if how != Stop::PowerLoss {
                process.hang_up(env);
            }
            self.sector = process.membership.sector;
        }
        match how {
            Stop::Kill => {}
            Stop::PowerLoss => {
                self.disk.crash(env.dice.number());
                self.sector.crash(env);
                (self.boot, self.is_dark) = (self.boot + 1, true);
            }
            Stop::Remount => {
                self.disk.crash(env.dice.number());
                self.sector.crash(env);
                self.mount_id += 1;
            }
            Stop::Wipe => {
                (self.disk, self.sector) = (MemoryDisk::new(), Sector::default());
                self.disk_serial += 1;
            }
        }
    }

    fn stop_cleanly(&mut self, env: &mut Env) {
        let Some(process) = &mut self.process else { return };
        note!(env, "stops cleanly");
        env.count(Count::CleanStop);
        for partition in process.partitions.values_mut() {
            stored(partition.replica.log.close());
        }
        stored(process.dir.close(process.high_watermarks()));
        process.zk.close(env);
        let until = env.after(self.rest);
        self.stop(Stop::Kill, until, env);
    }

    fn start(&mut self, env: &mut Env) -> Process {
        self.is_dark = false;
        let (plan, boot) = (env.plan.clone(), self.boot.to_string());
        let dir = stored(LogDir::open(self.disk.clone(), Path::new("/data"), OpenFiles::new(16)));
        let place = Place { boot: Some(boot.clone()), file: self.disk_serial.to_string() };
        let mut sector = std::mem::take(&mut self.sector);
        let heritage = sector.open(&place);

        stored(dir.write_meta(&Meta { broker_id: Some(self.id), cluster_id: Some("sim".into()) }));
        let (clean_stop, topics) = (dir.was_clean(), &*plan);
        let config = |name: &TopicName| topics.topic(name).log.clone();
        let page_cache_id = format!("{boot}/{}", self.mount_id);
        let loaded = stored(dir.load(Some(&page_cache_id), &config, env.wall()));
        let has_lost_records = loaded.has_lost_records;
        let found =
            LogsFound { clean_stop, has_lost_records, page_cache_lost: loaded.page_cache_lost };
        note!(env, "starts with {found:?}, and doubt {:?}", heritage.doubt(found));
        let partitions = loaded.logs.into_iter().map(|(log, high_watermark)| {
            let (name, end) = (log.partition().clone(), log.end_offset());
            note!(env, "loads {name} up to {end}, high watermark {high_watermark}");
            (name, Partition::new(self.id, log, high_watermark, env))
        });
        let mut process = Process {
            id: self.id,
            partitions: partitions.collect(),
            dir,
            view: Default::default(),
            fence: Default::default(),
            early_orders: VecDeque::new(),
            zk: zookeeper::Client::new(env.within(LONGEST_START)),
            membership: Membership::new(self.id, sector, place, heritage, found, env),
            control: Default::default(),
            petitions: Default::default(),
            groups: Coordinator::new(|seed| Shard::new(group_config(), seed), Response::Group),
            transactions: Coordinator::new(
                |_| zooka_transactions::Shard::new(transaction_config()),
                |answer, _| Response::Transaction(answer),
            )
            .on_committed_log(),
            deliveries: Vec::new(),
            calls: Default::default(),
            deletions: VecDeque::new(),
            next_upkeep: env.now,
            next_lag_check: env.now,
        };
        process.delete_later(loaded.leftovers, env);
        process
    }
}

impl Process {
    /// What the kernel does for a process that has ended.
    fn hang_up(&mut self, env: &mut Env) {
        for caller in self.membership.watchers.drain(..) {
            env.reply(caller, Response::Closed);
        }
        self.partitions.values_mut().for_each(|it| it.dismiss_waiters(&Response::Closed, env));
    }
}

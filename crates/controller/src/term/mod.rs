//! One term as controller: the loop that keeps the tree, our picture of it and the brokers in step.

mod announce;
mod brokers;
mod deletion;
mod doubts;
mod elections;
mod housekeeping;
mod isr;
mod reassignment;
mod replacement;
mod settle;
mod states;
mod topic_configs;
mod topics;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::mem::take;
use std::time::Duration;

use zooka_types::{BrokerId, ControllerEpoch, ErrorCode, Time, TopicId, TopicName, TopicPartition};
use zooka_znodes::paths;

use crate::partition::{Brokers, Topics};
use crate::port::{Flow, Halt, Port, RETRY_PAUSE};
use crate::subject::Subject;
use crate::tree::Fence;
use crate::{Request, Response};

/// After a failover, brokers get this long to register before leadership is first balanced.
const FIRST_BALANCE: Duration = Duration::from_secs(5);
/// How long a stopping broker is kept waiting for one that is slow to hear of the handover.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(1);

/// What an election was won with.
#[derive(Clone, Copy)]
pub(crate) struct Mandate {
    pub epoch: ControllerEpoch,
    pub fence: Fence,
    /// Of our `/controller`.
    pub czxid: i64,
}

pub(crate) struct Term<'a> {
    port: &'a mut Port,
    mandate: Mandate,
    brokers: Brokers,
    /// Brokers with replicas but no registration, and since when we have known that.
    absent: BTreeMap<BrokerId, Time>,
    doubts: BTreeMap<BrokerId, doubts::Doubt>,
    /// Those being deleted are in `deletions` instead.
    topics: Topics,
    names: BTreeMap<TopicId, TopicName>,
    /// Topics and states that may have served clients, but cannot be read.
    unread: BTreeSet<Subject>,
    deletions: BTreeMap<TopicName, deletion::Deletion>,
    moving: BTreeSet<TopicPartition>,
    plan: Option<reassignment::Plan>,
    /// Replicas that were moved away, until their broker confirms that it has deleted them.
    strays: BTreeMap<BrokerId, BTreeSet<TopicPartition>>,
    /// Partitions whose state has to be decided afresh.
    dirty: BTreeSet<TopicPartition>,
    /// Partitions to decide and announce again after the retry pause.
    postponed: BTreeSet<TopicPartition>,
    outbox: announce::Outbox,
    retry_at: Option<Time>,
    balance_at: Time,
    replace_not_before: Time,
}

impl<'a> Term<'a> {
    pub fn new(port: &'a mut Port, mandate: Mandate) -> Term<'a> {
        port.stale = Subject::ROOTS.into();
        Term {
            balance_at: port.now + FIRST_BALANCE,
            port,
            mandate,
            brokers: Brokers::new(),
            absent: BTreeMap::new(),
            doubts: BTreeMap::new(),
            topics: Topics::default(),
            names: BTreeMap::new(),
            unread: BTreeSet::new(),
            deletions: BTreeMap::new(),
            moving: BTreeSet::new(),
            plan: None,
            strays: BTreeMap::new(),
            dirty: BTreeSet::new(),
            postponed: BTreeSet::new(),
            outbox: announce::Outbox::default(),
            retry_at: None,
            replace_not_before: Time::default(),
        }
    }

    pub async fn run(mut self) -> Flow<Infallible> {
        loop {
            self.catch_up().await?;
            if let Some((ticket, request)) = self.port.requests.pop_front() {
                self.serve(ticket, request).await?;
            } else if self.is_idle() {
                let deadlines = [self.retry_at, self.balance_deadline(), self.replace_deadline()];
                self.port.pause(deadlines.into_iter().flatten().min()).await;
            }
        }
    }

    fn is_idle(&self) -> bool {
        self.dirty.is_empty()
            && self.port.stale.is_empty()
            && self.port.completed.is_empty()
            && !self.port.settings_changed
    }

    /// Leadership comes first, and what can wait until brokers have been told comes after.
    async fn catch_up(&mut self) -> Flow {
        if self.retry_at.take_if(|at| *at <= self.port.now).is_some() {
            self.retry();
        }
        if take(&mut self.port.settings_changed) {
            let leaderless = self.topics.iter().filter(|(_, each)| each.leader().is_none());
            self.dirty.extend(leaderless.map(|(key, _)| key));
        }
        for completed in take(&mut self.port.completed) {
            self.note_completed(completed);
        }
        let stale = take(&mut self.port.stale);
        self.read_cluster(&stale).await?;
        self.settle().await?;
        self.announce();

        if stale.contains(&Subject::Reassignments) {
            self.follow_plan().await?;
        }
        if stale.contains(&Subject::PreferredElection) {
            self.elect_by_znode().await?;
        }
        if stale.contains(&Subject::IsrChanges) {
            self.take_isr_changes().await?;
        }
        if stale.contains(&Subject::LogDirEvents) {
            self.take_log_dir_events().await?;
        }
        self.balance().await?;
        self.replace_absent_brokers().await?;
        self.settle().await?;
        self.announce();

        self.close_doubts().await?;
        self.trim_plan().await?;
        self.finish_deletions().await?;
        if stale.contains(&Subject::Features) {
            self.enable_features().await?;
        }
        if !self.postponed.is_empty() || !self.port.postponed.is_empty() {
            self.retry_at.get_or_insert(self.port.now + RETRY_PAUSE);
        }
        Ok(())
    }

    async fn read_cluster(&mut self, stale: &BTreeSet<Subject>) -> Flow {
        if stale.contains(&Subject::Controller) {
            let holder = self.port.stats(vec![paths::CONTROLLER.into()], true).await?.remove(0);
            if holder.is_none_or(|holder| holder.czxid != self.mandate.czxid) {
                return Err(Halt::Deposed);
            }
        }
        if stale.contains(&Subject::Brokers) {
            self.read_brokers().await?;
        }
        let (mut topics, mut states) = (BTreeSet::new(), Vec::new());
        for subject in stale {
            match subject {
                Subject::TopicList => topics.extend(self.list_topics().await?),
                Subject::Topic(name) => topics.extend([name.clone()]),
                Subject::TopicConfig(name) => self.reconsider_leaderless(name),
                Subject::State(key) if self.unread.contains(subject) => states.push(key.clone()),
                _ => {}
            }
        }
        self.read_topics(topics).await?;
        self.read_states(states).await?;
        if stale.contains(&Subject::Deletions) {
            self.read_deletions().await?;
        }
        Ok(())
    }

    fn retry(&mut self) {
        let postponed = take(&mut self.port.postponed);
        self.port.stale.extend(postponed);
        for key in take(&mut self.postponed) {
            self.outbox.failed_replicas(&key);
            self.dirty.insert(key);
        }
    }

    async fn serve(&mut self, ticket: u64, request: Request) -> Flow {
        match self.decide_request(request).await {
            Ok(Ok(response @ Response::ControlledShutdown(_))) => {
                self.announce();
                self.port.respond_when_heard(ticket, response, HANDOVER_PATIENCE);
            }
            Ok(response) => {
                self.announce();
                self.port.respond(ticket, response);
            }
            Err(halt) => {
                self.port.respond(ticket, Err(ErrorCode::NotController));
                return Err(halt);
            }
        }
        Ok(())
    }

    async fn decide_request(&mut self, request: Request) -> Flow<Result<Response, ErrorCode>> {
        if let Err(code) = self.check_sender(&request) {
            return Ok(Err(code));
        }
        Ok(Ok(match request {
            Request::AlterPartition { broker, proposals, is_irrevocable, .. } => {
                let mut results = self.alter_partitions(broker, &proposals).await?;
                if is_irrevocable {
                    self.fence_refused(&proposals, &mut results);
                }
                Response::AlterPartition(results)
            }
            Request::ControlledShutdown { broker, .. } => {
                Response::ControlledShutdown(self.hand_over(broker).await?)
            }
            Request::AllocateProducerIds { broker, .. } => {
                let block = self.allocate_producer_ids(broker).await?;
                return Ok(block.map(Response::AllocateProducerIds));
            }
            Request::Elect { election, partitions } => {
                Response::Elect(self.elect(election, partitions).await?)
            }
            Request::Reassign(targets) => {
                Response::Reassign(self.reassign_on_request(targets).await?)
            }
            Request::ListReassignments => {
                let assigned = |key: &TopicPartition| {
                    Some((key.clone(), self.topics.get(key)?.assignment.clone()))
                };
                Response::ListReassignments(self.moving.iter().filter_map(assigned).collect())
            }
            Request::NameTopics(ids) => {
                let named = |id| Some((id, self.names.get(&id)?.clone()));
                Response::NameTopics(ids.into_iter().filter_map(named).collect())
            }
        }))
    }

    /// A request from an earlier registration of a broker speaks for a state that is gone.
    fn check_sender(&self, request: &Request) -> Result<(), ErrorCode> {
        let known = |broker| self.brokers.get(broker).map(|live| live.epoch);
        match request {
            Request::AlterPartition { broker, epoch, .. }
            | Request::AllocateProducerIds { broker, epoch }
                if epoch.is_none() || *epoch != known(broker) =>
            {
                Err(ErrorCode::StaleBrokerEpoch)
            }
            Request::ControlledShutdown { broker, .. } if known(broker).is_none() => {
                Err(ErrorCode::BrokerNotAvailable)
            }
            Request::ControlledShutdown { broker, epoch: epoch @ Some(_) }
                if *epoch < known(broker) =>
            {
                Err(ErrorCode::StaleBrokerEpoch)
            }
            _ => Ok(()),
        }
    }
}

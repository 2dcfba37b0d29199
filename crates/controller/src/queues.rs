//! What each broker has yet to hear. A queue keeps only the latest news of each partition, so it
//! never holds more than two rounds of commands: the one being sent, and the next.

use std::collections::{BTreeMap, VecDeque};
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use zooka_types::{
    BrokerEpoch, BrokerId, BrokerInfo, ControllerEpoch, HostPort, LeaderEpoch, PartitionRole, Time,
    TopicPartition,
};

use crate::{Answer, Command, Delivery, Fate, PartitionMetadata, Stop};

/// Keeps a command far below the 100 MiB that brokers accept by default.
const MAX_PARTITIONS_IN_COMMAND: usize = 200_000;
const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const LONGEST_BACKOFF: Duration = Duration::from_secs(1);
/// A broker that has just died fails a few times before its registration goes.
const FAILURES_BEFORE_COMPLAINT: u32 = 9;

/// A command that a broker has carried out.
pub(crate) struct Completed {
    pub by: BrokerId,
    pub broker_epoch: BrokerEpoch,
    pub command: Arc<Command>,
    pub answer: Answer,
}

#[derive(Default)]
pub(crate) struct Queues {
    controller_epoch: ControllerEpoch,
    brokers: Arc<[BrokerInfo]>,
    queues: BTreeMap<BrokerId, Queue>,
    next_tag: u64,
}

pub(crate) struct Queue {
    broker_epoch: BrokerEpoch,
    address: HostPort,
    news: News,
    round: VecDeque<Arc<Command>>,
    /// The tag of the delivery of the round's first command.
    under_way: Option<u64>,
    failures: u32,
    not_before: Time,
}

#[derive(Default)]
struct News {
    brokers_changed: bool,
    /// A broker is new or has a new address.
    broker_arrived: bool,
    removals: BTreeMap<TopicPartition, Arc<PartitionMetadata>>,
    /// Stops that precede any role in this round, as they belong to an earlier life of the replica.
    early_stops: BTreeMap<TopicPartition, Stop>,
    /// With `is_new`.
    roles: BTreeMap<TopicPartition, (Arc<PartitionMetadata>, bool)>,
    metadata: BTreeMap<TopicPartition, Arc<PartitionMetadata>>,
    late_stops: BTreeMap<TopicPartition, Stop>,
    probes: BTreeMap<TopicPartition, LeaderEpoch>,
}

impl Queues {
    /// Opens and closes queues to match the live brokers. Returns those with a new, empty queue.
    pub fn set_brokers(
        &mut self,
        controller_epoch: ControllerEpoch,
        live: Vec<(BrokerInfo, BrokerEpoch, HostPort)>,
    ) -> Vec<BrokerId> {
        let brokers: Arc<[BrokerInfo]> = live.iter().map(|(info, ..)| info.clone()).collect();
        let arrived = brokers.iter().any(|broker| !self.brokers.contains(broker));
        let changed = brokers != self.brokers;
        (self.controller_epoch, self.brokers) = (controller_epoch, brokers);
        let mut old = take(&mut self.queues);
        let mut newcomers = Vec::new();
        for (BrokerInfo { id, .. }, broker_epoch, address) in live {
            let mut queue = match old.remove(&id) {
                Some(queue) if queue.broker_epoch == broker_epoch => Queue { address, ..queue },
                _ => {
                    newcomers.push(id);
                    Queue::new(broker_epoch, address)
                }
            };
            queue.news.brokers_changed |= changed;
            queue.news.broker_arrived |= arrived;
            self.queues.insert(id, queue);
        }
        newcomers
    }

    pub fn close(&mut self) {
        *self = Queues { next_tag: self.next_tag, ..Queues::default() };
    }

    pub fn get(&mut self, broker: BrokerId) -> Option<&mut Queue> {
        self.queues.get_mut(&broker)
    }

    pub fn all(&mut self) -> impl Iterator<Item = (BrokerId, &mut Queue)> {
        self.queues.iter_mut().map(|(id, queue)| (*id, queue))
    }

    /// True only after `due`, which turns all news into rounds.
    pub fn are_empty(&self) -> bool {
        self.queues.values().all(|queue| queue.round.is_empty())
    }

    pub fn deadline(&self) -> Option<Time> {
        let is_waiting = |queue: &&Queue| queue.under_way.is_none() && !queue.round.is_empty();
        self.queues.values().filter(is_waiting).map(|queue| queue.not_before).min()
    }

    pub fn due(&mut self, now: Time) -> Vec<Delivery> {
        let mut deliveries = Vec::new();
        for (to, queue) in &mut self.queues {
            if queue.round.is_empty() {
                queue.round.extend(take(&mut queue.news).into_round(&self.brokers));
            }
            if let Some(command) = queue.round.front()
                && queue.under_way.is_none()
                && queue.not_before <= now
            {
                self.next_tag += 1;
                queue.under_way = Some(self.next_tag);
                deliveries.push(Delivery {
                    tag: self.next_tag,
                    to: *to,
                    address: queue.address.clone(),
                    broker_epoch: queue.broker_epoch,
                    controller_epoch: self.controller_epoch,
                    command: command.clone(),
                });
            }
        }
        deliveries
    }

    /// The error is a complaint about a broker that keeps failing.
    pub fn answered(
        &mut self,
        by: BrokerId,
        tag: u64,
        answer: Answer,
        now: Time,
    ) -> Result<Option<Completed>, String> {
        let Some(queue) = self.get(by).filter(|queue| queue.under_way == Some(tag)) else {
            return Ok(None);
        };
        queue.under_way = None;
        let Answer::Failed(cause) = &answer else {
            queue.failures = 0;
            let broker_epoch = queue.broker_epoch;
            let command = queue.round.pop_front();
            return Ok(command.map(|command| Completed { by, broker_epoch, command, answer }));
        };
        let backoff = FIRST_BACKOFF * (1 << queue.failures.min(16));
        queue.not_before = now + backoff.min(LONGEST_BACKOFF);
        queue.failures = queue.failures.saturating_add(1);
        if queue.failures == FAILURES_BEFORE_COMPLAINT {
            return Err(format!(
                "the controller cannot get through to broker {by} at {}, and keeps trying: {cause}; \
                 if that broker runs, check its advertised.listeners",
                queue.address
            ));
        }
        Ok(None)
    }
}

impl Queue {
    fn new(broker_epoch: BrokerEpoch, address: HostPort) -> Queue {
        Queue {
            broker_epoch,
            address,
            news: News { brokers_changed: true, broker_arrived: true, ..News::default() },
            round: VecDeque::new(),
            under_way: None,
            failures: 0,
            not_before: Time::default(),
        }
    }

    pub fn describe(&mut self, metadata: &Arc<PartitionMetadata>) {
        let news = &mut self.news;
        let list = if metadata.deleted {
            news.metadata.remove(&metadata.partition);
            &mut news.removals
        } else {
            &mut news.metadata
        };
        list.insert(metadata.partition.clone(), metadata.clone());
    }

    pub fn assign(&mut self, metadata: &Arc<PartitionMetadata>, is_new: bool) {
        let (news, partition) = (&mut self.news, &metadata.partition);
        news.late_stops.remove(partition);
        let was_new = news.roles.get(partition).is_some_and(|(_, is_new)| *is_new);
        news.roles.insert(partition.clone(), (metadata.clone(), is_new || was_new));
    }

    /// Stops a replica after it has heard its latest role, and so has handed over.
    pub fn stop_after_role(&mut self, partition: &TopicPartition, leader_epoch: LeaderEpoch) {
        let leader_epoch = Some(leader_epoch);
        let stop = Stop { partition: partition.clone(), leader_epoch, fate: Fate::Keep };
        self.news.late_stops.insert(partition.clone(), stop);
    }

    /// Ends a replica, and with it all that it has not heard yet.
    pub fn dismiss(&mut self, stop: Stop) {
        let news = &mut self.news;
        news.roles.remove(&stop.partition);
        news.late_stops.remove(&stop.partition);
        news.probes.remove(&stop.partition);
        news.early_stops.insert(stop.partition.clone(), stop);
    }

    pub fn probe(&mut self, partition: &TopicPartition, leader_epoch: LeaderEpoch) {
        self.news.probes.insert(partition.clone(), leader_epoch);
    }
}

impl News {
    fn into_round(self, brokers: &Arc<[BrokerInfo]>) -> Vec<Arc<Command>> {
        let update = |partitions| Command::UpdateMetadata { brokers: brokers.clone(), partitions };
        let role = |(metadata, is_new): (Arc<PartitionMetadata>, bool)| PartitionRole {
            partition: metadata.partition.clone(),
            topic_id: Some(metadata.topic_id),
            state: metadata.state.clone(),
            assignment: metadata.assignment.clone(),
            is_new,
        };
        let roles = split(self.roles.into_values().map(role), |roles| Command::LeaderAndIsr {
            brokers: brokers.clone(),
            roles,
        });
        let mut updates = split(self.metadata.into_values(), update);
        if updates.is_empty() && self.brokers_changed {
            updates.push(Arc::new(update(Vec::new())));
        }
        let mut round = split(self.removals.into_values(), update);
        round.extend(split(self.early_stops.into_values(), Command::StopReplica));
        // A leader should know its role before clients are sent to it. But a Java follower never
        // starts to fetch from a leader that no UpdateMetadata has shown it as alive.
        let (first, second) = if self.broker_arrived { (updates, roles) } else { (roles, updates) };
        round.extend(first.into_iter().chain(second));
        round.extend(split(self.late_stops.into_values(), Command::StopReplica));
        round.extend(split(self.probes.into_iter(), Command::LogEnds));
        round
    }
}

fn split<T>(
    items: impl Iterator<Item = T>,
    command: impl Fn(Vec<T>) -> Command,
) -> Vec<Arc<Command>> {
    let mut items = items.peekable();
    let mut commands = Vec::new();
    while items.peek().is_some() {
        commands.push(Arc::new(command(items.by_ref().take(MAX_PARTITIONS_IN_COMMAND).collect())));
    }
    commands
}

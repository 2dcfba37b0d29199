//! Telling brokers what has been decided, and heeding what they answer.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::sync::Arc;

use zooka_types::{BrokerId, ErrorCode, LeaderEpoch, PartitionRole, TopicName, TopicPartition};

use super::Term;
use crate::partition::{Topic, listed, only};
use crate::queues::Completed;
use crate::{Answer, Command, Fate, LogEnd, PartitionMetadata, Severity, Stop};

/// What has happened since brokers were last told.
#[derive(Default)]
pub(super) struct Outbox {
    pub brokers_changed: bool,
    /// Brokers that are to get all their roles again.
    pub rechecked: BTreeSet<BrokerId>,
    partitions: BTreeMap<TopicPartition, News>,
    strays: Vec<(BrokerId, TopicPartition)>,
}

/// Who is to hear about a partition.
#[derive(Clone, Copy, Default)]
struct News {
    every_broker: bool,
    replicas: bool,
    failed_replicas: bool,
    probes: bool,
}

impl Outbox {
    fn news(&mut self, key: &TopicPartition) -> &mut News {
        self.partitions.entry(key.clone()).or_default()
    }

    pub fn metadata(&mut self, key: &TopicPartition) {
        self.news(key).every_broker = true;
    }

    pub fn roles(&mut self, key: &TopicPartition) {
        let news = self.news(key);
        (news.every_broker, news.replicas) = (true, true);
    }

    pub fn failed_replicas(&mut self, key: &TopicPartition) {
        self.news(key).failed_replicas = true;
    }

    pub fn probes(&mut self, key: &TopicPartition) {
        self.news(key).probes = true;
    }

    pub fn stray(&mut self, broker: BrokerId, key: &TopicPartition) {
        self.strays.push((broker, key.clone()));
    }
}

impl Term<'_> {
    pub(super) fn announce(&mut self) {
        let mut outbox = take(&mut self.outbox);
        let mut newcomers = Vec::new();
        if outbox.brokers_changed {
            let live = self.brokers.values().map(|b| (b.info.clone(), b.epoch, b.address.clone()));
            newcomers = self.port.queues.set_brokers(self.mandate.epoch, live.collect());
        }
        for broker in &newcomers {
            self.resume_deletions_on(*broker);
            let strays = self.strays.get(broker).into_iter().flatten();
            outbox.strays.extend(strays.map(|key| (*broker, key.clone())));
        }
        for (broker, key) in take(&mut outbox.strays) {
            self.dismiss_stray(broker, key);
        }
        outbox.rechecked.extend(&newcomers);
        if !outbox.rechecked.is_empty() {
            for (key, _) in self.topics.iter() {
                outbox.news(&key);
            }
        }
        for (key, news) in outbox.partitions {
            self.announce_partition(key, news, &newcomers, &outbox.rechecked);
        }
    }

    fn announce_partition(
        &mut self,
        key: TopicPartition,
        news: News,
        newcomers: &[BrokerId],
        rechecked: &BTreeSet<BrokerId>,
    ) {
        let Some(topic) = self.topics.0.get_mut(&key.topic) else { return };
        let Some(partition) = topic.partitions.get_mut(&key.index) else { return };
        let replicas = &partition.assignment.replicas;
        // A partition with no state is shown too: clients hash keys by the count of partitions.
        let metadata = Arc::new(PartitionMetadata {
            partition: key.clone(),
            topic_id: topic.id,
            state: partition.state.clone().unwrap_or_default(),
            assignment: partition.assignment.clone(),
            offline: only(replicas, |id| !partition.is_online(id, &self.brokers)),
            deleted: false,
        });
        for (broker, queue) in self.port.queues.all() {
            if news.every_broker || newcomers.contains(&broker) {
                queue.describe(&metadata);
            }
        }
        let Some(state) = partition.state.as_ref().filter(|_| !partition.outdated) else { return };
        let new_on = take(&mut partition.new_on);
        for broker in replicas.iter().copied() {
            let Some(queue) = self.port.queues.get(broker) else { continue };
            let has_failed = partition.failed.contains(&broker);
            if news.replicas || rechecked.contains(&broker) || (news.failed_replicas && has_failed)
            {
                queue.assign(&metadata, new_on.contains(&broker));
                let is_stopping = self.brokers.get(&broker).is_some_and(|live| live.stopping);
                if is_stopping && !state.isr.contains(&broker) {
                    queue.stop_after_role(&key, state.leader_epoch);
                }
            }
            if news.probes && !has_failed && partition.log_end(broker).is_none() {
                queue.probe(&key, state.leader_epoch);
            }
        }
    }

    fn dismiss_stray(&mut self, broker: BrokerId, key: TopicPartition) {
        let partition = self.topics.get(&key);
        // The name may belong to a new topic by now, with a replica on this very broker.
        if partition.is_some_and(|partition| partition.assignment.replicas.contains(&broker)) {
            return;
        }
        let leader_epoch = partition.and_then(|each| Some(each.state.as_ref()?.leader_epoch));
        if let Some(queue) = self.port.queues.get(broker) {
            queue.dismiss(Stop { partition: key, leader_epoch, fate: Fate::Delete });
        }
    }

    /// Tells every broker that a topic is gone.
    pub(super) fn announce_end(&mut self, name: &TopicName, topic: &Topic, fate: Fate) {
        for metadata in last_metadata(name, topic) {
            for (broker, queue) in self.port.queues.all() {
                queue.describe(&metadata);
                if metadata.assignment.replicas.contains(&broker) {
                    let partition = metadata.partition.clone();
                    queue.dismiss(Stop { partition, leader_epoch: None, fate });
                }
            }
        }
    }

    pub(super) fn note_completed(&mut self, completed: Completed) {
        let Completed { by, broker_epoch, command, answer } = completed;
        if self.brokers.get(&by).is_none_or(|live| live.epoch != broker_epoch) {
            return;
        }
        match (&*command, answer) {
            (Command::LeaderAndIsr { roles, .. }, Answer::Done(errors)) => {
                self.note_roles_taken(by, roles, errors.into_iter().collect());
            }
            (Command::UpdateMetadata { partitions, .. }, _) => {
                for metadata in partitions.iter().filter(|metadata| metadata.deleted) {
                    if let Some(deletion) = self.deletions.get_mut(&metadata.partition.topic) {
                        deletion.note_informed(by, metadata.topic_id);
                    }
                }
            }
            (Command::StopReplica(stops), Answer::Done(errors)) => {
                for stop in stops.iter().filter(|stop| stop.fate == Fate::Delete) {
                    if let Some(strays) = self.strays.get_mut(&by) {
                        strays.remove(&stop.partition);
                    }
                }
                self.note_replicas_deleted(by, stops, errors.into_iter().collect());
            }
            (Command::LogEnds(asked), Answer::LogEnds(ends)) => {
                let mut ends: BTreeMap<_, _> = ends.into_iter().collect();
                for (key, leader_epoch) in asked {
                    self.note_log_end(by, key, *leader_epoch, ends.remove(key));
                }
            }
            _ => {}
        }
    }

    /// A replica that refuses its role is offline until a later try succeeds.
    fn note_roles_taken(
        &mut self,
        by: BrokerId,
        roles: &[PartitionRole],
        errors: BTreeMap<TopicPartition, ErrorCode>,
    ) {
        let mut refusals: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for PartitionRole { partition: key, topic_id, .. } in roles {
            let topic = self.topics.0.get_mut(&key.topic).filter(|t| Some(t.id) == *topic_id);
            let has_first_id = topic.as_ref().is_some_and(|topic| topic.version == 0);
            let Some(partition) = topic.and_then(|t| t.partitions.get_mut(&key.index)) else {
                continue;
            };
            // This code means only that the broker has the role already.
            let error = errors.get(key).filter(|code| **code != ErrorCode::StaleControllerEpoch);
            let error = error.filter(|_| partition.assignment.replicas.contains(&by));
            self.postponed.extend(error.map(|_| key.clone()));
            // The topic has never had another id, so that log is a deleted topic's. Until it is
            // told that the replica is new, an ISR member keeps it.
            if has_first_id && error == Some(&ErrorCode::InconsistentTopicId) {
                partition.new_on.push(by);
            }
            if error.is_some() == partition.failed.contains(&by) {
                continue;
            }
            if let Some(code) = error {
                partition.failed.push(by);
                partition.log_ends.retain(|(from, _)| *from != by);
                refusals.entry(*code).or_default().push(key);
            } else {
                partition.failed.retain(|id| *id != by);
            }
            self.outbox.metadata(key);
            self.dirty.insert(key.clone());
        }
        for (code, keys) in refusals {
            let error = format!(
                "broker {by} answers {code} for {}, so its replicas of them are offline; \
                 see that broker's log",
                listed(keys)
            );
            self.port.report(Severity::Error, error);
        }
    }

    fn note_log_end(
        &mut self,
        by: BrokerId,
        key: &TopicPartition,
        asked_at: LeaderEpoch,
        answer: Option<Result<LogEnd, ErrorCode>>,
    ) {
        let Some(partition) = self.topics.get_mut(key) else { return };
        let state = partition.state.as_ref().filter(|state| state.leader.is_none());
        if state.is_none_or(|state| state.leader_epoch != asked_at)
            || partition.log_end(by).is_some()
            || partition.failed.contains(&by)
        {
            return;
        }
        let end = match answer {
            Some(Ok(end)) => end,
            Some(Err(ErrorCode::UnknownTopicOrPartition)) => LogEnd::default(),
            Some(Err(_)) | None => {
                self.postponed.insert(key.clone());
                return;
            }
        };
        partition.log_ends.push((by, end));
        self.dirty.insert(key.clone());
    }
}

/// What brokers are told of the partitions of a topic that is gone.
pub(super) fn last_metadata(
    name: &TopicName,
    topic: &Topic,
) -> impl Iterator<Item = Arc<PartitionMetadata>> {
    topic.partitions.iter().map(|(index, partition)| {
        Arc::new(PartitionMetadata {
            partition: name.partition(*index),
            topic_id: topic.id,
            state: partition.state.clone().unwrap_or_default(),
            assignment: partition.assignment.clone(),
            offline: Vec::new(),
            deleted: true,
        })
    })
}

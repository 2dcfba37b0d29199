//! Deleting the topics under `/admin/delete_topics`. The znodes go only when every replica has:
//! a Java broker never cleans up later, and its log would clash with a new topic of the name.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use zooka_types::{BrokerId, ErrorCode, TopicId, TopicName, TopicPartition};
use zooka_znodes::{Op, paths};

use super::Term;
use super::announce::last_metadata;
use crate::partition::{Stored, listed};
use crate::port::Flow;
use crate::subject::Subject;
use crate::tree::{IfLost, Unwritten};
use crate::{Fate, PartitionMetadata, Severity, Stop};

#[derive(Default)]
pub(super) struct Deletion {
    czxid: i64,
    partitions: Vec<Arc<PartitionMetadata>>,
    /// The replicas that may still exist.
    replicas: BTreeSet<(BrokerId, i32)>,
    /// Live brokers that may still show the topic. Nothing would correct them after a failover.
    uninformed: BTreeSet<BrokerId>,
    /// Brokers that failed to delete a replica, and are to be asked again.
    failing: BTreeSet<BrokerId>,
    /// Removing its znodes failed, and waits for the next reading of the markers.
    is_paused: bool,
}

impl Deletion {
    pub fn excuse(&mut self, gone: &BTreeSet<BrokerId>) {
        self.uninformed.retain(|broker| !gone.contains(broker));
    }

    pub fn note_informed(&mut self, broker: BrokerId, of: TopicId) {
        if self.partitions.first().is_some_and(|partition| partition.topic_id == of) {
            self.uninformed.remove(&broker);
        }
    }

    fn is_ready(&self) -> bool {
        self.replicas.is_empty() && self.uninformed.is_empty() && !self.is_paused
    }

    fn stops(&self, name: &TopicName, broker: BrokerId) -> impl Iterator<Item = Stop> {
        self.replicas.range((broker, 0)..=(broker, i32::MAX)).map(|(_, index)| Stop {
            partition: name.partition(*index),
            leader_epoch: None,
            fate: Fate::DeleteWithTopic,
        })
    }
}

impl Term<'_> {
    pub(super) async fn read_deletions(&mut self) -> Flow {
        for (name, deletion) in &mut self.deletions {
            deletion.is_paused = false;
            for broker in &deletion.failing {
                if let Some(queue) = self.port.queues.get(*broker) {
                    deletion.stops(name, *broker).for_each(|stop| queue.dismiss(stop));
                }
            }
        }
        let markers = self.port.list(paths::DELETE_TOPICS).await?;
        let names: BTreeSet<TopicName> = markers.iter().filter_map(|m| m.parse().ok()).collect();
        self.read_unknown_topics(names.clone()).await?;
        let mut void: BTreeSet<_> = markers.into_iter().collect();
        let mut unknown = Vec::new();
        for name in names {
            if !self.port.settings.delete_topics {
                let warning = format!(
                    "topic {name} is not deleted, since delete.topic.enable is false on the \
                     controller; set it to true on every broker to allow this"
                );
                self.port.report(Severity::Warning, warning);
            } else if name.is_internal()
                && (self.topics.0.contains_key(&name)
                    || self.unread.contains(&Subject::Topic(name.clone())))
            {
                let warning = format!(
                    "{} is rejected and removed: internal topic {name} holds the coordinators' state",
                    paths::delete_topic(&name)
                );
                self.port.report(Severity::Warning, warning);
            } else if self.deletions.contains_key(&name)
                || self.unread.contains(&Subject::Topic(name.clone()))
                || self.begin_deletion(&name)
            {
                void.remove(&*name);
            } else {
                unknown.push(name);
            }
        }
        // A znode that never was a working topic has no replicas to wait for.
        let stats = self.port.stats(unknown.iter().map(paths::topic).collect(), false).await?;
        for (name, stat) in unknown.into_iter().zip(stats) {
            let Some(stat) = stat else { continue };
            void.remove(&*name);
            if stat.children == 0 {
                self.deletions.insert(name, Deletion { czxid: stat.czxid, ..Deletion::default() });
            } else {
                self.port.postponed.insert(Subject::Deletions);
            }
        }
        let remove = |name: &String| Op::delete(paths::child(paths::DELETE_TOPICS, name), None);
        let ops = void.iter().map(remove).collect();
        self.port.write_for(self.mandate.fence, Subject::Deletions, ops).await.map(drop)
    }

    /// Returns whether there is such a topic.
    fn begin_deletion(&mut self, name: &TopicName) -> bool {
        let Some(topic) = self.withdraw_topic(name, Fate::DeleteWithTopic) else { return false };
        let replicas = topic.partitions.iter().flat_map(|(index, partition)| {
            // Without a state no broker was ever told of it, so one that is away need not return.
            let was_told = partition.state.is_some() || partition.stored != Stored::Nothing;
            let replicas = partition.assignment.replicas.iter().filter(move |_| was_told);
            replicas.map(|broker| (*broker, *index))
        });
        let partitions: Vec<_> = last_metadata(name, &topic).collect();
        let uninformed = self.brokers.keys().copied().filter(|_| !partitions.is_empty()).collect();
        let replicas = replicas.collect();
        let deletion = Deletion {
            czxid: topic.czxid,
            partitions,
            replicas,
            uninformed,
            ..Deletion::default()
        };
        let holders: BTreeSet<_> = deletion.replicas.iter().map(|(broker, _)| *broker).collect();
        let away: Vec<_> = holders.iter().filter(|id| !self.brokers.contains_key(id)).collect();
        if !away.is_empty() {
            let warning = format!(
                "the deletion of topic {name} waits for broker(s) {} to return; \
                 an empty broker started under such an id will do",
                listed(away)
            );
            self.port.report(Severity::Warning, warning);
        }
        self.deletions.insert(name.clone(), deletion);
        true
    }

    /// Gives up a deletion whose znode someone else has removed. `czxid` is that of today's znode.
    pub(super) fn is_being_deleted(&mut self, name: &TopicName, czxid: Option<i64>) -> bool {
        if self.deletions.get(name).is_some_and(|deletion| Some(deletion.czxid) != czxid) {
            self.deletions.remove(name);
            self.port.stale.insert(Subject::Deletions);
        }
        self.deletions.contains_key(name)
    }

    pub(super) fn resume_deletions_on(&mut self, broker: BrokerId) {
        let Some(queue) = self.port.queues.get(broker) else { return };
        for (name, deletion) in &mut self.deletions {
            deletion.uninformed.extend(deletion.partitions.first().map(|_| broker));
            deletion.partitions.iter().for_each(|metadata| queue.describe(metadata));
            deletion.stops(name, broker).for_each(|stop| queue.dismiss(stop));
        }
    }

    pub(super) fn note_replicas_deleted(
        &mut self,
        by: BrokerId,
        stops: &[Stop],
        errors: BTreeMap<TopicPartition, ErrorCode>,
    ) {
        for Stop { partition, .. } in stops.iter().filter(|s| s.fate == Fate::DeleteWithTopic) {
            let Some(deletion) = self.deletions.get_mut(&partition.topic) else { continue };
            let Some(code) = errors.get(partition) else {
                deletion.replicas.remove(&(by, partition.index));
                continue;
            };
            self.port.postponed.insert(Subject::Deletions);
            if deletion.failing.insert(by) {
                let warning = format!(
                    "the deletion of topic {} waits for broker {by}, which answers {code} for \
                     {partition}; see that broker's log",
                    partition.topic
                );
                self.port.report(Severity::Warning, warning);
            }
        }
    }

    pub(super) async fn finish_deletions(&mut self) -> Flow {
        let ready = self.deletions.iter().filter(|(_, deletion)| deletion.is_ready());
        let ready: Vec<_> = ready.map(|(name, _)| name.clone()).collect();
        let roots =
            |name| [paths::topic(name), paths::topic_config(name), paths::delete_topic(name)];
        let stats = self.port.stats(ready.iter().flat_map(roots).collect(), false).await?;
        let (mut names, mut last_ops) = (Vec::new(), Vec::new());
        for (name, stats) in ready.iter().zip(stats.chunks(3)) {
            if self.is_being_deleted(name, stats[0].map(|stat| stat.czxid)) {
                let present = roots(name).into_iter().zip(stats).filter(|(_, stat)| stat.is_some());
                last_ops.push(present.map(|(path, _)| Op::delete(path, None)).collect());
                names.push(name.clone());
            } else {
                self.port.stale.insert(Subject::Topic(name.clone()));
            }
        }
        let below = self.descendants(names.iter().map(paths::topic).collect()).await?;
        let mut groups: Vec<_> =
            below.into_iter().rev().map(|p| vec![Op::delete(p, None)]).collect();
        let first_root = groups.len();
        groups.extend(last_ops);
        let results = self.port.write_all(self.mandate.fence, groups, IfLost::GiveUp).await?;
        let is_conflict = results.contains(&Err(Unwritten::Conflict));
        for (name, result) in names.into_iter().zip(&results[first_root..]) {
            if result.is_ok() {
                self.deletions.remove(&name);
                self.port.report(Severity::Info, format!("topic {name} is deleted"));
                // It may have been made anew while the watches for it were passed over.
                self.port.stale.insert(Subject::Topic(name));
            } else if let Some(deletion) = self.deletions.get_mut(&name) {
                deletion.is_paused = true;
                let cause = if is_conflict { Unwritten::Conflict } else { Unwritten::Bystander };
                self.port.retry(Subject::Deletions, cause);
            }
        }
        Ok(())
    }

    /// Every znode below these, parents first.
    async fn descendants(&mut self, mut level: Vec<String>) -> Flow<Vec<String>> {
        let mut found = Vec::new();
        while !level.is_empty() {
            let lists = self.port.list_all(&level, false).await?;
            let children = level.iter().zip(lists).flat_map(|(parent, names)| {
                names.into_iter().flatten().map(|name| paths::child(parent, &name))
            });
            level = children.collect();
            found.extend_from_slice(&level);
        }
        Ok(found)
    }
}

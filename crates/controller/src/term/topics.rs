//! Topics, as their znodes describe them.

use std::collections::{BTreeMap, BTreeSet};

use zooka_types::{Assignment, TopicId, TopicName, TopicPartition};
use zooka_znodes::{Op, Payload, Stat, ZkError, paths};

use super::Term;
use crate::partition::{Partition, Stored, Topic, listed};
use crate::port::Flow;
use crate::subject::Subject;
use crate::tree::{IfLost, Read, Unwritten, Watching};
use crate::{Fate, Severity, find_original_partition_count};

type Assignments = BTreeMap<i32, Assignment>;

impl Term<'_> {
    /// Returns the names that are new to us. Each known topic has a watch of its own.
    pub(super) async fn list_topics(&mut self) -> Flow<Vec<TopicName>> {
        let (mut listed, mut unknown) = (self.port.list(paths::TOPICS).await?, Vec::new());
        // Every new topic brings the whole list, so it is walked beside ours and not looked up.
        listed.sort_unstable();
        let mut known = self.topics.0.keys().map(TopicName::as_str).peekable();
        for name in listed {
            while known.next_if(|known| **known < *name).is_some() {}
            if known.next_if_eq(&&*name).is_some() || self.deletions.contains_key(&*name) {
                continue;
            }
            match TopicName::new(&name) {
                Ok(name) => unknown.push(name),
                Err(cause) => {
                    let path = paths::child(paths::TOPICS, &name);
                    let fault = format!("the znode {path:?} is ignored: {cause}; delete it");
                    self.port.report_fault(&path, fault);
                }
            }
        }
        Ok(unknown)
    }

    /// For a znode that names topics: their own watch may not have fired yet.
    pub(super) async fn read_unknown_topics(&mut self, mut names: BTreeSet<TopicName>) -> Flow {
        names
            .retain(|name| !self.topics.0.contains_key(name) && !self.deletions.contains_key(name));
        self.read_topics(names).await
    }

    pub(super) async fn read_topics(&mut self, names: BTreeSet<TopicName>) -> Flow {
        let znodes = names.iter().map(paths::topic).collect();
        let reads = self.port.read_all::<zooka_znodes::Topic>(znodes, Watching::IfPresent).await?;
        let mut changed = Vec::new();
        for (name, read) in names.into_iter().zip(reads) {
            changed.extend(self.note_topic(&name, read).map(|(topic, stat)| (name, topic, stat)));
        }
        // Of two topics with one id, the copy is the later one.
        changed.sort_by_key(|(.., stat)| stat.czxid);
        let (mut unread, mut without_id) = (Vec::new(), Vec::new());
        for (name, mut topic, stat) in changed {
            let is_reverted = name.is_internal()
                && self.restore_partition_count(&name, &mut topic.partitions, &stat).await?;
            let known = self.topics.0.get(&name).map(|known| known.id);
            let written = topic.id.filter(|id| stat.children > 0 || !self.names.contains_key(id));
            // A topic that has partitions has had an id, and its replicas will take no other.
            let recalled = || {
                (self.port.recall)(&name)
                    .filter(|id| stat.children > 0 && !self.names.contains_key(id))
            };
            let id = known.or(written).or_else(recalled);
            let id = id.unwrap_or_else(|| self.port.new_topic_id());
            if topic.id == Some(id) && !is_reverted {
                unread.extend(self.adopt_topic(name, id, topic.partitions, stat));
            } else {
                without_id.push((name, id, topic.partitions, stat));
            }
        }
        let backfill = |(name, id, partitions, stat): &(TopicName, TopicId, Assignments, Stat)| {
            let topic = zooka_znodes::Topic { id: Some(*id), partitions: partitions.clone() };
            vec![Op::set(paths::topic(name), topic.encode(), Some(stat.version))]
        };
        let groups = without_id.iter().map(backfill).collect();
        let results = self.port.write_all(self.mandate.fence, groups, IfLost::GiveUp).await?;
        for ((name, id, partitions, stat), result) in without_id.into_iter().zip(results) {
            let stat = Stat { version: stat.version + 1, ..stat };
            match result {
                Ok(()) => unread.extend(self.adopt_topic(name, id, partitions, stat)),
                Err(cause) => {
                    if stat.children > 0 && !self.topics.0.contains_key(&name) {
                        self.unread.insert(Subject::Topic(name.clone()));
                    }
                    self.port.retry(Subject::Topic(name), cause);
                }
            }
        }
        self.read_states(unread).await
    }

    /// Reverts an edit that changed which partitions an internal topic has. Returns whether
    /// `assignments` changed, and so must be written back.
    async fn restore_partition_count(
        &mut self,
        name: &TopicName,
        assignments: &mut Assignments,
        stat: &Stat,
    ) -> Flow<bool> {
        let edited_indexes = Vec::from_iter(assignments.keys().copied());
        if let Some(topic) = self.topics.0.get(name) {
            let count = topic.partitions.keys().next_back().map_or(0, |index| index + 1);
            for (index, partition) in &topic.partitions {
                assignments.entry(*index).or_insert_with(|| partition.assignment.clone());
            }
            if edited_indexes.last().is_some_and(|index| *index >= count) {
                self.remove_added_partitions(name, assignments, stat, count).await?;
            }
        } else if stat.version > 0 {
            self.remove_added_partitions(name, assignments, stat, 0).await?;
        }
        let is_reverted = !assignments.keys().eq(&edited_indexes);
        if is_reverted {
            let warning = format!(
                "the edit of {} is reverted: internal topic {name} must keep its {} partition(s)",
                paths::topic(name),
                assignments.len()
            );
            self.port.report(Severity::Warning, warning);
        }
        Ok(is_reverted)
    }

    /// Keeps the partitions below `known_count`, and those that were in use before the edit.
    async fn remove_added_partitions(
        &mut self,
        name: &TopicName,
        assignments: &mut Assignments,
        stat: &Stat,
        known_count: i32,
    ) -> Flow {
        let path = vec![paths::partitions(name)];
        let names = self.port.list_all(&path, false).await?.remove(0).unwrap_or_default();
        let partitions_stat = self.port.stats(path, false).await?.remove(0);
        let original_count = find_original_partition_count(stat, partitions_stat, &names);
        if let Some(count) = original_count.max(Some(known_count).filter(|count| *count > 0)) {
            assignments.retain(|index, _| *index < count);
        }
        Ok(())
    }

    /// Deals with a topic's end, and returns its payload if that holds news.
    fn note_topic(
        &mut self,
        name: &TopicName,
        read: Read<zooka_znodes::Topic>,
    ) -> Option<(zooka_znodes::Topic, Stat)> {
        let subject = Subject::Topic(name.clone());
        let (payload, stat) = match read {
            Read::Found(payload, stat) => (Some(payload), Some(stat)),
            Read::Unreadable(Some(stat)) => (None, Some(stat)),
            Read::Missing => (None, None),
            Read::Unreadable(None) => {
                if !self.topics.0.contains_key(name) && !self.deletions.contains_key(name) {
                    self.unread.insert(subject);
                }
                return None;
            }
        };
        if self.unread.remove(&subject) {
            // It may be marked for deletion, which had to wait for its list of replicas.
            self.port.stale.extend(payload.as_ref().map(|_| Subject::Deletions));
        }
        let czxid = stat.map(|stat| stat.czxid);
        if self.is_being_deleted(name, czxid) {
            return None;
        }
        if self.topics.0.get(name).is_some_and(|known| Some(known.czxid) != czxid) {
            self.withdraw_topic(name, Fate::Keep);
            let warning = format!(
                "the znode of topic {name} was removed, so the topic is no longer served, but its \
                 logs stay on disk; to delete a topic, create {}",
                paths::delete_topic(name)
            );
            self.port.report(Severity::Warning, warning);
        }
        let stat = stat?;
        match (self.topics.0.get_mut(name), payload) {
            (Some(known), _) if known.version == stat.version => {}
            (_, Some(payload)) => return Some((payload, stat)),
            (Some(known), None) => known.version = stat.version,
            (None, None) => self.unread.extend((stat.children > 0).then_some(subject)),
        }
        None
    }

    /// Returns the new partitions that may have a state in the tree.
    fn adopt_topic(
        &mut self,
        name: TopicName,
        id: TopicId,
        assignments: Assignments,
        stat: Stat,
    ) -> Vec<TopicPartition> {
        self.names.insert(id, name.clone());
        let topic = self.topics.0.entry(name.clone()).or_insert_with(|| Topic {
            id,
            czxid: stat.czxid,
            version: stat.version,
            has_partitions_znode: stat.children > 0,
            partitions: BTreeMap::new(),
        });
        topic.version = stat.version;
        let is_dropped = |index: &&i32| !assignments.contains_key(index);
        let mut ignored: Vec<_> = topic.partitions.keys().filter(is_dropped).copied().collect();
        let mut added = Vec::new();
        for (index, assignment) in assignments {
            let partition = topic.partitions.entry(index).or_default();
            if partition.assignment == assignment {
                continue;
            }
            if partition.state.is_some() || partition.stored == Stored::Unreadable {
                ignored.push(index);
                continue;
            }
            let key = name.partition(index);
            for broker in assignment.replicas.iter().filter(|id| !self.brokers.contains_key(id)) {
                self.absent.entry(*broker).or_insert(self.port.now);
            }
            // A Java controller may have died between the writes that start a reassignment.
            let needs_new_epoch = assignment.is_moving();
            if needs_new_epoch {
                self.moving.insert(key.clone());
            } else {
                self.moving.remove(&key);
            }
            *partition = Partition { assignment, needs_new_epoch, ..Partition::default() };
            self.outbox.roles(&key);
            self.dirty.insert(key.clone());
            added.extend(topic.has_partitions_znode.then_some(key));
        }
        if !ignored.is_empty() {
            let warning = format!(
                "the edit of {} to the existing partition(s) {} is ignored by this controller; \
                 undo it, and move replicas with a reassignment",
                paths::topic(&name),
                listed(ignored)
            );
            self.port.report(Severity::Warning, warning);
        }
        added
    }

    /// Stops serving a topic. Returns it, unless it was unknown.
    pub(super) fn withdraw_topic(&mut self, name: &TopicName, fate: Fate) -> Option<Topic> {
        let topic = self.topics.0.remove(name)?;
        self.names.remove(&topic.id);
        for index in topic.partitions.keys() {
            let key = name.partition(*index);
            self.moving.remove(&key);
            self.drop_from_plan(&key);
            self.lift_doubts_from(&key);
            self.unread.remove(&Subject::State(key));
        }
        self.announce_end(name, &topic, fate);
        Some(topic)
    }

    /// Rewrites topics' znodes with these changes, and keeps partitions that others add meanwhile.
    /// Returns the topics that could not be written.
    pub(super) async fn write_assignments(
        &mut self,
        mut changes: BTreeMap<TopicName, (TopicId, Assignments)>,
    ) -> Flow<BTreeMap<TopicName, ZkError>> {
        let mut failed = BTreeMap::new();
        while !changes.is_empty() {
            let mut groups = Vec::new();
            changes.retain(|name, (id, changed)| {
                let Some(topic) = self.topics.0.get(name).filter(|topic| topic.id == *id) else {
                    failed.insert(name.clone(), ZkError::NoNode);
                    return false;
                };
                let current = topic.partitions.iter().map(|(at, p)| (*at, p.assignment.clone()));
                let partitions = current.chain(changed.clone()).collect();
                let data = zooka_znodes::Topic { id: Some(*id), partitions }.encode();
                groups.push(vec![Op::set(paths::topic(name), data, Some(topic.version))]);
                true
            });
            let versions =
                |term: &Self, name: &TopicName| term.topics.0.get(name).map(|t| t.version);
            let results = self.port.write_all(self.mandate.fence, groups, IfLost::Resend).await?;
            let mut conflicts = BTreeMap::new();
            for (name, result) in
                changes.keys().cloned().collect::<Vec<_>>().into_iter().zip(results)
            {
                match result {
                    Err(Unwritten::Bystander) => continue,
                    Err(Unwritten::Conflict) => {
                        conflicts.insert(name.clone(), versions(self, &name));
                        continue;
                    }
                    Err(Unwritten::Refused(error)) => drop(failed.insert(name.clone(), error)),
                    Ok(()) => self.topics.0.get_mut(&name).into_iter().for_each(|t| t.version += 1),
                }
                changes.remove(&name);
            }
            self.read_topics(conflicts.keys().cloned().collect()).await?;
            for (name, version) in conflicts {
                if versions(self, &name) == version {
                    changes.remove(&name);
                    failed.insert(name, ZkError::BadVersion);
                }
            }
        }
        Ok(failed)
    }
}

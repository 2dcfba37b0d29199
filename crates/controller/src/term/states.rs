//! Reading and writing partitions' `state` znodes.

use std::collections::{BTreeMap, BTreeSet};

use zooka_types::{LeaderAndIsr, PartitionEpoch, TopicPartition};
use zooka_znodes::{Op, Payload, Stat, paths};

use super::Term;
use crate::partition::{Stored, only};
use crate::port::Flow;
use crate::subject::Subject;
use crate::tree::{IfLost, Read, Unwritten, Watching};

impl Term<'_> {
    pub(super) async fn read_states(&mut self, mut keys: Vec<TopicPartition>) -> Flow {
        keys.retain(|key| self.topics.get(key).is_some());
        let znodes = keys.iter().map(paths::state).collect();
        let reads = self.port.read_all::<LeaderAndIsr>(znodes, Watching::No).await?;
        let (mut missing, mut garbled) = (Vec::new(), Vec::new());
        for (key, read) in keys.into_iter().zip(reads) {
            self.unread.remove(&Subject::State(key.clone()));
            let Some(partition) = self.topics.get_mut(&key) else { continue };
            match (read, &mut partition.state) {
                (Read::Found(state, stat), _) => self.adopt_state(key, state, stat),
                (Read::Missing, _) => missing.push(key),
                // We know what it should hold, and put that back.
                (Read::Unreadable(Some(stat)), Some(state)) => {
                    state.partition_epoch = PartitionEpoch(stat.version);
                    (partition.stored, partition.needs_new_epoch) = (Stored::State, true);
                    self.dirty.insert(key);
                }
                (Read::Unreadable(None), Some(_)) => {}
                (Read::Unreadable(stat), None) => {
                    partition.stored = Stored::Unreadable;
                    self.unread.insert(Subject::State(key.clone()));
                    garbled.extend(stat.map(|stat| (key, stat.mzxid)));
                }
            }
        }
        let znodes = garbled.iter().map(|(key, _)| paths::state(key)).collect();
        for ((key, mzxid), stat) in garbled.into_iter().zip(self.port.stats(znodes, true).await?) {
            if stat.is_none_or(|stat| stat.mzxid != mzxid) {
                self.port.stale.insert(Subject::State(key));
            }
        }
        self.find_parents(missing).await
    }

    fn adopt_state(&mut self, key: TopicPartition, state: LeaderAndIsr, stat: Stat) {
        let Some(partition) = self.topics.get_mut(&key) else { return };
        let state = LeaderAndIsr { partition_epoch: PartitionEpoch(stat.version), ..state };
        partition.stored = Stored::State;
        if partition.state.as_ref() == Some(&state) {
            return;
        }
        let is_first = partition.state.is_none();
        // A sole replica has no standing to lose, which spares a lone broker's start its writes.
        if is_first && partition.assignment.replicas.len() > 1 {
            let is_younger = |id| self.brokers.get(&id).is_some_and(|b| b.epoch.0 > stat.mzxid);
            partition.restarted = only(&state.isr, is_younger);
        }
        partition.set_state(state);
        if is_first {
            self.cast_doubts_on(&key);
        }
        self.outbox.roles(&key);
        self.dirty.insert(key);
    }

    /// Finds out which of the znodes above these missing states exist.
    async fn find_parents(&mut self, keys: Vec<TopicPartition>) -> Flow {
        let topics: BTreeSet<_> = keys.iter().map(|key| key.topic.clone()).collect();
        let znodes = topics.iter().map(paths::partitions).chain(keys.iter().map(paths::partition));
        let mut stats = self.port.stats(znodes.collect(), false).await?.into_iter();
        for (name, stat) in topics.iter().zip(&mut stats) {
            if let Some(topic) = self.topics.0.get_mut(name) {
                topic.has_partitions_znode = stat.is_some();
            }
        }
        for (key, stat) in keys.into_iter().zip(stats) {
            let Some(partition) = self.topics.get_mut(&key) else { continue };
            let stored = if stat.is_some() { Stored::OnlyParent } else { Stored::Nothing };
            if std::mem::replace(&mut partition.stored, stored) != stored {
                self.dirty.insert(key);
            }
        }
        Ok(())
    }

    /// Stamps the states with our epoch, writes them and takes them on. Returns those that are not
    /// written; what the tree holds for them has been read again.
    pub(super) async fn write_states(
        &mut self,
        mut states: Vec<(TopicPartition, LeaderAndIsr)>,
    ) -> Flow<BTreeMap<TopicPartition, Unwritten>> {
        let groups = states.iter_mut().map(|(key, state)| self.state_ops(key, state)).collect();
        let results = self.port.write_all(self.mandate.fence, groups, IfLost::Resend).await?;
        let mut unsure = Vec::new();
        for ((key, state), result) in states.into_iter().zip(results) {
            match (result, self.topics.get_mut(&key)) {
                (Ok(()), Some(partition)) => partition.set_state(state),
                (Ok(()), None) => {}
                (Err(cause), _) => unsure.push((key, state, cause)),
            }
        }
        // A write that was sent twice conflicts with itself.
        self.read_states(unsure.iter().map(|(key, ..)| key.clone()).collect()).await?;
        unsure.retain(|(key, state, _)| {
            !self.topics.get(key).is_some_and(|partition| partition.state.as_ref() == Some(state))
        });
        Ok(unsure.into_iter().map(|(key, _, cause)| (key, cause)).collect())
    }

    fn state_ops(&mut self, key: &TopicPartition, state: &mut LeaderAndIsr) -> Vec<Op> {
        state.controller_epoch = self.mandate.epoch;
        let stored = self.topics.get(key).map_or(Stored::Nothing, |partition| partition.stored);
        if stored == Stored::State {
            let version = state.partition_epoch;
            state.partition_epoch = version.next();
            return vec![Op::set(paths::state(key), state.encode(), Some(version.0))];
        }
        let mut ops = Vec::new();
        if let Some(topic) = self.topics.0.get_mut(&key.topic)
            && !std::mem::replace(&mut topic.has_partitions_znode, true)
        {
            ops.push(Op::create_empty(paths::partitions(&key.topic)));
        }
        if stored == Stored::Nothing {
            ops.push(Op::create_empty(paths::partition(key)));
        }
        state.partition_epoch = PartitionEpoch::default();
        ops.push(Op::create(paths::state(key), state.encode()));
        ops
    }
}

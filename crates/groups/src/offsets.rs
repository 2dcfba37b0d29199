//! One group's offsets: committed, inside an open transaction, and on their way to the log.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use zooka_types::{Offset, ProducerId, TopicName, TopicPartition};

use crate::CommittedOffset;

/// An offset with the position of its record, which decides between a plain commit and a
/// transactional one. Compaction keeps the later record, so the later record must win.
type Placed = (Offset, CommittedOffset);

#[derive(Default)]
pub(crate) struct Offsets {
    /// Durable.
    committed: BTreeMap<TopicPartition, Placed>,
    /// Durable.
    transactions: BTreeMap<ProducerId, BTreeMap<TopicPartition, Placed>>,
    /// How many unsettled writes set each partition. Lost in a failover.
    in_flight: BTreeMap<TopicPartition, usize>,
}

impl Offsets {
    pub fn replay(
        &mut self,
        partition: TopicPartition,
        position: Offset,
        transaction: Option<ProducerId>,
        value: Option<CommittedOffset>,
    ) {
        match (value, transaction) {
            (Some(value), None) => {
                self.committed.insert(partition, (position, value));
            }
            (Some(value), Some(producer)) => {
                self.transactions.entry(producer).or_default().insert(partition, (position, value));
            }
            (None, _) => {
                if transaction.is_none() {
                    self.committed.remove(&partition);
                }
                self.transactions.retain(|producer, offsets| {
                    if transaction.is_none_or(|only| only == *producer) {
                        offsets.remove(&partition);
                    }
                    !offsets.is_empty()
                });
            }
        }
    }

    /// No less than the partitions that have an offset.
    pub fn count(&self) -> usize {
        let in_transactions: usize = self.transactions.values().map(BTreeMap::len).sum();
        self.committed.len() + self.in_flight.len() + in_transactions
    }

    pub fn end_transaction(&mut self, producer: ProducerId, commit: bool) {
        let offsets = self.transactions.remove(&producer).filter(|_| commit);
        for (partition, placed) in offsets.into_iter().flatten() {
            if self.committed.get(&partition).is_none_or(|current| current.0 < placed.0) {
                self.committed.insert(partition, placed);
            }
        }
    }

    pub fn hold(&mut self, partition: TopicPartition) {
        *self.in_flight.entry(partition).or_default() += 1;
    }

    pub fn release(&mut self, partition: TopicPartition) {
        if let Entry::Occupied(mut writes) = self.in_flight.entry(partition) {
            *writes.get_mut() -= 1;
            if *writes.get() == 0 {
                writes.remove();
            }
        }
    }

    pub fn get(&self, partition: &TopicPartition) -> Option<&CommittedOffset> {
        self.committed.get(partition).map(|(_, value)| value)
    }

    pub fn committed(&self) -> impl Iterator<Item = (&TopicPartition, &CommittedOffset)> {
        self.committed.iter().map(|(partition, (_, value))| (partition, value))
    }

    /// Whether a newer offset may be about to replace the committed one.
    pub fn is_unstable(&self, partition: &TopicPartition) -> bool {
        self.in_flight.contains_key(partition)
            || self.transactions.values().any(|offsets| offsets.contains_key(partition))
    }

    /// Every partition that has an offset or may soon have one. Some come more than once.
    pub fn partitions(&self) -> impl Iterator<Item = &TopicPartition> {
        let transactional = self.transactions.values().flat_map(BTreeMap::keys);
        self.committed.keys().chain(transactional).chain(self.in_flight.keys())
    }

    pub fn of_topics(&self, topics: &BTreeSet<TopicName>) -> BTreeSet<TopicPartition> {
        self.partitions().filter(|partition| topics.contains(&partition.topic)).cloned().collect()
    }

    pub fn is_empty(&self) -> bool {
        self.partitions().next().is_none()
    }
}

//! What the controller knows of topics and partitions.

use std::collections::BTreeMap;

use zooka_types::{
    Assignment, BrokerEpoch, BrokerId, BrokerInfo, HostPort, LeaderAndIsr, TopicId, TopicName,
    TopicPartition,
};

use crate::LogEnd;

pub(crate) struct LiveBroker {
    pub info: BrokerInfo,
    pub epoch: BrokerEpoch,
    /// Of the listener that the controller uses.
    pub address: HostPort,
    /// It has asked for a controlled shutdown. Lost at a failover; the broker then asks again.
    pub stopping: bool,
}

pub(crate) type Brokers = BTreeMap<BrokerId, LiveBroker>;

pub(crate) struct Topic {
    pub id: TopicId,
    /// Tells this topic's znode from a later one of the same name.
    pub czxid: i64,
    pub version: i32,
    pub has_partitions_znode: bool,
    pub partitions: BTreeMap<i32, Partition>,
}

#[derive(Default)]
pub(crate) struct Topics(pub BTreeMap<TopicName, Topic>);

impl Topics {
    pub fn get(&self, key: &TopicPartition) -> Option<&Partition> {
        self.0.get(&key.topic)?.partitions.get(&key.index)
    }

    pub fn get_mut(&mut self, key: &TopicPartition) -> Option<&mut Partition> {
        self.0.get_mut(&key.topic)?.partitions.get_mut(&key.index)
    }

    pub fn iter(&self) -> impl Iterator<Item = (TopicPartition, &Partition)> {
        self.0.iter().flat_map(|(name, topic)| {
            topic.partitions.iter().map(|(index, each)| (name.partition(*index), each))
        })
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (TopicPartition, &mut Partition)> {
        self.0.iter_mut().flat_map(|(name, topic)| {
            topic.partitions.iter_mut().map(|(index, each)| (name.partition(*index), each))
        })
    }
}

/// How much of `partitions/<index>/state` exists.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Stored {
    #[default]
    Nothing,
    OnlyParent,
    State,
    Unreadable,
}

/// Only `assignment` and `state` outlive a failover. The rest is found out again.
#[derive(Default)]
pub(crate) struct Partition {
    pub assignment: Assignment,
    /// `None` until a replica is live to lead it first, or while its znode is unreadable.
    pub state: Option<LeaderAndIsr>,
    pub stored: Stored,
    /// Replicas whose broker runs but cannot use their log.
    pub failed: Vec<BrokerId>,
    /// ISR members that have gone or registered anew since `state` was decided.
    pub restarted: Vec<BrokerId>,
    /// Replicas that will hear of the partition for the first time.
    pub new_on: Vec<BrokerId>,
    /// Replicas that this controller added and that have not been in the ISR since.
    pub never_in_sync: Vec<BrokerId>,
    /// What replicas have said since `state` was written. Asked only when logs must be compared.
    pub log_ends: Vec<(BrokerId, LogEnd)>,
    /// The topic's `min.insync.replicas`. It is read when the partition has no leader.
    pub min_isr: Option<usize>,
    /// Brokers ignore a role unless its leader epoch is new.
    pub needs_new_epoch: bool,
    /// `state` has to change, but the write failed. No broker may act on it meanwhile.
    pub outdated: bool,
}

impl Partition {
    pub fn set_state(&mut self, state: LeaderAndIsr) {
        self.never_in_sync.retain(|broker| !state.isr.contains(broker));
        (self.state, self.stored) = (Some(state), Stored::State);
        self.log_ends.clear();
    }

    pub fn leader(&self) -> Option<BrokerId> {
        self.state.as_ref()?.leader
    }

    pub fn isr(&self) -> &[BrokerId] {
        self.state.as_ref().map_or(&[], |state| &state.isr)
    }

    pub fn is_online(&self, broker: BrokerId, brokers: &Brokers) -> bool {
        brokers.contains_key(&broker) && !self.failed.contains(&broker)
    }

    /// Whether the replica may become leader or join the ISR.
    pub fn is_eligible(&self, broker: BrokerId, brokers: &Brokers) -> bool {
        brokers.get(&broker).is_some_and(|live| !live.stopping) && !self.failed.contains(&broker)
    }

    pub fn log_end(&self, broker: BrokerId) -> Option<LogEnd> {
        self.log_ends.iter().find(|(from, _)| *from == broker).map(|(_, end)| *end)
    }

    /// The replicas before its reassignment.
    pub fn origin(&self) -> Vec<BrokerId> {
        without(&self.assignment.replicas, &self.assignment.adding)
    }

    /// The replicas after its reassignment.
    pub fn target(&self) -> Vec<BrokerId> {
        without(&self.assignment.replicas, &self.assignment.removing)
    }
}

pub(crate) fn without(brokers: &[BrokerId], unwanted: &[BrokerId]) -> Vec<BrokerId> {
    only(brokers, |broker| !unwanted.contains(&broker))
}

pub(crate) fn only(brokers: &[BrokerId], keep: impl Fn(BrokerId) -> bool) -> Vec<BrokerId> {
    brokers.iter().copied().filter(|broker| keep(*broker)).collect()
}

/// For messages: `1, 2, 3`, or the first few of many.
pub(crate) fn listed<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(8).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

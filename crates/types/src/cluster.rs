//! What the controller and the brokers tell each other about brokers and partitions.

use crate::{
    BrokerEpoch, BrokerId, ControllerEpoch, Endpoint, LeaderEpoch, ListenerName, PartitionEpoch,
    TopicId, TopicPartition,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BrokerInfo {
    pub id: BrokerId,
    /// As advertised.
    pub endpoints: Vec<Endpoint>,
    pub rack: Option<String>,
}

impl BrokerInfo {
    pub fn endpoint(&self, listener: &ListenerName) -> Option<&Endpoint> {
        self.endpoints.iter().find(|endpoint| endpoint.listener == *listener)
    }
}

/// A partition's state znode, with that znode's data version.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct LeaderAndIsr {
    pub leader: Option<BrokerId>,
    pub leader_epoch: LeaderEpoch,
    pub isr: Vec<BrokerId>,
    pub partition_epoch: PartitionEpoch,
    /// The controller that wrote this state.
    pub controller_epoch: ControllerEpoch,
    /// Set by an unclean election, and cleared by the leader that won it.
    pub recovering: bool,
}

/// Where a partition lives. While it is reassigned, `replicas` holds the old and the new brokers.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Assignment {
    pub replicas: Vec<BrokerId>,
    pub adding: Vec<BrokerId>,
    pub removing: Vec<BrokerId>,
}

impl Assignment {
    pub fn settled(replicas: Vec<BrokerId>) -> Assignment {
        Assignment { replicas, ..Assignment::default() }
    }

    pub fn is_moving(&self) -> bool {
        !self.adding.is_empty() || !self.removing.is_empty()
    }
}

/// One partition of a LeaderAndIsr request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PartitionRole {
    pub partition: TopicPartition,
    pub topic_id: Option<TopicId>,
    pub state: LeaderAndIsr,
    pub assignment: Assignment,
    /// The receiver cannot have held this replica before.
    pub is_new: bool,
}

/// One partition of an AlterPartition request: the ISR that its leader asks for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct IsrProposal {
    pub partition: TopicPartition,
    pub topic_id: Option<TopicId>,
    pub leader_epoch: LeaderEpoch,
    /// The state that this one replaces.
    pub partition_epoch: PartitionEpoch,
    /// Each member with the broker epoch of its last fetch, where it sent one.
    pub isr: Vec<(BrokerId, Option<BrokerEpoch>)>,
    pub recovering: bool,
}

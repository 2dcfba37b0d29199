//! What the controller sends to brokers, and what comes back.

use std::sync::Arc;

use zooka_types::{
    Assignment, BrokerEpoch, BrokerId, BrokerInfo, ControllerEpoch, ErrorCode, HostPort,
    LeaderAndIsr, LeaderEpoch, Offset, PartitionRole, TopicId, TopicPartition,
};

/// One try at sending a command. A broker gets the next only after this one has its `Answer`.
#[derive(Debug, Clone)]
pub struct Delivery {
    pub tag: u64,
    pub to: BrokerId,
    pub address: HostPort,
    pub broker_epoch: BrokerEpoch,
    pub controller_epoch: ControllerEpoch,
    pub command: Arc<Command>,
}

/// Partitions are in order, so those of one topic are adjacent.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Command {
    LeaderAndIsr {
        brokers: Arc<[BrokerInfo]>,
        roles: Vec<PartitionRole>,
    },
    UpdateMetadata {
        brokers: Arc<[BrokerInfo]>,
        partitions: Vec<Arc<PartitionMetadata>>,
    },
    StopReplica(Vec<Stop>),
    /// Asks where these logs end. Each comes with the epoch at which it has no leader.
    LogEnds(Vec<(TopicPartition, LeaderEpoch)>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PartitionMetadata {
    pub partition: TopicPartition,
    pub topic_id: TopicId,
    pub state: LeaderAndIsr,
    pub assignment: Assignment,
    pub offline: Vec<BrokerId>,
    /// The topic is gone: leader -2 on the wire.
    pub deleted: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Stop {
    pub partition: TopicPartition,
    /// `None` stops the replica whatever its epoch.
    pub leader_epoch: Option<LeaderEpoch>,
    pub fate: Fate,
}

/// What becomes of a stopped replica's log.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Keep,
    /// The partition lives on elsewhere.
    Delete,
    /// Leader epoch -2 on the wire.
    DeleteWithTopic,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Answer {
    /// With the partitions that got an error.
    Done(Vec<(TopicPartition, ErrorCode)>),
    LogEnds(Vec<(TopicPartition, Result<LogEnd, ErrorCode>)>),
    /// There was no response, or it refused the whole command. The command will be sent again.
    Failed(String),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct LogEnd {
    /// Of the last batch; `None` for an empty log.
    pub epoch: Option<LeaderEpoch>,
    pub offset: Offset,
}

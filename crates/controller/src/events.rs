//! What goes into the controller, and what comes out.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use zooka_types::{
    ApiError, Assignment, BrokerEpoch, BrokerId, ControllerEpoch, ErrorCode, IsrProposal,
    LeaderAndIsr, LeaderEpoch, ListenerName, TopicId, TopicName, TopicPartition,
};
use zooka_znodes::{Outcome, ProducerIdBlock, WatchEvent};

use crate::{Answer, Delivery};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Settings {
    pub broker: BrokerId,
    /// The listener by which the controller reaches brokers.
    pub listener: ListenerName,
    pub delete_topics: bool,
    /// For topics that do not set `unclean.leader.election.enable` themselves.
    pub unclean_election: bool,
    /// For topics that do not set `min.insync.replicas` themselves.
    pub min_isr: usize,
    /// Whether brokers know the leader recovery state, which came with protocol 3.2.
    pub marks_recovery: bool,
    pub balance: Option<Balance>,
    pub replace_after: Option<Duration>,
}

/// When leadership returns to preferred replicas by itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Balance {
    pub interval: Duration,
    /// The share of the partitions that prefer a broker which others may lead.
    pub tolerated_percent: usize,
}

#[derive(Debug, Clone)]
pub enum Event {
    /// The deadline has come. The first tick starts the controller.
    Tick,
    ZooKeeper {
        tag: u64,
        outcome: Outcome,
    },
    Watch(WatchEvent),
    Answered {
        tag: u64,
        from: BrokerId,
        answer: Answer,
    },
    Request {
        ticket: u64,
        request: Request,
    },
    Settings(Settings),
    /// Take the place of the controller that rules at this epoch, if it still does.
    Overthrow(ControllerEpoch),
}

#[derive(Debug, Clone)]
pub enum Effect {
    /// To be carried out in order, in the controller's session.
    ZooKeeper {
        tag: u64,
        request: zooka_znodes::Request,
    },
    Send(Delivery),
    /// The error concerns the whole request, such as `NotController`.
    Respond {
        ticket: u64,
        response: Result<Response, ErrorCode>,
    },
    Elected(ControllerEpoch),
    /// Deliveries under way may be dropped.
    Resigned,
    /// A leader was taken from outside the ISR. A report says which.
    ElectedUnclean,
    Report(Severity, String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Severity {
    Info,
    Warning,
    Error,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Request {
    AlterPartition {
        broker: BrokerId,
        epoch: Option<BrokerEpoch>,
        proposals: Vec<IsrProposal>,
        /// Kafka 2.8 cannot take a proposal back. Until it gets a new role, its ISR stays as it is
        /// and its high watermark waits for the follower that was refused.
        is_irrevocable: bool,
    },
    ControlledShutdown {
        broker: BrokerId,
        epoch: Option<BrokerEpoch>,
    },
    AllocateProducerIds {
        broker: BrokerId,
        epoch: Option<BrokerEpoch>,
    },
    /// `None` means every partition that needs it.
    Elect {
        election: Election,
        partitions: Option<BTreeSet<TopicPartition>>,
    },
    /// `None` cancels the partition's reassignment.
    Reassign(BTreeMap<TopicPartition, Option<Vec<BrokerId>>>),
    ListReassignments,
    NameTopics(Vec<TopicId>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Election {
    Preferred,
    Unclean,
}

/// Each answers the request of the same name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Response {
    /// In the order of the proposals.
    AlterPartition(Vec<Result<LeaderAndIsr, ErrorCode>>),
    /// The replicated partitions that the broker still leads.
    ControlledShutdown(Vec<TopicPartition>),
    AllocateProducerIds(ProducerIdBlock),
    /// With the epoch at which each new leader leads.
    Elect(BTreeMap<TopicPartition, Result<LeaderEpoch, ApiError>>),
    Reassign(BTreeMap<TopicPartition, Result<(), ApiError>>),
    ListReassignments(Vec<(TopicPartition, Assignment)>),
    NameTopics(BTreeMap<TopicId, TopicName>),
}

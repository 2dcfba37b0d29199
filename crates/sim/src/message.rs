//! What travels between actors: Kafka's requests as values, one partition at a time.

use std::fmt;

use zooka_controller::{Command, Delivery};
use zooka_records::{Marker, batches};
use zooka_replication::{Acks, FetchPosition};
use zooka_types::{
    Assignment, BrokerEpoch, BrokerId, ErrorCode, LeaderAndIsr, LeaderEpoch, Offset, TopicId,
    TopicPartition, Uuid, Writer,
};

use crate::broker::Write;
use crate::ledger::Stamp;
use crate::zookeeper::{Down, Up};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Node {
    /// What causes the faults.
    Nature,
    ZooKeeper,
    Operator,
    Broker(BrokerId),
    Client(usize),
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Node::Nature => f.pad("FAULT"),
            Node::ZooKeeper => f.pad("zookeeper"),
            Node::Operator => f.pad("operator"),
            Node::Broker(id) => f.pad(&format!("broker {id}")),
            Node::Client(index) => f.pad(&format!("client {index}")),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Call(pub u64);

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{}", self.0)
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Caller {
    pub node: Node,
    pub call: Call,
}

pub enum Message {
    Request(Call, Request),
    Response(Call, Response),
    /// Each on the connection with this number.
    ToZooKeeper(u64, Up),
    FromZooKeeper(u64, Down),
}

/// A partition of one life of a topic.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogId {
    pub topic_id: TopicId,
    pub partition: TopicPartition,
}

impl fmt::Debug for LogId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{:.4}", self.partition, self.topic_id)
    }
}

#[derive(Debug, Clone)]
pub enum Request {
    Probe,
    Produce(LogId, Acks, Batches),
    Fetch(LogId, FetchPosition, Option<BrokerEpoch>),
    /// A follower's ListOffsets, after a fetch that was out of range.
    Range(LogId, Option<LeaderEpoch>),
    Group(zooka_groups::Request),
    Transaction(zooka_transactions::Request),
    ProduceInTransaction(Write),
    Marker(TopicPartition, Writer, Marker),
    Order(Order),
    Controller(zooka_controller::Request),
}

#[derive(Debug, Clone)]
pub enum Response {
    /// Nothing listens there.
    Refused,
    /// The connection has ended. It follows `Process`, or stands in for any answer.
    Closed,
    Failed(ErrorCode),
    Process(Uuid),
    Produced(Offset),
    Records {
        batches: Batches,
        high_watermark: Offset,
        log_start: Offset,
    },
    Diverging(LeaderEpoch, Offset),
    Range {
        start: Offset,
        end: Offset,
    },
    /// With the leader epoch at which the coordinator serves.
    Group(zooka_groups::Answer, LeaderEpoch),
    Transaction(zooka_transactions::Answer),
    Obeyed(zooka_controller::Answer),
    Controller(zooka_controller::Response),
}

#[derive(Clone, Default)]
pub struct Batches(pub Vec<u8>);

impl fmt::Debug for Batches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let summaries = batches(&self.0).flatten().map(|batch| Stamp::of(&batch));
        f.debug_list().entries(summaries).finish()
    }
}

/// A controller's command.
#[derive(Clone)]
pub struct Order(pub Delivery);

impl fmt::Debug for Order {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Delivery { broker_epoch, controller_epoch, command, .. } = &self.0;
        write!(f, "controller epoch {controller_epoch}, broker epoch {broker_epoch}: ")?;
        let numbers = |ids: &[BrokerId]| ids.iter().map(|id| id.0).collect::<Vec<_>>();
        let show = |partition: &TopicPartition, state: &LeaderAndIsr, on: &Assignment| {
            let (leader, epoch) = (BrokerId::to_wire(state.leader), state.leader_epoch);
            let (isr, replicas) = (numbers(&state.isr), numbers(&on.replicas));
            format!("{partition} leader {leader} epoch {epoch} isr {isr:?} of {replicas:?}")
        };
        match &**command {
            Command::LeaderAndIsr { roles, .. } => {
                let roles = roles.iter().map(|it| show(&it.partition, &it.state, &it.assignment));
                write!(f, "LeaderAndIsr {}", roles.collect::<Vec<_>>().join("; "))
            }
            Command::UpdateMetadata { partitions, .. } => {
                let shown = partitions.iter().map(|it| match it.deleted {
                    true => format!("{} deleted", it.partition),
                    false => show(&it.partition, &it.state, &it.assignment),
                });
                write!(f, "UpdateMetadata {}", shown.collect::<Vec<_>>().join("; "))
            }
            other => other.fmt(f),
        }
    }
}

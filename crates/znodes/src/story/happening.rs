//! What can happen to a cluster, and the sentence for each.

use std::fmt::{self, Display};

use zooka_types::{BrokerId, Endpoint, LeaderEpoch, TopicName, TopicPartition};

use crate::{ConfigEntity, ParseError};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Happening {
    /// How the cluster was when the story began.
    Found {
        brokers: Vec<BrokerId>,
        controller: Option<BrokerId>,
        topics: usize,
    },
    BrokerJoined {
        broker: BrokerId,
        endpoints: Vec<Endpoint>,
    },
    BrokerLeft(BrokerId),
    ControllerElected(BrokerId),
    ControllerLost(BrokerId),
    TopicCreated {
        topic: TopicName,
        partitions: usize,
    },
    TopicGrew {
        topic: TopicName,
        partitions: usize,
    },
    DeletionRequested(TopicName),
    TopicDeleted(TopicName),
    /// `from` is `None` for a partition that is new or was offline.
    LeaderMoved {
        partition: TopicPartition,
        from: Option<BrokerId>,
        to: BrokerId,
        epoch: LeaderEpoch,
    },
    PartitionOffline(TopicPartition),
    IsrShrank {
        partition: TopicPartition,
        left: Vec<BrokerId>,
        isr: Vec<BrokerId>,
    },
    IsrGrew {
        partition: TopicPartition,
        joined: Vec<BrokerId>,
        isr: Vec<BrokerId>,
    },
    ReassignmentBegan {
        partition: TopicPartition,
        target: Vec<BrokerId>,
    },
    ReassignmentEnded {
        partition: TopicPartition,
        replicas: Vec<BrokerId>,
    },
    SettingsChanged(ConfigEntity),
    Unreadable(ParseError),
    ZooKeeperLost,
    ZooKeeperBack,
}

impl Happening {
    /// A name for programs, which stays.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Found { .. } => "found",
            Self::BrokerJoined { .. } => "broker-joined",
            Self::BrokerLeft(_) => "broker-left",
            Self::ControllerElected(_) => "controller-elected",
            Self::ControllerLost(_) => "controller-lost",
            Self::TopicCreated { .. } => "topic-created",
            Self::TopicGrew { .. } => "topic-grew",
            Self::DeletionRequested(_) => "deletion-requested",
            Self::TopicDeleted(_) => "topic-deleted",
            Self::LeaderMoved { .. } => "leader-moved",
            Self::PartitionOffline(_) => "partition-offline",
            Self::IsrShrank { .. } => "isr-shrank",
            Self::IsrGrew { .. } => "isr-grew",
            Self::ReassignmentBegan { .. } => "reassignment-began",
            Self::ReassignmentEnded { .. } => "reassignment-ended",
            Self::SettingsChanged(_) => "settings-changed",
            Self::Unreadable(_) => "unreadable-znode",
            Self::ZooKeeperLost => "zookeeper-lost",
            Self::ZooKeeperBack => "zookeeper-back",
        }
    }

    pub fn partition(&self) -> Option<&TopicPartition> {
        match self {
            Self::LeaderMoved { partition, .. }
            | Self::PartitionOffline(partition)
            | Self::IsrShrank { partition, .. }
            | Self::IsrGrew { partition, .. }
            | Self::ReassignmentBegan { partition, .. }
            | Self::ReassignmentEnded { partition, .. } => Some(partition),
            _ => None,
        }
    }

    pub fn topic(&self) -> Option<&TopicName> {
        match self {
            Self::TopicCreated { topic, .. }
            | Self::TopicGrew { topic, .. }
            | Self::DeletionRequested(topic)
            | Self::TopicDeleted(topic)
            | Self::SettingsChanged(ConfigEntity::Topic(topic)) => Some(topic),
            _ => self.partition().map(|partition| &partition.topic),
        }
    }

    /// The broker that joined, left, was elected or was lost.
    pub fn broker(&self) -> Option<BrokerId> {
        match *self {
            Self::BrokerJoined { broker, .. }
            | Self::BrokerLeft(broker)
            | Self::ControllerElected(broker)
            | Self::ControllerLost(broker)
            | Self::LeaderMoved { to: broker, .. } => Some(broker),
            _ => None,
        }
    }
}

fn list(items: &[impl Display]) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

impl Display for Happening {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Found { brokers, topics, .. } if brokers.is_empty() => {
                write!(f, "the cluster has no running broker, and {}", count(*topics, "topic"))
            }
            Self::Found { brokers, controller, topics } => write!(
                f,
                "the cluster has brokers {}, {} and {}",
                list(brokers),
                controller.map_or("no controller".to_owned(), |id| format!("controller {id}")),
                count(*topics, "topic")
            ),
            Self::BrokerJoined { broker, endpoints } => {
                write!(f, "broker {broker} joined, at {}", list(endpoints))
            }
            Self::BrokerLeft(broker) => write!(f, "broker {broker} left"),
            Self::ControllerElected(broker) => write!(f, "broker {broker} was elected controller"),
            Self::ControllerLost(broker) => write!(f, "broker {broker} is no longer controller"),
            Self::TopicCreated { topic, partitions } => {
                write!(f, "topic {topic} was created, with {}", count(*partitions, "partition"))
            }
            Self::TopicGrew { topic, partitions } => {
                write!(f, "topic {topic} grew to {partitions} partitions")
            }
            Self::DeletionRequested(topic) => write!(f, "topic {topic} was marked for deletion"),
            Self::TopicDeleted(topic) => write!(f, "topic {topic} was deleted"),
            Self::LeaderMoved { partition, from: None, to, epoch } => {
                write!(f, "{partition}: broker {to} leads, in leader epoch {epoch}")
            }
            Self::LeaderMoved { partition, from: Some(from), to, epoch } => write!(
                f,
                "{partition}: the leader moved from broker {from} to {to}, in leader epoch {epoch}"
            ),
            Self::PartitionOffline(partition) => write!(f, "{partition}: offline, with no leader"),
            Self::IsrShrank { partition, left, isr } => {
                write!(f, "{partition}: the ISR shrank to {}, without {}", list(isr), list(left))
            }
            Self::IsrGrew { partition, joined, isr } => {
                write!(f, "{partition}: the ISR grew to {}, with {}", list(isr), list(joined))
            }
            Self::ReassignmentBegan { partition, target } => {
                write!(f, "{partition}: a move to brokers {} began", list(target))
            }
            Self::ReassignmentEnded { partition, replicas } => {
                write!(f, "{partition}: the replicas are now on brokers {}", list(replicas))
            }
            Self::SettingsChanged(entity) => write!(f, "the settings in {} changed", entity.path()),
            Self::Unreadable(error) => error.fmt(f),
            Self::ZooKeeperLost => write!(f, "the connection to ZooKeeper was lost"),
            Self::ZooKeeperBack => write!(f, "ZooKeeper answers again"),
        }
    }
}

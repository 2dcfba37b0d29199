//! What can be wrong with a cluster, each with its cause and its remedy.

use std::fmt::{self, Display};
use std::time::Duration;

use zooka_types::{BrokerId, HostPort, TopicName, TopicPartition};
use zooka_znodes::{ConfigChange, ConfigEntity, ParseError, Payload, paths};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Finding {
    NoBroker,
    NoController,
    Unreachable {
        broker: BrokerId,
        address: HostPort,
        cause: String,
    },
    /// A check could not be made.
    Unanswered {
        subject: &'static str,
        cause: String,
    },
    UnreadableZnode(ParseError),
    UnannouncedSettings(ConfigEntity),
    StuckDeletion {
        topic: TopicName,
        obstacle: Obstacle,
    },
    DeletionOff(Vec<BrokerId>),
    HotPartition {
        partition: TopicPartition,
        percent: i64,
        keys: Keys,
    },
    Offline {
        partitions: Vec<TopicPartition>,
        last_in_sync: Vec<BrokerId>,
    },
    UnderMinimum {
        partitions: Vec<TopicPartition>,
        minimum: usize,
        missing: Vec<BrokerId>,
    },
    UnderReplicated {
        partitions: Vec<TopicPartition>,
        missing: Vec<BrokerId>,
    },
    BrokerGone {
        broker: BrokerId,
        partitions: Vec<TopicPartition>,
    },
    StuckReassignment {
        partitions: Vec<TopicPartition>,
        target: BrokerId,
        is_gone: bool,
    },
    /// The broker is their first replica and is in sync, yet does not lead them.
    DisplacedLeader {
        broker: BrokerId,
        partitions: Vec<TopicPartition>,
    },
    LopsidedLeaders {
        broker: BrokerId,
        leads: usize,
        of: usize,
    },
    StalledGroup {
        group: String,
        partitions: Vec<TopicPartition>,
        lag: i64,
        has_members: bool,
        watched: Duration,
    },
    LaggingGroup {
        group: String,
        read: i64,
        written: i64,
        lag: i64,
        watched: Duration,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Obstacle {
    Gone(Vec<BrokerId>),
    Reassignment,
    /// All of these brokers run.
    Unknown(Vec<BrokerId>),
}

/// What a sample of a partition's latest records shows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Keys {
    One { key: Vec<u8>, percent: i64 },
    Many,
    None,
}

/// The first few, and how many more there are.
fn some(items: &[impl Display]) -> String {
    const SHOWN: usize = 5;
    let shown = items.iter().take(SHOWN).map(ToString::to_string).collect::<Vec<_>>().join(", ");
    match items.len().saturating_sub(SHOWN) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

fn brokers(ids: &[BrokerId]) -> String {
    format!("broker{} {}", if ids.len() == 1 { "" } else { "s" }, some(ids))
}

impl Finding {
    /// A name for programs, which stays.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::NoBroker => "no-broker",
            Self::NoController => "no-controller",
            Self::Unreachable { .. } => "unreachable-broker",
            Self::Unanswered { .. } => "unanswered",
            Self::UnreadableZnode(_) => "unreadable-znode",
            Self::UnannouncedSettings(_) => "unannounced-settings",
            Self::StuckDeletion { .. } => "stuck-deletion",
            Self::DeletionOff(_) => "deletion-off",
            Self::HotPartition { .. } => "hot-partition",
            Self::Offline { .. } => "offline",
            Self::UnderMinimum { .. } => "under-minimum",
            Self::UnderReplicated { .. } => "under-replicated",
            Self::BrokerGone { .. } => "broker-gone",
            Self::StuckReassignment { .. } => "stuck-reassignment",
            Self::DisplacedLeader { .. } | Self::LopsidedLeaders { .. } => "skewed-leaders",
            Self::StalledGroup { .. } => "stalled-group",
            Self::LaggingGroup { .. } => "lagging-group",
        }
    }

    pub fn remedy(&self) -> String {
        match self {
            Self::NoBroker => "start a broker, and check its zookeeper.connect".into(),
            Self::NoController => "see in the brokers' logs why none takes the role".into(),
            Self::Unreachable { .. } => {
                "check that it runs, and set its advertised.listeners to an address that clients \
                 can reach"
                    .into()
            }
            Self::Unanswered { .. } => "mend that cause, and run the doctor again".into(),
            Self::UnreadableZnode(error) => {
                format!("with zooka shell, set it to UTF-8 text such as {}", error.example)
            }
            Self::UnannouncedSettings(entity) => format!(
                "in zooka shell, run: create -s {} {}",
                paths::CONFIG_CHANGE_PREFIX,
                String::from_utf8_lossy(&ConfigChange(entity.clone()).encode())
            ),
            Self::StuckDeletion { obstacle, .. } => match obstacle {
                Obstacle::Gone(ids) => {
                    format!("start {} again, on an empty disk if need be", brokers(ids))
                }
                Obstacle::Reassignment => "let the reassignment finish, or cancel it".into(),
                Obstacle::Unknown(_) => {
                    "look for a failed disk in their logs, or delete /controller to make a new \
                     controller try again"
                        .into()
                }
            },
            Self::DeletionOff(_) => "set delete.topic.enable=true there, and restart".into(),
            Self::HotPartition { keys, .. } => match keys {
                Keys::One { .. } => {
                    "records with one key go to one partition: choose a key with more values, or none"
                }
                Keys::Many => "check whether the producer names a partition, or has its own partitioner",
                Keys::None => "check whether the producer names a partition",
            }
            .into(),
            Self::Offline { last_in_sync, .. } if last_in_sync.is_empty() => {
                "start the brokers that hold them".into()
            }
            Self::Offline { last_in_sync, .. } => format!(
                "start {}, or check the disk there; zooka leader-election --election-type unclean \
                 goes on without, and can lose records",
                brokers(last_in_sync)
            ),
            Self::UnderMinimum { missing, .. } if missing.is_empty() => {
                "there are too few replicas: lower min.insync.replicas, or add some with zooka \
                 reassign-partitions"
                    .into()
            }
            Self::UnderMinimum { missing, .. } | Self::UnderReplicated { missing, .. } => format!(
                "start {}; if it runs, check its log, its disk and its way to the leaders",
                brokers(missing)
            ),
            Self::BrokerGone { broker, .. } => {
                format!("start it, or move its replicas away with zooka drain {broker}")
            }
            Self::StuckReassignment { is_gone: true, .. } => {
                "start it, or use zooka reassign-partitions --cancel".into()
            }
            Self::StuckReassignment { .. } => {
                "raise the replication throttle, and check that broker's log and its way to the \
                 leaders"
                    .into()
            }
            Self::DisplacedLeader { .. } => {
                "run zooka leader-election --election-type preferred --all-topic-partitions".into()
            }
            Self::LopsidedLeaders { .. } => "run zooka balance".into(),
            Self::StalledGroup { has_members: false, .. } => {
                "start its consumers, or delete it with zooka consumer-groups --delete".into()
            }
            Self::StalledGroup { .. } => {
                "look for a consumer that hangs, or fails on one record again and again".into()
            }
            Self::LaggingGroup { .. } => {
                "add consumers, up to one for each partition, or make them faster".into()
            }
        }
    }
}

/// The cause. Keys and group ids are quoted, so that they stay text.
impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoBroker => write!(f, "no broker is registered in ZooKeeper"),
            Self::NoController => {
                write!(f, "there is no controller, so no leader is elected and no topic changes")
            }
            Self::Unreachable { broker, address, cause } => write!(
                f,
                "broker {broker} advertises {address}, which cannot be reached from here: {cause}"
            ),
            Self::Unanswered { subject, cause } => write!(f, "cannot check {subject}: {cause}"),
            Self::UnreadableZnode(ParseError { path, cause, .. }) => {
                write!(f, "the znode {path:?} cannot be read: {cause}")
            }
            Self::UnannouncedSettings(entity) => write!(
                f,
                "{} was edited with no notice in {}, so running brokers keep the old settings",
                entity.path(),
                paths::CONFIG_CHANGES
            ),
            Self::StuckDeletion { topic, obstacle } => {
                write!(f, "topic {topic} is marked for deletion, but ")?;
                match obstacle {
                    Obstacle::Gone(ids) => write!(f, "waits for the absent {}", brokers(ids)),
                    Obstacle::Reassignment => write!(f, "waits for a reassignment"),
                    Obstacle::Unknown(ids) => write!(f, "stays on the running {}", brokers(ids)),
                }
            }
            Self::DeletionOff(ids) => write!(
                f,
                "delete.topic.enable is false on {}; such a controller deletes no topic",
                brokers(ids)
            ),
            Self::HotPartition { partition, percent, keys } => {
                write!(f, "{partition} holds {percent}% of its topic's records, and ")?;
                match keys {
                    Keys::One { key, percent } => {
                        let key: String = String::from_utf8_lossy(key).chars().take(80).collect();
                        write!(f, "{percent}% of its latest have the key {key:?}")
                    }
                    Keys::Many => write!(f, "no one key is the cause"),
                    Keys::None => write!(f, "its latest have no key"),
                }
            }
            Self::Offline { partitions, .. } => {
                write!(f, "no leader, so no reads or writes, for {}", some(partitions))
            }
            Self::UnderMinimum { partitions, minimum, .. } => write!(
                f,
                "writes with acks=all fail, with fewer than min.insync.replicas={minimum} in sync, \
                 for {}",
                some(partitions)
            ),
            Self::UnderReplicated { partitions, missing } => {
                write!(f, "the ISR lacks {} for {}", brokers(missing), some(partitions))
            }
            Self::BrokerGone { broker, partitions } => {
                write!(f, "broker {broker} is gone, but has replicas of {}", some(partitions))
            }
            Self::StuckReassignment { partitions, target, is_gone } => write!(
                f,
                "the move of {} waits for broker {target}, which {}",
                some(partitions),
                if *is_gone { "is gone" } else { "copies nothing" }
            ),
            Self::DisplacedLeader { broker, partitions } => write!(
                f,
                "broker {broker} is in sync, and leaves others to lead its {}",
                some(partitions)
            ),
            Self::LopsidedLeaders { broker, leads, of } => {
                write!(f, "broker {broker} is the first replica of {leads} of the {of} partitions")
            }
            Self::StalledGroup { group, partitions, lag, has_members, watched } => write!(
                f,
                "group {group:?} {}committed nothing in {watched:?} for {}, with a lag of {lag}",
                if *has_members { "" } else { "has no members, and " },
                some(partitions)
            ),
            Self::LaggingGroup { group, read, written, lag, watched } => write!(
                f,
                "group {group:?} read {read} records in {watched:?} while {written} were written, \
                 and has a lag of {lag}"
            ),
        }
    }
}

//! Where things are in the tree.

use zooka_types::{BrokerId, SessionId, TopicName, TopicPartition};

pub const BROKER_IDS: &str = "/brokers/ids";
/// Its data version counts the generated broker ids.
pub const BROKER_SEQUENCE: &str = "/brokers/seqid";
pub const TOPICS: &str = "/brokers/topics";
pub const CONTROLLER: &str = "/controller";
pub const CONTROLLER_EPOCH: &str = "/controller_epoch";
pub const CLUSTER_ID: &str = "/cluster/id";
pub const CONFIG_CHANGES: &str = "/config/changes";
pub const CONFIG_CHANGE_PREFIX: &str = "/config/changes/config_change_";
pub const TOPIC_CONFIGS: &str = "/config/topics";
pub const DELETE_TOPICS: &str = "/admin/delete_topics";
pub const REASSIGN_PARTITIONS: &str = "/admin/reassign_partitions";
pub const PREFERRED_ELECTION: &str = "/admin/preferred_replica_election";
pub const ISR_CHANGES: &str = "/isr_change_notification";
pub const LOG_DIR_EVENTS: &str = "/log_dir_event_notification";
pub const LOG_DIR_EVENT_PREFIX: &str = "/log_dir_event_notification/log_dir_event_";
pub const PRODUCER_ID_BLOCK: &str = "/latest_producer_id_block";
pub const TOKEN_ROOT: &str = "/delegation_token";
pub const TOKENS: &str = "/delegation_token/tokens";
pub const TOKEN_CHANGES: &str = "/delegation_token/token_changes";
pub const TOKEN_CHANGE_PREFIX: &str = "/delegation_token/token_changes/token_change_";
pub const FEATURE: &str = "/feature";
/// Exists once a KRaft controller has begun to take the cluster over.
pub const MIGRATION: &str = "/migration";
pub const MARKERS: &str = "/cluster/zooka";
pub const DOUBTS: &str = "/cluster/zooka-doubt";
pub const LAST_SESSIONS: &str = "/cluster/zooka-session";

/// A path that starts with one of these may hold credentials.
pub const SENSITIVE: [&str; 3] = ["/config/users", "/config/brokers", "/delegation_token/tokens"];

/// What every broker creates, with null data, if it is absent. Parents come first.
pub const BASE: &[&str] = &[
    "/admin",
    DELETE_TOPICS,
    "/brokers",
    BROKER_IDS,
    BROKER_SEQUENCE,
    TOPICS,
    "/cluster",
    MARKERS,
    DOUBTS,
    LAST_SESSIONS,
    "/config",
    "/config/brokers",
    CONFIG_CHANGES,
    "/config/clients",
    "/config/ips",
    TOPIC_CONFIGS,
    "/config/users",
    "/consumers",
    ISR_CHANGES,
    PRODUCER_ID_BLOCK,
    LOG_DIR_EVENTS,
];

pub fn child(parent: &str, name: &str) -> String {
    format!("{parent}/{name}")
}

pub fn broker(id: BrokerId) -> String {
    format!("{BROKER_IDS}/{id}")
}

pub fn topic(topic: &TopicName) -> String {
    child(TOPICS, topic)
}

pub fn partitions(topic: &TopicName) -> String {
    format!("{TOPICS}/{topic}/partitions")
}

pub fn partition(partition: &TopicPartition) -> String {
    format!("{TOPICS}/{}/partitions/{}", partition.topic, partition.index)
}

pub fn state(partition: &TopicPartition) -> String {
    format!("{TOPICS}/{}/partitions/{}/state", partition.topic, partition.index)
}

pub fn delete_topic(topic: &TopicName) -> String {
    child(DELETE_TOPICS, topic)
}

pub fn topic_config(topic: &TopicName) -> String {
    child(TOPIC_CONFIGS, topic)
}

pub fn marker(id: BrokerId, session: SessionId) -> String {
    format!("{MARKERS}/{id}-{session}")
}

pub fn doubt(id: BrokerId) -> String {
    format!("{DOUBTS}/{id}")
}

pub fn last_session(id: BrokerId) -> String {
    format!("{LAST_SESSIONS}/{id}")
}

/// Reads the name of a child of `BROKER_IDS` or `DOUBTS`.
pub fn broker_id(name: &str) -> Option<BrokerId> {
    BrokerId::from_wire(name.parse().ok()?).filter(|id| id.to_string() == name)
}

/// Reads the name of a child of `MARKERS`.
pub fn marker_owner(name: &str) -> Option<(BrokerId, SessionId)> {
    let (id, session) = name.split_once("-0x")?;
    let session = u64::from_str_radix(session, 16).ok()?;
    Some((broker_id(id)?, SessionId(session.cast_signed())))
}

/// The number at the end of a notification's name.
pub fn sequence(name: &str) -> Option<i64> {
    name.rsplit_once('_')?.1.parse().ok()
}

/// The znodes that are watched.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Znode {
    BrokerIds,
    Broker(BrokerId),
    Topics,
    Topic(TopicName),
    Controller,
    DeleteTopics,
    ReassignPartitions,
    PreferredElection,
    IsrChanges,
    LogDirEvents,
    Markers,
    Doubts,
}

pub fn parse(path: &str) -> Option<Znode> {
    Some(match path {
        BROKER_IDS => Znode::BrokerIds,
        TOPICS => Znode::Topics,
        CONTROLLER => Znode::Controller,
        DELETE_TOPICS => Znode::DeleteTopics,
        REASSIGN_PARTITIONS => Znode::ReassignPartitions,
        PREFERRED_ELECTION => Znode::PreferredElection,
        ISR_CHANGES => Znode::IsrChanges,
        LOG_DIR_EVENTS => Znode::LogDirEvents,
        MARKERS => Znode::Markers,
        DOUBTS => Znode::Doubts,
        _ => match path.rsplit_once('/')? {
            (BROKER_IDS, name) => Znode::Broker(broker_id(name)?),
            (TOPICS, name) => Znode::Topic(name.parse().ok()?),
            _ => return None,
        },
    })
}

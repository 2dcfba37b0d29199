//! Making a topic, which any broker does by writing its znodes. The controller's watch does the rest.

use std::ops::Bound::Included;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use zooka_config::properties::Properties;
use zooka_config::{BrokerConfig, keys};
use zooka_controller::placement::{Start, place};
use zooka_types::{ApiError, Assignment, BrokerId, ErrorCode, TopicId, TopicName};
use zooka_znodes::{Topic, ZkError, paths};

use crate::Broker;
use crate::cluster_view::ClusterView;

/// KRaft keeps its log under this name, so a topic of that name would block a later migration.
const RESERVED_NAME: &str = "__cluster_metadata";
/// A Metadata request does not wait for a ZooKeeper that is down.
const AUTO_CREATE_PATIENCE: Duration = Duration::from_secs(2);
const DELETION_RECHECK: Duration = Duration::from_millis(10);

pub(crate) struct NewTopic {
    pub name: TopicName,
    pub id: TopicId,
    pub replicas: Vec<Vec<BrokerId>>,
    pub config: Properties,
}

impl NewTopic {
    pub fn new(name: TopicName, replicas: Vec<Vec<BrokerId>>, config: Properties) -> NewTopic {
        NewTopic { name, id: TopicId::from_random(rand::random()), replicas, config }
    }

    /// Spreads partitions over the live brokers.
    pub fn place(
        view: &ClusterView,
        partitions: i32,
        replication_factor: i32,
    ) -> Result<Vec<Vec<BrokerId>>, ApiError> {
        let brokers: Vec<_> = view.brokers.values().cloned().collect();
        let factor = replication_factor.clamp(0, i16::MAX.into()) as i16;
        place(&brokers, 0..partitions, factor, Start::from_random(rand::random()))
    }

    /// The form in which two names would clash in Kafka's metrics.
    pub fn metric_name(name: &str) -> String {
        name.replace('.', "_")
    }

    /// Checks that the name is free. A topic's deletion is answered before its znodes are gone,
    /// so one that is under way gets `patience` to end.
    pub async fn check_name(
        broker: &Broker,
        name: &TopicName,
        patience: Duration,
    ) -> Result<(), ApiError> {
        if name.as_str() == RESERVED_NAME {
            return Err(ErrorCode::InvalidRequest.because(format_args!("{name} is reserved")));
        }
        let until = Instant::now() + patience;
        loop {
            match broker.zk.exists_all([paths::delete_topic(name), paths::topic(name)]).await?[..] {
                [Some(_), _] if Instant::now() < until => sleep(DELETION_RECHECK).await,
                [Some(_), _] => {
                    let cause = format!("Topic '{name}' is marked for deletion.");
                    return Err(ErrorCode::TopicAlreadyExists.because(cause));
                }
                [_, Some(_)] => return Err(zooka_zk::Error::TopicExists(name.clone()).into()),
                _ => return check_collision(&broker.cluster.view(), name),
            }
        }
    }

    pub async fn write(&self, broker: &Broker) -> Result<(), ApiError> {
        let partitions = (0..).zip(self.replicas.iter().cloned().map(Assignment::settled));
        let topic = Topic { id: Some(self.id), partitions: partitions.collect() };
        let written = broker.zk.create_topic(&self.name, &topic, &self.config).await;
        written.map_err(|error| match error.zk() {
            Some(ZkError::TooLarge) => ErrorCode::InvalidPartitions.because(
                "the topic's replica lists and settings exceed the 1 MB that ZooKeeper takes in \
                 one write; use fewer partitions, or several topics",
            ),
            _ => error.into(),
        })
    }
}

fn check_collision(view: &ClusterView, name: &TopicName) -> Result<(), ApiError> {
    if !name.contains(['.', '_']) {
        return Ok(());
    }
    let ours = NewTopic::metric_name(name);
    // '.' sorts before '_', so every spelling lies between these two.
    let first = name.replace('_', ".");
    let bounds = (Included(&*first), Included(&*ours));
    let mut near = view.topics.range::<_, str>(bounds).map(|(other, _)| other);
    match near.find(|other| *other != name && NewTopic::metric_name(other) == ours) {
        Some(other) => Err(ErrorCode::InvalidTopicException.because(format_args!(
            "topic {name} collides with {other}, since '.' and '_' count as the same; \
             choose another name"
        ))),
        None => Ok(()),
    }
}

/// Starts the creation of a missing topic, with the broker's defaults, or with their own settings
/// for the internal topics. `Ok` means that the topic is on its way.
pub(crate) async fn auto_create(broker: &Broker, name: &TopicName) -> Result<(), ErrorCode> {
    let create = async {
        let (partitions, factor, config) = defaults(&broker.config(), name);
        NewTopic::check_name(broker, name, Duration::ZERO).await?;
        let replicas = NewTopic::place(&broker.cluster.view(), partitions, factor)?;
        NewTopic::new(name.clone(), replicas, config).write(broker).await
    };
    let Ok(Err(error)) = timeout(AUTO_CREATE_PATIENCE, create).await else { return Ok(()) };
    if matches!(error.code, ErrorCode::TopicAlreadyExists | ErrorCode::RequestTimedOut) {
        return Ok(());
    }
    // Clients are told only that there is no coordinator, and ask again and again.
    if name.is_internal() && !broker.controller.has_complained.swap(true, Ordering::Relaxed) {
        let setting = match name.as_str() {
            TopicName::CONSUMER_OFFSETS => "offsets.topic.replication.factor",
            _ => "transaction.state.log.replication.factor",
        };
        tracing::warn!("{name} cannot be created yet: {error}; see {setting}");
    }
    Err(error.code)
}

/// The partitions, the replication factor and the settings.
fn defaults(config: &BrokerConfig, name: &TopicName) -> (i32, i32, Properties) {
    let compacted = |compression: &str, segment_bytes: i32| {
        Properties::from([
            ("cleanup.policy".into(), "compact".into()),
            ("compression.type".into(), compression.into()),
            ("segment.bytes".into(), segment_bytes.to_string()),
        ])
    };
    match name.as_str() {
        TopicName::CONSUMER_OFFSETS => (
            config.get(keys::OFFSETS_TOPIC_NUM_PARTITIONS),
            config.get(keys::OFFSETS_TOPIC_REPLICATION_FACTOR).into(),
            compacted("producer", config.get(keys::OFFSETS_TOPIC_SEGMENT_BYTES)),
        ),
        TopicName::TRANSACTION_STATE => {
            let segment_bytes = config.get(keys::TRANSACTION_STATE_LOG_SEGMENT_BYTES);
            let min_isr = config.get(keys::TRANSACTION_STATE_LOG_MIN_ISR);
            let mut settings = compacted("uncompressed", segment_bytes);
            settings.insert("min.insync.replicas".into(), min_isr.to_string());
            settings.insert("unclean.leader.election.enable".into(), "false".into());
            let factor = config.get(keys::TRANSACTION_STATE_LOG_REPLICATION_FACTOR);
            (config.get(keys::TRANSACTION_STATE_LOG_NUM_PARTITIONS), factor.into(), settings)
        }
        _ => (
            config.get(keys::NUM_PARTITIONS),
            config.get(keys::DEFAULT_REPLICATION_FACTOR),
            Properties::new(),
        ),
    }
}

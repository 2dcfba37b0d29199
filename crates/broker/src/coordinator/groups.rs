//! The group coordinator on the runtime.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use zooka_config::{BrokerConfig, keys};
use zooka_groups::format::Key;
use zooka_groups::{Config, Generation, Request, Shard};
use zooka_records::Compression;
use zooka_types::{TopicId, TopicName, TopicPartition};

use super::{Coordinator, Runtime, consumer_protocol};
use crate::Broker;
use crate::limits::Growth;

pub(crate) type Groups = Runtime<Shard>;

pub(crate) fn settings(config: &BrokerConfig) -> Config {
    let size = |value: i32| usize::try_from(value).unwrap_or(0);
    Config {
        min_session_timeout: config.get(keys::GROUP_MIN_SESSION_TIMEOUT_MS),
        max_session_timeout: config.get(keys::GROUP_MAX_SESSION_TIMEOUT_MS),
        max_group_size: size(config.get(keys::GROUP_MAX_SIZE)),
        max_groups: size(config.get(keys::OFFSETS_PARTITION_MAX_GROUPS)),
        initial_rebalance_delay: config.get(keys::GROUP_INITIAL_REBALANCE_DELAY_MS),
        max_metadata_length: size(config.get(keys::OFFSET_METADATA_MAX_BYTES)),
        offsets_retention: config.get(keys::OFFSETS_RETENTION_MINUTES),
        retention_check_interval: config.get(keys::OFFSETS_RETENTION_CHECK_INTERVAL_MS),
        commit_timeout: config.get(keys::OFFSETS_COMMIT_TIMEOUT_MS),
        consumer: consumer_protocol::settings(config),
    }
}

impl Coordinator for Shard {
    const TOPIC: &str = TopicName::CONSUMER_OFFSETS;

    fn create(config: &BrokerConfig, seed: u64) -> Shard {
        Shard::new(settings(config), seed)
    }

    fn growth(request: &Request) -> Option<Growth> {
        match request {
            Request::Join { join, .. } if join.member.member_id.is_empty() => {
                Some(Growth::Newcomer)
            }
            Request::ConsumerHeartbeat { beat, .. } if beat.epoch == Generation::JOIN => {
                Some(Growth::Newcomer)
            }
            Request::Join { .. }
            | Request::Sync { .. }
            | Request::ConsumerHeartbeat { .. }
            | Request::Commit { .. }
            | Request::CommitInTransaction { .. } => Some(Growth::Progress),
            _ => None,
        }
    }

    fn is_read(request: &Request) -> bool {
        matches!(
            request,
            Request::Fetch { .. }
                | Request::Describe { .. }
                | Request::DescribeConsumers { .. }
                | Request::List
        )
    }

    fn encode_barrier_key() -> Bytes {
        Key::BARRIER.encode()
    }

    fn attach(&mut self, broker: Weak<Broker>) {
        self.read_topics_from(Box::new(move || {
            let broker = broker.upgrade()?;
            broker.consumer_protocol.catalog(&broker.cluster.view())
        }));
    }

    fn load_bytes(config: &BrokerConfig) -> i32 {
        config.get(keys::OFFSETS_LOAD_BUFFER_SIZE)
    }

    fn compression(config: &BrokerConfig) -> Compression {
        let id = config.get(keys::OFFSETS_TOPIC_COMPRESSION_CODEC);
        Compression::ALL.into_iter().find(|codec| *codec as i32 == id).unwrap_or_default()
    }
}

impl Groups {
    pub fn delete_offsets_by_topic_id(&self, deleted_ids: &BTreeSet<TopicId>) {
        if !deleted_ids.is_empty() {
            self.tell_all(|| Request::DeleteOffsetsByTopicId(deleted_ids.clone()));
        }
    }

    /// Drops the offsets of topics that are being deleted.
    pub fn forget_partitions(&self, deleted: &[TopicPartition]) {
        let topics: BTreeSet<_> = deleted.iter().map(|partition| partition.topic.clone()).collect();
        self.note_deleted(deleted);
        if !topics.is_empty() {
            let topics = Arc::new(topics);
            self.tell_all(|| Request::ForgetTopics(topics.clone()));
        }
    }
}

//! The cluster as Metadata last showed it.

use std::collections::{BTreeMap, BTreeSet};

use zooka_types::{BrokerId, ErrorCode, HostPort, TopicId, TopicName, TopicPartition};
use zooka_wire::convert::{brokers_from_wire, topic_id_from_wire, topic_name};
use zooka_wire::messages::metadata_request::MetadataRequestTopic;
use zooka_wire::messages::metadata_response::MetadataResponseTopic;
use zooka_wire::messages::{self, MetadataRequest};

use crate::error::check;
use crate::{Client, Error, Result};

#[derive(Debug, Clone, Default)]
pub struct Cluster {
    pub brokers: BTreeMap<BrokerId, HostPort>,
    /// Of the brokers that have one.
    pub racks: BTreeMap<BrokerId, String>,
    pub controller: Option<BrokerId>,
    pub topics: BTreeMap<TopicName, TopicInfo>,
}

#[derive(Debug, Clone)]
pub struct TopicInfo {
    pub id: Option<TopicId>,
    /// In order.
    pub partitions: Vec<PartitionInfo>,
}

#[derive(Debug, Clone)]
pub struct PartitionInfo {
    pub index: i32,
    pub leader: Option<BrokerId>,
    pub replicas: Vec<BrokerId>,
    pub isr: Vec<BrokerId>,
}

/// Items of partitions, in the shape of a request.
pub(crate) type ByTopic<T> = BTreeMap<TopicName, Vec<T>>;

impl Cluster {
    pub fn address(&self, id: BrokerId) -> Result<&HostPort> {
        self.brokers.get(&id).ok_or_else(|| {
            let running = Vec::from_iter(self.brokers.keys().map(BrokerId::to_string)).join(", ");
            let cause = format!("broker {id} is not running; those that are: {running}");
            ErrorCode::BrokerNotAvailable.because(cause).into()
        })
    }

    pub fn partition(&self, partition: &TopicPartition) -> Option<&PartitionInfo> {
        self.topics.get(&partition.topic)?.partitions.get(usize::try_from(partition.index).ok()?)
    }

    pub fn partitions(&self) -> impl Iterator<Item = (TopicPartition, &PartitionInfo)> {
        self.topics.iter().flat_map(|(name, topic)| {
            topic.partitions.iter().map(|info| (name.partition(info.index), info))
        })
    }

    pub fn leader(&self, partition: &TopicPartition) -> Result<&HostPort> {
        let Some(leader) = self.partition(partition).and_then(|info| info.leader) else {
            let cause = format!("{partition} has no leader; start a broker that holds it");
            return Err(ErrorCode::LeaderNotAvailable.because(cause).into());
        };
        self.address(leader)
    }

    /// Zero for a topic that does not exist.
    pub fn partition_count(&self, topic: &str) -> i32 {
        self.topics.get(topic).map_or(0, |topic| topic.partitions.len() as i32)
    }

    /// Sorts items into one request for each leader. The error is about a partition left out.
    pub(crate) fn by_leader<'a, T>(
        &self,
        items: impl Iterator<Item = (&'a TopicPartition, T)>,
    ) -> (BTreeMap<HostPort, ByTopic<T>>, Result<()>) {
        let (mut requests, mut outcome) = (BTreeMap::<_, ByTopic<T>>::new(), Ok(()));
        for (partition, item) in items {
            match self.leader(partition) {
                Ok(leader) => requests
                    .entry(leader.clone())
                    .or_default()
                    .entry(partition.topic.clone())
                    .or_default()
                    .push(item),
                Err(error) => outcome = Err(error),
            }
        }
        (requests, outcome)
    }
}

impl Client {
    /// The brokers and every topic.
    pub async fn cluster(&mut self) -> Result<Cluster> {
        self.retrying(async |client| client.fetch_metadata(None, false).await).await?;
        Ok(self.cluster.clone())
    }

    /// The brokers and one topic, which it does not create.
    pub async fn cluster_with(&mut self, topic: &TopicName) -> Result<Cluster> {
        let names = std::slice::from_ref(topic);
        self.cluster.topics.clear();
        self.retrying(async |client| client.fetch_metadata(Some(names), false).await).await?;
        if self.cluster.topics.is_empty() {
            let cause = format!("there is no topic {topic}");
            return Err(ErrorCode::UnknownTopicOrPartition.because(cause).into());
        }
        Ok(self.cluster.clone())
    }

    /// The running brokers.
    pub async fn brokers(&mut self) -> Result<Vec<BrokerId>> {
        self.retrying(async |client| client.fetch_metadata(Some(&[]), false).await).await?;
        Ok(self.cluster.brokers.keys().copied().collect())
    }

    /// One try at learning who leads `partitions`, unless that is known.
    pub(crate) async fn find_leaders<'a>(
        &mut self,
        partitions: impl IntoIterator<Item = &'a TopicPartition>,
    ) -> Result<()> {
        let unsure = partitions
            .into_iter()
            .filter(|partition| self.stale || self.cluster.partition(partition).is_none());
        let topics: BTreeSet<_> = unsure.map(|partition| partition.topic.clone()).collect();
        if topics.is_empty() {
            return Ok(());
        }
        self.fetch_metadata(Some(&Vec::from_iter(topics)), false).await
    }

    /// One try at refreshing `topics`, or all of them. A topic that does not exist is left out.
    pub(crate) async fn fetch_metadata(
        &mut self,
        topics: Option<&[TopicName]>,
        create: bool,
    ) -> Result<()> {
        let named =
            |name: &TopicName| MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let request = MetadataRequest::default()
            .with_topics(topics.map(|names| names.iter().map(named).collect()))
            .with_allow_auto_topic_creation(create);
        let any = self.any_broker().await?;
        let response = self.call_at(&any, &request, 12).await?;
        if response.brokers.is_empty() {
            return Err(ErrorCode::BrokerNotAvailable
                .because("the broker has not joined its cluster yet")
                .into());
        }
        let brokers =
            response.brokers.iter().map(|b| Ok((BrokerId(b.node_id.0), address(&b.host, b.port)?)));
        self.cluster.brokers = brokers.collect::<Result<_>>()?;
        let racks = response.brokers.iter();
        let racks =
            racks.filter_map(|b| Some((BrokerId(b.node_id.0), b.rack.as_ref()?.to_string())));
        self.cluster.racks = racks.collect();
        self.cluster.controller = BrokerId::from_wire(response.controller_id.0);
        if topics.is_none() {
            self.cluster.topics.clear();
        }
        for topic in response.topics {
            let name = name_from_wire(&topic.name.clone().unwrap_or_default())?;
            if topic.error_code == ErrorCode::UnknownTopicOrPartition.code() {
                self.cluster.topics.remove(&name);
                continue;
            }
            check(topic.error_code, None, format_args!("topic {name}"))?;
            self.cluster.topics.insert(name, topic_info(&topic));
        }
        self.stale = topics.is_some_and(<[_]>::is_empty) && !self.cluster.topics.is_empty();
        Ok(())
    }
}

fn topic_info(topic: &MetadataResponseTopic) -> TopicInfo {
    let partitions = topic.partitions.iter().map(|partition| PartitionInfo {
        index: partition.partition_index,
        leader: BrokerId::from_wire(partition.leader_id.0),
        replicas: brokers_from_wire(&partition.replica_nodes),
        isr: brokers_from_wire(&partition.isr_nodes),
    });
    let mut partitions: Vec<_> = partitions.collect();
    partitions.sort_by_key(|partition| partition.index);
    TopicInfo { id: topic_id_from_wire(topic.topic_id), partitions }
}

pub(crate) fn address(host: &str, port: i32) -> Result<HostPort> {
    format!("{host}:{port}")
        .parse()
        .map_err(|error| Error::Unreadable(format!("a broker's address: {error}")))
}

pub(crate) fn name_from_wire(name: &messages::TopicName) -> Result<TopicName> {
    TopicName::new(name).map_err(|error| Error::Unreadable(format!("the broker's answer: {error}")))
}

pub(crate) fn by_topic<'a, T>(items: impl Iterator<Item = (&'a TopicPartition, T)>) -> ByTopic<T> {
    let mut topics = ByTopic::new();
    for (partition, item) in items {
        topics.entry(partition.topic.clone()).or_default().push(item);
    }
    topics
}

pub(crate) fn indexes_by_topic(partitions: &[TopicPartition]) -> ByTopic<i32> {
    by_topic(partitions.iter().map(|partition| (partition, partition.index)))
}

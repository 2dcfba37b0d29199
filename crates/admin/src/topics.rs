//! Requests about topics, which go to the controller.

use std::collections::BTreeMap;

use zooka_types::{Assignment, BrokerId, TopicName, TopicPartition};
use zooka_wire::convert::{brokers_from_wire, brokers_to_wire, text, topic_name};
use zooka_wire::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use zooka_wire::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use zooka_wire::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest,
    ListPartitionReassignmentsRequest,
};

use crate::error::check;
use crate::metadata::name_from_wire;
use crate::{Client, Result, Target};

/// What is left out takes the broker's default.
#[derive(Debug, Clone)]
pub struct NewTopic {
    pub name: TopicName,
    pub partitions: Option<i32>,
    pub replication_factor: Option<i16>,
    /// Each partition's replicas, in place of the two counts.
    pub assignment: Vec<Vec<BrokerId>>,
    pub configs: BTreeMap<String, String>,
}

impl Client {
    pub async fn create_topic(&mut self, topic: &NewTopic) -> Result<()> {
        let assignments = (0..).zip(&topic.assignment).map(|(index, replicas)| {
            CreatableReplicaAssignment::default()
                .with_partition_index(index)
                .with_broker_ids(brokers_to_wire(replicas))
        });
        let configs = topic.configs.iter().map(|(key, value)| {
            CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value)))
        });
        let creatable = CreatableTopic::default()
            .with_name(topic_name(&topic.name))
            .with_num_partitions(topic.partitions.unwrap_or(-1))
            .with_replication_factor(topic.replication_factor.unwrap_or(-1))
            .with_assignments(assignments.collect())
            .with_configs(configs.collect());
        let request = CreateTopicsRequest::default()
            .with_topics(vec![creatable])
            .with_timeout_ms(self.timeout_ms());
        self.retrying(async |client| {
            let response = client.call(Target::Controller, &request, 7).await?;
            response
                .topics
                .iter()
                .try_for_each(|r| check(r.error_code, r.error_message.as_ref(), &topic.name))
        })
        .await
    }

    /// Each topic is tried; the error is that of the first one refused.
    pub async fn delete_topics(&mut self, names: &[TopicName]) -> Result<()> {
        let mut request = DeleteTopicsRequest::default()
            .with_topic_names(names.iter().map(|name| topic_name(name)).collect())
            .with_timeout_ms(self.timeout_ms());
        self.retrying(async |client| {
            let mut failed = client.call(Target::Controller, &request, 5).await?.responses;
            failed.retain(|result| result.error_code != 0);
            request.topic_names = failed.iter().filter_map(|result| result.name.clone()).collect();
            failed.iter().zip(&request.topic_names).try_for_each(|(result, name)| {
                check(result.error_code, result.error_message.as_ref(), name.as_str())
            })
        })
        .await
    }

    /// Grows a topic to `count` partitions. `assignment` places the new ones, unless it is empty.
    pub async fn grow_topic(
        &mut self,
        name: &TopicName,
        count: i32,
        assignment: &[Vec<BrokerId>],
    ) -> Result<()> {
        let placed = assignment
            .iter()
            .map(|ids| CreatePartitionsAssignment::default().with_broker_ids(brokers_to_wire(ids)));
        let topic = CreatePartitionsTopic::default()
            .with_name(topic_name(name))
            .with_count(count)
            .with_assignments((!assignment.is_empty()).then(|| placed.collect()));
        let request = CreatePartitionsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(self.timeout_ms());
        self.retrying(async |client| {
            let response = client.call(Target::Controller, &request, 3).await?;
            response
                .results
                .iter()
                .try_for_each(|r| check(r.error_code, r.error_message.as_ref(), name))
        })
        .await
    }

    /// The reassignments under way.
    pub async fn reassignments(&mut self) -> Result<BTreeMap<TopicPartition, Assignment>> {
        let request = ListPartitionReassignmentsRequest::default()
            .with_topics(None)
            .with_timeout_ms(self.timeout_ms());
        self.retrying(async |client| {
            let response = client.call(Target::Controller, &request, 0).await?;
            check(response.error_code, response.error_message.as_ref(), "reassignments")?;
            let mut moving = BTreeMap::new();
            for topic in response.topics {
                let name = name_from_wire(&topic.name)?;
                moving.extend(topic.partitions.iter().map(|partition| {
                    let assignment = Assignment {
                        replicas: brokers_from_wire(&partition.replicas),
                        adding: brokers_from_wire(&partition.adding_replicas),
                        removing: brokers_from_wire(&partition.removing_replicas),
                    };
                    (name.partition(partition.partition_index), assignment)
                }));
            }
            Ok(moving)
        })
        .await
    }
}

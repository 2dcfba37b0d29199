//! Moving replicas and leaders.

use std::collections::BTreeMap;

use zooka_types::{ApiError, BrokerId, TopicPartition};
use zooka_wire::convert::{brokers_to_wire, text, topic_name};
use zooka_wire::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use zooka_wire::messages::alter_replica_log_dirs_request::{
    AlterReplicaLogDir, AlterReplicaLogDirTopic,
};
use zooka_wire::messages::elect_leaders_request::TopicPartitions;
use zooka_wire::messages::{
    AlterPartitionReassignmentsRequest, AlterReplicaLogDirsRequest, ElectLeadersRequest,
};

use crate::error::{check, outcome};
use crate::metadata::{by_topic, indexes_by_topic, name_from_wire};
use crate::{Client, Result, Target};

/// What became of each partition of a request.
pub type Outcomes<T = ()> = BTreeMap<TopicPartition, std::result::Result<T, ApiError>>;

/// The discriminant is its id on the wire.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Election {
    Preferred = 0,
    Unclean = 1,
}

impl Client {
    /// Starts to move each partition to its replicas. `None` cancels the move under way.
    pub async fn reassign<'a>(
        &mut self,
        moves: impl Iterator<Item = (&'a TopicPartition, Option<&'a [BrokerId]>)>,
    ) -> Result<Outcomes> {
        let topics = by_topic(moves.map(|(partition, replicas)| {
            let wanted = ReassignablePartition::default().with_partition_index(partition.index);
            (partition, wanted.with_replicas(replicas.map(brokers_to_wire)))
        }));
        let topics = topics.into_iter().map(|(name, partitions)| {
            ReassignableTopic::default().with_name(topic_name(&name)).with_partitions(partitions)
        });
        let request = AlterPartitionReassignmentsRequest::default()
            .with_topics(topics.collect())
            .with_timeout_ms(self.timeout_ms());
        self.retrying(async |client| {
            let response = client.call(Target::Controller, &request, 0).await?;
            check(response.error_code, response.error_message.as_ref(), "the reassignment")?;
            let mut outcomes = Outcomes::new();
            for topic in response.responses {
                let name = name_from_wire(&topic.name)?;
                outcomes.extend(topic.partitions.iter().map(|result| {
                    let outcome = outcome(result.error_code, result.error_message.as_ref());
                    (name.partition(result.partition_index), outcome)
                }));
            }
            Ok(outcomes)
        })
        .await
    }

    /// With no `partitions` it is for all that need it.
    pub async fn elect_leaders(
        &mut self,
        election: Election,
        partitions: Option<&[TopicPartition]>,
    ) -> Result<Outcomes> {
        let topics = indexes_by_topic(partitions.unwrap_or_default());
        let topics = topics.into_iter().map(|(name, indexes)| {
            TopicPartitions::default().with_topic(topic_name(&name)).with_partitions(indexes)
        });
        let request = ElectLeadersRequest::default()
            .with_election_type(election as i8)
            .with_topic_partitions(partitions.map(|_| topics.collect()))
            .with_timeout_ms(self.timeout_ms());
        self.retrying(async |client| {
            let response = client.call(Target::Controller, &request, 2).await?;
            check(response.error_code, None, "the election")?;
            let mut outcomes = Outcomes::new();
            for topic in response.replica_election_results {
                let name = name_from_wire(&topic.topic)?;
                for result in topic.partition_result {
                    if result.error_code == zooka_types::ErrorCode::NotController.code() {
                        check(result.error_code, None, "the election")?;
                    }
                    let outcome = outcome(result.error_code, result.error_message.as_ref());
                    outcomes.insert(name.partition(result.partition_id), outcome);
                }
            }
            Ok(outcomes)
        })
        .await
    }

    /// Starts to move a broker's replica to another of its log directories. It is retried while
    /// the broker has yet to create the replica.
    pub async fn move_to_dir(
        &mut self,
        broker: BrokerId,
        partition: &TopicPartition,
        dir: &str,
    ) -> Result<()> {
        let topic = AlterReplicaLogDirTopic::default()
            .with_name(topic_name(&partition.topic))
            .with_partitions(vec![partition.index]);
        let dir = AlterReplicaLogDir::default().with_path(text(dir)).with_topics(vec![topic]);
        let request = AlterReplicaLogDirsRequest::default().with_dirs(vec![dir]);
        self.retrying(async |client| {
            let response = client.call(Target::Broker(broker), &request, 2).await?;
            let mut results = response.results.iter().flat_map(|topic| &topic.partitions);
            results.try_for_each(|result| check(result.error_code, None, partition))
        })
        .await
    }
}

//! The offsets of logs, and those that groups have committed. A private call is one try.

use std::collections::BTreeMap;

use zooka_types::{Offset, TopicPartition};
use zooka_wire::convert::{text, topic_name};
use zooka_wire::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use zooka_wire::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use zooka_wire::messages::offset_fetch_request::OffsetFetchRequestTopic;
use zooka_wire::messages::{ListOffsetsRequest, OffsetCommitRequest, OffsetFetchRequest};

use crate::error::{check, check_at_leader};
use crate::metadata::{by_topic, indexes_by_topic, name_from_wire};
use crate::{Client, Result, Target};

pub type Offsets = BTreeMap<TopicPartition, Offset>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OffsetSpec {
    Earliest,
    Latest,
    /// The first record at or after a time. Kafka gives some negative times a meaning of their own.
    At(i64),
}

impl Client {
    /// Leaves out a partition that does not exist, has no leader, or has no such record.
    pub async fn log_offsets(
        &mut self,
        partitions: &[TopicPartition],
        spec: OffsetSpec,
    ) -> Result<Offsets> {
        self.retrying(async |client| {
            client.find_leaders(partitions).await?;
            let led = partitions.iter().filter(|each| client.cluster.leader(each).is_ok());
            client.list_offsets(&led.cloned().collect::<Vec<_>>(), spec, false).await
        })
        .await
    }

    /// Every offset that the group has committed.
    pub async fn group_offsets(&mut self, group: &str) -> Result<Offsets> {
        self.retrying(async |client| client.committed_offsets(group, None).await).await
    }

    /// For a group with no members.
    pub async fn set_group_offsets(&mut self, group: &str, offsets: &Offsets) -> Result<()> {
        self.retrying(async |client| client.commit_offsets(group, "", -1, offsets).await).await
    }

    pub(crate) async fn list_offsets(
        &mut self,
        partitions: &[TopicPartition],
        spec: OffsetSpec,
        read_committed: bool,
    ) -> Result<Offsets> {
        let timestamp = match spec {
            OffsetSpec::Earliest => -2,
            OffsetSpec::Latest => -1,
            OffsetSpec::At(timestamp) => timestamp,
        };
        let (requests, all_led) = self.cluster.by_leader(partitions.iter().map(|partition| {
            let wanted = ListOffsetsPartition::default().with_partition_index(partition.index);
            (partition, wanted.with_timestamp(timestamp))
        }));
        all_led?;
        let mut offsets = Offsets::new();
        for (leader, topics) in requests {
            let topics = topics.into_iter().map(|(name, partitions)| {
                ListOffsetsTopic::default().with_name(topic_name(&name)).with_partitions(partitions)
            });
            let request = ListOffsetsRequest::default()
                .with_replica_id((-1).into())
                .with_isolation_level(read_committed.into())
                .with_topics(topics.collect());
            for topic in self.call_at(&leader, &request, 9).await?.topics {
                let name = name_from_wire(&topic.name)?;
                for found in topic.partitions {
                    let partition = name.partition(found.partition_index);
                    check_at_leader(found.error_code, None, &partition)?;
                    offsets
                        .extend(Offset::from_wire(found.offset).map(|offset| (partition, offset)));
                }
            }
        }
        Ok(offsets)
    }

    /// A partition with no commit is left out.
    pub(crate) async fn committed_offsets(
        &mut self,
        group: &str,
        partitions: Option<&[TopicPartition]>,
    ) -> Result<Offsets> {
        let topics = indexes_by_topic(partitions.unwrap_or_default());
        let topics = topics.into_iter().map(|(name, indexes)| {
            OffsetFetchRequestTopic::default()
                .with_name(topic_name(&name))
                .with_partition_indexes(indexes)
        });
        let request = OffsetFetchRequest::default()
            .with_group_id(text(group).into())
            .with_topics(partitions.map(|_| topics.collect()));
        let response = self.call(Target::Coordinator { group }, &request, 7).await?;
        check(response.error_code, None, format_args!("group {group:?}"))?;
        let mut offsets = Offsets::new();
        for topic in response.topics {
            let name = name_from_wire(&topic.name)?;
            for found in topic.partitions {
                let partition = name.partition(found.partition_index);
                check(found.error_code, None, &partition)?;
                offsets.extend(
                    Offset::from_wire(found.committed_offset).map(|offset| (partition, offset)),
                );
            }
        }
        Ok(offsets)
    }

    pub(crate) async fn commit_offsets(
        &mut self,
        group: &str,
        member_id: &str,
        generation: i32,
        offsets: &Offsets,
    ) -> Result<()> {
        let topics = by_topic(offsets.iter().map(|(partition, offset)| {
            let commit =
                OffsetCommitRequestPartition::default().with_partition_index(partition.index);
            (partition, commit.with_committed_offset(offset.0))
        }));
        let topics = topics.into_iter().map(|(name, partitions)| {
            OffsetCommitRequestTopic::default()
                .with_name(topic_name(&name))
                .with_partitions(partitions)
        });
        let request = OffsetCommitRequest::default()
            .with_group_id(text(group).into())
            .with_member_id(text(member_id))
            .with_generation_id_or_member_epoch(generation)
            .with_topics(topics.collect());
        let response = self.call(Target::Coordinator { group }, &request, 8).await?;
        let mut results = response.topics.iter().flat_map(|topic| &topic.partitions);
        results.try_for_each(|result| {
            check(result.error_code, None, format_args!("a commit of group {group:?}"))
        })
    }
}

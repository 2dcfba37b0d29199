//! OffsetCommit (key 8). v0 writes to ZooKeeper. v1 names the member and has a commit time, v2 to
//! v4 have a retention time instead, v6 adds the leader epoch, and v7 the instance id.

use zooka_groups::{Commit, CommittedOffset, Generation, Request};
use zooka_types::{LeaderEpoch, Timestamp};
use zooka_wire::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use zooka_wire::messages::{OffsetCommitRequest, OffsetCommitResponse};

use super::{ask_each, codes, existing, identity, own, zookeeper_offsets};
use crate::handlers::{Context, Operation, Resource, Rights};

/// As a commit time or a retention time, it leaves the choice to the broker.
const DEFAULT: i64 = -1;

pub(super) async fn handle(
    cx: Context,
    rights: Rights,
    request: OffsetCommitRequest,
) -> OffsetCommitResponse {
    cx.broker.introduced.wait().await;
    let (view, now) = (cx.broker.cluster.view(), Timestamp::now());
    let retention = Some(request.retention_time_ms).filter(|millis| *millis != DEFAULT);
    let right = rights.require(Operation::Read, Resource::Group(&request.group_id));
    let (mut refusals, mut offsets) = (Vec::new(), Vec::new());
    for topic in &request.topics {
        let right =
            right.and_then(|()| rights.require(Operation::Read, Resource::Topic(&topic.name)));
        let topic_id = view.topics.get(topic.name.as_str()).and_then(|topic| topic.id);
        for sent in &topic.partitions {
            let partition = right.and_then(|()| existing(&view, &topic.name, sent.partition_index));
            refusals.push(partition.as_ref().err().copied());
            let offset = CommittedOffset {
                topic_id,
                offset: sent.committed_offset,
                leader_epoch: LeaderEpoch::from_wire(sent.committed_leader_epoch),
                metadata: sent.committed_metadata.as_ref().map(own).unwrap_or_default(),
                committed_at: if sent.commit_timestamp == DEFAULT {
                    now
                } else {
                    Timestamp(sent.commit_timestamp)
                },
                expires_at: retention.map(|millis| Timestamp(now.0.saturating_add(millis))),
            };
            offsets.extend(partition.map(|partition| (partition, offset)));
        }
    }

    let count = offsets.len();
    let outcomes = if cx.version == 0 {
        zookeeper_offsets::commit(&cx.broker, &request.group_id, offsets).await
    } else if count == 0 {
        Vec::new()
    } else {
        let member = identity(&request.member_id, &request.group_instance_id);
        let commit = Commit {
            member,
            generation: Generation(request.generation_id_or_member_epoch),
            offsets,
        };
        let outcomes =
            ask_each(&cx, Request::Commit { group: own(&request.group_id), commit }).await;
        outcomes.unwrap_or_else(|error| vec![Err(error); count])
    };

    let mut next_code = codes(refusals, outcomes);
    let topics =
        request.topics.into_iter().filter(|topic| !topic.partitions.is_empty()).map(|topic| {
            let partitions = topic.partitions.iter().map(|sent| {
                OffsetCommitResponsePartition::default()
                    .with_partition_index(sent.partition_index)
                    .with_error_code(next_code())
            });
            OffsetCommitResponseTopic::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        });
    OffsetCommitResponse::default().with_topics(topics.collect())
}

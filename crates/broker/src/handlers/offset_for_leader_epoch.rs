//! OffsetForLeaderEpoch (key 23). v1 names the epoch found, and v2 checks the current one.

use zooka_types::{ErrorCode, LeaderEpoch, Offset};
use zooka_wire::messages::offset_for_leader_epoch_request::OffsetForLeaderPartition;
use zooka_wire::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use zooka_wire::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};

use super::{Context, Operation, Resource, Rights};

pub(super) async fn handle(
    cx: Context,
    rights: Rights,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let is_broker = rights.allows(Operation::ClusterAction, Resource::Cluster);
    let topics = request.topics.into_iter().map(|topic| {
        let right = match is_broker {
            true => Ok(()),
            false => rights.require(Operation::Describe, Resource::Topic(&topic.topic)),
        };
        let partitions = topic.partitions.iter().map(|query| {
            let found = right.and_then(|()| end_of_epoch(&cx, &topic.topic, query));
            let (epoch, end) = found.ok().flatten().unzip();
            EpochEndOffset::default()
                .with_partition(query.partition)
                .with_error_code(ErrorCode::of(&found))
                .with_leader_epoch(LeaderEpoch::to_wire(epoch))
                .with_end_offset(Offset::to_wire(end))
        });
        OffsetForLeaderTopicResult::default()
            .with_partitions(partitions.collect())
            .with_topic(topic.topic)
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}

fn end_of_epoch(
    cx: &Context,
    topic: &str,
    query: &OffsetForLeaderPartition,
) -> Result<Option<(LeaderEpoch, Offset)>, ErrorCode> {
    let found = cx.broker.partition(topic, query.partition)?.inspect(|replica| {
        replica.check_leader(LeaderEpoch::from_wire(query.current_leader_epoch))?;
        Ok(LeaderEpoch::from_wire(query.leader_epoch)
            .and_then(|epoch| replica.log.end_of_epoch(epoch)))
    });
    found.map_err(|error| error.code)
}

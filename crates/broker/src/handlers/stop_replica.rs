//! StopReplica (key 5), from the controller. v1 groups partitions by topic, and v3 gives each its
//! own leader epoch and says for each whether to delete it.

use zooka_types::{ErrorCode, LeaderEpoch, TopicName};
use zooka_wire::convert::topic_name;
use zooka_wire::messages::stop_replica_response::StopReplicaPartitionError;
use zooka_wire::messages::{StopReplicaRequest, StopReplicaResponse};

use super::Context;
use crate::replicas::{Stop, stop_replicas};

pub(super) async fn handle(cx: Context, request: StopReplicaRequest) -> StopReplicaResponse {
    let answer = obey(&cx, &request).await;
    let response = StopReplicaResponse::default().with_error_code(ErrorCode::of(&answer));
    response.with_partition_errors(answer.unwrap_or_default())
}

async fn obey(
    cx: &Context,
    request: &StopReplicaRequest,
) -> Result<Vec<StopReplicaPartitionError>, ErrorCode> {
    let stops = stops(request).ok_or(ErrorCode::InvalidTopicException)?;
    let partitions: Vec<_> = stops.iter().map(|stop| stop.partition.clone()).collect();
    let _turn = cx.broker.obey(&cx.peer, request.controller_epoch, request.broker_epoch).await?;
    let outcomes = stop_replicas(&cx.broker, stops).await;
    let errors = partitions.iter().zip(outcomes).map(|(partition, outcome)| {
        StopReplicaPartitionError::default()
            .with_topic_name(topic_name(&partition.topic))
            .with_partition_index(partition.index)
            .with_error_code(ErrorCode::of(&outcome))
    });
    Ok(errors.collect())
}

fn stops(request: &StopReplicaRequest) -> Option<Vec<Stop>> {
    let mut stops = Vec::new();
    let mut add = |topic: &str, index, epoch, delete| {
        let partition = TopicName::new(topic).ok()?.partition(index);
        stops.push(Stop { partition, epoch: LeaderEpoch::from_wire(epoch), delete });
        Some(())
    };
    for partition in &request.ungrouped_partitions {
        add(&partition.topic_name, partition.partition_index, -1, request.delete_partitions)?;
    }
    for topic in &request.topics {
        for index in &topic.partition_indexes {
            add(&topic.name, *index, -1, request.delete_partitions)?;
        }
    }
    for topic in &request.topic_states {
        for state in &topic.partition_states {
            add(
                &topic.topic_name,
                state.partition_index,
                state.leader_epoch,
                state.delete_partition,
            )?;
        }
    }
    Some(stops)
}

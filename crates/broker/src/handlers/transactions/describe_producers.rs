//! DescribeProducers (key 61): what a replica remembers of its producers. A follower answers too.

use std::collections::{HashMap, HashSet};

use zooka_log::ProducerInfo;
use zooka_types::{ApiError, ErrorCode, Offset, TopicName};
use zooka_wire::convert::text;
use zooka_wire::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use zooka_wire::messages::{DescribeProducersRequest, DescribeProducersResponse};

use crate::handlers::{Context, Operation, Resource, Rights};

pub(super) async fn handle(
    cx: Context,
    rights: Rights,
    request: DescribeProducersRequest,
) -> DescribeProducersResponse {
    cx.broker.introduced.wait().await;
    // A partition is described once, so that a small request cannot ask for a huge answer.
    let mut seen = HashMap::<_, HashSet<i32>>::new();
    let topics = request.topics.iter().map(|topic| {
        let seen = seen.entry(&topic.name).or_default();
        let indexes = topic.partition_indexes.iter().filter(|index| seen.insert(**index));
        // With no message: it would repeat the name, which may be long, for each partition.
        let right = TopicName::new(&topic.name)
            .or(Err(ErrorCode::InvalidTopicException))
            .and_then(|name| rights.require(Operation::Read, Resource::Topic(&name)));
        let partitions = indexes.map(|index| {
            let response = PartitionResponse::default().with_partition_index(*index);
            match right.map_err(Into::into).and_then(|()| producers(&cx, &topic.name, *index)) {
                Ok(producers) => response.with_active_producers(producers),
                Err(error) => response
                    .with_error_code(error.code.code())
                    .with_error_message(error.message.as_deref().map(text)),
            }
        });
        TopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name.clone())
    });
    DescribeProducersResponse::default().with_topics(topics.collect())
}

fn producers(cx: &Context, topic: &str, index: i32) -> Result<Vec<ProducerState>, ApiError> {
    cx.broker
        .partition(topic, index)?
        .inspect(|replica| Ok(replica.log.producers().map(to_wire).collect()))
}

fn to_wire(producer: ProducerInfo) -> ProducerState {
    ProducerState::default()
        .with_producer_id(producer.id.0.into())
        .with_producer_epoch(producer.epoch.0.into())
        .with_last_sequence(producer.last_sequence)
        .with_last_timestamp(producer.last_timestamp.0)
        .with_coordinator_epoch(producer.coordinator_epoch)
        .with_current_txn_start_offset(Offset::to_wire(producer.transaction_start))
}

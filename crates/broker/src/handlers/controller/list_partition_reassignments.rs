//! ListPartitionReassignments (key 46). A null list of topics means all.

use std::collections::HashSet;

use zooka_controller::{Request, Response};
use zooka_types::ErrorCode;
use zooka_wire::convert::{brokers_to_wire, topic_name};
use zooka_wire::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use zooka_wire::messages::{ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse};

use super::Context;

pub(super) async fn handle(
    cx: Context,
    request: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    let response = ListPartitionReassignmentsResponse::default().with_error_message(None);
    let listed = cx.broker.controller.ask(Request::ListReassignments).await;
    let Ok(Response::ListReassignments(mut moving)) = listed else {
        return response.with_error_code(ErrorCode::NotController.code());
    };
    if let Some(topics) = &request.topics {
        let asked = topics.iter().flat_map(|topic| {
            topic.partition_indexes.iter().map(|index| (topic.name.as_str(), *index))
        });
        let asked: HashSet<_> = asked.collect();
        moving.retain(|(key, _)| asked.contains(&(key.topic.as_str(), key.index)));
    }
    let topics = moving.chunk_by(|a, b| a.0.topic == b.0.topic).map(|topic| {
        let partitions = topic.iter().map(|(key, assignment)| {
            OngoingPartitionReassignment::default()
                .with_partition_index(key.index)
                .with_replicas(brokers_to_wire(&assignment.replicas))
                .with_adding_replicas(brokers_to_wire(&assignment.adding))
                .with_removing_replicas(brokers_to_wire(&assignment.removing))
        });
        let ongoing = OngoingTopicReassignment::default().with_name(topic_name(&topic[0].0.topic));
        ongoing.with_partitions(partitions.collect())
    });
    response.with_topics(topics.collect())
}

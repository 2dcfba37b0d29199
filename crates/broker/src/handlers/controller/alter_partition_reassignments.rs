//! AlterPartitionReassignments (key 45). A null list of replicas cancels a reassignment.

use zooka_controller::{Request, Response};
use zooka_types::ErrorCode;
use zooka_wire::convert::brokers_from_wire;
use zooka_wire::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use zooka_wire::messages::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse,
};

use super::{Context, code_and_message, partition};

const UNKNOWN: ErrorCode = ErrorCode::UnknownTopicOrPartition;

pub(super) async fn handle(
    cx: Context,
    request: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    let response = AlterPartitionReassignmentsResponse::default().with_error_message(None);
    let targets = request.topics.iter().flat_map(|topic| {
        topic.partitions.iter().filter_map(|asked| {
            let key = partition(&topic.name, asked.partition_index)?;
            Some((key, asked.replicas.as_deref().map(brokers_from_wire)))
        })
    });
    let reassign = Request::Reassign(targets.collect());
    let Ok(Response::Reassign(outcomes)) = cx.broker.controller.ask(reassign).await else {
        return response.with_error_code(ErrorCode::NotController.code());
    };
    let unknown = Err(UNKNOWN.into());
    let not_moving = Err(ErrorCode::NoReassignmentInProgress.into());
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| {
            let index = asked.partition_index;
            let outcome = partition(&topic.name, index).and_then(|key| outcomes.get(&key));
            let outcome = match outcome.unwrap_or(&unknown) {
                Err(error) if asked.replicas.is_none() && error.code == UNKNOWN => &not_moving,
                outcome => outcome,
            };
            let (code, message) = code_and_message(outcome);
            let result = ReassignablePartitionResponse::default().with_partition_index(index);
            result.with_error_code(code).with_error_message(message)
        });
        let result = ReassignableTopicResponse::default().with_name(topic.name.clone());
        result.with_partitions(partitions.collect())
    });
    response.with_responses(topics.collect())
}

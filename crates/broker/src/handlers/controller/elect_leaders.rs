//! ElectLeaders (key 43). v1 adds unclean elections, and an error for the whole request.

use std::collections::{BTreeMap, BTreeSet};

use zooka_controller::{Election, Request, Response};
use zooka_types::{ApiError, ErrorCode, TopicPartition};
use zooka_wire::convert::topic_name;
use zooka_wire::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use zooka_wire::messages::{ElectLeadersRequest, ElectLeadersResponse};

use super::{Context, Deadline, code_and_message, partition};
use crate::handlers::{Operation, Resource, Rights};

pub(super) async fn handle(
    cx: Context,
    rights: Rights,
    request: ElectLeadersRequest,
) -> ElectLeadersResponse {
    let election = match request.election_type {
        0 => Election::Preferred,
        1 => Election::Unclean,
        _ => {
            return ElectLeadersResponse::default()
                .with_error_code(ErrorCode::InvalidRequest.code());
        }
    };
    let refusal = rights.require(Operation::Alter, Resource::Cluster).err();
    let mut outcomes: BTreeMap<String, BTreeMap<i32, Result<(), ApiError>>> = BTreeMap::new();
    let mut named = BTreeSet::new();
    for topic in request.topic_partitions.iter().flatten() {
        // These stand where the name is not one that a topic can have.
        let code = refusal.unwrap_or(ErrorCode::UnknownTopicOrPartition);
        let unknown = |index: &i32| (*index, Err(code.into()));
        let of_topic = outcomes.entry(topic.topic.to_string()).or_default();
        of_topic.extend(topic.partitions.iter().map(unknown));
        named.extend(topic.partitions.iter().filter_map(|index| partition(&topic.topic, *index)));
    }
    let partitions = request.topic_partitions.is_some().then_some(named);
    if refusal.is_none() {
        for (key, outcome) in elect(&cx, election, partitions, request.timeout_ms).await {
            outcomes.entry(key.topic.to_string()).or_default().insert(key.index, outcome);
        }
    }
    let topics = outcomes.into_iter().map(|(name, outcomes)| {
        let results = outcomes.into_iter().map(|(index, outcome)| {
            let (code, message) = code_and_message(&outcome);
            let result = PartitionResult::default().with_partition_id(index);
            result.with_error_code(code).with_error_message(message)
        });
        let topic = ReplicaElectionResult::default().with_topic(topic_name(&name));
        topic.with_partition_result(results.collect())
    });
    ElectLeadersResponse::default()
        .with_error_code(refusal.filter(|_| cx.version > 0).map_or(0, ErrorCode::code))
        .with_replica_election_results(topics.collect())
}

async fn elect(
    cx: &Context,
    election: Election,
    partitions: Option<BTreeSet<TopicPartition>>,
    timeout_ms: i32,
) -> Vec<(TopicPartition, Result<(), ApiError>)> {
    let deadline = Deadline::after(timeout_ms);
    let request = Request::Elect { election, partitions: partitions.clone() };
    let Ok(Response::Elect(elected)) = cx.broker.controller.ask(request).await else {
        let view = cx.broker.cluster.view();
        let all = view
            .topics
            .iter()
            .flat_map(|(name, topic)| topic.partitions.keys().map(|index| name.partition(*index)));
        let partitions = partitions.unwrap_or_else(|| all.collect());
        return partitions.into_iter().map(|p| (p, Err(ErrorCode::NotController.into()))).collect();
    };
    let mut outcomes = Vec::new();
    for (key, elected) in elected {
        let outcome = match elected {
            Ok(epoch) => {
                let is_known = deadline.wait_until(cx, |view| {
                    view.partition(&key.topic, key.index).is_some_and(|p| p.leader_epoch >= epoch)
                });
                is_known.await
            }
            Err(error) => Err(error),
        };
        outcomes.push((key, outcome));
    }
    outcomes
}

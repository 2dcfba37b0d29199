//! CreatePartitions (key 37). Its versions differ only in encoding and throttling.

use std::collections::HashSet;
use std::ops::Range;

use zooka_controller::placement::{Start, check_replicas, place};
use zooka_types::{ApiError, Assignment, BrokerId, ErrorCode, TopicName};
use zooka_wire::convert::brokers_from_wire;
use zooka_wire::messages::create_partitions_request::CreatePartitionsTopic;
use zooka_wire::messages::create_partitions_response::CreatePartitionsTopicResult;
use zooka_wire::messages::{CreatePartitionsRequest, CreatePartitionsResponse};
use zooka_znodes::{Topic, paths};

use super::{
    Context, Deadline, check_controller, code_and_message, has_leaders, in_batches, repeated,
};
use crate::cluster_view::ClusterView;
use crate::handlers::{Operation, Resource, Rights};
use crate::quotas::Mutations;

pub(super) async fn handle(
    cx: Context,
    rights: Rights,
    mut request: CreatePartitionsRequest,
) -> CreatePartitionsResponse {
    let deadline = Deadline::after(request.timeout_ms);
    let active = check_controller(&cx).await;
    let twice = repeated(request.topics.iter().map(|topic| topic.name.clone()));
    let mut seen = HashSet::new();
    request.topics.retain(|topic| seen.insert(topic.name.clone()));
    let mutations = &Mutations::of(&cx, cx.version >= 3);
    let mut work = Vec::new();
    for asked in &request.topics {
        let (cx, rights, is_repeated) = (&cx, &rights, twice.contains(&asked.name));
        work.push(async move {
            active?;
            if is_repeated {
                return Err(ErrorCode::InvalidRequest.because("the request names this topic twice"));
            }
            rights.require(Operation::Alter, Resource::Topic(&asked.name))?;
            grow(cx, mutations, asked, request.validate_only).await
        });
    }
    let mut results = Vec::new();
    for (asked, grown) in request.topics.iter().zip(in_batches(work).await) {
        let outcome = match grown {
            Ok(added) if !request.validate_only => {
                let is_led = |view: &ClusterView| {
                    let topic = view.topics.get(asked.name.as_str());
                    topic.is_some_and(|topic| has_leaders(topic, added.clone()))
                };
                deadline.wait_until(&cx, is_led).await
            }
            other => other.map(drop),
        };
        let (code, message) = code_and_message(&outcome);
        let result = CreatePartitionsTopicResult::default().with_name(asked.name.clone());
        results.push(result.with_error_code(code).with_error_message(message));
    }
    CreatePartitionsResponse::default()
        .with_results(results)
        .with_throttle_time_ms(mutations.throttle_ms())
}

/// Returns the new partitions.
async fn grow(
    cx: &Context,
    mutations: &Mutations<'_>,
    asked: &CreatePartitionsTopic,
    validate_only: bool,
) -> Result<Range<i32>, ApiError> {
    let zk = &cx.broker.zk;
    let name = TopicName::new(&asked.name).or(Err(ErrorCode::UnknownTopicOrPartition))?;
    if name.is_internal() {
        return Err(ErrorCode::InvalidTopicException.because(format_args!(
            "the partition count of internal topic {name} cannot change, since it determines \
             which partition holds each key's state"
        )));
    }
    if zk.exists(&paths::delete_topic(&name)).await?.is_some() {
        return Err(ErrorCode::InvalidTopicException.because("the topic is being deleted"));
    }
    let topic = zk.read::<Topic>(&paths::topic(&name)).await?.unwrap_or_default().0;
    let partitions = &topic.partitions;
    let Some((first, last)) = partitions.values().next().zip(partitions.keys().next_back()) else {
        return Err(zooka_zk::Error::UnknownTopic(name).into());
    };
    if partitions.values().any(Assignment::is_moving) {
        return Err(ErrorCode::ReassignmentInProgress
            .because("the topic is being reassigned; ask again when that has ended"));
    }
    let added = last.saturating_add(1)..asked.count;
    if added.is_empty() {
        return Err(ErrorCode::InvalidPartitions.because(format_args!(
            "the topic has {} partition(s) already, and the count can only rise",
            added.start
        )));
    }
    let replicas = choose(&cx.broker.cluster.view(), asked, &first.replicas, added.clone())?;
    if !validate_only {
        mutations.spend(added.len())?;
        let assignments = added.clone().zip(replicas.into_iter().map(Assignment::settled));
        zk.add_partitions(&name, assignments.collect()).await?;
        tracing::info!("topic {name} now has {} partitions", added.end);
    }
    Ok(added)
}

/// `model` is the replica list of the topic's first partition.
fn choose(
    view: &ClusterView,
    asked: &CreatePartitionsTopic,
    model: &[BrokerId],
    added: Range<i32>,
) -> Result<Vec<Vec<BrokerId>>, ApiError> {
    let Some(chosen) = &asked.assignments else {
        let brokers: Vec<_> = view.brokers.values().cloned().collect();
        let start = Start::continuing(&brokers, model.first().copied().unwrap_or_default());
        return place(&brokers, added, model.len().try_into().unwrap_or(i16::MAX), start);
    };
    let invalid = |cause: String| Err(ErrorCode::InvalidReplicaAssignment.because(cause));
    let replicas: Vec<_> = chosen.iter().map(|each| brokers_from_wire(&each.broker_ids)).collect();
    if let Some(id) = replicas.iter().flatten().find(|id| !view.brokers.contains_key(id)) {
        return invalid(format!("broker {id} is not live"));
    }
    if replicas.len() != added.len() {
        let (wanted, given) = (added.len(), replicas.len());
        return invalid(format!(
            "{wanted} partition(s) are added, but {given} have their replicas"
        ));
    }
    if replicas.iter().any(|list| list.len() != model.len()) {
        return invalid(format!("each partition of this topic needs {} replica(s)", model.len()));
    }
    check_replicas(&replicas).map(|()| replicas)
}

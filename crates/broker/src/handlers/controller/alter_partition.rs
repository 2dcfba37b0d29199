//! AlterPartition (key 56), from a leader. v1 adds the recovery state, v2 names topics by id and
//! has `INELIGIBLE_REPLICA`, and v3 gives each ISR member its broker epoch.

use std::collections::BTreeMap;

use zooka_controller::{Request, Response};
use zooka_types::{
    BrokerEpoch, BrokerId, ErrorCode, IsrProposal, LeaderAndIsr, LeaderEpoch, PartitionEpoch,
    TopicId, TopicName,
};
use zooka_wire::convert::{broker_to_wire, brokers_to_wire, topic_id_from_wire};
use zooka_wire::messages::{
    AlterPartitionRequest, AlterPartitionResponse, alter_partition_request as asked,
    alter_partition_response as answered,
};

use super::Context;

pub(super) async fn handle(cx: Context, request: AlterPartitionRequest) -> AlterPartitionResponse {
    let altered = alter(&cx, &request).await;
    let response = AlterPartitionResponse::default().with_error_code(ErrorCode::of(&altered));
    response.with_topics(altered.unwrap_or_default())
}

async fn alter(
    cx: &Context,
    request: &AlterPartitionRequest,
) -> Result<Vec<answered::TopicData>, ErrorCode> {
    let names = names(cx, request).await?;
    let mut proposals = Vec::new();
    for (topic, name) in request.topics.iter().zip(&names) {
        let Ok(name) = name else { continue };
        let id = topic_id_from_wire(topic.topic_id);
        proposals.extend(topic.partitions.iter().map(|asked| proposal(name, id, asked)));
    }
    let (broker, epoch) =
        (BrokerId(request.broker_id.0), BrokerEpoch::from_wire(request.broker_epoch));
    let alter =
        Request::AlterPartition { broker, epoch, proposals, is_irrevocable: cx.version == 0 };
    let Response::AlterPartition(outcomes) = cx.broker.controller.ask(alter).await? else {
        return Err(ErrorCode::UnknownServerError);
    };
    let mut outcomes = outcomes.into_iter();
    let topics = request.topics.iter().zip(&names).map(|(topic, name)| {
        let partitions = topic.partitions.iter().map(|asked| {
            let outcome = match name {
                Ok(_) => outcomes.next().unwrap_or(Err(ErrorCode::UnknownServerError)),
                Err(code) => Err(*code),
            };
            result(outcome, cx.version).with_partition_index(asked.partition_index)
        });
        answered::TopicData::default()
            .with_topic_name(topic.topic_name.clone())
            .with_topic_id(topic.topic_id)
            .with_partitions(partitions.collect())
    });
    Ok(topics.collect())
}

/// The controller names the topics: this broker's own metadata may lag behind the sender's.
async fn names(
    cx: &Context,
    request: &AlterPartitionRequest,
) -> Result<Vec<Result<TopicName, ErrorCode>>, ErrorCode> {
    let ids = request.topics.iter().filter_map(|topic| topic_id_from_wire(topic.topic_id));
    let names = match cx.broker.controller.ask(Request::NameTopics(ids.collect())).await? {
        Response::NameTopics(names) => names,
        _ => BTreeMap::new(),
    };
    let name = |topic: &asked::TopicData| {
        if cx.version < 2 {
            return TopicName::new(&topic.topic_name).or(Err(ErrorCode::UnknownTopicOrPartition));
        }
        let name = topic_id_from_wire(topic.topic_id).and_then(|id| names.get(&id));
        name.cloned().ok_or(ErrorCode::UnknownTopicId)
    };
    Ok(request.topics.iter().map(name).collect())
}

fn proposal(
    topic: &TopicName,
    topic_id: Option<TopicId>,
    asked: &asked::PartitionData,
) -> IsrProposal {
    let plain = asked.new_isr.iter().map(|id| (BrokerId(id.0), None));
    let with_epochs = asked
        .new_isr_with_epochs
        .iter()
        .map(|member| (BrokerId(member.broker_id.0), BrokerEpoch::from_wire(member.broker_epoch)));
    IsrProposal {
        partition: topic.partition(asked.partition_index),
        topic_id,
        leader_epoch: LeaderEpoch(asked.leader_epoch),
        partition_epoch: PartitionEpoch(asked.partition_epoch),
        isr: plain.chain(with_epochs).collect(),
        recovering: asked.leader_recovery_state != 0,
    }
}

fn result(outcome: Result<LeaderAndIsr, ErrorCode>, version: i16) -> answered::PartitionData {
    let result = answered::PartitionData::default();
    match outcome {
        Ok(state) => result
            .with_leader_id(broker_to_wire(state.leader))
            .with_leader_epoch(state.leader_epoch.0)
            .with_isr(brokers_to_wire(&state.isr))
            .with_leader_recovery_state(state.recovering.into())
            .with_partition_epoch(state.partition_epoch.0),
        Err(ErrorCode::IneligibleReplica) if version < 2 => {
            result.with_error_code(ErrorCode::OperationNotAttempted.code())
        }
        Err(code) => result.with_error_code(code.code()),
    }
}

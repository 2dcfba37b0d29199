//! LeaderAndIsr (key 4), from the controller. v2 groups partitions by topic, v3 names the replicas
//! in motion, v5 adds topic ids and answers by them, and v6 adds the recovery state.

use zooka_types::{
    Assignment, BrokerId, ControllerEpoch, ErrorCode, LeaderAndIsr, LeaderEpoch, PartitionEpoch,
    PartitionRole, TopicId, TopicName,
};
use zooka_wire::convert::{brokers_from_wire, topic_id_from_wire, topic_id_to_wire, topic_name};
use zooka_wire::messages::leader_and_isr_request::LeaderAndIsrPartitionState;
use zooka_wire::messages::leader_and_isr_response::{
    LeaderAndIsrPartitionError, LeaderAndIsrTopicError,
};
use zooka_wire::messages::{LeaderAndIsrRequest, LeaderAndIsrResponse};

use super::Context;
use crate::replicas::assume_roles;

pub(super) async fn handle(cx: Context, request: LeaderAndIsrRequest) -> LeaderAndIsrResponse {
    let answer = obey(&cx, &request).await;
    answer.unwrap_or_else(|error| LeaderAndIsrResponse::default().with_error_code(error.code()))
}

async fn obey(
    cx: &Context,
    request: &LeaderAndIsrRequest,
) -> Result<LeaderAndIsrResponse, ErrorCode> {
    let ungrouped = request.ungrouped_partition_states.iter();
    let grouped = request.topic_states.iter().flat_map(|topic| {
        let id = topic_id_from_wire(topic.topic_id);
        topic.partition_states.iter().map(move |state| role(&topic.topic_name, id, state))
    });
    let roles = ungrouped.map(|state| role(&state.topic_name, None, state)).chain(grouped);
    let roles: Vec<PartitionRole> = roles.collect::<Result<_, _>>()?;
    let names: Vec<_> = roles.iter().map(|role| (role.partition.clone(), role.topic_id)).collect();

    let _turn = cx.broker.obey(&cx.peer, request.controller_epoch, request.broker_epoch).await?;
    let (sender, epoch) =
        (BrokerId(request.controller_id.0), ControllerEpoch(request.controller_epoch));
    cx.broker.doubt.admit(&cx.broker, sender, epoch, &roles).await?;
    let outcomes = assume_roles(&cx.broker, roles).await;

    let mut response = LeaderAndIsrResponse::default();
    for ((partition, topic_id), outcome) in names.into_iter().zip(outcomes) {
        let error = LeaderAndIsrPartitionError::default()
            .with_topic_name(topic_name(&partition.topic))
            .with_partition_index(partition.index)
            .with_error_code(ErrorCode::of(&outcome));
        let topic_id = topic_id_to_wire(topic_id);
        match response.topics.last_mut() {
            _ if cx.version < 5 => response.partition_errors.push(error),
            Some(topic) if topic.topic_id == topic_id => topic.partition_errors.push(error),
            _ => response.topics.push(
                LeaderAndIsrTopicError::default()
                    .with_topic_id(topic_id)
                    .with_partition_errors(vec![error]),
            ),
        }
    }
    Ok(response)
}

fn role(
    topic: &str,
    topic_id: Option<TopicId>,
    state: &LeaderAndIsrPartitionState,
) -> Result<PartitionRole, ErrorCode> {
    let topic = TopicName::new(topic).or(Err(ErrorCode::InvalidTopicException))?;
    if state.partition_index < 0 || state.leader_epoch < 0 {
        return Err(ErrorCode::InvalidRequest);
    }
    Ok(PartitionRole {
        partition: topic.partition(state.partition_index),
        topic_id,
        state: LeaderAndIsr {
            leader: BrokerId::from_wire(state.leader.0),
            leader_epoch: LeaderEpoch(state.leader_epoch),
            isr: brokers_from_wire(&state.isr),
            partition_epoch: PartitionEpoch(state.partition_epoch),
            controller_epoch: ControllerEpoch(state.controller_epoch),
            recovering: state.leader_recovery_state != 0,
        },
        assignment: Assignment {
            replicas: brokers_from_wire(&state.replicas),
            adding: brokers_from_wire(&state.adding_replicas),
            removing: brokers_from_wire(&state.removing_replicas),
        },
        is_new: state.is_new,
    })
}

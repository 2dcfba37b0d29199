//! The controller's commands on the wire. Their versions follow from
//! `inter.broker.protocol.version`, but are never later than the receiver offers.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use zooka_config::BrokerConfig;
use zooka_controller::{Answer, Command, Delivery, Fate, LogEnd, PartitionMetadata, Stop};
use zooka_types::{
    BrokerId, BrokerInfo, ErrorCode, LeaderEpoch, ListenerName, Offset, PartitionRole, TopicName,
    TopicPartition,
};
use zooka_wire::convert::{
    broker_to_wire, brokers_to_wire, text, topic_id_from_wire, topic_id_to_wire, topic_name,
};
use zooka_wire::messages::leader_and_isr_request::{
    LeaderAndIsrLiveLeader, LeaderAndIsrPartitionState, LeaderAndIsrTopicState,
};
use zooka_wire::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use zooka_wire::messages::stop_replica_request::{
    StopReplicaPartitionState, StopReplicaTopicState,
};
use zooka_wire::messages::update_metadata_request::{
    UpdateMetadataBroker, UpdateMetadataEndpoint, UpdateMetadataPartitionState,
    UpdateMetadataTopicState,
};
use zooka_wire::messages::{
    LeaderAndIsrRequest, LeaderAndIsrResponse, ListOffsetsRequest, ListOffsetsResponse,
    StopReplicaRequest, UpdateMetadataRequest,
};
use zooka_wire::{ClientError, Connection};

use super::speaks;

/// Stands for the leader, or the leader epoch, of a partition whose topic is being deleted.
const DELETED: i32 = -2;
/// A broker answers this replica id for any log that it holds, whatever its role.
const ANY_REPLICA: i32 = -2;
const LATEST_OFFSET: i64 = -1;
/// Every protocol version that zooka speaks has this one, and nothing newer is needed.
const LIST_OFFSETS_VERSION: i16 = 6;

pub(super) async fn send(
    connection: &mut Connection,
    config: &BrokerConfig,
    controller: BrokerId,
    delivery: &Delivery,
) -> Result<Answer, ClientError> {
    let since = |major, minor, step| i16::from(speaks(config, major, minor, step));
    let (controller_epoch, broker_epoch) = (delivery.controller_epoch.0, delivery.broker_epoch.0);
    Ok(match &*delivery.command {
        Command::LeaderAndIsr { brokers, roles } => {
            let version = 4 + since(2, 8, 1) + since(3, 2, 0) + since(3, 4, 0);
            let version = version.min(connection.version::<LeaderAndIsrRequest>()?);
            let request = leader_and_isr(brokers, roles, config.inter_broker_listener(), version)
                .with_controller_id(controller.0.into())
                .with_controller_epoch(controller_epoch)
                .with_broker_epoch(broker_epoch);
            role_errors(roles, &connection.call(&request, version).await?)
        }
        Command::UpdateMetadata { brokers, partitions } => {
            let request = update_metadata(brokers, partitions)
                .with_controller_id(controller.0.into())
                .with_controller_epoch(controller_epoch)
                .with_broker_epoch(broker_epoch);
            let version = 6 + since(2, 8, 1) + since(3, 4, 0);
            let version = version.min(connection.version::<UpdateMetadataRequest>()?);
            let response = connection.call(&request, version).await?;
            answer(response.error_code, [].into_iter())
        }
        Command::StopReplica(stops) => {
            let request = stop_replica(stops)
                .with_controller_id(controller.0.into())
                .with_controller_epoch(controller_epoch)
                .with_broker_epoch(broker_epoch);
            let version = (3 + since(3, 4, 0)).min(connection.version::<StopReplicaRequest>()?);
            let response = connection.call(&request, version).await?;
            let errors = response.partition_errors.iter();
            let errors = errors.map(|e| (e.topic_name.as_str(), e.partition_index, e.error_code));
            answer(response.error_code, errors)
        }
        Command::LogEnds(partitions) => {
            log_ends(&connection.call(&list_offsets(partitions), LIST_OFFSETS_VERSION).await?)
        }
    })
}

fn answer<'a>(code: i16, partitions: impl Iterator<Item = (&'a str, i32, i16)>) -> Answer {
    let errors = partitions.filter_map(|(topic, index, code)| {
        let error = ErrorCode::check(code).err()?;
        Some((TopicName::new(topic).ok()?.partition(index), error))
    });
    match ErrorCode::check(code) {
        Ok(()) => Answer::Done(errors.collect()),
        Err(error) => Answer::Failed(format!("it answers {error}")),
    }
}

fn leader_and_isr(
    brokers: &[BrokerInfo],
    roles: &[PartitionRole],
    listener: &ListenerName,
    version: i16,
) -> LeaderAndIsrRequest {
    let state = |PartitionRole { partition, state, assignment, is_new, .. }: &PartitionRole| {
        LeaderAndIsrPartitionState::default()
            .with_partition_index(partition.index)
            .with_controller_epoch(state.controller_epoch.0)
            .with_leader(broker_to_wire(state.leader))
            .with_leader_epoch(state.leader_epoch.0)
            .with_isr(brokers_to_wire(&state.isr))
            .with_partition_epoch(state.partition_epoch.0)
            .with_replicas(brokers_to_wire(&assignment.replicas))
            .with_adding_replicas(brokers_to_wire(&assignment.adding))
            .with_removing_replicas(brokers_to_wire(&assignment.removing))
            .with_is_new(*is_new)
            .with_leader_recovery_state((state.recovering && version >= 6).into())
    };
    let topics = roles.chunk_by(|a, b| a.partition.topic == b.partition.topic).map(|roles| {
        LeaderAndIsrTopicState::default()
            .with_topic_name(topic_name(&roles[0].partition.topic))
            .with_topic_id(topic_id_to_wire(roles[0].topic_id))
            .with_partition_states(roles.iter().map(state).collect())
    });
    let leaders: BTreeSet<_> = roles.iter().filter_map(|role| role.state.leader).collect();
    let leaders =
        brokers.iter().filter(|broker| leaders.contains(&broker.id)).filter_map(|broker| {
            let address = &broker.endpoint(listener)?.address;
            let leader = LeaderAndIsrLiveLeader::default().with_broker_id(broker.id.0.into());
            Some(leader.with_host_name(text(&address.host)).with_port(address.port.into()))
        });
    LeaderAndIsrRequest::default()
        .with_topic_states(topics.collect())
        .with_live_leaders(leaders.collect())
}

/// From v5 the response names topics by id.
fn role_errors(roles: &[PartitionRole], response: &LeaderAndIsrResponse) -> Answer {
    let names: HashMap<_, _> =
        roles.iter().map(|role| (role.topic_id, role.partition.topic.as_str())).collect();
    let by_name = response.partition_errors.iter().map(|each| (each.topic_name.as_str(), each));
    let by_id = response.topics.iter().flat_map(|topic| {
        let name = names.get(&topic_id_from_wire(topic.topic_id)).copied().unwrap_or_default();
        topic.partition_errors.iter().map(move |each| (name, each))
    });
    let errors = by_name.chain(by_id).map(|(name, e)| (name, e.partition_index, e.error_code));
    answer(response.error_code, errors)
}

fn update_metadata(
    brokers: &[BrokerInfo],
    partitions: &[Arc<PartitionMetadata>],
) -> UpdateMetadataRequest {
    let state = |metadata: &Arc<PartitionMetadata>| {
        let state = &metadata.state;
        let leader = if metadata.deleted { DELETED } else { BrokerId::to_wire(state.leader) };
        UpdateMetadataPartitionState::default()
            .with_partition_index(metadata.partition.index)
            .with_controller_epoch(state.controller_epoch.0)
            .with_leader(leader.into())
            .with_leader_epoch(state.leader_epoch.0)
            .with_isr(brokers_to_wire(&state.isr))
            .with_zk_version(state.partition_epoch.0)
            .with_replicas(brokers_to_wire(&metadata.assignment.replicas))
            .with_offline_replicas(brokers_to_wire(&metadata.offline))
    };
    let topics = partitions.chunk_by(|a, b| a.partition.topic == b.partition.topic).map(|topic| {
        UpdateMetadataTopicState::default()
            .with_topic_name(topic_name(&topic[0].partition.topic))
            .with_topic_id(topic_id_to_wire(Some(topic[0].topic_id)))
            .with_partition_states(topic.iter().map(state).collect())
    });
    let brokers = brokers.iter().map(|broker| {
        let endpoints = broker.endpoints.iter().map(|endpoint| {
            UpdateMetadataEndpoint::default()
                .with_host(text(&endpoint.address.host))
                .with_port(endpoint.address.port.into())
                .with_listener(text(endpoint.listener.as_str()))
                .with_security_protocol(endpoint.protocol as i16)
        });
        UpdateMetadataBroker::default()
            .with_id(broker.id.0.into())
            .with_endpoints(endpoints.collect())
            .with_rack(broker.rack.as_deref().map(text))
    });
    UpdateMetadataRequest::default()
        .with_topic_states(topics.collect())
        .with_live_brokers(brokers.collect())
}

fn stop_replica(stops: &[Stop]) -> StopReplicaRequest {
    let state = |stop: &Stop| {
        let leader_epoch = match stop.fate {
            Fate::DeleteWithTopic => DELETED,
            Fate::Keep | Fate::Delete => LeaderEpoch::to_wire(stop.leader_epoch),
        };
        StopReplicaPartitionState::default()
            .with_partition_index(stop.partition.index)
            .with_leader_epoch(leader_epoch)
            .with_delete_partition(stop.fate != Fate::Keep)
    };
    let topics = stops.chunk_by(|a, b| a.partition.topic == b.partition.topic).map(|stops| {
        StopReplicaTopicState::default()
            .with_topic_name(topic_name(&stops[0].partition.topic))
            .with_partition_states(stops.iter().map(state).collect())
    });
    StopReplicaRequest::default().with_topic_states(topics.collect())
}

fn list_offsets(partitions: &[(TopicPartition, LeaderEpoch)]) -> ListOffsetsRequest {
    let latest = |(partition, _): &(TopicPartition, _)| {
        ListOffsetsPartition::default()
            .with_partition_index(partition.index)
            .with_timestamp(LATEST_OFFSET)
    };
    let topics = partitions.chunk_by(|a, b| a.0.topic == b.0.topic).map(|topic| {
        ListOffsetsTopic::default()
            .with_name(topic_name(&topic[0].0.topic))
            .with_partitions(topic.iter().map(latest).collect())
    });
    ListOffsetsRequest::default().with_replica_id(ANY_REPLICA.into()).with_topics(topics.collect())
}

fn log_ends(response: &ListOffsetsResponse) -> Answer {
    let mut ends = Vec::new();
    for topic in &response.topics {
        let Ok(name) = TopicName::new(&topic.name) else { continue };
        for partition in &topic.partitions {
            let end = ErrorCode::check(partition.error_code).and_then(|()| {
                let offset = Offset::from_wire(partition.offset);
                let offset = offset.ok_or(ErrorCode::OffsetNotAvailable)?;
                Ok(LogEnd { epoch: LeaderEpoch::from_wire(partition.leader_epoch), offset })
            });
            ends.push((name.partition(partition.partition_index), end));
        }
    }
    Answer::LogEnds(ends)
}

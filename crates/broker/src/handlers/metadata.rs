//! Metadata (key 3). v1 tells "all topics" from none, v4 can forbid auto-creation, v6 reports a
//! missing listener, v8 adds permissions, v10 topic ids, and v12 asks by id.

use std::collections::HashSet;

use zooka_config::keys;
use zooka_types::{BrokerId, ErrorCode, TopicName};
use zooka_wire::convert::{
    broker_to_wire, brokers_to_wire, text, topic_id_from_wire, topic_id_to_wire, topic_name,
};
use zooka_wire::messages::metadata_request::MetadataRequestTopic;
use zooka_wire::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use zooka_wire::messages::{MetadataRequest, MetadataResponse};

use super::{Context, Operation, Resource, Rights};
use crate::cluster_view::{ClusterView, PartitionView, TopicView};
use crate::controller::auto_create;
use crate::quotas::Mutations;

pub(super) async fn handle(
    cx: Context,
    rights: Rights,
    request: MetadataRequest,
) -> MetadataResponse {
    // Until then every topic would seem to be missing.
    cx.broker.introduced.wait().await;
    let view = cx.broker.cluster.view();
    let may_create = request.allow_auto_topic_creation
        && cx.broker.config().get(keys::AUTO_CREATE_TOPICS_ENABLE);
    let mut topics = Vec::new();
    match request.topics.filter(|asked| cx.version > 0 || !asked.is_empty()) {
        None => {
            for (name, topic) in &view.topics {
                if rights.allows(Operation::Describe, Resource::Topic(name)) {
                    topics.push(describe(&cx, &view, name, topic));
                }
            }
        }
        Some(asked) => {
            let mut seen = HashSet::new();
            for topic in asked.iter().filter(|topic| seen.insert((&topic.name, topic.topic_id))) {
                topics.push(look_up(&cx, &rights, &view, topic, may_create).await);
            }
        }
    }
    for topic in &mut topics {
        let is_refused = topic.error_code == ErrorCode::TopicAuthorizationFailed.code();
        if let Some(name) = topic.name.as_ref().filter(|_| !is_refused) {
            let is_asked = request.include_topic_authorized_operations;
            topic.topic_authorized_operations = rights.operations(is_asked, Resource::Topic(name));
        }
    }
    let brokers = view.brokers.values().filter_map(|info| {
        let address = &info.endpoint(&cx.peer.listener)?.address;
        let broker = MetadataResponseBroker::default().with_node_id(info.id.0.into());
        let broker = broker.with_host(text(&address.host)).with_port(address.port.into());
        Some(broker.with_rack(info.rack.as_deref().map(text)))
    });
    MetadataResponse::default()
        .with_brokers(brokers.collect())
        .with_cluster_id(Some(text(&cx.broker.cluster_id)))
        .with_controller_id(broker_to_wire(view.controller))
        .with_topics(topics)
        .with_cluster_authorized_operations(
            rights.operations(request.include_cluster_authorized_operations, Resource::Cluster),
        )
}

async fn look_up(
    cx: &Context,
    rights: &Rights,
    view: &ClusterView,
    asked: &MetadataRequestTopic,
    may_create: bool,
) -> MetadataResponseTopic {
    // The right comes first, so that the answer does not tell whether the topic exists.
    let visible = |name: &str| rights.require(Operation::Describe, Resource::Topic(name));
    let name = match topic_id_from_wire(asked.topic_id) {
        Some(id) => {
            let name = view.topic_name(id).ok_or(ErrorCode::UnknownTopicId);
            name.and_then(|name| visible(name).map(|()| name.clone()))
        }
        None => {
            let name = asked.name.as_ref().map_or("", |name| name);
            visible(name).and(TopicName::new(name).or(Err(ErrorCode::InvalidTopicException)))
        }
    };
    let error = match &name {
        Err(error) => *error,
        Ok(name) => match view.topics.get(name) {
            Some(topic) => return describe(cx, view, name, topic),
            None if may_create => {
                let created = async {
                    rights.require_creation(name)?;
                    auto_create(&cx.broker, name).await?;
                    // As in Kafka it counts, and only a later change of topics has to wait.
                    let partitions = cx.broker.config().get(keys::NUM_PARTITIONS).unsigned_abs();
                    Mutations::of(cx, false).spend(partitions as usize).map_err(|error| error.code)
                };
                created.await.err().unwrap_or(ErrorCode::LeaderNotAvailable)
            }
            None => ErrorCode::UnknownTopicOrPartition,
        },
    };
    let null_is_allowed = cx.version >= 12;
    MetadataResponseTopic::default()
        .with_error_code(error.code())
        .with_name(asked.name.clone().or((!null_is_allowed).then(Default::default)))
        .with_topic_id(asked.topic_id)
        .with_is_internal(name.is_ok_and(|name| name.is_internal()))
}

fn describe(
    cx: &Context,
    view: &ClusterView,
    name: &TopicName,
    topic: &TopicView,
) -> MetadataResponseTopic {
    let partitions = topic.partitions.iter().map(|(index, partition)| {
        describe_partition(cx, view, partition).with_partition_index(*index)
    });
    MetadataResponseTopic::default()
        .with_name(Some(topic_name(name)))
        .with_topic_id(topic_id_to_wire(topic.id))
        .with_is_internal(name.is_internal())
        .with_partitions(partitions.collect())
}

fn describe_partition(
    cx: &Context,
    view: &ClusterView,
    partition: &PartitionView,
) -> MetadataResponsePartition {
    let is_reachable = |id: &BrokerId| view.address(*id, &cx.peer.listener).is_some();
    // The first clients fail on an id that is not in the broker list.
    let listed = |ids: &[BrokerId]| -> Vec<_> {
        ids.iter().filter(|id| cx.version > 0 || is_reachable(id)).map(|id| id.0.into()).collect()
    };
    let (replicas, isr) = (listed(&partition.replicas), listed(&partition.isr));
    let leader = partition.leader.filter(is_reachable);
    let is_alive = partition.leader.is_some_and(|id| view.brokers.contains_key(&id));
    let error = match leader {
        None if is_alive && cx.version >= 6 => Err(ErrorCode::ListenerNotFound),
        None => Err(ErrorCode::LeaderNotAvailable),
        Some(_) if replicas.len() < partition.replicas.len() => Err(ErrorCode::ReplicaNotAvailable),
        Some(_) => Ok(()),
    };
    MetadataResponsePartition::default()
        .with_error_code(ErrorCode::of(&error))
        .with_leader_id(broker_to_wire(leader))
        .with_leader_epoch(partition.leader_epoch.0)
        .with_replica_nodes(replicas)
        .with_isr_nodes(isr)
        .with_offline_replicas(brokers_to_wire(&partition.offline))
}

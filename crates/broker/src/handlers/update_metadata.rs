//! UpdateMetadata (key 6), from the controller. v1 gives brokers several endpoints, v3 names their
//! listeners, v4 adds offline replicas, v5 groups partitions by topic, and v7 adds topic ids.

use std::sync::Arc;

use zooka_types::{
    BrokerId, BrokerInfo, Endpoint, ErrorCode, HostPort, LeaderEpoch, ListenerName,
    SecurityProtocol, TopicName,
};
use zooka_wire::convert::{brokers_from_wire, topic_id_from_wire};
use zooka_wire::messages::update_metadata_request::UpdateMetadataBroker;
use zooka_wire::messages::{UpdateMetadataRequest, UpdateMetadataResponse};

use super::Context;
use crate::cluster_view::{ClusterView, PartitionView};
use crate::replicas::{Stop, stop_replicas};

/// Stands for the leader of a partition whose topic is being deleted.
const DELETED: i32 = -2;

pub(super) async fn handle(cx: Context, request: UpdateMetadataRequest) -> UpdateMetadataResponse {
    UpdateMetadataResponse::default().with_error_code(ErrorCode::of(&obey(&cx, &request).await))
}

async fn obey(cx: &Context, request: &UpdateMetadataRequest) -> Result<(), ErrorCode> {
    let _turn = cx.broker.obey(&cx.peer, request.controller_epoch, request.broker_epoch).await?;
    let mut view = ClusterView::clone(&cx.broker.cluster.view());
    view.controller = BrokerId::from_wire(request.controller_id.0);
    let brokers = request.live_brokers.iter().map(|broker| broker_info(broker, cx.version));
    view.brokers = Arc::new(brokers.map(|info| (info.id, info)).collect());

    let ungrouped = request.ungrouped_partition_states.iter();
    let ungrouped = ungrouped.map(|state| (&state.topic_name, None, std::slice::from_ref(state)));
    let grouped = request.topic_states.iter().map(|topic| {
        (&topic.topic_name, topic_id_from_wire(topic.topic_id), &topic.partition_states[..])
    });
    let (mut deleted, mut strays) = (Vec::new(), Vec::new());
    for (name, topic_id, states) in ungrouped.chain(grouped) {
        let name = TopicName::new(name).or(Err(ErrorCode::InvalidTopicException))?;
        for state in states {
            let partition = name.partition(state.partition_index);
            if state.leader.0 == DELETED {
                view.remove_partition(&partition);
                deleted.push(partition);
                continue;
            }
            let described = PartitionView {
                leader: BrokerId::from_wire(state.leader.0),
                leader_epoch: LeaderEpoch(state.leader_epoch),
                replicas: brokers_from_wire(&state.replicas),
                isr: brokers_from_wire(&state.isr),
                offline: brokers_from_wire(&state.offline_replicas),
            };
            if !described.replicas.contains(&cx.broker.id)
                && cx.broker.replicas.get(&name, partition.index).is_some()
            {
                let (partition, epoch) = (partition.clone(), Some(described.leader_epoch));
                strays.push(Stop { partition, epoch, delete: false });
            }
            view.set_partition(&partition, topic_id, described);
        }
    }
    // A replica that was moved away while we had no session may never get its StopReplica, and
    // would lead or coordinate for ever.
    if !strays.is_empty() {
        stop_replicas(&cx.broker, strays).await;
    }
    cx.broker.cluster.publish(view);
    cx.broker.groups.forget_partitions(&deleted);
    cx.broker.transactions.coordinator.note_deleted(&deleted);
    Ok(())
}

fn broker_info(broker: &UpdateMetadataBroker, version: i16) -> BrokerInfo {
    let endpoint = |host: &str, port: i32, protocol, listener: &str| {
        let protocol = SecurityProtocol::from_id(protocol)?;
        let listener = ListenerName::new(if version < 3 { protocol.name() } else { listener });
        let address = HostPort { host: host.to_owned(), port: port.try_into().ok()? };
        Some(Endpoint { listener, protocol, address })
    };
    let only = (version == 0).then(|| endpoint(&broker.v0_host, broker.v0_port, 0, "")).flatten();
    let several = broker.endpoints.iter();
    let several =
        several.filter_map(|at| endpoint(&at.host, at.port, at.security_protocol, &at.listener));
    BrokerInfo {
        id: BrokerId(broker.id.0),
        endpoints: only.into_iter().chain(several).collect(),
        rack: broker.rack.as_ref().map(|rack| rack.to_string()).filter(|rack| !rack.is_empty()),
    }
}

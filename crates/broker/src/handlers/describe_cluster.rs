//! DescribeCluster (key 60). v1 can ask for KRaft's controllers, which a broker does not know.

use zooka_types::ErrorCode;
use zooka_wire::convert::{broker_to_wire, text};
use zooka_wire::messages::describe_cluster_response::DescribeClusterBroker;
use zooka_wire::messages::{DescribeClusterRequest, DescribeClusterResponse};

use super::{Context, Resource, Rights};

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

pub(super) async fn handle(
    cx: Context,
    rights: Rights,
    request: DescribeClusterRequest,
) -> DescribeClusterResponse {
    let response = DescribeClusterResponse::default();
    if request.endpoint_type != BROKERS {
        let error = match request.endpoint_type {
            CONTROLLERS => ErrorCode::MismatchedEndpointType,
            _ => ErrorCode::UnsupportedEndpointType,
        };
        let reason = text("this is a broker's endpoint; use --bootstrap-server");
        return response.with_error_code(error.code()).with_error_message(Some(reason));
    }
    cx.broker.introduced.wait().await;
    let view = cx.broker.cluster.view();
    let brokers = view.brokers.values().filter_map(|info| {
        let address = &info.endpoint(&cx.peer.listener)?.address;
        let broker = DescribeClusterBroker::default().with_broker_id(info.id.0.into());
        let broker = broker.with_host(text(&address.host)).with_port(address.port.into());
        Some(broker.with_rack(info.rack.as_deref().map(text)))
    });
    response
        .with_cluster_id(text(&cx.broker.cluster_id))
        .with_controller_id(broker_to_wire(view.controller))
        .with_brokers(brokers.collect())
        .with_cluster_authorized_operations(
            rights.operations(request.include_cluster_authorized_operations, Resource::Cluster),
        )
}

//! The requests that the broker serves, one file each. ApiVersions offers exactly these routes.

mod acls;
mod alter_replica_log_dirs;
pub(crate) mod api_versions;
mod configs;
mod controller;
mod delete_records;
mod describe_cluster;
mod describe_log_dirs;
pub(crate) mod describe_quorum;
pub(crate) mod fetch;
mod groups;
mod init_producer_id;
mod leader_and_isr;
mod list_offsets;
mod logins;
mod metadata;
mod offset_for_leader_epoch;
pub(crate) mod produce;
mod rejected_batches;
mod route;
mod stop_replica;
mod throttle;
mod transactions;
mod update_metadata;

use std::sync::{Arc, LazyLock};

use zooka_access::{Operation, Resource};
use zooka_replication::Isolation;
use zooka_wire::messages::{
    DescribeLogDirsResponse, DescribeQuorumResponse, LeaderAndIsrResponse, StopReplicaResponse,
    UpdateMetadataResponse,
};

pub(crate) use self::route::{Answer, Handler, Route};
use crate::Broker;
use crate::acls::Rights;
use crate::net::Peer;

/// What a handler knows beside its request.
pub(crate) struct Context {
    pub broker: Arc<Broker>,
    pub peer: Arc<Peer>,
    pub version: i16,
    pub client_id: String,
    /// What the sender owes for the time of its earlier requests. The route tells it so.
    pub throttle_ms: i32,
}

/// Sorted by key.
static ROUTES: LazyLock<Vec<Route>> = LazyLock::new(|| {
    use Operation::{Alter, ClusterAction, Describe};
    let mut routes = vec![
        Route::produce(),
        Route::fetch(),
        Route::on_cluster(Alter, alter_replica_log_dirs::handle, alter_replica_log_dirs::refuse),
        Route::open(api_versions::handle),
        Route::checking(delete_records::handle),
        Route::checking(describe_cluster::handle),
        Route::on_cluster(Describe, describe_log_dirs::handle, |_, code| {
            DescribeLogDirsResponse::default().with_error_code(code)
        }),
        Route::on_cluster(Describe, describe_quorum::handle, |_, code| {
            DescribeQuorumResponse::default().with_error_code(code)
        }),
        Route::checking(init_producer_id::handle),
        Route::on_cluster(ClusterAction, leader_and_isr::handle, |_, code| {
            LeaderAndIsrResponse::default().with_error_code(code)
        })
        .of_any_size(),
        Route::checking(list_offsets::handle),
        Route::checking(metadata::handle),
        Route::checking(offset_for_leader_epoch::handle),
        Route::on_cluster(ClusterAction, stop_replica::handle, |_, code| {
            StopReplicaResponse::default().with_error_code(code)
        }),
        Route::on_cluster(ClusterAction, update_metadata::handle, |_, code| {
            UpdateMetadataResponse::default().with_error_code(code)
        })
        .of_any_size(),
    ];
    routes.extend(acls::routes());
    routes.extend(configs::routes());
    routes.extend(controller::routes());
    routes.extend(groups::routes());
    routes.extend(logins::routes());
    routes.extend(transactions::routes());
    routes.sort_by_key(|route| route.api.key);
    routes
});

pub(crate) fn route(key: i16) -> Option<&'static Route> {
    ROUTES.binary_search_by_key(&key, |route| route.api.key).ok().map(|place| &ROUTES[place])
}

fn isolation(level: i8) -> Isolation {
    if level == 1 { Isolation::Committed } else { Isolation::Uncommitted }
}

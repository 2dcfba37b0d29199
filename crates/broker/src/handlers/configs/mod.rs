//! The requests about settings and quotas.

mod alter;
mod alter_client_quotas;
mod alter_configs;
mod describe_client_quotas;
mod describe_configs;
mod incremental_alter_configs;

use zooka_wire::messages::DescribeClientQuotasResponse;

use super::{Operation, Resource, Route};

// The types of resources.
const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const BROKER_LOGGER: i8 = 8;

// The types of the entities that have quotas.
const USER: &str = "user";
const CLIENT: &str = "client-id";
const IP: &str = "ip";

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::on_cluster(
            Operation::AlterConfigs,
            alter_client_quotas::handle,
            alter_client_quotas::refuse,
        ),
        Route::checking(alter_configs::handle),
        Route::on_cluster(Operation::DescribeConfigs, describe_client_quotas::handle, |_, code| {
            let response = DescribeClientQuotasResponse::default().with_entries(None);
            response.with_error_code(code).with_error_message(None)
        }),
        Route::checking(describe_configs::handle),
        Route::checking(incremental_alter_configs::handle),
    ]
}

/// What the rights to a resource's settings are on.
fn guardian(kind: i8, name: &str) -> Resource<'_> {
    if kind == TOPIC { Resource::Topic(name) } else { Resource::Cluster }
}

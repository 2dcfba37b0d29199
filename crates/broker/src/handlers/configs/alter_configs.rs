//! AlterConfigs (key 33), which replaces all of a resource's dynamic settings.

use zooka_config::Edit;
use zooka_wire::messages::alter_configs_response::AlterConfigsResourceResponse;
use zooka_wire::messages::{AlterConfigsRequest, AlterConfigsResponse};

use super::alter::{Change, carry_out, required, to_wire};
use crate::handlers::{Context, Rights};

pub(super) async fn handle(
    cx: Context,
    rights: Rights,
    request: AlterConfigsRequest,
) -> AlterConfigsResponse {
    let changes = request.resources.iter().map(|resource| {
        let edits = resource.configs.iter().map(|entry| {
            Ok((entry.name.to_string(), Edit::Set(required(&entry.name, entry.value.as_ref())?)))
        });
        let (kind, name) = (resource.resource_type, resource.resource_name.as_str());
        Change { kind, name, edits: edits.collect(), replaces_all: true }
    });
    let outcomes = carry_out(&cx.broker, &rights, changes.collect(), request.validate_only).await;
    let responses = request.resources.into_iter().zip(outcomes).map(|(resource, outcome)| {
        let (code, message) = to_wire(outcome);
        AlterConfigsResourceResponse::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name)
            .with_error_code(code)
            .with_error_message(message)
    });
    AlterConfigsResponse::default().with_responses(responses.collect())
}

//! IncrementalAlterConfigs (key 44), which changes only the keys that it names.

use zooka_config::Edit;
use zooka_types::ApiError;
use zooka_wire::messages::incremental_alter_configs_request::AlterableConfig;
use zooka_wire::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use zooka_wire::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};

use super::alter::{Change, carry_out, invalid, required, to_wire};
use crate::handlers::{Context, Rights};

pub(super) async fn handle(
    cx: Context,
    rights: Rights,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let changes = request.resources.iter().map(|resource| Change {
        kind: resource.resource_type,
        name: &resource.resource_name,
        edits: resource.configs.iter().map(edit).collect(),
        replaces_all: false,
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
    IncrementalAlterConfigsResponse::default().with_responses(responses.collect())
}

fn edit(entry: &AlterableConfig) -> Result<(String, Edit), ApiError> {
    let value = || required(&entry.name, entry.value.as_ref());
    let edit = match entry.config_operation {
        0 => Edit::Set(value()?),
        1 => Edit::Delete,
        2 => Edit::Append(value()?),
        3 => Edit::Subtract(value()?),
        other => return Err(invalid(format_args!("{other} is not an operation on a setting"))),
    };
    Ok((entry.name.to_string(), edit))
}

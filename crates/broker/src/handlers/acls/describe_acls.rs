//! DescribeAcls (key 29). v0 sees only literal patterns.

use zooka_access::Entry;
use zooka_types::ApiError;
use zooka_wire::convert::text;
use zooka_wire::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use zooka_wire::messages::{DescribeAclsRequest, DescribeAclsResponse};

use super::{Context, acls, code_and_message, filter};
use crate::broker::blocking;

pub(super) async fn handle(cx: Context, request: DescribeAclsRequest) -> DescribeAclsResponse {
    let mut response = DescribeAclsResponse::default();
    let found = blocking(move || describe(&cx, &request)).await;
    let error = found.map(|resources| response.resources = resources).err();
    (response.error_code, response.error_message) = code_and_message(error);
    response
}

fn describe(
    cx: &Context,
    sent: &DescribeAclsRequest,
) -> Result<Vec<DescribeAclsResource>, ApiError> {
    let edition = acls(cx)?.current();
    let filter = filter(
        [sent.resource_type_filter, sent.pattern_type_filter, sent.operation, sent.permission_type],
        [&sent.resource_name_filter, &sent.principal_filter, &sent.host_filter],
    )?;
    let resources = edition.table.find(&filter).into_iter().map(|(pattern, entries)| {
        DescribeAclsResource::default()
            .with_resource_type(pattern.resource_type.code())
            .with_resource_name(text(&pattern.name))
            .with_pattern_type(pattern.pattern_type.code())
            .with_acls(entries.iter().filter(|entry| filter.picks(entry)).map(to_wire).collect())
    });
    Ok(resources.filter(|resource| !resource.acls.is_empty()).collect())
}

fn to_wire(entry: &Entry) -> AclDescription {
    AclDescription::default()
        .with_principal(text(&entry.principal))
        .with_host(text(&entry.host))
        .with_operation(entry.operation.code())
        .with_permission_type(entry.permission.code())
}

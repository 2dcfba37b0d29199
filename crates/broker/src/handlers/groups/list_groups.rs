//! ListGroups (key 16): the groups that this broker coordinates. v4 filters by state, v5 by type.

use std::collections::HashSet;

use zooka_groups::{Answer, Request};
use zooka_types::ErrorCode;
use zooka_wire::StrBytes;
use zooka_wire::convert::text;
use zooka_wire::messages::list_groups_response::ListedGroup;
use zooka_wire::messages::{GroupId, ListGroupsRequest, ListGroupsResponse};

use super::mismatch;
use crate::handlers::{Context, Operation, Resource, Rights};

pub(super) async fn handle(
    cx: Context,
    rights: Rights,
    request: ListGroupsRequest,
) -> ListGroupsResponse {
    cx.broker.introduced.wait().await;
    let mut response = ListGroupsResponse::default();
    let mut groups = Vec::new();
    for reply in cx.broker.groups.call_all(&cx.broker, || Request::List).await {
        match reply {
            Ok(Answer::Groups(more)) => groups.extend(more),
            Ok(other) => mismatch(other),
            // The shard has just moved, and its groups are now another broker's to list.
            Err(ErrorCode::NotCoordinator) => {}
            Err(error) => response.error_code = error.code(),
        }
    }
    let (state_passes, type_passes) =
        (filter(&request.states_filter), filter(&request.types_filter));
    groups.retain(|group| type_passes(group.kind.name()) && state_passes(group.state.name()));
    if !rights.allows(Operation::Describe, Resource::Cluster) {
        groups.retain(|group| rights.allows(Operation::Describe, Resource::Group(&group.group)));
    }
    let groups = groups.iter().map(|group| {
        ListedGroup::default()
            .with_group_id(GroupId(text(&group.group)))
            .with_protocol_type(text(&group.protocol_type))
            .with_group_state(StrBytes::from_static_str(group.state.name()))
            .with_group_type(StrBytes::from_static_str(group.kind.name()))
    });
    response.with_groups(groups.collect())
}

/// An empty filter passes everything.
fn filter(names: &[StrBytes]) -> impl Fn(&str) -> bool {
    let names: HashSet<_> = names.iter().map(|name| name.to_ascii_lowercase()).collect();
    move |name| names.is_empty() || names.contains(&name.to_ascii_lowercase())
}

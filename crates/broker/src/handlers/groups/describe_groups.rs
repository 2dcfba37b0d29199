//! DescribeGroups (key 15). v3 adds permissions, and v4 instance ids.

use std::collections::HashSet;

use futures_util::{StreamExt, stream};
use zooka_groups::{Answer, Description, Request};
use zooka_wire::convert::text;
use zooka_wire::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use zooka_wire::messages::{DescribeGroupsRequest, DescribeGroupsResponse, GroupId};

use super::{GROUPS_AT_ONCE, ask, mismatch, own};
use crate::handlers::{Context, Operation, Resource, Rights};

pub(super) async fn handle(
    cx: Context,
    rights: Rights,
    request: DescribeGroupsRequest,
) -> DescribeGroupsResponse {
    let wants_operations = request.include_authorized_operations;
    // A short request could otherwise ask for a large group's members without end.
    let (mut ids, mut seen) = (request.groups, HashSet::new());
    ids.retain(|id| seen.insert(id.clone()));
    let groups = stream::iter(ids).map(|id| look_up(&cx, &rights, id, wants_operations));
    DescribeGroupsResponse::default().with_groups(groups.buffered(GROUPS_AT_ONCE).collect().await)
}

async fn look_up(
    cx: &Context,
    rights: &Rights,
    id: GroupId,
    wants_operations: bool,
) -> DescribedGroup {
    if let Err(refusal) = rights.require(Operation::Describe, Resource::Group(&id)) {
        return DescribedGroup::default().with_error_code(refusal.code()).with_group_id(id);
    }
    let operations = rights.operations(wants_operations, Resource::Group(&id));
    let group = match ask(cx, Request::Describe { group: own(&id) }).await {
        Ok(Answer::Description(group)) => describe(group).with_authorized_operations(operations),
        Ok(other) => mismatch(other),
        Err(error) => DescribedGroup::default().with_error_code(error.code()),
    };
    group.with_group_id(id)
}

fn describe(group: Description) -> DescribedGroup {
    let members = group.members.into_iter().map(|member| {
        DescribedGroupMember::default()
            .with_member_id(text(&member.identity.member_id))
            .with_group_instance_id(member.identity.instance_id.as_deref().map(text))
            .with_client_id(text(&member.client_id))
            .with_client_host(text(&member.client_host))
            .with_member_metadata(member.metadata)
            .with_member_assignment(member.assignment)
    });
    DescribedGroup::default()
        .with_group_state(text(group.state.name()))
        .with_protocol_type(text(&group.protocol_type))
        .with_protocol_data(text(&group.protocol))
        .with_members(members.collect())
}

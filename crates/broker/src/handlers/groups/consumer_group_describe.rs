//! ConsumerGroupDescribe (key 69). v1 tells which protocol each member speaks. A classic group is
//! not found, upon which clients ask DescribeGroups.

use std::collections::HashSet;

use futures_util::{StreamExt, stream};
use zooka_groups::{Answer, ConsumerDescription, Request, Share};
use zooka_types::ErrorCode;
use zooka_wire::consumer_group::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, DescribedGroup, DescribedMember,
    NamedAssignment, NamedPartitions,
};

use super::{GROUPS_AT_ONCE, ask, mismatch};
use crate::handlers::{Context, Operation, Resource, Rights};

pub(super) async fn handle(
    cx: Context,
    rights: Rights,
    request: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    let wants_operations = request.include_authorized_operations;
    // A short request could otherwise ask for a large group's members without end.
    let (mut ids, mut seen) = (request.group_ids, HashSet::new());
    ids.retain(|id| seen.insert(id.clone()));
    let groups = stream::iter(ids).map(|id| look_up(&cx, &rights, id, wants_operations));
    let groups = groups.buffered(GROUPS_AT_ONCE).collect().await;
    ConsumerGroupDescribeResponse { throttle_time_ms: 0, groups }
}

async fn look_up(
    cx: &Context,
    rights: &Rights,
    group_id: String,
    wants_operations: bool,
) -> DescribedGroup {
    let resource = Resource::Group(&group_id);
    let group = match find(cx, rights, &group_id).await {
        Ok(group) => describe(group, rights.operations(wants_operations, resource)),
        Err(error) => DescribedGroup {
            error_code: error.code(),
            authorized_operations: rights.operations(false, resource),
            ..Default::default()
        },
    };
    DescribedGroup { group_id, ..group }
}

async fn find(cx: &Context, rights: &Rights, id: &str) -> Result<ConsumerDescription, ErrorCode> {
    rights.require(Operation::Describe, Resource::Group(id))?;
    let group = match ask(cx, Request::DescribeConsumers { group: id.into() }).await? {
        Answer::Consumers(group) => group,
        other => mismatch(other),
    };
    for share in group.members.iter().flat_map(|it| it.assignment.iter().chain(&it.target)) {
        rights.require(Operation::Describe, Resource::Topic(&share.name))?;
    }
    Ok(group)
}

fn describe(group: ConsumerDescription, authorized_operations: i32) -> DescribedGroup {
    let members = group.members.into_iter().map(|member| DescribedMember {
        member_id: member.identity.member_id.to_string(),
        instance_id: member.identity.instance_id.as_deref().map(str::to_owned),
        rack_id: member.rack.as_deref().map(str::to_owned),
        member_epoch: member.epoch.0,
        client_id: member.client_id.to_string(),
        client_host: member.client_host.to_string(),
        subscribed_topic_names: member
            .subscription
            .topics
            .iter()
            .map(ToString::to_string)
            .collect(),
        subscribed_topic_regex: member.subscription.pattern.as_deref().map(str::to_owned),
        assignment: named(member.assignment),
        target_assignment: named(member.target),
        member_type: i8::from(!member.is_classic),
    });
    DescribedGroup {
        group_state: group.state.name().to_owned(),
        group_epoch: group.epoch.0,
        assignment_epoch: group.epoch.0,
        assignor_name: group.assignor.to_owned(),
        members: members.collect(),
        authorized_operations,
        ..Default::default()
    }
}

fn named(shares: Vec<Share>) -> NamedAssignment {
    let topics = shares.into_iter().map(|Share { id, name, indexes }| NamedPartitions {
        topic_id: Some(id),
        topic_name: name.to_string(),
        partitions: indexes,
    });
    NamedAssignment { topic_partitions: topics.collect() }
}

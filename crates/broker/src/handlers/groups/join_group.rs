//! JoinGroup (key 11). v1 adds the rebalance timeout, v4 hands out a member id first, v5 adds
//! static members, v7 the protocol type, v8 a reason, and v9 lets a leader skip the assignment.

use std::time::Duration;

use bytes::Bytes;
use zooka_access::host_text;
use zooka_groups::{Answer, Join, Joined, Protocol, Request};
use zooka_types::ErrorCode;
use zooka_wire::convert::text;
use zooka_wire::messages::join_group_response::JoinGroupResponseMember;
use zooka_wire::messages::{JoinGroupRequest, JoinGroupResponse};

use super::{ask, identity, mismatch, own};
use crate::handlers::{Context, Operation, Resource, Rights};

pub(super) async fn handle(
    cx: Context,
    rights: Rights,
    request: JoinGroupRequest,
) -> JoinGroupResponse {
    let millis = |millis: i32| Duration::from_millis(millis.try_into().unwrap_or(0));
    let protocols = request.protocols.iter().map(|protocol| Protocol {
        name: own(&protocol.name),
        metadata: Bytes::copy_from_slice(&protocol.metadata),
    });
    let join = Join {
        member: identity(&request.member_id, &request.group_instance_id),
        client_id: cx.client_id.as_str().into(),
        client_host: format!("/{}", host_text(cx.peer.address.ip())).into(),
        session_timeout: millis(request.session_timeout_ms),
        rebalance_timeout: millis(match cx.version {
            0 => request.session_timeout_ms,
            _ => request.rebalance_timeout_ms,
        }),
        protocol_type: own(&request.protocol_type),
        protocols: protocols.collect(),
        takes_member_id: cx.version >= 4,
        can_skip_assignment: cx.version >= 9,
        reason: request.reason.as_ref().map(own),
    };
    let refusal = |error: ErrorCode, member_id: &str| {
        JoinGroupResponse::default()
            .with_error_code(error.code())
            .with_generation_id(-1)
            .with_protocol_name((cx.version < 7).then(Default::default))
            .with_member_id(text(member_id))
    };
    if let Err(error) = rights.require(Operation::Read, Resource::Group(&request.group_id)) {
        return refusal(error, "");
    }
    let (group, member_id) = (own(&request.group_id), join.member.member_id.clone());
    // The wait may be long, and the group has its own copy.
    drop(request);
    match ask(&cx, Request::Join { group, join }).await {
        Ok(Answer::Joined(joined)) => admit(joined),
        Ok(Answer::JoinRefused { error, member_id }) => refusal(error, &member_id),
        Ok(other) => mismatch(other),
        Err(error) => refusal(error, &member_id),
    }
}

fn admit(joined: Joined) -> JoinGroupResponse {
    let members = joined.members.into_iter().map(|(member, metadata)| {
        JoinGroupResponseMember::default()
            .with_member_id(text(&member.member_id))
            .with_group_instance_id(member.instance_id.as_deref().map(text))
            .with_metadata(metadata)
    });
    JoinGroupResponse::default()
        .with_generation_id(joined.generation.0)
        .with_protocol_type(Some(text(&joined.protocol_type)))
        .with_protocol_name(Some(text(&joined.protocol)))
        .with_leader(text(&joined.leader))
        .with_skip_assignment(joined.skip_assignment)
        .with_member_id(text(&joined.member_id))
        .with_members(members.collect())
}

//! LeaveGroup (key 13). From v3 several members leave at once, by member id or instance id.

use zooka_groups::Request;
use zooka_types::ErrorCode;
use zooka_wire::messages::leave_group_response::MemberResponse;
use zooka_wire::messages::{LeaveGroupRequest, LeaveGroupResponse};

use super::{ask_each, identity, own};
use crate::handlers::Context;

pub(super) async fn handle(cx: Context, request: LeaveGroupRequest) -> LeaveGroupResponse {
    let several =
        request.members.iter().map(|member| identity(&member.member_id, &member.group_instance_id));
    let members =
        if cx.version < 3 { vec![identity(&request.member_id, &None)] } else { several.collect() };
    let response = LeaveGroupResponse::default();
    match ask_each(&cx, Request::Leave { group: own(&request.group_id), members }).await {
        Err(error) => response.with_error_code(error.code()),
        Ok(outcomes) if cx.version < 3 => {
            response.with_error_code(outcomes.first().map_or(0, ErrorCode::of))
        }
        Ok(outcomes) => {
            let members = request.members.into_iter().zip(outcomes).map(|(member, outcome)| {
                MemberResponse::default()
                    .with_member_id(member.member_id)
                    .with_group_instance_id(member.group_instance_id)
                    .with_error_code(ErrorCode::of(&outcome))
            });
            response.with_members(members.collect())
        }
    }
}

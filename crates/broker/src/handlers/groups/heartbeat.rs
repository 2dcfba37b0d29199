//! Heartbeat (key 12). From v3 a static member also sends its instance id.

use zooka_groups::{Generation, Request};
use zooka_types::ErrorCode;
use zooka_wire::messages::{HeartbeatRequest, HeartbeatResponse};

use super::{ask, identity, own};
use crate::handlers::Context;

pub(super) async fn handle(cx: Context, request: HeartbeatRequest) -> HeartbeatResponse {
    let heartbeat = Request::Heartbeat {
        group: own(&request.group_id),
        member: identity(&request.member_id, &request.group_instance_id),
        generation: Generation(request.generation_id),
    };
    match ask(&cx, heartbeat).await {
        // Every member gets a fresh session when the load ends.
        Ok(_) | Err(ErrorCode::CoordinatorLoadInProgress) => HeartbeatResponse::default(),
        Err(error) => HeartbeatResponse::default().with_error_code(error.code()),
    }
}

//! SyncGroup (key 14). v3 adds the instance id, and from v5 both sides name the protocol.

use bytes::Bytes;
use zooka_groups::{Answer, Generation, Request, Sync, Synced};
use zooka_types::ErrorCode;
use zooka_wire::convert::text;
use zooka_wire::messages::{SyncGroupRequest, SyncGroupResponse};

use super::{ask, identity, mismatch, own};
use crate::handlers::Context;

pub(super) async fn handle(cx: Context, request: SyncGroupRequest) -> SyncGroupResponse {
    match sync(&cx, request).await {
        Ok(synced) => SyncGroupResponse::default()
            .with_protocol_type(Some(text(&synced.protocol_type)))
            .with_protocol_name(Some(text(&synced.protocol)))
            .with_assignment(synced.assignment),
        Err(error) => SyncGroupResponse::default().with_error_code(error.code()),
    }
}

async fn sync(cx: &Context, request: SyncGroupRequest) -> Result<Synced, ErrorCode> {
    if cx.version >= 5 && (request.protocol_type.is_none() || request.protocol_name.is_none()) {
        return Err(ErrorCode::InconsistentGroupProtocol);
    }
    let assignments = request.assignments.iter();
    let assignments =
        assignments.map(|share| (own(&share.member_id), Bytes::copy_from_slice(&share.assignment)));
    let sync = Sync {
        member: identity(&request.member_id, &request.group_instance_id),
        generation: Generation(request.generation_id),
        protocol_type: request.protocol_type.as_ref().map(own),
        protocol: request.protocol_name.as_ref().map(own),
        assignments: assignments.collect(),
    };
    match ask(cx, Request::Sync { group: own(&request.group_id), sync }).await {
        Ok(Answer::Synced(synced)) => Ok(synced),
        Ok(other) => mismatch(other),
        // Clients do not expect that code here, and the rebalance was lost with the old coordinator.
        Err(ErrorCode::CoordinatorLoadInProgress) => Err(ErrorCode::RebalanceInProgress),
        Err(error) => Err(error),
    }
}

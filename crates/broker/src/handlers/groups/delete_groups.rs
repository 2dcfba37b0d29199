//! DeleteGroups (key 42). Its versions differ only in layout.

use std::collections::BTreeSet;

use futures_util::{StreamExt, stream};
use zooka_groups::Request;
use zooka_types::ErrorCode;
use zooka_wire::messages::delete_groups_response::DeletableGroupResult;
use zooka_wire::messages::{DeleteGroupsRequest, DeleteGroupsResponse, GroupId};

use super::{GROUPS_AT_ONCE, ask, own};
use crate::handlers::{Context, Operation, Resource, Rights};

pub(super) async fn handle(
    cx: Context,
    rights: Rights,
    request: DeleteGroupsRequest,
) -> DeleteGroupsResponse {
    let ids: BTreeSet<_> = request.groups_names.into_iter().collect();
    let results = stream::iter(ids).map(|id| delete(&cx, &rights, id));
    DeleteGroupsResponse::default().with_results(results.buffered(GROUPS_AT_ONCE).collect().await)
}

async fn delete(cx: &Context, rights: &Rights, id: GroupId) -> DeletableGroupResult {
    let outcome = match rights.require(Operation::Delete, Resource::Group(&id)) {
        Ok(()) => ask(cx, Request::Delete { group: own(&id) }).await,
        Err(refusal) => Err(refusal),
    };
    DeletableGroupResult::default().with_group_id(id).with_error_code(ErrorCode::of(&outcome))
}

//! The requests of consumer groups.

mod consumer_group_describe;
mod consumer_group_heartbeat;
mod delete_groups;
mod deleted_topics;
mod describe_groups;
mod find_coordinator;
mod heartbeat;
mod join_group;
mod leave_group;
mod list_groups;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod sync_group;
mod txn_offset_commit;
mod zookeeper_offsets;

use zooka_groups::{Answer, Identity, Request, Text};
use zooka_types::{ErrorCode, TopicName, TopicPartition};
use zooka_wire::StrBytes;
use zooka_wire::messages::{
    HeartbeatRequest, HeartbeatResponse, LeaveGroupRequest, LeaveGroupResponse, SyncGroupRequest,
    SyncGroupResponse,
};

use super::{Context, Route};
use crate::cluster_view::ClusterView;

/// How many groups of one request wait together, for a load or for a commit.
const GROUPS_AT_ONCE: usize = 1024;

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::checking(consumer_group_describe::handle),
        Route::checking(consumer_group_heartbeat::handle),
        Route::checking(delete_groups::handle),
        Route::checking(describe_groups::handle),
        Route::checking(find_coordinator::handle),
        Route::on_group(
            |request: &HeartbeatRequest| &request.group_id,
            heartbeat::handle,
            |_, code| HeartbeatResponse::default().with_error_code(code),
        ),
        Route::checking(join_group::handle).swelling(0),
        Route::on_group(
            |request: &LeaveGroupRequest| &request.group_id,
            leave_group::handle,
            |_, code| LeaveGroupResponse::default().with_error_code(code),
        ),
        Route::checking(list_groups::handle),
        Route::checking(offset_commit::handle),
        Route::checking(offset_delete::handle),
        Route::checking(offset_fetch::handle),
        Route::on_group(
            |request: &SyncGroupRequest| &request.group_id,
            sync_group::handle,
            |_, code| SyncGroupResponse::default().with_error_code(code),
        )
        .swelling(2),
        Route::checking(txn_offset_commit::handle),
    ]
}

/// Takes a request to the shard that holds its group.
async fn ask(cx: &Context, request: Request) -> Result<Answer, ErrorCode> {
    let group = request.group()?.cloned().unwrap_or_default();
    cx.broker.introduced.wait().await;
    cx.broker.groups.call(&cx.broker, &group, request).await
}

/// For a request whose answer is an outcome for each of its items.
async fn ask_each(cx: &Context, request: Request) -> Result<Vec<Result<(), ErrorCode>>, ErrorCode> {
    match ask(cx, request).await? {
        Answer::Each(outcomes) => Ok(outcomes),
        other => mismatch(other),
    }
}

fn mismatch(answer: Answer) -> ! {
    unreachable!("each request has its own kind of answer, and this one got {answer:?}")
}

/// A copy, so that the coordinator does not keep the whole request alive.
fn own(text: &StrBytes) -> Text {
    text.as_str().into()
}

fn identity(member_id: &StrBytes, instance_id: &Option<StrBytes>) -> Identity {
    Identity { member_id: own(member_id), instance_id: instance_id.as_ref().map(own) }
}

/// Offsets are kept only for partitions that exist.
pub(super) fn existing(
    view: &ClusterView,
    topic: &str,
    index: i32,
) -> Result<TopicPartition, ErrorCode> {
    let found = Some(topic).filter(|name| name.len() <= TopicName::MAX_LENGTH);
    let found = found.and_then(|name| view.topics.get_key_value(name));
    let found = found.filter(|(_, topic)| topic.partitions.contains_key(&index));
    found.map(|(name, _)| name.partition(index)).ok_or(ErrorCode::UnknownTopicOrPartition)
}

/// The error code of each partition of a request in turn, given why any were refused and the
/// outcomes for the others.
fn codes(
    refusals: Vec<Option<ErrorCode>>,
    outcomes: Vec<Result<(), ErrorCode>>,
) -> impl FnMut() -> i16 {
    let (mut refusals, mut outcomes) = (refusals.into_iter(), outcomes.into_iter());
    move || match refusals.next().flatten() {
        Some(refusal) => refusal.code(),
        None => ErrorCode::of(&outcomes.next().unwrap_or(Err(ErrorCode::UnknownServerError))),
    }
}

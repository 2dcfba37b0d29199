//! AddOffsetsToTxn (key 25): adds the partition of `__consumer_offsets` that holds a group.

use std::num::NonZeroU32;

use zooka_config::keys;
use zooka_coordinator::machine::partition_for;
use zooka_transactions::Change;
use zooka_types::{ErrorCode, TopicName};
use zooka_wire::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};

use super::{change, writer};
use crate::handlers::Context;

pub(super) async fn handle(
    cx: Context,
    request: AddOffsetsToTxnRequest,
) -> AddOffsetsToTxnResponse {
    cx.broker.introduced.wait().await;
    // Until the client looks for the group's coordinator, which it does next, there may be no topic.
    let index =
        cx.broker.groups.partition_for(&cx.broker, &request.group_id).await.unwrap_or_else(|| {
            let count = cx.broker.config().get(keys::OFFSETS_TOPIC_NUM_PARTITIONS).unsigned_abs();
            partition_for(&request.group_id, NonZeroU32::new(count).unwrap_or(NonZeroU32::MIN))
        });
    let add = Change::Add {
        writer: writer(request.producer_id, request.producer_epoch),
        partitions: vec![TopicName::consumer_offsets().partition(index)],
    };
    let outcome = change(&cx, &request.transactional_id, add).await;
    AddOffsetsToTxnResponse::default().with_error_code(ErrorCode::of(&outcome))
}

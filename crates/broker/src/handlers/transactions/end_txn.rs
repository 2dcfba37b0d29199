//! EndTxn (key 26). It is answered once the decision is stored, and the markers follow.

use zooka_transactions::Change;
use zooka_types::ErrorCode;
use zooka_wire::messages::{EndTxnRequest, EndTxnResponse};

use super::{change, writer};
use crate::handlers::Context;

pub(super) async fn handle(cx: Context, request: EndTxnRequest) -> EndTxnResponse {
    let end = Change::End {
        writer: writer(request.producer_id, request.producer_epoch),
        commit: request.committed,
    };
    let outcome = change(&cx, &request.transactional_id, end).await;
    EndTxnResponse::default().with_error_code(ErrorCode::of(&outcome))
}

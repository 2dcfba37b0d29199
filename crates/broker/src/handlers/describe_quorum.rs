//! DescribeQuorum (key 55), offered where the metadata lives in a quorum of keepers.

use futures_util::future::BoxFuture;
use zooka_types::ErrorCode;
use zooka_wire::convert::text;
use zooka_wire::messages::{DescribeQuorumRequest, DescribeQuorumResponse};
use zooka_wire::quorum::{self, Quorum};

use super::Context;

/// Asks the keepers about themselves, or says why they do not answer.
pub type QuorumSource = Box<dyn Fn() -> BoxFuture<'static, Result<Quorum, String>> + Send + Sync>;

pub(super) async fn handle(cx: Context, request: DescribeQuorumRequest) -> DescribeQuorumResponse {
    let refusal = |code: ErrorCode, reason: &str| {
        let response = DescribeQuorumResponse::default().with_error_code(code.code());
        match cx.version {
            2.. => response.with_error_message(Some(text(reason))),
            _ => response,
        }
    };
    let Some(source) = &cx.broker.quorum else {
        return refusal(ErrorCode::UnsupportedVersion, "this cluster has no metadata quorum");
    };
    if !quorum::names_the_metadata_log(&request) {
        return refusal(ErrorCode::UnknownTopicOrPartition, "ask for __cluster_metadata-0 alone");
    }
    match source().await {
        Ok(quorum) => quorum.to_response(cx.version),
        Err(reason) => refusal(ErrorCode::RequestTimedOut, &reason),
    }
}

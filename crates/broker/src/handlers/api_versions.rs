//! ApiVersions (key 18). From v3 the client names its software.

use zooka_types::ErrorCode;
use zooka_wire::consumer_group::{ConsumerGroupDescribeRequest, ConsumerGroupHeartbeatRequest};
use zooka_wire::messages::api_versions_response::ApiVersion;
use zooka_wire::messages::{ApiVersionsRequest, ApiVersionsResponse, DescribeQuorumRequest};
use zooka_wire::{Api, EncodeError, Message, Request, RequestHeader, ResponseFrame};

use super::{Context, ROUTES};

pub(super) async fn handle(cx: Context, request: ApiVersionsRequest) -> ApiVersionsResponse {
    let software = [&request.client_software_name, &request.client_software_version];
    if cx.version >= 3 && !software.iter().all(|word| is_software_word(word)) {
        return ApiVersionsResponse::default().with_error_code(ErrorCode::InvalidRequest.code());
    }
    let mut withdrawn = Vec::new();
    if cx.broker.consumer_protocol.check_offered(&cx.broker.config()).is_err() {
        withdrawn.extend([ConsumerGroupHeartbeatRequest::API, ConsumerGroupDescribeRequest::API]);
    }
    if cx.broker.quorum.is_none() {
        withdrawn.push(DescribeQuorumRequest::API);
    }
    let apis = ROUTES.iter().map(|route| &route.api).filter(|api| !withdrawn.contains(api));
    let mut response = ApiVersionsResponse::default()
        .with_api_keys(apis.map(offer).collect())
        .with_finalized_features_epoch(0);
    cx.broker.membership.sign(&request, &mut response);
    response
}

/// Answers a version from the future in the one layout that every client can read.
pub(crate) fn refuse_version(header: RequestHeader, out: &mut Vec<u8>) -> Result<(), EncodeError> {
    let frame = ResponseFrame::begin(out, &ApiVersionsRequest::API, &header);
    ApiVersionsResponse::default()
        .with_error_code(ErrorCode::UnsupportedVersion.code())
        .with_api_keys(vec![offer(&ApiVersionsRequest::API)])
        .encode(out, 0)?;
    frame.end(out, 0);
    Ok(())
}

fn offer(api: &Api) -> ApiVersion {
    ApiVersion::default().with_api_key(api.key).with_max_version(api.max_version)
}

fn is_software_word(word: &str) -> bool {
    let is_edge = |letter: char| letter.is_ascii_alphanumeric();
    word.starts_with(is_edge)
        && word.ends_with(is_edge)
        && word.chars().all(|letter| is_edge(letter) || matches!(letter, '-' | '.'))
}

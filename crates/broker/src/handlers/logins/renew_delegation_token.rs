//! RenewDelegationToken (key 39).

use zooka_types::{ApiError, ErrorCode, Timestamp};
use zooka_wire::messages::{RenewDelegationTokenRequest, RenewDelegationTokenResponse};

use super::own_token;
use crate::handlers::Context;
use crate::logins::tokens::has_expired;

pub(super) async fn handle(
    cx: Context,
    request: RenewDelegationTokenRequest,
) -> RenewDelegationTokenResponse {
    let response = RenewDelegationTokenResponse::default();
    match renew(&cx, &request.hmac, request.renew_period_ms).await {
        Ok(expires) => response.with_expiry_timestamp_ms(expires.0),
        Err(error) => response.with_error_code(error.code.code()).with_expiry_timestamp_ms(-1),
    }
}

/// Lets the token expire `period_ms` from now, be that earlier or later than it would have.
pub(super) async fn renew(
    cx: &Context,
    hmac: &[u8],
    period_ms: i64,
) -> Result<Timestamp, ApiError> {
    let ((tokens, mut token), now) = (own_token(cx, hmac)?, Timestamp::now());
    if has_expired(&token, now) {
        return Err(ErrorCode::DelegationTokenExpired.into());
    }
    token.expires = tokens.issuer.expiry(now, period_ms, token.end_of_life);
    tokens.update(&cx.broker.zk, &token).await?;
    Ok(token.expires)
}

//! ExpireDelegationToken (key 40). A period below zero removes the token at once.

use zooka_types::{ApiError, Timestamp};
use zooka_wire::messages::{ExpireDelegationTokenRequest, ExpireDelegationTokenResponse};

use super::own_token;
use super::renew_delegation_token::renew;
use crate::handlers::Context;

pub(super) async fn handle(
    cx: Context,
    request: ExpireDelegationTokenRequest,
) -> ExpireDelegationTokenResponse {
    let outcome = match request.expiry_time_period_ms {
        ..0 => remove(&cx, &request.hmac).await,
        period_ms => renew(&cx, &request.hmac, period_ms).await,
    };
    let response = ExpireDelegationTokenResponse::default();
    match outcome {
        Ok(expires) => response.with_expiry_timestamp_ms(expires.0),
        Err(error) => response.with_error_code(error.code.code()).with_expiry_timestamp_ms(-1),
    }
}

async fn remove(cx: &Context, hmac: &[u8]) -> Result<Timestamp, ApiError> {
    let (tokens, token) = own_token(cx, hmac)?;
    tokens.remove(&cx.broker.zk, &token.id).await?;
    tracing::info!("the delegation token {:?} of {:?} is removed", token.id, token.owner);
    Ok(Timestamp::now())
}

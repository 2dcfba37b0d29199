//! CreateDelegationToken (key 38). From v3 the token may be for another owner.

use zooka_security::{Principal, random_word};
use zooka_types::{ApiError, ErrorCode, Timestamp};
use zooka_wire::messages::{CreateDelegationTokenRequest, CreateDelegationTokenResponse};
use zooka_znodes::Token;

use super::{check_token_user, split, tokens};
use crate::handlers::{Context, Operation, Resource, Rights};

pub(super) async fn handle(
    cx: Context,
    rights: Rights,
    request: CreateDelegationTokenRequest,
) -> CreateDelegationTokenResponse {
    let owner = match request.owner_principal_name.as_deref() {
        None | Some("") => cx.peer.principal.clone(),
        Some(name) => {
            Principal::new(request.owner_principal_type.as_deref().unwrap_or_default(), name)
        }
    };
    let mut response = CreateDelegationTokenResponse::default();
    (response.principal_type, response.principal_name) = split(owner.as_str());
    if cx.version >= 3 {
        (response.token_requester_principal_type, response.token_requester_principal_name) =
            split(cx.peer.principal.as_str());
    }
    let times = match create(&cx, &rights, &owner, &request).await {
        Ok((token, hmac)) => {
            (response.token_id, response.hmac) = (token.id.into(), hmac.into());
            [token.issued, token.expires, token.end_of_life]
        }
        Err(error) => {
            response.error_code = error.code.code();
            [Timestamp::NONE; 3]
        }
    };
    [response.issue_timestamp_ms, response.expiry_timestamp_ms, response.max_timestamp_ms] =
        times.map(|time| time.0);
    response
}

async fn create(
    cx: &Context,
    rights: &Rights,
    owner: &Principal,
    request: &CreateDelegationTokenRequest,
) -> Result<(Token, Vec<u8>), ApiError> {
    check_token_user(cx)?;
    if *owner != cx.peer.principal {
        let allowed = rights.require(Operation::CreateTokens, Resource::User(owner.as_str()));
        allowed.map_err(|_| ErrorCode::DelegationTokenAuthorizationFailed)?;
    }
    // A login by the token is always a user's, whatever type its owner was given.
    let renewers = request.renewers.iter();
    if owner.kind() != "User" || renewers.clone().any(|it| it.principal_type.as_str() != "User") {
        return Err(ErrorCode::InvalidPrincipalType.into());
    }
    let (tokens, now) = (tokens(cx)?, Timestamp::now());
    let end_of_life = tokens.issuer.end_of_life(now, request.max_lifetime_ms);
    let token = Token {
        id: random_word(),
        owner: owner.to_string(),
        requester: cx.peer.principal.to_string(),
        renewers: renewers.map(|it| Principal::user(&it.principal_name).to_string()).collect(),
        issued: now,
        expires: tokens.issuer.expiry(now, -1, end_of_life),
        end_of_life,
    };
    let created = tokens.create(&cx.broker.zk, &token).await;
    // The response has no room for the reason.
    created.inspect_err(|error| tracing::warn!("cannot create a delegation token: {error}"))?;
    tracing::info!("{:?} has the new delegation token {}", token.owner, token.id);
    let hmac = tokens.issuer.hmac(&token.id);
    Ok((token, hmac))
}

//! The requests about SCRAM users and delegation tokens, and SASL's own outside a login.

mod alter_user_scram_credentials;
mod create_delegation_token;
mod describe_delegation_token;
mod describe_user_scram_credentials;
mod expire_delegation_token;
mod renew_delegation_token;

use zooka_security::Principal;
use zooka_types::{ApiError, ErrorCode, SecurityProtocol};
use zooka_wire::StrBytes;
use zooka_wire::convert::text;
use zooka_wire::messages::{
    DescribeUserScramCredentialsResponse, SaslAuthenticateRequest, SaslAuthenticateResponse,
    SaslHandshakeRequest, SaslHandshakeResponse,
};
use zooka_znodes::{ConfigEntity, Token};

use super::{Context, Operation, Route};
use crate::logins::tokens::Tokens;

pub(super) fn routes() -> [Route; 8] {
    use alter_user_scram_credentials as alter;
    const OUT_OF_TURN: ErrorCode = ErrorCode::IllegalSaslState;
    [
        // `net::login` takes these two while a login is due.
        Route::open(async |_, _: SaslHandshakeRequest| {
            SaslHandshakeResponse::default().with_error_code(OUT_OF_TURN.code())
        }),
        Route::open(async |_, _: SaslAuthenticateRequest| {
            let message = text("no login is under way on this connection");
            let response = SaslAuthenticateResponse::default().with_error_message(Some(message));
            response.with_error_code(OUT_OF_TURN.code())
        }),
        Route::on_cluster(Operation::Alter, alter::handle, alter::refuse),
        Route::on_cluster(
            Operation::Describe,
            describe_user_scram_credentials::handle,
            |request, code| {
                let results = describe_user_scram_credentials::refuse(request, code);
                DescribeUserScramCredentialsResponse::default()
                    .with_error_code(code)
                    .with_results(results)
            },
        ),
        Route::checking(create_delegation_token::handle),
        Route::checking(describe_delegation_token::handle),
        Route::open(expire_delegation_token::handle),
        Route::open(renew_delegation_token::handle),
    ]
}

/// `None` for a name that no znode can have.
fn user_entity(name: &str) -> Option<ConfigEntity> {
    (!matches!(name, "" | "." | "..")).then(|| ConfigEntity::User(Some(name.to_owned())))
}

/// Only someone who has proved who they are, and not by a token, may deal in tokens.
fn check_token_user(cx: &Context) -> Result<(), ErrorCode> {
    let is_known = match cx.peer.protocol {
        SecurityProtocol::Plaintext => false,
        SecurityProtocol::Ssl => cx.peer.principal != Principal::anonymous(),
        SecurityProtocol::SaslPlaintext | SecurityProtocol::SaslSsl => !cx.peer.by_token,
    };
    if is_known { Ok(()) } else { Err(ErrorCode::DelegationTokenRequestNotAllowed) }
}

fn tokens(cx: &Context) -> Result<&Tokens, ErrorCode> {
    check_token_user(cx)?;
    cx.broker.logins.tokens.as_deref().ok_or(ErrorCode::DelegationTokenAuthDisabled)
}

/// The token with this secret, if the sender is its owner or one of its renewers.
fn own_token<'a>(cx: &'a Context, hmac: &[u8]) -> Result<(&'a Tokens, Token), ApiError> {
    let tokens = tokens(cx)?;
    let token = tokens.with_secret(hmac).ok_or(ErrorCode::DelegationTokenNotFound)?;
    let sender = cx.peer.principal.as_str();
    if token.owner != sender && !token.renewers.iter().any(|renewer| renewer == sender) {
        return Err(ErrorCode::DelegationTokenOwnerMismatch.into());
    }
    Ok((tokens, token))
}

/// A principal's type and name.
fn split(principal: &str) -> (StrBytes, StrBytes) {
    let (kind, name) = principal.split_once(':').unwrap_or_default();
    (text(kind), text(name))
}

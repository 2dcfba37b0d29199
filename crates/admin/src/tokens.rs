//! Delegation tokens. A period of -1 leaves the choice to the broker.

use zooka_security::tokens::password;
use zooka_security::{Principal, Secret};
use zooka_types::{ErrorCode, Timestamp};
use zooka_wire::convert::text;
use zooka_wire::messages::create_delegation_token_request::CreatableRenewers;
use zooka_wire::messages::describe_delegation_token_request::DescribeDelegationTokenOwner;
use zooka_wire::messages::{
    CreateDelegationTokenRequest, DescribeDelegationTokenRequest, ExpireDelegationTokenRequest,
    RenewDelegationTokenRequest,
};
use zooka_wire::{Request, StrBytes};

use crate::{Client, Result, Target};

#[derive(Debug, Clone)]
pub struct Token {
    pub id: String,
    /// In Base64, as a login gives it.
    pub hmac: Secret,
    pub owner: Principal,
    pub requester: Principal,
    pub renewers: Vec<Principal>,
    pub issued: Timestamp,
    pub expires: Timestamp,
    pub end_of_life: Timestamp,
}

impl Client {
    /// With no `owner`, the token is the caller's.
    pub async fn create_token(
        &mut self,
        owner: Option<&Principal>,
        renewers: &[Principal],
        life_ms: i64,
    ) -> Result<Token> {
        let named = renewers.iter().map(|renewer| {
            let named = CreatableRenewers::default().with_principal_type(text(renewer.kind()));
            named.with_principal_name(text(renewer.name()))
        });
        let mut request = CreateDelegationTokenRequest::default();
        (request.renewers, request.max_lifetime_ms) = (named.collect(), life_ms);
        if let Some(owner) = owner {
            request.owner_principal_type = Some(text(owner.kind()));
            request.owner_principal_name = Some(text(owner.name()));
        }
        let made = self.ask_any(&request).await?;
        check(made.error_code)?;
        let owner = Principal::new(&made.principal_type, &made.principal_name);
        Ok(Token {
            id: made.token_id.to_string(),
            hmac: password(&made.hmac),
            requester: requester(
                &made.token_requester_principal_type,
                &made.token_requester_principal_name,
                &owner,
            ),
            owner,
            renewers: renewers.to_vec(),
            issued: Timestamp(made.issue_timestamp_ms),
            expires: Timestamp(made.expiry_timestamp_ms),
            end_of_life: Timestamp(made.max_timestamp_ms),
        })
    }

    /// Returns when it now expires.
    pub async fn renew_token(&mut self, hmac: Vec<u8>, period_ms: i64) -> Result<Timestamp> {
        let request = RenewDelegationTokenRequest::default().with_hmac(hmac.into());
        let response = self.ask_any(&request.with_renew_period_ms(period_ms)).await?;
        check(response.error_code).map(|()| Timestamp(response.expiry_timestamp_ms))
    }

    /// Returns when it now expires. A period of -1 removes it.
    pub async fn expire_token(&mut self, hmac: Vec<u8>, period_ms: i64) -> Result<Timestamp> {
        let request = ExpireDelegationTokenRequest::default().with_hmac(hmac.into());
        let response = self.ask_any(&request.with_expiry_time_period_ms(period_ms)).await?;
        check(response.error_code).map(|()| Timestamp(response.expiry_timestamp_ms))
    }

    /// The tokens that one of `parties` owns or renews. With none, all that the caller may see.
    pub async fn tokens(&mut self, parties: &[Principal]) -> Result<Vec<Token>> {
        let named = parties.iter().map(|party| {
            let named =
                DescribeDelegationTokenOwner::default().with_principal_type(text(party.kind()));
            named.with_principal_name(text(party.name()))
        });
        let owners = (!parties.is_empty()).then(|| named.collect());
        let response =
            self.ask_any(&DescribeDelegationTokenRequest::default().with_owners(owners)).await?;
        check(response.error_code)?;
        let tokens = response.tokens.iter().map(|token| {
            let owner = Principal::new(&token.principal_type, &token.principal_name);
            let renewers = token.renewers.iter();
            Token {
                id: token.token_id.to_string(),
                hmac: password(&token.hmac),
                requester: requester(
                    &token.token_requester_principal_type,
                    &token.token_requester_principal_name,
                    &owner,
                ),
                owner,
                renewers: renewers
                    .map(|it| Principal::new(&it.principal_type, &it.principal_name))
                    .collect(),
                issued: Timestamp(token.issue_timestamp),
                expires: Timestamp(token.expiry_timestamp),
                end_of_life: Timestamp(token.max_timestamp),
            }
        });
        Ok(tokens.collect())
    }

    async fn ask_any<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        self.retrying(async |client| client.call(Target::Any, request, R::API.max_version).await)
            .await
    }
}

/// Brokers before Kafka 3.3 know no requester but the owner.
fn requester(kind: &StrBytes, name: &StrBytes, owner: &Principal) -> Principal {
    if kind.is_empty() { owner.clone() } else { Principal::new(kind, name) }
}

/// These responses carry no message.
fn check(code: i16) -> Result<()> {
    use ErrorCode::*;
    ErrorCode::check(code).map_err(|code| {
        let cause = match code {
            DelegationTokenAuthDisabled => "the broker has no tokens; give every broker the same delegation.token.secret.key",
            DelegationTokenRequestNotAllowed => "tokens need a login by SASL or by certificate, and not by a token; set one in --command-config",
            DelegationTokenNotFound => "no token has this HMAC; --describe shows those that there are",
            DelegationTokenOwnerMismatch => "the token is another's; log in as its owner or as a renewer",
            DelegationTokenExpired => "the token has expired; create another",
            DelegationTokenAuthorizationFailed => "a token for another needs an ACL; allow CreateTokens on that user",
            InvalidPrincipalType => "owners and renewers are users; write User:NAME",
            _ => "the broker refused the request for a token; see its log",
        };
        code.because(cause).into()
    })
}

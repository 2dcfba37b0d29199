//! DescribeDelegationToken (key 41). From v3 it tells who asked for each token.

use std::collections::HashSet;

use zooka_wire::messages::describe_delegation_token_response::{
    DescribedDelegationToken, DescribedDelegationTokenRenewer,
};
use zooka_wire::messages::{DescribeDelegationTokenRequest, DescribeDelegationTokenResponse};
use zooka_znodes::Token;

use super::{split, tokens};
use crate::handlers::{Context, Operation, Resource, Rights};

pub(super) async fn handle(
    cx: Context,
    rights: Rights,
    request: DescribeDelegationTokenRequest,
) -> DescribeDelegationTokenResponse {
    let response = DescribeDelegationTokenResponse::default();
    let tokens = match tokens(&cx) {
        Ok(tokens) => tokens,
        Err(error) => return response.with_error_code(error.code()),
    };
    let asked: Option<HashSet<_>> = request.owners.map(|owners| {
        owners.iter().map(|it| format!("{}:{}", &*it.principal_type, &*it.principal_name)).collect()
    });
    let mut found = tokens.all();
    found.retain(|token| {
        let mut parties = [&token.owner, &token.requester].into_iter().chain(&token.renewers);
        asked.as_ref().is_none_or(|asked| parties.clone().any(|party| asked.contains(party)))
            && (parties.any(|party| party == cx.peer.principal.as_str())
                || rights.allows(Operation::Describe, Resource::DelegationToken(&token.id))
                || rights.allows(Operation::DescribeTokens, Resource::User(&token.owner)))
    });
    found.sort_by_key(|token| token.issued);
    let described = found.into_iter().map(|token| {
        let hmac = tokens.issuer.hmac(&token.id);
        describe(token, cx.version).with_hmac(hmac.into())
    });
    response.with_tokens(described.collect())
}

fn describe(token: Token, version: i16) -> DescribedDelegationToken {
    let renewers = token.renewers.iter().map(|renewer| {
        let (kind, name) = split(renewer);
        DescribedDelegationTokenRenewer::default()
            .with_principal_type(kind)
            .with_principal_name(name)
    });
    let mut described = DescribedDelegationToken::default()
        .with_renewers(renewers.collect())
        .with_token_id(token.id.into())
        .with_issue_timestamp(token.issued.0)
        .with_expiry_timestamp(token.expires.0)
        .with_max_timestamp(token.end_of_life.0);
    (described.principal_type, described.principal_name) = split(&token.owner);
    if version >= 3 {
        (described.token_requester_principal_type, described.token_requester_principal_name) =
            split(&token.requester);
    }
    described
}

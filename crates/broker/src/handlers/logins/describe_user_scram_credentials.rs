//! DescribeUserScramCredentials (key 50). It tells mechanisms and iterations, and no key or salt.

use std::collections::HashMap;

use zooka_config::Properties;
use zooka_security::sasl::scram::{Credential, Hash};
use zooka_types::{ApiError, ErrorCode};
use zooka_wire::convert::text;
use zooka_wire::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult as UserResult,
};
use zooka_wire::messages::{
    DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse,
};
use zooka_zk::{Error, Zk};
use zooka_znodes::ConfigEntity;

use super::user_entity;
use crate::handlers::Context;

pub(super) async fn handle(
    cx: Context,
    request: DescribeUserScramCredentialsRequest,
) -> DescribeUserScramCredentialsResponse {
    let names = request.users.iter().flatten().map(|user| user.name.to_string());
    let response = DescribeUserScramCredentialsResponse::default();
    match describe(&cx.broker.zk, names.collect()).await.map_err(ApiError::from) {
        Ok(results) => response.with_results(results),
        Err(error) => response
            .with_error_code(error.code.code())
            .with_error_message(error.message.map(Into::into)),
    }
}

pub(super) fn refuse(request: DescribeUserScramCredentialsRequest, code: i16) -> Vec<UserResult> {
    let users = request.users.into_iter().flatten();
    users.map(|user| UserResult::default().with_user(user.name).with_error_code(code)).collect()
}

/// No names stand for all users that have a credential.
async fn describe(zk: &Zk, mut names: Vec<String>) -> Result<Vec<UserResult>, Error> {
    let is_all = names.is_empty();
    if is_all {
        let user = |entity| if let ConfigEntity::User(name) = entity { name } else { None };
        names = zk.quota_entities().await?.into_iter().filter_map(user).collect();
    }
    let mut mentions = HashMap::<String, usize>::new();
    names.retain(|name| {
        let count = mentions.entry(name.clone()).or_default();
        *count += 1;
        *count == 1
    });
    let entities: Vec<_> = names.iter().filter_map(|name| user_entity(name)).collect();
    let mut configs = zk.configs(&entities).await?.into_iter();
    let results = names.iter().filter_map(|name| {
        let result = UserResult::default().with_user(text(name));
        let infos = match user_entity(name).and_then(|_| configs.next()).transpose() {
            Ok(settings) => settings.as_ref().map(credentials).unwrap_or_default(),
            Err(error) => {
                let result = result.with_error_code(ErrorCode::InvalidConfig.code());
                return Some(result.with_error_message(Some(error.to_string().into())));
            }
        };
        let (code, message) = match mentions[name] {
            1 if !infos.is_empty() => return Some(result.with_credential_infos(infos)),
            _ if is_all => return None,
            2.. if !name.is_empty() => (ErrorCode::DuplicateResource, "is named twice; keep one"),
            _ => (ErrorCode::ResourceNotFound, "has no SCRAM credential"),
        };
        let message = format!("the user {name:?} {message}");
        Some(result.with_error_code(code.code()).with_error_message(Some(message.into())))
    });
    Ok(results.collect())
}

fn credentials(settings: &Properties) -> Vec<CredentialInfo> {
    let info = |hash: Hash| {
        let credential = Credential::from_stored(settings.get(hash.mechanism().name())?)?;
        let info = CredentialInfo::default().with_mechanism(hash as i8);
        Some(info.with_iterations(credential.iterations.cast_signed()))
    };
    Hash::ALL.into_iter().filter_map(info).collect()
}

//! AlterUserScramCredentials (key 51). One user's changes are made together, or not at all.

use std::collections::BTreeMap;

use zooka_config::Properties;
use zooka_security::sasl::scram::{Credential, Hash, ITERATIONS};
use zooka_types::{ApiError, ErrorCode};
use zooka_wire::StrBytes;
use zooka_wire::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use zooka_wire::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult as UserResult;
use zooka_wire::messages::{AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse};
use zooka_zk::{Changed, Zk};
use zooka_znodes::ConfigEntity;

use super::user_entity;
use crate::handlers::Context;
use crate::settings;

const MAX_SALT_BYTES: usize = 1024;

/// A mechanism's number, and its new credential or none.
type Change = (i8, Option<ScramCredentialUpsertion>);

pub(super) async fn handle(
    cx: Context,
    request: AlterUserScramCredentialsRequest,
) -> AlterUserScramCredentialsResponse {
    let (mut results, mut written) = (Vec::new(), Vec::new());
    for (user, changes) in by_user(request) {
        let outcome = write(&cx.broker.zk, &user, &changes).await;
        let mut result = UserResult::default().with_user(user).with_error_message(None);
        match outcome {
            Ok(entity) => written.push(entity),
            Err(error) => {
                (result.error_code, result.error_message) =
                    (error.code.code(), error.message.map(Into::into));
            }
        }
        results.push(result);
    }
    settings::apply(&cx.broker, Changed::Entities(written)).await;
    AlterUserScramCredentialsResponse::default().with_results(results)
}

pub(super) fn refuse(
    request: AlterUserScramCredentialsRequest,
    code: i16,
) -> AlterUserScramCredentialsResponse {
    let refused = |user| UserResult::default().with_user(user).with_error_code(code);
    let results = by_user(request).into_keys().map(refused).collect();
    AlterUserScramCredentialsResponse::default().with_results(results)
}

fn by_user(request: AlterUserScramCredentialsRequest) -> BTreeMap<StrBytes, Vec<Change>> {
    let mut users = BTreeMap::<_, Vec<Change>>::new();
    for deletion in request.deletions {
        users.entry(deletion.name).or_default().push((deletion.mechanism, None));
    }
    for upsertion in request.upsertions {
        users
            .entry(upsertion.name.clone())
            .or_default()
            .push((upsertion.mechanism, Some(upsertion)));
    }
    users
}

async fn write(zk: &Zk, user: &str, changes: &[Change]) -> Result<ConfigEntity, ApiError> {
    let entity = user_entity(user);
    let entity =
        entity.ok_or_else(|| unacceptable("a user's name cannot be empty, '.' or '..'"))?;
    let mut stored = BTreeMap::new();
    for (number, upsertion) in changes {
        let unknown = || ErrorCode::UnsupportedSaslMechanism.because("Unknown SCRAM mechanism");
        let hash = Hash::from_number(*number).ok_or_else(unknown)?;
        let credential = upsertion.as_ref().map(|it| credential(hash, it)).transpose()?;
        stored.insert(hash.mechanism().name(), credential.map(|it| it.to_stored()));
    }
    if stored.len() < changes.len() {
        return Err(ErrorCode::DuplicateResource.because("a credential is named twice; keep one"));
    }
    // A user's znode also holds its quotas.
    let edit = |settings: &mut Properties| {
        for (&mechanism, credential) in &stored {
            if let Some(text) = credential {
                settings.insert(mechanism.to_owned(), text.clone());
            } else if settings.remove(mechanism).is_none() {
                let cause = format!("the user {user:?} has no {mechanism} credential to remove");
                return Err(ErrorCode::ResourceNotFound.because(cause));
            }
        }
        Ok(())
    };
    zk.update_config(&entity, edit).await??;
    tracing::info!("a request has changed {:?} of the user {user:?}", stored.keys());
    Ok(entity)
}

fn credential(hash: Hash, given: &ScramCredentialUpsertion) -> Result<Credential, ApiError> {
    let iterations =
        u32::try_from(given.iterations).ok().filter(|count| ITERATIONS.contains(count));
    let (least, most) = (ITERATIONS.start(), ITERATIONS.end());
    let iterations =
        iterations.ok_or_else(|| unacceptable(format!("choose {least} to {most} iterations")))?;
    if given.salted_password.is_empty() || given.salt.len() > MAX_SALT_BYTES {
        return Err(unacceptable(format!(
            "give a password, and a salt of up to {MAX_SALT_BYTES} bytes"
        )));
    }
    Ok(Credential::from_salted(hash, &given.salted_password, given.salt.to_vec(), iterations))
}

fn unacceptable(message: impl std::fmt::Display) -> ApiError {
    ErrorCode::UnacceptableCredential.because(message)
}

//! CreateAcls (key 30). v1 adds prefixes, and v3 users as resources.

use std::collections::BTreeMap;

use zooka_access::{Entry, Operation, Pattern, PatternType, Permission, ResourceType};
use zooka_types::ApiError;
use zooka_wire::messages::create_acls_request::AclCreation;
use zooka_wire::messages::create_acls_response::AclCreationResult;
use zooka_wire::messages::{CreateAclsRequest, CreateAclsResponse};

use super::{Context, acls, code_and_message, invalid};
use crate::acls::edit;

pub(super) async fn handle(cx: Context, request: CreateAclsRequest) -> CreateAclsResponse {
    let mut errors: Vec<Option<ApiError>> = vec![None; request.creations.len()];
    match acls(&cx) {
        Err(error) => errors.fill(Some(error)),
        Ok(acls) => {
            let mut wanted = BTreeMap::<Pattern, Vec<(usize, Entry)>>::new();
            for (place, creation) in request.creations.iter().enumerate() {
                match read(creation) {
                    Ok((pattern, entry)) => wanted.entry(pattern).or_default().push((place, entry)),
                    Err(cause) => errors[place] = Some(invalid(cause)),
                }
            }
            let patterns = wanted.keys().cloned().collect();
            let outcomes = edit(acls, &cx.broker.zk, patterns, |pattern, entries| {
                entries.extend(wanted[pattern].iter().map(|(_, entry)| entry.clone()));
            });
            let outcomes = outcomes.await;
            for (entries, outcome) in wanted.values().zip(outcomes) {
                let error = outcome.err().map(ApiError::from);
                entries.iter().for_each(|(place, _)| errors[*place] = error.clone());
            }
            let count = errors.iter().filter(|error| error.is_none()).count();
            tracing::info!("{:?} has added {count} ACL(s)", cx.peer.principal.as_str());
        }
    }
    let results = errors.into_iter().map(code_and_message).map(|(code, message)| {
        AclCreationResult::default().with_error_code(code).with_error_message(message)
    });
    CreateAclsResponse::default().with_results(results.collect())
}

pub(super) fn refuse(request: CreateAclsRequest, code: i16) -> CreateAclsResponse {
    let result = AclCreationResult::default().with_error_code(code).with_error_message(None);
    CreateAclsResponse::default().with_results(vec![result; request.creations.len()])
}

fn read(creation: &AclCreation) -> Result<(Pattern, Entry), String> {
    let pattern = Pattern {
        resource_type: ResourceType::from_code(creation.resource_type)?,
        pattern_type: PatternType::from_code(creation.resource_pattern_type)?,
        name: creation.resource_name.as_str().into(),
    };
    let entry = Entry {
        principal: creation.principal.as_str().into(),
        host: creation.host.as_str().into(),
        operation: Operation::from_code(creation.operation)?,
        permission: Permission::from_code(creation.permission_type)?,
    };
    pattern.check().and(entry.check()).map(|()| (pattern, entry))
}

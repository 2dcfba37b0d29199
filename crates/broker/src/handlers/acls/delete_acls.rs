//! DeleteAcls (key 31). An ACL that several filters pick is reported under the first.

use std::collections::{BTreeMap, BTreeSet};

use zooka_access::{Entry, Filter, Pattern};
use zooka_types::ApiError;
use zooka_wire::convert::text;
use zooka_wire::messages::delete_acls_response::{DeleteAclsFilterResult, DeleteAclsMatchingAcl};
use zooka_wire::messages::{DeleteAclsRequest, DeleteAclsResponse};

use super::{Context, acls, code_and_message, filter};
use crate::acls::{Acls, edit};

pub(super) async fn handle(cx: Context, request: DeleteAclsRequest) -> DeleteAclsResponse {
    let (mut filters, mut results) = (Vec::new(), Vec::new());
    for (place, sent) in request.filters.iter().enumerate() {
        let codes = [
            sent.resource_type_filter,
            sent.pattern_type_filter,
            sent.operation,
            sent.permission_type,
        ];
        let texts = [&sent.resource_name_filter, &sent.principal_filter, &sent.host_filter];
        let read = acls(&cx).and(filter(codes, texts));
        let mut result = DeleteAclsFilterResult::default();
        (result.error_code, result.error_message) =
            code_and_message(read.map(|filter| filters.push((place, filter))).err());
        results.push(result);
    }
    if let Ok(acls) = acls(&cx) {
        delete(&cx, acls, &filters, &mut results).await;
    }
    DeleteAclsResponse::default().with_filter_results(results)
}

pub(super) fn refuse(request: DeleteAclsRequest, code: i16) -> DeleteAclsResponse {
    let result = DeleteAclsFilterResult::default().with_error_code(code).with_error_message(None);
    DeleteAclsResponse::default().with_filter_results(vec![result; request.filters.len()])
}

/// Each filter comes with its place among the results.
async fn delete(
    cx: &Context,
    acls: &Acls,
    filters: &[(usize, Filter)],
    results: &mut [DeleteAclsFilterResult],
) {
    let mut pickers = BTreeMap::<Pattern, Vec<&(usize, Filter)>>::new();
    let edition = acls.current();
    tokio::task::block_in_place(|| {
        for picker @ (_, filter) in filters {
            let known = edition.table.find(filter).into_iter();
            let known = known.filter(|(_, entries)| entries.iter().any(|each| filter.picks(each)));
            for pattern in known.map(|(pattern, _)| pattern).chain(filter.named_patterns()) {
                pickers.entry(pattern).or_default().push(picker);
            }
        }
    });
    let take = |pattern: &Pattern, entries: &mut BTreeSet<Entry>| {
        let mut taken = Vec::new();
        for (place, filter) in &pickers[pattern] {
            let picked = entries.extract_if(.., |entry| filter.picks(entry));
            taken.extend(picked.map(|entry| (*place, entry)));
        }
        taken
    };
    let outcomes = edit(acls, &cx.broker.zk, pickers.keys().cloned().collect(), take).await;
    for ((pattern, pickers), outcome) in pickers.iter().zip(outcomes) {
        match outcome {
            Ok(taken) => taken.into_iter().for_each(|(place, entry)| {
                results[place].matching_acls.push(to_wire(pattern, &entry));
            }),
            Err(error) => pickers.iter().for_each(|(place, _)| {
                let result = &mut results[*place];
                (result.error_code, result.error_message) =
                    code_and_message(Some(ApiError::from(error.clone())));
            }),
        }
    }
    let count: usize = results.iter().map(|result| result.matching_acls.len()).sum();
    tracing::info!("{:?} has removed {count} ACL(s)", cx.peer.principal.as_str());
}

fn to_wire(pattern: &Pattern, entry: &Entry) -> DeleteAclsMatchingAcl {
    DeleteAclsMatchingAcl::default()
        .with_error_message(None)
        .with_resource_type(pattern.resource_type.code())
        .with_resource_name(text(&pattern.name))
        .with_pattern_type(pattern.pattern_type.code())
        .with_principal(text(&entry.principal))
        .with_host(text(&entry.host))
        .with_operation(entry.operation.code())
        .with_permission_type(entry.permission.code())
}

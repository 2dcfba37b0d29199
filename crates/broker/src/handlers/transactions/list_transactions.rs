//! ListTransactions (key 66): the ids that this broker coordinates. v1 filters by age.

use std::collections::{BTreeSet, HashSet};

use zooka_transactions::{Answer, Listed, Request, State};
use zooka_types::{ErrorCode, Timestamp};
use zooka_wire::StrBytes;
use zooka_wire::convert::text;
use zooka_wire::messages::list_transactions_response::TransactionState;
use zooka_wire::messages::{ListTransactionsRequest, ListTransactionsResponse, TransactionalId};

use crate::handlers::{Context, Operation, Resource, Rights};
use crate::transactions::mismatch;

/// Kafka accepts these names, though it never lists a transaction under them.
const FLEETING_STATES: [&str; 2] = ["Dead", "PrepareEpochFence"];

pub(super) async fn handle(
    cx: Context,
    rights: Rights,
    request: ListTransactionsRequest,
) -> ListTransactionsResponse {
    cx.broker.introduced.wait().await;
    let mut listed = Vec::new();
    for reply in cx.broker.transactions.coordinator.call_all(&cx.broker, || Request::List).await {
        match reply {
            Ok(Answer::Listed(more)) => listed.extend(more),
            Ok(other) => mismatch(other),
            // The shard has just moved, and its ids are now another broker's to list.
            Err(ErrorCode::NotCoordinator) => {}
            Err(error) => return ListTransactionsResponse::default().with_error_code(error.code()),
        }
    }

    let states: BTreeSet<_> = request.state_filters.iter().map(StrBytes::as_str).collect();
    let producers: HashSet<_> = request.producer_id_filters.iter().map(|id| id.0).collect();
    let now = Timestamp::now();
    let passes = |each: &&Listed| {
        (states.is_empty() || states.contains(each.state.name()))
            && (producers.is_empty() || producers.contains(&each.producer.0))
            && (request.duration_filter < 0
                || now.0.saturating_sub(each.started_at.0) > request.duration_filter)
            && rights.allows(Operation::Describe, Resource::TransactionalId(&each.id))
    };
    let passed = listed.iter().filter(passes).map(|each| {
        TransactionState::default()
            .with_transactional_id(TransactionalId(text(&each.id)))
            .with_producer_id(each.producer.0.into())
            .with_transaction_state(StrBytes::from_static_str(each.state.name()))
    });
    let is_known =
        |name: &str| State::ALL.map(State::name).contains(&name) || FLEETING_STATES.contains(&name);
    let unknown = states.iter().filter(|name| !is_known(name)).map(|name| text(name));
    ListTransactionsResponse::default()
        .with_unknown_state_filters(unknown.collect())
        .with_transaction_states(passed.collect())
}

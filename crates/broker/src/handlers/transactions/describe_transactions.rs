//! DescribeTransactions (key 65).

use std::collections::HashSet;

use zooka_transactions::{Answer, Request, Transaction, transactional_id};
use zooka_types::{ErrorCode, by_topic};
use zooka_wire::StrBytes;
use zooka_wire::convert::topic_name;
use zooka_wire::messages::describe_transactions_response::{TopicData, TransactionState};
use zooka_wire::messages::{DescribeTransactionsRequest, DescribeTransactionsResponse};

use crate::handlers::{Context, Operation, Resource, Rights};
use crate::transactions::{ask, mismatch};

pub(super) async fn handle(
    cx: Context,
    rights: Rights,
    request: DescribeTransactionsRequest,
) -> DescribeTransactionsResponse {
    let (mut response, mut seen) = (DescribeTransactionsResponse::default(), HashSet::new());
    for id in request.transactional_ids {
        if seen.insert(id.clone()) {
            let refused =
                |error: ErrorCode| TransactionState::default().with_error_code(error.code());
            let state = describe(&cx, &rights, &id).await.map_or_else(refused, to_wire);
            response.transaction_states.push(state.with_transactional_id(id));
        }
    }
    response
}

async fn describe(cx: &Context, rights: &Rights, id: &str) -> Result<Transaction, ErrorCode> {
    rights.require(Operation::Describe, Resource::TransactionalId(id))?;
    match ask(&cx.broker, id, Request::Describe(transactional_id(id)?)).await? {
        Answer::Description(mut transaction) => {
            let is_visible =
                |topic: &str| rights.allows(Operation::Describe, Resource::Topic(topic));
            transaction.partitions.retain(|partition| is_visible(&partition.topic));
            Ok(transaction)
        }
        other => mismatch(other),
    }
}

fn to_wire(transaction: Transaction) -> TransactionState {
    let topics = by_topic(&transaction.partitions).into_iter();
    let topics = topics.map(|(topic, indexes)| {
        TopicData::default().with_topic(topic_name(topic)).with_partitions(indexes)
    });
    TransactionState::default()
        .with_transaction_state(StrBytes::from_static_str(transaction.state.name()))
        .with_transaction_timeout_ms(transaction.timeout_ms())
        .with_transaction_start_time_ms(transaction.started_at.0)
        .with_producer_id(transaction.writer.id.0.into())
        .with_producer_epoch(transaction.writer.epoch.0)
        .with_topics(topics.collect())
}

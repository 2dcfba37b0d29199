//! AddPartitionsToTxn (key 24). Clients send up to v3. Brokers send v4 and v5, which hold several
//! transactions and can ask only to verify.

use futures_util::{StreamExt, stream};
use zooka_transactions::Change;
use zooka_types::{ErrorCode, TopicName, TopicPartition};
use zooka_wire::messages::add_partitions_to_txn_request::AddPartitionsToTxnTransaction;
use zooka_wire::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use zooka_wire::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};

use super::{change, may_write, writer};
use crate::handlers::groups::existing;
use crate::handlers::{Context, Operation, Resource, Rights};
use crate::transactions::verify_here;

const TRANSACTIONS_AT_ONCE: usize = 256;

pub(super) async fn handle(
    cx: Context,
    rights: Rights,
    request: AddPartitionsToTxnRequest,
) -> AddPartitionsToTxnResponse {
    cx.broker.introduced.wait().await;
    let response = AddPartitionsToTxnResponse::default();
    if cx.version >= 4 {
        if let Err(error) = rights.require(Operation::ClusterAction, Resource::Cluster) {
            return response.with_error_code(error.code());
        }
        let results =
            stream::iter(request.transactions).map(|transaction| serve(&cx, &rights, transaction));
        return response
            .with_results_by_transaction(results.buffered(TRANSACTIONS_AT_ONCE).collect().await);
    }
    let only = AddPartitionsToTxnTransaction::default()
        .with_transactional_id(request.v3_and_below_transactional_id)
        .with_producer_id(request.v3_and_below_producer_id)
        .with_producer_epoch(request.v3_and_below_producer_epoch)
        .with_topics(request.v3_and_below_topics);
    response.with_results_by_topic_v3_and_below(serve(&cx, &rights, only).await.topic_results)
}

async fn serve(
    cx: &Context,
    rights: &Rights,
    transaction: AddPartitionsToTxnTransaction,
) -> AddPartitionsToTxnResult {
    let view = cx.broker.cluster.view();
    let mut named: Vec<Result<TopicPartition, ErrorCode>> = Vec::new();
    let is_broker = cx.version >= 4;
    let right = if is_broker { Ok(()) } else { may_write(rights, &transaction.transactional_id) };
    for topic in &transaction.topics {
        let right = right.and_then(|()| match topic.name.as_str() {
            _ if is_broker => Ok(()),
            TopicName::CONSUMER_OFFSETS | TopicName::TRANSACTION_STATE => {
                Err(ErrorCode::TopicAuthorizationFailed)
            }
            name => rights.require(Operation::Write, Resource::Topic(name)),
        });
        let indexes = topic.partitions.iter();
        named
            .extend(indexes.map(|index| right.and_then(|()| existing(&view, &topic.name, *index))));
    }

    let (id, count) = (&transaction.transactional_id, named.len());
    let writer = writer(transaction.producer_id, transaction.producer_epoch);
    let outcomes = match right.and(named.iter().cloned().collect()) {
        Err(_) => Ok(named
            .into_iter()
            .map(|each| each.and(Err(ErrorCode::OperationNotAttempted)))
            .collect()),
        Ok(partitions) if transaction.verify_only => {
            verify_here(&cx.broker, id, writer, partitions).await
        }
        Ok(partitions) => {
            change(cx, id, Change::Add { writer, partitions }).await.map(|_| vec![Ok(()); count])
        }
    };

    let mut outcomes = outcomes.unwrap_or_else(|error| vec![Err(error); count]).into_iter();
    let topics =
        transaction.topics.into_iter().filter(|topic| !topic.partitions.is_empty()).map(|topic| {
            let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(index, outcome)| {
                AddPartitionsToTxnPartitionResult::default()
                    .with_partition_index(*index)
                    .with_partition_error_code(ErrorCode::of(&outcome))
            });
            AddPartitionsToTxnTopicResult::default()
                .with_results_by_partition(partitions.collect())
                .with_name(topic.name)
        });
    AddPartitionsToTxnResult::default()
        .with_topic_results(topics.collect())
        .with_transactional_id(transaction.transactional_id)
}

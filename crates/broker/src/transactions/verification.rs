//! Before a producer's first write to a partition in a transaction, the leader asks the coordinator
//! whether the transaction includes it. Otherwise a late write would open a transaction that
//! nobody ends, and `read_committed` consumers would stop there for ever.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use zooka_config::keys;
use zooka_types::{Clearance, ErrorCode, TopicName, TopicPartition, Writer, by_topic};
use zooka_wire::convert::{text, topic_name};
use zooka_wire::messages::add_partitions_to_txn_request::{
    AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction,
};
use zooka_wire::messages::{AddPartitionsToTxnRequest, TransactionalId};
use zooka_wire::{ClientError, Connection};

use super::link::{Item, Outcomes, look_up};
use super::verify_here;
use crate::Broker;

/// After this long the producer is told to try again. Its connection reads nothing meanwhile.
const ANSWER_WAIT: Duration = Duration::from_secs(5);

/// Kafka before 3.6 cannot be asked.
const FIRST_VERIFYING_VERSION: i16 = 4;

/// The append must check the clearance, if there is one. `NotEnoughReplicas` stands for a
/// coordinator that could not say, since every producer retries after that code.
pub(crate) type Verdict = Result<Option<Clearance>, ErrorCode>;

pub(super) struct Question {
    id: Arc<str>,
    writer: Writer,
    partitions: Vec<TopicPartition>,
}

/// Judges a write to each of `targets`. `knows_abortable` says that the client understands
/// `TransactionAbortable`.
pub(crate) async fn verify(
    broker: &Arc<Broker>,
    id: &str,
    writer: Writer,
    targets: &[(&str, i32)],
    knows_abortable: bool,
) -> Vec<Verdict> {
    if !broker.config().get(keys::TRANSACTION_PARTITION_VERIFICATION_ENABLE) {
        return vec![Ok(None); targets.len()];
    }
    let (mut places, mut partitions) = (Vec::new(), Vec::new());
    let mut judge = |place, (topic, index)| {
        let partition = broker.partition(topic, index)?;
        // Taken before the coordinator is asked, so that no marker can slip in between.
        let (clearance, is_open) = partition
            .inspect(|replica| Ok(replica.clearance(writer)?))
            .map_err(|error| error.code)?;
        if !is_open {
            places.push(place);
            partitions.push(partition.id.clone());
        }
        Ok(Some(clearance))
    };
    let mut verdicts: Vec<Verdict> =
        targets.iter().enumerate().map(|(place, target)| judge(place, *target)).collect();
    if places.is_empty() {
        return verdicts;
    }
    let outcomes = timeout(ANSWER_WAIT, ask_coordinator(broker, id, writer, partitions)).await;
    let outcomes = outcomes.unwrap_or(Err(ErrorCode::NetworkException));
    let outcomes = outcomes.unwrap_or_else(|error| vec![Err(error); places.len()]);
    for (place, outcome) in places.into_iter().zip(outcomes) {
        let Err(error) = outcome else { continue };
        verdicts[place] = Err(match error {
            ErrorCode::ProducerFenced => ErrorCode::InvalidProducerEpoch,
            ErrorCode::TransactionAbortable if !knows_abortable => ErrorCode::InvalidTxnState,
            ErrorCode::ClusterAuthorizationFailed => ErrorCode::InvalidTxnState,
            ErrorCode::ConcurrentTransactions
            | ErrorCode::NetworkException
            | ErrorCode::OperationNotAttempted
            | ErrorCode::CoordinatorLoadInProgress
            | ErrorCode::CoordinatorNotAvailable
            | ErrorCode::NotCoordinator => ErrorCode::NotEnoughReplicas,
            other => other,
        });
    }
    verdicts
}

async fn ask_coordinator(
    broker: &Arc<Broker>,
    id: &str,
    writer: Writer,
    partitions: Vec<TopicPartition>,
) -> Result<Outcomes, ErrorCode> {
    let index = broker.transactions.coordinator.partition_for(broker, id).await;
    let leader = index.and_then(|index| {
        broker.cluster.view().partition(TopicName::TRANSACTION_STATE, index)?.leader
    });
    match leader.ok_or(ErrorCode::CoordinatorNotAvailable)? {
        leader if leader == broker.id => verify_here(broker, id, writer, partitions).await,
        leader => {
            let question =
                Question { id: zooka_transactions::transactional_id(id)?, writer, partitions };
            Ok(broker.transactions.questions.send(broker, leader, question).await)
        }
    }
}

impl Item for Question {
    type Key = Arc<str>;

    fn key(&self) -> Arc<str> {
        self.id.clone()
    }

    fn partition_count(&self) -> usize {
        self.partitions.len()
    }

    async fn send(
        connection: &mut Connection,
        items: &[Question],
    ) -> Result<Vec<Outcomes>, ClientError> {
        let for_all =
            |outcome| items.iter().map(|item| vec![outcome; item.partitions.len()]).collect();
        let version = connection.version::<AddPartitionsToTxnRequest>()?;
        if version < FIRST_VERIFYING_VERSION {
            return Ok(for_all(Ok(())));
        }
        let request = AddPartitionsToTxnRequest::default()
            .with_transactions(items.iter().map(Question::to_wire).collect());
        let response = connection.call(&request, version).await?;
        if let Err(error) = ErrorCode::check(response.error_code) {
            return Ok(for_all(Err(error)));
        }
        let mut codes = HashMap::new();
        for result in &response.results_by_transaction {
            for topic in &result.topic_results {
                let key = |index| (result.transactional_id.as_str(), topic.name.as_str(), index);
                codes.extend(
                    topic
                        .results_by_partition
                        .iter()
                        .map(|each| (key(each.partition_index), each.partition_error_code)),
                );
            }
        }
        Ok(items.iter().map(|item| look_up(&codes, &*item.id, &item.partitions)).collect())
    }
}

impl Question {
    fn to_wire(&self) -> AddPartitionsToTxnTransaction {
        let topics = by_topic(&self.partitions).into_iter().map(|(topic, indexes)| {
            AddPartitionsToTxnTopic::default().with_name(topic_name(topic)).with_partitions(indexes)
        });
        AddPartitionsToTxnTransaction::default()
            .with_transactional_id(TransactionalId(text(&self.id)))
            .with_producer_id(self.writer.id.0.into())
            .with_producer_epoch(self.writer.epoch.0)
            .with_verify_only(true)
            .with_topics(topics.collect())
    }
}

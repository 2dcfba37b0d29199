//! Transactions: the coordinator on the runtime, the markers that it sends, and a leader's check
//! that a write belongs to an open transaction.

mod link;
mod markers;
mod verification;

use std::sync::Arc;

use bytes::Bytes;
use zooka_config::{BrokerConfig, keys};
use zooka_records::Compression;
use zooka_transactions::{Answer, Change, Config, Request, Shard};
use zooka_types::{ErrorCode, TopicName, TopicPartition, Writer};

use self::link::Links;
pub(crate) use self::markers::write_marker;
pub(crate) use self::verification::{Verdict, verify};
use crate::Broker;
use crate::coordinator::{Coordinator, Errands, Runtime};
use crate::limits::Growth;

#[derive(Default)]
pub(crate) struct Transactions {
    pub coordinator: Runtime<Shard>,
    markers: Links<markers::Delivery>,
    questions: Links<verification::Question>,
}

pub(crate) fn settings(config: &BrokerConfig) -> Config {
    Config {
        max_timeout: config.get(keys::TRANSACTION_MAX_TIMEOUT_MS),
        timeout_check_interval: config
            .get(keys::TRANSACTION_ABORT_TIMED_OUT_TRANSACTION_CLEANUP_INTERVAL_MS),
        max_ids: config.get(keys::TRANSACTION_PARTITION_MAX_IDS).unsigned_abs() as usize,
        id_expiry: config.get(keys::TRANSACTIONAL_ID_EXPIRATION_MS),
        expiry_check_interval: config
            .get(keys::TRANSACTION_REMOVE_EXPIRED_TRANSACTION_CLEANUP_INTERVAL_MS),
    }
}

impl Coordinator for Shard {
    const TOPIC: &str = TopicName::TRANSACTION_STATE;
    const STARTS_ON_COMMITTED_LOG: bool = true;

    fn create(config: &BrokerConfig, _: u64) -> Shard {
        Shard::new(settings(config))
    }

    fn compression(_: &BrokerConfig) -> Compression {
        Compression::None
    }

    fn load_bytes(config: &BrokerConfig) -> i32 {
        config.get(keys::TRANSACTION_STATE_LOG_LOAD_BUFFER_SIZE)
    }

    fn growth(request: &Request) -> Option<Growth> {
        match request {
            Request::Change(_, Change::Init { .. }) => Some(Growth::Newcomer),
            Request::Change(_, Change::Add { .. }) => Some(Growth::Progress),
            _ => None,
        }
    }

    fn is_read(request: &Request) -> bool {
        matches!(request, Request::Describe(_) | Request::List)
    }

    fn encode_barrier_key() -> Bytes {
        // The empty string is not a valid transactional id.
        zooka_transactions::format::encode_key("")
    }

    fn start_errands(&mut self, errands: &mut Errands<Request>) {
        for markers in self.take_markers() {
            errands.start(|broker, epochs| async move {
                markers::deliver(&broker, &markers, &epochs).await;
                Request::MarkersWritten(markers.id)
            });
        }
    }
}

/// Takes a request to the shard on this broker that holds `id`.
pub(crate) async fn ask(
    broker: &Arc<Broker>,
    id: &str,
    request: Request,
) -> Result<Answer, ErrorCode> {
    broker.introduced.wait().await;
    broker.transactions.coordinator.call(broker, id, request).await
}

pub(crate) fn mismatch(answer: Answer) -> ! {
    unreachable!("each request has its own kind of answer, and this one got {answer:?}")
}

/// The outcome for each partition, as AddPartitionsToTxn gives it when it only verifies.
pub(crate) async fn verify_here(
    broker: &Arc<Broker>,
    id: &str,
    writer: Writer,
    partitions: Vec<TopicPartition>,
) -> Result<Vec<Result<(), ErrorCode>>, ErrorCode> {
    let request =
        Request::Verify { id: zooka_transactions::transactional_id(id)?, writer, partitions };
    match ask(broker, id, request).await? {
        Answer::Included(included) => Ok(included
            .into_iter()
            .map(|is| is.then_some(()).ok_or(ErrorCode::TransactionAbortable))
            .collect()),
        other => mismatch(other),
    }
}

//! The idempotent batches that one connection had rejected with a retriable error.
//!
//! The batches in flight behind such a batch find a sequence gap. On
//! OUT_OF_ORDER_SEQUENCE_NUMBER librdkafka bumps its epoch and sends every unacknowledged batch
//! again, which stores the appended ones twice. So they get the first batch's error instead.

use std::collections::HashMap;

use zooka_records::{BatchHeader, Producer};
use zooka_replication::Replica;
use zooka_types::{ApiError, ErrorCode, ProducerId, TopicName};

use crate::replicas::Partition;

/// An idempotent producer has at most five batches in flight to a partition.
const MAX_FOLLOWING_BATCHES: u8 = 4;
const MAX_ENTRIES: usize = 10_000;

struct Rejection {
    batch: Producer,
    code: ErrorCode,
    remaining_batch_count: u8,
}

#[derive(Default)]
pub(super) struct RejectedBatches(HashMap<(TopicName, i32, ProducerId), Rejection>);

impl Rejection {
    fn precedes(&self, batch: Producer) -> bool {
        self.batch.epoch == batch.epoch
            && self.batch.base_sequence < batch.base_sequence
            && self.remaining_batch_count > 0
    }
}

impl RejectedBatches {
    /// Rejects a batch that would overtake a rejected one. The log cannot see that gap if it has no
    /// state for the producer and that state may have expired.
    pub fn check_order(&self, partition: &Partition, batch: Producer) -> Result<(), ErrorCode> {
        let key = (partition.id.topic.clone(), partition.id.index, batch.id);
        let is_unknown = |replica: &mut Replica| Ok(replica.log.producer(batch.id).is_none());
        if self.0.get(&key).is_some_and(|earlier| earlier.precedes(batch))
            && partition.inspect(is_unknown) == Ok(true)
        {
            return Err(ErrorCode::OutOfOrderSequenceNumber);
        }
        Ok(())
    }

    /// Records that `records` were rejected with `error`, and returns the error to respond with.
    pub fn resolve_error(
        &mut self,
        topic: &str,
        partition_index: i32,
        records: &[u8],
        error: ApiError,
    ) -> ApiError {
        let header = BatchHeader::parse(records).ok().flatten();
        let (Some(batch), Ok(topic)) = (header.and_then(|it| it.producer), TopicName::new(topic))
        else {
            return error;
        };
        let key = (topic, partition_index, batch.id);
        if is_retriable(error.code) {
            if self.0.len() >= MAX_ENTRIES {
                self.0.clear();
            }
            let remaining_batch_count = MAX_FOLLOWING_BATCHES;
            self.0.insert(key, Rejection { batch, code: error.code, remaining_batch_count });
        } else if is_sequence_gap(error.code)
            && let Some(earlier) = self.0.get_mut(&key)
            && earlier.precedes(batch)
        {
            earlier.remaining_batch_count -= 1;
            return earlier.code.because(format_args!(
                "the batch with base sequence {} was rejected; retry from that batch",
                earlier.batch.base_sequence
            ));
        }
        error
    }
}

/// Makes `error` retriable if it rejects the first batch of a producer that the log does not know.
///
/// That batch has overtaken an earlier one, or it continues the sequence of a deleted topic of the
/// same name. Clients retry in sequence order, so the log accepts the retry if no earlier batch
/// precedes it. Both sequence errors can be fatal to librdkafka: OUT_OF_ORDER_SEQUENCE_NUMBER for
/// its oldest batch, and UNKNOWN_PRODUCER_ID for one that it has already retried.
#[cold]
pub(super) fn defer_first_batch(
    partition: &Partition,
    batch: Option<Producer>,
    error: ApiError,
) -> ApiError {
    let Some(batch) = batch.filter(|_| error.code == ErrorCode::OutOfOrderSequenceNumber) else {
        return error;
    };
    if partition.inspect(|replica| Ok(replica.log.allow_first_batch(batch))) != Ok(true) {
        return error;
    }
    ErrorCode::NotEnoughReplicas.because(format_args!(
        "the first batch of producer {} in this partition has sequence number {}, not 0; retry \
         from the oldest unacknowledged batch",
        batch.id, batch.base_sequence
    ))
}

fn is_sequence_gap(code: ErrorCode) -> bool {
    matches!(code, ErrorCode::OutOfOrderSequenceNumber | ErrorCode::UnknownProducerId)
}

fn is_retriable(code: ErrorCode) -> bool {
    matches!(
        code,
        ErrorCode::NotEnoughReplicas
            | ErrorCode::NotLeaderOrFollower
            | ErrorCode::UnknownTopicOrPartition
            | ErrorCode::KafkaStorageError
    )
}

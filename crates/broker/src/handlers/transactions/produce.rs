//! What a Produce request with a transactional id goes through before its batches are appended.

use std::sync::Arc;

use zooka_records::{BatchHeader, Producer};
use zooka_types::{ApiError, Clearance, ErrorCode, Writer};
use zooka_wire::produce::Produce;

use crate::Broker;
use crate::handlers::{Operation, Resource, Rights};
use crate::transactions::{Verdict, verify};

/// The first version of Produce whose clients know `TransactionAbortable`.
const ABORTABLE_VERSION: i16 = 11;

/// One connection's transactional writes.
#[derive(Default)]
pub(crate) struct Admission {
    /// Why the present request is refused as a whole.
    pub refusal: Option<ErrorCode>,
    /// For the present request's transactional batches, by their place in it.
    verdicts: Vec<(usize, Verdict)>,
}

impl Admission {
    pub async fn examine(
        &mut self,
        broker: &Arc<Broker>,
        rights: &Rights,
        request: &Produce,
        version: i16,
        body: &[u8],
    ) {
        let id = request.transactional_id.as_deref().unwrap_or_default();
        let (mut places, mut targets, mut senders) = (Vec::new(), Vec::new(), Vec::new());
        let mut right = None;
        for (place, partition) in request.partitions.iter().enumerate() {
            // The append refuses a batch that is not well formed.
            let header = BatchHeader::parse(&body[partition.records.clone().unwrap_or_default()]);
            if let Some(sender) = header
                .ok()
                .flatten()
                .filter(BatchHeader::is_transactional)
                .and_then(|header| header.producer)
            {
                let require = || rights.require(Operation::Write, Resource::TransactionalId(id));
                let topic = request.topic(partition);
                // The coordinator is not asked about a batch that will be refused anyway.
                if right.get_or_insert_with(require).is_ok()
                    && rights.allows(Operation::Write, Resource::Topic(topic))
                {
                    places.push(place);
                    targets.push((topic, partition.index));
                    senders.push(sender);
                }
            }
        }
        self.refusal = right.and_then(Result::err);
        let mut verdicts = vec![Err(ErrorCode::InvalidProducerIdMapping); places.len()];
        if let Some(&Producer { id: producer, epoch, .. }) = senders.first()
            && senders.iter().all(|sender| (sender.id, sender.epoch) == (producer, epoch))
        {
            verdicts = verify(
                broker,
                id,
                Writer { id: producer, epoch },
                &targets,
                version >= ABORTABLE_VERSION,
            )
            .await;
        }
        self.verdicts = places.into_iter().zip(verdicts).collect();
    }

    /// For the transactional batch at `place` of the request that was examined last.
    pub fn verdict(&self, place: usize) -> Result<Option<Clearance>, ApiError> {
        let found = self.verdicts.binary_search_by_key(&place, |(place, _)| *place);
        let found = found.map_err(|_| {
            ErrorCode::InvalidRecord.because("a transactional batch needs a producer id")
        })?;
        self.verdicts[found].1.map_err(|code| match code {
            ErrorCode::InvalidTxnState | ErrorCode::TransactionAbortable => {
                code.because("the producer's transaction does not include this partition")
            }
            ErrorCode::NotEnoughReplicas => code.because(
                "the coordinator cannot say yet whether the transaction includes this partition",
            ),
            code => code.into(),
        })
    }
}

//! One round of fetches, and the records in their answers.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::time::Duration;

use zooka_records::{BatchError, batches};
use zooka_types::{ErrorCode, Offset, ProducerId, TopicPartition};
use zooka_wire::convert::topic_name;
use zooka_wire::messages::FetchRequest;
use zooka_wire::messages::fetch_request::{FetchPartition, FetchTopic};
use zooka_wire::messages::fetch_response::PartitionData;

use super::{Consumed, Consumer};
use crate::client::millis;
use crate::error::{check, check_at_leader};
use crate::metadata::name_from_wire;
use crate::{Error, Result};

const PARTITION_BYTES: i32 = 1 << 20;
const RESPONSE_BYTES: i32 = 50 << 20;

/// The last version that names topics.
const VERSION: i16 = 12;

impl Consumer {
    pub(super) async fn fetch(
        &mut self,
        sink: &mut impl FnMut(Consumed) -> ControlFlow<()>,
    ) -> Result<()> {
        let (requests, mut outcome) =
            self.client.cluster.by_leader(self.positions.iter().map(|(partition, offset)| {
                let wanted = FetchPartition::default()
                    .with_partition(partition.index)
                    .with_fetch_offset(offset.0);
                (partition, wanted.with_partition_max_bytes(PARTITION_BYTES))
            }));
        // A round ends with its last answer, so an idle leader must not hold up a busy one.
        let wait = Duration::from_millis(match (requests.len(), self.had_records) {
            (1, _) => 500,
            (2.., true) => 0,
            _ => 100,
        });
        if requests.is_empty() {
            tokio::time::sleep(wait).await;
        }
        let mut sent = Vec::new();
        for (leader, topics) in requests {
            let topics = topics.into_iter().map(|(name, partitions)| {
                FetchTopic::default().with_topic(topic_name(&name)).with_partitions(partitions)
            });
            let request = FetchRequest::default()
                .with_max_wait_ms(millis(wait))
                .with_min_bytes(1)
                .with_max_bytes(RESPONSE_BYTES)
                .with_isolation_level(self.settings.read_committed.into())
                .with_topics(topics.collect());
            match self.client.send(&leader, &request, VERSION).await {
                Ok(pending) => sent.push(pending),
                Err(error) => outcome = Err(error),
            }
        }
        self.had_records = false;
        for pending in sent {
            let response = self.client.receive::<FetchRequest>(pending, wait).await?;
            check(response.error_code, None, "a fetch")?;
            for topic in response.responses {
                let name = name_from_wire(&topic.topic)?;
                for data in topic.partitions {
                    let partition = name.partition(data.partition_index);
                    let Some(position) = self.positions.get_mut(&partition) else { continue };
                    match check_at_leader(data.error_code, None, &partition) {
                        Ok(()) => {
                            let before = *position;
                            let flow =
                                deliver(&partition, data, position, sink).map_err(|error| {
                                    Error::Unreadable(format!(
                                        "{partition} at offset {position}: {error}"
                                    ))
                                })?;
                            self.had_records |= *position > before;
                            if flow.is_break() {
                                return Ok(());
                            }
                        }
                        Err(error) if error.code() == Some(ErrorCode::OffsetOutOfRange) => {
                            self.positions.remove(&partition);
                            self.unplaced.push(partition);
                        }
                        Err(error) => outcome = Err(error),
                    }
                }
            }
        }
        outcome
    }
}

/// Passes over markers, aborted transactions and what lies before `position`.
fn deliver(
    partition: &TopicPartition,
    data: PartitionData,
    position: &mut Offset,
    sink: &mut impl FnMut(Consumed) -> ControlFlow<()>,
) -> std::result::Result<ControlFlow<()>, BatchError> {
    let mut aborted = data.aborted_transactions.unwrap_or_default();
    aborted.sort_by_key(|transaction| transaction.first_offset);
    let mut aborted = aborted.into_iter().peekable();
    let mut aborting = HashSet::new();
    let mut scratch = Vec::new();
    for batch in batches(&data.records.unwrap_or_default()) {
        let batch = batch?;
        batch.verify()?;
        let header = &batch.header;
        while let Some(begun) = aborted.next_if(|next| next.first_offset <= header.last_offset().0)
        {
            aborting.insert(ProducerId(begun.producer_id.0));
        }
        let producer = header
            .producer
            .as_ref()
            .filter(|_| header.is_transactional())
            .map(|producer| producer.id);
        if header.is_control() {
            aborting.retain(|id| Some(*id) != producer);
        } else if !producer.is_some_and(|id| aborting.contains(&id)) {
            for record in batch.records(&mut scratch)? {
                let record = record?;
                if record.offset >= *position {
                    *position = record.offset.next();
                    if sink(Consumed {
                        partition,
                        record,
                        log_append_time: header.is_log_append_time(),
                    })
                    .is_break()
                    {
                        return Ok(ControlFlow::Break(()));
                    }
                }
            }
        }
        *position = header.next_offset().max(*position);
    }
    Ok(ControlFlow::Continue(()))
}

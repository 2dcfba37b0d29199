//! A batching producer for one topic. With `acks=all` it is idempotent: a retry writes no duplicate.

use std::collections::{BTreeMap, VecDeque};
use std::slice;
use std::time::{Duration, Instant};

use bytes::Bytes;
use zooka_records::{BatchBuilder, Compression};
use zooka_types::{ErrorCode, ProducerEpoch, ProducerId, Timestamp, TopicName, TopicPartition};
use zooka_wire::convert::topic_name;
use zooka_wire::messages::produce_request::{PartitionProduceData, TopicProduceData};
use zooka_wire::messages::{InitProducerIdRequest, ProduceRequest};

use crate::error::{check, check_at_leader};
use crate::partitioner::partition_for;
use crate::{Client, Result, Target};

/// How soon added partitions are used.
const METADATA_AGE: Duration = Duration::from_secs(30);

/// The discriminant is the wire's value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Acks {
    None = 0,
    Leader = 1,
    All = -1,
}

#[derive(Debug, Clone)]
pub struct ProducerSettings {
    pub acks: Acks,
    /// Takes effect with `Acks::All`.
    pub idempotent: bool,
    pub compression: Compression,
    /// Before compression. A larger record has a batch to itself.
    pub batch_bytes: usize,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct NewRecord<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Vec<(&'a [u8], Option<&'a [u8]>)>,
}

#[derive(Default)]
struct Queue {
    open: Option<BatchBuilder>,
    sealed: VecDeque<Bytes>,
    next_sequence: i32,
}

impl Queue {
    fn seal(&mut self) {
        self.sealed.extend(self.open.take().map(|batch| Bytes::from(batch.finish())));
    }
}

/// After an error, drop it.
pub struct Producer {
    client: Client,
    settings: ProducerSettings,
    topic: TopicName,
    identity: Option<(ProducerId, ProducerEpoch)>,
    queues: BTreeMap<TopicPartition, Queue>,
    partition_count: i32,
    refreshed: Instant,
    /// Records with no key fill one partition's batch, then the next one's.
    keyless_bytes: usize,
}

impl Producer {
    /// The broker creates a missing topic, if it is set to.
    pub async fn open(
        mut client: Client,
        topic: TopicName,
        settings: ProducerSettings,
    ) -> Result<Producer> {
        let partition_count = client.retrying(async |client| refresh(client, &topic).await).await?;
        let mut identity = None;
        if settings.idempotent && settings.acks == Acks::All {
            let request = InitProducerIdRequest::default()
                .with_transactional_id(None)
                .with_transaction_timeout_ms(i32::MAX);
            let granted = client.retrying(async |client| {
                let response = client.call(Target::Any, &request, 4).await?;
                check(response.error_code, None, "a producer id")?;
                Ok((ProducerId(response.producer_id.0), ProducerEpoch(response.producer_epoch)))
            });
            identity = Some(granted.await?);
        }
        let keyless_bytes = usize::from(rand::random::<u16>()) * settings.batch_bytes;
        let (queues, refreshed) = (BTreeMap::new(), Instant::now());
        Ok(Producer {
            client,
            settings,
            topic,
            identity,
            queues,
            partition_count,
            refreshed,
            keyless_bytes,
        })
    }

    /// Holds the record in memory until `flush`.
    pub fn push(&mut self, record: &NewRecord) {
        let size = record.key.map_or(0, <[u8]>::len) + record.value.map_or(0, <[u8]>::len);
        let index = match record.key {
            Some(key) => partition_for(key, self.partition_count),
            None => {
                let turn = self.keyless_bytes / self.settings.batch_bytes.max(1);
                self.keyless_bytes = self.keyless_bytes.wrapping_add(size);
                (turn % self.partition_count as usize) as i32
            }
        };
        let queue = self.queues.entry(self.topic.partition(index)).or_default();
        if queue.open.as_ref().is_some_and(|batch| batch.size() + size > self.settings.batch_bytes)
        {
            queue.seal();
        }
        let base_sequence = queue.next_sequence;
        let batch = queue.open.get_or_insert_with(|| {
            let batch = BatchBuilder::new(self.settings.compression);
            match self.identity {
                Some((id, epoch)) => {
                    batch.producer(zooka_records::Producer { id, epoch, base_sequence })
                }
                None => batch,
            }
        });
        batch.push_with_headers(Timestamp::now(), record.key, record.value, &record.headers);
        queue.next_sequence = base_sequence.checked_add(1).unwrap_or(0);
    }

    /// Returns once every record is acknowledged.
    pub async fn flush(&mut self) -> Result<()> {
        self.queues.values_mut().for_each(Queue::seal);
        let mut failing_since = None;
        while self.queues.values().any(|queue| !queue.sealed.is_empty()) {
            match self.send_first_batches().await {
                Ok(()) => failing_since = None,
                Err(error) => self.client.back_off(error, &mut failing_since).await?,
            }
        }
        Ok(())
    }

    /// One batch of a partition is in flight at a time, so that a retry cannot reorder records.
    async fn send_first_batches(&mut self) -> Result<()> {
        if self.client.stale || self.refreshed.elapsed() > METADATA_AGE {
            self.partition_count = refresh(&mut self.client, &self.topic).await?;
            self.refreshed = Instant::now();
        }
        let first = self.queues.iter().filter_map(|(partition, queue)| {
            let data = PartitionProduceData::default().with_index(partition.index);
            Some((partition, data.with_records(Some(queue.sealed.front()?.clone()))))
        });
        let (requests, mut outcome) = self.client.cluster.by_leader(first);
        let mut sent = Vec::new();
        for (leader, topics) in requests {
            let batches: Vec<_> = topics.into_values().flatten().collect();
            let indexes: Vec<_> = batches.iter().map(|batch| batch.index).collect();
            let data = TopicProduceData::default()
                .with_name(topic_name(&self.topic))
                .with_partition_data(batches);
            let request = ProduceRequest::default()
                .with_acks(self.settings.acks as i16)
                .with_timeout_ms(self.client.timeout_ms())
                .with_topic_data(vec![data]);
            match self.client.send(&leader, &request, 11).await {
                Ok(pending) if self.settings.acks == Acks::None => {
                    self.client.expect_no_response(pending);
                    indexes.into_iter().for_each(|index| self.done(index));
                }
                Ok(pending) => sent.push(pending),
                Err(error) => outcome = Err(error),
            }
        }
        for pending in sent {
            let response = self.client.receive::<ProduceRequest>(pending, Duration::ZERO).await?;
            for result in response.responses.iter().flat_map(|topic| &topic.partition_responses) {
                let partition = self.topic.partition(result.index);
                match check_at_leader(result.error_code, result.error_message.as_ref(), partition) {
                    Err(error) if error.may_pass() => outcome = Err(error),
                    Err(error) if error.code() != Some(ErrorCode::DuplicateSequenceNumber) => {
                        return Err(error);
                    }
                    _ => self.done(result.index),
                }
            }
        }
        outcome
    }

    fn done(&mut self, index: i32) {
        if let Some(queue) = self.queues.get_mut(&self.topic.partition(index)) {
            queue.sealed.pop_front();
        }
    }
}

/// The topic's partition count, which is above zero.
async fn refresh(client: &mut Client, topic: &TopicName) -> Result<i32> {
    // A KRaft broker calls a topic unknown while it creates it.
    for _ in 0..10 {
        client.fetch_metadata(Some(slice::from_ref(topic)), true).await?;
        match client.cluster.partition_count(topic) {
            0 => tokio::time::sleep(Duration::from_millis(200)).await,
            count => return Ok(count),
        }
    }
    let cause = format!("topic {topic} does not exist; create it with `zooka topics --create`");
    Err(ErrorCode::UnknownTopicOrPartition.because(cause).into())
}

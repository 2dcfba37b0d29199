//! Transactions as coordinators and partitions see them, and the abort of one that hangs.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use zooka_types::{
    BrokerId, ErrorCode, Offset, ProducerEpoch, ProducerId, Timestamp, TopicPartition, Writer,
};
use zooka_wire::convert::{text, topic_name};
use zooka_wire::messages::describe_producers_request::TopicRequest;
use zooka_wire::messages::write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
use zooka_wire::messages::{
    DescribeProducersRequest, DescribeTransactionsRequest, FindCoordinatorRequest,
    ListTransactionsRequest, TransactionalId, WriteTxnMarkersRequest,
};

use crate::error::{check, check_at_leader};
use crate::metadata::{address, by_topic, name_from_wire};
use crate::{Client, Error, Result, Target};

const TRANSACTION_COORDINATOR: i8 = 1;

#[derive(Debug, Clone)]
pub struct TransactionListing {
    pub id: String,
    pub coordinator: BrokerId,
    pub producer: ProducerId,
    pub state: String,
}

#[derive(Debug, Clone)]
pub struct Transaction {
    pub coordinator: BrokerId,
    pub writer: Writer,
    pub state: String,
    pub timeout_ms: i32,
    pub started_at: Option<Timestamp>,
    pub partitions: BTreeSet<TopicPartition>,
}

/// What a partition remembers of a producer.
#[derive(Debug, Clone)]
pub struct ActiveProducer {
    pub partition: TopicPartition,
    pub writer: Writer,
    /// -1 before the first marker.
    pub coordinator_epoch: i32,
    pub last_sequence: i32,
    pub last_timestamp: Timestamp,
    pub transaction_start: Option<Offset>,
}

impl Client {
    /// The transactional ids of every running broker, sorted.
    pub async fn transactions(
        &mut self,
        older_than_ms: Option<i64>,
    ) -> Result<Vec<TransactionListing>> {
        let request = ListTransactionsRequest::default()
            .with_duration_filter(older_than_ms.unwrap_or(-1).max(-1));
        let mut listings = Vec::new();
        for coordinator in self.brokers().await? {
            let listed = self.retrying(async |client| {
                let response = client.call(Target::Broker(coordinator), &request, 1).await?;
                check(
                    response.error_code,
                    None,
                    format_args!("the transactions of broker {coordinator}"),
                )?;
                Ok(response.transaction_states)
            });
            listings.extend(listed.await?.into_iter().map(|each| TransactionListing {
                id: each.transactional_id.to_string(),
                coordinator,
                producer: ProducerId(each.producer_id.0),
                state: each.transaction_state.to_string(),
            }));
        }
        listings.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(listings)
    }

    /// `None` if the coordinator does not know the id.
    pub async fn describe_transaction(&mut self, id: &str) -> Result<Option<Transaction>> {
        let subject = format!("transactional id {id:?}");
        let find = FindCoordinatorRequest::default()
            .with_key(text(id))
            .with_key_type(TRANSACTION_COORDINATOR);
        let describe = DescribeTransactionsRequest::default()
            .with_transactional_ids(vec![TransactionalId(text(id))]);
        self.retrying(async |client| {
            let coordinator = client.call(Target::Any, &find, 3).await?;
            check(coordinator.error_code, coordinator.error_message.as_ref(), &subject)?;
            let address = address(&coordinator.host, coordinator.port)?;
            let found = client.call_at(&address, &describe, 0).await?.transaction_states.pop();
            let found = found
                .ok_or_else(|| Error::Unreadable(format!("{subject}: the broker left it out")))?;
            if found.error_code == ErrorCode::TransactionalIdNotFound.code() {
                return Ok(None);
            }
            check(found.error_code, None, &subject)?;
            let mut partitions = BTreeSet::new();
            for topic in &found.topics {
                let name = name_from_wire(&topic.topic)?;
                partitions.extend(topic.partitions.iter().map(|index| name.partition(*index)));
            }
            Ok(Some(Transaction {
                coordinator: BrokerId(coordinator.node_id.0),
                writer: Writer {
                    id: ProducerId(found.producer_id.0),
                    epoch: ProducerEpoch(found.producer_epoch),
                },
                state: found.transaction_state.to_string(),
                timeout_ms: found.transaction_timeout_ms,
                started_at: Some(Timestamp(found.transaction_start_time_ms)).filter(|at| at.0 >= 0),
                partitions,
            }))
        })
        .await
    }

    /// As the replicas on `broker` know them, or else the leaders. Sorted by partition and id.
    pub async fn producers(
        &mut self,
        partitions: &[TopicPartition],
        broker: Option<BrokerId>,
    ) -> Result<Vec<ActiveProducer>> {
        self.retrying(async |client| {
            client.find_existing(partitions).await?;
            let indexes = partitions.iter().map(|partition| (partition, partition.index));
            let requests = match broker {
                Some(id) => {
                    BTreeMap::from([(client.locate(Target::Broker(id)).await?, by_topic(indexes))])
                }
                None => {
                    let (requests, all_led) = client.cluster.by_leader(indexes);
                    all_led.map(|()| requests)?
                }
            };
            let mut producers = Vec::new();
            for (address, topics) in requests {
                let topics = topics.into_iter().map(|(name, indexes)| {
                    TopicRequest::default()
                        .with_name(topic_name(&name))
                        .with_partition_indexes(indexes)
                });
                let request = DescribeProducersRequest::default().with_topics(topics.collect());
                for topic in client.call_at(&address, &request, 0).await?.topics {
                    let name = name_from_wire(&topic.name)?;
                    for result in topic.partitions {
                        let partition = name.partition(result.partition_index);
                        if let Some(id) = broker
                            .filter(|_| result.error_code == ErrorCode::NotLeaderOrFollower.code())
                        {
                            let cause = format!(
                                "broker {id} holds no replica of {partition}; name one that does"
                            );
                            return Err(ErrorCode::InvalidRequest.because(cause).into());
                        }
                        check_at_leader(
                            result.error_code,
                            result.error_message.as_ref(),
                            &partition,
                        )?;
                        producers.extend(result.active_producers.iter().map(|each| {
                            ActiveProducer {
                                partition: partition.clone(),
                                writer: Writer {
                                    id: ProducerId(each.producer_id.0),
                                    epoch: ProducerEpoch(each.producer_epoch as i16),
                                },
                                coordinator_epoch: each.coordinator_epoch,
                                last_sequence: each.last_sequence,
                                last_timestamp: Timestamp(each.last_timestamp),
                                transaction_start: Offset::from_wire(each.current_txn_start_offset),
                            }
                        }));
                    }
                }
            }
            producers.sort_by(|a, b| (&a.partition, a.writer.id).cmp(&(&b.partition, b.writer.id)));
            Ok(producers)
        })
        .await
    }

    /// Those of `producers` whose open transaction has been silent for longer than `silence`, and
    /// that no coordinator will end.
    pub async fn hanging(
        &mut self,
        mut producers: Vec<ActiveProducer>,
        silence: Duration,
    ) -> Result<Vec<ActiveProducer>> {
        let now = Timestamp::now();
        producers
            .retain(|each| each.transaction_start.is_some() && now - each.last_timestamp > silence);
        if producers.is_empty() {
            return Ok(producers);
        }
        let suspects: BTreeSet<_> = producers.iter().map(|each| each.writer.id).collect();
        let mut covered = BTreeMap::new();
        for listing in self.transactions(None).await? {
            if suspects.contains(&listing.producer)
                && let Some(transaction) = self.describe_transaction(&listing.id).await?
            {
                covered.insert(listing.producer, transaction.partitions);
            }
        }
        producers.retain(|each| {
            covered
                .get(&each.writer.id)
                .is_none_or(|partitions| !partitions.contains(&each.partition))
        });
        Ok(producers)
    }

    /// Writes an abort marker to one partition, behind the coordinator's back.
    pub async fn abort_transaction(
        &mut self,
        partition: &TopicPartition,
        writer: Writer,
        coordinator_epoch: i32,
    ) -> Result<()> {
        let topic = WritableTxnMarkerTopic::default()
            .with_name(topic_name(&partition.topic))
            .with_partition_indexes(vec![partition.index]);
        let marker = WritableTxnMarker::default()
            .with_producer_id(writer.id.0.into())
            .with_producer_epoch(writer.epoch.0)
            .with_coordinator_epoch(coordinator_epoch.max(0))
            .with_topics(vec![topic]);
        let request = WriteTxnMarkersRequest::default().with_markers(vec![marker]);
        self.retrying(async |client| {
            client.find_existing(std::slice::from_ref(partition)).await?;
            let leader = client.cluster.leader(partition)?.clone();
            let markers = client.call_at(&leader, &request, 1).await?.markers;
            let result = markers
                .iter()
                .flat_map(|marker| &marker.topics)
                .flat_map(|topic| &topic.partitions)
                .next();
            let result = result
                .ok_or_else(|| Error::Unreadable(format!("{partition}: the broker left it out")))?;
            check_at_leader(result.error_code, None, partition)
        })
        .await
    }

    async fn find_existing(&mut self, partitions: &[TopicPartition]) -> Result<()> {
        self.find_leaders(partitions).await?;
        match partitions.iter().find(|partition| self.cluster.partition(partition).is_none()) {
            Some(absent) => Err(ErrorCode::UnknownTopicOrPartition
                .because(format_args!("there is no partition {absent}"))
                .into()),
            None => Ok(()),
        }
    }
}

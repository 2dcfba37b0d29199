//! Markers: a coordinator's delivery of them, and a leader's write of one.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};
use zooka_config::keys;
use zooka_records::{Marker, ProduceRules, check_internal, marker_batch};
use zooka_replication::Acks;
use zooka_transactions::Markers;
use zooka_types::{BrokerId, ErrorCode, LeaderEpoch, ProducerId, TopicPartition, Writer, by_topic};
use zooka_wire::convert::topic_name;
use zooka_wire::messages::WriteTxnMarkersRequest;
use zooka_wire::messages::write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
use zooka_wire::{ClientError, Connection};
use zooka_znodes::{Topic, paths};

use super::link::{Item, Outcomes, look_up};
use crate::Broker;
use crate::broker::now;
use crate::replicas::Commit;

/// The pause between tries doubles from the first to the last. News of the cluster cuts it short.
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LAST_PAUSE: Duration = Duration::from_millis(500);

/// How often the log says that a transaction is held up.
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(60);

const ZOOKEEPER_WAIT: Duration = Duration::from_secs(1);

/// One transaction's markers for one broker.
pub(super) struct Delivery {
    writer: Writer,
    marker: Marker,
    partitions: Vec<TopicPartition>,
}

/// Appends at once. The future is the marker's commit, as for a write with `acks=all`.
pub(crate) fn write_marker(
    broker: &Broker,
    (topic, index): (&str, i32),
    writer: Writer,
    marker: Marker,
) -> impl Future<Output = Result<(), ErrorCode>> + use<> {
    let append = || {
        let (partition, now) =
            (broker.replicas.get(topic, index).ok_or(ErrorCode::UnknownTopicOrPartition)?, now());
        // No limit of a topic's may keep its transactions from ending.
        let rules = ProduceRules {
            log_append_time: partition.settings().produce.log_append_time,
            ..ProduceRules::default()
        };
        let mut bytes = marker_batch(writer.id, writer.epoch, marker, now.wall);
        let batch = check_internal(&mut bytes, &rules, now.wall).map_err(|refusal| refusal.code)?;
        let stored =
            partition.append(batch, Acks::All, None, broker.membership.lease_holds(now.time), now);
        stored.map(|stored| stored.commit).map_err(|error| error.code)
    };
    let commit = append().unwrap_or_else(|error| Commit::Settled(Err(error)));
    let deadline = Instant::now() + broker.config().get(keys::REQUEST_TIMEOUT_MS);
    async move { timeout_at(deadline, commit).await.unwrap_or(Err(ErrorCode::RequestTimedOut)) }
}

/// Returns once each partition has its marker or no longer exists. It is cancelled when the
/// coordinator moves, and until then `epochs` holds the coordinator's epoch.
pub(super) async fn deliver(
    broker: &Arc<Broker>,
    markers: &Markers,
    epochs: &watch::Receiver<LeaderEpoch>,
) {
    broker.introduced.wait().await;
    let (mut owed, mut pause) = (markers.partitions.clone(), FIRST_PAUSE);
    let mut next_complaint = Instant::now() + COMPLAINT_INTERVAL;
    loop {
        let view = broker.cluster.view();
        let marker = Marker { commit: markers.commit, coordinator_epoch: epochs.borrow().0 };
        let mut by_leader: BTreeMap<Option<BrokerId>, Vec<_>> = BTreeMap::new();
        for partition in owed.drain(..) {
            let leader =
                view.partition(&partition.topic, partition.index).and_then(|known| known.leader);
            by_leader.entry(leader).or_default().push(partition);
        }
        let tries = by_leader.iter().map(|(leader, partitions)| {
            try_once(
                broker,
                *leader,
                Delivery { writer: markers.writer, marker, partitions: partitions.clone() },
            )
        });
        let outcomes = join_all(tries).await.into_iter().flatten();
        for (partition, outcome) in by_leader.into_values().flatten().zip(outcomes) {
            match outcome {
                Ok(()) => continue,
                // The partition has gone on to a later epoch, so no try could ever succeed. If a
                // newer coordinator did that, this one cannot store the completion.
                Err(ErrorCode::InvalidProducerEpoch) => {
                    tracing::warn!(
                        "{partition} needs no marker for {:?}: it has seen a later epoch",
                        markers.id
                    );
                    continue;
                }
                Err(error) if Instant::now() >= next_complaint => {
                    tracing::warn!(
                        "the transaction of {:?} cannot end until {partition} takes its marker: {error}",
                        markers.id
                    );
                    next_complaint = Instant::now() + COMPLAINT_INTERVAL;
                }
                Err(_) => {}
            }
            owed.push(partition);
        }
        if owed.is_empty() {
            return;
        }
        broker.cluster.wait_for(pause, |newer| (!std::ptr::eq(newer, &*view)).then_some(())).await;
        pause = LAST_PAUSE.min(pause * 2);
    }
}

async fn try_once(broker: &Arc<Broker>, leader: Option<BrokerId>, delivery: Delivery) -> Outcomes {
    let Delivery { writer, marker, partitions } = &delivery;
    match leader {
        Some(leader) if leader == broker.id => {
            let write = |each: &TopicPartition| {
                write_marker(broker, (&each.topic, each.index), *writer, *marker)
            };
            join_all(partitions.iter().map(write)).await
        }
        Some(leader) => broker.transactions.markers.send(broker, leader, delivery).await,
        None => {
            let mut outcomes = Vec::new();
            for of_topic in partitions.chunk_by(|a, b| a.topic == b.topic) {
                let count = timeout(ZOOKEEPER_WAIT, partition_count(broker, &of_topic[0]))
                    .await
                    .ok()
                    .flatten();
                outcomes.extend(of_topic.iter().map(|partition| match count {
                    Some(count)
                        if usize::try_from(partition.index).is_ok_and(|index| index >= count) =>
                    {
                        Ok(())
                    }
                    _ => Err(ErrorCode::LeaderNotAvailable),
                }));
            }
            outcomes
        }
    }
}

/// How many partitions this one's topic has: none if it is deleted. ZooKeeper is asked because a
/// broker that has just started may not have heard of a topic, which still needs its markers.
async fn partition_count(broker: &Broker, partition: &TopicPartition) -> Option<usize> {
    if broker.cluster.view().partition(&partition.topic, partition.index).is_some() {
        return None;
    }
    let is_doomed = broker.config().get(keys::DELETE_TOPIC_ENABLE)
        && broker.zk.exists(&paths::delete_topic(&partition.topic)).await.ok()?.is_some();
    let stored = broker.zk.read::<Topic>(&paths::topic(&partition.topic)).await.ok()?;
    Some(stored.filter(|_| !is_doomed).map_or(0, |(topic, _)| topic.partitions.len()))
}

impl Item for Delivery {
    type Key = ProducerId;

    fn key(&self) -> ProducerId {
        self.writer.id
    }

    fn partition_count(&self) -> usize {
        self.partitions.len()
    }

    async fn send(
        connection: &mut Connection,
        items: &[Delivery],
    ) -> Result<Vec<Outcomes>, ClientError> {
        let request = WriteTxnMarkersRequest::default()
            .with_markers(items.iter().map(Delivery::to_wire).collect());
        let version = connection.version::<WriteTxnMarkersRequest>()?;
        let response = connection.call(&request, version).await?;
        let mut codes = HashMap::new();
        for marker in &response.markers {
            for topic in &marker.topics {
                let key = |index| (marker.producer_id.0, topic.name.as_str(), index);
                codes.extend(
                    topic
                        .partitions
                        .iter()
                        .map(|each| (key(each.partition_index), each.error_code)),
                );
            }
        }
        Ok(items.iter().map(|item| look_up(&codes, item.writer.id.0, &item.partitions)).collect())
    }
}

impl Delivery {
    fn to_wire(&self) -> WritableTxnMarker {
        let topics = by_topic(&self.partitions).into_iter().map(|(topic, indexes)| {
            WritableTxnMarkerTopic::default()
                .with_name(topic_name(topic))
                .with_partition_indexes(indexes)
        });
        WritableTxnMarker::default()
            .with_producer_id(self.writer.id.0.into())
            .with_producer_epoch(self.writer.epoch.0)
            .with_transaction_result(self.marker.commit)
            .with_coordinator_epoch(self.marker.coordinator_epoch)
            .with_topics(topics.collect())
    }
}

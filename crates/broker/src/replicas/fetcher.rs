//! The tasks that copy records from leaders, `num.replica.fetchers` for each.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::{JoinSet, block_in_place};
use tokio::time::{sleep_until, timeout};
use zooka_config::{BrokerConfig, keys};
use zooka_replication::{FetchPosition, FlushBeforeAck, LeaderReply};
use zooka_types::{ApiError, BrokerId, ErrorCode, HostPort, LeaderEpoch, Offset, Time};
use zooka_wire::convert::topic_name;
use zooka_wire::messages::fetch_response::PartitionData;
use zooka_wire::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use zooka_wire::messages::{ApiVersionsRequest, FetchRequest, FetchResponse, ListOffsetsRequest};
use zooka_wire::{ClientError, Connection};

use super::follower_session::{FIRST_BACKOFF, FollowerSession, sign};
use super::{Partition, Side};
use crate::Broker;
use crate::broker::now;

/// Every release that can share the cluster reads it.
const LIST_OFFSETS_VERSION: i16 = 6;

#[derive(Default)]
pub(crate) struct Fetchers(Mutex<Running>);

#[derive(Default)]
struct Running {
    inboxes: HashMap<(BrokerId, u64), UnboundedSender<Arc<Partition>>>,
    tasks: JoinSet<()>,
}

impl Fetchers {
    /// Tells the fetchers concerned that a partition, which followed `before`, has a new role.
    pub(super) fn reassign(
        &self,
        broker: &Arc<Broker>,
        partition: &Arc<Partition>,
        before: Option<BrokerId>,
    ) {
        let after = partition.followed();
        let count = broker.config().get(keys::NUM_REPLICA_FETCHERS).max(1).unsigned_abs();
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&partition.id);
        let Running { inboxes, tasks } = &mut *self.0.lock();
        for leader in before.filter(|_| before != after).into_iter().chain(after) {
            let inbox = inboxes.entry((leader, hash % u64::from(count))).or_insert_with(|| {
                let (inbox, reviews) = unbounded_channel();
                let session = FollowerSession::new(leader);
                let fetcher =
                    Fetcher { broker: broker.clone(), leader, reviews, session, link: None };
                tasks.spawn(fetcher.run());
                inbox
            });
            // It fails only while the broker stops.
            let _ = inbox.send(partition.clone());
        }
    }

    pub async fn stop(&self) {
        let mut tasks = std::mem::take(&mut self.0.lock().tasks);
        tasks.shutdown().await;
    }
}

struct Fetcher {
    broker: Arc<Broker>,
    leader: BrokerId,
    reviews: UnboundedReceiver<Arc<Partition>>,
    session: FollowerSession,
    link: Option<Connection>,
}

impl Fetcher {
    async fn run(mut self) {
        let mut backoff = FIRST_BACKOFF;
        loop {
            while let Ok(partition) = self.reviews.try_recv() {
                self.session.review(partition);
            }
            let config = self.broker.config();
            let Some((request, version)) = self.session.request(&self.broker, &config) else {
                self.link = None;
                self.rest(self.session.next_resumption().unwrap_or(Time(u64::MAX))).await;
                continue;
            };
            match self.fetch(&config, request, version).await {
                Ok(()) => backoff = FIRST_BACKOFF,
                Err(error) => {
                    if backoff == FIRST_BACKOFF {
                        tracing::info!("cannot fetch from broker {}: {error}", self.leader);
                    }
                    self.session.restart();
                    self.rest(Time::now() + backoff).await;
                    backoff = (backoff * 2).min(config.get(keys::REPLICA_FETCH_BACKOFF_MS));
                }
            }
        }
    }

    /// Waits until `deadline`, or until a partition has a new role.
    async fn rest(&mut self, deadline: Time) {
        tokio::select! {
            () = sleep_until(deadline.instant().into()) => {}
            Some(partition) = self.reviews.recv() => self.session.review(partition),
        }
    }

    async fn fetch(
        &mut self,
        config: &BrokerConfig,
        mut request: FetchRequest,
        version: i16,
    ) -> Result<(), ClientError> {
        let mut link = match self.link.take() {
            Some(link) => link,
            None => {
                let connecting = connect(&self.broker, self.leader, config);
                tokio::select! {
                    link = connecting => link?,
                    // The leader may be frozen, and the new role may be with its successor.
                    Some(partition) = self.reviews.recv() => {
                        self.session.review(partition);
                        self.session.restart();
                        return Ok(());
                    }
                }
            }
        };
        let version = version.min(link.version::<FetchRequest>()?);
        sign(&mut request, version, &self.broker);
        link.send(&request, version).await?;
        let mut reviewed = None;
        let response = tokio::select! {
            biased;
            response = link.receive::<FetchRequest>(version) => Ok(response?),
            Some(partition) = self.reviews.recv() => {
                reviewed = Some(partition);
                cut_short(&mut link, version, config).await
            }
        };
        let outcome = match response {
            Ok(response) => self.apply(&mut link, config, response).await,
            Err(error) => Err(error),
        };
        reviewed.into_iter().for_each(|partition| self.session.review(partition));
        outcome.map(|()| self.link = Some(link))
    }

    async fn apply(
        &mut self,
        link: &mut Connection,
        config: &BrokerConfig,
        response: FetchResponse,
    ) -> Result<(), ClientError> {
        if response.error_code != 0 {
            self.session.restart();
            return Ok(());
        }
        let mut unsynced = Vec::new();
        for topic in &response.responses {
            let Some(name) = self.session.topic_of(topic) else { continue };
            for data in &topic.partitions {
                let id = name.partition(data.partition_index);
                let Some((partition, asked)) = self.session.asked(&id) else { continue };
                let reply = match ErrorCode::check(data.error_code) {
                    Ok(()) => Ok(reply(data)),
                    Err(ErrorCode::OffsetOutOfRange) => {
                        self.leader_range(link, &partition, &asked).await?
                    }
                    Err(error) => Err(error),
                };
                match reply
                    .map_err(ApiError::from)
                    .and_then(|reply| follow(&partition, &asked, reply))
                {
                    Ok(()) => self.session.succeeded(&id, self.charge(&partition, data)),
                    Err(error) => {
                        if self.session.pause(&id, config.get(keys::REPLICA_FETCH_BACKOFF_MS)) {
                            tracing::warn!("{id} cannot follow broker {}: {error}", self.leader);
                        }
                    }
                }
                let settings = partition.settings();
                if settings.log.flush_messages.is_some()
                    || settings.policy.flush_before_ack == FlushBeforeAck::Always
                {
                    unsynced.push(partition);
                }
            }
        }
        self.session.answered(response.session_id);
        // The next request can name these partitions only once their records are synced.
        for partition in unsynced {
            partition.durable().await;
        }
        Ok(())
    }

    /// Counts the records against the follower's throttle, and returns whether that applies.
    fn charge(&self, partition: &Partition, data: &PartitionData) -> bool {
        let throttles = &self.broker.replicas.throttles;
        throttles.over(Side::Follower, partition, self.broker.id).is_some_and(|throttle| {
            throttle.charge(data.records.as_ref().map_or(0, |records| records.len()), Time::now());
            // A replica that keeps up is never held back.
            let is_behind = |replica: &mut zooka_replication::Replica| {
                Ok(replica.log.end_offset().0 < data.high_watermark)
            };
            partition.inspect(is_behind) == Ok(true)
        })
    }

    async fn leader_range(
        &self,
        link: &mut Connection,
        partition: &Partition,
        asked: &FetchPosition,
    ) -> Result<Result<LeaderReply<'static>, ErrorCode>, ClientError> {
        let mut bounds = [Offset(0); 2];
        for (bound, earliest_or_latest) in bounds.iter_mut().zip([-2, -1]) {
            let query = ListOffsetsPartition::default()
                .with_partition_index(partition.id.index)
                .with_current_leader_epoch(asked.leader_epoch.0)
                .with_timestamp(earliest_or_latest);
            let topic = ListOffsetsTopic::default().with_name(topic_name(&partition.id.topic));
            let request = ListOffsetsRequest::default()
                .with_replica_id(self.broker.id.0.into())
                .with_topics(vec![topic.with_partitions(vec![query])]);
            let response = link.call(&request, LIST_OFFSETS_VERSION).await?;
            let found = response.topics.first().and_then(|topic| topic.partitions.first());
            let found = found.ok_or(ClientError::NotKafka)?;
            if let Err(error) = ErrorCode::check(found.error_code) {
                return Ok(Err(error));
            }
            *bound = Offset(found.offset.max(0));
        }
        Ok(Ok(LeaderReply::Range { start: bounds[0], end: bounds[1] }))
    }
}

async fn connect(
    broker: &Broker,
    leader: BrokerId,
    config: &BrokerConfig,
) -> Result<Connection, ClientError> {
    let listener = config.inter_broker_listener();
    let limit = config.get(keys::REPLICA_FETCH_BACKOFF_MS).max(FIRST_BACKOFF);
    let found = broker.cluster.wait_for(limit, |view| view.address(leader, listener).cloned());
    let address: HostPort = found.await.ok_or(ClientError::TimedOut(limit))?;
    let limit = config.get(keys::REPLICA_SOCKET_TIMEOUT_MS);
    let mut link = broker.connect(leader, listener, &address, limit).await?;
    link.negotiate().await?;
    Ok(link)
}

/// Gets the answer to a parked fetch early: a zooka leader gives it when another request arrives.
/// Writes to a partition that has just moved to that leader wait for our next fetch.
async fn cut_short(
    link: &mut Connection,
    version: i16,
    config: &BrokerConfig,
) -> Result<FetchResponse, ClientError> {
    let exchange = async {
        link.send(&ApiVersionsRequest::default(), 0).await?;
        let response = link.receive::<FetchRequest>(version).await?;
        link.receive::<ApiVersionsRequest>(0).await?;
        Ok(response)
    };
    // The leader may be frozen or gone, and the new role may be with its successor.
    let limit =
        config.get(keys::REPLICA_FETCH_WAIT_MAX_MS) + config.get(keys::REPLICA_FETCH_BACKOFF_MS);
    timeout(limit, exchange).await.unwrap_or(Err(ClientError::TimedOut(limit)))
}

fn reply(data: &PartitionData) -> LeaderReply<'_> {
    let diverging = &data.diverging_epoch;
    match LeaderEpoch::from_wire(diverging.epoch).zip(Offset::from_wire(diverging.end_offset)) {
        Some((epoch, end)) => LeaderReply::Diverging(epoch, end),
        None => LeaderReply::Records {
            bytes: data.records.as_deref().unwrap_or_default(),
            high_watermark: Offset(data.high_watermark.max(0)),
            log_start: Offset(data.log_start_offset.max(0)),
        },
    }
}

fn follow(
    partition: &Arc<Partition>,
    asked: &FetchPosition,
    reply: LeaderReply<'_>,
) -> Result<(), ApiError> {
    let may_sync = match reply {
        LeaderReply::Records { high_watermark, .. } => {
            let may_truncate = |replica: &mut zooka_replication::Replica| {
                Ok(replica.log.config().compacts || asked.offset < replica.log.end_offset())
            };
            asked.offset < high_watermark && partition.inspect(may_truncate) == Ok(true)
        }
        _ => true,
    };
    let follow = || partition.update(|replica| replica.follow(asked, reply, now()));
    let cut = if may_sync { block_in_place(follow) } else { follow() }?;
    if let Some(job) = cut {
        tracing::info!("{} was truncated to agree with broker {}", partition.id, asked.leader);
        partition.dir().delete_later(job);
    }
    Ok(())
}

//! Runs a coordinator's state machine for each partition of an internal topic that this broker
//! leads. Each machine has a task of its own, which sleeps until a request, a commit or a deadline.

mod consumer_protocol;
mod driver;
mod groups;
mod leadership;
mod tail;

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::join_all;
use parking_lot::RwLock;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;
use zooka_config::BrokerConfig;
use zooka_controller::find_original_partition_count;
use zooka_coordinator::machine::{Machine, partition_for};
use zooka_records::Compression;
use zooka_types::{ErrorCode, LeaderEpoch, Time, TopicName, TopicPartition};
use zooka_znodes::{Topic, paths};

pub(crate) use self::consumer_protocol::{ConsumerProtocol, watch_brokers};
pub(crate) use self::driver::Errands;
use self::driver::Seat;
pub(crate) use self::groups::{Groups, settings};
use self::leadership::LeadershipCheck;
use crate::Broker;
use crate::limits::Growth;
use crate::replicas::Partition;

/// How long a request waits for a load. A client that is turned away backs off for about as long.
const LOAD_WAIT: Duration = Duration::from_millis(250);

/// How long ZooKeeper gets to say how many partitions the topic has.
const COUNT_WAIT: Duration = Duration::from_secs(1);

/// Further senders wait, and their connections read nothing meanwhile.
const MAILBOX_REQUESTS: usize = 1024;

/// A state machine that keeps its state in an internal topic.
pub(crate) trait Coordinator:
    Machine<Request: Send, Answer: Send> + Send + Sized + 'static
{
    const TOPIC: &str;
    /// Whether the machine starts only once all that it has loaded is committed.
    const STARTS_ON_COMMITTED_LOG: bool = false;

    fn create(config: &BrokerConfig, seed: u64) -> Self;
    fn compression(config: &BrokerConfig) -> Compression;
    fn load_bytes(config: &BrokerConfig) -> i32;

    /// What the request may add to the machine's memory.
    fn growth(request: &Self::Request) -> Option<Growth>;

    /// Whether the request only reports state, so that its response must never be stale.
    fn is_read(request: &Self::Request) -> bool;

    /// A key that never has a value, so that its tombstone changes no state.
    fn encode_barrier_key() -> Bytes;

    /// Called before the load, for a machine that reads something of the broker.
    fn attach(&mut self, _: Weak<Broker>) {}

    /// Called after each step, for work that the machine needs done outside its log.
    fn start_errands(&mut self, _: &mut Errands<Self::Request>) {}
}

pub(crate) type Reply<M> = Result<<M as Machine>::Answer, ErrorCode>;

/// To drop the sender is to answer `NotCoordinator`.
type Call<M> = Box<(<M as Machine>::Request, oneshot::Sender<Reply<M>>)>;

#[derive(Clone, Copy, PartialEq)]
enum LoadState {
    Loading,
    Loaded,
    /// The log is unreadable, and the load is being retried.
    Failed,
}

struct Door<M: Machine> {
    mailbox: mpsc::Sender<Call<M>>,
    load_state: watch::Receiver<LoadState>,
    leadership: LeadershipCheck,
}

struct Shard<M: Machine> {
    door: Arc<Door<M>>,
    /// The coordinator epoch. The task ends when this is dropped.
    epoch: watch::Sender<LeaderEpoch>,
}

pub(crate) struct Runtime<M: Machine> {
    shards: RwLock<HashMap<i32, Shard<M>>>,
    /// Zero until known. As in Kafka, it then stays, so that keys do not move under a running broker.
    partition_count: AtomicU32,
}

impl<M: Machine> Default for Runtime<M> {
    fn default() -> Runtime<M> {
        Runtime { shards: RwLock::default(), partition_count: AtomicU32::new(0) }
    }
}

impl<M: Coordinator> Runtime<M> {
    /// Call it after every change of a replica's role. It starts or drops the replica's machine,
    /// and whoever waits on a dropped one is told to find the new coordinator.
    pub fn reassign(&self, broker: &Arc<Broker>, partition: &Arc<Partition>) {
        if partition.id.topic.as_str() != M::TOPIC {
            return;
        }
        let mut shards = self.shards.write();
        let led =
            partition.inspect(|replica| Ok(replica.leader_epoch().filter(|_| replica.is_leader())));
        let Ok(Some(epoch)) = led else {
            shards.remove(&partition.id.index);
            return;
        };
        // A new epoch of an unbroken leadership keeps the machine, since the log is as it was.
        if let Some(shard) = shards.get(&partition.id.index) {
            shard.epoch.send_replace(epoch);
            return;
        }
        let (mailbox, calls) = mpsc::channel(MAILBOX_REQUESTS);
        let (epoch, epochs) = watch::channel(epoch);
        let load_state = watch::Sender::new(LoadState::Loading);
        let leadership = LeadershipCheck::new(partition.clone(), epochs.clone());
        let door = Arc::new(Door { mailbox, load_state: load_state.subscribe(), leadership });
        shards.insert(partition.id.index, Shard { door, epoch });
        let (config, broker, partition) =
            (broker.config(), Arc::downgrade(broker), partition.clone());
        tokio::spawn(Seat::<M> { broker, config, partition, epochs, calls, load_state }.run());
    }

    /// The topic may come back with another number of partitions.
    pub fn note_deleted(&self, deleted: &[TopicPartition]) {
        if deleted.iter().any(|partition| partition.topic.as_str() == M::TOPIC) {
            self.partition_count.store(0, Ordering::Relaxed);
        }
    }

    pub fn stop(&self) {
        self.shards.write().clear();
    }

    /// The partition that holds `key`. `None` while the topic does not exist.
    pub async fn partition_for(&self, broker: &Broker, key: &str) -> Option<i32> {
        if let Some(count) = NonZeroU32::new(self.partition_count.load(Ordering::Relaxed)) {
            return Some(partition_for(key, count));
        }
        let view = broker.cluster.view();
        let (name, seen) = view.topics.get_key_value(M::TOPIC)?;
        // The controller may have announced only some partitions of a new topic so far.
        let count = match timeout(COUNT_WAIT, Box::pin(read_partition_count(broker, name))).await {
            Ok(Ok(count)) => count?,
            _ => seen.partitions.len(),
        };
        let count = NonZeroU32::new(count.try_into().ok()?)?;
        self.partition_count.store(count.get(), Ordering::Relaxed);
        Some(partition_for(key, count))
    }

    pub async fn call(&self, broker: &Broker, key: &str, request: M::Request) -> Reply<M> {
        let index = self.partition_for(broker, key).await;
        let door = index.and_then(|index| Some(self.shards.read().get(&index)?.door.clone()));
        let door = door.ok_or(ErrorCode::NotCoordinator)?;
        if M::growth(&request).is_some_and(|growth| !broker.limits.growth.allows(growth)) {
            return Err(ErrorCode::CoordinatorNotAvailable);
        }
        // A coordinator that cannot confirm its leadership has probably been replaced.
        door.call(broker, request, ErrorCode::NotCoordinator).await
    }

    /// Asks every shard on this broker.
    pub async fn call_all(
        &self,
        broker: &Broker,
        request: impl Fn() -> M::Request,
    ) -> Vec<Reply<M>> {
        // Callers omit a shard that reports `NotCoordinator`, which is right only if it has moved.
        let unconfirmed_error = ErrorCode::CoordinatorNotAvailable;
        join_all(self.doors().iter().map(|door| door.call(broker, request(), unconfirmed_error)))
            .await
    }

    /// Tells every shard, even one that is still loading, and waits for none.
    fn tell_all(&self, request: impl Fn() -> M::Request) {
        for door in self.doors() {
            if let Err(mpsc::error::TrySendError::Full(call)) =
                door.mailbox.try_send(Box::new((request(), oneshot::channel().0)))
            {
                tokio::spawn(async move { door.mailbox.send(call).await.is_ok() });
            }
        }
    }

    fn doors(&self) -> Vec<Arc<Door<M>>> {
        self.shards.read().values().map(|shard| shard.door.clone()).collect()
    }
}

/// Ignores an edit of the count in the topic's znode, which the controller reverts.
async fn read_partition_count(
    broker: &Broker,
    name: &TopicName,
) -> Result<Option<usize>, zooka_zk::Error> {
    let Some((topic, topic_stat)) = broker.zk.read::<Topic>(&paths::topic(name)).await? else {
        return Ok(None);
    };
    let path = paths::partitions(name);
    let (stat, names) = tokio::try_join!(broker.zk.exists(&path), broker.zk.children(&path))?;
    let original_count = find_original_partition_count(&topic_stat, stat, &names);
    Ok(original_count.map_or(Some(topic.partitions.len()), |count| count.try_into().ok()))
}

impl<M: Coordinator> Door<M> {
    /// Fails with `unconfirmed_error` if it is unknown whether this broker is still the coordinator.
    async fn call(
        &self,
        broker: &Broker,
        request: M::Request,
        unconfirmed_error: ErrorCode,
    ) -> Reply<M> {
        let arrival_time = Instant::now();
        self.wait_until_loaded().await?;
        // Any request can be answered from memory alone, as a heartbeat or a retry is.
        let needs_confirmation =
            M::is_read(&request) || !broker.membership.lease_holds(Time::now());
        if needs_confirmation {
            match self.leadership.confirm_since::<M>(broker, arrival_time).await {
                Err(ErrorCode::CoordinatorNotAvailable) => return Err(unconfirmed_error),
                result => result?,
            }
        }
        let (sender, reply) = oneshot::channel();
        self.mailbox.send(Box::new((request, sender))).await.or(Err(ErrorCode::NotCoordinator))?;
        reply.await.unwrap_or(Err(ErrorCode::NotCoordinator))
    }

    async fn wait_until_loaded(&self) -> Result<(), ErrorCode> {
        if *self.load_state.borrow() == LoadState::Loaded {
            return Ok(());
        }
        let mut load_state = self.load_state.clone();
        let load_end = load_state.wait_for(|state| *state != LoadState::Loading);
        match timeout(LOAD_WAIT, load_end).await {
            Ok(Ok(state)) if *state == LoadState::Loaded => Ok(()),
            Ok(Ok(_)) => Err(ErrorCode::CoordinatorNotAvailable),
            Ok(Err(_)) => Err(ErrorCode::NotCoordinator),
            Err(_) => Err(ErrorCode::CoordinatorLoadInProgress),
        }
    }
}

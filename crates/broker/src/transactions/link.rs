//! Takes items to other brokers. Those that gather while a broker is busy share one request.

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use zooka_config::keys;
use zooka_types::{BrokerId, ErrorCode, TopicPartition};
use zooka_wire::{ClientError, Connection};

use crate::Broker;

/// To each broker. With only one, a partition whose replicas are slow would hold up all others.
const CONNECTIONS: usize = 4;

/// A request takes no further item once it has this many, or names this many partitions.
const ITEMS_AT_ONCE: usize = 256;
const PARTITIONS_AT_ONCE: usize = 10_000;

/// One outcome for each partition of an item, in its order.
pub(super) type Outcomes = Vec<Result<(), ErrorCode>>;

pub(super) trait Item: Send + Sync + Sized + 'static {
    /// What the response knows an item by, so a request has each at most once.
    type Key: Hash + Eq;

    fn key(&self) -> Self::Key;
    fn partition_count(&self) -> usize;

    /// Gives the outcomes of each item, in their order.
    fn send(
        connection: &mut Connection,
        items: &[Self],
    ) -> impl Future<Output = Result<Vec<Outcomes>, ClientError>> + Send;
}

pub(super) struct Links<I> {
    by_broker: Mutex<HashMap<BrokerId, Arc<Mutex<Link<I>>>>>,
}

struct Link<I> {
    queue: VecDeque<(I, oneshot::Sender<Outcomes>)>,
    idle: Vec<Connection>,
    busy: usize,
}

impl<I> Default for Links<I> {
    fn default() -> Links<I> {
        Links { by_broker: Mutex::default() }
    }
}

impl<I: Item> Links<I> {
    /// If it is cancelled before the item has left, the item is never sent.
    pub async fn send(&self, broker: &Arc<Broker>, to: BrokerId, item: I) -> Outcomes {
        let new =
            || Arc::new(Mutex::new(Link { queue: VecDeque::new(), idle: Vec::new(), busy: 0 }));
        let link = self.by_broker.lock().entry(to).or_insert_with(new).clone();
        let (count, (sender, outcomes)) = (item.partition_count(), oneshot::channel());
        {
            let mut state = link.lock();
            state.queue.push_back((item, sender));
            if state.busy < CONNECTIONS {
                state.busy += 1;
                tokio::spawn(drain(broker.clone(), to, link.clone()));
            }
        }
        outcomes.await.unwrap_or_else(|_| vec![Err(ErrorCode::NetworkException); count])
    }
}

impl<I: Item> Link<I> {
    fn take_batch(&mut self) -> (Vec<I>, Vec<oneshot::Sender<Outcomes>>) {
        let (mut batch, mut keys, mut partitions) = ((Vec::new(), Vec::new()), HashSet::new(), 0);
        while keys.len() < ITEMS_AT_ONCE
            && partitions < PARTITIONS_AT_ONCE
            && let Some((item, sender)) = self
                .queue
                .pop_front_if(|(item, sender)| sender.is_closed() || keys.insert(item.key()))
        {
            if !sender.is_closed() {
                partitions += item.partition_count();
                batch.extend([(item, sender)]);
            }
        }
        batch
    }
}

async fn drain<I: Item>(broker: Arc<Broker>, to: BrokerId, link: Arc<Mutex<Link<I>>>) {
    loop {
        let ((items, senders), idle) = {
            let mut link = link.lock();
            let batch = link.take_batch();
            if batch.0.is_empty() {
                link.busy -= 1;
                return;
            }
            (batch, link.idle.pop())
        };
        // A frozen broker does not answer; its departure from the cluster ends the wait.
        let left = broker
            .cluster
            .wait_for(Duration::MAX, |view| (!view.brokers.contains_key(&to)).then_some(()));
        let exchanged = tokio::select! {
            _ = left => continue,
            exchanged = exchange(&broker, to, idle, &items) => exchanged,
        };
        match exchanged {
            Ok((connection, outcomes)) => {
                link.lock().idle.push(connection);
                for (sender, outcomes) in senders.into_iter().zip(outcomes) {
                    // The caller may have given up.
                    let _ = sender.send(outcomes);
                }
            }
            Err(error) => {
                tracing::debug!("a request about transactions to broker {to} failed: {error}")
            }
        }
    }
}

async fn exchange<I: Item>(
    broker: &Broker,
    to: BrokerId,
    mut idle: Option<Connection>,
    items: &[I],
) -> Result<(Connection, Vec<Outcomes>), ClientError> {
    let mut connection = match idle
        .take_if(|connection| connection.closed().now_or_never().is_none())
    {
        Some(open) => open,
        None => {
            let config = broker.config();
            let listener = config.inter_broker_listener();
            let address =
                broker.cluster.view().address(to, listener).cloned().ok_or(ClientError::Closed)?;
            let mut fresh = broker
                .connect(to, listener, &address, config.get(keys::REQUEST_TIMEOUT_MS))
                .await?;
            fresh.negotiate().await?;
            fresh
        }
    };
    let outcomes = I::send(&mut connection, items).await?;
    Ok((connection, outcomes))
}

/// The outcome of each partition by the codes of a response. One that it left out is asked again.
pub(super) fn look_up<'a, K: Hash + Eq + Copy>(
    codes: &HashMap<(K, &'a str, i32), i16>,
    key: K,
    partitions: &'a [TopicPartition],
) -> Outcomes {
    let code = |partition: &'a TopicPartition| {
        codes.get(&(key, partition.topic.as_str(), partition.index))
    };
    partitions
        .iter()
        .map(|each| {
            code(each).map_or(Err(ErrorCode::NetworkException), |code| ErrorCode::check(*code))
        })
        .collect()
}

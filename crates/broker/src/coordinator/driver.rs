//! One shard's task: loads the machine, then carries out its effects.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;
use zooka_config::{BrokerConfig, keys};
use zooka_coordinator::machine::{
    Effect, Event, InTransaction, Now, Record, TOPIC_ID_HEADER, Ticket, WriteId,
};
use zooka_records::{BatchBuilder, Producer, check_internal};
use zooka_replication::Acks;
use zooka_types::{ApiError, ErrorCode, LeaderEpoch, Offset};

use super::tail::{ReadFailure, Tail};
use super::{Call, Coordinator, LoadState, Reply};
use crate::Broker;
use crate::broker::now;
use crate::replicas::{Interest, Partition, Watcher};

const RELOAD_PAUSE: Duration = Duration::from_secs(5);

/// Writes outlive their requests while the high watermark stands still. More are refused.
const MAX_UNCOMMITTED_WRITES: usize = 10_000;

/// What a shard has for as long as this broker leads its partition.
pub(super) struct Seat<M: Coordinator> {
    pub broker: Weak<Broker>,
    pub config: Arc<BrokerConfig>,
    pub partition: Arc<Partition>,
    pub epochs: watch::Receiver<LeaderEpoch>,
    pub calls: mpsc::Receiver<Call<M>>,
    pub load_state: watch::Sender<LoadState>,
}

/// What is owed to one load of the machine, and by it.
struct Open<M: Coordinator> {
    tickets: HashMap<Ticket, oneshot::Sender<Reply<M>>>,
    last_ticket: u64,
    /// Each settles with its outcome once the high watermark has reached its offset.
    writes: VecDeque<(Offset, WriteId, Result<(), ErrorCode>)>,
    errands: Errands<M::Request>,
}

/// A machine's work outside its log. Each ends in a request to the machine, and is cancelled when
/// the machine is dropped.
pub(crate) struct Errands<Request> {
    broker: Weak<Broker>,
    epochs: watch::Receiver<LeaderEpoch>,
    running: JoinSet<Request>,
}

impl<Request: Send + 'static> Errands<Request> {
    /// `errand` is given the broker and the coordinator epoch.
    pub fn start<F>(&mut self, errand: impl FnOnce(Arc<Broker>, watch::Receiver<LeaderEpoch>) -> F)
    where
        F: Future<Output = Request> + Send + 'static,
    {
        if let Some(broker) = self.broker.upgrade() {
            self.running.spawn(errand(broker, self.epochs.clone()));
        }
    }
}

impl<M: Coordinator> Seat<M> {
    pub async fn run(mut self) {
        let interest = Arc::new(Interest::default());
        let watcher = Watcher { interest: interest.clone(), slot: 0, is_follower: false };
        self.partition.watch(watcher.clone());
        loop {
            let Err(failure) = self.load_and_serve(&interest).await;
            if self.epochs.has_changed().is_err() {
                break;
            }
            tracing::error!("the coordinator of {} is unavailable: {failure}", self.partition.id);
            self.load_state.send_replace(LoadState::Failed);
            self.reject_requests_until_reload().await;
        }
        self.partition.unwatch(&watcher);
    }

    async fn reject_requests_until_reload(&mut self) {
        let mut backoff = pin!(sleep(RELOAD_PAUSE));
        loop {
            tokio::select! {
                () = &mut backoff => return,
                Err(_) = self.epochs.changed() => return,
                // The caller may have gone.
                Some(call) = self.calls.recv() => {
                    let _ = call.1.send(Err(ErrorCode::CoordinatorNotAvailable));
                }
            }
        }
    }

    async fn load_and_serve(&mut self, interest: &Interest) -> Result<Infallible, ReadFailure> {
        let config = self.broker.upgrade().ok_or("the broker is stopping")?.config();
        let mut machine = M::create(&self.config, rand::random());
        machine.attach(self.broker.clone());
        let tail = Box::new(Tail {
            machine,
            next: Offset(0),
            partition: self.partition.clone(),
            epochs: self.epochs.clone(),
            read_bytes: M::load_bytes(&self.config).try_into()?,
            skipped_offsets: config.get(keys::COORDINATOR_SKIPPED_OFFSETS),
        });
        // A new leader's high watermark can lag behind what its predecessor acknowledged.
        let log_end = self.partition.inspect(|replica| Ok(replica.log.end_offset()))?;
        let mut tail = tail.catch_up(log_end).await?;
        while M::STARTS_ON_COMMITTED_LOG && self.committed() < Some(log_end) {
            tokio::select! {
                changed = self.epochs.changed() => changed?,
                () = interest.woken() => {}
            }
        }
        let errands = Errands {
            broker: self.broker.clone(),
            epochs: self.epochs.clone(),
            running: JoinSet::new(),
        };
        let mut open =
            Open { tickets: HashMap::new(), last_ticket: 0, writes: VecDeque::new(), errands };
        self.step(&mut tail.machine, &mut open, Event::Started);
        self.load_state.send_replace(LoadState::Loaded);
        tracing::debug!("the coordinator has loaded {} up to offset {log_end}", self.partition.id);

        let (mut alarm, mut alarm_at) = (pin!(sleep(Duration::ZERO)), None);
        loop {
            let deadline = tail.machine.deadline();
            if let Some(at) = deadline.filter(|_| deadline != alarm_at) {
                alarm.as_mut().reset(at.instant().into());
            }
            alarm_at = deadline;
            let event = tokio::select! {
                // A request must see the markers that committed before it came.
                biased;
                changed = self.epochs.changed() => changed.map(|()| None)?,
                () = interest.woken() => None,
                () = &mut alarm, if deadline.is_some() => Some(Event::Tick),
                Some(report) = open.errands.running.join_next() => {
                    open.last_ticket += 1;
                    Some(Event::Request(Ticket(open.last_ticket), report?))
                }
                Some(call) = self.calls.recv() => {
                    let (request, sender) = *call;
                    open.last_ticket += 1;
                    open.tickets.insert(Ticket(open.last_ticket), sender);
                    Some(Event::Request(Ticket(open.last_ticket), request))
                }
            };
            if let Some(event) = event {
                self.step(&mut tail.machine, &mut open, event);
            }
            // Also after an event: with one replica its writes have committed already.
            while let Some(committed) = self.committed()
                && (tail.next < committed
                    || open.writes.front().is_some_and(|write| write.0 <= committed))
            {
                tail = tail.catch_up(committed).await?;
                while let Some((_, write, outcome)) =
                    open.writes.pop_front_if(|write| write.0 <= committed)
                {
                    self.step(&mut tail.machine, &mut open, Event::Settled(write, outcome));
                }
            }
        }
    }

    /// `None` at any epoch but ours, when the high watermark may count another leader's records.
    fn committed(&self) -> Option<Offset> {
        let epoch = *self.epochs.borrow();
        let high_watermark = self.partition.inspect(|replica| {
            replica.check_leader(Some(epoch))?;
            Ok(replica.high_watermark())
        });
        high_watermark.ok()
    }

    fn step(&self, machine: &mut M, open: &mut Open<M>, event: Event<M::Request>) {
        let (mut next, mut refusals) = (Some(event), VecDeque::new());
        while let Some(event) = next.take().or_else(|| refusals.pop_front()) {
            let now = now();
            for effect in machine.step(event, Now { time: now.time, wall: now.wall }) {
                let (write, batches, transaction) = match effect {
                    Effect::Reply(ticket, reply) => {
                        if let Some(sender) = open.tickets.remove(&ticket) {
                            // Nobody waits for the reply to `tell_all`.
                            let _ = sender.send(reply);
                        }
                        continue;
                    }
                    Effect::Append(write, batches) => (write, batches, None),
                    Effect::AppendInTransaction(write, records, transaction) => {
                        (write, vec![records], Some(transaction))
                    }
                };
                if open.writes.len() >= MAX_UNCOMMITTED_WRITES {
                    refusals.push_back(Event::Settled(write, Err(ErrorCode::NotEnoughReplicas)));
                    continue;
                }
                let mut end = None;
                let outcome = batches.iter().try_for_each(|records| {
                    self.append(records, transaction)
                        .map(|offset| end = Some(offset))
                        .map_err(|error| error.code)
                });
                if end.is_none() && outcome.is_err() {
                    refusals.push_back(Event::Settled(write, outcome));
                } else {
                    open.writes.push_back((end.unwrap_or_default(), write, outcome));
                }
            }
        }
        machine.start_errands(&mut open.errands);
    }

    /// Returns the offset after the batch.
    fn append(
        &self,
        records: &[Record],
        transaction: Option<InTransaction>,
    ) -> Result<Offset, ApiError> {
        let broker = self.broker.upgrade().ok_or(ErrorCode::NotLeaderOrFollower)?;
        let now = now();
        let mut builder = BatchBuilder::new(M::compression(&self.config));
        if let Some(InTransaction { writer, .. }) = transaction {
            builder = builder
                .producer(Producer { id: writer.id, epoch: writer.epoch, base_sequence: 0 })
                .transactional();
        }
        for record in records {
            let header = record.topic_id.as_ref().map(|id| (TOPIC_ID_HEADER, Some(&id.0[..])));
            let value = record.value.as_deref();
            builder.push_with_headers(now.wall, Some(&record.key), value, header.as_slice());
        }
        let mut bytes = builder.finish();
        let batch = check_internal(&mut bytes, &self.partition.settings().produce, now.wall)?;
        let (epoch, lease_holds) = (*self.epochs.borrow(), broker.membership.lease_holds(now.time));
        // The receipt's outcome is not awaited: it fails when the ISR shrinks, and yet the
        // records stay in the log and commit when the ISR grows again.
        let clearance = transaction.and_then(|transaction| transaction.clearance);
        let stored = self.partition.append_cleared(
            batch,
            clearance,
            Acks::All,
            Some(epoch),
            lease_holds,
            now,
        )?;
        Ok(stored.appended.next_offset)
    }
}

//! A replica behind its lock, with those who wait on it. Every change goes through `update`,
//! which carries out whatever follows from it.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use zooka_log::{Appended, Log};
use zooka_records::Checked;
use zooka_replication::{Acks, Failure, Now, Receipt, Replica};
use zooka_types::{
    ApiError, BrokerId, Clearance, ErrorCode, LeaderEpoch, Offset, PartitionEpoch, Time,
    TopicPartition, Writer,
};

use super::isr::Proposals;
use super::watch::{Change, Watcher};
use crate::Broker;
use crate::broker::now;
use crate::metrics::Traffic;
use crate::settings::TopicSettings;
use crate::storage::Dir;

/// The pause after a sync that failed for want of room or descriptors.
const SYNC_RETRY: Duration = Duration::from_millis(500);

type Waiter = (Receipt, oneshot::Sender<Result<(), ErrorCode>>);

pub(crate) struct Partition {
    pub id: TopicPartition,
    pub traffic: Arc<Traffic>,
    dir: ArcSwap<Dir>,
    settings: ArcSwap<TopicSettings>,
    proposals: Arc<Proposals>,
    synced: Notify,
    state: Mutex<State>,
}

struct State {
    /// Once the log is gone, the code that requests get.
    replica: Result<Replica, ErrorCode>,
    watchers: Vec<Watcher>,
    /// Writes that wait for our own sync, and those that wait for the ISR, each by offset.
    waiters: [VecDeque<Waiter>; 2],
    is_syncing: bool,
    alarm: Option<Time>,
}

/// What watchers can see of a replica.
#[derive(Clone, Copy, PartialEq)]
struct Marks {
    /// With the ISR's version: a follower that it has dropped must be looked at again.
    role: (Option<LeaderEpoch>, bool, Option<PartitionEpoch>),
    log_start: Offset,
    log_end: Offset,
    committed: (Offset, Offset),
}

impl Marks {
    fn of(replica: &mut Replica) -> Marks {
        Marks {
            role: (replica.leader_epoch(), replica.has_role(), replica.isr_epoch()),
            log_start: replica.log.start_offset(),
            log_end: replica.log.end_offset(),
            committed: (replica.high_watermark(), replica.last_stable()),
        }
    }
}

/// Resolves when a write may be acknowledged, or has failed. It has no timeout.
pub(crate) enum Commit {
    Settled(Result<(), ErrorCode>),
    Waiting(oneshot::Receiver<Result<(), ErrorCode>>),
}

impl Future for Commit {
    type Output = Result<(), ErrorCode>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let outcome = match &mut *self {
            Commit::Settled(outcome) => *outcome,
            Commit::Waiting(receiver) => std::task::ready!(Pin::new(receiver).poll(cx))
                .unwrap_or(Err(ErrorCode::NotLeaderOrFollower)),
        };
        *self = Commit::Settled(outcome);
        Poll::Ready(outcome)
    }
}

pub(crate) struct Stored {
    pub appended: Appended,
    pub log_start: Offset,
    pub commit: Commit,
}

impl Partition {
    pub fn new(
        broker: &Broker,
        dir: Arc<Dir>,
        log: Log,
        high_watermark: Offset,
        settings: Arc<TopicSettings>,
    ) -> Arc<Partition> {
        dir.replica_count.fetch_add(1, Ordering::Relaxed);
        let sibling = broker.replicas.of_topic(&log.partition().topic).next();
        Arc::new(Partition {
            id: log.partition().clone(),
            traffic: sibling.map(|sibling| sibling.traffic.clone()).unwrap_or_default(),
            dir: ArcSwap::new(dir),
            proposals: broker.replicas.proposals.clone(),
            synced: Notify::new(),
            state: Mutex::new(State {
                replica: Ok(Replica::new(broker.id, log, high_watermark, settings.policy)),
                watchers: Vec::new(),
                waiters: Default::default(),
                is_syncing: false,
                alarm: None,
            }),
            settings: ArcSwap::new(settings),
        })
    }

    pub fn dir(&self) -> Arc<Dir> {
        self.dir.load_full()
    }

    /// Call it under the lock with which the log changed over.
    pub fn moved_to(&self, dir: Arc<Dir>) {
        dir.replica_count.fetch_add(1, Ordering::Relaxed);
        dir.note_advance();
        self.dir.swap(dir).replica_count.fetch_sub(1, Ordering::Relaxed);
    }

    pub fn settings(&self) -> Guard<Arc<TopicSettings>> {
        self.settings.load()
    }

    pub fn configure(self: &Arc<Self>, settings: Arc<TopicSettings>) {
        self.settings.store(settings.clone());
        self.act(|replica| {
            replica.log.set_config(settings.log.clone());
            replica.policy = settings.policy;
            replica.advance(Time::now());
        });
    }

    /// For work that moves no offset and changes no role.
    pub fn inspect<T>(
        &self,
        look: impl FnOnce(&mut Replica) -> Result<T, Failure>,
    ) -> Result<T, ApiError> {
        look(self.state.lock().replica.as_mut().map_err(|code| *code)?).map_err(|f| self.explain(f))
    }

    pub fn update<T>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut Replica) -> Result<T, Failure>,
    ) -> Result<T, ApiError> {
        self.update_locked(&mut self.state.lock(), now(), change)
    }

    /// An `update` that cannot fail, and that a replica which is gone does not need.
    pub fn act(self: &Arc<Self>, change: impl FnOnce(&mut Replica)) {
        let _ = self.update(|replica| {
            change(replica);
            Ok(())
        });
    }

    /// Acts on the time that has passed.
    pub fn refresh(self: &Arc<Self>) {
        self.act(|replica| replica.advance(Time::now()));
    }

    pub fn append(
        self: &Arc<Self>,
        batch: Checked<'_>,
        acks: Acks,
        leader_epoch: Option<LeaderEpoch>,
        lease_holds: bool,
        now: Now,
    ) -> Result<Stored, ApiError> {
        self.append_cleared(batch, None, acks, leader_epoch, lease_holds, now)
    }

    /// Refuses a transactional batch whose transaction has ended since `clearance` was given.
    pub fn append_cleared(
        self: &Arc<Self>,
        batch: Checked<'_>,
        clearance: Option<Clearance>,
        acks: Acks,
        leader_epoch: Option<LeaderEpoch>,
        lease_holds: bool,
        now: Now,
    ) -> Result<Stored, ApiError> {
        let mut state = self.state.lock();
        let (appended, receipt, outcome, log_start) =
            self.update_locked(&mut state, now, |replica| {
                replica.check_epoch(leader_epoch).or(Err(ErrorCode::NotLeaderOrFollower))?;
                if let Some((clearance, sender)) = clearance.zip(batch.header().producer) {
                    replica.check_clearance(
                        Writer { id: sender.id, epoch: sender.epoch },
                        clearance,
                    )?;
                }
                let (appended, receipt) = replica.append(batch, acks, lease_holds, now)?;
                Ok((appended, receipt, replica.outcome(&receipt), replica.log.start_offset()))
            })?;
        let commit = outcome.map(Commit::Settled).unwrap_or_else(|| {
            let (sender, receiver) = oneshot::channel();
            let queue = &mut state.waiters[usize::from(acks == Acks::All)];
            // A retry of an earlier batch belongs before later ones.
            let place = queue.partition_point(|(earlier, _)| earlier.end <= receipt.end);
            queue.insert(place, (receipt, sender));
            Commit::Waiting(receiver)
        });
        Ok(Stored { appended, log_start, commit })
    }

    /// Waits until no sync that `flush.messages` or `flush.before.ack` requires is pending.
    pub async fn durable(&self) {
        loop {
            let synced = self.synced.notified();
            if self.inspect(|replica| Ok(replica.durable_end() < replica.log.end_offset()))
                != Ok(true)
            {
                return;
            }
            synced.await;
        }
    }

    pub fn followed(&self) -> Option<BrokerId> {
        self.inspect(|replica| Ok(replica.followed())).ok()?
    }

    pub fn watch(&self, watcher: Watcher) {
        self.state.lock().watchers.push(watcher);
    }

    pub fn unwatch(&self, watcher: &Watcher) {
        self.state.lock().watchers.retain(|other| !other.is(watcher));
    }

    /// Takes the replica out for good. From now on requests get `code`.
    pub fn retire(&self, code: ErrorCode) -> Option<Replica> {
        let mut state = self.state.lock();
        let replica = std::mem::replace(&mut state.replica, Err(code)).ok()?;
        self.dir().replica_count.fetch_sub(1, Ordering::Relaxed);
        state.waiters = Default::default();
        let change = Change { role: true, log_end: false, committed: false, log_start: false };
        state.watchers.iter().for_each(|watcher| watcher.tell(change));
        self.synced.notify_waiters();
        Some(replica)
    }

    fn explain(&self, failure: Failure) -> ApiError {
        match failure {
            Failure::Refused(error) => error,
            Failure::Storage(error) => self.dir().report(&error),
        }
    }

    fn update_locked<T>(
        self: &Arc<Self>,
        state: &mut State,
        now: Now,
        change: impl FnOnce(&mut Replica) -> Result<T, Failure>,
    ) -> Result<T, ApiError> {
        let replica = state.replica.as_mut().map_err(|code| *code)?;
        let before = Marks::of(replica);
        let result = change(replica);
        self.settle(state, before, now);
        result.map_err(|failure| self.explain(failure))
    }

    fn settle(self: &Arc<Self>, state: &mut State, before: Marks, now: Now) {
        let Ok(replica) = &mut state.replica else { return };
        let after = Marks::of(replica);
        if after != before {
            let change = Change {
                role: after.role != before.role,
                log_end: after.log_end != before.log_end,
                committed: after.committed != before.committed,
                log_start: after.log_start != before.log_start,
            };
            state.watchers.iter().for_each(|watcher| watcher.tell(change));
            if change.committed {
                self.dir.load().note_advance();
            }
        }
        for queue in &mut state.waiters {
            while let Some(outcome) = queue.front().and_then(|waiter| replica.outcome(&waiter.0))
                && let Some((_, sender)) = queue.pop_front()
            {
                // The request may have timed out.
                let _ = sender.send(outcome);
            }
        }
        if let Some(proposal) = replica.take_proposal() {
            self.proposals.push(self.clone(), proposal);
        }
        if !state.is_syncing && replica.log.wants_sync(now.wall) {
            state.is_syncing = true;
            let partition = self.clone();
            tokio::task::spawn_blocking(move || partition.sync());
        }
        let deadline = replica.next_deadline(now.time);
        if let Some(deadline) = deadline.filter(|_| deadline != state.alarm) {
            let partition = self.clone();
            tokio::spawn(async move {
                tokio::time::sleep_until(deadline.instant().into()).await;
                partition.refresh();
            });
        }
        state.alarm = deadline;
    }

    /// One sync covers every append that came while the one before it ran.
    fn sync(self: Arc<Self>) {
        loop {
            let mut state = self.state.lock();
            let wall = now().wall;
            let due = state.replica.as_mut().ok().filter(|replica| replica.log.wants_sync(wall));
            let Some(job) = due.and_then(|replica| replica.log.sync_job(wall)) else {
                state.is_syncing = false;
                return;
            };
            drop(state);
            let done = job.run();
            let noted = self.update(|replica| {
                replica.log.synced(done)?;
                replica.advance(Time::now());
                Ok(())
            });
            self.synced.notify_waiters();
            if noted.is_err() && self.state.lock().replica.is_ok() {
                std::thread::sleep(SYNC_RETRY);
            }
        }
    }
}

//! Replicas on their way from one log directory to another. They move one at a time.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use zooka_config::keys;
use zooka_log::{Move, StorageError};
use zooka_types::{ErrorCode, Time, Timestamp, TopicPartition};

use super::Dir;
use crate::Broker;
use crate::broker::blocking;
use crate::replicas::Partition;

const MAX_PIECE_BYTES: i64 = 1 << 20;
/// Replicas that are not here yet, and for which a directory has been named.
const MAX_WISHES: usize = 200_000;
/// How soon a rate of zero is looked at again.
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Moves {
    /// Held through each piece, so that a move is never abandoned in the middle of one.
    under_way: Mutex<BTreeMap<TopicPartition, Moving>>,
    wishes: Mutex<HashMap<TopicPartition, Arc<Dir>>>,
    begun: Notify,
}

struct Moving {
    partition: Arc<Partition>,
    target: Arc<Dir>,
    copy: Move,
}

pub(crate) struct FutureReplica {
    pub dir: Arc<Dir>,
    pub bytes: u64,
    pub offset_lag: i64,
}

impl Moves {
    /// Has the replica created in `target` if it comes to this broker.
    pub fn wish(&self, id: TopicPartition, target: &Arc<Dir>) {
        let mut wishes = self.wishes.lock();
        if wishes.len() < MAX_WISHES {
            wishes.insert(id, target.clone());
        }
    }

    pub fn take_wish(&self, id: &TopicPartition) -> Option<Arc<Dir>> {
        self.wishes.lock().remove(id).filter(|dir| !dir.is_failed())
    }

    /// It blocks. A move to where the replica is calls off the one that is under way.
    pub fn begin(&self, partition: &Arc<Partition>, target: &Arc<Dir>) -> Result<(), ErrorCode> {
        let mut under_way = self.under_way.lock();
        let is_same = |known: &Moving| {
            Arc::ptr_eq(&known.target, target) && Arc::ptr_eq(&known.partition, partition)
        };
        if under_way.get(&partition.id).is_some_and(is_same) {
            return Ok(());
        }
        if let Some(earlier) = under_way.remove(&partition.id) {
            earlier.abandon();
        }
        let stays = Arc::ptr_eq(&partition.dir(), target);
        let begun =
            partition.inspect(|replica| Ok((!stays).then(|| replica.log.begin_move(&target.logs))));
        if let Some(copy) = begun.map_err(|error| error.code)? {
            let copy = copy.map_err(|error| target.report(&error).code)?;
            let moving = Moving { partition: partition.clone(), target: target.clone(), copy };
            under_way.insert(partition.id.clone(), moving);
            self.begun.notify_one();
        }
        Ok(())
    }

    /// It blocks.
    pub fn future_of(&self, id: &TopicPartition) -> Option<FutureReplica> {
        let under_way = self.under_way.lock();
        let Moving { partition, target, copy } = under_way.get(id)?;
        let offset_lag = partition.inspect(|replica| Ok(replica.log.lag_of(copy))).ok()?;
        Some(FutureReplica { dir: target.clone(), bytes: copy.copied_bytes(), offset_lag })
    }

    /// It blocks. Due before a replica is deleted: a start would take a copy alone for the replica.
    pub fn call_off(&self, id: &TopicPartition) {
        if let Some(moving) = self.under_way.lock().remove(id) {
            moving.abandon();
        }
    }

    /// Gives the bytes that it copied, or `None` if there is nothing to move.
    fn advance(&self, max_bytes: u32) -> Option<usize> {
        let mut under_way = self.under_way.lock();
        let mut first = under_way.first_entry()?;
        let outcome = first.get_mut().advance(max_bytes);
        match &outcome {
            Ok(Some(_)) => {}
            Ok(None) => drop(first.remove()),
            Err(error) => first.remove().fail(error),
        }
        // Or else requests would wait for the whole move.
        parking_lot::MutexGuard::unlock_fair(under_way);
        Some(outcome.ok().flatten().unwrap_or(0))
    }
}

impl Moving {
    /// Gives `None` once the move is over. If the broker stops, the next start takes it up.
    fn advance(&mut self, max_bytes: u32) -> Result<Option<usize>, StorageError> {
        let Moving { partition, target, copy } = self;
        let piece = partition.inspect(|replica| Ok(replica.log.next_piece(copy, max_bytes)));
        let Ok(piece) = piece else { return Ok(None) };
        if let Some(piece) = piece? {
            let bytes = piece.record_bytes();
            return copy.copy(piece).map(|()| Some(bytes));
        }
        let source = partition.dir();
        let finished = partition.update(|replica| {
            let job = replica.log.finish_move(copy, replica.high_watermark(), Timestamp::now());
            replica.advance(Time::now());
            Ok(job.inspect(|_| partition.moved_to(target.clone())))
        });
        if let Ok(job) = finished {
            source.delete_later(job?);
            tracing::info!("{} has moved to {}", partition.id, target.logs.path().display());
        }
        Ok(None)
    }

    fn fail(self, error: &StorageError) {
        tracing::error!(
            "{} cannot move: {error}; ask again once that is mended",
            self.partition.id
        );
        let source = self.partition.dir();
        let is_at_target = error.path.starts_with(self.target.logs.path());
        let at_fault = if is_at_target { &self.target } else { &source };
        at_fault.report(error);
        if self.copy.is_committed() {
            source.fail(error);
        }
        self.abandon();
    }

    fn abandon(self) {
        if let Err(error) = self.copy.abandon() {
            self.target.report(&error);
        }
    }
}

fn take_up_interrupted(broker: &Broker) {
    let storage = &broker.storage;
    for (id, path) in &storage.interrupted_moves {
        let target = storage.live_dirs().find(|dir| dir.logs.path() == path);
        if let Some((partition, target)) = broker.replicas.get(&id.topic, id.index).zip(target)
            && let Err(code) = storage.moves.begin(&partition, target)
        {
            tracing::error!("{id} cannot move on to {}: {code}", path.display());
        }
    }
}

pub(crate) async fn moves(broker: Arc<Broker>) {
    let starter = broker.clone();
    blocking(move || take_up_interrupted(&starter)).await;
    loop {
        let rate = broker.config().get(keys::REPLICA_ALTER_LOG_DIRS_IO_MAX_BYTES_PER_SECOND);
        if rate == 0 {
            tokio::time::sleep(PAUSE).await;
            continue;
        }
        let (mover, max_bytes) = (broker.clone(), rate.clamp(1, MAX_PIECE_BYTES) as u32);
        let began = tokio::time::Instant::now();
        match blocking(move || mover.storage.moves.advance(max_bytes)).await {
            Some(bytes) => {
                let owed = Duration::from_secs_f64(bytes as f64 / rate as f64)
                    .saturating_sub(began.elapsed());
                if !owed.is_zero() {
                    tokio::time::sleep(owed).await;
                }
            }
            None => broker.storage.moves.begun.notified().await,
        }
    }
}

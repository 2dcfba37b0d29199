//! Compaction: finds the logs that are due, and runs their passes on threads that may block.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use zooka_config::{BrokerConfig, keys};
use zooka_log::{Cleaned, CompactionHost, KeyBudget, StorageError};
use zooka_types::{Timestamp, TopicPartition};

use super::upkeep::maintain;
use crate::Broker;
use crate::broker::blocking;
use crate::replicas::Partition;

/// With less, an idle broker would do little but look for work.
const SHORTEST_BACKOFF: Duration = Duration::from_millis(10);
/// A throttled pass sleeps about this long at a time, and then looks whether its log is still there.
const NAP: Duration = Duration::from_millis(50);

pub(crate) async fn compaction(broker: Arc<Broker>) {
    let damaged = Arc::new(Mutex::new(HashMap::new()));
    let mut was_busy = false;
    loop {
        let config = broker.config();
        if !was_busy {
            tokio::time::sleep(config.get(keys::LOG_CLEANER_BACKOFF_MS).max(SHORTEST_BACKOFF))
                .await;
        }
        let (broker, damaged) = (broker.clone(), damaged.clone());
        was_busy = config.get(keys::LOG_CLEANER_ENABLE)
            && blocking(move || round(&broker, &damaged)).await;
    }
}

/// Gives each log that is due one pass, the dirtiest first. Says whether any pass was completed.
///
/// `damaged` maps each corrupt log to its count of skipped ranges. A new count gives it another pass.
fn round(broker: &Broker, damaged: &Mutex<HashMap<TopicPartition, usize>>) -> bool {
    let count_skipped_ranges = |partition: &Partition| {
        partition.inspect(|replica| Ok(replica.log.count_skipped_ranges())).unwrap_or_default()
    };
    damaged.lock().retain(|id, skipped_count| {
        let partition = broker.replicas.get(&id.topic, id.index);
        partition.is_some_and(|partition| count_skipped_ranges(&partition) == *skipped_count)
    });
    let candidates = broker.replicas.with_settings(|log| log.compacts);
    let candidates = candidates.filter(|each| !damaged.lock().contains_key(&each.id));
    let with_ratio = |partition: Arc<Partition>| {
        let ratio = partition.update(|replica| {
            let stable = replica.get_compaction_limit(zooka_types::Time::now());
            Ok(replica.log.compaction_due(stable, Timestamp::now())?)
        });
        Some((ratio.ok()??, partition))
    };
    let mut due: Vec<_> = candidates.filter_map(with_ratio).collect();
    due.sort_by(|a, b| a.0.total_cmp(&b.0));

    let config = broker.config();
    let threads = due.len().min(config.get(keys::LOG_CLEANER_THREADS).unsigned_abs() as usize);
    let (due, runtime) = (Mutex::new(due), tokio::runtime::Handle::current());
    let work = || {
        let _runtime = runtime.enter();
        let mut completed = false;
        for (_, partition) in std::iter::from_fn(|| due.lock().pop()) {
            let skipped_count = count_skipped_ranges(&partition);
            match compact(&partition, &config, threads) {
                Ok(is_complete) => completed |= is_complete,
                Err(error) if error.is_damage() => {
                    let id = &partition.id;
                    tracing::error!(
                        "{error}; {id} is not compacted until a restart. If another replica is in sync, a restart fetches the corrupt batches again"
                    );
                    damaged.lock().insert(id.clone(), skipped_count);
                    // `inspect` reports a storage error itself.
                    let _ =
                        partition.inspect(|replica| Ok(replica.log.find_corrupt_ranges(&error)?));
                }
                Err(error) => drop(partition.dir().report(&error)),
            }
            // Retention has had to pass the log over meanwhile.
            maintain(&partition);
        }
        completed
    };
    std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        let outcomes = workers.into_iter().map(|worker| worker.join());
        let completed =
            outcomes.map(|end| end.unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        completed.filter(|completed| *completed).count() > 0
    })
}

/// The threads share the memory and the rate that the settings allow.
fn compact(
    partition: &Arc<Partition>,
    config: &BrokerConfig,
    threads: usize,
) -> Result<bool, StorageError> {
    let pass = partition.inspect(|replica| {
        let stable = replica.get_compaction_limit(zooka_types::Time::now());
        Ok(replica.log.compaction(stable, Timestamp::now())?)
    });
    let Ok(Some(pass)) = pass else { return Ok(false) };
    let budget = KeyBudget {
        bytes: config.get(keys::LOG_CLEANER_DEDUPE_BUFFER_SIZE).max(0) as usize / threads,
        load_factor: config.get(keys::LOG_CLEANER_IO_BUFFER_LOAD_FACTOR),
        seed: RandomState::new().hash_one(()),
    };
    let rate = config.get(keys::LOG_CLEANER_IO_MAX_BYTES_PER_SECOND) / threads as f64;
    let mut host =
        Host { partition, rate: rate.max(1.0), began: Instant::now(), bytes: 0.0, checked: 0.0 };
    let Some(done) = pass.run(budget, &mut host)? else { return Ok(false) };
    let noted = partition.inspect(|replica| {
        replica.log.compacted(done);
        Ok(())
    });
    tracing::debug!("compacted {} in {:?}", partition.id, host.began.elapsed());
    Ok(noted.is_ok())
}

struct Host<'a> {
    partition: &'a Arc<Partition>,
    /// In bytes a second.
    rate: f64,
    began: Instant,
    bytes: f64,
    /// The bytes when the clock was last read.
    checked: f64,
}

impl CompactionHost for Host<'_> {
    fn pace(&mut self, bytes: usize) {
        self.bytes += bytes as f64;
        if self.bytes - self.checked < self.rate * NAP.as_secs_f64() {
            return;
        }
        self.checked = self.bytes;
        while self.began.elapsed().as_secs_f64() < self.bytes / self.rate
            && self.partition.inspect(|_| Ok(())).is_ok()
        {
            std::thread::sleep(NAP);
        }
    }

    fn swap_in(&mut self, cleaned: Cleaned) -> Result<(), StorageError> {
        let swapped = self.partition.inspect(|replica| Ok(replica.log.swap_in(cleaned)));
        // A replica that has gone has cancelled the pass.
        if let Ok(job) = swapped {
            super::delete_segments(self.partition, job?);
        }
        Ok(())
    }
}

//! The work on logs that no request asks for. Each job has one timer for all partitions.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::sleep;
use zooka_config::keys;
use zooka_types::Timestamp;

use crate::Broker;
use crate::broker::blocking;
use crate::replicas::Partition;
use crate::settings::retry_until_success;

/// A file that was not used for this long is closed.
const IDLE_FILE_AGE: Duration = Duration::from_secs(30);

/// How soon a topic's new `flush.ms` is noticed.
const SYNC_CHECK_MAX: Duration = Duration::from_secs(5);
const SYNC_CHECK_MIN: Duration = Duration::from_millis(10);

pub(crate) async fn checkpoints(broker: Arc<Broker>) {
    let mut since_closing = Duration::ZERO;
    loop {
        let interval = broker.config().get(keys::REPLICA_HIGH_WATERMARK_CHECKPOINT_INTERVAL_MS);
        sleep(interval).await;
        since_closing += interval;
        let closes_files = since_closing >= IDLE_FILE_AGE;
        let broker = broker.clone();
        blocking(move || {
            for dir in broker.storage.live_dirs() {
                if dir.has_advanced.swap(false, Ordering::SeqCst) {
                    dir.logs.update_high_watermarks(|| broker.replicas.high_watermarks(dir));
                }
                if let Err(error) = dir.logs.checkpoint([]) {
                    dir.report(&error);
                }
                if closes_files {
                    // So that a disk that stays full is reported again.
                    dir.is_full.store(false, Ordering::Relaxed);
                }
            }
            if closes_files {
                broker.storage.files.close_idle();
            }
        })
        .await;
        if closes_files {
            since_closing = Duration::ZERO;
        }
    }
}

pub(crate) async fn retention(broker: Arc<Broker>) {
    loop {
        let config = broker.config();
        let intervals =
            [keys::LOG_RETENTION_CHECK_INTERVAL_MS, keys::PRODUCER_ID_EXPIRATION_CHECK_INTERVAL_MS];
        sleep(config.get(intervals[0]).min(config.get(intervals[1]))).await;
        let broker = broker.clone();
        blocking(move || broker.replicas.all().for_each(|partition| maintain(&partition))).await;
    }
}

pub(super) fn maintain(partition: &Arc<Partition>) {
    let job = partition
        .update(|replica| Ok(replica.log.maintain(replica.high_watermark(), Timestamp::now())?));
    if let Ok(job) = job {
        super::delete_segments(partition, job);
    }
}

/// Honours `flush.ms` for logs that no later append comes to.
pub(crate) async fn timed_syncs(broker: Arc<Broker>) {
    loop {
        let mut wait = SYNC_CHECK_MAX;
        for partition in broker.replicas.with_settings(|log| log.flush_interval.is_some()) {
            if let Some(interval) = partition.settings().log.flush_interval {
                partition.refresh();
                wait = wait.min(interval / 2);
            }
        }
        sleep(wait.max(SYNC_CHECK_MIN)).await;
    }
}

/// Takes the replicas of each failed directory offline. Returns when no directory is left.
pub(crate) async fn failures(broker: Arc<Broker>) -> String {
    loop {
        broker.storage.on_failure.notified().await;
        if broker.storage.live_dirs().next().is_none() {
            return "every log directory has failed; repair or replace the disks".to_owned();
        }
        {
            let _turn = broker.fence.lock().await;
            crate::replicas::take_failed_offline(&broker);
        }
        retry_until_success(|| broker.zk.report_failed_log_dir(broker.id)).await;
    }
}

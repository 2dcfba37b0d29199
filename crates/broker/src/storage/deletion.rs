//! Removes the files of deleted segments and replicas after `file.delete.delay.ms`.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use zooka_config::topic_keys;
use zooka_log::{DeleteJob, Log};
use zooka_types::{ErrorCode, Timestamp};

use super::Dir;
use crate::replicas::Partition;

impl Dir {
    /// Removes files on a thread that may wait for the disk. A deleted replica's directory stays
    /// until its deadline.
    pub fn delete_later(self: &Arc<Self>, mut job: DeleteJob) {
        for (delay, delayed_job) in job.take_delayed_jobs(Timestamp::now()) {
            self.schedule_deletion(delayed_job, delay);
        }
        self.spawn_deletion(job);
    }

    /// Runs `job` after `delay`, or as soon as the disk is full.
    fn schedule_deletion(self: &Arc<Self>, job: DeleteJob, delay: Duration) {
        let mut disk_full = self.disk_full.subscribe();
        if job.is_empty() || self.is_full.load(Ordering::Relaxed) {
            return self.spawn_deletion(job);
        }
        // A broker that has stopped must not keep its directory locked for this.
        let dir = Arc::downgrade(self);
        tokio::spawn(async move {
            let _ = tokio::time::timeout(delay, disk_full.changed()).await;
            if let Some(dir) = dir.upgrade() {
                dir.spawn_deletion(job);
            }
        });
    }

    fn spawn_deletion(self: &Arc<Self>, job: DeleteJob) {
        if !job.is_empty() {
            let dir = self.clone();
            tokio::task::spawn_blocking(move || job.run().map_err(|error| dir.report(&error)));
        }
    }
}

fn get_delete_delay(partition: &Partition) -> Duration {
    partition.settings().config.get(topic_keys::FILE_DELETE_DELAY_MS)
}

pub(super) fn delete_segments(partition: &Partition, job: DeleteJob) {
    partition.dir().schedule_deletion(job, get_delete_delay(partition));
}

/// `log` is the one that `partition` had. It blocks for a rename and a sync.
pub(crate) fn delete_replica(partition: &Partition, log: Log) -> Result<(), ErrorCode> {
    let (dir, deadline) = (partition.dir(), Timestamp::now() + get_delete_delay(partition));
    let job = dir.logs.delete_after(log, deadline).map_err(|error| dir.report(&error).code)?;
    dir.delete_later(job);
    Ok(())
}

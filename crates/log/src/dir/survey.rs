//! What a log directory holds, as found without a write.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use zooka_types::{Timestamp, TopicPartition};

use super::futures::Futures;
use super::marks::Marks;
use super::meta::{self, MetaFile};
use super::{Mark, Meta, Replica, in_parallel};
use crate::disk::Disk;
use crate::error::{At, OpenError};
use crate::names;

/// Kafka's own, and the one that a file system puts at the top of a volume.
const SKIPPED_DIRS: [&str; 3] = ["remote-log-index-cache", "__cluster_metadata-0", "lost+found"];

pub(super) struct Survey {
    /// Sorted.
    pub replicas: Vec<Replica>,
    /// Each with the time until which it stays.
    pub deleted: Vec<(PathBuf, Timestamp)>,
    /// Deleted or set aside, and so missing with good reason.
    pub given_up: BTreeSet<TopicPartition>,
    pub futures: Futures,
    pub last_boot: Option<String>,
    pub was_clean: bool,
    /// We ran here, and did not stop cleanly.
    pub was_ours: bool,
    pub has_recovery_points: bool,
    /// The checkpoint has the log start offset of every log.
    pub has_log_starts: bool,
    /// Another broker has run since `zooka-boot` was written.
    pub is_boot_file_stale: bool,
    pub has_cleaner_checkpoint: bool,
    pub has_contiguous_offsets: bool,
}

impl Survey {
    pub fn take(
        disk: &(dyn Disk + 'static),
        path: &Path,
        marks: &Marks,
    ) -> Result<Survey, OpenError> {
        let entries = disk.list(path).at(path)?;
        let has = |name| entries.iter().any(|entry| entry.name == name);
        let (mut partitions, mut deleted, mut given_up) = (Vec::new(), Vec::new(), BTreeSet::new());
        let mut futures = Vec::new();
        for entry in entries.iter().filter(|entry| entry.is_dir) {
            match (names::partition(&entry.name), names::tagged(&entry.name)) {
                _ if SKIPPED_DIRS.contains(&entry.name.as_str()) => {}
                (Some(partition), _) => partitions.push(partition),
                (_, Some((partition, "delete"))) => {
                    given_up.insert(partition);
                    let dir = path.join(&entry.name);
                    let deadline = meta::read_delete_deadline(disk, &dir)?;
                    deleted.push((dir, deadline));
                }
                (_, Some((partition, "stray"))) => {
                    given_up.insert(partition);
                }
                (_, Some((partition, "future"))) => {
                    given_up.insert(partition.clone());
                    futures.push((partition, path.join(&entry.name)));
                }
                _ => {
                    let reason = "is not named topic-partition; move it out of the log directory";
                    return Err(OpenError::not_understood(&path.join(&entry.name), reason));
                }
            }
        }
        partitions.sort_unstable();
        let was_clean = has(names::CLEAN_SHUTDOWN);
        let has_flag = meta::has_log_start_flag(disk, path)?;
        let is_boot_file_stale = !was_clean && has_flag && marks.has_foreign_checkpoint;
        let was_ours = has(names::BOOT) && !is_boot_file_stale;
        let replicas = in_parallel(&partitions, None, |partition| -> Result<_, OpenError> {
            let dir = path.join(partition.to_string());
            let replica = Replica::survey(disk, &dir, partition.clone())?;
            if was_clean || !was_ours {
                replica.vet(disk, &dir)?;
            }
            Ok(replica)
        })?;
        Ok(Survey {
            replicas,
            deleted,
            given_up,
            futures: Futures::found(futures),
            last_boot: meta::read_boot_id(disk, &path.join(names::BOOT))?.filter(|_| was_ours),
            was_clean,
            was_ours,
            has_log_starts: has_flag && !is_boot_file_stale,
            is_boot_file_stale,
            has_cleaner_checkpoint: has(Mark::Cleaned.file_name()),
            has_contiguous_offsets: has(Mark::Contiguous.file_name()),
            has_recovery_points: has(Mark::RecoveryPoint.file_name()),
        })
    }
}

pub struct Contents {
    pub meta: Option<Meta>,
    pub replicas: Vec<TopicPartition>,
}

impl Contents {
    /// Fails where `LogDir::open` would. It takes no lock, so a broker may be using the directory.
    pub fn of(disk: Arc<dyn Disk>, path: &Path) -> Result<Contents, OpenError> {
        let meta = MetaFile::read(&*disk, path)?.map(|file| file.meta);
        let survey = Survey::take(&*disk, path, &Marks::read(disk.clone(), path)?)?;
        Ok(Contents {
            meta,
            replicas: survey.replicas.into_iter().map(|it| it.partition).collect(),
        })
    }
}

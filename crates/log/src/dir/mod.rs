//! One of a broker's log directories.

mod futures;
mod marks;
mod meta;
mod replica;
mod survey;
mod vet;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::Mutex;
use zooka_types::{Offset, Timestamp, TopicId, TopicName, TopicPartition};

pub use futures::Fate;
pub(crate) use marks::Mark;
pub use meta::Meta;
pub(crate) use replica::Replica;
pub use survey::Contents;

use crate::disk::{Disk, Space};
use crate::error::{At, OpenError, Result, unless_full};
use crate::log::{Stop, Trust};
use crate::place::Place;
use crate::{DeleteJob, Log, LogConfig, OpenFiles, names};
use marks::Marks;
use meta::MetaFile;
use survey::Survey;

/// Fewer replicas than this are not worth a thread.
const REPLICAS_PER_THREAD: usize = 16;
/// More than one, since on a cold disk they mostly wait.
const THREADS_PER_CORE: usize = 4;

/// What a directory and its logs have in common.
pub(crate) struct Shared {
    pub disk: Arc<dyn Disk>,
    pub path: PathBuf,
    pub files: Arc<OpenFiles>,
    pub marks: Marks,
    /// Neither closed nor deleted. A log that was only dropped stays counted.
    pub open_logs: AtomicUsize,
    sync_failed: AtomicBool,
    /// Apache Kafka made this directory, and may get it back.
    pub is_kafkas: bool,
}

impl Shared {
    /// Writes one of a replica's small files. We rebuild one that a loss of power tears, and so
    /// spare the sync; Kafka would refuse to start.
    pub fn replace_small_file(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        if self.is_kafkas {
            self.disk.replace_synced(path, bytes)
        } else {
            self.disk.replace(path, bytes)
        }
    }

    /// As `replace_small_file`, where there is none yet.
    pub fn create_small_file(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        if self.is_kafkas {
            self.disk.replace_synced(path, bytes)
        } else {
            self.disk.write(path, bytes).map(drop)
        }
    }

    /// Makes the log start offsets durable, so that the next start does not take deleted segments
    /// for missing ones. On a full disk it turns that check off instead.
    pub fn save_log_starts(&self) -> Result<()> {
        self.clear_flag_if_full(self.marks.save(&[Mark::LogStart]))
    }

    /// Must precede a truncation to `limit`: after a kill, a log that ends below its checkpointed
    /// high watermark has lost records. On a full disk it turns that check off instead.
    pub fn limit_high_watermark(&self, partition: &TopicPartition, limit: Offset) -> Result<()> {
        self.clear_flag_if_full(self.marks.limit_high_watermark(partition, limit))
    }

    fn clear_flag_if_full(&self, save_result: Result<()>) -> Result<()> {
        match save_result {
            Err(error) if error.is_full() => {
                unless_full(meta::clear_log_start_flag(&*self.disk, &self.path))
            }
            result => result,
        }
    }

    pub fn distrust_cache(&self) {
        self.sync_failed.store(true, Ordering::SeqCst);
        // Without its contents the file still says that we were here, but names no boot.
        if let Err(error) = self.disk.write(&self.path.join(names::BOOT), &[]) {
            tracing::warn!("cannot record that a sync failed: {error}");
        }
    }
}

pub struct LogDir {
    shared: Arc<Shared>,
    meta: Mutex<Option<MetaFile>>,
    replicas: Vec<TopicPartition>,
    was_clean: bool,
    /// Until `load` takes it.
    survey: Mutex<Option<Survey>>,
    loaded: AtomicBool,
    recovery_threads: Mutex<Option<usize>>,
    _lock: Box<dyn Send + Sync>,
}

pub struct Loaded {
    /// Each with its high watermark.
    pub logs: Vec<(Log, Offset)>,
    /// Replicas and segments whose deletion had begun.
    pub leftovers: DeleteJob,
    /// Recovery dropped or skipped bytes, a segment or a log is missing, a log ends below its
    /// checkpoints, or a log has a `first_lost_offset`.
    pub has_lost_records: bool,
    /// The last stop was unclean, and unsynced writes may not have survived it.
    pub page_cache_lost: bool,
}

impl LogDir {
    /// Creates the directory if need be, locks it, and looks at it. It changes nothing else, so a
    /// broker can open all of its directories, and refuse to start, before it loads any.
    pub fn open(
        disk: Arc<dyn Disk>,
        path: &Path,
        files: Arc<OpenFiles>,
    ) -> Result<LogDir, OpenError> {
        create_durably(&*disk, path)?;
        let lock = disk.lock(&path.join(names::LOCK)).at(path)?;
        let lock = lock.ok_or_else(|| OpenError::Locked(path.to_owned()))?;
        let marks = Marks::read(disk.clone(), path)?;
        let (meta, survey) = (MetaFile::read(&*disk, path)?, Survey::take(&*disk, path, &marks)?);
        let partitions: Vec<_> = survey.replicas.iter().map(|it| it.partition.clone()).collect();
        let is_kafkas = meta.as_ref().is_some_and(|file| file.is_kafkas);
        let (open_logs, sync_failed) = (partitions.len().into(), false.into());
        let path = path.to_owned();
        let shared = Shared { disk, path, files, marks, open_logs, sync_failed, is_kafkas };
        Ok(LogDir {
            shared: Arc::new(shared),
            meta: meta.into(),
            replicas: partitions,
            was_clean: survey.was_clean,
            survey: Some(survey).into(),
            loaded: false.into(),
            recovery_threads: None.into(),
            _lock: lock,
        })
    }

    pub fn path(&self) -> &Path {
        &self.shared.path
    }

    pub fn meta(&self) -> Option<Meta> {
        self.meta.lock().as_ref().map(|file| file.meta.clone())
    }

    /// Blocks for a sync, unless the file says this already.
    pub fn write_meta(&self, meta: &Meta) -> Result<()> {
        let mut known = self.meta.lock();
        if known.as_ref().is_some_and(|file| file.meta == *meta) {
            return Ok(());
        }
        let mut file = known.clone().unwrap_or_default();
        file.meta = meta.clone();
        self.shared.disk.replace_synced(&self.path().join(names::META), &file.render())?;
        self.sync_names()?;
        *known = Some(file);
        Ok(())
    }

    /// The replicas that were there when the directory was opened.
    pub fn replicas(&self) -> Vec<TopicPartition> {
        self.replicas.clone()
    }

    pub fn was_clean(&self) -> bool {
        self.was_clean
    }

    pub fn space(&self) -> Result<Space> {
        self.shared.disk.space(self.path()).at(self.path())
    }

    /// For `load`, in place of four for each core.
    pub fn set_recovery_threads(&self, count: usize) {
        *self.recovery_threads.lock() = Some(count);
    }

    /// Recovers every log. Call it once, before `create`. If `boot_id` is the one that the last load
    /// was given, the page cache has lost nothing, and only the last few writes are read again.
    pub fn load(
        &self,
        boot_id: Option<&str>,
        config: &(dyn Fn(&TopicName) -> Arc<LogConfig> + Sync),
        now: Timestamp,
    ) -> Result<Loaded, OpenError> {
        let survey = self.survey.lock().take().expect("a log directory is loaded once");
        let Shared { disk, marks, path, .. } = &*self.shared;
        let stop = match survey.last_boot.as_deref() {
            _ if self.was_clean => Stop::Clean,
            Some(last) if Some(last) == boot_id.map(str::trim) => Stop::Killed,
            _ if survey.was_ours && survey.has_recovery_points => Stop::PowerLost,
            _ => Stop::Unknown,
        };
        if self.was_clean || survey.is_boot_file_stale {
            disk.remove_if_found(&path.join(names::BOOT))?;
            disk.remove_if_found(&path.join(names::CLEAN_SHUTDOWN))?;
        }
        // Also after an unclean stop: recovery relies on checkpoints whose rename may be unsynced.
        self.sync_names()?;
        survey.futures.settle(self)?;
        let are_copies_equal = marks.reconcile_with_copies(survey.has_log_starts)?;
        let missing = marks.keep_only(|partition| self.replicas.binary_search(partition).is_ok());
        let has_lost_records =
            AtomicBool::new(missing.iter().any(|gone| !survey.given_up.contains(gone)));

        let threads = *self.recovery_threads.lock();
        let logs = in_parallel(&survey.replicas, threads, |replica| -> Result<_> {
            let partition = &replica.partition;
            let mark = |mark| marks.get(mark, partition);
            let (recovery_point, log_start) = (mark(Mark::RecoveryPoint), mark(Mark::LogStart));
            let high_watermark = mark(Mark::HighWatermark);
            let has_checksums = survey.has_log_starts;
            let is_log_start_exact = has_checksums && are_copies_equal;
            let config = config(&partition.topic);
            let may_be_compacted = config.compacts
                || mark(Mark::Cleaned) > Offset(0)
                || !survey.has_cleaner_checkpoint
                || !are_copies_equal;
            let is_contiguous_offset_current =
                survey.has_log_starts && survey.has_contiguous_offsets;
            let mut trust = Trust {
                stop,
                recovery_point,
                log_start,
                is_log_start_exact,
                has_checksums,
                written_offset: (stop == Stop::Killed && survey.has_log_starts)
                    .then_some(high_watermark),
                has_unrecorded_gaps: may_be_compacted && !is_contiguous_offset_current,
            };
            if survey.futures.is_adopted(partition) {
                // Nothing shows whether the copy was complete.
                trust = Trust {
                    stop: Stop::Unknown,
                    recovery_point: Offset(0),
                    log_start,
                    is_log_start_exact: false,
                    has_checksums: false,
                    written_offset: None,
                    has_unrecorded_gaps: may_be_compacted,
                };
                has_lost_records.store(true, Ordering::SeqCst);
            }
            let (log, has_dropped_bytes) =
                Log::recover(self.place(partition), replica, trust, config, now)?;
            let is_short = log.end_offset() < high_watermark.max(recovery_point);
            let has_loss = log.first_lost_offset().is_some();
            has_lost_records.fetch_or(has_dropped_bytes || is_short || has_loss, Ordering::SeqCst);
            let high_watermark = high_watermark.clamp(log.start_offset(), log.end_offset());
            marks.set(Mark::HighWatermark, partition, high_watermark);
            marks.set(Mark::Cleaned, partition, mark(Mark::Cleaned).min(log.end_offset()));
            Ok((log, high_watermark))
        })?;

        // Kafka's recovery points lie inside segments that will now grow and roll without a sync.
        marks.save_or_drop_recovery_points()?;
        let recovery_points = path.join(Mark::RecoveryPoint.file_name());
        if logs.is_empty() && !survey.has_recovery_points {
            unless_full(disk.write(&recovery_points, &[]).map(drop))?;
        } else if !survey.has_recovery_points {
            marks.touch(Mark::RecoveryPoint);
            unless_full(marks.save_all())?;
        }
        if logs.is_empty() && !survey.has_contiguous_offsets {
            unless_full(disk.write(&path.join(Mark::Contiguous.file_name()), &[]).map(drop))?;
        } else if !survey.has_contiguous_offsets {
            marks.touch(Mark::Contiguous);
        }
        let saved_log_starts =
            marks.save(&[Mark::LogStart, Mark::HighWatermark, Mark::Cleaned, Mark::Contiguous]);
        let has_log_starts = saved_log_starts.is_ok();
        unless_full(saved_log_starts)?;
        if stop != Stop::Killed || has_log_starts != survey.has_log_starts {
            let text = meta::boot_text(boot_id, has_log_starts);
            let boot_path = path.join(names::BOOT);
            unless_full(disk.write(&boot_path, &text).and_then(|file| file.sync().at(&boot_path)))?;
            self.sync_names()?;
        }
        self.loaded.store(true, Ordering::SeqCst);
        let mut leftovers = DeleteJob::with_deadlines(&self.shared, survey.deleted);
        for replica in &survey.replicas {
            let location = self.place(&replica.partition);
            leftovers.add_files(replica.deleted_files().map(|file| location.path_of(file)));
        }
        let page_cache_lost = !matches!(stop, Stop::Clean | Stop::Killed);
        Ok(Loaded {
            logs,
            leftovers,
            has_lost_records: has_lost_records.into_inner(),
            page_cache_lost,
        })
    }

    /// Syncs nothing, unless the checkpoints still name a deleted log of the same name.
    pub fn create(
        &self,
        partition: TopicPartition,
        topic_id: Option<TopicId>,
        config: Arc<LogConfig>,
        now: Timestamp,
    ) -> Result<Log> {
        let (place, disk) = (self.place(&partition), &self.shared.disk);
        let dir = place.dir.clone();
        if self.shared.marks.knows(&partition) && disk.list(&dir).is_err() {
            self.shared.marks.forget(&partition);
            self.shared.marks.save_all()?;
        }
        if let Err(error) = disk.create_dir(&dir) {
            // A try that ran out of descriptors could not remove its directory either.
            if error.kind() != std::io::ErrorKind::AlreadyExists
                || disk
                    .list(&dir)
                    .at(&dir)?
                    .iter()
                    .any(|entry| !entry.name.starts_with(names::PARTITION_METADATA))
            {
                return Err(error).at(&dir);
            }
        }
        match Log::create(place, partition, topic_id, config, now) {
            Ok(log) => {
                self.shared.open_logs.fetch_add(1, Ordering::SeqCst);
                Ok(log)
            }
            Err(error) => disk.remove_tree(&dir).at(&dir).and(Err(error)),
        }
    }

    pub fn delete(&self, log: Log) -> Result<DeleteJob> {
        self.delete_after(log, Timestamp(0))
    }

    /// `DeleteJob::take_delayed_jobs` gives `deadline` back, also from a later start's `leftovers`.
    pub fn delete_after(&self, mut log: Log, mut deadline: Timestamp) -> Result<DeleteJob> {
        let dir = log.place().dir.clone();
        if deadline > Timestamp(0) {
            let text = meta::render_delete_deadline(deadline);
            match self.shared.disk.write(&dir.join(names::DELETE_DEADLINE), &text) {
                Err(error) if error.is_out_of_space() => deadline = Timestamp(0),
                result => unless_full(result.map(drop))?,
            }
        }
        let renamed = match log.give_up("delete") {
            // A longer name may need room that only this deletion can make.
            Err(error) if error.is_full() => {
                self.shared.disk.remove_tree(&dir).at(&dir).map(|()| None)
            }
            renamed => renamed.map(Some),
        };
        Ok(DeleteJob::with_deadlines(
            &self.shared,
            Vec::from_iter(renamed?.map(|dir| (dir, deadline))),
        ))
    }

    /// Keeps the files under a name that no broker serves, and gives that path.
    pub fn set_aside(&self, mut log: Log) -> Result<PathBuf> {
        log.give_up("stray")
    }

    /// Writes the checkpoints that have changed, and blocks for their sync. Partitions that are not
    /// named keep the high watermark that they had.
    pub fn checkpoint(
        &self,
        high_watermarks: impl IntoIterator<Item = (TopicPartition, Offset)>,
    ) -> Result<()> {
        for (partition, offset) in high_watermarks {
            self.shared.marks.set(Mark::HighWatermark, &partition, offset);
        }
        self.shared.marks.save_all()
    }

    /// Sets the high watermarks of the next `checkpoint` while other threads use the logs.
    /// `collect` runs again if one of them is truncated or deleted meanwhile.
    pub fn update_high_watermarks(&self, collect: impl Fn() -> Vec<(TopicPartition, Offset)>) {
        self.shared.marks.update_high_watermarks(collect);
    }

    /// Syncs everything. If every log has been closed, it also leaves the marker which tells the
    /// next broker, zooka or Kafka, that no file needs to be checked.
    pub fn close(
        &self,
        high_watermarks: impl IntoIterator<Item = (TopicPartition, Offset)>,
    ) -> Result<()> {
        let Shared { disk, path, open_logs, sync_failed, .. } = &*self.shared;
        if !self.loaded.load(Ordering::SeqCst) {
            return Ok(());
        }
        let all_closed = open_logs.load(Ordering::SeqCst) == 0;
        disk.sync_tree(path).at(path).inspect_err(|_| self.shared.distrust_cache())?;
        self.checkpoint(high_watermarks)?;
        if all_closed && !sync_failed.load(Ordering::SeqCst) {
            disk.replace_synced(&path.join(names::CLEAN_SHUTDOWN), meta::CLEAN_SHUTDOWN_TEXT)?;
            disk.remove_if_found(&path.join(names::BOOT))?;
            self.sync_names()?;
        }
        Ok(())
    }

    pub(crate) fn place(&self, partition: &TopicPartition) -> Place {
        let dir = self.path().join(partition.to_string()).into();
        Place { shared: self.shared.clone(), dir, stage: names::Stage::Live }
    }

    fn sync_names(&self) -> Result<()> {
        self.shared.disk.sync_dir(self.path()).at(self.path())
    }
}

/// Closes every log, several at a time, and gives the first error.
pub fn close_all(logs: Vec<Log>) -> Result<()> {
    let logs: Vec<_> = logs.into_iter().map(Mutex::new).collect();
    in_parallel(&logs, None, |log| Result::<_>::Ok(log.lock().close()))?.into_iter().collect()
}

fn create_durably(disk: &dyn Disk, dir: &Path) -> Result<()> {
    let parent = dir.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
    match disk.create_dir(dir) {
        Ok(()) => disk.sync_dir(parent).at(parent),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        Err(error) if error.kind() == ErrorKind::NotFound && parent != Path::new(".") => {
            create_durably(disk, parent)?;
            disk.create_dir(dir).and_then(|()| disk.sync_dir(parent)).at(dir)
        }
        Err(error) => Err(error).at(dir),
    }
}

/// Keeps the order of the items.
fn in_parallel<I: Sync, T: Send, E: Send>(
    items: &[I],
    threads: Option<usize>,
    work: impl Fn(&I) -> Result<T, E> + Sync,
) -> Result<Vec<T>, E> {
    let run = |items: &[I]| items.iter().map(&work).collect::<Result<Vec<T>, E>>();
    if items.len() <= REPLICAS_PER_THREAD {
        return run(items);
    }
    let usual = || THREADS_PER_CORE * std::thread::available_parallelism().map_or(1, usize::from);
    let share = items.len().div_ceil(threads.unwrap_or_else(usual).max(1)).max(REPLICAS_PER_THREAD);
    std::thread::scope(|scope| {
        let threads: Vec<_> =
            items.chunks(share).map(|part| scope.spawn(move || run(part))).collect();
        let mut results = Vec::with_capacity(items.len());
        for thread in threads {
            results.extend(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok(results)
    })
}

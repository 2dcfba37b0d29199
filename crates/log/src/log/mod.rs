//! One replica's log.

mod append;
mod clean;
mod losses;
mod missing_segments;
mod quarantine;
mod read;
mod recover;
mod replay;
mod save;
mod sync;
mod timestamps;
mod transfer;
mod trim;
mod txn_checksums;
mod verify;

use std::path::PathBuf;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Weak};

use zooka_types::{LeaderEpoch, Offset, ProducerId, Timestamp, TopicId, TopicPartition};

pub use append::Appended;
pub use read::Found;
pub(crate) use recover::{Stop, Trust};
pub use sync::{SyncDone, SyncJob};
pub use transfer::{Move, Piece};
pub use trim::DeleteJob;

use crate::epochs::Epochs;
use crate::error::{At, Result};
use crate::index::PrefixChecksum;
use crate::names::QuarantineName;
use crate::place::Place;
use crate::producers::{ProducerInfo, Producers};
use crate::recent::Recent;
use crate::segment::Segment;
use crate::{LogConfig, names};
use clean::Cleaning;
use losses::Losses;
use sync::SyncState;
pub(crate) use timestamps::is_plausible;

pub struct Log {
    place: Place,
    partition: TopicPartition,
    topic_id: Option<TopicId>,
    config: Arc<LogConfig>,
    /// Oldest first, and never empty. The last is the active one.
    segments: Vec<Segment>,
    start: Offset,
    end: Offset,
    epochs: Epochs,
    producers: Producers,
    /// No segment after the one that holds this offset has an aborted transaction.
    last_abort: Offset,
    /// The offsets of the snapshot files, in order.
    snapshots: Vec<Offset>,
    /// Appended since the last snapshot: what a restart after a kill would have to read.
    unsaved_bytes: u64,
    recent: Recent,
    /// The largest time up to each sealed segment, as far as searches have come.
    peaks: Vec<Timestamp>,
    /// The largest time in the active segment's first batch; `None` until it is needed.
    first_timestamp: Option<Timestamp>,
    /// When the active segment became that, in this process.
    active_since: Timestamp,
    /// What the disk has been told that the active segment will grow to.
    expected_size: u32,
    /// A write failed, and so did cutting off what it left.
    torn: bool,
    appended_since_upkeep: bool,
    closed: bool,
    sync: SyncState,
    cleaning: Cleaning,
    losses: Losses,
    /// As last written to their file, by segment base offset.
    txn_index_checksums: Vec<(Offset, PrefixChecksum)>,
    quarantine_files: Vec<QuarantineName>,
    /// Where a move to another directory hears of truncations.
    moving: Weak<AtomicI64>,
}

impl Log {
    fn new(
        place: Place,
        partition: TopicPartition,
        config: Arc<LogConfig>,
        segments: Vec<Segment>,
        now: Timestamp,
    ) -> Log {
        let start = segments[0].base;
        let last_with_aborts = segments.iter().rfind(|segment| segment.aborts.has_contents());
        Log {
            last_abort: last_with_aborts.map_or(start, |segment| segment.base),
            place,
            partition,
            topic_id: None,
            config,
            segments,
            start,
            end: start,
            epochs: Epochs::default(),
            producers: Producers::default(),
            snapshots: Vec::new(),
            unsaved_bytes: 0,
            recent: Recent::default(),
            peaks: Vec::new(),
            first_timestamp: None,
            active_since: now,
            expected_size: 0,
            torn: false,
            appended_since_upkeep: false,
            closed: false,
            sync: SyncState::new(start, now),
            cleaning: Cleaning::default(),
            losses: Losses::default(),
            txn_index_checksums: Vec::new(),
            quarantine_files: Vec::new(),
            moving: Weak::new(),
        }
    }

    /// In a directory that exists and is empty.
    pub(crate) fn create(
        place: Place,
        partition: TopicPartition,
        topic_id: Option<TopicId>,
        config: Arc<LogConfig>,
        now: Timestamp,
    ) -> Result<Log> {
        if let Some(id) = topic_id {
            let path = place.dir.join(names::PARTITION_METADATA);
            place.shared.create_small_file(&path, &metadata_text(id))?;
        }
        let segments = vec![Segment::create(&place, Offset(0))?];
        let mut log = Log::new(place, partition, config, segments, now);
        log.topic_id = topic_id;
        Ok(log)
    }

    pub fn partition(&self) -> &TopicPartition {
        &self.partition
    }

    pub fn topic_id(&self) -> Option<TopicId> {
        self.topic_id
    }

    pub fn set_topic_id(&mut self, id: TopicId) -> Result<()> {
        if self.topic_id != Some(id) {
            let path = self.place.dir.join(names::PARTITION_METADATA);
            self.place.shared.replace_small_file(&path, &metadata_text(id))?;
            self.topic_id = Some(id);
            self.sync.identity_changed();
        }
        Ok(())
    }

    pub fn config(&self) -> &Arc<LogConfig> {
        &self.config
    }

    pub fn set_config(&mut self, config: Arc<LogConfig>) {
        if config != self.config {
            self.cleaning.cancel();
        }
        self.config = config;
    }

    pub fn start_offset(&self) -> Offset {
        self.start
    }

    pub fn end_offset(&self) -> Offset {
        self.end
    }

    pub fn size_bytes(&self) -> u64 {
        self.segments.iter().map(|segment| u64::from(segment.size)).sum()
    }

    /// A new leader calls this before its first append.
    pub fn start_epoch(&mut self, epoch: LeaderEpoch) {
        self.epochs.begin(epoch, self.end);
    }

    pub fn latest_epoch(&self) -> Option<LeaderEpoch> {
        self.epochs.latest()
    }

    /// The last epoch that is no later than this one, and where it ends. `None` if the log knows
    /// neither this epoch nor a later one.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        self.epochs.end_of(epoch, self.end)
    }

    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.epochs.at(offset)
    }

    /// The first offset of the oldest transaction that has no marker below the high watermark.
    pub fn first_unstable_offset(&mut self, high_watermark: Offset) -> Option<Offset> {
        Some(self.producers.first_unstable_offset(high_watermark)?.max(self.start))
    }

    pub fn producers(&self) -> impl Iterator<Item = ProducerInfo> {
        self.producers.describe()
    }

    pub fn producer(&self, id: ProducerId) -> Option<ProducerInfo> {
        self.producers.describe_one(id)
    }

    /// Lets a producer start with `batch`, whatever its sequence number. Returns false, and does
    /// nothing, if the log has state for that producer.
    pub fn allow_first_batch(&mut self, batch: zooka_records::Producer) -> bool {
        self.producers.allow_first_batch(batch)
    }

    pub(crate) fn place(&self) -> &Place {
        &self.place
    }

    /// Stops counting as a log that a clean shutdown must wait for.
    pub(crate) fn retire(&mut self) {
        self.cleaning.cancel();
        self.close_files();
        if !std::mem::replace(&mut self.closed, true) {
            self.place.shared.open_logs.fetch_sub(1, Ordering::SeqCst);
        }
    }

    /// Retires the log, and renames its directory to one that no broker serves.
    pub(crate) fn give_up(&mut self, purpose: &str) -> Result<PathBuf> {
        self.retire();
        self.place.shared.marks.forget(&self.partition);
        let to = self.free_name(&self.place, purpose)?;
        self.place.disk().rename(&self.place.dir, &to).at(&self.place.dir)?;
        // A power loss could otherwise bring the records back without their topic id, to be taken
        // for those of a new topic of the same name.
        if self.end > self.start {
            let root = &self.place.shared.path;
            self.place.disk().sync_dir(root).at(root)?;
        }
        Ok(to)
    }

    fn free_name(&self, beside: &Place, purpose: &str) -> Result<PathBuf> {
        let mut tag = self.topic_id.map_or(0, |id| u128::from_be_bytes(id.0));
        loop {
            let path = beside.shared.path.join(names::tagged_dir(&self.partition, tag, purpose));
            // Even an empty directory of that name is taken: a job may be about to remove it.
            if beside.disk().list(&path).if_found(&path)?.is_none() {
                return Ok(path);
            }
            tag = tag.wrapping_add(1);
        }
    }

    fn close_files(&self) {
        self.segments.iter().for_each(|segment| segment.close_files(&self.place));
    }

    fn active(&self) -> &Segment {
        &self.segments[self.segments.len() - 1]
    }

    /// With the place, which the segment needs and which the caller could not borrow beside it.
    fn active_mut(&mut self) -> (&mut Segment, &Place) {
        let last = self.segments.len() - 1;
        (&mut self.segments[last], &self.place)
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.cleaning.cancel();
        self.close_files();
    }
}

/// The index of the segment that would hold this offset; the first, for an offset below them all.
fn holding(segments: &[Segment], offset: Offset) -> usize {
    segments.partition_point(|segment| segment.base <= offset).saturating_sub(1)
}

fn metadata_text(id: TopicId) -> Vec<u8> {
    format!("version: 0\ntopic_id: {id}").into_bytes()
}

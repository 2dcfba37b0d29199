//! The directory's checkpoints, which hold one offset for each partition.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use zooka_types::{Offset, TopicName, TopicPartition};

use crate::checkpoint;
use crate::disk::Disk;
use crate::error::{At, OpenError, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mark {
    RecoveryPoint,
    LogStart,
    HighWatermark,
    /// The first offset that compaction has not seen.
    Cleaned,
    /// From this offset on, each segment ends where the next one starts.
    Contiguous,
}

impl Mark {
    const ALL: [Mark; 5] =
        [Mark::RecoveryPoint, Mark::LogStart, Mark::HighWatermark, Mark::Cleaned, Mark::Contiguous];

    pub fn file_name(self) -> &'static str {
        match self {
            Mark::RecoveryPoint => "recovery-point-offset-checkpoint",
            Mark::LogStart => "log-start-offset-checkpoint",
            Mark::HighWatermark => "replication-offset-checkpoint",
            Mark::Cleaned => "cleaner-offset-checkpoint",
            Mark::Contiguous => "zooka-contiguous-offsets",
        }
    }

    /// Apache Kafka and earlier releases accept a checkpoint without its final newline, and always
    /// write one. Kafka rewrites the high watermarks as soon as it has a replica to serve.
    fn omits_final_newline(self) -> bool {
        matches!(self, Mark::LogStart | Mark::HighWatermark)
    }

    /// A checkpoint has no checksum, and too high an offset in these would delete records.
    fn copy_file_name(self) -> Option<&'static str> {
        match self {
            Mark::LogStart => Some("zooka-log-start-offsets"),
            Mark::Cleaned => Some("zooka-cleaner-offsets"),
            Mark::RecoveryPoint | Mark::HighWatermark | Mark::Contiguous => None,
        }
    }
}

#[derive(Default)]
struct Table {
    /// No entry means 0.
    offsets: BTreeMap<TopicPartition, Offset>,
    unsaved: bool,
    /// Deleted, but perhaps still in the file, where a new log of that name would inherit them.
    stale: BTreeSet<TopicPartition>,
    /// Counts the truncations and deletions, each of which outdates offsets collected before it.
    revision: u64,
}

impl Table {
    fn set_offset(&mut self, partition: &TopicPartition, offset: Offset) {
        let old = match offset {
            Offset(..=0) => self.offsets.remove(partition),
            _ => self.offsets.insert(partition.clone(), offset),
        };
        self.unsaved |= old.unwrap_or_default() != offset;
    }
}

pub struct Marks {
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    /// Never held across a disk operation.
    tables: Mutex<[Table; Mark::ALL.len()]>,
    writing: Mutex<()>,
    /// When the files were read, one had been written by Apache Kafka or an earlier release.
    pub has_foreign_checkpoint: bool,
}

fn parse_offsets(bytes: &[u8]) -> Result<BTreeMap<TopicPartition, Offset>, String> {
    let entries = checkpoint::parse(bytes, |fields| {
        let [topic, index, offset] = fields else { return None };
        let partition = TopicName::new(topic).ok()?.partition(index.parse().ok()?);
        Some((partition, Offset(offset.parse().ok()?)))
    })?;
    Ok(entries.into_iter().filter(|(_, offset)| *offset > Offset(0)).collect())
}

impl Marks {
    pub fn read(disk: Arc<dyn Disk>, dir: &Path) -> Result<Marks, OpenError> {
        let mut tables = <[Table; Mark::ALL.len()]>::default();
        let mut has_foreign_checkpoint = false;
        for mark in Mark::ALL {
            let path = dir.join(mark.file_name());
            let bytes = disk.read(&path)?;
            let is_foreign = mark.omits_final_newline()
                && bytes.as_ref().is_some_and(|it| !it.last().is_some_and(u8::is_ascii_digit));
            tables[mark as usize].unsaved = is_foreign;
            has_foreign_checkpoint |= is_foreign;
            let offsets = parse_offsets(&bytes.unwrap_or_default());
            tables[mark as usize].offsets = offsets.map_err(|fault| {
                OpenError::not_understood(&path, format!("{fault}; correct the file or remove it"))
            })?;
        }
        let (dir, tables, writing) = (dir.to_owned(), tables.into(), Mutex::new(()));
        Ok(Marks { disk, dir, tables, writing, has_foreign_checkpoint })
    }

    /// Takes the lower offset wherever a checkpoint and its copy differ, and returns whether none
    /// do. If another broker has run since, `are_copies_current` is false and they are replaced.
    pub fn reconcile_with_copies(&self, are_copies_current: bool) -> Result<bool> {
        let mut are_equal = true;
        for mark in Mark::ALL {
            let Some(name) = mark.copy_file_name() else { continue };
            let bytes = self.disk.read(&self.dir.join(name))?;
            let table = &mut self.tables.lock()[mark as usize];
            match bytes.map(|bytes| parse_offsets(&bytes)) {
                None => table.unsaved |= !table.offsets.is_empty(),
                Some(Ok(copy)) if copy == table.offsets => {}
                Some(Ok(copy)) if are_copies_current => {
                    tracing::warn!(
                        "{} and {name} in {:?} differ; using the lower offsets",
                        mark.file_name(),
                        self.dir
                    );
                    table.offsets.retain(|partition, offset| {
                        *offset = copy.get(partition).copied().unwrap_or_default().min(*offset);
                        *offset > Offset(0)
                    });
                    (table.unsaved, are_equal) = (true, false);
                }
                Some(_) => table.unsaved = true,
            }
        }
        Ok(are_equal)
    }

    pub fn get(&self, mark: Mark, partition: &TopicPartition) -> Offset {
        self.tables.lock()[mark as usize].offsets.get(partition).copied().unwrap_or_default()
    }

    /// Takes effect on disk at the next `save`.
    pub fn set(&self, mark: Mark, partition: &TopicPartition, offset: Offset) {
        self.tables.lock()[mark as usize].set_offset(partition, offset);
    }

    /// Like `set`, but never lowers the offset.
    pub fn raise_offset(&self, mark: Mark, partition: &TopicPartition, offset: Offset) {
        self.set(mark, partition, self.get(mark, partition).max(offset));
    }

    /// Calls `collect` again if a log was truncated or deleted during the call.
    pub fn update_high_watermarks(&self, collect: impl Fn() -> Vec<(TopicPartition, Offset)>) {
        loop {
            let revision = self.tables.lock()[Mark::HighWatermark as usize].revision;
            let offsets = collect();
            let table = &mut self.tables.lock()[Mark::HighWatermark as usize];
            if table.revision == revision {
                offsets.iter().for_each(|(partition, offset)| table.set_offset(partition, *offset));
                return;
            }
        }
    }

    /// Returns once the file, too, has a high watermark of at most `limit`.
    pub fn limit_high_watermark(&self, partition: &TopicPartition, limit: Offset) -> Result<()> {
        {
            let table = &mut self.tables.lock()[Mark::HighWatermark as usize];
            table.revision += 1;
            if table.offsets.get(partition).is_some_and(|offset| *offset > limit) {
                table.set_offset(partition, limit);
            }
        }
        self.save(&[Mark::HighWatermark])
    }

    /// Returns once the file, too, says no more than `offset`.
    pub fn lower(&self, mark: Mark, partition: &TopicPartition, offset: Offset) -> Result<()> {
        let old = self.get(mark, partition);
        if old <= offset {
            return Ok(());
        }
        self.set(mark, partition, offset);
        self.save(&[mark]).inspect_err(|_| self.set(mark, partition, old))
    }

    /// A broker must start on a full disk. To have no recovery points only slows the next start.
    pub fn save_or_drop_recovery_points(&self) -> Result<()> {
        let mark = Mark::RecoveryPoint;
        match self.save(&[mark]) {
            Err(error) if error.is_full() => {
                let _writing = self.writing.lock();
                self.disk.remove_if_found(&self.dir.join(mark.file_name()))?;
                self.disk.sync_dir(&self.dir).at(&self.dir)
            }
            outcome => outcome,
        }
    }

    pub fn forget(&self, partition: &TopicPartition) {
        for table in &mut *self.tables.lock() {
            table.revision += 1;
            if table.offsets.remove(partition).is_some() || table.unsaved {
                table.stale.insert(partition.clone());
                table.unsaved = true;
            }
        }
    }

    /// Gives the partitions that it forgets.
    pub fn keep_only(&self, exists: impl Fn(&TopicPartition) -> bool) -> Vec<TopicPartition> {
        let mut forgotten = Vec::new();
        for (mark, table) in Mark::ALL.into_iter().zip(&mut *self.tables.lock()) {
            let gone = table.offsets.extract_if(.., |partition, _| !exists(partition));
            table.stale.extend(gone.map(|(partition, _)| partition));
            table.unsaved |= !table.stale.is_empty();
            // Another broker deletes a replica without updating this file.
            if mark != Mark::Contiguous {
                forgotten.extend(table.stale.iter().cloned());
            }
        }
        forgotten
    }

    pub fn knows(&self, partition: &TopicPartition) -> bool {
        let knows = |table: &Table| {
            table.offsets.contains_key(partition) || table.stale.contains(partition)
        };
        self.tables.lock().iter().any(knows)
    }

    /// Has the next `save` write the file even if no entry has changed.
    pub fn touch(&self, mark: Mark) {
        self.tables.lock()[mark as usize].unsaved = true;
    }

    pub fn save_all(&self) -> Result<()> {
        self.save(&Mark::ALL)
    }

    /// Saves if a file may still name a log that has been deleted.
    pub fn save_stale(&self) -> Result<()> {
        let any_stale = self.tables.lock().iter().any(|table| !table.stale.is_empty());
        if any_stale { self.save_all() } else { Ok(()) }
    }

    pub fn save(&self, marks: &[Mark]) -> Result<()> {
        let _writing = self.writing.lock();
        let mut written = Vec::new();
        let mut outcome = marks.iter().try_for_each(|&mark| {
            let mut tables = self.tables.lock();
            let table = &mut tables[mark as usize];
            if !std::mem::take(&mut table.unsaved) {
                return Ok(());
            }
            written.push((mark, table.stale.clone()));
            let mut text = checkpoint::render(table.offsets.iter().map(|(partition, offset)| {
                format!("{} {} {offset}", partition.topic, partition.index)
            }));
            drop(tables);
            if mark.omits_final_newline() {
                text.pop();
            }
            if let Some(name) = mark.copy_file_name() {
                self.disk.replace_synced(&self.dir.join(name), &text)?;
            }
            self.disk.replace_synced(&self.dir.join(mark.file_name()), &text)
        });
        if outcome.is_ok() && !written.is_empty() {
            outcome = self.disk.sync_dir(&self.dir).at(&self.dir);
        }
        for (mark, cleared) in written {
            let table = &mut self.tables.lock()[mark as usize];
            match outcome {
                Ok(()) => table.stale.retain(|partition| !cleared.contains(partition)),
                Err(_) => table.unsaved = true,
            }
        }
        outcome
    }
}

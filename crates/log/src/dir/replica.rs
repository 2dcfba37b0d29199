//! The files of one replica as they are found, and the finishing of what a crash left half done.

use std::ops::Range;
use std::path::Path;

use zooka_types::{Offset, TopicId, TopicPartition};

use super::meta;
use crate::disk::{Disk, Open};
use crate::error::{At, OpenError, Result};
use crate::names::{self, FileName, Kind, QuarantineName, Stage};
use crate::open_files::LazyFile;
use crate::place::Place;
use crate::scan::{ScanItem, ScanOptions, Scanner};

pub struct Replica {
    pub partition: TopicPartition,
    pub topic_id: Option<TopicId>,
    pub has_epochs: bool,
    pub has_lost_offsets: bool,
    pub has_txn_index_checksums: bool,
    pub quarantine_files: Vec<QuarantineName>,
    has_metadata: bool,
    /// Sorted.
    pub(super) files: Vec<FileName>,
}

impl Replica {
    /// Changes nothing.
    pub fn survey(
        disk: &(dyn Disk + 'static),
        dir: &Path,
        partition: TopicPartition,
    ) -> Result<Replica, OpenError> {
        let entries = disk.list(dir).at(dir)?;
        let mut files = Vec::new();
        for entry in &entries {
            match FileName::parse(&entry.name) {
                Some(file) => files.push(file),
                None if entry.name.ends_with(".log") => {
                    let reason = "is not named after an offset of 20 digits; move it away";
                    return Err(OpenError::not_understood(&dir.join(&entry.name), reason));
                }
                None => {}
            }
        }
        files.sort_unstable();
        let has = |name| entries.iter().any(|entry| entry.name == name);
        let (has_epochs, has_metadata) = (has(names::EPOCHS), has(names::PARTITION_METADATA));
        let topic_id = meta::read_topic_id(disk, &dir.join(names::PARTITION_METADATA))?;
        let has_lost_offsets = has(names::LOST_OFFSETS);
        let quarantine_files =
            entries.iter().filter_map(|entry| QuarantineName::parse(&entry.name)).collect();
        Ok(Replica {
            partition,
            topic_id,
            has_epochs,
            has_lost_offsets,
            has_txn_index_checksums: has(names::TXN_INDEX_CHECKSUMS),
            quarantine_files,
            has_metadata,
            files,
        })
    }

    pub fn deleted_files(&self) -> impl DoubleEndedIterator<Item = FileName> {
        self.files.iter().copied().filter(|file| file.stage == Stage::Deleted)
    }

    /// Whether a `.deleted` segment that starts in or before `offsets` overlaps them.
    pub fn has_deleted_segment_in(
        &self,
        location: &Place,
        offsets: &Range<Offset>,
    ) -> Result<bool> {
        let last =
            self.deleted_files().rfind(|file| file.kind == Kind::Log && file.base < offsets.end);
        last.map_or(Ok(false), |file| {
            Ok(file.base >= offsets.start || end_of(location, file)? > offsets.start)
        })
    }

    /// Applies Kafka's rules for `.cleaned` and `.swap`. Gives the live files, sorted.
    pub fn tidy(&self, place: &Place) -> Result<Vec<FileName>> {
        let disk = place.disk();
        if self.has_metadata && self.topic_id.is_none() {
            // Torn by a loss of power. The controller tells the id again.
            disk.remove_if_found(&place.dir.join(names::PARTITION_METADATA))?;
        }
        let remove = |file: &FileName| disk.remove_if_found(&place.path_of(*file));
        let in_stage = |stage| self.files.iter().filter(move |file| file.stage == stage);
        let mut live: Vec<FileName> = in_stage(Stage::Live).copied().collect();

        // Renaming to `.swap` goes from the highest offset down, so a `.cleaned` file shows that the
        // swaps above it are part of a set that was never complete. They must go before it does.
        let unfinished = in_stage(Stage::Cleaned).map(|file| file.base).min();
        let (abandoned, swaps): (Vec<FileName>, Vec<FileName>) = in_stage(Stage::Swap)
            .partition(|file| unfinished.is_some_and(|base| file.base >= base));
        abandoned.iter().chain(in_stage(Stage::Cleaned)).try_for_each(remove)?;

        for swap in swaps.iter().filter(|file| file.kind == Kind::Log) {
            let covered = swap.base..end_of(place, *swap)?;
            let replaced =
                |file: &mut FileName| covered.contains(&file.base) && file.kind != Kind::Snapshot;
            live.extract_if(.., replaced).try_for_each(|file| remove(&file))?;
        }
        // A `.log` is renamed before its indexes, since while it waits it dooms the live ones.
        for swap in &swaps {
            let (from, to) = (place.path_of(*swap), FileName::live(swap.base, swap.kind));
            disk.rename(&from, &place.path_of(to)).at(&from)?;
            live.push(to);
        }
        if !swaps.is_empty() || unfinished.is_some() {
            disk.sync_dir(&place.dir).at(&place.dir)?;
            live.sort_unstable();
            live.dedup();
        }

        let (kept, orphans): (Vec<FileName>, Vec<FileName>) = live.iter().partition(|file| {
            file.kind == Kind::Snapshot
                || live.binary_search(&FileName::live(file.base, Kind::Log)).is_ok()
        });
        orphans.iter().try_for_each(remove)?;
        Ok(kept)
    }
}

/// The offset after the file's last batch. Even an empty file replaces the segment of its own name.
fn end_of(place: &Place, name: FileName) -> Result<Offset> {
    let mut file = LazyFile::default();
    let handle = place.open(&mut file, place.path_of(name), Open::Existing)?;
    file.close(&place.shared.files);
    let size = handle.file.size().at(&handle.path)?;
    let options = ScanOptions {
        base_offset: name.base,
        bytes: 0..u32::try_from(size).unwrap_or(u32::MAX),
        next_offset: name.base,
        end_offset: None,
        synced_offset: Offset(i64::MAX),
        is_page_cache_intact: false,
        is_compacted: true,
        known_ranges: Vec::new(),
    };
    let (mut scanner, mut end) = (Scanner::new(handle, options), name.base.next());
    while let Some(item) = scanner.next_item()? {
        if let ScanItem::Batch(header, _) = item {
            end = end.max(header.next_offset());
        }
    }
    Ok(end)
}

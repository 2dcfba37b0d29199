//! One pass of compaction, as far as it needs no access to the log.
//!
//! It first notes the newest offset of each key in the dirty part, for as many keys as fit. Then it
//! copies every segment up to there without the records that those supersede, oldest first, and
//! joins small neighbours. The log puts each copy in place before the next is made.

mod filter;
mod keys;
mod output;

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use zooka_records::{BatchHeader, Sieve};
use zooka_types::{Offset, ProducerId, Timestamp};

pub(crate) use filter::{Aborts, LastWord};
pub use keys::KeyBudget;

use crate::LogConfig;
use crate::error::{At, Result, StorageError};
use crate::names::Kind;
use crate::open_files::LazyFile;
use crate::place::Place;
use crate::segment::{CorruptRange, MAX_SPAN, Segment};
use crate::walk::Walk;
use filter::Filter;
use keys::Keys;
use output::{Output, remove_cleaned_files};

/// A sealed segment, as it was when the pass was planned.
#[derive(Clone, Copy)]
pub(crate) struct Source {
    pub base: Offset,
    /// The base of the next one.
    pub end: Offset,
    pub size: u32,
    /// Its tombstones in old messages have had their time.
    pub is_overdue: bool,
}

/// Shared by a pass and its log. Once it is cancelled, the log's files may be anything.
#[derive(Default)]
pub(crate) struct Claim(AtomicBool);

impl Claim {
    pub fn cancel(&self) {
        self.0.store(true, Ordering::SeqCst);
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }
}

/// While it exists, retention leaves its log alone. A partition must have one at a time, even if
/// its log is deleted and created again meanwhile.
pub struct Compaction {
    pub(crate) reader: Reader,
    pub(crate) config: Arc<LogConfig>,
    /// From the log's first segment on; never empty.
    pub(crate) sources: Vec<Source>,
    pub(crate) first_dirty: Offset,
    pub(crate) aborts: Aborts,
    pub(crate) producers: BTreeMap<ProducerId, LastWord>,
    pub(crate) now: Timestamp,
}

pub(crate) struct Reader {
    pub place: Place,
    /// Each with the base offset of its segment.
    pub skipped_ranges: Vec<(Offset, CorruptRange)>,
    pub claim: Arc<Claim>,
}

/// Synced `.cleaned` files, for `Log::swap_in`.
pub struct Cleaned {
    pub(crate) claim: Arc<Claim>,
    pub(crate) segment: Segment,
    /// It replaces the segments from its base to here.
    pub(crate) end: Offset,
}

/// A pass that has ended, for `Log::compacted`.
pub struct Compacted {
    pub(crate) claim: Arc<Claim>,
    pub(crate) clean_below: Offset,
    pub(crate) last_horizon: Option<Timestamp>,
}

/// What a pass needs of whoever runs it.
pub trait CompactionHost {
    /// Hears of the bytes that are read and written, and may sleep to limit their rate.
    fn pace(&mut self, bytes: usize);
    /// Passes the segment to `Log::swap_in`.
    fn swap_in(&mut self, cleaned: Cleaned) -> Result<()>;
}

impl Compaction {
    /// Blocks for long. Gives `None` if the log was truncated, closed or deleted meanwhile.
    pub fn run(
        self,
        budget: KeyBudget,
        host: &mut dyn CompactionHost,
    ) -> Result<Option<Compacted>> {
        let (place, claim) = (self.reader.place.clone(), self.reader.claim.clone());
        let outcome = remove_cleaned_files(&place).and_then(|()| self.compact(budget, host));
        if outcome.is_err() || claim.is_cancelled() {
            remove_cleaned_files(&place)?;
        }
        if claim.is_cancelled() { Ok(None) } else { outcome.map(Some) }
    }

    fn compact(self, budget: KeyBudget, host: &mut dyn CompactionHost) -> Result<Compacted> {
        // Above the recovery point that is on disk, a start could take our gaps for lost records.
        self.reader.place.shared.marks.save_all()?;
        let mut keys = Keys::new(self.first_dirty, budget);
        let mapped_end = self.map_keys(&mut keys, host)?;
        let Compaction { reader, config, mut sources, aborts, producers, now, first_dirty } = self;
        sources.retain(|source| source.base < mapped_end);
        let clean = sources.partition_point(|source| source.end <= first_dirty);
        reader.mark_overdue(&mut sources[..clean], config.delete_retention)?;
        let mut filter = Filter {
            keys,
            mapped_end,
            end: sources.last().map_or(mapped_end, |last| last.end),
            aborts,
            producers,
            now,
            delete_retention: config.delete_retention,
            is_segment_overdue: false,
            last_horizon: None,
            unmarked: Default::default(),
        };
        let mut rest = &sources[..];
        while let Some(group) = rest.split_off(..group_length(rest, &config).max(1)) {
            if let Some(segment) = reader.copy(group, &mut filter, &config, host)? {
                let (claim, end) = (reader.claim.clone(), group[group.len() - 1].end);
                host.swap_in(Cleaned { claim, segment, end })?;
            }
        }
        reader.check_claim()?;
        reader.place.disk().sync_dir(&reader.place.dir).at(&reader.place.dir)?;
        let (claim, last_horizon) = (reader.claim, filter.last_horizon);
        Ok(Compacted { claim, clean_below: mapped_end, last_horizon })
    }

    /// Gives the offset below which every key has been noted.
    fn map_keys(&self, keys: &mut Keys, host: &mut dyn CompactionHost) -> Result<Offset> {
        let (mut scratch, mut end) = (Vec::new(), self.first_dirty);
        for source in self.sources.iter().filter(|source| source.end > self.first_dirty) {
            let (mut walk, mut offsets) = (self.reader.walk(source)?, source.base..source.end);
            while let Some(header) = read_next_header(&mut walk, &mut offsets)? {
                self.reader.check_claim()?;
                if header.next_offset() <= self.first_dirty
                    || header.is_control()
                    || self.aborts.of(&header).is_some()
                {
                    continue;
                }
                host.pace(header.size);
                let first_left_out = walk.with_batch(|batch| {
                    batch.verify()?;
                    for record in batch.records(&mut scratch)? {
                        let record = record?;
                        let key = record.key.filter(|_| record.offset >= self.first_dirty);
                        if key.is_some_and(|key| !keys.put(key, record.offset)) {
                            return Ok(Some(record.offset));
                        }
                    }
                    Ok(None)
                })?;
                if let Some(offset) = first_left_out {
                    return Ok(offset);
                }
            }
            end = source.end;
        }
        Ok(end)
    }
}

/// Fails unless the next batch is within `offsets`, which then start after it. No checksum covers a
/// base offset, and one that is too high would make an old record supersede newer ones.
fn read_next_header(walk: &mut Walk, offsets: &mut Range<Offset>) -> Result<Option<BatchHeader>> {
    let Some(header) = walk.next()? else { return Ok(None) };
    if !offsets.contains(&header.base_offset) || !offsets.contains(&header.last_offset()) {
        let Range { start, end } = offsets;
        return Err(walk.damage(format_args!(
            "the batch with base offset {} is outside the offsets {start}..{end}",
            header.base_offset
        )));
    }
    offsets.start = header.next_offset();
    Ok(Some(header))
}

/// How many of these segments, from the first on, fit in one even if nothing is removed.
fn group_length(sources: &[Source], config: &LogConfig) -> usize {
    // A time index takes twelve bytes for each interval. Half the span leaves room for horizons.
    let indexed =
        u64::from(config.index_bytes / 12) * u64::from(config.index_interval_bytes.max(1));
    let most_bytes = indexed.min(config.segment_bytes.min(MAX_SPAN / 2).into());
    let mut bytes = 0;
    let fits = |source: &&Source| {
        bytes += u64::from(source.size);
        bytes <= most_bytes && (bytes == 0 || source.end - sources[0].base <= MAX_SPAN.into())
    };
    sources.iter().take_while(fits).count()
}

impl Reader {
    fn check_claim(&self) -> Result<()> {
        if self.claim.is_cancelled() {
            return Err(StorageError::new(&self.place.dir, ErrorKind::Interrupted, "cancelled"));
        }
        Ok(())
    }

    /// Kafka's rule: a segment is overdue once one that was written `retention` later is clean too.
    fn mark_overdue(&self, clean: &mut [Source], retention: Duration) -> Result<()> {
        let Some(last) = clean.last() else { return Ok(()) };
        let newest = self.place.last_written(last.base)?;
        for source in clean {
            source.is_overdue = newest - self.place.last_written(source.base)? >= retention;
        }
        Ok(())
    }

    fn walk(&self, source: &Source) -> Result<Walk> {
        let mut file = LazyFile::default();
        let handle = self.place.handle(&mut file, source.base, Kind::Log)?;
        file.close(&self.place.shared.files);
        let ranges = self.skipped_ranges.iter().filter(|(base, _)| *base == source.base);
        Ok(Walk::new(handle, 0, source.size).with_skipped_ranges(ranges.map(|(_, range)| range)))
    }

    /// Gives `None`, having written nothing, for a single segment in which nothing changes.
    fn copy(
        &self,
        group: &[Source],
        filter: &mut Filter,
        config: &LogConfig,
        host: &mut dyn CompactionHost,
    ) -> Result<Option<Segment>> {
        let create = || {
            self.check_claim()?;
            Output::create(&self.place, group[0].base, config.index_interval_bytes)
        };
        let mut output = (group.len() > 1).then(create).transpose()?;
        let (mut sieve, mut bytes, mut aborts) = (Sieve::default(), Vec::new(), Vec::new());
        for source in group {
            filter.is_segment_overdue = source.is_overdue;
            let (mut walk, mut offsets) = (self.walk(source)?, source.base..source.end);
            while let Some(header) = read_next_header(&mut walk, &mut offsets)? {
                self.check_claim()?;
                bytes.clear();
                let verdict =
                    walk.with_batch(|batch| filter.apply(batch, &mut sieve, &mut bytes))?;
                aborts.extend(verdict.aborts);
                host.pace(header.size);
                if output.is_none() && verdict.kept != Some(header) {
                    let unchanged = Source { size: walk.position(), ..*source };
                    self.copy_whole(&unchanged, output.insert(create()?), host)?;
                }
                if let (Some(output), Some(kept)) = (&mut output, verdict.kept) {
                    host.pace(kept.size);
                    output.push(&kept, &bytes)?;
                }
            }
        }
        let last_written = self.place.last_written(group[group.len() - 1].base)?;
        output.map(|output| output.finish(aborts, last_written)).transpose()
    }

    fn copy_whole(
        &self,
        source: &Source,
        output: &mut Output,
        host: &mut dyn CompactionHost,
    ) -> Result<()> {
        let mut walk = self.walk(source)?;
        while let Some(header) = walk.next()? {
            self.check_claim()?;
            host.pace(2 * header.size);
            walk.with_batch(|batch| Ok(output.push(&header, batch.bytes())))??;
        }
        Ok(())
    }
}

//! The offsets whose records this replica has lost, and the `zooka-lost-offsets` file.
//!
//! The file is a checkpoint with two kinds of line:
//! `pending|accepted START END`, and `skipped SEGMENT START END START_BYTE END_BYTE CHECKSUM`.

use std::ops::Range;

use zooka_types::Offset;

use super::{Log, holding};
use crate::dir::Mark;
use crate::error::{At, Result, unless_full};
use crate::place::Place;
use crate::scan::compute_checksum;
use crate::segment::CorruptRange;
use crate::{checkpoint, names};

#[derive(Clone)]
struct Loss {
    offsets: Range<Offset>,
    is_accepted: bool,
}

#[derive(Default)]
pub(super) struct Losses {
    entries: Vec<Loss>,
    is_dirty: bool,
}

enum Line {
    Loss(Loss),
    Skipped(Offset, CorruptRange),
}

impl Losses {
    /// Does nothing if `offsets` is empty or already recorded.
    pub fn record(&mut self, offsets: Range<Offset>) {
        let covers =
            |loss: &Loss| loss.offsets.start <= offsets.start && offsets.end <= loss.offsets.end;
        if !offsets.is_empty() && !self.entries.iter().any(covers) {
            self.entries.push(Loss { offsets, is_accepted: false });
            self.is_dirty = true;
        }
    }

    pub fn mark_dirty(&mut self) {
        self.is_dirty = true;
    }

    /// The end of the pending loss that includes `offset`.
    pub fn get_pending_end(&self, offset: Offset) -> Option<Offset> {
        self.pending_ranges().filter(|range| range.contains(&offset)).map(|range| range.end).max()
    }

    fn pending_ranges(&self) -> impl Iterator<Item = &Range<Offset>> {
        self.entries.iter().filter(|loss| !loss.is_accepted).map(|loss| &loss.offsets)
    }

    /// Restricts every loss to `offsets`.
    pub fn clamp_to(&mut self, offsets: Range<Offset>) {
        self.entries.retain_mut(|loss| {
            let clamped = loss.offsets.start.max(offsets.start)..loss.offsets.end.min(offsets.end);
            self.is_dirty |= clamped != loss.offsets;
            loss.offsets = clamped;
            !loss.offsets.is_empty()
        });
    }
}

impl Log {
    /// The lowest offset whose record this replica once held and now lacks. It is below
    /// `start_offset` if the first segments are missing. It survives restarts until `accept_loss`,
    /// a truncation to it, or a log start above the lost records clears it.
    pub fn first_lost_offset(&self) -> Option<Offset> {
        self.losses.pending_ranges().map(|range| range.start).min()
    }

    /// Every range of lost offsets, including those that `accept_loss` has accepted.
    pub fn lost_offsets(&self) -> impl Iterator<Item = Range<Offset>> {
        self.losses.entries.iter().map(|loss| loss.offsets.clone())
    }

    /// Forgets the losses below a new log start offset, which may be below `start_offset`.
    #[inline]
    pub(super) fn forget_losses_below(&mut self, offset: Offset) {
        if self.lost_offsets().any(|range| range.start < offset) {
            self.losses.clamp_to(offset..self.end);
            self.record_log_start();
        }
    }

    /// Missing first segments keep the checkpoint below `start_offset`.
    pub(super) fn record_log_start(&self) {
        let offset = self.lost_offsets().map(|range| range.start).fold(self.start, Offset::min);
        self.place.shared.marks.set(Mark::LogStart, &self.partition, offset);
    }

    /// Clears `first_lost_offset`, and keeps the remaining records. It blocks for a sync.
    pub fn accept_loss(&mut self) -> Result<()> {
        if self.first_lost_offset().is_none() {
            return Ok(());
        }
        self.losses.entries.iter_mut().for_each(|loss| loss.is_accepted = true);
        self.losses.is_dirty = true;
        unless_full(self.save_losses())
    }

    /// Blocks for a sync, unless the file is up to date.
    pub(super) fn save_losses(&mut self) -> Result<()> {
        if self.losses.is_dirty {
            self.write_losses(&self.place)?;
            self.losses.is_dirty = false;
        }
        Ok(())
    }

    pub(super) fn write_losses(&self, location: &Place) -> Result<()> {
        let mut lines = Vec::new();
        for Loss { offsets, is_accepted } in &self.losses.entries {
            let state = if *is_accepted { "accepted" } else { "pending" };
            lines.push(format!("{state} {} {}", offsets.start, offsets.end));
        }
        for segment in &self.segments {
            for range in segment.corrupt_ranges.iter().filter(|range| range.is_skipped) {
                let CorruptRange { offsets, bytes, checksum, .. } = range;
                lines.push(format!(
                    "skipped {} {} {} {} {} {checksum}",
                    segment.base, offsets.start, offsets.end, bytes.start, bytes.end
                ));
            }
        }
        let (disk, path) = (location.disk(), location.dir.join(names::LOST_OFFSETS));
        if lines.is_empty() {
            disk.remove_if_found(&path)?;
        } else {
            disk.replace_synced(&path, &checkpoint::render(lines.iter()))?;
        }
        disk.sync_dir(&location.dir).at(&location.dir)
    }

    pub(super) fn load_losses(&mut self) -> Result<()> {
        let path = self.place.dir.join(names::LOST_OFFSETS);
        let bytes = self.place.disk().read(&path)?.unwrap_or_default();
        let lines = checkpoint::parse(&bytes, parse_line).unwrap_or_else(|reason| {
            tracing::error!("{path:?} {reason}; any record of {} may be lost", self.partition);
            self.losses.record(self.start..self.start.next());
            Vec::new()
        });
        for line in lines {
            match line {
                Line::Loss(loss) => self.losses.entries.push(loss),
                Line::Skipped(base, range) => {
                    // Compaction, truncation or Apache Kafka may have rewritten the segment since.
                    let index = holding(&self.segments, base);
                    let segment = &mut self.segments[index];
                    if segment.base == base
                        && range.bytes.end <= segment.size
                        && compute_checksum(&segment.handle(&self.place)?, range.bytes.clone())?
                            == range.checksum
                    {
                        segment.add_corrupt_range(range);
                    } else {
                        self.losses.is_dirty = true;
                    }
                }
            }
        }
        Ok(())
    }
}

fn parse_line(fields: &[&str]) -> Option<Line> {
    let parse_offset = |text: &str| Offset::from_wire(text.parse().ok()?);
    match *fields {
        [state @ ("pending" | "accepted"), start, end] => Some(Line::Loss(Loss {
            offsets: parse_offset(start)?..parse_offset(end)?,
            is_accepted: state == "accepted",
        })),
        ["skipped", base, start, end, start_byte, end_byte, checksum] => {
            let range = CorruptRange {
                offsets: parse_offset(start)?..parse_offset(end)?,
                bytes: start_byte.parse().ok()?..end_byte.parse().ok()?,
                checksum: checksum.parse().ok()?,
                is_skipped: true,
            };
            (!range.bytes.is_empty()).then_some(Line::Skipped(parse_offset(base)?, range))
        }
        _ => None,
    }
}

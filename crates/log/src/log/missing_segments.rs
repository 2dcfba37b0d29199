//! Detects segment files that are missing between two others.

use std::ops::Range;

use zooka_types::Offset;

use super::Log;
use crate::dir::Mark;
use crate::error::{Result, none_if_corrupt};
use crate::segment::Segment;

impl Log {
    pub(super) fn record_missing_segments(&mut self, offsets: Range<Offset>) {
        tracing::error!(
            "{} has no segment for offsets {:?}",
            self.partition,
            offsets.start.0..offsets.end.0
        );
        self.losses.record(offsets);
    }

    /// The checkpoint must be saved before a segment below `offset` gets a gap at its end.
    pub(super) fn allow_gaps_below(&self, offset: Offset) {
        self.place.shared.marks.raise_offset(Mark::Contiguous, &self.partition, offset);
    }

    /// The part of a `gap` between two segments that only a missing segment explains.
    pub(super) fn exclude_allowed_gaps(&self, gap: Range<Offset>) -> Range<Offset> {
        gap.start.max(self.place.shared.marks.get(Mark::Contiguous, &self.partition))..gap.end
    }

    /// Checks that each of the first `segment_count` segments ends where the next one starts. It
    /// reads only those that span a snapshot, or many more offsets per byte than a neighbour, and
    /// in a compacted log those that no pass has seen.
    pub(super) fn detect_missing_segments(&mut self, segment_count: usize) -> Result<()> {
        let compute_density = |index| {
            let Segment { base, size, .. } = self.segments[index];
            (self.get_segment_end(index) - base) as f64 / f64::from(size.max(1))
        };
        let densities: Vec<f64> = (0..segment_count).map(compute_density).collect();
        for (index, density) in densities.iter().enumerate() {
            let (base, end) = (self.segments[index].base, self.get_segment_end(index));
            if self.exclude_allowed_gaps(base..end).is_empty() {
                continue;
            }
            let neighbours = &densities[index.saturating_sub(1)..segment_count.min(index + 2)];
            let next_snapshot =
                self.snapshots.get(self.snapshots.partition_point(|it| *it <= base));
            // Compacted segments are no measure of the density.
            if segment_count == 1
                || self.config.compacts
                || neighbours.iter().any(|other| *density > 1.25 * other)
                || next_snapshot.is_some_and(|offset| *offset < end)
            {
                let actual_end = self.retry_on_corruption(|log| {
                    let segment = &mut log.segments[index];
                    segment.offset_at(&log.place, segment.size)
                });
                let corrupt_end =
                    self.segments[index].corrupt_ranges.last().map(|it| it.offsets.end);
                let actual_end = none_if_corrupt(actual_end)?.max(corrupt_end).unwrap_or(end);
                let missing_offsets = self.exclude_allowed_gaps(actual_end.max(base)..end);
                if !missing_offsets.is_empty() {
                    self.record_missing_segments(missing_offsets);
                }
            }
        }
        Ok(())
    }
}

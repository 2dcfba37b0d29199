//! Appending, as leader and as follower, and rolling to a new segment.

use std::io::ErrorKind;
use std::time::Duration;

use zooka_records::{BatchHeader, Checked, Marker, batches};
use zooka_types::{ErrorCode, LeaderEpoch, Offset, Timestamp};

use super::Log;
use super::timestamps::is_plausible;
use crate::dir::Mark;
use crate::error::{AppendError, Result, StorageError};
use crate::recent::{Boundary, Recent};
use crate::segment::{MAX_SPAN, Segment};

/// After a write of this size, the disk is told that `AHEAD_BYTES` more will come.
const LARGE_WRITE_BYTES: usize = 64 << 10;
const AHEAD_BYTES: u32 = 4 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Appended {
    pub base_offset: Offset,
    /// The offset after the batch.
    pub next_offset: Offset,
    pub log_append_time: Option<Timestamp>,
    /// The producer had sent this batch before, and these are the offsets that it got then.
    pub duplicate: bool,
    /// `flush.messages` asks that the answer wait until `synced_offset` reaches `next_offset`.
    pub needs_sync: bool,
}

impl Log {
    /// After an error the log is as it was before.
    pub fn append(
        &mut self,
        mut batch: Checked,
        epoch: LeaderEpoch,
        now: Timestamp,
    ) -> Result<Appended, AppendError> {
        if batch.len() > self.config.segment_bytes as usize {
            return Err(AppendError::Refused(ErrorCode::RecordListTooLarge.because(format_args!(
                "the batch takes {} bytes, which is more than the topic's segment.bytes",
                batch.len()
            ))));
        }
        let earlier = self.producers.check(&batch, self.end)?;
        let (last_offset, timestamp) = match earlier {
            Some(earlier) => (earlier.last_offset, earlier.timestamp),
            None => {
                batch.stamp(self.end, epoch, now);
                self.write(batch.bytes(), &[(*batch.header(), batch.marker())], now)?;
                (batch.header().last_offset(), now)
            }
        };
        let (header, next_offset) = (batch.header(), last_offset.next());
        self.sync.count_messages(&self.config, self.end);
        Ok(Appended {
            base_offset: next_offset + -i64::from(header.count),
            next_offset,
            log_append_time: header.is_log_append_time().then_some(timestamp),
            duplicate: earlier.is_some(),
            needs_sync: self.sync.is_awaited(next_offset),
        })
    }

    /// Appends what a leader sent, and gives the number of bytes taken. It leaves out a partial last
    /// batch, and batches of an epoch after `current`: this replica has yet to truncate for that one.
    pub fn append_as_follower(
        &mut self,
        bytes: &[u8],
        current: LeaderEpoch,
        now: Timestamp,
    ) -> Result<usize, AppendError> {
        let mut run: Vec<(BatchHeader, Option<Marker>)> = Vec::new();
        for batch in batches(bytes) {
            let checked = batch.and_then(|batch| {
                batch.verify()?;
                Ok((batch.header, batch.marker()?))
            });
            let (header, marker) = checked.map_err(|error| error.code().because(error))?;
            if header.leader_epoch > Some(current) {
                break;
            }
            let expected = run.last().map_or(self.end, |(last, _)| last.next_offset());
            // A leader's log can start in the middle of a batch, which it then sends whole.
            let straddles_start = run.is_empty()
                && self.start == self.end
                && (Offset(0)..=header.last_offset()).contains(&self.end)
                && header.base_offset >= Offset(0);
            if header.last_offset_delta < 0 || header.base_offset < expected && !straddles_start {
                return Err(AppendError::Refused(ErrorCode::OffsetOutOfRange.because(
                    format_args!(
                        "the leader sent offsets {} to {} where {expected} comes next",
                        header.base_offset,
                        header.last_offset()
                    ),
                )));
            }
            run.push((header, marker));
        }
        if let Some((first, _)) = run.first().filter(|(first, _)| first.base_offset < self.end) {
            self.restart_at(first.base_offset, now)?.run()?;
        }

        let (mut rest, mut taken) = (&run[..], 0);
        while let Some((first, _)) = rest.first() {
            // As many as fit in one segment go in one write.
            let mut size = first.size;
            let fits = |(header, _): &&(BatchHeader, _)| {
                let fits = size + header.size <= self.config.segment_bytes as usize
                    && header.last_offset() - first.base_offset <= MAX_SPAN.into();
                size += if fits { header.size } else { 0 };
                fits
            };
            let (part, later) = rest.split_at(1 + rest[1..].iter().take_while(fits).count());
            self.write(&bytes[taken..taken + size], part, now)?;
            (rest, taken) = (later, taken + size);
        }
        self.sync.count_messages(&self.config, self.end);
        Ok(taken)
    }

    /// `bytes` are the batches of `run`, of which there is at least one.
    #[inline]
    pub(super) fn write(
        &mut self,
        bytes: &[u8],
        run: &[(BatchHeader, Option<Marker>)],
        now: Timestamp,
    ) -> Result<()> {
        if self.closed {
            return Err(StorageError::new(&self.place.dir, ErrorKind::Other, "the log is closed"));
        }
        self.mend_tear()?;
        let (first, last) = (&run[0].0, &run[run.len() - 1].0);
        if self.is_due_to_roll(bytes.len(), last, now)? {
            self.roll(self.end, now)?;
        }
        if !self.active().can_hold(last.last_offset()) {
            // Compaction has left a gap in the leader's log that no index could span.
            self.allow_gaps_below(first.base_offset);
            self.place.shared.marks.save(&[Mark::Contiguous])?;
            self.roll(first.base_offset, now)?;
        }

        if self.config.preallocate && self.active().size == 0 {
            self.preallocate()?;
        } else if bytes.len() >= LARGE_WRITE_BYTES {
            self.expect_more(bytes.len())?;
        }
        let (active, place) = self.active_mut();
        if let Err(error) = active.handle(place)?.write_at(active.size.into(), bytes) {
            self.torn = true;
            return self.mend_tear().and(Err(error));
        }
        for (header, marker) in run {
            let before = self.end_boundary();
            self.take_in(header, *marker);
            self.recent.push(before, self.end_boundary());
        }
        self.appended_since_upkeep = true;
        self.save_if_due();
        Ok(())
    }

    #[cold]
    fn preallocate(&mut self) -> Result<()> {
        let bytes = self.config.segment_bytes.into();
        let (active, place) = self.active_mut();
        let handle = active.handle(place)?;
        // The segment can do without, but must not keep the last of the disk.
        handle.file.reserve(bytes).or_else(|_| handle.truncate(0))
    }

    /// Looks no further ahead than a quarter of what the segment holds.
    fn expect_more(&mut self, bytes: usize) -> Result<()> {
        let size = self.active().size;
        if size >= 4 * AHEAD_BYTES && size as usize + bytes > self.expected_size as usize {
            self.expected_size = size + AHEAD_BYTES;
            let (active, place) = self.active_mut();
            active.handle(place)?.file.expect_writes(size.into(), AHEAD_BYTES.into());
        }
        Ok(())
    }

    fn end_boundary(&self) -> Boundary {
        let active = self.active();
        Boundary { offset: (self.end - active.base) as u32, position: active.size }
    }

    /// Brings the state in memory up to a batch that lies at the end of the active segment.
    #[inline]
    pub(super) fn take_in(&mut self, header: &BatchHeader, marker: Option<Marker>) {
        if let Some(epoch) = header.leader_epoch {
            self.epochs.begin(epoch, header.base_offset);
        } else if header.old_format.is_some() {
            // As in Kafka: the epoch before would seem to cover this message.
            self.epochs.forget_from(Offset(0));
        }
        let aborted = self.producers.apply(header, marker);
        let interval = self.config.index_interval_bytes;
        let (active, _) = self.active_mut();
        active.extend(header, interval);
        if let Some(aborted) = aborted {
            active.aborts.push(aborted);
            self.last_abort = self.last_abort.max(aborted.marker_offset);
        }
        self.end = header.next_offset();
        self.unsaved_bytes += header.size as u64;
    }

    /// To mend a tear also gives back the room that was claimed and not used.
    pub(super) fn cut_to_size(&mut self, has_spare_room: bool) -> Result<()> {
        self.torn |= has_spare_room;
        self.mend_tear()
    }

    pub(super) fn mend_tear(&mut self) -> Result<()> {
        if self.torn {
            let (active, place) = self.active_mut();
            active.handle(place)?.truncate(active.size.into())?;
            self.torn = false;
        }
        Ok(())
    }

    #[inline]
    fn is_due_to_roll(&mut self, bytes: usize, last: &BatchHeader, now: Timestamp) -> Result<bool> {
        let (max_bytes, index_bytes) = (self.config.segment_bytes, self.config.index_bytes);
        let (active, place) = self.active_mut();
        if active.size == 0 {
            return Ok(false);
        }
        if active.size as usize + bytes > max_bytes.min(MAX_SPAN) as usize
            || !active.can_hold(last.last_offset())
            || active.indexes_are_full(place, index_bytes)?
        {
            return Ok(true);
        }
        // As in Kafka, the records' own times say how old a segment is, if they are plausible.
        let first = self.first_timestamp()?;
        let age = match first {
            Timestamp(..0) => now - self.active_since,
            _ if is_plausible(first, now) => last.max_timestamp - first,
            _ => (last.max_timestamp - first).max(now - self.active_since),
        };
        let max_lag = self.config.max_compaction_lag.filter(|_| self.config.compacts);
        let max_age = self.config.segment_age.min(max_lag.unwrap_or(Duration::MAX));
        Ok(age > max_age.saturating_sub(self.jitter()))
    }

    fn first_timestamp(&mut self) -> Result<Timestamp> {
        if self.first_timestamp.is_none() {
            let first = self.read_first_header(self.segments.len() - 1)?;
            self.first_timestamp = first.map(|header| header.max_timestamp);
        }
        Ok(self.first_timestamp.unwrap_or(Timestamp::NONE))
    }

    pub(super) fn read_first_header(&mut self, index: usize) -> Result<Option<BatchHeader>> {
        self.retry_on_corruption(|log| log.segments[index].walk(&log.place, 0)?.next())
    }

    /// Differs from segment to segment, but needs no source of chance.
    fn jitter(&self) -> Duration {
        let range = self.config.segment_jitter.min(self.config.segment_age);
        if range.is_zero() {
            return range;
        }
        let seed = (self.active().base.0 as u32).wrapping_add(self.partition.index as u32);
        let hash = crc32c::crc32c_append(seed, self.partition.topic.as_bytes());
        range / u32::from(u16::MAX) * (hash >> 16)
    }

    /// Syncs nothing: `wants_sync` says afterwards that a job is due.
    pub(super) fn roll(&mut self, base: Offset, now: Timestamp) -> Result<()> {
        self.cut_to_size(self.config.preallocate || self.expected_size > 0)?;
        self.active_mut().0.index_newest();
        self.save_before_roll(base)?;
        let segment = Segment::create(&self.place, base)?;
        self.activate(segment, now)
    }

    pub(super) fn activate(&mut self, segment: Segment, now: Timestamp) -> Result<()> {
        let sealed = self.active().base;
        self.end = segment.base;
        self.segments.push(segment);
        self.active_changed(now);
        self.remove_snapshots(sealed.next()..self.end)
    }

    pub(super) fn active_changed(&mut self, now: Timestamp) {
        self.recent = Recent::default();
        self.first_timestamp = None;
        self.expected_size = 0;
        self.active_since = now;
        self.sync.names_changed();
    }
}

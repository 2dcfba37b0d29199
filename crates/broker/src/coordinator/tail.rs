//! Feeds a machine from its partition's log.
//!
//! A machine hears even of its own records this way. So it cannot differ from the log, whatever
//! became of an append, and it sees the records that others write there, such as markers.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use tokio::sync::watch;
use zooka_config::keys;
use zooka_coordinator::machine::{Entry, TOPIC_ID_HEADER};
use zooka_records::{Batch, batches};
use zooka_types::{LeaderEpoch, Offset, Timestamp, Uuid};

use super::Coordinator;
use crate::broker::blocking;
use crate::replicas::Partition;

/// Up to this many records that were just written are replayed without leaving the task's thread.
const QUICK_RECORDS: i64 = 4096;

/// Why the log could not be read.
pub(super) type ReadFailure = Box<dyn std::error::Error + Send + Sync>;

pub(super) struct Tail<M> {
    pub machine: M,
    /// Everything below has been replayed.
    pub next: Offset,
    pub partition: Arc<Partition>,
    pub epochs: watch::Receiver<LeaderEpoch>,
    pub read_bytes: usize,
    /// The value of `coordinator.skipped.offsets`.
    pub skipped_offsets: Vec<String>,
}

impl<M: Coordinator> Tail<M> {
    pub async fn catch_up(mut self: Box<Self>, end: Offset) -> Result<Box<Self>, ReadFailure> {
        let is_recent = || self.partition.inspect(|replica| Ok(replica.log.is_recent(self.next)));
        if end <= self.next || (end - self.next <= QUICK_RECORDS && is_recent()?) {
            return self.read_to(end).map(|()| self);
        }
        blocking(move || self.read_to(end).map(|()| self)).await
    }

    fn read_to(&mut self, end: Offset) -> Result<(), ReadFailure> {
        let (start, mut scratch) = (self.next, Vec::new());
        while self.next < end {
            // A long load stops once this broker has resigned.
            self.epochs.has_changed()?;
            let mut from = self.next;
            let result = self.partition.inspect(|replica| {
                from = from.max(replica.log.start_offset());
                Ok(replica.log.read(from, self.read_bytes, end, true)?)
            });
            let slice = match result {
                Ok(Some(slice)) => slice,
                Ok(None) => break,
                Err(error) => {
                    let lost_ranges = self.get_lost_ranges(from)?;
                    let range =
                        lost_ranges.iter().find(|range| range.contains(&from)).ok_or(error)?;
                    self.skip_lost_range(range)?;
                    self.next = range.end;
                    continue;
                }
            };
            // The scan records the corrupt offsets as lost, so the next read fails at them.
            if let Some(cause) = self.replay_slice(&slice.read()?, end, &mut scratch)?
                && !self.partition.inspect(|it| Ok(it.log.scan_segment_of(&slice)?))?
            {
                return Err(self.describe_corruption(self.next, cause).into());
            }
        }
        self.next = self.next.max(end);
        self.check_lost_offsets(start)
    }

    /// Replays a prefix of `bytes`. If it stops at a corrupt batch, it returns the cause.
    ///
    /// No checksum covers a base offset, so the adjacent batches must confirm it.
    fn replay_slice(
        &mut self,
        bytes: &[u8],
        end: Offset,
        scratch: &mut Vec<u8>,
    ) -> Result<Option<String>, ReadFailure> {
        let (mut batches, mut is_first) = (batches(bytes).peekable(), true);
        while let Some(batch) = batches.next() {
            let batch = match batch.and_then(|batch| batch.verify().map(|()| batch)) {
                Ok(batch) => batch,
                Err(cause) => return Ok(Some(cause.to_string())),
            };
            let base_offset = batch.header.base_offset;
            let min_offset = if is_first { Offset(0) } else { self.next };
            if !(min_offset..end).contains(&base_offset)
                || !(self.next.next()..=end).contains(&batch.header.next_offset())
            {
                return Ok(Some(format!("the batch has the base offset {base_offset}")));
            }
            let next_offset = batch.header.next_offset();
            let is_confirmed = base_offset == self.next
                || matches!(batches.peek(), Some(Ok(next)) if next.header.base_offset >= next_offset);
            // `Log::read` compares the first batch of a slice with its successor.
            if !is_first && !is_confirmed {
                break;
            }
            self.replay_batch(&batch, scratch)?;
            (self.next, is_first) = (next_offset, false);
        }
        Ok(is_first.then(|| "the batch is incomplete".to_owned()))
    }

    /// Recovery leaves a gap where it removed a corrupt batch, so reading alone finds no error.
    fn check_lost_offsets(&self, start: Offset) -> Result<(), ReadFailure> {
        let lost_ranges = self.get_lost_ranges(start)?;
        if lost_ranges.is_empty() {
            return Ok(());
        }
        lost_ranges.iter().try_for_each(|range| self.skip_lost_range(range))?;
        Ok(self.partition.update(|replica| {
            replica.log.skip_corrupt_ranges(Timestamp::now())?;
            Ok(replica.log.accept_loss()?)
        })?)
    }

    /// The ranges of lost offsets that end after `start`.
    fn get_lost_ranges(&self, start: Offset) -> Result<Vec<Range<Offset>>, ReadFailure> {
        Ok(self.partition.inspect(|replica| {
            Ok(Vec::from_iter(replica.log.lost_offsets().filter(|range| range.end > start)))
        })?)
    }

    fn skip_lost_range(&self, range: &Range<Offset>) -> Result<(), ReadFailure> {
        let cause = format_args!("this replica has lost the records up to offset {}", range.end);
        self.skip_or_fail(range.start, cause)
    }

    fn replay_batch(
        &mut self,
        batch: &Batch<'_>,
        scratch: &mut Vec<u8>,
    ) -> Result<(), ReadFailure> {
        let header = &batch.header;
        let marker = match batch.marker() {
            Ok(marker) => marker,
            Err(cause) => return self.skip_or_fail(header.base_offset, cause),
        };
        let transaction =
            header.producer.filter(|_| header.is_transactional()).map(|producer| producer.id);
        if header.is_control() {
            let Some((marker, producer)) = marker.zip(transaction) else { return Ok(()) };
            return self
                .apply(header.base_offset, Entry::Marker { producer, commit: marker.commit });
        }
        let records = match batch.records(scratch) {
            Ok(records) => records,
            Err(cause) => return self.skip_or_fail(header.base_offset, cause),
        };
        for record in records {
            let record = match record {
                Ok(record) => record,
                Err(cause) => return self.skip_or_fail(header.base_offset, cause),
            };
            let header_value = record.headers().find(|(name, _)| *name == TOPIC_ID_HEADER);
            let topic_id = header_value.and_then(|(_, value)| value?.try_into().ok()).map(Uuid);
            let (offset, key, value) =
                (record.offset, record.key.unwrap_or_default(), record.value);
            self.apply(offset, Entry::Record { offset, transaction, key, value, topic_id })?;
        }
        Ok(())
    }

    fn apply(&mut self, offset: Offset, entry: Entry<'_>) -> Result<(), ReadFailure> {
        self.machine.replay(entry).or_else(|cause| self.skip_or_fail(offset, cause))
    }

    /// The data at `offset` may be the latest state of any key, so only the operator can skip it.
    fn skip_or_fail(&self, offset: Offset, cause: impl Display) -> Result<(), ReadFailure> {
        let (partition, setting) = (&self.partition.id, keys::COORDINATOR_SKIPPED_OFFSETS.name());
        let list_item = format!("{partition}:{offset}");
        if self.skipped_offsets.contains(&list_item) {
            tracing::warn!("skipping {list_item}, which {setting} lists: {cause}");
            return Ok(());
        }
        Err(format!(
            "{}. Otherwise add {list_item} to {setting}, which reverts the affected keys to their \
             previous state",
            self.describe_corruption(offset, cause)
        )
        .into())
    }

    fn describe_corruption(&self, offset: Offset, cause: impl Display) -> String {
        format!(
            "the data at offset {offset} is unreadable: {cause}. If another replica is intact, \
             stop this broker, remove its directory {} and start it again",
            self.partition.id
        )
    }
}

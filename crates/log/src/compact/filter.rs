//! Which batches and records outlive a pass.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use zooka_records::{Batch, BatchError, BatchHeader, Record, Sieve};
use zooka_types::{Offset, ProducerEpoch, ProducerId, Timestamp};

use super::keys::Keys;
use crate::index::Aborted;

/// By producer and the offset of the marker.
pub struct Aborts(BTreeMap<(ProducerId, Offset), Aborted>);

impl Aborts {
    pub fn new(aborts: Vec<Aborted>) -> Aborts {
        Aborts(aborts.into_iter().map(|txn| ((txn.producer_id, txn.marker_offset), txn)).collect())
    }

    /// The aborted transaction of which this batch is a part, or the marker.
    pub fn of(&self, header: &BatchHeader) -> Option<Aborted> {
        let id = header.producer.filter(|_| header.is_transactional())?.id;
        let (_, next) = self.0.range((id, header.base_offset)..=(id, Offset(i64::MAX))).next()?;
        (next.first_offset <= header.base_offset).then_some(*next)
    }
}

/// What shows a producer's state to a replica that builds it from the records.
#[derive(Clone, Copy)]
pub enum LastWord {
    /// The batch that ends here has its sequence number.
    Data(Offset),
    /// It has written no data in this epoch, so only its markers fence the earlier ones.
    Marker(ProducerEpoch),
}

pub struct Filter {
    pub keys: Keys,
    /// The keys of the records from here on did not fit, so those records stay as they are.
    pub mapped_end: Offset,
    /// The batch that ends here stays, even empty, so that a reader can get this far.
    pub end: Offset,
    pub aborts: Aborts,
    pub producers: BTreeMap<ProducerId, LastWord>,
    pub now: Timestamp,
    pub delete_retention: Duration,
    /// Old messages have no horizon, so their tombstones go by the age of the segment being read.
    pub is_segment_overdue: bool,
    /// The latest among the batches that stay and wait for theirs.
    pub last_horizon: Option<Timestamp>,
    /// Producers of whose present transaction some batch has stayed.
    pub unmarked: HashSet<ProducerId>,
}

#[derive(Default)]
pub struct Verdict {
    /// The header of what was written in the batch's place.
    pub kept: Option<BatchHeader>,
    /// The batch is a marker that still hides records from `read_committed` consumers.
    pub aborts: Option<Aborted>,
}

impl Filter {
    /// Takes the log's batches in order, and appends to `out` what stays of each.
    pub fn apply(
        &mut self,
        batch: Batch,
        sieve: &mut Sieve,
        out: &mut Vec<u8>,
    ) -> Result<Verdict, BatchError> {
        batch.verify()?;
        let header = batch.header;
        let (aborted, producer) = (self.aborts.of(&header), header.producer.map(|sent| sent.id));
        let is_mapped = header.next_offset() <= self.mapped_end;
        let is_old = header.old_format.is_some();
        let is_overdue = header.delete_horizon().is_some_and(|horizon| horizon <= self.now)
            || is_old && self.is_segment_overdue;
        let is_marker = batch.marker()?.is_some();
        let ends_data = is_marker && producer.is_some_and(|id| self.unmarked.remove(&id));
        let is_spent_marker = is_marker && !ends_data && is_mapped;

        let sifted = sieve.sift(batch, |record: &Record| match record.key {
            _ if header.is_control() => !(is_spent_marker && is_overdue),
            _ if record.offset >= self.mapped_end => true,
            // It cannot stay empty.
            _ if is_old && record.offset.next() == self.end => true,
            _ if aborted.is_some() => false,
            None => false,
            Some(_) if record.value.is_none() && is_overdue => false,
            Some(key) => !self.keys.has_newer(key, record.offset),
        })?;
        if sifted.is_empty() && (is_old || !self.must_stay(&header)) {
            return Ok(Verdict::default());
        }
        if header.is_transactional() && !header.is_control() {
            self.unmarked.extend(producer);
        }
        // The wait begins only in a pass that has removed whatever the record supersedes.
        let mut horizon = None;
        if !sifted.is_empty() && !is_old && (is_spent_marker || sifted.has_tombstone() && is_mapped)
        {
            horizon = header.delete_horizon().is_none().then(|| self.now + self.delete_retention);
            let awaited = horizon.or(header.delete_horizon().filter(|_| !is_overdue));
            self.last_horizon = self.last_horizon.max(awaited);
        }
        let kept = Some(sifted.write(horizon, out)?);
        Ok(Verdict { kept, aborts: aborted.filter(|_| ends_data) })
    }

    fn must_stay(&self, header: &BatchHeader) -> bool {
        let is_last_word = header.producer.is_some_and(|sent| match self.producers.get(&sent.id) {
            Some(LastWord::Data(offset)) => header.last_offset() == *offset,
            Some(LastWord::Marker(epoch)) => header.is_control() && sent.epoch == *epoch,
            None => false,
        });
        is_last_word || header.next_offset() == self.end
    }
}

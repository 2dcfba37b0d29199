//! What a log remembers of its idempotent producers and their transactions.

use std::collections::BTreeMap;
use std::time::Duration;

use zooka_records::{BatchHeader, Checked, Marker};
use zooka_types::{ApiError, ErrorCode, Offset, ProducerEpoch, ProducerId, Timestamp};

use crate::index::Aborted;
use crate::log::is_plausible;

/// A producer has at most this many requests in flight, and may send any of them again.
const REMEMBERED_BATCHES: usize = 5;
/// At this many, the tenth that wrote longest ago is forgotten, as if it had expired.
const MAX_PRODUCERS: usize = 100_000;
const FORGOTTEN_AT_ONCE: usize = MAX_PRODUCERS / 10;
const MAX_ALLOWED_FIRST_BATCHES: usize = 10_000;
const NO_SEQUENCE: i32 = -1;
/// The value of `max_removed_id` when the state of any producer may have been removed.
const ANY_PRODUCER: ProducerId = ProducerId(i64::MAX);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ProducerInfo {
    pub id: ProducerId,
    pub epoch: ProducerEpoch,
    /// -1 if the producer has written no data in this epoch.
    pub last_sequence: i32,
    pub last_timestamp: Timestamp,
    /// -1 before the first marker.
    pub coordinator_epoch: i32,
    pub transaction_start: Option<Offset>,
    /// Snapshots do not hold it, so it may be unknown if it was written before the log was loaded.
    pub last_marker: Option<Offset>,
}

#[derive(Clone, Copy)]
pub struct Written {
    pub last_sequence: i32,
    pub offset_delta: i32,
    pub last_offset: Offset,
    pub timestamp: Timestamp,
}

pub struct Producer {
    pub epoch: ProducerEpoch,
    pub coordinator_epoch: i32,
    pub last_timestamp: Timestamp,
    pub transaction_start: Option<Offset>,
    last_marker: Option<Offset>,
    /// Of this epoch, oldest first.
    pub batches: Vec<Written>,
}

#[derive(Default)]
pub struct Producers {
    /// Boxed, since a tree node has room for eleven and most logs have one.
    by_id: BTreeMap<ProducerId, Box<Producer>>,
    open_transactions: BTreeMap<Offset, ProducerId>,
    /// First offset and marker of those that have ended, but perhaps not below the high watermark.
    ended_transactions: BTreeMap<Offset, Offset>,
    /// No batch from here on has changed this state, so truncation down to here leaves it right.
    pub unchanged_from: Offset,
    /// The offset after the last applied batch. A gap after it may have held any producer's batches.
    next_offset: Offset,
    /// A producer that has a higher id and is not in `by_id` has never written to this log.
    max_removed_id: Option<ProducerId>,
    /// The batches with which producers that are not in `by_id` may start.
    allowed_first_batches: BTreeMap<ProducerId, zooka_records::Producer>,
}

/// Sequence numbers wrap from the largest to 0.
fn advance(sequence: i32, by: i32) -> i32 {
    sequence.wrapping_add(by) & i32::MAX
}

/// Whether `sequence` is in the half of the wrapping sequence range that precedes `expected`.
fn is_before(sequence: i32, expected: i32) -> bool {
    (1..=i32::MAX / 2).contains(&advance(expected, sequence.wrapping_neg()))
}

impl Producer {
    pub fn new(epoch: ProducerEpoch) -> Producer {
        Producer {
            epoch,
            coordinator_epoch: -1,
            last_timestamp: Timestamp::NONE,
            transaction_start: None,
            last_marker: None,
            batches: Vec::new(),
        }
    }

    fn last_sequence(&self) -> i32 {
        self.batches.last().map_or(NO_SEQUENCE, |batch| batch.last_sequence)
    }

    fn is_in_open_transaction(&self, batch: &Written) -> bool {
        self.transaction_start.is_some_and(|start| start <= batch.last_offset)
    }

    fn describe(&self, id: ProducerId) -> ProducerInfo {
        ProducerInfo {
            id,
            epoch: self.epoch,
            last_sequence: self.last_sequence(),
            last_timestamp: self.last_timestamp,
            coordinator_epoch: self.coordinator_epoch,
            transaction_start: self.transaction_start,
            last_marker: self.last_marker,
        }
    }

    pub fn remember(&mut self, batch: Written) {
        if self.batches.len() == REMEMBERED_BATCHES {
            self.batches.remove(0);
        }
        self.batches.push(batch);
    }
}

impl Producers {
    pub fn restored(by_id: BTreeMap<ProducerId, Box<Producer>>, at: Offset) -> Producers {
        let open = by_id.iter().filter_map(|(id, state)| Some((state.transaction_start?, *id)));
        Producers {
            open_transactions: open.collect(),
            ended_transactions: BTreeMap::new(),
            unchanged_from: if by_id.is_empty() { Offset(0) } else { at },
            next_offset: at,
            // A snapshot does not record which producers expired before it was written.
            max_removed_id: (at > Offset(0)).then_some(ANY_PRODUCER),
            allowed_first_batches: BTreeMap::new(),
            by_id,
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (ProducerId, &Producer)> {
        self.by_id.iter().map(|(id, producer)| (*id, &**producer))
    }

    pub fn describe(&self) -> impl Iterator<Item = ProducerInfo> {
        self.iter().map(|(id, producer)| producer.describe(id))
    }

    pub fn describe_one(&self, id: ProducerId) -> Option<ProducerInfo> {
        Some(self.by_id.get(&id)?.describe(id))
    }

    fn record_removal(&mut self, id: ProducerId) {
        self.max_removed_id = self.max_removed_id.max(Some(id));
    }

    pub fn allow_first_batch(&mut self, batch: zooka_records::Producer) -> bool {
        if self.by_id.contains_key(&batch.id) {
            return false;
        }
        if self.allowed_first_batches.len() >= MAX_ALLOWED_FIRST_BATCHES {
            self.allowed_first_batches.clear();
        }
        self.allowed_first_batches.insert(batch.id, batch);
        true
    }

    /// A leader's check. Gives the earlier write if this batch repeats one.
    #[inline]
    pub fn check(&self, batch: &Checked, log_end: Offset) -> Result<Option<Written>, ApiError> {
        let header = batch.header();
        let Some(sent) = header.producer else { return Ok(None) };
        let Some(known) = self.by_id.get(&sent.id) else {
            let may_have_written = self.next_offset != log_end
                || Some(sent.id) <= self.max_removed_id
                || self.allowed_first_batches.get(&sent.id) == Some(&sent);
            if sent.base_sequence > 0 && batch.is_from_client() && !may_have_written {
                return Err(ErrorCode::OutOfOrderSequenceNumber.because(format_args!(
                    "producer {} sent sequence number {}, but its first batch in this partition \
                     must have sequence number 0",
                    sent.id, sent.base_sequence
                )));
            }
            return Ok(None);
        };
        if sent.epoch < known.epoch {
            return Err(ErrorCode::InvalidProducerEpoch.because(format_args!(
                "producer {} sent epoch {}, but has already written with epoch {}",
                sent.id, sent.epoch, known.epoch
            )));
        }
        if batch.is_from_client() {
            let same_epoch = sent.epoch == known.epoch;
            let range = (advance(sent.base_sequence, header.count - 1), header.count - 1);
            let repeats = |batch: &&Written| (batch.last_sequence, batch.offset_delta) == range;
            if let Some(first) = known.batches.iter().find(repeats).filter(|_| same_epoch)
                && (!header.is_transactional() || known.is_in_open_transaction(first))
            {
                return Ok(Some(*first));
            }
            let expected = if same_epoch { advance(known.last_sequence(), 1) } else { 0 };
            // This is new data or a delayed retry, so it can be neither acknowledged nor stored.
            // With this code clients abort and bump the epoch; OutOfOrderSequenceNumber is fatal
            // to librdkafka.
            if header.is_transactional() && same_epoch && is_before(sent.base_sequence, expected) {
                return Err(ErrorCode::UnknownProducerId.because(format_args!(
                    "producer {} reused sequence number {} in epoch {}, where {expected} comes \
                     next; abort the transaction and bump the epoch",
                    sent.id, sent.base_sequence, sent.epoch
                )));
            }
            if sent.base_sequence != expected && known.epoch != ProducerEpoch(-1) {
                return Err(ErrorCode::OutOfOrderSequenceNumber.because(format_args!(
                    "producer {} sent sequence number {}, but {expected} comes next",
                    sent.id, sent.base_sequence
                )));
            }
        }
        match batch.marker() {
            Some(marker) if marker.coordinator_epoch < known.coordinator_epoch => {
                Err(ErrorCode::TransactionCoordinatorFenced.because(format_args!(
                    "the marker has coordinator epoch {}, but the log has seen {}",
                    marker.coordinator_epoch, known.coordinator_epoch
                )))
            }
            None if known.transaction_start.is_some() && !header.is_transactional() => {
                Err(ErrorCode::InvalidTxnState.because(format_args!(
                    "producer {} has an open transaction, and this batch is not part of it",
                    sent.id
                )))
            }
            _ => Ok(None),
        }
    }

    /// Takes in a batch that is in the log. Gives the transaction that it aborts, if it does.
    #[inline]
    pub fn apply(&mut self, header: &BatchHeader, marker: Option<Marker>) -> Option<Aborted> {
        if std::mem::replace(&mut self.next_offset, header.next_offset()) != header.base_offset {
            self.record_removal(ANY_PRODUCER);
        }
        let sent = header.producer.filter(|_| marker.is_some() || !header.is_control())?;
        self.unchanged_from = header.next_offset();
        // Not at every count above the limit, since open transactions can keep it there.
        let count = self.by_id.len();
        if count >= MAX_PRODUCERS
            && count.is_multiple_of(FORGOTTEN_AT_ONCE)
            && !self.by_id.contains_key(&sent.id)
        {
            self.forget_oldest();
        }
        let known = self.by_id.entry(sent.id).or_insert_with(|| {
            self.allowed_first_batches.remove(&sent.id);
            Producer::new(sent.epoch).into()
        });
        if known.epoch != sent.epoch {
            known.epoch = sent.epoch;
            known.batches.clear();
        }
        known.last_timestamp = header.max_timestamp;
        let Some(marker) = marker else {
            let last_sequence = match sent.base_sequence {
                ..0 => NO_SEQUENCE,
                first => advance(first, header.last_offset_delta),
            };
            known.remember(Written {
                last_sequence,
                offset_delta: header.last_offset_delta,
                last_offset: header.last_offset(),
                timestamp: header.max_timestamp,
            });
            if header.is_transactional() && known.transaction_start.is_none() {
                known.transaction_start = Some(header.base_offset);
                self.open_transactions.insert(header.base_offset, sent.id);
            }
            return None;
        };
        known.coordinator_epoch = marker.coordinator_epoch;
        known.last_marker = Some(header.base_offset);
        let (first_offset, marker_offset) = (known.transaction_start.take()?, header.base_offset);
        self.open_transactions.remove(&first_offset);
        self.ended_transactions.insert(first_offset, marker_offset);
        let oldest_open = self.open_transactions.keys().next().copied();
        let last_stable_offset = oldest_open.unwrap_or(marker_offset.next());
        let aborted =
            Aborted { producer_id: sent.id, first_offset, marker_offset, last_stable_offset };
        (!marker.commit).then_some(aborted)
    }

    #[cold]
    fn forget_oldest(&mut self) {
        let idle = self.iter().filter(|(_, producer)| producer.transaction_start.is_none());
        let by_age = idle.map(|(id, producer)| {
            (producer.batches.last().map(|batch| batch.last_offset).max(producer.last_marker), id)
        });
        let mut by_age: Vec<_> = by_age.collect();
        by_age.sort_unstable();
        for (_, id) in by_age.iter().take(self.by_id.len() + FORGOTTEN_AT_ONCE - MAX_PRODUCERS) {
            self.by_id.remove(id);
            self.record_removal(*id);
        }
    }

    pub fn first_unstable_offset(&mut self, high_watermark: Offset) -> Option<Offset> {
        while let Some(oldest) = self.ended_transactions.first_entry()
            && *oldest.get() < high_watermark
        {
            oldest.remove();
        }
        let firsts = [self.open_transactions.keys().next(), self.ended_transactions.keys().next()];
        firsts.into_iter().flatten().min().copied()
    }

    pub fn expire(&mut self, expiry: Duration, now: Timestamp) {
        self.by_id.retain(|id, producer| {
            // An absent timestamp, or one in another unit, does not give the time of the write.
            if !is_plausible(producer.last_timestamp, now) {
                producer.last_timestamp = now;
            }
            let is_active =
                producer.transaction_start.is_some() || now - producer.last_timestamp < expiry;
            if !is_active {
                self.max_removed_id = self.max_removed_id.max(Some(*id));
            }
            is_active
        });
    }
}

#[test]
fn past_the_limit_the_oldest_producers_outside_transactions_are_forgotten() {
    use zooka_records::{BatchBuilder, Compression};
    let sender = |id| zooka_records::Producer {
        id: ProducerId(id),
        epoch: ProducerEpoch(0),
        base_sequence: 0,
    };
    let header = |mut builder: BatchBuilder| {
        builder.push(Timestamp(0), None, None);
        BatchHeader::parse(&builder.finish()).unwrap().unwrap()
    };
    let builder = || BatchBuilder::new(Compression::None).producer(sender(0));
    let (mut producers, mut plain) = (Producers::default(), header(builder()));
    producers.apply(&header(builder().transactional()), None);
    for id in 1..=MAX_PRODUCERS as i64 {
        (plain.base_offset, plain.producer) = (Offset(id), Some(sender(id)));
        producers.apply(&plain, None);
    }
    let first = Vec::from_iter(producers.iter().take(2).map(|(id, _)| id.0));
    assert_eq!((first, producers.iter().len()), (vec![0, 10_001], 90_001));
}

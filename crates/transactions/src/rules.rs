//! What a producer's request does to its transaction.

use std::time::Duration;

use zooka_types::{ErrorCode, ProducerEpoch, ProducerId, Timestamp, TopicPartition, Writer};

use crate::{Answer, Change, State, Transaction};

/// The last that a producer is given. The one after it is kept for fencing that producer.
const LAST_EPOCH: ProducerEpoch = ProducerEpoch(i16::MAX - 1);

pub(crate) enum Decision {
    Answer(Answer),
    /// Answer once this is stored.
    Store(Transaction, Answer),
    /// Store this abort, and decide again when it is complete.
    Fence(Transaction),
    /// Decide again when the transaction has changed.
    Wait,
}

/// What is known of a transactional id.
pub(crate) struct Facts<'a> {
    pub stored: Option<&'a Transaction>,
    /// The producer that asked for the present epoch, and may not have heard the answer.
    pub predecessor: Option<Writer>,
    pub is_writing: bool,
    pub now: Timestamp,
}

impl Facts<'_> {
    pub fn decide(&self, change: &Change) -> Result<Decision, ErrorCode> {
        match *change {
            Change::Init { timeout, current, unused_id } => self.init(timeout, current, unused_id),
            Change::Add { writer, ref partitions } => self.add(writer, partitions),
            Change::End { writer, commit } => self.end(writer, commit),
        }
    }

    /// A write in flight does not matter: if it ends the transaction, a marker follows, and the
    /// partition's leader looks for that as it appends.
    pub fn verify(
        &self,
        writer: Writer,
        partitions: &[TopicPartition],
    ) -> Result<Answer, ErrorCode> {
        let stored = self.owned_by(writer)?;
        if stored.state.is_prepared() {
            return Err(ErrorCode::ConcurrentTransactions);
        }
        Ok(Answer::Included(
            partitions.iter().map(|each| stored.partitions.contains(each)).collect(),
        ))
    }

    fn owned_by(&self, writer: Writer) -> Result<&Transaction, ErrorCode> {
        let stored = self.stored.filter(|stored| stored.writer.id == writer.id);
        let stored = stored.ok_or(ErrorCode::InvalidProducerIdMapping)?;
        if stored.writer.epoch != writer.epoch {
            return Err(ErrorCode::ProducerFenced);
        }
        Ok(stored)
    }

    fn init(
        &self,
        timeout: Duration,
        current: Option<Writer>,
        unused_id: Option<ProducerId>,
    ) -> Result<Decision, ErrorCode> {
        if self.is_writing || self.stored.is_some_and(|stored| stored.state.is_prepared()) {
            return Ok(Decision::Wait);
        }
        let grant = |writer| {
            Decision::Store(Transaction::empty(writer, timeout, self.now), Answer::Granted(writer))
        };
        let start_afresh = || match unused_id {
            Some(id) => grant(Writer { id, epoch: ProducerEpoch(0) }),
            None => Decision::Answer(Answer::NeedsProducerId),
        };
        let Some(stored) = self.stored else { return Ok(start_afresh()) };
        if current.is_some_and(|current| current != stored.writer) {
            let is_retry = current == self.predecessor && stored.state != State::Ongoing;
            return if is_retry {
                Ok(grant(stored.writer))
            } else {
                Err(ErrorCode::ProducerFenced)
            };
        }
        Ok(match stored.writer {
            _ if stored.state == State::Ongoing => Decision::Fence(stored.fenced(self.now)),
            Writer { epoch, .. } if epoch >= LAST_EPOCH => start_afresh(),
            Writer { id, epoch } => grant(Writer { id, epoch: epoch.next() }),
        })
    }

    fn add(&self, writer: Writer, partitions: &[TopicPartition]) -> Result<Decision, ErrorCode> {
        let stored = self.owned_by(writer)?;
        let is_included = |partition| stored.partitions.contains(partition);
        Ok(if self.is_writing || stored.state.is_prepared() {
            Decision::Wait
        } else if stored.state == State::Ongoing && partitions.iter().all(is_included) {
            Decision::Answer(Answer::Done)
        } else {
            Decision::Store(stored.with(partitions, self.now), Answer::Done)
        })
    }

    fn end(&self, writer: Writer, commit: bool) -> Result<Decision, ErrorCode> {
        let stored = self.owned_by(writer)?;
        Ok(match (stored.state, commit) {
            _ if self.is_writing => Decision::Wait,
            (State::Ongoing, _) => Decision::Store(stored.prepared(commit, self.now), Answer::Done),
            (State::PrepareCommit, true) | (State::PrepareAbort, false) => Decision::Wait,
            (State::CompleteCommit, true) | (State::CompleteAbort, false) => {
                Decision::Answer(Answer::Done)
            }
            _ => return Err(ErrorCode::InvalidTxnState),
        })
    }
}

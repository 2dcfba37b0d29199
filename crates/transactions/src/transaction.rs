//! What the log holds for one transactional id.

use std::collections::BTreeSet;
use std::time::Duration;

use zooka_types::{Timestamp, TopicPartition, Writer};

/// The numbers are those that are stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    Empty = 0,
    Ongoing = 1,
    /// Decided, and waiting for its markers.
    PrepareCommit = 2,
    PrepareAbort = 3,
    CompleteCommit = 4,
    CompleteAbort = 5,
}

impl State {
    pub const ALL: [State; 6] = [
        State::Empty,
        State::Ongoing,
        State::PrepareCommit,
        State::PrepareAbort,
        State::CompleteCommit,
        State::CompleteAbort,
    ];

    pub fn name(self) -> &'static str {
        match self {
            State::Empty => "Empty",
            State::Ongoing => "Ongoing",
            State::PrepareCommit => "PrepareCommit",
            State::PrepareAbort => "PrepareAbort",
            State::CompleteCommit => "CompleteCommit",
            State::CompleteAbort => "CompleteAbort",
        }
    }

    pub fn is_prepared(self) -> bool {
        matches!(self, State::PrepareCommit | State::PrepareAbort)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Transaction {
    pub writer: Writer,
    pub timeout: Duration,
    pub state: State,
    pub partitions: BTreeSet<TopicPartition>,
    pub updated_at: Timestamp,
    /// `Timestamp::NONE` in the state `Empty`.
    pub started_at: Timestamp,
}

impl Transaction {
    pub(crate) fn empty(writer: Writer, timeout: Duration, now: Timestamp) -> Transaction {
        Transaction {
            writer,
            timeout,
            state: State::Empty,
            partitions: BTreeSet::new(),
            updated_at: now,
            started_at: Timestamp::NONE,
        }
    }

    pub(crate) fn with(&self, added: &[TopicPartition], now: Timestamp) -> Transaction {
        Transaction {
            state: State::Ongoing,
            partitions: self.partitions.iter().chain(added).cloned().collect(),
            updated_at: now,
            started_at: if self.state == State::Ongoing { self.started_at } else { now },
            ..*self
        }
    }

    pub(crate) fn prepared(&self, commit: bool, now: Timestamp) -> Transaction {
        let state = if commit { State::PrepareCommit } else { State::PrepareAbort };
        Transaction { state, updated_at: now, ..self.clone() }
    }

    /// An abort whose markers carry a new epoch, and so shut the producer out of each partition.
    pub(crate) fn fenced(&self, now: Timestamp) -> Transaction {
        let writer = Writer { epoch: self.writer.epoch.next(), ..self.writer };
        Transaction { writer, ..self.prepared(false, now) }
    }

    pub(crate) fn completed(&self, now: Timestamp) -> Transaction {
        let commit = self.state == State::PrepareCommit;
        let state = if commit { State::CompleteCommit } else { State::CompleteAbort };
        Transaction { state, partitions: BTreeSet::new(), updated_at: now, ..*self }
    }
}

//! What can be asked of a shard, what it answers, and the markers that it asks for.

use std::sync::Arc;
use std::time::Duration;

use zooka_coordinator::fields::MAX_TEXT_BYTES;
use zooka_types::{ErrorCode, ProducerId, Timestamp, TopicPartition, Writer};

use crate::{State, Transaction};

/// A client chose it, and it can hold anything, so it is logged with `{:?}`.
pub type TransactionalId = Arc<str>;

/// A copy, so that the coordinator does not keep a whole request alive.
pub fn transactional_id(text: &str) -> Result<TransactionalId, ErrorCode> {
    if text.is_empty() || text.len() > MAX_TEXT_BYTES {
        return Err(ErrorCode::InvalidRequest);
    }
    Ok(text.into())
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Request {
    /// It waits a moment for the id's earlier change, or its markers, before it is refused.
    Change(TransactionalId, Change),
    /// Asks which of the partitions the open transaction includes. Answered by `Included`.
    Verify { id: TransactionalId, writer: Writer, partitions: Vec<TopicPartition> },
    /// Answered by `Description`.
    Describe(TransactionalId),
    /// Answered by `Listed`.
    List,
    /// The driver's report that these `Markers` have committed everywhere. Answered by `Done`.
    MarkersWritten(TransactionalId),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Change {
    /// Starts a producer, and fences the one before it. Answered by `Granted`, or by
    /// `NeedsProducerId` if it has to come again with an `unused_id`.
    Init {
        timeout: Duration,
        /// What a running producer has, if it only wants a new epoch.
        current: Option<Writer>,
        unused_id: Option<ProducerId>,
    },
    /// Answered by `Done`.
    Add { writer: Writer, partitions: Vec<TopicPartition> },
    /// Answered by `Done` once the decision is stored, which is before its markers are.
    End { writer: Writer, commit: bool },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Answer {
    Done,
    Granted(Writer),
    NeedsProducerId,
    /// For each partition of the request, in its order.
    Included(Vec<bool>),
    Description(Transaction),
    Listed(Vec<Listed>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Listed {
    pub id: TransactionalId,
    pub producer: ProducerId,
    pub state: State,
    pub started_at: Timestamp,
}

/// The end of a transaction, which the driver must write to each partition that still exists,
/// however long that takes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Markers {
    pub id: TransactionalId,
    pub writer: Writer,
    pub commit: bool,
    pub partitions: Vec<TopicPartition>,
}

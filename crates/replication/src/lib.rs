//! One replica of a partition: its log, its role, and the rules that keep acknowledged records.
//!
//! A `Replica` has no clock, socket or lock. Its driver calls a method and then looks at what
//! follows: `outcome` for the writes that wait, `take_proposal`, `next_deadline`, and the log's
//! `wants_sync`. The broker and the simulator drive the same code.
//!
//! Internal to zooka: nothing here is promised to stay.

mod compaction;
mod corruption;
mod durability;
mod following;
mod leader;
mod leading;
mod reading;
mod replica;
mod transactions;

pub use durability::FlushBeforeAck;
pub use following::{FetchPosition, LeaderReply};
pub use leader::FollowerFetch;
pub use leading::{Acks, Receipt};
pub use reading::{Isolation, Read, ReadRequest, Reader};
pub use replica::{Now, Policy, Replica};

use zooka_log::{AppendError, ReadError, StorageError};
use zooka_types::{ApiError, ErrorCode};

#[derive(Debug)]
pub enum Failure {
    Refused(ApiError),
    Storage(StorageError),
}

impl From<ErrorCode> for Failure {
    fn from(code: ErrorCode) -> Failure {
        Failure::Refused(code.into())
    }
}

impl From<StorageError> for Failure {
    fn from(error: StorageError) -> Failure {
        Failure::Storage(error)
    }
}

impl From<AppendError> for Failure {
    fn from(error: AppendError) -> Failure {
        match error {
            AppendError::Refused(error) => Failure::Refused(error),
            AppendError::Storage(error) => Failure::Storage(error),
        }
    }
}

impl From<ReadError> for Failure {
    fn from(error: ReadError) -> Failure {
        match error {
            ReadError::OutOfRange => ErrorCode::OffsetOutOfRange.into(),
            ReadError::Storage(error) => Failure::Storage(error),
        }
    }
}

#[cfg(test)]
mod tests;

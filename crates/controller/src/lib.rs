//! The controller's decisions: who leads each partition, and what every broker is told.
//!
//! [`Controller::step`] takes an event and the time, and returns effects. Inside, the work reads as
//! sequential `async` code that waits on a `Port`; `step` polls it, so no runtime is involved.
//!
//! Events do little but mark znodes as stale and partitions as dirty. One loop then reads what is
//! stale, decides each dirty partition afresh, writes, and only then tells the brokers. A failover,
//! a retry and an ordinary change all take that one path.
//!
//! Internal to zooka: nothing here is promised to stay.

mod candidacy;
mod commands;
mod events;
mod internal_topics;
mod leadership;
mod machine;
mod partition;
pub mod placement;
mod port;
mod queues;
mod subject;
mod term;
mod tree;

pub use commands::{Answer, Command, Delivery, Fate, LogEnd, PartitionMetadata, Stop};
pub use events::{Balance, Effect, Election, Event, Request, Response, Settings, Severity};
pub use internal_topics::find_original_partition_count;
pub use machine::{Controller, Recall};

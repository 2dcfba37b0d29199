//! Kafka's ZooKeeper tree as typed paths and payloads, and ZooKeeper's operations as plain values,
//! which state machines emit and their drivers carry out.
//!
//! Internal to zooka: nothing here is promised to stay.

mod cluster;
mod config;
mod explain;
mod operations;
mod own;
pub mod paths;
mod payload;
mod story;
#[cfg(test)]
mod tests;
mod tokens;
mod topics;

pub use cluster::{ClusterId, Controller, Features, LogDirEvent, ProducerIdBlock, Registration};
pub use config::{Config, ConfigChange, ConfigEntity};
pub use explain::{Explanation, Field, check, explain};
pub use operations::{
    Change, CreateMode, Failure, MAX_REQUEST_BYTES, Node, Op, OpResult, Outcome, Reply, Request,
    SessionEvent, Stat, WatchEvent, ZkError,
};
pub use own::{Doubt, DoubtReason, LastSession, Marker};
pub use paths::Znode;
pub use payload::{ParseError, Payload, from_json};
pub use story::{Happening, Interest, Story};
pub use tokens::{Token, TokenChange};
pub use topics::{Partitions, Reassignments, Topic, decode_state};

//! A ZooKeeper client that outlives its sessions, and typed operations on Kafka's tree.
//!
//! The client never decides by its own clock that a session is over. An ensemble that restarts
//! gives every session a fresh timeout, so a broker that keeps asking keeps its registration.
//!
//! Internal to zooka: nothing here is promised to stay.

mod changes;
mod cluster;
mod codec;
mod configs;
mod error;
mod handle;
mod link;
pub mod plain;
mod security;
mod session;
mod storyteller;
#[cfg(test)]
mod tests;
mod topics;
mod watches;

pub use changes::{Changed, ConfigChanges, Notices};
pub use codec::check_reply;
pub use error::Error;
pub use handle::{Event, Events, Options, Zk};
pub use security::Security;
pub use storyteller::Storyteller;

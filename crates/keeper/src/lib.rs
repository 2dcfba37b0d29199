//! The keeper: zooka's server of the ZooKeeper protocol.
//!
//! [`machine`] holds the tree, sessions and watches, with no clock, socket or file. [`Keeper`]
//! serves it: a write goes from a connection (`server`) to the leader (`quorum`), in a batch
//! (`command`) through Raft (`raft`) to a majority's synced logs (`storage`), and is answered when
//! the machine applies it.
//!
//! Internal to zooka: nothing here is promised to stay.

pub mod apache;
pub mod changes;
mod codec;
mod command;
mod config;
mod error;
mod keeper;
pub mod machine;
mod members;
mod quorum;
mod raft;
mod replay;
mod security;
mod server;
mod server_lines;
mod storage;
#[cfg(test)]
mod tests;
mod wire;
mod zoo_cfg;

pub use config::{KeeperConfig, Listen};
pub use error::KeeperError;
pub use keeper::Keeper;
pub use members::{
    Member, MemberChange, MemberStatus, QuorumConfig, QuorumError, QuorumStatus, Role, ServerId,
};
pub use quorum::{RemoteQuorum, check_peer_message};
pub use raft::seed;
pub use replay::Logged;
pub use security::{Gate, Guard, PeerCredentials, PeerSecurity, Security};
pub use server::Monitor;
pub use storage::{History, holds_data, read_snapshot, read_tree};
pub use wire::fuzzing::check_requests;
pub use zoo_cfg::ZooCfgError;

//! The tasks around the machine: listeners, connections, the hub and the timers.

mod connection;
mod hub;
mod link;
mod listener;
mod logins;
mod metrics;
mod outbox;
mod read_only;
mod reconfig;
mod standing;
mod timers;
mod traffic;
mod words;

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use zooka_types::Time;

pub use hub::Hub;
pub use listener::{Port, accept, bind};
pub use metrics::Monitor;
#[cfg(test)]
pub use outbox::Outbox;
pub use outbox::{FULL_PARCEL_BYTES, Item, Part, check_parcel};
pub use standing::Duty;
pub use timers::{expire_sessions, sweep};

use crate::machine::Machine;
use crate::quorum::Quorum;
use crate::{KeeperConfig, QuorumError, Role};

pub struct Shared {
    pub config: Arc<KeeperConfig>,
    pub hub: Mutex<hub::Hub>,
    pub role: watch::Sender<Role>,
    quorum: OnceLock<Weak<Quorum>>,
    /// Wakes the task that takes commands to the leader.
    pub proposed: Arc<Notify>,
    peers: Mutex<listener::Peers>,
    pub addresses: Vec<SocketAddr>,
    since: Time,
}

impl Shared {
    pub fn new(config: Arc<KeeperConfig>, machine: Machine, addresses: Vec<SocketAddr>) -> Shared {
        let proposed = Arc::new(Notify::new());
        let hub = Mutex::new(hub::Hub::new(config.clone(), machine, proposed.clone()));
        let role = if config.quorum.is_some() { Role::Looking } else { Role::Standalone };
        let (role, quorum) = (watch::Sender::new(role), OnceLock::new());
        Shared {
            config,
            hub,
            role,
            quorum,
            proposed,
            peers: Mutex::default(),
            addresses,
            since: Time::now(),
        }
    }

    pub fn attach(&self, quorum: &Arc<Quorum>) {
        self.quorum.get_or_init(|| Arc::downgrade(quorum));
    }

    pub fn quorum(&self) -> Result<Arc<Quorum>, QuorumError> {
        if self.config.quorum.is_none() {
            return Err(QuorumError::Invalid("this keeper runs alone, in no quorum".to_owned()));
        }
        self.quorum.get().and_then(Weak::upgrade).ok_or(QuorumError::NoLeader)
    }
}

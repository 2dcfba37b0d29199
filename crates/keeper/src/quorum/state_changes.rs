//! Waits for changes of Raft's vote, role and membership.

use openraft::async_runtime::WatchReceiver;
use openraft::metrics::RaftServerMetrics;
use openraft::type_config::alias::WatchReceiverOf;

use crate::raft::{Raft, Types};

/// Raft's server metrics, without the change that every message from the leader causes.
pub struct StateChanges {
    receiver: WatchReceiverOf<Types, RaftServerMetrics<Types>>,
    last_seen: RaftServerMetrics<Types>,
}

impl StateChanges {
    pub fn subscribe(raft: &Raft) -> StateChanges {
        let receiver = raft.server_metrics();
        let last_seen = receiver.borrow_watched().clone();
        StateChanges { receiver, last_seen }
    }

    /// Returns `None` when Raft has stopped. Cancel safe.
    pub async fn wait_for_change(&mut self) -> Option<()> {
        loop {
            self.receiver.changed().await.ok()?;
            let current = self.receiver.borrow_watched();
            self.last_seen.last_leader_contact = current.last_leader_contact;
            if self.last_seen != *current {
                self.last_seen = current.clone();
                return Some(());
            }
        }
    }
}

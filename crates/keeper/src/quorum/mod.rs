//! One server's part in its Raft group.
//!
//! Clients' commands reach the log through the leader's `proposer`, from other members by
//! `forward`. `network` sends Raft's messages and `serve` answers them, over a `connection`.
//! `monitor` decides whether clients are served, and `steward` forms the quorum and mends it.

mod admission;
mod change;
mod connection;
mod election_guard;
mod forward;
mod identity;
mod messages;
mod monitor;
mod network;
mod proposer;
mod relocation;
mod remote;
mod room;
mod serve;
mod state_changes;
mod status;
mod steward;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use openraft::async_runtime::WatchReceiver;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

pub use admission::MAGIC;
pub use messages::check_peer_message;
#[cfg(test)]
pub use messages::{Card, Greeting, Request, ToLeader};
pub use remote::RemoteQuorum;

use crate::KeeperError;
use crate::raft::{self, Applier, LeaderId, LogStore, Metrics, Raft, RaftId, on_disk};
use crate::server::Shared;
use crate::storage::Storage;
use identity::Identity;

pub struct Quorum {
    shared: Arc<Shared>,
    pub storage: Arc<Storage>,
    pub raft: Raft,
    identity: Arc<Identity>,
    /// The name of this process's commands.
    run: u64,
    intake: watch::Sender<Option<proposer::Intake>>,
    /// When this server was last known to be in touch with a majority.
    confirmed: Mutex<Option<Instant>>,
    /// Wakes the monitor.
    news: Notify,
    /// How many bytes had been logged when a snapshot was last asked for.
    snapshot_mark: Mutex<Option<u64>>,
    /// The most that has found no room on this disk since it last had some.
    lacked_bytes: AtomicU64,
    /// What each has said since this server began to lead.
    followers_have_room: Mutex<BTreeMap<RaftId, bool>>,
    /// Until then a relocated quorum must not record its new addresses.
    has_closed_copied_sessions: AtomicBool,
    changing_members: tokio::sync::Mutex<change::LastChange>,
    receiving_snapshot: tokio::sync::Mutex<()>,
}

impl Quorum {
    /// A lone keeper returns with its whole log applied, and as the leader.
    pub async fn start(
        storage: Arc<Storage>,
        shared: Arc<Shared>,
    ) -> Result<Arc<Quorum>, KeeperError> {
        let config = shared.config.clone();
        let (settings, alone) = (raft::settings(&config)?, config.quorum.is_none());
        let id = on_disk(&storage, move |storage| raft::claim(storage, &config)).await?;
        let identity = Arc::new(Identity::new(id, shared.config.clone(), &storage));
        let log = LogStore::new(storage.clone(), alone);
        let applier = Applier::new(storage.clone(), shared.clone());
        let network = network::Network(identity.clone());
        let raft = Raft::new(id, settings, network, log, applier).await;
        let run = shared.hub.lock().run();
        let quorum = Arc::new(Quorum {
            raft: raft.map_err(KeeperError::stopped)?,
            shared,
            storage,
            identity,
            run,
            intake: watch::Sender::new(None),
            confirmed: Mutex::new(None),
            news: Notify::new(),
            snapshot_mark: Mutex::new(None),
            lacked_bytes: AtomicU64::new(0),
            followers_have_room: Mutex::default(),
            has_closed_copied_sessions: AtomicBool::new(false),
            changing_members: tokio::sync::Mutex::default(),
            receiving_snapshot: tokio::sync::Mutex::new(()),
        });
        quorum.shared.attach(&quorum);
        if alone {
            quorum.wait_until_elected().await?;
        }
        Ok(quorum)
    }

    /// Waits until this server has applied the first entry of its own term as the leader.
    async fn wait_until_elected(&self) -> Result<(), KeeperError> {
        let is_elected = |metrics: &Metrics| {
            let applied_leader = metrics.last_applied.map(|log_id| log_id.leader_id);
            metrics.state.is_leader() && applied_leader == Some(metrics.vote.leader_id)
        };
        self.raft.trigger().elect(false).await.map_err(KeeperError::stopped)?;
        match self.raft.wait(None).metrics(is_elected, "the first election").await {
            Ok(_) => Ok(()),
            Err(_) => Err(self.raft_failure().await),
        }
    }

    /// Does this server's part, until the log or Raft fails.
    pub async fn run(&self) -> KeeperError {
        let in_quorum = self.shared.config.quorum.is_some();
        tokio::select! {
            error = self.storage.syncer.wait_for_failure() => error,
            Err(error) = self.route_commands() => error,
            error = self.raft_failure() => error,
            Err(error) = self.guard_elections(), if in_quorum => error,
            never = self.monitor(), if in_quorum => match never {},
            never = self.steward(), if in_quorum => match never {},
        }
    }

    async fn route_commands(&self) -> Result<Infallible, KeeperError> {
        let mut leaders = self.shared.hub.lock().leaders();
        loop {
            let leader = *leaders.borrow_and_update();
            let route = async {
                match leader {
                    Some(leader) if leader.node_id == self.id() => self.lead(leader).await,
                    Some(leader) => Ok(self.follow(leader).await),
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                failure = route => return failure,
                _ = leaders.changed() => self.news.notify_one(),
            }
        }
    }

    async fn raft_failure(&self) -> KeeperError {
        let mut changes = self.raft.server_metrics();
        while changes.changed().await.is_ok() {}
        let fatal = self.metrics().running_state.err();
        KeeperError::stopped(fatal.map_or("Raft has ended".to_owned(), |fatal| fatal.to_string()))
    }

    fn id(&self) -> RaftId {
        self.identity.raft_id
    }

    fn timeout(&self) -> Duration {
        self.shared.config.election_timeout()
    }

    /// No older than `server_metrics`, which Raft publishes first and which tasks here wait on.
    fn metrics(&self) -> Metrics {
        let mut metrics = self.raft.metrics().borrow_watched().clone();
        metrics.membership_config =
            self.raft.server_metrics().borrow_watched().membership_config.clone();
        metrics
    }

    fn leads_as(&self) -> Option<LeaderId> {
        let metrics = self.raft.server_metrics();
        let metrics = metrics.borrow_watched();
        (metrics.state.is_leader() && metrics.vote.leader_id.node_id == self.id())
            .then_some(metrics.vote.leader_id)
    }

    async fn snapshot_if_due(&self) -> Result<(), KeeperError> {
        let (config, snapshots) = (&self.shared.config, &self.storage.snapshots);
        let logged = self.storage.log.entry_bytes();
        {
            let mut mark = self.snapshot_mark.lock();
            // Snapshots of a large tree come seldom, so that they cost no more than the writes do.
            let has_grown = logged.saturating_sub(mark.unwrap_or(0))
                >= config.segment_bytes.max(snapshots.bytes());
            // One in the data directory shows that there is a log, should `log_dir` be forgotten.
            let is_first = mark.is_none() && config.log_dir.is_some() && snapshots.bytes() == 0;
            if !has_grown && !is_first {
                return Ok(());
            }
            *mark = Some(logged);
        }
        // The log stays a snapshot behind, so that a member that lags a little needs none.
        if let Some(covered) = snapshots.meta().and_then(|meta| meta.last_log_id) {
            self.raft.trigger().purge_log(covered.index).await.map_err(KeeperError::stopped)?;
        }
        self.raft.trigger().snapshot().await.map_err(KeeperError::stopped)
    }
}

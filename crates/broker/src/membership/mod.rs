//! The broker's place in ZooKeeper: its ids, its registration and its lease.
//!
//! `zooka_membership` decides; this module gives it ZooKeeper, sockets, files and a clock.

mod copied_cluster;
mod driver;
mod identity;
mod memories;
mod probe;
#[cfg(test)]
mod tests;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};

use tokio::sync::{Notify, watch};
use zooka_config::BrokerConfig;
use zooka_membership::{Heritage, Member, NewerMemory, Refusal, Settings};
use zooka_security::ClientSecurity;
use zooka_types::{
    BrokerEpoch, BrokerId, BrokerInfo, HostPort, ListenerName, Time, Timestamp, Uuid,
};
use zooka_wire::messages::{ApiVersionsRequest, ApiVersionsResponse};
use zooka_zk::Zk;

pub use identity::{StoredIds, connect, stored_id};
use memories::Memories;
pub use zooka_membership::{LogsFound, Status};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Zk(#[from] zooka_zk::Error),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(
        "the cluster in ZooKeeper at {0} is migrating to KRaft, as its /migration znode shows; \
         roll the migration back, or point zookeeper.connect at another cluster"
    )]
    Migrating(String),
    #[error(
        "{dir:?} belongs to cluster {found:?}, but ZooKeeper holds cluster {actual:?}; point \
         zookeeper.connect (and its chroot) at that directory's cluster, or log.dirs at an empty one"
    )]
    WrongCluster { dir: PathBuf, found: String, actual: String },
    #[error(
        "{dir:?} holds the data of broker {found}, but broker.id is {configured}; \
         set broker.id={found}, or point log.dirs at this broker's own directory"
    )]
    WrongBroker { dir: PathBuf, found: BrokerId, configured: BrokerId },
    #[error(
        "{:?} holds the data of broker {}, and {:?} that of broker {}; \
         list only one broker's directories in log.dirs", .0.0, .0.1, .1.0, .1.1
    )]
    MixedDirectories((PathBuf, BrokerId), (PathBuf, BrokerId)),
    #[error("this broker has no id; set broker.id, or broker.id.generation.enable=true")]
    NoBrokerId,
    #[error(
        "broker {other} advertises {address} already; give each broker its own address in \
         advertised.listeners, or wait for the session of a dead one to end"
    )]
    AddressTaken { other: BrokerId, address: HostPort },
    #[error("cannot use {path:?}: {error}; check the directory's permissions and its disk")]
    File { path: PathBuf, error: io::Error },
    #[error("cannot use {path:?}: {error}")]
    NewerFile { path: PathBuf, error: NewerMemory },
}

/// What the driver publishes, and what it is told.
struct Shared {
    /// A `Time`.
    lease: AtomicU64,
    /// A `BrokerEpoch` as on the wire.
    epoch: AtomicI64,
    status: watch::Sender<Status>,
    leave: Notify,
    /// What probes connect with.
    security: parking_lot::Mutex<ClientSecurity>,
}

/// Its life: `open`, load the logs, accept connections, `register`, `stop_rejoining`, `shutdown`.
pub struct Membership {
    zk: Zk,
    broker_id: BrokerId,
    cluster_id: String,
    process: Uuid,
    listener: ListenerName,
    heritage: Heritage,
    memories: Memories,
    shared: Arc<Shared>,
    /// The driver ends when this is dropped.
    alive: watch::Sender<()>,
}

impl Membership {
    /// Settles the ids. Call it with the directories locked, and before their logs load.
    pub async fn open(
        config: &BrokerConfig,
        zk: Zk,
        stored: &[StoredIds],
    ) -> Result<Membership, Error> {
        let (cluster_id, broker_id) = identity::settle(config, &zk, stored).await?;
        let dirs = stored.iter().map(|ids| ids.dir.clone()).collect();
        let (memories, heritage) = Memories::open(dirs).await?;
        // Loading destroys the signs of lost records, so a start that ends during it leaves doubt.
        memories.set_doubt(true, !heritage.same_boot).await;
        let shared = Shared {
            lease: AtomicU64::new(0),
            epoch: AtomicI64::new(BrokerEpoch::to_wire(None)),
            status: watch::Sender::new(Status::Joining),
            leave: Notify::new(),
            security: Default::default(),
        };
        Ok(Membership {
            zk,
            broker_id,
            cluster_id,
            process: Uuid::from_random(rand::random()),
            listener: config.inter_broker_listener().clone(),
            heritage,
            memories,
            shared: Arc::new(shared),
            alive: watch::Sender::new(()),
        })
    }

    pub fn broker_id(&self) -> BrokerId {
        self.broker_id
    }

    pub fn cluster_id(&self) -> &str {
        &self.cluster_id
    }

    /// Sets the TLS and the login that reach other brokers.
    pub fn probe_with(&self, security: ClientSecurity) {
        *self.shared.security.lock() = security;
    }

    /// Tells a peer that asks which process it has reached. Other clients see no difference.
    pub fn sign(&self, request: &ApiVersionsRequest, response: &mut ApiVersionsResponse) {
        probe::sign(self.process, request, response);
    }

    /// Returns once registered; from then on the broker returns by itself whenever it loses its
    /// place. The listeners must be answering ApiVersions already.
    pub async fn register(&self, broker: BrokerInfo, logs: LogsFound) -> Result<(), Error> {
        let doubt = self.heritage.doubt(logs);
        self.memories.set_doubt(doubt.is_some(), logs.has_lost_records).await;
        identity::check_addresses(&self.zk, &broker).await?;
        let member = Member::new(Settings {
            broker,
            listener: self.listener.clone(),
            process: self.process,
            heritage: self.heritage.clone(),
            doubt,
            origin: Timestamp(Timestamp::now().0.saturating_sub_unsigned(Time::now().0)),
        });
        driver::spawn(self, member);
        let mut status = self.status();
        let settled = status.wait_for(|status| *status != Status::Joining).await;
        match settled.as_deref() {
            Ok(Status::Fatal(refusal)) => Err(refusal.clone().into()),
            _ => Ok(()),
        }
    }

    /// That of the latest registration, even if it has lapsed.
    pub fn broker_epoch(&self) -> Option<BrokerEpoch> {
        BrokerEpoch::from_wire(self.shared.epoch.load(Ordering::Acquire))
    }

    /// Whether the session is sure not to have expired. It needs no task to have run, so it is
    /// right even when the whole process has been frozen.
    pub fn lease_holds(&self, now: Time) -> bool {
        now.0 < self.shared.lease.load(Ordering::Acquire)
    }

    pub fn status(&self) -> watch::Receiver<Status> {
        self.shared.status.subscribe()
    }

    /// Call it before the listeners close, since peers take that for our death and evict us.
    pub fn stop_rejoining(&self) {
        self.shared.leave.notify_one();
    }

    /// Closes the session, which removes the registration and `/controller` if it is ours.
    pub async fn shutdown(&self) {
        self.alive.send_replace(());
        self.alive.closed().await;
        self.shared.lease.store(0, Ordering::Release);
        self.zk.close().await;
    }
}

//! What every handler and driver of one broker shares.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard, SetOnce};
use zooka_access::quota::Quotas;
use zooka_config::BrokerConfig;
use zooka_membership::{Fence, Origin};
use zooka_replication::Now;
use zooka_types::{
    BrokerEpoch, BrokerId, ControllerEpoch, ErrorCode, HostPort, ListenerName, Time, Timestamp,
};
use zooka_wire::{ClientError, Connection};
use zooka_zk::Zk;

use crate::acls::Acls;
use crate::cluster_view::Cluster;
use crate::controller::ControllerHandle;
use crate::coordinator::{ConsumerProtocol, Groups};
use crate::limits::Limits;
use crate::logins::Logins;
use crate::membership::{Membership, Status};
use crate::metrics::Metrics;
use crate::migration::DoubtGuard;
use crate::net::Peer;
use crate::producer_ids::ProducerIds;
use crate::replicas::Replicas;
use crate::settings::Settings;
use crate::storage::Storage;
use crate::transactions::Transactions;

pub(crate) struct Broker {
    pub id: BrokerId,
    pub cluster_id: String,
    pub settings: Settings,
    pub logins: Logins,
    pub zk: Zk,
    pub membership: Membership,
    pub cluster: Cluster,
    pub controller: ControllerHandle,
    pub storage: Storage,
    pub replicas: Replicas,
    pub groups: Groups,
    pub consumer_protocol: ConsumerProtocol,
    pub transactions: Transactions,
    pub metrics: Metrics,
    pub producer_ids: ProducerIds,
    /// `None` without an authorizer.
    pub acls: Option<Arc<Acls>>,
    pub quotas: Quotas,
    pub limits: Limits,
    pub quorum: Option<crate::QuorumSource>,
    /// How many fetch sessions consumers hold.
    pub fetch_sessions: Arc<AtomicUsize>,
    /// Where this process reaches each of its own listeners.
    pub own_addresses: HashMap<ListenerName, HostPort>,
    pub fence: Mutex<Fence>,
    pub doubt: DoubtGuard,
    /// Set once the controller has described the cluster, or the start has stopped waiting for it.
    pub introduced: SetOnce<()>,
}

pub(crate) fn now() -> Now {
    Now { time: Time::now(), wall: Timestamp::now() }
}

/// Runs work that can stall on a disk, off the threads that serve sockets.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is stopping, and is about to drop this task too.
        Err(_) => std::future::pending().await,
    }
}

impl Broker {
    pub fn config(&self) -> Arc<BrokerConfig> {
        self.settings.broker()
    }

    /// Connects to broker `id`, which advertises `address` for `listener`.
    pub async fn connect(
        &self,
        id: BrokerId,
        listener: &ListenerName,
        address: &HostPort,
        limit: Duration,
    ) -> Result<Connection, ClientError> {
        // What we advertise need not lead back here, as when a container's port is mapped.
        let own = self.own_addresses.get(listener).filter(|_| id == self.id);
        let (security, client_id) = (self.logins.listener(listener), format!("broker-{}", self.id));
        let (route, host) = (own.unwrap_or(address), &address.host);
        let opened = Connection::open_as(route, host, &security.as_broker, &client_id, limit).await;
        opened.inspect_err(|error| self.logins.report_failure(id, error))
    }

    /// Fences a command of the controller. Commands run one at a time, each holding the guard.
    pub async fn obey(
        &self,
        peer: &Peer,
        controller_epoch: i32,
        broker_epoch: i64,
    ) -> Result<MutexGuard<'_, Fence>, ErrorCode> {
        // If the wait fails the broker is stopping, and the fence refuses what it must.
        let _ = self.membership.status().wait_for(|status| *status != Status::Joining).await;
        let origin = Origin {
            controller: ControllerEpoch(controller_epoch),
            connection: peer.number,
            meant_for: BrokerEpoch::from_wire(broker_epoch),
        };
        let mut fence = self.fence.lock().await;
        fence.admit(origin, self.membership.broker_epoch())?;
        Ok(fence)
    }
}

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::members::check_list;
use crate::quorum::Quorum;
use crate::raft::on_disk;
use crate::server::{self, Port, Shared};
use crate::storage::Storage;
use crate::{
    KeeperConfig, KeeperError, Listen, Member, MemberChange, QuorumError, QuorumStatus, Role,
};

#[derive(Clone, PartialEq)]
enum Status {
    Serving,
    Stopping,
    Failed(String),
}

/// A running keeper. Dropping it stops it too, but does not wait for its files and ports.
pub struct Keeper {
    shared: Arc<Shared>,
    quorum: Arc<Quorum>,
    status: watch::Sender<Status>,
    tasks: JoinSet<()>,
}

impl Keeper {
    /// A lone keeper returns once clients can be served. A member does not wait for its quorum.
    pub async fn start(mut config: KeeperConfig) -> Result<Keeper, KeeperError> {
        let take = |listen: &mut Listen| std::mem::replace(listen, Listen::Bound(Vec::new()));
        let mut ports = vec![(Port::Clients, take(&mut config.listen))];
        let secure = config.security.secure_port.as_ref();
        ports.extend(secure.map(|(at, _)| (Port::SecureClients, Listen::Address(at.clone()))));
        if let Some(quorum) = &mut config.quorum {
            check_list(&quorum.members).map_err(KeeperError::BadQuorum)?;
            if !quorum.members.iter().any(|member| member.id == quorum.id) {
                let reason = format!("this is server {}, and they do not list it", quorum.id);
                return Err(KeeperError::BadQuorum(reason));
            }
            ports.push((Port::Members, take(&mut quorum.listen)));
        }
        let config = Arc::new(config);
        let open = tokio::task::spawn_blocking({
            let config = config.clone();
            move || Ok::<_, KeeperError>((bind(ports)?, Storage::open(&config)?))
        });
        let (listeners, (storage, machine)) = open.await.map_err(KeeperError::stopped)??;
        let admits_clients = config.quorum.as_ref().is_some_and(|quorum| quorum.admits_clients);
        let for_clients =
            listeners.iter().filter(|(port, _)| *port != Port::Members || admits_clients);
        let addresses: io::Result<_> = for_clients.map(|(_, socket)| socket.local_addr()).collect();

        let shared =
            Arc::new(Shared::new(config, machine, addresses.map_err(KeeperError::Socket)?));
        let quorum = Quorum::start(Arc::new(storage), shared.clone()).await?;
        let status = watch::Sender::new(Status::Serving);
        let mut keeper = Keeper { shared, quorum, status, tasks: JoinSet::new() };
        for (port, listener) in listeners {
            let shared = keeper.shared.clone();
            keeper.tasks.spawn(server::accept(shared, listener, port, keeper.stopping()));
        }
        keeper.tasks.spawn(keeper.drive());
        Ok(keeper)
    }

    fn drive(&self) -> impl Future<Output = ()> + use<> {
        let (shared, quorum) = (self.shared.clone(), self.quorum.clone());
        let (status, stopping) = (self.status.clone(), self.stopping());
        async move {
            tokio::select! {
                error = quorum.run() => drop(status.send_replace(Status::Failed(match error {
                    KeeperError::Stopped(cause) => cause,
                    other => other.to_string(),
                }))),
                never = server::expire_sessions(shared.clone()) => match never {},
                never = server::sweep(shared) => match never {},
                _ = stopping => {}
            }
        }
    }

    pub fn monitor(&self) -> server::Monitor {
        server::Monitor::of(&self.shared)
    }

    pub fn role(&self) -> watch::Receiver<Role> {
        self.shared.role.subscribe()
    }

    /// As the leader sees it, or with none, as this member does. It does not borrow the keeper.
    pub fn quorum_status(
        &self,
    ) -> impl Future<Output = Result<QuorumStatus, QuorumError>> + Send + use<> {
        let quorum = self.shared.quorum();
        async move { Ok(quorum?.status().await) }
    }

    /// Returns the new members. It lasts as long as they take to copy the data.
    pub async fn change_members(&self, change: MemberChange) -> Result<Vec<Member>, QuorumError> {
        self.shared.quorum()?.change(change).await
    }

    fn stopping(&self) -> impl Future<Output = Status> + use<> {
        let mut status = self.status.subscribe();
        async move {
            let changed = status.wait_for(|status| *status != Status::Serving).await;
            changed.map_or(Status::Stopping, |status| status.clone())
        }
    }

    pub fn local_addrs(&self) -> &[SocketAddr] {
        &self.shared.addresses
    }

    /// Resolves if the keeper stops by itself, as on a disk error. It does not borrow the keeper.
    pub fn failed(&self) -> impl Future<Output = KeeperError> + Send + use<> {
        let stopping = self.stopping();
        async move {
            match stopping.await {
                Status::Failed(cause) => KeeperError::Stopped(cause),
                _ => std::future::pending().await,
            }
        }
    }

    /// Frees the ports and the directory. Sessions stay, for their clients to resume after a restart.
    /// Fails if the last write or fsync of the log fails.
    pub async fn shutdown(mut self) -> Result<(), KeeperError> {
        let healthy = self.status.send_replace(Status::Stopping) == Status::Serving;
        while self.tasks.join_next().await.is_some() {}
        if let Err(error) = self.quorum.raft.shutdown().await {
            tracing::warn!("The keeper's Raft task did not end cleanly: {error}");
        }
        on_disk(&self.quorum.storage, move |storage| storage.close(healthy)).await
    }
}

/// Waits for names to be resolved.
fn bind(ports: Vec<(Port, Listen)>) -> Result<Vec<(Port, TcpListener)>, KeeperError> {
    let mut listeners = Vec::new();
    for (port, listen) in ports {
        for socket in server::bind(listen)? {
            let registered =
                socket.set_nonblocking(true).and_then(|()| TcpListener::from_std(socket));
            listeners.push((port, registered.map_err(KeeperError::Socket)?));
        }
    }
    Ok(listeners)
}

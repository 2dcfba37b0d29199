use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use zooka_types::HostPort;

use super::Shared;
use super::connection::{self, PATIENCE};
use crate::{KeeperError, Listen, quorum};

#[derive(Clone, Copy, PartialEq)]
pub enum Port {
    Clients,
    SecureClients,
    Members,
}

/// The open connections, by host.
#[derive(Default)]
pub struct Peers {
    pub hosts: BTreeMap<IpAddr, BTreeSet<(u16, SocketAddr)>>,
    pub count: usize,
}

pub fn bind(listen: Listen) -> Result<Vec<std::net::TcpListener>, KeeperError> {
    match listen {
        Listen::Bound(listeners) => Ok(listeners),
        Listen::Address(address) => {
            bind_host(&address).map_err(|cause| KeeperError::Bind { address, cause })
        }
    }
}

/// Skips an address family that this machine lacks.
fn bind_host(address: &HostPort) -> io::Result<Vec<std::net::TcpListener>> {
    let bind = |host: IpAddr, port: u16| std::net::TcpListener::bind((host, port));
    let mut port = address.port;
    if address.host.is_empty() {
        let both_families = bind(Ipv6Addr::UNSPECIFIED.into(), port);
        return Ok(vec![both_families.or_else(|_| bind(Ipv4Addr::UNSPECIFIED.into(), port))?]);
    }
    let resolved = (address.host.as_str(), port).to_socket_addrs()?;
    let (mut listeners, mut failure) = (Vec::new(), ErrorKind::AddrNotAvailable.into());
    for host in resolved.map(|address| address.ip()).collect::<BTreeSet<_>>() {
        match bind(host, port) {
            Ok(listener) => {
                port = listener.local_addr()?.port();
                listeners.push(listener);
            }
            Err(error) if error.kind() == ErrorKind::AddrInUse => return Err(error),
            Err(error) => failure = error,
        }
    }
    if listeners.is_empty() { Err(failure) } else { Ok(listeners) }
}

/// Serves until `stop`, and returns once its connections are closed.
pub async fn accept(shared: Arc<Shared>, listener: TcpListener, port: Port, stop: impl Future) {
    let mut connections = JoinSet::new();
    let mut stop = std::pin::pin!(stop);
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            Some(_) = connections.join_next() => continue,
            _ = &mut stop => break,
        };
        match accepted {
            Ok((socket, peer)) => match port {
                // The seat is taken here, so that connections are counted in their order.
                Port::Clients | Port::SecureClients => {
                    if let Some(seat) = Seat::take(&shared, &socket, peer) {
                        connections.spawn(seat.serve(socket, peer, port));
                    }
                }
                Port::Members => _ = connections.spawn(serve_member(shared.clone(), socket, peer)),
            },
            Err(error) => {
                tracing::warn!("The keeper cannot accept a connection: {error}");
                // Out of file descriptors, most likely: trying again at once would spin.
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
    drop(listener);
    connections.shutdown().await;
}

/// The first byte tells a member of the quorum from a client.
async fn serve_member(shared: Arc<Shared>, socket: TcpStream, peer: SocketAddr) {
    let begin = async {
        let mut stream = shared.config.security.peers.gate.accept(socket).await?;
        Ok::<_, io::Error>((stream.read_u8().await?, stream))
    };
    let (Ok(begun), Ok(quorum)) = (timeout(PATIENCE, begin).await, shared.quorum()) else { return };
    let (first, stream) = match begun {
        Ok(begun) => begun,
        Err(error) => return quorum.report(peer, &error),
    };
    if first == quorum::MAGIC[0] {
        quorum.serve(stream, peer).await;
    } else if !shared.config.quorum.as_ref().is_some_and(|quorum| quorum.admits_clients) {
        tracing::warn!(
            "Closing the connection from {peer}: this port is for zooka's keepers. Clients use \
             the client port, and Apache ZooKeeper's servers cannot join"
        );
    } else if let Some(seat) = Seat::take(&shared, stream.tcp(), peer) {
        connection::serve(&seat.shared, stream, peer, &[first]).await;
    }
}

/// A connection's place among the peers, given up when it is dropped.
struct Seat {
    shared: Arc<Shared>,
    host: IpAddr,
    /// The peer's port and our address, which together tell a host's connections apart.
    ends: (u16, SocketAddr),
}

impl Seat {
    async fn serve(self, socket: TcpStream, peer: SocketAddr, port: Port) {
        let security = &self.shared.config.security;
        let secure = security.secure_port.as_ref().filter(|_| port == Port::SecureClients);
        let gate = secure.map_or(&security.gate, |(_, gate)| gate);
        match timeout(PATIENCE, gate.accept(socket)).await.unwrap_or_else(|late| Err(late.into())) {
            Ok(stream) => connection::serve(&self.shared, stream, peer, &[]).await,
            Err(error) => connection::report(peer, Err(error)),
        }
    }

    fn take(shared: &Arc<Shared>, socket: &TcpStream, peer: SocketAddr) -> Option<Seat> {
        let (host, ends) = (peer.ip().to_canonical(), (peer.port(), socket.local_addr().ok()?));
        let mut peers = shared.peers.lock();
        let of_host = peers.hosts.get(&host).map_or(0, BTreeSet::len);
        for (open, limit, setting) in [
            (peers.count, shared.config.max_connections, "maxCnxns"),
            (of_host, shared.config.max_connections_per_host, "maxClientCnxns"),
        ] {
            if limit != 0 && open >= limit {
                tracing::warn!("Refusing a connection from {host}: {setting} allows only {limit}");
                return None;
            }
        }
        peers.count += 1;
        peers.hosts.entry(host).or_default().insert(ends);
        Some(Seat { shared: shared.clone(), host, ends })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut peers = self.shared.peers.lock();
        peers.count -= 1;
        if let Some(open) = peers.hosts.get_mut(&self.host) {
            open.remove(&self.ends);
            if open.is_empty() {
                peers.hosts.remove(&self.host);
            }
        }
    }
}

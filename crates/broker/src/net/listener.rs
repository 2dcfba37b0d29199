//! Binding a listener's addresses, and accepting on them.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use socket2::{Domain, SockRef, Socket, Type};
use tokio::task::JoinSet;
use zooka_config::keys;
use zooka_security::Principal;
use zooka_types::{Endpoint, HostPort};

use super::{Peer, connection};
use crate::Broker;

static ACCEPTED: AtomicU64 = AtomicU64::new(0);

/// The kernel lowers it to `net.core.somaxconn`.
const BACKLOG: i32 = 4096;

/// Out of descriptors, `accept` fails at once until a connection closes.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}; {} in {setting}", remedy(cause))]
pub struct BindError {
    address: HostPort,
    setting: &'static str,
    cause: io::Error,
}

fn remedy(cause: &io::Error) -> &'static str {
    match cause.kind() {
        ErrorKind::AddrInUse => "stop the program that uses the port, or choose another port",
        ErrorKind::PermissionDenied => "choose a port above 1023",
        _ => "name an address of this machine",
    }
}

/// Binds every address of the host, IPv4 and IPv6, to one port. `setting` is named in the error.
pub fn bind(address: &HostPort, setting: &'static str) -> Result<Vec<TcpListener>, BindError> {
    let failed = |cause| BindError { address: address.clone(), setting, cause };
    let addresses = resolve(address).map_err(failed)?;
    // A port that was free for the first address may be taken for the second.
    let mut tries_left = if address.port == 0 { 20 } else { 0 };
    loop {
        match bind_all(&addresses) {
            Err(error) if error.kind() == ErrorKind::AddrInUse && tries_left > 0 => tries_left -= 1,
            outcome => return outcome.map_err(failed),
        }
    }
}

fn resolve(HostPort { host, port }: &HostPort) -> io::Result<Vec<SocketAddr>> {
    let both = |v4: Ipv4Addr, v6: Ipv6Addr| vec![(v4, *port).into(), (v6, *port).into()];
    Ok(match host.as_str() {
        "" | "0.0.0.0" | "::" => both(Ipv4Addr::UNSPECIFIED, Ipv6Addr::UNSPECIFIED),
        "localhost" => both(Ipv4Addr::LOCALHOST, Ipv6Addr::LOCALHOST),
        _ => {
            let mut addresses: Vec<_> = (host.as_str(), *port).to_socket_addrs()?.collect();
            addresses.sort();
            addresses.dedup();
            addresses
        }
    })
}

/// Passes over an address that this machine lacks, as it may lack IPv6, while another works.
fn bind_all(addresses: &[SocketAddr]) -> io::Result<Vec<TcpListener>> {
    let mut listeners: Vec<TcpListener> = Vec::new();
    let mut first_error = None;
    for mut address in addresses.iter().copied() {
        if let Some(first) = listeners.first() {
            address.set_port(first.local_addr()?.port());
        }
        match bind_one(address) {
            Ok(listener) => listeners.push(listener),
            Err(error) if error.kind() == ErrorKind::AddrInUse => return Err(error),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    match first_error {
        Some(error) if listeners.is_empty() => Err(error),
        _ => Ok(listeners),
    }
}

fn bind_one(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    socket.set_nonblocking(true)?;
    Ok(socket.into())
}

/// Serves connections until it is dropped, which ends them all.
pub(crate) async fn accept(
    broker: Arc<Broker>,
    socket: tokio::net::TcpListener,
    endpoint: Endpoint,
) {
    let Endpoint { listener, protocol, .. } = endpoint;
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            accepted = socket.accept() => accepted,
            Some(_) = connections.join_next() => continue,
        };
        match accepted {
            Ok((stream, address)) => {
                let Some(seat) = broker.seat(&listener, address.ip()) else { continue };
                if !seat.pause.is_zero() {
                    tokio::time::sleep(seat.pause).await;
                }
                // It fails only if the client has left, which the first read will show.
                let _ = tune(&broker, &SockRef::from(&stream));
                let peer = Peer {
                    address,
                    listener: listener.clone(),
                    number: ACCEPTED.fetch_add(1, Ordering::Relaxed),
                    protocol,
                    principal: Principal::anonymous(),
                    by_token: false,
                };
                connections.spawn(connection::serve(broker.clone(), stream, peer, seat));
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection on {listener}: {error}");
                tokio::time::sleep(ACCEPT_RETRY).await;
            }
        }
    }
}

fn tune(broker: &Broker, socket: &SockRef<'_>) -> io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    socket.set_keepalive(true)?;
    // A fixed size turns the kernel's own sizing off, so only a size that was asked for is set.
    let config = broker.config();
    let asked = |key| config.is_set(key).then(|| usize::try_from(config.get(key)).ok()).flatten();
    if let Some(bytes) = asked(keys::SOCKET_SEND_BUFFER_BYTES) {
        socket.set_send_buffer_size(bytes)?;
    }
    if let Some(bytes) = asked(keys::SOCKET_RECEIVE_BUFFER_BYTES) {
        socket.set_recv_buffer_size(bytes)?;
    }
    Ok(())
}

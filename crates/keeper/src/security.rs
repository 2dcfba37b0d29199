//! Who may connect to a keeper, and how they prove it.

use std::{fmt, io};

use tokio::net::TcpStream;
use zooka_security::tls::{self, Stream};
use zooka_security::zookeeper::{Login, Users};
use zooka_security::{ClientSecurity, Renewing};
use zooka_types::HostPort;

use crate::machine::Identity;

#[derive(Default)]
pub struct Security {
    /// For the plain client port.
    pub gate: Gate,
    /// A second port for clients.
    pub secure_port: Option<(HostPort, Gate)>,
    /// For SASL logins.
    pub users: Users,
    /// They pass every ACL.
    pub super_users: Vec<Identity>,
    /// Unless it is empty, only a client with an identity of one of these schemes is served.
    pub required_schemes: Vec<String>,
    pub guard: Option<Guard>,
    pub peers: PeerSecurity,
}

/// It holds secrets.
impl fmt::Debug for Security {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Security").finish_non_exhaustive()
    }
}

/// Whatever the ACLs say, a client that it does not trust reads and writes no znode, and is no peer.
pub struct Guard {
    /// It must reject the `digest` and `ip` schemes, since a client chooses those itself.
    pub trusts: Box<dyn Fn(&Identity) -> bool + Send + Sync>,
    /// Whether a trusted identity is that of a cluster node, which passes every ACL.
    pub is_node: Box<dyn Fn(&Identity) -> bool + Send + Sync>,
}

/// How a port takes connections. By default, in plaintext.
#[derive(Clone, Default)]
pub struct Gate {
    pub tls: Option<Renewing<tls::Server>>,
    /// While clients move to TLS, a port takes both kinds.
    pub allows_plaintext: bool,
}

impl Gate {
    pub(crate) async fn accept(&self, socket: TcpStream) -> io::Result<Stream> {
        const TLS_HANDSHAKE: u8 = 0x16;
        socket.set_nodelay(true)?;
        let mut first = [TLS_HANDSHAKE];
        if self.tls.is_some() && self.allows_plaintext {
            socket.peek(&mut first).await?;
        }
        let tls = self.tls.as_ref().filter(|_| first == [TLS_HANDSHAKE]);
        Stream::accept(socket, tls.map(Renewing::current).as_ref()).await
    }
}

/// For the port on which the members of a quorum meet.
#[derive(Default)]
pub struct PeerSecurity {
    pub gate: Gate,
    /// A certificate must name the address that it comes from, or a member's host.
    pub checks_hosts: bool,
    pub users: Users,
    pub requires_login: bool,
    /// What this server shows to the others.
    pub credentials: PeerCredentials,
}

/// What a member or a tool shows when it dials a member.
#[derive(Clone, Default)]
pub struct PeerCredentials {
    pub tls: Option<Renewing<tls::Client>>,
    pub login: Option<Login>,
}

impl PeerCredentials {
    /// From the settings of a Kafka client.
    pub fn of_client(client: &ClientSecurity) -> PeerCredentials {
        let login = client.credentials.as_ref().and_then(|credentials| credentials.login());
        PeerCredentials { tls: client.tls.clone().map(Renewing::fixed), login }
    }
}

impl fmt::Debug for PeerCredentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PeerCredentials").finish_non_exhaustive()
    }
}

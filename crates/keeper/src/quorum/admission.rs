//! What comes before the greeting on a members' port: TLS, four bytes that name the protocol and,
//! if those announce it, a login.

use std::io::{self, ErrorKind};
use std::net::IpAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use zooka_security::Renewing;
use zooka_security::tls::Stream;
use zooka_security::zookeeper::digest_md5::{Answer, Challenge, Service};
use zooka_types::HostPort;

use super::connection::malformed;
use crate::machine::Identity;
use crate::{PeerCredentials, Security};

/// Neither a ZooKeeper client nor a Kafka client begins with its first byte.
pub const MAGIC: [u8; 4] = *b"ZKQ!";
const MAGIC_WITH_LOGIN: [u8; 4] = *b"ZKQ?";
/// An empty message, in place of the next that was due.
const REFUSAL: [u8; 4] = [0; 4];
const MAX_TOKEN_BYTES: u32 = 4096;

pub async fn dial(address: &HostPort, credentials: &PeerCredentials) -> io::Result<Stream> {
    let socket = TcpStream::connect((address.host.as_str(), address.port)).await?;
    socket.set_nodelay(true)?;
    let tls = credentials.tls.as_ref().map(Renewing::current);
    let mut stream = Stream::connect(socket, &address.host, tls.as_ref()).await?;
    stream.write_all(if credentials.login.is_some() { &MAGIC_WITH_LOGIN } else { &MAGIC }).await?;
    if let Some(login) = &credentials.login {
        let answer = Answer::new(Service::Peers, login, &receive(&mut stream).await?);
        let answer = answer.map_err(invalid)?;
        send(&mut stream, &answer.text).await?;
        answer.confirm(&receive(&mut stream).await?).map_err(invalid)?;
    }
    Ok(stream)
}

/// The first byte has been read. `hosts` are those of the members.
pub async fn admit(
    stream: &mut Stream,
    from: IpAddr,
    security: &Security,
    hosts: &[String],
) -> io::Result<()> {
    let judged = judge(stream, from, security, hosts).await;
    if judged.as_ref().is_err_and(|error| error.kind() == ErrorKind::InvalidData) {
        stream.write_all(&REFUSAL).await?;
        stream.shutdown().await?;
        // Closing with unread input could take the refusal with it.
        tokio::io::copy(&mut stream.take(64 << 10), &mut tokio::io::sink()).await?;
    }
    judged
}

async fn judge(
    stream: &mut Stream,
    from: IpAddr,
    security: &Security,
    hosts: &[String],
) -> io::Result<()> {
    let (peers, mut magic) = (&security.peers, MAGIC);
    stream.read_exact(&mut magic[1..]).await?;
    let mut shown = stream.peer_subject().map(|subject| Identity::new("x509", &subject));
    if let Some(certificate) = shown.as_ref().filter(|_| peers.checks_hosts) {
        let from = from.to_canonical().to_string();
        if !hosts.iter().chain([&from]).any(|host| stream.peer_is_host(host)) {
            return Err(invalid(format!(
                "its certificate, {:?}, names neither its address nor a member's host; have it \
                 issued for that host",
                certificate.id
            )));
        }
    }
    match magic {
        MAGIC if peers.requires_login => {
            return Err(invalid("it does not log in; give it the same settings as this server"));
        }
        MAGIC => {}
        MAGIC_WITH_LOGIN => {
            let challenge = Challenge::new(Service::Peers);
            send(stream, &challenge.text()).await?;
            let (user, proof) =
                challenge.check(&receive(stream).await?, &peers.users).map_err(invalid)?;
            send(stream, &proof).await?;
            shown = Some(Identity::new("sasl", &user));
        }
        _ => return Err(malformed()),
    }
    match (&security.guard, shown) {
        (Some(_), None) => Err(invalid("it shows neither a certificate nor a login")),
        (Some(guard), Some(shown)) if !(guard.trusts)(&shown) => {
            Err(invalid(format!("{:?} is not among super.users; add it there", shown.id)))
        }
        _ => Ok(()),
    }
}

async fn send(stream: &mut Stream, token: &str) -> io::Result<()> {
    stream.write_all(&[&(token.len() as u32).to_be_bytes(), token.as_bytes()].concat()).await?;
    stream.flush().await
}

async fn receive(stream: &mut Stream) -> io::Result<Vec<u8>> {
    stream.flush().await?;
    let mut token = match stream.read_u32().await? {
        0 => return Err(refused()),
        length @ 1..=MAX_TOKEN_BYTES => vec![0; length as usize],
        _ => return Err(malformed()),
    };
    stream.read_exact(&mut token).await?;
    Ok(token)
}

pub fn refused() -> io::Error {
    invalid("it demands a login or a certificate other than ours; its log says more")
}

fn invalid(reason: impl ToString) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, reason.to_string())
}

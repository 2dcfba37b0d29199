//! A connection between members: its `admission`, a greeting each way, and then messages behind
//! their lengths.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::time::timeout;
use zooka_security::tls::Stream;
use zooka_types::HostPort;

use super::admission::{admit, dial, refused};
use super::identity::Identity;
use super::messages::{Card, Greeting, VERSION};
use crate::PeerCredentials;
use crate::codec::{Reader, sized};
use crate::storage::Stored;

/// Of a greeting, and of all that is said to or by a tool.
const MAX_SMALL_BYTES: usize = 1 << 20;
const READ_BYTES: usize = 16 << 10;
const GREETING_PATIENCE: Duration = Duration::from_secs(5);

/// A tool has no identity.
pub async fn connect(
    address: &HostPort,
    credentials: &PeerCredentials,
    identity: Option<&Identity>,
) -> io::Result<(Connection, Card)> {
    let greet = async {
        let mut connection = Connection::over(dial(address, credentials).await?)?;
        connection.queue(&Greeting::from(identity.map(Identity::card)));
        let card = connection.greeting().await?.card.ok_or_else(malformed)?;
        connection.allow_entries(identity);
        Ok((connection, card))
    };
    let patience = identity.map_or(GREETING_PATIENCE, |us| us.config.election_timeout());
    timeout(patience, greet).await?
}

/// The card is a member's, and `None` for a tool. `hosts` are those of the members.
pub async fn accept(
    mut stream: Stream,
    from: IpAddr,
    hosts: &[String],
    identity: &Identity,
) -> io::Result<(Connection, Option<Card>)> {
    let greet = async {
        admit(&mut stream, from, &identity.config.security, hosts).await?;
        let mut connection = Connection::over(stream)?;
        let greeting = connection.greeting().await;
        // Also to another version, which then knows what is wrong.
        connection.send(&Greeting::from(Some(identity.card()))).await?;
        let card = greeting?.card;
        connection.allow_entries(card.as_ref().map(|_| identity));
        Ok((connection, card))
    };
    timeout(GREETING_PATIENCE, greet).await?
}

/// Every call can be cancelled and made again: what is half sent or half read stays here.
pub struct Connection {
    stream: Stream,
    input: BytesMut,
    output: Vec<u8>,
    sent: usize,
    max_message_bytes: usize,
}

impl Connection {
    fn over(stream: Stream) -> io::Result<Connection> {
        // Ends an idle connection whose other machine has gone without a word.
        let keepalive = socket2::TcpKeepalive::new().with_time(Duration::from_secs(30));
        socket2::SockRef::from(stream.tcp()).set_tcp_keepalive(&keepalive)?;
        Ok(Connection {
            stream,
            input: BytesMut::new(),
            output: Vec::new(),
            sent: 0,
            max_message_bytes: MAX_SMALL_BYTES,
        })
    }

    async fn greeting(&mut self) -> io::Result<Greeting> {
        let frame = self.frame().await?;
        match Reader(&frame).u32() {
            Ok(version) if version != VERSION => Err(io::Error::new(
                ErrorKind::InvalidData,
                format!(
                    "it speaks version {version} of the quorum's protocol and this zooka speaks \
                     {VERSION}; run releases that agree"
                ),
            )),
            _ if frame.is_empty() => Err(refused()),
            _ => decode(&frame),
        }
    }

    fn allow_entries(&mut self, identity: Option<&Identity>) {
        if let Some(identity) = identity {
            self.max_message_bytes = (64 << 20) + 4 * identity.config.max_request_bytes;
        }
    }

    /// It goes out while `flush`, `step` or `receive` is awaited.
    pub fn queue(&mut self, message: &impl Stored) {
        sized(&mut self.output, |out| message.put(out));
    }

    pub fn is_flushed(&self) -> bool {
        self.output.is_empty()
    }

    pub async fn send(&mut self, message: &impl Stored) -> io::Result<()> {
        self.queue(message);
        poll_fn(|cx| self.poll_flush(cx)).await
    }

    pub async fn receive<T: Stored>(&mut self) -> io::Result<T> {
        decode(&self.frame().await?)
    }

    pub async fn call<T: Stored>(&mut self, request: &impl Stored) -> io::Result<T> {
        self.queue(request);
        self.receive().await
    }

    pub async fn frame(&mut self) -> io::Result<Bytes> {
        loop {
            if let Some(frame) = self.step().await? {
                return Ok(frame);
            }
        }
    }

    /// Sends and reads at once, until a message has come or the queued ones have all gone.
    pub async fn step(&mut self) -> io::Result<Option<Bytes>> {
        poll_fn(|cx| {
            if !self.is_flushed() && self.poll_flush(cx)?.is_ready() {
                return Poll::Ready(Ok(None));
            }
            self.poll_frame(cx).map_ok(Some)
        })
        .await
    }

    fn poll_flush(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        while self.sent < self.output.len() {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, &self.output[self.sent..]))? {
                0 => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                written => self.sent += written,
            }
        }
        ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
        self.sent = 0;
        self.output.clear();
        self.output.shrink_to(MAX_SMALL_BYTES);
        Poll::Ready(Ok(()))
    }

    fn poll_frame(&mut self, cx: &mut Context) -> Poll<io::Result<Bytes>> {
        loop {
            let length = Reader(&self.input).u32().map_or(0, |length| length as usize);
            if length > self.max_message_bytes {
                return Poll::Ready(Err(malformed()));
            }
            let missing = (4 + length).saturating_sub(self.input.len());
            if missing == 0 {
                self.input.advance(4);
                return Poll::Ready(Ok(self.input.split_to(length).freeze()));
            }
            // A length that is merely claimed reserves little.
            let wanted = missing.clamp(READ_BYTES / 4, MAX_SMALL_BYTES);
            if self.input.capacity() - self.input.len() < wanted {
                self.input.reserve(wanted.max(READ_BYTES));
            }
            if ready!(pin!(self.stream.read_buf(&mut self.input)).poll(cx))? == 0 {
                return Poll::Ready(Err(ErrorKind::UnexpectedEof.into()));
            }
        }
    }
}

pub fn decode<T: Stored>(frame: &[u8]) -> io::Result<T> {
    T::get(&mut Reader(frame)).map_err(|_| malformed())
}

pub fn malformed() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "it does not speak the protocol of zooka's quorum")
}

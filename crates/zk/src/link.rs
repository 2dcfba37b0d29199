//! One connection to one server of the ensemble.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use zooka_security::tls::Stream;
use zooka_security::zookeeper::Login;
use zooka_security::zookeeper::digest_md5::{Answer, Service};
use zooka_types::HostPort;

use crate::Options;
use crate::codec::{self, Reader, Session};

/// Room for the names of a million children.
const MAX_REPLY_BYTES: usize = 256 << 20;
const READ_BYTES: usize = 8 << 10;
/// Past this the kernel's own retries grow so sparse that a new attempt gets through sooner.
const TCP_CONNECT_LIMIT: Duration = Duration::from_millis(2_500);

pub struct Link {
    stream: Stream,
    pub outgoing: Vec<u8>,
    written: usize,
    incoming: BytesMut,
}

pub fn silence() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, "the server is silent")
}

/// Trying again would not help.
pub fn is_refusal(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<zooka_security::Error>())
}

impl Link {
    /// Resumes `old` or, without one, opens a session. `None` if `old` has expired.
    pub async fn open(
        host: &HostPort,
        old: Option<&Session>,
        last_zxid: i64,
        options: &Options,
    ) -> io::Result<Option<(Link, Session)>> {
        let connect = TcpStream::connect((host.host.as_str(), host.port));
        let stream = timeout(TCP_CONNECT_LIMIT, connect).await.map_err(|_| silence())??;
        stream.set_nodelay(true)?;
        let Options { session_timeout, security, .. } = options;
        let greet = async {
            let stream = security.wrap(stream, host).await?;
            let mut link =
                Link { stream, outgoing: Vec::new(), written: 0, incoming: BytesMut::new() };
            codec::put_connect(&mut link.outgoing, old, last_zxid, *session_timeout);
            let frame = link.next_frame().await?;
            let Some(session) = Reader(&frame).connected()? else { return Ok(None) };
            if let Some(login) = &security.login {
                link.log_in(login).await?;
            }
            Ok(Some((link, session)))
        };
        let limit = old.map_or(*session_timeout, |old| old.timeout) / 3;
        timeout(limit, greet).await.map_err(|_| silence())?
    }

    async fn log_in(&mut self, login: &Login) -> io::Result<()> {
        let refused = |cause| io::Error::other(zooka_security::Error(cause));
        let challenge = self.exchange_tokens(b"").await?.ok_or_else(|| {
            refused(
                "it takes no SASL logins; give it a JAAS section named Server, or remove the \
                 section Client here"
                    .to_owned(),
            )
        })?;
        let answer = Answer::new(Service::Clients, login, &challenge).map_err(io::Error::other)?;
        let proof = self.exchange_tokens(answer.text.as_bytes()).await?.ok_or_else(|| {
            refused(format!("it does not know {:?}, or has another password for it", login.user))
        })?;
        answer.confirm(&proof).map_err(io::Error::other)
    }

    /// `None` if the server has nothing to say to ours.
    async fn exchange_tokens(&mut self, token: &[u8]) -> io::Result<Option<Vec<u8>>> {
        codec::put_sasl(&mut self.outgoing, token);
        let frame = self.next_frame().await?;
        let mut input = Reader(&frame);
        let token = if input.header()?.error.is_none() { input.bytes()? } else { &[] };
        Ok((!token.is_empty()).then(|| token.to_vec()))
    }

    /// Writes what is outgoing while it waits for a frame. It may be cancelled.
    pub async fn next_frame(&mut self) -> io::Result<BytesMut> {
        loop {
            if let Some(length) = self.incoming.first_chunk().copied().map(u32::from_be_bytes) {
                let length = length as usize;
                if length > MAX_REPLY_BYTES {
                    return Err(codec::not_zookeeper());
                } else if self.incoming.len() >= 4 + length {
                    self.incoming.advance(4);
                    return Ok(self.incoming.split_to(length));
                }
            }
            self.incoming.reserve(READ_BYTES);
            if poll_fn(|cx| self.write_and_read(cx)).await? == 0 {
                return Err(io::Error::other("the server closed the connection"));
            }
        }
    }

    fn write_and_read(&mut self, cx: &mut Context) -> Poll<io::Result<usize>> {
        let mut stream = Pin::new(&mut self.stream);
        while self.written < self.outgoing.len()
            && let Poll::Ready(count) =
                stream.as_mut().poll_write(cx, &self.outgoing[self.written..])?
        {
            self.written += count;
            if self.written * 2 >= self.outgoing.len() {
                self.outgoing = self.outgoing.split_off(self.written);
                self.written = 0;
            }
        }
        // TLS may hold bytes back. A read need not wait for them.
        let _ = stream.poll_flush(cx)?;
        pin!(self.stream.read_buf(&mut self.incoming)).poll(cx)
    }
}

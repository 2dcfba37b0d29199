//! Moves bytes between one socket and the hub.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;
use tokio::time::timeout;
use zooka_security::tls::Stream;
use zooka_types::{SessionId, Time};

use super::{Shared, reconfig, words};
use crate::machine::Caller;
use crate::wire::Hello;

/// For a client's first message, and for it to read the last one.
pub const PATIENCE: Duration = Duration::from_secs(10);
const MAX_HELLO_BYTES: usize = 1024;
const READ_BYTES: usize = 16 << 10;

/// `read` has been taken from the socket already.
pub async fn serve(shared: &Shared, socket: Stream, peer: SocketAddr, read: &[u8]) {
    let mut connection =
        Connection { shared, socket, peer, input: read.into(), wake: Arc::default() };
    report(peer, connection.run().await);
}

pub fn report(peer: SocketAddr, end: io::Result<()>) {
    match end {
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            tracing::warn!("Closing the keeper's connection from {peer}: {error}");
        }
        Err(error) => tracing::debug!("The keeper's connection from {peer} ended: {error}"),
        Ok(()) => {}
    }
}

enum Moved {
    Out(usize),
    In(usize),
}

struct Connection<'a> {
    shared: &'a Shared,
    socket: Stream,
    peer: SocketAddr,
    input: BytesMut,
    wake: Arc<Notify>,
}

impl Connection<'_> {
    async fn run(&mut self) -> io::Result<()> {
        let farewell = match timeout(PATIENCE, self.greet()).await?? {
            Ok(session) => {
                let ended = self.converse(session).await;
                self.shared.hub.lock().disconnect(session, &self.wake);
                ended?
            }
            Err(farewell) => farewell,
        };
        timeout(PATIENCE, self.socket.write_all(&farewell)).await??;
        self.socket.shutdown().await
    }

    /// The connection's session, or else the only bytes that it gets.
    async fn greet(&mut self) -> io::Result<Result<SessionId, Vec<u8>>> {
        loop {
            if let [0x16, 3, ..] = self.input[..] {
                return Err(invalid("it speaks TLS, and this port does not".to_owned()));
            }
            if let Some(answer) =
                self.input.first_chunk().and_then(|w| words::answer(self.shared, w))
            {
                return Ok(Err(answer.into_bytes()));
            }
            // A ZooKeeper client has its protocol's version, 0, where Kafka's have a request's key.
            if let [0, _, _, _, 0, 1..=100, ..] = self.input[..] {
                return Err(invalid(
                    "it speaks Kafka's protocol, and this port is the keeper's; Kafka clients and \
                     tools use a broker's listener, and Apache Kafka's KRaft nodes cannot join"
                        .to_owned(),
                ));
            }
            let not_zookeeper = || invalid("it does not speak the ZooKeeper protocol".to_owned());
            if let Some(frame) = frame(&self.input, MAX_HELLO_BYTES).map_err(|_| not_zookeeper())? {
                let hello = Hello::decode(frame).map_err(|_| not_zookeeper())?;
                self.input.advance(4 + frame.len());
                let catching_up = self.shared.hub.lock().catch_up_with(&hello);
                if let Some(caught_up) = catching_up {
                    caught_up.await.map_err(|_| io::Error::other("the quorum was lost"))?;
                }
                let (subject, wake) = (self.socket.peer_subject(), self.wake.clone());
                return Ok(self.shared.hub.lock().connect(
                    hello,
                    self.peer,
                    subject.as_deref(),
                    wake,
                ));
            }
            self.input.reserve(MAX_HELLO_BYTES);
            if self.socket.read_buf(&mut self.input).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }

    /// Returns the last bytes to send.
    async fn converse(&mut self, session: SessionId) -> io::Result<Vec<u8>> {
        let (mut output, mut sent) = (Vec::new(), 0);
        // While its requests are paused a client's pings go unheard, so reading counts instead.
        let mut read_while_paused = false;
        loop {
            let (wants_input, change) = {
                let (mut hub, now) = (self.shared.hub.lock(), Time::now());
                let unread = self.input.len();
                while hub.link(session, &self.wake).is_some_and(|link| link.takes_requests())
                    && let Some(frame) = frame(&self.input, self.shared.config.max_request_bytes)
                        .map_err(|length| self.too_large(length))?
                {
                    hub.request(session, frame, now)
                        .map_err(|_| invalid("a request has no header".to_owned()))?;
                    self.input.advance(4 + frame.len());
                }
                if std::mem::take(&mut read_while_paused) || self.input.len() < unread {
                    hub.touch(session, now);
                }
                let Some(link) = hub.link(session, &self.wake) else { return Ok(Vec::new()) };
                if link.closing {
                    return Ok([&output[sent..], &link.output].concat());
                }
                // Asked before the output is taken: if that ends a pause, whole requests may be
                // left in the input, and the write that follows brings the loop back to them.
                let wants_input = link.takes_requests();
                if sent == output.len() {
                    (output, sent) = (std::mem::take(&mut link.output), 0);
                }
                (wants_input, link.due_reconfig().map(|body| (link.caller.clone(), body)))
            };
            if let Some((caller, body)) = change.filter(|_| sent == output.len()) {
                self.reconfigure(&caller, &body).await;
                continue;
            }
            if self.input.is_empty() && self.input.capacity() > 8 * READ_BYTES {
                self.input = BytesMut::new();
            }
            if self.input.capacity() - self.input.len() < READ_BYTES / 4 {
                self.input.reserve(READ_BYTES);
            }
            let (socket, unsent) = (&mut self.socket, &output[sent..]);
            let mut input = wants_input.then_some(&mut self.input);
            tokio::select! {
                biased;
                moved = poll_fn(|cx| transfer(cx, socket, unsent, &mut input)) => match moved? {
                    Moved::Out(written) => (sent, read_while_paused) = (sent + written, !wants_input),
                    Moved::In(0) => return Ok(Vec::new()),
                    Moved::In(_) => {}
                },
                () = self.wake.notified() => {}
            }
        }
    }

    async fn reconfigure(&self, caller: &Caller, body: &[u8]) {
        // Boxed, or every connection would hold the room that this needs.
        let result = Box::pin(reconfig::carry_out(self.shared, caller, body)).await;
        let mut hub = self.shared.hub.lock();
        if let Some(link) = hub.link(caller.session, &self.wake) {
            link.end_reconfig(result);
            hub.answer_what_is_ready(caller.session, Time::now());
        }
    }

    fn too_large(&self, length: i32) -> io::Error {
        let limit = self.shared.config.max_request_bytes;
        invalid(format!("a request claims {length} bytes, and jute.maxbuffer allows {limit}"))
    }
}

/// Writes or, while that has to wait, reads.
fn transfer(
    cx: &mut Context,
    socket: &mut Stream,
    unsent: &[u8],
    input: &mut Option<&mut BytesMut>,
) -> Poll<io::Result<Moved>> {
    if unsent.is_empty() {
        // TLS may hold bytes back.
        let _ = Pin::new(&mut *socket).poll_flush(cx)?;
    } else if let Poll::Ready(written) = Pin::new(&mut *socket).poll_write(cx, unsent)? {
        return Poll::Ready(Ok(Moved::Out(written)));
    }
    match input {
        Some(input) => pin!(socket.read_buf(&mut **input)).poll(cx).map_ok(Moved::In),
        None => Poll::Pending,
    }
}

/// The first frame, once all of it has come. An error holds a length that is not allowed.
fn frame(input: &[u8], limit: usize) -> Result<Option<&[u8]>, i32> {
    let Some((length, rest)) = input.split_first_chunk() else { return Ok(None) };
    let length = i32::from_be_bytes(*length);
    let allowed = usize::try_from(length).ok().filter(|&length| length <= limit).ok_or(length)?;
    Ok(rest.get(..allowed))
}

fn invalid(reason: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason)
}

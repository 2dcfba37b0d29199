//! An accepted socket, and its TLS if it has any.
//!
//! rustls is given large pieces in a buffer of the thread's, so that TLS takes no more system calls
//! than plaintext, and an idle connection holds no buffer.

use std::cell::RefCell;
use std::io::{self, BufRead, ErrorKind, IoSlice, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use rustls::ServerConnection;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::TcpStream;
use zooka_security::tls::Stream;

/// Small enough to stay in the CPU's cache, and for a stalled reader to hold.
const PIECE_BYTES: usize = 128 << 10;

thread_local! {
    static PIECE: RefCell<Box<[u8]>> = RefCell::new(vec![0; PIECE_BYTES].into());
}

pub(super) struct Socket {
    pub tcp: TcpStream,
    pub tls: Option<Tls>,
}

pub(super) struct Tls(Box<ServerConnection>);

impl From<Stream> for Socket {
    fn from(stream: Stream) -> Socket {
        let (tcp, mut session) = stream.into_parts();
        // `seal` is called only when everything before has been sent.
        session.iter_mut().for_each(|session| session.set_buffer_limit(None));
        Socket { tcp, tls: session.map(Tls) }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if let Some(tls) = &mut self.tls {
            tls.0.send_close_notify();
            let _ = tls.try_send(&self.tcp);
        }
    }
}

impl Tls {
    /// At most what is encrypted and not sent.
    pub fn held_bytes(&self) -> usize {
        if self.0.wants_write() { PIECE_BYTES } else { 0 }
    }

    /// Appends what has been decrypted, and says whether the client may send more.
    pub fn drain(&mut self, plain: &mut Vec<u8>) -> io::Result<bool> {
        let mut reader = self.0.reader();
        loop {
            let count = match reader.fill_buf() {
                Ok([]) => return Ok(false),
                Ok(chunk) => {
                    plain.extend_from_slice(chunk);
                    chunk.len()
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(true),
                Err(error) => return Err(error),
            };
            reader.consume(count);
        }
    }

    /// Reads once, up to `limit` bytes, and goes on as `drain`. A part of a record adds nothing.
    pub fn poll_open(
        &mut self,
        cx: &mut Context<'_>,
        tcp: &mut TcpStream,
        limit: usize,
        plain: &mut Vec<u8>,
    ) -> Poll<io::Result<bool>> {
        PIECE.with_borrow_mut(|piece| {
            let mut target = ReadBuf::new(&mut piece[..limit.min(PIECE_BYTES)]);
            ready!(Pin::new(tcp).poll_read(cx, &mut target))?;
            let mut sealed = target.filled();
            let mut is_open = !sealed.is_empty();
            while is_open && !sealed.is_empty() {
                self.0.read_tls(&mut sealed)?;
                self.0.process_new_packets().map_err(io::Error::other)?;
                is_open = self.drain(plain)?;
            }
            Poll::Ready(Ok(is_open))
        })
    }

    /// Encrypts what `fill` puts at the start of a buffer. `fill` says how much that is.
    pub fn seal(&mut self, fill: impl FnOnce(&mut [u8]) -> io::Result<usize>) -> io::Result<()> {
        PIECE.with_borrow_mut(|piece| {
            let count = fill(piece)?;
            self.0.writer().write_all(&piece[..count])
        })
    }

    /// Sends what the socket takes now, and says whether that was all that is encrypted.
    pub fn try_send(&mut self, tcp: &TcpStream) -> io::Result<bool> {
        while self.0.wants_write() {
            match self.0.write_tls(&mut WithoutWaiting(tcp)) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
                outcome => outcome?,
            };
        }
        Ok(true)
    }
}

struct WithoutWaiting<'a>(&'a TcpStream);

impl Write for WithoutWaiting<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.try_write(bytes)
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        self.0.try_write_vectored(parts)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

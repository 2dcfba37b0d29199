//! A connection's unsent replies: bytes in memory, with stretches of log files between them.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};

use rustix::net::SendFlags;
use tokio::io::Interest;
use tokio::net::TcpStream;
use zooka_log::FileSlice;
use zooka_wire::fetch::Fetched;
use zooka_wire::messages::FetchRequest;
use zooka_wire::{Request, RequestHeader, ResponseFrame};

use super::socket::Socket;
use crate::handlers::fetch::Records;

/// Below this a copy is cheaper than the system calls that `sendfile` adds.
const SENDFILE_MIN_BYTES: usize = if cfg!(target_os = "linux") { 16 << 10 } else { usize::MAX };

/// With this much waiting, no further request is taken before it is sent.
const FULL_BYTES: usize = 64 << 10;

/// What an idle connection keeps.
const KEPT_BYTES: usize = 8 << 10;

/// Tells the kernel to hold a header back for the records that follow it.
#[cfg(target_os = "linux")]
const MORE: SendFlags = SendFlags::MORE;
#[cfg(not(target_os = "linux"))]
const MORE: SendFlags = SendFlags::empty();

struct Stretch {
    /// How many of the outbox's bytes go before it.
    after: usize,
    slice: FileSlice,
    sent: usize,
}

#[derive(Default)]
pub(super) struct Outbox {
    bytes: Vec<u8>,
    sent: usize,
    stretches: VecDeque<Stretch>,
    #[cfg(target_os = "linux")]
    splicer: super::splice::Splicer,
}

impl Outbox {
    /// Append whole frames.
    pub fn bytes(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }

    pub fn held_bytes(&self) -> usize {
        self.bytes.capacity() + self.stretches.capacity() * size_of::<Stretch>()
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() >= FULL_BYTES || !self.stretches.is_empty()
    }

    pub fn push_fetched(
        &mut self,
        header: &RequestHeader,
        fetched: &Fetched<Records>,
    ) -> io::Result<()> {
        let frame = ResponseFrame::begin(&mut self.bytes, &FetchRequest::API, header);
        let (mut file_bytes, mut failure) = (0, None);
        fetched.encode(header.version, &mut self.bytes, Records::len, |out, records| {
            let slice = match records {
                Records::Stored(slice) => slice,
                Records::Converted { bytes, .. } => return out.extend_from_slice(bytes),
            };
            let after = out.len();
            if slice.len() >= SENDFILE_MIN_BYTES {
                file_bytes += slice.len();
                self.stretches.push_back(Stretch { after, slice: slice.clone(), sent: 0 });
            } else {
                out.resize(after + slice.len(), 0);
                failure = slice.read_at(0, &mut out[after..]).err().or(failure.take());
            }
        });
        frame.end(&mut self.bytes, file_bytes);
        failure.map_or(Ok(()), Err)
    }

    /// Sends what the socket takes now, and says whether that was all.
    pub fn try_flush(&mut self, socket: &mut Socket) -> io::Result<bool> {
        let stream = &socket.tcp;
        if let Some(tls) = &mut socket.tls {
            loop {
                match tls.try_send(stream)? {
                    false => return Ok(false),
                    true if self.has_unsent() => tls.seal(|piece| self.copy_some(piece))?,
                    true => break,
                }
            }
        }
        while self.has_unsent() {
            match stream.try_io(Interest::WRITABLE, || self.send_some(stream)) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
                outcome => outcome?,
            }
        }
        self.sent = 0;
        self.bytes.clear();
        self.bytes.shrink_to(KEPT_BYTES);
        self.stretches.shrink_to(16);
        Ok(true)
    }

    /// It may be cancelled and called again.
    pub async fn flush(&mut self, socket: &mut Socket) -> io::Result<()> {
        while !self.try_flush(socket)? {
            socket.tcp.writable().await?;
        }
        Ok(())
    }

    fn has_unsent(&self) -> bool {
        self.sent < self.bytes.len() || !self.stretches.is_empty()
    }

    /// Fills `piece` with what is next, records straight from their files, and counts it as sent.
    fn copy_some(&mut self, piece: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < piece.len() && self.has_unsent() {
            let room = &mut piece[filled..];
            match self.stretches.front_mut() {
                Some(stretch) if stretch.after == self.sent => {
                    let count = room.len().min(stretch.slice.len() - stretch.sent);
                    match stretch.slice.read_at(stretch.sent, &mut room[..count]) {
                        // What is in the piece must not be lost. The next call meets the fault.
                        Err(_) if filled > 0 => break,
                        outcome => outcome?,
                    }
                    stretch.sent += count;
                    filled += count;
                    self.stretches.pop_front_if(|stretch| stretch.sent == stretch.slice.len());
                }
                next => {
                    let end = next.map_or(self.bytes.len(), |stretch| stretch.after);
                    let count = room.len().min(end - self.sent);
                    room[..count].copy_from_slice(&self.bytes[self.sent..][..count]);
                    self.sent += count;
                    filled += count;
                }
            }
        }
        Ok(filled)
    }

    fn send_some(&mut self, stream: &TcpStream) -> io::Result<()> {
        let (end, flags) = match self.stretches.front_mut() {
            // Elsewhere there are no stretches.
            #[cfg(target_os = "linux")]
            Some(stretch) if stretch.after == self.sent => {
                let is_followed = self.sent < self.bytes.len();
                stretch.sent +=
                    self.splicer.send(stream, &stretch.slice, stretch.sent, is_followed)?;
                self.stretches.pop_front_if(|stretch| stretch.sent == stretch.slice.len());
                return Ok(());
            }
            Some(stretch) => (stretch.after, MORE),
            None => (self.bytes.len(), SendFlags::empty()),
        };
        self.sent += rustix::net::send(stream, &self.bytes[self.sent..end], flags)?;
        Ok(())
    }
}

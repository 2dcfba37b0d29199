//! A connection's unread bytes. A frame is handled where the kernel put it.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::TcpStream;
use tokio::runtime::worker_index;

use super::socket::{Socket, Tls};

/// A read takes this much when no long frame is under way, so that it stays in the CPU's cache.
const READ_BYTES: usize = 256 << 10;

/// Moving this little costs nothing, so it goes to the front of the buffer, or out of it.
const SCRAP_BYTES: usize = 4 << 10;

/// Holds one of Kafka's default largest requests, wherever in a read it starts.
const BUFFER_BYTES: usize = READ_BYTES + (1100 << 10);

/// Aligned so that no two share a line of the CPU's cache.
#[repr(align(128))]
struct Spare(Mutex<Vec<u8>>);

/// A worker's connections take turns with one buffer, and an idle one holds none. It is not the
/// thread's: a thread that blocks hands its work to another, and each would come to keep a buffer.
fn swap_spare(buffer: Vec<u8>) -> Vec<u8> {
    static SPARES: [Spare; 128] = [const { Spare(Mutex::new(Vec::new())) }; _];
    std::mem::replace(&mut SPARES[worker_index().unwrap_or(0) % SPARES.len()].0.lock(), buffer)
}

#[derive(Default)]
pub(super) struct Inbox {
    /// Its length is the end of the bytes received.
    buffer: Vec<u8>,
    start: usize,
    /// Memory is short: read little of a frame until its size is known, and keep no spare room.
    pub is_frugal: bool,
}

impl Inbox {
    pub fn unread(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    pub fn held_bytes(&self) -> usize {
        self.buffer.capacity()
    }

    pub fn take(&mut self, length: usize) -> &mut [u8] {
        self.start += length;
        &mut self.buffer[self.start - length..self.start]
    }

    /// Reads once, and says how many bytes came. `frame_bytes` is the size of the frame under way.
    pub fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut Socket,
        frame_bytes: usize,
    ) -> Poll<io::Result<usize>> {
        let stream = &mut socket.tcp;
        if let Some(tls) = &mut socket.tls {
            let polled = self.poll_decrypt(cx, stream, tls, frame_bytes);
            if polled.is_pending() {
                self.release();
            }
            return polled;
        }
        if stream.poll_read_ready(cx)?.is_pending() {
            self.release();
            return Poll::Pending;
        }
        let room = self.make_room(frame_bytes);
        let mut target = ReadBuf::uninit(&mut self.buffer.spare_capacity_mut()[..room]);
        if Pin::new(stream).poll_read(cx, &mut target)?.is_pending() {
            self.release();
            return Poll::Pending;
        }
        let count = target.filled().len();
        // SAFETY: the read has filled `count` bytes at the start of the spare capacity.
        unsafe { self.buffer.set_len(self.buffer.len() + count) };
        Poll::Ready(Ok(count))
    }

    fn poll_decrypt(
        &mut self,
        cx: &mut Context<'_>,
        stream: &mut TcpStream,
        tls: &mut Tls,
        frame_bytes: usize,
    ) -> Poll<io::Result<usize>> {
        let before = self.unread().len();
        // A request may have come together with the end of the handshake.
        let mut is_open = tls.drain(&mut self.buffer)?;
        while is_open && self.unread().len() == before {
            ready!(stream.poll_read_ready(cx))?;
            let room = self.make_room(frame_bytes);
            is_open = ready!(tls.poll_open(cx, stream, room, &mut self.buffer))?;
        }
        Poll::Ready(Ok(self.unread().len() - before))
    }

    /// Returns how many bytes the next read may bring.
    fn make_room(&mut self, frame_bytes: usize) -> usize {
        let unread = self.unread().len();
        if self.buffer.capacity() < BUFFER_BYTES {
            let mut buffer = swap_spare(Vec::new());
            buffer.reserve_exact(BUFFER_BYTES);
            self.move_to(buffer);
        }
        if unread <= SCRAP_BYTES {
            self.move_to_front();
            return if self.is_frugal && frame_bytes <= SCRAP_BYTES {
                SCRAP_BYTES
            } else {
                READ_BYTES
            };
        }
        // Stopping just past this frame leaves a scrap of the next, which is cheap to move. The
        // buffer grows with the bytes that have come, never with the length that was claimed.
        let wanted = frame_bytes.saturating_sub(unread) + SCRAP_BYTES;
        let room = wanted.min(unread.max(BUFFER_BYTES - READ_BYTES));
        if self.buffer.capacity() - self.buffer.len() < room {
            self.move_to_front();
            self.buffer.reserve_exact(room);
        }
        room
    }

    fn move_to_front(&mut self) {
        self.buffer.drain(..self.start);
        self.start = 0;
    }

    fn move_to(&mut self, mut buffer: Vec<u8>) -> Vec<u8> {
        buffer.extend_from_slice(self.unread());
        self.start = 0;
        std::mem::replace(&mut self.buffer, buffer)
    }

    /// Gives up the large buffer, if little is in it.
    pub fn release(&mut self) {
        let little = if self.is_frugal { BUFFER_BYTES / 8 } else { SCRAP_BYTES };
        if self.buffer.capacity() >= BUFFER_BYTES && self.unread().len() <= little {
            let mut buffer = self.move_to(Vec::new());
            if buffer.capacity() <= 2 * BUFFER_BYTES {
                buffer.clear();
                swap_spare(buffer);
            }
        }
    }
}

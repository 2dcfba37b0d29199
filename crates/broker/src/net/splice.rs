//! From a log's file to a socket, with no copy.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use parking_lot::Mutex;
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::runtime::worker_index;
use zooka_log::FileSlice;

/// Holds a fetch of the usual size, and is the most that Linux gives to any user.
const PIPE_BYTES: usize = 1 << 20;
const NO_FLAGS: SpliceFlags = SpliceFlags::empty();

/// Few, since all of a user's programs have 64 MiB of pipes between them, and their descriptors
/// come out of the reserve. One that lies here is empty.
static PIPES: [Mutex<Option<Pipe>>; 4] = [const { Mutex::new(None) }; _];

/// `sendfile` ends with a packet of its own, so the few bytes that end a response wake the reader
/// once more. Through a pipe of ours they travel together, but what the socket does not take of the
/// pipe was wasted work.
#[derive(Default)]
pub(super) struct Splicer {
    /// The socket took the last slice whole.
    keeps_up: bool,
}

impl Splicer {
    /// Sends some of the slice from `skip` on. If `is_followed`, more bytes must come at once.
    pub fn send(
        &mut self,
        socket: impl AsFd,
        slice: &FileSlice,
        skip: usize,
        is_followed: bool,
    ) -> io::Result<usize> {
        let truncated = || io::Error::other("the log was truncated under a response");
        let file = slice.fd().filter(|_| slice.is_intact()).ok_or_else(truncated)?;
        let (mut position, count) = (slice.position() + skip as u64, slice.len() - skip);
        let suits_pipe = std::mem::take(&mut self.keeps_up) && is_followed && count < PIPE_BYTES;
        let sent = if suits_pipe
            && let Some(mut place) = PIPES[worker_index().unwrap_or(0) % PIPES.len()].try_lock()
            && let Some(pipe) = place.take().or_else(Pipe::new)
        {
            let taken = splice(file, Some(&mut position), &pipe.inlet, None, count, NO_FLAGS)?;
            let sent = splice(&pipe.outlet, None, socket, None, taken, SpliceFlags::MORE)?;
            *place = Some(pipe).filter(|_| sent == taken);
            sent
        } else {
            rustix::fs::sendfile(socket, file, Some(&mut position), count)?
        };
        self.keeps_up = sent == slice.len();
        if sent == 0 { Err(truncated()) } else { Ok(sent) }
    }
}

struct Pipe {
    inlet: OwnedFd,
    outlet: OwnedFd,
}

impl Pipe {
    /// `None` past the user's limit on descriptors or on the memory of pipes.
    fn new() -> Option<Pipe> {
        let (outlet, inlet) = pipe_with(PipeFlags::CLOEXEC).ok()?;
        fcntl_setpipe_size(&inlet, PIPE_BYTES).ok().map(|_| Pipe { inlet, outlet })
    }
}

#[cfg(test)]
mod tests {
    use std::io::{ErrorKind, Read};
    use std::os::unix::net::UnixStream;
    use std::sync::Arc;

    use zooka_log::{LogConfig, LogDir, OpenFiles, RealDisk};
    use zooka_records::{BatchBuilder, Compression};
    use zooka_types::{LeaderEpoch, Offset, Timestamp, TopicName};

    use super::*;

    #[test]
    fn what_a_full_socket_left_in_the_pipe_reaches_no_other() {
        let (root, now) = (tempfile::tempdir().unwrap(), Timestamp::now());
        let dir = LogDir::open(Arc::new(RealDisk), root.path(), OpenFiles::new(8)).unwrap();
        let config = Arc::new(LogConfig::default());
        dir.load(None, &|_| config.clone(), now).unwrap();
        let partition = TopicName::new("t").unwrap().partition(0);
        let mut log = dir.create(partition, None, config, now).unwrap();
        let mut batch = BatchBuilder::new(Compression::None);
        batch.push(now, None, Some(&Vec::from_iter((0..900_000).map(|at| (at % 251) as u8))));
        log.append_as_follower(&batch.finish(), LeaderEpoch(0), now).unwrap();
        let slice = log.read(Offset(0), usize::MAX, Offset(1), true).unwrap().unwrap();

        for _ in 0..2 {
            let (ours, mut theirs) = UnixStream::pair().unwrap();
            ours.set_nonblocking(true).unwrap();
            rustix::net::sockopt::set_socket_send_buffer_size(&ours, 64 << 10).unwrap();
            let (mut splicer, mut received) = (Splicer { keeps_up: true }, Vec::new());
            while received.len() < slice.len() {
                let sent = splicer.send(&ours, &slice, received.len(), true).unwrap();
                assert!(sent < slice.len() && !splicer.keeps_up);
                if received.is_empty() {
                    let full = Splicer { keeps_up: true }.send(&ours, &slice, sent, true);
                    assert_eq!(full.unwrap_err().kind(), ErrorKind::WouldBlock);
                }
                (&mut theirs).take(sent as u64).read_to_end(&mut received).unwrap();
            }
            assert!(received == slice.read().unwrap());
        }
    }
}

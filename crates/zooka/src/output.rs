//! A server's standard output and error. A reader that stalls never blocks the server: lines wait
//! in a bounded queue, and those that do not fit are dropped and counted.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{mem, panic, thread};

use parking_lot::{Condvar, Mutex, MutexGuard};

const MAX_QUEUED_BYTES: usize = 1 << 20;

/// How long an exiting process waits for its queued lines to be read.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub static STDOUT: OnceLock<Arc<Stream>> = OnceLock::new();
pub static STDERR: OnceLock<Arc<Stream>> = OnceLock::new();

pub struct Stream {
    name: &'static str,
    file: File,
    /// A regular file has no reader to wait for. It is written directly, so a kill loses no line.
    is_regular_file: bool,
    queue: Mutex<Queue>,
    queue_changed: Condvar,
}

#[derive(Default)]
struct Queue {
    lines: VecDeque<Vec<u8>>,
    /// Includes the line that is being written.
    byte_count: usize,
    dropped_count: u64,
}

/// Opens both streams, and returns standard error.
pub fn open_streams() -> io::Result<Arc<Stream>> {
    let stdout = Stream::open("standard output", io::stdout().as_fd())?;
    let stderr = Stream::open("standard error", io::stderr().as_fd())?;
    STDOUT.get_or_init(|| stdout);
    // The default hook would block on a full pipe, and so keep the process from aborting.
    panic::set_hook(Box::new(|info| {
        let backtrace = Some(Backtrace::capture());
        let backtrace = backtrace.filter(|it| it.status() == BacktraceStatus::Captured);
        let backtrace = backtrace.map(|it| it.to_string()).unwrap_or_default();
        STDERR.get().inspect(|stream| stream.write_fatal(&format!("thread {info}\n{backtrace}")));
        flush_streams();
    }));
    Ok(STDERR.get_or_init(|| stderr).clone())
}

/// Call it before the process exits.
pub fn flush_streams() {
    let deadline = Instant::now() + FLUSH_TIMEOUT;
    for stream in [&STDOUT, &STDERR].into_iter().filter_map(OnceLock::get) {
        let is_pending = |queue: &mut Queue| queue.byte_count > 0;
        stream.queue_changed.wait_while_until(&mut stream.queue.lock(), is_pending, deadline);
    }
}

impl Stream {
    fn open(name: &'static str, descriptor: BorrowedFd) -> io::Result<Arc<Stream>> {
        let file = File::from(descriptor.try_clone_to_owned()?);
        let is_regular_file = file.metadata()?.is_file();
        let (queue, queue_changed) = Default::default();
        let stream = Arc::new(Stream { name, file, is_regular_file, queue, queue_changed });
        if !is_regular_file {
            let stream = stream.clone();
            thread::Builder::new()
                .name("zooka-output".into())
                .spawn(move || stream.drain_queue())?;
        }
        Ok(stream)
    }

    pub fn write_line(&self, line: &[u8]) {
        self.write_with_limit(line, MAX_QUEUED_BYTES);
    }

    /// Queues `message` even if the queue is full.
    pub fn write_fatal(&self, message: &str) {
        self.write_with_limit(message.as_bytes(), usize::MAX);
    }

    fn write_with_limit(&self, line: &[u8], max_queued_bytes: usize) {
        if self.is_regular_file {
            // A full disk under the log must not stop the server.
            let _ = (&self.file).write_all(line);
            return;
        }
        let mut queue = self.queue.lock();
        if queue.byte_count + line.len() > max_queued_bytes {
            queue.dropped_count += 1;
            return;
        }
        queue.byte_count += line.len();
        queue.lines.push_back(line.to_vec());
        self.queue_changed.notify_all();
    }

    fn drain_queue(&self) {
        let mut queue = self.queue.lock();
        loop {
            let Some(line) = queue.lines.pop_front() else {
                self.queue_changed.notify_all();
                self.queue_changed.wait(&mut queue);
                continue;
            };
            if MutexGuard::unlocked(&mut queue, || (&self.file).write_all(&line)).is_err() {
                queue.dropped_count += 1;
            } else if queue.dropped_count > 0 && queue.byte_count < MAX_QUEUED_BYTES / 2 {
                let (count, name) = (mem::take(&mut queue.dropped_count), self.name);
                MutexGuard::unlocked(&mut queue, || {
                    tracing::error!("dropped {count} lines because {name} was not being read");
                });
            }
            queue.byte_count -= line.len();
        }
    }
}

/// Each call of `write` must carry complete lines.
impl Write for &Stream {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.write_line(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_full_queue_drops_and_counts_lines_but_keeps_a_fatal_error() {
    use std::io::{BufRead, BufReader};
    let (reader, writer) = io::pipe().unwrap();
    let stream = Stream::open("a pipe", writer.as_fd()).unwrap();
    let line_count = 3 * MAX_QUEUED_BYTES / 1000;
    let line = "x".repeat(999) + "\n";
    (0..line_count).for_each(|_| stream.write_line(line.as_bytes()));
    let dropped_count = stream.queue.lock().dropped_count as usize;
    assert!(dropped_count > line_count / 2 && stream.queue.lock().byte_count <= MAX_QUEUED_BYTES);

    let fatal_message = "e".repeat(2000);
    stream.write_fatal(&format!("{fatal_message}\n"));
    let lines = BufReader::new(reader).lines().map(Result::unwrap);
    assert_eq!(lines.take_while(|line| *line != fatal_message).count(), line_count - dropped_count);
}

//! What every server process needs: a runtime, and the signals that stop it.

use std::io::{self, Write};
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
pub use zooka_tools::signals::StopSignals;

use crate::output::{STDERR, STDOUT};

/// Threads for blocking work take it in turns, so at Tokio's 10 s a trickle keeps alive, with their
/// memory, all that the worst stall of the disk ever needed.
const SPARE_THREAD_LIFE: Duration = Duration::from_millis(100);

/// With one thread for each core, unless `threads` says otherwise.
pub fn runtime(threads: Option<usize>) -> io::Result<Runtime> {
    let mut builder = Builder::new_multi_thread();
    if let Some(threads) = threads {
        builder.worker_threads(threads);
    }
    builder.thread_name("zooka").thread_keep_alive(SPARE_THREAD_LIFE).enable_all().build()
}

/// Prints to standard output, which a server may have lost. In a server it never blocks.
pub fn say(text: &str) {
    match STDOUT.get() {
        Some(stream) => stream.write_line(format!("{text}\n").as_bytes()),
        None => drop(writeln!(io::stdout(), "{text}")),
    }
}

pub fn say_error(error: &anyhow::Error) {
    match STDERR.get() {
        Some(stream) => stream.write_fatal(&format!("error: {error}\n")),
        None => drop(writeln!(io::stderr(), "error: {error}")),
    }
}

//! Writes formatted records to standard output on another thread, so that a slow reader does not
//! stop the group's heartbeats. It tracks which records are unwritten, and so must not be committed.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::mem;
use std::os::fd::AsFd;
use std::sync::Arc;

use tokio::task::{JoinHandle, spawn_blocking};
use zooka_admin::{Consumed, Offsets};

/// A rebalance or a signal waits until the reader has taken one chunk of about this size.
const CHUNK_BYTES: usize = 32 << 10;

/// Bounds the memory for one fetch, whose records may be highly compressed.
const MAX_CHUNK_COUNT: usize = 1024;

#[derive(Default)]
struct Chunk {
    bytes: Vec<u8>,
    record_count: u64,
    /// The offset of each partition's first record in this chunk.
    start_offsets: Offsets,
}

pub(super) struct Printer {
    stdout: Arc<File>,
    chunks: VecDeque<Chunk>,
    /// The write of the first chunk, once it has started.
    active_write: Option<JoinHandle<io::Result<()>>>,
    pub written_count: u64,
}

impl Printer {
    pub fn new() -> io::Result<Printer> {
        let stdout = Arc::new(File::from(io::stdout().as_fd().try_clone_to_owned()?));
        Ok(Printer { stdout, chunks: VecDeque::new(), active_write: None, written_count: 0 })
    }

    /// Queues `line` as the output for `consumed`. No write may be active.
    pub fn push_line(&mut self, consumed: &Consumed, line: &[u8]) {
        let chunk = self.chunks.pop_back_if(|chunk| chunk.bytes.len() < CHUNK_BYTES);
        let mut chunk = chunk.unwrap_or_default();
        if !chunk.start_offsets.contains_key(consumed.partition) {
            chunk.start_offsets.insert(consumed.partition.clone(), consumed.record.offset);
        }
        chunk.bytes.extend_from_slice(line);
        chunk.record_count += 1;
        self.chunks.push_back(chunk);
    }

    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.chunks.len() >= MAX_CHUNK_COUNT
    }

    /// The offset of the first unwritten record of each partition that has one.
    pub fn get_unwritten_offsets(&self) -> Offsets {
        let mut offsets = Offsets::new();
        self.chunks.iter().rev().for_each(|chunk| offsets.extend(chunk.start_offsets.clone()));
        offsets
    }

    /// Empties the queue, and returns the offsets from which its records must be read again.
    pub fn discard_unwritten(&mut self) -> Offsets {
        let offsets = self.get_unwritten_offsets();
        self.chunks.clear();
        offsets
    }

    /// If this is cancelled, the write continues and the next call waits for it.
    pub async fn write_next_chunk(&mut self) -> io::Result<()> {
        if let Some(chunk) = self.chunks.front_mut().filter(|_| self.active_write.is_none()) {
            let (stdout, bytes) = (self.stdout.clone(), mem::take(&mut chunk.bytes));
            self.active_write = Some(spawn_blocking(move || (&*stdout).write_all(&bytes)));
        }
        self.finish_active_write().await
    }

    pub async fn finish_active_write(&mut self) -> io::Result<()> {
        let Some(write) = &mut self.active_write else { return Ok(()) };
        let result = write.await;
        self.active_write = None;
        result??;
        self.written_count += self.chunks.pop_front().map_or(0, |chunk| chunk.record_count);
        Ok(())
    }
}

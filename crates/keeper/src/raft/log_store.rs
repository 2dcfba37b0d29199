//! The log, as `openraft` wants it. Entries can be read, and so sent on, while they are synced.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};
use parking_lot::Mutex;

use super::{Entry, LogId, Types, Vote, on_disk};
use crate::storage::{Record, Storage};

/// Of the entries in one message to a follower.
const MAX_SENT_BYTES: u64 = 2 << 20;

#[derive(Clone)]
pub struct LogStore {
    storage: Arc<Storage>,
    /// The entries of the last append, which may still be on their way to the disk.
    latest: Arc<Mutex<Vec<Entry>>>,
    /// Says how much to replay at the start.
    committed: Option<LogId>,
    alone: bool,
}

impl LogStore {
    /// All that a keeper has logged `alone` is committed.
    pub fn new(storage: Arc<Storage>, alone: bool) -> LogStore {
        let log = &storage.log;
        let committed = if alone { log.state().last_log_id } else { log.committed() };
        LogStore { storage, latest: Arc::default(), committed, alone }
    }

    async fn write(&self, record: Record) -> io::Result<()> {
        let _turn = self.storage.appending.lock().await;
        self.latest.lock().clear();
        Ok(on_disk(&self.storage, move |storage| storage.log.write(&[record])).await?)
    }

    /// Reads on this thread: the entries were mostly just written or checked, so they are cached.
    fn read(&self, range: impl RangeBounds<u64>, max_bytes: u64) -> io::Result<Vec<Entry>> {
        let wanted = |entry: &&Entry| range.contains(&entry.log_id.index);
        let latest: Vec<Entry> = self.latest.lock().iter().filter(wanted).cloned().collect();
        let first_latest = latest.first().map(|entry| &entry.log_id.index);
        let end = first_latest.map_or(range.end_bound(), Bound::Excluded);
        let mut entries = self.storage.log.read((range.start_bound(), end), max_bytes)?;
        if entries.last().is_none_or(|last| first_latest == Some(&(last.log_id.index + 1))) {
            entries.extend(latest);
        }
        Ok(entries)
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.read(range, u64::MAX)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start..end, MAX_SENT_BYTES)
    }

    /// One at a time: a member that starts may have all of a long log to apply.
    async fn entries_stream<R>(
        &mut self,
        range: R,
    ) -> impl futures_util::Stream<Item = io::Result<Entry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let (mut from, end) = (range.start_bound().cloned(), range.end_bound().cloned());
        let mut ready = Vec::new().into_iter();
        futures_util::stream::iter(std::iter::from_fn(move || {
            if ready.len() == 0 {
                match self.read((from, end), 1) {
                    Ok(entries) => ready = entries.into_iter(),
                    Err(error) => return Some(Err(error)),
                }
            }
            let entry = ready.next()?;
            from = Bound::Excluded(entry.log_id.index);
            Some(Ok(entry))
        }))
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.storage.log.vote())
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = LogStore;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let _turn = self.storage.appending.lock().await;
        Ok(self.storage.log.state())
    }

    async fn get_log_reader(&mut self) -> LogStore {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        if self.storage.log.vote() == Some(*vote) {
            return Ok(());
        }
        if self.alone {
            // No peer receives this vote, so it can share the fsync of its term's first entry.
            self.storage.log.defer_vote(*vote);
            return Ok(());
        }
        self.write(Record::Vote(*vote)).await
    }

    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        self.committed = committed;
        if !self.alone {
            self.storage.log.note_committed(committed);
        }
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.committed)
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
        I::IntoIter: Send,
    {
        let entries: Vec<Entry> = entries.into_iter().collect();
        let turn = self.storage.appending.clone().lock_owned().await;
        self.latest.lock().clone_from(&entries);
        let storage = self.storage.clone();
        tokio::task::spawn_blocking(move || {
            let records: Vec<Record> = entries.into_iter().map(Record::Entry).collect();
            callback.io_completed(storage.log.write(&records).map_err(io::Error::from));
            drop(turn);
        });
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.write(Record::TruncateAfter(last)).await
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.write(Record::PurgeThrough(last)).await?;
        let storage = self.storage.clone();
        tokio::task::spawn_blocking(move || {
            if let Err(error) = storage.log.remove_needless_segments() {
                tracing::warn!("An old part of the keeper's log stays: {error}");
            }
        });
        Ok(())
    }
}

//! Raft's log and vote, as records that are only ever appended. One write is one frame and one sync.

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::RangeBounds;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::BufMut;
use openraft::{LogIdOptionExt, LogState};
use parking_lot::Mutex;

use super::encoding::{MEMBERSHIP, Stored};
use super::frames::{FRAME_HEADER_BYTES, FrameReader, VERSION};
use super::fsync::Syncer;
use super::manifest::{self, Manifest};
use super::segment::{self, SegmentFile, Tail};
use super::{QUARANTINE_FILE, draft_of, segments_in};
use crate::codec::{Decoded, Malformed, Reader, sized};
use crate::raft::{Entry, LogId, RaftId, Types, Vote};
use crate::{KeeperConfig, KeeperError};

/// Space that only urgent writes may use.
const RESERVE_BYTES: u64 = 2 << 20;
/// Space that not even they may use: for an entry's framing, and Raft's own records.
const FLOOR_BYTES: u64 = 16 << 10;
const ALLOCATION_STEP_BYTES: u64 = 1 << 20;

pub enum Record {
    /// Whose log this is.
    Owner(RaftId),
    Vote(Vote),
    Entry(Entry),
    TruncateAfter(Option<LogId>),
    PurgeThrough(LogId),
    /// Which cluster the entries are from. Without it, the owner founded it.
    Cluster(u64),
    /// At least this much can be applied at the start.
    Committed(LogId),
}

impl Record {
    fn put(&self, out: &mut Vec<u8>) {
        match self {
            Record::Owner(id) => {
                out.put_u8(1);
                out.put_u64(*id);
            }
            Record::Vote(vote) => {
                out.put_u8(2);
                vote.put(out);
            }
            Record::Entry(entry) => {
                out.put_u8(3);
                entry.log_id.put(out);
                sized(out, |out| entry.payload.put(out));
            }
            Record::TruncateAfter(last) => {
                out.put_u8(4);
                last.put(out);
            }
            Record::PurgeThrough(last) => {
                out.put_u8(5);
                last.put(out);
            }
            Record::Cluster(cluster) => {
                out.put_u8(6);
                out.put_u64(*cluster);
            }
            Record::Committed(last) => {
                out.put_u8(7);
                last.put(out);
            }
        }
    }
}

/// How many bytes of commands can be logged with no risk of a full disk.
#[derive(Debug, Clone, Copy, Default)]
pub struct Room {
    pub ordinary: u64,
    pub urgent: u64,
}

/// Where an entry's payload lies.
#[derive(Clone)]
struct Place {
    log_id: LogId,
    segment: Arc<SegmentFile>,
    offset: u64,
    length: u32,
    is_membership: bool,
}

/// What the records so far add up to.
#[derive(Default)]
struct Index {
    owner: Option<RaftId>,
    cluster: Option<u64>,
    vote: Option<Vote>,
    committed: Option<LogId>,
    /// Goes into the next frame, since it is not worth a sync of its own.
    newly_committed: Option<LogId>,
    /// A vote that is written with the next frame.
    deferred_vote: Option<Vote>,
    purged: Option<LogId>,
    entries: BTreeMap<u64, Place>,
    /// Of all entries since the log was opened, and those it held then.
    entry_bytes: u64,
    /// Empty while the tail is due to be closed.
    room: Room,
}

impl Index {
    /// Takes in a frame's payload, which ends at `end` in its segment.
    fn note(&mut self, segment: &Arc<SegmentFile>, end: u64, payload: &[u8]) -> Decoded<()> {
        let input = &mut Reader(payload);
        while !input.0.is_empty() {
            match input.u8()? {
                1 => self.owner = Some(input.u64()?),
                2 => self.vote = Some(Vote::get(input)?),
                3 => {
                    let (log_id, payload) = (LogId::get(input)?, input.bytes()?);
                    let (length, is_membership) =
                        (payload.len(), payload.first() == Some(&MEMBERSHIP));
                    let offset = end - (input.0.len() + length) as u64;
                    let segment = segment.clone();
                    self.entries.insert(
                        log_id.index,
                        Place { log_id, segment, offset, length: length as u32, is_membership },
                    );
                    self.entry_bytes += length as u64;
                }
                4 => drop(self.entries.split_off(&Option::<LogId>::get(input)?.next_index())),
                5 => {
                    self.purged = Some(LogId::get(input)?);
                    self.entries = self.entries.split_off(&self.purged.next_index());
                }
                6 => self.cluster = Some(input.u64()?),
                7 => self.committed = Some(LogId::get(input)?),
                _ => return Err(Malformed),
            }
        }
        Ok(())
    }
}

#[derive(Default)]
struct Files {
    /// Oldest first.
    full: VecDeque<Arc<SegmentFile>>,
    tail: Option<Tail>,
    closed: bool,
}

pub struct Log {
    dir: PathBuf,
    sync: bool,
    syncer: Syncer,
    segment_bytes: u64,
    /// Changed only while `files` is held.
    is_copy: AtomicBool,
    /// Held while segments are removed. Taken before `files`.
    removing: Mutex<()>,
    /// Held while the disk works. Taken before `index`.
    files: Mutex<Files>,
    /// Never held while the disk works, so the calls that need only this do not wait for it.
    index: Mutex<Index>,
}

impl Log {
    pub fn open(dir: &Path, config: &KeeperConfig, syncer: Syncer) -> Result<Log, KeeperError> {
        let lacks = |missing| KeeperError::Incomplete { dir: dir.to_owned(), missing };
        let numbers = segments_in(dir).map_err(KeeperError::disk(dir))?;
        // A member of a quorum that has no segments joins it again under a new Raft id.
        let is_rejoining = numbers.is_empty() && config.quorum.is_some();
        let manifest = Manifest::read(dir)?.filter(|_| !is_rejoining);
        if let Some(manifest) =
            manifest.as_ref().filter(|it| Some(&it.last_segment) > numbers.last())
        {
            let path = segment::path_of(dir, manifest.last_segment);
            return Err(lacks(format!("its log segment {path:?}")));
        }
        let (mut files, mut index) = (Files::default(), Index::default());
        for (&number, expected) in numbers.iter().zip(numbers.first().copied().unwrap_or(0)..) {
            if number != expected {
                return Err(lacks(format!("{:?}", segment::path_of(dir, expected))));
            }
            let tail = recover(dir, number, Some(&number) == numbers.last(), &mut index, &syncer)?;
            files.full.extend(files.tail.replace(tail).map(|tail| tail.segment));
        }
        let mut indexes = index.entries.keys().zip(index.purged.next_index()..);
        if let Some((_, missing)) = indexes.find(|(found, expected)| *found != expected) {
            return Err(lacks(format!("the log segment with entry {missing}")));
        }
        if let Some(last) = numbers.last() {
            let _ = fs::remove_file(draft_of(&segment::path_of(dir, last + 1)));
        }
        if let Some(tail) = &mut files.tail {
            // On a full disk this finds the space that the last run held, however much is left.
            let mut sizes = (0..8).map(|halvings| (RESERVE_BYTES + FLOOR_BYTES) >> halvings);
            sizes.find(|&spare| tail.hold_spare(spare).is_ok());
        }
        Ok(Log {
            dir: dir.to_owned(),
            sync: config.sync_writes,
            syncer,
            segment_bytes: config.segment_bytes,
            is_copy: AtomicBool::new(manifest.is_some_and(|manifest| manifest.is_copy)),
            removing: Mutex::new(()),
            files: Mutex::new(files),
            index: Mutex::new(index),
        })
    }

    pub fn is_new(&self) -> bool {
        self.files.lock().tail.is_none()
    }

    /// Whether the directory was copied or restored, and `accept_copy` has not been called since.
    /// Does not wait for the disk.
    pub fn is_copy(&self) -> bool {
        self.is_copy.load(Ordering::Relaxed)
    }

    pub fn accept_copy(&self) {
        let files = self.files.lock();
        self.is_copy.store(false, Ordering::Relaxed);
        self.write_manifest(&files);
    }

    pub fn manifest_path(&self) -> PathBuf {
        manifest::get_path(&self.dir)
    }

    /// Gives the manifest a new identity, so that earlier copies are detected even if they are
    /// restored over the existing files.
    pub fn renew_manifest(&self) {
        self.write_manifest(&self.files.lock());
    }

    fn write_manifest(&self, files: &Files) {
        let (Some(tail), false) = (&files.tail, files.closed) else { return };
        let manifest = Manifest { last_segment: tail.segment.number, is_copy: self.is_copy() };
        // A full disk must not stop the keeper. `syncer` reports a failed fsync.
        if let Err(error) = manifest.write(&self.dir, &self.syncer) {
            tracing::warn!("Cannot update {:?}: {error}", self.manifest_path());
        }
    }

    pub fn owner(&self) -> Option<RaftId> {
        self.index.lock().owner
    }

    pub fn vote(&self) -> Option<Vote> {
        self.index.lock().vote
    }

    pub fn cluster(&self) -> Option<u64> {
        self.index.lock().cluster
    }

    /// An entry of this log that is known to be committed.
    pub fn committed(&self) -> Option<LogId> {
        let index = self.index.lock();
        let is_held = |id: &LogId| index.entries.get(&id.index).is_some_and(|at| at.log_id == *id);
        index.committed.filter(is_held)
    }

    /// Does not wait for the disk.
    pub fn note_committed(&self, committed: Option<LogId>) {
        self.index.lock().newly_committed = committed;
    }

    /// Stores `vote` with the next frame. Does not wait for the disk.
    pub fn defer_vote(&self, vote: Vote) {
        self.index.lock().deferred_vote = Some(vote);
    }

    fn take_deferred_records(&self) -> Vec<u8> {
        let mut index = self.index.lock();
        let vote = index.deferred_vote.take().map(Record::Vote);
        let committed = index.newly_committed.take().map(Record::Committed);
        encode(&Vec::from_iter(vote.into_iter().chain(committed)))
    }

    /// The index of the last entry that holds a membership.
    pub fn last_membership(&self) -> Option<u64> {
        let index = self.index.lock();
        index.entries.iter().rfind(|(_, place)| place.is_membership).map(|(at, _)| *at)
    }

    pub fn entry_bytes(&self) -> u64 {
        self.index.lock().entry_bytes
    }

    pub fn state(&self) -> LogState<Types> {
        let index = self.index.lock();
        let last = index.entries.last_key_value().map(|(_, place)| place.log_id);
        LogState { last_purged_log_id: index.purged, last_log_id: last.or(index.purged) }
    }

    /// Ends early once it has `max_bytes`.
    pub fn read(
        &self,
        range: impl RangeBounds<u64>,
        max_bytes: u64,
    ) -> Result<Vec<Entry>, KeeperError> {
        let places: Vec<Place> = {
            let index = self.index.lock();
            // `BTreeMap::range` panics on a range that ends before it starts.
            let onwards = index.entries.range((range.start_bound(), std::ops::Bound::Unbounded));
            let mut bytes = 0;
            onwards
                .take_while(|(at, place)| {
                    let has_room = bytes < max_bytes;
                    bytes += u64::from(place.length);
                    has_room && range.contains(at)
                })
                .map(|(_, place)| place.clone())
                .collect()
        };
        let read = |Place { log_id, segment, offset, length, .. }| {
            let mut bytes = vec![0; length as usize];
            let path = &segment.path;
            segment.file.read_exact_at(&mut bytes, offset).map_err(KeeperError::disk(path))?;
            let payload = Stored::get(&mut Reader(&bytes));
            let payload =
                payload.map_err(|_| KeeperError::Damaged { path: path.clone(), offset })?;
            Ok(Entry { log_id, payload })
        };
        places.into_iter().map(read).collect()
    }

    /// Stores all the records or, after a crash, none.
    pub fn write(&self, records: &[Record]) -> Result<(), KeeperError> {
        let mut payload = encode(records);
        payload.extend(self.take_deferred_records());
        let files = &mut *self.files.lock();
        let (end, tail) = match &mut files.tail {
            _ if files.closed => return Err(KeeperError::stopped("its log is closed")),
            Some(tail) => {
                let end = match self.sync {
                    true => tail.append_synced(&payload, &self.syncer),
                    false => tail.append(&payload),
                };
                (end.map_err(KeeperError::disk(&tail.segment.path))?, tail)
            }
            None => {
                let tail = Tail::create(
                    &self.dir,
                    1,
                    &payload,
                    RESERVE_BYTES + ALLOCATION_STEP_BYTES,
                    &self.syncer,
                );
                let tail = tail.map_err(KeeperError::disk(&self.dir))?;
                self.syncer.sync_directory(&self.dir).map_err(KeeperError::disk(&self.dir))?;
                (tail.len, files.tail.insert(tail))
            }
        };
        let mut index = self.index.lock();
        index.note(&tail.segment, end, &payload).expect("it was just encoded");
        index.room = if self.is_full(tail) { Room::default() } else { room_in(tail) };
        Ok(())
    }

    fn is_full(&self, tail: &Tail) -> bool {
        tail.len >= self.segment_bytes || tail.is_outdated
    }

    /// Writes go on meanwhile.
    pub fn remove_needless_segments(&self) -> Result<(), KeeperError> {
        let _removing = self.removing.lock();
        while let Some((oldest, tail)) = self.needless_segment() {
            // The record that makes a segment needless must outlast it, and removals that reached
            // the disk out of order would look like a gap.
            let removed = self
                .syncer
                .sync_data(&tail.file, &tail.path)
                .and_then(|()| fs::remove_file(&oldest.path));
            removed.map_err(KeeperError::disk(&oldest.path))?;
            self.files.lock().full.pop_front();
            self.syncer.sync_directory(&self.dir).map_err(KeeperError::disk(&self.dir))?;
        }
        Ok(())
    }

    /// The oldest segment if no entry is in it, and the tail.
    fn needless_segment(&self) -> Option<(Arc<SegmentFile>, Arc<SegmentFile>)> {
        let files = self.files.lock();
        let (oldest, tail) = (files.full.front()?, files.tail.as_ref()?);
        let first_needed = self.index.lock().entries.values().next().map(|at| at.segment.number);
        let is_needless = !files.closed && first_needed.is_none_or(|first| oldest.number < first);
        is_needless.then(|| (oldest.clone(), tail.segment.clone()))
    }

    /// The room that is already held. Does not wait for the disk.
    pub fn room(&self) -> Room {
        self.index.lock().room
    }

    /// Tries to get room for this many ordinary bytes. Raft stops for good when a write to its
    /// log fails, so a full disk has to be found out here.
    pub fn make_room(&self, bytes: u64) -> Result<Room, KeeperError> {
        let files = &mut *self.files.lock();
        let (Some(tail), false) = (&mut files.tail, files.closed) else {
            return Ok(Room::default());
        };
        let needed = bytes + RESERVE_BYTES + FLOOR_BYTES;
        let previous_segment = tail.segment.number;
        if self.is_full(tail) {
            // Only the last segment may ever be torn.
            tail.sync(&self.syncer).map_err(KeeperError::disk(&tail.segment.path))?;
            let payload = encode(&self.records_to_carry_over());
            // With no space for a new segment, the old one goes on. `syncer` reports a failed fsync.
            if let Ok(next) =
                Tail::create(&self.dir, tail.segment.number + 1, &payload, needed, &self.syncer)
            {
                self.syncer.sync_directory(&self.dir).map_err(KeeperError::disk(&self.dir))?;
                let full = std::mem::replace(tail, next);
                // Gives back the space held beyond its end.
                let _ = full.segment.file.set_len(full.len);
                files.full.push_back(full.segment);
            }
        }
        // The room that results tells the caller of a failure.
        let _ =
            tail.hold_spare(needed + ALLOCATION_STEP_BYTES).or_else(|_| tail.hold_spare(needed));
        let room = room_in(tail);
        if tail.segment.number != previous_segment {
            self.write_manifest(files);
        }
        Ok(room)
    }

    fn records_to_carry_over(&self) -> Vec<Record> {
        let index = self.index.lock();
        let (owner, vote) = (index.owner.map(Record::Owner), index.vote.map(Record::Vote));
        let (cluster, purged) =
            (index.cluster.map(Record::Cluster), index.purged.map(Record::PurgeThrough));
        [owner, cluster, vote, purged].into_iter().flatten().collect()
    }

    /// Ends the log with one more frame, so that damage to the last write cannot pass for a torn
    /// tail. After a failure, that write may really be torn.
    pub fn close(&self, healthy: bool) -> Result<(), KeeperError> {
        let _removing = self.removing.lock();
        let files = &mut *self.files.lock();
        files.closed = true;
        let (Some(tail), true) = (&mut files.tail, healthy) else { return Ok(()) };
        let sealed = tail
            .sync(&self.syncer)
            .and_then(|()| tail.append(&self.take_deferred_records()))
            .and_then(|_| tail.sync(&self.syncer));
        sealed.map_err(KeeperError::disk(&tail.segment.path))
    }
}

fn encode(records: &[Record]) -> Vec<u8> {
    let mut payload = Vec::new();
    records.iter().for_each(|record| record.put(&mut payload));
    payload
}

fn room_in(tail: &Tail) -> Room {
    let urgent = tail.spare().saturating_sub(FLOOR_BYTES);
    Room { ordinary: urgent.saturating_sub(RESERVE_BYTES), urgent }
}

fn append_to_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    File::options().append(true).create(true).mode(0o600).open(path)?.write_all(bytes)
}

/// Reads a segment into the index, and cuts a torn tail off the last one.
fn recover(
    dir: &Path,
    number: u64,
    is_last: bool,
    index: &mut Index,
    syncer: &Syncer,
) -> Result<Tail, KeeperError> {
    let path = segment::path_of(dir, number);
    let disk = || KeeperError::disk(&path);
    let mut frames = FrameReader::open(&path, segment::MAGIC)?;
    let file = File::options().read(true).write(true).open(&path).map_err(disk())?;
    let segment = Arc::new(SegmentFile { number, path: path.clone(), file });
    let first_frame = frames.offset;
    while let Some((offset, payload)) = frames.next()? {
        let end = offset + (FRAME_HEADER_BYTES + payload.len()) as u64;
        index.note(&segment, end, payload).map_err(|_| frames.damaged_at(offset))?;
    }
    let len = frames.offset;
    // A segment gets its name only once its first frame is on disk.
    if len == first_frame {
        return Err(frames.damaged_at(len));
    }
    if len < frames.file_len {
        let remainder = frames.read_remainder().map_err(disk())?;
        if !is_last || !frames.is_partial_write(&remainder) {
            return Err(frames.damaged_at(len));
        }
        let quarantine = dir.join(QUARANTINE_FILE);
        tracing::warn!("Moving a partial write at byte {len} of {path:?} to {quarantine:?}");
        // A full disk must not prevent the start.
        if let Err(error) = append_to_file(&quarantine, &remainder) {
            tracing::warn!("The partial write is discarded: cannot write {quarantine:?}: {error}");
        }
        segment.file.set_len(len).map_err(disk())?;
    }
    if is_last {
        // A killed process may have left its last write, or this file's name, in the page cache only.
        syncer
            .sync_data(&segment.file, &path)
            .and_then(|()| syncer.sync_directory(dir))
            .map_err(disk())?;
    }
    Ok(Tail {
        segment,
        salt: frames.salt,
        len,
        allocated: len,
        is_outdated: frames.version < VERSION,
    })
}

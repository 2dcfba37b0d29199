//! Reading the keeper's files without changing or locking them, also while it runs.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use openraft::LogIdOptionExt;

use super::encoding::Stored;
use super::frames::FrameReader;
use super::{SEGMENT_PREFIX, SNAPSHOT_FILE, Snapshots, segment, segments_in, snapshot};
use crate::KeeperError;
use crate::changes::Snapshot;
use crate::codec::{Decoded, Malformed, Reader};
use crate::machine::{Image, Machine};
use crate::raft::{LogId, Payload, Vote};
use crate::replay::{Logged, replay};

pub fn read_snapshot(path: &Path) -> Result<Snapshot<KeeperError>, KeeperError> {
    let mut frames = FrameReader::open(path, snapshot::MAGIC)?;
    let mut loader = Image::loader();
    let mut is_whole = false;
    if frames.next()?.is_some() {
        while let Some((_, piece)) = frames.next()? {
            is_whole = piece.is_empty();
            if is_whole || loader.load(piece).is_err() {
                break;
            }
        }
    }
    let damage = (!is_whole).then(|| frames.damaged_at(frames.offset));
    Ok(Snapshot { entries: loader.finish().listing(), damage })
}

/// The log holds requests, so their outcomes come from replaying them: on an empty tree while the
/// log still has its start, or else on the snapshot.
pub struct History {
    dir: PathBuf,
    /// The segment being read, unless one file alone is.
    number: Option<u64>,
    frames: FrameReader,
    /// Read but not yet replayed, since a later record may take them back.
    entries: VecDeque<(u64, Payload)>,
    /// Each with the index of the entry that it takes next.
    machine: Option<(u64, Machine)>,
    snapshot: Option<(u64, Machine)>,
    ready: VecDeque<Logged>,
    damage: Option<KeeperError>,
}

impl History {
    /// `path` is the directory of the log, or one segment.
    pub fn open(path: &Path) -> Result<History, KeeperError> {
        let (dir, number, first) = if path.is_dir() {
            let number = segments_in(path).map_err(KeeperError::disk(path))?.first().copied();
            let missing = format!("its log, {SEGMENT_PREFIX}*");
            let number = number.ok_or(KeeperError::Incomplete { dir: path.into(), missing })?;
            (path, Some(number), segment::path_of(path, number))
        } else {
            (path.parent().unwrap_or(path), None, path.to_owned())
        };
        // Without a sound snapshot the requests can still be shown.
        let snapshot = Snapshots::load(&dir.join(SNAPSHOT_FILE)).ok();
        Ok(History {
            dir: dir.to_owned(),
            number,
            frames: FrameReader::open(&first, segment::MAGIC)?,
            entries: VecDeque::new(),
            machine: Some((0, Machine::default())),
            snapshot: snapshot.map(|(meta, machine, _)| (meta.last_log_id.next_index(), machine)),
            ready: VecDeque::new(),
            damage: None,
        })
    }

    /// `None` at the end. After that or an error, the next call looks at the same place again.
    pub fn next_txn(&mut self) -> Result<Option<Logged>, KeeperError> {
        if self.entries.is_empty() && self.ready.is_empty() && self.damage.is_none() {
            self.damage = self.read_on().err();
        }
        while self.ready.is_empty()
            && let Some((index, payload)) = self.entries.pop_front()
        {
            let fits = |state: &mut (u64, Machine)| state.0 == index;
            self.machine = self.snapshot.take_if(fits).or(self.machine.take_if(fits));
            let machine = self.machine.as_mut().map(|(next, machine)| {
                *next += 1;
                machine
            });
            let replayed = replay(machine, &payload, &mut self.ready);
            replayed.map_err(|_| self.frames.damaged_at(self.frames.offset))?;
        }
        match self.ready.pop_front() {
            None => self.damage.take().map_or(Ok(None), Err),
            logged => Ok(logged),
        }
    }

    fn read_on(&mut self) -> Result<(), KeeperError> {
        loop {
            // Sought first: once a later segment exists, this one grows no more.
            let numbers = self.number.map(|_| segments_in(&self.dir)).transpose();
            let mut numbers = numbers.map_err(KeeperError::disk(&self.dir))?.into_iter().flatten();
            let later = numbers.find(|number| Some(*number) > self.number);
            self.frames.resume()?;
            while let Some((offset, payload)) = self.frames.next()? {
                take_in(&mut self.entries, payload).map_err(|_| self.frames.damaged_at(offset))?;
            }
            if self.frames.offset < self.frames.file_len {
                return Err(self.frames.damaged_at(self.frames.offset));
            }
            let Some(later) = later else { return Ok(()) };
            self.frames = FrameReader::open(&segment::path_of(&self.dir, later), segment::MAGIC)?;
            self.number = Some(later);
        }
    }
}

/// Reads the `Record`s of one frame.
pub(super) fn take_in(entries: &mut VecDeque<(u64, Payload)>, payload: &[u8]) -> Decoded<()> {
    let input = &mut Reader(payload);
    while !input.0.is_empty() {
        match input.u8()? {
            1 | 6 => _ = input.u64()?,
            2 => _ = Vote::get(input)?,
            3 => entries
                .push_back((LogId::get(input)?.index, Payload::get(&mut Reader(input.bytes()?))?)),
            4 => {
                let end = Option::<LogId>::get(input)?.next_index();
                entries.retain(|(index, _)| *index < end);
            }
            5 | 7 => _ = LogId::get(input)?,
            _ => return Err(Malformed),
        }
    }
    Ok(())
}

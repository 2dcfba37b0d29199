//! The tree that a keeper's files hold, read without a lock while it may be running.

use std::collections::VecDeque;
use std::io::ErrorKind;

use openraft::LogIdOptionExt;

use super::frames::FrameReader;
use super::history::take_in;
use super::{SNAPSHOT_FILE, Snapshots, segment, segments_in};
use crate::machine::Machine;
use crate::replay::replay;
use crate::{KeeperConfig, KeeperError};

/// It has every write that was in the log when the call began.
pub fn read_tree(config: &KeeperConfig) -> Result<Machine, KeeperError> {
    let log_dir = config.log_dir.as_ref().unwrap_or(&config.data_dir);
    let lacks = |what: &str| KeeperError::Incomplete { dir: log_dir.clone(), missing: what.into() };
    let mut numbers = segments_in(log_dir).map_err(KeeperError::disk(log_dir))?.into_iter();
    if numbers.len() == 0 {
        return Err(lacks("its log"));
    }
    let mut entries = VecDeque::new();
    while let Some(number) = numbers.next() {
        let path = segment::path_of(log_dir, number);
        let mut frames = match FrameReader::open(&path, segment::MAGIC) {
            Err(KeeperError::Disk { cause, .. }) if cause.kind() == ErrorKind::NotFound => continue,
            opened => opened?,
        };
        while let Some((offset, payload)) = frames.next()? {
            take_in(&mut entries, payload).map_err(|_| frames.damaged_at(offset))?;
        }
        // Only the last write can be unfinished.
        if frames.offset < frames.file_len
            && (numbers.len() > 0
                || !frames
                    .is_partial_write(&frames.read_remainder().map_err(KeeperError::disk(&path))?))
        {
            return Err(frames.damaged_at(frames.offset));
        }
    }
    // Read last, so that it covers the segments that were deleted meanwhile.
    let path = config.data_dir.join(SNAPSHOT_FILE);
    let (mut next, mut machine) = (0, Machine::default());
    if path.try_exists().map_err(KeeperError::disk(&path))? {
        let (meta, loaded, _) = Snapshots::load(&path)?;
        (next, machine) = (meta.last_log_id.next_index(), loaded);
    } else if entries.is_empty() {
        return Err(lacks("its snapshot, or has yet to join its ensemble"));
    }
    let covered = next;
    for (index, payload) in entries.into_iter().filter(|(index, _)| *index >= covered) {
        if index != next {
            return Err(lacks(&format!("entry {next} of its log")));
        }
        let replayed = replay(Some(&mut machine), &payload, &mut VecDeque::new());
        replayed.map_err(|_| lacks(&format!("a readable entry {index}")))?;
        next += 1;
    }
    Ok(machine)
}

//! A disk in memory that can fill up, fail and lose power, for tests and simulation.
//!
//! It promises as little as a journalling file system: after a loss of power each directory and
//! each file keeps some first part of its unsynced changes, whatever the others keep. A write may
//! be cut short, or have a stretch of zeros in it. To sync a file does not sync its name.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use zooka_types::Timestamp;

use super::{DirEntry, Disk, File, FileInfo, Open, Space};

pub struct MemoryDisk(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    root: Arc<Mutex<Directory>>,
    locks: BTreeSet<PathBuf>,
    capacity: Option<u64>,
    changes_left: Option<u64>,
    /// Files and locks from an earlier boot are dead.
    boot: u64,
    now: Timestamp,
}

#[derive(Clone)]
enum Node {
    File(Arc<Mutex<Contents>>),
    Directory(Arc<Mutex<Directory>>),
}

#[derive(Default)]
struct Directory {
    entries: BTreeMap<String, Node>,
    synced: BTreeMap<String, Node>,
    unsynced: Vec<Relink>,
}

/// A rename does both at once.
#[derive(Clone)]
struct Relink {
    remove: Option<String>,
    add: Option<(String, Node)>,
}

#[derive(Default)]
struct Contents {
    bytes: Vec<u8>,
    synced: Vec<u8>,
    unsynced: Vec<Edit>,
    modified: Timestamp,
}

enum Edit {
    Write(usize, Vec<u8>),
    Resize(usize),
}

impl MemoryDisk {
    pub fn new() -> Arc<MemoryDisk> {
        Arc::new(MemoryDisk(Arc::default()))
    }

    /// Loses power and comes back. The seed decides what is left of the unsynced changes.
    pub fn crash(&self, seed: u64) {
        let mut state = self.0.lock();
        state.boot += 1;
        state.locks.clear();
        state.changes_left = None;
        Node::Directory(state.root.clone()).crash(&mut StdRng::seed_from_u64(seed));
    }

    /// Writes stop short where the files together would hold more than this.
    pub fn set_capacity(&self, bytes: Option<u64>) {
        self.0.lock().capacity = bytes;
    }

    /// Lets this many more changes and syncs through, and fails the rest. That is how a process
    /// which dies in the middle of an operation looks to the disk.
    pub fn fail_after(&self, changes: Option<u64>) {
        self.0.lock().changes_left = changes;
    }

    /// Sets the modification time that later writes leave.
    pub fn set_time(&self, now: Timestamp) {
        self.0.lock().now = now;
    }
}

impl State {
    fn spend_change(&mut self) -> io::Result<()> {
        if let Some(left) = &mut self.changes_left {
            *left = left.checked_sub(1).ok_or_else(|| io::Error::other("the disk has failed"))?;
        }
        Ok(())
    }

    fn find(&self, path: &Path) -> io::Result<Node> {
        let Some(name) = path.file_name() else { return Ok(Node::Directory(self.root.clone())) };
        let parent = self.directory(path.parent().unwrap_or(path))?;
        let node = parent.lock().entries.get(&*name.to_string_lossy()).cloned();
        Ok(node.ok_or(ErrorKind::NotFound)?)
    }

    fn directory(&self, path: &Path) -> io::Result<Arc<Mutex<Directory>>> {
        match self.find(path)? {
            Node::Directory(directory) => Ok(directory),
            Node::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }

    fn file(&self, path: &Path) -> io::Result<Arc<Mutex<Contents>>> {
        match self.find(path)? {
            Node::File(contents) => Ok(contents),
            Node::Directory(_) => Err(ErrorKind::IsADirectory.into()),
        }
    }

    fn relink(&mut self, remove: Option<&Path>, add: Option<(&Path, Node)>) -> io::Result<()> {
        let name =
            |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let path = remove.or(add.as_ref().map(|(path, _)| *path));
        let parent = self.directory(path.and_then(Path::parent).ok_or(ErrorKind::InvalidInput)?)?;
        self.spend_change()?;
        let add = add.map(|(path, node)| (name(path), node));
        let relink = Relink { remove: remove.map(name), add };
        let mut parent = parent.lock();
        relink.clone().apply(&mut parent.entries);
        parent.unsynced.push(relink);
        Ok(())
    }

    fn room(&self) -> u64 {
        let used = || Node::Directory(self.root.clone()).size();
        self.capacity.map_or(u64::MAX, |capacity| capacity.saturating_sub(used()))
    }
}

impl Relink {
    fn apply(self, entries: &mut BTreeMap<String, Node>) {
        if let Some(name) = self.remove {
            entries.remove(&name);
        }
        entries.extend(self.add);
    }
}

impl Edit {
    fn apply(&self, bytes: &mut Vec<u8>) {
        match self {
            Edit::Resize(size) => bytes.resize(*size, 0),
            Edit::Write(position, written) => {
                let end = position + written.len();
                bytes.resize(bytes.len().max(end), 0);
                bytes[*position..end].copy_from_slice(written);
            }
        }
    }
}

impl Directory {
    fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|relink| relink.apply(&mut self.synced));
    }
}

impl Contents {
    fn edit(&mut self, edit: Edit, now: Timestamp) {
        edit.apply(&mut self.bytes);
        self.unsynced.push(edit);
        self.modified = now;
    }

    fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|edit| edit.apply(&mut self.synced));
    }

    fn crash(&mut self, random: &mut StdRng) {
        self.unsynced.truncate(survivors(self.unsynced.len(), random));
        if let Some(Edit::Write(_, last)) = self.unsynced.last_mut() {
            last.truncate(survivors(last.len(), random));
        }
        let victim = random.random_range(0..=4 * self.unsynced.len());
        if let Some(Edit::Write(_, written)) = self.unsynced.get_mut(victim) {
            let mut from = random.random_range(0..=written.len());
            // A disk loses whole sectors. A loss of one bit or byte is corruption, not a torn write.
            let count_bits = |bytes: &[u8]| bytes.iter().map(|byte| byte.count_ones()).sum::<u32>();
            while from > 0
                && matches!((count_bits(&written[from..]), written.len() - from), (1, _) | (2.., 1))
            {
                from -= 1;
            }
            written[from..].fill(0);
        }
        self.sync();
        self.bytes = self.synced.clone();
    }
}

/// Everything, half of the time: most faults need some files to be whole.
fn survivors(count: usize, random: &mut StdRng) -> usize {
    random.random_range(0..=2 * count).min(count)
}

impl Node {
    fn size(&self) -> u64 {
        match self {
            Node::File(contents) => contents.lock().bytes.len() as u64,
            Node::Directory(directory) => directory.lock().entries.values().map(Node::size).sum(),
        }
    }

    fn sync_tree(&self) {
        match self {
            Node::File(contents) => contents.lock().sync(),
            Node::Directory(directory) => {
                let mut directory = directory.lock();
                directory.sync();
                directory.entries.values().for_each(Node::sync_tree);
            }
        }
    }

    fn crash(&self, random: &mut StdRng) {
        match self {
            Node::File(contents) => contents.lock().crash(random),
            Node::Directory(directory) => {
                let mut directory = directory.lock();
                let kept = survivors(directory.unsynced.len(), random);
                directory.unsynced.truncate(kept);
                directory.sync();
                directory.entries = directory.synced.clone();
                directory.entries.values().for_each(|node| node.crash(random));
            }
        }
    }
}

impl Disk for MemoryDisk {
    fn open(&self, path: &Path, how: Open) -> io::Result<Box<dyn File>> {
        let mut state = self.0.lock();
        let contents = match (state.file(path), how) {
            (Err(error), Open::Fresh) if error.kind() == ErrorKind::NotFound => {
                let contents = Contents { modified: state.now, ..Contents::default() };
                let contents = Arc::new(Mutex::new(contents));
                state.relink(None, Some((path, Node::File(contents.clone()))))?;
                contents
            }
            (Ok(contents), Open::Fresh) => {
                state.spend_change()?;
                contents.lock().edit(Edit::Resize(0), state.now);
                contents
            }
            (found, _) => found?,
        };
        Ok(Box::new(MemoryFile { disk: self.0.clone(), boot: state.boot, contents }))
    }

    fn info(&self, path: &Path) -> io::Result<FileInfo> {
        let contents = self.0.lock().file(path)?;
        let contents = contents.lock();
        Ok(FileInfo { size: contents.bytes.len() as u64, modified: contents.modified })
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>> {
        let directory = self.0.lock().directory(dir)?;
        let describe = |(name, node): (&String, &Node)| DirEntry {
            name: name.clone(),
            is_dir: matches!(node, Node::Directory(_)),
        };
        Ok(directory.lock().entries.iter().map(describe).collect())
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        let mut state = self.0.lock();
        if state.find(dir).is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        state.relink(None, Some((dir, Node::Directory(Arc::default()))))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        if from.parent() != to.parent() {
            return Err(ErrorKind::CrossesDevices.into());
        }
        let mut state = self.0.lock();
        let node = state.find(from)?;
        state.relink(Some(from), Some((to, node)))
    }

    fn hard_link(&self, source: &Path, link: &Path) -> io::Result<()> {
        let mut state = self.0.lock();
        let contents = state.file(source)?;
        state.relink(None, Some((link, Node::File(contents))))
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        let mut state = self.0.lock();
        state.file(path)?;
        state.relink(Some(path), None)
    }

    fn remove_tree(&self, dir: &Path) -> io::Result<()> {
        let mut state = self.0.lock();
        state.directory(dir)?;
        state.relink(Some(dir), None)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let mut state = self.0.lock();
        state.spend_change()?;
        state.directory(dir)?.lock().sync();
        Ok(())
    }

    fn sync_tree(&self, dir: &Path) -> io::Result<()> {
        let mut state = self.0.lock();
        state.spend_change()?;
        state.find(dir)?.sync_tree();
        Ok(())
    }

    fn lock(&self, path: &Path) -> io::Result<Option<Box<dyn Send + Sync>>> {
        let mut state = self.0.lock();
        if !state.locks.insert(path.to_owned()) {
            return Ok(None);
        }
        Ok(Some(Box::new(Lock { disk: self.0.clone(), boot: state.boot, path: path.to_owned() })))
    }

    fn space(&self, _dir: &Path) -> io::Result<Space> {
        let state = self.0.lock();
        Ok(Space { total_bytes: state.capacity.unwrap_or(u64::MAX), usable_bytes: state.room() })
    }
}

struct Lock {
    disk: Arc<Mutex<State>>,
    boot: u64,
    path: PathBuf,
}

impl Drop for Lock {
    fn drop(&mut self) {
        let mut state = self.disk.lock();
        if state.boot == self.boot {
            state.locks.remove(&self.path);
        }
    }
}

struct MemoryFile {
    disk: Arc<Mutex<State>>,
    boot: u64,
    contents: Arc<Mutex<Contents>>,
}

impl MemoryFile {
    fn disk(&self) -> io::Result<MutexGuard<'_, State>> {
        let state = self.disk.lock();
        if state.boot == self.boot { Ok(state) } else { Err(io::Error::other("power was lost")) }
    }
}

impl File for MemoryFile {
    fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        let _disk = self.disk()?;
        let contents = self.contents.lock();
        let bytes = contents.bytes.get(position as usize..position as usize + buffer.len());
        buffer.copy_from_slice(bytes.ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, position: u64, bytes: &[u8]) -> io::Result<()> {
        let mut disk = self.disk()?;
        let (room, alive) = (disk.room(), disk.changes_left != Some(0));
        let mut contents = self.contents.lock();
        let room = room.saturating_add((contents.bytes.len() as u64).saturating_sub(position));
        // The last write that gets through to a failing disk gets through only in part.
        let dies = disk.changes_left == Some(1);
        let count = room.min(bytes.len() as u64) as usize / if dies { 2 } else { 1 };
        if alive && count > 0 {
            contents.edit(Edit::Write(position as usize, bytes[..count].to_vec()), disk.now);
        }
        disk.spend_change()?;
        if dies {
            disk.spend_change()?;
        }
        if count < bytes.len() { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.contents.lock().bytes.len() as u64)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        let mut disk = self.disk()?;
        disk.spend_change()?;
        self.contents.lock().edit(Edit::Resize(size as usize), disk.now);
        Ok(())
    }

    fn reserve(&self, _bytes: u64) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    fn set_modified(&self, time: Timestamp) -> io::Result<()> {
        self.disk()?.spend_change()?;
        self.contents.lock().modified = time;
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.disk()?.spend_change()?;
        self.contents.lock().sync();
        Ok(())
    }

    fn fd(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

//! The tree that Apache ZooKeeper would start with: its newest snapshot, and the logs after it.
//!
//! A snapshot may hold any of the writes after its zxid. Each logged change sets values rather
//! than adding to them, so making all of them again ends in the right tree.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use zooka_types::SessionId;

use super::export::is_export;
use super::{Files, LogReader, ReadError, read_snapshot};
use crate::changes::{Change, SnapshotEntry, SnapshotNode, Txn};
use crate::machine::{CONFIG_PATH, CreateMode, Machine, Password, Stat, Zxid, parent};

/// For the owner of an ephemeral node, if ZooKeeper has lost track of it.
const LOST_SESSION_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Loaded {
    pub machine: Machine,
    /// What was passed over, as ZooKeeper would pass over it.
    pub warnings: Vec<String>,
}

/// `dirs` are a `dataDir` and its `dataLogDir`, in any order.
pub fn load(dirs: &[PathBuf], needs_logs: bool) -> Result<Loaded, ReadError> {
    let incomplete = |what: String| ReadError::Incomplete { dirs: dirs.to_vec(), what };
    let (mut logs, mut snapshots) = (BTreeMap::new(), BTreeSet::new());
    for dir in dirs {
        let files = Files::list(dir)?;
        logs.extend(files.logs);
        snapshots.extend(files.snapshots);
    }
    let stands_alone = snapshots.last().is_some_and(|(_, path)| !needs_logs || is_export(path));
    if logs.is_empty() && !stands_alone {
        return Err(incomplete("a transaction log, log.*".to_owned()));
    }
    // Without a snapshot the logs must go back to the very first write.
    if snapshots.is_empty() && logs.keys().next().is_some_and(|first| first.0 >> 32 > 1) {
        return Err(incomplete("a snapshot, snapshot.*".to_owned()));
    }
    let mut warnings = Vec::new();
    let mut tree = newest_sound(snapshots, &mut warnings)?;
    let next = Zxid(tree.zxid.0.saturating_add(1));
    let first = logs.range(..=next).next_back().map_or(next, |(first, _)| *first);
    for (_, path) in logs.range(first..) {
        let (mut log, mut is_first) = (LogReader::open(path)?, true);
        while let Some(txn) = log.next_finished_txn(&mut warnings)? {
            if txn.zxid <= tree.zxid {
                continue;
            }
            if std::mem::take(&mut is_first) && !follows(txn.zxid, tree.zxid) {
                let (last, next) = (tree.zxid.0, txn.zxid.0);
                return Err(incomplete(format!("the writes between {last:#x} and {next:#x}")));
            }
            tree.redo(txn);
        }
    }
    tree.finish().map(|machine| Loaded { machine, warnings }).map_err(incomplete)
}

/// The upper half of a zxid is the leader's epoch, and each leader counts from 1.
fn follows(next: Zxid, last: Zxid) -> bool {
    next.0 - 1 == last.0 || (next.0 >> 32 > last.0 >> 32 && next.0 as u32 <= 1)
}

fn newest_sound(
    snapshots: BTreeSet<(Zxid, PathBuf)>,
    warnings: &mut Vec<String>,
) -> Result<Tree, ReadError> {
    let mut last_damage = None;
    for (zxid, path) in snapshots.into_iter().rev() {
        let snapshot = read_snapshot(&path)?;
        let Some(damage) = snapshot.damage else { return Ok(Tree::new(zxid, snapshot.entries)) };
        warnings.push(format!("{path:?} is damaged, so an older snapshot and more logs are used"));
        last_damage = Some(damage);
    }
    // ZooKeeper 3.4 writes no snapshot until its log has grown.
    last_damage.map_or_else(|| Ok(Tree::new(Zxid(0), Machine::default().listing())), Err)
}

#[derive(Default)]
struct Tree {
    zxid: Zxid,
    sessions: BTreeMap<SessionId, Duration>,
    nodes: BTreeMap<String, SnapshotNode>,
    ephemerals: BTreeMap<SessionId, BTreeSet<String>>,
}

impl Tree {
    fn new(zxid: Zxid, entries: Vec<SnapshotEntry>) -> Tree {
        let mut tree = Tree { zxid, ..Tree::default() };
        // ZooKeeper 3.4 lacks one of the built-in nodes.
        for entry in Machine::default().listing().into_iter().chain(entries) {
            match entry {
                SnapshotEntry::Session { id, timeout } => _ = tree.sessions.insert(id, timeout),
                SnapshotEntry::Node(node) => tree.insert(node),
            }
        }
        tree
    }

    fn insert(&mut self, node: SnapshotNode) {
        if let Some(owner) = node.stat.ephemeral_owner {
            self.ephemerals.entry(owner).or_default().insert(node.path.clone());
        }
        self.nodes.insert(node.path.clone(), node);
    }

    fn parent(&mut self, path: &str) -> Option<&mut SnapshotNode> {
        self.nodes.get_mut(parent(path)?)
    }

    fn delete(&mut self, path: &str) {
        let zxid = self.zxid;
        if let Some(parent) = self.parent(path) {
            parent.stat.pzxid = parent.stat.pzxid.max(zxid);
        }
        let owner = self.nodes.remove(path).and_then(|node| node.stat.ephemeral_owner);
        if let Some(paths) = owner.and_then(|owner| self.ephemerals.get_mut(&owner)) {
            paths.remove(path);
        }
    }

    /// A change to a missing node is skipped: the node was gone when the snapshot came to it.
    fn redo(&mut self, Txn { zxid, time, session, changes }: Txn) {
        self.zxid = zxid;
        for change in changes {
            match change {
                Change::OpenSession { timeout } => {
                    self.sessions.extend(session.map(|id| (id, timeout)));
                }
                Change::CloseSession { ephemerals: listed } => {
                    let Some(id) = session else { continue };
                    self.sessions.remove(&id);
                    let owned = self.ephemerals.remove(&id).unwrap_or_default();
                    listed.iter().chain(&owned).for_each(|path| self.delete(path));
                }
                Change::Create { path, data, acl, mode, parent_creates } => {
                    let Some(parent) = self.parent(&path) else { continue };
                    let creates = parent_creates.unwrap_or(parent.creates.wrapping_add(1));
                    // The count wraps around.
                    if creates.wrapping_sub(parent.creates) > 0 {
                        (parent.creates, parent.stat.pzxid) = (creates, zxid);
                    }
                    if let Some(node) = self.nodes.get_mut(&path) {
                        // The snapshot's table of ACLs was written before its nodes.
                        node.acl = acl;
                        continue;
                    }
                    let stat = Stat {
                        czxid: zxid,
                        mzxid: zxid,
                        pzxid: zxid,
                        ctime: time,
                        mtime: time,
                        version: 0,
                        cversion: 0,
                        aversion: 0,
                        ephemeral_owner: session.filter(|_| mode == CreateMode::Ephemeral),
                        data_length: 0,
                        num_children: 0,
                    };
                    self.insert(SnapshotNode { path, data, acl, mode, stat, creates: 0 });
                }
                Change::Delete { path } => self.delete(&path),
                Change::SetData { path, data, version } => {
                    if let Some(SnapshotNode { data: stored, stat, .. }) = self.nodes.get_mut(&path)
                    {
                        (*stored, stat.version) = (data, version);
                        (stat.mzxid, stat.mtime) = (zxid, time);
                    }
                }
                Change::SetAcl { path, acl, version } => {
                    if let Some(node) = self.nodes.get_mut(&path) {
                        (node.acl, node.stat.aversion) = (acl, version);
                    }
                }
                Change::Check { .. } | Change::Refused { .. } => {}
            }
        }
    }

    /// An error names what the files lack.
    fn finish(mut self) -> Result<Machine, String> {
        for (path, SnapshotNode { stat, acl, .. }) in &self.nodes {
            // An ensemble gives its configuration the zxid with which an epoch begins.
            let is_ahead = stat.mzxid.max(stat.pzxid) > self.zxid && path != CONFIG_PATH;
            let is_orphan = parent(path).is_some_and(|parent| !self.nodes.contains_key(parent));
            if is_ahead || is_orphan || acl.is_empty() {
                return Err(format!("writes after {:#x} that concern {path:?}", self.zxid.0));
            }
        }
        for (owner, _) in self.ephemerals.iter().filter(|(_, paths)| !paths.is_empty()) {
            self.sessions.entry(*owner).or_insert(LOST_SESSION_TIMEOUT);
        }
        let sessions = self.sessions.into_iter().map(|(id, timeout)| (id, timeout, password(id)));
        Ok(Machine::from_listing(self.zxid, sessions, self.nodes.into_values()))
    }
}

/// ZooKeeper stores no passwords. It draws each from `java.util.Random`, seeded with the id.
fn password(session: SessionId) -> Password {
    const MULTIPLIER: u64 = 0x5_deec_e66d;
    const ZOOKEEPERS_SALT: u64 = 0xb341_5c00;
    let mut state = session.0.cast_unsigned() ^ ZOOKEEPERS_SALT ^ MULTIPLIER;
    let mut password = Password::default();
    for word in password.chunks_mut(4) {
        state = state.wrapping_mul(MULTIPLIER).wrapping_add(11);
        word.copy_from_slice(&((state >> 16) as u32).to_le_bytes());
    }
    password
}

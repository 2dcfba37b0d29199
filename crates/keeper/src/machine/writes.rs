//! The order of the checks is ZooKeeper's: it decides which error a doubly wrong request gets.

use zooka_types::Timestamp;

use super::nodes::{Lifetime, Node};
use super::quotas::{Usage, bytes_of};
use super::watches::EventKind;
use super::{
    BUILT_IN_PATHS, CONFIG_PATH, Caller, CreateMode, Machine, MultiError, Op, Outcome, Perms,
    Rules, ZkError, path,
};

const MAX_TTL_MS: i64 = (1 << 40) - 1;

/// The steps of one zxid so far: enough to take them back, or to announce them.
#[derive(Default)]
struct Journal {
    steps: Vec<Step>,
}

enum Step {
    Created(Node),
    Deleted(Node),
    /// Holds the node as it was.
    Changed(Node, Option<EventKind>),
}

impl Machine {
    pub fn write(&mut self, caller: &Caller, op: &Op, now: Timestamp) -> Result<Outcome, ZkError> {
        self.transact(|machine, journal| machine.apply(caller, op, now, journal))
    }

    /// All operations under one zxid, or none.
    pub fn multi(
        &mut self,
        caller: &Caller,
        ops: &[Op],
        now: Timestamp,
    ) -> Result<Vec<Outcome>, MultiError> {
        self.transact(|machine, journal| {
            let apply = |(index, op)| {
                machine.apply(caller, op, now, journal).map_err(|error| MultiError { index, error })
            };
            ops.iter().enumerate().map(apply).collect()
        })
    }

    /// Shows the ensemble's `server.N` lines in `/zookeeper/config`, unless they are there. Their
    /// version is the zxid.
    pub(crate) fn set_config(&mut self, lines: &str) {
        if lines.is_empty() || self.config().0 == lines {
            return;
        }
        self.zxid.0 += 1;
        let (zxid, mut journal) = (self.zxid, Journal::default());
        let node = self.edit(CONFIG_PATH, Some(EventKind::DataChanged), &mut journal);
        (node.version, node.mzxid) = (-1, zxid);
        self.replace_data(CONFIG_PATH, Some(format!("{lines}version={:x}", zxid.0).as_bytes()));
        self.announce(journal);
    }

    pub(crate) fn check_reconfig(
        &self,
        caller: &Caller,
        version: Option<i64>,
    ) -> Result<(), ZkError> {
        self.permitted(caller, CONFIG_PATH, Perms::WRITE)?;
        if version.is_none() || version == self.config().1 {
            Ok(())
        } else {
            Err(ZkError::BadVersion)
        }
    }

    /// The lines and their version.
    fn config(&self) -> (&str, Option<i64>) {
        let text = str::from_utf8(self.data_of(CONFIG_PATH)).unwrap_or_default();
        let (lines, version) = text.rsplit_once("version=").unwrap_or_default();
        (lines, i64::from_str_radix(version, 16).ok())
    }

    /// Whether `sweep` would delete anything.
    pub fn needs_sweep(&self, now: Timestamp) -> bool {
        self.spent_nodes(now).next().is_some()
    }

    /// Deletes the containers that have lost their last child, and the TTL nodes that are too old.
    pub fn sweep(&mut self, now: Timestamp) {
        for path in self.spent_nodes(now).cloned().collect::<Vec<_>>() {
            self.zxid.0 += 1;
            self.delete_unchecked(&path);
        }
    }

    pub(crate) fn spent_nodes(&self, now: Timestamp) -> impl Iterator<Item = &String> {
        let spent = move |node: &Node| match node.lifetime() {
            _ if node.children > 0 => false,
            Lifetime::Ttl { ms } => now.0.saturating_sub(node.mtime.0) > ms,
            _ => node.creates != 0,
        };
        self.sweepable.iter().filter(move |path| self.nodes.get(path).is_some_and(spent))
    }

    pub(super) fn delete_unchecked(&mut self, path: &str) {
        let mut journal = Journal::default();
        self.unlink(path, &mut journal);
        self.announce(journal);
    }

    fn transact<T, E>(
        &mut self,
        change: impl FnOnce(&mut Machine, &mut Journal) -> Result<T, E>,
    ) -> Result<T, E> {
        self.zxid.0 += 1;
        let mut journal = Journal::default();
        let result = change(self, &mut journal);
        if result.is_ok() {
            self.announce(journal)
        } else {
            self.undo(journal)
        }
        result
    }

    fn announce(&mut self, journal: Journal) {
        for step in journal.steps {
            let (node, kind) = match step {
                Step::Created(node) => (node, EventKind::Created),
                Step::Deleted(node) => (node, EventKind::Deleted),
                Step::Changed(node, Some(kind)) => (node, kind),
                Step::Changed(_, None) => continue,
            };
            self.watches.fire(&node, kind, self.zxid);
            if kind != EventKind::ChildrenChanged {
                self.show_usage(node.path());
            }
        }
    }

    fn undo(&mut self, journal: Journal) {
        for step in journal.steps.into_iter().rev() {
            match step {
                Step::Created(node) => drop(self.remove(node.path())),
                Step::Deleted(node) => self.insert(node),
                Step::Changed(node, _) => {
                    self.replace_data(node.path(), node.data());
                    self.nodes.insert(node);
                }
            }
        }
    }

    fn apply(
        &mut self,
        caller: &Caller,
        op: &Op,
        now: Timestamp,
        journal: &mut Journal,
    ) -> Result<Outcome, ZkError> {
        if !self.has_session(caller.session) {
            return Err(ZkError::SessionExpired);
        }
        let zxid = self.zxid;
        match *op {
            Op::Create { path, data, ref acl, mode, sequential } => {
                let lifetime = lifetime(caller, mode)?;
                let parent_path = parent_for_write(path)?;
                let acl = caller.resolve(acl)?;
                let parent = self.permitted(caller, parent_path, Perms::CREATE)?;
                let path =
                    if sequential { format!("{path}{:010}", parent.creates) } else { path.into() };
                path::validate(&path)?;
                if self.nodes.get(&path).is_some() {
                    return Err(ZkError::NodeExists);
                }
                if let Lifetime::Ephemeral(_) = parent.lifetime() {
                    return Err(ZkError::NoChildrenForEphemerals);
                }
                self.check_quota(caller, &path, Usage { nodes: 1, bytes: bytes_of(data) })?;
                let node = Node::new(&path, data, self.acls.share(acl), lifetime, zxid, now);
                let stat = node.stat();
                self.link(parent_path, node, journal);
                Ok(Outcome::Created { path, stat })
            }
            Op::Delete { path, version } => {
                if BUILT_IN_PATHS.contains(&path) {
                    return Err(ZkError::BadArguments);
                }
                self.permitted(caller, parent_for_write(path)?, Perms::DELETE)?;
                let node = self.nodes.get(path).ok_or(ZkError::NoNode)?;
                check_version(node.version, version)?;
                if node.children > 0 {
                    return Err(ZkError::NotEmpty);
                }
                self.unlink(path, journal);
                Ok(Outcome::Deleted)
            }
            Op::SetData { path, data, version } => {
                path::validate(path)?;
                let node = self.permitted(caller, path, Perms::WRITE)?;
                let change = Usage { nodes: 0, bytes: bytes_of(data) - bytes_of(node.data()) };
                self.check_quota(caller, path, change)?;
                check_version(node.version, version)?;
                self.count_usage(path, change);
                let node = self.edit(path, Some(EventKind::DataChanged), journal);
                node.set_data(data);
                (node.version, node.mzxid, node.mtime) = (next_version(node.version), zxid, now);
                Ok(Outcome::Changed(node.stat()))
            }
            Op::SetAcl { path, ref acl, version } => {
                path::validate(path)?;
                let acl = caller.resolve(acl)?;
                check_version(self.permitted(caller, path, Perms::ADMIN)?.aversion, version)?;
                let acl = self.acls.share(acl);
                let node = self.edit(path, None, journal);
                (node.acl, node.aversion) = (acl, next_version(node.aversion));
                Ok(Outcome::Changed(node.stat()))
            }
            Op::Check { path, version } => {
                path::validate(path)?;
                check_version(self.permitted(caller, path, Perms::READ)?.version, version)?;
                Ok(Outcome::Checked)
            }
        }
    }

    fn edit(&mut self, path: &str, event: Option<EventKind>, journal: &mut Journal) -> &mut Node {
        let node = self.nodes.get_mut(path).expect("it was just found, or its child was");
        journal.steps.push(Step::Changed(node.clone(), event));
        node
    }

    fn link(&mut self, parent_path: &str, node: Node, journal: &mut Journal) {
        let zxid = self.zxid;
        journal.steps.push(Step::Created(node.clone()));
        self.insert(node);
        let parent = self.edit(parent_path, Some(EventKind::ChildrenChanged), journal);
        parent.creates = parent.creates.wrapping_add(1);
        parent.children += 1;
        parent.pzxid = zxid;
    }

    fn unlink(&mut self, path: &str, journal: &mut Journal) {
        let zxid = self.zxid;
        let Some(parent_path) = path::parent(path) else { return };
        let Some(node) = self.remove(path) else { return };
        journal.steps.push(Step::Deleted(node));
        let parent = self.edit(parent_path, Some(EventKind::ChildrenChanged), journal);
        parent.children -= 1;
        parent.pzxid = zxid;
    }
}

fn lifetime(caller: &Caller, mode: CreateMode) -> Result<Lifetime, ZkError> {
    match mode {
        CreateMode::Persistent => Ok(Lifetime::Persistent),
        CreateMode::Ephemeral => Ok(Lifetime::Ephemeral(caller.session)),
        CreateMode::Container => Ok(Lifetime::Container),
        CreateMode::Ttl { .. } if !caller.rules.has(Rules::TTL_NODES) => {
            Err(ZkError::Unimplemented)
        }
        CreateMode::Ttl { ms: ms @ 1..=MAX_TTL_MS } => Ok(Lifetime::Ttl { ms }),
        CreateMode::Ttl { .. } => Err(ZkError::BadArguments),
    }
}

/// The root counts as its own parent: a sequential child of it may be asked for as `/`.
fn parent_for_write(path: &str) -> Result<&str, ZkError> {
    if !path.contains('/') || path.contains('\0') {
        return Err(ZkError::BadArguments);
    }
    Ok(path::parent(path).unwrap_or("/"))
}

fn check_version(actual: i32, expected: Option<i32>) -> Result<(), ZkError> {
    if expected.is_none_or(|version| version == actual) { Ok(()) } else { Err(ZkError::BadVersion) }
}

fn next_version(version: i32) -> i32 {
    // On the wire -1 means any version.
    if version == -2 { 0 } else { version.wrapping_add(1) }
}

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use zooka_types::SessionId;

use super::acl::SharedAcl;
use super::nodes::Node;
use super::{Caller, Machine, Perms, Zxid, path};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum WatchKind {
    /// Once: the node is created, changed or deleted.
    Data,
    /// Once: its list of children changes, or it is deleted.
    Children,
    /// Both of those, every time.
    Persistent,
    /// Every time a node at or below the path is created, changed or deleted.
    Recursive,
}

impl WatchKind {
    pub const ALL: [WatchKind; 4] =
        [WatchKind::Data, WatchKind::Children, WatchKind::Persistent, WatchKind::Recursive];
}

/// With ZooKeeper's numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EventKind {
    Created = 1,
    Deleted = 2,
    DataChanged = 3,
    ChildrenChanged = 4,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WatchEvent {
    pub session: SessionId,
    pub kind: EventKind,
    pub path: Arc<str>,
    /// `None` for a change that was missed while the client was away.
    pub zxid: Option<Zxid>,
    acl: Option<SharedAcl>,
}

impl WatchEvent {
    /// A client is told only of nodes that it may read.
    pub fn visible_to(&self, caller: &Caller) -> bool {
        self.acl.as_ref().is_none_or(|acl| caller.may(Perms::READ, acl))
    }
}

#[derive(Clone, Default)]
pub struct Watches {
    /// Indexed by `WatchKind`.
    tables: [Table; 4],
    events: Vec<WatchEvent>,
}

#[derive(Clone, Default)]
struct Table {
    by_path: HashMap<Arc<str>, BTreeSet<SessionId>>,
    by_session: BTreeMap<SessionId, HashSet<Arc<str>>>,
    /// What each session's watches cost.
    bytes: HashMap<SessionId, usize>,
}

/// About what the tables need for a watch, beside its path.
const WATCH_BYTES: usize = 200;

impl Table {
    fn remove(&mut self, session: SessionId, path: &str) -> bool {
        if self.by_session.get_mut(&session).is_some_and(|paths| paths.remove(path)) {
            self.bytes.entry(session).and_modify(|bytes| *bytes -= WATCH_BYTES + path.len());
        }
        let Some(sessions) = self.by_path.get_mut(path) else { return false };
        let removed = sessions.remove(&session);
        if sessions.is_empty() {
            self.by_path.remove(path);
        }
        removed
    }
}

impl Watches {
    pub fn of_kind(&self, kind: WatchKind) -> impl Iterator<Item = (SessionId, &str)> {
        let sessions = self.tables[kind as usize].by_session.iter();
        sessions.flat_map(|(session, paths)| paths.iter().map(|path| (*session, &**path)))
    }

    pub fn forget(&mut self, session: SessionId) {
        for table in &mut self.tables {
            table.bytes.remove(&session);
            for path in table.by_session.remove(&session).unwrap_or_default() {
                table.remove(session, &path);
            }
        }
    }

    /// A session gets one event, however many of its watches match.
    pub fn fire(&mut self, node: &Node, kind: EventKind, zxid: Zxid) {
        let path = node.path();
        let [data, children, persistent, recursive] = &mut self.tables;
        let of_node = kind != EventKind::ChildrenChanged;
        let of_children = matches!(kind, EventKind::ChildrenChanged | EventKind::Deleted);
        let mut sessions = persistent.by_path.get(path).cloned().unwrap_or_default();
        for table in
            [of_node.then_some(data), of_children.then_some(children)].into_iter().flatten()
        {
            for session in table.by_path.remove(path).unwrap_or_default() {
                table.remove(session, path);
                sessions.insert(session);
            }
        }
        if of_node && !recursive.by_path.is_empty() {
            let upwards = std::iter::successors(Some(path), |path| path::parent(path));
            sessions.extend(upwards.filter_map(|path| recursive.by_path.get(path)).flatten());
        }
        if !sessions.is_empty() {
            let path = Arc::<str>::from(path);
            self.events.extend(sessions.into_iter().map(|session| WatchEvent {
                session,
                kind,
                path: path.clone(),
                zxid: Some(zxid),
                acl: Some(node.acl.clone()),
            }));
        }
    }
}

impl Machine {
    /// The events since the last call, in the order that clients must get them.
    pub fn take_events(&mut self) -> Vec<WatchEvent> {
        std::mem::take(&mut self.watches.events)
    }

    /// The node need not exist.
    pub fn add_watch(&mut self, session: SessionId, path: &str, kind: WatchKind) {
        if !self.has_session(session) {
            return;
        }
        let table = &mut self.watches.tables[kind as usize];
        let path = table.by_path.get_key_value(path).map_or_else(|| path.into(), |e| e.0.clone());
        if table.by_session.entry(session).or_default().insert(path.clone()) {
            *table.bytes.entry(session).or_default() += WATCH_BYTES + path.len();
        }
        table.by_path.entry(path).or_default().insert(session);
    }

    pub fn has_watch(&self, session: SessionId, path: &str, kind: WatchKind) -> bool {
        let sessions = self.watches.tables[kind as usize].by_path.get(path);
        sessions.is_some_and(|sessions| sessions.contains(&session))
    }

    /// Whether there was one.
    pub fn remove_watch(&mut self, session: SessionId, path: &str, kind: WatchKind) -> bool {
        self.watches.tables[kind as usize].remove(session, path)
    }

    /// Watches end with their connection; the client names them again on its next one.
    pub fn drop_watches(&mut self, session: SessionId) {
        self.watches.forget(session);
    }

    /// About how much memory a session's watches take.
    pub fn watch_bytes(&self, session: SessionId) -> usize {
        self.watches.tables.iter().filter_map(|table| table.bytes.get(&session)).sum()
    }

    pub fn watch_count(&self) -> usize {
        let tables = self.watches.tables.iter();
        tables.flat_map(|table| table.by_session.values()).map(|paths| paths.len()).sum()
    }

    /// Sets a watch again after a reconnect, or fires it if the client has missed its event.
    /// `existed` is whether the node was there when the watch was first set.
    pub fn restore_watch(
        &mut self,
        session: SessionId,
        path: &str,
        kind: WatchKind,
        existed: bool,
        seen: Zxid,
    ) {
        let missed = match (kind, self.nodes.get(path)) {
            (WatchKind::Persistent | WatchKind::Recursive, _) => None,
            (_, None) => existed.then_some(EventKind::Deleted),
            (_, Some(_)) if !existed => Some(EventKind::Created),
            (WatchKind::Data, Some(node)) => (node.mzxid > seen).then_some(EventKind::DataChanged),
            (WatchKind::Children, Some(node)) => {
                (node.pzxid > seen).then_some(EventKind::ChildrenChanged)
            }
        };
        let Some(kind) = missed else { return self.add_watch(session, path, kind) };
        let acl = self.nodes.get(path).map(|node| node.acl.clone());
        self.watches.events.push(WatchEvent { session, kind, path: path.into(), zxid: None, acl });
    }
}

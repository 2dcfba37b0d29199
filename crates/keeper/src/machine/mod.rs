//! The tree, sessions and watches. The same calls always give the same answers: the caller
//! supplies the time, session ids and passwords.
//!
//! Nodes, sessions and the zxid are durable, and equal on every server that applied the same
//! writes. Watches and session deadlines belong to one server and start empty.

mod acl;
mod census;
mod image;
mod listing;
mod nodes;
mod path;
mod quotas;
mod reads;
mod sessions;
mod types;
mod watches;
mod writes;

use std::collections::{BTreeMap, BTreeSet};

use zooka_types::{SessionId, Timestamp};

pub use acl::{Acl, Caller, Identity, Perms, Rules};
pub(crate) use image::Image;
pub(crate) use path::parent;
pub use sessions::Password;
pub use types::{CreateMode, MultiError, Op, Outcome, Stat, ZkError, Zxid};
pub use watches::{EventKind, WatchEvent, WatchKind};

use acl::AclPool;
use nodes::{Lifetime, Node, Nodes};
use quotas::{Usage, bytes_of};
use sessions::Session;
use watches::Watches;

pub(crate) const CONFIG_PATH: &str = "/zookeeper/config";
/// Present from the start, and never deleted.
const BUILT_IN_PATHS: [&str; 4] = ["/", "/zookeeper", CONFIG_PATH, "/zookeeper/quota"];

#[derive(Clone)]
pub struct Machine {
    zxid: Zxid,
    nodes: Nodes,
    sessions: BTreeMap<SessionId, Session>,
    /// The paths of containers and TTL nodes.
    sweepable: BTreeSet<String>,
    /// By the path of the subtree that each limits.
    quotas: BTreeMap<String, Usage>,
    data_bytes: i64,
    acls: AclPool,
    watches: Watches,
}

impl Default for Machine {
    /// The tree that a new ZooKeeper server has.
    fn default() -> Machine {
        let mut machine = Machine::without_nodes();
        for path in BUILT_IN_PATHS {
            let perms = if path == CONFIG_PATH { Perms::READ } else { Perms::ALL };
            let acl = machine.acls.share(vec![Acl::anyone(perms)]);
            let mut node =
                Node::new(path, Some(&[]), acl, Lifetime::Persistent, Zxid(0), Timestamp(0));
            node.aversion = if path == CONFIG_PATH { -1 } else { 0 };
            if let Some(parent) = path::parent(path).and_then(|path| machine.nodes.get_mut(path)) {
                parent.children += 1;
            }
            machine.insert(node);
        }
        machine
    }
}

impl Machine {
    fn without_nodes() -> Machine {
        Machine {
            zxid: Zxid(0),
            nodes: Nodes::default(),
            sessions: BTreeMap::new(),
            sweepable: BTreeSet::new(),
            quotas: BTreeMap::new(),
            data_bytes: 0,
            acls: AclPool::default(),
            watches: Watches::default(),
        }
    }

    /// The number of the last write. Refused writes and the opening and closing of sessions count.
    pub fn zxid(&self) -> Zxid {
        self.zxid
    }

    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    pub(crate) fn data_of(&self, path: &str) -> &[u8] {
        self.nodes.get(path).and_then(Node::data).unwrap_or_default()
    }

    /// The size of all paths and data.
    pub fn data_bytes(&self) -> i64 {
        self.data_bytes
    }

    fn insert(&mut self, node: Node) {
        self.count_usage(node.path(), Usage { nodes: 1, bytes: bytes_of(node.data()) });
        if let Some(paths) = self.paths_that_end_like(&node) {
            paths.insert(node.path().to_owned());
        }
        self.nodes.insert(node);
    }

    fn remove(&mut self, path: &str) -> Option<Node> {
        let node = self.nodes.remove(path)?;
        self.count_usage(path, Usage { nodes: -1, bytes: -bytes_of(node.data()) });
        if let Some(paths) = self.paths_that_end_like(&node) {
            paths.remove(path);
        }
        Some(node)
    }

    /// Leaves the node's versions and times alone.
    fn replace_data(&mut self, path: &str, data: Option<&[u8]>) {
        let Some(node) = self.nodes.get_mut(path) else { return };
        let bytes = bytes_of(data) - bytes_of(node.data());
        node.set_data(data);
        self.count_usage(path, Usage { nodes: 0, bytes });
    }

    fn paths_that_end_like(&mut self, node: &Node) -> Option<&mut BTreeSet<String>> {
        match node.lifetime() {
            Lifetime::Persistent => None,
            Lifetime::Ephemeral(owner) => Some(&mut self.sessions.get_mut(&owner)?.ephemerals),
            Lifetime::Container | Lifetime::Ttl { .. } => Some(&mut self.sweepable),
        }
    }

    /// The node, if the caller has one of `perms` on it.
    fn permitted(&self, caller: &Caller, path: &str, perms: Perms) -> Result<&Node, ZkError> {
        let node = self.nodes.get(path).ok_or(ZkError::NoNode)?;
        if caller.may(perms, &node.acl) { Ok(node) } else { Err(ZkError::NoAuth) }
    }
}

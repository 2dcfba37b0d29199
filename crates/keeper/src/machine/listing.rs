//! The durable state as plain values, to be read by people and moved in and out.

use std::time::Duration;

use zooka_types::SessionId;

use super::nodes::{Lifetime, Node};
use super::sessions::Session;
use super::{CreateMode, Machine, Password, Zxid, parent};
use crate::changes::{SnapshotEntry, SnapshotNode};

impl Machine {
    /// Each node comes after its parent. The fields of a stat that follow from others are ignored.
    pub(crate) fn from_listing(
        zxid: Zxid,
        sessions: impl Iterator<Item = (SessionId, Duration, Password)>,
        nodes: impl Iterator<Item = SnapshotNode>,
    ) -> Machine {
        let sessions =
            sessions.map(|(id, timeout, password)| (id, Session::new(timeout, password)));
        let mut machine =
            Machine { zxid, sessions: sessions.collect(), ..Machine::without_nodes() };
        for SnapshotNode { path, data, acl, mode, stat, creates } in nodes {
            let lifetime = match mode {
                CreateMode::Container => Lifetime::Container,
                CreateMode::Ttl { ms } => Lifetime::Ttl { ms },
                _ => stat.ephemeral_owner.map_or(Lifetime::Persistent, Lifetime::Ephemeral),
            };
            let acl = machine.acls.share(acl);
            let mut node = Node::new(&path, data.as_deref(), acl, lifetime, stat.czxid, stat.ctime);
            (node.mzxid, node.mtime, node.pzxid) = (stat.mzxid, stat.mtime, stat.pzxid);
            (node.version, node.aversion, node.creates) = (stat.version, stat.aversion, creates);
            if let Some(parent) = parent(&path).and_then(|path| machine.nodes.get_mut(path)) {
                parent.children += 1;
            }
            machine.insert(node);
        }
        // ZooKeeper's logs leave these figures out.
        for subject in machine.quotas.keys().cloned().collect::<Vec<_>>() {
            machine.show_usage(&subject);
        }
        machine
    }

    pub(crate) fn listing(&self) -> Vec<SnapshotEntry> {
        let sessions = self.sessions.iter();
        let sessions =
            sessions.map(|(id, found)| SnapshotEntry::Session { id: *id, timeout: found.timeout });
        let mut nodes: Vec<&Node> = self.nodes.iter().collect();
        nodes.sort_by(|a, b| a.path().split('/').cmp(b.path().split('/')));
        let nodes = nodes.into_iter().map(|node| {
            SnapshotEntry::Node(SnapshotNode {
                path: node.path().to_owned(),
                data: node.data().map(<[u8]>::to_vec),
                acl: node.acl.to_vec(),
                mode: match node.lifetime() {
                    Lifetime::Persistent => CreateMode::Persistent,
                    Lifetime::Ephemeral(_) => CreateMode::Ephemeral,
                    Lifetime::Container => CreateMode::Container,
                    Lifetime::Ttl { ms } => CreateMode::Ttl { ms },
                },
                stat: node.stat(),
                creates: node.creates,
            })
        });
        sessions.chain(nodes).collect()
    }
}

use zooka_types::SessionId;

use super::nodes::Node;
use super::{Acl, Caller, Machine, Perms, Stat, WatchKind, ZkError};

impl Machine {
    /// Unlike the other reads, this one also watches a node that is missing.
    pub fn exists(&mut self, caller: &Caller, path: &str, watch: bool) -> Result<Stat, ZkError> {
        let stat = self.permitted(caller, path, Perms::READ).map(Node::stat);
        if watch && stat != Err(ZkError::NoAuth) {
            self.add_watch(caller.session, path, WatchKind::Data);
        }
        stat
    }

    pub fn get_data(
        &mut self,
        caller: &Caller,
        path: &str,
        watch: bool,
    ) -> Result<(Option<&[u8]>, Stat), ZkError> {
        if watch {
            self.permitted(caller, path, Perms::READ)?;
            self.add_watch(caller.session, path, WatchKind::Data);
        }
        self.permitted(caller, path, Perms::READ).map(|node| (node.data(), node.stat()))
    }

    /// The names come in byte order.
    pub fn get_children(
        &mut self,
        caller: &Caller,
        path: &str,
        watch: bool,
    ) -> Result<(Vec<&str>, Stat), ZkError> {
        let stat = self.permitted(caller, path, Perms::READ)?.stat();
        if watch {
            self.add_watch(caller.session, path, WatchKind::Children);
        }
        let children = self.nodes.descendants(path).take(stat.num_children as usize);
        Ok((children.map(Node::name).collect(), stat))
    }

    /// Password hashes are shown only to those who may change the list.
    pub fn get_acl(&self, caller: &Caller, path: &str) -> Result<(Vec<Acl>, Stat), ZkError> {
        let node = self.permitted(caller, path, Perms(Perms::READ.0 | Perms::ADMIN.0))?;
        let mut acl = node.acl.to_vec();
        if !caller.may(Perms::ADMIN, &acl) {
            for entry in acl.iter_mut().filter(|entry| entry.who.scheme == "digest") {
                if let Some((user, _)) = entry.who.id.split_once(':') {
                    entry.who.id = format!("{user}:x");
                }
            }
        }
        Ok((acl, node.stat()))
    }

    pub fn count_descendants(&self, caller: &Caller, path: &str) -> Result<usize, ZkError> {
        self.permitted(caller, path, Perms::READ)?;
        Ok(self.nodes.descendants(path).count())
    }

    /// The session's ephemeral nodes whose paths start with `prefix`.
    pub fn get_ephemerals(&self, session: SessionId, prefix: &str) -> Vec<&str> {
        let prefix = if matches!(prefix.trim(), "" | "/") { "" } else { prefix };
        let paths = self.sessions.get(&session).into_iter().flat_map(|found| &found.ephemerals);
        paths.map(String::as_str).filter(|path| path.starts_with(prefix)).collect()
    }
}

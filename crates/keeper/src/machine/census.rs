//! Sessions and watches, for the four-letter commands.

use std::collections::BTreeSet;

use zooka_types::SessionId;

use super::sessions::Session;
use super::{Machine, WatchKind};

impl Machine {
    pub(crate) fn sessions(&self) -> impl Iterator<Item = (&SessionId, &Session)> {
        self.sessions.iter()
    }

    /// Like ZooKeeper's lists, it leaves out the watches that are only on children.
    pub(crate) fn data_watches(&self) -> BTreeSet<(SessionId, &str)> {
        let kinds = [WatchKind::Data, WatchKind::Persistent, WatchKind::Recursive];
        kinds.into_iter().flat_map(|kind| self.watches.of_kind(kind)).collect()
    }
}

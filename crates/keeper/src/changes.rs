//! What logs and snapshots hold, in the same words for Apache ZooKeeper's files and the keeper's.

use std::time::Duration;

use zooka_types::{SessionId, Timestamp};

use crate::machine::{Acl, CreateMode, Stat, Zxid};

/// The changes of one zxid. Only a multi has other than one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Txn {
    pub zxid: Zxid,
    pub time: Timestamp,
    /// `None` for the server's own deletions of containers and TTL nodes.
    pub session: Option<SessionId>,
    pub changes: Vec<Change>,
}

/// A `version` is the one that the node has afterwards.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Change {
    OpenSession {
        timeout: Duration,
    },
    /// ZooKeeper lists the session's ephemeral nodes only from 3.6 on.
    CloseSession {
        ephemerals: Vec<String>,
    },
    Create {
        /// With its sequence number, if it has one.
        path: String,
        data: Option<Vec<u8>>,
        acl: Vec<Acl>,
        mode: CreateMode,
        /// How many children the parent has ever had, with this one. Only ZooKeeper logs it.
        parent_creates: Option<i32>,
    },
    Delete {
        path: String,
    },
    SetData {
        path: String,
        data: Option<Vec<u8>>,
        version: i32,
    },
    SetAcl {
        path: String,
        acl: Vec<Acl>,
        version: i32,
    },
    Check {
        path: String,
    },
    /// A write that changed nothing. `code` is ZooKeeper's; only the keeper logs the path.
    Refused {
        code: i32,
        path: Option<String>,
    },
}

/// Sessions come first, and each node after its parent.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SnapshotEntry {
    Session { id: SessionId, timeout: Duration },
    Node(SnapshotNode),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SnapshotNode {
    pub path: String,
    pub data: Option<Vec<u8>>,
    pub acl: Vec<Acl>,
    pub mode: CreateMode,
    /// As a client would see it.
    pub stat: Stat,
    /// How many children it has ever had, which is the next sequential child's number.
    pub creates: i32,
}

/// What could be read of a snapshot. It is whole only if there is no `damage`.
#[derive(Debug)]
pub struct Snapshot<E> {
    pub entries: Vec<SnapshotEntry>,
    pub damage: Option<E>,
}

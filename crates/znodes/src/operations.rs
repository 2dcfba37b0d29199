//! What can be asked of ZooKeeper, and what it answers. Paths lie below the chroot.

use std::time::Duration;

use zooka_types::{SessionId, Timestamp};

/// The most that the `Op::size`s of one multi may add up to. ZooKeeper answers a request above its
/// `jute.maxbuffer` (1 MiB) by closing the connection; the margin leaves room for a chroot.
pub const MAX_REQUEST_BYTES: usize = 1_000_000;

/// A watch fires once. Of the reads of a missing znode, only `Exists` leaves one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Request {
    Get {
        path: String,
        watch: bool,
    },
    Children {
        path: String,
        watch: bool,
    },
    Exists {
        path: String,
        watch: bool,
    },
    /// All of the operations or none, in one synced write.
    Multi(Vec<Op>),
    /// A round trip to the ensemble's leader: later reads see every write that came before it.
    Sync,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CreateMode {
    Persistent,
    Ephemeral,
    /// Persistent, with ten digits added to the name.
    Sequential,
}

/// A `version` of `None` matches any. A `data` of `None` is ZooKeeper's null.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Op {
    Create { path: String, data: Option<Vec<u8>>, mode: CreateMode },
    Set { path: String, data: Vec<u8>, version: Option<i32> },
    Delete { path: String, version: Option<i32> },
    Check { path: String, version: i32 },
}

impl Op {
    pub fn create(path: impl Into<String>, data: Vec<u8>) -> Op {
        Op::Create { path: path.into(), data: Some(data), mode: CreateMode::Persistent }
    }

    pub fn create_empty(path: impl Into<String>) -> Op {
        Op::Create { path: path.into(), data: None, mode: CreateMode::Persistent }
    }

    pub fn ephemeral(path: impl Into<String>, data: Vec<u8>) -> Op {
        Op::Create { path: path.into(), data: Some(data), mode: CreateMode::Ephemeral }
    }

    pub fn sequential(prefix: impl Into<String>, data: Vec<u8>) -> Op {
        Op::Create { path: prefix.into(), data: Some(data), mode: CreateMode::Sequential }
    }

    pub fn set(path: impl Into<String>, data: Vec<u8>, version: Option<i32>) -> Op {
        Op::Set { path: path.into(), data, version }
    }

    pub fn delete(path: impl Into<String>, version: Option<i32>) -> Op {
        Op::Delete { path: path.into(), version }
    }

    pub fn check(path: impl Into<String>, version: i32) -> Op {
        Op::Check { path: path.into(), version }
    }

    pub fn path(&self) -> &str {
        let (Op::Create { path, .. }
        | Op::Set { path, .. }
        | Op::Delete { path, .. }
        | Op::Check { path, .. }) = self;
        path
    }

    /// No less than the bytes it takes in a request.
    pub fn size(&self) -> usize {
        const FRAMING_AND_ACL: usize = 64;
        let data = match self {
            Op::Create { data: Some(data), .. } | Op::Set { data, .. } => data.len(),
            _ => 0,
        };
        FRAMING_AND_ACL + self.path().len() + data
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Stat {
    /// The write that created the znode.
    pub czxid: i64,
    /// The write that last set its data.
    pub mzxid: i64,
    pub ctime: Timestamp,
    pub mtime: Timestamp,
    pub version: i32,
    /// Counts the creations and deletions of its children.
    pub cversion: i32,
    /// The session that an ephemeral znode ends with.
    pub owner: Option<SessionId>,
    pub children: i32,
}

/// Null data reads as empty.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Node {
    pub data: Vec<u8>,
    pub stat: Stat,
}

pub type Outcome = Result<Reply, Failure>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reply {
    Data(Node),
    /// Names, in no order.
    Children(Vec<String>),
    Exists(Option<Stat>),
    Multi(Vec<OpResult>),
    Synced,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum OpResult {
    Created(String),
    Set(Stat),
    Deleted,
    Checked,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Failure {
    pub error: ZkError,
    /// Which operation of a multi failed; 0 if the request failed as a whole.
    pub op: usize,
}

impl From<ZkError> for Failure {
    fn from(error: ZkError) -> Failure {
        Failure { error, op: 0 }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum ZkError {
    #[error("the znode or its parent does not exist")]
    NoNode,
    #[error("the znode exists already")]
    NodeExists,
    #[error("someone else changed the znode meanwhile")]
    BadVersion,
    #[error("the znode has children")]
    NotEmpty,
    #[error("an ephemeral znode cannot have children")]
    NoChildrenForEphemerals,
    #[error("its ACL forbids this; grant this client access with ZooKeeper's setAcl")]
    NoAuth,
    /// A write that fails so may have been applied, or may be yet.
    #[error("there is no connection to ZooKeeper; check that it runs and has a quorum")]
    ConnectionLoss,
    #[error("the ZooKeeper session has ended")]
    SessionExpired,
    #[error("ZooKeeper takes at most {MAX_REQUEST_BYTES} bytes in one write; ask for less at once")]
    TooLarge,
    #[error("ZooKeeper takes no writes now; check that its disk has room")]
    ReadOnly,
    #[error("ZooKeeper answered with error code {0}; see its log")]
    Other(i32),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WatchEvent {
    pub path: String,
    pub change: Change,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    Created,
    Deleted,
    Data,
    Children,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SessionEvent {
    /// A new session, or the old one resumed with its watches. ZooKeeper chose the timeout.
    Connected { session: SessionId, timeout: Duration },
    /// The session may live on.
    Disconnected,
    /// The session is over, and its ephemeral znodes and watches with it.
    Expired,
}

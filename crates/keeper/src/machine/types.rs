use zooka_types::{SessionId, Timestamp};

use super::Acl;

/// The place of a write in the order of all writes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Zxid(pub i64);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stat {
    pub czxid: Zxid,
    pub mzxid: Zxid,
    pub ctime: Timestamp,
    pub mtime: Timestamp,
    pub version: i32,
    pub cversion: i32,
    pub aversion: i32,
    pub ephemeral_owner: Option<SessionId>,
    pub data_length: i32,
    pub num_children: i32,
    pub pzxid: Zxid,
}

/// A refusal, with ZooKeeper's code for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ZkError {
    /// An operation of a multi that came after the one that failed.
    NotTried = -2,
    ConnectionLoss = -4,
    Marshalling = -5,
    Unimplemented = -6,
    BadArguments = -8,
    NewConfigNoQuorum = -13,
    ReconfigInProgress = -14,
    NoNode = -101,
    NoAuth = -102,
    BadVersion = -103,
    NoChildrenForEphemerals = -108,
    NodeExists = -110,
    NotEmpty = -111,
    SessionExpired = -112,
    InvalidAcl = -114,
    AuthFailed = -115,
    /// A write to a server that can only serve reads.
    NotReadOnly = -119,
    NoWatcher = -121,
    ReconfigDisabled = -123,
    /// The server demands a login that the session has not made.
    LoginRequired = -124,
    QuotaExceeded = -125,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CreateMode {
    Persistent,
    Ephemeral,
    /// Swept away once its last child is gone.
    Container,
    /// Swept away once it has no children and its data has not changed for this long.
    Ttl {
        ms: i64,
    },
}

/// A write. A version of `None` matches any.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Op<'a> {
    Create {
        path: &'a str,
        data: Option<&'a [u8]>,
        acl: Vec<Acl>,
        mode: CreateMode,
        sequential: bool,
    },
    Delete {
        path: &'a str,
        version: Option<i32>,
    },
    SetData {
        path: &'a str,
        data: Option<&'a [u8]>,
        version: Option<i32>,
    },
    SetAcl {
        path: &'a str,
        acl: Vec<Acl>,
        version: Option<i32>,
    },
    Check {
        path: &'a str,
        version: Option<i32>,
    },
}

impl<'a> Op<'a> {
    /// Creates a node that is open to all, under exactly this name.
    pub fn create(path: &'a str, data: Option<&'a [u8]>, mode: CreateMode) -> Op<'a> {
        let acl = vec![Acl::anyone(super::Perms::ALL)];
        Op::Create { path, data, acl, mode, sequential: false }
    }

    pub fn path(&self) -> &'a str {
        match self {
            Op::Create { path, .. }
            | Op::Delete { path, .. }
            | Op::SetData { path, .. }
            | Op::SetAcl { path, .. }
            | Op::Check { path, .. } => path,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    Created {
        path: String,
        stat: Stat,
    },
    /// The data or the ACL was set.
    Changed(Stat),
    Deleted,
    Checked,
}

/// The operation at `index` failed, so the multi changed nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MultiError {
    pub index: usize,
    pub error: ZkError,
}

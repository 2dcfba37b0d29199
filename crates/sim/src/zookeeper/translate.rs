//! Between the values that state machines use and those of the keeper's tree. The product has
//! the ZooKeeper wire here.

use std::fmt;

use zooka_keeper::machine::{self as tree, Acl, Caller, EventKind, Machine, Perms};
use zooka_types::{SessionId, Timestamp};
use zooka_znodes::{
    Change, CreateMode, Failure, Node, Op, OpResult, Outcome, Reply, Request, Stat, ZkError,
};

pub fn serve(tree: &mut Machine, session: SessionId, request: &Request, now: Timestamp) -> Outcome {
    let caller = Caller::new(session);
    Ok(match request {
        Request::Get { path, watch } => {
            let (data, found) = tree.get_data(&caller, path, *watch).map_err(error)?;
            Reply::Data(Node { data: data.unwrap_or_default().to_vec(), stat: stat(found) })
        }
        Request::Children { path, watch } => {
            let (names, _) = tree.get_children(&caller, path, *watch).map_err(error)?;
            Reply::Children(names.into_iter().map(str::to_owned).collect())
        }
        Request::Exists { path, watch } => {
            Reply::Exists(tree.exists(&caller, path, *watch).ok().map(stat))
        }
        Request::Multi(ops) => {
            let ops: Vec<_> = ops.iter().map(op).collect();
            let outcomes = tree.multi(&caller, &ops, now);
            let outcomes =
                outcomes.map_err(|it| Failure { error: error(it.error), op: it.index })?;
            Reply::Multi(outcomes.into_iter().map(result).collect())
        }
        Request::Sync => Reply::Synced,
    })
}

pub fn change(kind: EventKind) -> Change {
    match kind {
        EventKind::Created => Change::Created,
        EventKind::Deleted => Change::Deleted,
        EventKind::DataChanged => Change::Data,
        EventKind::ChildrenChanged => Change::Children,
    }
}

fn op(op: &Op) -> tree::Op<'_> {
    match op {
        Op::Create { path, data, mode } => tree::Op::Create {
            path,
            data: data.as_deref(),
            acl: vec![Acl::anyone(Perms::ALL)],
            mode: match mode {
                CreateMode::Ephemeral => tree::CreateMode::Ephemeral,
                CreateMode::Persistent | CreateMode::Sequential => tree::CreateMode::Persistent,
            },
            sequential: *mode == CreateMode::Sequential,
        },
        Op::Set { path, data, version } => {
            tree::Op::SetData { path, data: Some(data), version: *version }
        }
        Op::Delete { path, version } => tree::Op::Delete { path, version: *version },
        Op::Check { path, version } => tree::Op::Check { path, version: Some(*version) },
    }
}

fn result(outcome: tree::Outcome) -> OpResult {
    match outcome {
        tree::Outcome::Created { path, .. } => OpResult::Created(path),
        tree::Outcome::Changed(changed) => OpResult::Set(stat(changed)),
        tree::Outcome::Deleted => OpResult::Deleted,
        tree::Outcome::Checked => OpResult::Checked,
    }
}

fn stat(stat: tree::Stat) -> Stat {
    Stat {
        czxid: stat.czxid.0,
        mzxid: stat.mzxid.0,
        ctime: stat.ctime,
        mtime: stat.mtime,
        version: stat.version,
        cversion: stat.cversion,
        owner: stat.ephemeral_owner,
        children: stat.num_children,
    }
}

fn error(error: tree::ZkError) -> ZkError {
    match error {
        tree::ZkError::NoNode => ZkError::NoNode,
        tree::ZkError::NodeExists => ZkError::NodeExists,
        tree::ZkError::BadVersion => ZkError::BadVersion,
        tree::ZkError::NotEmpty => ZkError::NotEmpty,
        tree::ZkError::SessionExpired => ZkError::SessionExpired,
        other => ZkError::Other(other as i32),
    }
}

/// A multi as the trace shows it.
pub struct Written<'a>(pub &'a [Op]);

impl fmt::Display for Written<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|op| {
            let (verb, data) = match op {
                Op::Create { data, .. } => ("create", data.as_deref().unwrap_or_default()),
                Op::Set { data, .. } => ("set", &data[..]),
                Op::Delete { .. } => ("delete", &[][..]),
                Op::Check { .. } => ("check", &[][..]),
            };
            write!(f, " {verb} {} {};", op.path(), String::from_utf8_lossy(data))
        })
    }
}

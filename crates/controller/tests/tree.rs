//! The keeper's tree, answering in the vocabulary of `zooka-znodes`.

use std::time::Duration;

use zooka_keeper::machine::{self, Caller, EventKind, Machine};
use zooka_types::{SessionId, Timestamp};
use zooka_znodes::{
    Change, CreateMode, Failure, Node, Op, OpResult, Outcome, Reply, Request, Stat, WatchEvent,
    ZkError, paths,
};

/// The session of an operator's tool.
const TOOL: SessionId = SessionId(1);

pub struct Tree {
    machine: Machine,
    sessions: i64,
}

impl Tree {
    pub fn new() -> Tree {
        let mut tree = Tree { machine: Machine::default(), sessions: 0 };
        assert_eq!(tree.open_session(), TOOL);
        paths::BASE.iter().for_each(|path| tree.write(vec![Op::create_empty(*path)]));
        tree
    }

    pub fn open_session(&mut self) -> SessionId {
        self.sessions += 1;
        self.machine.open_session(SessionId(self.sessions), Duration::from_secs(18), [0; 16]);
        SessionId(self.sessions)
    }

    pub fn close_session(&mut self, session: SessionId) {
        self.machine.close_session(session);
    }

    pub fn write(&mut self, ops: Vec<Op>) {
        self.call(TOOL, &Request::Multi(ops)).unwrap();
    }

    /// Creates or overwrites.
    pub fn put(&mut self, path: &str, data: Vec<u8>) -> Op {
        if self.get(path).is_some() { Op::set(path, data, None) } else { Op::create(path, data) }
    }

    pub fn get(&mut self, path: &str) -> Option<Node> {
        match self.call(TOOL, &Request::Get { path: path.into(), watch: false }) {
            Ok(Reply::Data(node)) => Some(node),
            _ => None,
        }
    }

    pub fn children(&mut self, path: &str) -> Vec<String> {
        match self.call(TOOL, &Request::Children { path: path.into(), watch: false }) {
            Ok(Reply::Children(names)) => names,
            _ => Vec::new(),
        }
    }

    pub fn remove_all(&mut self, path: &str) {
        self.children(path).iter().for_each(|name| self.remove_all(&paths::child(path, name)));
        self.write(vec![Op::delete(path, None)]);
    }

    pub fn take_watches(&mut self) -> Vec<(SessionId, WatchEvent)> {
        let convert = |event: machine::WatchEvent| {
            let change = match event.kind {
                EventKind::Created => Change::Created,
                EventKind::Deleted => Change::Deleted,
                EventKind::DataChanged => Change::Data,
                EventKind::ChildrenChanged => Change::Children,
            };
            (event.session, WatchEvent { path: event.path.to_string(), change })
        };
        self.machine.take_events().into_iter().map(convert).collect()
    }

    pub fn call(&mut self, session: SessionId, request: &Request) -> Outcome {
        let (machine, caller) = (&mut self.machine, &Caller::new(session));
        if !machine.has_session(session) {
            return Err(ZkError::SessionExpired.into());
        }
        Ok(match request {
            Request::Get { path, watch } => {
                let (data, found) = machine.get_data(caller, path, *watch).map_err(error)?;
                Reply::Data(Node { data: data.unwrap_or_default().to_vec(), stat: stat(found) })
            }
            Request::Children { path, watch } => {
                let (names, _) = machine.get_children(caller, path, *watch).map_err(error)?;
                Reply::Children(names.into_iter().map(String::from).collect())
            }
            Request::Exists { path, watch } => {
                Reply::Exists(machine.exists(caller, path, *watch).ok().map(stat))
            }
            Request::Multi(ops) => {
                let ops: Vec<_> = ops.iter().map(operation).collect();
                let done = machine.multi(caller, &ops, Timestamp(0));
                let done = done.map_err(|at| Failure { error: error(at.error), op: at.index })?;
                Reply::Multi(done.into_iter().map(result).collect())
            }
            Request::Sync => Reply::Synced,
        })
    }
}

fn operation(op: &Op) -> machine::Op<'_> {
    match op {
        Op::Create { path, data, mode: CreateMode::Ephemeral } => {
            machine::Op::create(path, data.as_deref(), machine::CreateMode::Ephemeral)
        }
        Op::Create { path, data, .. } => {
            machine::Op::create(path, data.as_deref(), machine::CreateMode::Persistent)
        }
        Op::Set { path, data, version } => {
            machine::Op::SetData { path, data: Some(data), version: *version }
        }
        Op::Delete { path, version } => machine::Op::Delete { path, version: *version },
        Op::Check { path, version } => machine::Op::Check { path, version: Some(*version) },
    }
}

fn result(outcome: machine::Outcome) -> OpResult {
    match outcome {
        machine::Outcome::Created { path, .. } => OpResult::Created(path),
        machine::Outcome::Changed(changed) => OpResult::Set(stat(changed)),
        machine::Outcome::Deleted => OpResult::Deleted,
        machine::Outcome::Checked => OpResult::Checked,
    }
}

fn stat(stat: machine::Stat) -> Stat {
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

fn error(error: machine::ZkError) -> ZkError {
    match error {
        machine::ZkError::NoNode => ZkError::NoNode,
        machine::ZkError::NodeExists => ZkError::NodeExists,
        machine::ZkError::BadVersion => ZkError::BadVersion,
        machine::ZkError::NotEmpty => ZkError::NotEmpty,
        other => ZkError::Other(other as i32),
    }
}

//! An ensemble as its clients see it: one tree that is never lost, and is at times out of reach.

use std::collections::BTreeMap;

use zooka_keeper::machine::{Machine, WatchKind};
use zooka_types::{BrokerId, LeaderAndIsr, SessionId, Time, TopicName, TopicPartition};
use zooka_znodes::{
    Controller, Node as Znode, Op, Outcome, Payload, Reply, Request, Topic, WatchEvent,
    decode_state, paths,
};

use super::translate::{Written, change, serve};
use super::{Down, Up, Watched};
use crate::Count;
use crate::env::{Env, ORIGIN};
use crate::message::{Message, Node};

/// That of the operator and the checks. It never ends.
const OUTSIDER: SessionId = SessionId(-1);

struct Link {
    connection: u64,
    session: SessionId,
}

pub struct Server {
    tree: Machine,
    links: BTreeMap<Node, Link>,
    down_until: Option<Time>,
}

impl Server {
    pub fn new(env: &mut Env) -> Server {
        let mut server =
            Server { tree: Machine::default(), links: BTreeMap::new(), down_until: None };
        server.tree.open_session(OUTSIDER, std::time::Duration::MAX, [0; 16]);
        server.write(paths::BASE.iter().map(|path| Op::create_empty(*path)).collect(), env);
        server
    }

    pub fn receive(&mut self, from: Node, connection: u64, message: Up, env: &mut Env) {
        let answer = |down, env: &mut Env| env.send(from, Message::FromZooKeeper(connection, down));
        if self.down_until.is_some() {
            return answer(Down::Closed, env);
        }
        if let Up::Connect { session, watches, seen } = message {
            if session.is_some_and(|session| !self.tree.has_session(session)) {
                return answer(Down::Expired, env);
            }
            let session = session.unwrap_or_else(|| {
                let session = SessionId(env.id().cast_signed());
                self.tree.open_session(session, env.plan.session_timeout, [0; 16]);
                session
            });
            note!(env, "{from} connects in session {session}");
            self.tree.touch(session, env.now);
            self.tree.drop_watches(session);
            self.links.insert(from, Link { connection, session });
            answer(Down::Connected(session), env);
            for (path, watched) in watches {
                let kind = match watched {
                    Watched::Children => WatchKind::Children,
                    Watched::Data | Watched::Missing => WatchKind::Data,
                };
                self.tree.restore_watch(session, &path, kind, watched != Watched::Missing, seen);
            }
            return self.notify(env);
        }
        let link = self.links.get(&from).filter(|link| link.connection == connection);
        let Some(&Link { session, .. }) = link else { return answer(Down::Closed, env) };
        self.tree.touch(session, env.now);
        match message {
            Up::Request(request) => {
                let outcome = self.serve(from, session, &request, env);
                answer(Down::Reply(outcome, self.tree.zxid()), env);
            }
            Up::Close => self.end_session(session, env),
            Up::Ping | Up::Connect { .. } => answer(Down::Pong, env),
        }
    }

    pub fn poll(&mut self, env: &mut Env) {
        if let Some(until) = self.down_until {
            if !env.is_due(until) {
                return;
            }
            note!(env, "is back, and gives every session its whole timeout");
            self.down_until = None;
            for session in self.tree.overdue_sessions(env.now + env.plan.session_timeout) {
                self.tree.touch(session, env.now);
            }
        }
        if self.tree.next_deadline().is_some_and(|deadline| env.is_due(deadline)) {
            for session in self.tree.overdue_sessions(env.now) {
                env.count(Count::Expiry);
                self.end_session(session, env);
            }
            self.tree.next_deadline().into_iter().for_each(|deadline| env.wake_at(deadline));
        }
    }

    pub fn go_down(&mut self, until: Time, env: &mut Env) {
        self.down_until = self.down_until.max(Some(until));
        while let Some(&node) = self.links.keys().next() {
            self.disconnect(node, env);
        }
    }

    pub fn disconnect(&mut self, node: Node, env: &mut Env) {
        if let Some(link) = self.links.remove(&node) {
            env.send(node, Message::FromZooKeeper(link.connection, Down::Closed));
        }
    }

    /// Ends a session before its time, as a clock that jumps would.
    pub fn expire(&mut self, node: Node, env: &mut Env) {
        if let Some(&Link { session, .. }) = self.links.get(&node) {
            env.count(Count::Expiry);
            self.end_session(session, env);
        }
    }

    fn end_session(&mut self, session: SessionId, env: &mut Env) {
        note!(env, "session {session} ends");
        if let Some((&node, _)) = self.links.iter().find(|(_, link)| link.session == session) {
            self.disconnect(node, env);
        }
        self.tree.close_session(session);
        self.notify(env);
    }

    fn serve(&mut self, by: Node, session: SessionId, request: &Request, env: &mut Env) -> Outcome {
        let outcome = serve(&mut self.tree, session, request, env.wall());
        if let Request::Multi(ops) = request {
            match &outcome {
                Ok(_) => note!(env, "{by} writes zxid {}:{}", self.tree.zxid().0, Written(ops)),
                Err(failure) => note!(env, "{by} is refused, {failure:?}:{}", Written(ops)),
            }
            for op in ops.iter().filter(|_| outcome.is_ok()) {
                match op {
                    Op::Create { path, .. } if path == paths::CONTROLLER => {
                        env.count(Count::ControllerElection);
                    }
                    Op::Delete { path, .. } if path.starts_with(paths::BROKER_IDS) => {
                        env.count(Count::Eviction);
                    }
                    Op::Set { path, .. } => {
                        env.is_reassigned |= path.rsplit_once('/').unzip().0 == Some(paths::TOPICS);
                    }
                    _ => {}
                }
            }
            self.notify(env);
        }
        outcome
    }

    fn notify(&mut self, env: &mut Env) {
        for event in self.tree.take_events() {
            let link = self.links.iter().find(|(_, link)| link.session == event.session);
            if let Some((node, link)) = link {
                let event = WatchEvent { path: event.path.to_string(), change: change(event.kind) };
                env.send(*node, Message::FromZooKeeper(link.connection, Down::Watch(event)));
            }
        }
    }

    /// Writes as a tool would. Returns whether that worked.
    pub fn write(&mut self, ops: Vec<Op>, env: &mut Env) -> bool {
        let by = std::mem::replace(&mut env.here, Node::ZooKeeper);
        let is_written = self.down_until.is_none()
            && self.serve(by, OUTSIDER, &Request::Multi(ops), env).is_ok();
        env.here = by;
        is_written
    }

    pub fn get(&mut self, path: impl Into<String>) -> Option<Znode> {
        let request = Request::Get { path: path.into(), watch: false };
        match serve(&mut self.tree, OUTSIDER, &request, ORIGIN) {
            Ok(Reply::Data(node)) => Some(node),
            _ => None,
        }
    }

    pub fn controller(&mut self) -> Option<BrokerId> {
        Some(Controller::parse(&self.get(paths::CONTROLLER)?.data).ok()?.broker)
    }

    pub fn topic(&mut self, name: &TopicName) -> Option<Topic> {
        Topic::parse(&self.get(paths::topic(name))?.data).ok()
    }

    pub fn state(&mut self, partition: &TopicPartition) -> Option<LeaderAndIsr> {
        let path = paths::state(partition);
        decode_state(&path, &self.get(&path)?).ok()
    }
}

//! What `zooka-zk` does for a broker: one session that is resumed until ZooKeeper says that it has
//! expired, with replies in order and watches that outlive a connection.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use zooka_keeper::machine::Zxid;
use zooka_types::{SessionId, Time};
use zooka_znodes::{Change, Outcome, Reply, Request, SessionEvent, WatchEvent, ZkError};

use super::{Down, Up, Watched};
use crate::env::Env;
use crate::message::{Message, Node};

const RECONNECT_PAUSE: Duration = Duration::from_millis(300);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subscriber {
    Membership,
    Controller,
}

pub enum Notice {
    Reply(u64, Outcome),
    Watch(WatchEvent),
    Session(SessionEvent),
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Resting,
    Connecting(u64),
    Connected(u64),
}

/// A path, and whether it is its children that are watched.
type Watch = (String, bool);

pub struct Client {
    phase: Phase,
    /// When the rest ends, or the silence of the server has lasted too long.
    deadline: Time,
    next_ping: Time,
    session: Option<SessionId>,
    seen: Zxid,
    /// Each with the watch that it asks for.
    sent: VecDeque<(Subscriber, u64, Option<Watch>)>,
    /// Each with the time at which it gives up on a connection.
    unsent: VecDeque<(Subscriber, u64, Request, Time)>,
    watches: BTreeMap<(String, Watched), BTreeSet<Subscriber>>,
    pub notices: VecDeque<(Subscriber, Notice)>,
}

impl Client {
    pub fn new(connect_at: Time) -> Client {
        Client {
            phase: Phase::Resting,
            deadline: connect_at,
            next_ping: connect_at,
            session: None,
            seen: Zxid(0),
            sent: VecDeque::new(),
            unsent: VecDeque::new(),
            watches: BTreeMap::new(),
            notices: VecDeque::new(),
        }
    }

    pub fn submit(
        &mut self,
        by: Subscriber,
        session: SessionId,
        tag: u64,
        request: Request,
        env: &mut Env,
    ) {
        if self.session != Some(session) {
            return self.fail(by, tag, ZkError::SessionExpired);
        }
        if !matches!(self.phase, Phase::Connected(_)) {
            return self.unsent.push_back((by, tag, request, env.after(env.plan.session_timeout)));
        }
        let watch = match &request {
            Request::Get { path, watch: true } | Request::Exists { path, watch: true } => {
                Some((path.clone(), false))
            }
            Request::Children { path, watch: true } => Some((path.clone(), true)),
            _ => None,
        };
        self.sent.push_back((by, tag, watch));
        self.send(Up::Request(request), env);
    }

    pub fn close(&mut self, env: &mut Env) {
        self.send(Up::Close, env);
    }

    pub fn receive(&mut self, connection: u64, message: Down, env: &mut Env) {
        if ![Phase::Connecting(connection), Phase::Connected(connection)].contains(&self.phase) {
            return;
        }
        self.deadline = env.now + env.plan.session_timeout * 2 / 3;
        match message {
            Down::Connected(session) => {
                (self.phase, self.session) = (Phase::Connected(connection), Some(session));
                self.announce(SessionEvent::Connected {
                    session,
                    timeout: env.plan.session_timeout,
                });
                for (by, tag, request, _) in std::mem::take(&mut self.unsent) {
                    self.submit(by, session, tag, request, env);
                }
            }
            Down::Expired => {
                note!(env, "learns that its session has expired");
                (self.phase, self.deadline, self.session) = (Phase::Resting, env.now, None);
                self.watches.clear();
                for (by, tag, ..) in std::mem::take(&mut self.unsent) {
                    self.fail(by, tag, ZkError::SessionExpired);
                }
                self.announce(SessionEvent::Expired);
            }
            Down::Reply(outcome, zxid) => {
                self.seen = zxid;
                let (by, tag, watch) = self.sent.pop_front().expect("each reply has its request");
                if let (Some((path, of_children)), Ok(reply)) = (watch, &outcome) {
                    let watched = match reply {
                        _ if of_children => Watched::Children,
                        Reply::Exists(None) => Watched::Missing,
                        _ => Watched::Data,
                    };
                    self.watches.entry((path, watched)).or_default().insert(by);
                }
                self.notices.push_back((by, Notice::Reply(tag, outcome)));
            }
            Down::Watch(event) => self.fire(&event),
            Down::Pong => {}
            Down::Closed => self.disconnect(env),
        }
    }

    pub fn poll(&mut self, env: &mut Env) {
        while let Some(&(by, tag, _, limit)) = self.unsent.front()
            && env.is_due(limit)
        {
            self.unsent.pop_front();
            self.fail(by, tag, ZkError::ConnectionLoss);
        }
        if env.is_due(self.deadline) {
            if self.phase != Phase::Resting {
                return self.disconnect(env);
            }
            self.phase = Phase::Connecting(env.id());
            self.deadline = env.after(env.plan.session_timeout / 2);
            let watches = self.watches.keys().cloned().collect();
            self.send(Up::Connect { session: self.session, watches, seen: self.seen }, env);
        }
        if matches!(self.phase, Phase::Connected(_)) && env.is_due(self.next_ping) {
            self.send(Up::Ping, env);
        }
    }

    fn send(&mut self, message: Up, env: &mut Env) {
        if let Phase::Connecting(connection) | Phase::Connected(connection) = self.phase {
            self.next_ping = env.after(env.plan.session_timeout / 3);
            env.send(Node::ZooKeeper, Message::ToZooKeeper(connection, message));
        }
    }

    fn disconnect(&mut self, env: &mut Env) {
        if matches!(self.phase, Phase::Connected(_)) {
            note!(env, "has lost its connection to ZooKeeper");
            for (by, tag, _) in std::mem::take(&mut self.sent) {
                self.fail(by, tag, ZkError::ConnectionLoss);
            }
            self.announce(SessionEvent::Disconnected);
        }
        (self.phase, self.deadline) = (Phase::Resting, env.within(RECONNECT_PAUSE));
    }

    fn fire(&mut self, event: &WatchEvent) {
        let kinds: &[Watched] = match event.change {
            Change::Created | Change::Data => &[Watched::Data, Watched::Missing],
            Change::Children => &[Watched::Children],
            Change::Deleted => &[Watched::Data, Watched::Missing, Watched::Children],
        };
        let fired =
            kinds.iter().filter_map(|kind| self.watches.remove(&(event.path.clone(), *kind)));
        for subscriber in fired.flatten().collect::<BTreeSet<_>>() {
            self.notices.push_back((subscriber, Notice::Watch(event.clone())));
        }
    }

    fn fail(&mut self, by: Subscriber, tag: u64, error: ZkError) {
        self.notices.push_back((by, Notice::Reply(tag, Err(error.into()))));
    }

    fn announce(&mut self, event: SessionEvent) {
        let all = [Subscriber::Membership, Subscriber::Controller];
        self.notices.extend(all.map(|subscriber| (subscriber, Notice::Session(event))));
    }
}

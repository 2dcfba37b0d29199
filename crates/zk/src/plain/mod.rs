//! One session with all of ZooKeeper's requests, error codes and `Stat` fields, for a shell.
//!
//! It has no task of its own: its owner awaits `idle` between requests, to keep it alive.

mod requests;

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use zooka_znodes::{Change, WatchEvent};

pub use requests::{Acl, Lifetime, Reconfig, Stat, WatchKind};

use crate::codec::{self, NOTIFICATION_XID, Reader};
use crate::link::{Link, is_refusal, silence};
use crate::{Error, Options};

const AUTH: i32 = 100;
const AUTH_XID: i32 = -4;
const PING_XID: i32 = -2;
const CLOSE_SESSION: i32 = -11;
const SET_WATCHES: i32 = 101;
const SET_ALL_WATCHES: i32 = 105;
const PAUSE: Duration = Duration::from_millis(100);

/// One of ZooKeeper's error codes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Code(pub i32);

impl Code {
    pub const CONNECTION_LOSS: Code = Code(-4);
    pub const MARSHALLING: Code = Code(-5);
    pub const NO_NODE: Code = Code(-101);
    pub const NODE_EXISTS: Code = Code(-110);
    pub const SESSION_EXPIRED: Code = Code(-112);
    pub const AUTH_FAILED: Code = Code(-115);
}

impl From<io::Error> for Code {
    /// The server's answer cannot be read.
    fn from(_: io::Error) -> Code {
        Code::MARSHALLING
    }
}

pub type Answer<T> = Result<T, Code>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    Connected,
    Disconnected,
    Expired,
    AuthFailed,
    Closed,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Notice {
    Became(State),
    /// The zxid is -1 before ZooKeeper 3.9.
    Watch(WatchEvent, i64),
    WatchRemoved(String, WatchKind),
}

/// A request's code and body.
type Call = (i32, Vec<u8>);

/// In the order in which a server is told of them again.
#[derive(Clone, Copy)]
enum Held {
    Data,
    Missing,
    Children,
    Persistent,
    Recursive,
}

pub struct Session {
    options: Options,
    chroot: String,
    link: Option<Link>,
    session: Option<codec::Session>,
    state: State,
    last_zxid: i64,
    turn: usize,
    next_ping: Instant,
    awaits_pong: bool,
    credentials: Vec<Call>,
    watches: [BTreeSet<String>; 5],
    notices: VecDeque<Notice>,
}

impl Session {
    pub async fn open(options: Options) -> Result<Session, Error> {
        let mut session = Session {
            chroot: options.chroot.clone().unwrap_or_default(),
            options,
            link: None,
            session: None,
            state: State::Disconnected,
            last_zxid: 0,
            turn: 0,
            next_ping: Instant::now(),
            awaits_pong: false,
            credentials: Vec::new(),
            watches: Default::default(),
            notices: VecDeque::new(),
        };
        if let Err(cause) = session.connect().await {
            if is_refusal(&cause) {
                return Err(Error::Login(cause.to_string()));
            }
            let Options { hosts, connect_timeout: waited, .. } = session.options;
            let hosts = hosts.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
            return Err(Error::Unreachable { hosts, waited, cause: cause.to_string() });
        }
        Ok(session)
    }

    pub fn state(&self) -> State {
        self.state
    }

    pub fn is_over(&self) -> bool {
        !matches!(self.state, State::Connected | State::Disconnected)
    }

    pub fn take_notice(&mut self) -> Option<Notice> {
        self.notices.pop_front()
    }

    /// Keeps the session alive until there is a notice to take. It may be cancelled.
    pub async fn idle(&mut self) {
        while self.notices.is_empty() {
            if self.is_over() {
                return std::future::pending().await;
            }
            let ping_every = self.timeout() / 3;
            let Some(link) = &mut self.link else {
                let _ = self.connect().await;
                continue;
            };
            let outcome = match timeout_at(self.next_ping, link.next_frame()).await {
                Ok(frame) => frame.and_then(|frame| self.receive(frame)).map(drop),
                Err(_) if self.awaits_pong => Err(silence()),
                Err(_) => {
                    codec::put_ping(&mut link.outgoing);
                    (self.next_ping, self.awaits_pong) = (Instant::now() + ping_every, true);
                    Ok(())
                }
            };
            if outcome.is_err() {
                self.enter(State::Disconnected);
            }
        }
    }

    pub async fn close(&mut self) {
        if self.link.is_some() {
            // If the server does not answer, the session ends by its timeout.
            let _ = self.round(vec![(CLOSE_SESSION, Vec::new())]).await;
        }
        self.enter(State::Closed);
    }

    fn timeout(&self) -> Duration {
        self.session.as_ref().map_or(self.options.session_timeout, |session| session.timeout)
    }

    fn enter(&mut self, state: State) {
        if state != State::Connected {
            self.link = None;
        }
        if std::mem::replace(&mut self.state, state) != state {
            self.notices.push_back(Notice::Became(state));
        }
    }

    /// Opens or resumes the session, on whichever server answers in time.
    async fn connect(&mut self) -> io::Result<()> {
        let (deadline, mut cause) = (Instant::now() + self.options.connect_timeout, silence());
        while Instant::now() < deadline {
            let hosts = &self.options.hosts;
            let Some(host) = hosts.get(self.turn % hosts.len().max(1)) else { break };
            self.turn += 1;
            let open = Link::open(host, self.session.as_ref(), self.last_zxid, &self.options);
            // A silent server leaves time for the others.
            match timeout(self.options.connect_timeout / hosts.len() as u32, open).await {
                Ok(Ok(Some((link, session)))) => {
                    self.resume(link, session);
                    return Ok(());
                }
                Ok(Ok(None)) if self.session.is_some() => {
                    self.enter(State::Expired);
                    break;
                }
                Ok(Err(error)) if is_refusal(&error) => {
                    self.enter(State::AuthFailed);
                    return Err(error);
                }
                Ok(Err(error)) => cause = error,
                Ok(Ok(None)) | Err(_) => {}
            }
            sleep(PAUSE).await;
        }
        Err(cause)
    }

    /// Tells a new connection of our credentials and watches. Its answers are passed over.
    fn resume(&mut self, mut link: Link, session: codec::Session) {
        let mut calls = self.credentials.clone();
        let is_empty = |lists: &[BTreeSet<String>]| lists.iter().all(BTreeSet::is_empty);
        if !is_empty(&self.watches) {
            let (code, lists) = match self.watches.split_at(Held::Persistent as usize) {
                (once, lasting) if is_empty(lasting) => (SET_WATCHES, once),
                _ => (SET_ALL_WATCHES, &self.watches[..]),
            };
            let mut body = self.last_zxid.to_be_bytes().to_vec();
            for paths in lists {
                body.put_i32(paths.len() as i32);
                paths.iter().for_each(|path| codec::put_path(&mut body, &self.chroot, path));
            }
            calls.push((code, body));
        }
        for (code, body) in calls {
            codec::call(&mut link.outgoing, AUTH_XID, code, |out| out.put_slice(&body));
        }
        (self.link, self.session) = (Some(link), Some(session));
        (self.next_ping, self.awaits_pong) = (Instant::now(), false);
        self.enter(State::Connected);
    }

    /// Sends all the calls before it awaits any.
    async fn exchange(&mut self, calls: Vec<Call>) -> Answer<Vec<Answer<BytesMut>>> {
        if self.link.is_none() && !self.is_over() {
            let _ = self.connect().await;
        }
        let outcome = self.round(calls).await;
        if outcome.is_err() && !self.is_over() {
            self.enter(State::Disconnected);
        }
        outcome.map_err(|_| match self.state {
            State::Expired => Code::SESSION_EXPIRED,
            State::AuthFailed => Code::AUTH_FAILED,
            _ => Code::CONNECTION_LOSS,
        })
    }

    async fn round(&mut self, calls: Vec<Call>) -> io::Result<Vec<Answer<BytesMut>>> {
        let link = self.link.as_mut().ok_or_else(silence)?;
        for (xid, (code, body)) in (1..).zip(&calls) {
            codec::call(&mut link.outgoing, xid, *code, |out| out.put_slice(body));
        }
        let (mut answers, limit) = (Vec::with_capacity(calls.len()), self.timeout() / 3);
        while answers.len() < calls.len() {
            let link = self.link.as_mut().ok_or_else(silence)?;
            let frame = timeout(limit, link.next_frame()).await.map_err(|_| silence())??;
            answers.extend(self.receive(frame)?);
        }
        Ok(answers)
    }

    /// Gives the answer to a call, if the frame is one.
    fn receive(&mut self, mut frame: BytesMut) -> io::Result<Option<Answer<BytesMut>>> {
        let mut input = Reader(&frame);
        let (xid, zxid, code) = (input.i32()?, input.i64()?, Code(input.i32()?));
        self.awaits_pong = false;
        match xid {
            _ if code == Code::AUTH_FAILED => self.enter(State::AuthFailed),
            NOTIFICATION_XID => {
                if let Some(event) = input.notification(&self.chroot)? {
                    let spent: &[Held] = match event.change {
                        Change::Created | Change::Data => &[Held::Data, Held::Missing],
                        Change::Children => &[Held::Children],
                        Change::Deleted => &[Held::Data, Held::Missing, Held::Children],
                    };
                    self.forget(&event.path, spent);
                    self.notices.push_back(Notice::Watch(event, zxid));
                }
            }
            PING_XID | AUTH_XID => {}
            _ => {
                self.last_zxid = self.last_zxid.max(zxid);
                frame.advance(16);
                return Ok(Some(if code.0 == 0 { Ok(frame) } else { Err(code) }));
            }
        }
        Ok(None)
    }

    fn hold(&mut self, path: &str, watch: Held) {
        self.watches[watch as usize].insert(path.to_owned());
    }

    fn forget(&mut self, path: &str, watches: &[Held]) {
        watches.iter().for_each(|watch| _ = self.watches[*watch as usize].remove(path));
    }
}

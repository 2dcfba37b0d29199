//! The task that owns the connection, resumes the session and replaces it after expiry.

use std::collections::VecDeque;
use std::io;
use std::pin::pin;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{debug, info, warn};
use zooka_types::SessionId;
use zooka_znodes::{MAX_REQUEST_BYTES, Op, Outcome, Request, SessionEvent, ZkError};

use crate::Error;
use crate::codec::{self, Reader, Session};
use crate::handle::{Event, Options, Subscriber};
use crate::link::{Link, is_refusal, silence};
use crate::watches::Watches;

/// Enough to hide any round trip, and within what ZooKeeper takes before it throttles.
const MAX_IN_FLIGHT: usize = 512;
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
const CLOSE_LIMIT: Duration = Duration::from_secs(2);

pub enum Command {
    Call(Call),
    Subscribe(Subscriber),
    /// The sender is dropped once the session is closed.
    Close(oneshot::Sender<()>),
}

pub struct Call {
    pub request: Request,
    /// The paths start at the server's root, not at the chroot.
    pub absolute: bool,
    pub caller: Caller,
    pub since: Instant,
}

pub enum Caller {
    Awaiting(oneshot::Sender<Outcome>),
    Subscribed { subscriber: Subscriber, session: SessionId, tag: u64 },
}

impl Call {
    /// A caller that has gone no longer needs its answer.
    pub fn answer(self, outcome: Outcome) {
        match self.caller {
            Caller::Awaiting(reply) => drop(reply.send(outcome)),
            Caller::Subscribed { subscriber, tag, .. } => {
                drop(subscriber.send(Event::Reply(tag, outcome)));
            }
        }
    }

    pub fn fail(self, error: ZkError) {
        self.answer(Err(error.into()));
    }
}

/// Takes turns among the servers, and pauses after each round.
struct Dialer {
    options: Options,
    turn: usize,
    failures: usize,
}

impl Dialer {
    async fn dial(
        &mut self,
        old: Option<Session>,
        last_zxid: i64,
    ) -> io::Result<Option<(Link, Session)>> {
        let hosts = &self.options.hosts;
        if self.failures > 0 && self.failures.is_multiple_of(hosts.len()) {
            let rounds = (self.failures / hosts.len()).min(8);
            sleep(LONGEST_PAUSE.min(FIRST_PAUSE * (1 << rounds) / 2)).await;
        }
        self.turn = (self.turn + 1) % hosts.len();
        self.failures += 1;
        let host = &hosts[self.turn];
        let opened = Link::open(host, old.as_ref(), last_zxid, &self.options).await;
        opened.inspect_err(|error| {
            if is_refusal(error) && old.is_some() && self.failures <= hosts.len() {
                warn!("the login to ZooKeeper at {host} failed: {error}");
            }
            debug!("no session with ZooKeeper at {host}: {error}");
        })
    }

    fn hosts(&self) -> String {
        self.options.hosts.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
    }
}

pub struct Client {
    commands: mpsc::UnboundedReceiver<Command>,
    chroot: String,
    protects_nodes: bool,
    patience: Duration,
    /// `None` between an expiry and the next session.
    session: Option<Session>,
    state: SessionEvent,
    last_zxid: i64,
    last_xid: i32,
    waiting: VecDeque<Call>,
    in_flight: VecDeque<(i32, Call)>,
    watches: Watches,
    subscribers: Vec<Subscriber>,
    closing: bool,
    closer: Option<oneshot::Sender<()>>,
}

impl Client {
    pub async fn start(options: Options) -> Result<mpsc::UnboundedSender<Command>, Error> {
        let (chroot, patience) = (options.chroot.clone(), options.connect_timeout);
        let mut dialer = Dialer { options, turn: rand::random::<u16>().into(), failures: 0 };
        let mut cause = silence().to_string();
        let first = async {
            while !dialer.options.hosts.is_empty() {
                match dialer.dial(None, 0).await {
                    Ok(Some(opened)) => return Some(Ok(opened)),
                    Err(error) if is_refusal(&error) => return Some(Err(error.to_string())),
                    Ok(None) => cause = "the server grants no session".to_owned(),
                    Err(error) => cause = error.to_string(),
                }
                if dialer.failures == dialer.options.hosts.len() {
                    info!("waiting up to {patience:?} for ZooKeeper at {}", dialer.hosts());
                }
            }
            None
        };
        let Ok(Some(opened)) = timeout(patience, first).await else {
            return Err(Error::Unreachable { hosts: dialer.hosts(), waited: patience, cause });
        };
        let (link, session) = opened.map_err(Error::Login)?;
        let (sender, commands) = mpsc::unbounded_channel();
        let client = Client {
            commands,
            chroot: chroot.unwrap_or_default(),
            protects_nodes: dialer.options.security.protects_nodes,
            patience,
            session: None,
            state: SessionEvent::Disconnected,
            last_zxid: 0,
            last_xid: 0,
            waiting: VecDeque::new(),
            in_flight: VecDeque::new(),
            watches: Watches::default(),
            subscribers: Vec::new(),
            closing: false,
            closer: None,
        };
        tokio::spawn(client.run(dialer, link, session));
        Ok(sender)
    }

    async fn run(mut self, mut dialer: Dialer, mut link: Link, mut session: Session) {
        loop {
            let (id, timeout) = (session.id, session.timeout);
            self.session = Some(session);
            self.announce(SessionEvent::Connected { session: id, timeout });
            let since = Instant::now();
            let Err(error) = self.serve(link, id, timeout).await else { break };
            warn!("lost the connection to ZooKeeper ({error}); trying again");
            self.in_flight.drain(..).for_each(|(_, call)| call.fail(ZkError::ConnectionLoss));
            self.announce(SessionEvent::Disconnected);
            // A server that accepts us only to drop us is not called back in a tight loop.
            if since.elapsed() > LONGEST_PAUSE {
                dialer.failures = 0;
            }
            let Some(opened) = self.reconnect(&mut dialer).await else { break };
            (link, session) = opened;
            info!("connected to ZooKeeper again, in session {}", session.id);
        }
        self.commands.close();
        while let Ok(command) = self.commands.try_recv() {
            self.take(Some(command));
        }
        self.end_session();
    }

    /// Returns `Ok` once the session is closed on request.
    async fn serve(&mut self, mut link: Link, id: SessionId, limit: Duration) -> io::Result<()> {
        self.watches.put_all(&mut link.outgoing, &self.chroot, self.last_zxid);
        // Giving up at half the timeout leaves the other half to find another server.
        let (ping_every, silence_limit) = (limit / 6, limit / 2);
        let mut heard = Instant::now();
        let mut next_ping = pin!(sleep(ping_every));
        while !self.closing {
            self.send_waiting(&mut link, id);
            tokio::select! {
                biased;
                command = self.commands.recv() => self.take(command),
                frame = link.next_frame() => {
                    heard = Instant::now();
                    self.receive(&frame?)?;
                }
                () = &mut next_ping => {
                    if heard.elapsed() >= silence_limit {
                        return Err(silence());
                    }
                    codec::put_ping(&mut link.outgoing);
                    next_ping.as_mut().reset(Instant::now() + ping_every);
                }
            }
        }
        let xid = self.next_xid();
        codec::put_close(&mut link.outgoing, xid);
        let closed = async {
            while let Ok(frame) = link.next_frame().await
                && !frame.starts_with(&xid.to_be_bytes())
                && self.receive(&frame).is_ok()
            {}
        };
        // If the server does not answer, the session ends by its timeout.
        let _ = timeout(CLOSE_LIMIT, closed).await;
        Ok(())
    }

    /// Returns `None` if asked to close first.
    async fn reconnect(&mut self, dialer: &mut Dialer) -> Option<(Link, Session)> {
        loop {
            let mut attempt = pin!(dialer.dial(self.session.clone(), self.last_zxid));
            let outcome = loop {
                if self.closing {
                    return None;
                }
                let due = self.waiting.front().map(|call| call.since + self.patience);
                tokio::select! {
                    outcome = &mut attempt => break outcome,
                    command = self.commands.recv() => self.take(command),
                    () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                        if let Some(call) = self.waiting.pop_front() {
                            call.fail(ZkError::ConnectionLoss);
                        }
                    }
                }
            };
            match outcome {
                Ok(Some(opened)) => return Some(opened),
                Ok(None) if self.session.is_some() => {
                    warn!("the ZooKeeper session has expired; opening a new one");
                    self.end_session();
                }
                Ok(None) | Err(_) => {}
            }
        }
    }

    fn take(&mut self, command: Option<Command>) {
        match command {
            Some(Command::Call(call)) => self.waiting.push_back(call),
            Some(Command::Subscribe(subscriber)) => {
                self.subscribers.retain(|old| !old.is_closed());
                let _ = subscriber.send(Event::Session(self.state));
                self.subscribers.push(subscriber);
            }
            Some(Command::Close(closer)) => (self.closing, self.closer) = (true, Some(closer)),
            None => self.closing = true,
        }
    }

    fn announce(&mut self, state: SessionEvent) {
        self.state = state;
        self.subscribers.retain(|subscriber| subscriber.send(Event::Session(state)).is_ok());
    }

    fn end_session(&mut self) {
        let calls = self.in_flight.drain(..).map(|(_, call)| call).chain(self.waiting.drain(..));
        calls.for_each(|call| call.fail(ZkError::SessionExpired));
        (self.session, self.last_zxid, self.watches) = (None, 0, Watches::default());
        self.announce(SessionEvent::Expired);
    }

    fn next_xid(&mut self) -> i32 {
        // Negative ones are reserved.
        self.last_xid = self.last_xid.checked_add(1).unwrap_or(1);
        self.last_xid
    }

    fn chroot_of(&self, call: &Call) -> &str {
        if call.absolute { "" } else { &self.chroot }
    }

    fn send_waiting(&mut self, link: &mut Link, current: SessionId) {
        while self.in_flight.len() < MAX_IN_FLIGHT
            && let Some(call) = self.waiting.front()
        {
            let refusal = self.refusal(call, current);
            // A refusal waits its turn too, so that answers keep the order of the requests.
            if refusal.is_some() && !self.in_flight.is_empty() {
                return;
            }
            let Some(call) = self.waiting.pop_front() else { return };
            if let Some(error) = refusal {
                call.fail(error);
            } else {
                let xid = self.next_xid();
                let spelled_out = if call.absolute { self.chroot.as_str() } else { "" };
                let (chroot, protects) =
                    (self.chroot_of(&call), self.protects_nodes.then_some(spelled_out));
                codec::put_request(&mut link.outgoing, chroot, protects, xid, &call.request);
                self.in_flight.push_back((xid, call));
            }
        }
    }

    fn refusal(&self, call: &Call, current: SessionId) -> Option<ZkError> {
        /// ZooKeeper's default `jute.maxbuffer`, less a request's own framing.
        const SERVER_LIMIT: usize = 0xf_ffff - 32;
        if matches!(call.caller, Caller::Subscribed { session, .. } if session != current) {
            return Some(ZkError::SessionExpired);
        }
        let (bytes, paths) = match &call.request {
            Request::Multi(ops) => (ops.iter().map(Op::size).sum(), ops.len()),
            Request::Get { path, .. }
            | Request::Children { path, .. }
            | Request::Exists { path, .. } => (path.len(), 1),
            Request::Sync => (0, 1),
        };
        let too_large =
            bytes > MAX_REQUEST_BYTES || bytes + paths * self.chroot.len() > SERVER_LIMIT;
        too_large.then_some(ZkError::TooLarge)
    }

    fn receive(&mut self, frame: &[u8]) -> io::Result<()> {
        let mut reader = Reader(frame);
        let header = reader.header()?;
        // Whether the session is really over shows when we try to resume it.
        if let Some(error @ (ZkError::SessionExpired | ZkError::ConnectionLoss)) = header.error {
            return Err(io::Error::other(error));
        }
        if header.xid == codec::NOTIFICATION_XID
            && let Some(event) = Reader(reader.0).notification(&self.chroot)?
        {
            self.watches.fire(&event);
        }
        if header.xid < 0 {
            return Ok(());
        }
        let oldest = self.in_flight.front().filter(|(xid, _)| *xid == header.xid);
        let (_, call) = oldest.ok_or_else(codec::not_zookeeper)?;
        let outcome = reader.outcome(self.chroot_of(call), &header, &call.request)?;
        self.last_zxid = self.last_zxid.max(header.zxid);
        if let Some((_, call)) = self.in_flight.pop_front() {
            if let Caller::Subscribed { subscriber, .. } = &call.caller {
                self.watches.note(&call.request, &outcome, subscriber);
            }
            call.answer(outcome);
        }
        Ok(())
    }
}

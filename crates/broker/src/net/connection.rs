//! One client's requests, taken in order and answered in order.
//!
//! Produce requests overlap: each is appended as it is read, and only its answer waits. Any other
//! request runs alone, as in Kafka, so that it sees what came before it.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep, timeout};
use zooka_access::budget::{FREE_BYTES, Share};
use zooka_access::quota::{Meter, Quota};
use zooka_config::keys;
use zooka_types::Time;
use zooka_wire::messages::ApiVersionsRequest;
use zooka_wire::{Request, RequestHeader};

use super::inbox::Inbox;
use super::login::{self, Session};
use super::outbox::Outbox;
use super::pipe::Pipe;
use super::{Hangup, Peer};
use crate::handlers::fetch::Sessions;
use crate::handlers::produce::{Producer, WaitingProduce};
use crate::handlers::{self, Answer, Route};
use crate::limits::Seat;
use crate::{Broker, quotas};

pub(super) const LENGTH_BYTES: usize = 4;

/// Past this many unanswered Produce requests, or this much memory for them, the socket is not read.
const MAX_WAITING: usize = 1024;
const MAX_WAITING_BYTES: usize = 4 << 20;

pub(super) struct Connection {
    pub broker: Arc<Broker>,
    pub peer: Arc<Peer>,
    pub pipe: Pipe,
    /// Set while the connection has a login that runs out.
    pub session: Option<Session>,
    pub producer: Producer,
    pub waiting: VecDeque<WaitingProduce>,
    pub sessions: Sessions,
    /// The handler that is running. It is kept here, since it must outlast an eviction.
    pub answer: Option<Answer>,
    /// The account that the present request's time goes to.
    pub time_quota: Option<Quota>,
    /// How long the connection is not read after the present request.
    pub throttle_ms: i32,
    max_request_bytes: usize,
}

enum Next {
    Request(RequestHeader, &'static Route, usize),
    /// A frame of this size, if that is known yet, has not all come.
    Partial(usize),
}

pub(super) async fn serve(broker: Arc<Broker>, stream: TcpStream, mut peer: Peer, seat: Seat) {
    if let Some(penalty) = seat.penalty {
        tracing::debug!("{} is over its connection_creation_rate", peer.address);
        return sleep(penalty).await;
    }
    let security = broker.logins.listener(&peer.listener);
    // Boxed, here and below, so that a connection does not carry their room for all its life.
    let socket = match Box::pin(login::open(&security, stream, &mut peer)).await {
        Ok(socket) => socket,
        Err(reason) => return log_end(&peer, &reason),
    };
    let needs_login = !security.offers.is_empty();
    drop(security);
    let config = broker.config();
    let share = Share::new(broker.limits.budget(&peer.listener));
    let eviction = share.eviction();
    let mut connection = Connection {
        pipe: Pipe {
            socket,
            inbox: Inbox::default(),
            outbox: Outbox::default(),
            share,
            waiting_bytes: 0,
            max_idle: config.get(keys::CONNECTIONS_MAX_IDLE_MS).unwrap_or(Duration::MAX),
        },
        max_request_bytes: config.get(keys::SOCKET_REQUEST_MAX_BYTES).unsigned_abs() as usize,
        broker,
        peer: Arc::new(peer),
        session: None,
        producer: Producer::default(),
        waiting: VecDeque::new(),
        sessions: Sessions::default(),
        answer: None,
        time_quota: None,
        throttle_ms: 0,
    };
    drop(config);
    connection.broker.metrics.connections_opened.add(1);
    let is_evicted = tokio::select! {
        biased;
        () = connection.live(needs_login) => false,
        () = eviction => true,
    };
    connection.broker.metrics.connections_closed.add(1);
    if !is_evicted {
        return;
    }
    log_end(&connection.peer, &Hangup::Evicted);
    let answer = connection.answer.take();
    drop(connection);
    if let Some(answer) = answer {
        let _ = answer.await;
    }
}

fn log_end(Peer { address, principal, .. }: &Peer, reason: &Hangup) {
    if reason.is_ordinary() {
        tracing::debug!(
            "the connection of {:?} from {address} ended: {reason}",
            principal.as_str()
        );
    } else {
        tracing::warn!("closing the connection from {address}: {reason}");
    }
}

impl Connection {
    async fn live(&mut self, needs_login: bool) {
        let Err(reason) = self.run(needs_login).await;
        log_end(&self.peer, &reason);
        if !reason.is_ordinary() {
            // The requests before the bad one were carried out, and are owed their answers.
            self.answer_waiting().await;
            let _ = timeout(login::DEADLINE, self.pipe.flush()).await;
        }
    }

    async fn run(&mut self, needs_login: bool) -> Result<Infallible, Hangup> {
        if needs_login {
            Box::pin(self.log_in()).await?;
        }
        let mut idle = pin!(sleep(self.pipe.max_idle));
        // The time by which the frame under way must be whole, however it trickles.
        let (mut due, mut has_turn) = (None, false);
        loop {
            match self.next()? {
                Next::Request(header, route, frame_bytes) => {
                    (due, has_turn) = (None, false);
                    // A request that holds memory frees it by being served.
                    if self.pipe.share.budget().is_behind() && !self.pipe.share.is_holding() {
                        self.pipe.flush().await?;
                        self.pipe.park();
                        Box::pin(self.pipe.share.budget().catch_up()).await;
                    }
                    if let Some(session) = self.session
                        && session.is_renewed_by(header)?
                    {
                        self.answer_waiting().await;
                        Box::pin(self.log_in()).await?;
                        continue;
                    }
                    self.serve(header, route, frame_bytes).await?;
                }
                Next::Partial(frame_bytes) => {
                    self.pipe.flush().await?;
                    let come = self.pipe.inbox.unread().len();
                    if frame_bytes > FREE_BYTES
                        && !std::mem::replace(&mut has_turn, true)
                        && come <= FREE_BYTES
                        && self.pipe.share.budget().is_tight()
                    {
                        Box::pin(self.await_turn()).await?;
                    }
                    let idle_at = due.unwrap_or_else(|| Time::now() + self.pipe.max_idle);
                    due = (come > 0).then_some(idle_at);
                    self.wait(frame_bytes, idle.as_mut(), idle_at).await?;
                }
            }
        }
    }

    /// Handles one request, and holds the next back for as long as limits and quotas ask.
    async fn serve(
        &mut self,
        header: RequestHeader,
        route: &'static Route,
        frame_bytes: usize,
    ) -> Result<(), Hangup> {
        self.pipe.share.hold(0);
        (self.time_quota, self.throttle_ms) = (None, 0);
        let is_timed = self.broker.quotas.is_metered(Meter::RequestTime);
        let (handled, spent) = {
            let work = pin!(self.handle(header, route, frame_bytes));
            if is_timed { quotas::timed(work).await } else { (work.await, 0.0) }
        };
        quotas::charge(&self.broker.quotas, self.time_quota, || spent);
        handled?;
        self.pipe.share.hold(0);
        if self.throttle_ms > 0 {
            return Box::pin(self.mute()).await;
        }
        if self.waiting.len() >= MAX_WAITING || self.pipe.waiting_bytes > MAX_WAITING_BYTES {
            self.answer_waiting().await;
        }
        if self.pipe.outbox.is_full() {
            self.pipe.flush().await?;
        }
        Ok(())
    }

    async fn await_turn(&mut self) -> Result<(), Hangup> {
        self.answer_waiting().await;
        self.pipe.flush().await?;
        self.pipe.park();
        self.pipe.share.budget().take_turn().await;
        Ok(())
    }

    /// Judges a frame by its first bytes, so that a bad one is refused before the rest is read.
    fn next(&self) -> Result<Next, Hangup> {
        let Some((length, frame)) = self.pipe.inbox.unread().split_first_chunk() else {
            return Ok(Next::Partial(0));
        };
        let claimed = i32::from_be_bytes(*length);
        let within = |limit| {
            let length = usize::try_from(claimed).ok();
            let length = length.filter(|length| (RequestHeader::BYTES..=limit).contains(length));
            length.ok_or(Hangup::BadLength { claimed, limit })
        };
        let length = within(self.max_request_bytes)?;
        if frame.len() < RequestHeader::BYTES {
            return Ok(Next::Partial(0));
        }
        let header @ RequestHeader { key, version, .. } = RequestHeader::decode(frame)?;
        let route = handlers::route(key)
            .filter(|route| route.api.has_version(version) || route.api == ApiVersionsRequest::API)
            .ok_or(Hangup::NotOffered { key, version })?;
        within(route.max_bytes(&self.broker, &self.peer))?;
        Ok(if frame.len() < length {
            Next::Partial(LENGTH_BYTES + length)
        } else {
            Next::Request(header, route, LENGTH_BYTES + length)
        })
    }

    /// Sends what is owed, and reads nothing until a client is back within its quota. It cannot
    /// see its client leave meanwhile, so it waits no longer than an idle connection does.
    async fn mute(&mut self) -> Result<(), Hangup> {
        let owed = Duration::from_millis(self.throttle_ms.unsigned_abs().into());
        let over = sleep(owed.min(self.pipe.max_idle));
        self.answer_waiting().await;
        self.pipe.flush().await?;
        self.pipe.park();
        over.await;
        Ok(())
    }

    /// Waits for more bytes, or for the oldest Produce to be settled.
    async fn wait(
        &mut self,
        frame_bytes: usize,
        mut idle: Pin<&mut Sleep>,
        idle_at: Time,
    ) -> Result<(), Hangup> {
        loop {
            let is_owed = !self.waiting.is_empty();
            let oldest = async {
                match self.waiting.front_mut() {
                    Some(produce) => produce.settled().await,
                    None => pending().await,
                }
            };
            tokio::select! {
                biased;
                () = oldest => break,
                read = poll_fn(|cx| self.pipe.poll_read(cx, frame_bytes)) => return read,
                // Moved only when it fires: setting a timer for every request is costly.
                () = &mut idle, if !is_owed => {
                    if Time::now() >= idle_at {
                        return Err(Hangup::Idle);
                    }
                    idle.as_mut().reset(idle_at.instant().into());
                }
            }
        }
        while let Some(produce) = self.waiting.pop_front_if(WaitingProduce::is_settled) {
            self.answer_settled(produce);
        }
        Ok(())
    }

    pub(super) async fn answer_waiting(&mut self) {
        while let Some(mut produce) = self.waiting.pop_front() {
            self.pipe.flush_beside(pin!(produce.settled())).await;
            self.answer_settled(produce);
        }
    }

    fn answer_settled(&mut self, produce: WaitingProduce) {
        self.pipe.waiting_bytes -= produce.held_bytes();
        produce.answer(&self.broker, &self.peer, self.pipe.outbox.bytes());
    }
}

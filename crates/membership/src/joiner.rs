//! The broker's own registration, and the lease that rests on it.

use std::time::Duration;

use zooka_types::{BrokerEpoch, BrokerId, SessionId, Time};
use zooka_znodes::{
    Change, CreateMode, Doubt, DoubtReason, LastSession, Marker, Node, Op, OpResult, Outcome,
    Payload, Registration, Reply, Request, SessionEvent, ZkError, paths,
};

use crate::eviction::{Resident, controller_reads};
use crate::outbox::{Found, Outbox, Survey, doubled, get};
use crate::{Answer, Effect, Event, Refusal, Settings, Status};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// How often the holder of our id is looked at again. A watch reports its going at once.
const HOLDER_PAUSE: Duration = Duration::from_millis(250);
/// ZooKeeper ends sessions only on its ticks, 2 or 3 s apart and at least two to a timeout.
const LONGEST_TICK: Duration = Duration::from_secs(3);
const EVICTIONS_FORGOTTEN_AFTER: Duration = Duration::from_secs(2 * 3600);

enum Phase {
    /// There is no session, or no wish to register.
    Idle,
    Resting {
        until: Time,
    },
    Surveying {
        survey: Survey,
        sent: Time,
    },
    /// Asking whether the process that last used our directories still runs.
    Probing {
        tag: u64,
        holder: Resident,
        found: Found,
    },
    Remembering {
        tag: u64,
        ops: Vec<Op>,
    },
    Writing {
        tag: u64,
        sent: Time,
    },
    Registered {
        epoch: BrokerEpoch,
        next_beat: Time,
    },
    /// Registered, and renewing the lease.
    Beating {
        epoch: BrokerEpoch,
        survey: Survey,
        sent: Time,
    },
}

pub struct Joiner {
    settings: Settings,
    phase: Phase,
    status: Status,
    session_timeout: Duration,
    lease: Time,
    /// Sessions of these directories whose process is gone, or that this process has lost.
    dead: Vec<SessionId>,
    remembered: Option<SessionId>,
    /// The sessions in which this process has tried to register.
    own_sessions: Vec<SessionId>,
    /// The session of our latest registration, and when that was made.
    last_registered: Option<(SessionId, Time)>,
    evictions: u32,
    failures: u32,
    /// Since when, with ZooKeeper in reach, someone else has held our id.
    held_since: Option<Time>,
    stopped: bool,
}

impl Joiner {
    pub fn new(settings: Settings) -> Joiner {
        let heritage = &settings.heritage;
        Joiner {
            dead: if heritage.same_boot { heritage.sessions.clone() } else { Vec::new() },
            settings,
            phase: Phase::Idle,
            status: Status::Joining,
            session_timeout: Duration::ZERO,
            lease: Time(0),
            remembered: None,
            own_sessions: Vec::new(),
            last_registered: None,
            evictions: 0,
            failures: 0,
            held_since: None,
            stopped: false,
        }
    }

    pub fn is_member(&self) -> bool {
        !self.stopped && matches!(self.phase, Phase::Registered { .. } | Phase::Beating { .. })
    }

    pub fn deadline(&self) -> Option<Time> {
        let next = match self.phase {
            Phase::Resting { until } | Phase::Registered { next_beat: until, .. } => Some(until),
            _ => None,
        };
        let lapse = matches!(self.status, Status::Registered { .. }).then_some(self.lease);
        next.into_iter().chain(lapse).min()
    }

    pub fn step(&mut self, event: &Event, now: Time, out: &mut Outbox) {
        match event {
            Event::Leave => self.stopped = true,
            Event::Session(SessionEvent::Connected { timeout, .. }) => {
                // An ensemble that has restarted gives the holder's session a fresh timeout.
                (self.session_timeout, self.held_since) = (*timeout, None);
                self.hurry(now);
            }
            Event::Session(SessionEvent::Expired) => {
                if let Phase::Probing { tag, .. } = self.phase {
                    out.push(Effect::HangUp(tag));
                }
                self.dead.extend(self.remembered.take());
                self.lose(Phase::Idle, out);
            }
            Event::Watch(watch) if watch.path == paths::broker(self.id()) => {
                if watch.change == Change::Deleted && self.is_member() {
                    self.evicted(now, out);
                } else {
                    self.hurry(now);
                }
            }
            _ => {}
        }
        if let Some(session) = out.session {
            self.advance(event, session, now, out);
            self.begin_what_is_due(session, now, out);
        }
        if now >= self.lease && matches!(self.status, Status::Registered { .. }) {
            out.push(Effect::Report(
                "ZooKeeper has not confirmed this broker's session in time; until it does, only \
                 writes with acks=all that reach every in-sync replica are acknowledged"
                    .to_owned(),
            ));
            self.set_status(Status::Lapsed, out);
        }
    }

    fn id(&self) -> BrokerId {
        self.settings.broker.id
    }

    fn hurry(&mut self, now: Time) {
        match &mut self.phase {
            Phase::Idle => self.phase = Phase::Resting { until: now },
            Phase::Resting { until } | Phase::Registered { next_beat: until, .. } => *until = now,
            _ => {}
        }
    }

    fn set_status(&mut self, status: Status, out: &mut Outbox) {
        if self.status != status {
            self.status = status.clone();
            out.push(Effect::Status(status));
        }
    }

    fn lose(&mut self, next: Phase, out: &mut Outbox) {
        self.phase = next;
        if matches!(self.status, Status::Registered { .. }) {
            self.lease = Time(0);
            out.push(Effect::Lease(self.lease));
            self.set_status(Status::Lapsed, out);
        }
    }

    fn evicted(&mut self, now: Time, out: &mut Outbox) {
        if self.last_registered.is_some_and(|(_, at)| now - at > EVICTIONS_FORGOTTEN_AFTER) {
            self.evictions = 0;
        }
        let pause = doubled(FIRST_PAUSE * 2, self.evictions, LONGEST_PAUSE);
        self.lose(Phase::Resting { until: now + pause }, out);
        if !self.stopped {
            let path = paths::broker(self.id());
            out.push(Effect::Report(format!(
                "{path} was deleted while this broker runs; registering again in {pause:?}"
            )));
        }
    }

    fn refuse(&mut self, refusal: Refusal, out: &mut Outbox) {
        (self.stopped, self.phase) = (true, Phase::Idle);
        self.set_status(Status::Fatal(refusal), out);
    }

    fn failed(&mut self, error: ZkError, now: Time, out: &mut Outbox) {
        if matches!(error, ZkError::NoAuth | ZkError::TooLarge) {
            return self.refuse(Refusal::Forbidden { id: self.id(), error }, out);
        }
        let pause = doubled(FIRST_PAUSE, self.failures, LONGEST_PAUSE);
        if pause == LONGEST_PAUSE {
            out.push(Effect::Report(format!("cannot register in ZooKeeper yet: {error}")));
        }
        self.failures = self.failures.saturating_add(1);
        self.phase = Phase::Resting { until: now + pause };
    }

    fn begin_what_is_due(&mut self, session: SessionId, now: Time, out: &mut Outbox) {
        let id = self.id();
        // A server cut off from its ensemble answers plain reads, but not a sync.
        let own = || vec![Request::Sync, Request::Get { path: paths::broker(id), watch: true }];
        match self.phase {
            Phase::Resting { .. } if self.stopped => self.phase = Phase::Idle,
            Phase::Resting { until } if until <= now => {
                let mut reads = own();
                reads.extend(controller_reads());
                let sessions = self.settings.heritage.sessions.iter().chain(self.lately_dead());
                reads.extend(sessions.chain([&session]).map(|each| get(paths::marker(id, *each))));
                reads.extend([paths::doubt(id), paths::last_session(id)].map(get));
                reads.push(get(paths::TOPICS));
                self.phase = Phase::Surveying { survey: out.survey(session, reads), sent: now };
            }
            Phase::Registered { epoch, next_beat } if next_beat <= now => {
                self.phase =
                    Phase::Beating { epoch, survey: out.survey(session, own()), sent: now };
            }
            _ => {}
        }
    }

    fn lately_dead(&self) -> &[SessionId] {
        &self.dead[self.dead.len().saturating_sub(3)..]
    }

    /// Takes the answer that the phase waits for, if this is it.
    fn advance(&mut self, event: &Event, session: SessionId, now: Time, out: &mut Outbox) {
        let path = paths::broker(self.id());
        match (&mut self.phase, event) {
            (&mut Phase::Surveying { ref mut survey, sent }, _) => match survey.take(event) {
                Some(Ok(found)) => self.judge(found, session, sent, now, out),
                Some(Err(error)) => self.failed(error, now, out),
                None => {}
            },
            (Phase::Probing { tag, holder, found }, Event::Probed(answered, answer))
                if tag == answered =>
            {
                out.push(Effect::HangUp(*tag));
                let (holder, found) = (holder.clone(), std::mem::take(found));
                self.probed(holder, *answer, &found, session, now, out);
            }
            (Phase::Remembering { tag, ops }, Event::Remembered(done)) if tag == done => {
                self.remembered = Some(session);
                self.own_sessions.push(session);
                let tag = out.request(session, Request::Multi(std::mem::take(ops)));
                self.phase = Phase::Writing { tag, sent: now };
            }
            (&mut Phase::Writing { tag, sent }, Event::Reply(answered, outcome))
                if tag == *answered =>
            {
                match written_epoch(outcome) {
                    Ok(epoch) => self.registered(epoch, session, sent, now, out),
                    // If the write went through after all, the next survey shows it.
                    Err(error) => self.failed(error, now, out),
                }
            }
            (&mut Phase::Beating { epoch, ref mut survey, sent }, _) => match survey.take(event) {
                Some(Ok(found)) if found.get(&path).is_some_and(|n| n.stat.czxid == epoch.0) => {
                    self.renew(epoch, session, sent, now, out);
                    let next_beat = sent + self.session_timeout / 6;
                    self.phase = Phase::Registered { epoch, next_beat };
                }
                Some(Ok(_)) => self.evicted(now, out),
                Some(Err(_)) => {
                    self.phase = Phase::Registered { epoch, next_beat: now + FIRST_PAUSE };
                }
                None => {}
            },
            _ => {}
        }
    }

    fn judge(&mut self, found: Found, session: SessionId, sent: Time, now: Time, out: &mut Outbox) {
        let Some(node) = found.get(&paths::broker(self.id())) else {
            return self.register(Vec::new(), &found, session, now, out);
        };
        if node.stat.owner == Some(session) {
            return self.registered(BrokerEpoch(node.stat.czxid), session, sent, now, out);
        }
        let find = |owner| Resident::find(&found, self.id(), owner, &self.settings.listener);
        let holder = node.stat.owner.and_then(find);
        let address = holder.as_ref().and_then(|holder| holder.address.clone());
        match (holder, address) {
            (Some(holder), _) if self.dead.contains(&holder.session) => {
                self.register(holder.eviction(&found), &found, session, now, out);
            }
            (Some(holder), Some(address)) => {
                self.phase = Phase::Probing { tag: out.probe(address), holder, found };
            }
            _ => self.await_holder(&found, now, out),
        }
    }

    fn probed(
        &mut self,
        holder: Resident,
        answer: Answer,
        found: &Found,
        session: SessionId,
        now: Time,
        out: &mut Outbox,
    ) {
        if answer.rules_out(holder.marker.process) {
            self.dead.push(holder.session);
            self.register(holder.eviction(found), found, session, now, out);
        } else if let (Answer::Process(_), Some(address)) = (answer, holder.address) {
            self.refuse(Refusal::CopiedDirectory { id: holder.id, address }, out);
        } else {
            self.await_holder(found, now, out);
        }
    }

    fn await_holder(&mut self, found: &Found, now: Time, out: &mut Outbox) {
        let id = self.id();
        let holder = found.get(&paths::broker(id)).map(describe).unwrap_or_default();
        let grace = self.session_timeout + LONGEST_TICK.min(self.session_timeout / 2);
        let since = *self.held_since.get_or_insert_with(|| {
            out.push(Effect::Report(format!(
                "broker id {id} is registered already ({holder}); waiting up to {grace:?} in case \
                 that broker is dead"
            )));
            now
        });
        if now - since > grace {
            self.refuse(Refusal::DuplicateId { id, holder }, out);
        } else {
            self.phase = Phase::Resting { until: now + HOLDER_PAUSE };
        }
    }

    /// Adds our registration to `ops`, so that an eviction and the return share one write.
    fn register(
        &mut self,
        mut ops: Vec<Op>,
        found: &Found,
        session: SessionId,
        now: Time,
        out: &mut Outbox,
    ) {
        if self.settings.doubt.is_none() && self.is_stale_copy(found) {
            out.push(Effect::Report(format!(
                "a log directory of broker {} predates its latest registration, so it is an older \
                 copy; its replicas leave the ISR until they have caught up",
                self.id()
            )));
            self.settings.doubt = Some(DoubtReason::StaleCopy);
        }
        let Settings { broker, process, doubt, origin, .. } = &self.settings;
        let upsert = |path: String, data| match found.contains_key(&path) {
            true => Op::set(path, data, None),
            false => Op::create(path, data),
        };
        ops.push(upsert(paths::last_session(broker.id), LastSession(session).encode()));
        // In a cluster without topics there is nothing that a broker could have lost.
        let has_topics = found.get(paths::TOPICS).is_some_and(|node| node.stat.children > 0);
        if let Some(reason) = doubt.filter(|_| has_topics) {
            ops.push(upsert(paths::doubt(broker.id), Doubt { reason }.encode()));
        }
        let marker_path = paths::marker(broker.id, session);
        if found.contains_key(&marker_path) {
            ops.push(Op::delete(&marker_path, None));
        }
        let marker = Marker { process: *process, evictions: self.evictions_in(session) };
        ops.push(Op::ephemeral(marker_path, marker.encode()));
        let registration = Registration {
            endpoints: broker.endpoints.clone(),
            rack: broker.rack.clone(),
            timestamp: *origin + (now - Time(0)),
        };
        // Only a set returns the new znode's stat, which holds the epoch.
        let path = paths::broker(broker.id);
        ops.push(Op::Create { path: path.clone(), data: None, mode: CreateMode::Ephemeral });
        ops.push(Op::set(path, registration.encode(), Some(0)));

        self.phase = if self.stopped {
            Phase::Idle
        } else if self.remembered == Some(session) {
            Phase::Writing { tag: out.request(session, Request::Multi(ops)), sent: now }
        } else {
            let (tag, sessions) = (out.tag(), [self.lately_dead(), &[session]].concat());
            out.push(Effect::Remember { tag, sessions });
            Phase::Remembering { tag, ops }
        };
    }

    /// Whether another process has registered under this broker id since these directories were
    /// last used. Their clean shutdown files then prove nothing (KIP-966).
    fn is_stale_copy(&self, found: &Found) -> bool {
        let is_known = |LastSession(session)| {
            self.settings.heritage.has_seen_session(session) || self.own_sessions.contains(&session)
        };
        let znode = found.get(&paths::last_session(self.id()));
        znode.is_some_and(|znode| !LastSession::parse(&znode.data).is_ok_and(is_known))
    }

    /// To register twice in one session is to have been evicted alive.
    fn evictions_in(&self, session: SessionId) -> u32 {
        let again = self.last_registered.is_some_and(|(last, _)| last == session);
        self.evictions.saturating_add(again.into())
    }

    fn registered(
        &mut self,
        epoch: BrokerEpoch,
        session: SessionId,
        sent: Time,
        now: Time,
        out: &mut Outbox,
    ) {
        self.evictions = self.evictions_in(session);
        (self.last_registered, self.held_since, self.failures) = (Some((session, sent)), None, 0);
        if self.settings.doubt.take().is_some() {
            out.push(Effect::ForgetDoubt);
        }
        self.renew(epoch, session, sent, now, out);
        // The first beat is due at once, since it sets the watch.
        self.phase = Phase::Registered { epoch, next_beat: sent };
    }

    /// ZooKeeper counts the timeout from no sooner than `sent`. The third that we leave unused
    /// covers clocks that drift, and a follower's delay in telling its leader of us.
    fn renew(
        &mut self,
        epoch: BrokerEpoch,
        session: SessionId,
        sent: Time,
        now: Time,
        out: &mut Outbox,
    ) {
        self.lease = sent + self.session_timeout * 2 / 3;
        out.push(Effect::Lease(self.lease));
        // An answer that sat out an outage renews nothing, but the next beat is due already.
        if now < self.lease {
            self.set_status(Status::Registered { epoch, session }, out);
        }
    }
}

fn written_epoch(outcome: &Outcome) -> Result<BrokerEpoch, ZkError> {
    match outcome {
        Ok(Reply::Multi(results)) if let Some(OpResult::Set(stat)) = results.last() => {
            Ok(BrokerEpoch(stat.czxid))
        }
        Ok(_) => Err(ZkError::ConnectionLoss),
        Err(failure) => Err(failure.error),
    }
}

fn describe(registration: &Node) -> String {
    let endpoints = Registration::parse(&registration.data).map(|parsed| parsed.endpoints);
    match endpoints.as_deref() {
        Ok([first, ..]) => format!("at {}", first.address),
        _ => "at an unknown address".to_owned(),
    }
}

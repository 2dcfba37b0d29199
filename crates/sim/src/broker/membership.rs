//! Stands for `membership/`: carries out the effects of `Member`.

use zooka_membership::{
    Answer, Effect, Event, Heritage, LogsFound, Member, Memory, Place, Settings, Status,
};
use zooka_types::{
    BrokerEpoch, BrokerId, BrokerInfo, Endpoint, HostPort, ListenerName, SecurityProtocol, Time,
    Uuid,
};

use super::{Process, Purpose};
use crate::Count;
use crate::env::{Env, ORIGIN};
use crate::message::{Call, Caller, Request, Response};
use crate::zookeeper::{Notice, Subscriber};

pub fn listener() -> ListenerName {
    ListenerName::new("PLAINTEXT")
}

/// The file that holds a `Memory`. It is written whole or not at all.
#[derive(Default)]
pub struct Sector {
    written: Memory,
    synced: Memory,
}

impl Sector {
    pub fn open(&mut self, place: &Place) -> Heritage {
        let heritage = Heritage::of(&[(self.written.clone(), place.clone())]);
        self.write(!heritage.same_boot, |memory| memory.doubt = true);
        heritage
    }

    pub fn crash(&mut self, env: &mut Env) {
        if env.dice.percent(50) {
            self.written = self.synced.clone();
        }
        self.synced = self.written.clone();
    }

    fn write(&mut self, sync: bool, edit: impl FnOnce(&mut Memory)) {
        edit(&mut self.written);
        if sync {
            self.synced = self.written.clone();
        }
    }
}

pub struct Membership {
    member: Member,
    process: Uuid,
    pub sector: Sector,
    place: Place,
    lease: Time,
    /// That of the latest registration, even if it has lapsed.
    pub epoch: Option<BrokerEpoch>,
    pub status: Status,
    pub is_refused: bool,
    /// Peers whose probes hold a connection open.
    pub watchers: Vec<Caller>,
}

impl Membership {
    pub fn new(
        id: BrokerId,
        mut sector: Sector,
        place: Place,
        heritage: Heritage,
        found: LogsFound,
        env: &mut Env,
    ) -> Membership {
        let (doubt, process) = (heritage.doubt(found), env.dice.uuid());
        sector.write(found.has_lost_records, |memory| memory.doubt = doubt.is_some());
        if doubt.is_some() && env.now > Time(0) {
            env.count(Count::Doubt);
        }
        // The port says which broker is meant.
        let address = HostPort { host: "sim".to_owned(), port: id.0 as u16 };
        let endpoint =
            Endpoint { listener: listener(), protocol: SecurityProtocol::Plaintext, address };
        let broker = BrokerInfo { id, endpoints: vec![endpoint], rack: None };
        let settings =
            Settings { broker, listener: listener(), process, heritage, doubt, origin: ORIGIN };
        Membership {
            member: Member::new(settings),
            process,
            sector,
            place,
            lease: Time(0),
            epoch: None,
            status: Status::Joining,
            is_refused: false,
            watchers: Vec::new(),
        }
    }

    pub fn lease_holds(&self, now: Time) -> bool {
        now < self.lease
    }

    pub fn sign(&mut self, caller: Caller, env: &mut Env) {
        self.watchers.push(caller);
        env.reply(caller, Response::Process(self.process));
    }
}

impl Process {
    pub(super) fn tell_member(&mut self, notice: Notice, env: &mut Env) {
        let event = match notice {
            Notice::Reply(tag, outcome) => Event::Reply(tag, outcome),
            Notice::Watch(watch) => Event::Watch(watch),
            Notice::Session(session) => Event::Session(session),
        };
        self.step_member(event, env);
    }

    /// Returns whether a tick was due.
    pub(super) fn poll_member(&mut self, env: &mut Env) -> bool {
        let is_due = self.membership.member.deadline().is_some_and(|at| env.is_due(at));
        if is_due {
            self.step_member(Event::Tick, env);
        }
        is_due
    }

    pub(super) fn probed(
        &mut self,
        call: Call,
        tag: u64,
        is_open: bool,
        response: &Response,
        env: &mut Env,
    ) {
        if matches!(response, Response::Process(_)) {
            self.calls.0.insert(call, (Purpose::Probe { tag, is_open: true }, Time(u64::MAX)));
        }
        let event = match (is_open, response) {
            (true, Response::Process(_)) => return,
            (true, _) => Event::Closed(tag),
            (false, Response::Process(process)) => Event::Probed(tag, Answer::Process(*process)),
            (false, Response::Refused) => Event::Probed(tag, Answer::Refused),
            (false, _) => Event::Probed(tag, Answer::Silent),
        };
        self.step_member(event, env);
    }

    fn step_member(&mut self, event: Event, env: &mut Env) {
        let mut remembered = None;
        for effect in self.membership.member.step(event, env.now) {
            let membership = &mut self.membership;
            match effect {
                Effect::Zk { session, tag, request } => {
                    self.zk.submit(Subscriber::Membership, session, tag, request, env);
                }
                Effect::Remember { tag, sessions } => {
                    let place = membership.place.clone();
                    membership.sector.write(true, |memory| memory.claim(place, &sessions, 1));
                    remembered = Some(tag);
                }
                Effect::ForgetDoubt => membership.sector.write(false, |memory| memory.doubt = false),
                Effect::Probe { tag, address } => {
                    let purpose = Purpose::Probe { tag, is_open: false };
                    self.calls.start(BrokerId(address.port.into()), Request::Probe, purpose, env);
                }
                Effect::HangUp(ended) => self.calls.0.retain(|_, (purpose, _)| {
                    !matches!(purpose, Purpose::Probe { tag, .. } if *tag == ended)
                }),
                Effect::Lease(until) => membership.lease = until,
                Effect::Status(status) => {
                    note!(env, "is {status:?}");
                    match status {
                        Status::Registered { epoch, .. } => membership.epoch = Some(epoch),
                        Status::Lapsed => env.count(Count::Lapse),
                        Status::Fatal(_) => membership.is_refused = true,
                        Status::Joining => {}
                    }
                    membership.status = status;
                }
                Effect::Report(line) => note!(env, "logs: {line}"),
            }
        }
        if let Some(tag) = remembered {
            self.step_member(Event::Remembered(tag), env);
        }
    }
}

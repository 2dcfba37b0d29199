//! Watching other zooka brokers, and evicting those whose process is plainly gone.
//!
//! Each broker holds a connection to the next two by id, in a ring, so a dead controller is noticed
//! like any other. The controller holds one to every broker, which covers neighbours that die together.

use std::collections::BTreeMap;
use std::time::Duration;

use zooka_types::{BrokerId, HostPort, ListenerName, SessionId, Time};
use zooka_znodes::{Request, paths};

use crate::eviction::{Resident, controller_reads};
use crate::outbox::{Found, Outbox, Survey, doubled, get};
use crate::{Answer, Effect, Event};

const NEIGHBOURS: usize = 2;
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const LISTING_PAUSE: Duration = Duration::from_millis(100);
/// A refusal that comes later than this after the close is not taken as part of the same event.
const EVIDENCE_LIFETIME: Duration = Duration::from_secs(10);
/// A broker that came back alive from an eviction is left to its session timeout for this long,
/// and for twice as long after each further one.
const FIRST_TRUCE: Duration = Duration::from_secs(60);
const LONGEST_TRUCE: Duration = Duration::from_secs(3600);

type PeerId = (BrokerId, SessionId);

enum Listing {
    Due(Time),
    Reading(Survey),
    Watched,
}

pub struct Sentry {
    id: BrokerId,
    listener: ListenerName,
    /// `None` while we are not registered.
    listing: Option<Listing>,
    peers: BTreeMap<PeerId, Peer>,
}

impl Sentry {
    pub fn new(id: BrokerId, listener: ListenerName) -> Sentry {
        Sentry { id, listener, listing: None, peers: BTreeMap::new() }
    }

    pub fn stand_down(&mut self, out: &mut Outbox) {
        self.listing = None;
        std::mem::take(&mut self.peers).values().for_each(|peer| peer.hang_up(out));
    }

    pub fn deadline(&self) -> Option<Time> {
        let listing = if let Some(Listing::Due(at)) = self.listing { Some(at) } else { None };
        let rests = self.peers.values().filter_map(|peer| match peer.phase {
            Phase::Resting { until } => Some(until),
            _ => None,
        });
        rests.chain(listing).min()
    }

    pub fn step(&mut self, event: &Event, now: Time, out: &mut Outbox) {
        let Some(session) = out.session else { return };
        let mut listing = self.listing.take().unwrap_or(Listing::Due(now));
        match (&mut listing, event) {
            (_, Event::Watch(watch))
                if [paths::MARKERS, paths::CONTROLLER].contains(&&*watch.path) =>
            {
                listing = Listing::Due(now);
            }
            (Listing::Reading(survey), _) => match survey.take(event) {
                Some(Ok(found)) => {
                    let owner = found.get(paths::CONTROLLER).and_then(|node| node.stat.owner);
                    self.choose_peers(survey.names(), owner == Some(session), now, out);
                    listing = Listing::Watched;
                }
                Some(Err(_)) => listing = Listing::Due(now + LISTING_PAUSE),
                None => {}
            },
            _ => {}
        }
        if matches!(listing, Listing::Due(at) if at <= now) {
            let reads = vec![
                Request::Children { path: paths::MARKERS.to_owned(), watch: true },
                Request::Exists { path: paths::CONTROLLER.to_owned(), watch: true },
            ];
            listing = Listing::Reading(out.survey(session, reads));
        }
        self.listing = Some(listing);
        for peer in self.peers.values_mut() {
            peer.advance(event, session, &self.listener, now, out);
            peer.begin_what_is_due(session, now, out);
        }
    }

    fn choose_peers(&mut self, markers: &[String], all: bool, now: Time, out: &mut Outbox) {
        let others = markers.iter().filter_map(|name| paths::marker_owner(name));
        let mut ring: Vec<PeerId> = others.filter(|(id, _)| *id != self.id).collect();
        ring.sort_unstable_by_key(|peer| (peer.0 < self.id, *peer));
        let mut old = std::mem::take(&mut self.peers);
        for (position, id) in ring.into_iter().enumerate() {
            let is_suspect = old.get(&id).is_some_and(|peer| peer.closed_at.is_some());
            if all || position < NEIGHBOURS || is_suspect {
                self.peers.insert(id, old.remove(&id).unwrap_or_else(|| Peer::new(id, now)));
            }
        }
        old.values().for_each(|peer| peer.hang_up(out));
    }
}

enum Phase {
    Resting {
        until: Time,
    },
    /// Reading who it is, or, with evidence in hand, what the eviction must delete.
    Surveying(Survey),
    Probing {
        tag: u64,
    },
    Connected {
        tag: u64,
    },
    Evicting {
        tag: u64,
    },
}

struct Peer {
    id: PeerId,
    resident: Option<Resident>,
    phase: Phase,
    /// When an established connection to that very process closed: the first half of the evidence.
    closed_at: Option<Time>,
    /// Attempts since a connection last held.
    attempts: u32,
    connected_at: Time,
}

impl Peer {
    fn new(id: PeerId, until: Time) -> Peer {
        let phase = Phase::Resting { until };
        Peer { id, resident: None, phase, closed_at: None, attempts: 0, connected_at: Time(0) }
    }

    fn hang_up(&self, out: &mut Outbox) {
        if let Phase::Probing { tag } | Phase::Connected { tag } = self.phase {
            out.push(Effect::HangUp(tag));
        }
    }

    fn address(&self) -> Option<HostPort> {
        self.resident.as_ref()?.address.clone()
    }

    fn rest(&mut self, now: Time) {
        let until = now + doubled(FIRST_PAUSE, self.attempts, LONGEST_PAUSE);
        self.attempts = self.attempts.saturating_add(1);
        self.phase = Phase::Resting { until };
    }

    fn survey(&mut self, session: SessionId, out: &mut Outbox) {
        let mut reads = controller_reads().to_vec();
        reads.extend([get(paths::broker(self.id.0)), get(paths::marker(self.id.0, self.id.1))]);
        self.phase = Phase::Surveying(out.survey(session, reads));
    }

    fn begin_what_is_due(&mut self, session: SessionId, now: Time, out: &mut Outbox) {
        if matches!(self.phase, Phase::Resting { until } if until <= now) {
            match self.address() {
                Some(address) => self.phase = Phase::Probing { tag: out.probe(address) },
                None => self.survey(session, out),
            }
        }
    }

    fn advance(
        &mut self,
        event: &Event,
        session: SessionId,
        listener: &ListenerName,
        now: Time,
        out: &mut Outbox,
    ) {
        self.closed_at = self.closed_at.filter(|at| now - *at < EVIDENCE_LIFETIME);
        match (&mut self.phase, event) {
            (Phase::Surveying(survey), _) => match survey.take(event) {
                Some(Ok(found)) => self.surveyed(&found, session, listener, now, out),
                Some(Err(_)) => self.rest(now),
                None => {}
            },
            (&mut Phase::Probing { tag }, Event::Probed(answered, answer)) if tag == *answered => {
                let Some(process) = self.resident.as_ref().map(|it| it.marker.process) else {
                    unreachable!("only a known peer is probed");
                };
                if *answer == Answer::Process(process) {
                    (self.closed_at, self.connected_at) = (None, now);
                    self.phase = Phase::Connected { tag };
                    return;
                }
                out.push(Effect::HangUp(tag));
                if self.closed_at.is_some() && answer.rules_out(process) {
                    self.survey(session, out);
                } else {
                    self.rest(now);
                }
            }
            (&mut Phase::Connected { tag }, Event::Closed(closed)) if tag == *closed => {
                out.push(Effect::HangUp(tag));
                self.closed_at = Some(now);
                // A peer that drops every connection at once is called back ever more slowly.
                if now - self.connected_at > doubled(FIRST_PAUSE, self.attempts, LONGEST_PAUSE) {
                    self.attempts = 0;
                }
                self.rest(now);
            }
            (&mut Phase::Evicting { tag }, Event::Reply(answered, outcome)) if tag == *answered => {
                if let (Ok(_), Some(address)) = (outcome, self.address()) {
                    out.push(Effect::Report(format!(
                        "broker {} no longer listens at {address}; removed its registration",
                        self.id.0
                    )));
                    (self.resident, self.closed_at) = (None, None);
                }
                self.rest(now);
            }
            _ => {}
        }
    }

    fn surveyed(
        &mut self,
        found: &Found,
        session: SessionId,
        listener: &ListenerName,
        now: Time,
        out: &mut Outbox,
    ) {
        match Resident::find(found, self.id.0, self.id.1, listener) {
            Some(resident)
                if self.closed_at.is_some() && self.resident.as_ref() == Some(&resident) =>
            {
                let tag = out.request(session, Request::Multi(resident.eviction(found)));
                self.phase = Phase::Evicting { tag };
            }
            // Evidence does not carry over to a broker that has registered again.
            Some(resident) if resident.address.is_some() => {
                let truce = resident.marker.evictions.checked_sub(1);
                let truce = truce.map(|earlier| doubled(FIRST_TRUCE, earlier, LONGEST_TRUCE));
                *self = Peer::new(self.id, now + truce.unwrap_or_default());
                self.resident = Some(resident);
            }
            _ => {
                (self.resident, self.closed_at) = (None, None);
                self.rest(now);
            }
        }
    }
}

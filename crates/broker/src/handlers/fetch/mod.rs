//! Fetch (key 1): read what is there, or park until something is.
//!
//! v3 bounds the whole response, v4 adds the isolation level, v7 sessions, v9 the leader epoch,
//! v11 the consumer's rack, v12 the last epoch fetched, v13 topic ids, and v15 the follower's epoch.

mod old_formats;
mod partition;
mod session;

pub(crate) use old_formats::Records;
pub(crate) use session::Sessions;

use std::time::{Duration, Instant};

use tokio::task::block_in_place;
use tokio::time::timeout;
use zooka_config::keys;
use zooka_replication::Isolation;
use zooka_types::{BrokerEpoch, BrokerId, ErrorCode};
use zooka_wire::convert::text;
use zooka_wire::fetch::{Fetched, FetchedPartition};
use zooka_wire::messages::FetchRequest;
use zooka_wire::{Request, StrBytes};

use super::{Operation, Resource, Rights};
use crate::Broker;
use crate::net::Peer;
use partition::{Cold, Found, Pass};
use session::Session;

/// What holds for every partition of a request.
struct Terms<'a> {
    broker: &'a Broker,
    peer: &'a Peer,
    rights: Rights,
    /// Why a sender that claims to be a follower gets nothing.
    refusal: Option<ErrorCode>,
    version: i16,
    follower: Option<(BrokerId, Option<BrokerEpoch>)>,
    /// Tools read any replica with the id -2.
    is_debugging: bool,
    isolation: Isolation,
    rack: StrBytes,
    max_bytes: usize,
}

pub(crate) struct Fetch<'a> {
    terms: Terms<'a>,
    sessions: &'a mut Sessions,
    session: Session,
    error: Option<ErrorCode>,
    min_bytes: usize,
    max_wait: Duration,
    found: Vec<Found>,
    began: Instant,
}

fn replica_id(request: &FetchRequest, version: i16) -> i32 {
    if version >= 15 { request.replica_state.replica_id.0 } else { request.replica_id.0 }
}

impl<'a> Fetch<'a> {
    /// Reads once.
    pub fn begin(
        broker: &'a Broker,
        peer: &'a Peer,
        sessions: &'a mut Sessions,
        version: i16,
        mut request: FetchRequest,
    ) -> Fetch<'a> {
        let replica = replica_id(&request, version);
        let epoch = BrokerEpoch::from_wire(request.replica_state.replica_epoch);
        let follower = BrokerId::from_wire(replica).map(|id| (id, epoch));
        let rights = Rights::of(broker, peer, FetchRequest::API);
        let is_impostor = follower.is_some()
            && rights.require(Operation::ClusterAction, Resource::Cluster).is_err();
        let follower = follower.filter(|_| !is_impostor);
        let mut max_bytes =
            request.max_bytes.min(broker.config().get(keys::FETCH_MAX_BYTES)).max(0);
        if old_formats::format_of(version).is_some() {
            max_bytes = max_bytes.min(old_formats::MAX_CONVERTED_BYTES as i32);
        }
        let opened = sessions.open(broker, &mut request, version, follower.is_some());
        let mut fetch = Fetch {
            terms: Terms {
                broker,
                peer,
                rights,
                refusal: is_impostor.then_some(ErrorCode::TopicAuthorizationFailed),
                version,
                follower,
                is_debugging: replica == -2,
                isolation: super::isolation(request.isolation_level),
                // A copy, so that a parked fetch does not keep the whole request alive.
                rack: text(&request.rack_id),
                max_bytes: max_bytes as usize,
            },
            sessions,
            error: opened.as_ref().err().copied(),
            session: opened.unwrap_or_default(),
            min_bytes: request.min_bytes.clamp(0, max_bytes) as usize,
            max_wait: Duration::from_millis(request.max_wait_ms.max(0) as u64),
            found: Vec::new(),
            began: Instant::now(),
        };
        fetch.session.note_acls(fetch.terms.rights.edition());
        fetch.session.collect_news();
        fetch.read(true);
        fetch
    }

    /// Whether `begin` will take it for a follower's.
    pub fn is_a_followers(
        broker: &Broker,
        peer: &Peer,
        version: i16,
        request: &FetchRequest,
    ) -> bool {
        let rights = Rights::of(broker, peer, FetchRequest::API);
        replica_id(request, version) >= 0
            && rights.allows(Operation::ClusterAction, Resource::Cluster)
    }

    /// What it holds that no session is counted for.
    pub fn held_bytes(&self) -> usize {
        let converted = |found: &Found| match &found.records {
            Some(Records::Converted { bytes, .. }) => bytes.capacity(),
            _ => 0,
        };
        let alone = if self.session.id == 0 { self.session.held_bytes() } else { 0 };
        alone + self.found.iter().map(converted).sum::<usize>()
    }

    pub fn is_from_follower(&self) -> bool {
        self.terms.follower.is_some()
    }

    pub fn is_ready(&self) -> bool {
        let bytes: usize = self.found.iter().map(Found::bytes).sum();
        bytes >= self.min_bytes
            || self.max_wait.is_zero()
            || self.session.is_empty()
            || self.found.iter().any(Found::is_urgent)
    }

    /// Waits until the answer is ready or due. It may be cancelled.
    pub async fn park(&mut self) {
        let _ = timeout(self.max_wait, async {
            while !self.is_ready() {
                self.session.interest.woken().await;
                if self.session.collect_news() {
                    self.read(false);
                }
            }
        })
        .await;
    }

    pub fn finish(mut self) -> Fetched<Records> {
        if !self.is_ready() && self.session.collect_news() {
            self.read(false);
        }
        // Those that got records go to the back, so that the size limit starves none.
        let again = |served| {
            let found = self.found.iter().filter(move |found| found.records.is_some() == served);
            found.filter(|found| found.is_due_again).map(|found| found.place)
        };
        self.session.settle(again(false).chain(again(true)));
        let mut partitions = Vec::new();
        for found in self.found {
            let Some(slot) = &mut self.session.slots[found.place as usize] else { continue };
            let marks = Some((found.status.high_watermark, found.status.log_start));
            let is_news = std::mem::replace(&mut slot.told, marks) != marks;
            if is_news || found.records.is_some() || found.is_urgent() {
                if let Some(watched) = &slot.watched {
                    self.terms.charge(&watched.partition, found.bytes());
                }
                if found.status.error.is_some() {
                    self.terms.broker.metrics.local().failed_fetches.add(1);
                }
                let (topic, index) = (slot.topic.clone(), slot.query.partition);
                let Found { status, records, .. } = found;
                partitions.push(FetchedPartition { topic, index, status, records });
            }
        }
        let (metrics, took) = (&self.terms.broker.metrics, self.began.elapsed());
        match self.terms.follower {
            Some(_) => metrics.local().follower_fetches.observe(took),
            None => metrics.served(FetchRequest::API.key, took),
        }
        let session_id = self.session.id;
        self.sessions.keep(self.session);
        Fetched { error: self.error, session_id, throttle_ms: 0, partitions }
    }

    fn read(&mut self, is_fresh: bool) {
        if self.read_due(is_fresh, false).is_err() {
            // Another thread takes over this one's sockets meanwhile.
            let _ = block_in_place(|| self.read_due(is_fresh, true));
        }
    }

    fn read_due(&mut self, is_fresh: bool, may_block: bool) -> Result<(), Cold> {
        let Session { slots, due, interest, .. } = &mut self.session;
        let room = self.terms.max_bytes;
        let mut pass =
            Pass { terms: &self.terms, interest, is_fresh, may_block, room, has_records: false };
        self.found.clear();
        for &place in due.iter() {
            if let Some(slot) = &mut slots[place as usize] {
                self.found.push(pass.read(place, slot)?);
            }
        }
        Ok(())
    }
}

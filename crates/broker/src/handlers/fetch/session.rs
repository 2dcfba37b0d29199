//! The leader's side of fetch sessions. A session knows which of its partitions have news, so a
//! request costs what has changed and not what is subscribed. It lives and dies with its
//! connection: clients start a new one whenever they reconnect.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use zooka_config::keys;
use zooka_types::{ErrorCode, Offset, Uuid};
use zooka_wire::convert::text;
use zooka_wire::fetch::{Fetched, TopicKey};
use zooka_wire::messages::fetch_request::FetchPartition;
use zooka_wire::messages::{FetchRequest, TopicName};

use super::Records;
use crate::Broker;
use crate::replicas::{Interest, Partition, Watcher};

/// A client has one. A proxy may carry a few clients on one connection.
const MAX_PER_CONNECTION: usize = 8;

/// A session that outgrows this is answered once more, and then ended.
const MAX_PARTITIONS: usize = 200_000;

/// A name is hashed for each partition. One that is cut to this is still too long for a topic.
const MAX_NAME_BYTES: usize = 512;

/// About what a session holds for each partition.
const SLOT_BYTES: usize = 400;

const FIRST_EPOCH: i32 = 0;
const FINAL_EPOCH: i32 = -1;

/// One partition of a session.
pub(super) struct Slot {
    pub topic: TopicKey,
    pub query: FetchPartition,
    pub watched: Option<Watched>,
    /// The high watermark and log start that the client was last told.
    pub told: Option<(Option<Offset>, Option<Offset>)>,
    is_due: bool,
}

pub(super) struct Watched {
    pub partition: Arc<Partition>,
    watcher: Watcher,
}

impl Watched {
    pub fn new(partition: Arc<Partition>, watcher: Watcher) -> Watched {
        partition.watch(watcher.clone());
        Watched { partition, watcher }
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.partition.unwatch(&self.watcher);
    }
}

/// A session's part of a count over all sessions.
struct Permit(Arc<AtomicUsize>, usize);

impl Permit {
    fn take(count: &Arc<AtomicUsize>, amount: usize, limit: usize) -> Option<Permit> {
        let permit = Permit(count.clone(), amount);
        (count.fetch_add(amount, Ordering::Relaxed) + amount <= limit).then_some(permit)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Ordering::Relaxed);
    }
}

#[derive(Default)]
pub(super) struct Session {
    /// 0 for a request that stands alone.
    pub id: i32,
    next_epoch: i32,
    uses_topic_ids: bool,
    acl_edition: u64,
    pub interest: Arc<Interest>,
    pub slots: Vec<Option<Slot>>,
    vacant: Vec<u32>,
    places: HashMap<(TopicKey, i32), u32>,
    /// The slots to read, longest waiting first.
    pub due: Vec<u32>,
    /// One of `max.incremental.fetch.session.cache.slots`.
    _permit: Option<Permit>,
    memory: Option<Permit>,
}

impl Session {
    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    pub fn held_bytes(&self) -> usize {
        self.slots.len() * SLOT_BYTES
    }

    pub fn make_due(&mut self, place: u32) {
        if let Some(Some(slot)) = self.slots.get_mut(place as usize)
            && !std::mem::replace(&mut slot.is_due, true)
        {
            self.due.push(place);
        }
    }

    /// After a change of the ACLs, even a partition with no news may have to be refused.
    pub fn note_acls(&mut self, edition: u64) {
        if std::mem::replace(&mut self.acl_edition, edition) != edition {
            (0..self.slots.len() as u32).for_each(|place| self.make_due(place));
        }
    }

    /// Says whether any partition had news.
    pub fn collect_news(&mut self) -> bool {
        let changed = self.interest.take_changed();
        changed.iter().for_each(|place| self.make_due(*place));
        !changed.is_empty()
    }

    /// After a response, only `again` are due.
    pub fn settle(&mut self, again: impl Iterator<Item = u32>) {
        for place in self.due.drain(..) {
            self.slots[place as usize].iter_mut().for_each(|slot| slot.is_due = false);
        }
        again.for_each(|place| self.make_due(place));
    }

    fn update(&mut self, request: &mut FetchRequest) {
        let uses_ids = self.uses_topic_ids;
        let key = |name: &TopicName, id: [u8; 16]| match uses_ids {
            true => TopicKey::Id(Uuid(id)),
            // A copy, so that the session does not keep the whole request alive.
            false => TopicKey::Name(text(&name[..name.floor_char_boundary(MAX_NAME_BYTES)])),
        };
        for topic in request.topics.drain(..) {
            let topic_key = key(&topic.topic, topic.topic_id.into_bytes());
            topic.partitions.into_iter().for_each(|query| self.set(topic_key.clone(), query));
        }
        for topic in &request.forgotten_topics_data {
            let topic_key = key(&topic.topic, topic.topic_id.into_bytes());
            for index in &topic.partitions {
                if let Some(place) = self.places.remove(&(topic_key.clone(), *index)) {
                    self.slots[place as usize] = None;
                    self.vacant.push(place);
                }
            }
        }
        self.due.retain(|place| self.slots[*place as usize].is_some());
    }

    fn set(&mut self, topic: TopicKey, query: FetchPartition) {
        let place = *self.places.entry((topic.clone(), query.partition)).or_insert_with(|| {
            self.vacant.pop().unwrap_or_else(|| {
                self.slots.push(None);
                self.slots.len() as u32 - 1
            })
        });
        match &mut self.slots[place as usize] {
            Some(slot) => slot.query = query,
            empty => *empty = Some(Slot { topic, query, watched: None, told: None, is_due: false }),
        }
        self.make_due(place);
    }
}

/// The sessions of one connection, the one used longest ago first.
#[derive(Default)]
pub(crate) struct Sessions(Vec<Session>);

impl Sessions {
    /// Takes out the session that `request` starts or continues, with the request applied to it.
    pub(super) fn open(
        &mut self,
        broker: &Broker,
        request: &mut FetchRequest,
        version: i16,
        is_follower: bool,
    ) -> Result<Session, ErrorCode> {
        let uses_topic_ids = version >= 13;
        let known = self.0.iter().position(|session| session.id == request.session_id);
        let mut session = if matches!(request.session_epoch, FIRST_EPOCH | FINAL_EPOCH) {
            known.into_iter().for_each(|place| drop(self.0.remove(place)));
            request.forgotten_topics_data.clear();
            let mut session = Session { uses_topic_ids, ..Session::default() };
            if request.session_epoch == FIRST_EPOCH {
                let limit = broker.config().get(keys::MAX_INCREMENTAL_FETCH_SESSION_CACHE_SLOTS);
                let limit = if is_follower { usize::MAX } else { limit.max(0) as usize };
                if let Some(permit) = Permit::take(&broker.fetch_sessions, 1, limit) {
                    session.id = rand::random_range(1..=i32::MAX);
                    session._permit = Some(permit);
                }
            }
            session
        } else {
            let place = known.ok_or(ErrorCode::FetchSessionIdNotFound)?;
            if self.0[place].next_epoch != request.session_epoch {
                return Err(ErrorCode::InvalidFetchSessionEpoch);
            }
            if self.0[place].uses_topic_ids != uses_topic_ids {
                return Err(ErrorCode::FetchSessionTopicIdError);
            }
            self.0.remove(place)
        };
        session.next_epoch = session.next_epoch.checked_add(1).unwrap_or(1);
        session.update(request);
        let (bytes, limits) = (session.held_bytes(), &broker.limits);
        if session.id != 0
            && !is_follower
            && session.memory.as_ref().is_none_or(|has| has.1 != bytes)
        {
            session.memory = None;
            session.memory = Permit::take(&limits.session_bytes, bytes, limits.memory);
        }
        let has_memory = is_follower || session.memory.is_some();
        if session.is_empty() || session.places.len() > MAX_PARTITIONS || !has_memory {
            session.id = 0;
        }
        Ok(session)
    }

    /// The answer to a consumer that is over its quota: nothing, and no new session.
    pub fn withhold(
        &mut self,
        broker: &Broker,
        mut request: FetchRequest,
        version: i16,
    ) -> Fetched<Records> {
        let mut fetched =
            Fetched { error: None, session_id: 0, throttle_ms: 0, partitions: vec![] };
        match self.open(broker, &mut request, version, false) {
            Ok(_) if matches!(request.session_epoch, FIRST_EPOCH | FINAL_EPOCH) => {}
            Ok(session) => {
                fetched.session_id = session.id;
                self.keep(session);
            }
            Err(error) => fetched.error = Some(error),
        }
        fetched
    }

    pub(super) fn keep(&mut self, session: Session) {
        if session.id != 0 {
            self.0.drain(..(self.0.len() + 1).saturating_sub(MAX_PER_CONNECTION));
            self.0.push(session);
        }
    }
}

//! A follower's fetch session with one leader. A request names only the partitions that moved.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use zooka_config::{BrokerConfig, keys};
use zooka_replication::FetchPosition;
use zooka_types::{BrokerEpoch, BrokerId, LeaderEpoch, Time, TopicId, TopicName, TopicPartition};
use zooka_wire::convert::{topic_id_from_wire, topic_id_to_wire, topic_name};
use zooka_wire::messages::FetchRequest;
use zooka_wire::messages::fetch_request::{
    FetchPartition, FetchTopic, ForgottenTopic, ReplicaState,
};
use zooka_wire::messages::fetch_response::FetchableTopicResponse;

use super::{Partition, Side};
use crate::Broker;

/// The first pause after an error. Most mean that the leader will hear of its role in a moment.
pub(super) const FIRST_BACKOFF: Duration = Duration::from_millis(5);

/// How often a partition that the throttle holds back is looked at, since the rate may change.
const THROTTLE_PAUSE: Duration = Duration::from_millis(100);

struct Followed {
    partition: Arc<Partition>,
    topic_id: Option<TopicId>,
    /// What the leader's side of the session holds.
    sent: Option<FetchPosition>,
    paused_until: Option<Time>,
    backoff: Duration,
    /// It is behind, and so is fetched only while the follower's throttle allows.
    is_throttled: bool,
}

pub(super) struct FollowerSession {
    leader: BrokerId,
    followed: HashMap<TopicPartition, Followed>,
    names: HashMap<TopicId, TopicName>,
    /// The partitions to look at for the next request.
    changed: BTreeSet<TopicPartition>,
    paused: BTreeSet<(Time, TopicPartition)>,
    /// How many partitions the leader's side holds.
    active: usize,
    lacks_topic_ids: bool,
    id: i32,
    epoch: i32,
}

impl FollowerSession {
    pub fn new(leader: BrokerId) -> FollowerSession {
        FollowerSession {
            leader,
            followed: HashMap::new(),
            names: HashMap::new(),
            changed: BTreeSet::new(),
            paused: BTreeSet::new(),
            active: 0,
            lacks_topic_ids: false,
            id: 0,
            epoch: 0,
        }
    }

    /// Takes note that the partition's role has changed.
    pub fn review(&mut self, partition: Arc<Partition>) {
        let id = partition.id.clone();
        let topic_id = partition.inspect(|replica| Ok(replica.log.topic_id())).ok();
        let known = self.followed.remove(&id);
        // A replica that is gone keeps its id, by which the leader is told to forget it.
        let topic_id = topic_id.unwrap_or(known.as_ref().and_then(|known| known.topic_id));
        let is_other_topic = known.as_ref().is_some_and(|known| known.topic_id != topic_id);
        let is_throttled = known.as_ref().is_some_and(|known| known.is_throttled);
        let sent = known.and_then(|known| known.sent);
        self.names.extend(topic_id.map(|topic_id| (topic_id, id.topic.clone())));
        let backoff = FIRST_BACKOFF;
        let followed =
            Followed { partition, topic_id, sent, paused_until: None, backoff, is_throttled };
        self.followed.insert(id.clone(), followed);
        self.changed.insert(id);
        // A session can outlive any number of topics. Waiting for them to pile up keeps this cheap.
        if self.names.len() > 2 * self.followed.len() {
            self.list_names();
        }
        if is_other_topic || (topic_id.is_none() && !self.lacks_topic_ids) {
            self.restart();
        }
    }

    fn list_names(&mut self) {
        let named = self.followed.iter().map(|(id, it)| Some((it.topic_id?, id.topic.clone())));
        self.names = named.flatten().collect();
    }

    /// Makes the next request a full one, which also ends the leader's side of this session.
    pub fn restart(&mut self) {
        self.epoch = 0;
        self.active = 0;
        self.list_names();
        self.lacks_topic_ids = false;
        for (id, followed) in &mut self.followed {
            followed.sent = None;
            self.changed.insert(id.clone());
            self.lacks_topic_ids |= followed.topic_id.is_none();
        }
    }

    pub fn answered(&mut self, session_id: i32) {
        self.id = session_id;
        self.epoch = self.epoch.checked_add(1).unwrap_or(1);
        if session_id == 0 {
            self.restart();
        }
    }

    pub fn next_resumption(&self) -> Option<Time> {
        self.paused.first().map(|(until, _)| *until)
    }

    pub fn topic_of(&self, topic: &FetchableTopicResponse) -> Option<TopicName> {
        match topic_id_from_wire(topic.topic_id) {
            Some(id) => self.names.get(&id).cloned(),
            None => TopicName::new(&topic.topic).ok(),
        }
    }

    /// The position that an answer for this partition belongs to.
    pub fn asked(&mut self, id: &TopicPartition) -> Option<(Arc<Partition>, FetchPosition)> {
        let followed = self.followed.get(id)?;
        self.changed.insert(id.clone());
        Some((followed.partition.clone(), followed.sent?))
    }

    pub fn succeeded(&mut self, id: &TopicPartition, is_throttled: bool) {
        if let Some(followed) = self.followed.get_mut(id) {
            (followed.backoff, followed.is_throttled) = (FIRST_BACKOFF, is_throttled);
        }
    }

    /// Leaves the partition out for a while: longer each time, up to `longest`. Returns true the
    /// one time that the pause reaches that.
    pub fn pause(&mut self, id: &TopicPartition, longest: Duration) -> bool {
        let Some(followed) = self.followed.get_mut(id) else { return false };
        let pause = followed.backoff;
        followed.backoff = (pause * 2).min(longest);
        let until = Time::now() + pause;
        followed.paused_until = Some(until);
        self.paused.insert((until, id.clone()));
        pause < longest && followed.backoff == longest
    }

    /// The next request and the latest version that it may have, unless there is nothing to fetch.
    pub fn request(
        &mut self,
        broker: &Broker,
        config: &BrokerConfig,
    ) -> Option<(FetchRequest, i16)> {
        let now = Time::now();
        while self.next_resumption().is_some_and(|until| until <= now) {
            self.changed.extend(self.paused.pop_first().map(|(_, id)| id));
        }
        let (topics, forgotten) =
            self.differences(broker, config.get(keys::REPLICA_FETCH_MAX_BYTES), now);
        if self.active == 0 {
            self.restart();
            return None;
        }
        let wait = config.get(keys::REPLICA_FETCH_WAIT_MAX_MS);
        let wait = self.next_resumption().map_or(wait, |until| wait.min(until - now));
        let request = FetchRequest::default()
            .with_max_wait_ms(wait.as_millis() as i32)
            .with_min_bytes(config.get(keys::REPLICA_FETCH_MIN_BYTES))
            .with_max_bytes(config.get(keys::REPLICA_FETCH_RESPONSE_MAX_BYTES))
            .with_session_id(self.id)
            .with_session_epoch(self.epoch)
            .with_topics(topics)
            .with_forgotten_topics_data(forgotten);
        Some((request, if self.lacks_topic_ids { 12 } else { fetch_version(config) }))
    }

    fn differences(
        &mut self,
        broker: &Broker,
        max_bytes: i32,
        now: Time,
    ) -> (Vec<FetchTopic>, Vec<ForgottenTopic>) {
        let mut moved: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let mut forgotten: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for id in std::mem::take(&mut self.changed) {
            let Some(followed) = self.followed.get_mut(&id) else { continue };
            let found = followed.partition.inspect(|replica| {
                Ok(replica.fetch_position().map(|at| (at, replica.durable_end() >= at.offset)))
            });
            let found = found.ok().flatten().filter(|(at, _)| at.leader == self.leader);
            let is_held_back = || {
                let throttles = &broker.replicas.throttles;
                let throttle = throttles.over(Side::Follower, &followed.partition, broker.id);
                throttle.is_some_and(|throttle| throttle.is_exceeded(now))
            };
            let pause = match found {
                Some((_, false)) => Some(FIRST_BACKOFF),
                Some(_) if followed.is_throttled && is_held_back() => Some(THROTTLE_PAUSE),
                _ => None,
            };
            if let Some(pause) = pause.filter(|_| followed.paused_until <= Some(now)) {
                followed.paused_until = Some(now + pause);
                self.paused.insert((now + pause, id.clone()));
            }
            let position = found.map(|(at, _)| at);
            let wanted = position.filter(|_| followed.paused_until <= Some(now));
            let sent = std::mem::replace(&mut followed.sent, wanted);
            self.active = self.active + usize::from(wanted.is_some()) - usize::from(sent.is_some());
            let topic = (id.topic.clone(), followed.topic_id);
            match wanted {
                _ if wanted == sent => {}
                Some(at) => moved.entry(topic).or_default().push(ask_for(&id, &at, max_bytes)),
                None => forgotten.entry(topic).or_default().push(id.index),
            }
            if position.is_none() {
                self.followed.remove(&id);
            }
        }
        let moved = moved.into_iter().map(|((name, id), partitions)| {
            let topic = FetchTopic::default().with_topic(topic_name(&name));
            topic.with_topic_id(topic_id_to_wire(id)).with_partitions(partitions)
        });
        let forgotten = forgotten.into_iter().map(|((name, id), partitions)| {
            let topic = ForgottenTopic::default().with_topic(topic_name(&name));
            topic.with_topic_id(topic_id_to_wire(id)).with_partitions(partitions)
        });
        (moved.collect(), forgotten.collect())
    }
}

fn ask_for(id: &TopicPartition, at: &FetchPosition, max_bytes: i32) -> FetchPartition {
    FetchPartition::default()
        .with_partition(id.index)
        .with_current_leader_epoch(at.leader_epoch.0)
        .with_fetch_offset(at.offset.0)
        .with_last_fetched_epoch(LeaderEpoch::to_wire(at.last_epoch))
        .with_log_start_offset(at.log_start.0)
        .with_partition_max_bytes(max_bytes)
}

/// Names this broker as the sender, in the field that `version` has for it.
pub(super) fn sign(request: &mut FetchRequest, version: i16, broker: &Broker) {
    if version >= 15 {
        request.replica_state = ReplicaState::default()
            .with_replica_id(broker.id.0.into())
            .with_replica_epoch(BrokerEpoch::to_wire(broker.membership.broker_epoch()));
    } else {
        request.replica_id = broker.id.0.into();
    }
}

/// The latest that `inter.broker.protocol.version` allows.
fn fetch_version(config: &BrokerConfig) -> i16 {
    let Some(version) = config.protocol_version() else { return 17 };
    match (version.major, version.minor, version.step) {
        release if release < (3, 1, 0) => 12,
        release if release < (3, 5, 0) => 13,
        release if release < (3, 5, 1) => 14,
        release if release < (3, 7, 4) => 15,
        release if release < (3, 9, 0) => 16,
        _ => 17,
    }
}

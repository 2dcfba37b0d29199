//! Reading one partition of a Fetch.

use std::sync::Arc;

use zooka_config::topic_keys;
use zooka_log::{FileSlice, from_page_cache};
use zooka_records::OldFormat;
use zooka_replication::{Failure, FollowerFetch, ReadRequest, Reader, Replica};
use zooka_types::{BrokerId, ErrorCode, LeaderEpoch, Offset, Time};
use zooka_wire::fetch::{PartitionStatus, TopicKey};

use super::Terms;
use super::old_formats::{Conversion, Records, format_of};
use super::session::{Slot, Watched};
use crate::handlers::{Operation, Resource};
use crate::replicas::{Interest, Partition, Side, Watcher};

/// After waiting so often for parts of one read, it is made under the partition's lock.
const MAX_MISSES: u32 = 32;

/// The read may have to wait for the disk, and was not made.
pub(super) struct Cold;

/// Why a look at a partition found nothing.
enum Stop {
    Cold,
    Refused(ErrorCode),
}

impl From<ErrorCode> for Stop {
    fn from(error: ErrorCode) -> Stop {
        Stop::Refused(error)
    }
}

#[derive(Default)]
pub(super) struct Found {
    pub place: u32,
    pub status: PartitionStatus,
    pub records: Option<Records>,
    /// The next request reads it even if nothing has changed.
    pub is_due_again: bool,
}

impl Found {
    pub fn bytes(&self) -> usize {
        self.records.as_ref().map_or(0, Records::len)
    }

    /// Waiting for `min_bytes` would gain nothing.
    pub fn is_urgent(&self) -> bool {
        let PartitionStatus { error, diverging, read_from, .. } = &self.status;
        error.is_some()
            || diverging.is_some()
            || read_from.is_some()
            || self.records.as_ref().is_some_and(Records::has_more)
    }
}

/// One walk over a request's partitions.
pub(super) struct Pass<'a> {
    pub terms: &'a Terms<'a>,
    pub interest: &'a Arc<Interest>,
    /// The request has just come, so its offsets say where its sender stands.
    pub is_fresh: bool,
    pub may_block: bool,
    /// The bytes that the response may still take.
    pub room: usize,
    pub has_records: bool,
}

impl Pass<'_> {
    pub fn read(&mut self, place: u32, slot: &mut Slot) -> Result<Found, Cold> {
        let found = match self.find(place, slot) {
            Ok(found) => found,
            Err(Stop::Refused(error)) => self.refuse(slot, error),
            Err(Stop::Cold) => return Err(Cold),
        };
        self.has_records |= found.records.is_some();
        self.room = self.room.saturating_sub(found.bytes());
        Ok(Found { place, ..found })
    }

    fn find(&self, place: u32, slot: &mut Slot) -> Result<Found, Stop> {
        let partition = self.resolve(place, slot)?;
        match format_of(self.terms.version) {
            Some(format) => self.look_and_convert(&partition, slot, format),
            None => self.look(&partition, slot),
        }
    }

    fn resolve(&self, place: u32, slot: &mut Slot) -> Result<Arc<Partition>, ErrorCode> {
        if let Some(watched) = &slot.watched {
            self.terms.authorize(&watched.partition.id.topic)?;
            return Ok(watched.partition.clone());
        }
        self.terms.refusal.map_or(Ok(()), Err)?;
        let (broker, index) = (self.terms.broker, slot.query.partition);
        let find = |name: &str| self.terms.authorize(name).and(broker.partition(name, index));
        let partition = match &slot.topic {
            TopicKey::Name(name) => find(name)?,
            TopicKey::Id(id) => {
                let view = broker.cluster.view();
                find(view.topic_name(*id).ok_or(ErrorCode::UnknownTopicId)?)?
            }
        };
        let is_follower = self.terms.follower.is_some();
        let watcher = Watcher { interest: self.interest.clone(), slot: place, is_follower };
        slot.watched = Some(Watched::new(partition.clone(), watcher));
        Ok(partition)
    }

    fn refuse(&self, slot: &mut Slot, error: ErrorCode) -> Found {
        let Terms { broker, peer, version, .. } = self.terms;
        let error = match error {
            // Clients this old would take the newer code for a fatal one.
            ErrorCode::KafkaStorageError if *version <= 5 => ErrorCode::NotLeaderOrFollower,
            other => other,
        };
        // It is looked up again next time, since its name may by then be another log's.
        let watched = slot.watched.take();
        let has_moved =
            matches!(error, ErrorCode::NotLeaderOrFollower | ErrorCode::FencedLeaderEpoch);
        let redirect = watched.filter(|_| has_moved).and_then(|watched| {
            broker.redirect(&watched.partition.id.topic, slot.query.partition, &peer.listener)
        });
        let status = PartitionStatus { error: Some(error), redirect, ..PartitionStatus::default() };
        Found { status, is_due_again: true, ..Found::default() }
    }

    fn look(&self, partition: &Arc<Partition>, slot: &Slot) -> Result<Found, Stop> {
        let Terms { broker, version, follower, .. } = self.terms;
        if *version < 10 && partition.settings().config.get(topic_keys::COMPRESSION_TYPE) == "zstd"
        {
            return Err(ErrorCode::UnsupportedCompressionType.into());
        }
        let now = Time::now();
        let throttle = follower
            .and_then(|_| broker.replicas.throttles.over(Side::Leader, partition, broker.id));
        let is_throttled = throttle.is_some_and(|throttle| throttle.is_exceeded(now));
        let look = |replica: &mut Replica| self.look_locked(replica, slot, is_throttled, now);
        let found = self.with_pages_loaded(partition, look)?.ok_or(Stop::Cold)?;
        if let (Some(Records::Stored(slice)), true) = (&found.records, self.may_block) {
            partition.dir().warm_up(slice)?;
        }
        Ok(found)
    }

    /// Runs `look` under the partition's lock, again and again while it misses the page cache.
    fn with_pages_loaded<T>(
        &self,
        partition: &Arc<Partition>,
        look: impl Fn(&mut Replica) -> Result<T, Failure>,
    ) -> Result<T, Stop> {
        let mut misses = 0;
        loop {
            let attempt = |replica: &mut Replica| {
                let mut look = || look(replica);
                match if misses < MAX_MISSES { from_page_cache(look) } else { Ok(look()) } {
                    Ok(found) => found.map(Ok),
                    Err(miss) => Ok(Err(miss)),
                }
            };
            let outcome = if self.terms.follower.is_some() && self.is_fresh {
                partition.update(attempt)
            } else {
                partition.inspect(attempt)
            };
            match outcome.map_err(|error| error.code)? {
                Ok(found) => return Ok(found),
                Err(_) if !self.may_block => return Err(Stop::Cold),
                // Outside the partition's lock, so that its writers do not wait for this read.
                Err(miss) => misses += if miss.load() { 1 } else { MAX_MISSES },
            }
        }
    }

    fn look_and_convert(
        &self,
        partition: &Arc<Partition>,
        slot: &mut Slot,
        format: OldFormat,
    ) -> Result<Found, Stop> {
        if !partition.settings().config.get(topic_keys::MESSAGE_DOWNCONVERSION_ENABLE) {
            return Err(ErrorCode::UnsupportedVersion.into());
        }
        loop {
            let found = self.look(partition, slot)?;
            let Some(Records::Stored(slice)) = &found.records else { return Ok(found) };
            if !self.may_block {
                return Err(Stop::Cold);
            }
            let ReadRequest { offset: from, max_bytes, .. } = self.request(slot);
            // The room that is left is our limit, and a message cut there would alarm the consumer.
            let limit_is_hard = self.terms.version < 3 && max_bytes < self.room;
            let conversion = Conversion { format, from, max_bytes, limit_is_hard };
            let lanes = &self.terms.broker.limits.inflation;
            let (records, next) = lanes.run_here(|| conversion.run(slice))?;
            if records.is_some() || next <= from || max_bytes == 0 || self.terms.follower.is_some()
            {
                return Ok(Found { records, ..found });
            }
            // Markers and emptied batches have no old form, so the consumer cannot step over them.
            slot.query.fetch_offset = next.0;
        }
    }

    /// `None` if it may not block, and would have to.
    fn look_locked(
        &self,
        replica: &mut Replica,
        slot: &Slot,
        is_throttled: bool,
        now: Time,
    ) -> Result<Option<Found>, Failure> {
        if let TopicKey::Id(id) = slot.topic
            && replica.log.topic_id().is_some_and(|ours| ours != id)
        {
            return Err(ErrorCode::InconsistentTopicId.into());
        }
        let mut request = self.request(slot);
        if !self.may_block && !replica.log.is_open_at(request.offset) {
            return Ok(None);
        }
        let is_outside_isr =
            self.terms.follower.is_some_and(|(id, _)| !replica.isr().contains(&id));
        let read_from = self.nearer_replica(replica, request.offset);
        if read_from.is_some() || (is_throttled && is_outside_isr) {
            (request.max_bytes, request.at_least_one_batch) = (0, false);
        }
        let read = replica.read(&request, now)?;
        let is_warm =
            |slice: &FileSlice| replica.log.is_recent(request.offset) || slice.is_cached();
        if !self.may_block && !read.records.as_ref().is_none_or(is_warm) {
            return Ok(None);
        }
        Ok(Some(Found {
            place: 0,
            is_due_again: read.is_behind
                || is_outside_isr
                || read.diverging.is_some()
                || read_from.is_some(),
            records: read.records.map(Records::Stored),
            status: PartitionStatus {
                high_watermark: Some(replica.high_watermark()),
                last_stable: Some(replica.last_stable()),
                log_start: Some(replica.log.start_offset()),
                diverging: read.diverging,
                aborted: read.aborted,
                read_from,
                ..PartitionStatus::default()
            },
        }))
    }

    fn request(&self, Slot { query, .. }: &Slot) -> ReadRequest {
        let terms = self.terms;
        let offset = Offset(query.fetch_offset);
        let reader = match terms.follower {
            Some((id, broker_epoch)) => {
                let log_start = Offset(query.log_start_offset.max(0));
                let fetch = FollowerFetch { id, broker_epoch, log_start, log_end: offset };
                Reader::Follower { fetch, is_fresh: self.is_fresh }
            }
            None => Reader::Consumer {
                isolation: terms.isolation,
                from_leader_only: terms.version < 11 && !terms.is_debugging,
            },
        };
        ReadRequest {
            reader,
            offset,
            leader_epoch: LeaderEpoch::from_wire(query.current_leader_epoch),
            last_epoch: LeaderEpoch::from_wire(query.last_fetched_epoch),
            max_bytes: self.room.min(query.partition_max_bytes.max(0) as usize),
            // A batch above the limits must not stop the reader for ever.
            at_least_one_batch: !self.has_records || terms.version < 3 && self.room > 0,
        }
    }

    /// The follower in the consumer's rack that is furthest on, unless we are in that rack.
    fn nearer_replica(&self, replica: &Replica, offset: Offset) -> Option<BrokerId> {
        let Terms { broker, peer, rack, follower, .. } = self.terms;
        if rack.is_empty() || follower.is_some() || !broker.config().rack_aware_fetch() {
            return None;
        }
        let view = broker.cluster.view();
        let is_near = |id: BrokerId| {
            let info = view.brokers.get(&id).filter(|info| info.endpoint(&peer.listener).is_some());
            info.is_some_and(|info| info.rack.as_deref() == Some(rack.as_str()))
        };
        let holders = replica.synced_followers();
        let holders = holders.filter(|fetch| (fetch.log_start..=fetch.log_end).contains(&offset));
        let nearest = holders.filter(|fetch| is_near(fetch.id)).max_by_key(|fetch| fetch.log_end);
        nearest.map(|fetch| fetch.id).filter(|_| !is_near(broker.id))
    }
}

impl Terms<'_> {
    fn authorize(&self, topic: &str) -> Result<(), ErrorCode> {
        match (self.refusal, self.follower) {
            (Some(refusal), _) => Err(refusal),
            (None, Some(_)) => Ok(()),
            (None, None) => self.rights.require(Operation::Read, Resource::Topic(topic)),
        }
    }

    /// Counts what is sent, and what goes to a follower against the leader's throttle too.
    pub(super) fn charge(&self, partition: &Partition, bytes: usize) {
        self.broker.metrics.fetched(&partition.traffic, bytes, self.follower.is_some());
        let throttles = &self.broker.replicas.throttles;
        if self.follower.is_some()
            && let Some(throttle) = throttles.over(Side::Leader, partition, self.broker.id)
        {
            throttle.charge(bytes, Time::now());
        }
    }
}

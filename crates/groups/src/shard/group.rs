//! A group's offsets under its membership's rules: commit, fetch, deletion and expiry.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use zooka_types::{ErrorCode, Timestamp, TopicId, TopicName, TopicPartition};

use super::membership::Membership;
use crate::context::{Context, Hold, Progress, Timer, Waiter};
use crate::format::Key;
use crate::machine::{InTransaction, Record, Ticket, tombstones};
use crate::offsets::Offsets;
use crate::timers::Alarm;
use crate::{Answer, Commit, CommittedOffset, Text};

/// Each offset's key repeats the group's id, and a deletion writes all keys at once.
const MAX_KEY_BYTES: usize = 64 << 20;

pub(super) struct Group {
    pub members: Membership,
    pub offsets: Offsets,
    review: Alarm,
}

impl Group {
    pub fn new(id: Text) -> Group {
        Group {
            members: Membership::new(id),
            offsets: Offsets::default(),
            review: Alarm::default(),
        }
    }

    pub fn is_vacant(&self) -> bool {
        self.members.is_empty() && !self.members.has_history() && self.offsets.is_empty()
    }

    pub fn stop(mut self, cx: &mut Context) {
        tracing::info!("group {:?} is deleted", self.members.id());
        if let Some(classic) = self.members.classic() {
            classic.stop(cx);
        }
        cx.timers.cancel(&mut self.review);
    }

    pub fn set_dead(&mut self, dead: bool) {
        self.members.classic().expect("a group is deleted only while it is empty").set_dead(dead);
    }

    pub fn commit(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        commit: Commit,
        transaction: Option<InTransaction>,
    ) -> Result<Progress, ErrorCode> {
        match transaction {
            Some(_) => {
                self.members.admit_commit_in_transaction(&commit.member, commit.generation)?
            }
            None => self.members.admit_commit(cx, &commit.member, commit.generation)?,
        }
        let new = commit.offsets.iter().filter(|(at, _)| self.offsets.get(at).is_none()).count();
        let keys = if new == 0 { 0 } else { self.offsets.count() + new };
        if self.members.id().len() * keys.max(commit.offsets.len()) > MAX_KEY_BYTES {
            return Err(ErrorCode::InvalidCommitOffsetSize);
        }
        let (mut outcomes, mut records, mut held) = (Vec::new(), Vec::new(), Vec::new());
        for (partition, offset) in commit.offsets {
            if !cx.config.metadata_fits(&offset.metadata) {
                outcomes.push(Err(ErrorCode::OffsetMetadataTooLarge));
                continue;
            }
            let key = Key::offset(self.members.id(), &partition).encode();
            records.push(Record { key, value: Some(offset.encode()), topic_id: offset.topic_id });
            outcomes.push(Ok(()));
            self.offsets.hold(partition.clone());
            held.push(partition);
        }
        if records.is_empty() {
            return Ok(Progress::Answered(Answer::Each(outcomes)));
        }
        // One batch, so that a crash keeps all of a commit or none of it.
        let waiter = Waiter::Commit { ticket, outcomes };
        let (id, hold) = (self.members.id(), Hold::Offsets(held));
        match transaction {
            Some(transaction) => cx.append_in_transaction(id, records, transaction, hold, waiter),
            None => cx.append(id, vec![records], hold, Some(waiter)),
        }
        Ok(Progress::Parked)
    }

    pub fn fetch(
        &self,
        partitions: Option<Vec<TopicPartition>>,
        require_stable: bool,
    ) -> Vec<(TopicPartition, Result<Option<CommittedOffset>, ErrorCode>)> {
        let all = || self.offsets.committed().map(|(partition, _)| partition.clone()).collect();
        let look_up = |partition| {
            if require_stable && self.offsets.is_unstable(&partition) {
                return (partition, Err(ErrorCode::UnstableOffsetCommit));
            }
            let offset = self.offsets.get(&partition).cloned();
            (partition, Ok(offset))
        };
        partitions.unwrap_or_else(all).into_iter().map(look_up).collect()
    }

    pub fn delete(&mut self, cx: &mut Context, ticket: Ticket) -> Result<Progress, ErrorCode> {
        self.members.check_alive()?;
        if !self.members.is_empty() {
            return Err(ErrorCode::NonEmptyGroup);
        }
        let waiter = Waiter::Removal { ticket, answer: Box::new(Answer::Done) };
        self.remove(cx, &self.offsets.partitions().cloned().collect(), Some(waiter));
        Ok(Progress::Parked)
    }

    pub fn delete_offsets(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        partitions: Vec<TopicPartition>,
    ) -> Result<Progress, ErrorCode> {
        self.members.admit_offset_deletion()?;
        let (mut outcomes, mut doomed) = (Vec::new(), BTreeSet::new());
        for partition in partitions {
            if self.members.may_read(&partition.topic) {
                outcomes.push(Err(ErrorCode::GroupSubscribedToTopic));
                continue;
            }
            outcomes.push(Ok(()));
            if self.offsets.get(&partition).is_some() || self.offsets.is_unstable(&partition) {
                doomed.insert(partition);
            }
        }
        if !outcomes.contains(&Ok(())) {
            return Ok(Progress::Answered(Answer::Each(outcomes)));
        }
        let waiter = Waiter::Removal { ticket, answer: Box::new(Answer::Each(outcomes)) };
        self.remove(cx, &doomed, Some(waiter));
        Ok(Progress::Parked)
    }

    pub fn forget_topics(&mut self, cx: &mut Context, topics: &BTreeSet<TopicName>) {
        let doomed = self.offsets.of_topics(topics);
        if !doomed.is_empty() && self.members.check_alive().is_ok() {
            self.remove(cx, &doomed, None);
        }
    }

    /// Keeps the partitions with a pending commit, which a tombstone would delete too.
    pub fn delete_offsets_by_topic_id(&mut self, cx: &mut Context, ids: &BTreeSet<TopicId>) {
        let stale_offsets = self.offsets.committed().filter(|(partition, offset)| {
            offset.topic_id.is_some_and(|id| ids.contains(&id))
                && !self.offsets.is_unstable(partition)
        });
        let partitions = BTreeSet::from_iter(stale_offsets.map(|(partition, _)| partition.clone()));
        if !partitions.is_empty() && self.members.check_alive().is_ok() {
            self.remove(cx, &partitions, None);
        }
    }

    /// Has `expire` look at the group at the next retention check.
    pub fn review_soon(&mut self, cx: &mut Context) {
        self.review_after(cx, Duration::ZERO);
    }

    /// Checks fall on multiples of the interval, so that all groups share one wake-up.
    fn review_after(&mut self, cx: &mut Context, delay: Duration) {
        let at = cx.now.time.next_check(delay, cx.config.retention_check_interval);
        if !cx.timers.rings_by(&self.review, at) {
            cx.timers.set(
                &mut self.review,
                at,
                Timer::Retention { group: self.members.id().clone() },
            );
        }
    }

    /// Removes what is past its retention, and sleeps until the next offset will be.
    pub fn expire(&mut self, cx: &mut Context) {
        // Whatever ends either condition asks for another review.
        if self.members.check_alive().is_err() || self.members.expects_members() {
            return;
        }
        let (mut doomed, mut next) = (BTreeSet::new(), None::<Timestamp>);
        for (partition, offset) in self.offsets.committed() {
            let since = self.members.unused_since(&partition.topic, offset);
            let Some(since) = since.filter(|_| !self.offsets.is_unstable(partition)) else {
                continue;
            };
            let expiry = offset.expires_at.unwrap_or(since + cx.config.offsets_retention);
            if expiry <= cx.now.wall {
                doomed.insert(partition.clone());
            } else {
                next = Some(next.map_or(expiry, |next| next.min(expiry)));
            }
        }
        if !doomed.is_empty() || self.ends_without(&doomed) {
            self.remove(cx, &doomed, None);
        } else if let Some(next) = next {
            self.review_after(cx, next - cx.now.wall);
        }
    }

    fn ends_without(&self, doomed: &BTreeSet<TopicPartition>) -> bool {
        self.members.is_empty()
            && self.offsets.partitions().all(|partition| doomed.contains(partition))
    }

    /// Writes tombstones for offsets, and for the group if it is empty and has no others.
    fn remove(
        &mut self,
        cx: &mut Context,
        doomed: &BTreeSet<TopicPartition>,
        waiter: Option<Waiter>,
    ) {
        let id = self.members.id().clone();
        let mut keys: Vec<Bytes> =
            doomed.iter().map(|partition| Key::offset(&id, partition).encode()).collect();
        let mut hold = Hold::Nothing;
        if self.ends_without(doomed) {
            self.set_dead(true);
            hold = Hold::Group;
            keys.extend(self.members.has_history().then(|| Key::Group(&id).encode()));
        }
        cx.append(&id, tombstones(&keys), hold, waiter);
    }
}

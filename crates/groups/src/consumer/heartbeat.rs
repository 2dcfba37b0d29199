//! ConsumerGroupHeartbeat: how a member joins, stays, gives up partitions and leaves.

use std::collections::BTreeSet;
use std::time::Duration;

use zooka_types::{ApiError, ErrorCode};

use super::Consumers;
use super::member::{Member, Profile};
use super::store::{Reply, Waiting};
use crate::context::{Context, Progress};
use crate::machine::Ticket;
use crate::{
    Answer, Assignor, Beat, Generation, Identity, Partitions, Standing, Subscription, Text,
};

/// How soon a member asks again while its partitions are on their way to it.
const SHORT_INTERVAL: Duration = Duration::from_millis(500);

impl Consumers {
    pub fn heartbeat(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        mut beat: Beat,
    ) -> Result<Progress, ApiError> {
        self.see_topics(cx)?;
        if beat.epoch < Generation::JOIN {
            return self.leave(cx, ticket, beat);
        }
        let mut is_new = false;
        if beat.epoch == Generation::JOIN {
            if beat.member.member_id.is_empty() {
                beat.member.member_id = cx.new_member_id("consumer");
            }
            self.check_released(&beat.member)?;
            is_new = self.admit(cx, &beat.member)?;
            // Nothing carries over from whoever had its place.
            beat.topics.get_or_insert_default();
            beat.pattern.get_or_insert_default();
        } else {
            self.check_heartbeat(&beat)?;
        }

        let (id, is_join) = (beat.member.member_id, beat.epoch == Generation::JOIN);
        let member = self.member(&id);
        let old = if is_join { Profile::default() } else { member.profile.clone() };
        member.is_told &= beat.epoch == member.epoch
            && (beat.rebalance_timeout.is_none() || beat.owned.is_none());
        member.heard = beat.epoch;
        let subscription = member.subscription;
        let profile = Profile {
            client_id: beat.client_id,
            client_host: beat.client_host,
            rack: beat.rack.or(old.rack),
            rebalance_timeout: beat.rebalance_timeout.unwrap_or(old.rebalance_timeout),
            assignor: beat.assignor.as_deref().and_then(Assignor::named).or(old.assignor),
            guest: None,
        };
        self.set_profile(cx, &id, profile);
        if beat.topics.is_some() || beat.pattern.is_some() {
            let old = &self.subscriptions.get(subscription).asked;
            let pattern = beat.pattern.or_else(|| old.pattern.clone());
            let subscription = Subscription {
                topics: beat.topics.unwrap_or_else(|| old.topics.clone()),
                pattern: pattern.filter(|pattern| !pattern.is_empty()),
            };
            self.subscribe(cx, &id, &subscription);
        }
        let mut subscription = self.members[&id].subscription;
        self.is_stale |= self.subscriptions.authorize(&mut subscription, beat.sight);
        self.member(&id).subscription = subscription;
        self.renew_session(cx, &id);

        // It waits for new targets only if they are about to be computed, or must not get its old one.
        let waits_for_targets =
            self.is_stale && (self.journal.is_ready(cx) || self.has_unmatched_target(&id));
        if !waits_for_targets && self.is_stored(&id) {
            self.advance(cx, &id, beat.owned.as_ref());
            if self.is_stored(&id) {
                return Ok(Progress::Answered(self.standing(cx, &id)));
            }
        }
        let reply = Reply::Standing;
        Ok(self.journal.park(Waiting { ticket, member: id, owned: beat.owned, is_new, reply }))
    }

    /// Whether the member's target has a topic that its pattern may no longer match.
    fn has_unmatched_target(&self, id: &Text) -> bool {
        let member = &self.members[id];
        let entry = self.subscriptions.get(member.subscription);
        entry.asked.pattern.is_some() && {
            let topic_ids = BTreeSet::from_iter(entry.found.values().map(|topic| topic.id));
            member.target.iter().any(|(topic_id, _)| !topic_ids.contains(topic_id))
        }
    }

    fn check_released(&self, joiner: &Identity) -> Result<(), ApiError> {
        match self.holder_of(joiner.instance_id.as_ref()).map(|id| (id, &self.members[id])) {
            Some((id, holder))
                if *id != joiner.member_id && !holder.is_away && !holder.is_guest() =>
            {
                Err(ErrorCode::UnreleasedInstanceId.because(
                    "another member has this instance id; stop it, or wait for its session to end",
                ))
            }
            _ => Ok(()),
        }
    }

    fn check_heartbeat(&self, beat: &Beat) -> Result<(), ApiError> {
        let member = self.find(&beat.member)?;
        let is_its_own = |it| member.assigned.contains(it) || member.revoking.contains(it);
        let is_current = !member.is_away
            && !member.is_guest()
            && (member.heard..=member.epoch).contains(&beat.epoch)
            && (beat.epoch >= member.fence || beat.owned.iter().flatten().all(is_its_own));
        match is_current {
            true => Ok(()),
            false => Err(ErrorCode::FencedMemberEpoch
                .because("the member's epoch is over; give up all partitions and join again")),
        }
    }

    /// Finds the joiner its place: its own, that of its instance, or a new one. Returns whether
    /// it is new.
    pub(super) fn admit(&mut self, cx: &mut Context, joiner: &Identity) -> Result<bool, ApiError> {
        let id = &joiner.member_id;
        let place = self.holder_of(joiner.instance_id.as_ref()).unwrap_or(id).clone();
        if place != *id && self.members.contains_key(id) {
            return Err(ErrorCode::InvalidRequest.because("another member has this member id"));
        }
        let old = self.take(cx, &place);
        let is_new = old.is_none();
        if is_new {
            cx.config.consumer.check_room(self.members.len())?;
        }
        let mut member = old.unwrap_or_else(|| {
            let subscription = self.subscriptions.hold(&Subscription::default());
            Box::new(Member { subscription, fence: self.epoch.next(), ..Member::default() })
        });
        (member.identity, member.is_away, member.is_told) = (joiner.clone(), false, false);
        member.awaits = cx.next_write();
        self.insert(member);
        self.is_stale |= is_new;
        self.journal.is_dirty = true;
        Ok(is_new)
    }

    fn leave(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        beat: Beat,
    ) -> Result<Progress, ApiError> {
        let is_static = self.find(&beat.member)?.identity.instance_id.is_some();
        let id = beat.member.member_id;
        if beat.epoch == Generation::LEAVE {
            self.expel(cx, &id, "left");
        } else if is_static {
            self.member(&id).is_away = true;
            self.advance(cx, &id, Some(&Partitions::new()));
            self.renew_session(cx, &id);
            self.touch(cx, &id);
        } else {
            return Err(ErrorCode::InvalidRequest.because("only a static member leaves with -2"));
        }
        let reply = Reply::Left(beat.epoch);
        Ok(self.journal.park(Waiting { ticket, member: id, owned: None, is_new: false, reply }))
    }

    pub(super) fn set_profile(&mut self, cx: &Context, id: &Text, profile: Profile) {
        let old = std::mem::replace(&mut self.member(id).profile, profile.clone());
        self.is_stale |= old.assignor != profile.assignor;
        if old != profile {
            self.touch(cx, id);
        }
    }

    pub(super) fn subscribe(&mut self, cx: &Context, id: &Text, subscription: &Subscription) {
        if *self.subscriptions.get(self.members[id].subscription).asked == *subscription {
            return;
        }
        let new = self.subscriptions.hold(subscription);
        let old = std::mem::replace(&mut self.member(id).subscription, new);
        self.subscriptions.release(old);
        self.is_stale = true;
        self.touch(cx, id);
    }

    pub(super) fn advance(&mut self, cx: &mut Context, id: &Text, owned: Option<&Partitions>) {
        let member = self.members.get_mut(id).expect("the caller has found it");
        let before = member.epoch;
        let moved = member.advance(self.epoch, owned, &mut self.held);
        member.is_told &= !moved;
        if member.epoch != before {
            member.awaits = member.awaits.max(self.journal.epoch_awaits);
        }
        if member.epoch != before || member.revoking.is_empty() {
            cx.timers.cancel(&mut member.deadline);
        }
        if !member.revoking.is_empty() {
            self.hurry(cx, id);
        }
        if moved {
            self.touch(cx, id);
        }
    }

    pub(super) fn standing(&mut self, cx: &Context, id: &Text) -> Answer {
        let (config, is_stale) = (&cx.config.consumer, self.is_stale);
        let member = self.member(id);
        let mut interval = config.heartbeat_interval.min(config.session_timeout / 2);
        if is_stale || !member.is_settled {
            interval = interval.min(SHORT_INTERVAL);
        }
        let was_told = std::mem::replace(&mut member.is_told, true);
        let assignment = (!was_told).then(|| member.assigned.clone());
        Answer::Standing(Standing {
            member_id: id.clone(),
            epoch: member.epoch,
            interval,
            assignment,
        })
    }
}

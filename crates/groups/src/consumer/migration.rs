//! A group's move from the classic protocol to the consumer protocol, and back.

use zooka_types::{ApiError, ErrorCode};

use super::member::{Guest, Member, Profile};
use super::{Consumers, STAND_IN};
use crate::classic::Classic;
use crate::context::Context;
use crate::embedded::{Assignment, CONSUMER, Metadata};
use crate::format::{StoredGroup, StoredMember};
use crate::{GroupState, Identity, Subscription};

impl Consumers {
    /// Takes over a classic group's members with what they own. The caller drops `classic`.
    pub fn upgrade(
        cx: &mut Context,
        classic: &mut Classic,
        joiner: &Identity,
    ) -> Result<Consumers, ApiError> {
        classic.check_alive()?;
        let stored = classic.to_record();
        let mut group =
            Consumers { id: classic.id().clone(), epoch: stored.generation, ..Default::default() };
        group.see_topics(cx)?;
        // The record was unreadable. Its members may own anything until the stand-in's session ends.
        if stored.members.iter().any(|it| *it.described.identity.member_id == *STAND_IN) {
            return Err(ErrorCode::CoordinatorLoadInProgress.into());
        }
        if classic.state() != GroupState::Empty {
            let refuse = |cause: &str| {
                ErrorCode::GroupIdNotFound.because(format_args!(
                    "the group has members on the classic protocol, and {cause}; \
                     stop them first, or use group.protocol=classic"
                ))
            };
            if !cx.config.consumer.upgrades {
                return Err(refuse("group.consumer.migration.policy forbids an upgrade"));
            }
            if stored.members.len() > cx.config.consumer.member_limit() {
                return Err(refuse("more of them than group.consumer.max.size"));
            }
            if *stored.protocol_type != *CONSUMER {
                return Err(refuse("they are not consumers"));
            }
            // In a rebalance nobody knows who owns what. Clients retry on this code.
            if !classic.is_at_rest() {
                return Err(ErrorCode::CoordinatorLoadInProgress.into());
            }
            group.adopt(classic, &stored).ok_or_else(|| refuse("an assignor of their own"))?;
            // A joiner that will be refused must not cost the others their assignments.
            if group.holder_of(joiner.instance_id.as_ref()).is_none() {
                cx.config.consumer.check_room(group.members.len())?;
            }
            tracing::info!("group {:?} moves to the consumer protocol", group.id);
        }
        classic.stop(cx);
        group.start(cx);
        Ok(group)
    }

    fn adopt(&mut self, classic: &Classic, stored: &StoredGroup) -> Option<()> {
        let catalog = self.subscriptions.catalog.clone();
        let mut claims = Vec::new();
        for StoredMember { described, rebalance_timeout, session_timeout } in &stored.members {
            let metadata = Metadata::decode(&described.metadata).ok()?;
            let assignment = Assignment::decode(&described.assignment).ok();
            let assignment = assignment.filter(|it| it.user_data.is_empty())?;
            let mut assigned = catalog.partitions(&assignment.partitions);
            assigned.retain(|partition| !self.held.contains(partition));
            let id = &described.identity.member_id;
            claims.push((id, catalog.partitions(&metadata.owned)));
            let topics = metadata.topics.into_iter().collect();
            let guest =
                Guest { session_timeout: *session_timeout, protocols: classic.protocols_of(id) };
            let subscription = self.subscriptions.hold(&Subscription { topics, pattern: None });
            self.insert(Box::new(Member {
                identity: described.identity.clone(),
                profile: Profile {
                    client_id: described.client_id.clone(),
                    client_host: described.client_host.clone(),
                    rebalance_timeout: *rebalance_timeout,
                    guest: Some(guest),
                    ..Profile::default()
                },
                subscription,
                epoch: self.epoch,
                fence: self.epoch,
                target: assigned.clone(),
                assigned,
                ..Member::default()
            }));
        }
        // A cooperative member may still be giving up what its leader has assigned to nobody.
        for (id, mut owned) in claims {
            owned.retain(|partition| self.held.insert(*partition));
            let member = self.member(id);
            (member.is_settled, member.revoking) = (owned.is_empty(), owned);
        }
        Some(())
    }

    /// The classic group that takes this one's place: once it is empty, or once only classic
    /// members are left and all of them are in one generation.
    pub fn downgrade(&mut self, cx: &mut Context) -> Option<Classic> {
        if self.members.is_empty() {
            return Some(Classic::restore(self.id.clone(), self.to_record(cx)));
        }
        let is_due = cx.config.consumer.downgrades
            && self.journal.is_idle()
            && self.members.values().all(|member| member.is_guest())
            && self.state() == GroupState::Stable;
        if !is_due {
            return None;
        }
        let protocol = self.shared_protocol();
        let members = self.as_classic_members(cx).into_iter().filter_map(|described| {
            let profile = self.take(cx, &described.identity.member_id)?.profile;
            let (rebalance_timeout, session_timeout) =
                (profile.rebalance_timeout, profile.guest?.session_timeout);
            Some(StoredMember { described, rebalance_timeout, session_timeout })
        });
        let members = members.collect();
        cx.timers.cancel(&mut self.journal.alarm);
        let stored = StoredGroup { protocol, members, ..self.to_record(cx) };
        let mut classic = Classic::restore(self.id.clone(), stored);
        classic.start(cx);
        // Only a rebalance gives the group a leader, which watches its topics from then on.
        classic.rebalance(cx, format_args!("it moves back to the classic protocol"));
        Some(classic)
    }
}

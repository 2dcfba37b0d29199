//! Classic members of a group on the consumer protocol. The coordinator assigns for them too, and
//! tells one to join again whenever it has a step to take. None of them leads.

use zooka_types::ErrorCode;

use super::member::{Guest, Member, Profile};
use super::store::{Reply, Waiting};
use super::{Consumers, STAND_IN};
use crate::classic::check_lengths;
use crate::context::{Context, Progress};
use crate::embedded::{Assignment, CONSUMER, Metadata};
use crate::machine::Ticket;
use crate::{Answer, Generation, Identity, Join, Joined, Subscription, Sync, Synced, Text};

/// Clients offer two or three. Each is compared with each of every other member.
const MAX_PROTOCOLS: usize = 32;

impl Consumers {
    pub fn join(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        mut join: Join,
    ) -> Result<Progress, ErrorCode> {
        self.see_topics(cx)?;
        join.protocols.truncate(MAX_PROTOCOLS);
        let protocols = Vec::from_iter(join.protocols.iter().map(|it| it.name.clone()));
        let metadata = (join.protocols.first())
            .filter(|_| *join.protocol_type == *CONSUMER && self.shared(&protocols).is_some())
            .and_then(|protocol| Metadata::decode(&protocol.metadata).ok())
            .ok_or(ErrorCode::InconsistentGroupProtocol)?;
        let instance = join.member.instance_id.as_ref();
        if join.member.member_id.is_empty() {
            let member_id = cx.new_member_id(instance.unwrap_or(&join.client_id));
            check_lengths(&member_id, &join)?;
            if instance.is_none() && join.takes_member_id {
                let error = ErrorCode::MemberIdRequired;
                return Ok(Progress::Answered(Answer::JoinRefused { error, member_id }));
            }
            join.member.member_id = member_id;
        } else if *join.member.member_id == *STAND_IN {
            // Back on the classic protocol, its assignment would be loaded as the group's members.
            return Err(ErrorCode::UnknownMemberId);
        } else if instance.is_some() || self.members.contains_key(&join.member.member_id) {
            self.guest(&join.member)?;
        }
        let id = join.member.member_id.clone();
        check_lengths(&id, &join)?;
        let is_new = self.admit(cx, &join.member).map_err(|error| error.code)?;
        let profile = Profile {
            client_id: join.client_id,
            client_host: join.client_host,
            rebalance_timeout: join.rebalance_timeout,
            guest: Some(Guest { session_timeout: join.session_timeout, protocols }),
            ..Profile::default()
        };
        self.set_profile(cx, &id, profile);
        let topics = metadata.topics.into_iter().collect();
        self.subscribe(cx, &id, &Subscription { topics, pattern: None });
        self.renew_session(cx, &id);
        let owned = Some(self.subscriptions.catalog.partitions(&metadata.owned));
        Ok(self.journal.park(Waiting { ticket, member: id, owned, is_new, reply: Reply::Joined }))
    }

    pub(super) fn joined(&self, id: &Text) -> Answer {
        let member = &self.members[id];
        Answer::Joined(Joined {
            member_id: id.clone(),
            generation: member.epoch,
            protocol_type: CONSUMER.into(),
            protocol: protocol_of(member),
            leader: Text::default(),
            skip_assignment: false,
            members: Vec::new(),
        })
    }

    pub fn sync(&mut self, cx: &mut Context, sync: Sync) -> Result<Progress, ErrorCode> {
        let id = &sync.member.member_id;
        self.hear_guest(cx, &sync.member, sync.generation)?;
        let member = &self.members[id];
        let protocol = sync.protocol.unwrap_or_else(|| protocol_of(member));
        if sync.protocol_type.is_some_and(|name| *name != *CONSUMER)
            || member.profile.guest.iter().any(|guest| !guest.protocols.contains(&protocol))
        {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        if !self.is_stored(id) {
            return Err(ErrorCode::RebalanceInProgress);
        }
        let shares = self.subscriptions.catalog.shares(&member.assigned);
        let assignment = Assignment::encode(&shares, &[]);
        let synced = Synced { protocol_type: CONSUMER.into(), protocol, assignment };
        Ok(Progress::Answered(Answer::Synced(synced)))
    }

    pub fn guest_heartbeat(
        &mut self,
        cx: &mut Context,
        sender: &Identity,
        generation: Generation,
    ) -> Result<(), ErrorCode> {
        self.hear_guest(cx, sender, generation)?;
        if self.members[&sender.member_id].can_advance(self.epoch, &self.held) {
            self.hurry(cx, &sender.member_id);
            return Err(ErrorCode::RebalanceInProgress);
        }
        Ok(())
    }

    /// LeaveGroup, by which an operator can remove a member of either protocol.
    pub fn remove(&mut self, cx: &mut Context, leaver: &Identity) -> Result<(), ErrorCode> {
        let id = match leaver.member_id.is_empty() {
            true => {
                self.holder_of(leaver.instance_id.as_ref()).ok_or(ErrorCode::UnknownMemberId)?
            }
            false => &self.find(leaver)?.identity.member_id,
        };
        self.expel(cx, &id.clone(), "left");
        Ok(())
    }

    pub(super) fn shared_protocol(&self) -> Option<Text> {
        self.shared(&self.guests().next()?.protocols).cloned()
    }

    /// The first of `protocols` that every classic member supports.
    fn shared<'a>(&self, protocols: &'a [Text]) -> Option<&'a Text> {
        protocols.iter().find(|name| self.guests().all(|guest| guest.protocols.contains(name)))
    }

    fn guests(&self) -> impl Iterator<Item = &Guest> {
        self.members.values().filter_map(|member| member.profile.guest.as_ref())
    }

    fn guest(&self, sender: &Identity) -> Result<&Member, ErrorCode> {
        Some(self.find(sender)?).filter(|it| it.is_guest()).ok_or(ErrorCode::UnknownMemberId)
    }

    fn hear_guest(
        &mut self,
        cx: &mut Context,
        sender: &Identity,
        generation: Generation,
    ) -> Result<(), ErrorCode> {
        self.see_topics(cx)?;
        let member = self.guest(sender)?;
        if generation != member.epoch {
            // The answer to its last join may have been lost, or may be waiting for the log.
            let is_behind = (member.fence..member.epoch).contains(&generation);
            return Err(match is_behind {
                true => ErrorCode::RebalanceInProgress,
                false => ErrorCode::IllegalGeneration,
            });
        }
        self.renew_session(cx, &sender.member_id);
        Ok(())
    }
}

fn protocol_of(member: &Member) -> Text {
    member
        .profile
        .guest
        .iter()
        .flat_map(|guest| &guest.protocols)
        .next()
        .cloned()
        .unwrap_or_default()
}

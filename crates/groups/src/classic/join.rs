//! JoinGroup: who gets in, and whether that takes a rebalance.

use std::time::Duration;

use bytes::Bytes;
use zooka_types::ErrorCode;

use super::Classic;
use super::members::{Member, drop_repeats, weight};
use crate::context::{Context, Progress, Timer, Waiter};
use crate::format::MAX_TEXT_BYTES;
use crate::machine::Ticket;
use crate::timers::Alarm;
use crate::{Answer, Generation, GroupState, Identity, Join, Joined, Text};

/// How long a first join may wait for a rebalance. Its client may have given up long before.
const NEW_MEMBER_TIMEOUT: Duration = Duration::from_mins(5);

/// What the members of one group may hold, with the ids that were handed out and not used yet.
const MAX_GROUP_BYTES: usize = 64 << 20;

/// A static member that came back to a stable group. It waits for its new id to be stored.
pub(crate) struct Replacement {
    ticket: Ticket,
    old_id: Text,
    new_id: Text,
    can_skip_assignment: bool,
}

fn refused(error: ErrorCode, member_id: Text) -> Answer {
    Answer::JoinRefused { error, member_id }
}

impl Classic {
    pub fn join(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        mut join: Join,
    ) -> Result<Progress, ErrorCode> {
        self.check_alive()?;
        drop_repeats(&mut join.protocols);
        let id = join.member.member_id.clone();
        let progress = if !self.has_room_for(cx, &id) || !self.has_memory_for(&join) {
            self.remove(cx, &id);
            Progress::Answered(refused(ErrorCode::GroupMaxSizeReached, Text::default()))
        } else if !self.shares_a_protocol(&join) {
            return Err(ErrorCode::InconsistentGroupProtocol);
        } else if id.is_empty() {
            self.join_without_id(cx, ticket, join)?
        } else if self.pending.contains_key(&id) && join.member.instance_id.is_none() {
            check_lengths(&id, &join)?;
            self.remove(cx, &id);
            self.add(cx, ticket, id, join)
        } else {
            self.rejoin(cx, ticket, join)?
        };
        self.complete_join_if_all_came(cx);
        Ok(progress)
    }

    fn has_room_for(&self, cx: &Context, id: &Text) -> bool {
        let limit = cx.config.max_group_size;
        match self.state {
            GroupState::Empty | GroupState::Dead => true,
            // Counting only those who came lets a group that is too large shrink.
            GroupState::PreparingRebalance => {
                self.joining.contains_key(id) || self.joining.len() < limit
            }
            _ => self.members.get(id).is_some() || self.members.len() < limit,
        }
    }

    fn has_memory_for(&self, join: &Join) -> bool {
        let Identity { member_id, instance_id } = &join.member;
        let old_id = self.members.id_of_instance(instance_id.as_ref()).unwrap_or(member_id);
        let old = self.members.get(old_id).map_or(0, Member::weight);
        let new = weight(&join.client_id, &join.member, &join.protocols);
        // Taking them all for as long as this one's bounds their memory, and needs no tally.
        let unused = if member_id.is_empty() { self.pending.len() } else { 0 };
        let unused = unused * weight(&join.client_id, &join.member, &[]);
        new <= old || self.members.weight - old + new + unused <= MAX_GROUP_BYTES
    }

    fn shares_a_protocol(&self, join: &Join) -> bool {
        let type_fits = match self.state {
            GroupState::Empty => !join.protocol_type.is_empty(),
            _ => self.protocol_type.as_ref() == Some(&join.protocol_type),
        };
        type_fits && join.protocols.iter().any(|protocol| self.members.all_support(protocol))
    }

    fn join_without_id(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        join: Join,
    ) -> Result<Progress, ErrorCode> {
        let instance = join.member.instance_id.as_ref();
        let id = cx.new_member_id(instance.unwrap_or(&join.client_id));
        check_lengths(&id, &join)?;
        if let Some(old_id) = self.members.id_of_instance(instance).cloned() {
            return Ok(self.replace(cx, ticket, old_id, id, join));
        }
        if instance.is_some() || !join.takes_member_id {
            return Ok(self.add(cx, ticket, id, join));
        }
        let timer = Timer::Session { group: self.id.clone(), member: id.clone() };
        cx.ring_after(self.pending.entry(id.clone()).or_default(), join.session_timeout, timer);
        Ok(Progress::Answered(refused(ErrorCode::MemberIdRequired, id)))
    }

    fn add(&mut self, cx: &mut Context, ticket: Ticket, id: Text, join: Join) -> Progress {
        let mut session = Alarm::default();
        let timer = Timer::Session { group: self.id.clone(), member: id.clone() };
        cx.ring_after(&mut session, NEW_MEMBER_TIMEOUT, timer);
        self.protocol_type = Some(join.protocol_type);
        self.leader.get_or_insert_with(|| id.clone());
        self.members.insert(Box::new(Member {
            identity: Identity { member_id: id.clone(), instance_id: join.member.instance_id },
            client_id: join.client_id,
            client_host: join.client_host,
            session_timeout: join.session_timeout,
            rebalance_timeout: join.rebalance_timeout,
            protocols: join.protocols,
            assignment: Bytes::new(),
            is_new: true,
            session,
        }));
        self.joining.insert(id.clone(), ticket);
        if let Some(delay) = &mut self.initial_delay {
            delay.extend |= self.generation == Generation(0);
        }
        self.rebalance(cx, format_args!("{id:?} joined"));
        Progress::Parked
    }

    fn rejoin(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        mut join: Join,
    ) -> Result<Progress, ErrorCode> {
        let id = join.member.member_id.clone();
        let unchanged = self.members.check(&join.member)?.protocols == join.protocols;
        check_lengths(&id, &join)?;
        // Such a member missed its answer. A leader's join to a stable group is different: it is
        // how the leader asks to assign again.
        let repeats = match self.state {
            GroupState::CompletingRebalance => unchanged,
            GroupState::Stable => unchanged && !self.is_leader(&id),
            _ => false,
        };
        if repeats {
            return Ok(Progress::Answered(Answer::Joined(self.joined(&id))));
        }
        let reason = join.reason.take().unwrap_or_default();
        self.update(cx, ticket, &id, join);
        self.rebalance(cx, format_args!("{id:?} joined again, saying {reason:?}"));
        Ok(Progress::Parked)
    }

    fn update(&mut self, cx: &mut Context, ticket: Ticket, id: &Text, join: Join) {
        if let Some(mut member) = self.members.remove(id) {
            member.protocols = join.protocols;
            member.session_timeout = join.session_timeout;
            member.rebalance_timeout = join.rebalance_timeout;
            self.members.insert(member);
        }
        cx.refuse(self.joining.insert(id.clone(), ticket), ErrorCode::RebalanceInProgress);
    }

    fn replace(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        old_id: Text,
        new_id: Text,
        join: Join,
    ) -> Progress {
        let can_skip_assignment = join.can_skip_assignment;
        self.rename(cx, &old_id, &new_id);
        self.update(cx, ticket, &new_id, join);
        // In a rebalance that is completing, the leader would assign to the old id.
        if self.state == GroupState::Stable && self.vote() == self.protocol {
            let replacement = Replacement { ticket, old_id, new_id, can_skip_assignment };
            self.store(cx, Some(Waiter::Replacement(Box::new(replacement))));
        } else {
            self.rebalance(cx, format_args!("{new_id:?} took the place of {old_id:?}"));
        }
        Progress::Parked
    }

    /// Gives a static member another id, and fences the process that has the old one.
    fn rename(&mut self, cx: &mut Context, old_id: &Text, new_id: &Text) {
        let Some(mut member) = self.members.remove(old_id) else { return };
        member.identity.member_id = new_id.clone();
        self.members.insert(member);
        cx.refuse(self.joining.remove(old_id), ErrorCode::FencedInstanceId);
        cx.refuse(self.syncing.remove(old_id), ErrorCode::FencedInstanceId);
        if self.unsynced.remove(old_id) {
            self.unsynced.insert(new_id.clone());
        }
        if self.is_leader(old_id) {
            self.leader = Some(new_id.clone());
        }
        self.renew_session(cx, new_id);
    }

    pub fn replacement_stored(
        &mut self,
        cx: &mut Context,
        replacement: Replacement,
        outcome: Result<(), ErrorCode>,
    ) {
        let Replacement { ticket, old_id, new_id, can_skip_assignment } = replacement;
        // A rebalance that began meanwhile answers the join.
        if self.state != GroupState::Stable || self.joining.get(&new_id) != Some(&ticket) {
            return;
        }
        self.joining.remove(&new_id);
        if let Err(error) = outcome {
            self.rename(cx, &new_id, &old_id);
            return cx.reply(ticket, Ok(refused(self.store_error(error), Text::default())));
        }
        self.renew_session(cx, &new_id);
        let mut joined = self.joined(&new_id);
        // A stable group would ignore a new assignment. An old client refrains from making one
        // only if it takes someone else for the leader.
        if self.is_leader(&new_id) && can_skip_assignment {
            joined.skip_assignment = true;
        } else if self.is_leader(&new_id) {
            joined.leader = old_id;
            joined.members.clear();
        }
        cx.reply(ticket, Ok(Answer::Joined(joined)));
    }

    pub(super) fn joined(&self, id: &Text) -> Joined {
        let members = self.is_leader(id).then(|| self.members.metadata(self.protocol.as_ref()));
        Joined {
            member_id: id.clone(),
            generation: self.generation,
            protocol_type: self.protocol_type.clone().unwrap_or_default(),
            protocol: self.protocol.clone().unwrap_or_default(),
            leader: self.leader.clone().unwrap_or_default(),
            skip_assignment: false,
            members: members.unwrap_or_default(),
        }
    }
}

/// One member with a name that cannot be stored would fail every rebalance of its group.
pub(crate) fn check_lengths(id: &Text, join: &Join) -> Result<(), ErrorCode> {
    let names = join.protocols.iter().map(|protocol| &protocol.name);
    let mut texts = names.chain([id, &join.client_id, &join.client_host, &join.protocol_type]);
    if texts.any(|text| text.len() > MAX_TEXT_BYTES) {
        return Err(ErrorCode::InvalidRequest);
    }
    Ok(())
}

//! The membership of a group on the classic protocol.
//!
//! Empty -> PreparingRebalance (members join) -> CompletingRebalance (the leader assigns) -> Stable.

mod join;
mod members;
mod rebalance;
mod session;
mod sync;

use std::collections::{BTreeMap, BTreeSet};

use zooka_types::{ErrorCode, Timestamp, TopicName};

pub(crate) use self::join::{Replacement, check_lengths};
use self::members::{Member, Members, Parked};
use self::rebalance::InitialDelay;
use crate::consumer::STAND_IN;
use crate::context::{Context, Hold, Waiter};
use crate::embedded::{CONSUMER, Metadata};
use crate::format::{Key, StoredGroup, StoredMember};
use crate::machine::{Record, translate};
use crate::timers::Alarm;
use crate::{
    CommittedOffset, Description, Generation, GroupKind, GroupState, Identity, Listed, Protocol,
    Text,
};

pub(crate) struct Classic {
    // Durable as of the last record, which a failover goes back to.
    id: Text,
    state_since: Option<Timestamp>,
    generation: Generation,
    /// `None` for a group that only ever held offsets.
    protocol_type: Option<Text>,
    protocol: Option<Text>,
    /// A member, whenever there is one.
    leader: Option<Text>,
    members: Members,

    // Lost in a failover.
    state: GroupState,
    /// What the current generation reads, if its members are consumers and say so legibly.
    topics: Option<BTreeSet<TopicName>>,
    /// Ids that were handed out and have not joined yet.
    pending: BTreeMap<Text, Alarm>,
    joining: Parked,
    syncing: Parked,
    /// Members that have not sent a sync in this generation.
    unsynced: BTreeSet<Text>,
    initial_delay: Option<InitialDelay>,
    /// The leader's assignment for this generation is on its way to the log.
    assigned: bool,
    phase_end: Alarm,
}

impl Classic {
    pub fn new(id: Text) -> Classic {
        Classic {
            id,
            state_since: None,
            generation: Generation(0),
            protocol_type: None,
            protocol: None,
            leader: None,
            members: Members::default(),
            state: GroupState::Empty,
            topics: None,
            pending: BTreeMap::new(),
            joining: Parked::new(),
            syncing: Parked::new(),
            unsynced: BTreeSet::new(),
            initial_delay: None,
            assigned: false,
            phase_end: Alarm::default(),
        }
    }

    pub fn restore(id: Text, stored: StoredGroup) -> Classic {
        let mut members = Members::default();
        for StoredMember { described, rebalance_timeout, session_timeout } in stored.members {
            let name = stored.protocol.clone().unwrap_or_default();
            members.insert(Box::new(Member {
                identity: described.identity,
                client_id: described.client_id,
                client_host: described.client_host,
                session_timeout,
                rebalance_timeout,
                protocols: vec![Protocol { name, metadata: described.metadata }],
                assignment: described.assignment,
                is_new: false,
                session: Alarm::default(),
            }));
        }
        let leader = stored.leader.filter(|leader| members.get(leader).is_some());
        Classic {
            state: if members.is_empty() { GroupState::Empty } else { GroupState::Stable },
            state_since: stored.state_since,
            generation: stored.generation,
            protocol_type: Some(stored.protocol_type).filter(|name| !name.is_empty()),
            protocol: stored.protocol,
            leader: leader.or_else(|| members.ids().next().cloned()),
            members,
            ..Classic::new(id)
        }
    }

    /// Gives each restored member a whole session in which to find its new coordinator.
    pub fn start(&mut self, cx: &mut Context) {
        self.read_subscriptions();
        self.renew_all_sessions(cx);
        if self.members.len() > cx.config.max_group_size {
            self.rebalance(cx, format_args!("it has more members than group.max.size"));
        }
    }

    /// Cancels the deadlines of a group that no request waits for, and that is about to be dropped.
    pub fn stop(&mut self, cx: &mut Context) {
        cx.timers.cancel(&mut self.phase_end);
        self.members.iter_mut().for_each(|member| cx.timers.cancel(&mut member.session));
        self.pending.values_mut().for_each(|alarm| cx.timers.cancel(alarm));
    }

    pub fn id(&self) -> &Text {
        &self.id
    }

    pub fn state(&self) -> GroupState {
        self.state
    }

    pub fn generation(&self) -> Generation {
        self.generation
    }

    /// An empty group counts as of the protocol that its last members used.
    pub fn kind(&self) -> GroupKind {
        match (self.state, self.protocol.as_deref()) {
            (GroupState::Empty, Some(STAND_IN)) => GroupKind::Consumer,
            _ => GroupKind::Classic,
        }
    }

    /// Whether every member's assignment is stored, and no request waits.
    pub fn is_at_rest(&self) -> bool {
        self.state == GroupState::Stable && self.joining.is_empty()
    }

    pub fn protocols_of(&self, id: &str) -> Vec<Text> {
        let protocols = self.members.get(id).into_iter().flat_map(|member| &member.protocols);
        protocols.map(|protocol| protocol.name.clone()).collect()
    }

    /// Whether the log may hold a record of the membership.
    pub fn has_history(&self) -> bool {
        self.generation != Generation(0) || self.protocol_type.is_some()
    }

    pub fn expects_members(&self) -> bool {
        !self.pending.is_empty()
    }

    /// An empty group is dead from when its tombstones are written, unless the log refuses them.
    pub fn set_dead(&mut self, dead: bool) {
        assert!(self.members.is_empty(), "group {:?} is deleted with members", self.id);
        self.state = if dead { GroupState::Dead } else { GroupState::Empty };
    }

    pub fn check_alive(&self) -> Result<(), ErrorCode> {
        match self.state {
            GroupState::Dead => Err(ErrorCode::CoordinatorNotAvailable),
            _ => Ok(()),
        }
    }

    /// Checks that the sender is a member of the current generation.
    fn check(&self, sender: &Identity, generation: Generation) -> Result<&Member, ErrorCode> {
        self.check_alive()?;
        let member = self.members.check(sender)?;
        if generation != self.generation {
            return Err(ErrorCode::IllegalGeneration);
        }
        Ok(member)
    }

    /// A member's commit also counts as its heartbeat.
    pub fn admit_commit(
        &mut self,
        cx: &mut Context,
        sender: &Identity,
        generation: Generation,
    ) -> Result<(), ErrorCode> {
        if generation.0 < 0 && self.state == GroupState::Empty {
            return Ok(());
        }
        self.check(sender, generation)?;
        if self.state == GroupState::CompletingRebalance {
            return Err(ErrorCode::RebalanceInProgress);
        }
        self.renew_session(cx, &sender.member_id);
        Ok(())
    }

    /// A producer need not name a member, and its commit is nobody's heartbeat.
    pub fn admit_commit_in_transaction(
        &self,
        sender: &Identity,
        generation: Generation,
    ) -> Result<(), ErrorCode> {
        if generation.0 < 0 && (self.state == GroupState::Empty || *sender == Identity::default()) {
            return self.check_alive();
        }
        self.check(sender, generation).map(|_| ())
    }

    /// Offsets can be deleted under live members only if we can tell what those read.
    pub fn admit_offset_deletion(&self) -> Result<(), ErrorCode> {
        self.check_alive()?;
        if self.state != GroupState::Empty && !self.is_consumer() {
            return Err(ErrorCode::NonEmptyGroup);
        }
        Ok(())
    }

    pub fn may_read(&self, topic: &TopicName) -> bool {
        self.state != GroupState::Empty
            && self.topics.as_ref().is_none_or(|topics| topics.contains(topic))
    }

    /// When the retention of an offset began. `None` while the group needs it.
    pub fn unused_since(&self, topic: &TopicName, offset: &CommittedOffset) -> Option<Timestamp> {
        match self.state {
            GroupState::Empty if self.protocol_type.is_some() => {
                self.state_since.or(Some(offset.committed_at))
            }
            GroupState::Empty | GroupState::Stable if !self.may_read(topic) => {
                Some(offset.committed_at)
            }
            _ => None,
        }
    }

    pub fn describe(&self) -> Description {
        let protocol = self.protocol.as_ref().filter(|_| self.state == GroupState::Stable);
        Description {
            state: self.state,
            protocol_type: self.protocol_type.clone().unwrap_or_default(),
            protocol: protocol.cloned().unwrap_or_default(),
            members: self.members.iter().map(|member| member.describe(protocol)).collect(),
        }
    }

    pub fn list(&self) -> Listed {
        let protocol_type = self.protocol_type.clone().unwrap_or_default();
        Listed { group: self.id.clone(), kind: self.kind(), state: self.state, protocol_type }
    }

    fn is_consumer(&self) -> bool {
        self.protocol_type.as_deref() == Some(CONSUMER)
    }

    fn is_leader(&self, member: &Text) -> bool {
        self.leader.as_ref() == Some(member)
    }

    fn enter(&mut self, cx: &Context, state: GroupState) {
        self.state = state;
        self.state_since = Some(cx.now.wall);
    }

    fn read_subscriptions(&mut self) {
        let read = || {
            let mut topics = BTreeSet::new();
            for (_, metadata) in self.members.metadata(self.protocol.as_ref()) {
                topics.extend(Metadata::topics(&metadata).ok()?);
            }
            Some(topics)
        };
        self.topics = if self.is_consumer() { read() } else { None };
    }

    pub fn to_record(&self) -> StoredGroup {
        let members = self.members.iter().map(|member| StoredMember {
            described: member.describe(self.protocol.as_ref()),
            rebalance_timeout: member.rebalance_timeout,
            session_timeout: member.session_timeout,
        });
        StoredGroup {
            protocol_type: self.protocol_type.clone().unwrap_or_default(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            state_since: self.state_since,
            members: members.collect(),
        }
    }

    fn store(&self, cx: &mut Context, waiter: Option<Waiter>) {
        let value = Some(self.to_record().encode());
        let record = Record::new(Key::Group(&self.id).encode(), value);
        cx.append(&self.id, vec![vec![record]], Hold::Nothing, waiter);
    }

    /// What members are told when the group's record was not stored.
    fn store_error(&self, error: ErrorCode) -> ErrorCode {
        let told = translate(error, ErrorCode::UnknownServerError, ErrorCode::RebalanceInProgress);
        if told == ErrorCode::UnknownServerError {
            tracing::error!(
                "group {:?} cannot store its members ({error}); raise max.message.bytes of {}",
                self.id,
                TopicName::CONSUMER_OFFSETS
            );
        }
        told
    }
}

//! The membership of a group on Kafka 4's consumer protocol (KIP-848).
//!
//! The coordinator computes a target for each member, and moves each toward it as its heartbeats
//! come. No member hears of a change before the group's record holds it, so the next coordinator
//! knows everything that a member may own.

mod assign;
mod guests;
mod heartbeat;
mod member;
mod migration;
mod record;
mod requests;
mod store;
mod subscription;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use zooka_types::{ApiError, ErrorCode, TopicName};

pub use self::assign::{Assignor, Candidate};
use self::member::{Held, Member};
pub(crate) use self::record::STAND_IN;
pub use self::requests::*;
use self::store::Journal;
pub(crate) use self::store::Stored;
use self::subscription::Subscriptions;
use crate::context::{Context, Timer};
use crate::embedded::{Assignment, CONSUMER, Metadata};
use crate::{DescribedMember, Description, Generation, GroupState, Identity, Partitions, Text};

/// The record names a partition's owner in 15 bits.
const MAX_MEMBERS: usize = 32_767;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConsumerConfig {
    pub session_timeout: Duration,
    pub heartbeat_interval: Duration,
    pub max_size: usize,
    /// The first is the default.
    pub assignors: Vec<Assignor>,
    /// Whether a classic group with members may move to this protocol.
    pub upgrades: bool,
    /// Whether a group moves back once all its members are classic.
    pub downgrades: bool,
}

/// Kafka 4's defaults.
impl Default for ConsumerConfig {
    fn default() -> ConsumerConfig {
        ConsumerConfig {
            session_timeout: Duration::from_secs(45),
            heartbeat_interval: Duration::from_secs(5),
            max_size: usize::MAX,
            assignors: Assignor::ALL.to_vec(),
            upgrades: true,
            downgrades: true,
        }
    }
}

impl ConsumerConfig {
    fn member_limit(&self) -> usize {
        self.max_size.min(MAX_MEMBERS)
    }

    fn check_room(&self, members: usize) -> Result<(), ApiError> {
        if members < self.member_limit() {
            return Ok(());
        }
        Err(ErrorCode::GroupMaxSizeReached.because(format_args!(
            "the group has its {} members already; see group.consumer.max.size",
            self.member_limit()
        )))
    }

    pub(crate) fn default_assignor(&self) -> Assignor {
        self.assignors.first().copied().unwrap_or(Assignor::Uniform)
    }
}

/// Between events it has at least one member: an empty group is a `Classic`.
#[derive(Default)]
pub(crate) struct Consumers {
    // Durable.
    id: Text,
    /// Rises when a member joins or a target changes.
    epoch: Generation,
    members: BTreeMap<Text, Box<Member>>,
    subscriptions: Subscriptions,
    /// Every topic that is subscribed to, as of the last assignment.
    topics: BTreeSet<TopicName>,

    // Derived, or lost in a failover.
    by_instance: BTreeMap<Text, Text>,
    held: Held,
    /// The targets are due to be computed again.
    is_stale: bool,
    journal: Journal,
}

impl Consumers {
    pub fn id(&self) -> &Text {
        &self.id
    }

    /// Gives each member a whole session in which to find its coordinator. What was loaded may not
    /// have been replicated yet, so it is stored again before anyone hears of it.
    pub fn start(&mut self, cx: &mut Context) {
        for id in Vec::from_iter(self.members.keys().cloned()) {
            self.renew_session(cx, &id);
            self.member(&id).awaits = cx.next_write();
        }
        self.is_stale = true;
    }

    pub fn state(&self) -> GroupState {
        if self.is_stale {
            GroupState::Assigning
        } else if self.members.values().all(|it| it.is_settled && it.epoch == self.epoch) {
            GroupState::Stable
        } else {
            GroupState::Reconciling
        }
    }

    pub fn may_read(&self, topic: &TopicName) -> bool {
        self.is_stale || self.topics.contains(topic)
    }

    /// An epoch that is behind will do if the member has lost no partition since.
    pub fn check_epoch(&self, sender: &Identity, epoch: Generation) -> Result<(), ErrorCode> {
        let member = self.find(sender)?;
        match (member.fence..=member.epoch).contains(&epoch) && !member.is_away {
            true => Ok(()),
            false if member.is_guest() => Err(ErrorCode::IllegalGeneration),
            false => Err(ErrorCode::StaleMemberEpoch),
        }
    }

    pub fn describe(&self, cx: &Context) -> ConsumerDescription {
        let catalog = cx.catalog().unwrap_or_default();
        let members = self.members.values().map(|member| DescribedConsumer {
            identity: member.identity.clone(),
            rack: member.profile.rack.clone(),
            epoch: if member.is_away { Generation::AWAY } else { member.epoch },
            client_id: member.profile.client_id.clone(),
            client_host: member.profile.client_host.clone(),
            subscription: self.subscriptions.get(member.subscription).asked.clone(),
            assignment: catalog.shares(&member.assigned),
            target: catalog.shares(&member.target),
            is_classic: member.is_guest(),
        });
        ConsumerDescription {
            state: self.state(),
            epoch: self.epoch,
            assignor: self.assignor(cx).name(),
            members: members.collect(),
        }
    }

    /// For tools that know only classic groups.
    pub fn describe_as_classic(&self, cx: &Context) -> Description {
        Description {
            state: match self.state() {
                GroupState::Stable => GroupState::Stable,
                _ => GroupState::PreparingRebalance,
            },
            protocol_type: CONSUMER.into(),
            protocol: self.assignor(cx).name().into(),
            members: self.as_classic_members(cx),
        }
    }

    fn as_classic_members(&self, cx: &Context) -> Vec<DescribedMember> {
        let catalog = cx.catalog().unwrap_or_default();
        let metadata: BTreeMap<_, _> = self
            .subscriptions
            .iter()
            .map(|(id, it)| (id, Metadata::encode(it.found.keys())))
            .collect();
        let members = self.members.values().map(|member| DescribedMember {
            identity: member.identity.clone(),
            client_id: member.profile.client_id.clone(),
            client_host: member.profile.client_host.clone(),
            metadata: metadata[&member.subscription].clone(),
            assignment: Assignment::encode(&catalog.shares(&member.assigned), &[]),
        });
        members.collect()
    }

    /// Takes a member out, with no wait for it to give up its partitions.
    pub fn expel(&mut self, cx: &mut Context, id: &Text, why: &str) {
        let Some(member) = self.take(cx, id) else { return };
        tracing::info!("group {:?} loses {id:?}, which {why}", self.id);
        self.subscriptions.release(member.subscription);
        self.is_stale = true;
    }

    /// Finds the sender of a request, unless another process has taken its instance id.
    fn find(&self, sender: &Identity) -> Result<&Member, ErrorCode> {
        if let Some(instance) = &sender.instance_id
            && *self.by_instance.get(instance).ok_or(ErrorCode::UnknownMemberId)?
                != sender.member_id
        {
            return Err(ErrorCode::FencedInstanceId);
        }
        self.members.get(&sender.member_id).map(Box::as_ref).ok_or(ErrorCode::UnknownMemberId)
    }

    fn member(&mut self, id: &str) -> &mut Member {
        self.members.get_mut(id).expect("the caller has found or added it")
    }

    fn holder_of(&self, instance: Option<&Text>) -> Option<&Text> {
        self.by_instance.get(instance?)
    }

    fn insert(&mut self, member: Box<Member>) {
        let Identity { member_id, instance_id } = member.identity.clone();
        self.by_instance.extend(instance_id.map(|instance| (instance, member_id.clone())));
        self.held.extend(member.holdings());
        self.members.insert(member_id, member);
    }

    fn take(&mut self, cx: &mut Context, id: &str) -> Option<Box<Member>> {
        let mut member = self.members.remove(id)?;
        if let Some(instance) = &member.identity.instance_id {
            self.by_instance.remove(instance);
        }
        for partition in member.holdings() {
            self.held.remove(partition);
        }
        cx.timers.cancel(&mut member.session);
        cx.timers.cancel(&mut member.deadline);
        self.journal.is_dirty = true;
        Some(member)
    }

    fn renew_session(&mut self, cx: &mut Context, id: &Text) {
        let timer = Timer::Session { group: self.id.clone(), member: id.clone() };
        let member = self.member(id);
        let own = member.profile.guest.as_ref().map(|guest| guest.session_timeout);
        cx.ring_after(
            &mut member.session,
            own.unwrap_or(cx.config.consumer.session_timeout),
            timer,
        );
    }

    /// Starts the member's rebalance timeout, unless that is running.
    fn hurry(&mut self, cx: &mut Context, id: &Text) {
        let timer = Timer::Revocation { group: self.id.clone(), member: id.clone() };
        let member = self.member(id);
        let at = cx.now.time + member.profile.rebalance_timeout;
        if !cx.timers.rings_by(&member.deadline, at) {
            cx.timers.set(&mut member.deadline, at, timer);
        }
    }

    fn see_topics(&mut self, cx: &Context) -> Result<(), ErrorCode> {
        let catalog = cx.catalog().ok_or(ErrorCode::CoordinatorLoadInProgress)?;
        self.is_stale |= self.subscriptions.see(catalog);
        Ok(())
    }

    /// The one that most members ask for. A tie goes to the one that the settings name first.
    fn assignor(&self, cx: &Context) -> Assignor {
        let votes = |assignor: &Assignor| {
            self.members.values().filter(|it| it.profile.assignor == Some(*assignor)).count()
        };
        let offered = cx.config.consumer.assignors.iter().copied();
        offered.rev().max_by_key(votes).unwrap_or(cx.config.consumer.default_assignor())
    }

    fn assign(&mut self, cx: &Context) {
        let assignor = self.assignor(cx);
        let (topics, indexes) =
            self.subscriptions.group_by(|entry| Vec::from_iter(entry.found.values().copied()));
        // A static member keeps its place, and so its ranges, under any member id.
        let mut members = Vec::from_iter(self.members.values_mut());
        members
            .sort_by_key(|it| (it.identity.instance_id.is_none(), it.identity.instance_id.clone()));
        let candidates = members.iter().map(|member| Candidate {
            subscription: indexes[&member.subscription],
            previous: &member.target,
        });
        let targets: Vec<Partitions> = assignor.assign(&topics, &Vec::from_iter(candidates));
        let mut changed = false;
        for (member, target) in members.into_iter().zip(targets) {
            if member.target != target || member.epoch == Generation::JOIN {
                (member.target, member.is_settled, changed) = (target, false, true);
            }
        }
        self.topics = self.subscriptions.all_topics();
        self.is_stale = false;
        if changed {
            self.epoch = self.epoch.next();
            self.journal.epoch_awaits = cx.next_write();
            self.journal.is_dirty = true;
            let (id, epoch, size) = (&self.id, self.epoch.0, self.members.len());
            tracing::info!("group {id:?} begins epoch {epoch} with {size} members");
        }
    }
}

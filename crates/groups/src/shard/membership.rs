//! A group's members, on whichever protocol the group is now.

use zooka_types::{ApiError, ErrorCode, Timestamp, TopicName};

use crate::classic::Classic;
use crate::consumer::Consumers;
use crate::context::{Context, Progress};
use crate::embedded::CONSUMER;
use crate::format::StoredGroup;
use crate::machine::Ticket;
use crate::{
    Beat, CommittedOffset, ConsumerDescription, Description, Generation, GroupKind, GroupState,
    Identity, Join, Listed, Sync, Text,
};

/// A group without members is always `Classic`, so deletion and expiry have one set of rules.
pub(super) enum Membership {
    Classic(Box<Classic>),
    Consumers(Box<Consumers>),
}

/// For what both protocols do under one name.
macro_rules! either {
    ($membership:expr, $members:ident => $action:expr) => {
        match $membership {
            Membership::Classic($members) => $action,
            Membership::Consumers($members) => $action,
        }
    };
}

impl Membership {
    pub fn new(id: Text) -> Membership {
        Membership::Classic(Box::new(Classic::new(id)))
    }

    pub fn restore(id: Text, stored: StoredGroup) -> Membership {
        match Consumers::restore(&id, &stored) {
            Ok(Some(consumers)) => return Membership::Consumers(Box::new(consumers)),
            Ok(None) => {}
            Err(cause) => tracing::warn!(
                "the members of group {id:?} must join again, since its record is unreadable: {cause}"
            ),
        }
        Membership::Classic(Box::new(Classic::restore(id, stored)))
    }

    pub fn classic(&mut self) -> Option<&mut Classic> {
        if let Membership::Classic(classic) = self { Some(classic) } else { None }
    }

    pub fn consumers(&mut self) -> Option<&mut Consumers> {
        if let Membership::Consumers(consumers) = self { Some(consumers) } else { None }
    }

    /// Ends each event: stores what is due, and moves the group back if it is ready for that.
    pub fn follow_up(&mut self, cx: &mut Context) {
        let Some(consumers) = self.consumers() else { return };
        consumers.store_if_due(cx);
        if let Some(classic) = consumers.downgrade(cx) {
            *self = Membership::Classic(Box::new(classic));
        }
    }

    pub fn id(&self) -> &Text {
        either!(self, members => members.id())
    }

    pub fn start(&mut self, cx: &mut Context) {
        either!(self, members => members.start(cx))
    }

    pub fn may_read(&self, topic: &TopicName) -> bool {
        either!(self, members => members.may_read(topic))
    }

    pub fn join(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        join: Join,
    ) -> Result<Progress, ErrorCode> {
        either!(self, members => members.join(cx, ticket, join))
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Membership::Classic(classic) if classic.state() == GroupState::Empty)
    }

    pub fn has_history(&self) -> bool {
        !matches!(self, Membership::Classic(classic) if !classic.has_history())
    }

    pub fn expects_members(&self) -> bool {
        matches!(self, Membership::Classic(classic) if classic.expects_members())
    }

    pub fn check_alive(&self) -> Result<(), ErrorCode> {
        if let Membership::Classic(classic) = self { classic.check_alive() } else { Ok(()) }
    }

    pub fn consumer_heartbeat(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        beat: Beat,
    ) -> Result<Progress, ApiError> {
        if let Some(classic) = self.classic().filter(|_| beat.epoch == Generation::JOIN) {
            *self = Membership::Consumers(Box::new(Consumers::upgrade(cx, classic, &beat.member)?));
        }
        self.consumers().ok_or(ErrorCode::UnknownMemberId)?.heartbeat(cx, ticket, beat)
    }

    pub fn sync(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        sync: Sync,
    ) -> Result<Progress, ErrorCode> {
        match self {
            Membership::Classic(classic) => classic.sync(cx, ticket, sync),
            Membership::Consumers(consumers) => consumers.sync(cx, sync),
        }
    }

    pub fn heartbeat(
        &mut self,
        cx: &mut Context,
        sender: &Identity,
        generation: Generation,
    ) -> Result<(), ErrorCode> {
        match self {
            Membership::Classic(classic) => classic.heartbeat(cx, sender, generation),
            Membership::Consumers(consumers) => consumers.guest_heartbeat(cx, sender, generation),
        }
    }

    pub fn leave(&mut self, cx: &mut Context, leaver: &Identity) -> Result<(), ErrorCode> {
        match self {
            Membership::Classic(classic) => classic.leave(cx, leaver),
            Membership::Consumers(consumers) => consumers.remove(cx, leaver),
        }
    }

    pub fn end_session(&mut self, cx: &mut Context, id: &Text) {
        match self {
            Membership::Classic(classic) => classic.end_session(cx, id),
            Membership::Consumers(consumers) => consumers.expel(cx, id, "let its session expire"),
        }
    }

    pub fn admit_commit(
        &mut self,
        cx: &mut Context,
        sender: &Identity,
        generation: Generation,
    ) -> Result<(), ErrorCode> {
        match self {
            Membership::Classic(classic) => classic.admit_commit(cx, sender, generation),
            Membership::Consumers(consumers) => consumers.check_epoch(sender, generation),
        }
    }

    pub fn admit_commit_in_transaction(
        &self,
        sender: &Identity,
        generation: Generation,
    ) -> Result<(), ErrorCode> {
        match self {
            Membership::Classic(classic) => classic.admit_commit_in_transaction(sender, generation),
            _ if generation.0 < 0 && *sender == Identity::default() => Ok(()),
            // A producer knows only the classic protocol's codes.
            Membership::Consumers(consumers) => match consumers.check_epoch(sender, generation) {
                Err(ErrorCode::StaleMemberEpoch) => Err(ErrorCode::IllegalGeneration),
                outcome => outcome,
            },
        }
    }

    pub fn admit_fetch(&self, member: Option<(Text, Generation)>) -> Result<(), ErrorCode> {
        let (Membership::Consumers(consumers), Some((member_id, epoch))) = (self, member) else {
            return Ok(());
        };
        consumers.check_epoch(&Identity { member_id, instance_id: None }, epoch)
    }

    pub fn admit_offset_deletion(&self) -> Result<(), ErrorCode> {
        if let Membership::Classic(classic) = self {
            classic.admit_offset_deletion()
        } else {
            Ok(())
        }
    }

    /// When the retention of an offset began. `None` while the group needs it.
    pub fn unused_since(&self, topic: &TopicName, offset: &CommittedOffset) -> Option<Timestamp> {
        match self {
            Membership::Classic(classic) => classic.unused_since(topic, offset),
            Membership::Consumers(_) => (!self.may_read(topic)).then_some(offset.committed_at),
        }
    }

    pub fn describe(&self, cx: &Context) -> Description {
        match self {
            Membership::Classic(classic) => classic.describe(),
            Membership::Consumers(consumers) => consumers.describe_as_classic(cx),
        }
    }

    /// `None` for a classic group.
    pub fn describe_consumers(&self, cx: &Context) -> Option<ConsumerDescription> {
        match self {
            Membership::Classic(classic) => {
                (classic.kind() == GroupKind::Consumer).then(|| ConsumerDescription {
                    state: GroupState::Empty,
                    epoch: classic.generation(),
                    assignor: cx.config.consumer.default_assignor().name(),
                    members: Vec::new(),
                })
            }
            Membership::Consumers(consumers) => Some(consumers.describe(cx)),
        }
    }

    pub fn list(&self) -> Listed {
        match self {
            Membership::Classic(classic) => classic.list(),
            Membership::Consumers(consumers) => Listed {
                group: consumers.id().clone(),
                kind: GroupKind::Consumer,
                state: consumers.state(),
                protocol_type: CONSUMER.into(),
            },
        }
    }
}

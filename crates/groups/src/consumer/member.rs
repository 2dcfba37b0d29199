//! One member, and its steps from what it owns to what it should own.

use std::collections::HashSet;
use std::time::Duration;

use zooka_types::TopicId;

use super::subscription::SubscriptionId;
use crate::machine::WriteId;
use crate::timers::Alarm;
use crate::{Assignor, Generation, Identity, Partitions, Text};

/// Every partition that some member is assigned or has yet to give up. It is never iterated.
pub(super) type Held = HashSet<(TopicId, i32)>;

/// What is kept of a member that speaks the classic protocol.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Guest {
    pub session_timeout: Duration,
    /// In order of preference. Only the names matter, since the coordinator assigns.
    pub protocols: Vec<Text>,
}

/// What a member says of itself.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Profile {
    pub client_id: Text,
    pub client_host: Text,
    pub rack: Option<Text>,
    pub rebalance_timeout: Duration,
    pub assignor: Option<Assignor>,
    pub guest: Option<Guest>,
}

#[derive(Default)]
pub(super) struct Member {
    // Durable. A rise of the epoch that changes nothing else is not stored.
    pub identity: Identity,
    pub profile: Profile,
    pub subscription: SubscriptionId,
    pub epoch: Generation,
    /// The first epoch since it last gave up a partition. A commit from before could be for that.
    pub fence: Generation,
    /// The epoch in its last heartbeat. It may have missed every answer since.
    pub heard: Generation,
    /// A static member that has left, and whose partitions wait for it.
    pub is_away: bool,
    pub assigned: Partitions,
    /// Taken from it, and not yet given up.
    pub revoking: Partitions,

    // Lost in a failover.
    pub target: Partitions,
    /// It is known to own its target, and nothing else.
    pub is_settled: bool,
    /// An answer with its present assignment has been made.
    pub is_told: bool,
    /// It is answered only once this write, or a later one, has stored the group.
    pub awaits: WriteId,
    pub session: Alarm,
    /// The end of the time that it has to give up partitions, or to join again.
    pub deadline: Alarm,
}

impl Member {
    pub fn is_guest(&self) -> bool {
        self.profile.guest.is_some()
    }

    pub fn holdings(&self) -> impl Iterator<Item = &(TopicId, i32)> {
        self.assigned.iter().chain(&self.revoking)
    }

    /// Goes as far toward the target of `epoch` as is safe, given what the member says it owns.
    /// It gains nothing until it has given up all that it must. Returns whether partitions moved.
    pub fn advance(
        &mut self,
        epoch: Generation,
        owned: Option<&Partitions>,
        held: &mut Held,
    ) -> bool {
        let mut moved = false;
        while !self.is_settled {
            if self.revoking.is_empty() {
                self.revoking = &self.assigned - &self.target;
                if self.revoking.is_empty() {
                    let gained = self.target.iter().filter(|partition| held.insert(**partition));
                    let before = self.assigned.len();
                    self.assigned.extend(gained);
                    moved |= self.assigned.len() > before;
                    self.is_settled = self.assigned.len() == self.target.len();
                    break;
                }
                self.assigned.retain(|partition| self.target.contains(partition));
                moved = true;
            }
            if owned.is_none_or(|owned| !owned.is_disjoint(&self.revoking)) {
                return moved;
            }
            for partition in std::mem::take(&mut self.revoking) {
                held.remove(&partition);
            }
            self.epoch = self.epoch.next().min(epoch);
            self.fence = self.epoch;
            moved = true;
        }
        self.epoch = epoch;
        moved
    }

    /// Whether `advance` has anything to do.
    pub fn can_advance(&self, epoch: Generation, held: &Held) -> bool {
        let is_free = |partition| !held.contains(partition);
        self.epoch != epoch
            || (!self.is_settled && (!self.revoking.is_empty() || self.target.iter().any(is_free)))
    }
}

//! A replica's state, and the changes of role that the controller orders.

use zooka_log::Log;
use zooka_types::{
    Assignment, BrokerId, ErrorCode, LeaderEpoch, Offset, PartitionEpoch, PartitionRole, Time,
    Timestamp,
};

use crate::compaction::FullCopy;
use crate::following::Footing;
use crate::leader::Leader;
use crate::{Failure, FlushBeforeAck};

/// Both clocks: deadlines use one, and records and segments the other.
#[derive(Debug, Clone, Copy)]
pub struct Now {
    pub time: Time,
    pub wall: Timestamp,
}

/// The topic's settings that bear on replication.
#[derive(Debug, Clone, Copy)]
pub struct Policy {
    pub min_isr: usize,
    pub unclean_election: bool,
    pub flush_before_ack: FlushBeforeAck,
}

pub(crate) enum Role {
    /// Loaded from disk, or stopped.
    None,
    Leader(Box<Leader>),
    /// With no leader while the partition is offline.
    Follower(Option<BrokerId>),
}

pub struct Replica {
    pub(crate) me: BrokerId,
    /// Append and truncate only through the replica.
    pub log: Log,
    pub policy: Policy,
    pub(crate) role: Role,
    pub(crate) high_watermark: Offset,
    /// The newest that the controller has named. They outlive a stop, to fence delayed commands.
    pub(crate) leader_epoch: Option<LeaderEpoch>,
    partition_epoch: PartitionEpoch,
    /// Rises whenever we stop leading, after which what we appended may be truncated.
    pub(crate) reign: u64,
    pub(crate) footing: Footing,
    /// A reassignment is running from or to a single replica, and this is that replica.
    pub(crate) may_become_sole_replica: bool,
    /// The first offset that recovery found missing or corrupt, until it is fetched again.
    pub(crate) refetch_from: Option<Offset>,
    /// The records below this offset were loaded from disk, and any of them may be committed: the
    /// high watermark came from a checkpoint.
    pub(crate) recovered_end: Offset,
    pub(crate) full_copy: Option<FullCopy>,
}

impl Replica {
    pub fn new(me: BrokerId, log: Log, high_watermark: Offset, policy: Policy) -> Replica {
        Replica {
            me,
            may_become_sole_replica: false,
            refetch_from: log.first_lost_offset(),
            recovered_end: log.end_offset(),
            full_copy: None,
            log,
            policy,
            role: Role::None,
            high_watermark,
            leader_epoch: None,
            partition_epoch: PartitionEpoch(0),
            reign: 0,
            footing: Footing::Epochs,
        }
    }

    pub fn high_watermark(&self) -> Offset {
        self.high_watermark
    }

    /// Below it every transaction is decided.
    pub fn last_stable(&mut self) -> Offset {
        let unstable = self.log.first_unstable_offset(self.high_watermark);
        unstable.map_or(self.high_watermark, |offset| offset.min(self.high_watermark))
    }

    pub fn leader_epoch(&self) -> Option<LeaderEpoch> {
        self.leader_epoch
    }

    pub fn has_role(&self) -> bool {
        !matches!(self.role, Role::None)
    }

    pub fn is_leader(&self) -> bool {
        matches!(self.role, Role::Leader(_))
    }

    /// The leader that this replica follows.
    pub fn followed(&self) -> Option<BrokerId> {
        match self.role {
            Role::Follower(leader) => leader,
            _ => None,
        }
    }

    /// Whether this is what a deleted topic of the same name left behind, so that `role` needs a
    /// new log. It may still have a role: a broker without a session misses a deletion.
    pub fn is_left_behind(&self, role: &PartitionRole) -> bool {
        // If the topic's znode merely lost its id, an empty log must not stand in for this one.
        let may_start_empty = role.is_new || !role.state.isr.contains(&self.me);
        match (self.log.topic_id(), role.topic_id) {
            (Some(ours), Some(theirs)) => may_start_empty && ours != theirs,
            // A power loss can take the id and leave records. A new replica has none of its own.
            (None, Some(_)) => role.is_new && !self.has_role() && self.log.end_offset() > Offset(0),
            (_, None) => false,
        }
    }

    /// Carries out one partition of a LeaderAndIsr request.
    pub fn assume(&mut self, role: &PartitionRole, now: Now) -> Result<(), Failure> {
        let state = &role.state;
        let known_id = self.log.topic_id();
        match role.topic_id {
            Some(id) if known_id.is_none() => {
                self.log.set_topic_id(id)?;
                // A stop that a log without an id obeyed may have been for an earlier topic.
                if !self.has_role() {
                    (self.leader_epoch, self.partition_epoch) = (None, PartitionEpoch(0));
                }
            }
            Some(id) if known_id != Some(id) => return Err(ErrorCode::InconsistentTopicId.into()),
            _ => {}
        }
        let is_same_epoch = Some(state.leader_epoch) == self.leader_epoch;
        let resumes =
            is_same_epoch && !self.has_role() && state.partition_epoch >= self.partition_epoch;
        if Some(state.leader_epoch) <= self.leader_epoch && !resumes {
            // A new controller repeats the state, which settles an ISR change left unanswered.
            if let Role::Leader(leader) = &mut self.role
                && is_same_epoch
                && state.partition_epoch > leader.partition_epoch
            {
                leader.adopt(state);
                self.advance(now.time);
            }
            return Err(ErrorCode::StaleControllerEpoch.into());
        }
        if !role.assignment.replicas.contains(&self.me) {
            return Err(ErrorCode::UnknownTopicOrPartition.into());
        }
        let Assignment { replicas, adding, removing } = &role.assignment;
        self.may_become_sole_replica = [adding, removing].iter().any(|deleted| {
            !deleted.is_empty()
                && replicas.iter().all(|id| (*id == self.me) != deleted.contains(id))
        });
        if state.leader == Some(self.me) {
            self.lead_without_lost_records()?;
            self.log.start_epoch(state.leader_epoch);
            let log_end = self.log.end_offset();
            let mut leader = Leader::new(self.me, role, log_end, now.time);
            // Inherited records may have been written with `acks=all`. A sole replica has already
            // synced those below its high watermark.
            if leader.replica_count() > 1 || self.high_watermark < log_end {
                leader.acks_all_end = log_end;
            }
            self.role = Role::Leader(Box::new(leader));
        } else {
            self.step_down(Role::Follower(state.leader));
        }
        self.advance(now.time);
        self.leader_epoch = Some(state.leader_epoch);
        self.partition_epoch = state.partition_epoch;
        Ok(())
    }

    /// Carries out one partition of a StopReplica request. `None` passes whatever our epoch is.
    pub fn stop(&mut self, epoch: Option<LeaderEpoch>) -> Result<(), ErrorCode> {
        if epoch.is_some() && epoch < self.leader_epoch {
            return Err(ErrorCode::FencedLeaderEpoch);
        }
        self.leader_epoch = self.leader_epoch.max(epoch);
        self.step_down(Role::None);
        Ok(())
    }

    fn step_down(&mut self, role: Role) {
        self.footing = Footing::Epochs;
        if let Role::Leader(leader) = std::mem::replace(&mut self.role, role) {
            self.partition_epoch = leader.partition_epoch;
            self.reign += 1;
        }
    }

    /// Refuses a request that was made with another leader epoch in mind.
    pub fn check_epoch(&self, epoch: Option<LeaderEpoch>) -> Result<(), ErrorCode> {
        match epoch {
            _ if !self.has_role() => Err(ErrorCode::NotLeaderOrFollower),
            Some(_) if epoch < self.leader_epoch => Err(ErrorCode::FencedLeaderEpoch),
            Some(_) if epoch > self.leader_epoch => Err(ErrorCode::UnknownLeaderEpoch),
            _ => Ok(()),
        }
    }

    /// As `check_epoch`, for a request that only the leader may answer.
    pub fn check_leader(&self, epoch: Option<LeaderEpoch>) -> Result<(), ErrorCode> {
        self.check_epoch(epoch)?;
        self.leader().map(drop)
    }

    pub(crate) fn leader(&self) -> Result<&Leader, ErrorCode> {
        match &self.role {
            Role::Leader(leader) => Ok(leader),
            _ => Err(ErrorCode::NotLeaderOrFollower),
        }
    }
}

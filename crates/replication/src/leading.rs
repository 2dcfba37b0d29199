//! A leader's writes: when they are taken, when they are acknowledged, and the ISR behind that.

use std::time::Duration;

use zooka_log::Appended;
use zooka_records::Checked;
use zooka_types::{BrokerId, ErrorCode, IsrProposal, LeaderAndIsr, Offset, PartitionEpoch, Time};

use crate::leader::{FollowerFetch, Leader};
use crate::replica::Role;
use crate::{Failure, Now, Replica};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Acks {
    /// `acks=0` and `acks=1`.
    Leader,
    All,
}

/// A write that is in the log. `Replica::outcome` says when it may be acknowledged.
#[derive(Debug, Clone, Copy)]
pub struct Receipt {
    pub acks: Acks,
    /// Receipts of one kind are settled in the order of this offset.
    pub end: Offset,
    reign: u64,
}

impl Replica {
    /// `lease_holds` is false once the broker's ZooKeeper session may have expired, and with it
    /// this leadership. Then only a write that the whole ISR fetches is sure to survive.
    pub fn append(
        &mut self,
        batch: Checked<'_>,
        acks: Acks,
        lease_holds: bool,
        now: Now,
    ) -> Result<(Appended, Receipt), Failure> {
        let leader = self.leader()?;
        if !lease_holds && (acks == Acks::Leader || self.policy.unclean_election) {
            let reason = "this broker has lost touch with ZooKeeper, and may no longer lead";
            return Err(Failure::Refused(ErrorCode::NotLeaderOrFollower.because(reason)));
        }
        if acks == Acks::All && self.is_under_min_isr(leader) {
            return Err(Failure::Refused(ErrorCode::NotEnoughReplicas.because(format_args!(
                "{} of the replicas are in sync, and min.insync.replicas is {}",
                leader.isr.len(),
                self.policy.min_isr
            ))));
        }
        let previous_end = self.log.end_offset();
        let appended = self.log.append(batch, self.leader_epoch.unwrap_or_default(), now.wall)?;
        if let Role::Leader(leader) = &mut self.role {
            leader.note_append(previous_end, now.time);
            if acks == Acks::All {
                leader.acks_all_end = leader.acks_all_end.max(appended.next_offset);
            }
        }
        self.advance(now.time);
        let receipt = Receipt { acks, end: appended.next_offset, reign: self.reign };
        Ok((appended, receipt))
    }

    /// `None` while the write has to wait.
    pub fn outcome(&self, receipt: &Receipt) -> Option<Result<(), ErrorCode>> {
        let (Ok(leader), true) = (self.leader(), receipt.reign == self.reign) else {
            return Some(Err(ErrorCode::NotLeaderOrFollower));
        };
        match receipt.acks {
            Acks::Leader => (self.get_flush_messages_end() >= receipt.end).then_some(Ok(())),
            Acks::All if self.is_under_min_isr(leader) => {
                Some(Err(ErrorCode::NotEnoughReplicasAfterAppend))
            }
            // A retry of a batch that an earlier leader committed may be above our own sync.
            Acks::All => {
                (self.high_watermark.min(self.durable_end()) >= receipt.end).then_some(Ok(()))
            }
        }
    }

    /// Requests any sync that `flush.before.ack` requires, and moves the high watermark. Call it
    /// after a sync, a change of policy, and at `next_deadline`.
    pub fn advance(&mut self, now: Time) {
        self.request_required_flush();
        let Ok(leader) = self.leader() else { return };
        // What too few replicas hold stays unread: it could be lost with them.
        if !self.is_under_min_isr(leader)
            && let Some(end) = leader.replicated_end(self.durable_end(), now)
        {
            self.high_watermark = self.high_watermark.max(end);
        }
    }

    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        self.leader().ok()?.next_deadline(now)
    }

    /// Call it every half of `lag_max`.
    pub fn drop_laggards(&mut self, lag_max: Duration, now: Time) {
        if let Role::Leader(leader) = &mut self.role {
            leader.drop_laggards(self.log.end_offset(), lag_max, now);
        }
    }

    /// The ISR to ask the controller for. Give whatever comes of it to `proposal_answered`.
    pub fn take_proposal(&mut self) -> Option<IsrProposal> {
        let Role::Leader(leader) = &mut self.role else { return None };
        let proposal = leader.proposal.as_mut().filter(|proposal| proposal.due)?;
        proposal.due = false;
        Some(IsrProposal {
            partition: self.log.partition().clone(),
            topic_id: self.log.topic_id(),
            leader_epoch: self.leader_epoch?,
            partition_epoch: leader.partition_epoch,
            isr: proposal.isr.clone(),
            recovering: false,
        })
    }

    /// An error that leaves the outcome open, such as a lost connection, makes it due again.
    pub fn proposal_answered(
        &mut self,
        sent: &IsrProposal,
        answer: Result<LeaderAndIsr, ErrorCode>,
        now: Time,
    ) {
        let Role::Leader(leader) = &mut self.role else { return };
        if Some(sent.leader_epoch) != self.leader_epoch
            || sent.partition_epoch != leader.partition_epoch
            || leader.proposal.as_ref().is_none_or(|proposal| proposal.isr != sent.isr)
        {
            return;
        }
        match answer {
            Ok(state) if state.leader_epoch == sent.leader_epoch => leader.adopt(&state),
            Ok(_) => {}
            Err(error) => leader.note_refusal(error),
        }
        self.advance(now);
    }

    /// Deletes what lies before `offset`, or the high watermark, and gives that offset back.
    pub fn delete_before(&mut self, offset: Option<Offset>) -> Result<Offset, ErrorCode> {
        self.leader()?;
        if !self.log.config().deletes {
            return Err(ErrorCode::PolicyViolation);
        }
        let offset = offset.unwrap_or(self.high_watermark);
        if !(Offset(0)..=self.high_watermark).contains(&offset) {
            return Err(ErrorCode::OffsetOutOfRange);
        }
        self.log.raise_start(offset);
        Ok(offset)
    }

    /// The lowest log start among the running replicas. `None` until each has fetched.
    pub fn low_watermark(
        &self,
        is_running: impl Fn(BrokerId) -> bool,
    ) -> Result<Option<Offset>, ErrorCode> {
        let starts = self.leader()?.log_starts().filter(|(id, _)| is_running(*id));
        Ok(starts.map(|(_, start)| start).fold(Some(self.log.start_offset()), Ord::min))
    }

    /// Takes back a proposal that the driver will not send, unless an earlier try may have arrived.
    /// Until then the high watermark would wait for a follower that it proposes to add.
    pub fn withhold_proposal(&mut self, taken: &IsrProposal, now: Time) {
        let proposal = self.leader().ok().and_then(|leader| leader.proposal.as_ref());
        let error = match proposal {
            Some(proposal) if proposal.may_have_arrived => ErrorCode::NetworkException,
            _ => ErrorCode::OperationNotAttempted,
        };
        self.proposal_answered(taken, Err(error), now);
    }

    /// Changes with the ISR, while this replica leads.
    pub fn isr_epoch(&self) -> Option<PartitionEpoch> {
        self.leader().ok().map(|leader| leader.partition_epoch)
    }

    /// `None` unless this replica leads.
    pub fn replication_factor(&self) -> Option<usize> {
        self.leader().ok().map(|leader| leader.replication_factor)
    }

    /// Includes the replicas that a reassignment is adding. `None` unless this replica leads.
    pub fn replica_count(&self) -> Option<usize> {
        self.leader().ok().map(Leader::replica_count)
    }

    /// Empty unless this replica leads.
    pub fn isr(&self) -> &[BrokerId] {
        self.leader().map_or(&[], |leader| &leader.isr)
    }

    /// The last fetch of each follower that is in sync.
    pub fn synced_followers(&self) -> impl Iterator<Item = FollowerFetch> {
        let leader = self.leader().into_iter();
        leader.flat_map(|leader| leader.fetches().filter(|fetch| leader.isr.contains(&fetch.id)))
    }

    /// A new leader's high watermark may lie below one that clients have seen.
    pub fn is_catching_up(&self) -> bool {
        self.leader().is_ok_and(|leader| self.high_watermark < leader.epoch_start)
    }

    fn is_under_min_isr(&self, leader: &Leader) -> bool {
        leader.isr.len() < self.policy.min_isr.min(leader.replica_count())
    }
}

//! AlterPartition: a leader's wish to change its ISR.

use std::collections::BTreeSet;

use zooka_types::{BrokerId, ErrorCode, IsrProposal, LeaderAndIsr};

use super::Term;
use crate::port::Flow;
use crate::tree::Unwritten;

enum Verdict {
    /// The proposal is a repeat, or changes nothing.
    Holds(LeaderAndIsr),
    Write(LeaderAndIsr),
}

impl Term<'_> {
    pub(super) async fn alter_partitions(
        &mut self,
        sender: BrokerId,
        proposals: &[IsrProposal],
    ) -> Flow<Vec<Result<LeaderAndIsr, ErrorCode>>> {
        let (mut seen, mut writes, mut results) = (BTreeSet::new(), Vec::new(), Vec::new());
        for proposal in proposals {
            let key = &proposal.partition;
            let verdict = if seen.insert(key) {
                self.judge(sender, proposal)
            } else {
                Err(ErrorCode::InvalidRequest)
            };
            if matches!(verdict, Err(ErrorCode::InvalidUpdateVersion)) {
                self.resynchronize(proposal);
            }
            results.push(verdict.map(|verdict| match verdict {
                Verdict::Holds(state) => state,
                Verdict::Write(state) => {
                    writes.push((key.clone(), state.clone()));
                    state
                }
            }));
        }
        let written: BTreeSet<_> = writes.iter().map(|(key, _)| key.clone()).collect();
        let unwritten = self.write_states(writes).await?;
        for (proposal, result) in proposals.iter().zip(&mut results) {
            let key = &proposal.partition;
            if result.is_err() || !written.contains(key) {
                continue;
            }
            let state = self.topics.get(key).and_then(|partition| partition.state.clone());
            *result = match unwritten.get(key) {
                None => state.ok_or(ErrorCode::UnknownTopicOrPartition),
                Some(Unwritten::Conflict) => {
                    self.resynchronize(proposal);
                    Err(ErrorCode::InvalidUpdateVersion)
                }
                // The leader tries again after this code.
                Some(_) => Err(ErrorCode::UnknownServerError),
            };
            self.outbox.metadata(key);
            if self.moving.contains(key) {
                self.dirty.insert(key.clone());
            }
        }
        Ok(results)
    }

    /// Ends the leader's epoch in place of each refusal that it would have to take back.
    pub(super) fn fence_refused(
        &mut self,
        proposals: &[IsrProposal],
        results: &mut [Result<LeaderAndIsr, ErrorCode>],
    ) {
        for (proposal, result) in proposals.iter().zip(results) {
            if matches!(result, Err(ErrorCode::IneligibleReplica | ErrorCode::UnknownServerError)) {
                self.resynchronize(proposal);
                *result = Err(ErrorCode::FencedLeaderEpoch);
            }
        }
    }

    /// A leader whose partition epoch is wrong changes its ISR no more until it has a new role.
    fn resynchronize(&mut self, proposal: &IsrProposal) {
        if let Some(partition) = self.topics.get_mut(&proposal.partition) {
            partition.needs_new_epoch = true;
            self.dirty.insert(proposal.partition.clone());
        }
    }

    fn judge(&self, sender: BrokerId, proposal: &IsrProposal) -> Result<Verdict, ErrorCode> {
        let key = &proposal.partition;
        if proposal.topic_id.is_some_and(|id| self.names.get(&id) != Some(&key.topic)) {
            return Err(ErrorCode::UnknownTopicId);
        }
        let partition = self.topics.get(key).ok_or(ErrorCode::UnknownTopicOrPartition)?;
        let state = partition.state.as_ref().ok_or(ErrorCode::UnknownTopicOrPartition)?;
        if proposal.leader_epoch > state.leader_epoch
            || proposal.partition_epoch > state.partition_epoch
        {
            // Only a later controller can have told the leader so.
            return Err(ErrorCode::NotController);
        }
        if proposal.leader_epoch < state.leader_epoch {
            return Err(ErrorCode::FencedLeaderEpoch);
        }
        if state.leader != Some(sender) {
            return Err(ErrorCode::InvalidRequest);
        }
        let isr: Vec<_> = proposal.isr.iter().map(|(broker, _)| *broker).collect();
        if (&isr, proposal.recovering) == (&state.isr, state.recovering) {
            return Ok(Verdict::Holds(state.clone()));
        }
        if proposal.partition_epoch < state.partition_epoch {
            return Err(ErrorCode::InvalidUpdateVersion);
        }
        let replicas = &partition.assignment.replicas;
        if (proposal.recovering && (isr.len() > 1 || !state.recovering))
            || !isr.contains(&sender)
            || !isr.iter().all(|broker| replicas.contains(broker))
            || isr.iter().collect::<BTreeSet<_>>().len() < isr.len()
        {
            return Err(ErrorCode::InvalidRequest);
        }
        // What a follower fetched before it registered anew says nothing of its log now.
        let may_join = |(broker, fetched_at): &(BrokerId, Option<_>)| {
            let epoch = self.brokers.get(broker).map(|live| live.epoch);
            partition.is_eligible(*broker, &self.brokers) && fetched_at.or(epoch) == epoch
        };
        let mut joining = proposal.isr.iter().filter(|(broker, _)| !state.isr.contains(broker));
        if !joining.all(may_join) {
            return Err(ErrorCode::IneligibleReplica);
        }
        if partition.outdated || partition.needs_new_epoch {
            return Err(ErrorCode::UnknownServerError);
        }
        Ok(Verdict::Write(LeaderAndIsr { isr, recovering: proposal.recovering, ..*state }))
    }
}

//! Changing the members. A newcomer first copies the log without a vote; one joint step then makes
//! the whole change, and those who left are dropped a moment later.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use openraft::ChangeMembers;
use openraft::errors::{ClientWriteError, RaftError};
use tokio::time::{sleep, timeout};
use zooka_types::Time;

use super::Quorum;
use super::messages::{Card, Changed, Request};
use super::status::{log_end_of, silence_of};
use crate::raft::{Membership, Metrics, RaftId, Seat, seat};
use crate::{Member, MemberChange, QuorumError};

/// For another change to end, and for one step to be committed.
const STEP_PATIENCE: Duration = Duration::from_secs(15);
const COPY_PATIENCE: Duration = Duration::from_secs(900);
const ELECTION_POLL: Duration = Duration::from_millis(100);
const COPY_POLL: Duration = Duration::from_millis(10);

/// A member of the new list, and the directory that is to stand for it.
struct Candidate {
    member: Member,
    id: RaftId,
    is_running: bool,
}

/// The index of the members' latest entry, and when this server first saw it as the leader.
#[derive(Default)]
pub(super) struct LastChange(Option<(Option<u64>, Instant)>);

impl LastChange {
    fn age(&mut self, index: Option<u64>) -> Duration {
        self.0.take_if(|(seen, _)| *seen != index);
        self.0.get_or_insert((index, Instant::now())).1.elapsed()
    }
}

impl Quorum {
    /// Returns the new members, once this server has applied the change.
    pub async fn change(&self, change: MemberChange) -> Result<Vec<Member>, QuorumError> {
        Ok(self.change_anywhere(change).await?.members)
    }

    pub(super) async fn change_anywhere(
        &self,
        change: MemberChange,
    ) -> Result<Changed, QuorumError> {
        let began = Time::now();
        let changed = loop {
            match self.change_at_leader(&change).await {
                Err(QuorumError::NoLeader) if Time::now() - began < 3 * self.timeout() => {
                    sleep(ELECTION_POLL).await;
                }
                outcome => break outcome?,
            }
        };
        // A member that was removed may never get that far.
        let wait = self.raft.wait(Some(self.timeout() / 3));
        let _ = wait.applied_index_at_least(changed.index, "a change of members").await;
        Ok(changed)
    }

    /// Tries every voter, since a member that was just removed is not told of the next leader.
    async fn change_at_leader(&self, change: &MemberChange) -> Result<Changed, QuorumError> {
        if self.leads_as().is_some() {
            return self.change_as_leader(change, true).await;
        }
        let (metrics, request) = (self.metrics(), Request::Change { change: change.clone() });
        let mut voters: Vec<RaftId> = metrics.membership_config.voter_ids().collect();
        voters.retain(|id| *id != self.id());
        voters.sort_by_key(|id| Some(*id) != metrics.current_leader);
        for id in voters {
            let Ok(mut connection) = self.identity.dial(id, None).await else { continue };
            match timeout(COPY_PATIENCE, connection.call(&request)).await {
                Ok(Ok(Err(QuorumError::NoLeader)) | Err(_)) | Err(_) => {}
                Ok(Ok(outcome)) => return outcome,
            }
        }
        Err(QuorumError::NoLeader)
    }

    /// An empty change gives each member's seat to the directory that now runs under its id.
    pub(super) async fn change_as_leader(
        &self,
        change: &MemberChange,
        by_operator: bool,
    ) -> Result<Changed, QuorumError> {
        let turn = timeout(STEP_PATIENCE, self.changing_members.lock()).await;
        let mut last_change = turn.map_err(|_| QuorumError::InProgress)?;
        self.leads_as().ok_or(QuorumError::NoLeader)?;
        let (before, _) = self.membership().await?;
        if !by_operator && change.replace && seat::is_pinned(&before) {
            return Err(QuorumError::Changed);
        }
        let members = change.applied_to(&seat::members_of(&before))?;
        let index = self.seat_all(&before, &members, by_operator).await;
        let tidied = self.tidy(&mut last_change).await;
        let index = index?;
        if let Err(error) = tidied {
            tracing::debug!("Old members are left for the next leader to drop: {error}");
        }
        Ok(Changed { members, index })
    }

    /// The index of the entry that says so, if anything had to change.
    async fn seat_all(
        &self,
        before: &Membership,
        members: &[Member],
        by_operator: bool,
    ) -> Result<Option<u64>, QuorumError> {
        let mut searches = Vec::new();
        for member in members {
            searches.push(self.find(before, member.clone(), by_operator));
        }
        let mut candidates = join_all(searches).await.into_iter().collect::<Result<Vec<_>, _>>()?;
        let pinned = by_operator || seat::is_pinned(before);
        let seat_of = |candidate: &Candidate, listed| {
            (
                candidate.id,
                Seat { member: Some(candidate.member.clone()), listed, pinned: pinned && listed },
            )
        };
        let listed_now = before.nodes().filter(|(_, seat)| seat.listed);
        let wanted: BTreeMap<_, _> = candidates.iter().map(|found| seat_of(found, true)).collect();
        if listed_now.eq(&wanted) {
            return Ok(None);
        }
        require_majority(&candidates)?;

        let is_voter = |id: RaftId| before.voter_ids().any(|voter| voter == id);
        let must_copy =
            |found: &Candidate| found.is_running && !is_voter(found.id) && found.id != self.id();
        let newcomers: BTreeMap<_, _> = candidates
            .iter()
            .filter(|found| must_copy(found))
            .map(|found| seat_of(found, false))
            .collect();
        if newcomers.keys().any(|id| before.get_node(id).is_none()) {
            self.step(ChangeMembers::AddNodes(newcomers)).await?;
        }
        let end = log_end_of(&self.metrics(), self.id());
        for candidate in &mut candidates {
            if must_copy(candidate) {
                candidate.is_running = self.await_copy(candidate.id, end).await;
            }
        }
        require_majority(&candidates)?;

        let unlist = |(id, seat): (&RaftId, &Seat)| {
            (*id, Seat { member: seat.member.clone(), listed: false, pinned: by_operator })
        };
        let mut seats: BTreeMap<_, _> = before.nodes().map(unlist).collect();
        seats.extend(wanted);
        let voters = candidates.iter().filter(|found| !found.member.observer);
        let voters = ChangeMembers::ReplaceAllVoters(voters.map(|found| found.id).collect());
        let index =
            self.step(ChangeMembers::Batch(vec![ChangeMembers::SetNodes(seats), voters])).await?;
        for Candidate { member, id, is_running } in candidates {
            if is_running && !seat::is_listed(before, id) {
                tracing::info!("Server {} has joined the quorum", member.id);
            }
        }
        Ok(Some(index))
    }

    async fn find(
        &self,
        membership: &Membership,
        member: Member,
        by_operator: bool,
    ) -> Result<Candidate, QuorumError> {
        if member.id == self.identity.server() {
            return Ok(Candidate { member, id: self.id(), is_running: true });
        }
        let holder = seat::holder_of(membership, member.id);
        if let Some((id, held)) = holder
            && held.peer == member.peer
            && self.hears(&self.metrics(), id)
        {
            return Ok(Candidate { member, id, is_running: true });
        }
        let trouble = match self.identity.probe(&member).await {
            Ok((_, card)) => match self.objection(membership, &card) {
                None => return Ok(Candidate { member, id: card.raft_id, is_running: true }),
                Some(reason) if by_operator && holder.is_none() => {
                    return Err(QuorumError::Invalid(reason));
                }
                Some(reason) => format!("Refusing a keeper: {reason}"),
            },
            Err(error) => format!("Server {} of the quorum does not answer: {error}", member.id),
        };
        self.identity.warn_once(member.id, trouble);
        let id = holder.map_or_else(rand::random, |(id, _)| id);
        Ok(Candidate { member, id, is_running: false })
    }

    fn objection(&self, membership: &Membership, card: &Card) -> Option<String> {
        let holder = membership.get_node(&card.raft_id).map(|seat| seat.member.as_ref());
        let data = if holder.is_some_and(|member| member.is_none_or(|it| it.id != card.server)) {
            "a copy of another server's data"
        } else if self.identity.is_foreign(card) || (card.is_only_voter && holder.is_none()) {
            "the data of another cluster"
        } else {
            return None;
        };
        Some(format!(
            "server {} holds {data}; if it is to join this one, stop it and remove its \
             zooka-keeper.* files",
            card.server
        ))
    }

    pub(super) fn hears(&self, metrics: &Metrics, id: RaftId) -> bool {
        silence_of(metrics, id).is_some_and(|silence| silence < self.timeout() / 2)
    }

    /// Whether the member came to hold that many entries before it fell silent.
    async fn await_copy(&self, id: RaftId, end: Option<u64>) -> bool {
        let began = Time::now();
        loop {
            let (metrics, waited) = (self.metrics(), Time::now() - began);
            if log_end_of(&metrics, id) >= end {
                return true;
            }
            let silence = silence_of(&metrics, id).map_or(waited, |silence| silence.min(waited));
            if silence > 4 * self.timeout() || waited > COPY_PATIENCE {
                return false;
            }
            sleep(COPY_POLL).await;
        }
    }

    /// Ends a change, also one that the last leader began.
    async fn tidy(&self, last_change: &mut LastChange) -> Result<(), QuorumError> {
        let (membership, index) = self.membership().await?;
        let voters = membership.get_joint_config().last().cloned().unwrap_or_default();
        if membership.get_joint_config().len() > 1 {
            self.step(ChangeMembers::ReplaceAllVoters(voters.clone())).await?;
        }
        // A last voter may be started again as a lone keeper, which would never drop them.
        let can_wait = last_change.age(index) < self.timeout() && voters.len() > 1;
        let stays = |seat: &Seat| seat.listed || can_wait && seat.is_dismissed();
        let unlisted = membership.nodes().filter(|(id, seat)| !stays(seat) && !voters.contains(id));
        let leavers: BTreeSet<RaftId> = unlisted.map(|(id, _)| *id).collect();
        if !leavers.is_empty() {
            // A leader that drops itself hands over by itself.
            self.step(ChangeMembers::RemoveNodes(leavers)).await?;
        } else if !voters.contains(&self.id()) {
            let metrics = self.metrics();
            let heard = voters.into_iter().filter(|id| self.hears(&metrics, *id));
            if let Some(heir) = heard.max_by_key(|id| log_end_of(&metrics, *id)) {
                self.raft
                    .trigger()
                    .transfer_leader(heir)
                    .await
                    .map_err(|_| QuorumError::NoLeader)?;
            }
        }
        Ok(())
    }

    /// Raft's own, which its metrics follow a moment later, and the index of its entry.
    async fn membership(&self) -> Result<(Membership, Option<u64>), QuorumError> {
        let latest = self.raft.with_raft_state(|state| state.membership_state.effective().clone());
        let latest = latest.await.map_err(|_| QuorumError::NoLeader)?;
        Ok((latest.membership().clone(), latest.log_id().as_ref().map(|id| id.index)))
    }

    async fn step(&self, change: ChangeMembers<RaftId, Seat>) -> Result<u64, QuorumError> {
        match timeout(STEP_PATIENCE, self.raft.change_membership(change, true)).await {
            Ok(Ok(logged)) => Ok(logged.log_id.index),
            Ok(Err(RaftError::APIError(ClientWriteError::ChangeMembershipError(_)))) => {
                Err(QuorumError::InProgress)
            }
            _ => Err(QuorumError::NoLeader),
        }
    }
}

fn require_majority(candidates: &[Candidate]) -> Result<(), QuorumError> {
    let voters = || candidates.iter().filter(|found| !found.member.observer);
    let running = voters().filter(|found| found.is_running).count();
    if 2 * running > voters().count() { Ok(()) } else { Err(QuorumError::NoQuorumAfterChange) }
}

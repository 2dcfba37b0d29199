//! How the quorum stands.

use std::io;
use std::time::Duration;

use openraft::{Instant, LogIdOptionExt, LogIndexOptionExt};
use tokio::time::timeout;

use super::Quorum;
use super::messages::Request;
use crate::raft::{Metrics, RaftId, seat};
use crate::storage::Stored;
use crate::{Member, MemberStatus, QuorumStatus};

/// For how long a leader has not heard from a member.
pub fn silence_of(metrics: &Metrics, id: RaftId) -> Option<Duration> {
    if id == metrics.id {
        return Some(Duration::ZERO);
    }
    Some(Instant::elapsed(&**metrics.heartbeat.as_ref()?.get(&id)?.as_ref()?))
}

/// For how long a leader has not heard from a majority.
pub fn majority_silence(metrics: &Metrics) -> Option<Duration> {
    if seat::is_only_voter(metrics.membership_config.membership(), metrics.id) {
        return Some(Duration::ZERO);
    }
    Some(Instant::elapsed(&**metrics.last_quorum_acked.as_ref()?))
}

/// How many entries a leader knows a member to hold.
pub fn log_end_of(metrics: &Metrics, id: RaftId) -> Option<u64> {
    if id == metrics.id {
        return Some(metrics.last_log_index.next_index());
    }
    Some(metrics.replication.as_ref()?.get(&id)?.as_ref()?.index + 1)
}

impl Quorum {
    /// The leader's view, if there is one that answers.
    pub async fn status(&self) -> QuorumStatus {
        if self.leads_as().is_some() {
            return self.status_here();
        }
        let asked = timeout(2 * self.timeout(), self.ask_leader(&Request::Status {})).await;
        asked.ok().and_then(Result::ok).unwrap_or_else(|| self.status_here())
    }

    pub(super) async fn ask_leader<T: Stored>(&self, request: &Request) -> io::Result<T> {
        let leader = self.metrics().current_leader.ok_or(io::ErrorKind::NotConnected)?;
        self.identity.dial(leader, None).await?.call(request).await
    }

    pub fn status_here(&self) -> QuorumStatus {
        let metrics = self.metrics();
        let leads = self.leads_as().is_some()
            && majority_silence(&metrics).is_some_and(|silence| silence < 3 * self.timeout());
        let describe = |directory: RaftId, member: &Member, joining: bool| {
            let log_end = log_end_of(&metrics, directory);
            let lag = |end| metrics.last_log_index.next_index().saturating_sub(end);
            MemberStatus {
                member: member.clone(),
                directory,
                joining,
                log_end,
                lag: log_end.filter(|_| leads).map(lag),
                last_contact: silence_of(&metrics, directory),
            }
        };
        let seats = metrics.membership_config.nodes().filter(|(_, seat)| !seat.is_dismissed());
        let mut members: Vec<MemberStatus> = seats
            .filter_map(|(id, seat)| Some(describe(*id, seat.member.as_ref()?, !seat.listed)))
            .collect();
        if members.is_empty() {
            let own = |member: &Member| member.id == self.identity.server();
            let awaited = |member| describe(if own(member) { self.id() } else { 0 }, member, true);
            members.extend(self.identity.configured().iter().map(awaited));
        }
        members.sort_by_key(|status| (status.member.id, status.joining));
        QuorumStatus {
            cluster: self.identity.cluster.lock().unwrap_or(0),
            leader: leads.then(|| self.identity.server()),
            term: metrics.current_term,
            committed: metrics.local_committed.next_index(),
            members,
        }
    }
}

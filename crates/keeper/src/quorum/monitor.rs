//! Decides this server's role, and so whether it serves clients and ends sessions.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use tokio::time::sleep;
use zooka_types::Time;

use super::Quorum;
use super::state_changes::StateChanges;
use super::status::majority_silence;
use crate::Role;
use crate::raft::{Metrics, seat};
use crate::server::Duty;

const INTERVAL: Duration = Duration::from_millis(100);

impl Quorum {
    /// Notes that this server was in touch with a majority `silence` before `at`.
    pub(super) fn confirm(&self, at: Instant, silence: Duration) {
        let mut confirmed = self.confirmed.lock();
        *confirmed = at.checked_sub(silence).max(*confirmed);
        if !self.shared.role.borrow().has_quorum() {
            self.news.notify_one();
        }
    }

    pub(super) async fn monitor(&self) -> Infallible {
        let (mut changes, mut announced) = (StateChanges::subscribe(&self.raft), None);
        loop {
            let metrics = self.metrics();
            let membership = metrics.membership_config.membership();
            self.identity.membership.lock().clone_from(membership);
            let role = self.review(&metrics);
            let leader = metrics.current_leader.and_then(|id| seat::member_at(membership, id));
            if let Some(leader) = leader.map(|member| (member.id, metrics.current_term))
                && announced.replace(leader) != Some(leader)
            {
                tracing::info!("Server {} leads the keepers in term {}", leader.0, leader.1);
            }
            // A quorum of one has nothing to time, and sleeps when it is idle.
            let is_timed = membership.nodes().count() != 1 || role != Role::Leader;
            self.raft.runtime_config().tick(is_timed);
            tokio::select! {
                Some(()) = changes.wait_for_change() => {}
                () = self.news.notified() => {}
                () = sleep(INTERVAL), if is_timed => {}
            }
        }
    }

    fn review(&self, metrics: &Metrics) -> Role {
        let (now, timeout) = (Instant::now(), self.timeout());
        let membership = metrics.membership_config.membership();
        let is_listed = seat::is_listed(membership, self.id());
        let applied_leader = self.shared.hub.lock().leader();
        let leads = self.leads_as().is_some_and(|leader| Some(leader) == applied_leader);
        let mut confirmed = self.confirmed.lock();
        let mut duty = Duty::Follows;
        if let Some(since) = majority_silence(metrics).and_then(|silence| now.checked_sub(silence))
            && leads
            && seat::may_serve(membership, self.id())
        {
            *confirmed = Some(since).max(*confirmed);
            if is_listed {
                let is_alone = membership.nodes().count() == 1;
                duty = if is_alone { Duty::Leads } else { Duty::LeadsUntil(since + timeout) };
            }
        }
        let silence = confirmed.map(|since| now - since);
        drop(confirmed);

        // Long enough for an election. A removed member gets to answer the request that removed it.
        let patience = if is_listed { 3 * timeout } else { timeout / 2 };
        let role = match seat::member_at(membership, self.id()) {
            _ if silence.is_none_or(|silence| silence > patience) => Role::Looking,
            _ if leads => Role::Leader,
            Some(member) if member.observer => Role::Observer,
            _ => Role::Follower,
        };
        let mut hub = self.shared.hub.lock();
        hub.set_duty(duty, applied_leader, Time::now());
        hub.set_serving(role.has_quorum());
        if let Some(silence) = silence.filter(|silence| *silence > timeout && role.has_quorum()) {
            hub.drop_endangered(silence);
        }
        drop(hub);

        let before = *self.shared.role.borrow();
        if role != before {
            self.shared.role.send_replace(role);
            match (before.has_quorum(), role.has_quorum()) {
                (false, true) => tracing::info!("The keeper is in its quorum, and serves clients"),
                (true, false) if is_listed => tracing::warn!(
                    "The keeper is out of touch with a majority, and serves no clients until that \
                     is back"
                ),
                (true, false) => tracing::warn!("The keeper was removed from its quorum"),
                _ => {}
            }
        }
        role
    }
}

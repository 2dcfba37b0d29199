//! From one generation to the next: the wait for joins, and the deadline of the wait for syncs.

use std::time::Duration;
use std::{fmt, mem};

use bytes::Bytes;
use zooka_types::ErrorCode;

use super::Classic;
use crate::context::{Context, Timer};
use crate::{Answer, GroupState, Text};

/// Keeps absent static members with a rebalance timeout of zero from making the driver spin.
const SHORTEST_REPEATED_WAIT: Duration = Duration::from_millis(100);

/// An empty group waits for more members, so that those who start together rebalance once.
pub(super) struct InitialDelay {
    /// What is left of the rebalance timeout after the present wait.
    remaining: Duration,
    /// Another member came during the present wait.
    pub extend: bool,
}

impl Classic {
    /// Starts a rebalance, unless one is already gathering members.
    pub fn rebalance(&mut self, cx: &mut Context, reason: fmt::Arguments<'_>) {
        if self.state == GroupState::PreparingRebalance {
            return;
        }
        let mut wait = self.members.rebalance_timeout();
        if self.state == GroupState::CompletingRebalance {
            self.abandon_assignment(cx, ErrorCode::RebalanceInProgress);
        } else if self.state == GroupState::Empty {
            let delay = cx.config.initial_rebalance_delay;
            self.initial_delay =
                Some(InitialDelay { remaining: wait.saturating_sub(delay), extend: false });
            wait = delay;
        }
        tracing::info!(
            "group {:?} rebalances after generation {}: {reason}",
            self.id,
            self.generation.0
        );
        self.unsynced.clear();
        self.enter(cx, GroupState::PreparingRebalance);
        self.wait(cx, wait);
        self.complete_join_if_all_came(cx);
    }

    pub(super) fn abandon_assignment(&mut self, cx: &mut Context, error: ErrorCode) {
        self.members.iter_mut().for_each(|member| member.assignment = Bytes::new());
        for (id, ticket) in mem::take(&mut self.syncing) {
            cx.reply(ticket, Err(error));
            self.renew_session(cx, &id);
        }
    }

    fn wait(&mut self, cx: &mut Context, delay: Duration) {
        cx.ring_after(&mut self.phase_end, delay, Timer::Phase { group: self.id.clone() });
    }

    pub fn end_phase(&mut self, cx: &mut Context) {
        if self.state != GroupState::PreparingRebalance {
            let late = mem::take(&mut self.unsynced);
            late.iter().for_each(|id| self.remove(cx, id));
            return self.rebalance(cx, format_args!("{} members did not sync in time", late.len()));
        }
        match self.initial_delay.take() {
            Some(InitialDelay { remaining, extend: true }) if !remaining.is_zero() => {
                let delay = cx.config.initial_rebalance_delay.min(remaining);
                self.initial_delay =
                    Some(InitialDelay { remaining: remaining - delay, extend: false });
                self.wait(cx, delay);
            }
            _ => self.complete_join(cx),
        }
    }

    pub(super) fn complete_join_if_all_came(&mut self, cx: &mut Context) {
        if self.state == GroupState::PreparingRebalance
            && self.initial_delay.is_none()
            && self.joining.len() == self.members.len()
            && self.pending.is_empty()
        {
            self.complete_join(cx);
        }
    }

    fn complete_join(&mut self, cx: &mut Context) {
        // A static member keeps its place until its session ends.
        let dynamic = self.members.iter().filter(|member| member.identity.instance_id.is_none());
        let ids = dynamic.map(|member| &member.identity.member_id);
        let absent: Vec<Text> = ids.filter(|id| !self.joining.contains_key(*id)).cloned().collect();
        for id in absent {
            tracing::info!("group {:?} drops {id:?}, which did not join again in time", self.id);
            self.remove(cx, &id);
        }
        if self.leader.as_ref().is_some_and(|leader| !self.joining.contains_key(leader)) {
            let Some(present) = self.joining.keys().next() else {
                return self.wait(cx, self.members.rebalance_timeout().max(SHORTEST_REPEATED_WAIT));
            };
            self.leader = Some(present.clone());
        }

        self.generation = self.generation.next();
        self.protocol = self.vote();
        self.assigned = false;
        self.read_subscriptions();
        tracing::info!(
            "group {:?} begins generation {} with {} members",
            self.id,
            self.generation.0,
            self.members.len()
        );
        if self.members.is_empty() {
            self.enter(cx, GroupState::Empty);
            cx.timers.cancel(&mut self.phase_end);
            return self.store(cx, None);
        }
        self.enter(cx, GroupState::CompletingRebalance);
        for (id, ticket) in mem::take(&mut self.joining) {
            cx.reply(ticket, Ok(Answer::Joined(self.joined(&id))));
        }
        self.members.iter_mut().for_each(|member| member.is_new = false);
        self.renew_all_sessions(cx);
        self.unsynced = self.members.ids().cloned().collect();
        self.wait(cx, self.members.rebalance_timeout());
    }

    pub(super) fn vote(&self) -> Option<Text> {
        self.members.vote(self.leader.as_ref()?)
    }
}

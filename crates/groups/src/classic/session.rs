//! How members stay in a group and how they go: heartbeats, leaving and timeouts.

use zooka_types::ErrorCode;

use super::Classic;
use super::members::Member;
use crate::context::{Context, Timer};
use crate::{Answer, Generation, GroupState, Identity, Text};

fn renew(cx: &mut Context, group: &Text, member: &mut Member) {
    let timer = Timer::Session { group: group.clone(), member: member.identity.member_id.clone() };
    cx.ring_after(&mut member.session, member.session_timeout, timer);
}

impl Classic {
    pub fn heartbeat(
        &mut self,
        cx: &mut Context,
        sender: &Identity,
        generation: Generation,
    ) -> Result<(), ErrorCode> {
        self.check(sender, generation)?;
        self.renew_session(cx, &sender.member_id);
        match self.state {
            GroupState::PreparingRebalance => Err(ErrorCode::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    pub fn leave(&mut self, cx: &mut Context, leaver: &Identity) -> Result<(), ErrorCode> {
        let id = if leaver.member_id.is_empty() {
            // An operator removes a static member by its instance id alone.
            let holder = self.members.id_of_instance(leaver.instance_id.as_ref());
            holder.ok_or(ErrorCode::UnknownMemberId)?.clone()
        } else {
            if !self.pending.contains_key(&leaver.member_id) {
                self.members.check(leaver)?;
            }
            leaver.member_id.clone()
        };
        self.lose(cx, &id, "left");
        Ok(())
    }

    pub fn end_session(&mut self, cx: &mut Context, id: &Text) {
        // A member cannot send heartbeats while it waits for us. Our answer renews its session.
        let waits = self.joining.contains_key(id) || self.syncing.contains_key(id);
        if !waits || self.members.get(id).is_some_and(|member| member.is_new) {
            self.lose(cx, id, "let its session expire");
        }
    }

    pub(super) fn renew_session(&mut self, cx: &mut Context, id: &str) {
        if let Some(member) = self.members.get_mut(id) {
            renew(cx, &self.id, member);
        }
    }

    pub(super) fn renew_all_sessions(&mut self, cx: &mut Context) {
        self.members.iter_mut().for_each(|member| renew(cx, &self.id, member));
    }

    fn lose(&mut self, cx: &mut Context, id: &Text, how: &str) {
        let was_member = self.members.get(id).is_some();
        self.remove(cx, id);
        if was_member {
            self.rebalance(cx, format_args!("{id:?} {how}"));
        }
        self.complete_join_if_all_came(cx);
    }

    /// Takes out a member or a pending id, and answers whatever it waits for.
    pub(super) fn remove(&mut self, cx: &mut Context, id: &Text) {
        if let Some(mut alarm) = self.pending.remove(id) {
            cx.timers.cancel(&mut alarm);
        }
        let Some(mut member) = self.members.remove(id) else { return };
        cx.timers.cancel(&mut member.session);
        let error = ErrorCode::UnknownMemberId;
        if let Some(ticket) = self.joining.remove(id) {
            cx.reply(ticket, Ok(Answer::JoinRefused { error, member_id: Text::default() }));
        }
        cx.refuse(self.syncing.remove(id), error);
        self.unsynced.remove(id);
        if self.is_leader(id) {
            self.leader = self.members.ids().next().cloned();
        }
    }
}

//! SyncGroup: the leader's assignment is stored, and only then handed out.

use std::mem;

use bytes::Bytes;
use zooka_types::ErrorCode;

use super::Classic;
use crate::context::{Context, Progress, Waiter};
use crate::machine::Ticket;
use crate::{Answer, Generation, GroupState, Sync, Synced, Text};

impl Classic {
    pub fn sync(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        sync: Sync,
    ) -> Result<Progress, ErrorCode> {
        self.check(&sync.member, sync.generation)?;
        let differs = |sent: &Option<Text>, ours: &Option<Text>| sent.is_some() && sent != ours;
        if differs(&sync.protocol_type, &self.protocol_type)
            || differs(&sync.protocol, &self.protocol)
        {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        if self.state == GroupState::PreparingRebalance {
            return Err(ErrorCode::RebalanceInProgress);
        }
        let id = sync.member.member_id;
        self.unsynced.remove(&id);
        if self.unsynced.is_empty() {
            cx.timers.cancel(&mut self.phase_end);
        }
        if self.state == GroupState::Stable {
            return Ok(Progress::Answered(self.hand_out(cx, &id)));
        }
        // A leader that repeats itself must not store what differs from what members will get.
        if self.is_leader(&id) && !mem::replace(&mut self.assigned, true) {
            self.members.iter_mut().for_each(|member| member.assignment = Bytes::new());
            for (id, assignment) in sync.assignments {
                if let Some(member) = self.members.get_mut(&id) {
                    member.assignment = assignment;
                }
            }
            self.store(cx, Some(Waiter::Assignment(self.generation)));
        }
        cx.refuse(self.syncing.insert(id, ticket), ErrorCode::RebalanceInProgress);
        Ok(Progress::Parked)
    }

    pub fn assignment_stored(
        &mut self,
        cx: &mut Context,
        generation: Generation,
        outcome: Result<(), ErrorCode>,
    ) {
        if self.state != GroupState::CompletingRebalance || self.generation != generation {
            return;
        }
        if let Err(error) = outcome {
            self.abandon_assignment(cx, self.store_error(error));
            return self.rebalance(cx, format_args!("its assignment was not stored ({error})"));
        }
        self.enter(cx, GroupState::Stable);
        for (id, ticket) in mem::take(&mut self.syncing) {
            let answer = self.hand_out(cx, &id);
            cx.reply(ticket, Ok(answer));
        }
    }

    fn hand_out(&mut self, cx: &mut Context, id: &Text) -> Answer {
        self.renew_session(cx, id);
        Answer::Synced(Synced {
            protocol_type: self.protocol_type.clone().unwrap_or_default(),
            protocol: self.protocol.clone().unwrap_or_default(),
            assignment: self
                .members
                .get(id)
                .map(|member| member.assignment.clone())
                .unwrap_or_default(),
        })
    }
}

//! Stores the group, and answers those who waited for that.
//!
//! The whole group is one record. One write, and one run of the assignor, serves all the changes
//! that came since the last, and the larger the group the longer the pause between two.

use std::mem;
use std::time::Duration;

use zooka_types::{ErrorCode, Time, TopicName};

use super::Consumers;
use crate::context::{Context, Hold, Progress, Timer, Waiter};
use crate::format::Key;
use crate::machine::{Record, Ticket, WriteId, translate};
use crate::timers::Alarm;
use crate::{Answer, Generation, Partitions, Standing, Text};

/// The most that one group writes in the long run.
const BYTES_PER_MILLISECOND: usize = 1024;

pub(super) enum Reply {
    Standing,
    Joined,
    Left(Generation),
}

pub(super) struct Waiting {
    pub ticket: Ticket,
    pub member: Text,
    pub owned: Option<Partitions>,
    /// This request brought the member into the group.
    pub is_new: bool,
    pub reply: Reply,
}

/// A write of the group, with the answers that it makes safe to give.
pub(crate) struct Stored {
    write: WriteId,
    /// Each with the member's id if that is new.
    answers: Vec<(Ticket, Answer, Option<Text>)>,
}

#[derive(Default)]
pub(super) struct Journal {
    /// Something has changed since the last write began.
    pub is_dirty: bool,
    /// The first write that holds the group's epoch.
    pub epoch_awaits: WriteId,
    committed: WriteId,
    running: Option<WriteId>,
    waiting: Vec<Waiting>,
    rests_until: Time,
    pub alarm: Alarm,
}

impl Journal {
    pub fn is_ready(&self, cx: &Context) -> bool {
        self.running.is_none() && cx.now.time >= self.rests_until
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_none() && self.waiting.is_empty()
    }

    pub fn park(&mut self, waiting: Waiting) -> Progress {
        self.waiting.push(waiting);
        Progress::Parked
    }
}

impl Consumers {
    pub(super) fn touch(&mut self, cx: &Context, id: &Text) {
        self.member(id).awaits = cx.next_write();
        self.journal.is_dirty = true;
    }

    pub(super) fn is_stored(&self, id: &Text) -> bool {
        self.members[id].awaits <= self.journal.committed
    }

    /// Called after every event. The last member's leaving is stored at once.
    pub fn store_if_due(&mut self, cx: &mut Context) {
        let has_members = !self.members.is_empty();
        if !self.journal.is_dirty && self.journal.waiting.is_empty() && !self.is_stale {
            return;
        }
        if has_members && !self.journal.is_ready(cx) {
            if self.journal.running.is_none() {
                let timer = Timer::Store { group: self.id.clone() };
                cx.timers.set(&mut self.journal.alarm, self.journal.rests_until, timer);
            }
            return;
        }
        cx.timers.cancel(&mut self.journal.alarm);
        if self.see_topics(cx).is_ok() && self.is_stale {
            self.assign(cx);
        }
        let mut answers = Vec::new();
        for waiting in mem::take(&mut self.journal.waiting) {
            match self.answer(cx, &waiting) {
                Some(answer) => {
                    answers.push((waiting.ticket, answer, waiting.is_new.then_some(waiting.member)))
                }
                None => cx.reply(waiting.ticket, Err(ErrorCode::UnknownMemberId)),
            }
        }
        if !mem::take(&mut self.journal.is_dirty) && answers.is_empty() {
            return;
        }
        let (write, value) = (cx.next_write(), self.to_record(cx).encode());
        let pause = Duration::from_millis((value.len() / BYTES_PER_MILLISECOND) as u64);
        (self.journal.running, self.journal.rests_until) = (Some(write), cx.now.time + pause);
        let record = Record::new(Key::Group(&self.id).encode(), Some(value));
        let waiter = Waiter::Consumers(Stored { write, answers });
        cx.append(&self.id, vec![vec![record]], Hold::Nothing, Some(waiter));
    }

    /// `None` if the member has gone meanwhile, or has come back on the other protocol.
    fn answer(&mut self, cx: &mut Context, waiting: &Waiting) -> Option<Answer> {
        let id = &waiting.member;
        if let Reply::Left(epoch) = waiting.reply {
            let (member_id, interval) = (id.clone(), Duration::ZERO);
            return Some(Answer::Standing(Standing {
                member_id,
                epoch,
                interval,
                assignment: None,
            }));
        }
        let is_guest = matches!(waiting.reply, Reply::Joined);
        self.members.get(id).filter(|member| member.is_guest() == is_guest)?;
        self.advance(cx, id, waiting.owned.as_ref());
        Some(if is_guest { self.joined(id) } else { self.standing(cx, id) })
    }
}

impl Stored {
    /// `group` is `None` if it has since become empty or classic.
    pub fn conclude(
        self,
        cx: &mut Context,
        mut group: Option<&mut Consumers>,
        outcome: Result<(), ErrorCode>,
    ) {
        const TOO_LARGE: ErrorCode = ErrorCode::GroupMaxSizeReached;
        const TRY_AGAIN: ErrorCode = ErrorCode::CoordinatorNotAvailable;
        let outcome = outcome.map_err(|error| translate(error, TOO_LARGE, TRY_AGAIN));
        if let Some(Consumers { id, journal, .. }) = group.as_deref_mut() {
            journal.running.take_if(|running| *running == self.write);
            match outcome {
                Ok(()) => journal.committed = self.write,
                Err(TOO_LARGE) => tracing::error!(
                    "group {id:?} cannot store its members; raise max.message.bytes of {}",
                    TopicName::CONSUMER_OFFSETS
                ),
                Err(_) => {}
            }
        }
        for (ticket, answer, newcomer) in self.answers {
            let answer = match (outcome, newcomer) {
                (Ok(()), _) => Ok(answer),
                // A newcomer may not know its id, and then tries again under another.
                (Err(error), Some(id)) => {
                    group.iter_mut().for_each(|it| it.expel(cx, &id, "could not be stored"));
                    Err(error)
                }
                (Err(TOO_LARGE), None) => Err(TRY_AGAIN),
                (Err(error), None) => Err(error),
            };
            cx.reply(ticket, answer);
        }
    }
}

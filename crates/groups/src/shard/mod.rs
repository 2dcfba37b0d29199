//! The groups of one partition: routes each event to the group that it concerns.

mod group;
mod membership;
mod replay;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use zooka_types::{ErrorCode, ProducerId, Time};

use self::group::Group;
use crate::classic::Classic;
use crate::context::{Context, Hold, Progress, Timer, Waiter};
use crate::format::StoredGroup;
use crate::machine::{Effect, Entry, Event, Machine, Now, Ticket, Unreadable, WriteId, translate};
use crate::{Answer, CatalogSource, Config, Description, Generation, GroupState, Request, Text};

pub struct Shard {
    groups: BTreeMap<Text, Box<Group>>,
    /// The groups in which each producer has an open transaction.
    transactions: BTreeMap<ProducerId, BTreeSet<Text>>,
    /// While loading. Only a group's last record is worth the building of its members.
    last_records: BTreeMap<Text, StoredGroup>,
    serving: bool,
    /// The last new group was refused, and the log has said why.
    is_full: bool,
    cx: Context,
}

impl Machine for Shard {
    type Request = Request;
    type Answer = Answer;

    fn replay(&mut self, entry: Entry<'_>) -> Result<(), Unreadable> {
        self.apply(entry)
    }

    fn step(&mut self, event: Event<Request>, now: Now) -> Vec<Effect<Answer>> {
        self.cx.now = now;
        match event {
            Event::Started => self.start(),
            Event::Request(ticket, request) => match self.serve(ticket, request) {
                Ok(Progress::Parked) => {}
                Ok(Progress::Answered(answer)) => self.cx.reply(ticket, Ok(answer)),
                Err(error) => self.cx.reply(ticket, Err(error)),
            },
            Event::Settled(write, outcome) => self.settle(write, outcome),
            Event::Tick => {}
        }
        while let Some(timer) = self.cx.timers.pop_due(now.time) {
            self.ring(timer);
        }
        mem::take(&mut self.cx.effects)
    }

    fn deadline(&self) -> Option<Time> {
        self.cx.timers.next()
    }
}

impl Shard {
    /// Member ids come from `seed`, so each load needs another.
    pub fn new(config: Config, seed: u64) -> Shard {
        Shard {
            groups: BTreeMap::new(),
            transactions: BTreeMap::new(),
            last_records: BTreeMap::new(),
            serving: false,
            is_full: false,
            cx: Context::new(config, seed),
        }
    }

    /// Until this is called, members on the consumer protocol are told to try again.
    pub fn read_topics_from(&mut self, source: CatalogSource) {
        self.cx.catalog = source;
    }

    fn start(&mut self) {
        self.restore_members();
        self.serving = true;
        for group in self.groups.values_mut() {
            group.members.start(&mut self.cx);
            group.review_soon(&mut self.cx);
        }
    }

    /// Creates a group for a client, if there is room.
    fn admit(&mut self, id: &str) -> Result<(), ErrorCode> {
        if self.groups.contains_key(id) {
            return Ok(());
        }
        let was_full =
            mem::replace(&mut self.is_full, self.groups.len() >= self.cx.config.max_groups);
        if !self.is_full {
            self.create(id);
            return Ok(());
        }
        if !was_full {
            tracing::warn!(
                "group {id:?} is refused, since its partition of __consumer_offsets is full; \
                 delete groups, or raise offsets.partition.max.groups"
            );
        }
        Err(ErrorCode::PolicyViolation)
    }

    fn create(&mut self, id: &str) -> &mut Group {
        if !self.groups.contains_key(id) {
            let id = Text::from(id);
            self.groups.insert(id.clone(), Box::new(Group::new(id)));
        }
        self.groups.get_mut(id).expect("it was just inserted")
    }

    /// Runs an action that may change what is due to expire. `None` if there is no such group.
    fn change<T>(
        &mut self,
        id: &str,
        action: impl FnOnce(&mut Group, &mut Context) -> T,
    ) -> Option<T> {
        let group = self.groups.get_mut(id)?;
        let result = action(group, &mut self.cx);
        group.members.follow_up(&mut self.cx);
        group.review_soon(&mut self.cx);
        Some(result)
    }

    fn change_classic(&mut self, id: &str, action: impl FnOnce(&mut Classic, &mut Context)) {
        self.change(id, |group, cx| group.members.classic().map(|classic| action(classic, cx)));
    }

    fn serve(&mut self, ticket: Ticket, request: Request) -> Result<Progress, ErrorCode> {
        request.group()?;
        let answer = match request {
            Request::Join { group, join } => {
                let Config { min_session_timeout, max_session_timeout, .. } = self.cx.config;
                if !(min_session_timeout..=max_session_timeout).contains(&join.session_timeout) {
                    return Err(ErrorCode::InvalidSessionTimeout);
                }
                if join.member.member_id.is_empty() {
                    self.admit(&group)?;
                }
                let progress =
                    self.change(&group, |group, cx| group.members.join(cx, ticket, join));
                return progress.ok_or(ErrorCode::UnknownMemberId)?;
            }
            Request::Sync { group, sync } => {
                let progress =
                    self.change(&group, |group, cx| group.members.sync(cx, ticket, sync));
                return progress.ok_or(ErrorCode::UnknownMemberId)?;
            }
            Request::Heartbeat { group, member, generation } => {
                let group = self.groups.get_mut(&group).ok_or(ErrorCode::UnknownMemberId)?;
                let outcome = group.members.heartbeat(&mut self.cx, &member, generation);
                group.members.follow_up(&mut self.cx);
                outcome.map(|()| Answer::Done)?
            }
            Request::ConsumerHeartbeat { group, beat } => {
                let progress = beat.check(&self.cx.config.consumer).and_then(|()| {
                    if beat.epoch == Generation::JOIN {
                        self.admit(&group)?;
                    }
                    self.change(&group, |group, cx| {
                        group.members.consumer_heartbeat(cx, ticket, *beat)
                    })
                    .ok_or(ErrorCode::UnknownMemberId)?
                });
                return Ok(
                    progress.unwrap_or_else(|error| Progress::Answered(Answer::Refused(error)))
                );
            }
            Request::Leave { group, members } => {
                let outcomes = self.change(&group, |group, cx| {
                    group.members.check_alive()?;
                    Ok(members.iter().map(|member| group.members.leave(cx, member)).collect())
                });
                let unknown = || Ok(vec![Err(ErrorCode::UnknownMemberId); members.len()]);
                Answer::Each(outcomes.unwrap_or_else(unknown)?)
            }
            Request::Commit { group, commit } => {
                if commit.generation.0 < 0 {
                    self.admit(&group)?;
                }
                let progress =
                    self.change(&group, |group, cx| group.commit(cx, ticket, commit, None));
                return progress.ok_or(ErrorCode::IllegalGeneration)?;
            }
            Request::CommitInTransaction { group, commit, transaction } => {
                self.admit(&group)?;
                let progress = self.change(&group, |group, cx| {
                    group.commit(cx, ticket, commit, Some(transaction))
                });
                return progress.ok_or(ErrorCode::UnknownMemberId)?;
            }
            Request::Fetch { group, partitions, require_stable, member } => {
                let group = self.groups.get(&group);
                Answer::Offsets(match group.filter(|group| group.members.check_alive().is_ok()) {
                    Some(group) => {
                        group.members.admit_fetch(member)?;
                        group.fetch(partitions, require_stable)
                    }
                    None => {
                        partitions.into_iter().flatten().map(|asked| (asked, Ok(None))).collect()
                    }
                })
            }
            Request::DeleteOffsets { group, partitions } => {
                let progress =
                    self.change(&group, |group, cx| group.delete_offsets(cx, ticket, partitions));
                return progress.ok_or(ErrorCode::GroupIdNotFound)?;
            }
            Request::Delete { group } => {
                let progress = self.change(&group, |group, cx| group.delete(cx, ticket));
                return progress.ok_or(ErrorCode::GroupIdNotFound)?;
            }
            Request::Describe { group } => Answer::Description(match self.groups.get(&group) {
                Some(group) => group.members.describe(&self.cx),
                None => Description { state: GroupState::Dead, ..Description::default() },
            }),
            Request::DescribeConsumers { group } => {
                let group = self.groups.get(&group);
                let found = group.and_then(|group| group.members.describe_consumers(&self.cx));
                Answer::Consumers(found.ok_or(ErrorCode::GroupIdNotFound)?)
            }
            Request::List => {
                Answer::Groups(self.groups.values().map(|group| group.members.list()).collect())
            }
            Request::DeleteOffsetsByTopicId(ids) => {
                for group in self.groups.values_mut() {
                    group.delete_offsets_by_topic_id(&mut self.cx, &ids);
                }
                Answer::Done
            }
            Request::ForgetTopics(topics) => {
                self.groups
                    .values_mut()
                    .for_each(|group| group.forget_topics(&mut self.cx, &topics));
                Answer::Done
            }
        };
        Ok(Progress::Answered(answer))
    }

    fn ring(&mut self, timer: Timer) {
        match timer {
            Timer::Session { group, member } => {
                self.change(&group, |group, cx| group.members.end_session(cx, &member));
            }
            Timer::Phase { group } => self.change_classic(&group, Classic::end_phase),
            Timer::Revocation { group, member } => {
                self.change(&group, |group, cx| {
                    let consumers = group.members.consumers();
                    consumers.map(|it| it.expel(cx, &member, "overran its rebalance timeout"))
                });
            }
            Timer::Store { group } => {
                self.change(&group, |_, _| {});
            }
            Timer::Retention { group } => {
                if let Some(group) = self.groups.get_mut(&group) {
                    group.expire(&mut self.cx);
                }
            }
            Timer::Write(id) => {
                let Some(write) = self.cx.writes.get_mut(&id) else { return };
                let (group, waiter) = (write.group.clone(), write.waiter.take());
                self.conclude(&group, waiter, Err(ErrorCode::RequestTimedOut));
            }
        }
    }

    fn settle(&mut self, id: WriteId, outcome: Result<(), ErrorCode>) {
        let Some(mut write) = self.cx.writes.remove(&id) else { return };
        self.cx.timers.cancel(&mut write.overdue);
        self.conclude(&write.group, write.waiter, outcome);
        if matches!(write.hold, Hold::Group) && outcome.is_ok() {
            if let Some(group) = self.groups.remove(&write.group) {
                group.stop(&mut self.cx);
            }
            return;
        }
        self.change(&write.group, |group, _| match write.hold {
            Hold::Nothing => {}
            Hold::Offsets(partitions) => {
                partitions.into_iter().for_each(|held| group.offsets.release(held))
            }
            Hold::Group => group.set_dead(false),
        });
    }

    fn conclude(&mut self, group: &str, waiter: Option<Waiter>, outcome: Result<(), ErrorCode>) {
        match waiter {
            None => {}
            Some(Waiter::Assignment(generation)) => {
                self.change_classic(group, |classic, cx| {
                    classic.assignment_stored(cx, generation, outcome)
                });
            }
            Some(Waiter::Replacement(replacement)) => {
                self.change_classic(group, |classic, cx| {
                    classic.replacement_stored(cx, *replacement, outcome)
                });
            }
            Some(Waiter::Consumers(stored)) => {
                let consumers = self.groups.get_mut(group).and_then(|it| it.members.consumers());
                stored.conclude(&mut self.cx, consumers, outcome);
                self.change(group, |_, _| {});
            }
            Some(Waiter::Commit { ticket, mut outcomes }) => {
                let outcome = outcome.map_err(|error| {
                    translate(error, ErrorCode::InvalidCommitOffsetSize, ErrorCode::RequestTimedOut)
                });
                outcomes.iter_mut().for_each(|each| *each = each.and(outcome));
                self.cx.reply(ticket, Ok(Answer::Each(outcomes)));
            }
            Some(Waiter::Removal { ticket, answer }) => {
                let outcome = outcome.map_err(|error| {
                    translate(
                        error,
                        ErrorCode::UnknownServerError,
                        ErrorCode::CoordinatorNotAvailable,
                    )
                });
                self.cx.reply(ticket, outcome.map(|()| *answer));
            }
        }
    }
}

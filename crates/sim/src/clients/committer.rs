//! The one member of a group. It joins, commits offsets, and reads them back.
//!
//! Each commit is for a partition of its own, so that a late retry cannot hide a loss.

use std::collections::BTreeMap;
use std::time::Duration;

use zooka_groups::{
    Answer, Commit, CommittedOffset, Config, Generation, Identity, Join, Protocol, Request, Sync,
};
use zooka_types::{ErrorCode, LeaderEpoch, Time, TopicName};

use super::{Client, RETRY, find_leader};
use crate::Count;
use crate::broker::Host;
use crate::env::Env;
use crate::message::{self, Call, LogId, Node, Response};

const SESSION_TIMEOUT: Duration = Duration::from_millis(1500);
const REBALANCE_TIMEOUT: Duration = Duration::from_millis(500);
const LONGEST_GAP: Duration = Duration::from_millis(700);

pub fn group_config() -> Config {
    Config {
        min_session_timeout: SESSION_TIMEOUT,
        initial_rebalance_delay: Duration::ZERO,
        commit_timeout: Duration::from_secs(1),
        ..Config::default()
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Step {
    Join,
    Sync,
    Commit,
    Check,
    Done,
}

pub struct Committer {
    log: LogId,
    topic: TopicName,
    member: Identity,
    generation: Generation,
    step: Step,
    /// Each commit that was acknowledged, with the epoch of its coordinator.
    committed: BTreeMap<i32, LeaderEpoch>,
    has_committed_healed: bool,
    coordinator: Option<Node>,
    call: Option<Call>,
    /// When the call, or the pause before the next, ends.
    deadline: Time,
}

impl Committer {
    pub fn new(log: LogId, env: &Env) -> Committer {
        Committer {
            log,
            topic: env.plan.topics[0].name.clone(),
            member: Identity::default(),
            generation: Generation::default(),
            step: Step::Join,
            committed: BTreeMap::new(),
            has_committed_healed: false,
            coordinator: None,
            call: None,
            deadline: env.now,
        }
    }

    fn number(&self) -> i32 {
        self.committed.len() as i32
    }

    fn request(&self, env: &Env) -> Request {
        let (group, member, generation) = ("g".into(), self.member.clone(), self.generation);
        match self.step {
            Step::Join => {
                let join = Join {
                    member,
                    client_id: "c".into(),
                    client_host: "sim".into(),
                    session_timeout: SESSION_TIMEOUT,
                    rebalance_timeout: REBALANCE_TIMEOUT,
                    protocol_type: "sim".into(),
                    protocols: vec![Protocol { name: "p".into(), metadata: Default::default() }],
                    takes_member_id: true,
                    can_skip_assignment: false,
                    reason: None,
                };
                Request::Join { group, join }
            }
            Step::Sync => {
                let assignments = vec![(member.member_id.clone(), "all".into())];
                let sync =
                    Sync { member, generation, protocol_type: None, protocol: None, assignments };
                Request::Sync { group, sync }
            }
            Step::Commit => {
                let offset = CommittedOffset {
                    topic_id: None,
                    offset: self.number().into(),
                    leader_epoch: None,
                    metadata: "".into(),
                    committed_at: env.wall(),
                    expires_at: None,
                };
                let offsets = vec![(self.topic.partition(self.number()), offset)];
                Request::Commit { group, commit: Commit { member, generation, offsets } }
            }
            Step::Check | Step::Done => {
                Request::Fetch { group, partitions: None, require_stable: false, member: None }
            }
        }
    }

    fn heed(
        &mut self,
        answer: Answer,
        epoch: LeaderEpoch,
        env: &mut Env,
    ) -> Result<Step, ErrorCode> {
        Ok(match answer {
            Answer::JoinRefused { member_id, .. } => {
                self.member.member_id = member_id;
                Step::Join
            }
            Answer::Joined(joined) => {
                (self.member.member_id, self.generation) = (joined.member_id, joined.generation);
                Step::Sync
            }
            Answer::Each(outcomes) => {
                outcomes.into_iter().collect::<Result<(), _>>()?;
                self.committed.insert(self.number(), epoch);
                self.has_committed_healed = env.is_healed();
                env.count(Count::OffsetCommit);
                if env.is_healed() || env.dice.percent(30) { Step::Check } else { Step::Commit }
            }
            Answer::Offsets(offsets) => {
                let found = offsets
                    .into_iter()
                    .filter_map(|(name, it)| Some((name.index, it.ok()??.offset)));
                let found: BTreeMap<_, _> = found.collect();
                // A deposed coordinator cannot know what its successors have taken.
                let mut due = self.committed.iter().filter(|(_, by)| **by <= epoch);
                if let Some((lost, by)) =
                    due.find(|(it, _)| found.get(it) != Some(&i64::from(**it)))
                    && !env.ledger.account(&self.log).is_forfeit
                {
                    env.require(Err(format!(
                        "offset {lost}, committed at epoch {by}, is gone at epoch {epoch}"
                    )));
                }
                env.count(Count::OffsetCheck);
                if self.has_committed_healed { Step::Done } else { Step::Commit }
            }
            _ => Step::Commit,
        })
    }
}

impl Client for Committer {
    fn answered(&mut self, call: Call, response: Response, env: &mut Env) {
        if self.call.take_if(|open| *open == call).is_none() {
            return;
        }
        let outcome = match response {
            Response::Group(answer, epoch) => self.heed(answer, epoch, env),
            Response::Failed(error) => Err(error),
            _ => Err(ErrorCode::NetworkException),
        };
        match outcome {
            Ok(step) => self.step = step,
            Err(ErrorCode::UnknownMemberId) => {
                (self.step, self.member) = (Step::Join, Identity::default())
            }
            Err(ErrorCode::IllegalGeneration | ErrorCode::RebalanceInProgress) => {
                self.step = Step::Join
            }
            Err(_) => self.coordinator = None,
        }
        self.deadline = match outcome {
            Ok(Step::Commit) => env.within(LONGEST_GAP),
            Ok(_) => env.now,
            Err(_) => env.within(RETRY),
        };
    }

    fn poll(&mut self, hosts: &[Host], env: &mut Env) {
        if self.step == Step::Done || !env.is_due(self.deadline) {
            return;
        }
        let known = self.coordinator.filter(|_| self.call.take().is_none());
        self.coordinator = known.or_else(|| find_leader(&self.log, hosts, env));
        let request = message::Request::Group(self.request(env));
        self.call = self.coordinator.map(|coordinator| env.call(coordinator, request));
        self.deadline =
            env.after(if self.call.is_some() { SESSION_TIMEOUT + RETRY } else { RETRY });
    }

    fn awaits(&self) -> Option<String> {
        (self.step != Step::Done).then(|| format!("the group is stuck at {:?}", self.step))
    }

    fn log(&self) -> &LogId {
        &self.log
    }
}

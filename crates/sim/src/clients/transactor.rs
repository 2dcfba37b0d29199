//! A transactional producer. Each transaction writes one batch to each partition of its topic.
//!
//! It takes a new epoch for each. Within one epoch the protocol cannot tell a late EndTxn or marker
//! from that of the next transaction, and this network delivers both late and twice.

use std::time::Duration;

use zooka_records::{BatchBuilder, Compression, Producer};
use zooka_transactions::{Answer, Change, Config};
use zooka_types::{ErrorCode, ProducerId, Time, Writer};

use super::{Client, RETRY, find_leader};
use crate::Count;
use crate::broker::{Host, Write};
use crate::env::Env;
use crate::ledger::Fate;
use crate::message::{Batches, Call, LogId, Request, Response};
use crate::network::LONGEST_DELAY;

const ID: &str = "x";
const TIMEOUT: Duration = Duration::from_secs(3);
/// Longer than the coordinator keeps a request waiting.
const REQUEST_TIMEOUT: Duration = Duration::from_millis(1200);
const LONGEST_GAP: Duration = Duration::from_millis(20);

pub fn transaction_config() -> Config {
    Config { timeout_check_interval: Duration::from_millis(500), ..Config::default() }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Step {
    Init,
    Add(Writer),
    /// To the partition at this place.
    Write(Writer, usize),
    End {
        writer: Writer,
        commit: bool,
    },
    /// Waits for every transaction to have ended in every partition.
    Check,
    Done,
}

struct Attempt {
    writer: Writer,
    asked_to_commit: bool,
    is_acknowledged: bool,
}

pub struct Transactor {
    state_log: LogId,
    logs: Vec<LogId>,
    attempts: Vec<Attempt>,
    step: Step,
    call: Option<Call>,
    /// When the call, or the pause before the next, ends.
    deadline: Time,
}

impl Transactor {
    pub fn new(state_log: LogId, logs: Vec<LogId>, env: &Env) -> Transactor {
        Transactor {
            state_log,
            logs,
            attempts: Vec::new(),
            step: Step::Init,
            call: None,
            deadline: env.now,
        }
    }

    fn attempt(&mut self) -> &mut Attempt {
        self.attempts.last_mut().expect("the step names its writer")
    }

    fn request(&mut self, env: &mut Env) -> Option<(LogId, Request)> {
        let change = match self.step {
            Step::Init => Change::Init {
                timeout: TIMEOUT,
                current: None,
                unused_id: Some(ProducerId(env.id() as i64)),
            },
            Step::Add(writer) => Change::Add {
                writer,
                partitions: self.logs.iter().map(|log| log.partition.clone()).collect(),
            },
            Step::Write(writer, place) => {
                let producer = Producer { id: writer.id, epoch: writer.epoch, base_sequence: 0 };
                let mut builder =
                    BatchBuilder::new(Compression::None).producer(producer).transactional();
                builder.push(env.wall(), None, Some(b"part"));
                let (log, batches) = (self.logs[place].clone(), Batches(builder.finish()));
                return Some((
                    log.clone(),
                    Request::ProduceInTransaction(Write { id: ID.into(), writer, log, batches }),
                ));
            }
            Step::End { writer, commit } => {
                self.attempt().asked_to_commit = commit;
                Change::End { writer, commit }
            }
            Step::Check | Step::Done => return None,
        };
        Some((
            self.state_log.clone(),
            Request::Transaction(zooka_transactions::Request::Change(ID.into(), change)),
        ))
    }

    fn after_success(&mut self, response: &Response, env: &mut Env) -> Step {
        let mut chance = |percent| !env.is_healed() && env.dice.percent(percent);
        match (self.step, response) {
            (_, &Response::Transaction(Answer::Granted(writer))) => {
                self.attempts.push(Attempt {
                    writer,
                    asked_to_commit: false,
                    is_acknowledged: false,
                });
                Step::Add(writer)
            }
            (Step::Add(writer), _) => Step::Write(writer, 0),
            // It crashes, and its successor fences it.
            (Step::Write(..), _) if chance(10) => Step::Init,
            (Step::Write(writer, place), _) if place + 1 < self.logs.len() => {
                Step::Write(writer, place + 1)
            }
            (Step::Write(writer, _), _) => Step::End { writer, commit: !chance(25) },
            (Step::End { commit, .. }, _) => {
                self.attempt().is_acknowledged = true;
                env.count(if commit { Count::TransactionCommit } else { Count::TransactionAbort });
                if commit && env.is_healed() { Step::Check } else { Step::Init }
            }
            (step, _) => step,
        }
    }

    /// The write may still be under way when the transaction is aborted.
    fn after_failure(&self, env: &mut Env) -> Step {
        match self.step {
            Step::Write(writer, _) if env.dice.percent(50) => Step::End { writer, commit: false },
            step => step,
        }
    }

    /// Whether each leader lets `read_committed` consumers reach the end of its log.
    fn is_all_readable(&self, hosts: &[Host], env: &mut Env) -> bool {
        let processes = || hosts.iter().filter_map(|host| host.process.as_ref());
        self.logs.iter().all(|log| {
            let end = env.ledger.account(log).end();
            let mut replicas = processes().filter_map(|it| it.partitions.get(&log.partition));
            replicas.any(|it| it.replica.is_leader() && it.audited_stable == end)
        })
    }

    /// Returns whether every transaction has ended.
    fn check(&self, env: &mut Env) -> bool {
        for Attempt { writer, asked_to_commit, is_acknowledged } in &self.attempts {
            let fates: Vec<_> =
                self.logs.iter().map(|log| env.ledger.account(log).fate(*writer)).collect();
            let committed = fates.iter().filter(|fate| **fate == Fate::Committed).count();
            let fault = match committed {
                _ if fates.contains(&Fate::Open) => return false,
                0 if *asked_to_commit && *is_acknowledged => "is lost",
                0 => continue,
                _ if !asked_to_commit => "was never committed, and can be read",
                _ if committed < fates.len() => "is torn",
                _ => continue,
            };
            env.require(Err(format!("the transaction of {writer:?} {fault}: {fates:?}")));
        }
        true
    }
}

impl Client for Transactor {
    fn answered(&mut self, call: Call, response: Response, env: &mut Env) {
        if self.call.take_if(|open| *open == call).is_none() {
            return;
        }
        use ErrorCode::{
            InvalidProducerEpoch, InvalidProducerIdMapping, InvalidTxnState, ProducerFenced,
        };
        (self.step, self.deadline) = match response {
            Response::Transaction(_) | Response::Produced(_) => {
                (self.after_success(&response, env), env.within(LONGEST_GAP))
            }
            Response::Failed(
                InvalidProducerEpoch | InvalidProducerIdMapping | InvalidTxnState | ProducerFenced,
            ) => (Step::Init, env.now),
            _ => (self.after_failure(env), env.within(RETRY)),
        };
    }

    fn poll(&mut self, hosts: &[Host], env: &mut Env) {
        if self.step == Step::Done || !env.is_due(self.deadline) {
            return;
        }
        let is_forfeit =
            self.logs.iter().chain([&self.state_log]).any(|log| env.ledger.account(log).is_forfeit);
        // A message that is still under way could yet open a transaction.
        let is_quiet = env.now >= env.plan.heals_at + LONGEST_DELAY;
        if is_forfeit
            || (self.step == Step::Check
                && is_quiet
                && self.check(env)
                && self.is_all_readable(hosts, env))
        {
            (self.step, self.call) = (Step::Done, None);
            return;
        }
        if self.call.take().is_some() {
            self.step = self.after_failure(env);
        }
        if let Some((log, request)) = self.request(env) {
            self.call = find_leader(&log, hosts, env).map(|leader| env.call(leader, request));
        }
        self.deadline = env.after(if self.call.is_some() { REQUEST_TIMEOUT } else { RETRY });
    }

    fn awaits(&self) -> Option<String> {
        match self.step {
            Step::Done => None,
            Step::Check => Some("a transaction is left hanging".into()),
            step => Some(format!("the transactional producer is stuck at {step:?}")),
        }
    }

    fn log(&self) -> &LogId {
        &self.state_log
    }
}

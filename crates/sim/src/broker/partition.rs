//! Stands for `replicas/partition.rs` and the Produce and Fetch handlers: a replica with those who
//! wait on it.

use std::time::Duration;

use zooka_log::{Log, SyncJob};
use zooka_records::{Checked, ProduceRules, check_produced};
use zooka_replication::{
    Acks, Failure, FetchPosition, FollowerFetch, ReadRequest, Reader, Receipt, Replica,
};
use zooka_types::{BrokerEpoch, BrokerId, ErrorCode, Offset, Time};

use super::following::Fetcher;
use super::stored;
use crate::Count;
use crate::env::Env;
use crate::message::{Batches, Caller, LogId, Node, Response};

const FETCH_WAIT: Duration = Duration::from_millis(700);
const PRODUCE_VERSION: i16 = 11;

pub struct Partition {
    pub replica: Replica,
    pub(super) fetcher: Fetcher,
    /// The ledger has seen all below this.
    pub audited: Offset,
    /// It has also compared the fate of every transaction below this.
    pub audited_stable: Offset,
    writes: Vec<(Caller, Receipt, Offset)>,
    parked: Vec<(Caller, ReadRequest, Time)>,
    sync: Option<(Time, SyncJob)>,
}

pub fn refusal(failure: Failure) -> ErrorCode {
    match failure {
        Failure::Refused(error) => error.code,
        Failure::Storage(error) => stored(Err(error)),
    }
}

impl Partition {
    pub fn new(me: BrokerId, log: Log, high_watermark: Offset, env: &Env) -> Partition {
        let policy = env.plan.topic(&log.partition().topic).policy;
        Partition {
            replica: Replica::new(me, log, high_watermark, policy),
            fetcher: Fetcher::default(),
            audited: Offset(0),
            audited_stable: Offset(0),
            writes: Vec::new(),
            parked: Vec::new(),
            sync: None,
        }
    }

    /// `None` if a power loss took the file that holds the topic id.
    pub fn id(&self) -> Option<LogId> {
        let log = &self.replica.log;
        Some(LogId { topic_id: log.topic_id()?, partition: log.partition().clone() })
    }

    pub(super) fn produce(
        &mut self,
        caller: Caller,
        mut batches: Batches,
        acks: Acks,
        lease_holds: bool,
        env: &mut Env,
    ) -> Result<(), ErrorCode> {
        let batch =
            check_produced(&mut batches.0, PRODUCE_VERSION, &ProduceRules::default(), env.wall());
        self.append(caller, batch.map_err(|refusal| refusal.code)?, acks, lease_holds, env)
    }

    pub(super) fn append(
        &mut self,
        caller: Caller,
        batch: Checked<'_>,
        acks: Acks,
        lease_holds: bool,
        env: &mut Env,
    ) -> Result<(), ErrorCode> {
        let outcome = self.replica.append(batch, acks, lease_holds, env.clocks());
        let (appended, receipt) = outcome.map_err(refusal)?;
        env.counters[Count::Deduplicated] += u64::from(appended.duplicate);
        env.counters[Count::TakenLapsed] += u64::from(!lease_holds);
        self.writes.push((caller, receipt, appended.base_offset));
        Ok(())
    }

    pub(super) fn serve_fetch(
        &mut self,
        caller: Caller,
        at: &FetchPosition,
        broker_epoch: Option<BrokerEpoch>,
        env: &mut Env,
    ) {
        let Node::Broker(id) = caller.node else { unreachable!("only brokers fetch") };
        let fetch = FollowerFetch { id, broker_epoch, log_start: at.log_start, log_end: at.offset };
        let mut request = ReadRequest {
            reader: Reader::Follower { fetch, is_fresh: true },
            offset: at.offset,
            leader_epoch: Some(at.leader_epoch),
            last_epoch: at.last_epoch,
            max_bytes: env.plan.fetch_bytes,
            at_least_one_batch: true,
        };
        match read(&mut self.replica, &request, env) {
            Response::Records { batches, .. } if batches.0.is_empty() => {
                request.reader = Reader::Follower { fetch, is_fresh: false };
                self.parked.push((caller, request, env.after(FETCH_WAIT)));
            }
            response => env.reply(caller, response),
        }
    }

    /// Acts on the time that has passed.
    pub(super) fn advance(&mut self, env: &mut Env) {
        if let Some((_, job)) = self.sync.take_if(|(at, _)| env.is_due(*at)) {
            let log = &mut self.replica.log;
            stored(log.synced(job.run()));
            note!(env, "has synced {} up to {}", log.partition(), log.synced_offset());
        }
        self.replica.advance(env.now);
    }

    /// Carries out whatever follows from the replica's state.
    pub(super) fn settle(&mut self, env: &mut Env) {
        self.audit(env);
        let replica = &mut self.replica;
        self.writes.retain(|(caller, receipt, offset)| {
            let Some(outcome) = replica.outcome(receipt) else { return true };
            env.reply(
                *caller,
                outcome.map_or_else(Response::Failed, |()| Response::Produced(*offset)),
            );
            false
        });
        self.parked.retain(|(caller, request, limit)| {
            let waits = replica.check_leader(request.leader_epoch).is_ok()
                && replica.log.end_offset() == request.offset
                && !env.is_due(*limit);
            if !waits {
                let response = read(replica, request, env);
                env.reply(*caller, response);
            }
            waits
        });
        if let Some(job) = replica.log.sync_job(env.wall()) {
            self.sync = Some((env.within(env.plan.sync_time), job));
        }
        replica.next_deadline(env.now).into_iter().for_each(|deadline| env.wake_at(deadline));
    }

    /// Shows the ledger what has come to lie below the high watermark.
    pub fn audit(&mut self, env: &mut Env) {
        let high_watermark = self.replica.high_watermark();
        if self.audited < high_watermark
            && let Some(id) = self.id()
        {
            note!(env, "has the high watermark of {} at {high_watermark}", id.partition);
            let account = env.ledger.account(&id);
            let (before, kept) = (account.end(), account.audit(&mut self.replica, self.audited));
            let stable = account.audit_transactions(&mut self.replica, self.audited_stable);
            let kept = kept.and(stable).map(|stable| self.audited_stable = stable);
            env.grown.extend((account.end() > before).then_some(id));
            env.require(kept);
        }
        self.audited = high_watermark;
    }

    pub(super) fn dismiss_waiters(&mut self, response: &Response, env: &mut Env) {
        let writers = self.writes.drain(..).map(|(caller, ..)| caller);
        for caller in writers.chain(self.parked.drain(..).map(|(caller, ..)| caller)) {
            env.reply(caller, response.clone());
        }
    }
}

fn read(replica: &mut Replica, request: &ReadRequest, env: &Env) -> Response {
    match replica.read(request, env.now) {
        Err(failure) => Response::Failed(refusal(failure)),
        Ok(read) => match read.diverging {
            Some((epoch, end)) => Response::Diverging(epoch, end),
            None => Response::Records {
                batches: Batches(
                    read.records.map(|slice| stored(slice.read())).unwrap_or_default(),
                ),
                high_watermark: replica.high_watermark(),
                log_start: replica.log.start_offset(),
            },
        },
    }
}

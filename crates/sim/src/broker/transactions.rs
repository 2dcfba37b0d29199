//! Stands for `transactions/`: the delivery of markers, and a leader's question to the coordinator
//! before a producer's first write.

use std::collections::BTreeMap;
use std::time::Duration;

use zooka_records::{Marker, ProduceRules, check_internal, marker_batch};
use zooka_replication::Acks;
use zooka_transactions::{Answer, Markers, Request as Question, TransactionalId};
use zooka_types::{
    BrokerId, Clearance, ErrorCode, LeaderEpoch, Time, TopicName, TopicPartition, Writer,
};

use super::partition::refusal;
use super::{Process, Purpose};
use crate::Count;
use crate::env::Env;
use crate::message::{Batches, Call, Caller, LogId, Request, Response};

const MARKER_RETRY: Duration = Duration::from_millis(200);

/// A producer's batch in a transaction.
#[derive(Debug, Clone)]
pub struct Write {
    pub id: TransactionalId,
    pub writer: Writer,
    pub log: LogId,
    pub batches: Batches,
}

/// One transaction's markers, for as long as the coordinator has this epoch.
pub(super) struct Delivery {
    markers: Markers,
    epoch: LeaderEpoch,
    owed: BTreeMap<TopicPartition, Try>,
}

#[derive(PartialEq)]
enum Try {
    At(Time),
    Sent(Call),
}

impl Process {
    fn leader_of(&self, partition: &TopicPartition) -> Option<BrokerId> {
        self.view.partitions.get(partition)?.state.leader
    }

    pub(super) fn verify(
        &mut self,
        caller: Caller,
        write: Write,
        env: &mut Env,
    ) -> Result<(), ErrorCode> {
        let (clearance, is_open) = self.partition(&write.log)?.replica.clearance(write.writer)?;
        if is_open {
            return self.append_cleared(caller, write, clearance, env);
        }
        let coordinator = self.leader_of(&TopicName::transaction_state().partition(0));
        let partitions = vec![write.log.partition.clone()];
        let question = Request::Transaction(Question::Verify {
            id: write.id.clone(),
            writer: write.writer,
            partitions,
        });
        let purpose = Purpose::Verify(caller, write, clearance);
        self.calls.start(coordinator.ok_or(ErrorCode::NotEnoughReplicas)?, question, purpose, env);
        Ok(())
    }

    pub(super) fn verified(
        &mut self,
        caller: Caller,
        write: Write,
        clearance: Clearance,
        response: Response,
        env: &mut Env,
    ) {
        let outcome = match response {
            Response::Transaction(Answer::Included(included)) if included == [true] => {
                self.append_cleared(caller, write, clearance, env)
            }
            Response::Transaction(_) | Response::Failed(ErrorCode::ProducerFenced) => {
                env.count(Count::LateWrite);
                Err(ErrorCode::InvalidTxnState)
            }
            _ => Err(ErrorCode::NotEnoughReplicas),
        };
        outcome.unwrap_or_else(|error| env.reply(caller, Response::Failed(error)));
    }

    fn append_cleared(
        &mut self,
        caller: Caller,
        write: Write,
        clearance: Clearance,
        env: &mut Env,
    ) -> Result<(), ErrorCode> {
        let lease_holds = self.membership.lease_holds(env.now);
        let partition = self.partition(&write.log)?;
        partition.replica.check_clearance(write.writer, clearance).map_err(refusal)?;
        partition.produce(caller, write.batches, Acks::All, lease_holds, env)
    }

    pub(super) fn write_marker(
        &mut self,
        caller: Caller,
        name: &TopicPartition,
        writer: Writer,
        marker: Marker,
        env: &mut Env,
    ) -> Result<(), ErrorCode> {
        let lease_holds = self.membership.lease_holds(env.now);
        let mut bytes = marker_batch(writer.id, writer.epoch, marker, env.wall());
        let batch = check_internal(&mut bytes, &ProduceRules::default(), env.wall())
            .map_err(|refusal| refusal.code)?;
        let partition = self.partitions.get_mut(name).ok_or(ErrorCode::UnknownTopicOrPartition)?;
        partition.append(caller, batch, Acks::All, lease_holds, env)
    }

    pub(super) fn marker_answered(
        &mut self,
        call: Call,
        name: &TopicPartition,
        response: &Response,
        env: &mut Env,
    ) {
        let Some(delivery) =
            self.deliveries.iter_mut().find(|it| it.owed.get(name) == Some(&Try::Sent(call)))
        else {
            return;
        };
        match response {
            Response::Produced(_) | Response::Failed(ErrorCode::InvalidProducerEpoch) => {
                delivery.owed.remove(name)
            }
            _ => delivery.owed.insert(name.clone(), Try::At(env.within(MARKER_RETRY))),
        };
    }

    pub(super) fn poll_transactions(&mut self, env: &mut Env) {
        let lease_holds = self.membership.lease_holds(env.now);
        let mut deliveries = std::mem::take(&mut self.deliveries);
        let state = TopicName::transaction_state().partition(0);
        self.transactions.poll(self.partitions.get_mut(&state), lease_holds, env);
        let Some((shard, epoch)) = self.transactions.machine() else { return };
        deliveries.retain(|delivery| delivery.epoch == epoch);
        deliveries.extend(shard.take_markers().into_iter().map(|markers| {
            let owed =
                markers.partitions.iter().map(|name| (name.clone(), Try::At(env.now))).collect();
            Delivery { markers, epoch, owed }
        }));
        for done in deliveries.extract_if(.., |delivery| delivery.owed.is_empty()) {
            self.transactions.tell(Question::MarkersWritten(done.markers.id));
            env.wake_at(env.now);
        }
        for Delivery { markers, owed, .. } in &mut deliveries {
            let marker = Marker { commit: markers.commit, coordinator_epoch: epoch.0 };
            for (name, next) in owed {
                if !matches!(*next, Try::At(at) if env.is_due(at)) {
                    continue;
                }
                let request = Request::Marker(name.clone(), markers.writer, marker);
                *next = match self.leader_of(name) {
                    Some(leader) => Try::Sent(self.calls.start(
                        leader,
                        request,
                        Purpose::Marker(name.clone()),
                        env,
                    )),
                    None => Try::At(env.after(MARKER_RETRY)),
                };
            }
        }
        self.deliveries = deliveries;
    }
}

//! Stands for `replicas/roles.rs` and the handlers of the controller's commands.

use std::collections::BTreeMap;
use std::sync::Arc;

use zooka_controller::{Answer, Command, Delivery, Fate, LogEnd, PartitionMetadata, Stop};
use zooka_membership::Origin;
use zooka_types::{BrokerId, BrokerInfo, ErrorCode, Offset, PartitionRole, TopicPartition};

use super::partition::refusal;
use super::{Partition, Process, stored};
use crate::Count;
use crate::env::Env;
use crate::message::{Caller, LogId, Node, Response};

/// What UpdateMetadata has said.
#[derive(Default)]
pub struct View {
    pub controller: Option<BrokerId>,
    pub brokers: Arc<[BrokerInfo]>,
    pub partitions: BTreeMap<TopicPartition, Arc<PartitionMetadata>>,
}

impl Process {
    /// The replica that a request asks for.
    pub(super) fn partition(&mut self, id: &LogId) -> Result<&mut Partition, ErrorCode> {
        let partition =
            self.partitions.get_mut(&id.partition).ok_or(ErrorCode::NotLeaderOrFollower)?;
        match partition.replica.log.topic_id() {
            Some(ours) if ours != id.topic_id => Err(ErrorCode::InconsistentTopicId),
            _ => Ok(partition),
        }
    }

    pub(super) fn obey(
        &mut self,
        caller: Caller,
        order: &Delivery,
        env: &mut Env,
    ) -> Result<Answer, ErrorCode> {
        if let Command::LogEnds(asked) = &*order.command {
            let ends = asked.iter().map(|(name, _)| (name.clone(), self.log_end(name)));
            return Ok(Answer::LogEnds(ends.collect()));
        }
        let (controller, meant_for) = (order.controller_epoch, Some(order.broker_epoch));
        let origin = Origin { controller, connection: caller.call.0, meant_for };
        self.fence.admit(origin, self.membership.epoch)?;
        let mut errors = Vec::new();
        match &*order.command {
            Command::LeaderAndIsr { roles, .. } => {
                for role in roles {
                    errors.extend(
                        self.assume(role, env).err().map(|it| (role.partition.clone(), it)),
                    );
                }
            }
            Command::StopReplica(stops) => {
                for stop in stops {
                    errors
                        .extend(self.stop(stop, env).err().map(|it| (stop.partition.clone(), it)));
                }
            }
            Command::UpdateMetadata { brokers, partitions } => {
                let Node::Broker(controller) = caller.node else {
                    unreachable!("only brokers rule")
                };
                (self.view.controller, self.view.brokers) = (Some(controller), brokers.clone());
                for metadata in partitions {
                    if !metadata.assignment.replicas.contains(&self.id) {
                        let (partition, epoch) =
                            (metadata.partition.clone(), metadata.state.leader_epoch);
                        // Only a replica at a later epoch refuses, and it is right to.
                        let _ = self.stop(
                            &Stop { partition, leader_epoch: Some(epoch), fate: Fate::Keep },
                            env,
                        );
                    }
                    match metadata.deleted {
                        true => self.view.partitions.remove(&metadata.partition),
                        false => self
                            .view
                            .partitions
                            .insert(metadata.partition.clone(), metadata.clone()),
                    };
                }
            }
            Command::LogEnds(_) => {}
        }
        Ok(Answer::Done(errors))
    }

    fn log_end(&self, name: &TopicPartition) -> Result<LogEnd, ErrorCode> {
        let partition = self.partitions.get(name).ok_or(ErrorCode::UnknownTopicOrPartition)?;
        let (offset, epoch) = partition.replica.get_election_log_end();
        Ok(LogEnd { epoch, offset })
    }

    fn assume(&mut self, role: &PartitionRole, env: &mut Env) -> Result<(), ErrorCode> {
        let (name, state) = (&role.partition, &role.state);
        if self.partitions.get(name).is_some_and(|it| it.replica.is_left_behind(role))
            && let Some(mut stray) = self.partitions.remove(name)
        {
            stray.dismiss_waiters(&Response::Failed(ErrorCode::NotLeaderOrFollower), env);
            note!(env, "sets an earlier {name} aside");
            stored(self.dir.set_aside(stray.replica.log));
        }
        let partition = self.partitions.entry(name.clone()).or_insert_with(|| {
            let config = env.plan.topic(&name.topic).log.clone();
            let log = stored(self.dir.create(name.clone(), role.topic_id, config, env.wall()));
            Partition::new(self.id, log, Offset(0), env)
        });
        partition.replica.assume(role, env.clocks()).map_err(refusal)?;
        let (leader, end) = (BrokerId::to_wire(state.leader), partition.replica.log.end_offset());
        note!(env, "has {name} up to {end}, led by {leader} at epoch {}", state.leader_epoch);
        if let Some(id) = partition.id().filter(|_| partition.replica.is_leader()) {
            let account = env.ledger.account(&id);
            let is_change = account.changes_leader(self.id, state.leader_epoch);
            let kept = account.leads(self.id, state.leader_epoch, &partition.replica.log);
            env.counters[Count::LeaderElection] += u64::from(is_change);
            env.require(kept);
        }
        Ok(())
    }

    fn stop(&mut self, stop: &Stop, env: &mut Env) -> Result<(), ErrorCode> {
        let Some(partition) = self.partitions.get_mut(&stop.partition) else { return Ok(()) };
        partition.replica.stop(stop.leader_epoch)?;
        if stop.fate != Fate::Keep
            && let Some(mut gone) = self.partitions.remove(&stop.partition)
        {
            note!(env, "deletes {}", stop.partition);
            gone.dismiss_waiters(&Response::Failed(ErrorCode::NotLeaderOrFollower), env);
            self.delete_later(stored(self.dir.delete(gone.replica.log)), env);
        }
        Ok(())
    }
}

//! Starting, redirecting and cancelling moves of replicas. `settle` finishes them.

use std::collections::BTreeMap;

use zooka_types::{ApiError, Assignment, BrokerId, ErrorCode, TopicPartition};
use zooka_znodes::{Op, Payload, Reassignments, paths};

use super::Term;
use super::elections::unknown_partition;
use super::settle::Change;
use super::topic_configs::TopicConfigs;
use crate::Severity;
use crate::partition::{Partition, Stored, listed, without};
use crate::placement::check_replicas;
use crate::port::Flow;
use crate::subject::Subject;
use crate::tree::{Read, Watching};

/// `None` cancels.
type Targets = BTreeMap<TopicPartition, Option<Vec<BrokerId>>>;
type Results = BTreeMap<TopicPartition, Result<(), ApiError>>;

/// What `/admin/reassign_partitions` should hold.
pub(super) struct Plan {
    version: i32,
    entries: BTreeMap<TopicPartition, Vec<BrokerId>>,
    /// The znode still holds entries that are dealt with.
    needs_trim: bool,
}

impl Term<'_> {
    pub(super) async fn reassign_on_request(&mut self, mut targets: Targets) -> Flow<Results> {
        let mut results = Results::new();
        let configs = self.read_configs_of_moving_topics(&targets).await?;
        targets.retain(|key, target| {
            let checked = self.plan_move(key, target.as_deref(), &configs).and_then(|_| {
                let current = self.topics.get(key).map_or(&[][..], |p| &p.assignment.replicas);
                let mut added = without(target.as_deref().unwrap_or_default(), current);
                added.retain(|broker| !self.brokers.contains_key(broker));
                match added.is_empty() {
                    true => Ok(()),
                    false => Err(invalid(format!("broker(s) {} are not live", listed(added)))),
                }
            });
            checked.map_err(|error| results.insert(key.clone(), Err(error))).is_ok()
        });
        results.extend(self.override_plan(targets).await?);
        Ok(results)
    }

    /// The znode's entries go first, or a new controller would bring them back.
    pub(super) async fn override_plan(&mut self, targets: Targets) -> Flow<Results> {
        targets.keys().for_each(|key| self.drop_from_plan(key));
        if !self.trim_plan().await? {
            let cause = format!("{} could not be rewritten; try again", paths::REASSIGN_PARTITIONS);
            let error = ErrorCode::RequestTimedOut.because(cause);
            return Ok(targets.into_keys().map(|key| (key, Err(error.clone()))).collect());
        }
        self.reassign(targets).await
    }

    async fn reassign(&mut self, targets: Targets) -> Flow<Results> {
        let (mut changes, mut results) = (Vec::new(), Results::new());
        let configs = self.read_configs_of_moving_topics(&targets).await?;
        for (key, target) in targets {
            let planned = self.plan_move(&key, target.as_deref(), &configs);
            results.insert(key, planned.map(|change| changes.extend(change)));
        }
        results.extend(self.commit(changes).await?.into_iter().map(|(key, why)| (key, Err(why))));
        Ok(results)
    }

    /// Only a partition that is being reassigned can lose replicas at once, so only its
    /// `min.insync.replicas` matters.
    async fn read_configs_of_moving_topics(&mut self, targets: &Targets) -> Flow<TopicConfigs> {
        let is_moving = |key| self.topics.get(key).is_some_and(|it| it.assignment.is_moving());
        let moving = targets.keys().filter(|key| is_moving(key));
        self.read_topic_configs(moving.map(|key| key.topic.clone()).collect()).await
    }

    fn plan_move(
        &self,
        key: &TopicPartition,
        target: Option<&[BrokerId]>,
        configs: &TopicConfigs,
    ) -> Result<Option<Change>, ApiError> {
        let partition = self.topics.get(key).ok_or_else(unknown_partition)?;
        let assignment = assignment_towards(partition, target)?;
        if assignment == partition.assignment {
            return Ok(None);
        }
        let replicas = assignment.replicas.clone();
        let Some(situation) = self.situation(key, partition, &replicas) else {
            if partition.stored == Stored::Unreadable {
                return Err(invalid(format!("{} cannot be read", paths::state(key))));
            }
            let assignment = Some(assignment);
            return Ok(Some(Change {
                key: key.clone(),
                state: None,
                assignment,
                is_unclean: false,
            }));
        };
        let decision = situation.decide();
        let dropped = without(&partition.assignment.replicas, &replicas);
        let loses_leader = partition.leader().is_some() && decision.leader.is_none();
        if !dropped.is_empty() && (loses_leader || situation.trusted().is_empty()) {
            return Err(invalid(format!(
                "this would delete the replica(s) on {} while no other is in sync; \
                 wait until one is, or keep them in the list",
                listed(dropped)
            )));
        }
        // A replica that has left the ISR still holds what was acknowledged while it was a member.
        let copies = without(&dropped, &partition.never_in_sync);
        let min_isr = configs.get(&key.topic).map_or(usize::MAX, |config| config.min_isr);
        let (required_count, isr_count) = (min_isr.min(replicas.len()), decision.isr.len());
        if !copies.is_empty() && isr_count < required_count {
            return Err(invalid(format!(
                "this would delete the replica(s) on {} and leave {isr_count} in sync, where \
                 min.insync.replicas requires {required_count}; wait until more are in sync, keep \
                 them in the list, or lower min.insync.replicas",
                listed(copies)
            )));
        }
        Ok(Some(self.change(key, &situation, decision, Some(assignment))))
    }

    /// Reading it twice does no harm: an entry that is under way or done changes nothing.
    pub(super) async fn follow_plan(&mut self) -> Flow {
        let path = paths::REASSIGN_PARTITIONS;
        self.plan = None;
        let Read::Found(Reassignments(listed), stat) =
            self.port.read(path, Watching::EvenIfMissing).await?
        else {
            return Ok(());
        };
        self.read_unknown_topics(listed.iter().map(|(key, _)| key.topic.clone()).collect()).await?;
        let count = listed.len();
        let mut entries: BTreeMap<_, _> = listed.into_iter().collect();
        let targets = entries.iter().map(|(key, target)| (key.clone(), Some(target.clone())));
        for (key, result) in self.reassign(targets.collect()).await? {
            match result {
                Ok(()) if self.moving.contains(&key) => continue,
                Ok(()) => {}
                Err(error) if error.code == ErrorCode::UnknownServerError => {
                    self.port.postponed.insert(Subject::Reassignments);
                    continue;
                }
                Err(error) => {
                    let warning = format!("the entry for {key} in {path} is dropped: {error}");
                    self.port.report(Severity::Warning, warning);
                }
            }
            entries.remove(&key);
        }
        let needs_trim = entries.len() < count || entries.is_empty();
        self.plan = Some(Plan { version: stat.version, entries, needs_trim });
        Ok(())
    }

    pub(super) fn drop_from_plan(&mut self, key: &TopicPartition) {
        if let Some(plan) = &mut self.plan {
            plan.needs_trim |= plan.entries.remove(key).is_some();
        }
    }

    /// Returns whether the znode now holds what it should.
    pub(super) async fn trim_plan(&mut self) -> Flow<bool> {
        let Some(plan) = self.plan.take_if(|plan| plan.needs_trim) else { return Ok(true) };
        let (path, version) = (paths::REASSIGN_PARTITIONS, Some(plan.version));
        let op = if plan.entries.is_empty() {
            Op::delete(path, version)
        } else {
            Op::set(
                path,
                Reassignments(plan.entries.clone().into_iter().collect()).encode(),
                version,
            )
        };
        let is_written =
            self.port.write_for(self.mandate.fence, Subject::Reassignments, vec![op]).await?;
        if is_written && !plan.entries.is_empty() {
            self.plan = Some(Plan { version: plan.version + 1, needs_trim: false, ..plan });
        }
        Ok(is_written)
    }
}

/// A new target is reckoned from the replicas that the partition had before it began to move.
fn assignment_towards(
    partition: &Partition,
    target: Option<&[BrokerId]>,
) -> Result<Assignment, ApiError> {
    let origin = partition.origin();
    let target = match target {
        Some(target) => target.to_vec(),
        None if partition.assignment.is_moving() => origin.clone(),
        None => return Err(ErrorCode::NoReassignmentInProgress.into()),
    };
    check_replicas(std::slice::from_ref(&target))?;
    let (adding, removing) = (without(&target, &origin), without(&origin, &target));
    Ok(Assignment { replicas: [target, removing.clone()].concat(), adding, removing })
}

fn invalid(cause: String) -> ApiError {
    ErrorCode::InvalidReplicaAssignment.because(cause)
}

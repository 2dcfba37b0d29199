//! Deciding dirty partitions afresh, and making the decisions durable.

use std::collections::BTreeMap;
use std::mem::{replace, take};

use zooka_types::{
    ApiError, Assignment, BrokerId, ErrorCode, LeaderAndIsr, TopicName, TopicPartition,
};
use zooka_znodes::ZkError;

use super::Term;
use crate::leadership::{Decision, Situation};
use crate::partition::{Partition, Stored, listed, only, without};
use crate::port::Flow;
use crate::tree::Unwritten;
use crate::{Election, Severity};

/// A write that met a conflict is decided again at once, but other work gets its turn too.
const MAX_PASSES: usize = 3;

/// What is to be written for one partition.
pub(super) struct Change {
    pub key: TopicPartition,
    pub state: Option<LeaderAndIsr>,
    pub assignment: Option<Assignment>,
    pub is_unclean: bool,
}

impl Change {
    pub fn leader(&self) -> Option<BrokerId> {
        self.state.as_ref()?.leader
    }
}

impl Term<'_> {
    pub(super) async fn settle(&mut self) -> Flow {
        for _ in 0..MAX_PASSES {
            let (mut changes, mut stranded) = (Vec::new(), Vec::new());
            for key in take(&mut self.dirty) {
                let Some(partition) = self.topics.get(&key) else { continue };
                let change = self.plan(&key, partition, None);
                let state = change.state.as_ref().or(partition.state.as_ref());
                let mut replicas = partition.assignment.replicas.iter();
                if state.is_some_and(|state| state.leader.is_none())
                    && replicas.any(|id| partition.is_eligible(*id, &self.brokers))
                {
                    stranded.push(change);
                } else {
                    changes.push(change);
                }
            }
            let topics = stranded.iter().map(|change| change.key.topic.clone()).collect();
            let configs = self.read_topic_configs(topics).await?;
            for change in stranded {
                let key = &change.key;
                let config = configs[&key.topic];
                let Some(partition) = self.topics.get_mut(key) else { continue };
                partition.min_isr = Some(config.min_isr);
                let election = config.unclean_election.then_some(Election::Unclean);
                changes.extend(self.topics.get(key).map(|it| self.plan(key, it, election)));
            }
            self.commit(changes).await?;
        }
        Ok(())
    }

    pub(super) fn reconsider_leaderless(&mut self, name: &TopicName) {
        let partitions = self.topics.0.get(name).into_iter().flat_map(|topic| &topic.partitions);
        let leaderless = partitions.filter(|(_, partition)| partition.leader().is_none());
        self.dirty.extend(leaderless.map(|(index, _)| name.partition(*index)));
    }

    pub(super) fn situation<'a>(
        &'a self,
        key: &TopicPartition,
        partition: &'a Partition,
        replicas: &'a [BrokerId],
    ) -> Option<Situation<'a>> {
        let (state, doubted) = (partition.state.as_ref()?, self.doubted(key));
        Some(Situation {
            partition,
            state,
            replicas,
            brokers: &self.brokers,
            doubted,
            min_isr: partition.min_isr.unwrap_or(usize::MAX),
            election: None,
        })
    }

    /// What the partition needs, which may be nothing.
    pub(super) fn plan(
        &self,
        key: &TopicPartition,
        partition: &Partition,
        election: Option<Election>,
    ) -> Change {
        let replicas = &partition.assignment.replicas;
        let Some(now) = self.situation(key, partition, replicas) else {
            let isr = only(replicas, |id| partition.is_eligible(id, &self.brokers));
            let leader = isr.first().copied().filter(|_| partition.stored != Stored::Unreadable);
            let state = leader.map(|_| LeaderAndIsr { leader, isr, ..LeaderAndIsr::default() });
            return Change { key: key.clone(), state, assignment: None, is_unclean: false };
        };
        let now = Situation { election, ..now };
        let decision = now.decide();
        if partition.assignment.is_moving() && !decision.is_unclean {
            let target = partition.target();
            let then = Situation { replicas: &target, doubted: now.doubted.clone(), ..now };
            let last = then.decide();
            let is_in_sync = |id| decision.isr.contains(id) && last.isr.contains(id);
            if last.leader.is_some() && !last.is_unclean && target.iter().all(is_in_sync) {
                return self.change(key, &then, last, Some(Assignment::settled(target.clone())));
            }
        }
        self.change(key, &now, decision, None)
    }

    pub(super) fn change(
        &self,
        key: &TopicPartition,
        situation: &Situation,
        Decision { leader, isr, is_unclean }: Decision,
        assignment: Option<Assignment>,
    ) -> Change {
        let (partition, old) = (situation.partition, situation.state);
        let needs_new_epoch = partition.needs_new_epoch
            || assignment.is_some()
            || !partition.restarted.is_empty()
            || !situation.doubted.is_empty();
        // A needless write would move the partition epoch under the leader's feet.
        let is_needed = (leader, &isr) != (old.leader, &old.isr)
            || (leader.is_some() && needs_new_epoch)
            || partition.stored != Stored::State;
        let state = is_needed.then(|| LeaderAndIsr {
            leader,
            leader_epoch: old.leader_epoch.next(),
            isr,
            recovering: old.recovering || (is_unclean && self.port.settings.marks_recovery),
            ..*old
        });
        Change { key: key.clone(), state, assignment, is_unclean }
    }

    /// Writes states, then assignments; brokers hear of both together. A controller that dies in
    /// between leaves a new leader epoch that nobody has seen, which is harmless. Returns the
    /// changes that failed.
    pub(super) async fn commit(
        &mut self,
        mut changes: Vec<Change>,
    ) -> Flow<BTreeMap<TopicPartition, ApiError>> {
        let (mut states, mut revisit) = (Vec::new(), Vec::new());
        for change in &mut changes {
            let Some(partition) = self.topics.get_mut(&change.key) else { continue };
            let Some(state) = change.state.take() else { continue };
            if partition.state.is_none() {
                partition.new_on = partition.assignment.replicas.clone();
            }
            if partition.assignment.is_moving() && change.assignment.is_none() {
                // The new state may be all that its reassignment waited for.
                revisit.push(change.key.clone());
            }
            self.outbox.roles(&change.key);
            states.push((change.key.clone(), state));
        }
        let unwritten = self.write_states(states).await?;
        self.dirty.extend(revisit.into_iter().filter(|key| !unwritten.contains_key(key)));
        let mut failed = BTreeMap::new();
        let mut assignments: BTreeMap<_, (_, BTreeMap<_, _>)> = BTreeMap::new();
        for Change { key, assignment, is_unclean, .. } in changes {
            if let Some(cause) = unwritten.get(&key) {
                failed.insert(key.clone(), self.note_unwritten(key, *cause));
                continue;
            }
            self.note_settled(&key, is_unclean);
            if let Some((assignment, topic)) = assignment.zip(self.topics.0.get(&key.topic)) {
                let entry = assignments.entry(key.topic).or_insert((topic.id, BTreeMap::new()));
                entry.1.insert(key.index, assignment);
            }
        }
        let refused = self.write_assignments(assignments.clone()).await?;
        for (name, (_, partitions)) in assignments {
            for (index, assignment) in partitions {
                let key = name.partition(index);
                if let Some(error) = refused.get(&name) {
                    self.postponed.insert(key.clone());
                    failed.insert(key, write_error(*error));
                } else {
                    self.note_assigned(key, assignment);
                }
            }
        }
        Ok(failed)
    }

    fn note_unwritten(&mut self, key: TopicPartition, cause: Unwritten) -> ApiError {
        if let Some(partition) = self.topics.get_mut(&key) {
            partition.outdated = true;
        }
        // Reading the state again has made it dirty if there was anything new to learn.
        if cause == Unwritten::Bystander {
            self.dirty.insert(key);
        } else if !self.dirty.contains(&key) {
            self.postponed.insert(key);
        }
        write_error(if let Unwritten::Refused(error) = cause { error } else { ZkError::BadVersion })
    }

    fn note_settled(&mut self, key: &TopicPartition, is_unclean: bool) {
        self.lift_doubts_from(key);
        let Some(partition) = self.topics.get(key) else { return };
        let situation = self.situation(key, partition, &partition.assignment.replicas);
        let needs_log_ends = situation.is_some_and(|it| {
            !it.doubted.is_empty() || it.state.leader.is_none() && it.needs_isr_comparison()
        });
        let Some(partition) = self.topics.get_mut(key) else { return };
        // The next decision reads it again, since it may have changed.
        partition.min_isr = None;
        partition.restarted.clear();
        partition.needs_new_epoch = false;
        if take(&mut partition.outdated) {
            self.outbox.roles(key);
        }
        if needs_log_ends {
            self.outbox.probes(key);
        }
        if let Some(leader) = partition.leader().filter(|_| is_unclean) {
            let warning = format!(
                "unclean election: broker {leader} now leads {key}, and any acknowledged records \
                 that it lacks are lost"
            );
            self.port.report(Severity::Warning, warning);
            self.port.emit(crate::Effect::ElectedUnclean);
        }
    }

    fn note_assigned(&mut self, key: TopicPartition, assignment: Assignment) {
        let Some(partition) = self.topics.get_mut(&key) else { return };
        let old = replace(&mut partition.assignment, assignment);
        let replicas = &partition.assignment.replicas;
        partition.new_on.extend(without(replicas, &old.replicas));
        partition.never_in_sync.extend(without(replicas, &old.replicas));
        partition.never_in_sync.retain(|id| replicas.contains(id));
        partition.failed.retain(|id| replicas.contains(id));
        for broker in replicas {
            if let Some(strays) = self.strays.get_mut(broker) {
                strays.remove(&key);
            }
            if !self.brokers.contains_key(broker) {
                self.absent.entry(*broker).or_insert(self.port.now);
            }
        }
        for broker in without(&old.replicas, replicas) {
            self.strays.entry(broker).or_default().insert(key.clone());
            self.outbox.stray(broker, &key);
        }
        self.outbox.roles(&key);
        if partition.assignment.is_moving() {
            self.moving.insert(key.clone());
            // Its target may be in sync already.
            self.dirty.insert(key);
        } else {
            self.port.report(Severity::Info, format!("{key} is now on {}", listed(replicas)));
            self.moving.remove(&key);
            self.drop_from_plan(&key);
        }
    }
}

fn write_error(error: ZkError) -> ApiError {
    ErrorCode::UnknownServerError
        .because(format_args!("the change could not be written to ZooKeeper: {error}"))
}

//! Brokers whose logs may lack acknowledged records, as `/cluster/zooka-doubt/<id>` tells.
//!
//! A doubt goes through two stages, and its znode shows which, so that a new controller carries on.
//! As the broker wrote it, it concerns every ISR that holds the broker. Once each of those has
//! dropped the broker or has no leader, the controller rewrites it to `WAITING`: from then on it
//! concerns only leaderless partitions, and the standing that the broker earns anew is good.

use std::collections::{BTreeMap, BTreeSet};

use zooka_types::{BrokerId, TopicPartition};
use zooka_znodes::{Op, Payload, paths};

use super::Term;
use crate::Severity;
use crate::partition::{Partition, listed};
use crate::port::{Flow, Halt};
use crate::subject::Subject;
use crate::tree::{Read, Watching};

const WAITING: &[u8] = br#"{"version":1,"reason":"waiting-for-replicas"}"#;

/// Any data but `WAITING` is a doubt in full, whether it can be read or not.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Raised,
    Waiting,
}

impl Payload for Stage {
    const EXAMPLE: &str = zooka_znodes::Doubt::EXAMPLE;

    fn encode(&self) -> Vec<u8> {
        if *self == Stage::Waiting { WAITING.to_vec() } else { Self::EXAMPLE.into() }
    }

    fn parse(data: &[u8]) -> Result<Stage, String> {
        Ok(if data == WAITING { Stage::Waiting } else { Stage::Raised })
    }
}

pub(super) struct Doubt {
    stage: Stage,
    /// The write that raised it.
    mzxid: i64,
    version: i32,
    /// The last write of it failed, and it has not been read since.
    is_unsure: bool,
    /// The partitions whose ISR holds the broker on its old standing.
    open: BTreeSet<TopicPartition>,
}

impl Doubt {
    /// Returns whether the partition has to be decided afresh.
    fn cast_on(&mut self, broker: BrokerId, key: &TopicPartition, on: &mut Partition) -> bool {
        let is_concerned = on.assignment.replicas.contains(&broker)
            && (self.stage == Stage::Raised || on.leader().is_none());
        if is_concerned {
            // Even outside the ISR: the leader must forget how far the old log had got.
            on.needs_new_epoch = true;
            on.log_ends.retain(|(from, _)| *from != broker);
            if on.isr().contains(&broker) {
                self.open.insert(key.clone());
            }
        }
        is_concerned
    }
}

impl Term<'_> {
    /// Returns whether there is a new one.
    pub(super) async fn read_doubts(&mut self) -> Flow<bool> {
        let names = self.port.list(paths::DOUBTS).await?;
        let ids: Vec<_> = names.iter().filter_map(|name| paths::broker_id(name)).collect();
        let znodes = ids.iter().map(|id| paths::doubt(*id)).collect();
        let reads = self.port.read_all::<Stage>(znodes, Watching::No).await?;
        let mut doubts = BTreeMap::new();
        let mut is_any_new = false;
        for (broker, read) in ids.into_iter().zip(reads) {
            let (stage, stat) = match read {
                Read::Found(stage, stat) => (stage, stat),
                Read::Missing => continue,
                Read::Unreadable(_) => {
                    return Err(Halt::Failed(format!("{} cannot be read", paths::doubt(broker))));
                }
            };
            let (mzxid, version) = (stat.mzxid, stat.version);
            let mut doubt =
                Doubt { stage, mzxid, version, is_unsure: false, open: BTreeSet::new() };
            match self.doubts.remove(&broker) {
                Some(known) if known.mzxid == mzxid || stage == Stage::Waiting => {
                    doubt.open = known.open;
                }
                _ => {
                    is_any_new = true;
                    for (key, partition) in self.topics.iter_mut() {
                        if doubt.cast_on(broker, &key, partition) {
                            self.dirty.insert(key);
                        }
                    }
                }
            }
            doubts.insert(broker, doubt);
        }
        self.dirty.extend(self.doubts.values().flat_map(|withdrawn| withdrawn.open.clone()));
        self.doubts = doubts;
        Ok(is_any_new)
    }

    /// For a partition whose state this controller has read for the first time.
    pub(super) fn cast_doubts_on(&mut self, key: &TopicPartition) {
        let Some(partition) = self.topics.get_mut(key) else { return };
        for (broker, doubt) in &mut self.doubts {
            doubt.cast_on(*broker, key, partition);
        }
    }

    pub(super) fn doubted(&self, key: &TopicPartition) -> Vec<BrokerId> {
        let open = self.doubts.iter().filter(|(_, doubt)| doubt.open.contains(key));
        open.map(|(broker, _)| *broker).collect()
    }

    /// For a partition that is gone, or whose state was decided with its doubts in view.
    pub(super) fn lift_doubts_from(&mut self, key: &TopicPartition) {
        let leaderless = self.topics.get(key).filter(|partition| partition.leader().is_none());
        for (broker, doubt) in &mut self.doubts {
            if !leaderless.is_some_and(|partition| partition.isr().contains(broker)) {
                doubt.open.remove(key);
            }
        }
    }

    /// Records in each doubt's znode how far it has been dealt with.
    pub(super) async fn close_doubts(&mut self) -> Flow {
        if !self.unread.is_empty() || !self.dirty.is_empty() {
            return Ok(());
        }
        for broker in self.doubts.keys().copied().collect::<Vec<_>>() {
            let Some(doubt) = self.doubts.get_mut(&broker) else { continue };
            let is_outdated = |key| self.topics.get(key).is_some_and(|each| each.outdated);
            let (path, version) = (paths::doubt(broker), Some(doubt.version));
            let op = if doubt.is_unsure {
                continue;
            } else if doubt.open.is_empty() {
                Op::delete(path, version)
            } else if doubt.stage == Stage::Raised && !doubt.open.iter().any(is_outdated) {
                Op::set(path, Stage::Waiting.encode(), version)
            } else {
                continue;
            };
            if !self.port.write_for(self.mandate.fence, Subject::Brokers, vec![op]).await? {
                doubt.is_unsure = true;
            } else if doubt.open.is_empty() {
                self.doubts.remove(&broker);
            } else {
                (doubt.stage, doubt.version) = (Stage::Waiting, doubt.version + 1);
                let warning = format!(
                    "broker {broker} may have lost records, and no other replica is known to be \
                     complete; {} will get a leader once all their replicas are live. To go on \
                     without one of them, run an unclean leader election",
                    listed(&doubt.open)
                );
                self.port.report(Severity::Warning, warning);
            }
        }
        Ok(())
    }
}

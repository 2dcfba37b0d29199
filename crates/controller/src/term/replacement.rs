//! `broker.replace.after.ms`: rebuilding the replicas of a broker that stays away on the others.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use zooka_types::{BrokerId, Time};

use super::Term;
use crate::Severity;
use crate::partition::{Partition, listed};
use crate::port::Flow;

/// How often to look again while some replica has no leader to copy or no broker to go to.
const RECHECK_INTERVAL: Duration = Duration::from_secs(30);

impl Term<'_> {
    pub(super) fn replace_deadline(&self) -> Option<Time> {
        let due = *self.absent.values().min()? + self.port.settings.replace_after?;
        Some(due.max(self.replace_not_before))
    }

    pub(super) async fn replace_absent_brokers(&mut self) -> Flow {
        let now = self.port.now;
        let is_due = self.replace_deadline().is_some_and(|due| due <= now);
        let Some(patience) = self.port.settings.replace_after.filter(|_| is_due) else {
            return Ok(());
        };
        let overdue = self.absent.iter().filter(|(_, since)| **since + patience <= now);
        let overdue: BTreeSet<_> = overdue.map(|(broker, _)| *broker).collect();
        let mut loads: BTreeMap<BrokerId, usize> = BTreeMap::new();
        for broker in self.topics.iter().flat_map(|(_, partition)| partition.target()) {
            *loads.entry(broker).or_default() += 1;
        }
        let mut targets = BTreeMap::new();
        for (key, partition) in self.topics.iter().filter(|(_, each)| each.leader().is_some()) {
            let mut target = partition.target();
            for place in 0..target.len() {
                if overdue.contains(&target[place])
                    && let Some(substitute) = self.substitute(partition, &target, &loads)
                {
                    target[place] = substitute;
                    *loads.entry(substitute).or_default() += 1;
                    targets.insert(key.clone(), Some(target.clone()));
                }
            }
        }
        if !targets.is_empty() {
            let warning = format!(
                "broker(s) {} have been away for longer than broker.replace.after.ms; \
                 their replicas of {} are rebuilt on other brokers",
                listed(&overdue),
                listed(targets.keys())
            );
            self.port.report(Severity::Warning, warning);
            self.override_plan(targets).await?;
        }
        let needed: BTreeSet<_> = self.topics.iter().flat_map(|(_, each)| each.target()).collect();
        self.absent.retain(|broker, _| needed.contains(broker) || !overdue.contains(broker));
        if !needed.is_disjoint(&overdue) {
            self.replace_not_before = now + RECHECK_INTERVAL;
        }
        Ok(())
    }

    /// The least loaded broker, on a rack that the partition's live replicas lack if there is one.
    fn substitute(
        &self,
        partition: &Partition,
        target: &[BrokerId],
        loads: &BTreeMap<BrokerId, usize>,
    ) -> Option<BrokerId> {
        let rack = |broker| self.brokers.get(broker).and_then(|live| live.info.rack.as_ref());
        let shares_rack = |id| rack(id).is_some() && target.iter().any(|to| rack(to) == rack(id));
        let free = self.brokers.keys().filter(|broker| {
            partition.is_eligible(**broker, &self.brokers) && !target.contains(broker)
        });
        free.min_by_key(|broker| (shares_rack(broker), loads.get(broker))).copied()
    }
}

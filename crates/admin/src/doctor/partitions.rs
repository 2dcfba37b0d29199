//! What leaders and replicas show. Partitions with one cause share a finding.

use std::collections::BTreeMap;

use zooka_types::{Assignment, BrokerId, TopicName, TopicPartition};

use super::Finding;
use crate::Cluster;

/// Kafka's default `leader.imbalance.per.broker.percentage`.
const MAX_DISPLACED_PERCENT: usize = 10;
/// Chance alone gives a broker a few leaders more than its share.
const MAX_EXTRA_LEADERS: usize = 10;

type By<K> = BTreeMap<K, Vec<TopicPartition>>;

pub fn examine(
    cluster: &Cluster,
    minimums: &BTreeMap<TopicName, usize>,
    moves: &BTreeMap<TopicPartition, Assignment>,
) -> Vec<Finding> {
    let (mut offline, mut too_few, mut lacking) = (By::new(), By::new(), By::new());
    let (mut gone, mut unmovable, mut displaced) = (By::new(), By::new(), By::new());
    let mut preferring = BTreeMap::<BrokerId, usize>::new();
    let is_gone = |id: &&BrokerId| !cluster.brokers.contains_key(*id);
    for (partition, info) in cluster.partitions() {
        let adding = moves.get(&partition).map_or(&[][..], |moving| &moving.adding);
        let mut missing = info.replicas.clone();
        missing.retain(|id| !info.isr.contains(id) && !adding.contains(id));
        missing.sort_unstable();
        let minimum = minimums.get(&partition.topic).copied().unwrap_or(1);
        let place = match info.leader {
            None => Some(offline.entry(info.isr.clone()).or_default()),
            _ if info.isr.len() < minimum => Some(too_few.entry((minimum, missing)).or_default()),
            _ if !missing.is_empty() => Some(lacking.entry(missing).or_default()),
            _ => None,
        };
        place.into_iter().for_each(|partitions| partitions.push(partition.clone()));
        for id in info.replicas.iter().filter(is_gone) {
            gone.entry(*id).or_default().push(partition.clone());
        }
        if let Some(moving) = moves.get(&partition) {
            let target = moving.replicas.iter().filter(|id| !moving.removing.contains(id));
            for id in target.filter(is_gone) {
                unmovable.entry(*id).or_default().push(partition.clone());
            }
        } else if let Some(first) = info.replicas.first().filter(|id| !is_gone(id)) {
            *preferring.entry(*first).or_default() += 1;
            if info.leader.is_some_and(|leader| leader != *first) && info.isr.contains(first) {
                displaced.entry(*first).or_default().push(partition);
            }
        }
    }

    let mut findings = Vec::new();
    for (last_in_sync, partitions) in offline {
        findings.push(Finding::Offline { partitions, last_in_sync });
    }
    for ((minimum, missing), partitions) in too_few {
        findings.push(Finding::UnderMinimum { partitions, minimum, missing });
    }
    for (missing, partitions) in lacking {
        findings.push(Finding::UnderReplicated { partitions, missing });
    }
    for (broker, partitions) in gone {
        findings.push(Finding::BrokerGone { broker, partitions });
    }
    for (target, partitions) in unmovable {
        findings.push(Finding::StuckReassignment { partitions, target, is_gone: true });
    }
    let of = preferring.values().sum::<usize>();
    let share = of / cluster.brokers.len().max(1);
    for (broker, leads) in preferring {
        let partitions = displaced.remove(&broker).unwrap_or_default();
        if partitions.len() * 100 > leads * MAX_DISPLACED_PERCENT {
            findings.push(Finding::DisplacedLeader { broker, partitions });
        }
        if leads > share + MAX_EXTRA_LEADERS.max(share / 2) {
            findings.push(Finding::LopsidedLeaders { broker, leads, of });
        }
    }
    findings
}

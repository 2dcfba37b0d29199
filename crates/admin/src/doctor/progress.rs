//! What shows only over time: groups that do not keep up, and copies that do not grow.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use zooka_types::{Assignment, BrokerId, Offset, TopicPartition};

use super::Finding;
use crate::{Client, Cluster, Result};

/// Less is the noise of a small topic.
const MIN_GROWTH_OF_LAG: i64 = 100;
const PEEK_BYTES: i32 = 64 << 10;

/// The bytes of each replica that a reassignment waits for, by its broker.
type Copies = BTreeMap<BrokerId, BTreeMap<TopicPartition, u64>>;

#[derive(Default)]
pub struct Progress {
    pub copies: Copies,
    pub groups: BTreeMap<String, Reading>,
}

pub struct Reading {
    has_members: bool,
    places: BTreeMap<TopicPartition, Place>,
}

#[derive(Clone, Copy)]
struct Place {
    committed: Offset,
    end: Offset,
}

impl Place {
    fn lag(self) -> i64 {
        (self.end - self.committed).max(0)
    }
}

pub async fn copies(
    client: &mut Client,
    cluster: &Cluster,
    moves: &BTreeMap<TopicPartition, Assignment>,
) -> Result<Copies> {
    let mut copies = Copies::new();
    for (partition, moving) in moves {
        let Some(info) = cluster.partition(partition) else { continue };
        let awaited = moving.replicas.iter().filter(|id| {
            cluster.brokers.contains_key(id)
                && !moving.removing.contains(id)
                && !info.isr.contains(id)
        });
        awaited.for_each(|id| _ = copies.entry(*id).or_default().insert(partition.clone(), 0));
    }
    for (broker, sizes) in &mut copies {
        for log in client.log_dirs(*broker).await?.into_iter().flat_map(|dir| dir.replicas) {
            sizes.entry(log.partition).and_modify(|bytes| *bytes = log.bytes);
        }
    }
    Ok(copies)
}

pub async fn groups(client: &mut Client) -> Result<BTreeMap<String, Reading>> {
    let mut readings = BTreeMap::new();
    for listing in client.groups().await? {
        let group = client.describe_group(&listing.id).await?;
        let has_members = !group.members.is_empty();
        // Each run of a console consumer leaves one behind.
        if !has_members && group.id.starts_with("console-consumer-") {
            continue;
        }
        let positions = client.positions(&group).await?;
        // Members have left the topics that none of them is assigned any part of.
        let assigned = group.members.iter().flat_map(|member| &member.assignment);
        let topics: BTreeSet<_> = assigned.map(|partition| &partition.topic).collect();
        let places = positions.into_iter().filter_map(|at| {
            let place = Place { committed: at.committed?, end: at.end? };
            (topics.is_empty() || topics.contains(&at.partition.topic))
                .then_some((at.partition, place))
        });
        readings.insert(listing.id, Reading { has_members, places: places.collect() });
    }
    Ok(readings)
}

impl Progress {
    pub fn has_work_left(&self) -> bool {
        let mut places = self.groups.values().flat_map(|reading| reading.places.values());
        !self.copies.is_empty() || places.any(|place| place.lag() > 0)
    }

    pub async fn since(
        &self,
        before: &Progress,
        watched: Duration,
        client: &mut Client,
    ) -> Vec<Finding> {
        let mut findings = Vec::new();
        // Under a throttle a broker copies a few at a time, so it is stuck only if none grows.
        for (target, sizes) in &self.copies {
            if before.copies.get(target) == Some(sizes) {
                let (partitions, target) = (sizes.keys().cloned().collect(), *target);
                findings.push(Finding::StuckReassignment { partitions, target, is_gone: false });
            }
        }
        for (group, now) in &self.groups {
            if let Some(before) = before.groups.get(group) {
                findings.extend(now.judge(group.clone(), before, watched, client).await);
            }
        }
        findings
    }
}

impl Reading {
    async fn judge(
        &self,
        group: String,
        before: &Reading,
        watched: Duration,
        client: &mut Client,
    ) -> Option<Finding> {
        let (mut read, mut written, mut lag) = (0i64, 0i64, 0i64);
        let (mut partitions, mut stalled_lag, has_members) = (Vec::new(), 0i64, self.has_members);
        for (partition, now) in &self.places {
            let Some(before) = before.places.get(partition) else { continue };
            read = read.saturating_add(now.committed - before.committed);
            written = written.saturating_add(now.end - before.end);
            lag = lag.saturating_add(now.lag());
            // A group that nobody runs matters only while records go on coming.
            let is_wanted = has_members || now.end > before.end;
            if before.lag() > 0
                && now.committed == before.committed
                && is_wanted
                && holds_records(client, partition, *before).await
            {
                partitions.push(partition.clone());
                stalled_lag = stalled_lag.saturating_add(now.lag());
            }
        }
        if !partitions.is_empty() {
            Some(Finding::StalledGroup {
                group,
                partitions,
                lag: stalled_lag,
                has_members,
                watched,
            })
        } else {
            // Commits come every few seconds, so a group that keeps up can seem a little slower.
            let is_slow = read > 0 && read < written / 2 && written - read >= MIN_GROWTH_OF_LAG;
            is_slow.then_some(Finding::LaggingGroup { group, read, written, lag, watched })
        }
    }
}

/// The marker that ends a transaction counts as lag, though there is nothing to read.
async fn holds_records(client: &mut Client, partition: &TopicPartition, place: Place) -> bool {
    const MAX_MARKERS_IN_A_ROW: i64 = 100;
    let mut found = place.lag() > MAX_MARKERS_IN_A_ROW;
    if !found {
        let look = |record: zooka_records::Record| found |= record.offset < place.end;
        let failed = client.sample(partition, place.committed, PEEK_BYTES, look).await.is_err();
        found |= failed;
    }
    found
}

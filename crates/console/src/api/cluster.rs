//! The cluster at a glance: its brokers, and a line for each topic.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Value, json};
use tokio::time::timeout;
use zooka_admin::{Cluster, OffsetSpec, Offsets, TopicInfo};
use zooka_types::{BrokerId, Timestamp, TopicName, TopicPartition};

use super::{OPTIONAL_WITHIN, optional};
use crate::http::Result;
use crate::visitors::Visitor;

/// What brokers say of their disks.
#[derive(Default)]
pub struct Sizes {
    /// Each partition's largest replica.
    pub partitions: HashMap<TopicPartition, u64>,
    brokers: BTreeMap<BrokerId, u64>,
    silent: Vec<BrokerId>,
}

impl Sizes {
    /// Of `wanted`, or of every partition.
    pub async fn ask(
        visitor: &Visitor,
        cluster: &Cluster,
        wanted: Option<&[TopicPartition]>,
    ) -> Sizes {
        let (mut sizes, mut client) = (Sizes::default(), visitor.client());
        for &broker in cluster.brokers.keys() {
            let dirs = match timeout(OPTIONAL_WITHIN, client.log_dirs_of(broker, wanted)).await {
                Ok(Ok(dirs)) if !dirs.is_empty() => dirs,
                // Either way, the visitor may not ask.
                Ok(Ok(_)) => break,
                Ok(Err(error)) if error.is_withheld() => break,
                _ => {
                    sizes.silent.push(broker);
                    continue;
                }
            };
            let total = sizes.brokers.entry(broker).or_default();
            for log in dirs.into_iter().flat_map(|dir| dir.replicas) {
                *total += log.bytes;
                let largest = sizes.partitions.entry(log.partition).or_default();
                *largest = log.bytes.max(*largest);
            }
        }
        sizes
    }
}

pub async fn describe(visitor: &Visitor) -> Result<Value> {
    let mut client = visitor.client();
    let cluster = client.cluster().await?;
    visitor.note_brokers(&cluster);
    let all: Vec<_> = cluster.partitions().map(|(partition, _)| partition).collect();
    let ends = optional(client.log_offsets(&all, OffsetSpec::Latest)).await.unwrap_or_default();
    let time = Timestamp::now().0;
    drop(client);
    let sizes = Sizes::ask(visitor, &cluster, None).await;
    let topics = cluster.topics.iter().map(|(name, topic)| summary(name, topic, &ends, &sizes));
    let topics: Value = topics.collect();
    let mut answer = json!({
        "time": time,
        "controller": cluster.controller.map(|id| id.0),
        "brokers": brokers(&cluster, &sizes),
    });
    // The macro would copy them.
    answer["topics"] = topics;
    Ok(answer)
}

/// Those that run, and those that hold replicas and do not.
fn brokers(cluster: &Cluster, sizes: &Sizes) -> Value {
    let mut loads: BTreeMap<_, _> = cluster.brokers.keys().map(|id| (*id, (0, 0))).collect();
    for partition in cluster.topics.values().flat_map(|topic| &topic.partitions) {
        for id in &partition.replicas {
            let (replicas, leaders) = loads.entry(*id).or_default();
            *replicas += 1;
            *leaders += usize::from(partition.leader == Some(*id));
        }
    }
    let describe = |(id, (replicas, leaders)): (BrokerId, (usize, usize))| {
        let address = cluster.brokers.get(&id);
        let state = match address {
            None => "down",
            Some(_) if sizes.silent.contains(&id) => "silent",
            Some(_) => "up",
        };
        json!({
            "id": id.0,
            "state": state,
            "address": address.map(ToString::to_string),
            "rack": cluster.racks.get(&id),
            "replicas": replicas,
            "leaders": leaders,
            "bytes": sizes.brokers.get(&id),
        })
    };
    loads.into_iter().map(describe).collect()
}

/// A sum is null unless every part of it is known, so that no rate is made from a part.
fn summary(name: &TopicName, topic: &TopicInfo, ends: &Offsets, sizes: &Sizes) -> Value {
    let keys = || topic.partitions.iter().map(|partition| name.partition(partition.index));
    let end = keys().try_fold(0, |sum: i64, key| Some(sum.saturating_add(ends.get(&key)?.0)));
    let bytes: Option<u64> = keys().map(|key| sizes.partitions.get(&key)).sum();
    let partitions = || topic.partitions.iter();
    json!({
        "name": name.as_str(),
        "internal": name.is_internal(),
        "partitions": topic.partitions.len(),
        "replication_factor": partitions().map(|each| each.replicas.len()).min(),
        "under_replicated": partitions().filter(|each| each.isr.len() < each.replicas.len()).count(),
        "offline": partitions().filter(|each| each.leader.is_none()).count(),
        "written": end,
        "bytes": bytes,
    })
}

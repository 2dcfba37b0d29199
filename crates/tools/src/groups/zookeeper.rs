//! `consumer-groups --zookeeper`: the groups of Kafka 0.8's consumers, which live under `/consumers`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use zooka_admin::{Client, Member, OffsetSpec, Position};
use zooka_types::{Offset, TopicPartition};
use zooka_zk::Zk;

use super::{Arguments, describe, refusal};
use crate::output::{self, joined, line};
use crate::tree::topic_names;

const CONSUMERS: &str = "/consumers";

pub async fn run(zk: &Zk, arguments: &Arguments) -> Result<()> {
    let known = zk.children(CONSUMERS).await?;
    if arguments.list {
        return Ok(known.iter().try_for_each(line)?);
    }
    let brokers = crate::tree::cluster(zk, &[]).await?.brokers;
    ensure!(!brokers.is_empty(), "no broker is running, so the lag is not known; start one");
    let mut client =
        arguments.admin.client_of(Some(joined(brokers.values())), arguments.timeout)?;
    for group in if arguments.all_groups { &known } else { &arguments.group } {
        if known.contains(group) {
            show(zk, &mut client, group).await?;
        } else {
            refusal(format_args!("Consumer group '{group}' does not exist."))?;
        }
    }
    Ok(())
}

async fn show(zk: &Zk, client: &mut Client, group: &str) -> Result<()> {
    if zk.children(&format!("{CONSUMERS}/{group}/ids")).await?.is_empty() {
        output::note(format_args!("Consumer group '{group}' has no active members."));
    }
    let offsets = by_partition(zk, &format!("{CONSUMERS}/{group}/offsets")).await?;
    let owners = by_partition(zk, &format!("{CONSUMERS}/{group}/owners")).await?;
    let members = owners.into_iter().map(|(partition, id)| {
        let (host, client_id) = (describe::MISSING.into(), describe::MISSING.into());
        (partition, Member { id, instance_id: None, client_id, host, assignment: Vec::new() })
    });
    let members: BTreeMap<_, _> = members.collect();
    let mut partitions: Vec<_> = offsets.keys().chain(members.keys()).cloned().collect();
    partitions.sort();
    partitions.dedup();
    let ends = client.log_offsets(&partitions, OffsetSpec::Latest).await?;
    let position = |partition: TopicPartition| {
        let committed = offsets.get(&partition).map(|text| {
            let fault = || {
                format!(
                    "the offset of {group:?} in {partition} is {text:?}; set its znode to a number"
                )
            };
            text.trim().parse().map(Offset::from_wire).with_context(fault)
        });
        let (end, member) = (ends.get(&partition).copied(), members.get(&partition));
        Ok(Position { committed: committed.transpose()?.flatten(), end, member, partition })
    };
    describe::offsets(group, &partitions.into_iter().map(position).collect::<Result<Vec<_>>>()?)
}

/// The text of each znode `parent/topic/partition`.
async fn by_partition(zk: &Zk, parent: &str) -> Result<BTreeMap<TopicPartition, String>> {
    let mut found = BTreeMap::new();
    for topic in topic_names(zk, parent).await? {
        let indexes = zk.children(&format!("{parent}/{topic}")).await?;
        let nodes =
            zk.get_all(indexes.iter().map(|index| format!("{parent}/{topic}/{index}"))).await?;
        for (index, node) in indexes.iter().zip(nodes) {
            if let (Ok(index), Some(node)) = (index.parse(), node) {
                found.insert(
                    topic.partition(index),
                    String::from_utf8_lossy(&node.data).into_owned(),
                );
            }
        }
    }
    Ok(found)
}

//! `topics --describe`.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use serde::Serialize;
use zooka_admin::{Client, Cluster, PartitionInfo, Resource, TopicInfo};
use zooka_types::{Assignment, TopicName, TopicPartition};

use super::{Arguments, NOT_DESCRIBE};
use crate::output::{self, joined, numbers, printable};

#[derive(Debug, clap::Args)]
#[group(id = "filters", conflicts_with_all = NOT_DESCRIBE)]
pub struct Filters {
    /// Describe only partitions with a replica out of sync
    #[arg(long)]
    under_replicated_partitions: bool,
    /// Describe only partitions with no leader
    #[arg(long)]
    unavailable_partitions: bool,
    /// Describe only partitions with fewer replicas in sync than min.insync.replicas
    #[arg(long)]
    under_min_isr_partitions: bool,
    /// Describe only partitions with exactly min.insync.replicas in sync
    #[arg(long)]
    at_min_isr_partitions: bool,
    /// Describe only topics with settings of their own, and no partitions
    #[arg(long, conflicts_with_all = ["under_replicated_partitions", "unavailable_partitions", "under_min_isr_partitions", "at_min_isr_partitions"])]
    topics_with_overrides: bool,
}

impl Filters {
    fn pick_partitions(&self) -> bool {
        self.under_replicated_partitions
            || self.unavailable_partitions
            || self.under_min_isr_partitions
            || self.at_min_isr_partitions
    }

    fn picks(&self, partition: &PartitionInfo, factor: usize, min_isr: usize) -> bool {
        let (in_sync, is_offline) = (partition.isr.len(), partition.leader.is_none());
        (self.under_replicated_partitions && in_sync < factor)
            || (self.unavailable_partitions && is_offline)
            || (self.under_min_isr_partitions && (is_offline || in_sync < min_isr))
            || (self.at_min_isr_partitions && in_sync == min_isr)
    }
}

/// A topic, with the partitions that the filters pick.
#[derive(Serialize)]
pub struct Topic<'a> {
    topic: &'a str,
    id: Option<String>,
    partition_count: usize,
    replication_factor: usize,
    configs: BTreeMap<String, Option<String>>,
    /// Only ZooKeeper tells.
    #[serde(skip_serializing_if = "Option::is_none")]
    marked_for_deletion: Option<bool>,
    partitions: Vec<Partition>,
}

#[derive(Serialize)]
struct Partition {
    partition: i32,
    leader: Option<i32>,
    replicas: Vec<i32>,
    isr: Vec<i32>,
    adding: Vec<i32>,
    removing: Vec<i32>,
}

impl<'a> Topic<'a> {
    /// `configs` are those that are not at their default.
    pub fn new(
        (name, topic): (&'a TopicName, &TopicInfo),
        configs: BTreeMap<String, Option<String>>,
        moving: &BTreeMap<TopicPartition, Assignment>,
        marked_for_deletion: Option<bool>,
        filters: &Filters,
    ) -> Topic<'a> {
        let movement = |info: &PartitionInfo| moving.get(&name.partition(info.index));
        let factor = |info: &PartitionInfo| match movement(info) {
            Some(Assignment { replicas, adding, .. }) => {
                replicas.len().saturating_sub(adding.len())
            }
            None => info.replicas.len(),
        };
        let min_isr = configs.get("min.insync.replicas");
        let min_isr = min_isr.and_then(|value| value.as_ref()?.parse().ok()).unwrap_or(1);
        let picked = topic.partitions.iter().filter(|info| match filters.pick_partitions() {
            true => filters.picks(info, factor(info), min_isr),
            false => !filters.topics_with_overrides,
        });
        let partitions = picked.map(|info| Partition {
            partition: info.index,
            leader: info.leader.map(|id| id.0),
            replicas: numbers(&info.replicas),
            isr: numbers(&info.isr),
            adding: movement(info).map(|moves| numbers(&moves.adding)).unwrap_or_default(),
            removing: movement(info).map(|moves| numbers(&moves.removing)).unwrap_or_default(),
        });
        Topic {
            topic: name,
            id: topic.id.map(|id| id.to_string()),
            partition_count: topic.partitions.len(),
            replication_factor: topic.partitions.first().map_or(0, factor),
            partitions: partitions.collect(),
            configs,
            marked_for_deletion,
        }
    }

    /// Kafka 2.2's columns for what was read from ZooKeeper, and else Kafka 3.9's.
    fn write(&self, out: &mut impl Write, with_summary: bool) -> std::io::Result<()> {
        let Topic { topic, partition_count: count, replication_factor: factor, .. } = self;
        let is_old = self.marked_for_deletion.is_some();
        let gap = if is_old { "" } else { " " };
        let mark = |gap| match self.marked_for_deletion {
            Some(true) => format!("\tMarkedForDeletion:{gap}true"),
            _ => String::new(),
        };
        if with_summary {
            let id = self.id.iter().filter(|_| !is_old).map(|id| format!("\tTopicId: {id}"));
            let configs = self.configs.iter();
            let configs =
                configs.map(|(key, value)| format!("{key}={}", value.as_deref().unwrap_or("null")));
            write!(out, "Topic:{gap}{topic}{}\tPartitionCount:{gap}{count}", joined(id))?;
            let configs = printable(joined(configs).as_bytes());
            writeln!(out, "\tReplicationFactor:{gap}{factor}\tConfigs:{gap}{configs}{}", mark(""))?;
        }
        for Partition { partition, leader, replicas, isr, adding, removing } in &self.partitions {
            let none = if is_old && !isr.is_empty() { "-1" } else { "none" };
            let leader = leader.map_or(none.to_owned(), |id| id.to_string());
            write!(out, "\tTopic: {topic}\tPartition: {partition}\tLeader: {leader}")?;
            write!(out, "\tReplicas: {}\tIsr: {}", joined(replicas), joined(isr))?;
            if !adding.is_empty() || !removing.is_empty() {
                let (adding, removing) = (joined(adding), joined(removing));
                write!(out, "\tAdding Replicas: {adding}\tRemoving Replicas: {removing}")?;
            }
            let elr = if is_old { "" } else { "\tElr: N/A\tLastKnownElr: N/A" };
            writeln!(out, "{elr}{}", mark(" "))?;
        }
        Ok(())
    }
}

pub async fn by_request(
    client: &mut Client,
    cluster: &Cluster,
    arguments: &Arguments,
) -> Result<()> {
    let resources: Vec<_> = cluster.topics.keys().cloned().map(Resource::Topic).collect();
    let configs = client.describe_configs(&resources).await?;
    let moving = match client.reassignments().await {
        Err(error) if error.is_withheld() => Default::default(),
        outcome => outcome?,
    };
    let topics = cluster.topics.iter().zip(configs).map(|(topic, config)| {
        let set = config.into_iter().filter(|entry| !entry.is_default);
        let set = set.map(|entry| (entry.name, entry.value)).collect();
        Topic::new(topic, set, &moving, None, &arguments.filters)
    });
    print(topics, arguments)
}

pub fn print<'a>(topics: impl Iterator<Item = Topic<'a>>, arguments: &Arguments) -> Result<()> {
    let filters = &arguments.filters;
    let mut topics = topics.filter(|topic| match filters.pick_partitions() {
        true => !topic.partitions.is_empty(),
        false => !(filters.topics_with_overrides && topic.configs.is_empty()),
    });
    if arguments.json {
        return output::json(&topics.collect::<Vec<_>>());
    }
    let mut out = output::stdout();
    topics.try_for_each(|topic| topic.write(&mut out, !filters.pick_partitions()))?;
    Ok(out.flush()?)
}

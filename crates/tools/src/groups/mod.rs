//! `kafka-consumer-groups.sh`. As there, a refusal that is about one group is printed with the
//! results, and leaves the exit code 0.

mod describe;
mod reset;
mod times;
mod zookeeper;

use anyhow::{Result, anyhow, bail, ensure};
use clap::ArgGroup;
use zooka_admin::{Client, Cluster};
use zooka_config::ZooKeeperConnect;
use zooka_config::properties::items;
use zooka_types::{ErrorCode, TopicName, TopicPartition};

use crate::connect::Admin;
use crate::output::line;

#[derive(Debug, clap::Args)]
#[command(infer_long_args = true, group = ArgGroup::new("action").required(true))]
#[command(group = ArgGroup::new("groups").conflicts_with("list"))]
pub struct Arguments {
    #[command(flatten)]
    admin: Admin,
    /// List or describe the groups of Kafka 0.8's consumers, which live in this ZooKeeper
    #[arg(long, value_name = "ADDRESSES", conflicts_with_all = ["bootstrap_server", "delete", "delete_offsets", "reset_offsets", "members", "state", "kind", "json"])]
    zookeeper: Option<ZooKeeperConnect>,
    #[command(flatten)]
    tls: crate::ZooKeeperTls,
    /// List the groups
    #[arg(long, group = "action")]
    list: bool,
    /// Show offsets and lag, or --members or --state
    #[arg(long, group = "action", requires = "groups")]
    describe: bool,
    /// Delete groups that have no members
    #[arg(long, group = "action", requires = "groups", conflicts_with = "topic")]
    delete: bool,
    /// Delete a group's offsets in some topics
    #[arg(long, group = "action", requires_all = ["group", "topic"])]
    delete_offsets: bool,
    /// Move the offsets of groups that have no members
    #[arg(long, group = "action", requires_all = ["groups", "scenario"])]
    reset_offsets: bool,
    /// The group; may be repeated
    #[arg(long, group = "groups")]
    group: Vec<String>,
    /// Every group
    #[arg(long, group = "groups")]
    all_groups: bool,
    /// A topic, or some of its partitions as topic:0,1; may be repeated
    #[arg(long, conflicts_with_all = ["list", "describe"])]
    topic: Vec<String>,
    /// How long to keep trying
    #[arg(long, value_name = "MILLISECONDS")]
    timeout: Option<u32>,
    #[command(flatten)]
    view: describe::View,
    #[command(flatten)]
    reset: reset::Reset,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    if let Some(connect) = &arguments.zookeeper {
        let zk = crate::tree::connect(connect, &arguments.tls, false).await?;
        let outcome = zookeeper::run(&zk, &arguments).await;
        zk.close().await;
        return outcome;
    }
    let mut client = arguments.admin.client_within(arguments.timeout)?;
    if arguments.list {
        return describe::list(&mut client, &arguments.view).await;
    }
    let mut groups = arguments.group.clone();
    if arguments.all_groups {
        groups = client.groups().await?.into_iter().map(|group| group.id).collect();
    }
    groups.sort();
    groups.dedup();
    if arguments.describe {
        describe::describe(&mut client, &groups, &arguments.view).await
    } else if arguments.delete {
        delete(&mut client, &groups).await
    } else if arguments.reset_offsets {
        reset::run(&mut client, &groups, &arguments.topic, &arguments.reset).await
    } else {
        let [group] = &groups[..] else { bail!("--delete-offsets takes one --group") };
        delete_offsets(&mut client, group, &arguments.topic).await
    }
}

fn refusal(message: impl std::fmt::Display) -> Result<()> {
    Ok(line(format_args!("\nError: {message}"))?)
}

/// A row of a table. Cells past the last width are not padded.
fn row(widths: &[usize], cells: &[impl AsRef<str>]) -> Result<()> {
    let widths = widths.iter().chain(std::iter::repeat(&0));
    let cells = cells.iter().zip(widths).map(|(cell, width)| format!("{:width$}", cell.as_ref()));
    Ok(line(Vec::from_iter(cells).join(" "))?)
}

/// Reads `topic` and `topic:0,1`.
fn named_partitions(cluster: &Cluster, topics: &[String]) -> Result<Vec<TopicPartition>> {
    let mut partitions = Vec::new();
    for text in topics {
        let (name, list) = text.split_once(':').map_or((&**text, None), |(a, b)| (a, Some(b)));
        let name = TopicName::new(name.trim())?;
        let count = cluster.partition_count(&name);
        ensure!(
            count > 0,
            "the topic {name} does not exist; `zooka topics --list` shows those that do"
        );
        let Some(list) = list else {
            partitions.extend((0..count).map(|index| name.partition(index)));
            continue;
        };
        for item in list.split(',') {
            let index = item.trim().parse().ok().filter(|index| (0..count).contains(index));
            let wrong = || anyhow!("{name} has no partition {item:?}; it has 0 to {}", count - 1);
            partitions.push(name.partition(index.ok_or_else(wrong)?));
        }
    }
    partitions.sort();
    partitions.dedup();
    Ok(partitions)
}

async fn delete(client: &mut Client, groups: &[String]) -> Result<()> {
    let (mut deleted, mut refused) = (Vec::new(), Vec::new());
    for group in groups {
        let Err(error) = client.delete_group(group).await else {
            deleted.push(format!("'{group}'"));
            continue;
        };
        let cause = match error.code() {
            Some(code @ ErrorCode::NonEmptyGroup) => {
                code.because("it has members; stop them first")
            }
            Some(code @ ErrorCode::GroupIdNotFound) => code.because("it does not exist"),
            Some(code) => code.into(),
            None => return Err(error.into()),
        };
        refused.push(format!("* Group '{group}' could not be deleted due to: {cause}"));
    }
    let names = deleted.join(", ");
    if refused.is_empty() {
        return Ok(line(format_args!(
            "Deletion of requested consumer groups ({names}) was successful."
        ))?);
    }
    refusal(format_args!("Deletion of some consumer groups failed:\n{}", refused.join("\n")))?;
    if !deleted.is_empty() {
        line(format_args!("\nThese consumer groups were deleted successfully: {names}"))?;
    }
    Ok(())
}

async fn delete_offsets(client: &mut Client, group: &str, topics: &[String]) -> Result<()> {
    let partitions = named_partitions(&client.cluster().await?, topics)?;
    let outcomes = match client.delete_group_offsets(group, &partitions).await {
        Err(error) if error.code() == Some(ErrorCode::GroupIdNotFound) => {
            return refusal(format_args!("'{group}' does not exist."));
        }
        outcome => outcome?,
    };
    if outcomes.values().all(Result::is_ok) {
        let topics = topics.join(", ");
        line(format_args!(
            "Request succeed for deleting offsets with topic {topics} group {group}"
        ))?;
    } else {
        refusal("Encounter some partition level error, see the follow-up details:")?;
    }
    const WIDTHS: [usize; 3] = [30, 15, 15];
    line("")?;
    row(&WIDTHS, &["TOPIC", "PARTITION", "STATUS"])?;
    outcomes.into_iter().try_for_each(|(TopicPartition { topic, index }, outcome)| {
        let status =
            outcome.map_or_else(|error| format!("Error: {error}"), |()| "Successful".into());
        row(&WIDTHS, &[topic.to_string(), index.to_string(), status])
    })
}

/// The words of `list`, each as `known` spells it.
fn choices(flag: &str, list: Option<&str>, known: &[&'static str]) -> Result<Vec<&'static str>> {
    let choose = |word: &str| {
        let chosen = known.iter().copied().find(|name| name.eq_ignore_ascii_case(word));
        chosen.ok_or_else(|| anyhow!("{flag} cannot be {word:?}; choose from {}", known.join(", ")))
    };
    items(list.unwrap_or_default()).map(choose).collect()
}

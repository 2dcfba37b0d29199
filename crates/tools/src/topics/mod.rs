//! `kafka-topics.sh`.

mod describe;
mod znodes;

use std::collections::HashSet;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{ArgGroup, value_parser};
use regex_lite::Regex;
use zooka_admin::{Client, NewTopic};
use zooka_config::{Properties, properties};
use zooka_types::{BrokerId, ErrorCode, TopicId, TopicName};

use crate::connect::{Access, AdminOrZooKeeper};
use crate::output;

#[derive(Debug, clap::Args)]
#[command(infer_long_args = true, group = ArgGroup::new("action").required(true))]
pub struct Arguments {
    #[command(flatten)]
    route: AdminOrZooKeeper,
    /// Create a topic
    #[arg(long, group = "action", requires = "topic")]
    create: bool,
    /// List topics
    #[arg(long, group = "action")]
    list: bool,
    /// Show the partitions and settings of topics
    #[arg(long, group = "action")]
    describe: bool,
    /// Add partitions, or with --zookeeper change settings
    #[arg(long, group = "action", requires = "topic")]
    alter: bool,
    /// Delete topics
    #[arg(long, group = "action", requires = "topic")]
    delete: bool,
    /// The topic; except with --create, a regular expression or a list with commas
    #[arg(long)]
    topic: Option<String>,
    /// The id of the topic to describe
    #[arg(long, value_name = "ID", conflicts_with_all = NOT_DESCRIBE)]
    topic_id: Option<TopicId>,
    /// The number of partitions [default: the broker's num.partitions]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(i32).range(1..), conflicts_with_all = ["list", "describe", "delete"])]
    partitions: Option<i32>,
    /// The replicas of each partition [default: the broker's default.replication.factor]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(i16).range(1..), conflicts_with_all = NOT_CREATE)]
    replication_factor: Option<i16>,
    /// The brokers of each partition, such as 1:2,2:3
    #[arg(long, value_name = "BROKERS", conflicts_with_all = ["list", "describe", "delete", "replication_factor"])]
    replica_assignment: Option<String>,
    /// A setting of the new topic; may be repeated
    #[arg(long, value_name = "KEY=VALUE", conflicts_with_all = ["list", "describe", "delete"])]
    config: Vec<String>,
    /// A setting to remove, with --alter and --zookeeper; may be repeated
    #[arg(long, value_name = "KEY", requires = "zookeeper", conflicts_with_all = ["list", "describe", "delete", "create"])]
    delete_config: Vec<String>,
    /// Place replicas without regard to racks, with --zookeeper
    #[arg(long, requires = "zookeeper")]
    disable_rack_aware: bool,
    /// Has no effect: nothing asks for confirmation
    #[arg(long = "force", hide = true)]
    _force: bool,
    /// Print JSON
    #[arg(long, conflicts_with_all = ["create", "alter", "delete"])]
    json: bool,
    /// Succeed if no topic matches
    #[arg(long, conflicts_with_all = ["list", "create"])]
    if_exists: bool,
    /// Succeed if the topic is already there
    #[arg(long, conflicts_with_all = NOT_CREATE)]
    if_not_exists: bool,
    /// Leave out __consumer_offsets and __transaction_state
    #[arg(long, conflicts_with_all = ["create", "alter", "delete"])]
    exclude_internal: bool,
    #[command(flatten)]
    filters: describe::Filters,
}

const NOT_CREATE: [&str; 4] = ["list", "describe", "alter", "delete"];
const NOT_DESCRIBE: [&str; 4] = ["list", "create", "alter", "delete"];

pub async fn run(arguments: Arguments) -> Result<()> {
    let assignment = arguments.replica_assignment.as_deref().map(parse_assignment);
    let assignment = assignment.transpose()?.unwrap_or_default();
    let work = async |access: &mut Access| match access {
        Access::Brokers(client) => by_request(client, &arguments, &assignment).await,
        Access::Tree(zk) => znodes::run(zk, &arguments, &assignment).await,
    };
    arguments.route.with(work).await
}

async fn by_request(
    client: &mut Client,
    arguments: &Arguments,
    assignment: &[Vec<BrokerId>],
) -> Result<()> {
    if arguments.create {
        let topic = arguments.new_topic(assignment)?;
        return match client.create_topic(&topic).await {
            Err(error)
                if arguments.if_not_exists
                    && error.code() == Some(ErrorCode::TopicAlreadyExists) =>
            {
                Ok(())
            }
            outcome => created(&topic.name, outcome),
        };
    }
    ensure!(
        arguments.config.is_empty(),
        "--alter takes --config only with --zookeeper; use `zooka configs`"
    );
    ensure!(arguments.partitions.is_some() || !arguments.alter, "--alter needs --partitions");
    let is_wanted = arguments.filter()?;
    let mut cluster = client.cluster().await?;
    cluster.topics.retain(|name, topic| is_wanted(name, topic.id));
    let names: Vec<_> = cluster.topics.keys().cloned().collect();
    let is_caught_by_pattern =
        |name: &&TopicName| name.is_internal() && arguments.topic.as_deref() != Some(name.as_str());
    if arguments.list && arguments.json {
        output::json(&Vec::from_iter(names.iter().map(TopicName::as_str)))
    } else if arguments.list {
        Ok(output::line(output::joined(&names).replace(',', "\n"))?)
    } else if names.is_empty() {
        arguments.none_found()
    } else if arguments.describe {
        describe::by_request(client, &cluster, arguments).await
    } else if let Some(name) = names.iter().find(is_caught_by_pattern) {
        bail!("the pattern matches {name}, which is the brokers' own; leave it out of --topic")
    } else if let Some(count) = arguments.partitions {
        for (name, topic) in &cluster.topics {
            let added = added(name, assignment, topic.partitions.len())?;
            client.grow_topic(name, count, added).await?;
        }
        Ok(())
    } else {
        Ok(client.delete_topics(&names).await?)
    }
}

impl Arguments {
    fn filter(&self) -> Result<impl Fn(&TopicName, Option<TopicId>) -> bool> {
        let pattern = self.topic.as_deref().map(topic_pattern).transpose()?;
        Ok(move |name: &TopicName, id| {
            let is_wanted = match self.topic_id {
                Some(_) => id == self.topic_id,
                None => pattern.as_ref().is_none_or(|pattern| pattern.is_match(name)),
            };
            is_wanted && !(self.exclude_internal && name.is_internal())
        })
    }

    fn none_found(&self) -> Result<()> {
        match self.topic_id.map(|id| id.to_string()).or(self.topic.clone()) {
            Some(wanted) if !self.if_exists => bail!(
                "Topic '{wanted}' does not exist as expected; `zooka topics --list` shows those that do"
            ),
            _ if self.json => Ok(output::line("[]")?),
            _ => Ok(()),
        }
    }

    fn configs(&self) -> Result<Properties> {
        Ok(self.config.iter().map(|pair| properties::pair(pair)).collect::<Result<_, _>>()?)
    }

    fn new_topic(&self, assignment: &[Vec<BrokerId>]) -> Result<NewTopic> {
        ensure!(
            assignment.is_empty() || self.partitions.is_none(),
            "--replica-assignment gives the number of partitions; leave out --partitions"
        );
        Ok(NewTopic {
            name: TopicName::new(self.topic.as_deref().unwrap_or_default())?,
            partitions: self.partitions,
            replication_factor: self.replication_factor,
            assignment: assignment.to_vec(),
            configs: self.configs()?,
        })
    }
}

fn created(name: &TopicName, outcome: Result<(), impl Into<anyhow::Error>>) -> Result<()> {
    outcome.map_err(Into::into)?;
    Ok(output::line(format_args!("Created topic {name}."))?)
}

/// The part of `--replica-assignment` that is for new partitions.
fn added<'a>(
    name: &TopicName,
    assignment: &'a [Vec<BrokerId>],
    existing: usize,
) -> Result<&'a [Vec<BrokerId>]> {
    let added = assignment.get(existing..).unwrap_or_default();
    ensure!(
        assignment.is_empty() || !added.is_empty(),
        "--replica-assignment places no new partition of {name}; list the old ones first"
    );
    Ok(added)
}

/// As in Kafka, it must match the whole name, and a comma separates alternatives.
pub fn topic_pattern(text: &str) -> Result<Regex> {
    let pattern = text.replace(',', "|").replace(' ', "");
    let pattern = pattern.trim_matches(['"', '\'']);
    // Alone first: `a)|(b` would be valid, and unanchored, once wrapped.
    Regex::new(pattern)
        .and_then(|_| Regex::new(&format!("^(?:{pattern})$")))
        .with_context(|| format!("{text:?} is neither a topic's name nor a regular expression"))
}

fn parse_assignment(text: &str) -> Result<Vec<Vec<BrokerId>>> {
    let replicas = |list: &str| {
        list.split(':').map(|id| BrokerId::from_wire(id.trim().parse().ok()?)).collect()
    };
    let partitions: Option<Vec<Vec<_>>> = properties::items(text).map(replicas).collect();
    let partitions = partitions.filter(|partitions| !partitions.is_empty()).ok_or_else(|| {
        anyhow!("--replica-assignment cannot be {text:?}; write each partition's broker ids, such as 1:2,2:3")
    })?;
    for (index, replicas) in partitions.iter().enumerate() {
        ensure!(
            HashSet::<_>::from_iter(replicas).len() == replicas.len(),
            "--replica-assignment names a broker twice for partition {index}; remove one"
        );
        ensure!(
            replicas.len() == partitions[0].len(),
            "--replica-assignment gives partitions 0 and {index} different numbers of replicas; make them equal"
        );
    }
    Ok(partitions)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_whole_names() {
        let pattern = topic_pattern("a.*, b").unwrap();
        assert_eq!(
            ["ax", "b", "bx", "xa"].map(|name| pattern.is_match(name)),
            [true, true, false, false]
        );
        assert!(topic_pattern("a)|(b").is_err());
    }

    #[test]
    fn assignments_are_checked() {
        assert_eq!(
            parse_assignment("1: 2, 2:3").unwrap(),
            [[1, 2].map(BrokerId), [2, 3].map(BrokerId)]
        );
        for bad in ["", "1:1", "1:2,3", "a", "-1"] {
            assert!(parse_assignment(bad).is_err(), "{bad}");
        }
    }
}

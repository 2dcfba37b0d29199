//! `kafka-leader-election.sh`, and Kafka 2's `kafka-preferred-replica-election.sh`.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::ArgGroup;
use zooka_admin::{Client, Election};
use zooka_types::{ErrorCode, TopicName, TopicPartition};
use zooka_zk::Zk;
use zooka_znodes::{Op, Partitions, Payload, ZkError, paths};

use crate::connect::{Access, Admin, AdminOrZooKeeper};
use crate::output::{joined, line};
use crate::{files, tree};

#[derive(Debug, clap::Args)]
#[command(infer_long_args = true, group = ArgGroup::new("scope").required(true))]
pub struct Arguments {
    #[command(flatten)]
    admin: Admin,
    /// An unclean election lets a replica that is out of sync lead, which loses records
    #[arg(long, value_name = "TYPE", ignore_case = true, value_parser = ["preferred", "unclean"])]
    election_type: String,
    /// Every partition that needs it
    #[arg(long, group = "scope")]
    all_topic_partitions: bool,
    /// Like {"partitions":[{"topic":"t","partition":0}]}
    #[arg(long, value_name = "FILE", group = "scope")]
    path_to_json_file: Option<PathBuf>,
    /// The topic of --partition
    #[arg(long, group = "scope", requires = "partition")]
    topic: Option<TopicName>,
    /// One partition
    #[arg(long, value_name = "NUMBER", conflicts_with_all = ["all_topic_partitions", "path_to_json_file"])]
    partition: Option<i32>,
}

#[derive(Debug, clap::Args)]
#[command(infer_long_args = true)]
pub struct Preferred {
    #[command(flatten)]
    route: AdminOrZooKeeper,
    /// Like {"partitions":[{"topic":"t","partition":0}]} [default: every partition]
    #[arg(long, value_name = "FILE")]
    path_to_json_file: Option<PathBuf>,
}

#[derive(serde::Deserialize)]
struct Named {
    topic: String,
    partition: i32,
}

impl files::Entry for Named {
    const EXAMPLE: &str = r#"{"topic":"t","partition":0}"#;

    fn place(&self) -> (&str, i32) {
        (&self.topic, self.partition)
    }
}

fn read(path: Option<&Path>) -> Result<Option<Vec<TopicPartition>>> {
    let named = path.map(|path| files::read(path, files::partitions::<Named>)).transpose()?;
    Ok(named.map(|named| named.into_keys().collect()))
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let one =
        arguments.topic.zip(arguments.partition).map(|(name, index)| vec![name.partition(index)]);
    let partitions = read(arguments.path_to_json_file.as_deref())?.or(one);
    let is_unclean = arguments.election_type.eq_ignore_ascii_case("unclean");
    let election = if is_unclean { Election::Unclean } else { Election::Preferred };
    elect(&mut arguments.admin.client()?, election, partitions.as_deref()).await
}

pub async fn preferred(arguments: Preferred) -> Result<()> {
    let partitions = read(arguments.path_to_json_file.as_deref())?;
    let work = async |access: &mut Access| match access {
        Access::Brokers(client) => elect(client, Election::Preferred, partitions.as_deref()).await,
        Access::Tree(zk) => ask_by_znode(zk, partitions).await,
    };
    arguments.route.with(work).await
}

async fn elect(
    client: &mut Client,
    election: Election,
    partitions: Option<&[TopicPartition]>,
) -> Result<()> {
    let kind = format!("{election:?}").to_ascii_uppercase();
    let (mut elected, mut needless, mut failed) = (Vec::new(), Vec::new(), Vec::new());
    for (partition, outcome) in client.elect_leaders(election, partitions).await? {
        match outcome {
            Ok(()) => elected.push(partition.to_string()),
            Err(error) if error.code == ErrorCode::ElectionNotNeeded => {
                needless.push(partition.to_string())
            }
            Err(error) => failed.push(format!("{partition}: {error}")),
        }
    }
    if !elected.is_empty() {
        let elected = elected.join(", ");
        line(format_args!(
            "Successfully completed leader election ({kind}) for partitions {elected}"
        ))?;
    }
    if !needless.is_empty() {
        line(format_args!("Valid replica already elected for partitions {}", needless.join(", ")))?;
    }
    for failure in &failed {
        line(format_args!("Error completing leader election ({kind}) for partition: {failure}"))?;
    }
    ensure!(failed.is_empty(), "{} replica(s) could not be elected", failed.len());
    Ok(())
}

async fn ask_by_znode(zk: &Zk, named: Option<Vec<TopicPartition>>) -> Result<()> {
    let cluster = tree::cluster(zk, &tree::topic_names(zk, paths::TOPICS).await?).await?;
    let partitions = named.unwrap_or_else(|| cluster.partitions().map(|(each, _)| each).collect());
    if let Some(absent) = partitions.iter().find(|each| cluster.partition(each).is_none()) {
        bail!("{absent} does not exist; take it out of the file");
    }
    let list = joined(&partitions);
    let ask = Op::create(paths::PREFERRED_ELECTION, Partitions(partitions).encode());
    match zk.multi(vec![ask]).await {
        Err(error) if error.zk() == Some(ZkError::NodeExists) => {
            bail!(
                "a preferred election is under way; try again when {} is gone",
                paths::PREFERRED_ELECTION
            )
        }
        outcome => outcome?,
    };
    line(format_args!("Created preferred replica election path with {list}"))?;
    let list = list.replace(',', ", ");
    Ok(line(format_args!(
        "Successfully started preferred replica election for partitions Set({list})"
    ))?)
}

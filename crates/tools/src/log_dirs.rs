//! `kafka-log-dirs.sh`.

use anyhow::{Result, bail};
use serde_json::json;
use zooka_config::properties::items;
use zooka_types::BrokerId;

use crate::connect::Admin;
use crate::output::{self, joined, line};

#[derive(Debug, clap::Args)]
#[command(infer_long_args = true, mut_arg("bootstrap_server", |flag| flag.alias(None)))]
pub struct Arguments {
    #[command(flatten)]
    admin: Admin,
    /// Describe the directories, which is all that this tool does
    #[arg(long = "describe")]
    _describe: bool,
    /// Only these brokers, such as 1,2
    #[arg(long, value_name = "IDS", value_parser = crate::reassign::broker_ids)]
    broker_list: Option<std::collections::BTreeSet<BrokerId>>,
    /// Only these topics, such as a,b
    #[arg(long, value_name = "TOPICS", default_value = "")]
    topic_list: String,
    /// Print the JSON alone
    #[arg(long)]
    json: bool,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let mut client = arguments.admin.client()?;
    let running = client.brokers().await?;
    let ids = arguments.broker_list.unwrap_or_else(|| running.iter().copied().collect());
    if let Some(id) = ids.iter().find(|id| !running.contains(id)) {
        bail!("broker {id} is not running; those that are: {}", joined(&running));
    }
    let topics: Vec<_> = items(&arguments.topic_list).collect();
    let mut brokers = Vec::new();
    for id in &ids {
        let dirs = client.log_dirs(*id).await?.into_iter().map(|dir| {
            let wanted = dir.replicas.iter();
            let wanted =
                wanted.filter(|log| topics.is_empty() || topics.contains(&&*log.partition.topic));
            let logs = wanted.map(|log| {
                json!({
                    "partition": log.partition.to_string(), "size": log.bytes,
                    "offsetLag": log.offset_lag, "isFuture": log.is_future,
                })
            });
            let error = dir.error.map(|code| code.to_string());
            json!({ "logDir": dir.path, "error": error, "partitions": Vec::from_iter(logs) })
        });
        brokers.push(json!({ "broker": id.0, "logDirs": Vec::from_iter(dirs) }));
    }
    if !arguments.json {
        line("Querying brokers for log directories information")?;
        line(format_args!("Received log directory information from brokers {}", joined(ids)))?;
    }
    output::json(&json!({ "version": 1, "brokers": brokers }))
}

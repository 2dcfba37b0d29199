//! `zooka events`.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;
use zooka_config::ZooKeeperConnect;
use zooka_tools::output;
use zooka_types::Timestamp;
use zooka_zk::{Storyteller, Zk};

use crate::text::{json_line, one_line, with_millis};
use crate::{LOCAL_ZOOKEEPER, in_a_tools_words, zookeeper_options};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// The cluster's ZooKeeper, as host:port,host:port/chroot
    #[arg(long, default_value = LOCAL_ZOOKEEPER, value_name = "ADDRESSES")]
    zookeeper: ZooKeeperConnect,
    #[command(flatten)]
    tls: zooka_tools::ZooKeeperTls,
    /// Leave out what happens to other topics
    #[arg(long)]
    topic: Option<String>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

pub async fn run(arguments: Arguments) -> Result<ExitCode> {
    let options = zookeeper_options(&arguments.zookeeper, arguments.tls.security()?);
    let zk = Zk::connect(options).await.map_err(in_a_tools_words)?;
    if zk.exists(zooka_znodes::paths::BROKER_IDS).await.map_err(in_a_tools_words)?.is_none() {
        output::note("warning: there is no Kafka cluster here yet; is a /chroot wrong or missing?");
    }
    let (mut teller, mut out) = (Storyteller::start(&zk).await?, output::stdout());
    loop {
        let happening = teller.next().await?;
        let topic = happening.topic().map(|topic| topic.as_str());
        if topic.zip(arguments.topic.as_deref()).is_some_and(|(topic, wanted)| topic != wanted) {
            continue;
        }
        let (time, text) = (Timestamp::now(), happening.to_string());
        if arguments.json {
            let object = json!({
                "time": time.0,
                "kind": happening.kind(),
                "broker": happening.broker().map(|id| id.0),
                "topic": topic,
                "partition": happening.partition().map(|partition| partition.index),
                "text": text,
            });
            writeln!(out, "{}", json_line(&object))?;
        } else {
            writeln!(out, "{}  {}", with_millis(time, c"%T"), one_line(text))?;
        }
        out.flush()?;
    }
}

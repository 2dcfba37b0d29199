//! `zooka migrate`: looks at an Apache Kafka cluster before and between the steps of its replacement.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use zooka_broker::migration::{self, BrokerStatus, Program};
use zooka_config::{Review, keys};
use zooka_tools::output::{self, line, note, plural};
use zooka_types::BrokerId;

#[derive(clap::Subcommand)]
pub enum Migrate {
    /// List what stands in the way of starting zooka in a Kafka broker's place. It changes nothing
    Check(Source),
    /// Show which brokers run what, and whether it is safe to stop the next one
    Status {
        #[command(flatten)]
        source: Source,
        /// Ask about this broker, and not the next that runs Apache Kafka
        #[arg(long, value_name = "ID")]
        broker: Option<i32>,
    },
}

#[derive(clap::Args)]
pub struct Source {
    /// The broker's settings file. KAFKA_* variables count too
    #[arg(value_name = "server.properties")]
    file: Option<PathBuf>,
    /// Set one of Kafka's settings, whatever the file says
    #[arg(long = "override", value_name = "key=value")]
    overrides: Vec<String>,
    /// The cluster's ZooKeeper, in place of zookeeper.connect
    #[arg(long, value_name = "ADDRESSES")]
    zookeeper: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Migrate {
    pub fn run(self) -> ExitCode {
        zooka_tools::finish(async {
            let is_clear = match self {
                Migrate::Check(source) => check(&source).await?,
                Migrate::Status { source, broker } => status(&source, broker.map(BrokerId)).await?,
            };
            Ok(u8::from(!is_clear).into())
        })
    }
}

impl Source {
    fn review(&self) -> Result<(Review, Option<zooka_config::BrokerConfig>)> {
        let mut overrides = self.overrides.clone();
        overrides.extend(self.zookeeper.iter().map(|at| format!("zookeeper.connect={at}")));
        // An operator is waiting, where a broker would be patient.
        overrides.insert(0, "zookeeper.connection.timeout.ms=10000".to_owned());
        Ok(Review::of_broker(self.file.as_deref(), &overrides)?)
    }
}

async fn check(source: &Source) -> Result<bool> {
    let (mut review, config) = source.review()?;
    if let Some(config) = &config {
        migration::check(config, &mut review).await;
    }
    let Review { obstacles, notes } = review;
    if source.json {
        output::json(&json!({ "obstacles": obstacles, "notes": notes }))?;
        return Ok(obstacles.is_empty());
    }
    notes.iter().try_for_each(|text| line(format_args!("note: {text}")))?;
    obstacles.iter().try_for_each(|text| line(format_args!("obstacle: {text}")))?;
    match obstacles.len() {
        0 => line("Nothing stands in the way of replacing this broker with zooka.")?,
        count => line(format_args!("{count} obstacle{} to replacing this broker.", plural(count)))?,
    }
    Ok(obstacles.is_empty())
}

async fn status(source: &Source, asked: Option<BrokerId>) -> Result<bool> {
    let (mut review, config) = source.review()?;
    let config = config.with_context(|| review.obstacles.pop().unwrap_or_default())?;
    let address = config.zookeeper().cloned().map_or_else(|| "localhost:2181".parse(), Ok)?;
    let status = migration::status(&config, &address).await?.with_context(|| {
        format!(
            "{address} holds no Kafka cluster; give the brokers' zookeeper.connect, with its chroot"
        )
    })?;
    if let Some(id) = asked {
        ensure!(status.brokers.contains_key(&id), "the cluster has no broker {id}; check --broker");
    }
    if source.file.is_none() && !config.is_set(keys::MIN_INSYNC_REPLICAS) {
        note(
            "note: the brokers' own min.insync.replicas is taken to be 1; give a server.properties to read it",
        );
    }
    let next = asked.or(status.next());
    let objections = status.objections(next);
    let is_safe = |broker: &BrokerStatus| status.waits.is_empty() && broker.needed_by.is_empty();
    if source.json {
        let brokers = status.brokers.iter().map(|(id, broker)| {
            json!({
                "id": id.0,
                "runs": broker.program.map(name),
                "replicas": broker.replicas,
                "leads": broker.leads,
                "out_of_sync": broker.out_of_sync,
                "safe_to_stop": is_safe(broker),
            })
        });
        output::json(&json!({
            "brokers": brokers.collect::<Vec<_>>(),
            "controller": status.controller.map(|id| id.0),
            "next": next.map(|id| id.0),
            "objections": objections,
        }))?;
        return Ok(objections.is_empty());
    }
    line("BROKER  RUNS                REPLICAS  LEADS  OUT OF SYNC  SAFE TO STOP")?;
    for (id, broker) in &status.brokers {
        let BrokerStatus { program, replicas, leads, out_of_sync, .. } = broker;
        let role = if status.controller == Some(*id) { " (controller)" } else { "" };
        let runs = format!("{}{role}", program.map_or("(away)", name));
        let safe = if is_safe(broker) { "yes" } else { "no" };
        line(format_args!(
            "{:<7} {runs:<19} {replicas:<9} {leads:<6} {out_of_sync:<12} {safe}",
            id.0
        ))?;
    }
    match (next, objections.is_empty()) {
        (Some(id), true) => line(format_args!("\nIt is safe to stop broker {id}."))?,
        (Some(id), false) => line(format_args!("\nIt is not safe to stop broker {id}:"))?,
        (None, true) => line("\nEvery broker runs zooka, and every replica is in sync.")?,
        (None, false) => line("\nIt is not safe to stop a broker:")?,
    }
    objections.iter().try_for_each(|objection| line(format_args!("  {objection}")))?;
    Ok(objections.is_empty())
}

fn name(program: Program) -> &'static str {
    match program {
        Program::Zooka => "zooka",
        Program::Kafka => "kafka",
    }
}

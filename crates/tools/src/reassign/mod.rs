//! `kafka-reassign-partitions.sh`.

mod access;
pub mod plan;
pub mod throttle;
mod verify;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ArgGroup;
use serde_json::json;
use zooka_admin::{Client, Cluster, Outcomes};
use zooka_controller::placement::{Start, place};
use zooka_types::{Assignment, BrokerId, TopicPartition};

use crate::connect::{Access, AdminOrZooKeeper};
use crate::output::{self, joined, line, numbers, plural};
use crate::{files, tree};
use plan::{Plan, Replicas};

#[derive(Debug, clap::Args)]
#[command(infer_long_args = true, allow_negative_numbers = true, group = ArgGroup::new("action").required(true))]
#[command(mut_arg("bootstrap_server", |flag| flag.alias(None)))]
pub struct Arguments {
    #[command(flatten)]
    route: AdminOrZooKeeper,
    /// Propose a plan
    #[arg(long, group = "action", requires_all = ["topics_to_move_json_file", "broker_list"])]
    generate: bool,
    /// Start the moves of a plan
    #[arg(long, group = "action", requires = "reassignment_json_file")]
    execute: bool,
    /// Say how far a plan has come, and remove its throttle once it is done
    #[arg(long, group = "action", requires = "reassignment_json_file")]
    verify: bool,
    /// Undo the moves of a plan that are under way
    #[arg(
        long,
        group = "action",
        requires = "reassignment_json_file",
        conflicts_with = "zookeeper"
    )]
    cancel: bool,
    /// List the moves under way
    #[arg(long, group = "action")]
    list: bool,
    /// Like {"topics":[{"topic":"t"}]}
    #[arg(long, value_name = "FILE", conflicts_with_all = NOT_GENERATE)]
    topics_to_move_json_file: Option<PathBuf>,
    /// The brokers to spread them over, such as 1,2,3
    #[arg(long, value_name = "IDS", value_parser = broker_ids, conflicts_with_all = NOT_GENERATE)]
    broker_list: Option<BTreeSet<BrokerId>>,
    /// Place replicas without regard to racks
    #[arg(long, conflicts_with_all = NOT_GENERATE)]
    disable_rack_aware: bool,
    /// The plan, like {"partitions":[{"topic":"t","partition":0,"replicas":[1,2]}]}
    #[arg(long, value_name = "FILE", conflicts_with_all = ["generate", "list"])]
    reassignment_json_file: Option<PathBuf>,
    /// Bytes a second that each broker may send, and fetch, for the moves
    #[arg(long, value_name = "RATE", conflicts_with_all = NOT_EXECUTE)]
    throttle: Option<i64>,
    /// Bytes a second for moves between a broker's directories
    #[arg(long, value_name = "RATE", conflicts_with_all = NOT_EXECUTE)]
    replica_alter_log_dirs_throttle: Option<i64>,
    /// Go ahead though other moves are under way, or change their throttle
    #[arg(long, conflicts_with_all = NOT_EXECUTE)]
    additional: bool,
    /// Leave throttles as they are
    #[arg(long, conflicts_with_all = ["generate", "execute", "list"])]
    preserve_throttles: bool,
    /// Has no effect: default.api.timeout.ms limits retries
    #[arg(long = "timeout", hide = true)]
    _timeout: Option<u32>,
    /// Print JSON: the moves, or the proposed plan alone
    #[arg(long, conflicts_with_all = ["execute", "verify", "cancel"])]
    json: bool,
}

const NOT_GENERATE: [&str; 4] = ["execute", "verify", "cancel", "list"];
const NOT_EXECUTE: [&str; 4] = ["generate", "verify", "cancel", "list"];

pub type Moving = BTreeMap<TopicPartition, Assignment>;

pub fn broker_ids(text: &str) -> Result<BTreeSet<BrokerId>, &'static str> {
    let ids = text.split(',').map(|id| BrokerId::from_wire(id.trim().parse().ok()?));
    ids.collect::<Option<_>>().ok_or("write brokers' ids, such as 1,2,3")
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let plan =
        arguments.reassignment_json_file.as_deref().map(|path| files::read(path, Plan::parse));
    let plan = plan.transpose()?.unwrap_or_default();
    let work = async |access: &mut Access| match access {
        _ if arguments.generate => generate(access, &arguments).await,
        _ if arguments.list => list(&access.moving().await?, arguments.json),
        _ if arguments.execute => execute(access, &plan, &arguments).await,
        Access::Brokers(client) if arguments.cancel => {
            cancel(client, &plan).await?;
            if arguments.preserve_throttles {
                Ok(())
            } else {
                verify::clear_throttles(access, &plan).await
            }
        }
        _ => verify::run(access, &plan, arguments.preserve_throttles).await,
    };
    arguments.route.with(work).await
}

async fn generate(access: &mut Access, arguments: &Arguments) -> Result<()> {
    let path = arguments.topics_to_move_json_file.clone().unwrap_or_default();
    let names = files::read(&path, plan::topics)?;
    let cluster = access.cluster(&names).await?;
    let ids = arguments.broker_list.iter().flatten().copied();
    check_running(&cluster, ids.clone())?;
    let brokers = tree::candidates(&cluster, ids, !arguments.disable_rack_aware)?;
    let (mut current, mut proposed) = (Replicas::new(), Replicas::new());
    for name in &names {
        let partitions = cluster.topics.get(name).map_or(&[][..], |topic| &topic.partitions);
        let first = partitions
            .first()
            .with_context(|| format!("the topic {name} does not exist; take it out of {path:?}"))?;
        let (count, factor) = (partitions.len().try_into()?, first.replicas.len().try_into()?);
        let placed = place(&brokers, 0..count, factor, Start::from_random(rand::random()))?;
        for (info, replicas) in partitions.iter().zip(placed) {
            current.insert(name.partition(info.index), info.replicas.clone());
            proposed.insert(name.partition(info.index), replicas);
        }
    }
    if !arguments.json {
        line(format_args!("Current partition replica assignment\n{}\n", plan::to_json(&current)))?;
        line("Proposed partition reassignment configuration")?;
    }
    Ok(line(plan::to_json(&proposed))?)
}

fn check_running(cluster: &Cluster, mut ids: impl Iterator<Item = BrokerId>) -> Result<()> {
    match ids.find(|id| !cluster.brokers.contains_key(id)) {
        Some(id) => {
            bail!("broker {id} is not running; those that are: {}", joined(cluster.brokers.keys()))
        }
        None => Ok(()),
    }
}

fn list(moving: &Moving, as_json: bool) -> Result<()> {
    if as_json {
        let rows = moving.iter().map(|(at, Assignment { replicas, adding, removing })| {
            json!({
                "topic": at.topic.as_str(), "partition": at.index, "replicas": numbers(replicas),
                "adding": numbers(adding), "removing": numbers(removing),
            })
        });
        return output::json(&Vec::from_iter(rows));
    }
    line(match moving.is_empty() {
        true => "No partition reassignments found.",
        false => "Current partition reassignments:",
    })?;
    for (partition, Assignment { replicas, adding, removing }) in moving {
        let lists = [("replicas", replicas), ("adding", adding), ("removing", removing)];
        let lists = lists.iter().filter(|(_, ids)| !ids.is_empty());
        let lists: String =
            lists.map(|(name, ids)| format!(" {name}: {}.", joined(*ids))).collect();
        line(format_args!("{partition}:{lists}"))?;
    }
    Ok(())
}

async fn execute(access: &mut Access, plan: &Plan, arguments: &Arguments) -> Result<()> {
    let is_old = matches!(access, Access::Tree(_));
    ensure!(
        !is_old || plan.dirs.is_empty(),
        "\"log_dirs\" other than \"any\" need --bootstrap-server"
    );
    let (cluster, mut moving) = (access.cluster(&plan.topics()).await?, access.moving().await?);
    let rate = arguments.throttle.filter(|rate| *rate >= 0);
    if is_old && !moving.is_empty() {
        // Kafka 2.2's way to change the throttle is to run the command again.
        line("There is an existing assignment running.")?;
        return set_throttle(access, &moving, rate).await;
    }
    ensure!(
        moving.is_empty() || arguments.additional,
        "other moves are under way; wait for them, or add --additional, which also changes their throttle"
    );
    check_running(&cluster, plan.replicas.values().flatten().copied())?;
    // Kafka 2.2 saves every partition of the plan's topics for a rollback.
    let saved = cluster.partitions().filter(|_| is_old);
    let mut current: Replicas = saved.map(|(each, info)| (each, info.replicas.clone())).collect();
    for (partition, target) in &plan.replicas {
        let absent = || anyhow!("{partition} does not exist; take it out of the plan");
        let replicas = &cluster.partition(partition).ok_or_else(absent)?.replicas;
        let from = moving.get(partition).map_or(replicas.clone(), plan::sources);
        moving.insert(partition.clone(), plan::movement(&from, target));
        current.insert(partition.clone(), from);
    }
    line(format_args!("Current partition replica assignment\n\n{}\n", plan::to_json(&current)))?;
    line("Save this to use as the --reassignment-json-file option during rollback")?;
    set_throttle(access, &moving, rate).await?;
    access.start_moves(&plan.replicas).await?;
    let Access::Brokers(client) = access else {
        return Ok(line("Successfully started reassignment of partitions.")?);
    };
    let (ending, started) = (plural(plan.replicas.len()), joined(plan.replicas.keys()));
    line(format_args!("Successfully started partition reassignment{ending} for {started}"))?;
    if let Some(rate) = arguments.replica_alter_log_dirs_throttle.filter(|rate| *rate >= 0) {
        throttle::set_for_dirs(client, plan.dirs.keys().map(|(broker, _)| *broker).collect(), rate)
            .await?;
        line(format_args!("The replica-alter-dir throttle limit was set to {rate} B/s"))?;
    }
    for ((broker, partition), dir) in &plan.dirs {
        let moved = client.move_to_dir(*broker, partition, dir).await;
        moved.with_context(|| format!("cannot move {partition} to {dir:?} on broker {broker}"))?;
        line(format_args!(
            "Successfully started moving log directory to {dir} for replica {partition} with broker {broker} "
        ))?;
    }
    Ok(())
}

async fn set_throttle(access: &mut Access, moving: &Moving, rate: Option<i64>) -> Result<()> {
    let Some(rate) = rate else { return Ok(()) };
    throttle::set(access, moving, rate).await?;
    line(
        "Warning: You must run --verify periodically, until the reassignment completes, to ensure the throttle is removed.",
    )?;
    Ok(line(format_args!("The inter-broker throttle limit was set to {rate} B/s"))?)
}

async fn cancel(client: &mut Client, plan: &Plan) -> Result<()> {
    let mut moving = client.reassignments().await?;
    moving.retain(|partition, moves| moves.is_moving() && plan.replicas.contains_key(partition));
    if moving.is_empty() {
        line("None of the specified partition reassignments are active.")?;
    } else {
        all_taken(client.reassign(moving.keys().map(|partition| (partition, None))).await?)?;
        let (ending, cancelled) = (plural(moving.len()), joined(moving.keys()));
        line(format_args!(
            "Successfully cancelled partition reassignment{ending} for: {cancelled}"
        ))?;
    }
    let mut any = false;
    for (broker, partition, place) in verify::places(client, plan).await? {
        if let (Some(current), Some(_)) = (place.current, place.future) {
            client.move_to_dir(broker, partition, &current).await?;
            line(format_args!(
                "Successfully cancelled the move of {partition} on broker {broker}"
            ))?;
            any = true;
        }
    }
    if any { Ok(()) } else { Ok(line("None of the specified partition moves are active.")?) }
}

fn all_taken(outcomes: Outcomes) -> Result<()> {
    let mut refused =
        outcomes.into_iter().filter_map(|(each, outcome)| Some((each, outcome.err()?)));
    let Some((partition, error)) = refused.next() else { return Ok(()) };
    bail!(
        "the controller refused {partition} and {} more: {error}; --list shows what it took",
        refused.count()
    )
}

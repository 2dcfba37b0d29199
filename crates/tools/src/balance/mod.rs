//! `zooka balance` and `zooka drain`.
//!
//! A run keeps no state of its own. Moves under way count as done in the next plan and are waited
//! for, so the same command resumes a run that was interrupted.

mod execute;
mod planner;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, anyhow, bail, ensure};
use zooka_admin::{Client, Cluster};
use zooka_types::{BrokerId, TopicPartition};

use crate::connect::Admin;
use crate::output::{self, joined, line, plural};
use crate::reassign::plan::{self, Replicas};
use planner::{Brokers, Partition};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    admin: Admin,
    /// Carry the plan out, or go on with a run that was interrupted
    #[arg(long)]
    execute: bool,
    /// Bytes a second that each broker may send, and fetch, for the moves
    #[arg(long, value_name = "RATE", default_value_t = 50 << 20, value_parser = clap::value_parser!(i64).range(1..))]
    throttle: i64,
    /// Print the plan alone, as reassign-partitions reads it
    #[arg(long, conflicts_with = "execute")]
    json: bool,
}

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Drain {
    /// The ids of the brokers to empty; they need not be running
    #[arg(value_name = "BROKER", required = true, value_delimiter = ',', value_parser = |id: &str| id.parse().map(BrokerId))]
    pub brokers: Vec<BrokerId>,
    #[command(flatten)]
    pub arguments: Arguments,
}

/// The bytes of each replica.
type Sizes = HashMap<TopicPartition, BTreeMap<BrokerId, u64>>;

pub async fn run(arguments: Arguments, leaving: &[BrokerId]) -> Result<()> {
    let mut client = arguments.admin.client()?;
    let mut moving = client.reassignments().await?;
    let cluster = client.cluster().await?;
    let sizes = sizes(&mut client).await?;
    let now = cluster.partitions().map(|(name, info)| {
        let replicas = moving.get(&name).map_or_else(|| info.replicas.clone(), plan::targets);
        let bytes = largest(&sizes, &name);
        (name, Partition { replicas, bytes })
    });
    let (names, before): (Vec<_>, Vec<_>) = now.unzip();
    let after = decide(&cluster, &names, &before, leaving)?;
    let changed =
        || names.iter().zip(before.iter().zip(&after)).filter(|(_, (old, new))| old != new);
    let targets: Replicas =
        changed().map(|(name, (_, new))| (name.clone(), new.replicas.clone())).collect();
    if arguments.json {
        if targets.is_empty() {
            output::note("Nothing has to move.");
        }
        return Ok(line(plan::to_json(&targets))?);
    }
    let (mut copies, mut bytes) = (0, 0);
    let under_way = moving.len();
    for (name, (old, new)) in changed() {
        let added = plan::movement(&old.replicas, &new.replicas).adding.len();
        let cost = if added == 0 { "leader only".into() } else { size(added as u64 * new.bytes) };
        line(format_args!(
            "{name}: {} -> {} ({cost})",
            joined(&old.replicas),
            joined(&new.replicas)
        ))?;
        (copies, bytes) = (copies + added, bytes + added as u64 * new.bytes);
        let from = moving.get(name).map_or_else(|| old.replicas.clone(), plan::sources);
        moving.insert(name.clone(), plan::movement(&from, &new.replicas));
    }
    summary(&cluster, [&before, &after])?;
    if under_way > 0 {
        line(format_args!("Moves under way, counted here as done: {under_way}."))?;
    }
    line(match targets.len() {
        0 => "Nothing more has to move.".to_owned(),
        count => format!(
            "{count} partition{} to change: {copies} replica{} to copy, {}.",
            plural(count),
            plural(copies),
            size(bytes)
        ),
    })?;
    if arguments.execute {
        execute::run(client, &targets, &moving, arguments.throttle).await
    } else {
        if !moving.is_empty() {
            output::note("Nothing was changed. Add --execute to carry this out.");
        }
        Ok(())
    }
}

fn decide(
    cluster: &Cluster,
    names: &[TopicPartition],
    before: &[Partition],
    leaving: &[BrokerId],
) -> Result<Vec<Partition>> {
    let staying = cluster.brokers.keys().filter(|id| !leaving.contains(id));
    let brokers: Brokers = staying.map(|id| (*id, cluster.racks.get(id).cloned())).collect();
    let mut held = before.iter().flat_map(|partition| &partition.replicas);
    let mut after = before.to_vec();
    if leaving.is_empty() {
        if let Some(id) = held.find(|id| !brokers.contains_key(id)) {
            bail!(
                "broker {id} holds replicas and is not running; start it, or run `zooka drain {id}`"
            );
        }
        planner::balance(&brokers, &mut after);
        return Ok(after);
    }
    for id in leaving.iter().filter(|id| !cluster.brokers.contains_key(id)) {
        ensure!(
            cluster.partitions().any(|(_, info)| info.replicas.contains(id)),
            "broker {id} is not running, and holds nothing; the running brokers are {}",
            joined(cluster.brokers.keys())
        );
    }
    planner::drain(&brokers, &mut after, leaving).map_err(|place| {
        let (name, count) = (&names[place], before[place].replicas.len());
        anyhow!(
            "too few brokers are left for the {count} replica{} of {name}; start another",
            plural(count)
        )
    })?;
    for (name, _) in
        names.iter().zip(before.iter().zip(&after)).filter(|(_, (old, new))| old != new)
    {
        ensure!(
            cluster.leader(name).is_ok(),
            "{name} has no leader to copy from; start a broker that holds it"
        );
    }
    Ok(after)
}

async fn sizes(client: &mut Client) -> Result<Sizes> {
    let mut sizes = Sizes::new();
    for id in client.brokers().await? {
        for log in client.log_dirs(id).await?.into_iter().flat_map(|dir| dir.replicas) {
            sizes.entry(log.partition).or_default().insert(id, log.bytes);
        }
    }
    Ok(sizes)
}

fn largest(sizes: &Sizes, partition: &TopicPartition) -> u64 {
    sizes.get(partition).and_then(|each| each.values().copied().max()).unwrap_or(0)
}

fn summary(cluster: &Cluster, states: [&[Partition]; 2]) -> Result<()> {
    let mut loads: BTreeMap<_, _> = cluster.brokers.keys().map(|id| (*id, [[0; 3]; 2])).collect();
    for (state, partitions) in states.into_iter().enumerate() {
        for Partition { replicas, bytes } in partitions {
            for (place, id) in replicas.iter().enumerate() {
                let load = &mut loads.entry(*id).or_default()[state];
                *load = [load[0] + 1, load[1] + u64::from(place == 0), load[2] + bytes];
            }
        }
    }
    line(format_args!("{:8}{:12}{:18}{:18}BYTES", "BROKER", "RACK", "REPLICAS", "LEADERS"))?;
    for (id, [old, new]) in loads {
        let rack = cluster.racks.get(&id).map_or("-", String::as_str);
        let [replicas, leaders] = [0, 1].map(|what| format!("{} -> {}", old[what], new[what]));
        line(format_args!(
            "{id:<7} {rack:11} {replicas:17} {leaders:17} {} -> {}",
            size(old[2]),
            size(new[2])
        ))?;
    }
    Ok(())
}

fn size(bytes: u64) -> String {
    match (bytes.max(1).ilog(1024) as usize).min(4) {
        0 => format!("{bytes} B"),
        power => format!(
            "{:.1} {}iB",
            bytes as f64 / 1024f64.powi(power as i32),
            ["K", "M", "G", "T"][power - 1]
        ),
    }
}

//! `reassign-partitions --verify`.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use zooka_admin::Client;
use zooka_types::{BrokerId, TopicPartition};

use super::plan::Plan;
use super::throttle;
use crate::connect::Access;
use crate::output::{joined, line, plural};

/// The directory that a replica is in, and the one that it is moving to.
#[derive(Default)]
pub struct Place {
    pub current: Option<String>,
    pub future: Option<String>,
}

pub async fn run(access: &mut Access, plan: &Plan, preserves_throttles: bool) -> Result<()> {
    // In this order, so that a move which ends meanwhile is not taken for one that failed.
    let moving = access.moving().await?;
    let cluster = access.cluster(&plan.topics()).await?;
    let is_old = matches!(access, Access::Tree(_));
    line(format_args!("Status of partition reassignment:{}", if is_old { " " } else { "" }))?;
    for (partition, target) in &plan.replicas {
        let replicas = cluster.partition(partition).map_or(&[][..], |info| &info.replicas);
        let status = match (moving.contains_key(partition), replicas == target, is_old) {
            (true, _, true) => "is still in progress",
            (true, _, false) => "is still in progress.",
            (false, true, true) => "completed successfully",
            (false, true, false) => "is completed.",
            (false, false, true) => "failed",
            (false, false, false) => {
                let (replicas, target) = (joined(replicas), joined(target));
                line(format_args!(
                    "There is no active reassignment of partition {partition}, but replica set is {replicas} rather than {target}."
                ))?;
                continue;
            }
        };
        line(format_args!("Reassignment of partition {partition} {status}"))?;
    }
    let mut is_done = moving.is_empty();
    if let Access::Brokers(client) = access {
        let places = places(client, plan).await?;
        is_done &= places.iter().all(|(.., place)| place.future.is_none());
        let states = places.iter().zip(plan.dirs.values()).map(|((id, partition, place), dir)| {
            match (&place.current, &place.future) {
                (_, Some(_)) => {
                    format!("Reassignment of replica {partition}-{id} is still in progress.")
                }
                (Some(current), _) if current == dir => {
                    format!("Reassignment of replica {partition}-{id} completed successfully.")
                }
                _ => format!(
                    "Partition {partition} on broker {id} is not in {dir}, nor being moved there."
                ),
            }
        });
        line(Vec::from_iter(states).join("\n"))?;
    }
    if is_done && !preserves_throttles { clear_throttles(access, plan).await } else { Ok(()) }
}

/// Of each replica that the plan gives a directory, in that order.
pub async fn places<'a>(
    client: &mut Client,
    plan: &'a Plan,
) -> Result<Vec<(BrokerId, &'a TopicPartition, Place)>> {
    let mut found = HashMap::<_, Place>::new();
    for id in BTreeSet::from_iter(plan.dirs.keys().map(|(id, _)| *id)) {
        for dir in client.log_dirs(id).await? {
            for log in dir.replicas {
                let place = found.entry((id, log.partition)).or_default();
                *(if log.is_future { &mut place.future } else { &mut place.current }) =
                    Some(dir.path.clone());
            }
        }
    }
    Ok(plan.dirs.keys().map(|key| (key.0, &key.1, found.remove(key).unwrap_or_default())).collect())
}

pub async fn clear_throttles(access: &mut Access, plan: &Plan) -> Result<()> {
    let mut topics = plan.topics();
    let cluster = access.cluster(&topics).await?;
    topics.retain(|name| cluster.topics.contains_key(name));
    let brokers: Vec<_> = cluster.brokers.into_keys().collect();
    throttle::clear(access, &brokers, &topics).await?;
    if matches!(access, Access::Tree(_)) {
        return Ok(line("Throttle was removed.")?);
    }
    line(format_args!(
        "Clearing broker-level throttles on broker{} {}",
        plural(brokers.len()),
        joined(&brokers)
    ))?;
    Ok(line(format_args!(
        "Clearing topic-level throttles on topic{} {}",
        plural(topics.len()),
        joined(&topics)
    ))?)
}

//! The settings that limit the traffic of moves.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use zooka_admin::{Client, ConfigChanges, Resource};
use zooka_types::{BrokerId, TopicName};

use super::{Moving, plan};
use crate::connect::Access;

pub const LISTS: [&str; 2] =
    ["leader.replication.throttled.replicas", "follower.replication.throttled.replicas"];
pub const RATES: [&str; 2] =
    ["leader.replication.throttled.rate", "follower.replication.throttled.rate"];
const DIR_RATE: &str = "replica.alter.log.dirs.io.max.bytes.per.second";

/// Any old replica may lead, and so send. Only the new ones fetch under the limit.
pub async fn set(access: &mut Access, moving: &Moving, rate: i64) -> Result<()> {
    let (mut lists, mut brokers) = (BTreeMap::<_, [Vec<String>; 2]>::new(), BTreeSet::new());
    for (partition, moves) in moving {
        let sides = lists.entry(partition.topic.clone()).or_default();
        for (list, ids) in sides.iter_mut().zip([&plan::sources(moves), &moves.adding]) {
            list.extend(ids.iter().map(|id| format!("{}:{id}", partition.index)));
        }
        brokers.extend(&moves.replicas);
    }
    let running = access.cluster(&[]).await?.brokers;
    let topics = lists.into_iter().map(|(name, sides)| {
        (Resource::Topic(name), changes(&LISTS, |side| Some(sides[side].join(","))))
    });
    let brokers = brokers.into_iter().filter(|id| running.contains_key(id));
    let brokers =
        brokers.map(|id| (Resource::Broker(id), changes(&RATES, |_| Some(rate.to_string()))));
    access.alter_configs(&Vec::from_iter(topics.chain(brokers))).await
}

pub async fn set_for_dirs(
    client: &mut Client,
    brokers: BTreeSet<BrokerId>,
    rate: i64,
) -> Result<()> {
    let limit = |id| (Resource::Broker(id), changes(&[DIR_RATE], |_| Some(rate.to_string())));
    Ok(client.alter_configs(&Vec::from_iter(brokers.into_iter().map(limit))).await?)
}

pub async fn clear(access: &mut Access, brokers: &[BrokerId], topics: &[TopicName]) -> Result<()> {
    let rates = changes(&[RATES[0], RATES[1], DIR_RATE], |_| None);
    let brokers = brokers.iter().map(|id| (Resource::Broker(*id), rates.clone()));
    let topics =
        topics.iter().map(|name| (Resource::Topic(name.clone()), changes(&LISTS, |_| None)));
    access.alter_configs(&Vec::from_iter(brokers.chain(topics))).await
}

fn changes(keys: &[&str], value: impl Fn(usize) -> Option<String>) -> ConfigChanges {
    keys.iter().enumerate().map(|(place, key)| (key.to_string(), value(place))).collect()
}

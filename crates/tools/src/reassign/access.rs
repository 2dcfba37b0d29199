//! The steps of a reassignment, by request or by znode.

use anyhow::{Result, bail};
use zooka_admin::{Cluster, ConfigChanges, Resource};
use zooka_types::TopicName;
use zooka_znodes::{ConfigEntity, Op, Payload, Reassignments, ZkError, paths};

use super::plan::{Replicas, movement};
use super::{Moving, all_taken};
use crate::connect::Access;
use crate::tree;

impl Access {
    /// The brokers, and at least those of `topics` that exist.
    pub async fn cluster(&mut self, topics: &[TopicName]) -> Result<Cluster> {
        match self {
            Access::Brokers(client) => Ok(client.cluster().await?),
            Access::Tree(zk) => tree::cluster(zk, topics).await,
        }
    }

    pub async fn moving(&mut self) -> Result<Moving> {
        let zk = match self {
            Access::Brokers(client) => return Ok(client.reassignments().await?),
            Access::Tree(zk) => zk,
        };
        let asked =
            zk.read::<Reassignments>(paths::REASSIGN_PARTITIONS).await?.unwrap_or_default().0.0;
        let mut topics: Vec<_> = asked.iter().map(|(each, _)| each.topic.clone()).collect();
        topics.dedup();
        let cluster = tree::cluster(zk, &topics).await?;
        let moves = asked.into_iter().filter_map(|(partition, target)| {
            // The replicas already include the new ones, which are those not yet in sync.
            let info = cluster.partition(&partition)?;
            let old =
                info.replicas.iter().filter(|id| info.isr.contains(id) || !target.contains(id));
            Some((partition, movement(&Vec::from_iter(old.copied()), &target)))
        });
        Ok(moves.collect())
    }

    pub async fn start_moves(&mut self, targets: &Replicas) -> Result<()> {
        let zk = match self {
            Access::Brokers(client) => {
                let moves = targets.iter().map(|(partition, to)| (partition, Some(&to[..])));
                return all_taken(client.reassign(moves).await?);
            }
            Access::Tree(zk) => zk,
        };
        let asked = Reassignments(targets.clone().into_iter().collect()).encode();
        match zk.multi(vec![Op::create(paths::REASSIGN_PARTITIONS, asked)]).await {
            Err(error) if error.zk() == Some(ZkError::NodeExists) => {
                bail!("another reassignment has just begun; try again when it is done")
            }
            outcome => Ok(outcome.map(drop)?),
        }
    }

    /// Of topics and brokers.
    pub async fn alter_configs(&mut self, changes: &[(Resource, ConfigChanges)]) -> Result<()> {
        let zk = match self {
            Access::Brokers(client) => return Ok(client.alter_configs(changes).await?),
            Access::Tree(zk) => zk,
        };
        for (resource, changes) in changes {
            let entity = match resource {
                Resource::Topic(name) => ConfigEntity::Topic(name.clone()),
                Resource::Broker(id) | Resource::BrokerLoggers(id) => {
                    ConfigEntity::Broker(Some(*id))
                }
                Resource::BrokerDefaults => ConfigEntity::Broker(None),
            };
            tree::alter_config(zk, &entity, changes).await?;
        }
        Ok(())
    }
}

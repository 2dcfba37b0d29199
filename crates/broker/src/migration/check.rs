//! What stands in the way of starting zooka in a Kafka broker's place. Nothing here writes.

use std::collections::BTreeSet;
use std::sync::Arc;

use zooka_config::{BrokerConfig, Layer, Review};
use zooka_log::{Contents, OpenError, RealDisk};
use zooka_types::{BrokerId, TopicPartition};
use zooka_znodes::{ConfigEntity, paths};

use super::listed;
use super::tree::{Program, Tree};
use crate::StartError;
use crate::acls::Acls;
use crate::broker::blocking;
use crate::logins::{Logins, passwords};
use crate::membership::{self, StoredIds};

/// Adds what the directories and the tree show. The Kafka broker may be running.
pub async fn check(config: &BrokerConfig, review: &mut Review) {
    let (stored, replicas) = directories(config, review).await;
    let Some(address) =
        config.zookeeper().filter(|_| config.is_set(zooka_config::keys::ZOOKEEPER_CONNECT))
    else {
        let obstacle = "zookeeper.connect is not set; only a broker in ZooKeeper mode can be replaced in place";
        return review.obstacles.push(obstacle.to_owned());
    };
    let tree = match super::status::read_tree(config, address).await {
        Ok(tree) => tree,
        Err(error) => return review.obstacles.push(error.to_string()),
    };
    protocol(&tree, review);
    let id = takeover(config, &tree, &stored, review);
    let in_force = with_dynamic(config, &tree, id, review);
    let security = [Acls::new(&in_force).err(), Logins::new(&in_force).err()];
    // Kerberos that is named in a setting has been reported with that.
    let is_told = review.obstacles.iter().any(|told| told.contains("GSSAPI"));
    let faults = security.into_iter().flatten().map(|error| error.to_string());
    review.obstacles.extend(faults.filter(|fault| !(is_told && fault.contains("GSSAPI"))));

    let held: BTreeSet<_> = tree
        .assignments()
        .filter(|(_, assignment)| id.is_some_and(|id| assignment.replicas.contains(&id)))
        .map(|(partition, _)| partition)
        .collect();
    let left: Vec<_> = replicas.difference(&held).collect();
    if !left.is_empty() && tree.cluster_id.is_some() {
        review.notes.push(format!(
            "the logs of {} are not assigned to this broker; zooka will neither serve nor remove them",
            listed(&left)
        ));
    }
}

/// The broker's settings under those in ZooKeeper.
fn with_dynamic(
    file: &BrokerConfig,
    tree: &Tree,
    id: Option<BrokerId>,
    review: &mut Review,
) -> BrokerConfig {
    let mut config = file.clone();
    let own = id.map(|id| (Some(id), Layer::PerBroker));
    for (owner, layer) in [(None, Layer::ClusterWide)].into_iter().chain(own) {
        let Some(stored) = tree.broker_settings.get(&owner) else { continue };
        let (mut settings, _) = passwords::decrypt(file, stored);
        let place = format!("{}: ", ConfigEntity::Broker(owner).path());
        review.sift(&mut settings, &place);
        // Kafka goes by such an entry, and zooka would go by the file.
        settings.retain(|name, text| {
            let checked = config.check_dynamic(layer, &[(name.clone(), text.clone())].into());
            checked.map_err(|error| review.obstacles.push(format!("{place}{error}"))).is_ok()
        });
        config = config.with_dynamic(layer, &settings);
        review.notes.extend(config.warnings().iter().map(|warning| format!("{place}{warning}")));
    }
    config
}

async fn directories(
    config: &BrokerConfig,
    review: &mut Review,
) -> (Vec<StoredIds>, BTreeSet<TopicPartition>) {
    let (mut stored, mut replicas) = (Vec::new(), BTreeSet::new());
    for dir in config.log_dirs().iter().cloned() {
        if dir.try_exists().is_ok_and(|exists| !exists) {
            review
                .notes
                .push(format!("{dir:?} does not exist, so zooka would start with it empty"));
            continue;
        }
        let path = dir.clone();
        let look = move || match Contents::of(Arc::new(RealDisk), &path) {
            // A running broker may have just renamed or removed what we were about to read.
            Err(OpenError::Storage(_)) => Contents::of(Arc::new(RealDisk), &path),
            found => found,
        };
        match blocking(look).await {
            Ok(Contents { meta, replicas: here }) => {
                let twice = here.into_iter().filter_map(|partition| replicas.replace(partition));
                review.obstacles.extend(twice.map(|it| StartError::Twice(it).to_string()));
                let meta = meta.unwrap_or_default();
                stored.push(StoredIds {
                    dir,
                    broker_id: meta.broker_id,
                    cluster_id: meta.cluster_id,
                });
            }
            Err(error) => review.obstacles.push(error.to_string()),
        }
    }
    (stored, replicas)
}

/// The tree does not hold the brokers' protocol version, but from 2.8 on a controller gives every
/// topic an id before it gives it leaders.
pub(super) fn protocol(tree: &Tree, review: &mut Review) {
    let kafkas = tree.brokers.iter().filter(|(_, program)| **program == Program::Kafka);
    let kafkas: Vec<_> = kafkas.map(|(id, _)| id).collect();
    let has_ids = tree.topics.values().any(|(topic, _)| topic.id.is_some());
    if !kafkas.is_empty() && !has_ids && !tree.states.is_empty() {
        review.obstacles.push(format!(
            "no topic in {} has an id, so Apache Kafka (broker {}) speaks a protocol older than 2.8; \
             upgrade it, and raise inter.broker.protocol.version to 2.8 or later on every broker",
            paths::TOPICS,
            listed(&kafkas)
        ));
    }
}

/// What stops a first start on Kafka's data. Gives the broker's id, if that is clear.
pub(super) fn takeover(
    config: &BrokerConfig,
    tree: &Tree,
    stored: &[StoredIds],
    review: &mut Review,
) -> Option<BrokerId> {
    review.obstacles.extend_from_slice(&tree.faults);
    if tree.controller.is_some_and(|controller| controller.kraft_epoch.is_some()) {
        review.obstacles.push(format!(
            "a KRaft controller holds {}; roll the migration to KRaft back first",
            paths::CONTROLLER
        ));
    }
    for name in tree.features.finalized.keys() {
        review.obstacles.push(format!(
            "{} has the feature {name:?}, which zooka does not know; remove it with kafka-features.sh",
            paths::FEATURE
        ));
    }
    for (name, (_, settings)) in &tree.topics {
        review.topic(config, name, settings);
    }
    let Some(cluster_id) = &tree.cluster_id else {
        let owned = stored.iter().find(|ids| ids.cluster_id.is_some());
        review.obstacles.extend(owned.map(|StoredIds { dir, .. }| {
            format!(
                "{dir:?} belongs to a cluster, but ZooKeeper has no readable {}; point \
                 zookeeper.connect (and its chroot) at that cluster",
                paths::CLUSTER_ID
            )
        }));
        return None;
    };
    let id = membership::stored_id(config, cluster_id, stored);
    id.map_err(|error| review.obstacles.push(error.to_string())).ok()?
}

//! Which cluster this is, and which broker in it.

use std::path::PathBuf;

use zooka_config::{BrokerConfig, ZooKeeperConnect, keys};
use zooka_types::{BrokerId, BrokerInfo};
use zooka_zk::{Options, Security, Zk};
use zooka_znodes::paths;

use super::Error;

/// What one log directory's `meta.properties` says, if it has one.
#[derive(Debug, Clone)]
pub struct StoredIds {
    pub dir: PathBuf,
    pub broker_id: Option<BrokerId>,
    pub cluster_id: Option<String>,
}

/// Opens a session, and writes nothing.
pub async fn connect(
    config: &BrokerConfig,
    address: &ZooKeeperConnect,
    security: Security,
) -> Result<Zk, Error> {
    let zk = Zk::connect(Options {
        hosts: address.hosts.clone(),
        chroot: address.chroot.clone(),
        session_timeout: config.session_timeout(),
        connect_timeout: config.connect_timeout(),
        security,
    })
    .await?;
    if zk.exists(paths::MIGRATION).await?.is_some() {
        return Err(Error::Migrating(address.to_string()));
    }
    Ok(zk)
}

/// Creates the chroot, the base paths and the cluster id where they are missing.
pub(super) async fn settle(
    config: &BrokerConfig,
    zk: &Zk,
    stored: &[StoredIds],
) -> Result<(String, BrokerId), Error> {
    // A directory that has been in use must find its cluster, and never found it anew.
    let is_unused = stored.iter().all(|ids| ids.broker_id.is_none());
    let formatted = stored.iter().find_map(|ids| ids.cluster_id.as_deref());
    zk.found_cluster(formatted.filter(|_| is_unused && config.quorum().is_some())).await?;
    let cluster_id = zk.cluster_id().await?;
    let broker_id = match stored_id(config, &cluster_id, stored)? {
        Some(id) => id,
        None if config.get(keys::BROKER_ID_GENERATION_ENABLE) => {
            zk.generate_broker_id(config.get(keys::RESERVED_BROKER_MAX_ID)).await?
        }
        None => return Err(Error::NoBrokerId),
    };
    Ok((cluster_id, broker_id))
}

/// The id on which the settings and every directory agree, if any of them has one.
pub fn stored_id(
    config: &BrokerConfig,
    cluster_id: &str,
    stored: &[StoredIds],
) -> Result<Option<BrokerId>, Error> {
    let configured = config.broker_id();
    let mut first: Option<(PathBuf, BrokerId)> = None;
    for ids in stored {
        let dir = ids.dir.clone();
        if let Some(found) = ids.cluster_id.clone().filter(|found| found != cluster_id) {
            return Err(Error::WrongCluster { dir, found, actual: cluster_id.to_owned() });
        }
        let Some(found) = ids.broker_id else { continue };
        if let Some(configured) = configured.filter(|configured| *configured != found) {
            return Err(Error::WrongBroker { dir, found, configured });
        }
        match first {
            Some(first) if first.1 != found => {
                return Err(Error::MixedDirectories(first, (dir, found)));
            }
            Some(_) => {}
            None => first = Some((dir, found)),
        }
    }
    Ok(configured.or(first.map(|(_, id)| id)))
}

/// Clients would send one broker's requests to the other.
pub(super) async fn check_addresses(zk: &Zk, broker: &BrokerInfo) -> Result<(), Error> {
    for other in zk.brokers().await?.into_iter().filter(|other| other.id != broker.id) {
        for theirs in other.endpoints {
            if broker.endpoints.iter().any(|ours| ours.address == theirs.address) {
                return Err(Error::AddressTaken { other: other.id, address: theirs.address });
            }
        }
    }
    Ok(())
}

//! The keeper inside `zooka start`: alone, or one voter of a quorum.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{anyhow, bail};
use zooka_broker::{Prepared, QuorumSource, bind, reachable};
use zooka_config::quorum::Quorum;
use zooka_config::{BrokerConfig, ZooKeeperConnect, keys};
use zooka_keeper::machine::Identity;
use zooka_keeper::{
    Keeper, KeeperConfig, Listen, Member, PeerCredentials, QuorumConfig, RemoteQuorum,
};
use zooka_security::zookeeper::{Login, operator};
use zooka_types::HostPort;

use crate::metadata_security::MetadataSecurity;

/// What a broker must write, on a full disk too, to come back and to delete a topic.
const URGENT_PATHS: [&str; 5] =
    ["/admin/delete_topics/", "/brokers/", "/cluster/", "/controller", "/latest_producer_id_block"];

/// Where a node's metadata lives.
pub struct Metadata {
    pub keeper: Option<Keeper>,
    /// Where this node's broker finds it.
    pub zookeeper: ZooKeeperConnect,
    /// How that broker proves itself there.
    pub security: zooka_zk::Security,
}

impl Metadata {
    /// `broker` is absent on a node that is only a controller.
    pub async fn start(config: &BrokerConfig, broker: Option<&Prepared>) -> anyhow::Result<Self> {
        let MetadataSecurity { client: security, keeper: guarded } = MetadataSecurity::new(config)?;
        let voter = config.quorum().and_then(|quorum| Some((quorum, quorum.listener.as_ref()?)));
        if let (Some(zookeeper), None) = (config.zookeeper(), voter) {
            return Ok(Metadata { keeper: None, zookeeper: zookeeper.clone(), security });
        }
        let sockets = match voter.is_none() || config.is_set(keys::KEEPER_LISTENER) {
            true => bind(config.keeper_listener(), "keeper.listener")?,
            false => Vec::new(),
        };
        let mut keeper = KeeperConfig::new(keeper_dir(config, broker)?, Listen::Bound(sockets));
        keeper.urgent_paths = URGENT_PATHS.map(String::from).into();
        keeper.security = guarded;
        let (directory, new_credential) = (keeper.data_dir.clone(), add_operator(&mut keeper));
        let mut hosts = Vec::new();
        if let Some((quorum, listener)) = voter {
            let sockets = bind(&listener.address, "listeners")?;
            // What the others call this node need not lead back here, as in a container.
            // But its certificate may have no other name.
            let listed = quorum.voters.iter().find(|(id, _)| *id == quorum.id);
            let own = match listed.filter(|_| security.tls.is_some()) {
                Some((_, listed)) => listed.clone(),
                None => reachable(sockets[0].local_addr()?),
            };
            let others = quorum.voters.iter().filter(|(id, _)| *id != quorum.id);
            hosts = [own].into_iter().chain(others.map(|(_, at)| at.clone())).collect();
            let members =
                quorum.voters.iter().map(|(id, at)| Member::voter(id.0.into(), at.clone()));
            let own =
                QuorumConfig::new(quorum.id.0.into(), members.collect(), Listen::Bound(sockets));
            keeper.quorum = Some(QuorumConfig { admits_clients: true, ..own });
        }
        let keeper = Keeper::start(keeper).await?;
        // The keeper has now created and locked the directory. A full disk must not stop the start.
        if let Some(Err(error)) =
            new_credential.map(|login| operator::write_credential(&directory, &login))
        {
            tracing::warn!(
                "Tools cannot authenticate to the keeper: cannot write {:?}: {error}; correct that, \
                 and restart",
                directory.join(operator::FILE_NAME)
            );
        }
        if voter.is_none() {
            hosts.push(reachable(keeper.local_addrs()[0]));
        }
        Ok(Metadata {
            keeper: Some(keeper),
            zookeeper: ZooKeeperConnect { hosts, chroot: None },
            security,
        })
    }

    /// Where ZooKeeper tools reach the keeper inside.
    pub fn tools_address(&self, config: &BrokerConfig) -> Option<HostPort> {
        if config.quorum().is_some() && !config.is_set(keys::KEEPER_LISTENER) {
            return None;
        }
        let bound = reachable(*self.keeper.as_ref()?.local_addrs().first()?);
        let host = &config.keeper_listener().host;
        Some(if host.is_empty() { bound } else { HostPort { host: host.clone(), ..bound } })
    }

    pub fn quorum_source(&self, quorum: &Quorum) -> QuorumSource {
        let zooka_zk::Security { tls, login, .. } = self.security.clone();
        let remote =
            RemoteQuorum::new(self.zookeeper.hosts.clone(), PeerCredentials { tls, login });
        let shared = Arc::new((remote, quorum.listener_name.clone()));
        Box::new(move || {
            let shared = shared.clone();
            Box::pin(async move {
                let (remote, listener) = &*shared;
                let status = remote.status().await.map_err(|error| error.to_string())?;
                zooka_inspect::describe_quorum(&status, listener).map_err(|error| error.to_string())
            })
        })
    }

    /// Resolves if the keeper inside stops by itself.
    pub async fn failed(&self) -> anyhow::Error {
        match &self.keeper {
            Some(keeper) => keeper.failed().await.into(),
            None => std::future::pending().await,
        }
    }

    pub async fn shutdown(self) -> anyhow::Result<()> {
        if let Some(keeper) = self.keeper {
            keeper.shutdown().await?;
        }
        Ok(())
    }
}

/// Lets the operator's tools into a guarded keeper. Returns the credential if it is not stored yet.
fn add_operator(keeper: &mut KeeperConfig) -> Option<Login> {
    keeper.security.guard.as_ref()?;
    let stored = operator::read_private_credential(&keeper.data_dir);
    let login = stored.clone().unwrap_or_else(operator::generate_credential);
    keeper.security.users.insert(login.user.clone(), login.password.clone());
    keeper.security.super_users.push(Identity::new("sasl", &login.user));
    tracing::info!(
        "The keeper serves only authenticated clients; give tools --zk-credentials {:?}",
        keeper.data_dir.join(operator::FILE_NAME)
    );
    stored.is_none().then_some(login)
}

/// The directory that the settings name for the keeper's files.
pub fn named_dir(config: &BrokerConfig) -> Option<PathBuf> {
    let kraft = config.get(keys::METADATA_LOG_DIR).filter(|_| config.quorum().is_some());
    config.get(keys::KEEPER_DATA_DIR).or(kraft).map(PathBuf::from)
}

/// Finds the keeper's files, or chooses where they go.
fn keeper_dir(config: &BrokerConfig, broker: Option<&Prepared>) -> anyhow::Result<PathBuf> {
    let named = named_dir(config);
    let log_dirs: Vec<&Path> = match broker {
        Some(broker) => broker.log_dirs().collect(),
        None => config.log_dirs().iter().map(PathBuf::as_path).collect(),
    };
    let places: Vec<&Path> = named.as_deref().into_iter().chain(log_dirs.clone()).collect();
    let mut holders = Vec::new();
    for place in &places {
        let holds = zooka_keeper::holds_data(place);
        if holds.map_err(|error| anyhow!("cannot read {}: {error}", place.display()))? {
            holders.push(place.canonicalize()?);
        }
    }
    holders.sort();
    holders.dedup();
    let may_hold_partitions =
        broker.is_some_and(Prepared::holds_partitions) || log_dirs.len() < config.log_dirs().len();
    // Such a voter copies the tree from the others, and its broker refuses another cluster's.
    let has_peers = config.quorum().is_some_and(|quorum| quorum.voters.len() > 1);
    match &holders[..] {
        [holder]
            if named
                .as_ref()
                .is_some_and(|named| named.canonicalize().ok().as_ref() != Some(holder)) =>
        {
            bail!(
                "the keeper's files are in {}; move zooka-keeper.* to keeper.data.dir",
                holder.display()
            )
        }
        [holder] => Ok(holder.clone()),
        [first, second, ..] => bail!(
            "both {} and {} hold zooka-keeper.* files; move the stale ones away",
            first.display(),
            second.display()
        ),
        [] if may_hold_partitions && !has_peers => bail!(
            "{} may hold partitions, but the keeper's files (zooka-keeper.*) that describe them \
             are missing; restore them, point keeper.data.dir at them, or set zookeeper.connect",
            config.log_dirs()[0].display()
        ),
        [] => Ok(places[0].to_owned()),
    }
}

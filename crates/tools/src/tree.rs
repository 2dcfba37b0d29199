//! The cluster as its znodes show it, for `--zookeeper`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use zooka_admin::{Cluster, ConfigChanges, PartitionInfo, TopicInfo};
use zooka_config::{
    BrokerConfig, Edit, Layer, Owner, Properties, ZooKeeperConnect, is_secret, quota,
};
use zooka_security::PasswordEncoder;
use zooka_security::zookeeper::operator;
use zooka_types::{BrokerId, BrokerInfo, LeaderAndIsr, TopicName};
use zooka_zk::{Options, Security, Zk};
use zooka_znodes::{ConfigEntity, Payload, Topic, ZkError, paths};

#[derive(Debug, Default, clap::Args)]
pub struct ZooKeeperTls {
    /// A properties file with the zookeeper.ssl.* keys for reaching ZooKeeper
    #[arg(long, value_name = "FILE")]
    zk_tls_config_file: Option<PathBuf>,
    /// The data directory of a zooka node with logins or ACLs, or its zooka-keeper.jaas file
    #[arg(long, value_name = "PATH")]
    zk_credentials: Option<PathBuf>,
}

impl ZooKeeperTls {
    /// With the login of `--zk-credentials`, or else the one that the environment names.
    pub fn security(&self) -> Result<Security> {
        let mut security = Security::from_file(self.zk_tls_config_file.as_deref())?;
        if let Some(path) = &self.zk_credentials {
            security.login = Some(operator::read_credential(path)?);
        }
        // Znodes that only the operator may read would be hidden from the brokers.
        security.protects_nodes &=
            security.login.as_ref().is_none_or(|login| login.user != operator::USER);
        Ok(security)
    }

    /// Adds the remedy to an error that denies access.
    pub fn explain_error(error: zooka_zk::Error) -> anyhow::Error {
        match error.zk() {
            Some(ZkError::NoAuth) => anyhow!(
                "{error}; give --zk-credentials the data directory of that zooka node, or name a \
                 JAAS file with a Client section in KAFKA_OPTS"
            ),
            _ => error.into(),
        }
    }
}

pub async fn connect(to: &ZooKeeperConnect, tls: &ZooKeeperTls, may_found: bool) -> Result<Zk> {
    let options = Options {
        hosts: to.hosts.clone(),
        chroot: to.chroot.clone(),
        session_timeout: Duration::from_secs(30),
        connect_timeout: Duration::from_secs(4),
        security: tls.security()?,
    };
    let zk = match Zk::connect(options).await {
        Err(zooka_zk::Error::Unreachable { hosts, cause, .. }) => {
            bail!("cannot reach ZooKeeper at {hosts}: {cause}; start it, or correct --zookeeper")
        }
        outcome => outcome?,
    };
    let is_empty = zk.exists(paths::TOPICS).await.map_err(ZooKeeperTls::explain_error)?.is_none();
    if is_empty && may_found {
        crate::output::note(format_args!(
            "note: {to} held no Kafka cluster; give brokers this zookeeper.connect"
        ));
        zk.ensure_base_paths().await?;
    } else if is_empty {
        zk.close().await;
        bail!(
            "{to} holds no Kafka cluster; give --zookeeper the brokers' zookeeper.connect, with its chroot"
        );
    }
    Ok(zk)
}

pub async fn topic_names(zk: &Zk, parent: &str) -> Result<Vec<TopicName>> {
    Ok(zk.children(parent).await?.iter().filter_map(|name| name.parse().ok()).collect())
}

/// The brokers, and those of `names` that exist.
pub async fn cluster(zk: &Zk, names: &[TopicName]) -> Result<Cluster> {
    let mut cluster = Cluster::default();
    for BrokerInfo { id, endpoints, rack } in zk.brokers().await? {
        cluster.brokers.extend(endpoints.into_iter().next().map(|first| (id, first.address)));
        cluster.racks.extend(rack.map(|rack| (id, rack)));
    }
    for (name, node) in names.iter().zip(zk.get_all(names.iter().map(paths::topic)).await?) {
        let Some(node) = node else { continue };
        let topic = Topic::decode(&paths::topic(name), &node.data)?;
        let partitions = topic.partitions.into_iter().map(|(index, assignment)| PartitionInfo {
            index,
            leader: None,
            replicas: assignment.replicas,
            isr: Vec::new(),
        });
        let info = TopicInfo { id: topic.id, partitions: partitions.collect() };
        cluster.topics.insert(name.clone(), info);
    }
    let states: Vec<_> = cluster.partitions().map(|(each, _)| paths::state(&each)).collect();
    let nodes = zk.get_all(states.clone()).await?;
    let partitions = cluster.topics.values_mut().flat_map(|topic| &mut topic.partitions);
    for ((info, path), node) in partitions.zip(states).zip(nodes) {
        let Some(node) = node else { continue };
        let state = LeaderAndIsr::decode(&path, &node.data)?;
        info.leader = state.leader.filter(|id| cluster.brokers.contains_key(id));
        info.isr = state.isr;
    }
    Ok(cluster)
}

/// The brokers among `ids`, as placement takes them.
pub fn candidates(
    cluster: &Cluster,
    ids: impl IntoIterator<Item = BrokerId>,
    by_rack: bool,
) -> Result<Vec<BrokerInfo>> {
    let rack = |id| cluster.racks.get(&id).filter(|_| by_rack).cloned();
    let brokers =
        ids.into_iter().map(|id| BrokerInfo { id, endpoints: Vec::new(), rack: rack(id) });
    let mut brokers: Vec<_> = brokers.collect();
    brokers.sort_by_key(|broker| broker.id);
    ensure!(
        brokers.windows(2).all(|pair| pair[0].rack.is_some() == pair[1].rack.is_some()),
        "only some brokers have a rack; set broker.rack on all, or add --disable-rack-aware"
    );
    Ok(brokers)
}

/// With no broker to judge the change, the table of settings does.
pub async fn alter_config(zk: &Zk, entity: &ConfigEntity, changes: &ConfigChanges) -> Result<()> {
    let defaults = BrokerConfig::from_properties(Properties::new())?;
    // As in Kafka, the encoder's settings come with the passwords, and are not stored.
    let of_encoder = |key: &String| key.starts_with("password.encoder.");
    let given = changes.iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?)));
    let encoder = PasswordEncoder::new(&given.collect())?;
    let edit = |(key, value): (&String, &Option<String>)| {
        let edit = match value {
            None => Edit::Delete,
            Some(password) if is_secret(key) => Edit::SetEncrypted(encoder.encode(password)?),
            Some(value) => Edit::Set(value.clone()),
        };
        Ok((key.clone(), edit))
    };
    let edits: Vec<_> =
        changes.iter().filter(|(key, _)| !of_encoder(key)).map(edit).collect::<Result<_>>()?;
    let written = zk.update_config(entity, |entries| {
        let owner = match entity {
            ConfigEntity::Topic(_) => Owner::Topic,
            ConfigEntity::Broker(None) => Owner::Broker(Layer::ClusterWide),
            ConfigEntity::Broker(Some(_)) => Owner::Broker(Layer::PerBroker),
            ConfigEntity::Ip(_) => return edit_quotas(&quota::IP, entries, changes),
            _ => return edit_quotas(&quota::CLIENT, entries, changes),
        };
        *entries = owner.edit(&defaults, entries, &edits)?;
        Ok(())
    });
    written.await?
}

fn edit_quotas(
    keys: &quota::Keys,
    entries: &mut Properties,
    changes: &ConfigChanges,
) -> Result<()> {
    for (key, value) in crate::configs::as_numbers(changes)? {
        match value {
            Some(value) => entries.insert(key.clone(), keys.store(&key, value)?),
            None => entries.remove(&key),
        };
    }
    Ok(())
}

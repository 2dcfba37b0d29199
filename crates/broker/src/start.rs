//! Starting a broker, in two steps: what it needs of this machine, then what it needs of ZooKeeper.

use std::collections::HashMap;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use zooka_config::providers::ALLOWED_CLASSES_PROPERTY;
use zooka_config::{BrokerConfig, ZooKeeperConnect, keys};
use zooka_log::{Meta, OpenError};
use zooka_security::jaas;
use zooka_types::{
    BrokerInfo, Endpoint, HostPort, SecurityProtocol, Timestamp, TopicName, TopicPartition,
};

use crate::acls::{self, Acls};
use crate::broker::blocking;
use crate::limits::Limits;
use crate::logins::{self, Logins};
use crate::membership::{self, LogsFound, Membership, StoredIds};
use crate::migration;
use crate::net::{self, BindError};
use crate::replicas::{self, Partition};
use crate::settings::{self, Settings};
use crate::storage::{self, Storage};
use crate::{Broker, QuorumSource, Server};

/// How long the start waits for the controller to describe the cluster.
const INTRODUCTION_WAIT: Duration = Duration::from_secs(3);

/// How long the start waits for recovered records to be synced and become readable.
const RECOVERY_FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Config(#[from] zooka_config::ConfigError),
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error("cannot use a listener's socket: {0}")]
    Socket(#[from] std::io::Error),
    #[error(transparent)]
    Logs(#[from] OpenError),
    #[error(transparent)]
    ZooKeeper(#[from] zooka_zk::Error),
    #[error(transparent)]
    Membership(#[from] membership::Error),
    #[error("super.users: {0}, with ';' between principals")]
    SuperUsers(zooka_security::Error),
    #[error(transparent)]
    Security(#[from] zooka_security::Error),
    #[error("{0} is in two log directories; move one of them away")]
    Twice(TopicPartition),
    #[error("{0}; nothing was changed, and `zooka migrate check` lists all that is in the way")]
    Obstacle(String),
}

/// A broker that holds its directories and ports, and has changed nothing yet.
pub struct Prepared {
    config: BrokerConfig,
    acls: Option<Arc<Acls>>,
    storage: Storage,
    listeners: Vec<(Endpoint, Vec<TcpListener>)>,
    /// With it, the broker offers DescribeQuorum.
    pub quorum: Option<QuorumSource>,
    pub zookeeper_security: zooka_zk::Security,
}

impl Prepared {
    pub fn new(config: BrokerConfig) -> Result<Prepared, StartError> {
        let config = config.with_allowed_providers(jaas::property(ALLOWED_CLASSES_PROPERTY))?;
        let acls = Acls::new(&config).map_err(StartError::SuperUsers)?;
        let storage = Storage::open(config.log_dirs())?;
        let mut replicas: Vec<_> =
            storage.dirs.iter().flat_map(|dir| dir.logs.replicas()).collect();
        replicas.sort();
        if let Some(pair) = replicas.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(StartError::Twice(pair[0].clone()));
        }
        let mut listeners = Vec::new();
        for endpoint in config.listeners() {
            listeners.push((endpoint.clone(), net::bind(&endpoint.address, "listeners")?));
        }
        Ok(Prepared {
            config,
            acls,
            storage,
            listeners,
            quorum: None,
            zookeeper_security: Default::default(),
        })
    }

    /// The log directories that work.
    pub fn log_dirs(&self) -> impl Iterator<Item = &Path> {
        self.storage.dirs.iter().map(|dir| dir.logs.path())
    }

    pub fn holds_partitions(&self) -> bool {
        self.storage.dirs.iter().any(|dir| !dir.logs.replicas().is_empty())
    }

    /// Joins the cluster, and returns once the broker serves. It needs a multi-threaded runtime.
    pub async fn start(self, zookeeper: &ZooKeeperConnect) -> Result<Server, StartError> {
        let Prepared { config, acls, storage, listeners, quorum, zookeeper_security } = self;
        let mut own_addresses = HashMap::new();
        for (endpoint, sockets) in &listeners {
            own_addresses.insert(endpoint.listener.clone(), reachable(sockets[0].local_addr()?));
        }
        let endpoints = config.advertised_listeners().iter();
        let endpoints: Vec<_> =
            endpoints.map(|at| advertised(at, own_addresses.get(&at.listener))).collect();
        let rack = config.get(keys::BROKER_RACK);

        let zk = membership::connect(&config, zookeeper, zookeeper_security).await?;
        let stored = stored_ids(&storage);
        let settings = Settings::new(config.clone());
        // A store's path or password may be among the dynamic settings alone.
        if let Some(id) = config.broker_id().or(stored.iter().find_map(|ids| ids.broker_id))
            && config.listeners().iter().any(|at| at.protocol != SecurityProtocol::Plaintext)
        {
            settings.load_listener_security(&zk, id).await?;
        }
        let logins = Logins::new(&settings.broker())?;
        migration::admit(&config, &zk, &stored).await?;
        let membership = Membership::open(&config, zk.clone(), &stored).await?;
        let broker = Arc::new(Broker {
            id: membership.broker_id(),
            cluster_id: membership.cluster_id().to_owned(),
            settings,
            logins,
            zk,
            membership,
            acls,
            storage,
            own_addresses,
            quorum,
            cluster: Default::default(),
            controller: Default::default(),
            replicas: Default::default(),
            groups: Default::default(),
            consumer_protocol: Default::default(),
            transactions: Default::default(),
            metrics: Default::default(),
            producer_ids: Default::default(),
            quotas: Default::default(),
            limits: Limits::new(&config),
            fetch_sessions: Default::default(),
            fence: Default::default(),
            doubt: Default::default(),
            introduced: Default::default(),
        });
        let mut server = Server { broker, endpoints, tasks: JoinSet::new() };
        match server.join(listeners, rack).await {
            Ok(()) => Ok(server),
            Err(error) => {
                server.abandon().await;
                Err(error)
            }
        }
    }
}

impl Server {
    async fn join(
        &mut self,
        listeners: Vec<(Endpoint, Vec<TcpListener>)>,
        rack: Option<String>,
    ) -> Result<(), StartError> {
        let broker = self.broker.clone();
        let changes = broker.zk.config_changes().await?;
        let known = broker.config().given();
        broker.settings.reload_broker(&broker.zk, broker.id).await?;
        if broker.config().given() != known {
            logins::reload(&broker).await;
        }
        broker.replicas.throttles.configure(&broker.config());
        broker.limits.connections.configure(&broker.config()).await;
        settings::reload_quotas(&broker, None).await?;
        if let Some(acls) = broker.acls.clone() {
            let keep_up = acls::follow(acls, broker.zk.clone()).await?;
            self.run(keep_up);
        }
        logins::start(&broker).await?;
        if let Some(tokens) = broker.logins.tokens.clone() {
            let keep_up = logins::tokens::follow(tokens, broker.clone()).await?;
            self.run(keep_up);
        }
        let found = load_logs(&broker).await?;

        for (endpoint, sockets) in listeners {
            for socket in sockets {
                let socket = tokio::net::TcpListener::from_std(socket)?;
                self.run(net::accept(broker.clone(), socket, endpoint.clone()));
            }
        }
        self.run(crate::controller::run(broker.clone()));
        self.run(settings::follow_changes(broker.clone(), changes));
        self.run(settings::await_corrections(broker.clone()));
        self.run(crate::coordinator::watch_brokers(broker.clone()));
        self.run(replicas::send_proposals(broker.clone()));
        self.run(replicas::drop_laggards(broker.clone()));
        self.run(storage::checkpoints(broker.clone()));
        self.run(storage::retention(broker.clone()));
        self.run(storage::compaction(broker.clone()));
        self.run(storage::moves(broker.clone()));
        self.run(storage::timed_syncs(broker.clone()));
        self.tasks.spawn(storage::failures(broker.clone()));

        let info = BrokerInfo { id: broker.id, endpoints: self.endpoints.clone(), rack };
        broker.membership.register(info, found).await?;

        // A controller first names the brokers, and only then the topics.
        let has_logs = broker.replicas.all().next().is_some();
        let introduction = broker.cluster.wait_for(INTRODUCTION_WAIT, |view| {
            let knows_topics = !has_logs || !view.topics.is_empty();
            (view.brokers.contains_key(&broker.id) && knows_topics).then_some(())
        });
        introduction.await;
        let _ = broker.introduced.set(());
        // After a kill, a sole replica's high watermark waits for the sync of its recovered tail.
        let flushed = async {
            for partition in broker.replicas.all() {
                partition.durable().await;
            }
        };
        let _ = tokio::time::timeout(RECOVERY_FLUSH_TIMEOUT, flushed).await;
        Ok(())
    }

    /// Runs a task that is meant never to end.
    fn run(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(async {
            task.await;
            "a task of the broker ended; this is a bug in zooka".to_owned()
        });
    }
}

async fn load_logs(broker: &Arc<Broker>) -> Result<LogsFound, StartError> {
    let replicas = broker.storage.dirs.iter().flat_map(|dir| dir.logs.replicas());
    let names: Vec<TopicName> = replicas.map(|partition| partition.topic).collect();
    let topics = broker.settings.read_topics(&broker.zk, names).await?;
    let broker = broker.clone();
    blocking(move || {
        let meta = Meta { broker_id: Some(broker.id), cluster_id: Some(broker.cluster_id.clone()) };
        let mut found =
            LogsFound { clean_stop: true, has_lost_records: false, page_cache_lost: false };
        for dir in &broker.storage.dirs {
            found.clean_stop &= dir.logs.was_clean();
            let (config, threads) = (broker.config(), keys::NUM_RECOVERY_THREADS_PER_DATA_DIR);
            if config.is_set(threads) {
                dir.logs.set_recovery_threads(config.get(threads).unsigned_abs() as usize);
            }
            let load = || {
                if dir.logs.meta().as_ref() != Some(&meta) {
                    dir.logs.write_meta(&meta)?;
                }
                let config = |name: &TopicName| topics[name].log.clone();
                let page_cache_id = storage::get_page_cache_id(dir.logs.path());
                dir.logs.load(page_cache_id.as_deref(), &config, Timestamp::now())
            };
            let loaded = match load() {
                Err(OpenError::Storage(error))
                    if !error.is_full() && broker.storage.live_dirs().count() > 1 =>
                {
                    dir.report(&error);
                    continue;
                }
                loaded => loaded?,
            };
            found.has_lost_records |= loaded.has_lost_records;
            found.page_cache_lost |= loaded.page_cache_lost;
            dir.delete_later(loaded.leftovers);
            for (log, high_watermark) in loaded.logs {
                let settings = topics[&log.partition().topic].clone();
                let partition = Partition::new(&broker, dir.clone(), log, high_watermark, settings);
                broker.replicas.insert(partition);
            }
        }
        Ok(found)
    })
    .await
}

fn stored_ids(storage: &Storage) -> Vec<StoredIds> {
    let ids = storage.dirs.iter().map(|dir| {
        let meta = dir.logs.meta();
        StoredIds {
            dir: dir.logs.path().to_owned(),
            broker_id: meta.as_ref().and_then(|meta| meta.broker_id),
            cluster_id: meta.and_then(|meta| meta.cluster_id),
        }
    });
    ids.collect()
}

/// How this machine reaches a socket of its own.
pub fn reachable(mut bound: SocketAddr) -> HostPort {
    match bound {
        _ if !bound.ip().is_unspecified() => {}
        SocketAddr::V4(_) => bound.set_ip(Ipv4Addr::LOCALHOST.into()),
        SocketAddr::V6(_) => bound.set_ip(Ipv6Addr::LOCALHOST.into()),
    }
    bound.into()
}

/// Fills in what the settings leave open: the machine's name, and a port that the system chose.
fn advertised(endpoint: &Endpoint, bound: Option<&HostPort>) -> Endpoint {
    let mut endpoint = endpoint.clone();
    if endpoint.address.host.is_empty() {
        endpoint.address.host = net::get_canonical_host_name();
    }
    if let Some(bound) = bound.filter(|_| endpoint.address.port == 0) {
        endpoint.address.port = bound.port;
    }
    endpoint
}

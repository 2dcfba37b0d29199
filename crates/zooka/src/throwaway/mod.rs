//! The cluster that a test starts.

mod servers;

use std::fmt::{self, Display};
use std::path::Path;

use tempfile::TempDir;
use zooka_config::{BrokerConfig, Properties};
use zooka_types::HostPort;

use servers::Running;

/// Why a cluster or one of its brokers could not start or stop: the cause and the remedy.
#[derive(Debug)]
pub struct Error(String);

impl Error {
    fn from(cause: impl Display) -> Error {
        Error(cause.to_string())
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

/// Describes a [`Cluster`] before it starts.
#[derive(Clone)]
#[must_use]
pub struct Builder {
    brokers: u16,
    settings: Properties,
}

impl Builder {
    /// How many brokers to run. The default is one.
    pub fn brokers(self, brokers: u16) -> Builder {
        Builder { brokers, ..self }
    }

    /// Sets one of Kafka's settings on every broker.
    pub fn set(mut self, key: &str, value: impl Display) -> Builder {
        self.settings.insert(key.to_owned(), value.to_string());
        self
    }

    /// Returns once every broker takes requests.
    pub fn start(self) -> Result<Cluster, Error> {
        if self.brokers == 0 {
            return Err(Error::from("a cluster needs a broker; ask for one or more"));
        }
        if let Some(key) = CHOSEN.iter().find(|key| self.settings.contains_key(**key)) {
            return Err(Error(format!("the cluster chooses {key} for each broker; leave it out")));
        }
        let dir = tempfile::Builder::new().prefix("zooka-").tempdir().map_err(Error::from)?;
        let (keeper, zookeeper) = servers::keeper(dir.path().join("keeper"))?;
        let mut settings = zooka_config::local_replication(self.brokers);
        // The data does not outlive the test, so a sync would only cost time.
        settings.insert("log.flush.before.ack".to_owned(), "never".to_owned());
        settings.extend(self.settings);
        let unstarted = |_| Broker { port: 0, running: None };
        let brokers = (0..self.brokers).map(unstarted).collect();
        let mut cluster = Cluster { brokers, _keeper: keeper, zookeeper, settings, dir };
        (1..=self.brokers).try_for_each(|id| cluster.start_broker(id.into()))?;
        Ok(cluster)
    }
}

/// The settings that differ from broker to broker, or that would lead out of the cluster.
const CHOSEN: [&str; 8] = [
    "broker.id",
    "node.id",
    "process.roles",
    "listeners",
    "advertised.listeners",
    "log.dirs",
    "log.dir",
    "zookeeper.connect",
];

/// Brokers with the ids 1, 2 and so on, and their ZooKeeper.
///
/// With three or more brokers, topics get three replicas and `min.insync.replicas=2`.
pub struct Cluster {
    // Dropped in this order.
    brokers: Vec<Broker>,
    _keeper: Running,
    zookeeper: HostPort,
    settings: Properties,
    dir: TempDir,
}

struct Broker {
    port: u16,
    running: Option<Running>,
}

impl Broker {
    fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }
}

impl Cluster {
    /// Starts this many brokers with the default settings.
    pub fn start(brokers: u16) -> Result<Cluster, Error> {
        Cluster::builder().brokers(brokers).start()
    }

    /// For a cluster with settings of your own.
    pub fn builder() -> Builder {
        Builder { brokers: 1, settings: Properties::new() }
    }

    /// Every broker's `host:port`, running or not, joined by commas.
    pub fn bootstrap_servers(&self) -> String {
        self.brokers.iter().map(Broker::address).collect::<Vec<_>>().join(",")
    }

    /// One broker's `host:port`, which it keeps when it is started again.
    pub fn address(&self, id: i32) -> Result<String, Error> {
        Ok(self.brokers[self.position(id)?].address())
    }

    /// The `host:port` for ZooKeeper clients.
    pub fn zookeeper(&self) -> String {
        self.zookeeper.to_string()
    }

    /// Holds the log directories `broker-1`, `broker-2` and so on.
    pub fn data_dir(&self) -> &Path {
        self.dir.path()
    }

    /// Hands the broker's partitions to the others and stops it. Its data stays.
    ///
    /// If the broker had stopped by itself, the error says why.
    pub fn stop_broker(&mut self, id: i32) -> Result<(), Error> {
        let position = self.position(id)?;
        self.brokers[position].running.take().map_or(Ok(()), Running::stop)
    }

    /// Starts a stopped broker again, on its port and with its data. A running one is left alone.
    pub fn start_broker(&mut self, id: i32) -> Result<(), Error> {
        let position = self.position(id)?;
        let broker = &mut self.brokers[position];
        if broker.running.is_some() {
            return Ok(());
        }
        let logs = self.dir.path().join(format!("broker-{id}"));
        let mut settings = self.settings.clone();
        settings.extend([
            ("broker.id".to_owned(), id.to_string()),
            ("listeners".to_owned(), format!("PLAINTEXT://{}", broker.address())),
            ("log.dirs".to_owned(), logs.display().to_string()),
            ("zookeeper.connect".to_owned(), self.zookeeper.to_string()),
        ]);
        let config = BrokerConfig::standalone(settings).map_err(Error::from)?;
        config.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        let (running, address) = servers::broker(config)?;
        *broker = Broker { port: address.port, running: Some(running) };
        Ok(())
    }

    fn position(&self, id: i32) -> Result<usize, Error> {
        let count = self.brokers.len();
        match usize::try_from(id) {
            Ok(id) if (1..=count).contains(&id) => Ok(id - 1),
            _ => Err(Error(format!("there is no broker {id}; the ids run from 1 to {count}"))),
        }
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster")
            .field("brokers", &self.bootstrap_servers())
            .finish_non_exhaustive()
    }
}

//! `zooka console`, and the console beside a broker, a keeper or a local cluster.

mod entry;

use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use zooka_broker::{BindError, Server};
use zooka_config::{BrokerConfig, ZooKeeperConnect, keys};
use zooka_console::{Cluster, Entry, Rules, Subject};
use zooka_keeper::Keeper;
use zooka_metrics::Monitored;
use zooka_tools::{Bootstrap, ZooKeeperTls};
use zooka_types::{HostPort, SecurityProtocol};
use zooka_zk::Security;

use crate::process::{self, StopSignals};

const DEFAULT_LISTENER: &str = "127.0.0.1:9180";

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    bootstrap: Bootstrap,
    /// A properties file for the client. With SASL and no sasl.jaas.config, each visitor logs in
    #[arg(long, value_name = "FILE")]
    command_config: Option<PathBuf>,
    /// The cluster's ZooKeeper, as host:port,host:port/chroot. Without it there is no tree
    /// [default: localhost:2181, unless --bootstrap-server is given]
    #[arg(long, value_name = "ADDRESSES")]
    zookeeper: Option<ZooKeeperConnect>,
    #[command(flatten)]
    tls: ZooKeeperTls,
    /// Where to serve it
    #[arg(long, default_value = DEFAULT_LISTENER, value_name = "HOST:PORT")]
    listener: HostPort,
    /// Refuse changes [default: true, unless the listener is on loopback]
    #[arg(long, value_name = "true|false", num_args = 0..=1, default_missing_value = "true")]
    read_only: Option<bool>,
    /// More host names by which it may be called; * allows any
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    allowed_hosts: Vec<String>,
}

/// A console that is listening.
pub struct Console {
    running: zooka_console::Console,
    address: HostPort,
    is_local: bool,
}

impl Arguments {
    pub fn run(self) -> anyhow::Result<()> {
        crate::logging::start()?;
        let zookeeper = match self.zookeeper {
            None if !self.bootstrap.is_given() => Some("localhost:2181".parse()?),
            named => named,
        };
        process::runtime(Some(1))?.block_on(async {
            let mut signals = StopSignals::listen()?;
            let sockets = zooka_broker::bind(&self.listener, "--listener")?;
            let hosts = self.allowed_hosts.iter().map(|name| name.trim().to_owned()).collect();
            let console = Console::on(sockets, &self.listener, self.read_only, hosts)?;
            let file = self.command_config.as_deref();
            let entry = entry::of_command(&self.bootstrap, file, console.is_local)?;
            console.show_remote(entry, zookeeper, self.tls.security()?);
            process::say(&format!("zooka's console is ready.\n\n  Console    {}\n", console.url()));
            signals.received().await;
            Ok(())
        })
    }
}

impl Console {
    /// As the broker's settings ask. It answers `/healthz` while the broker starts.
    pub fn of_broker(config: &BrokerConfig) -> anyhow::Result<Option<Console>> {
        let listener = config.get(keys::CONSOLE_LISTENER);
        if listener.trim().is_empty() {
            return Ok(None);
        }
        let address =
            listener.parse().map_err(|error| anyhow::anyhow!("console.listener: {error}"))?;
        let bound = zooka_broker::bind(&address, "console.listener");
        let Some(sockets) = unless_taken(bound, config.is_set(keys::CONSOLE_LISTENER))? else {
            return Ok(None);
        };
        let mut hosts = config.get(keys::CONSOLE_ALLOWED_HOSTS);
        hosts.extend(config.advertised_listeners().iter().map(|at| at.address.host.clone()));
        Console::on(sockets, &address, config.get(keys::CONSOLE_READ_ONLY), hosts).map(Some)
    }

    /// For `zooka cluster`, on loopback.
    pub fn of_local_cluster(port: Option<u16>) -> anyhow::Result<Option<Console>> {
        let mut address: HostPort = DEFAULT_LISTENER.parse()?;
        address.port = port.unwrap_or(address.port);
        let sockets = unless_taken(zooka_broker::bind(&address, "--console-port"), port.is_some())?;
        sockets.map(|sockets| Console::on(sockets, &address, None, Vec::new())).transpose()
    }

    /// For `zooka keeper`, whose figures name nothing, so that any host name may ask for them.
    pub fn of_keeper(address: &HostPort) -> anyhow::Result<Option<Console>> {
        // A cluster's metadata matters more than its figures.
        let sockets = unless_taken(zooka_broker::bind(address, "metricsProvider.httpPort"), false)?;
        sockets.map(|sockets| Console::on(sockets, address, None, vec!["*".to_owned()])).transpose()
    }

    fn on(
        sockets: Vec<TcpListener>,
        asked: &HostPort,
        read_only: Option<bool>,
        mut hosts: Vec<String>,
    ) -> anyhow::Result<Console> {
        let bound = sockets.iter().map(TcpListener::local_addr).collect::<Result<Vec<_>, _>>()?;
        let is_local = bound.iter().all(|address| address.ip().is_loopback());
        let address = zooka_broker::reachable(*bound.first().context("the console has no socket")?);
        let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
        hosts.extend([asked.host.clone(), machine]);
        let rules = Rules { hosts, read_only: read_only.unwrap_or(!is_local) };
        Ok(Console { running: zooka_console::Console::start(sockets, rules)?, address, is_local })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn show_broker(&self, config: &BrokerConfig, server: &Server, keeper: Option<&Keeper>) {
        let has_acls = !config.get(keys::AUTHORIZER_CLASS_NAME).is_empty();
        let mut endpoints = server.endpoints().iter();
        let cluster = Cluster {
            entry: entry::of_broker(config, server, has_acls && !self.is_local),
            zookeeper: Some(impatient(server.zookeeper_options())),
            own_broker: Some(server.id()),
            may_restrict: has_acls
                || endpoints.any(|it| it.protocol != SecurityProtocol::Plaintext),
        };
        let mut servers: Vec<Arc<dyn Monitored>> = vec![Arc::new(server.monitor())];
        servers.extend(keeper.map(monitored));
        self.running.show(Subject { cluster: Some(cluster), servers });
    }

    /// Only `/metrics` and the probes.
    pub fn show_keeper(&self, keeper: Option<&Keeper>) {
        let servers = keeper.map(monitored).into_iter().collect();
        self.running.show(Subject { cluster: None, servers });
    }

    pub fn show_local_cluster(&self, brokers: Vec<HostPort>, keepers: Vec<HostPort>) {
        let zookeeper = ZooKeeperConnect { hosts: keepers, chroot: None };
        self.show_remote(entry::plain(brokers), Some(zookeeper), Security::default());
    }

    fn show_remote(&self, entry: Entry, zookeeper: Option<ZooKeeperConnect>, security: Security) {
        let zookeeper = zookeeper
            .map(|zookeeper| impatient(zooka_inspect::zookeeper_options(&zookeeper, security)));
        let cluster = Cluster { entry, zookeeper, own_broker: None, may_restrict: true };
        self.running.show(Subject { cluster: Some(cluster), servers: Vec::new() });
    }

    pub fn note_stopping(&self) {
        self.running.note_stopping();
    }
}

/// Several brokers on one machine all try the default port, and must all start.
fn unless_taken(
    bound: Result<Vec<TcpListener>, BindError>,
    was_chosen: bool,
) -> Result<Option<Vec<TcpListener>>, BindError> {
    match bound {
        Err(error) if !was_chosen => {
            tracing::warn!("going on without the console and /metrics: {error}");
            Ok(None)
        }
        bound => bound.map(Some),
    }
}

fn monitored(keeper: &Keeper) -> Arc<dyn Monitored> {
    Arc::new(keeper.monitor())
}

fn impatient(mut zookeeper: zooka_zk::Options) -> zooka_zk::Options {
    zookeeper.session_timeout = Duration::from_secs(30);
    zookeeper.connect_timeout = Duration::from_secs(3);
    zookeeper
}

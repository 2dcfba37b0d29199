//! A broker's settings: its file, and the two dynamic layers above it.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use zooka_types::{BrokerId, Endpoint, HostPort, ListenerName};

use crate::dynamic::{DynamicLayer, Layer};
use crate::listeners::Listeners;
use crate::properties::{self, Properties, items};
use crate::providers::{self, Substitutions};
use crate::quorum::{self, Quorum, Roles};
use crate::setting::Support;
use crate::sources::Given;
use crate::table::{self, Key, keys};
use crate::value::{FromValue, Value};
use crate::{ConfigError, Environment, ProtocolVersion, ZooKeeperConnect, refuse};

/// What a broker with no settings file has in place of Kafka's defaults.
pub const STANDALONE: [(&str, &str); 7] = [
    ("listeners", "PLAINTEXT://localhost:9092"),
    ("group.initial.rebalance.delay.ms", "0"),
    ("offsets.topic.num.partitions", "4"),
    ("offsets.topic.replication.factor", "1"),
    ("transaction.state.log.num.partitions", "4"),
    ("transaction.state.log.replication.factor", "1"),
    ("transaction.state.log.min.isr", "1"),
];

/// The replication that suits a cluster of this many brokers on one machine.
pub fn local_replication(brokers: u16) -> Properties {
    let replicas = brokers.min(3);
    let min_isr = replicas.div_ceil(2);
    let settings = [
        ("default.replication.factor", replicas),
        ("min.insync.replicas", min_isr),
        ("offsets.topic.replication.factor", replicas),
        ("transaction.state.log.replication.factor", replicas),
        ("transaction.state.log.min.isr", min_isr),
    ];
    settings.into_iter().map(|(key, value)| (key.to_owned(), value.to_string())).collect()
}

#[derive(Clone, Default)]
pub(crate) struct Layers {
    pub per_broker: DynamicLayer,
    pub cluster_wide: DynamicLayer,
    pub file: Properties,
    pub file_substitutions: Substitutions,
    /// `None` allows every class.
    pub allowed_provider_classes: Option<String>,
}

impl Layers {
    pub fn text(&self, name: &str) -> Option<&String> {
        self.list_entries().into_iter().rev().find_map(|entries| entries.get(name))
    }

    /// Of each layer, the weakest first.
    pub fn list_entries(&self) -> [&Properties; 3] {
        [&self.file, &self.cluster_wide.entries, &self.per_broker.entries]
    }

    pub fn get_layer_mut(&mut self, layer: Layer) -> &mut DynamicLayer {
        match layer {
            Layer::PerBroker => &mut self.per_broker,
            Layer::ClusterWide => &mut self.cluster_wide,
        }
    }

    pub fn redact(&self, message: String) -> String {
        [&self.file_substitutions, &self.cluster_wide.substitutions, &self.per_broker.substitutions]
            .iter()
            .fold(message, |message, substitutions| substitutions.redact(&message))
    }
}

/// One value for each row of the broker's table.
#[derive(Clone)]
pub struct Values(pub Vec<Value>);

impl Values {
    pub fn get<T: FromValue>(&self, key: Key<T>) -> T {
        key.read(&self.0)
    }
}

#[derive(Clone)]
pub struct BrokerConfig {
    pub(crate) layers: Layers,
    pub(crate) values: Values,
    listeners: Listeners,
    log_dirs: Vec<PathBuf>,
    zookeeper: Option<ZooKeeperConnect>,
    quorum: Option<Quorum>,
    keeper_listener: HostPort,
    broker_id: Option<BrokerId>,
    protocol_version: Option<ProtocolVersion>,
    pub(crate) warnings: Vec<String>,
}

impl BrokerConfig {
    /// Each override is `key=value`.
    pub fn load(file: Option<&Path>, overrides: &[String]) -> Result<BrokerConfig, ConfigError> {
        Given::read(file, overrides, &Environment::of_process())?.build()
    }

    /// The defaults of a broker with no settings file, under `overrides`.
    pub fn standalone<K: Into<String>, V: Into<String>>(
        overrides: impl IntoIterator<Item = (K, V)>,
    ) -> Result<BrokerConfig, ConfigError> {
        let given = overrides.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        BrokerConfig::over(&STANDALONE, given)
    }

    /// Kafka's defaults, under `given`.
    pub fn from_properties(given: Properties) -> Result<BrokerConfig, ConfigError> {
        BrokerConfig::over(&[], given)
    }

    pub(crate) fn over(
        base: &[(&str, &str)],
        mut file: Properties,
    ) -> Result<BrokerConfig, ConfigError> {
        let mut warnings: Vec<_> = file.keys().filter_map(|name| warning(name)).collect();
        for &(key, value) in base {
            file.entry(key.to_owned()).or_insert_with(|| value.to_owned());
        }
        let file_substitutions = providers::resolve_all(&mut file)?;
        let config = BrokerConfig::build(Layers { file, file_substitutions, ..Layers::default() })?;
        warnings.extend(config.keys_of_another_mode());
        Ok(BrokerConfig { warnings, ..config })
    }

    pub(crate) fn build(layers: Layers) -> Result<BrokerConfig, ConfigError> {
        BrokerConfig::parse_layers(&layers).map_err(|error| ConfigError(layers.redact(error.0)))
    }

    fn parse_layers(layers: &Layers) -> Result<BrokerConfig, ConfigError> {
        let values = table::broker_settings().map(|setting| match layers.text(setting.name) {
            Some(text) => setting.parse(text).map_err(|error| {
                let unresolved = layers.file_substitutions.unresolved.get(setting.name);
                unresolved.map_or(error, |text| setting.to_resolved_value_error(text))
            }),
            None => Ok(setting.default_value()),
        });
        let mut values = Values(values.collect::<Result<_, _>>()?);
        check_times(&values)?;
        check_connection_limits(&values)?;
        layers.apply_fail_safe_values(&mut values);
        let named = |key: &str, error: &dyn fmt::Display| ConfigError(format!("{key}: {error}"));
        let zookeeper = values.get(keys::ZOOKEEPER_CONNECT).map(|text| text.parse()).transpose();
        let keeper_listener = values.get(keys::KEEPER_LISTENER).parse();
        let roles = Roles::new(&values)?;
        let has_map = layers.text(keys::LISTENER_SECURITY_PROTOCOL_MAP.name()).is_some();
        let listeners = Listeners::new(&values, roles.as_ref(), has_map)?;
        let broker_id = broker_id(&values, roles.is_some())?;
        let quorum = roles.map(|roles| Quorum::new(&values, &roles, &listeners, broker_id));
        let quorum = quorum.transpose()?;
        let voters = quorum.as_ref().map(|quorum| quorum.addresses.clone());
        let voters = voters.map(|hosts| ZooKeeperConnect { hosts, chroot: None });
        Ok(BrokerConfig {
            listeners,
            quorum,
            log_dirs: log_dirs(layers, &values)?,
            zookeeper: zookeeper.map_err(|error| named("zookeeper.connect", &error))?.or(voters),
            keeper_listener: keeper_listener.map_err(|error| named("keeper.listener", &error))?,
            broker_id,
            protocol_version: protocol_version(layers)?,
            warnings: Vec::new(),
            layers: layers.clone(),
            values,
        })
    }

    fn keys_of_another_mode(&self) -> impl Iterator<Item = String> {
        let (names, reason): (&[&str], _) = match &self.quorum {
            None => (&quorum::ONLY_WITH_ROLES, "without process.roles"),
            Some(quorum) if quorum.listener.is_some() => (&[], ""),
            Some(_) => (&quorum::ONLY_ON_CONTROLLERS, "on a node that is no controller"),
        };
        let given = names.iter().filter(|name| self.layers.text(name).is_some());
        given.map(move |name| format!("{name:?} is ignored: it has no effect {reason}"))
    }

    pub fn get<T: FromValue>(&self, key: Key<T>) -> T {
        self.values.get(key)
    }

    /// Whether the key was given a value, rather than left at its default.
    pub fn is_set<T>(&self, key: Key<T>) -> bool {
        self.layers.text(key.name()).is_some()
    }

    /// Every key that has been given a value.
    pub fn given(&self) -> Properties {
        let layers = self.layers.list_entries();
        layers.into_iter().flatten().map(|(name, text)| (name.clone(), text.clone())).collect()
    }

    /// The same, where the keys of one listener, and then those of one of its SASL mechanisms,
    /// also stand in for the keys without their prefix. A prefix counts in any letter case.
    pub fn of_listener(&self, listener: &ListenerName, mechanism: Option<&str>) -> Properties {
        let given = self.given();
        let mut settings = given.clone();
        let own = format!("listener.name.{listener}.").to_ascii_lowercase();
        let narrower = mechanism.map(|name| format!("{own}{name}.").to_ascii_lowercase());
        for prefix in std::iter::once(own).chain(narrower) {
            for (name, text) in &given {
                let name = name.to_ascii_lowercase();
                if let Some(key) = name.strip_prefix(&prefix) {
                    settings.extend([(key.to_owned(), text.clone()), (name.clone(), text.clone())]);
                }
            }
        }
        settings
    }

    /// About the entries that made this value: the file's, or the dynamic layer's.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// An empty host means every interface.
    pub fn listeners(&self) -> &[Endpoint] {
        &self.listeners.bound
    }

    /// An empty host stands for this machine's name, and port 0 for the port that was bound.
    pub fn advertised_listeners(&self) -> &[Endpoint] {
        &self.listeners.advertised
    }

    pub fn inter_broker_listener(&self) -> &ListenerName {
        &self.listeners.inter_broker
    }

    pub fn control_plane_listener(&self) -> Option<&ListenerName> {
        self.listeners.control_plane.as_ref()
    }

    /// Absolute, distinct and never empty.
    pub fn log_dirs(&self) -> &[PathBuf] {
        &self.log_dirs
    }

    /// The ensemble, or the quorum's voters. `None` asks for a lone keeper inside the process.
    pub fn zookeeper(&self) -> Option<&ZooKeeperConnect> {
        self.zookeeper.as_ref()
    }

    pub fn quorum(&self) -> Option<&Quorum> {
        self.quorum.as_ref()
    }

    /// How long a silent broker stays registered.
    pub fn session_timeout(&self) -> Duration {
        match self.quorum.is_some() && !self.is_set(keys::ZOOKEEPER_SESSION_TIMEOUT_MS) {
            true => self.get(keys::BROKER_SESSION_TIMEOUT_MS),
            false => self.get(keys::ZOOKEEPER_SESSION_TIMEOUT_MS),
        }
    }

    /// How long the start waits for ZooKeeper or the quorum.
    pub fn connect_timeout(&self) -> Duration {
        self.get(keys::ZOOKEEPER_CONNECTION_TIMEOUT_MS).unwrap_or_else(|| match self.quorum {
            Some(_) => self.get(keys::INITIAL_BROKER_REGISTRATION_TIMEOUT_MS),
            None => self.session_timeout(),
        })
    }

    pub fn keeper_listener(&self) -> &HostPort {
        &self.keeper_listener
    }

    pub fn broker_id(&self) -> Option<BrokerId> {
        self.broker_id
    }

    /// `None` unless it was set.
    pub fn protocol_version(&self) -> Option<ProtocolVersion> {
        self.protocol_version
    }

    pub fn rack_aware_fetch(&self) -> bool {
        !matches!(self.values.0[keys::REPLICA_SELECTOR_CLASS.index], Value::Unset)
    }
}

/// Leaves out the values, some of which are secrets.
impl fmt::Debug for BrokerConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BrokerConfig").field("listeners", &self.listeners).finish_non_exhaustive()
    }
}

pub(crate) fn warning(name: &str) -> Option<String> {
    if providers::is_declaration(name) {
        return None;
    }
    let Some(setting) = table::broker_setting(name) else {
        let as_broker_key = table::topic_setting(name).and_then(|topic| topic.broker_keys.first());
        let known = table::broker_settings().map(|setting| setting.name);
        return Some(match as_broker_key.copied().or_else(|| properties::nearest(name, known)) {
            Some(nearest) => format!("{name:?} is not a broker setting; did you mean {nearest}?"),
            None => format!("{name:?} is not a broker setting, and is ignored"),
        });
    };
    if setting.name == keys::SASL_JAAS_CONFIG.name() && name.split('.').count() < 7 {
        return Some(format!(
            "{name:?} is ignored, as in Kafka; write listener.name.LISTENER.MECHANISM.{}",
            setting.name
        ));
    }
    let is_misplaced = setting.name != name && !table::is_per_listener(setting);
    (is_misplaced || table::support(setting) == Support::Ignored)
        .then(|| format!("{name:?} is ignored: it has no effect in zooka"))
}

fn log_dirs(layers: &Layers, values: &Values) -> Result<Vec<PathBuf>, ConfigError> {
    // An empty value, as an unset shell variable gives, must not start a new cluster elsewhere.
    let given = layers.text(keys::LOG_DIRS.name()).cloned();
    let list = given.unwrap_or_else(|| values.get(keys::LOG_DIR));
    let mut dirs = Vec::new();
    for item in items(&list) {
        match std::path::absolute(item) {
            Ok(dir) if dirs.contains(&dir) => refuse!("log.dirs has {dir:?} twice; remove one"),
            Ok(dir) => dirs.push(dir),
            Err(error) => refuse!("log.dirs has {item:?}: {error}; give an absolute path"),
        }
    }
    if dirs.is_empty() {
        refuse!("log.dirs is empty; name the directory that is to hold the data");
    }
    Ok(dirs)
}

fn broker_id(values: &Values, has_roles: bool) -> Result<Option<BrokerId>, ConfigError> {
    let broker = BrokerId::from_wire(values.get(keys::BROKER_ID));
    let node = BrokerId::from_wire(values.get(keys::NODE_ID));
    if broker.zip(node).is_some_and(|(broker, node)| broker != node) {
        refuse!("broker.id and node.id differ; they name the same thing, so keep one");
    }
    if has_roles {
        return Ok(broker.or(node));
    }
    let reserved = values.get(keys::RESERVED_BROKER_MAX_ID);
    match (broker.or(node), values.get(keys::BROKER_ID_GENERATION_ENABLE)) {
        (None, false) => refuse!("broker.id.generation.enable is false; set broker.id"),
        (Some(id), true) if id.0 > reserved => refuse!(
            "broker.id={id} could clash with a generated id; raise reserved.broker.max.id from \
             {reserved}, or set broker.id.generation.enable=false"
        ),
        (id, _) => Ok(id),
    }
}

fn protocol_version(layers: &Layers) -> Result<Option<ProtocolVersion>, ConfigError> {
    let text = layers.text(keys::INTER_BROKER_PROTOCOL_VERSION.name());
    match text.and_then(|text| ProtocolVersion::parse(text.trim())) {
        Some(version) if version < ProtocolVersion::OLDEST => refuse!(
            "inter.broker.protocol.version={version} is older than zooka speaks; raise it to 2.8 \
             or later on every broker first"
        ),
        version => Ok(version),
    }
}

fn check_connection_limits(values: &Values) -> Result<(), ConfigError> {
    if values.get(keys::MAX_CONNECTIONS_PER_IP) == 0
        && values.get(keys::MAX_CONNECTIONS_PER_IP_OVERRIDES).is_empty()
    {
        refuse!(
            "max.connections.per.ip=0 would reject every connection; list the allowed addresses \
             in max.connections.per.ip.overrides"
        );
    }
    Ok(())
}

fn check_times(values: &Values) -> Result<(), ConfigError> {
    let ordered = [
        (keys::REPLICA_FETCH_WAIT_MAX_MS, keys::REPLICA_SOCKET_TIMEOUT_MS),
        (keys::REPLICA_FETCH_WAIT_MAX_MS, keys::REPLICA_LAG_TIME_MAX_MS),
        (keys::GROUP_MIN_SESSION_TIMEOUT_MS, keys::GROUP_MAX_SESSION_TIMEOUT_MS),
    ];
    for (shorter, longer) in ordered {
        if values.get(shorter) > values.get(longer) {
            let (shorter, longer) = (shorter.name(), longer.name());
            refuse!("{shorter} is above {longer}; lower the first or raise the second");
        }
    }
    if crate::topic::inherited(values, table::topic::keys::RETENTION_MS.setting())
        == Value::Number(0)
    {
        refuse!(
            "a log retention of 0 would delete every record; set 1 or more, or -1 for no limit"
        );
    }
    Ok(())
}

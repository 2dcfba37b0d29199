//! ZooKeeper's `zoo.cfg`, and the switches that it takes as Java properties.

mod ensemble;
mod keys;
mod security;

use std::path::{Path, PathBuf};
use std::time::Duration;

use zooka_config::properties::{self, Properties};
use zooka_security::jvm::JvmOptions;
use zooka_types::HostPort;

use crate::{KeeperConfig, Listen};
use keys::Keys;

/// A `zoo.cfg` that a keeper cannot start from.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ZooCfgError(String);

impl KeeperConfig {
    /// Also gives the warnings to show.
    pub fn from_zoo_cfg(
        path: &Path,
        jvm_options: &JvmOptions,
    ) -> Result<(KeeperConfig, Vec<String>), ZooCfgError> {
        read(path, jvm_options, |mut keys| Ok((config(&mut keys)?, keys.finish()?)))
    }

    /// As `from_zoo_cfg`, for the keys that environment variables have set.
    pub fn from_variables(
        settings: Properties,
        jvm_options: &JvmOptions,
    ) -> Result<(KeeperConfig, Vec<String>), ZooCfgError> {
        let mut keys = Keys::new(switches(jvm_options).into_iter().chain(settings).collect());
        let found = config(&mut keys).and_then(|config| Ok((config, keys.finish()?)));
        found.map_err(|problem| {
            ZooCfgError(format!("the ZOO_* and ZOOKEEPER_* variables: {problem}"))
        })
    }

    /// Only `dataDir` and `dataLogDir`, for work on the files of a server that does not run here.
    pub fn dirs_from_zoo_cfg(
        path: &Path,
        jvm_options: &JvmOptions,
    ) -> Result<KeeperConfig, ZooCfgError> {
        read(path, jvm_options, |mut keys| dirs(&mut keys))
    }
}

fn read<T>(
    path: &Path,
    jvm_options: &JvmOptions,
    take: impl FnOnce(Keys) -> Result<T, String>,
) -> Result<T, ZooCfgError> {
    let mut given = switches(jvm_options);
    given.extend(properties::read(path).map_err(|error| ZooCfgError(error.to_string()))?);
    take(Keys::new(given)).map_err(|problem| ZooCfgError(format!("{path:?}: {problem}")))
}

/// `-Dzookeeper.X=v` is the same as the line `X=v`. Flags for the JVM itself are skipped.
fn switches(jvm_options: &JvmOptions) -> Properties {
    const UNPREFIXED: [&str; 4] = [
        "jute.maxbuffer",
        "readonlymode.enabled",
        "znode.container.checkIntervalMs",
        "java.security.auth.login.config",
    ];
    let switch = |(name, value): (String, String)| {
        let key =
            name.strip_prefix("zookeeper.").or(UNPREFIXED.contains(&&*name).then_some(&name))?;
        Some((key.to_owned(), value))
    };
    jvm_options.to_properties().into_iter().filter_map(switch).collect()
}

fn dirs(keys: &mut Keys) -> Result<KeeperConfig, String> {
    let log_dir = keys.text("dataLogDir").map(PathBuf::from);
    let data_dir = keys.text("dataDir").ok_or_else(|| keys.missing("dataDir", "/var/lib/zooka"))?;
    Ok(KeeperConfig { log_dir, ..KeeperConfig::new(data_dir, Listen::Bound(Vec::new())) })
}

fn config(keys: &mut Keys) -> Result<KeeperConfig, String> {
    let mut config = dirs(keys)?;
    let ensemble = ensemble::read(keys, &config.data_dir)?;
    config.quorum = ensemble.quorum;
    let address = address(keys, "clientPort", ensemble.client)?;
    config.security = security::read(keys, config.quorum.is_some())?;
    match address {
        Some(address) => config.listen = Listen::Address(address),
        None if config.security.secure_port.is_some() => {}
        None => return Err(keys.missing("clientPort", "2181")),
    }
    config.metrics_address = metrics_address(keys)?;
    config.tick = keys.millis("tickTime")?.unwrap_or(Duration::from_secs(3));
    let longest = Duration::from_millis(i32::MAX as u64);
    let ticks = |count| (config.tick * count).min(longest);
    let min = keys.millis("minSessionTimeout")?.unwrap_or(ticks(2));
    let max = keys.millis("maxSessionTimeout")?.unwrap_or(ticks(20));
    if min > max {
        return Err(format!(
            "minSessionTimeout ({min:?}) is above maxSessionTimeout ({max:?}); change one"
        ));
    }
    (config.min_session_timeout, config.max_session_timeout) = (min, max);
    config.max_connections = keys.count("maxCnxns")?.unwrap_or(0);
    config.max_connections_per_host = keys.count("maxClientCnxns")?.unwrap_or(60);
    let words = keys.text("4lw.commands.whitelist").unwrap_or_default().to_lowercase();
    config.allowed_words = words.split(',').map(|word| word.trim().to_owned()).collect();
    config.ttl_nodes = keys.take_exact_switch("extendedTypesEnabled", "true");
    config.enforce_quotas = keys.switch("enforceQuota")?.unwrap_or(false);
    config.reconfig = keys.switch("reconfigEnabled")?.unwrap_or(false);
    config.read_only_mode = keys.take_exact_switch("readonlymode.enabled", "true");
    config.skip_acl = keys.take_exact_switch("skipACL", "yes");
    config.sync_writes = !keys.take_exact_switch("forceSync", "no");
    config.super_digest = keys.text("DigestAuthenticationProvider.superDigest");
    let sha1 = |name: &str| matches!(&*name.to_uppercase(), "SHA1" | "SHA-1").then_some(());
    keys.parsed("DigestAuthenticationProvider.digestAlg", "SHA1, the only one served", sha1)?;
    let on = |value: &str| value.eq_ignore_ascii_case("true").then_some(());
    keys.parsed("DigestAuthenticationProvider.enabled", "true: digest is always served", on)?;
    if let Some(interval) = keys.millis("znode.container.checkIntervalMs")? {
        config.sweep_interval = interval;
    }
    if let Some(bytes) = keys.parsed("jute.maxbuffer", "1024 to 268435456 bytes", size)? {
        config.max_request_bytes = bytes;
    }
    Ok(config)
}

/// From the key for a port and the one for its address, or else from `listed`.
fn address(
    keys: &mut Keys,
    port_key: &str,
    listed: Option<HostPort>,
) -> Result<Option<HostPort>, String> {
    let (listed_host, listed_port) = listed.map(|listed| (listed.host, listed.port)).unzip();
    let host = keys.text(&format!("{port_key}Address")).or(listed_host).unwrap_or_default();
    let host = host.trim_matches(['[', ']']).to_owned();
    Ok(keys.port(port_key)?.or(listed_port).map(|port| HostPort { host, port }))
}

/// ZooKeeper's Prometheus provider has a port of its own even if none is named.
fn metrics_address(keys: &mut Keys) -> Result<Option<HostPort>, String> {
    const DEFAULT_PORT: u16 = 7000;
    let class = keys.text("metricsProvider.className");
    let is_asked = class.is_some_and(|class| class.ends_with(".PrometheusMetricsProvider"));
    let host = keys.text("metricsProvider.httpHost").unwrap_or_default();
    let port = keys.port("metricsProvider.httpPort")?.or(is_asked.then_some(DEFAULT_PORT));
    Ok(port.map(|port| HostPort { host: host.trim_matches(['[', ']']).to_owned(), port }))
}

/// Decimal or, as ZooKeeper's manual gives it, hexadecimal.
fn size(value: &str) -> Option<usize> {
    let value = value.to_lowercase();
    let (digits, radix) = value.strip_prefix("0x").map_or((&*value, 10), |digits| (digits, 16));
    usize::from_str_radix(digits, radix).ok().filter(|bytes| (1024..=256 << 20).contains(bytes))
}

//! Confluent's `ZOOKEEPER_*`, and the `ZOO_*` of Docker's official image and of Bitnami's.

use super::{Environment, is_on};
use crate::{ConfigError, Properties, properties, refuse};

/// The keys of `zoo.cfg` that a variable can name. Case, dots and underscores do not count.
const KEYS: &[&str] = &[
    "4lw.commands.whitelist",
    "admin.enableServer",
    "admin.serverPort",
    "authProvider.sasl",
    "authProvider.x509",
    "autopurge.purgeInterval",
    "autopurge.snapRetainCount",
    "client.portUnification",
    "clientPort",
    "clientPortAddress",
    "cnxTimeout",
    "dataDir",
    "dataLogDir",
    "dynamicConfigFile",
    "electionAlg",
    "enforce.auth.enabled",
    "enforce.auth.schemes",
    "enforceQuota",
    "forceSync",
    "globalOutstandingLimit",
    "initLimit",
    "jute.maxbuffer",
    "leaderServes",
    "maxClientCnxns",
    "maxCnxns",
    "maxSessionTimeout",
    "minSessionTimeout",
    "peerType",
    "preAllocSize",
    "quorumListenOnAllIPs",
    "reconfigEnabled",
    "requireClientAuthScheme",
    "secureClientPort",
    "serverCnxnFactory",
    "sessionRequireClientSASLAuth",
    "skipACL",
    "snapCount",
    "ssl.ciphersuites",
    "ssl.clientAuth",
    "ssl.enabledProtocols",
    "ssl.keyStore.location",
    "ssl.keyStore.password",
    "ssl.keyStore.type",
    "ssl.protocol",
    "ssl.quorum.clientAuth",
    "ssl.quorum.hostnameVerification",
    "ssl.quorum.keyStore.location",
    "ssl.quorum.keyStore.password",
    "ssl.quorum.keyStore.type",
    "ssl.quorum.trustStore.location",
    "ssl.quorum.trustStore.password",
    "ssl.quorum.trustStore.type",
    "ssl.trustStore.location",
    "ssl.trustStore.password",
    "ssl.trustStore.type",
    "sslQuorum",
    "standaloneEnabled",
    "syncEnabled",
    "syncLimit",
    "tickTime",
];
const ALIASES: [(&str, &str); 7] = [
    ("PORT", "clientPort"),
    ("PORT_NUMBER", "clientPort"),
    ("ADMINSERVER_ENABLED", "admin.enableServer"),
    ("ENABLE_ADMIN_SERVER", "admin.enableServer"),
    ("AUTOPURGE_INTERVAL", "autopurge.purgeInterval"),
    ("AUTOPURGE_RETAIN_COUNT", "autopurge.snapRetainCount"),
    ("LISTEN_ALLIPS_ENABLED", "quorumListenOnAllIPs"),
];
/// Switches for which Bitnami's scripts write files that we do not.
const PROTECTIVE: [&str; 4] =
    ["ENABLE_AUTH", "ENABLE_QUORUM_AUTH", "TLS_CLIENT_ENABLE", "TLS_QUORUM_ENABLE"];
/// They are for the image, or are read on their own.
const NOT_SETTINGS: [&str; 10] = [
    "MY_ID",
    "SERVER_ID",
    "SERVERS",
    "CFG_EXTRA",
    "HOME",
    "VERSION",
    "CONF_DIR",
    "LOG_DIR",
    "LOG_LEVEL",
    "HEAP_SIZE",
];
/// Each image's `dataDir` and `dataLogDir`, by the prefix of its variables.
const DIRECTORIES: [(&str, &str, Option<&str>); 3] = [
    ("ZOOKEEPER_", "var/lib/zookeeper/data", Some("var/lib/zookeeper/log")),
    ("ZOO_", "bitnami/zookeeper/data", None),
    ("ZOO_", "data", Some("datalog")),
];

/// What an image would write to `zoo.cfg` and `myid`.
#[derive(Debug, Default)]
pub struct KeeperVariables {
    pub settings: Properties,
    pub id: Option<u64>,
    pub warnings: Vec<String>,
}

impl Environment {
    /// `None` if no variable describes a ZooKeeper server.
    pub fn keeper_settings(&self) -> Result<Option<KeeperVariables>, ConfigError> {
        let mut found = KeeperVariables::default();
        for prefix in ["ZOOKEEPER_", "ZOO_"] {
            for (name, value) in self.after(prefix) {
                found.take(prefix, name, value)?;
            }
        }
        let extra = self.get("ZOO_CFG_EXTRA").unwrap_or_default().split_whitespace();
        found.settings.extend(extra.map(properties::pair).collect::<Result<Vec<_>, _>>()?);
        let servers = self.get("ZOO_SERVERS").map(|list| list.split([',', ' ', '\n']).collect());
        let servers =
            servers.or(self.get("ZOOKEEPER_SERVERS").map(|list| list.split(';').collect()));
        found.add_servers(servers.unwrap_or_default());
        super::check_encoding(&found.settings)?;
        if found.settings.is_empty() && found.id.is_none() {
            return Ok(None);
        }

        let has_port = |(key, line): (&String, &String)| {
            key == "secureClientPort" || key.starts_with("server.") && line.contains(';')
        };
        let port = (!found.settings.iter().any(has_port)).then(|| "2181".to_owned());
        let mut defaults = vec![("clientPort", port), ("tickTime", Some("2000".to_owned()))];
        let ours = DIRECTORIES.iter().filter(|(prefix, ..)| self.after(prefix).next().is_some());
        let mut present = ours.filter_map(|(_, data, log)| Some((self.directory(data)?, log)));
        if let Some((data, log)) =
            present.next().filter(|_| !found.settings.contains_key("dataDir"))
        {
            defaults.push(("dataDir", Some(data)));
            defaults.push(("dataLogDir", log.and_then(|log| self.directory(log))));
        }
        defaults.push(("dataDir", Some("./zooka-keeper-data".to_owned())));
        for (key, value) in defaults.into_iter().filter_map(|(key, value)| Some((key, value?))) {
            found.settings.entry(key.to_owned()).or_insert(value);
        }
        Ok(Some(found))
    }
}

impl KeeperVariables {
    fn take(&mut self, prefix: &str, name: &str, value: &str) -> Result<(), ConfigError> {
        let variable = format!("{prefix}{name}");
        let bare = |text: &str| text.replace(['.', '_'], "").to_ascii_lowercase();
        let verbatim = name.strip_prefix("CFG_").filter(|key| *key != "EXTRA");
        let wanted = bare(verbatim.unwrap_or(name));
        let alias = ALIASES.iter().find(|(alias, _)| *alias == name).map(|(_, key)| *key);
        let known = KEYS.iter().copied().find(|key| bare(key) == wanted).or(alias);
        if let Some(key) = known.map(str::to_owned).or(verbatim.map(|key| key.replace('_', "."))) {
            // Bitnami's scripts take yes and no for these, and write true and false.
            let is_switch = matches!(&*key, "reconfigEnabled" | "quorumListenOnAllIPs");
            let value = if is_switch { is_on(value).to_string() } else { value.to_owned() };
            self.settings.insert(key, value);
        } else if matches!(name, "MY_ID" | "SERVER_ID") {
            let Ok(id) = value.parse() else {
                refuse!("{variable} is {value:?}; set it to this server's number")
            };
            self.id = Some(id);
        } else if PROTECTIVE.contains(&name) {
            if is_on(value) {
                refuse!(
                    "{variable} is not read, and ignoring it would put access at risk; give zooka \
                     keeper the zoo.cfg and the JAAS file that the image wrote"
                );
            }
        } else if !NOT_SETTINGS.contains(&name) && !name.contains("LOG4J") {
            self.warnings.push(format!("the variable {variable:?} is no setting, and is ignored"));
        }
        Ok(())
    }

    /// Each is `server.N=address`, `address::N`, or an address that is numbered by its place.
    fn add_servers(&mut self, servers: Vec<&str>) {
        let servers = servers.into_iter().map(str::trim).filter(|server| !server.is_empty());
        for (place, server) in (1u64..).zip(servers) {
            let numbered = server.rsplit_once("::").filter(|(_, id)| id.parse::<u64>().is_ok());
            let (key, line) = match (server.split_once('='), numbered) {
                (Some((key, line)), _) => (key.to_owned(), line),
                (_, Some((line, id))) => (format!("server.{id}"), line),
                _ => (format!("server.{place}"), server),
            };
            self.settings.insert(key, line.to_owned());
        }
        if self.settings.keys().any(|key| key.starts_with("server.")) {
            for (key, ticks) in [("initLimit", "10"), ("syncLimit", "5")] {
                self.settings.entry(key.to_owned()).or_insert_with(|| ticks.to_owned());
            }
        }
    }
}

//! `KAFKA_*`, as the images of Apache, Confluent and wurstmeister read it, and Bitnami's `KAFKA_CFG_*`.

use super::{Environment, Translation, check_encoding};
use crate::properties::{self, items};
use crate::sources::OLD_LISTENER_KEYS;
use crate::{ConfigError, Properties, providers, refuse, table};

/// They are for Kafka's scripts, its JVM or the image itself. `*` stands for any text.
const NOT_SETTINGS: &[&str] = &[
    "*OPTS",
    "HOME",
    "VERSION",
    "DEBUG",
    "USER",
    "GROUP",
    "CONF*",
    "*_DIR",
    "JMX*",
    "LOG4J*",
    "TOOLS_*",
    "CLUSTER_ID",
    "KRAFT_CLUSTER_ID",
    "ENABLE_KRAFT",
];
/// Without one of these, the variables may be a shell's, where `KAFKA_PORT` is meant for clients.
const OF_A_CONTAINER: [&str; 4] =
    ["zookeeper.connect", "process.roles", "advertised.listeners", "advertised.host.name"];
/// Where images keep the data, in the order of the search.
const DATA_DIRECTORIES: [&str; 2] = ["var/lib/kafka/data", "bitnami/kafka/data"];
/// Confluent's and Apache's images name stores, and files with their passwords, in here.
const SECRETS: &str = "etc/kafka/secrets";
const SECRET_FILES: [(&str, &str); 5] = [
    ("SSL_KEYSTORE_FILENAME", "ssl.keystore.location"),
    ("SSL_TRUSTSTORE_FILENAME", "ssl.truststore.location"),
    ("SSL_KEYSTORE_CREDENTIALS", "ssl.keystore.password"),
    ("SSL_KEY_CREDENTIALS", "ssl.key.password"),
    ("SSL_TRUSTSTORE_CREDENTIALS", "ssl.truststore.password"),
];
/// Bitnami's image builds on Kafka's stock file, which has these.
const STOCK_FILE: [&str; 3] = [
    "offsets.topic.replication.factor",
    "transaction.state.log.replication.factor",
    "transaction.state.log.min.isr",
];

impl Environment {
    pub(crate) fn broker_settings(&self, has_file: bool) -> Result<Translation, ConfigError> {
        let mut found = Translation::default();
        for (name, value) in self.after("KAFKA_").filter(|(name, _)| !name.starts_with("CFG_")) {
            let key = key_of(name);
            if let Some((_, key)) = SECRET_FILES.iter().find(|(known, _)| *known == name) {
                found.settings.insert((*key).to_owned(), self.secret(key, value)?);
            } else if name == "TLS_CLIENT_AUTH" {
                found.settings.insert("ssl.client.auth".to_owned(), value.to_owned());
            } else if name == "ZOOKEEPER_PROTOCOL" {
                if !value.eq_ignore_ascii_case("PLAINTEXT") {
                    refuse!(
                        "KAFKA_ZOOKEEPER_PROTOCOL={value:?} is not read, and ignoring it would put \
                         access at risk; give the zookeeper.ssl.* settings or a JAAS file instead"
                    );
                }
            } else if name == "LOG_DIR" && has_file {
                // Beside a file, this is more often where log4j writes.
            } else if is_key(&key) {
                found.settings.insert(key, value.to_owned());
            } else if !NOT_SETTINGS.iter().any(|pattern| matches(pattern, name)) {
                let known = table::broker_settings().map(|setting| setting.name);
                let hint = properties::nearest(&key, known).map(|key| {
                    format!("; did you mean KAFKA_{}?", key.replace('.', "_").to_uppercase())
                });
                let (name, hint) = (format!("KAFKA_{name}"), hint.unwrap_or_default());
                found
                    .warnings
                    .push(format!("the variable {name:?} is no setting, and is ignored{hint}"));
            }
        }
        let bitnami =
            self.after("KAFKA_CFG_").map(|(name, value)| (key_of(name), value.to_owned()));
        found.settings.extend(bitnami);
        check_encoding(&found.settings)?;
        if !OF_A_CONTAINER.iter().any(|key| found.settings.contains_key(*key)) {
            found.settings.retain(|key, _| !OLD_LISTENER_KEYS.contains(&key.as_str()));
        } else if !has_file {
            self.add_defaults_of_images(&mut found.settings);
        }
        Ok(found)
    }

    fn secret(&self, key: &str, file_name: &str) -> Result<String, ConfigError> {
        let path = self.root.join(SECRETS).join(file_name);
        if key.ends_with("location") {
            return Ok(path.to_string_lossy().into_owned());
        }
        Ok(properties::read_text(&path, 1)?.trim().to_owned())
    }

    fn add_defaults_of_images(&self, settings: &mut Properties) {
        let is_bitnami = self.after("KAFKA_CFG_").next().is_some();
        if !settings.contains_key("log.dirs") && !settings.contains_key("log.dir") {
            let found = DATA_DIRECTORIES.iter().find_map(|path| self.directory(path));
            settings.extend(found.map(|path| ("log.dirs".to_owned(), path)));
        }
        if let Some(advertised) = settings.get("advertised.listeners") {
            let everywhere = |item: &str| {
                Some(format!("{}://:{}", item.split_once("://")?.0, item.rsplit_once(':')?.1))
            };
            let listeners: Option<Vec<_>> = items(advertised).map(everywhere).collect();
            if let Some(listeners) = listeners {
                settings.entry("listeners".to_owned()).or_insert(listeners.join(","));
            }
        }
        if is_bitnami || settings.contains_key("advertised.host.name") {
            for key in STOCK_FILE {
                settings.entry(key.to_owned()).or_insert_with(|| "1".to_owned());
            }
        }
    }
}

/// One underscore stands for a dot, two for an underscore, and three for a dash.
fn key_of(name: &str) -> String {
    let dotted = name.to_ascii_lowercase().replace('_', ".");
    dotted.replace("...", "-").replace("..", "_")
}

fn is_key(key: &str) -> bool {
    table::broker_setting(key).is_some()
        || providers::is_declaration(key)
        || OLD_LISTENER_KEYS.contains(&key)
}

fn matches(pattern: &str, name: &str) -> bool {
    match pattern.split_once('*') {
        Some((start, end)) => name.starts_with(start) && name.ends_with(end),
        None => pattern == name,
    }
}

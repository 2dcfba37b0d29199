//! Dynamic settings under `/config`, and the notices of their changes.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use zooka_types::{BrokerId, TopicName};

use crate::paths;
use crate::payload::{Payload, from_json, to_json};

const DEFAULT: &str = "<default>";

/// Whose settings they are. `None` is the default for all of that kind.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ConfigEntity {
    Topic(TopicName),
    Broker(Option<BrokerId>),
    Client(Option<String>),
    User(Option<String>),
    UserClient(Option<String>, Option<String>),
    Ip(Option<String>),
}

pub(crate) fn escape(name: &Option<String>) -> String {
    let Some(name) = name else { return DEFAULT.to_owned() };
    let encoded: String = form_urlencoded::byte_serialize(name.as_bytes()).collect();
    encoded.replace('*', "%2A").replace('+', "%20")
}

pub(crate) fn unescape(name: &str) -> Option<String> {
    let (decoded, _) = form_urlencoded::parse(name.as_bytes()).next().unwrap_or_default();
    (name != DEFAULT).then(|| decoded.into_owned())
}

impl ConfigEntity {
    pub fn path(&self) -> String {
        paths::child("/config", &self.relative_path())
    }

    fn relative_path(&self) -> String {
        match self {
            Self::Topic(topic) => format!("topics/{topic}"),
            Self::Broker(Some(id)) => format!("brokers/{id}"),
            Self::Broker(None) => format!("brokers/{DEFAULT}"),
            Self::Client(client) => format!("clients/{}", escape(client)),
            Self::User(user) => format!("users/{}", escape(user)),
            Self::UserClient(user, client) => {
                format!("users/{}/clients/{}", escape(user), escape(client))
            }
            Self::Ip(address) => format!("ips/{}", escape(address)),
        }
    }

    /// Reads a path below `/config`, such as `topics/orders`.
    pub fn from_relative_path(path: &str) -> Option<ConfigEntity> {
        Some(match path.split('/').collect::<Vec<_>>()[..] {
            ["topics", topic] => Self::Topic(topic.parse().ok()?),
            ["brokers", DEFAULT] => Self::Broker(None),
            ["brokers", id] => Self::Broker(Some(paths::broker_id(id)?)),
            ["clients", client] => Self::Client(unescape(client)),
            ["users", user] => Self::User(unescape(user)),
            ["users", user, "clients", client] => {
                Self::UserClient(unescape(user), unescape(client))
            }
            ["ips", address] => Self::Ip(unescape(address)),
            _ => return None,
        })
    }
}

/// An entity's settings. An empty znode has none.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Config(pub BTreeMap<String, String>);

impl Payload for Config {
    const EXAMPLE: &str = r#"{"version":1,"config":{"retention.ms":"60000"}}"#;

    fn encode(&self) -> Vec<u8> {
        to_json(&json!({ "version": 1, "config": self.0 }))
    }

    fn parse(data: &[u8]) -> Result<Config, String> {
        #[derive(Deserialize)]
        struct Json {
            config: BTreeMap<String, Value>,
        }
        if data.is_empty() {
            return Ok(Config::default());
        }
        // The value may be a secret, so the error names only the key.
        let entries = from_json::<Json>(data)?.config.into_iter().map(|(key, value)| match value {
            Value::String(text) => Ok((key, text)),
            _ => Err(format!("the value of {key:?} is not in quotes")),
        });
        entries.collect::<Result<_, _>>().map(Config)
    }
}

/// A child of `/config/changes`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConfigChange(pub ConfigEntity);

impl Payload for ConfigChange {
    const EXAMPLE: &str = r#"{"version":2,"entity_path":"topics/t"}"#;

    fn encode(&self) -> Vec<u8> {
        to_json(&json!({ "version": 2, "entity_path": self.0.relative_path() }))
    }

    fn parse(data: &[u8]) -> Result<ConfigChange, String> {
        #[derive(Deserialize)]
        struct Json {
            entity_path: Option<String>,
            entity_type: Option<String>,
            entity_name: Option<String>,
        }
        let json: Json = from_json(data)?;
        let path = match (json.entity_path, json.entity_type, json.entity_name) {
            (Some(path), ..) => path,
            (None, Some(kind), Some(name)) => format!("{kind}/{name}"),
            _ => return Err("it has no \"entity_path\"".to_owned()),
        };
        let entity = ConfigEntity::from_relative_path(&path).map(ConfigChange);
        entity.ok_or_else(|| format!("{path:?} is no topic, broker, client, user or address"))
    }
}

//! A topic's settings: its own overrides above the broker's.

use std::collections::BTreeMap;

use crate::broker::Values;
use crate::properties::{self, Properties, items};
use crate::setting::{Setting, Support};
use crate::table::topic::{SETTINGS, keys};
use crate::table::{self, TopicKey, unit_ms};
use crate::value::{FromValue, Value};
use crate::{BrokerConfig, ConfigError, refuse};

/// What an unreadable key counts as, so that no acknowledgement is weaker than it may ask for.
const FAIL_SAFE_VALUES: [(&str, &str); 3] = [
    ("min.insync.replicas", "2147483647"),
    ("flush.messages", "1"),
    ("flush.before.ack", "always"),
];

#[derive(Debug, Clone, PartialEq)]
pub struct TopicConfig {
    pub(crate) values: Vec<Value>,
    overrides: Properties,
    warnings: Vec<String>,
    /// The keys whose values are unknown, since a znode or a value in it is unreadable.
    pub(crate) unreadable_keys: Vec<&'static str>,
    pub(crate) invalid_overrides: BTreeMap<&'static str, ConfigError>,
}

impl TopicConfig {
    /// Anyone may have written the znode: an unknown key is left out with a warning, and one with
    /// an invalid value or a misspelled name becomes unreadable.
    pub fn new(broker: &BrokerConfig, overrides: &Properties) -> TopicConfig {
        let mut values: Vec<_> =
            SETTINGS.iter().map(|row| inherited(&broker.values, row)).collect();
        let mut warnings = Vec::new();
        let mut invalid_overrides = BTreeMap::new();
        let mut overrides = overrides.clone();
        overrides.retain(|name, text| match parse(name, text) {
            Ok((index, value)) => {
                if SETTINGS[index].support == Support::Ignored {
                    warnings.push(format!("{name:?} is ignored: it has no effect in zooka"));
                }
                values[index] = value;
                true
            }
            Err(error) => {
                // One corrupt character in a key must not unset it.
                let is_near = |row: &&Setting| strsim::osa_distance(name, row.name) <= 1;
                match SETTINGS.iter().find(is_near).filter(|row| row.support != Support::Ignored) {
                    Some(row) => drop(invalid_overrides.insert(row.name, error)),
                    None => warnings.push(error.to_string()),
                }
                false
            }
        });
        let either_way = values[keys::MESSAGE_TIMESTAMP_DIFFERENCE_MAX_MS.0.index].clone();
        for key in [keys::MESSAGE_TIMESTAMP_BEFORE_MAX_MS, keys::MESSAGE_TIMESTAMP_AFTER_MAX_MS] {
            if values[key.0.index] == Value::Number(i64::MAX) {
                values[key.0.index] = either_way.clone();
            }
        }
        let is_unreadable = |row: &&Setting| {
            invalid_overrides.contains_key(row.name)
                || !overrides.contains_key(row.name)
                    && row.broker_keys.iter().any(|name| broker.layers.is_unreadable(name))
        };
        let unreadable_keys = SETTINGS.iter().filter(is_unreadable).map(|row| row.name).collect();
        TopicConfig { values, overrides, warnings, unreadable_keys, invalid_overrides }
            .with_fail_safe_values()
    }

    /// For a topic whose znode is unreadable. Keys without a fail-safe value keep `last_overrides`.
    pub fn unreadable(broker: &BrokerConfig, last_overrides: &Properties) -> TopicConfig {
        let unreadable_keys = SETTINGS.iter().map(|row| row.name).collect();
        TopicConfig { unreadable_keys, ..TopicConfig::new(broker, last_overrides) }
            .with_fail_safe_values()
    }

    fn with_fail_safe_values(mut self) -> TopicConfig {
        for (name, text) in FAIL_SAFE_VALUES {
            if self.unreadable_keys.contains(&name)
                && let Ok((index, value)) = parse(name, text)
            {
                self.values[index] = value;
            }
        }
        self
    }

    /// Why one of the overrides is invalid.
    pub fn get_override_error(&self) -> Option<&ConfigError> {
        self.invalid_overrides.values().next()
    }

    pub fn is_readable<T>(&self, key: TopicKey<T>) -> bool {
        !self.unreadable_keys.contains(&key.name())
    }

    /// Whether retention may run: the policy asks for it, and each key that limits it is readable.
    pub fn allows_deletion(&self) -> bool {
        self.deletes()
            && self.is_readable(keys::CLEANUP_POLICY)
            && self.is_readable(keys::RETENTION_MS)
            && self.is_readable(keys::RETENTION_BYTES)
    }

    /// Whether a key that limits compaction is unreadable.
    pub fn is_compaction_suspended(&self) -> bool {
        !(self.is_readable(keys::CLEANUP_POLICY)
            && self.is_readable(keys::DELETE_RETENTION_MS)
            && self.is_readable(keys::MIN_COMPACTION_LAG_MS))
    }

    /// Kafka's rules for a request that creates a topic or changes its settings.
    pub fn check(broker: &BrokerConfig, overrides: &Properties) -> Result<(), ConfigError> {
        overrides.iter().try_for_each(|(name, text)| parse(name, text).map(drop))?;
        let config = TopicConfig::new(broker, overrides);
        let number = |name| i64::from_value(&config.values[table::position(&[SETTINGS], name)?], 1);
        if number("min.compaction.lag.ms") > number("max.compaction.lag.ms") {
            refuse!(
                "min.compaction.lag.ms is above max.compaction.lag.ms; lower the first or raise \
                 the second"
            );
        }
        Ok(())
    }

    pub fn get<T: FromValue>(&self, key: TopicKey<T>) -> T {
        key.0.read(&self.values)
    }

    /// The overrides that were applied.
    pub fn overrides(&self) -> &Properties {
        &self.overrides
    }

    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub fn compacts(&self) -> bool {
        self.has(keys::CLEANUP_POLICY, "compact")
    }

    pub fn deletes(&self) -> bool {
        self.has(keys::CLEANUP_POLICY, "delete")
    }

    pub fn log_append_time(&self) -> bool {
        self.has(keys::MESSAGE_TIMESTAMP_TYPE, "LogAppendTime")
    }

    fn has<T>(&self, key: TopicKey<T>, word: &str) -> bool {
        matches!(&self.values[key.0.index], Value::Text(list) if items(list).any(|item| item == word))
    }
}

fn parse(name: &str, text: &str) -> Result<(usize, Value), ConfigError> {
    if let Some(index) = table::position(&[SETTINGS], name) {
        return Ok((index, SETTINGS[index].parse(text)?));
    }
    let as_topic_key = SETTINGS.iter().find(|row| row.broker_keys.contains(&name));
    let known = SETTINGS.iter().map(|row| row.name);
    match as_topic_key.map(|row| row.name).or_else(|| properties::nearest(name, known)) {
        Some(nearest) => refuse!("Unknown topic config name: {name:?}; did you mean {nearest}?"),
        None => refuse!("Unknown topic config name: {name:?}; remove it"),
    }
}

/// What a topic with no override has: the first of its broker keys with a value.
pub fn inherited(broker: &Values, setting: &Setting) -> Value {
    let from_broker = setting.broker_keys.iter().find_map(|name| {
        match &broker.0[table::position(table::AREAS, name)?] {
            Value::Unset => None,
            Value::Number(..0) if setting.name == "retention.ms" => Some(Value::Number(-1)),
            Value::Number(number) => Some(Value::Number(number.saturating_mul(unit_ms(name)))),
            value => Some(value.clone()),
        }
    });
    from_broker.unwrap_or_else(|| setting.default_value())
}

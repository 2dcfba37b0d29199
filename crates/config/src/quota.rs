//! The quotas that Kafka keeps for clients, users and addresses.

use crate::{ConfigError, Properties, properties, refuse};

pub const PRODUCER_BYTE_RATE: &str = "producer_byte_rate";
pub const CONSUMER_BYTE_RATE: &str = "consumer_byte_rate";
pub const REQUEST_PERCENTAGE: &str = "request_percentage";
pub const CONTROLLER_MUTATION_RATE: &str = "controller_mutation_rate";
pub const CONNECTION_CREATION_RATE: &str = "connection_creation_rate";

/// Each key, with its largest value if that has to be a whole number.
pub struct Keys(&'static [(&'static str, Option<i64>)]);

/// Of a client, a user, or a user's client.
pub const CLIENT: Keys = Keys(&[
    (PRODUCER_BYTE_RATE, Some(i64::MAX)),
    (CONSUMER_BYTE_RATE, Some(i64::MAX)),
    (REQUEST_PERCENTAGE, None),
    (CONTROLLER_MUTATION_RATE, None),
]);

pub const IP: Keys = Keys(&[(CONNECTION_CREATION_RATE, Some(i32::MAX as i64))]);

impl Keys {
    pub fn has(&self, key: &str) -> bool {
        self.0.iter().any(|(name, _)| *name == key)
    }

    /// A rate of 0 for every key, which stands in for a znode that is unreadable.
    pub fn to_zero_rates(&self) -> Properties {
        self.0.iter().map(|(name, _)| ((*name).to_owned(), "0".to_owned())).collect()
    }

    /// Returns the key's maximum, if its value has to be an integer.
    pub fn check_key(&self, key: &str) -> Result<Option<i64>, ConfigError> {
        let Some((_, maximum)) = self.0.iter().find(|(name, _)| *name == key) else {
            let names = || self.0.iter().map(|(name, _)| *name);
            match properties::nearest(key, names()) {
                Some(nearest) => refuse!("{key:?} is not a quota; did you mean {nearest}?"),
                None => refuse!("{key:?} is not among {}", Vec::from_iter(names()).join(", ")),
            }
        };
        Ok(*maximum)
    }

    /// The keys and rates among a znode's `entries`.
    pub fn parse_rates(&self, entries: &Properties) -> Result<Vec<(String, f64)>, ConfigError> {
        let quotas = entries.iter().filter(|(key, _)| self.has(key));
        quotas.map(|(key, text)| Ok((key.clone(), parse_rate(key, text)?))).collect()
    }

    /// The value as a znode holds it.
    pub fn store(&self, key: &str, value: f64) -> Result<String, ConfigError> {
        match self.check_key(key)? {
            _ if !is_rate(value) => {
                refuse!("{key} cannot be {value}; set it to 0 or more, or remove it for no limit")
            }
            None => Ok(format!("{value:?}")),
            Some(most) if value.fract() == 0.0 && value <= most as f64 => {
                Ok((value as i64).to_string())
            }
            Some(most) => refuse!("{key} cannot be {value}; set it to a whole number up to {most}"),
        }
    }
}

pub fn parse_rate(key: &str, text: &str) -> Result<f64, ConfigError> {
    match text.trim().parse() {
        Ok(rate) if is_rate(rate) => Ok(rate),
        _ => refuse!("{key} cannot be {text:?}; set it to a number from 0"),
    }
}

fn is_rate(value: f64) -> bool {
    value >= 0.0 && value.is_finite()
}

#[test]
fn quotas_are_stored_as_kafka_reads_them() {
    assert_eq!(CLIENT.store(PRODUCER_BYTE_RATE, 1e7).unwrap(), "10000000");
    assert_eq!(CLIENT.store("request_percentage", 50.0).unwrap(), "50.0");
    assert_eq!(IP.store(CONNECTION_CREATION_RATE, 0.0).unwrap(), "0");
    for bad in [-1.0, 1.5, f64::NAN, 1e30] {
        assert!(CLIENT.store(CONSUMER_BYTE_RATE, bad).is_err(), "{bad}");
    }
    assert!(IP.store(PRODUCER_BYTE_RATE, 1.0).is_err());
}

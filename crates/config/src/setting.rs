//! One row of the table, and the check of a value against it.

use std::fmt;

use crate::properties::items;
use crate::value::Value;
use crate::{ConfigError, ProtocolVersion, refuse};

/// The discriminant is the id in DescribeConfigs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Boolean = 1,
    String = 2,
    Int = 3,
    Short = 4,
    Long = 5,
    Double = 6,
    List = 7,
    Class = 8,
    Password = 9,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Valid {
    Any,
    Between(i64, i64),
    OneOf(&'static [&'static str]),
    Version,
    /// `*`, or `partition:broker` pairs.
    Replicas,
    /// `host:count` pairs.
    HostCounts,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    ReadOnly,
    PerBroker,
    ClusterWide,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Support {
    Honoured,
    Ignored,
    /// Any value but the default asks for a protection that zooka cannot give.
    Protective,
}

#[derive(Debug, Clone, Copy)]
pub struct Setting {
    pub name: &'static str,
    pub kind: Kind,
    pub default: Option<&'static str>,
    pub valid: Valid,
    pub scope: Scope,
    pub support: Support,
    /// For a topic key: the broker keys that give its default, the strongest first.
    pub broker_keys: &'static [&'static str],
    /// DescribeConfigs shows it only when it is set.
    pub unlisted: bool,
    /// Kafka changes it on a running broker, and zooka cannot.
    pub read_at_start: bool,
    pub help: &'static str,
}

impl Setting {
    pub const fn new(name: &'static str, kind: Kind, help: &'static str) -> Setting {
        Setting {
            name,
            kind,
            default: None,
            valid: Valid::Any,
            scope: Scope::ReadOnly,
            support: Support::Ignored,
            broker_keys: &[],
            unlisted: false,
            read_at_start: false,
            help,
        }
    }

    pub const fn or(self, default: &'static str) -> Setting {
        Setting { default: Some(default), ..self }
    }

    pub const fn min(self, least: i64) -> Setting {
        self.between(least, i64::MAX)
    }

    pub const fn between(self, least: i64, most: i64) -> Setting {
        self.valid(Valid::Between(least, most))
    }

    pub const fn one_of(self, choices: &'static [&'static str]) -> Setting {
        self.valid(Valid::OneOf(choices))
    }

    pub const fn valid(self, valid: Valid) -> Setting {
        Setting { valid, ..self }
    }

    pub const fn per_broker(self) -> Setting {
        Setting { scope: Scope::PerBroker, ..self }
    }

    pub const fn cluster_wide(self) -> Setting {
        Setting { scope: Scope::ClusterWide, ..self }
    }

    /// The argument is the name of the row's constant, which only honoured rows have.
    pub const fn honoured(self, _: &str) -> Setting {
        Setting { support: Support::Honoured, ..self }
    }

    pub const fn protective(self) -> Setting {
        Setting { support: Support::Protective, ..self }
    }

    pub const fn from(self, broker_keys: &'static [&'static str]) -> Setting {
        Setting { broker_keys, ..self }
    }

    pub const fn unlisted(self) -> Setting {
        Setting { unlisted: true, ..self }
    }

    pub const fn read_at_start(self) -> Setting {
        Setting { read_at_start: true, ..self }
    }

    pub fn default_value(&self) -> Value {
        self.default.and_then(|text| self.read(text)).unwrap_or(Value::Unset)
    }

    pub fn parse(&self, text: &str) -> Result<Value, ConfigError> {
        let name = self.name;
        let Some(value) = self.read(text.trim()) else {
            refuse!("{name} cannot be {text:?}; set it to {}", Expected(self));
        };
        let asks = value != self.default_value() && !value.to_string().is_empty();
        if self.support == Support::Protective && asks {
            refuse!(
                "{name}={text:?} asks for something that zooka cannot give, and ignoring it \
                 would put data or access at risk; remove the setting to go without"
            );
        }
        Ok(value)
    }

    /// Stands in for the error of `parse`, which would quote what a config provider returned.
    pub fn to_resolved_value_error(self, unresolved: &str) -> ConfigError {
        ConfigError(format!(
            "{}={unresolved:?} resolves to an invalid or unsupported value; set it to {}",
            self.name,
            Expected(&self)
        ))
    }

    fn read(&self, text: &str) -> Option<Value> {
        let (least, most) = self.bounds();
        match self.kind {
            Kind::Boolean => text.to_ascii_lowercase().parse().ok().map(Value::Flag),
            Kind::Short | Kind::Int | Kind::Long => text
                .parse()
                .ok()
                .filter(|number| (least..=most).contains(number))
                .map(Value::Number),
            Kind::Double => {
                let fits = |real: &f64| {
                    self.valid == Valid::Any || (least as f64..=most as f64).contains(real)
                };
                text.parse().ok().filter(fits).map(Value::Real)
            }
            Kind::List if self.valid == Valid::Replicas && text == "*" => {
                Some(Value::Text(text.into()))
            }
            Kind::List => {
                let words: Option<Vec<_>> = items(text).map(|item| self.word(item)).collect();
                Some(Value::Text(words?.join(",").into()))
            }
            _ if text.is_empty() && self.default.is_none() => Some(Value::Unset),
            _ if self.default == Some(text) => Some(Value::Text(text.into())),
            _ => self.word(text).map(|word| Value::Text(word.into())),
        }
    }

    fn word<'a>(&self, text: &'a str) -> Option<&'a str> {
        match self.valid {
            Valid::OneOf(choices) => {
                choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(text))
            }
            Valid::Version => ProtocolVersion::parse(text).map(|_| text),
            Valid::Replicas => {
                let (partition, broker) = text.split_once(':')?;
                partition.parse::<u32>().and(broker.parse::<u32>()).ok().map(|_| text)
            }
            Valid::HostCounts => host_counts(text).map(|_| text),
            Valid::Any | Valid::Between(..) => Some(text),
        }
    }

    fn bounds(&self) -> (i64, i64) {
        let largest = match self.kind {
            Kind::Short => i16::MAX.into(),
            Kind::Int => i32::MAX.into(),
            _ => i64::MAX,
        };
        match self.valid {
            Valid::Between(least, most) => (least, most.min(largest)),
            _ => (-largest - 1, largest),
        }
    }
}

/// Reads `a:1, [::1]:2`.
pub fn host_counts(text: &str) -> Option<Vec<(&str, usize)>> {
    let pairs = items(text).map(|item| {
        let (host, count) = item.rsplit_once(':')?;
        Some((host.trim().trim_matches(['[', ']']), count.trim().parse().ok()?))
    });
    pairs.collect()
}

/// The values that a setting takes, in words.
pub struct Expected<'a>(pub &'a Setting);

impl fmt::Display for Expected<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (least, most) = self.0.bounds();
        match (self.0.kind, self.0.valid) {
            (Kind::Boolean, _) => write!(f, "true or false"),
            (Kind::List, Valid::OneOf(choices)) => write!(f, "any of {}", choices.join(", ")),
            (_, Valid::OneOf(choices)) => write!(f, "one of {}", choices.join(", ")),
            (_, Valid::Version) => write!(f, "a Kafka version up to 3.9, such as 3.6 or 3.6-IV2"),
            (_, Valid::Replicas) => write!(f, "* or a list of partition:broker"),
            (_, Valid::HostCounts) => write!(f, "a list of host:count"),
            (Kind::Double, Valid::Any) => write!(f, "a number"),
            (Kind::Double, _) => write!(f, "a number from {least} to {most}"),
            (Kind::Long, Valid::Any) => write!(f, "a whole number"),
            (Kind::Long, _) if most == i64::MAX => write!(f, "a whole number from {least}"),
            (Kind::Short | Kind::Int | Kind::Long, _) => {
                write!(f, "a whole number from {least} to {most}")
            }
            (Kind::List, _) => write!(f, "a list"),
            (Kind::String | Kind::Class | Kind::Password, _) => write!(f, "text"),
        }
    }
}

//! Every broker and topic key of Kafka 3.9, and zooka's own.
//!
//! A row reads `"name": Kind = "default", rules => "help";`. With `CONSTANT as Type =` in front it
//! is honoured, and code reads it by that constant. Without, setting it gives a warning. A broker
//! key that is the default of a topic key is honoured when the topic key is.

use std::marker::PhantomData;

use crate::setting::{Setting, Support};
use crate::value::{FromValue, Value};
use crate::{ConfigError, Kind, Properties};

macro_rules! table {
    ($key_type:ident; $(
        $($key:ident as $type:ty =)? $name:literal: $kind:ident $(= $default:literal)?
        $(, $rule:ident($($argument:expr),*))* => $help:literal;
    )*) => {
        pub const SETTINGS: &[crate::setting::Setting] = &[$(
            crate::setting::Setting::new($name, crate::Kind::$kind, $help)
                $(.or($default))? $(.$rule($($argument),*))* $(.honoured(stringify!($key)))?
        ),*];

        pub mod keys {
            #[allow(unused_imports, reason = "not every area has a duration")]
            use std::time::Duration;
            $($(
                #[doc = $help]
                pub const $key: crate::$key_type<$type> = crate::$key_type::named($name);
            )?)*
        }

        #[test]
        fn defaults_are_valid_and_fit_their_constants() {
            for row in SETTINGS {
                assert!(row.default.is_none_or(|text| row.parse(text).is_ok()), "{}", row.name);
            }
            $($(keys::$key.check_type();)?)*
        }
    };
}

macro_rules! areas {
    ($($area:ident,)*) => {
        pub const AREAS: &[&[Setting]] = &[$($area::SETTINGS),*];

        #[cfg(test)]
        pub const AREA_NAMES: &[&str] = &[$(stringify!($area)),*];

        /// The honoured broker keys.
        pub mod keys {
            $(
                #[allow(unused_imports, reason = "not every area has an honoured key")]
                pub use super::$area::keys::*;
            )*
        }
    };
}

mod console;
mod controller;
mod groups;
mod jvm;
mod kraft;
mod listeners;
mod log;
mod quotas;
mod replication;
mod security;
mod tiering;
pub mod topic;
mod transactions;
mod zookeeper;

areas! {
    listeners, zookeeper, log, replication, controller, groups, transactions, security, quotas,
    console, kraft, tiering, jvm,
}

/// A broker key that is read as a `T`.
pub struct Key<T> {
    pub(crate) index: usize,
    name: &'static str,
    unit_ms: i64,
    read_as: PhantomData<fn() -> T>,
}

/// A topic key that is read as a `T`.
pub struct TopicKey<T>(pub(crate) Key<T>);

impl<T> Key<T> {
    const fn named(name: &'static str) -> Key<T> {
        Key::among(AREAS, name)
    }

    const fn among(areas: &[&[Setting]], name: &'static str) -> Key<T> {
        let index = position(areas, name).expect("a constant is made from its row");
        Key { index, name, unit_ms: unit_ms(name), read_as: PhantomData }
    }

    pub fn name(self) -> &'static str {
        self.name
    }

    /// Its value in settings other than a broker's whole: one listener's, or a client's.
    pub fn among_given(self, settings: &Properties) -> Result<T, ConfigError>
    where
        T: FromValue,
    {
        let row = broker_settings().nth(self.index).expect("a constant is made from its row");
        let given = settings.get(self.name);
        let value = given.map_or_else(|| Ok(row.default_value()), |text| row.parse(text))?;
        Ok(T::from_value(&value, self.unit_ms).expect("a constant has its row's type"))
    }

    pub(crate) fn read(self, values: &[Value]) -> T
    where
        T: FromValue,
    {
        T::from_value(&values[self.index], self.unit_ms).expect("a constant has its row's type")
    }
}

impl<T> TopicKey<T> {
    const fn named(name: &'static str) -> TopicKey<T> {
        TopicKey(Key::among(&[topic::SETTINGS], name))
    }

    pub fn name(self) -> &'static str {
        self.0.name
    }

    pub(crate) fn setting(self) -> &'static Setting {
        &topic::SETTINGS[self.0.index]
    }
}

macro_rules! handles {
    ($($handle:ident: $setting:expr,)*) => {$(
        impl<T> Clone for $handle<T> {
            fn clone(&self) -> $handle<T> {
                *self
            }
        }

        impl<T> Copy for $handle<T> {}

        #[cfg(test)]
        impl<T: FromValue> $handle<T> {
            fn check_type(self) {
                crate::tests::check_type::<T>($setting(self.name()).unwrap());
            }
        }
    )*};
}

handles! {
    Key: broker_setting,
    TopicKey: topic_setting,
}

pub fn broker_settings() -> impl Iterator<Item = &'static Setting> {
    AREAS.iter().copied().flatten()
}

/// Also finds the key behind `listener.name.LISTENER.` and `listener.name.LISTENER.MECHANISM.`.
pub fn broker_setting(name: &str) -> Option<&'static Setting> {
    let exact = |name: &str| broker_settings().find(|setting| setting.name == name);
    exact(name).or_else(|| {
        let (_listener, rest) = name.strip_prefix("listener.name.")?.split_once('.')?;
        exact(rest).or_else(|| exact(rest.split_once('.')?.1))
    })
}

pub fn is_honoured(name: &str) -> bool {
    broker_setting(name).is_some_and(|setting| support(setting) == Support::Honoured)
}

/// Whether the value of this broker key is hidden, and stored encrypted.
pub fn is_secret(name: &str) -> bool {
    broker_setting(name).is_some_and(|setting| setting.kind == Kind::Password)
}

/// Whether `listener.name.LISTENER.` in front gives it a value for that listener alone.
pub fn is_per_listener(setting: &Setting) -> bool {
    ["ssl.", "sasl.", "principal.", "connections.max.reauth."]
        .iter()
        .any(|start| setting.name.starts_with(start))
        || matches!(setting.name, "max.connections" | "max.connection.creation.rate")
}

pub fn topic_setting(name: &str) -> Option<&'static Setting> {
    topic::SETTINGS.iter().find(|setting| setting.name == name)
}

/// How zooka treats a broker key.
pub fn support(setting: &Setting) -> Support {
    let topic_key = topic::SETTINGS.iter().find(|row| row.broker_keys.contains(&setting.name));
    topic_key.unwrap_or(setting).support
}

/// The row's index, counted through all of `areas`.
pub const fn position(mut areas: &[&[Setting]], name: &str) -> Option<usize> {
    let mut index = 0;
    while let [area, later @ ..] = areas {
        let mut rows = *area;
        while let [row, rest @ ..] = rows {
            if row.name.len() == name.len() && ends_with(row.name, name) {
                return Some(index);
            }
            index += 1;
            rows = rest;
        }
        areas = later;
    }
    None
}

/// The milliseconds in one of the key's units, which its name gives.
pub const fn unit_ms(name: &str) -> i64 {
    match name {
        _ if ends_with(name, ".hours") => 3_600_000,
        _ if ends_with(name, ".minutes") => 60_000,
        _ if ends_with(name, ".seconds") => 1000,
        _ => 1,
    }
}

/// `str::ends_with` cannot run in a constant.
const fn ends_with(text: &str, suffix: &str) -> bool {
    let (mut text, mut suffix) = (text.as_bytes(), suffix.as_bytes());
    while let ([text_rest @ .., a], [suffix_rest @ .., b]) = (text, suffix) {
        if *a != *b {
            return false;
        }
        (text, suffix) = (text_rest, suffix_rest);
    }
    suffix.is_empty()
}

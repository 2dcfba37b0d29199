//! The `key=value` options that Kafka's tools take from a file and from flags.

use std::fmt::Display;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, anyhow};
use zooka_config::{Properties, properties};
use zooka_security::ClientSecurity;

use crate::output;

/// Each option is taken out as it is read, so that what is left can be reported.
pub struct Options {
    given: Properties,
    known: Vec<&'static str>,
}

impl Options {
    /// `pairs` beat the file. Their values keep their spaces, since one may be a separator.
    pub fn read(file: Option<&Path>, pairs: &[String]) -> Result<Options> {
        let mut given =
            file.map(zooka_config::providers::read_properties).transpose()?.unwrap_or_default();
        for pair in pairs {
            let (key, value) = pair
                .split_once('=')
                .ok_or_else(|| anyhow!("{pair:?} is not an option; write key=value"))?;
            given.insert(key.trim().to_owned(), value.to_owned());
        }
        Ok(Options { given, known: Vec::new() })
    }

    /// A flag that stands for `key` beats it.
    pub fn set(&mut self, key: &str, flag: Option<impl ToString>) {
        self.given.extend(flag.map(|value| (key.to_owned(), value.to_string())));
    }

    pub fn text(&mut self, key: &'static str) -> Option<String> {
        self.known.push(key);
        self.given.remove(key)
    }

    pub fn bytes(&mut self, key: &'static str, default: &str) -> Vec<u8> {
        self.text(key).unwrap_or_else(|| default.to_owned()).into_bytes()
    }

    pub fn parse<T: FromStr<Err: Display>>(&mut self, key: &'static str) -> Result<Option<T>> {
        let parse = |text: String| {
            text.trim().parse().map_err(|error| anyhow!("{key} cannot be {text:?}: {error}"))
        };
        self.text(key).map(parse).transpose()
    }

    pub fn millis(&mut self, key: &'static str, default: u32) -> Result<Duration> {
        Ok(Duration::from_millis(self.parse(key)?.unwrap_or(default).into()))
    }

    pub fn choice<T: Copy>(
        &mut self,
        key: &'static str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>> {
        let choose = |text: String| {
            let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
            let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(" or ");
            chosen
                .map(|(_, value)| *value)
                .ok_or_else(|| anyhow!("{key} cannot be {text:?}; zooka takes {}", names()))
        };
        self.text(key).map(choose).transpose()
    }

    pub fn flag(&mut self, key: &'static str, default: bool) -> Result<bool> {
        Ok(self.choice(key, &[("true", true), ("false", false)])?.unwrap_or(default))
    }

    /// Kafka's keys of TLS and SASL.
    pub fn security(&mut self) -> Result<ClientSecurity> {
        self.known.extend(["security.protocol", "sasl.mechanism", "sasl.jaas.config"]);
        let given = self.given.extract_if(.., |key, _| ClientSecurity::reads(key));
        Ok(ClientSecurity::from_properties(&given.collect())?)
    }

    /// Warns of each option that nothing read.
    pub fn finish(self) {
        for key in self.given.keys() {
            let nearest = properties::nearest(key, self.known.iter().copied());
            let hint = nearest.map(|name| format!("; did you mean {name}?")).unwrap_or_default();
            output::note(format_args!("warning: {key:?} is ignored{hint}"));
        }
    }
}

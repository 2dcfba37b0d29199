//! Settings as DescribeConfigs shows them.

use std::collections::BTreeSet;

use crate::providers::has_reference;
use crate::setting::{Scope, Setting};
use crate::table::{self, topic};
use crate::value::Value;
use crate::{BrokerConfig, Kind, Properties, TopicConfig};

/// The discriminant is the id in DescribeConfigs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Topic = 1,
    PerBroker = 2,
    ClusterWide = 3,
    File = 4,
    Default = 5,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Synonym {
    pub name: String,
    pub value: Option<String>,
    pub source: Source,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Described {
    pub name: String,
    /// `None` if it is unset, unreadable or sensitive.
    pub value: Option<String>,
    pub source: Source,
    /// Each place that gives it a value, the strongest first.
    pub synonyms: Vec<Synonym>,
    /// `None` for a key that is not in the table.
    pub kind: Option<Kind>,
    pub read_only: bool,
    pub sensitive: bool,
    pub help: Option<&'static str>,
}

/// Whether a broker key may hold a secret. An unknown one may, since it may belong to a plug-in.
pub fn is_sensitive(name: &str) -> bool {
    crate::table::broker_setting(name).is_none_or(|setting| setting.kind == Kind::Password)
}

impl Described {
    fn new(
        name: &str,
        setting: Option<&Setting>,
        value: Option<String>,
        mut synonyms: Vec<Synonym>,
    ) -> Described {
        // An unknown key may be a plug-in's secret.
        let sensitive = setting.is_none_or(|setting| setting.kind == Kind::Password);
        if sensitive {
            synonyms.iter_mut().for_each(|synonym| synonym.value = None);
        }
        Described {
            name: name.to_owned(),
            value: value.filter(|_| !sensitive),
            source: synonyms.first().map_or(Source::Default, |synonym| synonym.source),
            synonyms,
            kind: setting.map(|setting| setting.kind),
            read_only: setting.is_none_or(|setting| setting.scope == Scope::ReadOnly),
            sensitive,
            help: setting.map(|setting| setting.help),
        }
    }
}

impl BrokerConfig {
    pub fn describe(&self) -> Vec<Described> {
        let in_table = table::broker_settings()
            .zip(&self.values.0)
            .filter(|(setting, _)| !setting.unlisted || self.layers.text(setting.name).is_some())
            .map(|(setting, value)| {
                let synonyms = self.synonyms(setting.name);
                Described::new(
                    setting.name,
                    Some(setting),
                    self.show_value(value, &synonyms),
                    synonyms,
                )
            });
        let given = self.layers.list_entries().into_iter().flat_map(Properties::keys);
        let unreadable = [&self.layers.cluster_wide, &self.layers.per_broker].into_iter();
        let names: BTreeSet<_> =
            given.chain(unreadable.flat_map(|it| it.entry_errors.keys())).collect();
        let others = names.into_iter().filter(|name| table::position(table::AREAS, name).is_none());
        in_table.chain(others.map(|name| describe_by_synonyms(name, self.synonyms(name)))).collect()
    }

    /// Only what is set for the whole cluster.
    pub fn describe_cluster_defaults(&self) -> Vec<Described> {
        let layer = &self.layers.cluster_wide;
        let names: BTreeSet<_> = layer.entries.keys().chain(layer.entry_errors.keys()).collect();
        let describe = |name: &String| {
            let mut synonyms = self.synonyms(name);
            synonyms.retain(|synonym| synonym.source == Source::ClusterWide);
            describe_by_synonyms(name, synonyms)
        };
        names.into_iter().map(describe).collect()
    }

    /// An unreadable value is null, and text from a config provider is shown as its reference.
    fn show_value(&self, value: &Value, synonyms: &[Synonym]) -> Option<String> {
        match synonyms.first().map(|synonym| &synonym.value) {
            Some(None) => None,
            Some(Some(written)) if matches!(value, Value::Text(_)) && has_reference(written) => {
                Some(written.clone())
            }
            _ => text(value),
        }
    }

    /// The text of `name` as it was written. The inner `None` stands for an unreadable value.
    fn get_written_text(&self, source: Source, name: &str) -> Option<Option<String>> {
        let layers = &self.layers;
        let layer = match source {
            Source::PerBroker => &layers.per_broker,
            Source::ClusterWide => &layers.cluster_wide,
            Source::File => {
                let unresolved = layers.file_substitutions.unresolved.get(name);
                return unresolved.or(layers.file.get(name)).cloned().map(Some);
            }
            Source::Topic | Source::Default => {
                let setting = table::broker_setting(name).filter(|row| row.name == name)?;
                return setting.default.map(|text| Some(text.into()));
            }
        };
        if layer.entry_errors.contains_key(name) {
            return Some(None);
        }
        layer.substitutions.unresolved.get(name).or(layer.entries.get(name)).cloned().map(Some)
    }

    /// As in Kafka, the list starts where `name` itself first has a value.
    fn synonyms(&self, name: &str) -> Vec<Synonym> {
        let family = topic::SETTINGS.iter().find(|row| row.broker_keys.contains(&name));
        let names = match (family, table::broker_setting(name)) {
            (Some(row), _) => row.broker_keys.to_vec(),
            (None, Some(base)) if base.name != name => vec![name, base.name],
            (None, _) => vec![name],
        };
        [Source::PerBroker, Source::ClusterWide, Source::File, Source::Default]
            .into_iter()
            .flat_map(|source| names.iter().map(move |name| (source, *name)))
            .filter_map(|(source, name)| {
                Some(Synonym {
                    value: self.get_written_text(source, name)?,
                    name: name.to_owned(),
                    source,
                })
            })
            .skip_while(|synonym| synonym.name != name)
            .collect()
    }
}

impl TopicConfig {
    pub fn describe(&self, broker: &BrokerConfig) -> Vec<Described> {
        let describe = |(setting, value): (&Setting, &Value)| {
            let value = text(value).filter(|_| !self.unreadable_keys.contains(&setting.name));
            let has_override = self.overrides().contains_key(setting.name)
                || self.invalid_overrides.contains_key(setting.name);
            let own = has_override.then(|| Synonym {
                name: setting.name.to_owned(),
                value: value.clone(),
                source: Source::Topic,
            });
            let inherited = setting.broker_keys.first().map(|name| broker.synonyms(name));
            let synonyms = own.into_iter().chain(inherited.unwrap_or_default()).collect();
            let described = Described::new(setting.name, Some(setting), value, synonyms);
            Described { read_only: false, ..described }
        };
        let rows = topic::SETTINGS.iter().zip(&self.values);
        let described = rows.map(|row| (row.0.unlisted, describe(row)));
        let listed = described.filter(|(unlisted, it)| !unlisted || it.source != Source::Default);
        listed.map(|(_, described)| described).collect()
    }
}

fn describe_by_synonyms(name: &str, synonyms: Vec<Synonym>) -> Described {
    let value = synonyms.iter().find(|it| it.name == name).and_then(|it| it.value.clone());
    Described::new(name, table::broker_setting(name), value, synonyms)
}

fn text(value: &Value) -> Option<String> {
    (*value != Value::Unset).then(|| value.to_string())
}

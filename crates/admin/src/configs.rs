//! The settings of topics and brokers.

use std::collections::{BTreeMap, HashMap};

use zooka_types::{BrokerId, TopicName};
use zooka_wire::StrBytes;
use zooka_wire::convert::text;
use zooka_wire::messages::describe_configs_request::DescribeConfigsResource;
use zooka_wire::messages::describe_configs_response::DescribeConfigsResourceResult;
use zooka_wire::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use zooka_wire::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};

use crate::error::check;
use crate::{Client, Error, Result, Target};

const SET: i8 = 0;
const DELETE: i8 = 1;

/// Keeps a response to a few megabytes.
const RESOURCES_PER_REQUEST: usize = 1000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Resource {
    Topic(TopicName),
    Broker(BrokerId),
    /// What is set for every broker.
    BrokerDefaults,
    BrokerLoggers(BrokerId),
}

/// New values. `None` removes the key.
pub type ConfigChanges = BTreeMap<String, Option<String>>;

/// Where a value comes from, by its id on the wire.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ConfigSource(i8);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConfigEntry {
    pub name: String,
    /// `None` if it is unset or sensitive.
    pub value: Option<String>,
    pub is_default: bool,
    /// It was set on this very resource, while the cluster ran.
    pub is_own: bool,
    pub is_sensitive: bool,
    /// Each place that gives it a value, the strongest first. Only `explain_configs` asks for them.
    pub synonyms: Vec<Synonym>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Synonym {
    pub source: ConfigSource,
    pub name: String,
    pub value: Option<String>,
}

impl ConfigSource {
    const DEFAULT: ConfigSource = ConfigSource(5);

    /// As Kafka's tools spell it.
    pub fn name(self) -> &'static str {
        match self.0 {
            1 => "DYNAMIC_TOPIC_CONFIG",
            2 => "DYNAMIC_BROKER_CONFIG",
            3 => "DYNAMIC_DEFAULT_BROKER_CONFIG",
            4 => "STATIC_BROKER_CONFIG",
            5 => "DEFAULT_CONFIG",
            6 => "DYNAMIC_BROKER_LOGGER_CONFIG",
            _ => "UNKNOWN",
        }
    }
}

impl Resource {
    /// Its type and name on the wire, and the source of what is set on it.
    fn to_wire(&self) -> (i8, StrBytes, ConfigSource) {
        match self {
            Resource::Topic(name) => (2, text(name), ConfigSource(1)),
            Resource::Broker(id) => (4, id.to_string().into(), ConfigSource(2)),
            Resource::BrokerDefaults => (4, text(""), ConfigSource(3)),
            Resource::BrokerLoggers(id) => (8, id.to_string().into(), ConfigSource(6)),
        }
    }
}

/// Topics share requests, and each broker is asked about itself.
fn requests<T>(
    items: &[T],
    resource: fn(&T) -> &Resource,
) -> impl Iterator<Item = (Target<'static>, &[T])> {
    let is_topic = move |item: &T| matches!(resource(item), Resource::Topic(_));
    let runs = items.chunk_by(move |a, b| is_topic(a) && is_topic(b));
    runs.flat_map(|run| run.chunks(RESOURCES_PER_REQUEST)).map(move |chunk| {
        match resource(&chunk[0]) {
            Resource::Broker(id) | Resource::BrokerLoggers(id) => (Target::Broker(*id), chunk),
            _ => (Target::Any, chunk),
        }
    })
}

impl Client {
    /// The entries of each resource, sorted by name.
    pub async fn describe_configs(
        &mut self,
        resources: &[Resource],
    ) -> Result<Vec<Vec<ConfigEntry>>> {
        self.read_configs(resources, false).await
    }

    /// As `describe_configs`, with synonyms.
    pub async fn explain_configs(
        &mut self,
        resources: &[Resource],
    ) -> Result<Vec<Vec<ConfigEntry>>> {
        self.read_configs(resources, true).await
    }

    async fn read_configs(
        &mut self,
        resources: &[Resource],
        with_synonyms: bool,
    ) -> Result<Vec<Vec<ConfigEntry>>> {
        let mut described = Vec::new();
        for (target, chunk) in requests(resources, |resource| resource) {
            let wanted = chunk.iter().map(Resource::to_wire).map(|(kind, name, _)| {
                DescribeConfigsResource::default()
                    .with_resource_type(kind)
                    .with_resource_name(name)
                    .with_configuration_keys(None)
            });
            let request = DescribeConfigsRequest::default()
                .with_resources(wanted.collect())
                .with_include_synonyms(with_synonyms);
            let response =
                self.retrying(async |client| client.call(target, &request, 4).await).await?;
            let results: HashMap<_, _> =
                response.results.iter().map(|result| (&result.resource_name, result)).collect();
            for (_, name, own) in chunk.iter().map(Resource::to_wire) {
                let result = results.get(&name).ok_or_else(|| {
                    Error::Unreadable(format!("the settings of {name}: the broker left them out"))
                })?;
                check(result.error_code, result.error_message.as_ref(), &name)?;
                let mut entries: Vec<_> =
                    result.configs.iter().map(|entry| config_entry(entry, own)).collect();
                entries.sort_by(|a, b| a.name.cmp(&b.name));
                described.push(entries);
            }
        }
        Ok(described)
    }

    /// Leaves every other key as it is. It stops at the first refusal.
    pub async fn alter_configs(&mut self, changes: &[(Resource, ConfigChanges)]) -> Result<()> {
        for (target, chunk) in requests(changes, |(resource, _)| resource) {
            let resources = chunk.iter().map(|(resource, changes)| {
                let configs = changes.iter().map(|(key, value)| {
                    AlterableConfig::default()
                        .with_name(text(key))
                        .with_config_operation(if value.is_some() { SET } else { DELETE })
                        .with_value(value.as_deref().map(text))
                });
                let (kind, name, _) = resource.to_wire();
                AlterConfigsResource::default()
                    .with_resource_type(kind)
                    .with_resource_name(name)
                    .with_configs(configs.collect())
            });
            let request =
                IncrementalAlterConfigsRequest::default().with_resources(resources.collect());
            self.retrying(async |client| {
                let results = client.call(target, &request, 1).await?.responses;
                results.iter().try_for_each(|result| {
                    check(result.error_code, result.error_message.as_ref(), &result.resource_name)
                })
            })
            .await?;
        }
        Ok(())
    }
}

fn config_entry(entry: &DescribeConfigsResourceResult, own: ConfigSource) -> ConfigEntry {
    let source = ConfigSource(entry.config_source);
    let synonyms = entry.synonyms.iter().map(|synonym| Synonym {
        source: ConfigSource(synonym.source),
        name: synonym.name.to_string(),
        value: synonym.value.as_ref().map(ToString::to_string),
    });
    ConfigEntry {
        name: entry.name.to_string(),
        value: entry.value.as_ref().map(ToString::to_string),
        is_default: entry.is_default || source == ConfigSource::DEFAULT,
        is_own: source == own,
        is_sensitive: entry.is_sensitive,
        synonyms: synonyms.collect(),
    }
}

//! DescribeConfigs (key 32). v1 adds sources and synonyms, and v3 types and documentation.

use std::collections::{BTreeSet, HashMap, HashSet};

use zooka_config::{BrokerConfig, Described, Source, TopicConfig};
use zooka_types::{ApiError, BrokerId, ErrorCode, TopicName};
use zooka_wire::convert::text;
use zooka_wire::messages::describe_configs_request::DescribeConfigsResource;
use zooka_wire::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use zooka_wire::messages::{DescribeConfigsRequest, DescribeConfigsResponse};
use zooka_znodes::ConfigEntity;

use super::{BROKER, BROKER_LOGGER, TOPIC, guardian};
use crate::Broker;
use crate::broker::blocking;
use crate::handlers::{Context, Operation, Rights};

/// The overrides of each topic that was asked for and exists.
type Overrides = HashMap<TopicName, Result<zooka_config::Properties, ApiError>>;

pub(super) async fn handle(
    cx: Context,
    rights: Rights,
    mut request: DescribeConfigsRequest,
) -> DescribeConfigsResponse {
    // Repeats would let a short request ask for an answer of any size.
    let mut seen = HashSet::new();
    request
        .resources
        .retain(|resource| seen.insert((resource.resource_type, resource.resource_name.clone())));
    let mut refused = Vec::new();
    request.resources.retain(|resource| {
        let guardian = guardian(resource.resource_type, &resource.resource_name);
        let refusal = rights.require(Operation::DescribeConfigs, guardian).err();
        refused.extend(refusal.map(|code| echo(resource).with_error_code(code.code())));
        refusal.is_none()
    });
    let overrides = read_overrides(&cx.broker, &request.resources).await;
    blocking(move || {
        let config = cx.broker.config();
        let results = request.resources.iter().map(|resource| {
            let result = echo(resource);
            match describe(resource, cx.broker.id, &config, &overrides) {
                Ok(mut entries) => {
                    if let Some(keys) =
                        resource.configuration_keys.as_ref().filter(|keys| !keys.is_empty())
                    {
                        entries.retain(|entry| keys.iter().any(|key| key.as_str() == entry.name));
                    }
                    let entries =
                        entries.into_iter().map(|entry| to_wire(entry, &request, cx.version));
                    result.with_configs(entries.collect())
                }
                Err(error) => result
                    .with_error_code(error.code.code())
                    .with_error_message(error.message.map(Into::into)),
            }
        });
        DescribeConfigsResponse::default().with_results(results.chain(refused).collect())
    })
    .await
}

fn echo(resource: &DescribeConfigsResource) -> DescribeConfigsResult {
    DescribeConfigsResult::default()
        .with_resource_type(resource.resource_type)
        .with_resource_name(resource.resource_name.clone())
}

/// From ZooKeeper, since a broker follows the settings of only the topics that it holds.
async fn read_overrides(broker: &Broker, resources: &[DescribeConfigsResource]) -> Overrides {
    let view = broker.cluster.view();
    let names: BTreeSet<TopicName> = resources
        .iter()
        .filter(|resource| resource.resource_type == TOPIC)
        .filter_map(|resource| resource.resource_name.parse().ok())
        .filter(|name: &TopicName| view.topics.contains_key(name))
        .collect();
    if names.is_empty() {
        return Overrides::new();
    }
    let entities: Vec<_> = names.iter().cloned().map(ConfigEntity::Topic).collect();
    match broker.zk.configs(&entities).await {
        Ok(read) => {
            let read = read
                .into_iter()
                .map(|read| read.map_err(|error| ErrorCode::InvalidConfig.because(error)));
            names.into_iter().zip(read).collect()
        }
        Err(error) => {
            let error = ErrorCode::RequestTimedOut.because(error);
            names.into_iter().map(|name| (name, Err(error.clone()))).collect()
        }
    }
}

fn describe(
    resource: &DescribeConfigsResource,
    id: BrokerId,
    config: &BrokerConfig,
    overrides: &Overrides,
) -> Result<Vec<Described>, ApiError> {
    let name = resource.resource_name.as_str();
    let is_ours = name.parse() == Ok(id.0);
    if matches!(resource.resource_type, TOPIC | BROKER) {
        config.check_layers_readable().map_err(|error| ErrorCode::InvalidConfig.because(error))?;
    }
    match resource.resource_type {
        TOPIC => {
            TopicName::new(name)
                .map_err(|error| ErrorCode::InvalidTopicException.because(error))?;
            let overrides = overrides.get(name).ok_or(ErrorCode::UnknownTopicOrPartition)?;
            Ok(TopicConfig::new(config, overrides.as_ref().map_err(ApiError::clone)?)
                .describe(config))
        }
        BROKER if name.is_empty() => Ok(config.describe_cluster_defaults()),
        BROKER if is_ours => Ok(config.describe()),
        // zooka has none of Java's loggers.
        BROKER_LOGGER if is_ours => Ok(Vec::new()),
        BROKER | BROKER_LOGGER => Err(ErrorCode::InvalidRequest
            .because(format_args!("this is broker {id}; ask each broker for its own settings"))),
        other => Err(ErrorCode::InvalidRequest
            .because(format_args!("resources of type {other} have no settings"))),
    }
}

fn to_wire(
    entry: Described,
    request: &DescribeConfigsRequest,
    version: i16,
) -> DescribeConfigsResourceResult {
    let mut wire = DescribeConfigsResourceResult::default()
        .with_name(entry.name.into())
        .with_value(entry.value.map(Into::into))
        .with_read_only(entry.read_only)
        .with_is_sensitive(entry.sensitive);
    match version {
        0 => wire.is_default = entry.source == Source::Default,
        _ => wire.config_source = entry.source as i8,
    }
    if request.include_synonyms {
        let synonyms = entry.synonyms.into_iter().map(|synonym| {
            DescribeConfigsSynonym::default()
                .with_name(synonym.name.into())
                .with_value(synonym.value.map(Into::into))
                .with_source(synonym.source as i8)
        });
        wire.synonyms = synonyms.collect();
    }
    if version >= 3 {
        wire.config_type = entry.kind.map_or(0, |kind| kind as i8);
        wire.documentation = entry.help.filter(|_| request.include_documentation).map(text);
    }
    wire
}

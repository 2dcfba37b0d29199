//! CreateTopics (key 19). v1 adds `validate_only` and messages, v5 answers with the topic's
//! settings and sizes, and v7 with its id.

use std::time::Duration;

use zooka_config::properties::Properties;
use zooka_config::{Owner, TopicConfig, keys};
use zooka_controller::placement::check_replicas;
use zooka_types::{ApiError, BrokerId, ErrorCode, TopicName};
use zooka_wire::convert::{brokers_from_wire, text, topic_id_to_wire};
use zooka_wire::messages::create_topics_request::CreatableTopic;
use zooka_wire::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use zooka_wire::messages::{CreateTopicsRequest, CreateTopicsResponse};

use super::{
    Context, Deadline, check_controller, code_and_message, has_leaders, in_batches, repeated,
};
use crate::controller::NewTopic;
use crate::handlers::{Operation, Resource, Rights};
use crate::quotas::Mutations;

/// In place of the partition count or the replication factor: the broker's default.
const UNSET: i32 = -1;
const DELETION_PATIENCE: Duration = Duration::from_secs(2);

/// What is left to know of a topic once it is written.
struct Created {
    topic: NewTopic,
    partitions: i32,
    replication_factor: i16,
}

pub(super) async fn handle(
    cx: Context,
    rights: Rights,
    request: CreateTopicsRequest,
) -> CreateTopicsResponse {
    let deadline = Deadline::after(request.timeout_ms);
    let active = check_controller(&cx).await;
    let twice = repeated(request.topics.iter().map(|topic| NewTopic::metric_name(&topic.name)));
    let mutations = &Mutations::of(&cx, cx.version >= 6);
    let mut work = Vec::new();
    for asked in &request.topics {
        let is_repeated = twice.contains(&NewTopic::metric_name(&asked.name));
        let (cx, rights, validate_only) = (&cx, &rights, request.validate_only);
        work.push(async move {
            active?;
            if is_repeated {
                return Err(ErrorCode::InvalidRequest.because(
                    "the request names this topic twice ('.' and '_' count as the same)",
                ));
            }
            rights.require_creation(&asked.name)?;
            create(cx, mutations, asked, validate_only).await
        });
    }
    let mut results = Vec::new();
    for (asked, mut outcome) in request.topics.iter().zip(in_batches(work).await) {
        if let Ok(Created { topic, partitions, .. }) = &outcome
            && !request.validate_only
        {
            let led = deadline.wait_until(&cx, |view| {
                let found = view.topics.get(&topic.name).filter(|found| found.id == Some(topic.id));
                found.is_some_and(|found| has_leaders(found, 0..*partitions))
            });
            outcome = led.await.and(outcome);
        }
        let (code, message) = code_and_message(&outcome);
        let result = match outcome {
            Ok(created) => describe(&cx, &rights, &created, request.validate_only),
            Err(_) => CreatableTopicResult::default(),
        };
        results.push(
            result.with_name(asked.name.clone()).with_error_code(code).with_error_message(message),
        );
    }
    CreateTopicsResponse::default()
        .with_topics(results)
        .with_throttle_time_ms(mutations.throttle_ms())
}

async fn create(
    cx: &Context,
    mutations: &Mutations<'_>,
    asked: &CreatableTopic,
    validate_only: bool,
) -> Result<Created, ApiError> {
    let name = TopicName::new(&asked.name);
    let name = name.map_err(|cause| ErrorCode::InvalidTopicException.because(cause))?;
    NewTopic::check_name(&cx.broker, &name, DELETION_PATIENCE).await?;
    let mut topic = NewTopic::new(name, replicas(cx, asked)?, settings(cx, asked)?);
    if !validate_only {
        mutations.spend(topic.replicas.len())?;
        topic.write(&cx.broker).await?;
        tracing::info!("created topic {} with {} partition(s)", topic.name, topic.replicas.len());
    }
    let replicas = std::mem::take(&mut topic.replicas);
    let replication_factor = replicas.first().map_or(0, Vec::len).try_into().unwrap_or(i16::MAX);
    Ok(Created { topic, partitions: replicas.len() as i32, replication_factor })
}

fn replicas(cx: &Context, asked: &CreatableTopic) -> Result<Vec<Vec<BrokerId>>, ApiError> {
    let sizes = (asked.num_partitions, i32::from(asked.replication_factor));
    if asked.assignments.is_empty() {
        let config = cx.broker.config();
        let or_default = |size, key| if size == UNSET { config.get(key) } else { size };
        let partitions = or_default(sizes.0, keys::NUM_PARTITIONS);
        let factor = or_default(sizes.1, keys::DEFAULT_REPLICATION_FACTOR);
        return NewTopic::place(&cx.broker.cluster.view(), partitions, factor);
    }
    if sizes != (UNSET, UNSET) {
        return Err(ErrorCode::InvalidRequest.because(
            "give either the replicas of each partition, or a partition count and a \
             replication factor, but not both",
        ));
    }
    let mut chosen: Vec<_> = asked.assignments.iter().collect();
    chosen.sort_by_key(|assignment| assignment.partition_index);
    if !chosen.iter().zip(0..).all(|(assignment, index)| assignment.partition_index == index) {
        return Err(ErrorCode::InvalidReplicaAssignment
            .because("partitions must be numbered from 0, with no gap or repeat"));
    }
    let replicas: Vec<_> = chosen.iter().map(|each| brokers_from_wire(&each.broker_ids)).collect();
    check_replicas(&replicas).map(|()| replicas)
}

fn settings(cx: &Context, asked: &CreatableTopic) -> Result<Properties, ApiError> {
    let mut settings = Properties::new();
    for setting in &asked.configs {
        let name = setting.name.as_str();
        let value = setting.value.as_ref().ok_or_else(|| {
            ErrorCode::InvalidConfig.because(format_args!("the setting {name:?} has no value"))
        })?;
        settings.insert(name.to_owned(), value.to_string());
    }
    Owner::Topic.respell(&mut settings);
    let checked = TopicConfig::check(&cx.broker.config(), &settings);
    checked.map(|()| settings).map_err(|cause| ErrorCode::InvalidConfig.because(cause))
}

fn describe(
    cx: &Context,
    rights: &Rights,
    created: &Created,
    validate_only: bool,
) -> CreatableTopicResult {
    let result = CreatableTopicResult::default()
        .with_topic_id(topic_id_to_wire((!validate_only).then_some(created.topic.id)));
    if !rights.allows(Operation::DescribeConfigs, Resource::Topic(&created.topic.name)) {
        return result.with_topic_config_error_code(ErrorCode::TopicAuthorizationFailed.code());
    }
    let config = cx.broker.config();
    let settings = TopicConfig::new(&config, &created.topic.config).describe(&config);
    let settings = settings.into_iter().map(|setting| {
        CreatableTopicConfigs::default()
            .with_name(text(&setting.name))
            .with_value(setting.value.as_deref().map(text))
            .with_read_only(setting.read_only)
            .with_config_source(setting.source as i8)
            .with_is_sensitive(setting.sensitive)
    });
    result
        .with_num_partitions(created.partitions)
        .with_replication_factor(created.replication_factor)
        .with_configs(Some(settings.collect()))
}

//! DeleteTopics (key 20). v3 has its own code for disabled deletion, v5 adds messages, and v6 can
//! name a topic by id.

use zooka_config::keys;
use zooka_types::{ApiError, ErrorCode, TopicId, TopicName};
use zooka_wire::convert::{topic_id_from_wire, topic_name};
use zooka_wire::messages::delete_topics_request::DeleteTopicState;
use zooka_wire::messages::delete_topics_response::DeletableTopicResult;
use zooka_wire::messages::{DeleteTopicsRequest, DeleteTopicsResponse};

use super::{Context, Deadline, check_controller, code_and_message, in_batches};
use crate::cluster_view::ClusterView;
use crate::handlers::{Operation, Resource, Rights};
use crate::quotas::Mutations;

pub(super) async fn handle(
    cx: Context,
    rights: Rights,
    request: DeleteTopicsRequest,
) -> DeleteTopicsResponse {
    let deadline = Deadline::after(request.timeout_ms);
    let by_name = request.topic_names.into_iter();
    let by_name = by_name.map(|name| DeleteTopicState::default().with_name(Some(name)));
    let topics: Vec<_> = by_name.chain(request.topics).collect();
    let allowed = check_allowed(&cx).await;
    let (view, mutations) = (&cx.broker.cluster.view(), &Mutations::of(&cx, cx.version >= 5));
    let (mut names, mut work) = (Vec::new(), Vec::new());
    for asked in &topics {
        let (found, broker) =
            (allowed.clone().and_then(|()| find(view, &rights, asked)), &cx.broker);
        let found_name = topic_id_from_wire(asked.topic_id).and_then(|id| view.topic_name(id));
        let found_name =
            found_name.filter(|name| rights.allows(Operation::Describe, Resource::Topic(name)));
        names.push(asked.name.clone().or(found_name.map(|name| topic_name(name))));
        work.push(async move {
            let (name, id) = found?;
            mutations.spend(view.topics.get(&name).map_or(0, |topic| topic.partitions.len()))?;
            broker.zk.mark_for_deletion(&name).await?;
            Ok::<_, ApiError>((name, id))
        });
    }
    let mut results = Vec::new();
    for ((asked, name), marked) in topics.iter().zip(names).zip(in_batches(work).await) {
        let outcome = match marked {
            Ok((name, id)) => {
                let is_gone =
                    |view: &ClusterView| view.topics.get(&name).is_none_or(|t| t.id != id);
                deadline.wait_until(&cx, is_gone).await
            }
            Err(error) => Err(error),
        };
        let (code, message) = code_and_message(&outcome);
        let result = DeletableTopicResult::default().with_name(name).with_topic_id(asked.topic_id);
        results.push(result.with_error_code(code).with_error_message(message));
    }
    DeleteTopicsResponse::default()
        .with_responses(results)
        .with_throttle_time_ms(mutations.throttle_ms())
}

async fn check_allowed(cx: &Context) -> Result<(), ApiError> {
    check_controller(cx).await?;
    if cx.broker.config().get(keys::DELETE_TOPIC_ENABLE) {
        return Ok(());
    }
    let cause = "topics cannot be deleted while delete.topic.enable is false";
    tracing::warn!("refused a request from {}: {cause}", cx.peer.address);
    let code =
        if cx.version < 3 { ErrorCode::InvalidRequest } else { ErrorCode::TopicDeletionDisabled };
    Err(code.because(cause))
}

fn find(
    view: &ClusterView,
    rights: &Rights,
    asked: &DeleteTopicState,
) -> Result<(TopicName, Option<TopicId>), ApiError> {
    let name = match (&asked.name, topic_id_from_wire(asked.topic_id)) {
        (Some(name), None) => name.as_str(),
        (None, Some(id)) => {
            let name = view.topic_name(id).ok_or(ErrorCode::UnknownTopicId)?;
            rights.require(Operation::Describe, Resource::Topic(name))?;
            name
        }
        _ => return Err(ErrorCode::InvalidRequest.because("give either a topic's name or its id")),
    };
    rights.require(Operation::Delete, Resource::Topic(name))?;
    let (name, topic) =
        view.topics.get_key_value(name).ok_or(ErrorCode::UnknownTopicOrPartition)?;
    if name.is_internal() {
        return Err(ErrorCode::InvalidTopicException.because(format_args!(
            "internal topic {name} cannot be deleted, since it holds the coordinators' state"
        )));
    }
    Ok((name.clone(), topic.id))
}

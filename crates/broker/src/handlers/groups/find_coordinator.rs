//! FindCoordinator (key 10). v1 adds the key's type, v4 asks for several keys, and v6 knows share
//! groups.

use std::time::Duration;

use zooka_types::{ApiError, ErrorCode, TopicName};
use zooka_wire::convert::{broker_to_wire, text};
use zooka_wire::messages::find_coordinator_response::Coordinator;
use zooka_wire::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use zooka_wire::{Redirect, StrBytes};

use crate::handlers::{Context, Operation, Resource, Rights};

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
const SHARE: i8 = 2;

/// How long the first client waits for its topic, in place of being told to come back.
const CREATION_WAIT: Duration = Duration::from_secs(2);

pub(super) async fn handle(
    cx: Context,
    rights: Rights,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let keys = if cx.version < 4 { vec![request.key] } else { request.coordinator_keys };
    let (mut coordinators, mut ready) = (Vec::new(), None);
    for key in keys {
        let found = async {
            let topic = authorize(&cx, &rights, request.key_type, &key)?;
            if ready.is_none() {
                ready = Some(ensure_topic(&cx, topic).await);
            }
            ready.clone().transpose()?;
            let found = find(&cx, request.key_type, &key).await;
            found.ok_or(ApiError::from(ErrorCode::CoordinatorNotAvailable))
        };
        let found = found.await;
        coordinators.push(describe(key, found));
    }
    match coordinators.pop_if(|_| cx.version < 4) {
        None => FindCoordinatorResponse::default().with_coordinators(coordinators),
        Some(only) => FindCoordinatorResponse::default()
            .with_error_code(only.error_code)
            .with_error_message(only.error_message)
            .with_node_id(only.node_id)
            .with_host(only.host)
            .with_port(only.port),
    }
}

/// Gives the topic of the key's coordinators.
fn authorize(
    cx: &Context,
    rights: &Rights,
    key_type: i8,
    key: &str,
) -> Result<TopicName, ApiError> {
    let (resource, topic) = match key_type {
        GROUP => (Resource::Group(key), TopicName::consumer_offsets()),
        TRANSACTION => (Resource::TransactionalId(key), TopicName::transaction_state()),
        SHARE if cx.version >= 6 => {
            rights.require(Operation::ClusterAction, Resource::Cluster)?;
            return Err(ErrorCode::CoordinatorNotAvailable.into());
        }
        other => {
            let cause = format!("{other} is not a type of coordinator");
            return Err(ErrorCode::InvalidRequest.because(cause));
        }
    };
    rights.require(Operation::Describe, resource)?;
    Ok(topic)
}

async fn ensure_topic(cx: &Context, topic: TopicName) -> Result<(), ApiError> {
    cx.broker.introduced.wait().await;
    let name = topic.as_str();
    if cx.broker.cluster.view().topics.contains_key(name) {
        return Ok(());
    }
    // Such as too few brokers so far. Clients must keep trying, so the code is always the same.
    let unavailable = |cause| {
        ErrorCode::CoordinatorNotAvailable
            .because(format_args!("{name} cannot be created: {cause}"))
    };
    crate::controller::auto_create(&cx.broker, &topic).await.map_err(unavailable)?;
    let created = cx
        .broker
        .cluster
        .wait_for(CREATION_WAIT, |view| view.topics.contains_key(name).then_some(()));
    Ok(created.await.ok_or(ErrorCode::CoordinatorNotAvailable)?)
}

async fn find(cx: &Context, key_type: i8, key: &str) -> Option<Redirect> {
    let broker = &cx.broker;
    let (topic, index) = match key_type {
        GROUP => (TopicName::CONSUMER_OFFSETS, broker.groups.partition_for(broker, key).await?),
        _ => (
            TopicName::TRANSACTION_STATE,
            broker.transactions.coordinator.partition_for(broker, key).await?,
        ),
    };
    broker.cluster.view().leader(topic, index, &cx.peer.listener)
}

fn describe(key: StrBytes, found: Result<Redirect, ApiError>) -> Coordinator {
    let coordinator = Coordinator::default().with_key(key);
    match found {
        Ok(Redirect { leader, address, .. }) => coordinator
            .with_node_id(broker_to_wire(Some(leader)))
            .with_host(text(&address.host))
            .with_port(address.port.into()),
        Err(error) => coordinator
            .with_error_code(error.code.code())
            .with_error_message(Some(text(&error.to_string())))
            .with_node_id(broker_to_wire(None))
            .with_port(-1),
    }
}

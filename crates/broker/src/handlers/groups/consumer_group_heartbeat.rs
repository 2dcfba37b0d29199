//! ConsumerGroupHeartbeat (key 68). From v1 a member makes up its own id, and can subscribe to a
//! pattern.

use std::sync::Arc;
use std::time::Duration;

use zooka_access::host_text;
use zooka_groups::{
    Answer, Beat, Generation, Identity, Request, Sight, Standing, Text, by_topic, claimed,
};
use zooka_types::{ApiError, ErrorCode, TopicName};
use zooka_wire::consumer_group::{
    Assignment, ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, TopicPartitions,
};

use super::{ask, mismatch};
use crate::handlers::{Context, Operation, Resource, Rights};

pub(super) async fn handle(
    cx: Context,
    rights: Rights,
    request: ConsumerGroupHeartbeatRequest,
) -> ConsumerGroupHeartbeatResponse {
    let standing = match beat(&cx, rights, request).await {
        Ok(standing) => standing,
        Err(error) => {
            let (error_code, error_message) = (error.code.code(), error.message);
            return ConsumerGroupHeartbeatResponse {
                error_code,
                error_message,
                ..Default::default()
            };
        }
    };
    let assignment = standing.assignment.map(|partitions| {
        let topics = by_topic(&partitions).into_iter();
        let topics =
            topics.map(|(id, partitions)| TopicPartitions { topic_id: Some(id), partitions });
        Assignment { topic_partitions: topics.collect() }
    });
    ConsumerGroupHeartbeatResponse {
        member_id: Some(standing.member_id.to_string()),
        member_epoch: standing.epoch.0,
        heartbeat_interval_ms: standing.interval.as_millis().try_into().unwrap_or(i32::MAX),
        assignment,
        ..Default::default()
    }
}

async fn beat(
    cx: &Context,
    rights: Rights,
    request: ConsumerGroupHeartbeatRequest,
) -> Result<Standing, ApiError> {
    rights.require(Operation::Read, Resource::Group(&request.group_id))?;
    for topic in request.subscribed_topic_names.iter().flatten() {
        rights.require(Operation::Describe, Resource::Topic(topic))?;
    }
    let epoch = Generation(request.member_epoch);
    cx.broker.introduced.wait().await;
    // Those who are members already carry on for as long as they can.
    if epoch == Generation::JOIN {
        cx.broker.consumer_protocol.check_offered(&cx.broker.config())?;
    }
    if request.group_id.is_empty() || (cx.version >= 1 && request.member_id.is_empty()) {
        return Err(ErrorCode::InvalidRequest.because("the group id or the member id is empty"));
    }
    let owned = request.topic_partitions.map(|topics| {
        let known = topics.into_iter().filter_map(|it| Some((it.topic_id?, it.partitions)));
        claimed(&Vec::from_iter(known))
    });
    let beat = Box::new(Beat {
        member: Identity {
            member_id: request.member_id.into(),
            instance_id: request.instance_id.map(Text::from),
        },
        epoch,
        client_id: cx.client_id.as_str().into(),
        client_host: format!("/{}", host_text(cx.peer.address.ip())).into(),
        rack: request.rack_id.map(Text::from),
        rebalance_timeout: request.rebalance_timeout_ms.try_into().ok().map(Duration::from_millis),
        // No topic will ever have an illegal name.
        topics: (request.subscribed_topic_names)
            .map(|names| names.iter().flat_map(|name| TopicName::new(name)).collect()),
        pattern: request.subscribed_topic_regex.map(Text::from),
        assignor: request.server_assignor.map(Text::from),
        owned: owned.transpose()?,
        sight: Sight {
            edition: rights.edition(),
            principal_and_host: rights.principal_and_host(),
            allows: Some(Arc::new(move |topic| {
                rights.allows(Operation::Describe, Resource::Topic(topic))
            })),
        },
    });
    match ask(cx, Request::ConsumerHeartbeat { group: request.group_id.into(), beat }).await? {
        Answer::Standing(standing) => Ok(standing),
        Answer::Refused(error) => Err(error),
        other => mismatch(other),
    }
}

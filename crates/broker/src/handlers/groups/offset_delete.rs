//! OffsetDelete (key 47), which has one version.

use zooka_groups::Request;
use zooka_wire::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use zooka_wire::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use super::{ask_each, codes, existing, own};
use crate::handlers::{Context, Operation, Resource, Rights};

pub(super) async fn handle(
    cx: Context,
    rights: Rights,
    request: OffsetDeleteRequest,
) -> OffsetDeleteResponse {
    if let Err(error) = rights.require(Operation::Delete, Resource::Group(&request.group_id)) {
        return OffsetDeleteResponse::default().with_error_code(error.code());
    }
    cx.broker.introduced.wait().await;
    let view = cx.broker.cluster.view();
    let mut asked = Vec::new();
    for topic in &request.topics {
        let right = rights.require(Operation::Read, Resource::Topic(&topic.name));
        let indexes = topic.partitions.iter().map(|sent| sent.partition_index);
        asked.extend(indexes.map(|index| right.and_then(|()| existing(&view, &topic.name, index))));
    }
    let refusals = asked.iter().map(|each| each.as_ref().err().copied()).collect();
    let partitions = asked.into_iter().flatten().collect();
    let mut next_code =
        match ask_each(&cx, Request::DeleteOffsets { group: own(&request.group_id), partitions })
            .await
        {
            Ok(outcomes) => codes(refusals, outcomes),
            Err(error) => return OffsetDeleteResponse::default().with_error_code(error.code()),
        };
    let topics =
        request.topics.into_iter().filter(|topic| !topic.partitions.is_empty()).map(|topic| {
            let partitions = topic.partitions.iter().map(|sent| {
                OffsetDeleteResponsePartition::default()
                    .with_partition_index(sent.partition_index)
                    .with_error_code(next_code())
            });
            OffsetDeleteResponseTopic::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        });
    OffsetDeleteResponse::default().with_topics(topics.collect())
}

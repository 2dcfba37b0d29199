//! WriteTxnMarkers (key 27), from a coordinator or from a tool that aborts a hanging transaction.
//!
//! The group coordinator reads its own log, so a marker in `__consumer_offsets` commits or drops
//! the producer's offsets there with no more done here.

use zooka_records::Marker;
use zooka_types::ErrorCode;
use zooka_wire::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use zooka_wire::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};

use super::writer;
use crate::handlers::{Context, Operation, Resource, Rights};
use crate::transactions::write_marker;

pub(super) async fn handle(
    cx: Context,
    rights: Rights,
    request: WriteTxnMarkersRequest,
) -> WriteTxnMarkersResponse {
    // A tool has the first of these rights, and a broker the second.
    let right = match rights.allows(Operation::Alter, Resource::Cluster) {
        true => Ok(()),
        false => rights.require(Operation::ClusterAction, Resource::Cluster),
    };
    // All are appended before any is waited for, so that they replicate together.
    let mut commits = Vec::new();
    for sent in &request.markers {
        let writer = writer(sent.producer_id, sent.producer_epoch);
        let marker =
            Marker { commit: sent.transaction_result, coordinator_epoch: sent.coordinator_epoch };
        for topic in &sent.topics {
            let write = |index: &i32| {
                right.map(|()| write_marker(&cx.broker, (&topic.name, *index), writer, marker))
            };
            commits.extend(topic.partition_indexes.iter().map(write));
        }
    }

    let (mut commits, mut response) = (commits.into_iter(), WriteTxnMarkersResponse::default());
    for sent in request.markers {
        let mut result = WritableTxnMarkerResult::default().with_producer_id(sent.producer_id);
        for topic in sent.topics {
            let mut partitions = Vec::new();
            for (index, commit) in topic.partition_indexes.into_iter().zip(&mut commits) {
                let code = ErrorCode::of(&async { commit?.await }.await);
                partitions.push(
                    WritableTxnMarkerPartitionResult::default()
                        .with_partition_index(index)
                        .with_error_code(code),
                );
            }
            result.topics.push(
                WritableTxnMarkerTopicResult::default()
                    .with_name(topic.name)
                    .with_partitions(partitions),
            );
        }
        response.markers.push(result);
    }
    response
}

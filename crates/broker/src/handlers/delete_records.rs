//! DeleteRecords (key 21). It is answered once every running replica has moved its log start.

use std::sync::Arc;
use std::time::Duration;

use zooka_types::{ErrorCode, Offset, Time};
use zooka_wire::messages::delete_records_request::DeleteRecordsPartition;
use zooka_wire::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use zooka_wire::messages::{DeleteRecordsRequest, DeleteRecordsResponse};

use super::{Context, Operation, Resource, Rights};
use crate::Broker;
use crate::broker::blocking;
use crate::replicas::Partition;

const HIGH_WATERMARK: i64 = -1;

/// A follower reports its log start with its next fetch. This request is too rare for the path
/// of a fetch to announce that.
const LOOK_AGAIN: Duration = Duration::from_millis(10);

/// A replica whose log now starts at or after this offset.
type Cut = Result<(Arc<Partition>, Offset), ErrorCode>;

pub(super) async fn handle(
    cx: Context,
    rights: Rights,
    request: DeleteRecordsRequest,
) -> DeleteRecordsResponse {
    let deadline = Time::now() + Duration::from_millis(request.timeout_ms.max(0) as u64);
    let (broker, topics) = (cx.broker.clone(), request.topics.clone());
    let cuts = blocking(move || {
        let wanted = topics.iter().flat_map(|topic| {
            let right = rights.require(Operation::Delete, Resource::Topic(&topic.name));
            let (broker, partitions) = (&broker, topic.partitions.iter());
            partitions.map(move |wanted| right.and_then(|()| cut(broker, &topic.name, wanted)))
        });
        let mut cuts: Vec<Cut> = wanted.collect();
        save(&broker, &mut cuts);
        cuts
    });
    let mut cuts = cuts.await.into_iter();
    let mut response = DeleteRecordsResponse::default();
    for topic in request.topics {
        let mut answer = DeleteRecordsTopicResult::default().with_name(topic.name);
        for (wanted, cut) in topic.partitions.iter().zip(&mut cuts) {
            let outcome = followed(&cx.broker, cut, deadline).await;
            let result = DeleteRecordsPartitionResult::default()
                .with_partition_index(wanted.partition_index)
                .with_error_code(ErrorCode::of(&outcome));
            answer.partitions.push(result.with_low_watermark(Offset::to_wire(outcome.ok())));
        }
        response.topics.push(answer);
    }
    response
}

fn cut(broker: &Broker, topic: &str, wanted: &DeleteRecordsPartition) -> Cut {
    let partition = broker.partition(topic, wanted.partition_index)?;
    if partition.id.topic.is_internal() {
        return Err(ErrorCode::InvalidTopicException);
    }
    let before = Some(Offset(wanted.offset)).filter(|offset| offset.0 != HIGH_WATERMARK);
    let start = partition.update(|replica| Ok(replica.delete_before(before)?));
    Ok((partition, start.map_err(|error| error.code)?))
}

/// Deleted records must not come back with a restart.
fn save(broker: &Broker, cuts: &mut [Cut]) {
    for dir in &broker.storage.dirs {
        let is_here = |cut: &Cut| cut.as_ref().is_ok_and(|(each, _)| Arc::ptr_eq(&each.dir(), dir));
        if cuts.iter().any(is_here)
            && let Err(error) = dir.logs.checkpoint([])
        {
            let code = dir.report(&error).code;
            cuts.iter_mut().filter(|cut| is_here(cut)).for_each(|cut| *cut = Err(code));
        }
    }
}

/// The lowest log start among the running replicas, once that has reached the cut.
async fn followed(broker: &Broker, cut: Cut, deadline: Time) -> Result<Offset, ErrorCode> {
    let (partition, start) = cut?;
    loop {
        let live = broker.cluster.view().brokers.clone();
        let lowest =
            partition.inspect(|replica| Ok(replica.low_watermark(|id| live.contains_key(&id))?));
        match lowest.map_err(|error| error.code)? {
            Some(lowest) if lowest >= start => return Ok(lowest),
            _ if Time::now() >= deadline => return Err(ErrorCode::RequestTimedOut),
            _ => tokio::time::sleep(LOOK_AGAIN).await,
        }
    }
}

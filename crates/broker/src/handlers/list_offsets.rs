//! ListOffsets (key 2). v0 lists where segments start, v1 searches by time, v2 adds the isolation
//! level, v4 leader epochs, v7 the largest timestamp, and v8 and v9 the bounds of tiered storage.

use std::collections::HashMap;

use tokio::task::block_in_place;
use zooka_log::Found;
use zooka_replication::{Failure, Isolation, Replica};
use zooka_types::{ErrorCode, LeaderEpoch, Offset, Timestamp};
use zooka_wire::messages::list_offsets_request::ListOffsetsPartition;
use zooka_wire::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use zooka_wire::messages::{ListOffsetsRequest, ListOffsetsResponse};

use super::{Context, Operation, Resource, Rights};

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const LARGEST_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;

#[derive(Clone, Copy, PartialEq)]
enum Asker {
    Consumer(Isolation),
    Follower,
    /// Replica id -2, which any replica answers. The controller compares logs with it.
    Inspector,
}

pub(super) async fn handle(
    cx: Context,
    rights: Rights,
    request: ListOffsetsRequest,
) -> ListOffsetsResponse {
    let asker = match request.replica_id.0 {
        -1 => Asker::Consumer(super::isolation(request.isolation_level)),
        -2 => Asker::Inspector,
        _ => Asker::Follower,
    };
    let mut mentions: HashMap<_, HashMap<i32, u32>> = HashMap::new();
    for topic in &request.topics {
        let mentions = mentions.entry(&topic.name).or_default();
        for query in &topic.partitions {
            *mentions.entry(query.partition_index).or_default() += 1;
        }
    }
    // The controller's inspection needs no right beyond those that Kafka's brokers have.
    let is_controller =
        asker == Asker::Inspector && rights.allows(Operation::ClusterAction, Resource::Cluster);
    let topics = request.topics.iter().map(|topic| {
        let right = match is_controller {
            true => Ok(()),
            false => rights.require(Operation::Describe, Resource::Topic(&topic.name)),
        };
        let mentions = &mentions[&topic.name];
        let partitions = topic.partitions.iter().map(|query| {
            let outcome = right.and_then(|()| match mentions[&query.partition_index] {
                2.. if cx.version > 0 => Err(ErrorCode::InvalidRequest),
                _ => answer(&cx, asker, &topic.name, query),
            });
            let error = ErrorCode::of(&outcome);
            outcome
                .unwrap_or_default()
                .with_partition_index(query.partition_index)
                .with_error_code(error)
        });
        let response = ListOffsetsTopicResponse::default().with_name(topic.name.clone());
        response.with_partitions(partitions.collect())
    });
    let mut queries = request.topics.iter().flat_map(|topic| &topic.partitions);
    let reads_files = queries.any(|query| !matches!(query.timestamp, LATEST | EARLIEST));
    let topics = if reads_files { block_in_place(|| topics.collect()) } else { topics.collect() };
    ListOffsetsResponse::default().with_topics(topics)
}

fn answer(
    cx: &Context,
    asker: Asker,
    topic: &str,
    query: &ListOffsetsPartition,
) -> Result<ListOffsetsPartitionResponse, ErrorCode> {
    let first_version = match query.timestamp {
        EARLIEST.. => 0,
        LARGEST_TIMESTAMP => 7,
        EARLIEST_LOCAL => 8,
        LATEST_TIERED => 9,
        _ => i16::MAX,
    };
    if cx.version < first_version {
        return Err(ErrorCode::UnsupportedVersion);
    }
    let partition = match cx.broker.partition(topic, query.partition_index) {
        Err(_) if asker == Asker::Inspector => return Err(ErrorCode::UnknownTopicOrPartition),
        found => found?,
    };
    let response = ListOffsetsPartitionResponse::default();
    let answered = partition.inspect(|replica| {
        if asker != Asker::Inspector {
            replica.check_leader(LeaderEpoch::from_wire(query.current_leader_epoch))?;
        }
        if cx.version == 0 {
            return Ok(response.with_old_style_offsets(segment_starts(replica, asker, query)?));
        }
        let Some(found) = find(replica, asker, query.timestamp)? else { return Ok(response) };
        let epoch = LeaderEpoch::to_wire(found.leader_epoch.filter(|_| cx.version >= 4));
        Ok(response
            .with_offset(found.offset.0)
            .with_timestamp(found.timestamp.0)
            .with_leader_epoch(epoch))
    });
    answered.map_err(|error| match error.code {
        ErrorCode::OffsetNotAvailable if cx.version < 5 => ErrorCode::LeaderNotAvailable,
        code => code,
    })
}

fn visible_end(replica: &mut Replica, asker: Asker) -> Offset {
    match asker {
        Asker::Consumer(isolation) => replica.readable_end(isolation),
        _ => replica.log.end_offset(),
    }
}

fn find(replica: &mut Replica, asker: Asker, timestamp: i64) -> Result<Option<Found>, Failure> {
    let at =
        |offset, leader_epoch| Some(Found { offset, timestamp: Timestamp::NONE, leader_epoch });
    let (start, end) = (replica.log.start_offset(), visible_end(replica, asker));
    // The end could go backwards for a client that has asked the previous leader.
    let end_is_unsure = matches!(asker, Asker::Consumer(_)) && replica.is_catching_up();
    let found = match timestamp {
        EARLIEST | EARLIEST_LOCAL => at(start, replica.log.epoch_at(start)),
        LATEST_TIERED => return Ok(None),
        LATEST if end_is_unsure => None,
        LATEST if asker == Asker::Inspector => {
            let (offset, epoch) = replica.get_election_log_end();
            at(offset, epoch)
        }
        LATEST => at(end, replica.leader_epoch()),
        LARGEST_TIMESTAMP => replica.log.max_timestamp()?.filter(|found| found.offset < end),
        _ => replica
            .log
            .offset_for_timestamp(Timestamp(timestamp))?
            .filter(|found| found.offset < end),
    };
    if found.is_none() && end_is_unsure {
        return Err(ErrorCode::OffsetNotAvailable.into());
    }
    Ok(found)
}

/// The log's end and the starts of the segments last written before the time, newest first.
fn segment_starts(
    replica: &mut Replica,
    asker: Asker,
    query: &ListOffsetsPartition,
) -> Result<Vec<i64>, Failure> {
    let (start, end) = (replica.log.start_offset(), visible_end(replica, asker));
    let mut marks = replica.log.segment_times()?;
    marks.push((end, Timestamp::now()));
    let mut offsets: Vec<i64> = match query.timestamp {
        EARLIEST => vec![start.0],
        time => marks
            .iter()
            .rev()
            .skip_while(|(_, written)| time != LATEST && written.0 > time)
            .map(|(offset, _)| (*offset).max(start).min(end).0)
            .collect(),
    };
    offsets.dedup();
    offsets.truncate(query.max_num_offsets.max(0) as usize);
    Ok(offsets)
}

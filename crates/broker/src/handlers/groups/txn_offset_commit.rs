//! TxnOffsetCommit (key 28): offsets that count only if their transaction commits. v2 adds the
//! leader epoch, and v3 names the member, so that the group can fence a producer.

use zooka_coordinator::machine::InTransaction;
use zooka_groups::{Commit, CommittedOffset, Generation, Request};
use zooka_types::{ErrorCode, LeaderEpoch, Timestamp, TopicName, TopicPartition};
use zooka_wire::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use zooka_wire::messages::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};

use super::{ask_each, codes, existing, identity, own};
use crate::handlers::transactions::writer;
use crate::handlers::{Context, Operation, Resource, Rights};
use crate::transactions::verify;

pub(super) async fn handle(
    cx: Context,
    rights: Rights,
    request: TxnOffsetCommitRequest,
) -> TxnOffsetCommitResponse {
    cx.broker.introduced.wait().await;
    let (view, now) = (cx.broker.cluster.view(), Timestamp::now());
    let right = rights
        .require(Operation::Write, Resource::TransactionalId(&request.transactional_id))
        .and_then(|()| rights.require(Operation::Read, Resource::Group(&request.group_id)));
    let (mut refusals, mut offsets) = (Vec::new(), Vec::new());
    for topic in &request.topics {
        let right =
            right.and_then(|()| rights.require(Operation::Read, Resource::Topic(&topic.name)));
        let topic_id = view.topics.get(topic.name.as_str()).and_then(|topic| topic.id);
        for sent in &topic.partitions {
            let partition = right.and_then(|()| existing(&view, &topic.name, sent.partition_index));
            refusals.push(partition.as_ref().err().copied());
            let offset = CommittedOffset {
                topic_id,
                offset: sent.committed_offset,
                leader_epoch: LeaderEpoch::from_wire(sent.committed_leader_epoch),
                metadata: sent.committed_metadata.as_ref().map(own).unwrap_or_default(),
                committed_at: now,
                expires_at: None,
            };
            offsets.extend(partition.map(|partition| (partition, offset)));
        }
    }

    let count = offsets.len();
    let outcomes = if count == 0 { Ok(Vec::new()) } else { commit(&cx, &request, offsets).await };
    let outcomes = outcomes.unwrap_or_else(|error| match error {
        // Clients this old would take the code for a fatal one.
        ErrorCode::CoordinatorLoadInProgress if cx.version < 2 => {
            vec![Err(ErrorCode::CoordinatorNotAvailable); count]
        }
        error => vec![Err(error); count],
    });

    let mut next_code = codes(refusals, outcomes);
    let topics =
        request.topics.into_iter().filter(|topic| !topic.partitions.is_empty()).map(|topic| {
            let partitions = topic.partitions.iter().map(|sent| {
                TxnOffsetCommitResponsePartition::default()
                    .with_partition_index(sent.partition_index)
                    .with_error_code(next_code())
            });
            TxnOffsetCommitResponseTopic::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        });
    TxnOffsetCommitResponse::default().with_topics(topics.collect())
}

async fn commit(
    cx: &Context,
    request: &TxnOffsetCommitRequest,
    offsets: Vec<(TopicPartition, CommittedOffset)>,
) -> Result<Vec<Result<(), ErrorCode>>, ErrorCode> {
    let index = cx.broker.groups.partition_for(&cx.broker, &request.group_id).await;
    let target = [(TopicName::CONSUMER_OFFSETS, index.ok_or(ErrorCode::NotCoordinator)?)];
    let writer = writer(request.producer_id, request.producer_epoch);
    let verdicts =
        verify(&cx.broker, &request.transactional_id, writer, &target, cx.version >= 4).await;
    let clearance = verdicts[0].map_err(|error| match error {
        ErrorCode::NotLeaderOrFollower | ErrorCode::KafkaStorageError => ErrorCode::NotCoordinator,
        ErrorCode::NotEnoughReplicas | ErrorCode::UnknownTopicOrPartition => {
            ErrorCode::CoordinatorNotAvailable
        }
        other => other,
    })?;
    let member = identity(&request.member_id, &request.group_instance_id);
    let commit = Commit { member, generation: Generation(request.generation_id), offsets };
    let transaction = InTransaction { writer, clearance };
    ask_each(
        cx,
        Request::CommitInTransaction { group: own(&request.group_id), commit, transaction },
    )
    .await
}

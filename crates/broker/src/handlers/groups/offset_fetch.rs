//! OffsetFetch (key 9). v0 reads from ZooKeeper. v2 can ask for all partitions and has an error for
//! the whole group, v5 adds the leader epoch, v7 `require_stable`, v8 asks for several groups,
//! and v9 names a member on the consumer protocol.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures_util::{StreamExt, stream};
use zooka_groups::{Answer, CommittedOffset, Generation, Request, Text};
use zooka_types::{ErrorCode, LeaderEpoch, TopicName, TopicPartition};
use zooka_wire::StrBytes;
use zooka_wire::convert::{text, topic_name};
use zooka_wire::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use zooka_wire::messages::{self, OffsetFetchRequest, OffsetFetchResponse};

use super::deleted_topics::find_deleted_topic_ids;
use super::{GROUPS_AT_ONCE, ask, mismatch, own, zookeeper_offsets};
use crate::handlers::{Context, Operation, Resource, Rights};

/// Of one group in one request, each with its own list of topics.
const MAX_MENTIONS: usize = 16;

type Asked = Option<Vec<(messages::TopicName, Vec<i32>)>>;
type Member = Option<(Text, Generation)>;
type Found = Result<Option<CommittedOffset>, ErrorCode>;

pub(super) async fn handle(
    cx: Context,
    rights: Rights,
    request: OffsetFetchRequest,
) -> OffsetFetchResponse {
    if cx.version < 8 {
        let asked = request.topics.map(|all| {
            all.into_iter().map(|topic| (topic.name, topic.partition_indexes)).collect()
        });
        return without_groups(
            fetch(&cx, &rights, &request.group_id, None, asked, request.require_stable).await,
        );
    }
    let (cx, rights) = (&cx, &rights);
    // A short request could otherwise ask for a large group's offsets without end.
    let (mut groups, mut mentions) = (request.groups, HashMap::<_, usize>::new());
    groups.retain(|group| {
        let count = mentions.entry((group.group_id.clone(), group.topics.is_some())).or_default();
        *count += 1;
        *count <= if group.topics.is_some() { MAX_MENTIONS } else { 1 }
    });
    let groups = stream::iter(groups).map(|group| async move {
        let asked = group.topics.map(|all| {
            all.into_iter().map(|topic| (topic.name, topic.partition_indexes)).collect()
        });
        let member = group.member_id.as_ref().filter(|_| group.member_epoch >= 0);
        let member = member.map(|id| (own(id), Generation(group.member_epoch)));
        fetch(cx, rights, &group.group_id, member, asked, request.require_stable)
            .await
            .with_group_id(group.group_id)
    });
    OffsetFetchResponse::default().with_groups(groups.buffered(GROUPS_AT_ONCE).collect().await)
}

async fn fetch(
    cx: &Context,
    rights: &Rights,
    group: &StrBytes,
    member: Member,
    asked: Asked,
    require_stable: bool,
) -> OffsetFetchResponseGroup {
    let right = rights.require(Operation::Describe, Resource::Group(group));
    // Every partition that was asked for gets an answer, even under a name that no topic can have.
    let mut topics = BTreeMap::<messages::TopicName, BTreeMap<i32, Found>>::new();
    let mut legal = BTreeSet::new();
    let nothing = if cx.version == 0 { Err(ErrorCode::UnknownTopicOrPartition) } else { Ok(None) };
    for (name, indexes) in asked.iter().flatten().filter(|(_, indexes)| !indexes.is_empty()) {
        let right = right.and_then(|()| rights.require(Operation::Describe, Resource::Topic(name)));
        let found = right.and(nothing.clone());
        let partitions = topics.entry(name.clone()).or_default();
        partitions.extend(indexes.iter().map(|index| (*index, found.clone())));
        if let (Ok(()), Ok(name)) = (right, TopicName::new(name)) {
            legal.extend(indexes.iter().map(|index| name.partition(*index)));
        }
    }
    let offsets = match right {
        Ok(()) => {
            look_up(cx, group, member, asked.map(|_| legal.into_iter().collect()), require_stable)
                .await
        }
        Err(refusal) => Err(refusal),
    };
    match offsets {
        Ok(mut offsets) => {
            offsets
                .retain(|(key, _)| rights.allows(Operation::Describe, Resource::Topic(&key.topic)));
            for (partition, found) in offsets {
                topics
                    .entry(topic_name(&partition.topic))
                    .or_default()
                    .insert(partition.index, found);
            }
        }
        Err(error) if cx.version < 2 => {
            topics
                .values_mut()
                .flat_map(BTreeMap::values_mut)
                .for_each(|found| *found = Err(error));
        }
        Err(error) => return OffsetFetchResponseGroup::default().with_error_code(error.code()),
    }
    let topics = topics.into_iter().map(|(name, partitions)| {
        OffsetFetchResponseTopics::default()
            .with_name(name)
            .with_partitions(partitions.into_iter().map(describe).collect())
    });
    OffsetFetchResponseGroup::default().with_topics(topics.collect())
}

async fn look_up(
    cx: &Context,
    group: &StrBytes,
    member: Member,
    partitions: Option<Vec<TopicPartition>>,
    require_stable: bool,
) -> Result<Vec<(TopicPartition, Found)>, ErrorCode> {
    if cx.version == 0 {
        return zookeeper_offsets::fetch(&cx.broker, group, partitions.unwrap_or_default()).await;
    }
    let request = Request::Fetch { group: own(group), partitions, require_stable, member };
    let mut offsets = match ask(cx, request).await? {
        Answer::Offsets(offsets) => offsets,
        other => mismatch(other),
    };
    let get_topic_id = |found: &Found| found.as_ref().ok()?.as_ref()?.topic_id;
    let topics = offsets.iter().filter_map(|(key, found)| Some((&key.topic, get_topic_id(found)?)));
    let deleted_ids = find_deleted_topic_ids(&cx.broker, topics.collect()).await?;
    offsets.retain(|(_, found)| get_topic_id(found).is_none_or(|id| !deleted_ids.contains(&id)));
    Ok(offsets)
}

fn describe((index, found): (i32, Found)) -> OffsetFetchResponsePartitions {
    let partition = OffsetFetchResponsePartitions::default().with_partition_index(index);
    let Ok(Some(found)) = found else {
        return partition.with_committed_offset(-1).with_error_code(ErrorCode::of(&found));
    };
    partition
        .with_committed_offset(found.offset)
        .with_committed_leader_epoch(LeaderEpoch::to_wire(found.leader_epoch))
        .with_metadata(Some(text(&found.metadata)))
}

/// The same answer in the layout from before v8.
fn without_groups(group: OffsetFetchResponseGroup) -> OffsetFetchResponse {
    let topics = group.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|partition| {
            OffsetFetchResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_committed_offset(partition.committed_offset)
                .with_committed_leader_epoch(partition.committed_leader_epoch)
                .with_metadata(partition.metadata)
                .with_error_code(partition.error_code)
        });
        OffsetFetchResponseTopic::default()
            .with_name(topic.name)
            .with_partitions(partitions.collect())
    });
    OffsetFetchResponse::default().with_error_code(group.error_code).with_topics(topics.collect())
}

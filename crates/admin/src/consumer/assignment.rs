//! The consumer protocol's payloads, and the range assignor that Java consumers also offer.

use std::collections::BTreeMap;

use bytes::Bytes;
use zooka_types::{TopicName, TopicPartition};
use zooka_wire::Message;
use zooka_wire::convert::{text, topic_name};
use zooka_wire::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, consumer_protocol_assignment,
};

use crate::metadata::{indexes_by_topic, name_from_wire};
use crate::{Error, Result};

/// Each topic is cut into one run of partitions for each member that wants it, in the order of
/// `subscriptions`.
pub fn range(
    subscriptions: &[Vec<TopicName>],
    partition_count: impl Fn(&TopicName) -> i32,
) -> Vec<Vec<TopicPartition>> {
    let mut takers = BTreeMap::<_, Vec<_>>::new();
    for (member, topics) in subscriptions.iter().enumerate() {
        topics.iter().for_each(|topic| takers.entry(topic).or_default().push(member));
    }
    let mut assigned = vec![Vec::new(); subscriptions.len()];
    for (topic, members) in takers {
        let mut left = 0..partition_count(topic);
        for (served, member) in members.iter().enumerate() {
            let share = left.len().div_ceil(members.len() - served);
            assigned[*member].extend(left.by_ref().take(share).map(|index| topic.partition(index)));
        }
    }
    assigned
}

pub fn encode_subscription(topics: &[TopicName]) -> Result<Bytes> {
    encode(
        &ConsumerProtocolSubscription::default()
            .with_topics(topics.iter().map(|name| text(name)).collect()),
    )
}

pub fn decode_subscription(bytes: &Bytes) -> Result<Vec<TopicName>> {
    let subscription: ConsumerProtocolSubscription = decode(bytes)?;
    Ok(subscription.topics.iter().filter_map(|name| name.parse().ok()).collect())
}

pub fn encode_assignment(partitions: &[TopicPartition]) -> Result<Bytes> {
    let topics = indexes_by_topic(partitions);
    let topics = topics.into_iter().map(|(name, indexes)| {
        consumer_protocol_assignment::TopicPartition::default()
            .with_topic(topic_name(&name))
            .with_partitions(indexes)
    });
    encode(&ConsumerProtocolAssignment::default().with_assigned_partitions(topics.collect()))
}

pub fn decode_assignment(bytes: &Bytes) -> Result<Vec<TopicPartition>> {
    let mut partitions = Vec::new();
    for topic in decode::<ConsumerProtocolAssignment>(bytes)?.assigned_partitions {
        let name = name_from_wire(&topic.topic)?;
        partitions.extend(topic.partitions.iter().map(|index| name.partition(*index)));
    }
    Ok(partitions)
}

fn encode(payload: &impl Message) -> Result<Bytes> {
    let mut bytes = 0i16.to_be_bytes().to_vec();
    payload.encode(&mut bytes, 0).map_err(|error| Error::Unreadable(error.to_string()))?;
    Ok(bytes.into())
}

/// Later versions only add fields at the end.
fn decode<M: Message + Default>(bytes: &Bytes) -> Result<M> {
    if bytes.len() < size_of::<i16>() {
        return Ok(M::default());
    }
    M::decode(bytes.slice(size_of::<i16>()..), 0).map_err(|error| {
        Error::Unreadable(format!("what another member of the group sent: {error}"))
    })
}

#[test]
fn earlier_members_take_the_remainder() {
    let [a, b] = ["a", "b"].map(|name| TopicName::new(name).unwrap());
    let assigned =
        range(
            &[vec![a.clone()], vec![a.clone(), b], vec![a]],
            |topic| if **topic == *"a" { 4 } else { 1 },
        );
    assert_eq!(format!("{assigned:?}"), "[[a-0, a-1], [a-2, b-0], [a-3]]");
    assert_eq!(decode_assignment(&encode_assignment(&assigned[1]).unwrap()).unwrap(), assigned[1]);
}

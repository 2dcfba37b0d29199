//! The records of `__consumer_offsets`, as the JSON that Kafka's decoder prints.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::{Buf, Bytes};
use serde_json::json;
use zooka_groups::CommittedOffset;
use zooka_groups::format::{Key, StoredGroup, StoredMember};
use zooka_records::Record;
use zooka_types::LeaderEpoch;
use zooka_wire::Message;
use zooka_wire::messages::{ConsumerProtocolAssignment, ConsumerProtocolSubscription};

use crate::output::joined;

/// A JSON object that keeps its fields in order. One after `if` is there only in some versions.
macro_rules! object {
    ($($name:literal: $value:expr $(, if $is_there:expr)?;)*) => {{
        let fields = [$((true $(&& $is_there)?).then(|| format!("{:?}:{}", $name, $value))),*];
        format!("{{{}}}", joined(fields.into_iter().flatten()))
    }};
}

type ReadValue = fn(&[u8], i16) -> Option<String>;

/// The key and the value.
pub fn decode(record: &Record) -> [Option<String>; 2] {
    let (key, offset) = (record.key.unwrap_or_default(), record.offset);
    let version = |mut bytes: &[u8]| bytes.try_get_i16().unwrap_or(-1);
    let (named, value): (_, ReadValue) = match Key::decode(key) {
        Ok(Some(Key::Group(id))) => (object! { "group": json!(id); }, group),
        Ok(Some(Key::Offset { group, topic, partition })) => (
            object! { "group": json!(group); "topic": json!(topic); "partition": partition; },
            commit,
        ),
        _ => {
            return [
                Some(format!("Unknown record type {} at offset {offset}, skipping.", version(key))),
                None,
            ];
        }
    };
    let payload = match record.value.map(|bytes| (version(bytes), value(bytes, version(bytes)))) {
        None => "<DELETE>".to_owned(),
        Some((version, Some(data))) => {
            object! { "version": json!(version.to_string()); "data": data; }
        }
        Some((_, None)) => return [Some(format!("Error at offset {offset}, skipping.")), None],
    };
    [Some(object! { "type": json!(version(key).to_string()); "data": named; }), Some(payload)]
}

fn commit(bytes: &[u8], version: i16) -> Option<String> {
    let commit = CommittedOffset::decode(bytes).ok()?;
    Some(object! {
        "offset": commit.offset;
        "leaderEpoch": LeaderEpoch::to_wire(commit.leader_epoch), if version >= 3;
        "metadata": json!(*commit.metadata);
        "commitTimestamp": commit.committed_at.0;
        "expireTimestamp": commit.expires_at.map_or(-1, |at| at.0), if version == 1;
    })
}

fn group(bytes: &[u8], version: i16) -> Option<String> {
    let group = StoredGroup::decode(bytes).ok()?;
    let is_consumer = &*group.protocol_type == "consumer";
    Some(object! {
        "protocolType": json!(*group.protocol_type);
        "generation": group.generation.0;
        "protocol": json!(group.protocol.as_deref());
        "leader": json!(group.leader.as_deref());
        "currentStateTimestamp": group.state_since.map_or(-1, |at| at.0), if version >= 2;
        "members": array(group.members.iter().map(|each| member(each, version, is_consumer)));
    })
}

fn member(stored: &StoredMember, version: i16, is_consumer: bool) -> String {
    let member = &stored.described;
    let payload = |bytes: &Bytes, read: fn(&Bytes) -> Option<String>| {
        read(bytes).filter(|_| is_consumer).unwrap_or_else(|| binary(Some(bytes)))
    };
    object! {
        "memberId": json!(*member.identity.member_id);
        "groupInstanceId": json!(member.identity.instance_id.as_deref()), if version >= 3;
        "clientId": json!(*member.client_id);
        "clientHost": json!(*member.client_host);
        "rebalanceTimeout": stored.rebalance_timeout.as_millis(), if version >= 1;
        "sessionTimeout": stored.session_timeout.as_millis();
        "subscription": payload(&member.metadata, subscription);
        "assignment": payload(&member.assignment, assignment);
    }
}

fn subscription(bytes: &Bytes) -> Option<String> {
    let (wanted, version) = versioned::<ConsumerProtocolSubscription>(bytes)?;
    let owned =
        wanted.owned_partitions.iter().map(|each| partitions(&each.topic, &each.partitions));
    Some(object! {
        "topics": array(wanted.topics.iter().map(|name| json!(**name)));
        "userData": binary(wanted.user_data.as_ref());
        "ownedPartitions": array(owned), if version >= 1;
        "generationId": wanted.generation_id, if version >= 2;
        "rackId": json!(wanted.rack_id.as_deref()), if version >= 3;
    })
}

fn assignment(bytes: &Bytes) -> Option<String> {
    let (given, _) = versioned::<ConsumerProtocolAssignment>(bytes)?;
    let assigned =
        given.assigned_partitions.iter().map(|each| partitions(&each.topic, &each.partitions));
    Some(
        object! { "assignedPartitions": array(assigned); "userData": binary(given.user_data.as_ref()); },
    )
}

/// Versions after 3 can only have added fields at the end.
fn versioned<M: Message>(bytes: &Bytes) -> Option<(M, i16)> {
    let mut bytes = bytes.clone();
    let version = bytes.try_get_i16().ok()?.clamp(0, 3);
    Some((M::decode(bytes, version).ok()?, version))
}

fn partitions(topic: &str, indexes: &[i32]) -> String {
    object! { "topic": json!(topic); "partitions": json!(indexes); }
}

fn binary(bytes: Option<&Bytes>) -> String {
    json!(bytes.map(|bytes| BASE64_STANDARD.encode(bytes))).to_string()
}

fn array(items: impl Iterator<Item = impl std::fmt::Display>) -> String {
    format!("[{}]", joined(items))
}

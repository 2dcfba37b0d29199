//! Between the messages' field types and ours.

use kafka_protocol::messages;
use kafka_protocol::protocol::StrBytes;
use zooka_types::{BrokerId, TopicId};

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub fn topic_name(name: &str) -> messages::TopicName {
    messages::TopicName(text(name))
}

pub fn topic_id_to_wire(id: Option<TopicId>) -> uuid::Uuid {
    uuid::Uuid::from_bytes(TopicId::to_wire(id))
}

pub fn topic_id_from_wire(id: uuid::Uuid) -> Option<TopicId> {
    TopicId::from_wire(id.into_bytes())
}

pub fn broker_to_wire(id: Option<BrokerId>) -> messages::BrokerId {
    messages::BrokerId(BrokerId::to_wire(id))
}

pub fn brokers_to_wire(ids: &[BrokerId]) -> Vec<messages::BrokerId> {
    ids.iter().map(|id| messages::BrokerId(id.0)).collect()
}

pub fn brokers_from_wire(ids: &[messages::BrokerId]) -> Vec<BrokerId> {
    ids.iter().map(|id| BrokerId(id.0)).collect()
}

//! The two requests of Kafka 4's consumer protocol. Our release of `kafka-protocol` predates their
//! version 1, which is the one that clients ask for.

use bytes::{BufMut, Bytes};
use zooka_types::{TopicId, Uuid};

use crate::fields::{Reader, Writer};
use crate::{Api, DecodeError, EncodeError, Message, Request};

/// An element can take one byte on the wire and many times that in memory.
const MAX_ELEMENTS: usize = crate::produce::MAX_PARTITIONS;

trait Field: Sized {
    fn read(reader: &mut Reader<'_>, version: i16) -> Result<Self, DecodeError>;
    fn write(&self, writer: &mut Writer<'_>, version: i16);
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Field for $number {
            fn read(reader: &mut Reader<'_>, _: i16) -> Result<Self, DecodeError> {
                reader.array().map(<$number>::from_be_bytes)
            }

            fn write(&self, writer: &mut Writer<'_>, _: i16) {
                writer.out.put_slice(&self.to_be_bytes());
            }
        }
    )*};
}

numbers!(i8, i16, i32);

impl Field for bool {
    fn read(reader: &mut Reader<'_>, version: i16) -> Result<Self, DecodeError> {
        Ok(i8::read(reader, version)? != 0)
    }

    fn write(&self, writer: &mut Writer<'_>, version: i16) {
        i8::from(*self).write(writer, version);
    }
}

impl Field for Option<TopicId> {
    fn read(reader: &mut Reader<'_>, _: i16) -> Result<Self, DecodeError> {
        reader.array().map(Uuid::from_wire)
    }

    fn write(&self, writer: &mut Writer<'_>, _: i16) {
        writer.out.put_slice(&Uuid::to_wire(*self));
    }
}

impl Field for String {
    fn read(reader: &mut Reader<'_>, _: i16) -> Result<Self, DecodeError> {
        reader.text().map(str::to_owned)
    }

    fn write(&self, writer: &mut Writer<'_>, _: i16) {
        writer.string(Some(self));
    }
}

impl Field for Option<String> {
    fn read(reader: &mut Reader<'_>, _: i16) -> Result<Self, DecodeError> {
        Ok(reader.nullable_text()?.map(str::to_owned))
    }

    fn write(&self, writer: &mut Writer<'_>, _: i16) {
        writer.string(self.as_deref());
    }
}

fn elements<T: Field>(
    reader: &mut Reader<'_>,
    count: usize,
    version: i16,
) -> Result<Vec<T>, DecodeError> {
    if count > MAX_ELEMENTS {
        return Err(DecodeError(format!("an array has more than {MAX_ELEMENTS} elements")));
    }
    // Collecting into a `Result` reserves nothing for elements that are merely claimed.
    (0..count).map(|_| T::read(reader, version)).collect()
}

impl<T: Field> Field for Vec<T> {
    fn read(reader: &mut Reader<'_>, version: i16) -> Result<Self, DecodeError> {
        let count = reader.count()?;
        elements(reader, count, version)
    }

    fn write(&self, writer: &mut Writer<'_>, version: i16) {
        writer.length(Some(self.len()));
        self.iter().for_each(|element| element.write(writer, version));
    }
}

impl<T: Field> Field for Option<Vec<T>> {
    fn read(reader: &mut Reader<'_>, version: i16) -> Result<Self, DecodeError> {
        reader.length()?.map(|count| elements(reader, count, version)).transpose()
    }

    fn write(&self, writer: &mut Writer<'_>, version: i16) {
        match self {
            Some(elements) => elements.write(writer, version),
            None => writer.length(None),
        }
    }
}

impl Field for Option<Assignment> {
    fn read(reader: &mut Reader<'_>, version: i16) -> Result<Self, DecodeError> {
        (i8::read(reader, version)? >= 0).then(|| Field::read(reader, version)).transpose()
    }

    fn write(&self, writer: &mut Writer<'_>, version: i16) {
        writer.out.put_i8(if self.is_some() { 1 } else { -1 });
        self.iter().for_each(|assignment| assignment.write(writer, version));
    }
}

/// Fields come in the wire's order. Before its first version, a field reads as its type's default.
macro_rules! structs {
    ($($name:ident { $($field:ident: $type:ty $(where from $first:literal)?,)* })*) => {$(
        #[derive(Debug, Clone, Default, PartialEq, Eq)]
        pub struct $name {
            $(pub $field: $type,)*
        }

        impl Field for $name {
            fn read(reader: &mut Reader<'_>, version: i16) -> Result<Self, DecodeError> {
                let read = $name {$(
                    $field: match version {
                        $(..$first => Default::default(),)?
                        _ => Field::read(reader, version)?,
                    },
                )*};
                reader.skip_tags().map(|()| read)
            }

            fn write(&self, writer: &mut Writer<'_>, version: i16) {
                $(match version {
                    $(..$first => {})?
                    _ => self.$field.write(writer, version),
                })*
                writer.tag_count(0);
            }
        }
    )*};
}

structs! {
    ConsumerGroupHeartbeatRequest {
        group_id: String,
        member_id: String,
        member_epoch: i32,
        instance_id: Option<String>,
        rack_id: Option<String>,
        rebalance_timeout_ms: i32,
        subscribed_topic_names: Option<Vec<String>>,
        subscribed_topic_regex: Option<String> where from 1,
        server_assignor: Option<String>,
        topic_partitions: Option<Vec<TopicPartitions>>,
    }
    ConsumerGroupHeartbeatResponse {
        throttle_time_ms: i32,
        error_code: i16,
        error_message: Option<String>,
        member_id: Option<String>,
        member_epoch: i32,
        heartbeat_interval_ms: i32,
        assignment: Option<Assignment>,
    }
    Assignment {
        topic_partitions: Vec<TopicPartitions>,
    }
    TopicPartitions {
        topic_id: Option<TopicId>,
        partitions: Vec<i32>,
    }
    ConsumerGroupDescribeRequest {
        group_ids: Vec<String>,
        include_authorized_operations: bool,
    }
    ConsumerGroupDescribeResponse {
        throttle_time_ms: i32,
        groups: Vec<DescribedGroup>,
    }
    DescribedGroup {
        error_code: i16,
        error_message: Option<String>,
        group_id: String,
        group_state: String,
        group_epoch: i32,
        assignment_epoch: i32,
        assignor_name: String,
        members: Vec<DescribedMember>,
        authorized_operations: i32,
    }
    DescribedMember {
        member_id: String,
        instance_id: Option<String>,
        rack_id: Option<String>,
        member_epoch: i32,
        client_id: String,
        client_host: String,
        subscribed_topic_names: Vec<String>,
        subscribed_topic_regex: Option<String>,
        assignment: NamedAssignment,
        target_assignment: NamedAssignment,
        member_type: i8 where from 1,
    }
    NamedAssignment {
        topic_partitions: Vec<NamedPartitions>,
    }
    NamedPartitions {
        topic_id: Option<TopicId>,
        topic_name: String,
        partitions: Vec<i32>,
    }
}

macro_rules! messages {
    ($($message:ident),*) => {$(
        impl Message for $message {
            fn decode(body: Bytes, version: i16) -> Result<Self, DecodeError> {
                Field::read(&mut Reader::new(&body, true), version)
            }

            fn encode(&self, out: &mut Vec<u8>, version: i16) -> Result<(), EncodeError> {
                self.write(&mut Writer { out, flexible: true }, version);
                Ok(())
            }
        }
    )*};
}

messages!(ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse);
messages!(ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse);

impl Request for ConsumerGroupHeartbeatRequest {
    const API: Api = Api::flexible(68, "ConsumerGroupHeartbeat", 1);
    type Response = ConsumerGroupHeartbeatResponse;
}

impl Request for ConsumerGroupDescribeRequest {
    const API: Api = Api::flexible(69, "ConsumerGroupDescribe", 1);
    type Response = ConsumerGroupDescribeResponse;
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages as library;
    use kafka_protocol::protocol::Encodable;
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn encoded(message: &impl Message, version: i16) -> Vec<u8> {
        let mut out = Vec::new();
        message.encode(&mut out, version).unwrap();
        out
    }

    /// The library reads our version 0 and writes it back the same. Version 1 reads back whole,
    /// and damage to it is an error or another message.
    fn check<Theirs: kafka_protocol::protocol::Decodable + Encodable>(
        ours: impl Message + PartialEq + std::fmt::Debug,
    ) {
        let (first, mut again) = (encoded(&ours, 0), Vec::new());
        let theirs: Theirs =
            crate::bounded::decode(first.clone().into(), 0, crate::bounded::Bounds::WIDE).unwrap();
        theirs.encode(&mut again, 0).unwrap();
        assert_eq!(first, again);

        let body = encoded(&ours, 1);
        let is_same = |body: Vec<u8>| Message::decode(body.into(), 1).map(|read| ours.eq(&read));
        assert_eq!(is_same(body.clone()), Ok(true));
        assert!((0..body.len()).all(|length| is_same(body[..length].to_vec()).is_err()));
        let mut random = SmallRng::seed_from_u64(1);
        let refused = (0..2000).filter(|_| {
            let mut damaged = body.clone();
            damaged[random.random_range(0..body.len())] = random.random();
            is_same(damaged).is_err()
        });
        assert!(refused.count() > 100);
    }

    #[test]
    fn the_codecs_agree_with_the_library_and_survive_damage() {
        let (topic_id, partitions) = (Some(Uuid([7; 16])), vec![1, 2]);
        let owned = vec![TopicPartitions { topic_id, partitions: partitions.clone() }];
        check::<library::ConsumerGroupHeartbeatRequest>(ConsumerGroupHeartbeatRequest {
            group_id: "g".into(),
            subscribed_topic_names: Some(vec!["t".into()]),
            subscribed_topic_regex: Some("t.*".into()),
            topic_partitions: Some(owned.clone()),
            ..Default::default()
        });
        for assignment in [None, Some(Assignment { topic_partitions: owned })] {
            check::<library::ConsumerGroupHeartbeatResponse>(ConsumerGroupHeartbeatResponse {
                assignment,
                ..Default::default()
            });
        }
        check::<library::ConsumerGroupDescribeRequest>(ConsumerGroupDescribeRequest {
            group_ids: vec!["g".into()],
            include_authorized_operations: true,
        });
        let topic_partitions =
            vec![NamedPartitions { topic_id, topic_name: "t".into(), partitions }];
        let assignment = NamedAssignment { topic_partitions };
        let members = vec![DescribedMember { assignment, member_type: 1, ..Default::default() }];
        check::<library::ConsumerGroupDescribeResponse>(ConsumerGroupDescribeResponse {
            throttle_time_ms: 0,
            groups: vec![DescribedGroup { members, ..Default::default() }],
        });
    }
}

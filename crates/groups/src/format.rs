//! The records of `__consumer_offsets`, as Kafka stores them.
//!
//! Every version is read. The flexible ones are never written, since Kafka 2.8 cannot load them.

use std::time::Duration;

use bytes::{BufMut, Bytes};
use zooka_coordinator::fields::{Reader, put_length, put_text};
use zooka_types::{LeaderEpoch, Timestamp, TopicName, TopicPartition};

use crate::machine::Unreadable;
use crate::{CommittedOffset, DescribedMember, Generation, Identity, Text};

pub use zooka_coordinator::fields::MAX_TEXT_BYTES;

const FIRST_FLEXIBLE_VERSION: i16 = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Key<'a> {
    Offset { group: &'a str, topic: &'a str, partition: i32 },
    Group(&'a str),
}

impl<'a> Key<'a> {
    /// No offset is ever stored under this key, so its tombstone changes nothing.
    pub const BARRIER: Key<'static> =
        Key::Offset { group: "zooka-barrier", topic: TopicName::CONSUMER_OFFSETS, partition: -1 };

    pub fn offset(group: &'a str, partition: &'a TopicPartition) -> Key<'a> {
        Key::Offset { group, topic: &partition.topic, partition: partition.index }
    }

    /// `None` for a kind of record that a later Kafka wrote.
    pub fn decode(bytes: &'a [u8]) -> Result<Option<Key<'a>>, Unreadable> {
        let mut reader = Reader::new(bytes);
        Ok(match reader.i16()? {
            0 | 1 => Some(Key::Offset {
                group: reader.text()?,
                topic: reader.text()?,
                partition: reader.i32()?,
            }),
            2 => Some(Key::Group(reader.text()?)),
            _ => None,
        })
    }

    pub fn encode(self) -> Bytes {
        let mut out = Vec::with_capacity(64);
        match self {
            Key::Offset { group, topic, partition } => {
                out.put_i16(1);
                put_text(&mut out, Some(group));
                put_text(&mut out, Some(topic));
                out.put_i32(partition);
            }
            Key::Group(group) => {
                out.put_i16(2);
                put_text(&mut out, Some(group));
            }
        }
        out.into()
    }
}

impl CommittedOffset {
    pub fn decode(bytes: &[u8]) -> Result<CommittedOffset, Unreadable> {
        let (version, mut reader) = Reader::value(bytes, FIRST_FLEXIBLE_VERSION)?;
        Ok(CommittedOffset {
            topic_id: None,
            offset: reader.i64()?,
            leader_epoch: if version >= 3 { LeaderEpoch::from_wire(reader.i32()?) } else { None },
            metadata: reader.text()?.into(),
            committed_at: Timestamp(reader.i64()?),
            expires_at: if version == 1 { reader.timestamp()? } else { None },
        })
    }

    pub fn encode(&self) -> Bytes {
        let mut out = Vec::with_capacity(28 + self.metadata.len());
        // Only version 1 has room for an expiry time.
        out.put_i16(if self.expires_at.is_some() { 1 } else { 3 });
        out.put_i64(self.offset);
        if self.expires_at.is_none() {
            out.put_i32(LeaderEpoch::to_wire(self.leader_epoch));
        }
        put_text(&mut out, Some(&self.metadata));
        out.put_i64(self.committed_at.0);
        if let Some(expires_at) = self.expires_at {
            out.put_i64(expires_at.0);
        }
        out.into()
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoredGroup {
    pub protocol_type: Text,
    pub generation: Generation,
    pub protocol: Option<Text>,
    pub leader: Option<Text>,
    pub state_since: Option<Timestamp>,
    pub members: Vec<StoredMember>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoredMember {
    pub described: DescribedMember,
    pub rebalance_timeout: Duration,
    pub session_timeout: Duration,
}

impl StoredGroup {
    pub fn decode(bytes: &[u8]) -> Result<StoredGroup, Unreadable> {
        let (version, mut reader) = Reader::value(bytes, FIRST_FLEXIBLE_VERSION)?;
        let mut group = StoredGroup {
            protocol_type: reader.text()?.into(),
            generation: Generation(reader.i32()?),
            protocol: reader.nullable_text()?.map(Text::from),
            leader: reader.nullable_text()?.map(Text::from),
            state_since: if version >= 2 { reader.timestamp()? } else { None },
            members: Vec::new(),
        };
        for _ in 0..reader.length()? {
            group.members.push(StoredMember::decode(&mut reader, version)?);
        }
        Ok(group)
    }

    pub fn encode(&self) -> Bytes {
        let mut out = Vec::new();
        out.put_i16(3);
        put_text(&mut out, Some(&self.protocol_type));
        out.put_i32(self.generation.0);
        put_text(&mut out, self.protocol.as_deref());
        put_text(&mut out, self.leader.as_deref());
        out.put_i64(self.state_since.unwrap_or(Timestamp::NONE).0);
        put_length(&mut out, self.members.len());
        for StoredMember { described, rebalance_timeout, session_timeout } in &self.members {
            put_text(&mut out, Some(&described.identity.member_id));
            put_text(&mut out, described.identity.instance_id.as_deref());
            put_text(&mut out, Some(&described.client_id));
            put_text(&mut out, Some(&described.client_host));
            for timeout in [rebalance_timeout, session_timeout] {
                out.put_i32(i32::try_from(timeout.as_millis()).unwrap_or(i32::MAX));
            }
            for bytes in [&described.metadata, &described.assignment] {
                put_length(&mut out, bytes.len());
                out.put_slice(bytes);
            }
        }
        out.into()
    }
}

impl StoredMember {
    fn decode(reader: &mut Reader<'_>, version: i16) -> Result<StoredMember, Unreadable> {
        let member_id = reader.text()?.into();
        let instance_id = if version >= 3 { reader.nullable_text()?.map(Text::from) } else { None };
        let client_id = reader.text()?.into();
        let client_host = reader.text()?.into();
        let rebalance_timeout = if version >= 1 { Some(reader.millis()?) } else { None };
        let session_timeout = reader.millis()?;
        let metadata = reader.bytes()?;
        let assignment = reader.bytes()?;
        reader.skip_tags()?;
        let identity = Identity { member_id, instance_id };
        Ok(StoredMember {
            described: DescribedMember { identity, client_id, client_host, metadata, assignment },
            rebalance_timeout: rebalance_timeout.unwrap_or(session_timeout),
            session_timeout,
        })
    }
}

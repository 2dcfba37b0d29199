//! The records of `__transaction_state`, as Kafka stores them.
//!
//! The flexible value is read but never written, since Kafka 2.8 cannot load it.

use std::collections::BTreeSet;

use bytes::{BufMut, Bytes};
use zooka_coordinator::fields::{Reader, put_length, put_text};
use zooka_coordinator::machine::Unreadable;
use zooka_types::{ProducerEpoch, ProducerId, Timestamp, TopicName, Writer};

use crate::{State, Transaction};

const FIRST_FLEXIBLE_VERSION: i16 = 1;

/// The transactional id. `None` for a kind of record that a later Kafka wrote.
pub fn decode_key(bytes: &[u8]) -> Result<Option<&str>, Unreadable> {
    let mut reader = Reader::new(bytes);
    (reader.i16()? == 0).then(|| reader.text()).transpose()
}

pub fn encode_key(id: &str) -> Bytes {
    let mut out = Vec::with_capacity(4 + id.len());
    out.put_i16(0);
    put_text(&mut out, Some(id));
    out.into()
}

impl Transaction {
    pub fn decode(bytes: &[u8]) -> Result<Transaction, Unreadable> {
        let (_, mut reader) = Reader::value(bytes, FIRST_FLEXIBLE_VERSION)?;
        let writer = Writer { id: ProducerId(reader.i64()?), epoch: ProducerEpoch(reader.i16()?) };
        let timeout = reader.millis()?;
        let [state] = reader.array()?;
        let state =
            *State::ALL.get(usize::from(state)).ok_or(Unreadable("its state is unknown"))?;
        let mut partitions = BTreeSet::new();
        for _ in 0..reader.nullable_length()?.unwrap_or(0) {
            let topic =
                TopicName::new(reader.text()?).or(Err(Unreadable("a topic name is illegal")))?;
            for _ in 0..reader.length()? {
                partitions.insert(topic.partition(reader.i32()?));
            }
            reader.skip_tags()?;
        }
        let (updated_at, started_at) = (Timestamp(reader.i64()?), Timestamp(reader.i64()?));
        Ok(Transaction { writer, timeout, state, partitions, updated_at, started_at })
    }

    pub fn encode(&self) -> Bytes {
        let mut out = Vec::with_capacity(128);
        out.put_i16(0);
        out.put_i64(self.writer.id.0);
        out.put_i16(self.writer.epoch.0);
        out.put_i32(self.timeout_ms());
        out.put_u8(self.state as u8);
        if self.state == State::Empty {
            out.put_i32(-1);
        } else {
            let topics = zooka_types::by_topic(&self.partitions);
            put_length(&mut out, topics.len());
            for (topic, indexes) in topics {
                put_text(&mut out, Some(topic));
                put_length(&mut out, indexes.len());
                indexes.into_iter().for_each(|index| out.put_i32(index));
            }
        }
        out.put_i64(self.updated_at.0);
        out.put_i64(self.started_at.0);
        out.into()
    }

    pub fn timeout_ms(&self) -> i32 {
        self.timeout.as_millis().try_into().unwrap_or(i32::MAX)
    }
}

//! Produce (key 0), decoded without moving its records, so that they are checked, stamped and
//! written from the socket's buffer.
//!
//! v1 adds the throttle time, v2 the append time, v3 the transactional id, v5 the log start,
//! v8 the reason for a refusal, and v10 the new leader.

use std::ops::Range;

use bytes::BufMut;
use zooka_types::{ApiError, Offset, Timestamp};

use crate::fields::{Reader, Writer};
use crate::messages::ProduceRequest;
use crate::redirect::{self, Redirect};
use crate::{DecodeError, Request};

/// Bounds the memory that the answer to one request takes.
pub const MAX_PARTITIONS: usize = 200_000;

/// A request's fields. Ranges point into its body.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Produce {
    pub transactional_id: Option<String>,
    pub acks: i16,
    pub timeout_ms: i32,
    /// The topic names, end to end.
    names: String,
    pub partitions: Vec<ProducePartition>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct ProducePartition {
    name: Range<usize>,
    pub index: i32,
    pub records: Option<Range<usize>>,
}

impl Produce {
    /// Replaces `self`, and reuses its memory.
    pub fn decode(&mut self, body: &[u8], version: i16) -> Result<(), DecodeError> {
        let mut reader = Reader::new(body, ProduceRequest::API.is_flexible(version));
        self.names.clear();
        self.partitions.clear();
        self.transactional_id =
            if version >= 3 { reader.nullable_text()?.map(str::to_owned) } else { None };
        self.acks = reader.i16()?;
        self.timeout_ms = reader.i32()?;
        for _ in 0..reader.count()? {
            let name_start = self.names.len();
            self.names.push_str(reader.text()?);
            for _ in 0..reader.count()? {
                if self.partitions.len() == MAX_PARTITIONS {
                    return Err(DecodeError(format!("it has over {MAX_PARTITIONS} partitions")));
                }
                self.partitions.push(ProducePartition {
                    name: name_start..self.names.len(),
                    index: reader.i32()?,
                    records: reader.nullable_bytes()?,
                });
                reader.skip_tags()?;
            }
            reader.skip_tags()?;
        }
        reader.skip_tags()
    }

    /// About the memory that it takes, with its outcomes.
    pub fn held_bytes(&self) -> usize {
        let each = size_of::<ProducePartition>() + size_of::<Outcome>();
        self.names.capacity()
            + self.transactional_id.as_ref().map_or(0, String::len)
            + self.partitions.capacity() * each
    }

    pub fn topic(&self, partition: &ProducePartition) -> &str {
        &self.names[partition.name.clone()]
    }

    /// `outcomes` has one entry for each of the request's partitions.
    pub fn encode_response(
        &self,
        outcomes: &[Outcome],
        throttle_ms: i32,
        version: i16,
        out: &mut Vec<u8>,
    ) {
        let mut writer = Writer { out, flexible: ProduceRequest::API.is_flexible(version) };
        let topics = || self.partitions.chunk_by(|a, b| a.name == b.name);
        let mut outcomes = outcomes.iter();
        let mut redirects = Vec::new();
        writer.length(Some(topics().count()));
        for partitions in topics() {
            writer.string(Some(self.topic(&partitions[0])));
            writer.length(Some(partitions.len()));
            for (partition, outcome) in partitions.iter().zip(&mut outcomes) {
                writer.out.put_i32(partition.index);
                outcome.encode(&mut writer, version);
                match outcome.redirect.as_deref().filter(|_| version >= 10) {
                    Some(redirect) => {
                        writer.tag_count(1);
                        writer.tagged(0, |field| redirect.write_leader(field));
                        redirects.push(redirect);
                    }
                    None => writer.tag_count(0),
                }
            }
            writer.tag_count(0);
        }
        if version >= 1 {
            writer.out.put_i32(throttle_ms);
        }
        redirect::write_endpoints(&mut writer, redirects);
    }
}

/// The answer for one partition.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    pub error: Option<ApiError>,
    pub base_offset: Option<Offset>,
    pub log_append_time: Option<Timestamp>,
    pub log_start: Option<Offset>,
    /// The records at fault, by their place in the batch.
    pub record_errors: Vec<(i32, String)>,
    pub redirect: Option<Box<Redirect>>,
}

impl Outcome {
    fn encode(&self, writer: &mut Writer, version: i16) {
        writer.out.put_i16(self.error.as_ref().map_or(0, |error| error.code.code()));
        writer.out.put_i64(Offset::to_wire(self.base_offset));
        if version >= 2 {
            writer.out.put_i64(self.log_append_time.unwrap_or(Timestamp::NONE).0);
        }
        if version >= 5 {
            writer.out.put_i64(Offset::to_wire(self.log_start));
        }
        if version >= 8 {
            writer.length(Some(self.record_errors.len()));
            for (place, reason) in &self.record_errors {
                writer.out.put_i32(*place);
                writer.string(Some(reason));
                writer.tag_count(0);
            }
            writer.string(self.error.as_ref().and_then(|error| error.message.as_deref()));
        }
    }
}

//! The Fetch (key 1) response, encoded around its records so that they can be sent from files.
//!
//! v1 adds the throttle time, v4 transactions, v5 the log start, v7 sessions, v11 the replica to
//! read from, v12 the diverging epoch, v13 topic ids for names, and v16 the new leader.

use bytes::BufMut;
use zooka_types::{BrokerId, ErrorCode, LeaderEpoch, Offset, ProducerId, TopicId};

use crate::fields::Writer;
use crate::messages::FetchRequest;
use crate::redirect::{self, Redirect};
use crate::{Request, StrBytes};

/// A topic as the request named it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum TopicKey {
    Name(StrBytes),
    Id(TopicId),
}

/// What the response says of one partition, beside its records.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PartitionStatus {
    pub error: Option<ErrorCode>,
    pub high_watermark: Option<Offset>,
    pub last_stable: Option<Offset>,
    pub log_start: Option<Offset>,
    /// The last epoch that both logs may share, and where it ends on the leader.
    pub diverging: Option<(LeaderEpoch, Offset)>,
    /// Each producer with the first offset of its transaction; only for `read_committed`.
    pub aborted: Option<Vec<(ProducerId, Offset)>>,
    pub read_from: Option<BrokerId>,
    pub redirect: Option<Box<Redirect>>,
}

pub struct FetchedPartition<R> {
    pub topic: TopicKey,
    pub index: i32,
    pub status: PartitionStatus,
    pub records: Option<R>,
}

pub struct Fetched<R> {
    pub error: Option<ErrorCode>,
    pub session_id: i32,
    pub throttle_ms: i32,
    pub partitions: Vec<FetchedPartition<R>>,
}

impl<R> Fetched<R> {
    /// Calls `place_records` where a partition's `length` bytes of records belong in `out`.
    pub fn encode(
        &self,
        version: i16,
        out: &mut Vec<u8>,
        length: impl Fn(&R) -> usize,
        mut place_records: impl FnMut(&mut Vec<u8>, &R),
    ) {
        let mut writer = Writer { out, flexible: FetchRequest::API.is_flexible(version) };
        if version >= 1 {
            writer.out.put_i32(self.throttle_ms);
        }
        if version >= 7 {
            writer.out.put_i16(self.error.map_or(0, ErrorCode::code));
            writer.out.put_i32(self.session_id);
        }
        let topics = || self.partitions.chunk_by(|a, b| a.topic == b.topic);
        let mut redirects = Vec::new();
        writer.length(Some(topics().count()));
        for partitions in topics() {
            match &partitions[0].topic {
                TopicKey::Name(name) => writer.string(Some(name)),
                TopicKey::Id(id) => writer.out.put_slice(&id.0),
            }
            writer.length(Some(partitions.len()));
            for FetchedPartition { index, status, records, .. } in partitions {
                writer.out.put_i32(*index);
                status.encode(&mut writer, version);
                writer.length(Some(records.as_ref().map_or(0, &length)));
                if let Some(records) = records {
                    place_records(writer.out, records);
                }
                let redirect = status.redirect.as_deref().filter(|_| version >= 16);
                encode_tags(&mut writer, status.diverging.filter(|_| version >= 12), redirect);
                redirects.extend(redirect);
            }
            writer.tag_count(0);
        }
        redirect::write_endpoints(&mut writer, redirects);
    }
}

impl PartitionStatus {
    fn encode(&self, writer: &mut Writer, version: i16) {
        writer.out.put_i16(self.error.map_or(0, ErrorCode::code));
        writer.out.put_i64(Offset::to_wire(self.high_watermark));
        if version >= 4 {
            writer.out.put_i64(Offset::to_wire(self.last_stable));
            if version >= 5 {
                writer.out.put_i64(Offset::to_wire(self.log_start));
            }
            writer.length(self.aborted.as_ref().map(Vec::len));
            for (producer, first_offset) in self.aborted.iter().flatten() {
                writer.out.put_i64(producer.0);
                writer.out.put_i64(first_offset.0);
                writer.tag_count(0);
            }
        }
        if version >= 11 {
            writer.out.put_i32(BrokerId::to_wire(self.read_from));
        }
    }
}

fn encode_tags(
    writer: &mut Writer,
    diverging: Option<(LeaderEpoch, Offset)>,
    redirect: Option<&Redirect>,
) {
    writer.tag_count(usize::from(diverging.is_some()) + usize::from(redirect.is_some()));
    if let Some((epoch, end)) = diverging {
        writer.tagged(0, |field| {
            field.out.put_i32(epoch.0);
            field.out.put_i64(end.0);
            field.tag_count(0);
        });
    }
    if let Some(redirect) = redirect {
        writer.tagged(1, |field| redirect.write_leader(field));
    }
}

//! Our codecs, judged by `kafka-protocol`'s.

use bytes::Bytes;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use zooka_types::{BrokerId, ErrorCode, LeaderEpoch, Offset, ProducerId, Uuid};

use crate::convert::{text, topic_name};
use crate::fetch::{Fetched, FetchedPartition, PartitionStatus, TopicKey};
use crate::messages::produce_request::{PartitionProduceData, TopicProduceData};
use crate::messages::*;
use crate::produce::{Outcome, Produce};
use crate::{Message, Redirect, Request, api};

fn encoded(message: &impl Message, version: i16) -> Vec<u8> {
    let mut out = Vec::new();
    message.encode(&mut out, version).unwrap();
    out
}

fn redirect() -> Option<Box<Redirect>> {
    let address = "other:9093".parse().unwrap();
    Some(Box::new(Redirect { leader: BrokerId(2), epoch: LeaderEpoch(7), address, rack: None }))
}

fn produce_request() -> ProduceRequest {
    let partition = |index| {
        PartitionProduceData::default().with_index(index).with_records(Some("records".into()))
    };
    let topic = |name, partitions| {
        TopicProduceData::default().with_name(topic_name(name)).with_partition_data(partitions)
    };
    ProduceRequest::default().with_acks(-1).with_timeout_ms(30_000).with_topic_data(vec![
        topic("a", vec![partition(0), partition(3)]),
        topic("b", vec![partition(1)]),
    ])
}

#[test]
fn the_table_agrees_with_the_library() {
    for api in api::ALL {
        let key = ApiKey::try_from(api.key).unwrap();
        assert_eq!(format!("{key:?}"), api.name);
        assert_eq!(key.valid_versions().max, api.max_version, "{key:?}");
        for version in 0..=api.max_version {
            assert_eq!(key.request_header_version(version) == 2, api.is_flexible(version));
            let has_tags = api.has_tags_in_response_header(version);
            assert_eq!(key.response_header_version(version) == 1, has_tags);
        }
    }
}

#[test]
fn a_claimed_array_length_is_an_error_and_no_allocation() {
    let classic = Bytes::from_static(&[0x7f, 0xff, 0xff, 0xff, 0, 0]);
    assert!(MetadataRequest::decode(classic, 1).is_err());
    let compact = Bytes::from_static(&[0xff, 0xff, 0xff, 0xff, 0x0f, 0, 0]);
    assert!(MetadataRequest::decode(compact, 9).is_err());
}

#[test]
fn large_numbers_that_are_not_lengths_survive() {
    let request = produce_request();
    assert_eq!(ProduceRequest::decode(encoded(&request, 3).into(), 3), Ok(request));
}

#[test]
fn produce_reads_and_answers_at_every_version() {
    for version in 0..=ProduceRequest::API.max_version {
        let body = encoded(&produce_request(), version);
        let mut produce = Produce::default();
        produce.decode(&body, version).unwrap();
        let read = produce
            .partitions
            .iter()
            .map(|part| (produce.topic(part), part.index, &body[part.records.clone().unwrap()]));
        let records = &b"records"[..];
        assert!(read.eq([("a", 0, records), ("a", 3, records), ("b", 1, records)]));
        assert_eq!((produce.acks, produce.timeout_ms), (-1, 30_000));

        let stored = Outcome { base_offset: Some(Offset(5)), ..Outcome::default() };
        let refused = Outcome {
            error: Some(ErrorCode::InvalidRecord.because("no key")),
            record_errors: vec![(1, "no key".to_owned())],
            ..Outcome::default()
        };
        let moved = Outcome { redirect: redirect(), ..Outcome::default() };
        let mut out = Vec::new();
        produce.encode_response(&[stored, refused, moved], 0, version, &mut out);
        let response = ProduceResponse::decode(out.clone().into(), version).unwrap();
        assert_eq!(encoded(&response, version), out);
        let first = &response.responses[0].partition_responses;
        assert_eq!((first[0].base_offset, first[1].index, first[1].error_code), (5, 3, 87));
        assert_eq!(first[1].record_errors.len(), usize::from(version >= 8));
        assert_eq!(response.node_endpoints.len(), usize::from(version >= 10));
    }
}

#[test]
fn fetch_answers_at_every_version() {
    for version in 0..=FetchRequest::API.max_version {
        let topic =
            if version >= 13 { TopicKey::Id(Uuid([7; 16])) } else { TopicKey::Name(text("a")) };
        let status = PartitionStatus {
            high_watermark: Some(Offset(9)),
            diverging: Some((LeaderEpoch(1), Offset(4))),
            aborted: Some(vec![(ProducerId(3), Offset(2))]),
            redirect: redirect(),
            ..PartitionStatus::default()
        };
        let partitions = [Some("records"), None]
            .map(|records| FetchedPartition {
                topic: topic.clone(),
                index: 1,
                status: status.clone(),
                records,
            })
            .into();
        let mut out = Vec::new();
        Fetched { error: None, session_id: 0, throttle_ms: 0, partitions }.encode(
            version,
            &mut out,
            |records| records.len(),
            |out, records| out.extend_from_slice(records.as_bytes()),
        );
        let response = FetchResponse::decode(out.clone().into(), version).unwrap();
        assert_eq!(encoded(&response, version), out);
        let partitions = &response.responses[0].partitions;
        assert_eq!(partitions[0].records, Some("records".into()));
        assert_eq!((partitions[1].high_watermark, &partitions[1].records), (9, &Some("".into())));
        assert_eq!(partitions[0].diverging_epoch.end_offset, if version >= 12 { 4 } else { -1 });
        assert_eq!(response.node_endpoints.len(), usize::from(version >= 16));
    }
}

#[test]
fn damaged_produce_requests_read_as_the_library_reads_them() {
    let mut random = SmallRng::seed_from_u64(1);
    let mut agreed = 0;
    for round in 0..20_000 {
        let version = round % 12;
        let mut body = encoded(&produce_request(), version);
        for _ in 0..random.random_range(1..4) {
            let place = random.random_range(0..body.len());
            body[place] = random.random();
        }
        let mut ours = Produce::default();
        let read = ours.decode(&body, version);
        if let Ok(theirs) = ProduceRequest::decode(body.into(), version) {
            assert_eq!(read, Ok(()));
            let count: usize = theirs.topic_data.iter().map(|t| t.partition_data.len()).sum();
            assert_eq!((ours.acks, ours.partitions.len()), (theirs.acks, count));
            agreed += 1;
        }
    }
    assert!(agreed > 1_000);
}

#[test]
fn a_request_with_too_long_a_list_or_too_many_fields_is_refused() {
    use crate::messages::DescribeProducersRequest as Asked;
    use crate::messages::describe_producers_request::TopicRequest;
    let decode = |topics: usize, partitions: usize| {
        let topic = TopicRequest::default().with_partition_indexes(vec![i32::MAX; partitions]);
        let body = encoded(&Asked::default().with_topics(vec![topic; topics]), 0);
        Asked::decode(body.into(), 0).map(drop).map_err(|error| error.0)
    };
    assert_eq!(decode(1, 200_000), Ok(()));
    assert!(decode(1, 200_001).unwrap_err().contains("longer than 200000"));
    assert!(decode(5, 200_000).unwrap_err().contains("over 1000000 fields"));
}

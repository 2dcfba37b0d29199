//! Kafka's request frames: the header, our Produce codec, and the pass that bounds the rest.

#![no_main]

use bytes::Bytes;
use libfuzzer_sys::fuzz_target;
use zooka_fuzz::plant;
use zooka_wire::messages::produce_request::{PartitionProduceData, TopicProduceData};
use zooka_wire::messages::*;
use zooka_wire::produce::{Outcome, Produce};
use zooka_wire::{Message, Request, RequestHeader};

fuzz_target!(init: plant("kafka_wire", seeds()), |frame: &[u8]| {
    let Ok(header) = RequestHeader::decode(frame) else { return };
    if let Some(body) = body_of::<ProduceRequest>(&header, frame) {
        produce(body, header.version);
    }
    // Between them they have every kind of field: nested arrays, tags, ids, floats and bytes.
    decode::<FetchRequest>(&header, frame);
    decode::<MetadataRequest>(&header, frame);
    decode::<UpdateMetadataRequest>(&header, frame);
    decode::<ControlledShutdownRequest>(&header, frame);
    decode::<JoinGroupRequest>(&header, frame);
    decode::<ApiVersionsRequest>(&header, frame);
    decode::<AlterClientQuotasRequest>(&header, frame);
});

fn body_of<R: Request>(header: &RequestHeader, frame: &[u8]) -> Option<Bytes> {
    if header.key != R::API.key || !R::API.has_version(header.version) {
        return None;
    }
    header.split(&R::API, &mut frame.to_vec()).ok().map(|(_, body)| body.to_vec().into())
}

fn decode<R: Request>(header: &RequestHeader, frame: &[u8]) {
    let _ = body_of::<R>(header, frame).map(|body| R::decode(body, header.version));
}

/// What the library reads we read alike, and we can answer all that we read.
fn produce(body: Bytes, version: i16) {
    let mut ours = Produce::default();
    if ours.decode(&body, version).is_err() {
        return;
    }
    let outcomes: Vec<_> = ours.partitions.iter().map(|_| Outcome::default()).collect();
    let mut answer = Vec::new();
    ours.encode_response(&outcomes, 0, version, &mut answer);
    ProduceResponse::decode(answer.into(), version).unwrap();

    let Ok(theirs) = ProduceRequest::decode(body.clone(), version) else { return };
    let expected = theirs.topic_data.iter().flat_map(|topic| {
        let parts = topic.partition_data.iter();
        parts.map(|part| (topic.name.as_str(), part.index, part.records.as_deref()))
    });
    let read = ours
        .partitions
        .iter()
        .map(|part| (ours.topic(part), part.index, part.records.clone().map(|range| &body[range])));
    assert!(read.eq(expected));
}

fn frames<R: Request>(request: R) -> Vec<Vec<u8>> {
    let frame = |version: i16| {
        let mut frame = [R::API.key.to_be_bytes(), version.to_be_bytes()].concat();
        frame.extend(b"\0\0\0\x01\0\x02id");
        frame.extend(R::API.is_flexible(version).then_some(0));
        request.encode(&mut frame, version).ok().map(|()| frame)
    };
    (0..=R::API.max_version).filter_map(frame).collect()
}

fn seeds() -> Vec<Vec<u8>> {
    let partition = PartitionProduceData::default().with_records(Some("records".into()));
    let topic = TopicProduceData::default().with_partition_data(vec![partition; 2]);
    [
        frames(ProduceRequest::default().with_topic_data(vec![topic; 2])),
        frames(FetchRequest::default().with_topics(vec![Default::default()])),
        frames(MetadataRequest::default().with_topics(Some(vec![Default::default()]))),
        frames(UpdateMetadataRequest::default().with_live_brokers(vec![Default::default()])),
        frames(ControlledShutdownRequest::default()),
        frames(JoinGroupRequest::default().with_protocols(vec![Default::default()])),
        frames(ApiVersionsRequest::default()),
        frames(AlterClientQuotasRequest::default().with_entries(vec![Default::default()])),
    ]
    .concat()
}

"""Fetch, ListOffsets and OffsetForLeaderEpoch, by raw requests."""

import time

import pytest

from harness.batches import batch, batches_in, records_in
from harness.client import EARLIEST, LATEST, MAX_TIMESTAMP, fetch_fields, fresh_name
from harness.codes import Code

LONGER_THAN_ANY_DEADLINE_MS = 500_000


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({}, Code.NONE),
        ({"offset": 5}, Code.OFFSET_OUT_OF_RANGE),
        ({"partition": 1}, Code.UNKNOWN_TOPIC_OR_PARTITION),
        ({"current_leader_epoch": 5}, Code.UNKNOWN_LEADER_EPOCH),
    ],
)
def test_no_records_are_empty_and_not_null(client, topic, options, code):
    result = client.fetch(topic, **options)
    assert (result.error_code, result.records) == (code, b"")


def test_an_unknown_topic_is_an_error_of_the_partition(client):
    assert client.fetch(fresh_name("missing")).error_code == Code.UNKNOWN_TOPIC_OR_PARTITION
    assert client.fetch(b"no such topic id", version=13).error_code == Code.UNKNOWN_TOPIC_ID


def test_v12_is_served_as_the_first_request(broker, client, topic):
    client.write(topic, b"first")
    with broker.connect() as fresh:
        assert [record.value for record in records_in(fresh.fetch(topic).records)] == [b"first"]


def test_a_wait_that_runs_out_is_no_error(client, topic):
    began = time.monotonic()
    answer = client.call("Fetch", 12, min_bytes=1, max_wait_ms=300, **fetch_fields(topic))
    assert time.monotonic() - began > 0.29
    [result] = answer.responses[0].partitions
    assert (answer.error_code, result.error_code, result.records) == (Code.NONE, Code.NONE, b"")


def test_a_waiting_fetch_is_answered_once_it_has_min_bytes(broker, client, topic):
    wait = {"min_bytes": 1000, "max_wait_ms": LONGER_THAN_ANY_DEADLINE_MS}
    client.send("Fetch", 12, **wait, **fetch_fields(topic))
    client.send("ApiVersions", 3, client_software_name="interop", client_software_version="1")
    with broker.connect() as producer:
        producer.write(topic, b"small")
        producer.write(topic, bytes(1000))
    assert len(records_in(client.receive().responses[0].partitions[0].records)) == 2
    assert client.receive().api_keys


def test_a_fetch_starts_at_the_batch_that_holds_its_offset(client, topic):
    for _ in range(3):
        client.write(topic, b"a", b"b")
    result = client.fetch(topic, 3)
    assert [record.offset for record in records_in(result.records)] == [2, 3, 4, 5]
    assert (result.log_start_offset, result.last_stable_offset, result.high_watermark) == (0, 6, 6)


@pytest.mark.parametrize(
    ("max_bytes", "partition_max_bytes", "batches"),
    [
        (100_000, 2500, [2, 2]),
        (4500, 100_000, [3, 1]),
        (1, 100_000, [1, 0]),
        (0, 100_000, [1, 0]),
        (100_000, 1, [1, 0]),
    ],
)
def test_size_limits_yield_only_to_the_first_batch(client, max_bytes, partition_max_bytes, batches):
    topic = client.create_topic(partitions=2)
    for partition in (0, 1) * 3:
        client.write(topic, bytes(1000), partition=partition)
    partitions = [{"partition": p, "partition_max_bytes": partition_max_bytes} for p in (0, 1)]
    wanted = [{"topic": topic, "partitions": partitions}]
    [answer] = client.call("Fetch", 12, max_bytes=max_bytes, topics=wanted).responses
    assert [len(batches_in(result.records)) for result in answer.partitions] == batches


@pytest.mark.slow
@pytest.mark.zooka_only
def test_a_session_that_outgrows_the_limit_is_ended(client):
    def grow(session_id, epoch):
        partitions = [{"partition": epoch * 110_000 + index} for index in range(110_000)]
        wanted = [{"topic": "absent", "partitions": partitions}]
        return client.call("Fetch", 12, session_id=session_id, session_epoch=epoch, topics=wanted)

    session_id = grow(0, 0).session_id
    assert session_id != 0
    assert grow(session_id, 1).session_id == 0


def test_a_session_reports_only_what_changed(client):
    topic = client.create_topic(partitions=2)
    partitions = [{"partition": index, "partition_max_bytes": 10_000} for index in (0, 1)]
    full = client.call(
        "Fetch", 12, session_epoch=0, topics=[{"topic": topic, "partitions": partitions}]
    )
    assert full.session_id != 0
    assert len(full.responses[0].partitions) == 2

    def in_session(epoch, **fields):
        answer = client.call("Fetch", 12, session_id=full.session_id, session_epoch=epoch, **fields)
        listed = [each.partition_index for t in answer.responses for each in t.partitions]
        return answer.error_code, listed

    assert in_session(1) == (Code.NONE, [])
    client.write(topic, b"news", partition=1)
    assert in_session(2) == (Code.NONE, [1])
    forgotten = [{"topic": topic, "partitions": [1]}]
    assert in_session(3, forgotten_topics_data=forgotten) == (Code.NONE, [])
    assert in_session(9) == (Code.INVALID_FETCH_SESSION_EPOCH, [])
    assert in_session(-1) == (Code.NONE, [])
    assert in_session(4) == (Code.FETCH_SESSION_ID_NOT_FOUND, [])


@pytest.mark.parametrize(
    ("codec", "batches"),
    [
        ("none", [[2], [4], [6], [8]]),
        *((codec, [[2, 4, 6, 8]]) for codec in ("none", "gzip", "snappy", "xerial", "lz4", "zstd")),
    ],
)
def test_a_seek_by_time_finds_the_record_inside_its_batch(client, codec, batches):
    topic = client.create_topic(configs={"retention.ms": -1})
    for timestamps in batches:
        client.write(topic, *[bytes(1000)] * len(timestamps), codec=codec, timestamps=timestamps)
    found = [client.list_offset(topic, wanted) for wanted in (3, 4, 9)]
    assert [(each.offset, each.timestamp) for each in found] == [(1, 4), (1, 4), (-1, -1)]
    assert [client.list_offset(topic, end).offset for end in (EARLIEST, LATEST)] == [0, 4]


def test_the_largest_timestamp_is_that_of_its_first_record(client):
    topic = client.create_topic(configs={"retention.ms": -1})
    client.write(topic, b"a", b"b", b"c", b"d", timestamps=[2, 8, 8, 4])
    client.write(topic, b"e", timestamps=[8])
    found = client.list_offset(topic, MAX_TIMESTAMP, version=7)
    assert (found.offset, found.timestamp) == (1, 8)
    assert (
        client.list_offset(topic, MAX_TIMESTAMP, version=6).error_code == Code.UNSUPPORTED_VERSION
    )


def test_the_current_epoch_ends_at_the_log_end(client, topic):
    client.produce(topic, batch(b"a", b"b", b"c"))
    partitions = [{"partition": 0, "leader_epoch": 0}]
    answer = client.call(
        "OffsetForLeaderEpoch", 4, topics=[{"topic": topic, "partitions": partitions}]
    )
    [end] = answer.topics[0].partitions
    assert (end.error_code, end.leader_epoch, end.end_offset) == (Code.NONE, 0, 3)

"""Produce, by raw requests."""

import pytest

from harness.batches import CODECS, batch, batches_in
from harness.client import LATEST, fresh_name, produce_fields
from harness.codes import Code

GOOD = batch(b"one", b"two")


@pytest.mark.parametrize("codec", [*CODECS, "xerial"])
def test_a_batch_is_stored_as_it_was_sent(client, topic, codec):
    values = [b"record %d " % number * 20 for number in range(50)]
    sent = batch(*values, codec=codec)
    assert [client.produce(topic, sent).base_offset for _ in range(2)] == [0, 50]
    records = client.read(topic)
    assert [(record.offset, record.value) for record in records] == list(enumerate(values * 2))
    after_leader_epoch = slice(16, len(sent))
    assert client.fetch(topic).records[after_leader_epoch] == sent[after_leader_epoch]


@pytest.mark.parametrize(
    ("records", "options", "code"),
    [
        pytest.param(GOOD[:-2] + b"X\0", {}, Code.CORRUPT_MESSAGE, id="wrong CRC"),
        pytest.param(batch(bytes(1_100_000)), {}, Code.MESSAGE_TOO_LARGE, id="too large"),
        pytest.param(GOOD, {"acks": 2}, Code.INVALID_REQUIRED_ACKS, id="acks=2"),
        pytest.param(GOOD, {"partition": 1}, Code.UNKNOWN_TOPIC_OR_PARTITION, id="no partition"),
        pytest.param(batch(b"a", claimed_count=2), {}, Code.INVALID_RECORD, id="count too high"),
        pytest.param(batch(b"a", b"b", claimed_count=1), {}, Code.INVALID_RECORD, id="too low"),
        pytest.param(GOOD + GOOD, {}, Code.INVALID_RECORD, id="two batches"),
        pytest.param(GOOD[:-1], {}, Code.INVALID_RECORD, id="cut short"),
        pytest.param(
            batch(b"a", codec="zstd"),
            {"version": 6},
            Code.UNSUPPORTED_COMPRESSION_TYPE,
            id="zstd before v7",
        ),
    ],
)
def test_a_refused_batch_stores_nothing(client, topic, records, options, code):
    result = client.produce(topic, records, **options)
    assert (result.error_code, result.base_offset) == (code, -1)
    assert client.list_offset(topic, LATEST).offset == 0
    assert client.write(topic, b"good") == 0


def test_producing_does_not_create_a_topic(client):
    name = fresh_name("missing")
    assert client.produce(name, GOOD).error_code == Code.UNKNOWN_TOPIC_OR_PARTITION
    assert name not in client.topic_names()


def test_acks_0_gets_no_answer(client, topic):
    client.send("Produce", 11, **produce_fields(topic, batch(b"unanswered"), acks=0))
    assert client.write(topic, b"answered") == 1


def test_a_failed_write_with_acks_0_closes_the_connection(client, topic):
    client.send("Produce", 11, **produce_fields(topic, GOOD, partition=1, acks=0))
    assert client.hangs_up()


def test_pipelined_requests_keep_their_order(client, topic):
    for number in range(200):
        acks = 1 if number % 2 else -1
        client.send("Produce", 11, **produce_fields(topic, batch(b"%d" % number), acks=acks))
    answers = [client.receive().responses[0].partition_responses[0] for _ in range(200)]
    assert [answer.base_offset for answer in answers] == list(range(200))
    assert client.values(topic) == [b"%d" % number for number in range(200)]


def test_an_idempotent_producer_gets_no_duplicate_and_no_gap(client, topic):
    producer_id = client.new_producer_id()

    def send(sequence, epoch=0):
        records = batch(
            b"a", b"b", producer_id=producer_id, producer_epoch=epoch, sequence=sequence
        )
        result = client.produce(topic, records)
        return result.error_code, result.base_offset

    assert [send(0), send(2)] == [(Code.NONE, 0), (Code.NONE, 2)]
    assert [send(0), send(2)] == [(Code.NONE, 0), (Code.NONE, 2)]
    assert send(6) == (Code.OUT_OF_ORDER_SEQUENCE_NUMBER, -1)
    assert send(0, epoch=1) == (Code.NONE, 4)
    assert send(4, epoch=0) == (Code.INVALID_PRODUCER_EPOCH, -1)
    assert len(batches_in(client.fetch(topic).records)) == 3


def test_producer_ids_are_not_reused(client):
    assert len({client.new_producer_id() for _ in range(20)}) == 20

"""Compaction, as clients and Kafka's own reader see it."""

import re
import time
from contextlib import suppress
from itertools import count

import pytest

from harness import clients, programs
from harness.batches import CODECS, batches_in, records_in
from harness.client import EARLIEST
from harness.cluster import Cluster
from harness.codes import Code
from harness.process import run
from harness.transactions import Producer, committed_values
from harness.wait import until

# Batches that are written a minute apart get a segment each.
EAGER = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 0, "segment.ms": 1000}
LONG_AGO = 1_600_000_000_000


def write(client, topic, minute, *, codec="none", producer=None, **records):
    values = [value and value.encode() for value in records.values()]
    keys = [key.encode() for key in records]
    times = [LONG_AGO + minute * 60_000] * len(keys)
    client.write(topic, *values, keys=keys, timestamps=times, codec=codec, **(producer or {}))


def shown(records):
    return " ".join(f"{r.offset}:{r.key.decode()}={(r.value or b'').decode()}" for r in records)


def await_records(client, topic, expected):
    until(lambda: shown(client.read(topic)) == expected, f"the records {expected}")


@pytest.mark.parametrize("codec", CODECS)
def test_the_newest_record_of_each_key_stays(client, codec):
    topic = client.create_topic(configs=EAGER)
    write(client, topic, 0, codec=codec, a="1", b="1", c="1")
    write(client, topic, 1, codec=codec, a="2", c=None)
    write(client, topic, 2, z="0")
    await_records(client, topic, "1:b=1 3:a=2 4:c= 5:z=0")
    assert CODECS[batches_in(client.fetch(topic).records)[0].compression_type] == codec
    assert [r.timestamp - LONG_AGO for r in client.read(topic)] == [0, 60_000, 60_000, 120_000]
    assert client.list_offset(topic, EARLIEST).offset == 0


def test_a_tombstone_goes_after_its_time(client):
    topic = client.create_topic(configs={**EAGER, "delete.retention.ms": 0})
    write(client, topic, 0, a="1", b="1")
    write(client, topic, 1, a=None, c="1")
    write(client, topic, 2, z="0")
    until(lambda: client.read(topic)[0].offset == 1, "the first pass")
    write(client, topic, 3, z="1")
    await_records(client, topic, "1:b=1 3:c=1 4:z=0 5:z=1")


def test_records_younger_than_the_least_lag_are_left(client):
    topic = client.create_topic(configs={**EAGER, "min.compaction.lag.ms": 3_600_000})
    now = (time.time_ns() // 1_000_000 - LONG_AGO) // 60_000
    for number, minute in enumerate((0, 1, now - 3, now - 2, now - 1)):
        write(client, topic, minute, a=str(number))
    await_records(client, topic, "1:a=1 2:a=2 3:a=3 4:a=4")


def test_the_greatest_lag_overrules_the_ratio(client):
    never = {"min.cleanable.dirty.ratio": 1, "max.compaction.lag.ms": 3_600_000}
    topic = client.create_topic(configs={**EAGER, **never})
    for minute in range(3):
        write(client, topic, minute, a=str(minute))
    # zooka also closes an active segment that is overdue, so the second record may go as well.
    until(lambda: shown(client.read(topic)) in ("1:a=1 2:a=2", "2:a=2"), "a pass")


def test_retention_applies_beside_compaction(client):
    both = {"cleanup.policy": "compact,delete", "retention.ms": -1, "retention.bytes": 100}
    topic = client.create_topic(configs={**EAGER, **both})
    write(client, topic, 0, a="1")
    write(client, topic, 1, z="0" * 100)
    # A read fails if the log's start moves past it.
    until(lambda: client.list_offset(topic, EARLIEST).offset == 1, "retention")
    await_records(client, topic, f"1:z={'0' * 100}")


@pytest.fixture
def emptied(client):
    """A topic that begins with two batches of no records."""
    topic = client.create_topic(configs=EAGER)
    for _ in range(2):
        producer = {"producer_id": client.new_producer_id(), "producer_epoch": 0, "sequence": 0}
        client.write(topic, b"old", keys=[b"k"], **producer)
    client.write(topic, b"new", keys=[b"k"])
    write(client, topic, 10_000_000, z="0")
    await_records(client, topic, "2:k=new 3:z=0")
    return topic


def test_emptied_batches_keep_their_producers_sequences(broker, client, emptied):
    assert [each.records_count for each in batches_in(client.fetch(emptied).records)] == [0, 0, 1]
    if broker.kind == "zooka":
        # Here only the empty batches fit, and Kafka leaves an old consumer stuck before them.
        stepped = client.fetch(emptied, version=3, partition_max_bytes=70)
        assert shown(records_in(stepped.records)) == "2:k=new"


@pytest.mark.slow
def test_kafka_go_reads_past_emptied_batches(broker, emptied):
    reader = clients.go_program("kafka-go-reader", clients.SOURCES / "kafka-go", "build")
    assert run([reader, broker.address, emptied, "2"]).stdout.split() == ["2:k=new", "3:z=0"]


@pytest.mark.slow
def test_replicas_compact_alike_and_a_late_one_copies_the_gaps(own_lab):
    settings = {"log.cleaner.backoff.ms": 100, "zookeeper.session.timeout.ms": 6000}
    with Cluster(own_lab.cluster(3, settings)) as cluster:
        topic = cluster.create_topic([1, 2, 3], configs=EAGER)
        minutes = count()

        def put(**records):
            keys, values = (
                [each.encode() for each in part] for part in (records, records.values())
            )
            times = [LONG_AGO + next(minutes) * 60_000] * len(keys)
            cluster.write(topic, *values, keys=keys, timestamps=times, codec="lz4")

        def await_copies(expected, *brokers):
            def held(broker):
                # A swap takes files away.
                with suppress(FileNotFoundError):
                    return shown(r for each in cluster.stored(broker, topic) for r in each)

            until(lambda: all(held(each) == expected for each in brokers), expected, pause=0.1)

        put(a="1", b="1")
        cluster.brokers[3].stop()
        put(a="2", c="1")
        put(c="2", d="1")
        put(d="2")
        put(z="0")
        await_copies("1:b=1 2:a=2 4:c=2 6:d=2 7:z=0", 1, 2)
        cluster.revive(3)
        cluster.await_state(topic, isr={1, 2, 3})
        for number in (1, 2):
            cluster.brokers[number].stop()
        cluster.await_state(topic, leader=3)
        put(b="2")
        put(z="1")
        cluster.revive(1, 2)
        await_copies("2:a=2 4:c=2 6:d=2 7:z=0 8:b=2 9:z=1", 1, 2, 3)


@pytest.mark.slow
def test_a_compacted_transaction_log_still_knows_every_producer(own_lab):
    small = {"transaction.state.log.segment.bytes": 1000, "transaction.state.log.num.partitions": 1}
    broker = own_lab.broker({**small, "log.cleaner.backoff.ms": 100})
    with broker.connect() as client:
        topic, busy, idle = client.create_topic(), Producer(client), Producer(client)
        assert (busy.init(), idle.init()) == (Code.NONE, Code.NONE)
        idle.write(topic, b"open all the while")
        for number in range(50):
            busy.write(topic, b"%d" % number)
            busy.finish(commit=number % 2 == 0)
        until(lambda: len(client.read("__transaction_state")) < 30, "compaction")
        before = [busy.describe(), idle.describe()]
    broker.restart()
    with broker.connect() as client:
        busy.client = idle.client = client
        client.await_topic(topic)
        idle.await_state("Ongoing")
        assert [busy.describe(), idle.describe()] == before
        idle.finish(commit=True)
        evens = [b"%d" % number for number in range(0, 50, 2)]
        assert committed_values(client, topic) == [b"open all the while", *evens]


@pytest.mark.slow
def test_committed_offsets_are_compacted_into_files_that_kafka_reads(own_lab):
    settings = {"offsets.topic.segment.bytes": 1000, "offsets.topic.num.partitions": 1}
    broker = own_lab.broker({**settings, "log.cleaner.backoff.ms": 100})
    with broker.connect() as client:
        topic = client.create_topic()
        client.await_coordinator("group")
        for offset in range(200):
            assert client.commit("group", topic, offset) == Code.NONE
        until(lambda: len(client.read("__consumer_offsets")) < 20, "compaction")
    broker.stop()
    files = (broker.log_dir / "__consumer_offsets-0").glob("0*")
    files = [str(path) for path in files if path.suffix in (".log", ".index", ".timeindex")]
    dump = run([*programs.kafka_tool("dump-log"), "--deep-iteration", "--files", ",".join(files)])
    assert set(re.findall(r"isvalid: (\w+)", dump.stdout)) == {"true"}
    assert not re.search(r"(?i)mismatch|invalid bytes|out of order", dump.stdout + dump.stderr)
    with broker.start().connect() as client:
        client.await_coordinator("group")
        assert client.committed("group", topic) == 199

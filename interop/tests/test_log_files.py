"""The files of a partition: rolling, retention, and Kafka's own reader of them."""

import re
import time

import pytest

from harness import programs
from harness.batches import CODECS
from harness.client import EARLIEST
from harness.codes import Code
from harness.process import run
from harness.wait import until

# With its batch header, one such record fills a little over a quarter of a small segment.
VALUE = bytes(1000)
SMALL_SEGMENTS = {"segment.bytes": 4000}


def segments(broker, topic):
    return sorted(int(path.stem) for path in (broker.log_dir / f"{topic}-0").glob("*.log"))


def await_log_start(client, topic, offset):
    until(lambda: client.list_offset(topic, EARLIEST).offset == offset, f"a log start of {offset}")


def test_segments_roll_by_size(broker, client):
    topic = client.create_topic(configs=SMALL_SEGMENTS)
    for _ in range(10):
        client.write(topic, VALUE)
    assert segments(broker, topic) == [0, 3, 6, 9]
    assert client.values(topic) == [VALUE] * 10


def test_segments_roll_by_the_time_of_their_records(broker, client):
    topic = client.create_topic(configs={"segment.ms": 600_000})
    now = int(time.time() * 1000)
    for minutes_ago in (30, 25, 10, 5):
        client.write(topic, VALUE, timestamps=[now - minutes_ago * 60_000])
    assert segments(broker, topic) == [0, 2]


def test_retention_by_size_keeps_at_least_that_size(broker, client):
    topic = client.create_topic(configs={**SMALL_SEGMENTS, "retention.bytes": 4000})
    for _ in range(10):
        client.write(topic, VALUE)
    await_log_start(client, topic, 6)
    until(lambda: segments(broker, topic) == [6, 9], "the files to go")
    assert client.fetch(topic, 5).error_code == Code.OFFSET_OUT_OF_RANGE
    assert [record.offset for record in client.read(topic)] == [6, 7, 8, 9]


def test_retention_by_time_empties_a_log_and_keeps_its_offsets(client):
    topic = client.create_topic(configs={"retention.ms": 3_600_000})
    client.write(topic, b"a", b"b", timestamps=[1000, 2000])
    await_log_start(client, topic, 2)
    assert client.write(topic, b"recent") == 2
    assert client.values(topic) == [b"recent"]


def test_kafkas_reader_verifies_every_file(own_lab):
    broker = own_lab.broker()
    with broker.connect() as client:
        topic = client.create_topic(configs={"segment.bytes": 8000, "index.interval.bytes": 200})
        producer = {"producer_id": client.new_producer_id(), "producer_epoch": 0}
        for number in range(100):
            values = [b"%d " % number * 100] * 3
            client.write(topic, *values, codec=CODECS[number % 5], sequence=3 * number, **producer)
    broker.stop()
    directory = broker.log_dir / f"{topic}-0"
    files = sorted(directory.glob("0*"))
    assert {path.suffix for path in files} == {".log", ".index", ".timeindex", ".snapshot"}
    assert len(segments(broker, topic)) > 3

    options = ["--deep-iteration", "--files", ",".join(map(str, files))]
    dump = run([*programs.kafka_tool("dump-log"), *options])
    assert dump.stderr == ""
    assert not re.search(r"(?i)mismatch|invalid bytes|out of order|not found", dump.stdout)
    assert re.findall(r"isvalid: (\w+)", dump.stdout) == ["true"] * 100
    assert re.findall(r"(?m)^\| offset: (\d+)", dump.stdout) == [str(n) for n in range(300)]
    assert len(re.findall(r"(?m)^offset: \d+ position: \d+", dump.stdout)) > 20
    assert re.search(r"(?m)^timestamp: \d{13} offset: \d+", dump.stdout)
    assert re.search(r"(?m)^producerId: \d+ .* lastSequence: 299 ", dump.stdout)

    assert (directory / "leader-epoch-checkpoint").read_text() == "0\n1\n0 0\n"
    metadata = (directory / "partition.metadata").read_text()
    assert re.fullmatch(r"version: 0\ntopic_id: [\w-]{22}", metadata)
    # zooka keeps its recovery point at the start of a segment, and Kafka at the log's end.
    last_segment = int(max(directory.glob("*.log")).stem)
    recovery_point = last_segment if broker.kind == "zooka" else 300
    for checkpoint, offset in [("recovery-point", recovery_point), ("replication", 300)]:
        lines = (broker.log_dir / f"{checkpoint}-offset-checkpoint").read_text().splitlines()
        assert lines == ["0", "1", f"{topic} 0 {offset}"]


@pytest.mark.slow
@pytest.mark.zooka_only
@pytest.mark.parametrize("writer", ["zooka", "kafka"])
def test_each_server_reads_the_others_directory(own_lab, writer):
    zookeeper = own_lab.zookeeper(kind="apache").address
    first = own_lab.broker(kind=writer, zookeeper=zookeeper)
    with first.connect() as client:
        topic = client.create_topic(configs=SMALL_SEGMENTS)
        for _ in range(10):
            client.write(topic, VALUE)
        client.await_coordinator("group")
        assert client.commit("group", topic, 7) == Code.NONE
    first.stop()
    reader = "kafka" if writer == "zooka" else "zooka"
    second = own_lab.broker({"log.dirs": first.log_dir}, kind=reader, zookeeper=zookeeper)
    with second.connect() as client:
        client.await_topic(topic)
        client.await_coordinator("group")
        assert client.values(topic) == [VALUE] * 10
        assert client.committed("group", topic) == 7

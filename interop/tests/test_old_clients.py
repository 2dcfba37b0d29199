"""Clients from before Kafka 0.11: message formats 0 and 1, and offsets in ZooKeeper."""

import struct
import time

import lz4.frame
import pytest
from kafka.record import legacy_records
from kafka.record.legacy_records import LegacyRecordBatchBuilder

from harness import peers, programs
from harness.batches import CODECS, batch, batches_in, records_in
from harness.codes import Code
from harness.process import run
from harness.wait import until

FORMAT_AT = 16
NOW = int(time.time() * 1000)
# They differ in their checksum: in format 0 it also covers the magic number.
LZ4_HEADER, OLD_LZ4_HEADER = bytes.fromhex("04224d18604082"), bytes.fromhex("04224d1860401a")


@pytest.fixture(autouse=True)
def old_lz4(monkeypatch):
    """Insist on that checksum, as old clients do. kafka-python would repair any."""

    def encode(data):
        frame = lz4.frame.compress(data, block_linked=False, store_size=False)
        return OLD_LZ4_HEADER + frame.removeprefix(LZ4_HEADER)

    def decode(frame):
        return lz4.frame.decompress(LZ4_HEADER + frame.removeprefix(OLD_LZ4_HEADER))

    monkeypatch.setattr(legacy_records, "lz4_encode_old_kafka", encode)
    monkeypatch.setattr(legacy_records, "lz4_decode_old_kafka", decode)


def messages(magic, codec="none"):
    builder = LegacyRecordBatchBuilder(magic, CODECS.index(codec), batch_size=1 << 20)
    builder.append(0, NOW, b"k", b"first")
    builder.append(1, NOW + 1, None, b"second")
    return bytes(builder.build())


@pytest.mark.parametrize("codec", CODECS[:4])
@pytest.mark.parametrize("magic", [0, 1])
def test_old_messages_are_read_in_each_consumers_format(client, topic, magic, codec):
    for version in range(3):
        result = client.produce(topic, messages(magic, codec), version=version)
        assert (result.error_code, result.base_offset) == (Code.NONE, 2 * version)
    for version, expected in enumerate([0, 0, 1, 1, 2]):
        data = client.fetch(topic, 2, version=version).records
        assert data[FORMAT_AT] == expected
        assert {CODECS[each.compression_type] for each in batches_in(data)} == {codec}
        records = records_in(data)[:2]
        assert [(r.offset, r.key, r.value) for r in records] == [
            (2, b"k", b"first"),
            (3, None, b"second"),
        ]
        if expected:
            assert [r.timestamp for r in records] == ([NOW, NOW + 1] if magic else [-1, -1])


@pytest.mark.parametrize("magic", [0, 1])
def test_faulty_old_messages_are_refused(client, topic, magic):
    damaged = messages(magic)[:-1] + b"!"
    assert client.produce(topic, damaged, version=2).error_code == Code.CORRUPT_MESSAGE
    assert client.produce(topic, messages(magic), version=3).error_code == Code.INVALID_RECORD
    assert client.values(topic) == []


def test_zstd_is_kept_from_old_clients(client, topic, server):
    refused = Code.UNSUPPORTED_COMPRESSION_TYPE
    assert client.produce(topic, batch(b"a", codec="zstd"), version=6).error_code == refused
    client.write(topic, b"plain")
    client.write(topic, b"packed", codec="zstd")
    for version in range(4):
        assert [r.value for r in records_in(client.fetch(topic, version=version).records)] == [
            b"plain"
        ]
        stuck = client.fetch(topic, 1, version=version)
        assert stuck.error_code == refused
        # Kafka's are null, which some clients cannot read.
        assert stuck.records == b"" or server == "kafka"
    assert client.fetch(topic, 1, version=4).error_code == Code.NONE
    all_zstd = client.create_topic(configs={"compression.type": "zstd"})
    assert client.fetch(all_zstd, version=9).error_code == refused


def test_conversion_can_be_switched_off(client):
    topic = client.create_topic(configs={"message.downconversion.enable": "false"})
    client.write(topic, b"a")
    assert client.fetch(topic, version=3).error_code == Code.UNSUPPORTED_VERSION
    assert client.fetch(topic, version=4).error_code == Code.NONE


def test_only_from_version_3_may_a_message_exceed_the_limit(broker, client, topic):
    client.write(topic, bytes(500))
    cut = client.fetch(topic, version=2, partition_max_bytes=100).records
    assert len(cut) <= 100
    if broker.kind == "zooka":
        # Kafka sends nothing, so its consumer waits for ever and never learns why.
        assert struct.unpack_from(">qi", cut) == (0, 522)
    whole = client.fetch(topic, version=3, partition_max_bytes=100).records
    assert [record.value for record in records_in(whole)] == [bytes(500)]


def test_the_brokers_time_reaches_an_old_consumer(client):
    topic = client.create_topic(configs={"message.timestamp.type": "LogAppendTime"})
    stamped = client.produce(topic, messages(0, "gzip"), version=2).log_append_time_ms
    records = records_in(client.fetch(topic, version=2).records)
    assert [(r.timestamp, r.timestamp_type) for r in records] == [(stamped, 1)] * 2


def test_version_0_keeps_offsets_in_zookeeper(client, topic, group, tree):
    def fetched():
        wanted = [{"name": topic, "partition_indexes": [0]}]
        [found] = client.call("OffsetFetch", 0, group_id=group, topics=wanted).topics[0].partitions
        return found.error_code, found.committed_offset

    client.await_coordinator(group)
    assert client.commit(group, topic, 3) == Code.NONE
    assert fetched() == (Code.UNKNOWN_TOPIC_OR_PARTITION, -1)
    assert client.commit(group, "missing", 7, version=0) == Code.UNKNOWN_TOPIC_OR_PARTITION
    assert client.commit(group, topic, 7, version=0) == Code.NONE
    path = f"/consumers/{group}/offsets/{topic}/0"
    assert tree.get(path)[0] == b"7"
    tree.set(path, b"9")
    assert fetched() == (Code.NONE, 9)
    assert client.committed(group, topic) == 3


@pytest.mark.zooka_only
def test_zooka_shows_a_group_that_lives_in_zookeeper(broker, client, topic, group, tree):
    client.write(topic, b"a", b"b", b"c")
    tree.create(f"/consumers/{group}/offsets/{topic}/0", b"1", makepath=True)
    tree.create(f"/consumers/{group}/owners/{topic}/0", b"reader-0", makepath=True)
    tool = [programs.zooka(), "consumer-groups", "--zookeeper", broker.zookeeper]
    assert group in run([*tool, "--list"]).stdout.split()
    row = run([*tool, "--describe", "--group", group]).stdout.splitlines()[-1]
    assert row.split() == [group, topic, "0", "1", "3", "2", "reader-0", "-", "-"]
    assert "does not exist" in run([*tool, "--describe", "--group", "missing"]).stdout


@pytest.mark.slow
def test_the_tools_of_kafka_0_8(broker, client, tree, group):
    def tool(name, *options, stdin=""):
        command = programs.java(peers.OLDEST_KAFKA, f"kafka.{name}")
        return run([*command, "--topic", topic, *options], stdin=stdin).stdout

    topic, zookeeper = f"{group}-topic", ["--zookeeper", broker.zookeeper]
    shape = ["--partitions", "1", "--replication-factor", "1"]
    tool("admin.TopicCommand", *zookeeper, "--create", *shape)
    client.await_topic(topic)
    assert "Leader: 1" in tool("admin.TopicCommand", *zookeeper, "--describe")

    producer = ["tools.ConsoleProducer", "--broker-list", broker.address]
    tool(*producer, "--request-required-acks", "-1", "--sync", stdin="a\nb\n")
    tool(*producer, "--compression-codec", "gzip", stdin="c\nd\n")
    until(lambda: client.values(topic) == [b"a", b"b", b"c", b"d"], "the old producer's records")
    client.write(topic, b"e", codec="lz4")
    client.write(topic, b"f", codec="snappy")

    settings = broker.directory / f"{group}.properties"
    settings.write_text(f"group.id={group}\n")
    options = ["--from-beginning", "--max-messages", "6", "--consumer.config", str(settings)]
    assert tool("tools.ConsoleConsumer", *zookeeper, *options).split() == list("abcdef")
    assert tree.get(f"/consumers/{group}/offsets/{topic}/0")[0] == b"6"

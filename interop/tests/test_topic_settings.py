"""The effect of those topic settings that no other file tests."""

import random
import time

import pytest

from harness.batches import CODECS, batch, batches_in
from harness.client import EARLIEST
from harness.codes import Code
from harness.wait import until

HOUR = 3_600_000


def files(broker, topic, pattern):
    return sorted((broker.log_dir / f"{topic}-0").glob(pattern))


@pytest.mark.parametrize(
    ("codec", "low", "high"), [("gzip", 1, 9), ("lz4", 9, 12), ("zstd", -5, 9)]
)
def test_a_topic_chooses_its_codec_and_level(client, codec, low, high):
    text = b" ".join(b"word%d" % n for n in random.Random(1).choices(range(300), k=10_000))
    sizes = []
    for level in (low, high):
        topic = client.create_topic(
            configs={"compression.type": codec, f"compression.{codec}.level": level}
        )
        client.write(topic, text)
        stored = client.fetch(topic).records
        assert CODECS[batches_in(stored)[0].compression_type] == codec
        assert client.values(topic) == [text]
        sizes.append(len(stored))
    assert sizes[0] > sizes[1]


@pytest.mark.parametrize(
    ("bound", "refused"), [("before", [-1]), ("after", [1]), ("difference", [-1, 1])]
)
def test_times_are_bounded(client, bound, refused):
    topic = client.create_topic(configs={f"message.timestamp.{bound}.max.ms": HOUR})
    for side in (-1, 0, 1):
        records = batch(b"a", timestamps=[int(time.time() * 1000) + side * 2 * HOUR])
        expected = Code.INVALID_TIMESTAMP if side in refused else Code.NONE
        assert client.produce(topic, records).error_code == expected


def test_log_append_time_replaces_the_producers(client):
    topic = client.create_topic(configs={"message.timestamp.type": "LogAppendTime"})
    stamped = client.produce(topic, batch(b"a", timestamps=[5])).log_append_time_ms
    assert abs(stamped - time.time() * 1000) < HOUR
    assert [record.timestamp for record in client.read(topic)] == [stamped]


def test_a_full_index_rolls_its_segment(broker, client):
    topic = client.create_topic(configs={"segment.index.bytes": 48, "index.interval.bytes": 1})
    for _ in range(20):
        client.write(topic, b"a")
    assert len(files(broker, topic, "*.log")) >= 3


def test_a_topic_bounds_its_batches(client):
    topic = client.create_topic(configs={"max.message.bytes": 200})
    assert client.produce(topic, batch(bytes(200))).error_code == Code.MESSAGE_TOO_LARGE
    assert client.produce(topic, batch(bytes(100))).error_code == Code.NONE


@pytest.mark.zooka_only
def test_a_choice_in_other_letters_is_stored_as_kafka_can_read_it(client, tree):
    topic = client.create_topic(configs={"compression.type": "ZSTD"})
    assert b'"compression.type":"zstd"' in tree.get(f"/config/topics/{topic}")[0]


def test_an_old_format_version_changes_nothing(client):
    topic = client.create_topic(configs={"message.format.version": "0.10.0"})
    client.write(topic, b"a")
    assert batches_in(client.fetch(topic).records)[0].magic == 2


def test_a_deleted_segment_stays_for_its_delay(broker, client):
    def trimmed(delay):
        configs = {"segment.bytes": 100, "retention.bytes": 1, "file.delete.delay.ms": delay}
        topic = client.create_topic(configs=configs)
        client.write(topic, b"a")
        client.write(topic, b"b")
        until(lambda: client.list_offset(topic, EARLIEST).offset == 1, "retention")
        return topic

    slow, prompt = trimmed(HOUR), trimmed(0)
    until(lambda: not files(broker, prompt, "*.deleted"), "the files to go")
    assert len(files(broker, slow, "*.log.deleted")) == 1


def test_a_preallocated_segment_claims_its_room_until_it_rolls(broker, client):
    def room(path):
        return max(path.stat().st_size, path.stat().st_blocks * 512)

    size = 1 << 20
    topic = client.create_topic(configs={"preallocate": "true", "segment.bytes": size})
    for _ in range(2):
        client.write(topic, bytes(size * 6 // 10))
    rolled, active = files(broker, topic, "*.log")
    assert room(rolled) < size <= room(active)


def test_jitter_rolls_partitions_at_different_ages(broker, client):
    topic = client.create_topic(30, {"segment.ms": HOUR, "segment.jitter.ms": HOUR})
    now = int(time.time() * 1000)
    for partition in range(30):
        for age in (HOUR // 2, 0):
            client.write(topic, b"a", partition=partition, timestamps=[now - age])
    assert 30 < len(list(broker.log_dir.glob(f"{topic}-*/*.log"))) < 60

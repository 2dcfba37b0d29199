"""One broker with corrupt files, implausible timestamps, deleted topics and many producers."""

import time

import pytest

from harness.batches import batch
from harness.client import EARLIEST
from harness.codes import Code
from harness.wait import until

pytestmark = pytest.mark.zooka_only

HOUR_MS = 3_600_000
VALUES = [b"value %d" % index for index in range(10)]
BATCH_BYTES = len(batch(VALUES[0]))
LENGTH_FIELD_INDEX = 8
FAST_RETENTION = {"log.retention.check.interval.ms": 100}


def create_filled_topic(broker, configs):
    with broker.connect() as client:
        topic = client.create_topic(configs=configs)
        for value in VALUES:
            client.write(topic, value)
    return topic


def get_first_file(broker, topic, extension):
    return broker.log_dir / f"{topic}-0" / f"{0:020}.{extension}"


def flip_bit(path, index, mask=0x40):
    contents = bytearray(path.read_bytes())
    contents[index] ^= mask
    path.write_bytes(contents)


def wait_until_leader(client, topic):
    until(lambda: client.list_offset(topic, EARLIEST).error_code == Code.NONE, "a leader")


def wait_for_retention_check(client):
    """Wait until retention has emptied two new topics in turn, so one whole check has run."""
    for _ in range(2):
        topic = client.create_topic(configs={"retention.ms": 1})
        client.write(topic, b"expired")
        until(lambda topic=topic: client.list_offset(topic, EARLIEST).offset == 1, "retention")


@pytest.mark.parametrize(
    ("batch_index", "byte_index"), [(2, 70), (2, 0), (2, LENGTH_FIELD_INDEX), (9, 70)]
)
def test_the_batches_around_a_corrupt_one_survive_a_reboot(own_lab, batch_index, byte_index):
    broker = own_lab.broker()
    topic = create_filled_topic(broker, {"flush.messages": 1})
    broker.kill()
    (broker.log_dir / "zooka-boot").write_text("version: 0\nboot_id: previous\n")
    segment = get_first_file(broker, topic, "log")
    flip_bit(segment, batch_index * BATCH_BYTES + byte_index)
    corrupt_batch = segment.read_bytes()[batch_index * BATCH_BYTES :][:BATCH_BYTES]
    with broker.start().connect() as client:
        wait_until_leader(client, topic)
        assert client.values(topic) == VALUES[:batch_index] + VALUES[batch_index + 1 :]
        assert client.write(topic, b"next") == len(VALUES)
    assert [path.read_bytes() for path in segment.parent.glob("*.quarantine")] == [corrupt_batch]


def test_a_corrupt_length_in_a_sealed_segment_fails_only_its_own_fetch(own_lab):
    broker = own_lab.broker()
    topic = create_filled_topic(broker, {"segment.bytes": 5 * BATCH_BYTES})
    other_topic = create_filled_topic(broker, {})
    broker.stop()
    flip_bit(get_first_file(broker, topic, "log"), 2 * BATCH_BYTES + LENGTH_FIELD_INDEX)
    for _ in range(2):
        with broker.start().connect() as client:
            wait_until_leader(client, topic)
            wait_until_leader(client, other_topic)
            assert client.fetch(topic, 2).error_code == Code.KAFKA_STORAGE_ERROR
            for offset in (0, 1, 3, 4, 9):
                assert VALUES[offset] in client.fetch(topic, offset).records
            assert client.values(other_topic) == VALUES
            client.write(topic, b"next")
        broker.stop()


def test_a_corrupt_time_index_deletes_no_record(own_lab):
    broker = own_lab.broker(FAST_RETENTION)
    topic = create_filled_topic(broker, {"segment.bytes": 5 * BATCH_BYTES})
    broker.stop()
    # Clears bit 40 of the last entry's timestamp, which subtracts 35 years.
    flip_bit(get_first_file(broker, topic, "timeindex"), -10, mask=0x01)
    with broker.start().connect() as client:
        wait_until_leader(client, topic)
        wait_for_retention_check(client)
        assert client.values(topic) == VALUES


def test_a_deleted_topic_keeps_its_files_for_the_delay(own_lab):
    broker = own_lab.broker({"log.segment.delete.delay.ms": HOUR_MS})
    topic = create_filled_topic(broker, {})
    expected = get_first_file(broker, topic, "log").read_bytes()
    for _ in range(2):
        undelayed_topic = create_filled_topic(broker, {"file.delete.delay.ms": 0})
        with broker.connect() as client:
            for name in (topic, undelayed_topic):
                client.call("DeleteTopics", 5, topic_names=[name], timeout_ms=60_000)
        pattern = f"{undelayed_topic}-*"
        until(lambda pattern=pattern: not list(broker.log_dir.glob(pattern)), "the deletion")
        segments = broker.log_dir.glob(f"{topic}-0.*-delete/*.log")
        assert [path.read_bytes() for path in segments] == [expected]
        broker.stop()
        broker.start()


def test_a_timestamp_in_microseconds_does_not_stop_retention(client):
    now_ms = int(time.time() * 1000)
    future_topic, topic = (client.create_topic(configs={"retention.ms": 100}) for _ in range(2))
    client.write(future_topic, b"tomorrow", timestamps=[now_ms + 24 * HOUR_MS])
    client.write(topic, b"microseconds", timestamps=[now_ms * 1000])
    client.write(topic, b"milliseconds", timestamps=[now_ms])
    until(lambda: client.list_offset(topic, EARLIEST).offset == 2, "retention")
    wait_for_retention_check(client)
    assert client.values(future_topic) == [b"tomorrow"]


@pytest.mark.slow
def test_snapshots_stay_in_proportion_to_the_log(own_lab):
    broker = own_lab.broker()
    with broker.connect() as client:
        topic = client.create_topic(configs={"segment.bytes": 100})
        for _ in range(2000):
            producer_id = client.new_producer_id()
            client.write(topic, b"a", producer_id=producer_id, producer_epoch=0, sequence=0)
    broker.stop()
    snapshot_bytes, log_bytes = (
        sum(path.stat().st_size for path in (broker.log_dir / f"{topic}-0").glob(pattern))
        for pattern in ("*.snapshot", "*.log")
    )
    assert snapshot_bytes <= 3 * log_bytes

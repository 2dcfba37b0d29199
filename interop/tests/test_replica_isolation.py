"""One replica's corrupt, stale or incomplete log never removes records from the others."""

import os
import shutil

import pytest

from harness.cluster import Cluster
from harness.codes import Code
from harness.transactions import Producer, committed_values
from harness.wait import until

pytestmark = pytest.mark.zooka_only

VALUES = [b"value-%03d" % number for number in range(300)]
SETTINGS = {
    "min.insync.replicas": 2,
    "auto.leader.rebalance.enable": "false",
    "log.retention.check.interval.ms": 100,
    "log.cleaner.backoff.ms": 100,
    "log.segment.delete.delay.ms": 0,
    # Only a clean stop writes the high watermarks, so they reveal no loss after a kill.
    "replica.high.watermark.checkpoint.interval.ms": 3_600_000,
    "zookeeper.session.timeout.ms": 4000,
}
SMALL_SEGMENTS = {"segment.bytes": 4500}


@pytest.fixture
def cluster(own_lab):
    with Cluster(own_lab.cluster(3, SETTINGS)) as opened:
        opened.await_agreement()
        yield opened


def write_values(cluster, topic, values):
    # A retried batch is then stored once.
    for value in values:
        cluster.write(topic, value, producer_id=1, producer_epoch=0, sequence=VALUES.index(value))


def create_full_topic(cluster, configs=None):
    topic = cluster.create_topic([1, 2, 3], configs=configs)
    write_values(cluster, topic, VALUES)
    return topic


def kill_all(cluster):
    """Freeze all first, so that none reacts to another's death."""
    for broker in cluster.brokers.values():
        broker.pause()
    for broker in cluster.brokers.values():
        broker.kill()


def start_broker_1_first(cluster):
    until(lambda: not cluster.registered(), "every session to expire")
    cluster.brokers[1].start()
    for number in (2, 3):
        cluster.brokers[number].start()


def list_files(cluster, topic, suffix, broker=1):
    return sorted(cluster.brokers[broker].log_dir.glob(f"{topic}-0/*{suffix}"))


def flip_bit(path, position, mask=1):
    data = bytearray(path.read_bytes())
    data[position] ^= mask
    path.write_bytes(data)


def make_broker_1_lead(cluster, topic):
    until(lambda: not cluster.children("/cluster/zooka-doubt"), "every unclean shutdown's end")
    cluster.await_state(topic, isr={1, 2, 3})
    until(lambda: cluster.elect(topic) == [Code.ELECTION_NOT_NEEDED], "broker 1 to lead")


def assert_nothing_is_lost(cluster, topic):
    make_broker_1_lead(cluster, topic)
    cluster.write(topic, b"last", producer_id=2, producer_epoch=0, sequence=0)
    with cluster.brokers[1].connect() as client:
        assert client.values(topic) == [*VALUES, b"last"]
    for number in cluster.brokers:
        until(lambda n=number: cluster.values(n, topic) == [*VALUES, b"last"], f"replica {number}")


@pytest.mark.parametrize(
    ("batch_index", "position_in_batch"),
    [(70, -3), (70, 9), (299, -3)],
    ids=["payload", "length", "last-batch"],
)
def test_a_bit_flip_after_a_kill(cluster, batch_index, position_in_batch):
    topic = create_full_topic(cluster)
    kill_all(cluster)
    [segment] = list_files(cluster, topic, ".log")
    batch_bytes = segment.stat().st_size // len(VALUES)
    flip_bit(segment, batch_index * batch_bytes + position_in_batch % batch_bytes)
    start_broker_1_first(cluster)
    assert_nothing_is_lost(cluster, topic)


def test_an_older_cleanly_stopped_copy(cluster):
    topic = cluster.create_topic([1, 2, 3])
    write_values(cluster, topic, VALUES[:50])
    broker = cluster.brokers[1]
    broker.stop()
    backup = shutil.copytree(broker.log_dir, broker.directory / "backup")
    broker.start()
    make_broker_1_lead(cluster, topic)
    write_values(cluster, topic, VALUES[50:])
    kill_all(cluster)
    shutil.rmtree(broker.log_dir)
    backup.rename(broker.log_dir)
    start_broker_1_first(cluster)
    assert_nothing_is_lost(cluster, topic)


def test_a_log_that_is_truncated_at_a_batch_boundary_after_a_kill(cluster):
    """Nothing on broker 1 shows the loss."""
    topic = create_full_topic(cluster)
    kill_all(cluster)
    [segment] = list_files(cluster, topic, ".log")
    os.truncate(segment, segment.stat().st_size // len(VALUES) * 50)
    start_broker_1_first(cluster)
    assert_nothing_is_lost(cluster, topic)


def corrupt_last_timestamp(cluster, topic):
    # Bit 40 is set in every timestamp from 2004 to 2039.
    flip_bit(list_files(cluster, topic, ".timeindex")[0], -12 + 2)


def remove_first_segment(cluster, topic):
    list_files(cluster, topic, ".log")[0].unlink()


def remove_last_segment(cluster, topic):
    list_files(cluster, topic, ".log")[-1].unlink()


@pytest.mark.parametrize(
    "damage", [corrupt_last_timestamp, remove_first_segment, remove_last_segment]
)
def test_a_stopped_replica_that_is_corrupted_and_then_leads(cluster, damage):
    topic = create_full_topic(cluster, SMALL_SEGMENTS)
    expiring = cluster.create_topic([1], configs={"retention.ms": 1})
    cluster.brokers[1].stop()
    damage(cluster, topic)
    cluster.brokers[1].start()
    make_broker_1_lead(cluster, topic)
    # Two deletions in turn show that a whole retention check has run under broker 1's leadership.
    with cluster.brokers[1].connect() as client:
        for _ in range(2):
            end = cluster.write(expiring, b"expired") + 1
            until(lambda e=end: client.list_offset(expiring, -2).offset == e, "a retention check")
    assert_nothing_is_lost(cluster, topic)


def test_a_follower_quarantines_committed_records_before_an_unclean_leader_truncates_them(cluster):
    topic = cluster.create_topic([1, 2, 3], configs={"min.insync.replicas": 1})
    write_values(cluster, topic, VALUES[:5])
    cluster.brokers[3].stop()
    write_values(cluster, topic, VALUES[5:10])
    for number in (2, 1):
        cluster.brokers[number].stop()
    cluster.brokers[3].start()
    until(lambda: cluster.elect(topic, unclean=True) == [Code.NONE], "an unclean election")
    cluster.brokers[1].start()
    cluster.await_state(topic, leader=3, isr={1, 3})
    assert cluster.values(1, topic) == VALUES[:5]
    assert "may be committed, from offset 5 to 10" in cluster.brokers[1].stderr()
    quarantined = [path for path in cluster.brokers[1].log_dir.rglob("*") if path.is_file()]
    assert any(VALUES[9] in path.read_bytes() for path in quarantined)


def test_a_replica_that_missed_tombstones_and_abort_markers_copies_the_topic_again(cluster):
    configs = {"cleanup.policy": "compact", "delete.retention.ms": 100, "segment.bytes": 100}
    topic = cluster.create_topic([2, 1, 3], configs=configs | {"min.cleanable.dirty.ratio": 0})
    cluster.write(topic, b"deleted", keys=[b"deleted"])
    cluster.write(topic, b"kept", keys=[b"kept"])
    with cluster.brokers[2].connect() as client:
        coordinated = (Producer(client) for _ in range(100))
        producer = next(each for each in coordinated if each.coordinator() == 2)
        producer.key = b"aborted"
        assert producer.init() == Code.NONE
        producer.write(topic, b"aborted")
        until(lambda: b"aborted" in cluster.values(1, topic), "the open transaction on broker 1")

        cluster.brokers[1].stop()
        producer.finish(commit=False)
        producer.key = b"committed"
        producer.write(topic, b"committed")
        producer.finish(commit=True)
        cluster.write(topic, None, keys=[b"deleted"])

        def is_compacted():
            cluster.write(topic, b"filler", keys=[b"filler"])
            keys = [record.key for record in client.read(topic)]
            abort_marker_key = bytes(4)
            return not {b"deleted", b"aborted", abort_marker_key} & set(keys)

        until(is_compacted, "the tombstone and the abort marker to be removed", pause=0.1)

    cluster.brokers[1].start()
    cluster.await_state(topic, isr={1, 2, 3})
    cluster.brokers[2].stop()
    cluster.await_state(topic, leader=1)
    cluster.write(topic, b"filler", keys=[b"filler"])
    with cluster.brokers[1].connect() as client:
        assert set(committed_values(client, topic)) == {b"kept", b"committed", b"filler"}


def test_a_cancelled_reassignment_keeps_min_insync_replicas_copies(cluster):
    topic = cluster.create_topic([1, 2])
    cluster.brokers[2].stop()
    # Broker 2 is in the target, so the reassignment cannot complete.
    assert cluster.reassign(topic, [2, 3]) == Code.NONE
    cluster.await_state(topic, isr={1, 3})
    write_values(cluster, topic, VALUES[:5])
    assert cluster.reassign(topic, None) == Code.INVALID_REPLICA_ASSIGNMENT
    assert cluster.values(3, topic) == VALUES[:5]


@pytest.mark.slow
def test_the_copy_of_a_cluster_does_not_control_the_originals_brokers(own_lab):
    """A copied keeper closes the original's sessions by itself, and Apache ZooKeeper does not."""
    zookeeper = own_lab.zookeeper({"tickTime": 500}, kind="apache")
    settings = {"zookeeper.session.timeout.ms": 6000}
    brokers = own_lab.cluster(2, settings, zookeepers=[zookeeper])
    with Cluster(brokers) as original:
        original.await_agreement()
        topic = original.create_topic([2, 1])
        brokers[0].stop()
        original.await_state(topic, isr={2})
        until(lambda: original.controller() == 2, "broker 2 to be the controller")
        zookeeper_copy = own_lab.zookeeper({"tickTime": 500}, kind="apache", start=False)
        copy = own_lab.broker(settings, zookeeper=zookeeper_copy.address, start=False)
        shutil.copytree(zookeeper.data_dir, zookeeper_copy.data_dir, dirs_exist_ok=True)
        shutil.copytree(brokers[0].log_dir, copy.log_dir)
        zookeeper_copy.start()
        with Cluster([copy]) as copied:
            copied.tree.delete("/controller")
            assert copied.registered() == {2}
            copy.start()
            until(lambda: copied.registered() == {1}, "the original's session to expire")
            assert copied.controller() == 1
        with brokers[1].connect() as client:
            metadata = client.call("Metadata", 1, topics=[])
        assert (metadata.controller_id, [each.node_id for each in metadata.brokers]) == (2, [2])

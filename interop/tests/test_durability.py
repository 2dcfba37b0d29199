"""Under default settings, no single machine's power loss takes an acknowledged record."""

import pytest

from harness.cluster import Cluster
from harness.codes import Code
from harness.transactions import Producer, committed_values
from harness.volume import Volume, can_mount_loop_devices
from harness.wait import until

pytestmark = [
    pytest.mark.zooka_only,
    pytest.mark.skipif(not can_mount_loop_devices(), reason="mounting a loop device needs root"),
]

VALUES = [b"value-%d" % number for number in range(400)]


def test_one_broker_keeps_records_offsets_and_transactions_through_a_power_loss(own_lab):
    broker = own_lab.broker(start=False)
    volume = Volume(own_lab, broker)
    with broker.start().connect() as client:
        topic, transacted = client.create_topic(), client.create_topic()
        for value in VALUES:
            client.write(topic, value)
        client.await_coordinator("group")
        assert client.commit("group", topic, 400) == Code.NONE
        producer = Producer(client)
        assert producer.init() == Code.NONE
        producer.write(transacted, b"committed")
        assert producer.end(commit=True) == Code.NONE
    volume.lose_unsynced_writes()

    with broker.start().connect() as client:
        client.await_topic(topic)
        assert client.values(topic) == VALUES
        client.await_coordinator("group")
        assert client.committed("group", topic) == 400
        until(lambda: committed_values(client, transacted) == [b"committed"], "the commit marker")


@pytest.mark.parametrize(
    ("broker_value", "topic_value", "expected"),
    [("never", None, []), (None, "never", []), ("never", "auto", VALUES[:5])],
)
def test_a_topics_flush_before_ack_overrides_the_brokers(
    own_lab, broker_value, topic_value, expected
):
    broker = own_lab.broker({"log.flush.before.ack": broker_value}, start=False)
    volume = Volume(own_lab, broker)
    with broker.start().connect() as client:
        topic = client.create_topic(configs=topic_value and {"flush.before.ack": topic_value})
        volume.sync()
        for value in VALUES[:5]:
            client.write(topic, value)
    volume.lose_unsynced_writes()
    with broker.start().connect() as client:
        client.await_topic(topic)
        assert client.values(topic) == expected


def start_two_brokers(lab, settings=None):
    zookeeper = lab.zookeeper().address
    brokers = [
        lab.broker({**(settings or {}), "broker.id": number}, zookeeper=zookeeper, start=False)
        for number in (1, 2)
    ]
    volumes = [Volume(lab, broker) for broker in brokers]
    return [broker.start() for broker in brokers], volumes


def write_200_records(cluster, volume):
    """The leader's volume has synced only the first half."""
    cluster.await_agreement()
    topic = cluster.create_topic([1, 2])
    for number, value in enumerate(VALUES[:200]):
        if number == 100:
            volume.sync()
        cluster.write(topic, value)
    return topic


def assert_both_replicas_hold_200_records(cluster, volumes, topic):
    cluster.await_state(topic, isr={1, 2})
    cluster.write(topic, b"last")
    expected = [*VALUES[:200], b"last"]
    with cluster.brokers[cluster.state(topic).leader].connect() as client:
        assert client.values(topic) == expected
    until(lambda: all(each.read_values(topic) == expected for each in volumes), "both replicas")


def test_a_remounted_leader_does_not_truncate_its_killed_follower(own_lab):
    # With `never`, only the detection of the remount protects the records.
    brokers, volumes = start_two_brokers(own_lab, {"log.flush.before.ack": "never"})
    with Cluster(brokers) as cluster:
        topic = write_200_records(cluster, volumes[0])
        brokers[1].kill()
        cluster.await_state(topic, leader=1, isr={1})
        volumes[0].lose_unsynced_writes()
        for broker in brokers:
            broker.start()
        assert_both_replicas_hold_200_records(cluster, volumes, topic)


def test_a_new_mount_of_a_file_system_that_stayed_mounted_is_no_power_loss(own_lab):
    """A restarted container gets new mounts."""
    brokers, _ = start_two_brokers(own_lab)
    with Cluster(brokers) as cluster:
        cluster.await_agreement()
        topic = cluster.create_topic([1, 2])
        brokers[1].stop()
        cluster.write(topic, b"only on broker 1")
        brokers[0].kill()
        *enter_namespace, program, action, settings_file = brokers[0].command
        brokers[0].command = [*enter_namespace, "unshare", "-m", program, action, settings_file]
        brokers[0].start()
        assert cluster.write(topic, b"with broker 2 still down") == 1


def test_always_keeps_every_record_when_all_replicas_lose_power(own_lab):
    brokers, volumes = start_two_brokers(own_lab, {"log.flush.before.ack": "always"})
    with Cluster(brokers) as cluster:
        topic = write_200_records(cluster, volumes[0])
        # The leader must not see the follower's death, or it would sync as the only ISR member.
        brokers[0].pause()
        for volume in reversed(volumes):
            volume.lose_unsynced_writes()
        assert volumes[0].read_values(topic) == volumes[1].read_values(topic) == VALUES[:200]
        for broker in brokers:
            broker.start()
        assert_both_replicas_hold_200_records(cluster, volumes, topic)

"""Coordinators never serve stale state: after corruption, a pause or a topic's deletion."""

import json
import signal
from contextlib import ExitStack, closing, suppress

import pytest
from confluent_kafka import Consumer

from harness.acls import Guarded, grant
from harness.batches import batch, batches_in
from harness.cluster import Cluster, await_agreement
from harness.codes import Code
from harness.console import Console
from harness.servers import kazoo
from harness.transactions import Producer
from harness.wait import until

pytestmark = pytest.mark.zooka_only

OFFSETS, TRANSACTIONS = "__consumer_offsets", "__transaction_state"
ONE_SHARD = {"offsets.topic.num.partitions": 1, "transaction.state.log.num.partitions": 1}
GROUP = "group"
# Positions in a batch: its base offset, length, magic, checksum and last record.
CORRUPTED_BYTES = [7, 11, 16, 18, -3]


def fetch_offset(client, topic, group=GROUP):
    """Return the error code and the offset of partition 0, once no load is in progress."""

    def send_request():
        topics = [{"name": topic, "partition_indexes": [0]}]
        response = client.call("OffsetFetch", 7, group_id=group, topics=topics)
        if response.error_code == Code.NONE:
            return Code.NONE, response.topics[0].partitions[0].committed_offset
        is_loading = response.error_code == Code.COORDINATOR_LOAD_IN_PROGRESS
        return None if is_loading else (response.error_code, None)

    return until(send_request, "the coordinator to load")


def wait_for_offset(client, topic):
    def fetch_as_coordinator():
        result = fetch_offset(client, topic)
        return result[0] != Code.NOT_COORDINATOR and result

    return until(fetch_as_coordinator, "the broker to lead the partition")


def corrupt_last_batch(broker, topic, position):
    """Flip one bit, and return the batch's offset."""
    [segment] = broker.log_dir.glob(f"{topic}-0/*.log")
    data = bytearray(segment.read_bytes())
    last_batch = batches_in(bytes(data))[-1]
    start = end = 0
    for _ in batches_in(bytes(data)):
        start, end = end, end + 12 + int.from_bytes(data[end + 8 : end + 12])
    data[(start if position >= 0 else end) + position] ^= 1
    segment.write_bytes(data)
    return last_batch.base_offset


def commit_twice(broker):
    with broker.connect() as client:
        topic = client.create_topic()
        client.await_coordinator(GROUP)
        assert [client.commit(GROUP, topic, offset) for offset in (100, 900)] == [Code.NONE] * 2
    return topic


@pytest.mark.parametrize("position", CORRUPTED_BYTES)
@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGKILL])
def test_a_corrupt_commit_never_exposes_the_previous_one(own_lab, stop_signal, position):
    broker = own_lab.broker(ONE_SHARD)
    topic = commit_twice(broker)
    broker.stop(stop_signal)
    corrupt_last_batch(broker, OFFSETS, position)
    for _ in range(2):
        with broker.start().connect() as client:
            expected = [(Code.NONE, 900), (Code.COORDINATOR_NOT_AVAILABLE, None)]
            assert wait_for_offset(client, topic) in expected
        broker.stop(stop_signal)


@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGKILL])
def test_the_operator_can_skip_a_corrupt_commit(own_lab, stop_signal):
    broker = own_lab.broker(ONE_SHARD)
    topic = commit_twice(broker)
    broker.stop(stop_signal)
    list_item = f"{OFFSETS}-0:{corrupt_last_batch(broker, OFFSETS, -3)}"
    with broker.start().connect() as client:
        assert wait_for_offset(client, topic) == (Code.COORDINATOR_NOT_AVAILABLE, None)
        assert f"add {list_item} to coordinator.skipped.offsets" in broker.stderr()
        configs = [{"name": "coordinator.skipped.offsets", "value": list_item}]
        resources = [{"resource_type": 4, "resource_name": "", "configs": configs}]
        [result] = client.call("IncrementalAlterConfigs", 1, resources=resources).responses
        assert result.error_code == Code.NONE
        until(lambda: fetch_offset(client, topic) == (Code.NONE, 100), "the reload")
        assert client.commit(GROUP, topic, 1000) == Code.NONE
    broker.stop(stop_signal)
    with broker.start().connect() as client:
        assert wait_for_offset(client, topic) == (Code.NONE, 1000)


def commit_and_stop(broker, commit_count):
    """Commit the offsets 1 to `commit_count`, and return the topic."""
    with broker.connect() as client:
        topic = client.create_topic()
        client.await_coordinator(GROUP)
        for offset in range(1, commit_count + 1):
            assert client.commit(GROUP, topic, offset) == Code.NONE
    broker.stop()
    return topic


def corrupt_third_batch(broker, position, mask):
    segment = broker.log_dir / f"{OFFSETS}-0/{0:020}.log"
    data, start = bytearray(segment.read_bytes()), 0
    for _ in range(2):
        start += 12 + int.from_bytes(data[start + 8 : start + 12])
    data[start + position] ^= mask
    segment.write_bytes(data)


def is_first_segment_compacted(broker):
    """Return whether a full segment of 1000 bytes has lost most of its batches."""
    with suppress(FileNotFoundError):
        return (broker.log_dir / f"{OFFSETS}-0/{0:020}.log").stat().st_size < 500


# Each is a position and a mask. They raise or lower the base offset, the length, and the last
# offset delta; the others are in the magic, the checksum and the record.
BIT_FLIPS = [
    (0, 0x80),
    (4, 1),
    (7, 8),
    (7, 2),
    (8, 0x40),
    (11, 2),
    (16, 1),
    (18, 1),
    (24, 1),
    (70, 1),
]


@pytest.mark.parametrize(("position", "mask"), BIT_FLIPS)
@pytest.mark.parametrize("segment_bytes", [1000, 1 << 20])
def test_a_corrupt_header_fails_the_load_until_it_is_skipped(
    own_lab, segment_bytes, position, mask
):
    settings = {"offsets.topic.segment.bytes": segment_bytes, "log.cleaner.enable": "false"}
    broker = own_lab.broker({**ONE_SHARD, **settings})
    topic, list_item = commit_and_stop(broker, 100), f"{OFFSETS}-0:2"
    corrupt_third_batch(broker, position, mask)
    with broker.start().connect() as client:
        assert wait_for_offset(client, topic) == (Code.COORDINATOR_NOT_AVAILABLE, None)
    broker.await_output(f"add {list_item} to coordinator.skipped.offsets")
    broker.stop()
    broker.settings["coordinator.skipped.offsets"] = list_item
    with broker.start().connect() as client:
        assert wait_for_offset(client, topic) == (Code.NONE, 100)
        assert client.commit(GROUP, topic, 900) == Code.NONE
        assert fetch_offset(client, topic) == (Code.NONE, 900)


@pytest.mark.parametrize("position", [4, 8, 70])
def test_compaction_continues_after_a_skipped_batch(own_lab, position):
    settings = {"offsets.topic.segment.bytes": 1000, "log.cleaner.enable": "false"}
    broker = own_lab.broker({**ONE_SHARD, **settings})
    topic = commit_and_stop(broker, 100)
    corrupt_third_batch(broker, position, 0x40)
    broker.settings["coordinator.skipped.offsets"] = f"{OFFSETS}-0:2"
    broker.settings.update({"log.cleaner.enable": "true", "log.cleaner.backoff.ms": 100})
    directory = broker.log_dir / f"{OFFSETS}-0"
    first_segment = directory / f"{0:020}.log"
    corrupt_bytes = first_segment.read_bytes()

    for _ in range(2):
        with broker.start().connect() as client:
            assert wait_for_offset(client, topic) == (Code.NONE, 100)
        until(
            lambda: is_first_segment_compacted(broker),
            "the compaction of the first segment",
            seconds=30,
        )
        broker.stop()
    [quarantine_file] = directory.glob("*.quarantine")
    assert quarantine_file.read_bytes() in corrupt_bytes


@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGKILL])
def test_corrupt_transaction_state_never_exposes_the_previous_epoch(own_lab, stop_signal):
    broker = own_lab.broker(ONE_SHARD)
    with broker.connect() as client:
        assert [Producer(client, "id").init() for _ in range(2)] == [Code.NONE] * 2
    broker.stop(stop_signal)
    corrupt_last_batch(broker, TRANSACTIONS, -3)
    with broker.start().connect() as client:
        transient = (Code.NOT_COORDINATOR, Code.COORDINATOR_LOAD_IN_PROGRESS)
        describe = Producer(client, "id").describe
        until(lambda: describe().error_code not in transient, "the load to end")
        assert describe().error_code == Code.COORDINATOR_NOT_AVAILABLE


def create_offsets_topic(cluster, replicas):
    data = json.dumps({"version": 1, "partitions": {"0": replicas}}).encode()
    cluster.tree.create(f"/brokers/topics/{OFFSETS}", data)
    cluster.await_state(OFFSETS, leader=replicas[0], isr=set(replicas))


def start_cluster(lab, settings):
    """Return three brokers, and their ids with the controller's first."""
    zookeeper = lab.zookeeper({"tickTime": 200, "maxSessionTimeout": 60_000})
    brokers = lab.cluster(3, settings, zookeepers=[zookeeper])
    controller = await_agreement(brokers)
    return zookeeper, brokers, [controller, *({1, 2, 3} - {controller})]


@pytest.mark.parametrize("cause", ["session expiry", "reassignment"])
def test_a_resumed_coordinator_never_serves_the_old_offset(own_lab, cause):
    session_timeout = 2000 if cause == "session expiry" else 60_000
    _, brokers, (_, old_id, new_id) = start_cluster(
        own_lab, {"zookeeper.session.timeout.ms": session_timeout}
    )
    with Cluster(brokers) as cluster:
        old_broker, new_broker = cluster.brokers[old_id], cluster.brokers[new_id]
        create_offsets_topic(cluster, [old_id, new_id])
        topic = cluster.create_topic([new_id])
        clients = [old_broker.connect() for _ in range(8)]
        for client in clients:
            client.await_coordinator(GROUP)
        until(lambda: clients[0].commit(GROUP, topic, 100) == Code.NONE, "the first commit")
        old_broker.pause()
        if cause == "reassignment":
            assert cluster.reassign(OFFSETS, [new_id]) == Code.NONE
        with new_broker.connect() as client:
            until(lambda: client.commit(GROUP, topic, 900) == Code.NONE, "the successor's commit")
        topics = [{"name": topic, "partition_indexes": [0]}]
        for client in clients:
            client.send("OffsetFetch", 7, group_id=GROUP, topics=topics)
        old_broker.resume()
        for client in clients:
            with client:
                assert client.receive().error_code == Code.NOT_COORDINATOR


def test_reads_continue_without_zookeeper_while_the_isr_is_reachable(own_lab):
    zookeeper, brokers, ids = start_cluster(own_lab, {"zookeeper.session.timeout.ms": 2000})
    with Cluster(brokers) as cluster:
        create_offsets_topic(cluster, ids)
        topic = cluster.create_topic(ids)
    with cluster.brokers[ids[0]].connect() as client:
        client.await_coordinator(GROUP)
        assert client.commit(GROUP, topic, 100) == Code.NONE
        zookeeper.kill()

        def has_lease_expired():
            assert fetch_offset(client, topic) == (Code.NONE, 100)
            return client.produce(topic, batch(b"x"), acks=1).error_code != Code.NONE

        until(has_lease_expired, "the lease to expire")
        assert client.commit(GROUP, topic, 900) == Code.NONE
        assert fetch_offset(client, topic) == (Code.NONE, 900)
        assert [group.group_id for group in client.call("ListGroups", 4).groups] == [GROUP]


def test_a_topic_recreated_while_the_coordinator_is_down_has_no_offset(own_lab):
    _, brokers, (controller_id, coordinator_id, _) = start_cluster(own_lab, {})
    with Cluster(brokers) as cluster:
        coordinator = cluster.brokers[coordinator_id]
        create_offsets_topic(cluster, [coordinator_id])
        topics = [cluster.create_topic([controller_id]) for _ in range(3)]
        recreated, deleted, kept = topics
        with coordinator.connect() as client:
            for topic in topics:
                until(lambda t=topic: client.commit(GROUP, t, 100) == Code.NONE, "a commit")
        coordinator.stop()
        cluster.await_registration(coordinator_id, present=False)
        cluster.ask_controller("DeleteTopics", 5, topic_names=[recreated, deleted])
        new_topic = {"name": recreated, "num_partitions": 1, "replication_factor": 1}
        [result] = cluster.ask_controller("CreateTopics", 7, topics=[new_topic]).topics
        assert result.error_code == Code.NONE
        with coordinator.start().connect() as client:
            assert [wait_for_offset(client, topic)[1] for topic in topics] == [-1, -1, 100]
            response = client.call("OffsetFetch", 7, group_id=GROUP, topics=None)
            assert [topic.name for topic in response.topics] == [kept]
            until(lambda: cluster.values(coordinator_id, OFFSETS).count(None) == 2, "tombstones")
            assert client.commit(GROUP, recreated, 5) == Code.NONE
            assert fetch_offset(client, recreated) == (Code.NONE, 5)


@pytest.mark.parametrize("name", [OFFSETS, TRANSACTIONS])
def test_requests_cannot_grow_or_delete_an_internal_topic(own_lab, name):
    broker = own_lab.broker()
    topic = commit_twice(broker)
    console = Console.of(broker)
    with broker.connect() as client:
        assert Producer(client).init() == Code.NONE
        growth = [{"name": name, "count": 7, "assignments": None}]
        [result] = client.call("CreatePartitions", 3, topics=growth, timeout_ms=5000).results
        assert result.error_code == Code.INVALID_TOPIC_EXCEPTION
        for target in ({"name": name}, {"name": None, "topic_id": client.metadata(name).topic_id}):
            [result] = client.call("DeleteTopics", 6, topics=[target], timeout_ms=5000).responses
            assert result.error_code == Code.INVALID_TOPIC_EXCEPTION
        for response in (
            console.api("POST", f"topics/{name}/partitions", {"count": 7}),
            console.api("DELETE", f"topics/{name}"),
        ):
            assert (response.status, "internal topic" in response.text) == (400, True)
        assert len(client.metadata(name).partitions) == 3
        assert client.committed(GROUP, topic) == 900


@pytest.mark.parametrize("is_running", [True, False])
def test_znodes_cannot_grow_or_delete_an_internal_topic(lab, is_running):
    broker = lab.broker(zookeeper=lab.zookeeper().address)
    topic = commit_twice(broker)
    path = f"/brokers/topics/{OFFSETS}"
    with kazoo(broker.zookeeper) as tree:
        if not is_running:
            broker.stop()
        original = json.loads(tree.get(path)[0])
        partitions = {str(index): [1] for index in range(7)}
        tree.set(path, json.dumps({**original, "partitions": partitions}).encode())
        tree.create(f"/admin/delete_topics/{OFFSETS}")
        if not is_running:
            broker.start()
        until(lambda: not tree.get_children("/admin/delete_topics"), "the marker's removal")
        until(lambda: json.loads(tree.get(path)[0]) == original, "the revert of the edit")
    broker.restart()
    with broker.connect() as client:
        assert wait_for_offset(client, topic) == (Code.NONE, 900)
        assert len(client.metadata(OFFSETS).partitions) == 3


def test_members_that_share_a_pattern_are_authorized_separately(own_lab):
    users = ["alice", "bob"]
    guarded = Guarded(own_lab, users, {"group.consumer.heartbeat.interval.ms": 100})
    with guarded.broker.connect() as admin, ExitStack() as stack:
        expected = {}
        for user in users:
            topic = admin.create_topic(2)
            grant(admin, f"Allow {user} Read Topic {topic}", f"Allow {user} Read Group {GROUP}")
            expected[user] = {(admin.metadata(topic).topic_id, index) for index in range(2)}
        admin.await_coordinator(GROUP)
        assigned = {user: set() for user in users}

        def create_consumer(user):
            settings = {
                "bootstrap.servers": guarded.address,
                "security.protocol": "SASL_PLAINTEXT",
                "sasl.mechanism": "PLAIN",
                "sasl.username": user,
                "sasl.password": "secret",
                "client.id": user,
                "group.id": GROUP,
                "group.protocol": "consumer",
            }
            consumer = stack.enter_context(closing(Consumer(settings)))
            consumer.subscribe(["^topic-.*"])
            return consumer

        consumers = [create_consumer(user) for user in users]

        def is_group_assigned():
            for consumer in consumers:
                consumer.poll(0)
            [group] = admin.call("ConsumerGroupDescribe", 0, group_ids=[GROUP]).groups
            for member in group.members:
                shares = member.target_assignment.topic_partitions
                assigned[member.client_id] = {(s.topic_id, i) for s in shares for i in s.partitions}
            return all(assigned.values())

        until(is_group_assigned, "an assignment for both members")
        assert assigned == expected


@pytest.mark.parametrize(("position", "mask"), [(4, 1), (7, 4)])
def test_compaction_keeps_the_commits_after_a_corrupt_base_offset(own_lab, position, mask):
    settings = {"offsets.topic.segment.bytes": 1000, "log.cleaner.enable": "false"}
    broker = own_lab.broker({**ONE_SHARD, **settings})
    topic = commit_and_stop(broker, 30)
    corrupt_third_batch(broker, position, mask)
    broker.settings.update({"log.cleaner.enable": "true", "log.cleaner.backoff.ms": 100})
    directory = broker.log_dir / f"{OFFSETS}-0"
    segments = {path: path.read_bytes() for path in directory.glob("*.log")}
    with broker.start().connect() as client:
        broker.await_output(f"{OFFSETS}-0 is not compacted")
        assert {path: path.read_bytes() for path in segments} == segments
        configs = [{"name": "coordinator.skipped.offsets", "value": f"{OFFSETS}-0:2"}]
        resources = [{"resource_type": 4, "resource_name": "", "configs": configs}]
        [result] = client.call("IncrementalAlterConfigs", 1, resources=resources).responses
        assert result.error_code == Code.NONE
        until(lambda: fetch_offset(client, topic) == (Code.NONE, 30), "the reload")
        until(lambda: is_first_segment_compacted(broker), "compaction", seconds=30)

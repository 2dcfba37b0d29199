"""Kafka's tree, read and written by a ZooKeeper client."""

import json
import re
import struct

import pytest

from harness import programs
from harness.batches import batch
from harness.client import fresh_name
from harness.codes import Code
from harness.process import run
from harness.servers import addresses, kazoo
from harness.wait import until

BASE_PATHS = [
    "/admin/delete_topics",
    *(f"/brokers/{name}" for name in ("ids", "seqid", "topics")),
    *(f"/config/{name}" for name in ("brokers", "changes", "clients", "ips", "topics", "users")),
    "/consumers",
    "/feature",
    "/isr_change_notification",
    "/latest_producer_id_block",
    "/log_dir_event_notification",
]
TWO_PARTITIONS = b'{"version":1,"partitions":{"0":[1],"1":[1]}}'


def payload(tree, path):
    until(lambda: tree.exists(path), f"{path} to appear")
    return json.loads(tree.get(path)[0])


def write_topic(tree, assignment, config=None):
    name = fresh_name("znode")
    tree.create(
        f"/config/topics/{name}", json.dumps({"version": 1, "config": config or {}}).encode()
    )
    tree.create(f"/brokers/topics/{name}", assignment)
    return name


def test_the_base_paths_exist(tree, topic):
    assert [path for path in BASE_PATHS if not tree.exists(path)] == []


def test_the_broker_and_the_controller_are_registered(broker, client, tree):
    registration, controller = payload(tree, "/brokers/ids/1"), payload(tree, "/controller")
    assert re.fullmatch(r"\d{13}", registration.pop("timestamp"))
    assert registration == {
        "version": 5,
        "host": "127.0.0.1",
        "port": broker.port,
        "endpoints": [f"PLAINTEXT://{broker.address}"],
        "listener_security_protocol_map": {"PLAINTEXT": "PLAINTEXT"},
        "jmx_port": -1,
        "features": {},
    }
    assert re.fullmatch(r"\d{13}", controller.pop("timestamp"))
    assert controller == {"version": 2, "brokerid": 1, "kraftControllerEpoch": -1}
    assert payload(tree, "/controller_epoch") == 1
    stat = tree.exists("/brokers/ids/1")
    assert (stat.version, stat.czxid) == (1, stat.mzxid)
    assert stat.ephemeralOwner == tree.exists("/controller").ephemeralOwner != 0
    cluster_id = client.call("Metadata", 12).cluster_id
    assert payload(tree, "/cluster/id") == {"version": "1", "id": cluster_id}


def test_a_created_topic_shows_in_the_tree(client, tree):
    topic = client.create_topic(configs={"retention.ms": 1234567})
    assignment = payload(tree, f"/brokers/topics/{topic}")
    assert re.fullmatch(r"[\w-]{22}", assignment.pop("topic_id"))
    assert assignment == {
        "version": 3,
        "partitions": {"0": [1]},
        "adding_replicas": {},
        "removing_replicas": {},
    }
    state = payload(tree, f"/brokers/topics/{topic}/partitions/0/state")
    assert state == {
        "version": 1,
        "leader": 1,
        "leader_epoch": 0,
        "controller_epoch": 1,
        "isr": [1],
    }
    config = payload(tree, f"/config/topics/{topic}")
    assert config == {"version": 1, "config": {"retention.ms": "1234567"}}


def test_znodes_make_grow_and_delete_a_topic(broker, client, tree):
    topic = write_topic(tree, TWO_PARTITIONS, {"message.timestamp.type": "CreateTime"})
    path = f"/brokers/topics/{topic}"
    client.await_topic(topic, partitions=2)
    client.write(topic, b"by znode", partition=1)
    assert client.values(topic, 1) == [b"by znode"]
    assert sorted(p.name for p in broker.log_dir.glob(f"{topic}-*")) == [f"{topic}-0", f"{topic}-1"]

    grown = payload(tree, path)
    grown["partitions"]["2"] = [1]
    tree.set(path, json.dumps(grown).encode())
    client.await_topic(topic, partitions=3)

    tree.create(f"/admin/delete_topics/{topic}")
    until(lambda: not tree.exists(f"/admin/delete_topics/{topic}"), "the deletion")
    assert not tree.exists(path)
    assert not tree.exists(f"/config/topics/{topic}")
    until(lambda: topic not in client.topic_names(), "the topic to leave the metadata")
    assert not list(broker.log_dir.glob(f"{topic}-?"))


@pytest.mark.zooka_only
def test_a_java_serialized_payload_is_reported_and_works_once_corrected(broker, client, tree):
    serialized = b"\xac\xed\x00\x05t" + struct.pack(">H", len(TWO_PARTITIONS)) + TWO_PARTITIONS
    topic = write_topic(tree, serialized)
    path = f"/brokers/topics/{topic}"
    until(lambda: re.search(rf"{path}.*Java.serial", broker.stderr()), "the path and the cause")
    assert client.write(client.create_topic(), b"others work") == 0
    tree.set(path, TWO_PARTITIONS)
    client.await_topic(topic, partitions=2)
    assert client.write(topic, b"corrected") == 0


@pytest.mark.zooka_only
def test_unreadable_settings_are_reported_and_work_once_corrected(broker, client, tree):
    topic = fresh_name("topic")
    tree.create(f"/config/topics/{topic}", b"not JSON")
    tree.create(f"/brokers/topics/{topic}", TWO_PARTITIONS)
    client.await_topic(topic, partitions=2)
    broker.await_output(f"/config/topics/{topic}")
    tree.set(f"/config/topics/{topic}", b'{"version":1,"config":{"max.message.bytes":"200"}}')
    large = batch(bytes(1000))
    until(lambda: client.produce(topic, large).error_code == Code.MESSAGE_TOO_LARGE, "the limit")


def test_zookeepers_shell_lists_kafkas_tree(broker, topic):
    listing = run([*programs.zookeeper_shell(broker.zookeeper), "ls", "/"]).stdout
    [names] = re.findall(r"(?m)^\[(.*)\]$", listing)
    expected = {"admin", "brokers", "cluster", "config", "controller", "zookeeper"}
    assert expected <= set(names.split(", "))


def test_a_chroot_is_created_and_holds_everything(lab):
    zookeeper = lab.zookeeper()
    broker = lab.broker(zookeeper=f"{zookeeper.address}/team/kafka")
    with broker.connect() as client, kazoo(zookeeper.address) as tree:
        topic = client.create_topic()
        assert client.write(topic, b"under a chroot") == 0
        assert sorted(tree.get_children("/")) == ["team", "zookeeper"]
        assert tree.get_children("/team/kafka/brokers/topics") == [topic]


def test_a_missing_id_is_generated_once(lab):
    broker = lab.broker({"broker.id": None})
    broker.restart()
    with kazoo(broker.zookeeper) as tree:
        assert tree.get_children("/brokers/ids") == ["1001"]
    assert "broker.id=1001" in (broker.log_dir / "meta.properties").read_text().splitlines()


def test_deleting_the_controller_node_forces_an_election(lab):
    broker = lab.broker()
    with broker.connect() as client, kazoo(broker.zookeeper) as tree:
        topic = client.create_topic()
        tree.delete("/controller")
        until(lambda: payload(tree, "/controller_epoch") == 2, "the next controller epoch")
        assert payload(tree, "/controller")["brokerid"] == 1
        assert client.write(topic, b"old topic") == client.write(client.create_topic(), b"new") == 0


@pytest.mark.slow
def test_the_broker_outlives_the_leader_of_its_ensemble(own_lab):
    ensemble = own_lab.ensemble(3, kind="apache")
    broker = own_lab.broker(zookeeper=addresses(ensemble))
    with broker.connect() as client:
        topic = client.create_topic()
        [leader] = [server for server in ensemble if server.mode() == "leader"]
        leader.kill()
        until(lambda: "leader" in [server.mode() for server in ensemble], "a new leader")
        assert client.write(client.create_topic(), b"new") == client.write(topic, b"old") == 0

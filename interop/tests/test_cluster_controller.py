"""The controller's duties, each by request and, where Kafka has one, by znode."""

import json
import shutil

import pytest

from harness.cluster import Cluster
from harness.codes import Code
from harness.wait import until

pytestmark = pytest.mark.slow

TOPIC_RESOURCE, BROKER_RESOURCE = 2, 4


def order(cluster, path, *partitions):
    """Write an admin znode, and wait until the controller has carried it out."""
    cluster.tree.create(path, json.dumps({"version": 1, "partitions": partitions}).encode())
    until(lambda: not cluster.tree.exists(path), f"{path} to be deleted")


def await_metadata(cluster, topic, probe, what):
    for broker in filter(lambda broker: broker.running, cluster.brokers.values()):
        with broker.connect() as client:
            until(lambda client=client: probe(client.metadata(topic)), f"every broker to {what}")


def await_no_replica(cluster, topic, *brokers):
    def gone():
        return not any(any(cluster.brokers[n].log_dir.glob(f"{topic}-*")) for n in brokers)

    until(gone, f"brokers {brokers} to delete their replicas")


def displace_preferred_leader(cluster, topic):
    cluster.await_state(topic, leader=1, isr={1, 2})
    cluster.brokers[1].stop()
    assert cluster.state(topic).leader == 2
    cluster.revive(1)
    cluster.await_state(topic, isr={1, 2})


def test_replicas_are_spread_over_racks_and_leaders_over_brokers(cluster):
    def placed():
        # The controller may not yet have heard of a broker that has just returned.
        states = cluster.states(cluster.place_topic(8, 2))
        return len({state.leader for state in states}) == 4 and states

    states = until(placed, "a topic on every broker")
    assert all({replica % 2 for replica in state.replicas} == {0, 1} for state in states)
    assert sorted(state.replicas[0] for state in states) == [1, 1, 2, 2, 3, 3, 4, 4]


def test_a_new_controller_takes_over_and_fences_the_old_one(cluster):
    old, epoch = cluster.controller(), cluster.znode("/controller_epoch")
    others = sorted(cluster.brokers.keys() - {old})
    topic = cluster.create_topic([old, *others[:2]])
    cluster.write(topic, b"a")
    cluster.brokers[old].pause()
    cluster.await_state(topic, leader=others[0], isr=set(others[:2]))
    assert cluster.controller() != old
    assert cluster.znode("/controller_epoch") > epoch
    cluster.write(cluster.create_topic(others), b"b")
    cluster.revive(old)
    cluster.await_state(topic, leader=others[0], isr={old, *others[:2]})
    with cluster.brokers[old].connect() as client:
        stale = client.call("UpdateMetadata", 5, controller_id=old, controller_epoch=epoch)
    assert stale.error_code != Code.NONE


def test_a_stopping_broker_hands_its_partitions_over_first(cluster):
    leaving = cluster.controller()
    heir = min(cluster.brokers.keys() - {leaving})
    topic = cluster.create_topic([leaving, heir])
    cluster.write(topic, b"a")
    epoch = cluster.znode("/controller_epoch")
    cluster.brokers[leaving].stop()
    state = cluster.znode(f"/brokers/topics/{topic}/partitions/0/state")
    assert (state["leader"], state["isr"], state["controller_epoch"]) == (heir, [heir], epoch)


def test_a_deletion_waits_for_an_absent_replica(cluster):
    topic = cluster.create_topic([1, 2, 3])
    cluster.write(topic, b"a")
    cluster.brokers[3].stop()
    cluster.ask_controller("DeleteTopics", 5, topic_names=[topic], timeout_ms=0)
    await_no_replica(cluster, topic, 1, 2)
    assert topic in cluster.children("/brokers/topics")
    cluster.revive(3)
    await_no_replica(cluster, topic, 3)
    until(lambda: topic not in cluster.children("/brokers/topics"), "the topic's znodes to go")
    await_metadata(cluster, topic, lambda found: not found.partitions, "forget the topic")


def test_a_forbidden_deletion_is_refused_and_logged(lab):
    with Cluster(lab.cluster(1, {"delete.topic.enable": "false"})) as cluster:
        topic = cluster.create_topic([1])
        answer = cluster.ask_controller("DeleteTopics", 5, topic_names=[topic])
        assert answer.responses[0].error_code == Code.TOPIC_DELETION_DISABLED
        if lab.server == "zooka":
            cluster.brokers[1].await_output("delete.topic.enable")
        cluster.tree.create(f"/admin/delete_topics/{topic}")
        until(lambda: not cluster.children("/admin/delete_topics"), "the order to be dropped")
        assert cluster.write(topic, b"still there") == 0


def test_added_partitions_are_replicated(cluster):
    topic = cluster.create_topic([1, 2])
    growth = {"name": topic, "count": 2, "assignments": [{"broker_ids": [3, 4]}]}
    [result] = cluster.ask_controller("CreatePartitions", 3, topics=[growth]).results
    assert result.error_code == Code.NONE
    cluster.write(topic, b"a", partition=1)
    assert cluster.values(4, topic, 1) == [b"a"]
    await_metadata(cluster, topic, lambda found: len(found.partitions) == 2, "list both")


@pytest.mark.parametrize("by", ["request", "znode"])
def test_a_reassignment_moves_the_records(cluster, by):
    topic = cluster.create_topic([1, 2])
    cluster.write(topic, b"a")
    if by == "request":
        assert cluster.reassign(topic, [3, 4]) == Code.NONE
    else:
        move = {"topic": topic, "partition": 0, "replicas": [3, 4]}
        order(cluster, "/admin/reassign_partitions", move)
    cluster.await_state(topic, replicas=[3, 4], leader=3, isr={3, 4})
    assert cluster.values(3, topic) == cluster.values(4, topic) == [b"a"]
    await_no_replica(cluster, topic, 1, 2)


@pytest.mark.parametrize("side", ["leader", "follower"])
def test_a_throttled_reassignment_is_listed_cancelled_and_let_go(cluster, side):
    def configure(kind, name, key, value):
        setting = {"name": key, "config_operation": int(value is None), "value": value}
        resources = [{"resource_type": kind, "resource_name": str(name), "configs": [setting]}]
        with cluster.brokers[throttled].connect() as client:
            [result] = client.call("IncrementalAlterConfigs", 1, resources=resources).responses
        assert result.error_code == Code.NONE

    throttled, rate = 1 if side == "leader" else 2, f"{side}.replication.throttled.rate"
    topic, free = cluster.create_topic([1]), cluster.create_topic([1])
    await_metadata(cluster, topic, lambda found: found.partitions, "know the topic")
    configure(BROKER_RESOURCE, throttled, rate, "1")
    configure(TOPIC_RESOURCE, topic, f"{side}.replication.throttled.replicas", "*")
    for name in [topic] * 5 + [free] * 20:
        cluster.write(name, bytes(900_000))
    assert cluster.reassign(topic, [2]) == Code.NONE
    until((cluster.brokers[2].log_dir / f"{topic}-0").exists, "the new replica")
    # Though larger and begun later, this move ends first.
    cluster.reassign(free, [2])
    cluster.await_state(free, replicas=[2])
    listed = cluster.ask_controller("ListPartitionReassignments", 0, topics=None).topics
    [move] = next(each.partitions for each in listed if each.name == topic)
    assert (move.adding_replicas, move.removing_replicas) == ([2], [1])

    assert cluster.reassign(topic, None) == Code.NONE
    cluster.await_state(topic, replicas=[1], isr={1})
    await_no_replica(cluster, topic, 2)
    assert cluster.reassign(topic, None) == Code.NO_REASSIGNMENT_IN_PROGRESS

    cluster.reassign(topic, [2])
    configure(BROKER_RESOURCE, throttled, rate, None)
    cluster.await_state(topic, replicas=[2], leader=2)
    assert len(cluster.values(2, topic)) == 5


@pytest.mark.parametrize("by", ["request", "znode"])
def test_a_preferred_election_brings_the_first_replica_back(cluster, by):
    topic = cluster.create_topic([1, 2])
    displace_preferred_leader(cluster, topic)
    assert cluster.state(topic).leader == 2
    if by == "request":
        assert cluster.elect(topic) == [Code.NONE]
    else:
        order(cluster, "/admin/preferred_replica_election", {"topic": topic, "partition": 0})
    assert cluster.state(topic).leader == 1
    assert cluster.elect(topic) == [Code.ELECTION_NOT_NEEDED]


def test_leaders_are_balanced_by_themselves(lab):
    with Cluster(lab.cluster(2, {"leader.imbalance.check.interval.seconds": 1})) as cluster:
        topic = cluster.create_topic([1, 2])
        displace_preferred_leader(cluster, topic)
        cluster.await_state(topic, leader=1)


def test_an_isr_change_in_zookeeper_reaches_every_broker(cluster):
    topic = cluster.create_topic([1, 2])
    cluster.write(topic, b"a")
    # As a leader of an old release does it.
    path = f"/brokers/topics/{topic}/partitions/0/state"
    cluster.tree.set(path, json.dumps({**cluster.znode(path), "isr": [2, 1]}).encode())
    notice = json.dumps({"version": 1, "partitions": [{"topic": topic, "partition": 0}]})
    cluster.tree.create("/isr_change_notification/isr_change_", notice.encode(), sequence=True)
    until(lambda: not cluster.children("/isr_change_notification"), "the notice to be taken")

    def changed(found):
        return [each.isr_nodes for each in found.partitions] == [[2, 1]]

    await_metadata(cluster, topic, changed, "list the new ISR")


def test_a_failed_log_directory_takes_only_its_own_replicas_offline(lab):
    brokers = lab.cluster(2, {"replica.high.watermark.checkpoint.interval.ms": 100})
    sound, doomed = brokers[0].log_dir, brokers[0].directory / "data-2"
    brokers[0].settings["log.dirs"] = f"{sound},{doomed}"
    brokers[0].restart()
    with Cluster(brokers) as cluster:
        cluster.await_registration(1)
        topic = cluster.create_topic([1, 2], [1, 2])
        for partition in (0, 1):
            cluster.write(topic, b"a", partition=partition)
        [lost] = [partition for partition in (0, 1) if (doomed / f"{topic}-{partition}").exists()]
        shutil.rmtree(doomed.rename(doomed.with_name("removed")))
        doomed.touch()
        cluster.write(topic, b"b", partition=lost)
        cluster.await_state(topic, lost, leader=2, isr={2})

        def offline(found):
            listed = {each.partition_index: each.offline_replicas for each in found.partitions}
            return listed == {lost: [1], 1 - lost: []}

        await_metadata(cluster, topic, offline, "list the offline replica")
        until(lambda: not cluster.children("/log_dir_event_notification"), "the notice to go")
        cluster.await_state(topic, 1 - lost, leader=1, isr={1, 2})
        assert cluster.write(topic, b"b", partition=1 - lost) == 1
        assert cluster.values(2, topic, lost) == [b"a", b"b"]

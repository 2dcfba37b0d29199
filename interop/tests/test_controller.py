"""The controller of three brokers: elections, reassignment, deletion and its own failover."""

import json
import shutil

import pytest

from harness.client import fresh_name
from harness.cluster import await_agreement, error_codes
from harness.codes import Code
from harness.servers import kazoo
from harness.wait import until

PREFERRED, UNCLEAN = 0, 1
SETTINGS = {"auto.leader.rebalance.enable": "false", "auto.create.topics.enable": "false"}


class Cluster:
    def __init__(self, brokers):
        self.brokers = dict(enumerate(brokers, start=1))
        self.live = set(self.brokers)

    def call(self, number, api, version, **fields):
        with self.brokers[number].connect() as client:
            return client.call(api, version, **fields)

    def controller(self):
        return await_agreement([self.brokers[number] for number in self.live])

    def ask(self, api, version, **fields):
        def answered():
            # The brokers may still agree on a controller that has just been deposed.
            answer = self.call(self.controller(), api, version, timeout_ms=60_000, **fields)
            return Code.NOT_CONTROLLER not in error_codes(answer) and answer

        return until(answered, f"the controller to answer {api}")

    def create(self, replicas):
        name = fresh_name("topic")
        placed = [{"partition_index": 0, "broker_ids": replicas}]
        topic = {"name": name, "num_partitions": -1, "replication_factor": -1}
        [result] = self.ask("CreateTopics", 7, topics=[{**topic, "assignments": placed}]).topics
        assert result.error_code == Code.NONE
        self.await_state(name, replicas[0], replicas)
        return name

    def await_state(self, topic, leader, isr, replicas=None):
        def shown(number):
            [described] = self.call(number, "Metadata", 9, topics=[{"name": topic}]).topics
            return any(
                (each.leader_id, sorted(each.isr_nodes)) == (leader, sorted(isr))
                and replicas in (None, each.replica_nodes)
                for each in described.partitions
            )

        until(lambda: all(map(shown, self.live)), f"leader {leader} and ISR {isr}")

    def write(self, number, topic, value):
        with self.brokers[number].connect() as client:
            client.await_topic(topic)
            client.write(topic, value)

    def values(self, number, topic):
        with self.brokers[number].connect() as client:
            client.await_topic(topic)
            return client.values(topic)

    def stop(self, number):
        self.brokers[number].stop()
        self.live.remove(number)

    def start(self, number):
        self.brokers[number].start()
        self.live.add(number)

    def elect(self, kind, topic):
        named = [{"topic": topic, "partitions": [0]}]
        answer = self.ask("ElectLeaders", 2, election_type=kind, topic_partitions=named)
        return answer.replica_election_results[0].partition_result[0].error_code

    def reassign(self, topic, replicas):
        topics = [{"name": topic, "partitions": [{"partition_index": 0, "replicas": replicas}]}]
        answer = self.ask("AlterPartitionReassignments", 0, topics=topics)
        return answer.responses[0].partitions[0].error_code

    def holders(self, topic):
        return {n for n, each in self.brokers.items() if (each.log_dir / f"{topic}-0").exists()}


@pytest.fixture
def cluster(own_lab):
    return Cluster(own_lab.cluster(3, SETTINGS))


def test_leadership_moves_at_a_stop_and_returns_by_election(cluster):
    topic = cluster.create([1, 2, 3])
    cluster.write(1, topic, b"a")
    assert cluster.elect(PREFERRED, topic) == Code.ELECTION_NOT_NEEDED
    cluster.stop(1)
    cluster.await_state(topic, 2, [2, 3])
    assert cluster.elect(PREFERRED, topic) == Code.PREFERRED_LEADER_NOT_AVAILABLE
    cluster.write(2, topic, b"b")
    cluster.start(1)
    cluster.await_state(topic, 2, [1, 2, 3])
    assert cluster.elect(PREFERRED, topic) == Code.NONE
    cluster.await_state(topic, 1, [1, 2, 3])
    until(lambda: cluster.values(1, topic) == [b"a", b"b"], "both records on broker 1")


def replicas_move_and_are_deleted(cluster):
    topic = cluster.create([1, 2])
    cluster.write(1, topic, b"a")
    assert cluster.reassign(topic, None) == Code.NO_REASSIGNMENT_IN_PROGRESS
    assert cluster.reassign(topic, [9]) == Code.INVALID_REPLICA_ASSIGNMENT
    assert cluster.reassign(topic, [3, 2]) == Code.NONE
    cluster.await_state(topic, 3, [2, 3], replicas=[3, 2])
    until(lambda: cluster.holders(topic) == {2, 3}, "the old replica to go")

    with kazoo(cluster.brokers[1].zookeeper) as tree:
        plan = {"version": 1, "partitions": [{"topic": topic, "partition": 0, "replicas": [1]}]}
        tree.create("/admin/reassign_partitions", json.dumps(plan).encode())
        until(lambda: not tree.exists("/admin/reassign_partitions"), "the plan to be done")
        cluster.await_state(topic, 1, [1], replicas=[1])
        until(lambda: cluster.values(1, topic) == [b"a"], "the record on broker 1")

        [deleted] = cluster.ask("DeleteTopics", 6, topics=[{"name": topic}]).responses
        assert deleted.error_code == Code.NONE
        until(lambda: not tree.exists(f"/brokers/topics/{topic}"), "the znodes to go")
    assert cluster.holders(topic) == set()


def test_replicas_move_by_request_and_by_znode(cluster):
    replicas_move_and_are_deleted(cluster)


@pytest.mark.slow
@pytest.mark.zooka_only
@pytest.mark.parametrize("protocol", ["2.8", "3.9"])
def test_an_apache_kafka_broker_obeys(own_lab, protocol):
    settings = {**SETTINGS, "inter.broker.protocol.version": protocol}
    ours = own_lab.cluster(2, settings)
    java = own_lab.broker({**settings, "broker.id": 3}, kind="kafka", zookeeper=ours[0].zookeeper)
    cluster = Cluster([*ours, java])
    assert cluster.controller() != 3
    replicas_move_and_are_deleted(cluster)


def test_a_reassignment_outlives_the_controller_and_can_be_cancelled(cluster):
    first = cluster.controller()
    second, third = sorted(cluster.live - {first})
    topic = cluster.create([second, first])
    cluster.stop(first)
    assert cluster.reassign(topic, [third, first]) == Code.NONE
    with kazoo(cluster.brokers[second].zookeeper) as tree:
        epoch = tree.get("/controller_epoch")[0]
        tree.delete("/controller")
        until(lambda: tree.get("/controller_epoch")[0] != epoch, "an election")

    def listed():
        return cluster.ask("ListPartitionReassignments", 0, topics=None).topics

    [moving] = until(listed, "the new controller to list it")[0].partitions
    assert (moving.adding_replicas, moving.removing_replicas) == ([third], [second])
    assert cluster.reassign(topic, None) == Code.NONE
    cluster.await_state(topic, second, [second])
    until(lambda: third not in cluster.holders(topic), "the added replica to go")


def test_only_the_controller_serves_its_requests(cluster):
    other = min(cluster.live - {cluster.controller()})
    topic = {"name": "t", "num_partitions": 1, "replication_factor": 1}
    [created] = cluster.call(other, "CreateTopics", 7, topics=[topic], timeout_ms=1000).topics
    listed = cluster.call(other, "ListPartitionReassignments", 0, topics=None)
    block = cluster.call(other, "AllocateProducerIds", 0, broker_id=other, broker_epoch=1)
    assert {created.error_code, listed.error_code, block.error_code} == {Code.NOT_CONTROLLER}


def test_an_unclean_election_needs_a_request(cluster):
    topic = cluster.create([1, 2])
    cluster.stop(2)
    cluster.await_state(topic, 1, [1])
    cluster.brokers[1].kill()
    cluster.live.remove(1)
    cluster.start(2)
    cluster.await_state(topic, -1, [1])
    assert cluster.elect(UNCLEAN, topic) == Code.NONE
    cluster.await_state(topic, 2, [2])


@pytest.mark.zooka_only
def test_a_last_isr_member_with_an_empty_disk_waits_for_the_others(cluster):
    topic = cluster.create([1, 2])
    cluster.write(1, topic, b"a")
    cluster.stop(2)
    cluster.await_state(topic, 1, [1])
    cluster.stop(1)
    shutil.rmtree(cluster.brokers[1].log_dir)
    cluster.start(1)
    cluster.await_state(topic, -1, [1])
    cluster.start(2)
    cluster.await_state(topic, 2, [1, 2])
    until(lambda: cluster.values(2, topic) == [b"a"], "the record on broker 2")

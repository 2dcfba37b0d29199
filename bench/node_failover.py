"""Three nodes from KRaft's settings, and the death of the one that leads everything."""

import time
from contextlib import suppress

from contender import Contender, format_for_kraft
from harness import nodes
from harness.batches import batch
from harness.cluster import Cluster
from harness.codes import Code
from harness.servers import Broker
from harness.wait import until
from report import Figures, Measure

_TOPIC = "led"
_MEASURE = Measure(
    "kill -9 of the node that leads quorum, cluster and partition, to a write", "ms", limit=2000
)


def node_failover(contender: Contender) -> Figures:
    with contender.lab() as lab:
        three = nodes.nodes(lab, settings={"min.insync.replicas": 2})
        for node in three:
            if node.kind == "kafka":
                format_for_kraft(lab, node)
            node.launch()
        victim = until(lambda: _quorum_leader(three), "a quorum")
        others = [node for node in three if node is not victim]
        if contender.kind == "zooka":
            _make_controller(three, victim)
        until(lambda: _create([victim, *others]), "the topic")
        until(lambda: _write([victim], b"before"), "a write")

        killed = time.perf_counter()
        victim.kill()
        leader = until(lambda: _write(others, b"after"), "a write", pause=0.005)
        seconds = time.perf_counter() - killed
        with leader.connect() as client:
            assert set(client.values(_TOPIC)) == {b"before", b"after"}
    return {_MEASURE: seconds * 1e3}


def _quorum_leader(three: list[Broker]) -> Broker | None:
    log = [{"topic_name": "__cluster_metadata", "partitions": [{"partition_index": 0}]}]
    with suppress(ConnectionError), three[0].connect() as client:
        answer = client.call("DescribeQuorum", 0, topics=log)
        if not answer.error_code and not answer.topics[0].partitions[0].error_code:
            return three[int(answer.topics[0].partitions[0].leader_id) - 1]
    return None


def _make_controller(three: list[Broker], wanted: Broker) -> None:
    """In KRaft the quorum's leader is the controller. In zooka any broker may win that race."""
    with Cluster(three) as cluster:

        def won() -> bool:
            if cluster.brokers[cluster.controller()] is wanted:
                return True
            cluster.tree.delete("/controller")
            return False

        until(won, "the quorum's leader to become the controller")


def _create(replicas: list[Broker]) -> bool:
    placed = [{"partition_index": 0, "broker_ids": [n.settings["node.id"] for n in replicas]}]
    topic = {"name": _TOPIC, "num_partitions": -1, "replication_factor": -1, "assignments": placed}
    with suppress(ConnectionError), replicas[0].connect() as client:
        if len(client.call("Metadata", 1).brokers) == len(replicas):
            [result] = client.call("CreateTopics", 7, topics=[topic], timeout_ms=60_000).topics
            return bool(result.error_code == Code.NONE)
    return False


def _write(candidates: list[Broker], value: bytes) -> Broker | None:
    for node in candidates:
        with suppress(ConnectionError), node.connect() as client:
            if client.produce(_TOPIC, batch(value)).error_code == Code.NONE:
                return node
    return None

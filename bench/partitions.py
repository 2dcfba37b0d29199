"""One broker with many partitions, in topics of a hundred."""

import resource
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from contender import MIB, Contender, Deployment
from harness.batches import batch
from harness.client import LATEST
from harness.codes import Code
from harness.connection import request
from harness.servers import Broker, kazoo
from harness.wait import until
from report import Figures, Measure

_EACH = 100
# Kafka 4 takes no more than 10,000 metadata records in one request.
_TOPICS_AT_ONCE = 50
_PATIENCE_SECONDS = 900
_DESCRIPTORS = 20_000
# A time and an offset of -1, as ListOffsets gives for a partition that is not led.
_NO_OFFSET = b"\xff" * 16


def idle(contender: Contender) -> Figures:
    with contender.unstarted(settings={}) as deployment:
        deployment.start()
        topics = _Topics(deployment.broker, contender.scaled(10))
        topics.create()
        topics.write()
        # A JVM goes on compiling for a while, and the new partitions get their first checkpoint.
        time.sleep(contender.scaled(10))
        before = deployment.cpu_seconds()
        seconds = _timed(lambda: time.sleep(contender.scaled(30)))
        percent = 100 * (deployment.cpu_seconds() - before) / seconds
        topics.check()
    return {Measure("CPU while idle, 1,000 partitions", "% of a core", share=1 / 20): percent}


def ten_thousand(contender: Contender) -> Figures:
    with contender.unstarted() as deployment:
        deployment.start()
        # A JVM compiles its paths for new partitions.
        with deployment.topic(contender.scaled(1000)):
            pass
        topics = _Topics(deployment.broker, contender.scaled(100))
        created = _timed(topics.create)
        topics.write()
        topics.check()
        resident = deployment.resident_bytes()
        deployment.broker.stop()
        restarted = _timed(topics.start_broker)
        topics.check()
    return {
        Measure("10,000 partitions, time to create", "s", share=0.1): created,
        Measure("10,000 partitions, time to start again", "s", share=0.1): restarted,
        Measure("10,000 partitions, resident memory", "MiB", share=0.1): resident / MIB,
    }


def hundred_thousand(contender: Contender) -> Figures:
    with contender.unstarted(settings={}) as deployment:
        broker, seconds = deployment.broker, {}
        broker.command = ["prlimit", f"--nofile={_DESCRIPTORS}", *broker.command]
        deployment.start()
        topics = _Topics(broker, contender.scaled(1000))
        seconds["time to create"] = _timed(topics.create)
        topics.write()
        topics.check()
        descriptors, peaks = psutil.Process(broker.pid).num_fds(), [deployment.peak_bytes()]
        assert resource.prlimit(broker.pid, resource.RLIMIT_NOFILE)[1] == _DESCRIPTORS

        seconds["time to stop"] = _timed(broker.stop)
        seconds["time to start again"] = _timed(topics.start_broker)
        topics.check()
        seconds["a new controller, to its first topic"] = _timed(lambda: _depose(deployment))
        peaks.append(deployment.peak_bytes())
        broker.kill()
        seconds["time to start after kill -9"] = _timed(topics.start_broker)
        topics.check()
        peaks.append(deployment.peak_bytes())
    return {
        **{Measure(f"100,000 partitions, {name}", "s"): each for name, each in seconds.items()},
        Measure("100,000 partitions, peak memory", "MiB", limit=1024): max(peaks) / MIB,
        Measure("100,000 partitions, open once all are read", "descriptors"): descriptors,
    }


def _depose(deployment: Deployment) -> None:
    """Force an election. Its winner reads every partition's state before it creates a topic."""
    with kazoo(deployment.broker.zookeeper) as tree, deployment.broker.connect() as client:
        epoch = tree.get("/controller_epoch")[0]
        tree.delete("/controller")
        until(lambda: tree.get("/controller_epoch")[0] != epoch, "an election")
        client.create_topic()


def _timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


class _Topics:
    def __init__(self, broker: Broker, count: int) -> None:
        self._broker = broker
        # Each topic's record is its name.
        self._batches = {f"wide-{n}": batch(b"wide-%d" % n) for n in range(count)}
        ends = [{"partition_index": index, "timestamp": LATEST} for index in range(_EACH)]
        self._questions = [
            request("ListOffsets", 2, replica_id=-1, topics=[{"name": name, "partitions": ends}])
            for name in self._batches
        ]

    def create(self) -> None:
        shape = {"num_partitions": _EACH, "replication_factor": 1}
        topics = [{"name": name, **shape} for name in self._batches]
        with self._broker.connect() as client:
            for first in range(0, len(topics), _TOPICS_AT_ONCE):
                some = topics[first : first + _TOPICS_AT_ONCE]
                answer = client.call("CreateTopics", 7, topics=some, timeout_ms=100_000)
                assert {topic.error_code for topic in answer.topics} == {Code.NONE}, answer
        self._await_leaders()

    def start_broker(self) -> None:
        self._broker.launch()
        self._await_leaders()

    def write(self) -> None:
        with self._broker.connect() as client:
            for name, records in self._batches.items():
                data = [{"index": index, "records": records} for index in range(_EACH)]
                topics = [{"name": name, "partition_data": data}]
                answer = client.call("Produce", 7, acks=-1, timeout_ms=60_000, topic_data=topics)
                results = answer.responses[0].partition_responses
                assert [each.error_code for each in results] == [Code.NONE] * _EACH, answer

    def check(self) -> None:
        wanted = [{"partition": index, "partition_max_bytes": MIB} for index in range(_EACH)]
        with self._broker.connect() as client:
            for name, records in self._batches.items():
                answer = client.call("Fetch", 4, topics=[{"topic": name, "partitions": wanted}])
                # The broker stamps the first 16 bytes.
                found = [each.records[16:] for each in answer.responses[0].partitions]
                assert found == [records[16:]] * _EACH, answer

    def _await_leaders(self) -> None:
        """Requests are encoded beforehand and answers not decoded: the client's share is small."""
        waiting = list(self._questions)

        def served() -> bool:
            assert self._broker.running, self._broker.tail()
            with suppress(ConnectionError, TimeoutError), self._broker.connect() as client:
                while waiting and _NO_OFFSET not in client.call_bare(waiting[-1]):
                    waiting.pop()
            return not waiting

        until(served, "every partition to be led", seconds=_PATIENCE_SECONDS)

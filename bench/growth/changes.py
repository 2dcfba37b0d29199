"""What one change to one partition costs a cluster of three that holds many."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count

from contender import Contender
from growth.comparison import Probe, await_quiet, compare, cpu_seconds
from growth.requests import all_fine, create_topics
from growth.table import FLAT, Row
from harness.batches import batch
from harness.client import Client, fresh_name
from harness.cluster import Cluster
from harness.codes import Code
from harness.process import Process, run
from harness.wait import until
from report import Measure

_PLACES = ([1, 2, 3], [2, 3, 1], [3, 1, 2])
_TOPICS = [f"topic{number}" for number in range(10)]
_TAKES = 9

# Does what is not to be measured, and returns the change.
_Preparation = Callable[[], Callable[[], None]]


def one_change(contender: Contender) -> list[Row]:
    usual = contender.scaled(10) * len(_PLACES) * len(_TOPICS)
    return compare("partitions on three brokers", usual, partial(_cluster, contender))


@contextmanager
def _cluster(contender: Contender, size: int) -> Iterator[Sequence[Probe]]:
    with contender.lab() as lab, ExitStack() as held:
        cluster = held.enter_context(Cluster(lab.cluster(3, {"min.insync.replicas": 3})))
        clients = {n: held.enter_context(b.connect()) for n, b in cluster.brokers.items()}
        changes = _Changes(clients, clients[cluster.controller()], size)
        for broker in cluster.brokers.values():
            await_quiet(broker)
        yield [
            *_probes(lab.processes, "leader election", changes.prepare_election),
            *_probes(lab.processes, "created topic", lambda: changes.create_topic),
        ]


class _Changes:
    """A change has ended when all three replicas have a new record of its partition."""

    def __init__(self, clients: dict[int, Client], controller: Client, size: int) -> None:
        self._clients = clients
        self._controller = controller
        self._elections = count()
        until(lambda: len(controller.call("Metadata", 1).brokers) == 3, "three brokers")
        placement = _PLACES * (size // len(_TOPICS) // len(_PLACES))
        create_topics(controller, _TOPICS, placement)
        for partition, replicas in enumerate(_PLACES):
            self._write(replicas[0], _TOPICS[-1], partition)

    def prepare_election(self) -> Callable[[], None]:
        """Make another replica the preferred one."""
        turn, number = divmod(next(self._elections), len(_TOPICS))
        topic, replicas = _TOPICS[number], _PLACES[(turn + 1) % len(_PLACES)]
        move = [{"name": topic, "partitions": [{"partition_index": 0, "replicas": replicas}]}]
        answer = self._controller.call("AlterPartitionReassignments", 0, topics=move)
        all_fine(answer.responses[0].partitions)
        self._write(_PLACES[turn % len(_PLACES)][0], topic)

        def elect() -> None:
            wanted = [{"topic": topic, "partitions": [0]}]
            answer = self._controller.call("ElectLeaders", 2, topic_partitions=wanted)
            all_fine(answer.replica_election_results[0].partition_result)
            self._write(replicas[0], topic)

        return elect

    def create_topic(self) -> None:
        topic = fresh_name("new")
        create_topics(self._controller, [topic], _PLACES[:1])
        self._write(_PLACES[0][0], topic)

    def _write(self, leader: int, topic: str, partition: int = 0) -> None:
        client, records = self._clients[leader], batch(b"x")
        until(lambda: client.produce(topic, records, partition).error_code == Code.NONE, "a write")


def _probes(servers: Sequence[Process], name: str, prepare: _Preparation) -> list[Probe]:
    def spent(counter: Callable[[], float]) -> float:
        change = prepare()
        before = counter()
        change()
        return counter() - before

    counters: dict[Measure, Callable[[], float]] = {
        Measure(f"CPU of all per {name}", "µs", limit=FLAT): lambda: cpu_seconds(servers) * 1e6,
        Measure(f"Sent by all per {name}", "bytes", limit=FLAT): partial(_bytes_sent, servers),
    }
    return [Probe(measure, partial(spent, each), _TAKES) for measure, each in counters.items()]


def _bytes_sent(servers: Sequence[Process]) -> float:
    """Return the kernel's count for the connections that those servers have open."""
    sockets = run(["ss", "--tcp", "--info", "--processes", "--numeric", "--oneline"]).stdout
    pids = {server.pid for server in servers}
    counts = re.findall(r"pid=(\d+),.* bytes_sent:(\d+)", sockets)
    return sum(int(sent) for pid, sent in counts if int(pid) in pids)

"""An hour of light, mixed load on three nodes, in which everything comes and goes."""

import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from itertools import count
from threading import Event
from typing import Any, NamedTuple

import psutil
from confluent_kafka import Consumer, Producer, TopicPartition

from contender import MIB, Contender
from harness import nodes
from harness.client import EARLIEST, Client, fetch_fields, fresh_name
from harness.cluster import Cluster
from harness.codes import Code
from harness.keeper_requests import OPEN
from harness.servers import Broker
from harness.wait import DEADLINE_SECONDS, until
from harness.zookeeper_wire import Op, Session
from report import Figures, Measure

_SECONDS = 3600
# The first sixth is the warm-up. The second is compared with the last.
_PARTS = 6
_SAMPLE_SECONDS = 2
_PROGRESS_SECONDS = 60
_PLACES = ([1, 2, 3], [2, 3, 1], [3, 1, 2])
_SEGMENT_BYTES = 64 << 10
_EPHEMERAL = 1
_DATA_CHANGED = 3

# Whatever a broker remembers, it forgets well within the warm-up, so that a steady state exists.
_FORGETFUL = {
    "offsets.retention.minutes": 3,
    "offsets.retention.check.interval.ms": 10_000,
    "transactional.id.expiration.ms": 180_000,
    "transaction.remove.expired.transaction.cleanup.interval.ms": 10_000,
    "producer.id.expiration.ms": 180_000,
    "producer.id.expiration.check.interval.ms": 10_000,
    "log.retention.check.interval.ms": 10_000,
    "log.segment.delete.delay.ms": 1000,
    "log.cleaner.backoff.ms": 5000,
    "log.cleaner.delete.retention.ms": 60_000,
    "log.segment.bytes": _SEGMENT_BYTES,
    "offsets.topic.segment.bytes": _SEGMENT_BYTES // 4,
    "transaction.state.log.segment.bytes": _SEGMENT_BYTES // 4,
}
_PATIENT = {
    "broker.session.timeout.ms": 40_000,
    "replica.lag.time.max.ms": 120_000,
    "min.insync.replicas": 2,
}


class _Sample(NamedTuple):
    seconds: float
    resident_mib: list[float]
    descriptors: list[int]


def soak(contender: Contender) -> Figures:
    seconds = contender.scaled(_SECONDS)
    with contender.lab() as lab:
        three = nodes.nodes(lab, settings=_FORGETFUL | _PATIENT)
        nodes.start(three)
        with Cluster(three) as cluster:
            churn = _Churn(cluster)
            with _repeating(churn.paces()) as activities:
                samples = _watch(three, activities, seconds)
            counts = churn.counts()
    part = max(1, len(samples) // _PARTS)
    early, end = samples[part : 2 * part], samples[-part:]
    return {
        **_drift("resident memory", "MiB", *([s.resident_mib for s in w] for w in (early, end))),
        **_drift("descriptors", "open", *([s.descriptors for s in w] for w in (early, end))),
        **counts,
    }


def _drift(
    what: str, unit: str, early: Sequence[Sequence[float]], end: Sequence[Sequence[float]]
) -> Figures:
    """Compare each node's medians, and give those of the node that grew most."""
    medians = (map(statistics.median, zip(*window, strict=True)) for window in (early, end))
    before, after = max(zip(*medians, strict=True), key=lambda pair: pair[1] / pair[0])
    return {
        Measure(f"Soak, a node's {what} after the warm-up", unit): before,
        Measure(f"Soak, a node's {what} at the end", unit): after,
        Measure(f"Soak, growth of {what}", "times", limit=1.2): after / before,
    }


def _watch(three: list[Broker], activities: list[Future[None]], seconds: int) -> list[_Sample]:
    processes = [psutil.Process(node.pid) for node in three]
    began = time.monotonic()
    samples: list[_Sample] = []
    reports = 0
    while (now := time.monotonic() - began) < seconds:
        resident = [each.memory_info().rss / MIB for each in processes]
        samples.append(_Sample(now, resident, [each.num_fds() for each in processes]))
        if now >= reports * _PROGRESS_SECONDS:
            reports += 1
            _print_progress(samples[-1], sum(node.cpu_seconds() for node in three))
        pause = min(_SAMPLE_SECONDS, seconds / _PARTS / 2)
        for failed in wait(activities, pause, FIRST_EXCEPTION).done:
            print(*(node.tail() for node in three), file=sys.stderr)
            failed.result()
    return samples


def _print_progress(sample: _Sample, nodes_cpu_seconds: float) -> None:
    resident = ", ".join(f"{each:.1f}" for each in sample.resident_mib)
    print(
        f"soak, minute {sample.seconds / 60:.0f}: {resident} MiB resident;",
        f"{', '.join(map(str, sample.descriptors))} descriptors;",
        f"CPU so far {nodes_cpu_seconds:.1f} s in nodes, {time.process_time():.1f} s in clients",
        file=sys.stderr,
    )


@contextmanager
def _repeating(paces: dict[Callable[[int], None], float]) -> Iterator[list[Future[None]]]:
    """Run each activity on a thread, round after round, with its pause in seconds between."""
    ending = Event()

    def repeat(activity: Callable[[int], None], pause: float) -> None:
        for number in count():
            activity(number)
            if ending.wait(pause):
                return

    with ThreadPoolExecutor(len(paces)) as threads:
        activities = [threads.submit(repeat, *each) for each in paces.items()]
        try:
            yield activities
        finally:
            ending.set()
    for each in activities:
        each.result()


class _Churn:
    """The activities. Each call is one round, with new clients, and checks what it reads."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        # By size and not by age, so that a starved reader still finds its records.
        bounded = {"retention.bytes": 4 * _SEGMENT_BYTES}
        self._by_protocol = {
            protocol: cluster.create_topic(*_PLACES, configs=bounded)
            for protocol in ("classic", "consumer")
        }
        self._transacted = cluster.create_topic(*_PLACES, configs=bounded)
        self._compacted = cluster.create_topic(_PLACES[0], configs={"cleanup.policy": "compact"})
        self._turned_away = 0
        self._latest: dict[bytes, bytes] = {}
        self._client_settings = {"bootstrap.servers": cluster.address, "log_level": 2}

    def paces(self) -> dict[Callable[[int], None], float]:
        return {
            partial(self._share_in_group, "classic"): 2,
            partial(self._share_in_group, "consumer"): 2,
            self._transact: 2,
            self._overwrite_keys: 3,
            self._use_brief_topic: 2,
            self._drop_connections: 1,
            self._use_sessions: 1,
            self._elect: 20,
        }

    def counts(self) -> Figures:
        """Show that retention and compaction were at work, and how often a keeper stalled."""
        with self._leader(self._transacted) as client:
            first = client.list_offset(self._transacted, EARLIEST).offset
        with self._leader(self._compacted) as client:
            records = client.read(self._compacted)
        removed = records[-1].offset + 1 - len(records)
        return {
            Measure("Soak, removed from a partition by retention", "records"): first,
            Measure("Soak, removed from a partition by compaction", "records"): removed,
            Measure("Soak, a ZooKeeper client was turned away", "times"): self._turned_away,
        }

    def _share_in_group(self, protocol: str, _: int) -> None:
        """An idempotent producer writes, and the two members of a new group read."""
        group = fresh_name(protocol)
        topic = self._by_protocol[protocol]
        with self._producer({"enable.idempotence": True}) as producer:
            written = _write(producer, topic)
        with ExitStack() as members:
            pair = [members.enter_context(self._consumer(group, protocol)) for _ in range(2)]
            pair[0].commit(offsets=_starts(topic, written), asynchronous=False)
            for member in pair:
                member.subscribe([topic])
            read: dict[tuple[int, int], bytes] = {}

            def has_settled() -> bool:
                for member in pair:
                    read.update(_poll(member))
                return len(read) >= len(written) and all(each.assignment() for each in pair)

            until(has_settled, f"{group} to share and read its records", pause=0.1)
        assert read == written, group

    def _transact(self, _: int) -> None:
        """A new transactional id commits, aborts and commits. Only the commits may be read."""
        name, topic = fresh_name("transactions"), self._transacted
        committed: dict[tuple[int, int], bytes] = {}
        with self._producer({"transactional.id": name}) as producer, self._consumer(name) as reader:
            producer.init_transactions(DEADLINE_SECONDS)
            for commits in (True, False, True):
                producer.begin_transaction()
                written = _write(producer, topic)
                if not commits:
                    producer.abort_transaction(DEADLINE_SECONDS)
                    continue
                committed |= written
                group = reader.consumer_group_metadata()
                producer.send_offsets_to_transaction(
                    _starts(topic, committed), group, DEADLINE_SECONDS
                )
                producer.commit_transaction(DEADLINE_SECONDS)
            # It starts from the offsets that the transactions committed.
            reader.assign([TopicPartition(topic, index) for index in range(len(_PLACES))])
            read: dict[tuple[int, int], bytes] = {}

            def has_read_all() -> bool:
                read.update(_poll(reader))
                return read.keys() >= committed.keys()

            until(has_read_all, f"the commits of {name}", pause=0.1)
        assert read == committed, name

    def _overwrite_keys(self, number: int) -> None:
        """Write ten new keys, overwrite ten, and delete ten."""
        changes = {
            b"%d-%d" % (number - age, index): random.randbytes(400) if age < 5 else None
            for age in (0, 1, 5)
            for index in range(10)
        }
        values: list[Any] = list(changes.values())
        self._cluster.write(self._compacted, *values, keys=list(changes))
        self._latest = {key: value for key, value in (self._latest | changes).items() if value}
        with self._leader(self._compacted) as client:
            found = {record.key: record.value for record in client.read(self._compacted)}
        assert {key: value for key, value in found.items() if value} == self._latest

    def _use_brief_topic(self, number: int) -> None:
        topic = self._cluster.create_topic(*_PLACES, configs={"retention.ms": 600_000 + number})
        value = random.randbytes(1000)
        offset = self._cluster.write(topic, value)
        with self._leader(topic) as client:
            assert client.values(topic)[offset] == value
        answer = self._cluster.ask_controller("DeleteTopics", 5, topic_names=[topic])
        # A controller that resigned may have begun the deletion.
        assert answer.responses[0].error_code in (Code.NONE, Code.UNKNOWN_TOPIC_OR_PARTITION)
        until(lambda: not self._cluster.znode(f"/brokers/topics/{topic}"), "the deletion")

    def _drop_connections(self, _: int) -> None:
        """Hang up after an answer, while a fetch waits, and in the middle of a request."""
        waiting = {"max_wait_ms": 600_000, "min_bytes": 1 << 30, "session_epoch": 0}
        for broker in self._cluster.brokers.values():
            with broker.connect() as client:
                assert len(client.metadata(self._compacted).partitions) == 1
            with broker.connect() as client:
                first = client.list_offset(self._compacted, EARLIEST).offset
                client.send("Fetch", 12, **waiting, **fetch_fields(self._compacted, first))
            with broker.connect() as client:
                client.socket.sendall((100_000).to_bytes(4) + bytes(2))

    def _use_sessions(self, number: int) -> None:
        """A keeper whose disk has stalled turns clients away, and they come again."""
        attempts = count()

        def completed() -> bool:
            with suppress(ConnectionError):
                self._use_two_sessions(f"/soak-{number}-{next(attempts)}")
                return True
            self._turned_away += 1
            return False

        until(completed, "the keepers to take sessions", pause=0.5)

    def _use_two_sessions(self, path: str) -> None:
        """One session closes. The other is left to expire, with a znode and unfired watches."""
        ports = [int(nodes.controller_address(node).partition(":")[2]) for node in self._nodes]
        owner, watcher = (Session(port, timeout_ms=40_000) for port in random.sample(ports, 2))
        data = random.randbytes(20_000)
        assert owner.call(Op.CREATE, path, None, [OPEN], _EPHEMERAL).code == 0
        assert watcher.call(Op.CREATE, f"{path}-left", None, [OPEN], _EPHEMERAL).code == 0
        assert watcher.call(Op.GET_DATA, path, True).code == 0
        for index in range(10):
            assert watcher.call(Op.ADD_WATCH, f"{path}/{index}", index % 2).code == 0
        assert owner.call(Op.SET_DATA, path, data, -1).code == 0
        watcher.call(Op.SYNC, path)
        assert watcher.call(Op.GET_DATA, path, False).body.buffer() == data
        assert [event[1:] for event in watcher.events] == [(_DATA_CHANGED, path)]
        assert owner.call(Op.CLOSE_SESSION).code == 0
        owner.disconnect()
        watcher.disconnect()

    def _elect(self, number: int) -> None:
        """Move a leader of each topic that real clients use, and now and then the controller."""
        for topic in (*self._by_protocol.values(), self._transacted):
            partition = number % len(_PLACES)
            leader = self._cluster.state(topic, partition).leader
            replicas = _PLACES[leader % len(_PLACES)]
            assert self._cluster.reassign(topic, replicas, partition) == Code.NONE
            until(partial(self._is_elected, topic, partition, replicas[0]), "an election", pause=1)
        if number % 6 == 5:
            self._cluster.controller()
            self._cluster.tree.delete("/controller")

    def _is_elected(self, topic: str, partition: int, wanted: int) -> bool:
        self._cluster.elect(topic, [partition])
        return self._cluster.state(topic, partition).leader == wanted

    @property
    def _nodes(self) -> list[Broker]:
        return list(self._cluster.brokers.values())

    def _leader(self, topic: str) -> Client:
        return self._cluster.brokers[self._cluster.state(topic).leader].connect()

    def _producer(self, settings: dict[str, Any]) -> closing[Producer]:
        return closing(Producer(self._client_settings | {"compression.type": "lz4"} | settings))

    def _consumer(self, group: str, protocol: str = "classic") -> closing[Consumer]:
        settings = {"group.id": group, "group.protocol": protocol, "auto.offset.reset": "error"}
        return closing(Consumer(self._client_settings | settings))


def _write(producer: Producer, topic: str) -> dict[tuple[int, int], bytes]:
    """Write to every partition, and return the values by partition and offset."""
    reports: list[Any] = []
    for number in range(60):
        producer.produce(
            topic,
            random.randbytes(500),
            partition=number % len(_PLACES),
            on_delivery=lambda _, message: reports.append(message),
        )
    assert producer.flush(DEADLINE_SECONDS) == 0, f"writes to {topic} got no answer"
    return _by_place(reports)


def _poll(consumer: Consumer) -> dict[tuple[int, int], bytes]:
    return _by_place(consumer.consume(1000, timeout=0))


def _by_place(messages: list[Any]) -> dict[tuple[int, int], bytes]:
    errors = [each.error() for each in messages if each.error()]
    assert not errors, errors
    return {(each.partition(), each.offset()): each.value() for each in messages}


def _starts(topic: str, records: dict[tuple[int, int], bytes]) -> list[TopicPartition]:
    firsts = dict(sorted(records, reverse=True))
    return [TopicPartition(topic, partition, offset) for partition, offset in firsts.items()]

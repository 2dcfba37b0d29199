"""Three brokers with 1,000 partitions of three replicas, under Kafka's Java producer."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

from confluent_kafka import Consumer, KafkaError, TopicPartition

from harness import clients
from harness.cluster import Cluster
from harness.lab import Lab
from harness.process import Process, run
from harness.servers import Broker
from harness.wait import until

FLOOD_RECORD_BYTES = 1000

_SWEEP_RECORD_BYTES = 100
_RECORD_SIZES = (FLOOD_RECORD_BYTES, _SWEEP_RECORD_BYTES)
_SWEEP_MS = 100
# A producer is warm, and a cluster at ease, once so many sweeps in a row have kept the pace.
_STEADY_SWEEPS = 10
_WARMING_SECONDS = 15
_POLL_SECONDS = 0.25


class Sweep(NamedTuple):
    """One record to every partition, from the first send to the last answer."""

    began: float
    ended: float
    failed: int


class Sweeper:
    def __init__(self, producer: Process) -> None:
        self._producer = producer

    def since(self, moment: float) -> list[Sweep]:
        assert self._producer.running, self._producer.tail()
        rows = (map(int, line.split()) for line in self._producer.stdout().split("\n")[:-1])
        sweeps = (Sweep(began / 1e3, ended / 1e3, failed) for began, ended, failed in rows)
        return [sweep for sweep in sweeps if sweep.began >= moment]

    def next_after(self, moment: float) -> Sweep:
        return until(lambda: self.since(moment), "a sweep", pause=_POLL_SECONDS)[0]

    def await_steady(self) -> None:
        began = time.time()

        def steady() -> bool:
            last = self.since(began)[-_STEADY_SWEEPS:]
            return sum(s.ended - s.began < 2 * _SWEEP_MS / 1e3 for s in last) == _STEADY_SWEEPS

        # Brokers that cannot keep the pace are measured as they are.
        with suppress(TimeoutError):
            until(steady, "a steady pace", seconds=_WARMING_SECONDS, pause=_POLL_SECONDS)


class Replicated:
    def __init__(self, lab: Lab, cluster: Cluster, partitions: int) -> None:
        self._lab = lab
        self.cluster = cluster
        self._topic = cluster.place_topic(partitions, len(cluster.brokers))
        self._count = partitions
        self._read_to = [0] * partitions
        self.await_in_sync()

    def await_in_sync(self) -> None:
        self._await_partitions(lambda each: len(each.isr_nodes) == len(each.replica_nodes))

    def balance(self) -> None:
        """Give each broker its third of the leaderships back."""
        self.await_in_sync()
        self.cluster.elect(self._topic, range(self._count))
        self._await_partitions(lambda each: each.leader_id == each.replica_nodes[0])

    def flood(self, records: int) -> float:
        """Write, read back, and return the brokers' CPU seconds for the writing."""
        before = self._cpu_seconds()
        run(self._producer("flood", FLOOD_RECORD_BYTES, records), seconds=600)
        spent = self._cpu_seconds() - before
        assert sum(self._read_on(FLOOD_RECORD_BYTES)) == records
        return spent

    @contextmanager
    def sweeping(self) -> Iterator[Sweeper]:
        self.balance()
        command = self._producer("sweep", _SWEEP_RECORD_BYTES, _SWEEP_MS)
        producer = self._lab.spawn("producer", command)
        sweeper = Sweeper(producer)
        sweeper.next_after(0)
        sweeper.await_steady()
        yield sweeper
        acknowledged = sum(not sweep.failed for sweep in sweeper.since(0))
        producer.kill()
        assert min(self._read_on(_SWEEP_RECORD_BYTES)) >= acknowledged

    def _cpu_seconds(self) -> float:
        return sum(broker.cpu_seconds() for broker in self.cluster.brokers.values())

    def _read_on(self, record_bytes: int) -> list[int]:
        """Check each partition's new records, and count those of this size."""
        values = {size: bytes(at % 256 for at in range(size)) for size in _RECORD_SIZES}
        counts, unfinished = [0] * self._count, set(range(self._count))
        settings = {"group.id": "bench", "enable.auto.commit": False, "enable.partition.eof": True}
        settings |= {"bootstrap.servers": self.cluster.address, "log_level": 2}
        with closing(Consumer(settings)) as consumer:
            consumer.assign([TopicPartition(self._topic, *at) for at in enumerate(self._read_to)])

            def has_read_all() -> bool:
                messages: list[Any] = consumer.consume(10_000, timeout=_POLL_SECONDS)
                for message in messages:
                    index, value = message.partition(), message.value()
                    if error := message.error():
                        assert error.code() == KafkaError._PARTITION_EOF, error
                        unfinished.discard(index)
                        continue
                    assert (message.offset(), value) == (self._read_to[index], values[len(value)])
                    self._read_to[index] += 1
                    counts[index] += len(value) == record_bytes
                return not unfinished

            until(has_read_all, "the end of every partition", seconds=300, pause=0)
        return counts

    def _producer(self, verb: str, record_bytes: int, amount: int) -> list[str]:
        arguments = (verb, self.cluster.address, self._topic, record_bytes, amount)
        return [*clients.java("LoadProducer"), *map(str, arguments)]

    def _await_partitions(self, suits: Callable[[Any], bool]) -> None:
        def all_suit(broker: Broker) -> bool:
            with broker.connect() as client:
                return sum(map(suits, client.metadata(self._topic).partitions)) == self._count

        for broker in self.cluster.brokers.values():
            until(partial(all_suit, broker), "every partition to settle", pause=_POLL_SECONDS)

"""Transactional producers and a `read_committed` consumer on librdkafka, and their check."""

import itertools
import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition

from faults.checker import Finding, Value
from faults.workload import IMPATIENT, close_consumer, decode
from harness.client import Client
from harness.cluster import Cluster
from harness.transactions import committed_values, fetch_committed
from harness.wait import until

_PRODUCERS = ("eve", "fay")
_PAUSE_SECONDS = 0.05
# Short enough that some faults make a transaction time out.
_TIMEOUT_MS = 4000
_CALL_SECONDS = 1


@dataclass
class Outcomes:
    """Each transaction writes its value once to every partition."""

    # Those whose commit was asked for. Any other must never be seen.
    proposed: set[Value] = field(default_factory=set)
    committed: list[Value] = field(default_factory=list)
    # Aborted on purpose, or after a commit had failed.
    aborted: set[Value] = field(default_factory=set)
    read: set[Value] = field(default_factory=set)


def check_transactions(outcomes: Outcomes, logs: Sequence[Sequence[Value]]) -> Iterator[Finding]:
    """`logs` has what a `read_committed` consumer gets from each partition in the end."""
    visible = {value for log in logs for value in log}
    for value in sorted((visible | outcomes.read) - (outcomes.proposed - outcomes.aborted)):
        yield Finding("aborted read", f"{value} was not committed, and was read")
    for value in sorted(outcomes.read.union(outcomes.committed) - visible):
        yield Finding("lost", f"the transaction {value} was committed, and is not there")
    for index, log in enumerate(logs):
        for value in sorted(visible.difference(log)):
            yield Finding("torn", f"partition {index} lacks its part of {value}")
        for value, count in Counter(log).items():
            if count > 1:
                yield Finding("duplicated", f"{value} is in partition {index} {count} times")


def is_settled(leader: Client, topic: str, partition: int) -> bool:
    """Whether no transaction is open in the partition."""
    result = fetch_committed(leader, topic, 0, partition)
    return bool(0 <= result.last_stable_offset == result.high_watermark)


class Transactions:
    def __init__(self, cluster: Cluster, partitions: int) -> None:
        self.outcomes = Outcomes()
        self.topic = cluster.place_topic(partitions, 3)
        self._cluster = cluster
        self._partitions = range(partitions)
        self._settings: dict[str, Any] = {**IMPATIENT, "bootstrap.servers": cluster.address}
        self._stop = threading.Event()
        self._threads = ThreadPoolExecutor(len(_PRODUCERS) + 1)
        self._clients = [self._threads.submit(self._produce, name) for name in _PRODUCERS]
        self._clients.append(self._threads.submit(self._consume))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._threads.shutdown()

    def await_commit(self) -> None:
        def committed() -> bool:
            for client in self._clients:
                if client.done():
                    client.result()
            return len(self.outcomes.committed) > count

        count = len(self.outcomes.committed)
        until(committed, "a transaction to commit")

    def check(self) -> Iterator[Finding]:
        """Call it after the clients have stopped. What they left open must time out."""
        with suppress(TimeoutError):
            until(lambda: all(map(self._is_stable, self._partitions)), "the timeouts", seconds=60)
        logs = []
        for index in self._partitions:
            if not self._is_stable(index):
                yield Finding("hanging", f"a transaction stays open in partition {index}")
            with self._leader(index).connect() as client:
                logs.append(list(map(decode, committed_values(client, self.topic, index))))
        yield from check_transactions(self.outcomes, logs)

    def _leader(self, index: int) -> Any:
        return self._cluster.brokers[self._cluster.state(self.topic, index).leader]

    def _is_stable(self, index: int) -> bool:
        with self._leader(index).connect() as client:
            return is_settled(client, self.topic, index)

    def _produce(self, name: str) -> None:
        values = (Value(name, number) for number in itertools.count(1))
        own = {"transactional.id": name, "transaction.timeout.ms": _TIMEOUT_MS}
        while not self._stop.is_set():
            # After a fatal error a new producer takes over, and fences this one.
            with suppress(KafkaException):
                producer = Producer({**self._settings, **own, "request.timeout.ms": 1500})
                self._insist(partial(producer.init_transactions, _CALL_SECONDS))
                while not self._stop.wait(_PAUSE_SECONDS):
                    self._transact(producer, next(values))

    def _transact(self, producer: Producer, value: Value) -> None:
        producer.begin_transaction()
        reports: list[KafkaError | None] = []
        for index in self._partitions:
            data = f"{value.producer} {value.number} {'.' * 100}".encode()
            producer.produce(
                self.topic,
                data,
                partition=index,
                on_delivery=lambda error, _: reports.append(error),
            )
        while producer.flush(_CALL_SECONDS) and not self._stop.is_set():
            pass
        # librdkafka can drop a record while it still purges after an abort, and commit without it.
        is_whole = sum(error is None for error in reports) == len(self._partitions)
        if not is_whole:
            logging.warning("%s was not delivered whole: %s", value, reports)
        try:
            if is_whole and value.number % 4:
                self.outcomes.proposed.add(value)
                self._insist(partial(producer.commit_transaction, _CALL_SECONDS))
                self.outcomes.committed.append(value)
                return
        except KafkaException as failure:
            if not failure.args[0].txn_requires_abort():
                raise
        self._insist(partial(producer.abort_transaction, _CALL_SECONDS))
        self.outcomes.aborted.add(value)

    def _insist(self, call: Callable[[], object]) -> None:
        while True:
            try:
                call()
            except KafkaException as failure:
                if self._stop.is_set() or not failure.args[0].retriable():
                    raise
            else:
                return

    def _consume(self) -> None:
        own = {
            "group.id": "watcher",
            "isolation.level": "read_committed",
            "enable.auto.commit": False,
        }
        consumer = Consumer({**self._settings, **own, "auto.offset.reset": "earliest"})
        consumer.assign([TopicPartition(self.topic, index, 0) for index in self._partitions])
        while not self._stop.is_set():
            messages = consumer.consume(1000, timeout=0.2)
            self.outcomes.read.update(decode(each.value()) for each in messages if not each.error())
        close_consumer(consumer)

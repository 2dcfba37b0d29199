"""Idempotent producers and a consumer group on librdkafka, which note all that they see."""

import itertools
import logging
import re
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, Self

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

from faults.checker import History, Record, Value
from harness.wait import DEADLINE_SECONDS, until

COMMIT_NAME = re.compile(r"commit-\w+-\d+")

_CLOSE_TIMEOUT_SECONDS = 10
_PRODUCERS = ("ann", "bob")
_CONSUMERS = ("cat", "dan")
_PAUSE_SECONDS = 0.05
IMPATIENT = {
    "socket.timeout.ms": 2000,
    "socket.connection.setup.timeout.ms": 1000,
    "reconnect.backoff.ms": 20,
    "reconnect.backoff.max.ms": 100,
    "retry.backoff.ms": 20,
    "retry.backoff.max.ms": 100,
    "topic.metadata.refresh.interval.ms": 500,
    "metadata.max.age.ms": 300_000,
    "enable.metrics.push": False,
    "logger": logging.getLogger("librdkafka"),
}


def decode(data: bytes | None) -> Value:
    """Bytes that no producer made become a value that none has sent."""
    match = re.fullmatch(rb"(\w+) (\d+) \.{100}", data or b"")
    return Value(match[1].decode(), int(match[2])) if match else Value(repr(data), -1)


def close_consumer(consumer: Consumer) -> None:
    """After many faults librdkafka can block in `close` forever, so it gets a timeout."""
    thread = threading.Thread(target=consumer.close, daemon=True)
    thread.start()
    thread.join(_CLOSE_TIMEOUT_SECONDS)


class Workload:
    def __init__(self, address: str, topic: str, partitions: int) -> None:
        self.history = History()
        self._topic = topic
        self._partitions = range(partitions)
        self._settings: dict[str, Any] = {**IMPATIENT, "bootstrap.servers": address}
        self._latest_sent: dict[str, int] = {}
        self._latest_acknowledged: Counter[tuple[str, int]] = Counter()
        self._latest_read: Counter[int] = Counter()
        self._stop_writing, self._stop = threading.Event(), threading.Event()
        self._threads = ThreadPoolExecutor(len(_PRODUCERS) + len(_CONSUMERS))
        self._producers = [self._threads.submit(self._produce, name) for name in _PRODUCERS]
        self._consumers = [self._threads.submit(self._consume, name) for name in _CONSUMERS]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_writing.set()
        self._stop.set()
        self._threads.shutdown()

    def await_progress(self) -> None:
        """Wait until each partition has acknowledged a record that each producer sends from now."""
        for name, partition in itertools.product(_PRODUCERS, self._partitions):
            if partition == 0:
                sent = self._latest_sent.get(name, 0)
            newer = partial(self._exceeds, self._latest_acknowledged, (name, partition), sent)
            self._until(newer, f"partition {partition} to acknowledge a write of {name}")

    def await_commit(self) -> None:
        count = len(self.history.acknowledged_commits)
        self._until(lambda: len(self.history.acknowledged_commits) > count, "the group to commit")

    def drain(self) -> None:
        """Stop writing, and wait until all is acknowledged and the group has read to the end."""
        self._stop_writing.set()
        self._until(lambda: all(each.done() for each in self._producers), "the last writes")
        ends = {record.partition: record.offset for record in self.history.acknowledged}
        for partition, last in ends.items():
            read = partial(self._exceeds, self._latest_read, partition, last - 1)
            self._until(read, f"the group to read partition {partition}")

    @staticmethod
    def _exceeds(counts: Counter[Any], key: object, floor: int) -> bool:
        return counts[key] > floor

    def _until(self, probe: Callable[[], bool], what: str) -> None:
        def reached() -> bool:
            for client in (*self._producers, *self._consumers):
                if client.done():
                    client.result()
            return probe()

        until(reached, what, seconds=DEADLINE_SECONDS)

    def _produce(self, name: str) -> None:
        def delivered(
            partition: int, value: Value, error: KafkaError | None, sent: Message
        ) -> None:
            if error:
                raise KafkaException(error)
            if (offset := sent.offset()) is None:
                self.history.implied.append((partition, value))
            else:
                self.history.acknowledged.append(Record(partition, offset, value))
            self._latest_acknowledged[name, partition] = value.number

        patient = {"enable.idempotence": True, "message.timeout.ms": 0, "request.timeout.ms": 1500}
        producer = Producer({**self._settings, **patient})
        numbers = itertools.count(1)
        while not self._stop_writing.wait(_PAUSE_SECONDS):
            for partition in self._partitions:
                value = Value(name, next(numbers))
                self.history.sent.add((partition, value))
                producer.produce(
                    self._topic,
                    f"{name} {value.number} {'.' * 100}".encode(),
                    partition=partition,
                    on_delivery=partial(delivered, partition, value),
                )
                self._latest_sent[name] = value.number
            producer.poll(0)
        while producer.flush(0.1) and not self._stop.is_set():
            pass

    def _consume(self, name: str) -> None:
        consumer = Consumer(
            {
                **self._settings,
                "group.id": "readers",
                "auto.offset.reset": "earliest",
                "enable.auto.commit": False,
                "session.timeout.ms": 3000,
                "heartbeat.interval.ms": 300,
                "fetch.wait.max.ms": 200,
                "fetch.error.backoff.ms": 50,
            }
        )
        consumer.subscribe([self._topic])
        for number in itertools.count():
            if self._stop.is_set():
                break
            ends = {}
            for message in consumer.consume(1000, timeout=0.2):
                if not message.error():
                    partition, offset = message.partition() or 0, message.offset() or 0
                    self.history.read.append(Record(partition, offset, decode(message.value())))
                    self._latest_read[partition] = max(self._latest_read[partition], offset)
                    ends[partition] = offset + 1
            commit = f"commit-{name}-{number}"
            offsets = [TopicPartition(self._topic, *end, commit) for end in ends.items()]
            # One that fails may or may not be stored.
            with suppress(KafkaException):
                if offsets and any(
                    not each.error for each in consumer.commit(offsets=offsets, asynchronous=False)
                ):
                    self.history.acknowledged_commits.append(commit)
        close_consumer(consumer)

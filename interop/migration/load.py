"""Clients that run through a whole migration, and the rules for what they must find at its end."""

import itertools
import logging
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from typing import Any, Self

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)

from harness.wait import DEADLINE_SECONDS, until

# Numbers go to SOURCE. Transactions copy them to COPIES, which a group reads.
SOURCE, COPIES, TABLE, HELD = "source", "copies", "table", "held"
PARTITIONS = range(3)
ABORTED = b"aborted"

_KEYS = 7
_TRY_SECONDS = 10
_PAUSE_SECONDS = 0.2
_PROMPT = {
    "reconnect.backoff.ms": 50,
    "reconnect.backoff.max.ms": 300,
    "retry.backoff.ms": 50,
    "retry.backoff.max.ms": 300,
    "topic.metadata.refresh.interval.ms": 2000,
    "metadata.max.age.ms": 300_000,
    "enable.metrics.push": False,
    "logger": logging.getLogger("librdkafka"),
}
_READING = {
    "auto.offset.reset": "earliest",
    "enable.auto.commit": False,
    "isolation.level": "read_committed",
    "fetch.wait.max.ms": 300,
    "fetch.min.bytes": 1 << 20,
    "fetch.error.backoff.ms": 100,
}


def _persist(call: Callable[[float], object]) -> None:
    """Repeat a transactional call for as long as librdkafka says that it may be repeated."""

    def succeeded() -> bool:
        try:
            call(_TRY_SECONDS)
        except KafkaException as failure:
            if not failure.args[0].retriable():
                raise
            return False
        return True

    until(succeeded, "a transactional call to succeed")


def _abandonable(call: Callable[[float], object]) -> None:
    """Give up on a call that outlasts its own timeout.

    librdkafka can wait for ever to send a transaction's offsets to a coordinator that has died.
    """
    outcome: Future[object] = Future()

    def run() -> None:
        try:
            outcome.set_result(call(_TRY_SECONDS))
        except KafkaException as failure:
            outcome.set_exception(failure)

    threading.Thread(target=run, daemon=True).start()
    try:
        outcome.result(_TRY_SECONDS + 1)
    except TimeoutError:
        raise KafkaException(KafkaError(KafkaError._TIMED_OUT)) from None


class Load:
    def __init__(self, settings: Mapping[str, object]) -> None:
        self._settings: dict[str, Any] = {**_PROMPT, **settings}
        self._sent = 0
        self._acknowledged: Counter[str] = Counter()
        self._table: dict[bytes | None, bytes | None] = {}
        # What the group has read of each partition, by offset.
        self._read: list[dict[int, int]] = [{} for _ in PARTITIONS]
        self._committed = [0 for _ in PARTITIONS]
        self._held: list[bytes] = []
        self._stop_writing, self._stop = threading.Event(), threading.Event()
        self._threads = ThreadPoolExecutor(3)
        self._clients = [self._threads.submit(job) for job in (self._write, self._copy, self._tail)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_writing.set()
        self._stop.set()
        self._threads.shutdown()

    def await_progress(self) -> None:
        """Wait until a record sent from now on is copied, read and committed, in each partition."""
        self._await_number(self._sent + 1)

    def hold_transaction(self, name: str) -> Callable[[bool], None]:
        """Leave a transaction open. The result commits it if given True, and else aborts it."""
        producer = self._transactional(name)
        producer.begin_transaction()
        for partition in PARTITIONS:
            producer.produce(HELD, name.encode(), partition=partition)
        assert producer.flush(DEADLINE_SECONDS) == 0

        def end(commit: bool) -> None:
            _persist(producer.commit_transaction if commit else producer.abort_transaction)
            self._held += [name.encode()] if commit else []

        return end

    def drain(self) -> None:
        """Stop writing, and stop the other clients once they have dealt with everything."""
        self._stop_writing.set()
        self._until(self._clients[0].done, "the last writes")
        self._await_number(self._sent)
        self._stop.set()
        for client in self._clients:
            client.result(DEADLINE_SECONDS)

    def check(self) -> None:
        """Read every topic from its start, after `drain`."""
        numbers = list(range(1, self._sent + 1))
        assert self._acknowledged == {SOURCE: len(PARTITIONS) * self._sent, TABLE: self._sent}
        for topic in (SOURCE, COPIES):
            for messages in self.read(topic):
                assert [int(each.value() or b"") for each in messages] == numbers, topic
        for read in self._read:
            assert list(read.values()) == numbers, "the group missed records"
        # A commit is answered before its markers are written.
        until(lambda: min(map(len, self.read(HELD))) >= len(self._held), "the held records")
        for messages in self.read(HELD):
            assert [each.value() for each in messages] == self._held
        until(lambda: sum(map(len, self.read(TABLE))) < self._sent, "the table to be compacted")
        table = {each.key(): each.value() for messages in self.read(TABLE) for each in messages}
        assert {key: table.get(key) for key in self._table} == self._table

    def read(self, topic: str) -> list[list[Message]]:
        """Return the committed records of each partition."""
        found: list[list[Message]] = [[] for _ in PARTITIONS]
        ended = set()
        eager = {"enable.partition.eof": True, "fetch.min.bytes": 1}
        with closing(self._consumer("checkers", eager)) as consumer:
            consumer.assign([TopicPartition(topic, n, OFFSET_BEGINNING) for n in PARTITIONS])

            def all_ended() -> bool:
                for message in consumer.consume(10_000, timeout=0.1):
                    if not (error := message.error()):
                        found[message.partition() or 0].append(message)
                    elif error.code() == KafkaError._PARTITION_EOF:
                        ended.add(message.partition())
                return len(ended) == len(PARTITIONS)

            until(all_ended, f"the end of {topic}")
        return found

    def _await_number(self, number: int) -> None:
        self._until(lambda: min(self._committed) >= number, f"the group to commit number {number}")

    def _until(self, probe: Callable[[], bool], what: str) -> None:
        def reached() -> bool:
            for client in self._clients:
                if client.done():
                    client.result()
            return probe()

        until(reached, what, pause=0.1)

    def _consumer(self, group: str, more: Mapping[str, object] | None = None) -> Consumer:
        return Consumer({**self._settings, **_READING, "group.id": group, **(more or {})})

    def _transactional(self, name: str) -> Producer:
        patient = {"transactional.id": name, "transaction.timeout.ms": 900_000}
        producer = Producer({**self._settings, **patient})
        _persist(producer.init_transactions)
        return producer

    def _write(self) -> None:
        def delivered(error: KafkaError | None, message: Message) -> None:
            if error:
                raise KafkaException(error)
            self._acknowledged[message.topic() or ""] += 1

        patient = {"enable.idempotence": True, "message.timeout.ms": 0, "compression.type": "lz4"}
        producer = Producer({**self._settings, **patient, "on_delivery": delivered})
        while not self._stop_writing.wait(_PAUSE_SECONDS):
            self._sent += 1
            number = b"%d" % self._sent
            for partition in PARTITIONS:
                producer.produce(SOURCE, number, partition=partition)
            key = b"key-%d" % (self._sent % _KEYS)
            self._table[key] = number if self._sent % 5 else None
            producer.produce(TABLE, self._table[key], key)
            producer.poll(0)
        while producer.flush(0.1) and not self._stop.is_set():
            pass

    def _copy(self) -> None:
        """Copy exactly once. Each round starts from the offsets that the coordinator holds."""
        producer = self._transactional("copier")
        partitions = [TopicPartition(SOURCE, n) for n in PARTITIONS]
        pending: list[Message] = []
        copied = [0 for _ in PARTITIONS]
        with closing(self._consumer("copiers")) as consumer:
            consumer.assign([TopicPartition(SOURCE, n, OFFSET_BEGINNING) for n in PARTITIONS])
            for round_number in itertools.count():
                if self._stop.is_set():
                    return
                pending += [each for each in consumer.consume(1000, 0.4) if not each.error()]
                if not pending:
                    continue
                with suppress(KafkaException):
                    stored = consumer.committed(partitions, timeout=2)
                    if not any(each.error for each in stored):
                        places = [max(each.offset, 0) for each in stored]
                        assert places == copied, f"the copiers are at {places}, not {copied}"
                ends = {each.partition() or 0: (each.offset() or 0) + 1 for each in pending}
                commit = round_number % 3 > 0
                producer.begin_transaction()
                try:
                    for each in pending:
                        value = each.value() if commit else ABORTED
                        producer.produce(COPIES, value, partition=each.partition() or 0)
                    self._end(producer, consumer, ends, commit)
                except KafkaException as failure:
                    if failure.args[0].fatal():
                        raise
                    # A new producer aborts it.
                    commit, producer = False, self._transactional("copier")
                if commit:
                    pending.clear()
                    copied = [ends.get(n, copied[n]) for n in PARTITIONS]

    @staticmethod
    def _end(producer: Producer, consumer: Consumer, ends: dict[int, int], commit: bool) -> None:
        offsets = [TopicPartition(SOURCE, *end) for end in ends.items()]
        group = consumer.consumer_group_metadata()
        _abandonable(lambda seconds: producer.send_offsets_to_transaction(offsets, group, seconds))
        # An abort would drop what has not been sent.
        producer.flush(DEADLINE_SECONDS)
        _persist(producer.commit_transaction if commit else producer.abort_transaction)

    def _tail(self) -> None:
        """Read as a member of a group, which must never be sent back behind a commit."""
        places = [0 for _ in PARTITIONS]
        ends: dict[int, int] = {}
        beating = {"heartbeat.interval.ms": 500, "session.timeout.ms": 10_000}
        with closing(self._consumer("readers", beating)) as consumer:
            # It starts again at the last commit, and a later one would get ahead of it.
            consumer.subscribe([COPIES], on_assign=lambda *_: ends.clear())
            while not self._stop.is_set():
                for message in consumer.consume(1000, 0.3):
                    if not message.error():
                        partition, offset = message.partition() or 0, message.offset() or 0
                        assert message.value() != ABORTED, "an aborted record was read"
                        assert offset >= places[partition], "the group lost its place"
                        self._read[partition][offset] = int(message.value() or b"")
                        ends[partition] = offset + 1
                offsets = [TopicPartition(COPIES, *end) for end in ends.items()]
                with suppress(KafkaException):
                    answers = offsets and consumer.commit(offsets=offsets, asynchronous=False)
                    for each in answers:
                        if not each.error:
                            places[each.partition] = ends.pop(each.partition)
                            last = self._read[each.partition][each.offset - 1]
                            self._committed[each.partition] = last

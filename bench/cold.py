"""The round trip of one record while other consumers read old data from the disk."""

import os
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from threading import Event

import psutil

from contender import MIB, Contender
from harness.batches import batch
from harness.codes import Code
from harness.servers import Broker
from report import Figures, Measure

_READERS = 2
# Of each reader, which fetches one at a time.
_BATCHES = 128
_FETCH_SECONDS = 0.02
_ROUNDS = 5
# The bytes of a batch from its checksum on, which the broker leaves as they are.
_CHECKED = slice(17, None)
_ALONE, _WARM, _COLD = "alone", "beside warm reads", "beside cold reads"


def cold_read(contender: Contender) -> Figures:
    trips: dict[str, list[tuple[float, ...]]] = defaultdict(list)
    with contender.unstarted() as deployment:
        broker = deployment.broker.start()
        old = [_OldTopic(broker, max(8, contender.scaled(_BATCHES))) for _ in range(_READERS)]

        def take(case: str, readers: list[_OldTopic]) -> None:
            load = contender.single_records(10_000, in_flight=1)
            with deployment.stream(load) as stream:
                with _reading(readers, cold=case == _COLD):
                    cost = stream.write()
                stream.read()
            # A stall at each fetch would touch too few requests to show in any but the mean.
            seconds = cost.median_seconds, cost.p99_seconds, cost.seconds / load.batches
            trips[case].append(tuple(each * 1e6 for each in seconds))

        for _ in range(_ROUNDS):
            take(_ALONE, [])
            for topic in old:
                topic.warm()
            take(_WARM, old)
            read_before = psutil.Process(broker.pid).io_counters().read_bytes
            take(_COLD, old)
            read = psutil.Process(broker.pid).io_counters().read_bytes - read_before
            assert read >= MIB, "the cold reads did not reach a disk; is the directory in memory?"
    return _figures(trips)


def _figures(trips: dict[str, list[tuple[float, ...]]]) -> Figures:
    figures: dict[Measure, float] = {}
    for index, which in enumerate(("median", "99th percentile", "mean")):
        micros = {case: statistics.median(t[index] for t in each) for case, each in trips.items()}
        figures |= {Measure(f"Round trip {case}, {which}", "µs"): x for case, x in micros.items()}
        for name, case in (("warm ones", _WARM), ("none", _ALONE)):
            ratio = Measure(f"Beside cold reads over {name}, {which}", "times", limit=1.5)
            figures[ratio] = micros[_COLD] / micros[case]
    return figures


class _OldTopic:
    """Batches of nearly 1 MiB, synced, so that the kernel is free to drop them."""

    def __init__(self, broker: Broker, batches: int) -> None:
        self._broker = broker
        self._batch = batch(os.urandom(1_000_000))
        self._batches = batches
        with broker.connect() as client:
            self._name = client.create_topic(configs={"segment.bytes": 32 * MIB})
            for _ in range(batches):
                assert client.produce(self._name, self._batch).error_code == Code.NONE
        for path in self._files():
            with path.open("rb") as file:
                os.fsync(file.fileno())

    def warm(self) -> None:
        for path in self._files():
            path.read_bytes()

    def evict(self) -> None:
        for path in self._files():
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def read_until(self, ending: Event, *, cold: bool) -> None:
        with self._broker.connect() as client:
            due = time.monotonic()
            for offset in cycle(range(self._batches)):
                records = client.fetch(self._name, offset, partition_max_bytes=1).records
                assert int.from_bytes(records[:8]) == offset
                assert records[_CHECKED] == self._batch[_CHECKED]
                if cold and offset == self._batches - 1:
                    self.evict()
                due += _FETCH_SECONDS
                if ending.wait(due - time.monotonic()):
                    return

    def _files(self) -> list[Path]:
        kinds = ("log", "index")
        return [
            each for kind in kinds for each in self._broker.log_dir.glob(f"{self._name}-0/*.{kind}")
        ]


@contextmanager
def _reading(topics: list[_OldTopic], *, cold: bool) -> Iterator[None]:
    if cold:
        for topic in topics:
            topic.evict()
    ending = Event()
    with ThreadPoolExecutor(_READERS) as threads:
        readers = [threads.submit(topic.read_until, ending, cold=cold) for topic in topics]
        try:
            yield
        finally:
            ending.set()
    for reader in readers:
        reader.result()

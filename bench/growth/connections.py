"""Many connections to one broker. Half are idle, and half wait in a fetch of a quiet topic."""

import random
import resource
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from contender import Contender
from growth.comparison import Probe, compare, cpu_probes
from growth.requests import TAKE, produce_all
from growth.table import Row
from harness.batches import batch
from harness.client import fetch_fields
from harness.codes import Code

_NEWCOMERS = 100


def connections(contender: Contender) -> list[Row]:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return compare("connections", contender.scaled(1000), partial(_connected, contender))


@contextmanager
def _connected(contender: Contender, size: int) -> Iterator[Sequence[Probe]]:
    with contender.lab() as lab, ExitStack() as held:
        broker = lab.broker()
        clients = [held.enter_context(broker.connect()) for _ in range(size)]
        idle, waiting = clients[::2], clients[1::2]
        quiet, busy = (idle[0].create_topic() for _ in range(2))
        for client in waiting:
            client.send("Fetch", 12, max_wait_ms=600_000, min_bytes=1, **fetch_fields(quiet))
        records = batch(bytes(100))

        def produce_in_bursts() -> int:
            return len(produce_all(idle[0], [(busy, records, 0)] * TAKE))

        def produce_on_any() -> int:
            for client in random.choices(idle, k=TAKE):
                assert client.produce(busy, records).error_code == Code.NONE
            return TAKE

        def connect() -> int:
            for _ in range(_NEWCOMERS):
                with broker.connect() as client:
                    assert client.metadata(busy).error_code == Code.NONE
            return _NEWCOMERS

        works = {
            "produce": produce_in_bursts,
            "lone produce on a random connection": produce_on_any,
            "new connection with one request": connect,
        }
        yield cpu_probes([broker], works)

"""Takes the same figures from two running setups, one ten times the size of the other."""

import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass

from growth.table import FLAT, LINEAR, Row
from harness.process import Process
from harness.servers import Server
from harness.wait import until
from report import Measure

# Sends some requests, checks their answers, and returns how many it sent.
Work = Callable[[], int]


@dataclass(frozen=True)
class Probe:
    measure: Measure
    take: Callable[[], float]
    takes: int = 1


def compare(
    what: str, usual: int, setup: Callable[[int], AbstractContextManager[Sequence[Probe]]]
) -> list[Row]:
    grows = f"{usual:,} to {10 * usual:,} {what}"
    rows = []
    with setup(usual) as of_usual, setup(10 * usual) as of_tenfold:
        for small, large in zip(of_usual, of_tenfold, strict=True):
            # In turns, so that a busy moment of the machine falls on both sizes.
            takes = [(small.take(), large.take()) for _ in range(small.takes)]
            medians = map(statistics.median, zip(*takes, strict=True))
            rows.append(Row(grows, small.measure, *medians))
    return rows


def cpu_probes(servers: Sequence[Process], works: Mapping[str, Work]) -> list[Probe]:
    def probe(name: str, work: Work) -> Probe:
        def take() -> float:
            before = cpu_seconds(servers)
            count = work()
            return (cpu_seconds(servers) - before) / count * 1e6

        return Probe(Measure(f"CPU per {name}", "µs", limit=FLAT), take, takes=7)

    return [probe(*each) for each in works.items()]


def cpu_seconds(servers: Sequence[Process]) -> float:
    return sum(server.cpu_seconds() for server in servers)


def await_quiet(server: Process) -> None:
    """Wait for work in the background to end, so that it is not counted towards requests."""
    readings = [-math.inf]

    def is_quiet() -> bool:
        readings.append(server.cpu_seconds())
        return readings[-1] - readings[-2] < 0.001

    until(is_quiet, "the server to use under 0.5% of a core", pause=0.2)


def restart_probes(server: Server, is_served: Callable[[], bool]) -> list[Probe]:
    """The kill comes first, while the server has synced no more than it chose to."""

    def after(end: Callable[[], object]) -> float:
        end()
        return _ms_until_served(server.launch, is_served)

    return [
        Probe(Measure("Recovery after kill -9", "ms", limit=LINEAR), lambda: after(server.kill)),
        Probe(Measure("Start after a clean stop", "ms", limit=LINEAR), lambda: after(server.stop)),
    ]


def failover_probe(victim: Server, is_served: Callable[[], bool]) -> Probe:
    measure = Measure("Failover after kill -9", "ms", limit=LINEAR)
    return Probe(measure, lambda: _ms_until_served(victim.kill, is_served))


def _ms_until_served(event: Callable[[], None], is_served: Callable[[], bool]) -> float:
    def attempt() -> bool:
        with suppress(ConnectionError):
            return is_served()
        return False

    began = time.perf_counter()
    event()
    until(attempt, "everything to be served again", pause=0.002)
    return (time.perf_counter() - began) * 1e3

"""Three keepers beside three Apache ZooKeeper servers, all syncing their logs."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from contender import MIB, Contender
from harness import clients
from harness.lab import Lab
from harness.process import run
from harness.servers import ZooKeeper, ZooKeeperKind, addresses, kazoo, leader_of
from harness.wait import until
from harness.zookeeper_wire import Op, Session
from report import Figures, Measure

# As in zkServer.sh, with the collector that Java picks on a server.
_ZOOKEEPER_JVM = ("-Xmx1000m", "-XX:+UseG1GC")
_PARENT = "/bench"
_FOLDERS = 100


def keeper_requests(contender: Contender) -> Figures:
    figures = {}
    nodes = contender.scaled(10_000)
    with _ensemble(contender) as servers:
        _load(servers, "create", nodes, nodes)
        for action, count in (("write", 300_000), ("read", 1_000_000)):
            requests = contender.scaled(count)
            # The first run lets a JVM compile its paths.
            _load(servers, action, nodes, requests)
            before = sum(server.cpu_seconds() for server in servers)
            seconds = _load(servers, action, nodes, requests)
            spent = sum(server.cpu_seconds() for server in servers) - before
            cpu = Measure(f"CPU of three keepers per {action}, pipelined", "µs", share=1 / 3)
            figures[cpu] = spent / requests * 1e6
            figures[Measure(f"Time for 1,000 {action}s", "ms", share=1)] = seconds / requests * 1e6
    return figures


def keeper_memory(contender: Contender) -> Figures:
    nodes = contender.scaled(1_000_000)
    with _ensemble(contender) as servers:
        _load(servers, "create", nodes, nodes)
        resident = max(psutil.Process(server.pid).memory_info().rss for server in servers)
    measure = Measure("Resident memory of a keeper with a million znodes", "MiB", share=1 / 3)
    return {measure: resident / MIB}


def keeper_failover(contender: Contender) -> Figures:
    with _ensemble(contender) as servers:
        _load(servers, "create", _FOLDERS, _FOLDERS)
        _load(servers, "write", _FOLDERS, contender.scaled(50_000))
        leader = leader_of(servers)
        follower = next(server for server in servers if server is not leader)
        session = Session(follower.port)

        def written() -> bool:
            """As an impatient client does, on its connection or else on a new one."""
            nonlocal session
            with suppress(OSError):
                return session.call(Op.SET_DATA, _PARENT, b"", -1).code == 0
            session.disconnect()
            with suppress(OSError):
                session = Session(follower.port, session)
            return False

        killed = time.perf_counter()
        leader.kill()
        until(written, "a write", pause=0.002)
        milliseconds = (time.perf_counter() - killed) * 1e3
        session.disconnect()
    name = "kill -9 of the keepers' leader to the next write"
    return {
        Measure(name, "ms", share=1): milliseconds,
        Measure(f"{name}, against its limit", "ms", limit=1000): milliseconds,
    }


@contextmanager
def _ensemble(contender: Contender) -> Iterator[list[ZooKeeper]]:
    kind: ZooKeeperKind = "keeper" if contender.kind == "zooka" else "apache"
    with (
        tempfile.TemporaryDirectory(prefix="zooka-bench-") as directory,
        Lab(
            Path(directory), contender.kind, kind, jvm_flags=_ZOOKEEPER_JVM, profile="release"
        ) as lab,
    ):
        servers = lab.ensemble()
        with kazoo(addresses(servers)) as tree:
            for folder in range(_FOLDERS):
                tree.create(f"{_PARENT}/{folder}", makepath=True)
        yield servers


def _load(servers: Sequence[ZooKeeper], action: str, nodes: int, requests: int) -> float:
    """Return the seconds that the requests took."""
    program = clients.go_program("bench-keeperload", Path(__file__).parent / "keeperload", "build")
    options = {
        "servers": addresses(servers),
        "action": action,
        "parent": _PARENT,
        "nodes": nodes,
        "requests": requests,
    }
    flags = (f"-{name}={value}" for name, value in options.items())
    return float(run([program, *flags], seconds=1200).stdout)

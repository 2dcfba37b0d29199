"""What is measured, and on which servers. A scenario runs one round on one of them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import failovers
import partitions
import records
import starting
from cold import cold_read
from soak import soak

from compaction import compaction
from contender import Contender
from keepers import keeper_failover, keeper_memory, keeper_requests
from node_failover import node_failover
from pages import open_page
from report import Figures, Server

_ALONE: tuple[Server, ...] = ("zooka",)
_ON_ZOOKEEPER: tuple[Server, ...] = ("zooka", "kafka-3")
_BROKERS: tuple[Server, ...] = ("zooka", "kafka-3", "kafka-4")
_ALL: tuple[Server, ...] = (*_BROKERS, "floor")


@dataclass(frozen=True)
class Scenario:
    run: Callable[[Contender], Figures]
    servers: tuple[Server, ...] = _BROKERS
    # Kafka spends most of a minute on a round, on timeouts and the start of JVMs. It runs one.
    is_slow: bool = False
    most_rounds: float = math.inf


# The scenarios of a group share their warm servers.
GROUPS: dict[str, dict[str, Scenario]] = {
    "starting": {
        "start": Scenario(starting.start),
        # Kafka refuses to start until its old session has expired.
        "restart": Scenario(starting.restart, _ALONE),
    },
    "records": {
        "produce-100": Scenario(partial(records.produce, 100), _ALL),
        "produce-1000": Scenario(partial(records.produce, 1000), _ALL),
        "fetch": Scenario(records.fetch, _ALL),
        "small-requests": Scenario(records.small_requests, _ALL),
        "round-trip": Scenario(records.round_trip, _ALL),
        "lz4": Scenario(partial(records.compressed, "lz4")),
        "zstd": Scenario(partial(records.compressed, "zstd")),
        "synced": Scenario(records.synced),
        "perf-tools": Scenario(records.perf_tools),
        "tool": Scenario(starting.tool),
        "transactions": Scenario(records.transactions, is_slow=True),
        "compaction": Scenario(compaction, is_slow=True),
    },
    "tls": {"tls": Scenario(records.tls)},
    "replicated": {"replicated": Scenario(records.replicated)},
    "partitions": {
        "idle": Scenario(partitions.idle),
        "10k": Scenario(partitions.ten_thousand),
        "100k": Scenario(partitions.hundred_thousand, _ALONE, most_rounds=1),
    },
    "cluster": {
        "node-failover": Scenario(node_failover, ("zooka", "kafka-4"), is_slow=True),
        # Before those that restart the brokers, and so leave a JVM cold.
        "scattered": Scenario(failovers.scattered, _ON_ZOOKEEPER),
        "failover": Scenario(
            partial(failovers.failover, of_controller=False), _ON_ZOOKEEPER, is_slow=True
        ),
        "controller-failover": Scenario(
            partial(failovers.failover, of_controller=True), _ON_ZOOKEEPER, is_slow=True
        ),
        "rolling-restart": Scenario(failovers.rolling_restart, _ON_ZOOKEEPER, is_slow=True),
    },
    "keepers": {
        "keeper-requests": Scenario(keeper_requests, _ON_ZOOKEEPER),
        "keeper-memory": Scenario(keeper_memory, _ON_ZOOKEEPER, is_slow=True),
        "keeper-failover": Scenario(keeper_failover, _ON_ZOOKEEPER),
    },
    "console": {"console": Scenario(open_page, _ALONE, most_rounds=1)},
    "cold": {"cold": Scenario(cold_read, _ALONE)},
    "soak": {"soak": Scenario(soak, _ALONE, most_rounds=1)},
}

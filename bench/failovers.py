"""Three brokers with 1,000 partitions: what their records cost, and what a restart does."""

import time

from cluster import FLOOD_RECORD_BYTES
from contender import GIB, Contender
from report import Figures, Measure


def failover(contender: Contender, *, of_controller: bool) -> Figures:
    replicated = contender.replicated
    cluster = replicated.cluster
    with replicated.sweeping() as sweeper:
        controller = cluster.controller()
        victim = controller if of_controller else min(cluster.brokers.keys() - {controller})
        killed = time.time()
        cluster.brokers[victim].kill()
        sweep = sweeper.next_after(time.time())
    assert not sweep.failed, sweep
    cluster.revive(victim)
    whom, limit = ("the controller", 2000) if of_controller else ("a leader", 1000)
    name = f"kill -9 of {whom} to a write on every partition"
    return {Measure(name, "ms", limit=limit): (sweep.ended - killed) * 1e3}


def rolling_restart(contender: Contender) -> Figures:
    replicated = contender.replicated
    with replicated.sweeping() as sweeper:
        began = time.time()
        for broker in replicated.cluster.brokers.values():
            broker.restart()
            replicated.await_in_sync()
        sweeper.next_after(time.time())
        sweeps = sweeper.since(began)
    return {
        Measure("Rolling restart, longest wait for a write", "ms", limit=500): 1e3
        * max(sweep.ended - sweep.began for sweep in sweeps),
        Measure("Rolling restart, failed", "writes", limit=0): sum(s.failed for s in sweeps),
    }


def scattered(contender: Contender) -> Figures:
    replicated, records = contender.replicated, contender.flood_records
    replicated.balance()
    per_gib = replicated.flood(records) * GIB / (records * FLOOD_RECORD_BYTES)
    return {Measure("CPU of three brokers per GiB, over 1,000 partitions", "s", 0.4): per_gib}

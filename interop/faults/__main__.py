"""Strikes a cluster under load with one fault after another, then checks what it kept."""

import argparse
import logging
import secrets
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from random import Random

from faults import checker, network
from faults.checker import Finding, History, Record
from faults.nemesis import Nemesis
from faults.quorum_rig import QuorumRig
from faults.rig import OFFSETS, Rig
from faults.transactions import Transactions
from faults.workload import COMMIT_NAME, Workload, decode
from harness import peers, programs, schema
from harness.cluster import Cluster
from harness.lab import Lab
from harness.wait import until

_PARTITIONS = 6
_SHOWN_FINDINGS = 20


def main() -> None:
    parser = argparse.ArgumentParser(prog="interop/python -m faults", description=__doc__)
    parser.add_argument("--count", type=int, help="how many faults (default: one of each kind)")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(1 << 32))
    parser.add_argument(
        "--only", default="", metavar="TEXT", help="the faults with TEXT in the name"
    )
    parser.add_argument(
        "--quorum", action="store_true", help="keepers inside the brokers, in place of ZooKeeper"
    )
    options = parser.parse_args()

    # Whatever has to be built or fetched, while there is still a network.
    programs.zooka()
    peers.jars(peers.ZOOKEEPER)
    schema.apis()
    network.leave_the_machines_network()

    directory = Path(tempfile.mkdtemp(prefix="zooka-faults-"))
    print(f"Seed {options.seed}. Unless the run passes, its logs stay in {directory}", flush=True)
    logging.Formatter.converter = time.gmtime
    logging.basicConfig(filename=directory / "clients.log", format="%(asctime)s %(message)s")
    with Lab(directory, "zooka", "apache") as lab:
        rig = QuorumRig(lab) if options.quorum else Rig(lab)
        findings = _run(rig, Random(options.seed), options.count, options.only)
    for finding in findings[:_SHOWN_FINDINGS]:
        print(f"{finding.kind}: {finding.detail}")
    if findings:
        sys.exit(f"FAILED: {dict(Counter(finding.kind for finding in findings))}")
    shutil.rmtree(directory)
    print("Nothing was lost, duplicated, reordered, torn or made up, and the replicas agree.")


def _run(rig: Rig, random: Random, count: int | None, only: str) -> list[Finding]:
    with rig.cluster as cluster:
        topic = cluster.place_topic(_PARTITIONS, 3)
        nemesis = Nemesis(rig, topic, random)
        kinds = [name for name in nemesis.faults if only in name]
        if not kinds:
            sys.exit(
                f"error: {only!r} is in no fault's name; they are: {'; '.join(nemesis.faults)}"
            )
        schedule = (name for name in nemesis.schedule() if name in kinds)
        with (
            Workload(cluster.address, topic, _PARTITIONS) as workload,
            Transactions(cluster, 4) as transactions,
        ):
            workload.await_commit()
            transactions.await_commit()
            for number, name in enumerate(islice(schedule, count or len(kinds)), 1):
                print(f"{time.strftime('%T', time.gmtime())} {number:4} {name}", flush=True)
                nemesis.faults[name]()
                rig.check_running()
                workload.await_progress()
            workload.await_commit()
            transactions.await_commit()
            rig.await_whole()
            workload.drain()
        history = workload.history
        print(
            f"{len(history.acknowledged):,} records acknowledged, {len(history.read):,} read, "
            f"{len(history.acknowledged_commits):,} offset commits, "
            f"{len(transactions.outcomes.committed):,} transactions committed."
        )
        # A follower may be a moment behind, with a write that nobody waited for.
        with suppress(TimeoutError):
            until(lambda: not any(_compare_replicas(cluster)), "the followers", seconds=30)
        return [
            *_compare_replicas(cluster),
            *_check_history(cluster, topic, history),
            *transactions.check(),
        ]


def _compare_replicas(cluster: Cluster) -> Iterator[Finding]:
    for name in cluster.children("/brokers/topics"):
        for index, state in enumerate(cluster.states(name)):
            logs = {
                broker: [
                    (batch.base_offset, batch.leader_epoch, batch.crc)
                    for batch in cluster.stored(broker, name, index)
                ]
                for broker in state.replicas
            }
            yield from checker.check_replicas(f"{name}-{index}", logs)


def _check_history(cluster: Cluster, topic: str, history: History) -> Iterator[Finding]:
    stored = [
        Record(index, record.offset, decode(record.value))
        for index, state in enumerate(cluster.states(topic))
        for batch in cluster.stored(state.replicas[0], topic, index)
        for record in batch
    ]
    yield from checker.check_records(history, stored)
    commits = {
        name
        for index, state in enumerate(cluster.states(OFFSETS))
        for value in cluster.values(state.replicas[0], OFFSETS, index)
        for name in COMMIT_NAME.findall((value or b"").decode("latin-1"))
    }
    yield from checker.check_commits(history, commits)


if __name__ == "__main__":
    main()

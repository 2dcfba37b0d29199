"""Strikes three keepers with one fault after another, then checks what their clients saw."""

import argparse
import secrets
import shutil
import sys
import tempfile
import time
from pathlib import Path
from random import Random

from faults import network
from faults.checker import Finding
from faults.keepers import checker
from faults.keepers.nemesis import Nemesis
from faults.keepers.workload import Workload
from harness import programs
from harness.lab import Lab
from harness.servers import leader_of


def main() -> None:
    parser = argparse.ArgumentParser(prog="interop/python -m faults.keepers", description=__doc__)
    parser.add_argument("--rounds", type=int, default=1, help="how often each fault strikes")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(1 << 32))
    parser.add_argument(
        "--only", default="", metavar="TEXT", help="the faults with TEXT in the name"
    )
    options = parser.parse_args()

    # Whatever has to be built or fetched, while there is still a network.
    programs.zooka()
    checker.porcupine()
    network.leave_the_machines_network()

    directory = Path(tempfile.mkdtemp(prefix="zooka-faults-"))
    print(f"Seed {options.seed}. Unless the run passes, its logs stay in {directory}", flush=True)
    with Lab(directory, "zooka", "keeper") as lab:
        findings = _check(_run(lab, Random(options.seed), options.rounds, options.only))
    for finding in findings[:20]:
        print(f"{finding.kind}: {finding.detail}")
    if findings:
        sys.exit(f"FAILED: {len(findings)} findings")
    shutil.rmtree(directory)
    print("The history is linearizable, and watches and ephemeral nodes kept their promises.")


def _run(lab: Lab, random: Random, rounds: int, only: str) -> Workload:
    nemesis = Nemesis(lab, random)
    schedule = [name for name in nemesis.faults if only in name] * rounds
    if not schedule:
        sys.exit(f"error: {only!r} is in no fault's name; they are: {'; '.join(nemesis.faults)}")
    random.shuffle(schedule)
    workload = Workload(nemesis.servers, random)
    try:
        for number, name in enumerate(schedule, 1):
            workload.await_progress()
            print(f"{time.strftime('%T', time.gmtime())} {number:4} {name}", flush=True)
            nemesis.faults[name]()
            leader_of(nemesis.servers)
        workload.await_progress()
        workload.finish()
    finally:
        workload.abort()
    return workload


def _check(workload: Workload) -> list[Finding]:
    events = sum(sight.kind == "event" for racer in workload.racers for sight in racer.sights)
    print(
        f"{sum(map(len, workload.operations.values())):,} operations, "
        f"{len(workload.in_doubt):,} writes without an answer, {events:,} watch events, "
        f"{len(workload.holdings):,} ephemeral nodes."
    )
    findings: list[Finding] = []
    for path, history in workload.operations.items():
        findings += checker.check_register(path, history)
    for racer in workload.racers:
        findings += checker.check_session(racer.sights)
    for holding in workload.holdings:
        findings += checker.check_holding(holding, workload.listings)
    return findings


if __name__ == "__main__":
    main()

"""A fault run of three keepers, and its checker on doctored histories."""

import sys

import pytest

from faults.keepers import checker
from faults.keepers.checker import Holding, Listing, Operation, Sight
from harness import programs
from harness.process import run

pytestmark = pytest.mark.zooka_only

FIRST = Operation(0, 10, "wrote", -1, 7, 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("history", "is_sound"),
    [
        ([FIRST, Operation(20, 30, "read", -1, 7, 1)], True),
        ([FIRST, Operation(5, 30, "read", -1, 0, 0)], True),
        ([FIRST, Operation(20, 30, "refused", 0)], True),
        ([FIRST._replace(version=-1), Operation(20, 30, "wrote", 1, 8, 2)], True),
        pytest.param([FIRST, Operation(20, 30, "read", -1, 0, 0)], False, id="stale read"),
        pytest.param([FIRST, Operation(20, 30, "wrote", -1, 8, 1)], False, id="lost write"),
        pytest.param([FIRST, Operation(20, 30, "read", -1, 7, 2)], False, id="written twice"),
        pytest.param([FIRST, Operation(5, 30, "wrote", 0, 8, 2)], False, id="two winners"),
        pytest.param([FIRST, Operation(20, 30, "refused", 1)], False, id="refused wrongly"),
    ],
)
def test_the_checker_tells_what_is_linearizable(history, is_sound):
    kinds = [finding.kind for finding in checker.check_register("/a", history)]
    assert kinds == ([] if is_sound else ["not linearizable"])


@pytest.mark.parametrize(
    ("sights", "kinds"),
    [
        ([("read", 1), ("read", 1), ("event", -1), ("wrote", 2), ("read", 3)], []),
        ([("read", 1), ("read", 2), ("event", -1)], ["unannounced"]),
        ([("wrote", 2), ("read", 1)], ["went back"]),
    ],
)
def test_the_checker_finds_what_a_session_must_not_see(sights, kinds):
    findings = checker.check_session(Sight(kind, "/a", version) for kind, version in sights)
    assert [finding.kind for finding in findings] == kinds


@pytest.mark.parametrize(
    ("present", "pings", "kinds"),
    [
        ("xxx--", [5], []),
        ("xxxxx", [], ["never expired"]),
        ("x----", [], ["expired early"]),
        ("xxx--", [45], ["expired while connected"]),
        ("xxx-x", [], ["came back"]),
    ],
)
def test_the_checker_finds_an_ephemeral_node_that_ends_wrongly(present, pings, kinds):
    listings = [Listing(10 * n, 10 * n + 1, frozenset(name)) for n, name in enumerate(present, 1)]
    findings = checker.check_holding(Holding("x", 30, 0, 1, pings), listings)
    assert [finding.kind for finding in findings] == kinds


@pytest.mark.slow
def test_one_fault_of_each_kind_breaks_no_guarantee():
    if (trial := run(["unshare", "--map-root-user", "--net", "true"], check=False)).returncode:
        pytest.skip(f"cannot make a namespace: {trial.stderr.strip()}")
    command = [sys.executable, "-m", "faults.keepers", "--seed=1"]
    done = run(command, env={"ZOOKA_BIN": str(programs.zooka())}, seconds=550)
    assert "The history is linearizable" in done.stdout

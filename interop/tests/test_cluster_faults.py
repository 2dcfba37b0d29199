"""A short fault run, and its checker on doctored histories."""

import sys

import pytest

from faults.checker import History, Record, Value, check_commits, check_records, check_replicas
from faults.transactions import Outcomes, check_transactions, is_settled
from faults.workload import decode
from harness import programs
from harness.process import run
from harness.transactions import Producer

pytestmark = pytest.mark.zooka_only

A, B, C, UNANSWERED = (Value("ann", number) for number in range(4))
STRANGER = decode(b"\0")


def log(*values, partition=0):
    return [Record(partition, offset, value) for offset, value in enumerate(values)]


@pytest.mark.parametrize(
    ("acknowledged", "read", "held", "kinds"),
    [
        (log(A, B, C), log(A, B) + log(A, B, C), log(A, B, C), set()),
        (log(A), log(A, UNANSWERED), log(A, UNANSWERED), set()),
        (log(A, B, C), log(A, B), log(A, B), {"lost"}),
        (log(A, B), log(A, C), log(A, C), {"lost"}),
        (log(A), log(A, UNANSWERED), log(A), {"lost"}),
        (log(A, B), log(A, B, B), log(A, B, B), {"duplicated"}),
        (log(A, C, B), log(A, C, B), log(A, C, B), {"reordered"}),
        (log(A, B), log(A, B, A, B), log(A, B, A, B), {"duplicated", "reordered"}),
        (log(A), log(A, STRANGER), log(A, STRANGER), {"never written"}),
        ([], log(A, partition=1), log(A, partition=1), {"never written"}),
        (log(A), log(A, STRANGER), log(A), {"lost", "never written"}),
        (log(A, B, C), log(A, B, C)[::2], log(A, B, C), {"skipped"}),
    ],
)
def test_the_checker_names_what_is_wrong_with_a_history(acknowledged, read, held, kinds):
    history = History({(0, value) for value in (A, B, C, UNANSWERED)}, acknowledged, read=read)
    assert {finding.kind for finding in check_records(history, held)} == kinds


@pytest.mark.parametrize(("third", "count"), [("ab", 0), ("a", 1), ("abc", 1), ("xy", 1)])
def test_the_checker_finds_replicas_that_differ(third, count):
    assert len(list(check_replicas("t-0", {1: "ab", 2: "ab", 3: third}))) == count


def test_the_checker_finds_a_lost_record_that_was_acknowledged_without_an_offset():
    history = History({(0, A), (0, B)}, implied=[(0, A), (0, B)], read=log(A))
    assert [finding.kind for finding in check_records(history, log(A))] == ["lost"]


def test_the_checker_finds_a_lost_commit():
    [finding] = check_commits(History(acknowledged_commits=["one", "two"]), {"one", "three"})
    assert (finding.kind, finding.detail.split()[0]) == ("lost", "two")


@pytest.mark.parametrize("flags", [[], pytest.param(["--quorum"], marks=pytest.mark.slow)])
def test_one_fault_of_each_kind_loses_nothing(flags):
    if (trial := run(["unshare", "--map-root-user", "--net", "true"], check=False)).returncode:
        pytest.skip(f"cannot make a namespace: {trial.stderr.strip()}")
    command = [sys.executable, "-m", "faults", "--seed=1", *flags]
    done = run(command, env={"ZOOKA_BIN": str(programs.zooka())}, seconds=550)
    assert "Nothing was lost" in done.stdout


@pytest.mark.parametrize(
    ("logs", "kinds"),
    [
        ([[1], [1]], set()),
        ([[1, 2], [1, 2]], set()),
        ([[], []], {"lost"}),
        ([[1, 2], [1]], {"torn"}),
        ([[1, 1], [1]], {"duplicated"}),
        ([[1, 3], [1, 3]], {"aborted read"}),
        ([[1, 4], [1, 4]], {"aborted read"}),
    ],
)
def test_the_checker_of_transactions(logs, kinds):
    """1 is committed, 2 is in doubt, 3 was aborted after its commit failed, and 4 on purpose."""
    values = [Value("eve", number) for number in range(5)]
    outcomes = Outcomes(set(values[1:4]), [values[1]], {values[3], values[4]})
    findings = check_transactions(outcomes, [[values[number] for number in log] for log in logs])
    assert {finding.kind for finding in findings} == kinds


def test_the_checker_believes_what_was_read_during_the_run():
    aborted, vanished = Value("eve", 1), Value("eve", 2)
    for value, kind in ((aborted, "aborted read"), (vanished, "lost")):
        outcomes = Outcomes(proposed={vanished}, aborted={aborted}, read={value})
        assert kind in {finding.kind for finding in check_transactions(outcomes, [[], []])}


def test_the_checker_finds_a_transaction_that_stays_open(client):
    topic, producer = client.create_topic(), Producer(client)
    assert producer.init() == 0
    producer.write(topic, b"open")
    assert not is_settled(client, topic, 0)
    producer.finish(commit=False)
    assert is_settled(client, topic, 0)

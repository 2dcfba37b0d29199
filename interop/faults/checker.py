"""Compares what the clients saw with what the replicas hold in the end."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple


class Value(NamedTuple):
    """A producer numbers its records in the order in which it sends them."""

    producer: str
    number: int


class Record(NamedTuple):
    partition: int
    offset: int
    value: Value


class Finding(NamedTuple):
    kind: str
    detail: str


@dataclass
class History:
    sent: set[tuple[int, Value]] = field(default_factory=set)
    acknowledged: list[Record] = field(default_factory=list)
    # Acknowledged with no offset: its own request failed, and the next in sequence succeeded.
    implied: list[tuple[int, Value]] = field(default_factory=list)
    # By the group, which may read a record again after a rebalance.
    read: list[Record] = field(default_factory=list)
    # Each offset commit carries a name of its own.
    acknowledged_commits: list[str] = field(default_factory=list)


def check_records(history: History, log: Sequence[Record]) -> Iterator[Finding]:
    """`log` is what the partitions hold, each in the order of its files."""
    held = set(log)
    for verb, records in (("acknowledged", history.acknowledged), ("read", history.read)):
        for record in sorted(set(records) - held):
            yield Finding("lost", f"{record} was {verb}, and is not there")
    for written in sorted(set(history.implied) - {(each.partition, each.value) for each in log}):
        yield Finding("lost", f"{written} was acknowledged, and is not there")
    for record in sorted(held.union(history.read)):
        if (record.partition, record.value) not in history.sent:
            yield Finding("never written", f"{record} was not sent to that partition")
    for value, count in Counter(each.value for each in log).items():
        if count > 1:
            yield Finding("duplicated", f"{value} is there {count} times")
    latest: dict[tuple[int, str], Record] = {}
    for record in log:
        earlier = latest.get((record.partition, record.value.producer), record)
        if earlier.value > record.value or earlier.offset > record.offset:
            yield Finding("reordered", f"{record} follows {earlier}")
        latest[record.partition, record.value.producer] = record
    for record in sorted(held.difference(history.read)):
        yield Finding("skipped", f"the group never read {record}")


def check_commits(history: History, stored: set[str]) -> Iterator[Finding]:
    for name in history.acknowledged_commits:
        if name not in stored:
            yield Finding("lost", f"{name} was acknowledged, and is not there")


def check_replicas(partition: str, logs: Mapping[int, Sequence[object]]) -> Iterator[Finding]:
    """`logs` has the entries of each broker's replica."""
    for entries in zip_longest(*logs.values()):
        if any(entry != entries[0] for entry in entries):
            yield Finding(
                "replicas differ", f"{partition}: {dict(zip(logs, entries, strict=True))}"
            )
            return

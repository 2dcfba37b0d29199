"""ZooKeeper's guarantees, as rules on what clients saw. Times are nanoseconds of one clock."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from faults.checker import Finding
from harness import peers
from harness.process import run


class Operation(NamedTuple):
    """A write, a write refused for its version, or a read after a sync. -1 is none or unknown."""

    called: int
    returned: int
    kind: Literal["wrote", "refused", "read"]
    expected: int = -1
    value: int = -1
    version: int = -1


class Sight(NamedTuple):
    """What a session learned of a node. Every read also sets a watch."""

    kind: Literal["read", "wrote", "event"]
    path: str
    version: int = -1


@dataclass
class Holding:
    """An ephemeral node. Its owner pings until it is told that it has expired, or falls silent."""

    name: str
    timeout: int
    called: int
    created: int
    # When the owner sent each ping that was answered.
    pings: list[int] = field(default_factory=list)


class Listing(NamedTuple):
    """The ephemeral nodes, read after a sync."""

    called: int
    returned: int
    names: frozenset[str]


@cache
def porcupine() -> Path:
    """Return the program that checks for linearizability."""
    crate = peers.INTEROP / "linearizable"

    def fill(folder: Path) -> None:
        peers.install_step("cargo", "build", "--locked", "--target-dir", folder, cwd=crate)

    sources = "".join((crate / name).read_text() for name in ("Cargo.lock", "src/main.rs"))
    return peers.prepare("linearizable", sources, fill) / "debug/linearizable"


def check_register(path: str, history: Iterable[Operation]) -> Iterator[Finding]:
    lines = "".join(" ".join(map(str, operation)) + "\n" for operation in history)
    if (verdict := run([porcupine()], stdin=lines).stdout.strip()) != "linearizable":
        yield Finding(verdict, f"the history of {path}")


def check_session(sights: Iterable[Sight]) -> Iterator[Finding]:
    """A session never sees a node go back, nor change before its watch has fired."""
    latest: dict[str, int] = {}
    watched: dict[str, int] = {}
    for kind, path, version in sights:
        if kind == "event":
            watched.pop(path, None)
            continue
        if version < latest.get(path, 0):
            yield Finding("went back", f"{path} was at version {latest[path]}, then at {version}")
        if version > watched.get(path, version):
            yield Finding("unannounced", f"{path} reached version {version} before its event")
        latest[path] = version
        if kind == "read":
            watched[path] = version


def check_holding(holding: Holding, listings: Sequence[Listing]) -> Iterator[Finding]:
    """The listings are in their order, and go on until the owner has long been silent."""
    later = [listing for listing in listings if listing.called > holding.created]
    absences = [listing.returned for listing in later if holding.name not in listing.names]
    if not absences:
        yield Finding("never expired", holding.name)
        return
    gone = absences[0]
    if gone < holding.called + holding.timeout:
        yield Finding("expired early", holding.name)
    if any(sent > gone for sent in holding.pings):
        yield Finding("expired while connected", holding.name)
    if any(listing.called > gone and holding.name in listing.names for listing in later):
        yield Finding("came back", holding.name)

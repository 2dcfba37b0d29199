"""Many znodes under one parent, and many watches."""

import random
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from contender import Contender
from growth.comparison import Probe, compare, cpu_probes, failover_probe, restart_probes
from growth.requests import BURST, TAKE, corked
from growth.table import Row
from harness.keeper_requests import OPEN, Request
from harness.servers import ZooKeeper, leader_of
from harness.zookeeper_wire import Field, Op, Reply, Session

_PARENT = "/many"
_DATA = bytes(100)
_MULTI = 1000
_WATCHERS = 20
_VISITORS = 20
_NO_NODE = -101


def znodes(contender: Contender) -> list[Row]:
    return [
        row
        for setup in (_alone, _in_ensemble)
        for row in compare("znodes", contender.scaled(10_000), partial(setup, contender))
    ]


def watches(contender: Contender) -> list[Row]:
    usual = contender.scaled(500) * _WATCHERS
    return compare("watches", usual, partial(_watched, contender))


@contextmanager
def _alone(contender: Contender, size: int) -> Iterator[Sequence[Probe]]:
    with contender.lab() as lab, _session(keeper := lab.zookeeper()) as session:
        paths = _fill(session, size)

        def read() -> int:
            some = random.choices(paths, k=TAKE)
            replies = _call_all(session, [(Op.GET_DATA, path, False) for path in some])
            assert {reply.body.buffer() for reply in replies} == {_DATA}
            return TAKE

        def replace() -> int:
            some = random.choices(paths, k=TAKE // 2)
            pairs = (((Op.DELETE, path, -1), _creation(path)) for path in some)
            return len(_call_all(session, [request for pair in pairs for request in pair]))

        works = {
            "read": read,
            "write": lambda: _write(session, random.choices(paths, k=TAKE)),
            "deletion or creation": replace,
        }
        yield [
            *cpu_probes([keeper], works),
            *restart_probes(keeper, partial(_is_served, keeper, size)),
        ]


@contextmanager
def _in_ensemble(contender: Contender, size: int) -> Iterator[Sequence[Probe]]:
    with contender.lab() as lab:
        three = lab.ensemble()
        with _session(three[0]) as session:
            _fill(session, size)
        leader = leader_of(three)
        survivor = next(keeper for keeper in three if keeper is not leader)
        yield [failover_probe(leader, partial(_is_served, survivor, size))]


@contextmanager
def _watched(contender: Contender, size: int) -> Iterator[Sequence[Probe]]:
    """A few sessions wait for znodes that never come, so that the tree does not grow too."""
    with contender.lab() as lab, ExitStack() as held:
        keeper = lab.zookeeper()
        writer, *watchers = (held.enter_context(_session(keeper)) for _ in range(1 + _WATCHERS))
        paths = _fill(writer, TAKE)
        for first, watcher in enumerate(watchers):
            absent = [f"{_PARENT}/absent{number}" for number in range(first, size, _WATCHERS)]
            _watch(watcher, absent, _NO_NODE)
        _watch(watchers[0], paths)

        def fire() -> int:
            watchers[0].events.clear()
            _write(writer, paths)
            _watch(watchers[0], paths)
            assert [path for *_, path in watchers[0].events] == paths
            return TAKE

        def visit() -> int:
            for path in random.choices(paths, k=_VISITORS):
                with _session(keeper) as visitor:
                    _watch(visitor, [path])
                    assert visitor.call(Op.CLOSE_SESSION).code == 0
            return _VISITORS

        works = {
            "write that nobody watches": lambda: _write(writer, [_PARENT] * TAKE),
            "watched write, and the next watch": fire,
            "session that opens, watches and closes": visit,
        }
        yield cpu_probes([keeper], works)


@contextmanager
def _session(keeper: ZooKeeper) -> Iterator[Session]:
    session = Session(keeper.port)
    try:
        yield session
    finally:
        session.disconnect()


def _fill(session: Session, size: int) -> list[str]:
    paths = [f"{_PARENT}/{number}" for number in range(size)]
    _call_all(session, [_creation(_PARENT)])
    for first in range(0, size, _MULTI):
        creations = map(_creation, paths[first : first + _MULTI])
        parts: list[Field] = [(op, False, -1, *fields) for op, *fields in creations]
        session.call(Op.MULTI, tuple(parts), (-1, True, -1))
    assert _children(session) == size
    return paths


def _is_served(keeper: ZooKeeper, size: int) -> bool:
    """Opening a session is a write, so it takes a leader."""
    assert keeper.running, keeper.tail()
    with _session(keeper) as session:
        assert _children(session) == size
    return True


def _children(session: Session) -> int:
    return session.call(Op.EXISTS, _PARENT, False).body.stat().children


def _creation(path: str) -> Request:
    return Op.CREATE, path, _DATA, [OPEN], 0


def _write(session: Session, paths: list[str]) -> int:
    return len(_call_all(session, [(Op.SET_DATA, path, _DATA, -1) for path in paths]))


def _watch(session: Session, paths: list[str], code: int = 0) -> None:
    _call_all(session, [(Op.EXISTS, path, True) for path in paths], code)


def _call_all(session: Session, requests: Sequence[Request], code: int = 0) -> list[Reply]:
    replies: list[Reply] = []
    for first in range(0, len(requests), BURST):
        burst = requests[first : first + BURST]
        with corked(session.socket):
            for request in burst:
                session.send(*request)
        replies += [session.receive() for _ in burst]
    assert {reply.code for reply in replies} == {code}
    return replies

"""Clients that race on a few registers, hold ephemeral nodes, and write down what they see."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import count
from random import Random
from threading import Event
from time import monotonic_ns as now

from faults.keepers.checker import Holding, Listing, Operation, Sight
from harness.servers import ZooKeeper
from harness.wait import until
from harness.zookeeper_wire import Field, Long, Op, Reply, Session

REGISTERS = ("/a", "/b", "/c")
HOLDER_TIMEOUT_MS = 4000

_OPEN = [(31, "world", "anyone")]
_BAD_VERSION = -103
_RACERS, _HOLDERS = 4, 2
_PAUSE_SECONDS = 0.03
# Enough for a snapshot every few seconds.
_PADDING = 20_000


class ExpiredError(Exception):
    pass


class Client:
    """A session that goes to any server, and gives up on one that is silent for a while."""

    def __init__(self, servers: Sequence[ZooKeeper], random: Random, timeout_ms: int) -> None:
        self.random = random
        self.watched: set[str] = set()
        self.sights: list[Sight] = []
        self._servers = servers
        self._timeout_ms = timeout_ms
        self._zxid = 0
        self._session: Session = until(partial(self._dial, None), "a session", pause=0.1)

    def call(self, op: Op, *fields: Field) -> Reply | None:
        """Return None if the connection was lost, once the session has another."""
        try:
            return self._exchange(op, *fields)
        except OSError:
            self.move()
            return None

    def move(self) -> None:
        def moved() -> bool:
            self._session.disconnect()
            if not (session := self._dial(self._session)):
                return False
            if not session.id:
                raise ExpiredError
            self._session = session
            with suppress(OSError):
                paths = sorted(self.watched)
                return self._exchange(Op.SET_WATCHES, Long(self._zxid), paths, [], []).code == 0
            return False

        until(moved, "a server to take the session", pause=0.1)

    def abandon(self) -> None:
        self._session.disconnect()

    def _dial(self, resume: Session | None) -> Session | None:
        server = self.random.choice(self._servers)
        with suppress(OSError):
            return Session(
                server.port,
                resume,
                host=server.host,
                timeout_ms=self._timeout_ms,
                seen=self._zxid,
                seconds=HOLDER_TIMEOUT_MS / 1000 * 2 / 3,
            )
        return None

    def _exchange(self, op: Op, *fields: Field) -> Reply:
        try:
            reply = self._session.call(op, *fields)
        finally:
            for _, _, path in self._session.events:
                self.watched.discard(path)
                self.sights.append(Sight("event", path))
            self._session.events.clear()
        self._zxid = max(self._zxid, reply.zxid)
        return reply


class Workload:
    def __init__(self, servers: Sequence[ZooKeeper], random: Random) -> None:
        self.operations: dict[str, list[Operation]] = defaultdict(list)
        self.holdings: list[Holding] = []
        self.listings: list[Listing] = []
        self.in_doubt: list[tuple[str, Operation]] = []
        self._servers = servers
        self._numbers = count(1)
        self._stopping, self._ending = Event(), Event()
        self.racers = [self._client(random) for _ in range(_RACERS)]
        self._lister = self._client(random)
        for path in (*REGISTERS, "/done", "/held"):
            reply = self._lister.call(Op.CREATE, path, b"0", _OPEN, 0)
            assert reply and reply.code == 0, reply
        steps: list[Callable[[], None]] = [partial(self._race, each) for each in self.racers]
        steps += [partial(self._hold, Random(random.random())) for _ in range(_HOLDERS)]
        pool = ThreadPoolExecutor(len(steps) + 1)
        self._tasks = [pool.submit(_repeat, step, self._stopping) for step in steps]
        self._listing = pool.submit(_repeat, self._list, self._ending)

    def await_progress(self) -> None:
        before = sum(map(len, self.operations.values()))

        def progressed() -> bool:
            for task in (*self._tasks, self._listing):
                if task.done():
                    task.result()
            return sum(map(len, self.operations.values())) > before + 30

        until(progressed, "the clients to make progress")

    def abort(self) -> None:
        self._stopping.set()
        self._ending.set()

    def finish(self) -> None:
        """Stop, let the ephemeral nodes expire, and find out which writes in doubt happened."""
        self._stopping.set()
        for task in self._tasks:
            task.result()
        stopped = now()
        with suppress(TimeoutError):
            until(
                lambda: self.listings[-1].called > stopped and not self.listings[-1].names,
                "the sessions to expire",
                seconds=30,
            )
        self._ending.set()
        self._listing.result()
        done = until(partial(self._children, "/done"), "the list of writes")
        for path, write in self.in_doubt:
            if str(write.value) in done:
                self.operations[path].append(write)

    def _client(self, random: Random, timeout_ms: int = 60_000) -> Client:
        return Client(self._servers, Random(random.random()), timeout_ms)

    def _race(self, client: Client) -> None:
        path, choice = client.random.choice(REGISTERS), client.random.random()
        if choice < 0.02:
            client.move()
        elif choice < 0.5:
            self._read(client, path, synced=choice < 0.25)
        else:
            seen = (s.version for s in reversed(client.sights) if s.path == path and s.version >= 0)
            self._write(client, path, next(seen, 0) if choice < 0.75 else -1)

    def _read(self, client: Client, path: str, *, synced: bool) -> None:
        called = now()
        if synced and not client.call(Op.SYNC, path):
            return
        if reply := client.call(Op.GET_DATA, path, True):
            value, version = int(reply.body.text()), reply.body.stat().version
            client.watched.add(path)
            client.sights.append(Sight("read", path, version))
            if synced:
                self.operations[path].append(Operation(called, now(), "read", -1, value, version))

    def _write(self, client: Client, path: str, expected: int) -> None:
        """A node in /done shows later whether a write that got no answer has happened."""
        called, value = now(), next(self._numbers)
        reply = client.call(
            Op.MULTI,
            (Op.SET_DATA, False, -1, path, str(value).ljust(_PADDING), expected),
            (Op.CREATE, False, -1, f"/done/{value}", None, _OPEN, 0),
            (-1, True, -1),
        )
        write = Operation(called, now(), "wrote", expected, value)
        if not reply:
            # The session has a new connection, so the write cannot happen any later.
            self.in_doubt.append((path, write))
            return
        op, _, code = reply.body.unpack(">i?i")
        if op == Op.SET_DATA:
            version = reply.body.stat().version
            client.sights.append(Sight("wrote", path, version))
            self.operations[path].append(write._replace(version=version))
        else:
            assert code == _BAD_VERSION, f"write {value} failed with {code}"
            self.operations[path].append(write._replace(kind="refused"))

    def _hold(self, random: Random) -> None:
        name, client = str(next(self._numbers)), self._client(random, HOLDER_TIMEOUT_MS)
        with suppress(ExpiredError):
            called = now()
            reply = client.call(Op.CREATE, f"/held/{name}", None, _OPEN, 1)
            if reply and reply.code == 0:
                holding = Holding(name, HOLDER_TIMEOUT_MS * 10**6, called, now())
                self.holdings.append(holding)
                for _ in range(random.randrange(30)):
                    if self._stopping.wait(0.3):
                        break
                    sent = now()
                    if client.call(Op.PING):
                        holding.pings.append(sent)
        client.abandon()

    def _list(self) -> None:
        called = now()
        if (names := self._children("/held")) is not None:
            self.listings.append(Listing(called, now(), names))
        time.sleep(_PAUSE_SECONDS)

    def _children(self, path: str) -> frozenset[str] | None:
        client = self._lister
        reply = client.call(Op.SYNC, path) and client.call(Op.GET_CHILDREN, path, False)
        return frozenset(reply.body.items(reply.body.text)) if reply else None


def _repeat(step: Callable[[], None], end: Event) -> None:
    while not end.wait(_PAUSE_SECONDS):
        step()

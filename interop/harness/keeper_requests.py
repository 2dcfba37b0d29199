"""Seeded requests of every kind, good and bad, for a server of the ZooKeeper protocol."""

import random
from collections.abc import Callable

from kazoo.security import make_digest_acl_credential

from harness.zookeeper_wire import Field, Long, Op, Session

Request = tuple[Op, *tuple[Field, ...]]

OPEN = (31, "world", "anyone")
ANN = make_digest_acl_credential("ann", "secret")
QUOTA = "/zookeeper/quota/b"
ACLS: list[list[tuple[int, str, str]]] = [
    *[[OPEN]] * 25,
    [OPEN, OPEN, (1, "ip", "127.0.0.0/8")],
    [(31, "digest", ANN), (1, "world", "anyone")],
    [(31, "digest", ANN), (12, "ip", "127.0.0.1")],
    [(31, "auth", "")],
    [(31, "ip", "10.0.0.0/8"), (16, "world", "anyone")],
    [(31, "digest", "no hash")],
    [(31, "world", "someone")],
    [(31, "ip", "127.0.0.1/40")],
    [(31, "nonsense", "x")],
    [(31, "sasl", "ann"), (5, "world", "anyone")],
    [],
]
ODD_PATHS = ["/", "/a/", "//a", "/a/.", "/a/../b", "a", "a/b", "/a\0", "/\x7f", "/é", "/\ufff0"]
ODD_PATHS += ["/zookeeper"]


class Requests(random.Random):
    def path(self) -> str:
        if self.random() < 0.06:
            return self.choice(ODD_PATHS)
        return "".join("/" + self.choice("abc") for _ in range(self.choice([1, 1, 2, 2, 3])))

    def data(self) -> bytes | None:
        return self.choice([None, b"", self.randbytes(5)])

    def version(self) -> int:
        return self.choice([-1, -1, -1, 0, 1, 2])

    def write(self) -> Request:
        path, kind = self.path(), self.randrange(10)
        if kind < 3:
            return Op.DELETE, path, self.version()
        if kind < 5:
            return Op.SET_DATA, path, self.data(), self.version()
        node = path, self.data(), self.choice(ACLS)
        if kind < 9:
            return self.choice([Op.CREATE, Op.CREATE2]), *node, self.choice([0, 0, 0, 1, 1, 2, 3])
        if self.random() < 0.5:
            return Op.CREATE_CONTAINER, *node, 4
        return Op.CREATE_TTL, *node, self.choice([5, 6]), Long(10**9)

    def multi(self, op: Op, part: Callable[[], Request]) -> Request:
        parts = [part() for _ in range(self.randrange(4))]
        framed: list[Field] = [(each[0], False, -1, *each[1:]) for each in parts]
        return op, tuple(framed), (-1, True, -1)

    def multi_part(self) -> Request:
        return (Op.CHECK, self.path(), self.version()) if self.random() < 0.2 else self.write()

    def read(self, *ops: Op) -> Request:
        return self.choice(ops), self.path(), self.random() < 0.5

    def set_watches(self, zxid: int) -> Request:
        lists = [[self.path() for _ in range(self.randrange(2))] for _ in range(5)]
        valid = [[path for path in paths if path not in ODD_PATHS] for paths in lists]
        op, count = self.choice([(Op.SET_WATCHES, 3), (Op.SET_WATCHES2, 5)])
        return op, Long(zxid - self.randrange(50)), tuple(valid[:count])

    def next(self, zxid: int) -> Request:
        path = self.path()
        reads = Op.EXISTS, Op.GET_DATA, Op.GET_CHILDREN, Op.GET_CHILDREN2
        by_path = [Op.GET_ACL, Op.GET_ALL_CHILDREN_NUMBER, Op.GET_EPHEMERALS, Op.SYNC]
        choices: list[tuple[int, Request]] = [
            (35, self.write()),
            (10, self.multi(Op.MULTI, self.multi_part)),
            (
                4,
                (Op.SET_ACL, path, self.choice(ACLS[20:] if path != "/" else [[]]), self.version()),
            ),
            (25, self.read(*reads)),
            (3, self.multi(Op.MULTI_READ, lambda: self.read(Op.GET_DATA, Op.GET_CHILDREN))),
            (10, (self.choice(by_path), path)),
            (3, (Op.ADD_WATCH, path, self.randrange(2))),
            (5, (self.choice([Op.CHECK_WATCHES, Op.REMOVE_WATCHES]), path, self.randint(1, 5))),
            (2, self.set_watches(zxid)),
            (2, (Op.AUTH, 0, "digest", "ann:secret")),
            (1, (Op.AUTH, 0, "ip", "")),
            (2, (Op.GET_DATA, f"{QUOTA}/zookeeper_stats", True)),
            (1, (Op.DELETE, "/zookeeper/config", -1)),
            (1, (Op.SET_DATA, "/zookeeper/config", b"", -1)),
            (1, (Op.PING,)),
            (1, (Op.WHO_AM_I,)),
            (1, (Op.CLOSE_SESSION,)),
        ]
        return self.choices(choices, [weight for weight, _ in choices])[0][1]


def set_quota(session: Session) -> None:
    """Limit /b, so that requests meet the limits now and then."""
    for path, data in [
        (QUOTA, None),
        (f"{QUOTA}/zookeeper_limits", "count=-1,bytes=-1=;byteHardLimit=22;countHardLimit=9"),
        (f"{QUOTA}/zookeeper_stats", "count=0,bytes=0"),
    ]:
        assert session.call(Op.CREATE, path, data, [OPEN], 0).code == 0

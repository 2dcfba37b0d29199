"""A ZooKeeper client that sends any request as it is told, and checks nothing beforehand."""

import socket
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, TypeVar

from harness.servers import LOOPBACK
from harness.wait import DEADLINE_SECONDS

T = TypeVar("T")
EVENT_XID = -1


class Op(IntEnum):
    CLOSE_SESSION = -11
    ERROR = -1
    CREATE = 1
    DELETE = 2
    EXISTS = 3
    GET_DATA = 4
    SET_DATA = 5
    GET_ACL = 6
    SET_ACL = 7
    GET_CHILDREN = 8
    SYNC = 9
    PING = 11
    GET_CHILDREN2 = 12
    CHECK = 13
    MULTI = 14
    CREATE2 = 15
    RECONFIG = 16
    CHECK_WATCHES = 17
    REMOVE_WATCHES = 18
    CREATE_CONTAINER = 19
    CREATE_TTL = 21
    MULTI_READ = 22
    AUTH = 100
    SET_WATCHES = 101
    GET_EPHEMERALS = 103
    GET_ALL_CHILDREN_NUMBER = 104
    SET_WATCHES2 = 105
    ADD_WATCH = 106
    WHO_AM_I = 107


class Long(int):
    """A number that takes eight bytes on the wire."""


# A list is written behind its length, and a tuple as its bare fields.
Field = bool | int | str | bytes | None | Sequence["Field"]


def encode(field: Field) -> bytes:
    if isinstance(field, bool):
        return bytes([field])
    if isinstance(field, int):
        return struct.pack(">q" if isinstance(field, Long) else ">i", field)
    if field is None:
        return encode(-1)
    if isinstance(field, str):
        return encode(field.encode())
    if isinstance(field, bytes):
        return encode(len(field)) + field
    prefix = encode(len(field)) if isinstance(field, list) else b""
    return prefix + b"".join(map(encode, field))


class Stat(NamedTuple):
    czxid: int
    mzxid: int
    ctime: int
    mtime: int
    version: int
    cversion: int
    aversion: int
    owner: int
    length: int
    children: int
    pzxid: int


@dataclass
class Reader:
    rest: bytes

    def unpack(self, layout: str) -> tuple[int, ...]:
        values = struct.unpack_from(layout, self.rest)
        self.rest = self.rest[struct.calcsize(layout) :]
        return values

    def number(self) -> int:
        return self.unpack(">i")[0]

    def buffer(self) -> bytes | None:
        length = self.number()
        if length < 0:
            return None
        value, self.rest = self.rest[:length], self.rest[length:]
        return value

    def text(self) -> str:
        return (self.buffer() or b"").decode()

    def items(self, item: Callable[[], T]) -> list[T]:
        return [item() for _ in range(self.number())]

    def stat(self) -> Stat:
        return Stat(*self.unpack(">4q3iq2iq"))


class Reply(NamedTuple):
    zxid: int
    code: int
    body: Reader


class Session:
    def __init__(
        self,
        port: int,
        resume: "Session | None" = None,
        read_only: bool = False,
        *,
        host: str = LOOPBACK,
        timeout_ms: int = 600_000,
        seen: int = 0,
        seconds: float = DEADLINE_SECONDS,
    ) -> None:
        """`seen` is the last zxid that the client knows, and `seconds` its wait for an answer."""
        self.socket = socket.create_connection((host, port), seconds)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._input = self.socket.makefile("rb")
        # The zxid, type and path of each event that has come.
        self.events: list[tuple[int, int, str]] = []
        session, password = (resume.id, resume.password) if resume else (0, bytes(16))
        self._send((0, Long(seen), timeout_ms, Long(session), password, read_only))
        answer = self._frame()
        self.id: int = answer.unpack(">iiq")[2]
        self.password: bytes = answer.buffer() or b""
        self.is_read_only = answer.rest == b"\1"

    def send(self, op: Op, *fields: Field) -> None:
        self._send((1, op, *fields))

    def receive(self) -> Reply:
        while True:
            frame = self._frame()
            xid, zxid, code = frame.unpack(">iqi")
            if xid != EVENT_XID:
                return Reply(zxid, code, frame)
            self.events.append((zxid, frame.unpack(">ii")[0], frame.text()))

    def call(self, op: Op, *fields: Field) -> Reply:
        self.send(op, *fields)
        return self.receive()

    def disconnect(self) -> None:
        self._input.close()
        self.socket.close()

    def _send(self, fields: Field) -> None:
        self.socket.sendall(encode(encode(fields)))

    def _frame(self) -> Reader:
        return Reader(self._exactly(Reader(self._exactly(4)).number()))

    def _exactly(self, count: int) -> bytes:
        data = self._input.read(count)
        if len(data) < count:
            raise ConnectionError("the server hung up")
        return data

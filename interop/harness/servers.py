"""One broker or one ZooKeeper server, either zooka's or Apache's, behind one interface."""

import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, Self

from kazoo.client import KazooClient

from harness.client import Client
from harness.process import Command, Process, free_port
from harness.wait import DEADLINE_SECONDS, until

LOOPBACK = "127.0.0.1"

BrokerKind = Literal["zooka", "kafka"]
ZooKeeperKind = Literal["keeper", "apache"]
# A value of None leaves the key out of the file.
Settings = Mapping[str, object]


@contextmanager
def kazoo(connect: str, **options: object) -> Iterator[KazooClient]:
    """Open a ZooKeeper session for the length of a `with` block."""
    session = KazooClient(connect, **{"timeout": 30, **options})
    session.start(DEADLINE_SECONDS)
    try:
        yield session
    finally:
        session.stop()
        session.close()


def four_letters(
    port: int, word: str, seconds: float = DEADLINE_SECONDS, host: str = LOOPBACK
) -> str:
    """Send one of ZooKeeper's four-letter commands, and return the whole answer."""
    with socket.create_connection((host, port), seconds) as connection:
        connection.sendall(word.encode())
        with connection.makefile() as answer:
            return answer.read()


class Server(Process, ABC):
    """A process that reads a settings file. A change to `settings` applies at the next start."""

    def __init__(self, directory: Path, command: Command, file_name: str) -> None:
        self.settings_file = directory / file_name
        super().__init__(directory, [*command, self.settings_file])
        self.host = LOOPBACK
        self.port = free_port()
        self.settings: dict[str, object] = {}

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"

    def write_settings(self) -> None:
        lines = (f"{key}={value}\n" for key, value in self.settings.items() if value is not None)
        self.settings_file.write_text("".join(lines))

    def launch(self) -> None:
        self.write_settings()
        super().launch()

    @abstractmethod
    def await_ready(self) -> None: ...

    def start(self) -> Self:
        self.launch()
        self.await_ready()
        return self

    def restart(self) -> None:
        self.stop()
        self.start()


class ZooKeeper(Server):
    """`zooka keeper`, or Apache ZooKeeper."""

    def __init__(self, directory: Path, kind: ZooKeeperKind, command: Command) -> None:
        super().__init__(directory, command, "zoo.cfg")
        self.kind = kind
        self.data_dir = directory / "data"
        self.data_dir.mkdir()
        self.settings = {
            "tickTime": 2000,
            "dataDir": self.data_dir,
            "clientPort": self.port,
            "clientPortAddress": LOOPBACK,
            "admin.enableServer": "false",
            "4lw.commands.whitelist": "*",
        }

    def mode(self) -> str | None:
        """Return `standalone`, `leader` or `follower`, or None while it does not serve."""
        try:
            # Apache ZooKeeper may never close a connection that it took while it was starting.
            answer = four_letters(self.port, "srvr", seconds=1, host=self.host)
        except (ConnectionError, TimeoutError):
            return None
        return answer.partition("Mode: ")[2].partition("\n")[0] or None

    def await_ready(self) -> None:
        until(lambda: not self.running or self.mode(), f"{self.directory.name} to serve")
        if not self.running:
            raise RuntimeError(f"{self.directory.name} ended early:\n{self.tail()}")


class Broker(Server):
    """`zooka start`, or Apache Kafka. Given no ZooKeeper, zooka runs its embedded keeper."""

    def __init__(
        self, directory: Path, kind: BrokerKind, command: Command, zookeeper: str | None
    ) -> None:
        super().__init__(directory, command, "server.properties")
        self.kind = kind
        self.log_dir = directory / "data"
        # A broker with TLS or SASL has its own way from an address to a client.
        self.opener: Callable[[str], Client] = Client
        self.zookeeper = zookeeper or f"{LOOPBACK}:{free_port()}"
        self.settings = {
            "broker.id": 1,
            "listeners": f"PLAINTEXT://{self.address}",
            "log.dirs": self.log_dir,
            "zookeeper.connect" if zookeeper else "keeper.listener": self.zookeeper,
            "group.initial.rebalance.delay.ms": 0,
            "offsets.topic.num.partitions": 3,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 3,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "console.listener": f"{LOOPBACK}:0" if kind == "zooka" else None,
        }

    def await_ready(self) -> None:
        if self.kind == "zooka":
            self.await_output("  Kafka  ")
            return
        self.await_output(" started (kafka.server.Kafka")
        # Kafka serves before its controller has told it of any broker.
        with self.connect() as client:
            until(lambda: client.call("Metadata", 1).brokers, "Kafka to list its brokers")

    def connect(self) -> Client:
        return self.opener(self.address)


def addresses(servers: Sequence[Server]) -> str:
    """Return the value of `bootstrap.servers` or `zookeeper.connect` that names these servers."""
    return ",".join(server.address for server in servers)


def leader_of(servers: Sequence[ZooKeeper]) -> ZooKeeper:
    """Wait until every server of an ensemble serves and just one leads, and return that one."""

    def leader() -> ZooKeeper | None:
        for server in servers:
            if not server.running:
                raise RuntimeError(f"{server.directory.name} has ended:\n{server.tail()}")
        modes = [server.mode() for server in servers]
        is_whole = all(modes) and modes.count("leader") == 1
        return servers[modes.index("leader")] if is_whole else None

    return until(leader, "the whole ensemble to serve", pause=0.1)

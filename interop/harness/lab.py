"""A directory in which servers are started, and which ends them all when it closes."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path
from typing import Self, TypeVar

from harness import peers, programs
from harness.process import Command, Process, free_port
from harness.servers import (
    LOOPBACK,
    Broker,
    BrokerKind,
    Server,
    Settings,
    ZooKeeper,
    ZooKeeperKind,
    addresses,
)

P = TypeVar("P", bound=Process)


class Lab:
    """Starts brokers of the kind `server`, on zooka's keeper or on Apache ZooKeeper."""

    def __init__(
        self,
        directory: Path,
        server: BrokerKind,
        zookeeper_kind: ZooKeeperKind,
        *,
        jvm_flags: Sequence[str] = programs.BRIEF_JVM,
        profile: str = "dev",
    ) -> None:
        self.directory = directory
        self.server = server
        self.zookeeper_kind = zookeeper_kind
        self.processes: list[Process] = []
        self._jvm_flags = jvm_flags
        self._profile = profile
        # Every zooka broker gets these, below its own settings.
        self.zooka_settings: Settings = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in reversed(self.processes):
            process.kill()

    def spawn(self, name: str, command: Command, env: Mapping[str, str] | None = None) -> Process:
        """Start any program in the background, in a directory of its own."""
        process = self._own(Process(self._place(name), command, env))
        process.launch()
        return process

    def zookeeper(
        self,
        settings: Settings | None = None,
        *,
        kind: ZooKeeperKind | None = None,
        properties: Settings | None = None,
        start: bool = True,
    ) -> ZooKeeper:
        """Start one server. `properties` are the switches that ZooKeeper takes as `-Dkey=value`."""
        kind = kind or self.zookeeper_kind
        switches = [f"-D{key}={value}" for key, value in (properties or {}).items()]
        command: Command
        if kind == "keeper":
            command = [programs.zooka(self._profile), "keeper"]
        else:
            main_class = "org.apache.zookeeper.server.quorum.QuorumPeerMain"
            command = self._java(peers.ZOOKEEPER, main_class, switches)
        server = self._own(ZooKeeper(self._place(kind), kind, command))
        server.env["SERVER_JVMFLAGS"] = " ".join(switches)
        server.settings.update(settings or {})
        return server.start() if start else server

    def ensemble(
        self,
        size: int = 3,
        settings: Settings | None = None,
        *,
        kind: ZooKeeperKind | None = None,
        properties: Settings | None = None,
        start: bool = True,
    ) -> list[ZooKeeper]:
        quorum: dict[str, object] = {"initLimit": 30, "syncLimit": 10, **(settings or {})}
        for number in range(1, size + 1):
            quorum[f"server.{number}"] = f"{LOOPBACK}:{free_port()}:{free_port()}"
        servers = [
            self.zookeeper(quorum, kind=kind, properties=properties, start=False)
            for _ in range(size)
        ]
        for number, server in enumerate(servers, 1):
            (server.data_dir / "myid").write_text(f"{number}\n")
        if start:
            _start_together(servers)
        return servers

    def broker(
        self,
        settings: Settings | None = None,
        *,
        kind: BrokerKind | None = None,
        zookeeper: str | None = None,
        start: bool = True,
    ) -> Broker:
        """Start one broker. Without `zookeeper`, a connect string, it is a cluster of its own."""
        kind = kind or self.server
        if zookeeper is None and (kind == "kafka" or self.zookeeper_kind == "apache"):
            zookeeper = self.zookeeper().address
        broker = self._own(Broker(self._place(kind), kind, self._broker_command(kind), zookeeper))
        broker.settings.update(self.zooka_settings if kind == "zooka" else {})
        broker.settings.update(settings or {})
        return broker.start() if start else broker

    def convert(self, broker: Broker, kind: BrokerKind, release: str = peers.KAFKA) -> None:
        """Have a broker's next start run another program, on the same file and directories."""
        broker.kind = kind
        broker.settings["console.listener"] = f"{LOOPBACK}:0"
        broker.command = [*self._broker_command(kind, release), broker.settings_file]

    def cluster(
        self,
        size: int = 3,
        settings: Settings | None = None,
        *,
        zookeepers: Sequence[ZooKeeper] = (),
        racks: Sequence[str] = (),
    ) -> list[Broker]:
        """Start brokers 1 to `size`, on the given ZooKeeper servers or else on a new one."""
        connect = addresses(zookeepers or [self.zookeeper()])
        shared = {
            "offsets.topic.replication.factor": min(size, 3),
            "transaction.state.log.replication.factor": min(size, 3),
            **(settings or {}),
        }
        brokers = [
            self.broker({**shared, "broker.id": number}, zookeeper=connect, start=False)
            for number in range(1, size + 1)
        ]
        for broker, rack in zip(brokers, cycle(racks), strict=False):
            broker.settings["broker.rack"] = rack
        _start_together(brokers)
        return brokers

    def logs(self) -> str:
        return "".join(process.tail() for process in self.processes)

    def _broker_command(self, kind: BrokerKind, release: str = peers.KAFKA) -> Command:
        if kind == "zooka":
            return [programs.zooka(self._profile), "start"]
        return self._java(release, "kafka.Kafka")

    def _java(self, peer: str, main_class: str, switches: Sequence[str] = ()) -> Command:
        flags = [*self._jvm_flags, *switches]
        return programs.java(peer, main_class, flags=flags, log_level="INFO")

    def _place(self, name: str) -> Path:
        return self.directory / f"{len(self.processes) + 1}-{name}"

    def _own(self, process: P) -> P:
        self.processes.append(process)
        return process


def _start_together(servers: Sequence[Server]) -> None:
    for server in servers:
        server.launch()
    for server in servers:
        server.await_ready()

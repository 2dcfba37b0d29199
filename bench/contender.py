"""One of the servers under comparison, and the deployments that it is measured in."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from deployment import GIB, MIB, Cost, Deployment, Floor, Load

from cluster import FLOOD_RECORD_BYTES, Replicated
from harness import peers, programs
from harness.cluster import Cluster
from harness.lab import Lab
from harness.process import free_port, run
from harness.servers import Broker, BrokerKind, ZooKeeperKind
from report import Server

__all__ = ["GIB", "MIB", "Contender", "Cost", "Deployment", "Load", "format_for_kraft"]

# As in kafka-server-start.sh and kafka-run-class.sh.
_KAFKA_JVM = (
    "-Xms1G",
    "-Xmx1G",
    "-server",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:+ExplicitGCInvokesConcurrent",
    "-XX:MaxInlineLevel=15",
)
# A deleted topic gives its page cache back before the next round, which then finds it touched.
_PROMPT_DELETION = {
    "log.segment.delete.delay.ms": 500,
    "log.initial.task.delay.ms": 0,
    "log.cleaner.backoff.ms": 500,
}
_UNDER_LOAD = {
    **_PROMPT_DELETION,
    # The kernel sizes zooka's buffers and the floor's. Kafka's would be fixed at 100 KiB or less.
    "socket.send.buffer.bytes": -1,
    "socket.receive.buffer.bytes": -1,
    "replica.socket.receive.buffer.bytes": -1,
    # A load fits one segment, so the sync that follows a roll falls into nobody's figure.
    "log.segment.bytes": 2 * GIB - 1,
}


class Contender:
    """Makes the deployments of one server. They end with `rest`, or with `cleanup`."""

    def __init__(self, server: Server, scale: float, cleanup: ExitStack) -> None:
        self.server = server
        self.kind: BrokerKind = "zooka" if server == "zooka" else "kafka"
        self._scale = scale
        self._cleanup = cleanup.enter_context(ExitStack())

    def bulk(self, record_bytes: int, compression: str = "none") -> Load:
        """A gibibyte of values, in batches of which two fit a fetch of 1 MiB."""
        load = Load(record_bytes, 470_000 // record_bytes, self.scaled(GIB // 470_000))
        return replace(load, compression=compression)

    def single_records(self, count: int, in_flight: int) -> Load:
        return Load(100, 1, self.scaled(count), in_flight)

    @contextmanager
    def unstarted(
        self,
        size: int = 1,
        settings: Mapping[str, object] = _UNDER_LOAD,
        prepare: Callable[[Deployment], None] = lambda _: None,
    ) -> Iterator[Deployment]:
        """Brokers on empty directories. Kafka's ZooKeeper is up, or its directories formatted."""
        with self.lab() as lab:
            # KRaft's settings take the place of a ZooKeeper.
            on_kraft = self.server == "kafka-4" or (self.server == "zooka" and size > 1)
            zookeeper = "none" if on_kraft else lab.zookeeper().address if size > 1 else None
            brokers = [
                lab.broker({**settings, "broker.id": number}, zookeeper=zookeeper, start=False)
                for number in range(1, size + 1)
            ]
            deployment = Deployment(lab, brokers)
            prepare(deployment)
            if on_kraft:
                _give_roles(brokers)
            for broker in brokers if self.server == "kafka-4" else ():
                format_for_kraft(lab, broker)
            yield deployment

    @cached_property
    def warm(self) -> Deployment:
        """A running broker that has served enough of each load for a JVM to compile its paths."""
        loads = (self.bulk(100), self.bulk(1000), self.single_records(200_000, in_flight=5))
        return self._warmed(self._cleanup.enter_context(self.unstarted()), loads)

    @cached_property
    def warm_tls(self) -> Deployment:
        """The same behind TLS, where a JVM also has its ciphers to compile."""
        unstarted = self.unstarted(prepare=Deployment.use_tls)
        return self._warmed(self._cleanup.enter_context(unstarted), [self.bulk(1000)] * 2)

    @cached_property
    def warm_three(self) -> Deployment:
        return self._warmed(self._cleanup.enter_context(self.unstarted(3)), [self.bulk(1000)] * 2)

    @cached_property
    def _floor(self) -> Floor:
        return Floor(self._cleanup.enter_context(self.lab()))

    def write_and_read(self, load: Load) -> tuple[Cost, Cost]:
        """What the floor can do too."""
        return (self._floor if self.server == "floor" else self.warm).write_and_read(load)

    @cached_property
    def replicated(self) -> Replicated:
        """Three running brokers at their default settings, warmed by one flood."""
        lab = self._cleanup.enter_context(self.lab())
        cluster = self._cleanup.enter_context(Cluster(lab.cluster(3)))
        replicated = Replicated(lab, cluster, max(3, self.scaled(1000)))
        replicated.flood(self.flood_records)
        return replicated

    @property
    def flood_records(self) -> int:
        return self.scaled(GIB // 4 // FLOOD_RECORD_BYTES)

    def rest(self) -> None:
        """End the warm servers, which would take CPU from those that are measured next."""
        self._cleanup.close()
        for name in ("warm", "warm_tls", "warm_three", "_floor", "replicated"):
            vars(self).pop(name, None)

    @contextmanager
    def lab(self) -> Iterator[Lab]:
        store: ZooKeeperKind = "keeper" if self.kind == "zooka" else "apache"
        with (
            tempfile.TemporaryDirectory(prefix="zooka-bench-") as directory,
            Lab(Path(directory), self.kind, store, jvm_flags=_KAFKA_JVM, profile="release") as lab,
        ):
            # Equal durability: Kafka syncs before an acknowledgement only with `flush.messages`.
            lab.zooka_settings = {"log.flush.before.ack": "never"}
            yield lab

    def scaled(self, count: int) -> int:
        return max(1, round(count * self._scale))

    @staticmethod
    def _warmed(deployment: Deployment, loads: Sequence[Load]) -> Deployment:
        deployment.start()
        for load in loads:
            deployment.write_and_read(load)
        return deployment


def format_for_kraft(lab: Lab, node: Broker) -> None:
    """Have a node run Kafka 4, and do the step that it needs before its first start."""
    lab.convert(node, "kafka", peers.NEW_KAFKA)
    node.write_settings()
    tool = programs.java(peers.NEW_KAFKA, "kafka.tools.StorageTool")
    run([*tool, "format", "-t", "AAAAAAAAAAAAAAAAAAAAZw", "-c", node.settings_file])


def _give_roles(brokers: Sequence[Broker]) -> None:
    """Make each broker a voter too, beside whatever listener it has."""
    addresses = [f"{broker.host}:{free_port()}" for broker in brokers]
    for broker, address in zip(brokers, addresses, strict=True):
        protocols = broker.settings.get("listener.security.protocol.map", "PLAINTEXT:PLAINTEXT")
        broker.settings |= {
            "zookeeper.connect": None,
            "node.id": broker.settings["broker.id"],
            "process.roles": "broker,controller",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(f"{n}@{at}" for n, at in enumerate(addresses, 1)),
            "listeners": f"{broker.settings['listeners']},CONTROLLER://{address}",
            "listener.security.protocol.map": f"{protocols},CONTROLLER:PLAINTEXT",
        }

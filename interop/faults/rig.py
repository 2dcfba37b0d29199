"""The servers of a fault run, each on a host of its own."""

from collections.abc import Sequence

from faults.network import Host
from harness.cluster import Cluster
from harness.lab import Lab
from harness.servers import Broker, Server, ZooKeeper, addresses
from harness.wait import until

SESSION_SECONDS = 2.0
OFFSETS = "__consumer_offsets"

_BROKERS = 4
_SETTINGS = {
    "min.insync.replicas": 2,
    "offsets.topic.replication.factor": 3,
    "transaction.state.log.replication.factor": 3,
    "transaction.state.log.min.isr": 2,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 500,
    "zookeeper.session.timeout.ms": int(SESSION_SECONDS * 1000),
    "zookeeper.connection.timeout.ms": 120_000,
    "replica.lag.time.max.ms": 1000,
    "replica.fetch.wait.max.ms": 200,
    "replica.fetch.backoff.ms": 200,
    "replica.socket.timeout.ms": 2000,
    "replica.high.watermark.checkpoint.interval.ms": 1000,
    "controller.socket.timeout.ms": 3000,
    "leader.imbalance.check.interval.seconds": 3,
    "group.min.session.timeout.ms": 1000,
    "log.segment.bytes": 100_000,
    "log.segment.delete.delay.ms": 100,
}


class Rig:
    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self.hosts: dict[Server, Host] = {}
        self.zookeepers, self.brokers = self._prepare(dict(_SETTINGS))
        for server in self.hosts:
            server.launch()
        for server in self.hosts:
            server.await_ready()
        self.cluster = Cluster(self.brokers, session_seconds=SESSION_SECONDS)

    def check_running(self) -> None:
        for server in self.hosts:
            if not server.running:
                raise RuntimeError(f"{server.directory.name} ended by itself:\n{server.stderr()}")

    def start_in_turn(self, brokers: Sequence[Broker]) -> None:
        for broker in brokers:
            broker.start()

    def zookeeper_leader(self) -> Server:
        """Wait until every server of the ensemble serves, and return the one that leads."""

        def leader() -> ZooKeeper | None:
            modes = {each: each.mode() for each in self.hosts if isinstance(each, ZooKeeper)}
            return next((s for s in modes if all(modes.values()) and modes[s] == "leader"), None)

        return until(leader, "the whole ensemble to serve", pause=0.1)

    def await_whole(self) -> None:
        """Wait until every replica is in sync, and so holds all that was acknowledged."""
        cluster = self.cluster

        def whole() -> bool:
            self.check_running()
            # A doubted broker may still be listed in sync, so the doubts are read first.
            return not cluster.children("/cluster/zooka-doubt") and all(
                state.leader != -1 and state.isr == set(state.replicas)
                for topic in cluster.children("/brokers/topics")
                for state in cluster.states(topic)
            )

        until(whole, "every replica to be in sync", pause=0.05)

    def _prepare(self, settings: dict[str, object]) -> tuple[Sequence[Server], Sequence[Broker]]:
        """Return the servers that hold the metadata, and the brokers."""
        ensemble = self._ensemble()
        connect = addresses(ensemble)
        numbers = range(1, _BROKERS + 1)
        return ensemble, [self._broker({**settings, "broker.id": n}, connect) for n in numbers]

    def _ensemble(self) -> Sequence[ZooKeeper]:
        timing = {"tickTime": 200, "initLimit": 25, "syncLimit": 8, "maxClientCnxns": 0}
        # Left alone, a server that was cut off waits up to a minute before it looks for a leader.
        switches = {"zookeeper.fastleader.maxNotificationInterval": 500}
        servers = [self._lab.zookeeper(timing, properties=switches, start=False) for _ in range(3)]
        for number, server in enumerate(servers, 1):
            self._house(server)
            server.settings["clientPortAddress"] = server.host
            (server.data_dir / "myid").write_text(f"{number}\n")
            for member in servers:
                member.settings[f"server.{number}"] = f"{server.host}:2888:3888"
        return servers

    def _broker(self, settings: dict[str, object], connect: str) -> Broker:
        broker = self._lab.broker(settings, zookeeper=connect, start=False)
        self._house(broker)
        broker.settings["listeners"] = f"PLAINTEXT://{broker.address}"
        return broker

    def _house(self, server: Server) -> None:
        self.hosts[server] = Host(self._lab, len(self.hosts) + 1, server)

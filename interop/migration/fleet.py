"""Three brokers on Apache ZooKeeper, each of which is Apache Kafka or zooka at any moment."""

import json
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic  # type: ignore[attr-defined]
from kazoo.exceptions import NoNodeError

from harness import programs
from harness.client import fresh_name
from harness.cluster import Cluster
from harness.lab import Lab
from harness.process import run
from harness.servers import Broker, BrokerKind
from harness.wait import DEADLINE_SECONDS, until
from migration.complaints import complaints_in

_SETTINGS = {
    "zookeeper.session.timeout.ms": 6000,
    "zookeeper.connection.timeout.ms": 60_000,
    "replica.lag.time.max.ms": 5000,
    "replica.fetch.backoff.ms": 200,
    "controlled.shutdown.retry.backoff.ms": 500,
    "auto.leader.rebalance.enable": "false",
    "auto.create.topics.enable": "false",
    "min.insync.replicas": 2,
    "offsets.topic.replication.factor": 3,
    "offsets.topic.segment.bytes": 20_000,
    "transaction.state.log.replication.factor": 3,
    "transaction.state.log.min.isr": 2,
    "transaction.state.log.segment.bytes": 20_000,
    "log.cleaner.backoff.ms": 2000,
    "log.cleaner.dedupe.buffer.size": 2_000_000,
    "log.segment.delete.delay.ms": 1000,
    "log.index.size.max.bytes": 100_000,
    "log.flush.offset.checkpoint.interval.ms": 5000,
    "num.network.threads": 1,
    "num.io.threads": 3,
    "background.threads": 2,
}


@dataclass(frozen=True)
class Setup:
    """What differs from one run to another."""

    release: str
    # Sets an unstarted broker's listeners, security and the like. Clients go to `broker.address`.
    prepare: Callable[[Broker], None] = lambda _: None
    # For librdkafka: of the applications, and of the operator.
    client_settings: Mapping[str, Any] = field(default_factory=dict)
    admin_settings: Mapping[str, Any] = field(default_factory=dict)


class Fleet(Cluster):
    def __init__(self, lab: Lab, setup: Setup) -> None:
        zookeeper = lab.zookeeper({"tickTime": 500, "maxSessionTimeout": 30_000}, kind="apache")
        brokers = [
            lab.broker({**_SETTINGS, "broker.id": number}, zookeeper=zookeeper.address, start=False)
            for number in (1, 2, 3)
        ]
        super().__init__(brokers)
        self._lab = lab
        self._release = setup.release
        self._began = time.monotonic()
        for broker in brokers:
            setup.prepare(broker)
            lab.convert(broker, "kafka", setup.release)
            broker.launch()
        for broker in brokers:
            self._await_start(broker)
        self._operator = {"bootstrap.servers": self.address, "log_level": 0, **setup.admin_settings}

    def admin(self) -> AdminClient:
        """Return a new client, which has no stale idea of who the controller is."""
        self.await_agreement()
        return AdminClient(self._operator)

    def add_topic(self, name: str, replicas: list[list[int]], **configs: str) -> None:
        settings = {key.replace("_", "."): value for key, value in configs.items()}
        topic = NewTopic(name, len(replicas), replica_assignment=replicas, config=settings)
        self._administer(lambda admin: admin.create_topics([topic])[name])
        self.state(name, len(replicas) - 1)

    def replace(self, number: int, kind: BrokerKind, *, kill: bool) -> None:
        """Stop a broker, and start the other program on its file and directories."""
        self._tell(f"{'kill' if kill else 'stop'} broker {number}, and start {kind}")
        broker = self.brokers[number]
        until(lambda: self._may_stop(number), f"broker {number} to be safe to stop", pause=0.2)
        if kind == "zooka":
            run([programs.zooka(), "migrate", "check", broker.settings_file])
        if kill:
            broker.kill()
        else:
            broker.stop()
        if kind == "kafka":
            # Kafka does not wait for an old session to end.
            self.await_registration(number, present=False)
        self._lab.convert(broker, kind, self._release)
        broker.launch()
        self._await_start(broker)
        self.settle()

    def settle(self) -> None:
        """Wait until every replica is in sync, and give each broker its share to lead."""
        until(self._balanced, "every replica to be in sync, and the first to lead", pause=0.3)

    def crown(self, kind: BrokerKind) -> None:
        """Make a broker of that kind the controller, by pausing the others during an election."""
        self._tell(f"make {kind} the controller")
        others = [broker for broker in self.brokers.values() if broker.kind != kind]

        def crowned() -> bool:
            # A paused broker's own bid may be on its way already, and win.
            if self.brokers[self.await_agreement()].kind == kind:
                return True
            for broker in others:
                broker.pause()
            with suppress(NoNodeError):
                self.tree.delete("/controller")
            self.controller()
            for broker in others:
                broker.resume()
            return False

        until(crowned, f"{kind} to be the controller")

    def exercise_topics(self) -> None:
        """Create, grow, reassign and delete a topic, so that every broker gains and loses a log."""
        self._tell("create, grow, reassign and delete a topic")
        name = fresh_name("passing")
        self.add_topic(name, [[1, 2], [2, 3]])
        more = NewPartitions(name, 3, [[3, 1]])
        self._administer(lambda admin: admin.create_partitions([more])[name])
        self.state(name, 2)
        # The producer may ask any broker, and fails a record whose partition that one lacks.
        until(lambda: self._partition_counts(name) == {3}, "every broker to know of the growth")
        producer = Producer({**self._operator, "enable.idempotence": True})
        for partition in range(3):
            producer.produce(name, b"moved", partition=partition)
        assert producer.flush(DEADLINE_SECONDS) == 0

        targets = [[3, 2], [1, 3], [2, 1]]
        moves = [{"topic": name, "partition": n, "replicas": to} for n, to in enumerate(targets)]
        plan = json.dumps({"version": 1, "partitions": moves}).encode()
        self.tree.create("/admin/reassign_partitions", plan)
        until(lambda: not self.tree.exists("/admin/reassign_partitions"), "the moves", pause=0.1)
        for partition, target in enumerate(targets):
            self.await_state(name, partition, replicas=target, isr=set(target))
            assert [self.values(number, name, partition) for number in target] == [[b"moved"]] * 2
        until(lambda: len(self._directories(name)) == 6, "the old replicas to go")

        self._administer(lambda admin: admin.delete_topics([name])[name])
        until(lambda: not self.tree.exists(f"/brokers/topics/{name}"), "the deletion", pause=0.1)
        assert not self._directories(name)

    def batches(self, topic: str, partition: int) -> list[list[tuple[int, int, int]]]:
        """Return the offset, leader epoch and checksum of each batch in each replica."""
        return [
            [(each.base_offset, each.leader_epoch, each.crc) for each in stored]
            for stored in (self.stored(number, topic, partition) for number in self.brokers)
        ]

    def complaints(self) -> list[str]:
        """Return the faults that any broker has logged in any of its runs."""
        return [
            f"{path.parent.name}/{path.name}: {entry}"
            for broker in self.brokers.values()
            for path in sorted(broker.directory.glob("run-*.err"))
            for entry in complaints_in(path.read_text(errors="replace"))
        ]

    def _may_stop(self, number: int) -> bool:
        question = ["migrate", "status", "--json", f"--broker={number}"]
        done = run([programs.zooka(), *question, self.brokers[number].settings_file], check=False)
        for each in json.loads(done.stdout)["brokers"]:
            assert each["runs"] in (None, self.brokers[each["id"]].kind), done.stdout
        return done.returncode == 0

    def _partition_counts(self, topic: str) -> set[int]:
        counts = set()
        for broker in self.brokers.values():
            with broker.connect() as client:
                counts.add(len(client.metadata(topic, version=9).partitions))
        return counts

    def _directories(self, topic: str) -> list[object]:
        brokers = self.brokers.values()
        return [path for each in brokers for path in each.log_dir.glob(f"{topic}-?")]

    def _balanced(self) -> bool:
        states = {
            (topic, partition): state
            for topic in self.children("/brokers/topics")
            for partition, state in enumerate(self.states(topic))
        }
        if any(state.isr != set(state.replicas) for state in states.values()):
            return False
        astray = [
            {"topic": topic, "partition": partition}
            for (topic, partition), state in states.items()
            if state.leader != state.replicas[0]
        ]
        if astray and not self.tree.exists("/admin/preferred_replica_election"):
            wish = json.dumps({"version": 1, "partitions": astray}).encode()
            self.tree.create("/admin/preferred_replica_election", wish)
        return not astray

    def _administer(self, ask: Callable[[AdminClient], Future[Any]]) -> None:
        def done() -> bool:
            admin = self.admin()
            try:
                ask(admin).result(DEADLINE_SECONDS)
            except KafkaException as failure:
                if failure.args[0].code() != KafkaError.NOT_CONTROLLER:
                    raise
                return False
            return True

        until(done, "the controller to answer", pause=0.2)

    @staticmethod
    def _await_start(broker: Broker) -> None:
        broker.await_output("  Kafka  " if broker.kind == "zooka" else "] started (kafka.server.")

    def _tell(self, step: str) -> None:
        print(f"{time.strftime('%T')} ({time.monotonic() - self._began:.0f} s) {step}", flush=True)

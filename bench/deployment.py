"""Servers that are being measured, and the load that all of them get."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from harness import clients, peers
from harness.client import fresh_name
from harness.codes import Code
from harness.lab import Lab
from harness.process import free_port, run
from harness.secured import Security
from harness.servers import LOOPBACK, Broker
from harness.transactions import Producer, fetch_committed
from harness.wait import until

MIB = 1 << 20
GIB = 1 << 30

_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Load:
    """Requests of one batch each, from idempotent producers at acks=all. `batches` is of each."""

    record_bytes: int
    batch_records: int
    batches: int
    in_flight: int = 5
    compression: str = "none"
    producers: int = 1
    partitions: int = 1

    @property
    def value_bytes(self) -> int:
        return self.record_bytes * self.batch_records * self.batches * self.producers


@dataclass(frozen=True)
class Cost:
    cpu_seconds: float
    seconds: float
    median_seconds: float = 0
    p99_seconds: float = 0
    peak_bytes: int = 0


@dataclass
class Servers:
    """The processes of a lab, counted as one: Kafka's ZooKeeper is a part of its cost."""

    lab: Lab
    load_flags: list[str] = field(default_factory=list)

    def cpu_seconds(self) -> float:
        return sum(process.cpu_seconds() for process in self.lab.processes)

    def resident_bytes(self) -> int:
        return sum(psutil.Process(each.pid).memory_info().rss for each in self.lab.processes)

    def peak_bytes(self) -> int:
        statuses = (Path(f"/proc/{each.pid}/status").read_text() for each in self.lab.processes)
        return sum(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses) << 10

    def cost_of(self, work: Callable[[], Mapping[str, float]]) -> Cost:
        """`work` may return timings of its own."""
        for process in self.lab.processes:
            # See proc_pid_clear_refs(5): the peak starts again from the present size.
            Path(f"/proc/{process.pid}/clear_refs").write_text("5")
        before, began = self.cpu_seconds(), time.perf_counter()
        timings = {**work()}
        timings.setdefault("seconds", time.perf_counter() - began)
        return Cost(self.cpu_seconds() - before, **timings, peak_bytes=self.peak_bytes())

    def run_load(self, load: Load, *flags: str) -> Cost:
        program = clients.go_program("bench-load", _HERE / "load", "build")
        shape = (f"-{name.replace('_', '-')}={value}" for name, value in vars(load).items())
        command = [str(program), *self.load_flags, *shape, *flags]
        return self.cost_of(lambda: json.loads(run(command, seconds=600).stdout))


class Floor(Servers):
    """`floor.rs`, which takes the same load and does nothing but move it."""

    def __init__(self, lab: Lab) -> None:
        source = _HERE / "floor.rs"

        def build(folder: Path) -> None:
            peers.install_step("rustc", "-O", "--edition=2024", source, cwd=folder)

        program = peers.prepare("bench-floor", source.read_text(), build) / "floor"
        address = f"{LOOPBACK}:{free_port()}"
        super().__init__(lab, ["-floor", f"-address={address}"])
        self._file = lab.directory / "records"
        lab.spawn("floor", [program, address, self._file]).await_output("ready")

    def write_and_read(self, load: Load) -> tuple[Cost, Cost]:
        costs = self.run_load(load), self.run_load(load, "-read")
        self._file.unlink()
        return costs


class Deployment(Servers):
    """Brokers with their metadata. The first of them leads every stream, and all hold it."""

    def __init__(self, lab: Lab, brokers: list[Broker]) -> None:
        super().__init__(lab)
        self.brokers = brokers
        self.broker = brokers[0]

    def use_tls(self) -> None:
        """Call it before the start."""
        security = Security(self.lab)
        security.secure(self.broker, "SSL").settings["ssl.client.auth"] = "none"
        self.load_flags.append(f"-authority={security.authority.certificate}")

    def start(self) -> None:
        for broker in self.brokers:
            broker.launch()
        for broker in self.brokers:
            broker.await_ready()

    @contextmanager
    def topic(self, partitions: int = 1, configs: Mapping[str, object] = {}) -> Iterator[str]:
        """Create a topic, and delete it afterwards."""
        with self.broker.connect() as client:
            if len(self.brokers) == 1:
                name = client.create_topic(partitions, configs)
            else:
                name = self._replicated_topic()
                client.await_topic(name)
        yield name
        with self._controller().connect() as client:
            client.call("DeleteTopics", 5, topic_names=[name], timeout_ms=60_000)
        pattern = f"*/data/{name}-*"
        until(lambda: not list(self.lab.directory.glob(pattern)), "the deletion")

    @contextmanager
    def stream(self, load: Load, configs: Mapping[str, object] = {}) -> Iterator["Stream"]:
        """Give a load a topic of its own."""
        with self.topic(load.partitions, configs) as topic:
            with self.broker.connect() as client:
                producer_id = client.new_producer_id()
            yield Stream(self, load, topic, producer_id)

    def write_and_read(self, load: Load) -> tuple[Cost, Cost]:
        with self.stream(load) as stream:
            return stream.write(), stream.read()

    def _controller(self) -> Broker:
        with self.broker.connect() as client:

            def named() -> list[Broker]:
                answer = client.call("Metadata", 1, topics=[])
                is_whole = len(answer.brokers) == len(self.brokers) and answer.controller_id > 0
                return [self.brokers[answer.controller_id - 1]] if is_whole else []

            return until(named, "every broker, and a controller")[0]

    def _replicated_topic(self) -> str:
        name = fresh_name("topic")
        placed = [{"broker_ids": [broker.settings["broker.id"] for broker in self.brokers]}]
        topic: dict[str, object] = {"name": name, "num_partitions": -1, "replication_factor": -1}
        # No record is acknowledged that a replica lacks.
        topic["configs"] = [{"name": "min.insync.replicas", "value": str(len(self.brokers))}]
        with self._controller().connect() as client:
            wanted = [{**topic, "assignments": placed}]
            [result] = client.call("CreateTopics", 7, topics=wanted, timeout_ms=60_000).topics
        assert result.error_code == Code.NONE, result
        return name


class Stream:
    def __init__(self, deployment: Deployment, load: Load, topic: str, producer_id: int) -> None:
        self.topic = topic
        self._deployment = deployment
        self._load = load
        self._flags = [
            f"-address={deployment.broker.address}",
            f"-topic={topic}",
            f"-producer-id={producer_id}",
            f"-first-time-ms={time.time_ns() // 1_000_000}",
        ]

    def write(self) -> Cost:
        return self._run()

    def read(self) -> Cost:
        """Read everything back. It fails unless every byte is as it was written."""
        return self._run("-read")

    def transact(self) -> Cost:
        """Commit each batch in a transaction of its own. It fails unless all become readable."""
        with self._deployment.broker.connect() as client:
            producer = Producer(client)
            assert producer.init() == Code.NONE
            cost = self._run(f"-transactional-id={producer.name}", f"-producer-id={producer.id}")
            producer.await_state("CompleteCommit")
            result = fetch_committed(client, self.topic)
            assert result.last_stable_offset == result.high_watermark
        return cost

    def _run(self, *flags: str) -> Cost:
        return self._deployment.run_load(self._load, *self._flags, *flags)

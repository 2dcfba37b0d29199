"""What it costs to write and read records."""

from dataclasses import replace

from contender import GIB, MIB, Contender, Cost, Load
from harness import peers, programs
from harness.client import LATEST
from harness.process import run
from report import Figures, Measure

_NEAR_FLOOR = 1.3


def produce(record_bytes: int, contender: Contender) -> Figures:
    load = contender.bulk(record_bytes)
    written, _ = contender.write_and_read(load)
    return _bulk(f"produced, {record_bytes:,}-byte records", load, written, 0.4, _NEAR_FLOOR)


def fetch(contender: Contender) -> Figures:
    load = contender.bulk(1000)
    _, read = contender.write_and_read(load)
    return _bulk("fetched", load, read, 0.4, _NEAR_FLOOR)


def compressed(codec: str, contender: Contender) -> Figures:
    load = contender.bulk(100, codec)
    # A JVM compiles its paths for the codec.
    contender.write_and_read(replace(load, batches=max(1, load.batches // 4)))
    written, _ = contender.write_and_read(load)
    return _bulk(f"produced in {codec}", load, written, 0.5)


def tls(contender: Contender) -> Figures:
    load = contender.bulk(1000)
    written, read = contender.warm_tls.write_and_read(load)
    return {
        **_bulk("produced under TLS", load, written, 0.5),
        **_bulk("fetched under TLS", load, read, 0.5),
    }


def replicated(contender: Contender) -> Figures:
    load = contender.bulk(1000)
    written, _ = contender.warm_three.write_and_read(load)
    return _bulk("produced to three replicas", load, written, 0.4)


def small_requests(contender: Contender) -> Figures:
    load = contender.single_records(100_000, in_flight=5)
    cost, _ = contender.write_and_read(load)
    cpu_each = cost.cpu_seconds / load.batches
    return {
        Measure("CPU per one-record request, five in flight", "µs", share=0.15): cpu_each * 1e6,
        Measure("One-record requests, five in flight", "/s"): load.batches / cost.seconds,
        **_peak("one-record requests", cost),
    }


def round_trip(contender: Contender) -> Figures:
    cost, _ = contender.write_and_read(contender.single_records(30_000, in_flight=1))
    shares = {"median": cost.median_seconds, "99th percentile": cost.p99_seconds}
    return {
        Measure(f"Round trip of one record, {name}", "µs", share=0.5): seconds * 1e6
        for name, seconds in shares.items()
    }


def synced(contender: Contender) -> Figures:
    load = replace(contender.single_records(300, in_flight=1), producers=100, partitions=10)
    with contender.warm.stream(load, {"flush.messages": 1}) as stream:
        cost = stream.write()
        stream.read()
    rate = load.batches * load.producers / cost.seconds
    return {
        Measure("Records synced before the answer, 100 producers", "/s", share=5): rate,
        **_peak("synced records", cost),
    }


def transactions(contender: Contender) -> Figures:
    load = replace(contender.single_records(2000, in_flight=1), batch_records=100)
    # The first run warms a JVM's paths for transactions.
    for _ in range(2):
        with contender.warm.stream(load) as stream:
            cost = stream.transact()
    cpu_each = cost.cpu_seconds / load.batches
    return {
        Measure("CPU per transaction of 100 records", "µs", share=1): cpu_each * 1e6,
        Measure("Transactions of one producer", "/s"): load.batches / cost.seconds,
    }


def perf_tools(contender: Contender) -> Figures:
    """Kafka's two perf tools, at their defaults: batches of 16 KiB, and a consumer group."""
    deployment, load = contender.warm, Load(1000, 1, contender.scaled(500_000))
    address, printed = deployment.broker.address, []

    def cost_of(tool: str, *arguments: object) -> Cost:
        def work() -> dict[str, float]:
            java = programs.java(peers.KAFKA, f"org.apache.kafka.tools.{tool}", flags=())
            printed.append(run([*java, *map(str, arguments)], seconds=600).stdout)
            return {}

        return deployment.cost_of(work)

    with deployment.topic() as topic:
        shape = ("--num-records", load.batches, "--record-size", load.record_bytes)
        target = ("--throughput", -1, "--producer-props", f"bootstrap.servers={address}")
        written = cost_of("ProducerPerformance", "--topic", topic, *shape, *target)
        wanted = ("--bootstrap-server", address, "--messages", load.batches)
        read = cost_of("ConsumerPerformance", "--topic", topic, *wanted)
        with deployment.broker.connect() as client:
            assert client.list_offset(topic, LATEST).offset == load.batches
    _, _, mebibytes, _, records, *_ = printed[-1].splitlines()[-1].split(", ")
    assert (int(records), round(float(mebibytes))) == (load.batches, round(load.value_bytes / MIB))
    return {
        Measure(f"CPU per GiB, Kafka's {name} perf tool", "s", share=0.4): cost.cpu_seconds
        * (GIB / load.value_bytes)
        for name, cost in (("producer", written), ("consumer", read))
    }


def _bulk(what: str, load: Load, cost: Cost, share: float, floors: float | None = None) -> Figures:
    per_gib = cost.cpu_seconds * GIB / load.value_bytes
    return {
        Measure(f"CPU per GiB {what}", "s", share, floors=floors): per_gib,
        Measure(f"Throughput {what}", "MiB/s"): load.value_bytes / MIB / cost.seconds,
        **_peak(what, cost),
    }


def _peak(what: str, cost: Cost) -> Figures:
    return {Measure(f"Peak memory, {what}", "MiB", share=0.1): cost.peak_bytes / MIB}

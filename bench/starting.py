"""How soon a broker serves, how small it is then, and how soon a tool answers."""

import time
from contextlib import suppress

from contender import MIB, Contender
from harness.batches import batch
from harness.codes import Code
from harness.process import run
from harness.programs import kafka_tool, zooka
from harness.servers import Broker
from harness.wait import until
from report import Figures, Measure

_FIRST_TOPIC = "first"


def start(contender: Contender) -> Figures:
    with contender.unstarted() as deployment:
        began = time.perf_counter()
        launch_and_write(deployment.broker)
        seconds = time.perf_counter() - began
        resident = deployment.resident_bytes()
        with deployment.broker.connect() as client:
            assert client.values(_FIRST_TOPIC) == [b"first"]
    return {
        Measure("Exec to the first acknowledged record", "ms", share=1 / 100): seconds * 1e3,
        Measure("Resident memory after that record", "MiB", share=1 / 30): resident / MIB,
    }


def restart(contender: Contender) -> Figures:
    with contender.unstarted() as deployment:
        deployment.broker.start()
        with deployment.stream(contender.bulk(1000)) as stream:
            stream.write()
            deployment.broker.kill()
            began = time.perf_counter()
            launch_and_write(deployment.broker)
            with deployment.broker.connect() as client:
                client.await_topic(stream.topic)
            seconds = time.perf_counter() - began
            stream.read()
    return {Measure("Serving again after kill -9, 1 GiB unsynced", "ms", limit=2000): seconds * 1e3}


def tool(contender: Contender) -> Figures:
    topics = (
        kafka_tool("topics") if contender.kind == "kafka" else [str(zooka("release")), "topics"]
    )
    broker = contender.warm.broker
    with broker.connect() as client:
        name = client.create_topic()
    began = time.perf_counter()
    done = run([*topics, "--bootstrap-server", broker.address, "--describe", "--topic", name])
    seconds = time.perf_counter() - began
    assert "PartitionCount: 1" in done.stdout
    return {Measure("`topics --describe`, exec to exit", "ms", share=1 / 20): seconds * 1e3}


def launch_and_write(broker: Broker) -> None:
    """Do as an impatient producer does: connect, have the topic created, and write a record."""
    record = batch(b"first")

    def acknowledged() -> bool:
        assert broker.running, broker.tail()
        with suppress(ConnectionError), broker.connect() as client:
            return bool(
                client.metadata(_FIRST_TOPIC, create=True).error_code == Code.NONE
                and client.produce(_FIRST_TOPIC, record).error_code == Code.NONE
            )
        return False

    broker.launch()
    until(acknowledged, "the first record", pause=0.001)

"""Nothing that was acknowledged is lost to `kill -9`, a torn write or a full disk."""

import itertools
import os
import resource
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from kazoo.exceptions import ConnectionLoss
from kazoo.handlers.threading import KazooTimeoutError

from harness.batches import batch
from harness.codes import Code
from harness.process import run
from harness.servers import kazoo
from harness.wait import until

SESSION_SECONDS = {"zooka": 40, "kafka": 4}


def crashable(lab, settings=None):
    session = {"zookeeper.session.timeout.ms": SESSION_SECONDS[lab.server] * 1000}
    return lab.broker({**session, **(settings or {})})


def start_after_kill(broker):
    if broker.kind == "kafka":
        with kazoo(broker.zookeeper) as tree:
            until(lambda: not tree.exists("/brokers/ids/1"), "the dead broker's session to expire")
    began = time.monotonic()
    broker.start()
    if broker.kind == "zooka":
        assert time.monotonic() - began < SESSION_SECONDS["zooka"] / 2, "it waited out its session"


@pytest.mark.parametrize("sync_every", [None, 1], ids=["unsynced", "synced"])
def test_kill_9_under_load_loses_nothing(lab, sync_every):
    settings = {"log.flush.interval.messages": sync_every, "log.segment.bytes": 20_000}
    broker = crashable(lab, settings)
    with broker.connect() as client:
        topic = client.create_topic()
        client.await_coordinator("group")
    records, commits, znodes = {}, [], []

    def produce(name):
        with suppress(ConnectionError), broker.connect() as client:
            for number in itertools.count():
                value = f"{name} {number} ".encode() * 20
                records[client.write(topic, value)] = value

    def commit():
        with suppress(ConnectionError), broker.connect() as client:
            for offset in itertools.count(len(commits)):
                assert client.commit("group", topic, offset) == Code.NONE
                commits.append(offset)

    def create_znodes():
        with suppress(ConnectionLoss, KazooTimeoutError), kazoo(broker.zookeeper) as tree:
            while broker.running:
                znodes.append(tree.create_async("/n-", b"data", sequence=True).get(timeout=5))

    for crash in range(1, 4):
        with ThreadPoolExecutor(4) as pool:
            loads = [pool.submit(produce, f"{name}{crash}") for name in "ab"]
            loads += [pool.submit(commit), pool.submit(create_znodes)]
            goals = [(done, len(done) + 100) for done in (records, commits, znodes)]
            try:
                until(lambda goals=goals: all(len(done) > n for done, n in goals), "some load")
            finally:
                broker.kill()
        for load in loads:
            load.result()
        start_after_kill(broker)
        with broker.connect() as client, kazoo(broker.zookeeper) as tree:
            client.await_topic(topic)
            client.await_coordinator("group")
            stored = client.read(topic)
            assert [record.offset for record in stored] == list(range(len(stored)))
            assert records.items() <= {record.offset: record.value for record in stored}.items()
            assert client.committed("group", topic) in (commits[-1], commits[-1] + 1)
            assert set(znodes) <= {f"/{name}" for name in tree.get_children("/")}


@pytest.mark.parametrize(
    "tail",
    [batch(b"torn")[:-3], batch(b"torn")[:-2] + b"X\0", bytes(4096)],
    ids=["half a batch", "a wrong CRC", "zeros"],
)
def test_recovery_cuts_a_torn_tail_and_remembers_producers(own_lab, tail):
    broker = crashable(own_lab)
    with broker.connect() as client:
        topic = client.create_topic()
        producer = {"producer_id": client.new_producer_id(), "producer_epoch": 0}
        client.write(topic, b"whole", sequence=0, **producer)
    broker.kill()
    [segment] = (broker.log_dir / f"{topic}-0").glob("*.log")
    segment.write_bytes(segment.read_bytes() + tail)
    start_after_kill(broker)
    with broker.connect() as client:
        client.await_topic(topic)
        assert client.write(topic, b"whole", sequence=0, **producer) == 0
        assert client.write(topic, b"next", sequence=1, **producer) == 1
        assert client.values(topic) == [b"whole", b"next"]
        assert client.new_producer_id() > producer["producer_id"]


def test_the_broker_registers_again_after_its_session_expires(lab):
    zookeeper = lab.zookeeper({"tickTime": 200})
    broker = lab.broker({"zookeeper.session.timeout.ms": 4000}, zookeeper=zookeeper.address)
    with broker.connect() as client, kazoo(zookeeper.address) as tree:
        topic = client.create_topic()
        client.write(topic, b"before")
        broker.pause()
        until(lambda: not tree.exists("/brokers/ids/1"), "the session to expire")
        broker.resume()
        until(lambda: tree.exists("/brokers/ids/1") and tree.exists("/controller"), "its return")
        until(lambda: client.produce(topic, batch(b"after")).error_code == Code.NONE, "a write")
        assert client.values(topic)[0] == b"before"
        assert client.write(client.create_topic(), b"new") == 0


@pytest.fixture
def on_small_disk(own_lab):
    """A broker whose log directory is a tmpfs, and the path at which this process sees that.

    The mount is in a namespace of its own, so it ends with the test's processes.
    """
    broker = own_lab.broker(start=False)
    broker.log_dir.mkdir()
    unshare = ["unshare", "--map-root-user", "--mount"]
    mount = [*unshare, "sh", "-c", 'mount -t tmpfs -o size=64m tmpfs "$0" && "$@"', broker.log_dir]
    if (trial := run(["env", *mount, "true"], check=False)).returncode != 0:
        pytest.skip(f"cannot mount a tmpfs: {trial.stderr.strip()}")
    holder = own_lab.spawn("disk", [*mount, "sh", "-c", "echo mounted; exec sleep infinity"])
    holder.await_output("mounted")
    enter = ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]
    broker.command = [*enter, *broker.command]
    return broker.start(), Path(f"/proc/{holder.pid}/root{broker.log_dir}")


def write_until_refused(client, topic):
    acknowledged = []
    for size in (500_000, 3000):
        while (result := client.produce(topic, batch(value := os.urandom(size)))).error_code == 0:
            acknowledged.append(value)
        assert result.error_code == Code.KAFKA_STORAGE_ERROR
    return acknowledged


@pytest.mark.zooka_only
def test_a_full_disk_refuses_writes_and_corrupts_nothing(on_small_disk):
    broker, disk = on_small_disk
    (disk / "ballast").write_bytes(bytes(10_000_000))
    with broker.connect() as client:
        topic = client.create_topic()
        acknowledged = write_until_refused(client, topic)
        assert client.values(topic) == acknowledged != []
        (disk / "ballast").unlink()
        assert client.write(topic, b"room again") == len(acknowledged)
    broker.kill()
    with broker.start().connect() as client:
        client.await_topic(topic)
        assert client.values(topic) == [*acknowledged, b"room again"]


@pytest.mark.zooka_only
def test_a_topic_can_be_deleted_on_a_full_disk(on_small_disk):
    broker, _ = on_small_disk
    with broker.connect() as client:
        doomed, other = (
            client.create_topic(configs={"file.delete.delay.ms": 0}),
            client.create_topic(),
        )
        write_until_refused(client, doomed)
        answer = client.call("DeleteTopics", 5, topic_names=[doomed], timeout_ms=60_000)
        assert answer.responses[0].error_code == Code.NONE
        until(lambda: client.produce(other, batch(bytes(500_000))).error_code == 0, "room again")


@pytest.mark.slow
@pytest.mark.zooka_only
def test_a_topic_that_is_created_without_descriptors_works_once_there_are_some(own_lab):
    broker = own_lab.broker(zookeeper=own_lab.zookeeper().address)
    with broker.connect() as client:
        older = client.create_topic()
        client.write(older, b"a")
        limits = resource.prlimit(broker.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(broker.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        client.metadata("starved", create=True)
        broker.await_output("Too many open files")
        resource.prlimit(broker.pid, resource.RLIMIT_NOFILE, limits)
        client.await_topic("starved")
        assert (client.write("starved", b"b"), client.write(older, b"c")) == (0, 1)

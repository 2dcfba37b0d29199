"""Past a limit the refusal is quick, and others are still served."""

import re
import resource
import socket
import struct
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from harness.batches import batch
from harness.client import Client, fetch_fields, produce_fields
from harness.codes import Code
from harness.connection import framed, request
from harness.process import free_port
from harness.transactions import Producer
from harness.wait import until

MIB = 1 << 20

pytestmark = pytest.mark.zooka_only


def is_served(client):
    client.send("ApiVersions", 0)
    return not client.hangs_up() and client.receive()


def admits(address):
    with Client(address) as client:
        return is_served(client)


def change(client, **settings):
    configs = [{"name": k.replace("_", "."), "value": str(v)} for k, v in settings.items()]
    resources = [{"resource_type": 4, "resource_name": "", "configs": configs}]
    assert client.call("AlterConfigs", 2, resources=resources).responses[0].error_code == Code.NONE


def test_connections_are_limited_in_all_by_address_and_by_listener(own_lab):
    broker = own_lab.broker(start=False)
    public, narrow = (f"{broker.host}:{free_port()}" for _ in range(2))
    broker.settings |= {
        "listeners": f"BROKERS://{broker.address},PUBLIC://{public},NARROW://{narrow}",
        "listener.security.protocol.map": "BROKERS:PLAINTEXT,PUBLIC:PLAINTEXT,NARROW:PLAINTEXT",
        "inter.broker.listener.name": "BROKERS",
        "listener.name.narrow.max.connections": 1,
    }
    with broker.start().connect() as admin:
        with Client(narrow) as first:
            assert is_served(first)
            assert (bool(admits(narrow)), bool(admits(public))) == (False, True)
        until(lambda: admits(narrow), "the seat to be free")
        change(admin, max_connections=1)
        assert (bool(admits(public)), bool(admits(broker.address))) == (False, True)
        change(admin, max_connections_per_ip=1)
        assert not admits(public)
        change(admin, max_connections_per_ip=1, max_connections_per_ip_overrides="localhost:99")
        assert admits(public)
    broker.await_output("refusing a connection from 127.0.0.1")


def test_a_request_that_trickles_does_not_keep_its_connection(own_lab):
    with own_lab.broker({"connections.max.idle.ms": 1000}).connect() as client:
        client.socket.sendall(struct.pack(">i", MIB) + request("Produce", 7))

        def is_closed():
            with suppress(ConnectionError):
                return not client.socket.send(b"x")
            return True

        until(is_closed, "the end of the connection")


def test_groups_and_transactional_ids_are_limited(own_lab):
    settings = {
        "offsets.topic.num.partitions": 1,
        "offsets.partition.max.groups": 2,
        "transaction.state.log.num.partitions": 1,
        "transaction.partition.max.ids": 1,
    }
    with own_lab.broker(settings).connect() as client:
        topic = client.create_topic()
        client.await_coordinator("a")
        topics = [{"name": topic, "partitions": [{}] * 50_000}]
        answer = client.call("OffsetCommit", 8, group_id="g" * 30_000, topics=topics)
        assert answer.topics[0].partitions[0].error_code == Code.INVALID_COMMIT_OFFSET_SIZE
        codes = [client.commit(group, topic, 1) for group in "aba"]
        assert codes == [Code.NONE, Code.POLICY_VIOLATION, Code.NONE]
        codes = [Producer(client, name).init() for name in "aba"]
        assert codes == [Code.NONE, Code.POLICY_VIOLATION, Code.NONE]


def test_the_members_of_a_group_are_limited_in_bytes(own_lab):
    broker = own_lab.broker({"group.initial.rebalance.delay.ms": 60_000})
    protocols = [{"name": "p", "metadata": bytes(15 * MIB)}]
    join = {"group_id": "g", "protocol_type": "t", "protocols": protocols}
    times = {"session_timeout_ms": 60_000, "rebalance_timeout_ms": 600_000}
    with ExitStack() as stack:
        client, *members = (stack.enter_context(broker.connect()) for _ in range(5))
        client.await_coordinator("g")
        for member in members:
            member.send("JoinGroup", 3, **join, **times)

        def have_joined():
            return len(client.call("DescribeGroups", 0, groups=["g"]).groups[0].members) == 4

        until(have_joined, "four members")
        assert client.call("JoinGroup", 3, **join, **times).error_code == 81


def test_groups_stop_growing_before_memory_runs_out(own_lab):
    broker = own_lab.broker({"group.initial.rebalance.delay.ms": 0}, start=False)
    broker.command = ["prlimit", f"--data={256 * MIB}:unlimited", *broker.command]
    protocols = [{"name": "p", "metadata": bytes(4 * MIB)}]
    join = {"protocol_type": "t", "protocols": protocols}
    times = {"session_timeout_ms": 600_000, "rebalance_timeout_ms": 600_000}
    with broker.start().connect() as client:
        resource.prlimit(broker.pid, resource.RLIMIT_DATA, (resource.RLIM_INFINITY,) * 2)
        topic, codes = client.create_topic(), []
        for name in "abc":
            client.await_coordinator(name)
        while len(codes) < 100 and Code.COORDINATOR_NOT_AVAILABLE not in codes:
            group = f"g{len(codes)}"
            codes.append(client.call("JoinGroup", 3, group_id=group, **join, **times).error_code)
        assert codes[:10] == [Code.NONE] * 10
        assert codes[-1] == Code.COORDINATOR_NOT_AVAILABLE
        assert len(codes) * 4 * MIB < 256 * MIB
        assert client.write(topic, b"still served") == 0
    broker.await_output("give it more memory")


@pytest.mark.parametrize("codec", ["gzip", "xerial", "lz4", "zstd"])
def test_batches_that_inflate_far_are_stored_in_order(client, codec):
    topic = client.create_topic(configs={"max.message.bytes": 4 * MIB})
    for size in (40 * MIB, 9 * MIB, 1):
        client.send("Produce", 11, **produce_fields(topic, batch(bytes(size), codec=codec)))
    results = [client.receive().responses[0].partition_responses[0] for _ in range(3)]
    assert [each.base_offset for each in results] == [0, 1, 2]


def test_running_out_of_descriptors_loses_nothing(own_lab):
    """The keeper is in another process, so that the test is about the logs."""
    settings = {
        "log.retention.check.interval.ms": 50,
        "replica.high.watermark.checkpoint.interval.ms": 50,
    }
    broker = own_lab.broker(settings, zookeeper=own_lab.zookeeper().address)
    limits = resource.prlimit(broker.pid, resource.RLIMIT_NOFILE)
    stored, codes = [], set()
    with broker.connect() as client:
        topic = client.create_topic(configs={"segment.bytes": 1000, "flush.messages": 2})
        for number in range(300):
            most = 3 if number // 10 % 2 else limits[0]
            resource.prlimit(broker.pid, resource.RLIMIT_NOFILE, (most, limits[1]))
            value = b"%0200d" % number
            fields = {**produce_fields(topic, batch(value)), "timeout_ms": 200}
            [result] = client.call("Produce", 11, **fields).responses[0].partition_responses
            codes.add(result.error_code)
            stored += [value] * (result.error_code == Code.NONE)
        most = psutil.Process(broker.pid).num_fds() + 150
        resource.prlimit(broker.pid, resource.RLIMIT_NOFILE, (most, limits[1]))
        with ExitStack() as stack:
            crowd = [stack.enter_context(broker.connect()) for _ in range(200)]
            assert not is_served(crowd[-1])
            client.write(topic, bytes(900))
            assert not client.call("DescribeLogDirs", 4, topics=None).results[0].error_code
    assert {Code.NONE, Code.KAFKA_STORAGE_ERROR} <= codes
    broker.kill()
    with broker.start().connect() as client:
        client.await_topic(topic)
        assert [value for value in client.values(topic) if value in stored] == stored


@pytest.mark.slow
def test_a_client_is_served_in_a_crowd_under_512_mib(own_lab):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    broker = own_lab.broker(start=False)
    # The broker sizes its limits by this. It is then lifted, since it counts address space that
    # the allocator only reserves. The peak below is what a container's cap would count.
    broker.command = ["prlimit", f"--data={512 * MIB}:unlimited", *broker.command]
    with ExitStack() as stack:
        client = stack.enter_context(broker.start().connect())
        resource.prlimit(broker.pid, resource.RLIMIT_DATA, (resource.RLIM_INFINITY,) * 2)
        topic, wide = client.create_topic(), client.create_topic(100)
        for partition in range(100):
            client.write(wide, bytes(15_000), partition=partition)

        def crowd(count, data):
            for _ in range(count):
                member = stack.enter_context(socket.socket())
                member.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
                member.connect((broker.host, broker.port))
                member.setblocking(False)
                with suppress(BlockingIOError, ConnectionError):
                    member.sendall(data)

        def write_and_read(value, **options):
            """On a busy machine even a prompt client may be closed. Like any, it tries again."""

            def served():
                with suppress(ConnectionError), broker.connect() as good:
                    offset = good.write(topic, value, **options)
                    return good.fetch(topic, offset).high_watermark > offset
                return False

            until(served, "a well-behaved client to be served")

        def inflating(size):
            fields = produce_fields(wide, batch(bytes(size), codec="zstd"))
            return framed(request("Produce", 11, **fields))

        # Records this small are copied into the answer, which nobody reads.
        wanted = fetch_fields(wide)
        [first] = wanted["topics"][0]["partitions"]
        wanted["topics"][0]["partitions"] = [{**first, "partition": n} for n in range(100)]
        stalled = framed(request("Fetch", 12, **wanted)) * 4
        half_sent = struct.pack(">i", 90 * MIB) + request("Produce", 7) + bytes(2 * MIB)
        bombs = [inflating(size * MIB) for size in (7, 30, 120, 300)]

        crowd(5000, framed(request("ApiVersions", 0)))
        for _ in range(5):
            for count, data in [(100, stalled), (200, half_sent), *((2, bomb) for bomb in bombs)]:
                crowd(count, data)
                write_and_read(bytes(900_000))
        # The last lane takes its batches in turn.
        write_and_read(bytes(120 * MIB), codec="zstd")
        status = Path(f"/proc/{broker.pid}/status").read_text()
        peak = int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) << 10
        print(f"peak: {peak // MIB} MiB")
        assert peak < 512 * MIB
    broker.await_output("while memory ran short")

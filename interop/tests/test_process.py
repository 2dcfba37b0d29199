"""Signals, unread output, and a local cluster whose directory is copied or moved."""

import os
import re
import shlex
import shutil
import signal
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from harness.client import Client
from harness.codes import Code
from harness.process import free_port, run
from harness.programs import zooka
from harness.wait import until

pytestmark = pytest.mark.zooka_only

# More than a pipe and the queue of log lines hold together.
LONG_GROUP_ID, LONG_GROUP_COUNT = "g" * 30_000, 60
BYTES_PER_SECOND = 150_000


@contextmanager
def open_fifo(path, *, is_full=False):
    """Yield the non-blocking descriptor of a new named pipe, open for reading and writing."""
    os.mkfifo(path)
    descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    with suppress(BlockingIOError):
        while is_full:
            os.write(descriptor, b"\n" * 4096)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def read_available(descriptor, max_bytes=1 << 20):
    with suppress(BlockingIOError):
        return os.read(descriptor, max_bytes)
    return b""


def redirect(command, redirections):
    return ["sh", "-c", f"exec {shlex.join(map(str, command))} {redirections}"]


def wait_for_client(address):
    def connect():
        with suppress(ConnectionError):
            return Client(address)

    return until(connect, f"{address} to accept connections")


def test_dropped_log_lines_are_counted_and_reported(own_lab, tmp_path):
    broker = own_lab.broker(start=False)
    broker.command = redirect(broker.command, f"2>{tmp_path}/pipe")
    with open_fifo(tmp_path / "pipe") as pipe, broker.start().connect() as client:
        topic = client.create_topic()
        for index in range(LONG_GROUP_COUNT):
            group = f"{LONG_GROUP_ID}{index}"
            client.await_coordinator(group)
            assert client.commit(group, topic, 1) == Code.NONE
            [result] = client.call("DeleteGroups", 2, groups_names=[group]).results
            assert result.error_code == Code.NONE
        output = bytearray()

        def find_report():
            output.extend(read_available(pipe))
            return re.search(rb"dropped (\d+) lines because standard error", output)

        dropped_count = int(until(find_report, "the report")[1])
        assert output.count(b"is deleted") + dropped_count == LONG_GROUP_COUNT


@pytest.mark.parametrize("kind", ["broker", "keeper"])
def test_a_server_with_full_pipes_serves_and_stops(own_lab, tmp_path, kind):
    is_broker = kind == "broker"
    server = own_lab.broker(start=False) if is_broker else own_lab.zookeeper(kind=kind, start=False)
    server.command = redirect(server.command, f">{tmp_path}/pipe 2>&1")
    with open_fifo(tmp_path / "pipe", is_full=True):
        server.launch()
        if is_broker:
            with wait_for_client(server.address) as client:
                assert client.write(client.create_topic(), b"value") == 0
        else:
            server.await_ready()
        assert server.stop() == 0


@pytest.mark.parametrize("subcommand", ["start", "cluster"])
def test_a_server_with_closed_pipes_serves_and_stops(own_lab, tmp_path, subcommand):
    if subcommand == "start":
        server = own_lab.broker(start=False)
        command, address = server.command, server.address
    else:
        port = free_port()
        options = ["--brokers=1", f"--port={port}", "--keeper-port=0", "--console-port=0"]
        command, address = [zooka(), "cluster", *options], f"127.0.0.1:{port}"
    os.mkfifo(tmp_path / "pipe")
    # Descriptor 3 is the only reader, and closes before the program starts.
    command = redirect(command, f"3<>{tmp_path}/pipe >{tmp_path}/pipe 2>&1 3<&-")
    if subcommand == "start":
        server.command = command
        server.launch()
    else:
        server = own_lab.spawn("cluster", command)
    try:
        with wait_for_client(address) as client:
            assert client.write(client.create_topic(), b"value") == 0
    finally:
        exit_code = server.stop()
    assert exit_code == 0


def test_a_fatal_error_reaches_a_pipe_before_the_exit(own_lab):
    script = f"{zooka()} start --override num.partitions=x 2>&1 | cat"
    assert re.search(r"(?m)^error: .*num.partitions", run(["sh", "-c", script]).stdout)


def test_sighup_is_a_clean_shutdown(own_lab):
    broker = own_lab.broker(start=False)
    keeper = own_lab.zookeeper(kind="keeper", start=False)
    for server in (broker, keeper):
        server.command = ["env", "--default-signal=HUP", *server.command]
        server.start().await_output("is ready")
        assert server.stop(signal.SIGHUP) == 0
    assert (broker.log_dir / ".kafka_cleanshutdown").exists()


@contextmanager
def run_local_cluster(lab, directory, broker_count=1, prefix=()):
    """Yield the process and a client of its first broker."""
    ports = ["--port=0", "--keeper-port=0", "--console-port=0"]
    command = [*prefix, zooka(), "cluster", f"--brokers={broker_count}", "--dir", directory, *ports]
    process = lab.spawn("cluster", command)
    try:
        process.await_output("Ctrl-C")
        with Client(re.search(r"broker-1 +(\S+)", process.stdout())[1]) as client:
            yield process, client
    finally:
        # Its brokers are in process groups of their own, so a kill would leave them running.
        if process.running:
            process.stop()


def test_sighup_to_a_cluster_under_nohup_is_ignored(own_lab, tmp_path):
    with run_local_cluster(own_lab, tmp_path / "local", prefix=["nohup"]) as (process, client):
        os.kill(process.pid, signal.SIGHUP)
        assert client.write(client.create_topic(), b"value") == 0
        assert process.running
        ignored_mask = re.search(
            r"SigIgn:\s+(\w+)", Path(f"/proc/{process.pid}/status").read_text()
        )
        assert int(ignored_mask[1], 16) & 1 << signal.SIGHUP - 1


@pytest.mark.parametrize("broker_count", [1, 3])
@pytest.mark.parametrize("operation", [shutil.copytree, shutil.move])
def test_a_copied_or_moved_cluster_uses_its_own_directory(
    own_lab, tmp_path, operation, broker_count
):
    old_directory, new_directory = tmp_path / "old", tmp_path / "new"

    def read_old_files():
        return {path: path.is_file() and path.read_bytes() for path in old_directory.rglob("*")}

    with run_local_cluster(own_lab, old_directory, broker_count) as (_, client):
        client.metadata("topic", create=True)
        until(lambda: client.metadata("topic").partitions, "the topic")
    operation(old_directory, new_directory)
    old_files = read_old_files()
    with run_local_cluster(own_lab, new_directory, broker_count) as (_, client):
        until(lambda: "topic" in client.topic_names(), "the topic")
    assert read_old_files() == old_files


def start_consumer(lab, broker, topic, pipe_path):
    command = [zooka(), "consume", "--bootstrap-server", broker.address, "--topic", topic]
    command += ["--group=group", "--from-beginning", "--consumer-property=session.timeout.ms=6000"]
    return lab.spawn("consumer", redirect(command, f">{pipe_path}"))


def write_numbered_records(client, partition_count, records_per_partition):
    topic = client.create_topic(partition_count)
    values = [b"%099d" % number for number in range(partition_count * records_per_partition)]
    for index, start in enumerate(range(0, len(values), 500)):
        client.write(topic, *values[start : start + 500], partition=index % partition_count)
    return topic, values


@pytest.mark.slow
def test_slowly_read_consumers_print_each_record_once(own_lab, tmp_path):
    broker = own_lab.broker()
    with broker.connect() as client:
        topic, values = write_numbered_records(client, 4, 12_000)
    outputs = [bytearray(), bytearray()]
    with open_fifo(tmp_path / "0") as first, open_fifo(tmp_path / "1") as second:

        def read_slowly():
            for pipe, output in zip((first, second), outputs, strict=True):
                output.extend(read_available(pipe, BYTES_PER_SECOND // 10))
            return sum(output.count(b"\n") for output in outputs)

        consumers = [start_consumer(own_lab, broker, topic, tmp_path / "0")]
        until(read_slowly, "the first consumer's output")
        consumers.append(start_consumer(own_lab, broker, topic, tmp_path / "1"))
        until(lambda: read_slowly() >= len(values), "every record", pause=0.1)
        assert [consumer.stop() for consumer in consumers] == [0, 0]
        read_slowly()
    assert all(outputs)
    assert sorted(b"".join(outputs).splitlines()) == values


def test_a_consumer_commits_exactly_what_it_printed_before_a_signal(own_lab, tmp_path):
    broker = own_lab.broker()
    with broker.connect() as client, open_fifo(tmp_path / "pipe") as pipe:
        topic, values = write_numbered_records(client, 1, 10_000)
        consumer = start_consumer(own_lab, broker, topic, tmp_path / "pipe")
        output = bytearray(until(lambda: read_available(pipe, 100), "the first record"))
        os.kill(consumer.pid, signal.SIGTERM)
        until(lambda: output.extend(read_available(pipe)) or not consumer.running, "the exit")
        lines = (output + read_available(pipe)).splitlines()
        assert lines == values[: client.committed("group", topic)]

"""Kafka Connect in distributed mode, and MirrorMaker 2, with the connectors that Kafka ships."""

import json
from contextlib import suppress
from urllib.error import URLError
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from harness import peers, programs
from harness.codes import Code
from harness.process import free_port
from harness.servers import LOOPBACK
from harness.transactions import committed_values
from harness.wait import DEADLINE_SECONDS, until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

PATIENCE = {"seconds": 3 * DEADLINE_SECONDS, "pause": 0.25}
WORKER = {
    "config.storage.replication.factor": 1,
    "offset.storage.replication.factor": 1,
    "status.storage.replication.factor": 1,
    "offset.storage.partitions": 2,
    "status.storage.partitions": 2,
    "offset.flush.interval.ms": 500,
    "scheduled.rebalance.max.delay.ms": 0,
    "plugin.discovery": "service_load",
}


def spawn(lab, name, main_class, settings):
    file = lab.directory / f"{name}.properties"
    file.write_text("".join(f"{key}={value}\n" for key, value in {**WORKER, **settings}.items()))
    return lab.spawn(name, [*programs.java(peers.CONNECT, main_class), file])


class Worker:
    def __init__(self, lab, broker):
        port = free_port()
        self.url = f"http://{LOOPBACK}:{port}"
        strings = "org.apache.kafka.connect.storage.StringConverter"
        settings = {
            "bootstrap.servers": broker.address,
            "listeners": self.url,
            "group.id": "workers",
            "key.converter": strings,
            "value.converter": strings,
            "exactly.once.source.support": "enabled",
            "consumer.isolation.level": "read_committed",
            "consumer.session.timeout.ms": 10_000,
            **{f"{kind}.storage.topic": kind for kind in ("config", "offset", "status")},
        }
        main_class = "org.apache.kafka.connect.cli.ConnectDistributed"
        self.process = spawn(lab, f"worker-{port}", main_class, settings)

    def call(self, method, path, body=None):
        """Repeat a request until it succeeds: a worker refuses while it starts or rebalances."""
        data = body and json.dumps(body).encode()
        request = Request(
            self.url + path, data, {"Content-Type": "application/json"}, method=method
        )

        def answered():
            assert self.process.running, self.process.tail()
            with suppress(URLError), build_opener(ProxyHandler({})).open(request) as answer:
                return [json.loads(answer.read() or "null")]

        return until(answered, f"{method} {path}", **PATIENCE)[0]


def test_connect_copies_a_file_through_a_topic_while_workers_come_and_go(own_lab):
    broker = own_lab.broker()
    source, sink = own_lab.directory / "source.txt", own_lab.directory / "sink.txt"
    source.touch()
    sink.touch()
    lines = []

    def copy_more():
        more = [f"line {len(lines) + number}" for number in range(200)]
        lines.extend(more)
        with source.open("a") as file:
            file.write("".join(f"{line}\n" for line in more))
        with broker.connect() as client:
            until(lambda: lines[-1] in sink.read_text(), "the sink's file", **PATIENCE)
            # What a sink has committed it does not write again, whichever worker runs it next.
            last = next(r.offset for r in client.read("lines") if r.value == lines[-1].encode())
            until(lambda: client.committed("connect-out", "lines") > last, "a commit", **PATIENCE)
            assert committed_values(client, "lines") == [line.encode() for line in lines]
        assert sink.read_text().splitlines() == lines

    first = Worker(own_lab, broker)
    reading = {"connector.class": "FileStreamSource", "file": str(source), "topic": "lines"}
    writing = {"connector.class": "FileStreamSink", "file": str(sink), "topics": "lines"}
    first.call("PUT", "/connectors/in/config", reading)
    first.call("PUT", "/connectors/out/config", writing)
    copy_more()

    second = Worker(own_lab, broker)
    until(lambda: len(second.call("GET", "/connectors")) == 2, "the connectors", **PATIENCE)
    first.process.kill()
    copy_more()

    # All that the new process knows, it reads from the three topics.
    second.process.stop()
    broker.restart()
    second.process.launch()
    copy_more()
    [stored] = second.call("GET", "/connectors/in/offsets")["offsets"]
    assert stored["offset"] == {"position": source.stat().st_size}


def test_mirror_maker_copies_records_settings_and_offsets(own_lab):
    east, west = own_lab.broker(), own_lab.broker()
    settings = {
        "clusters": "east, west",
        "east.bootstrap.servers": east.address,
        "west.bootstrap.servers": west.address,
        "east->west.enabled": "true",
        "west->east.emit.heartbeats.enabled": "false",
        "replication.factor": 1,
        "sync.group.offsets.enabled": "true",
        "offset.lag.max": 0,
        **{f"{kind}.topic.replication.factor": 1 for kind in ("checkpoints", "heartbeats")},
        "offset-syncs.topic.replication.factor": 1,
        **{
            f"{task}.interval.seconds": 1
            for task in ("refresh.topics", "refresh.groups", "emit.checkpoints")
        },
        "sync.group.offsets.interval.seconds": 1,
    }
    with east.connect() as origin, west.connect() as mirror:
        topic = origin.create_topic(2, {"retention.ms": 123_456_789})
        copy = f"east.{topic}"
        for partition in (0, 1):
            for codec in ("none", "gzip", "zstd"):
                values = [f"{partition} {codec} {number}".encode() for number in range(20)]
                origin.write(topic, *values, keys=values, partition=partition, codec=codec)
        # The copy starts at 0, so offsets must be translated.
        trimmed = [{"name": topic, "partitions": [{"offset": 10}]}]
        origin.call("DeleteRecords", 2, topics=trimmed, timeout_ms=60_000)
        origin.await_coordinator("readers")
        mirror.await_coordinator("readers")
        assert origin.commit("readers", topic, 60) == Code.NONE

        main_class = "org.apache.kafka.connect.mirror.MirrorMaker"
        process = spawn(own_lab, "mirror-maker", main_class, settings)

        def mirrored(probe, what):
            until(lambda: not process.running or probe(), what, **PATIENCE)
            assert process.running, process.tail()

        def held(client, name, partition, first=0):
            records = client.read(name, partition)
            return [(r.timestamp, r.key, r.value) for r in records if r.offset >= first]

        mirrored(lambda: copy in mirror.topic_names(), "the copy")
        mirror.await_topic(copy, 2)
        mirrored(lambda: [len(mirror.read(copy, p)) for p in (0, 1)] == [50, 60], "the records")
        assert held(mirror, copy, 0) == held(origin, topic, 0, first=10)
        assert held(mirror, copy, 1) == held(origin, topic, 1)
        mirrored(lambda: mirror.committed("readers", copy) == 50, "the group's offset")

        wanted = {"resource_type": 2, "resource_name": copy, "configuration_keys": ["retention.ms"]}
        [described] = mirror.call("DescribeConfigs", 4, resources=[wanted]).results
        assert described.configs[0].value == "123456789"

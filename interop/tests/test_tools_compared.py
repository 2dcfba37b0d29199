"""The same command lines give the same exit codes and words from Kafka's tools and from ours."""

import json
import re

import pytest

from harness import peers
from harness.batches import CODECS
from harness.client import fresh_name
from harness.programs import zooka
from harness.scripts import Result, kafkas, ours
from harness.transactions import Producer
from harness.wait import until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def java():
    with kafkas() as tools:
        yield tools


@pytest.fixture(scope="module")
def old_java():
    with kafkas(peers.OLD_KAFKA) as tools:
        yield tools


def shown(line, result):
    """Kafka 3.9's tables of groups lack the line break after each row."""
    if line.startswith("consumer-groups --group"):
        return "".join(result.output.split())
    return result.words()


def agree(java, route, *lines):
    """For command lines that give the same when they are repeated."""
    for line in lines:
        mine, theirs = (tools(f"{line} {route}") for tools in (ours, java))
        assert mine.code == theirs.code, (line, mine, theirs)
        assert mine.code or shown(line, mine) == shown(line, theirs), (line, mine, theirs)


def agree_in_turn(java, route, *lines):
    """For command lines that together leave things as they found them."""
    mine, theirs = ([tools(f"{line} {route}") for line in lines] for tools in (ours, java))
    for line, one, other in zip(lines, mine, theirs, strict=True):
        assert (one.code, shown(line, one)) == (0, shown(line, other)), (line, one, other)


def plan(folder, topic, **fields):
    path = folder / f"{fresh_name('plan')}.json"
    entries = [{"topic": topic, "partition": 0, **fields}]
    path.write_text(json.dumps({"version": 1, "partitions": entries, "topics": [{"topic": topic}]}))
    return path


def test_configs(java, broker, client, topic):
    route, name = f"--bootstrap-server {broker.address}", fresh_name("c")
    agree(
        java,
        route,
        f"configs --alter --topic {topic} --add-config flush.ms=7,cleanup.policy=[compact,delete]",
        f"configs --describe --entity-type topics --entity-name {topic}",
        f"configs --alter --topic {topic} --add-config retention.ms=soon",
        f"configs --alter --topic {topic} --delete-config segment.ms",
        "configs --describe --topic absent",
    )
    entities = [
        f"--client {name}",
        f"--entity-type users --entity-default --entity-type clients --entity-name {name}",
        f"--user {name}",
    ]
    changes = [(entity, "producer_byte_rate", 20_000_000) for entity in entities]
    for entity, key, value in [*changes, ("--ip 192.0.2.1", "connection_creation_rate", 9)]:
        agree(java, route, f"configs --alter {entity} --add-config {key}={value}")
        # Kafka's tool goes on to ask for a user's credentials.
        if not entity.startswith("--user"):
            agree(java, route, f"configs --describe {entity}")
        alter = f"configs --alter {entity}"
        agree_in_turn(
            java, route, f"{alter} --add-config {key}=5", f"{alter} --delete-config {key}"
        )
    own = client.call("Metadata", 12, topics=[]).brokers[0].node_id
    for entity in ("--broker-defaults", f"--broker {own}"):
        agree(java, route, f"configs --alter {entity} --add-config log.segment.bytes=99999999")
        describe = f"configs --describe {entity}"
        until(lambda d=describe: "99999999" in ours(f"{d} {route}").output, "the change")
        agree(java, route, describe)
        assert ours(f"configs --alter {entity} --delete-config log.segment.bytes {route}").code == 0


def test_consumer_groups(java, own_lab, broker, client, topic, group, tmp_path):
    route, tool = f"--bootstrap-server {broker.address}", f"consumer-groups --group {group}"
    client.write(topic, b"a", b"b", b"c", b"d")
    client.commit(group, topic, 1)
    (tmp_path / "offsets.csv").write_text(f"{topic},0,3\n")
    reset = f"{tool} --reset-offsets --topic {topic}"
    scenarios = ["--to-earliest", "--to-latest", "--to-current", "--to-offset 99", "--shift-by -1"]
    scenarios += ["--to-datetime 1999-01-01T00:00:00.000", "--by-duration P18000D"]
    agree(
        java,
        route,
        *(f"{reset} {scenario} --dry-run" for scenario in scenarios),
        f"{tool} --reset-offsets --from-file {tmp_path}/offsets.csv --execute",
        f"{tool} --reset-offsets --all-topics --shift-by -2 --export",
        f"{tool} --describe",
        f"{tool} --describe --state",
        "consumer-groups --describe --group absent",
    )
    assert client.committed(group, topic) == 3
    consume = [zooka(), "consume", *route.split(), "--topic", topic, "--group", group]
    member = own_lab.spawn("member", consume)
    until(lambda: re.search(r" 4 +4 +0 ", ours(f"{tool} --describe {route}").output), "a commit")
    views = ("", "--members", "--members --verbose", "--state")
    agree(java, route, *(f"{tool} --describe {view}" for view in views))
    member.stop()
    agree(java, route, "consumer-groups --list", "consumer-groups --list --state empty --type")
    agree_in_turn(
        java,
        route,
        f"{reset} --to-earliest --execute",
        f"{tool} --delete-offsets --topic {topic}:0",
        f"{reset} --to-latest --execute",
        f"{tool} --delete",
    )


def test_offsets_logs_and_leaders(java, broker, client, topic, tmp_path):
    client.write(topic, b"a", b"b", b"c")
    own = client.metadata(topic).partitions[0].leader_id
    moves = f"--reassignment-json-file {plan(tmp_path, topic, replicas=[own])}"
    topics = f"--topics-to-move-json-file {plan(tmp_path, topic)}"
    agree(
        java,
        f"--bootstrap-server {broker.address}",
        f"delete-records --offset-json-file {plan(tmp_path, topic, offset=2)}",
        *(f"get-offsets --topic {topic} --time {time}" for time in (-1, "earliest", -3, 1, 2**60)),
        f"get-offsets --topic-partitions {topic}:0-1",
        "get-offsets --topic absent",
        f"log-dirs --describe --topic-list {topic} --broker-list {own}",
        f"leader-election --election-type preferred --topic {topic} --partition 0",
        f"leader-election --election-type UNCLEAN --topic {topic} --partition 7",
        f"reassign-partitions --generate {topics} --broker-list {own}",
        f"reassign-partitions --execute {moves} --throttle 100000",
        "reassign-partitions --list",
        f"reassign-partitions --verify {moves}",
        f"reassign-partitions --cancel {moves} --preserve-throttles",
    )


def test_dump_log(java, own_lab):
    broker = own_lab.broker({"offsets.topic.num.partitions": 1})
    with broker.connect() as client:
        topic = client.create_topic(configs={"index.interval.bytes": 100})
        for number in range(9):
            client.write(topic, b"value %d" % number, b"more")
    produce = f"produce --bootstrap-server {broker.address} --topic {topic} --compression-codec lz4"
    own_lab.spawn("producer", ["sh", "-c", f"echo last | {zooka()} {produce}"]).wait()
    consume = f"consume --bootstrap-server {broker.address} --topic {topic} --from-beginning"
    assert ours(f"{consume} --group g --max-messages 19").code == 0
    broker.stop()
    files = sorted((broker.log_dir / f"{topic}-0").glob("0*"))
    assert {path.suffix for path in files} >= {".log", ".index", ".timeindex", ".snapshot"}
    [offsets] = broker.log_dir.glob("__consumer_offsets-0/*.log")
    flags = ("", "--deep-iteration", "--print-data-log", "--index-sanity-check", "--max-bytes 200")
    lines = [f"dump-log --files {','.join(map(str, files))} {flag}" for flag in flags]
    for line in [*lines, f"dump-log --files {offsets} --offsets-decoder"]:
        assert ours(line).output.splitlines() == java(line).output.splitlines()


def test_dump_log_reads_transactions_and_old_messages(java, own_lab, tmp_path):
    broker = own_lab.broker({"transaction.state.log.num.partitions": 1})
    files = []
    with broker.connect() as client:
        topic, producer = client.create_topic(), Producer(client)
        assert producer.init() == 0
        for commit in (True, False):
            producer.write(topic, b"value")
            producer.finish(commit=commit)
        for kind in ("CreateTime", "LogAppendTime"):
            topic = client.create_topic(configs={"message.timestamp.type": kind})
            for codec in CODECS[:4]:
                client.write(topic, b"a", None, keys=[None, b"k"], codec=codec)
            for version in (1, 3):
                files.append(tmp_path / f"{len(files):020}.log")
                files[-1].write_bytes(client.fetch(topic, version=version).records)
    [states] = broker.log_dir.glob("__transaction_state-0/*.log")
    for line, count in (
        (f"dump-log --files {states} --transaction-log-decoder", 7),
        (f"dump-log --files {','.join(map(str, files))} --print-data-log", 32),
    ):
        # We give the checksum of an old message once, and none for those inside a wrapper.
        theirs = re.sub(r" isValid: true crc: \d+}", "", java(line).output)
        assert ours(line).output.splitlines() == theirs.splitlines()
        assert theirs.count("| offset") == count


def test_kafka_2_2_and_we_do_the_same_by_znodes(old_java, own_lab, tmp_path):
    connect = f"{own_lab.zookeeper().address}/kafka"
    brokers = [own_lab.broker({"broker.id": number}, zookeeper=connect) for number in (1, 2)]
    results = {}
    for topic, tools in (("TEST_OURS", ours), ("TEST_JAVA", old_java)):
        lines = results[topic] = []

        def say(line, tools=tools, topic=topic, lines=lines):
            result = tools(f"{line} --zookeeper {connect}")
            assert result.code == 0, (line, result)
            # Kafka's warnings go to its standard output.
            kept = re.sub(r"(?m)^(WARNING|Warning|Use --bootstrap).*$", "", result.output)
            lines.append((line.split()[:2], Result(0, kept.replace(topic, "T")).words()))

        def described(text, topic=topic):
            line = f"topics --describe --topic {topic} --zookeeper {connect}"
            until(lambda: re.search(text, ours(line).output), f"{topic} to show {text}")

        moves = f"--reassignment-json-file {plan(tmp_path, topic, replicas=[2, 1])}"
        say(f"topics --create --topic {topic} --replica-assignment 1:2 --config flush.ms=9")
        say(f"topics --alter --topic {topic} --partitions 4")
        described(r"(?s)(Leader: \d.*){4}")
        say(f"topics --describe --topic {topic}")
        say(f"topics --list --topic {topic}")
        for entity, key in (
            (f"topics --entity-name {topic}", "flush.ms"),
            ("clients --entity-default", "consumer_byte_rate"),
        ):
            say(f"configs --alter --entity-type {entity} --add-config {key}=700000")
            say(f"configs --describe --entity-type {entity}")
            say(f"configs --alter --entity-type {entity} --delete-config {key}")
        say(f"reassign-partitions --execute {moves} --throttle 900000")
        listed = f"reassign-partitions --list --json --zookeeper {connect}"
        until(lambda listed=listed: ours(listed).output == "[]\n", "the reassignment")
        say(f"reassign-partitions --verify {moves}")
        say(f"preferred-replica-election --path-to-json-file {plan(tmp_path, topic)}")
        described(r"Partition: 0\tLeader: 2")
        say(f"topics --delete --topic {topic}")
        with brokers[0].connect() as client:
            until(lambda topic=topic, client=client: topic not in client.topic_names(), "deletion")
    assert results["TEST_OURS"] == results["TEST_JAVA"]

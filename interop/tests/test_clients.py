"""Real client libraries, each behind a small program in clients/ with the same command line.

produce ADDRESS TOPIC COUNT CODEC/ACKS...
    For each mode, a new producer writes COUNT records: key `N`, value `CODEC/ACKS N xxx...`.
consume ADDRESS TOPIC COUNT GROUP [INSTANCE]
    A cooperative member prints `assigned P`, `revoked P` and `record P OFFSET VALUE`. After
    COUNT records it commits and leaves. Its session outlasts every deadline of the tests.
    With CONSUMER_PROTOCOL in its environment, it uses Kafka 4's consumer protocol.
"""

import json
import re
from collections import Counter

import pytest

from harness import clients, peers, programs
from harness.batches import CODECS, batches_in
from harness.client import LATEST
from harness.process import run
from harness.servers import addresses
from harness.wait import until

MODES = [f"{codec}/{acks}" for codec in CODECS for acks in ("0", "1", "all", "idempotent")]
PARTITIONS = range(4)


@pytest.fixture(params=clients.LIBRARIES)
def program(request):
    return clients.command(request.param)


@pytest.fixture
def topic(client):
    return client.create_topic(len(PARTITIONS))


@pytest.fixture
def member(own_lab, program, broker, topic, group):
    """Start a member that leaves after its first record."""
    command = [*program, "consume", broker.address, topic, "1", group]
    return lambda *instance: own_lab.spawn("consumer", [*command, *instance])


def events(member, kind):
    return Counter(map(int, re.findall(rf"(?m)^{kind} (\d+)$", member.stdout())))


def await_share(member, count):
    def share():
        assert member.running, member.tail()
        held = events(member, "assigned") - events(member, "revoked")
        return len(held) == count and set(held)

    return until(share, f"a member to hold {count} partitions")


def await_stored(client, topic, count):
    """With acks=0, a producer may end before the broker has read its requests."""

    def stored():
        return sum(client.list_offset(topic, LATEST, p).offset for p in PARTITIONS)

    until(lambda: stored() >= count, f"{count} records")


def test_every_codec_and_acks_mode_goes_there_and_back(program, broker, client, topic, group):
    def consume(count):
        lines = run([*program, "consume", broker.address, topic, str(count), group]).stdout
        return re.findall(r"(?m)^record (\d+) (\d+) (.*)$", lines)

    run([*program, "produce", broker.address, topic, "50", *MODES])
    await_stored(client, topic, 50 * len(MODES))
    stored = []
    for partition in PARTITIONS:
        for batch in batches_in(client.fetch(topic, 0, partition).records):
            records = list(batch)
            codec, acks = records[0].value.decode().split()[0].split("/")
            assert CODECS[batch.compression_type] == codec
            assert (batch.producer_id >= 0) == (acks == "idempotent")
            stored += [(str(partition), str(r.offset), r.value.decode()) for r in records]
    sent = [f"{mode} {number} {'x' * 500}" for mode in MODES for number in range(50)]
    assert sorted(value for _, _, value in stored) == sorted(sent)
    assert sorted(consume(len(sent)), key=lambda record: record[0]) == stored

    offset = client.write(topic, b"after the commit")
    assert consume(1) == [("0", str(offset), "after the commit")]


def test_a_cooperative_rebalance_moves_only_what_it_must(member, client, topic):
    first = member()
    await_share(first, 4)
    second = member()
    moved = await_share(second, 2)
    assert set(events(first, "revoked")) == moved

    client.write(topic, b"leave", partition=min(moved))
    assert second.wait() == 0
    await_share(first, 4)
    assert events(first, "revoked").total() == 2


def test_a_static_member_returns_to_its_partitions(member):
    steady = member("steady")
    await_share(steady, 4)
    crashing = member("crashing")
    share = await_share(crashing, 2)
    before = steady.stdout()
    crashing.kill()
    assert await_share(member("crashing"), 2) == share
    assert steady.stdout() == before


def test_kcat_lists_produces_and_consumes(broker, client, topic, group):
    kcat = [*peers.kcat(), "-b", broker.address]
    listing = json.loads(run([*kcat, "-L", "-J", "-t", topic]).stdout)
    assert listing["brokers"] == [{"id": 1, "name": broker.address}]
    assert [partition["leader"] for partition in listing["topics"][0]["partitions"]] == [1] * 4

    lines = [f"{codec}:{'x' * 500}" for codec in CODECS]
    for codec, line in zip(CODECS, lines, strict=True):
        run([*kcat, "-P", "-t", topic, "-p0", "-K:", "-H", "h=v", "-z", codec], stdin=f"{line}\n")
    stored = batches_in(client.fetch(topic).records)
    assert tuple(CODECS[batch.compression_type] for batch in stored) == CODECS

    read = [*kcat, "-q", "-e", "-f", r"%h %k:%s\n"]
    expected = [f"h=v {line}" for line in lines]
    assert run([*read, "-C", "-t", topic, "-p0", "-o", "-2"]).stdout.splitlines() == expected[-2:]
    in_group = [*read, "-X", "auto.offset.reset=earliest", "-G", group, topic]
    assert run(in_group).stdout.splitlines() == expected
    assert client.committed(group, topic) == len(lines)


def test_kafkas_own_tools(broker, client, group):
    def tool(script, *arguments, stdin=""):
        command = [*programs.kafka_tool(script), "--bootstrap-server", broker.address, *arguments]
        return run(command, stdin=stdin).stdout

    topic = f"tools-{group}"
    on_topic = ("--topic", topic)
    tool("topics", "--create", *on_topic, "--partitions", "1", "--config", "retention.ms=1234567")
    client.await_topic(topic)
    described = tool("topics", "--describe", *on_topic)
    assert re.search(r"PartitionCount: 1\tReplicationFactor: 1\t.*retention.ms=1234567", described)
    tool("console-producer", *on_topic, stdin="one\ntwo\nthree\n")
    reading = ("--group", group, "--from-beginning", "--max-messages", "2")
    assert tool("console-consumer", *on_topic, *reading) == "one\ntwo\n"
    assert tool("get-offsets", *on_topic) == f"{topic}:0:3\n"
    lag = tool("consumer-groups", "--describe", "--group", group)
    assert lag.splitlines()[-1].split()[:6] == [group, topic, "0", "2", "3", "1"]
    assert f'"partition":"{topic}-0"' in tool("log-dirs", "--describe", "--topic-list", topic)
    tool("topics", "--delete", *on_topic)
    until(lambda: topic not in client.topic_names(), "the deletion")


@pytest.mark.slow
@pytest.mark.parametrize("brokers", [1, 3])
def test_franz_gos_own_suite(lab, brokers, server):
    module, package = clients.SOURCES / "franz", "github.com/twmb/franz-go/pkg/kgo"
    suite = clients.go_program("kgo-suite", module, "test", "-c", "-vet=off", package)
    # One of its tests reads the package's source.
    source = run(["go", "list", "-f", "{{.Dir}}", package], cwd=module).stdout.strip()
    environment = {
        "KGO_SEEDS": addresses(lab.cluster(brokers) if brokers > 1 else [lab.broker()]),
        "KGO_TEST_RF": str(brokers),
        "KGO_TEST_RECORDS": "5000",
    }
    options = ["-test.v", "-test.timeout=480s"]
    done = run([suite, *options], cwd=source, env=environment, check=False, seconds=500)
    print(done.stdout, done.stderr)
    outcomes = dict(re.findall(r"(?m)^--- (?=\w+: (\w+))(\w+)", done.stdout))
    assert [name for name, outcome in outcomes.items() if outcome == "FAIL"] == []
    assert (done.returncode, outcomes["TestGroupETL"], outcomes["TestTxnEtl"]) == (
        0,
        "PASS",
        "PASS",
    )
    on_consumer_protocol = re.findall(r"(?m)^ *--- (\w+): \S+/848", done.stdout)
    assert set(on_consumer_protocol) == {"PASS" if server == "zooka" else "SKIP"}

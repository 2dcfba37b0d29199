"""zooka's tools, beside Kafka's scripts on the same command lines."""

import re

import pytest

from harness.client import fresh_name
from harness.process import free_port, run
from harness.programs import kafka_tool, zooka
from harness.wait import until

SCRIPTS = {"topics": "topics", "produce": "console-producer", "consume": "console-consumer"}
KEYED = ["--property", "parse.key=true", "--property", "parse.headers=true"]
COLUMNS = [f"--property=print.{name}=true" for name in ("partition", "offset", "headers", "key")]


@pytest.fixture
def ours(broker):
    def call(tool, *flags, **options):
        return run([str(zooka()), tool, "--bootstrap-server", broker.address, *flags], **options)

    return call


@pytest.fixture
def java(broker):
    def call(tool, *flags, **options):
        command = [*kafka_tool(SCRIPTS[tool]), "--bootstrap-server", broker.address, *flags]
        return run(command, **options)

    return call


def in_order(text):
    """Kafka prints a topic's settings in the order of a hash table."""
    return re.sub(r"(?<=Configs: ).*", lambda found: ",".join(sorted(found[0].split(","))), text)


@pytest.mark.slow
def test_topics_prints_what_kafkas_script_does(ours, java):
    name = fresh_name("t")
    create = ["--create", "--topic", name, "--config", "retention.ms=5000000"]
    assert ours("topics", *create, "--config", "flush.ms=7").stdout == f"Created topic {name}.\n"
    ours("topics", "--alter", "--topic", name, "--partitions", "3")
    for flags in (["--list", "--topic", f"{name}.*"], ["--describe", "--topic", name], create):
        mine, theirs = (tool("topics", *flags, check=False) for tool in (ours, java))
        assert mine.returncode == theirs.returncode == (flags == create)
        assert mine.returncode or mine.stdout == in_order(theirs.stdout)


@pytest.mark.slow
def test_records_land_and_print_as_with_kafkas_scripts(ours, java):
    name = fresh_name("t")
    lines = "".join(f"h:{number},i:é\tkey-{number}\tvalue {number}\n" for number in range(20))
    ours("topics", "--create", "--topic", name, "--partitions", "5")
    for tool in (ours, java):
        tool("produce", "--topic", name, *KEYED, stdin=lines)
    flags = ["--topic", name, "--from-beginning", "--max-messages", "40", *COLUMNS]
    mine, theirs = (sorted(tool("consume", *flags).stdout.splitlines()) for tool in (ours, java))
    assert mine == theirs
    places = {(row[0], row[3]) for row in (line.split("\t") for line in mine)}
    assert (len(mine), len(places)) == (40, 20)


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_a_group_goes_on_where_it_stopped(ours, topic, group, codec):
    lines = [f"record {number}" for number in range(5000)]
    ours("produce", "--topic", topic, "--compression-codec", codec, stdin="\r\n".join(lines))
    flags = ["--topic", topic, "--group", group, "--from-beginning", "--max-messages"]
    first, rest = (ours("consume", *flags, count) for count in ("7", "4993"))
    assert (first.stdout + rest.stdout).splitlines() == lines
    assert first.stderr == "Processed a total of 7 messages\n"


def test_one_partition_is_read_from_an_offset(ours, topic):
    ours("produce", "--topic", topic, stdin="a\nb\nc\n")
    flags = ["--topic", topic, "--partition", "0", "--offset", "1", "--timeout-ms", "200"]
    assert ours("consume", *flags).stdout == "b\nc\n"


def test_a_deleted_topic_is_gone(ours, topic):
    ours("topics", "--delete", "--topic", topic)
    until(lambda: topic not in ours("topics", "--list").stdout, "the topic to go")
    assert ours("topics", "--describe", "--topic", topic, check=False).returncode == 1
    assert ours("topics", "--delete", "--topic", topic, "--if-exists").stderr == ""


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("topics --list --tpoic x", "--tpoic"),
        ("topics --create", "--topic"),
        ("topics --list --partitions 2", "cannot be used with"),
        ("topics --create --topic tools-bad --config retention.ms=soon", "retention.ms"),
        ("produce --topic tools-bad --producer-property security.protocol=TLS", "SASL_SSL"),
        ("consume --topic tools-bad --partition 0 --offset first", "earliest, latest"),
    ],
)
def test_bad_input_gives_one_line(ours, flags, cause):
    done = ours(*flags.split(), check=False)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert cause in done.stderr


def test_an_absent_broker_is_named():
    address = f"127.0.0.1:{free_port()}"
    done = run([str(zooka()), "topics", "--list", "--bootstrap-server", address], check=False)
    assert done.returncode == 1
    assert f"cannot reach a broker at {address}" in done.stderr

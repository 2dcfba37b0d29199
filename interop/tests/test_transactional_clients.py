"""Transactions by real client libraries, each behind a program in clients/ with one command line.

ADDRESS NAME TOPIC STEP...
    Starts the producer with the transactional id NAME, and takes the steps: `begin`, `commit`,
    `abort`, `write=VALUE`, `offset=N` (for the group NAME), and `await=FILE`, which prints
    `waiting` and goes on once the file exists. Any failure ends the program.
"""

import re
import sys
from collections import defaultdict
from itertools import count

import pytest
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka import Producer as PlainProducer

from harness import clients, peers
from harness.codes import Code
from harness.process import run
from harness.servers import addresses
from harness.transactions import Producer, committed_values
from harness.wait import until

pytestmark = pytest.mark.slow

REPLICATED = {"default.replication.factor": 3, "min.insync.replicas": 2}


@pytest.fixture(params=["java", "librdkafka", "franz"])
def program(request):
    return command(request.param)


def command(library):
    if library == "java":
        return clients.java("TransactionalClient")
    if library == "franz":
        return [*clients.command("franz"), "transact"]
    return [sys.executable, "-u", str(clients.SOURCES / "librdkafka_transactional.py")]


def await_values(client, topic, values):
    until(lambda: len(committed_values(client, topic)) >= len(values), "the markers")
    assert committed_values(client, topic) == values


def leader_of(client, topic):
    def led():
        partitions = client.metadata(topic, create=True).partitions
        return partitions and partitions[0].leader_id >= 0 and partitions[0]

    return until(led, f"a leader for {topic}").leader_id


def test_commit_and_abort(program, broker, client, topic, group):
    steps = "begin write=a write=b commit begin write=c abort begin write=d commit"
    run([*program, broker.address, group, topic, *steps.split()])
    await_values(client, topic, [b"a", b"b", b"d"])


@pytest.mark.parametrize("library", ["java", "librdkafka"])
def test_offsets_in_a_transaction(library, broker, client, topic, group):
    steps = "begin offset=3 commit begin offset=4 abort begin write=done commit"
    run([*command(library), broker.address, group, topic, *steps.split()])
    await_values(client, topic, [b"done"])
    assert client.committed(group, topic) == 3


def test_a_fenced_producer_cannot_commit(program, own_lab, broker, client, topic, group):
    start, signal = [*program, broker.address, group, topic], own_lab.directory / "go"
    zombie = own_lab.spawn("zombie", [*start, "begin", "write=old", f"await={signal}", "commit"])
    zombie.await_output("waiting")
    run([*start, "begin", "write=new", "commit"])
    signal.touch()
    assert zombie.wait() != 0
    assert re.search("(?i)fenced", zombie.stderr())
    await_values(client, topic, [b"new"])


@pytest.mark.parametrize("victim", ["coordinator", "leader"])
def test_an_open_transaction_outlives_a_broker(program, own_lab, victim):
    brokers = dict(enumerate(own_lab.cluster(3, REPLICATED), 1))
    with brokers[1].connect() as client:
        leader = leader_of(client, "topic")
        names = (f"producer-{number}" for number in count())
        producer = next(
            p for name in names if (p := Producer(client, name)).coordinator() != leader
        )
        doomed = producer.coordinator() if victim == "coordinator" else leader
    signal = own_lab.directory / "go"
    steps = [
        "begin",
        "write=x",
        "abort",
        "begin",
        "write=a",
        f"await={signal}",
        "write=b",
        "commit",
    ]
    start = [*program, addresses(list(brokers.values())), producer.name, "topic"]
    writer = own_lab.spawn("producer", [*start, *steps])
    writer.await_output("waiting")
    brokers.pop(doomed).kill()
    signal.touch()
    assert writer.wait() == 0, writer.tail()
    with next(iter(brokers.values())).connect() as client:
        until(lambda: leader_of(client, "topic") != doomed, "a new leader")
        with brokers[leader_of(client, "topic")].connect() as reader:
            await_values(reader, "topic", [b"a", b"b"])


def test_the_next_coordinator_carries_out_a_decision(own_lab):
    """The partition's only replica is down, so the first coordinator cannot write its marker."""
    brokers = dict(enumerate(own_lab.cluster(3), 1))
    with brokers[1].connect() as client:
        leader = leader_of(client, "topic")
        names = (f"producer-{number}" for number in count())
        producer = next(
            p for name in names if (p := Producer(client, name)).coordinator() != leader
        )
        coordinator = producer.coordinator()
    with brokers[coordinator].connect() as producer.client, brokers[leader].connect() as writer:
        writer.await_topic("topic")
        assert (producer.init(), producer.add("topic")) == (Code.NONE, Code.NONE)
        until(lambda: producer.produce("topic", b"a", leader=writer) == Code.NONE, "the write")
        brokers[leader].stop()
        assert producer.end(commit=True) == Code.NONE
        assert producer.describe().transaction_state == "PrepareCommit"
    brokers[coordinator].kill()
    with brokers[leader].start().connect() as reader:
        await_values(reader, "topic", [b"a"])


def test_streams_counts_exactly_while_brokers_are_killed(own_lab):
    words, per_round = [f"word{number}" for number in range(8)], 150
    settings = {**REPLICATED, "num.partitions": 3, "zookeeper.session.timeout.ms": 6000}
    brokers = own_lab.cluster(3, settings)
    servers = {"bootstrap.servers": addresses(brokers)}
    with brokers[0].connect() as client:
        for topic in ("words", "labels", "counts"):
            leader_of(client, topic)
    source = PlainProducer({**servers, "enable.idempotence": True, "partitioner": "murmur2"})
    sink = Consumer({**servers, "group.id": "reader", "isolation.level": "read_committed"})
    sink.assign([TopicPartition("counts", partition, 0) for partition in range(3)])
    counts = defaultdict(list)

    def await_counts(least):
        def reached():
            assert application.running, application.tail()
            for record in sink.consume(1000, 0.1):
                word, label, number = record.value().decode().split()
                assert label == word.upper()
                counts[word].append(int(number))
            return all(counts[word] and counts[word][-1] >= least for word in words)

        until(reached, f"each word to be counted {least} times", seconds=240)

    def send(times):
        for word in words * times:
            source.produce("words", word)
        assert source.flush(120) == 0

    for word in words:
        source.produce("labels", word.upper(), word)
    send(1)
    program = clients.java("StreamsApplication", peers.STREAMS)
    application = own_lab.spawn(
        "streams", [*program, addresses(brokers), own_lab.directory / "state"]
    )
    await_counts(1)
    total = 1
    for victim in brokers:
        # The kill comes while the application is part of the way through these.
        for _ in range(per_round // 10):
            send(10)
        victim.kill()
        send(per_round)
        total += 2 * per_round
        await_counts(total)
        victim.start()
        with victim.connect() as client:
            until(lambda: is_whole(client), "every replica to be in sync", seconds=240)
    send(1)
    await_counts(total + 1)
    sink.close()
    assert counts == {word: list(range(1, total + 2)) for word in words}


def is_whole(client):
    topics = client.call("Metadata", 12, topics=None).topics
    return topics and all(len(each.isr_nodes) == 3 for topic in topics for each in topic.partitions)

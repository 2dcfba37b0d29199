"""Each fault is caused, and then `zooka doctor` must name it."""

import json
import socket
import threading
from contextlib import contextmanager

import pytest
from confluent_kafka import Consumer

from harness.process import run
from harness.programs import zooka
from harness.servers import kazoo
from harness.wait import until

pytestmark = pytest.mark.slow


def examine(broker, watch=1):
    """Return the text of the findings of each kind."""
    flags = ["--zookeeper", broker.zookeeper, "--json", "--watch", str(watch)]
    done = run([zooka(), "doctor", *flags], check=False)
    found: dict[str, str] = {}
    for each in json.loads(done.stdout):
        found[each["kind"]] = f"{found.get(each['kind'], '')}{each['cause']}; {each['remedy']}\n"
    assert done.returncode == (1 if found else 0)
    return found


def await_findings(broker, *kinds, watch=1):
    """Wait until these, and no others, are found."""
    found: dict[str, str] = {}

    def matches():
        found.clear()
        found.update(examine(broker, watch))
        return set(found) == set(kinds)

    try:
        until(matches, "the findings", seconds=60)
    except TimeoutError:
        pytest.fail(f"expected {kinds}, but found {found}")
    return found


def tool(broker, name, *flags, **options):
    return run([zooka(), name, "--bootstrap-server", broker.address, *flags], **options)


def create(broker, topic, assignment, *configs):
    flags = ["--topic", topic, "--replica-assignment", assignment]
    tool(broker, "topics", "--create", *flags, *(f"--config={each}" for each in configs))


def produce(broker, topic, lines):
    keyed = ["--property", "parse.key=true"]
    tool(broker, "produce", "--topic", topic, *keyed, stdin="".join(f"{x}\n" for x in lines))


def reassign(broker, topic, replicas):
    topics = [{"name": topic, "partitions": [{"partition_index": 0, "replicas": replicas}]}]
    with broker.connect() as client:
        answer = client.call("AlterPartitionReassignments", 0, timeout_ms=60_000, topics=topics)
    assert (answer.error_code, answer.responses[0].partitions[0].error_code) == (0, 0)


def test_a_healthy_cluster_has_no_finding(lab):
    broker = lab.cluster(3)[0]
    create(broker, "orders", "1:2:3,2:3:1,3:1:2", "min.insync.replicas=2")
    produce(broker, "orders", (f"{number}\tv" for number in range(3000)))
    read = ["--topic", "orders", "--group", "g", "--from-beginning", "--max-messages", "3000"]
    tool(broker, "consume", *read)
    assert examine(broker) == {}
    assert tool(broker, "doctor").stdout == "No faults found.\n"


def test_an_advertised_address_that_nobody_answers(own_lab):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*deaf.getsockname())
        first = own_lab.cluster(1)[0]
        settings = {"broker.id": 2, "advertised.listeners": f"PLAINTEXT://{address}"}
        own_lab.broker(settings, zookeeper=first.zookeeper)
        found = await_findings(first, "unreachable-broker")
    assert f"broker 2 advertises {address}" in found["unreachable-broker"]


def test_znodes_that_were_written_by_hand(own_lab):
    broker = own_lab.broker()
    create(broker, "t", "1")
    with kazoo(broker.zookeeper) as tree:
        tree.set("/config/topics/t", b'{"version":1,"config":{"retention.ms":"900000"}}')
        remedy = await_findings(broker, "unannounced-settings")["unannounced-settings"]
        run([zooka(), "shell", broker.zookeeper], stdin=remedy.partition("run: ")[2])
        assert examine(broker) == {}
        tree.create("/config/clients/java", b"\xac\xed\x00\x05t\x00\x02{}")
        found = await_findings(broker, "unreadable-znode", "unannounced-settings")
    assert '"/config/clients/java" cannot be read: it holds a Java' in found["unreadable-znode"]


def test_deletion_that_is_off_and_then_no_broker_at_all(own_lab):
    [broker] = own_lab.cluster(1, {"delete.topic.enable": "false"})
    assert "false on broker 1" in await_findings(broker, "deletion-off")["deletion-off"]
    broker.stop()
    await_findings(broker, "no-broker")


def test_hot_partitions(own_lab):
    broker = own_lab.broker()
    for topic in ("one-key", "pinned"):
        create(broker, topic, "1,1,1")
    produce(broker, "one-key", ["\x1b[2Jshop\tv"] * 2000 + [f"{key}\tv" for key in range(50)])
    with broker.connect() as client:
        client.await_topic("pinned", 3)
        client.write("pinned", *[b""] * 2000, partition=2)
        assert "pinned" not in examine(broker)["hot-partition"]
        for _ in range(2):
            client.write("pinned", *[b""] * 50_000, partition=2)
    found = examine(broker)["hot-partition"]
    assert 'of its latest have the key "\\u{1b}[2Jshop"' in found
    assert "pinned-2 holds 100% of its topic's records, and its latest have no key" in found


def test_what_a_lost_broker_leaves_behind_and_its_return(own_lab):
    first = own_lab.cluster(1, {"auto.leader.rebalance.enable": "false"})[0]
    second = own_lab.broker({"broker.id": 2}, zookeeper=first.zookeeper)
    create(first, "alone", "2")
    create(first, "strict", "1:2", "min.insync.replicas=2")
    create(first, "pair", "2:1")
    create(first, "doomed", "1:2")
    await_findings(first)
    second.stop()
    with kazoo(first.zookeeper) as tree:
        tree.create("/admin/delete_topics/doomed")
    kinds = ("offline", "under-minimum", "under-replicated", "broker-gone", "stuck-deletion")
    found = await_findings(first, *kinds)
    assert "for alone-0; start broker 2" in found["offline"]
    assert "min.insync.replicas=2 in sync, for strict-0" in found["under-minimum"]
    assert "the ISR lacks broker 2 for pair-0" in found["under-replicated"]
    assert "broker 2 is gone, but has replicas of alone-0, pair-0" in found["broker-gone"]
    assert "waits for the absent broker 2" in found["stuck-deletion"]

    second.start()
    assert "lead its pair-0;" in await_findings(first, "skewed-leaders")["skewed-leaders"]
    create(first, "lopsided", ",".join(["1"] * 40))
    assert "broker 1 is the first replica of 41 of the 43" in examine(first)["skewed-leaders"]


def test_a_reassignment_that_cannot_go_on(own_lab):
    first = own_lab.cluster(1)[0]
    second, third = (own_lab.broker({"broker.id": n}, zookeeper=first.zookeeper) for n in (2, 3))
    create(first, "t", "2")
    await_findings(first)
    second.stop()
    reassign(first, "t", [3])
    kinds = ("stuck-reassignment", "offline", "broker-gone")
    assert "broker 3, which copies nothing" in await_findings(first, *kinds)[kinds[0]]
    third.stop()
    assert "broker 3, which is gone" in await_findings(first, *kinds)[kinds[0]]


@contextmanager
def repeating(step):
    done = threading.Event()

    def repeat():
        while not done.wait(0.05):
            step()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def test_groups_that_stall_or_fall_behind(own_lab):
    broker = own_lab.broker()
    with broker.connect() as client:
        topic = client.create_topic()
        client.write(topic, b"a", b"b")
        client.await_coordinator("g")
        client.commit("g", topic, 1)
        assert examine(broker) == {}

        with repeating(lambda: client.write(topic, b"c")):
            assert "has no members" in await_findings(broker, "stalled-group")["stalled-group"]

        def read_a_little():
            client.commit("g", topic, client.write(topic, *[b"d"] * 100) // 10)

        with repeating(read_a_little):
            assert 'group "g" read' in await_findings(broker, "lagging-group")["lagging-group"]

    settings = {"bootstrap.servers": broker.address, "group.id": "g", "enable.auto.commit": False}
    consumer = Consumer(settings)
    try:
        consumer.subscribe([topic])
        until(lambda: consumer.poll(1), "a record")
        assert "a consumer that hangs" in await_findings(broker, "stalled-group")["stalled-group"]
    finally:
        consumer.close()


def test_addresses_that_do_not_belong_together(own_lab):
    one, other = own_lab.broker(), own_lab.broker()
    for zookeeper, said in [(other.zookeeper, "another cluster"), (f"{one.zookeeper}/x", "chroot")]:
        done = tool(one, "doctor", "--zookeeper", zookeeper, check=False)
        assert (done.returncode, done.stderr.count("\n")) == (1, 1)
        assert said in done.stderr

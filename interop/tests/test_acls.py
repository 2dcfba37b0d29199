"""ACLs over time: their znodes, their notices, the tool, and a cluster shared with Kafka."""

import json

import pytest

from harness.acls import AUTHORIZER, acl, acl_filter, grant
from harness.batches import batch
from harness.client import fetch_fields
from harness.codes import Code
from harness.scripts import kafkas, ours
from harness.servers import kazoo
from harness.wait import until

# Every client here is User:ANONYMOUS, who may do whatever has no ACL.
OPEN = {**AUTHORIZER, "allow.everyone.if.no.acl.found": "true"}
DENIED = Code.TOPIC_AUTHORIZATION_FAILED


def may_write(broker, topic):
    with broker.connect() as client:
        return client.produce(topic, batch(b"v")).error_code != DENIED


def test_a_revoked_right_ends_a_fetch_session_and_outlives_a_restart(own_lab):
    broker = own_lab.broker(OPEN)
    with broker.connect() as client:
        topic = client.create_topic()
        session = client.call("Fetch", 12, session_epoch=0, **fetch_fields(topic)).session_id
        assert not client.call("Fetch", 12, session_id=session, session_epoch=1).responses
        grant(client, f"Allow ANONYMOUS Describe Topic {topic}")
        [news] = client.call("Fetch", 12, session_id=session, session_epoch=2).responses
        assert news.partitions[0].error_code == DENIED
    broker.restart()
    assert not may_write(broker, topic)
    broker.await_output(
        "Principal = User:ANONYMOUS is Denied Operation = Write from host = 127.0.0.1 "
        f"on resource = Topic:LITERAL:{topic} for request = Produce"
    )


def test_metadata_creates_only_the_topics_that_its_sender_may_create(own_lab):
    with own_lab.broker(OPEN).connect() as client:
        grant(
            client,
            "Allow ANONYMOUS Describe Topic *",
            "Allow ANONYMOUS Create Topic mine*",
            "Allow ANONYMOUS ClusterAction Cluster",
        )
        assert client.metadata("theirs", create=True).error_code == DENIED
        until(lambda: client.metadata("mine1", create=True).error_code == Code.NONE, "the topic")
        assert client.topic_names() == {"mine1"}


def test_an_acl_that_cannot_be_stored_is_refused_alone(own_lab):
    bad = [
        acl("Allow a Read Topic a/b"),
        acl("Allow a Alter Cluster other"),
        {**acl("Allow a Read Topic t"), "resource_name": ""},
    ]
    with own_lab.broker(OPEN).connect() as client:
        results = client.call(
            "CreateAcls", 3, creations=[*bad, acl("Allow a Read Topic t")]
        ).results
        assert [each.error_code for each in results] == [Code.INVALID_REQUEST] * 3 + [Code.NONE]
        filters = [acl_filter(resource_name_filter="t"), acl_filter()]
        results = client.call("DeleteAcls", 3, filters=filters).filter_results
        assert [len(each.matching_acls) for each in results] == [1, 0]


@pytest.mark.zooka_only
def test_a_damaged_znode_closes_its_resource_until_it_is_corrected(own_lab):
    broker = own_lab.broker(OPEN, zookeeper=own_lab.zookeeper().address)
    with kazoo(broker.zookeeper) as tree:
        tree.create("/kafka-acl/Topic/t", b'{"version":1,"acls":[{"principal":')
        tree.create("/kafka-acl-changes/acl_changes_", b"Topic:t", sequence=True)
        until(lambda: not may_write(broker, "t"), "the denial")
        broker.await_output('"/kafka-acl/Topic/t" cannot be read')
        tree.delete("/kafka-acl/Topic/t")
        until(lambda: may_write(broker, "t"), "the correction")


@pytest.mark.zooka_only
def test_the_tool_gets_an_operator_back_in_by_way_of_zookeeper(own_lab):
    broker = own_lab.broker(AUTHORIZER, zookeeper=own_lab.zookeeper().address)
    direct = f"--authorizer-properties zookeeper.connect={broker.zookeeper}"
    route = f"--bootstrap-server {broker.address}"
    assert ours(f"acls --list {route}").code == 1
    assert ours(f"acls --add --cluster --allow-principal User:ANONYMOUS {direct}").code == 0
    until(lambda: ours(f"acls --list {route}").code == 0, "the right to list")
    rule = "--topic t --deny-principal User:a --deny-host ::1 --operation describe_configs"
    assert ours(f"acls --add {rule} {route}").code == 0
    assert json.loads(ours(f"acls --list --principal User:a --json {direct}").output) == [
        {
            "resource_type": "Topic",
            "name": "t",
            "pattern_type": "Literal",
            "principal": "User:a",
            "host": "0:0:0:0:0:0:0:1",
            "operation": "DescribeConfigs",
            "permission": "Deny",
        }
    ]
    assert ours(f"acls --remove {rule} {direct}").code == 1, "nobody has confirmed it"
    assert ours(f"acls --remove --force {rule} {direct}").code == 0
    until(lambda: not ours(f"acls --list --topic t {route}").output, "the removal")


@pytest.mark.slow
def test_the_tool_is_kafkas(own_lab):
    route = f"--bootstrap-server {own_lab.broker(OPEN).address}"
    prefixed = "--resource-pattern-type prefixed"
    lines = [
        "--add --producer --consumer --topic ab --group g --transactional-id x "
        "--allow-principal User:a",
        f"--add --topic a {prefixed} --deny-principal User:b --deny-host 10.0.0.1 --operation Read",
        "--add --topic * --user-principal User:c --allow-principal User:*",
        "--list",
        "--list --topic ab --resource-pattern-type match",
        "--list --principal User:b",
        "--add --group g --allow-principal User:a --operation Write",
        "--add --topic t",
        "--add --topic t --allow-principal nobody",
        "--remove --force --consumer --topic ab --group g --allow-principal User:a",
        "--list",
        "--remove --force --topic ab --transactional-id x --user-principal User:c "
        "--resource-pattern-type match",
        "--list",
    ]
    with kafkas() as java:
        mine, theirs = ([run(f"acls {line} {route}") for line in lines] for run in (ours, java))
    for line, one, other in zip(lines, mine, theirs, strict=True):
        assert one.code == other.code, (line, one, other)
        assert one.code or one.words() == other.words(), (line, one, other)


@pytest.mark.slow
@pytest.mark.zooka_only
def test_zooka_and_kafka_follow_each_others_changes(own_lab):
    tree = own_lab.zookeeper().address
    brokers = [
        own_lab.broker({**OPEN, "broker.id": number}, kind=kind, zookeeper=tree)
        for number, kind in enumerate(["zooka", "kafka"])
    ]
    for writer, reader in (brokers, brokers[::-1]):
        for pattern in ("orders", "ord*", "*"):
            with writer.connect() as client:
                grant(client, f"Deny ANONYMOUS Write Topic {pattern} 127.0.0.1")
                until(lambda reader=reader: not may_write(reader, "orders"), "the denial")
                client.call("DeleteAcls", 3, filters=[acl_filter()])
                until(lambda reader=reader: may_write(reader, "orders"), "its removal")


@pytest.mark.slow
@pytest.mark.zooka_only
def test_a_hundred_thousand_acls_are_stored_and_loaded(own_lab):
    broker = own_lab.broker(OPEN)
    with broker.connect() as client:
        lines = (f"Allow u{n % 5} Read Topic t{n // 10}-{'*' * (n % 2)}" for n in range(100_000))
        grant(client, *lines)
    broker.restart()
    assert (may_write(broker, "t9999-x"), may_write(broker, "t10000-")) == (False, True)
    with broker.connect() as client:
        resources = client.call("DescribeAcls", 3, **acl_filter()).resources
        assert sum(len(each.acls) for each in resources) == 100_000

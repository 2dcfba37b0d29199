"""Kafka 4's consumer protocol, which Kafka never had in ZooKeeper mode."""

import json
import re
from collections import Counter

import pytest
from confluent_kafka import Consumer, ConsumerGroupState, ConsumerGroupType
from confluent_kafka.admin import AdminClient

from harness import clients, peers, scripts
from harness.client import fresh_name
from harness.cluster import Cluster
from harness.codes import Code
from harness.wait import DEADLINE_SECONDS, until

pytestmark = pytest.mark.zooka_only

SETTINGS = {
    "group.consumer.heartbeat.interval.ms": 100,
    "group.consumer.session.timeout.ms": 300_000,
}


@pytest.fixture(scope="module")
def broker(shared_own_lab):
    return shared_own_lab.broker(SETTINGS)


@pytest.fixture
def topic(client):
    return client.create_topic(4)


@pytest.fixture(params=["java", "librdkafka", "franz"])
def program(request):
    if request.param == "java":
        return clients.java("JavaClient", peers.NEW_CLIENT)
    return clients.command(request.param)


def start(lab, program, *arguments, classic=False):
    """Start a member that commits and leaves after its first record."""
    address, topic, group, *instance = arguments
    command = [*program, "consume", address, topic, "1", group, *instance]
    return lab.spawn("consumer", command, {} if classic else {"CONSUMER_PROTOCOL": "1"})


def events(member, kind):
    return Counter(map(int, re.findall(rf"(?m)^{kind} (\d+)$", member.stdout())))


def await_share(member, count):
    def share():
        assert member.running, member.tail()
        held = events(member, "assigned") - events(member, "revoked")
        return len(held) == count and set(held)

    return until(share, f"a member to hold {count} partitions")


def kind_of(client, group):
    [listed] = [each for each in client.call("ListGroups", 5).groups if each.group_id == group]
    return listed.group_type


def join(client, group, topic, **more):
    fields = {"rebalance_timeout_ms": 60_000, "topic_partitions": [], **more}
    return client.call(
        "ConsumerGroupHeartbeat", 0, group_id=group, subscribed_topic_names=[topic], **fields
    )


def offers_it(broker):
    with broker.connect() as client:
        return "ConsumerGroupHeartbeat" in client.offered()


def test_members_share_commit_and_leave(own_lab, program, broker, client, topic, group):
    first = start(own_lab, program, broker.address, topic, group)
    await_share(first, 4)
    second = start(own_lab, program, broker.address, topic, group, "instance")
    moved = await_share(second, 2)
    assert set(events(first, "revoked")) == moved
    assert kind_of(client, group) == "consumer"

    # A static member's partitions wait for it, and it goes on after its commit.
    before = first.stdout()
    client.write(topic, b"one", partition=min(moved))
    assert second.wait() == 0
    again = start(own_lab, program, broker.address, topic, group, "instance")
    assert await_share(again, 2) == moved
    assert (first.stdout(), client.committed(group, topic, min(moved))) == (before, 1)

    client.write(topic, b"two", partition=min({0, 1, 2, 3} - moved))
    assert first.wait() == 0
    await_share(again, 4)
    assert "record" not in again.stdout()


@pytest.mark.slow
def test_a_live_group_changes_its_protocol_and_back(own_lab, program, broker, client, topic, group):
    old = start(own_lab, program, broker.address, topic, group, classic=True)
    await_share(old, 4)
    new = start(own_lab, program, broker.address, topic, group)
    moved = await_share(new, 2)
    assert (set(events(old, "revoked")), kind_of(client, group)) == (moved, "consumer")

    client.write(topic, b"leave", partition=min(moved))
    assert new.wait() == 0
    until(lambda: kind_of(client, group) == "classic", "the move back")
    await_share(old, 4)
    await_share(start(own_lab, program, broker.address, topic, group, classic=True), 2)
    await_share(old, 2)
    assert events(old, "revoked").total() == 4


@pytest.mark.slow
def test_a_new_coordinator_disturbs_nobody(own_lab, program):
    group = fresh_name("group")
    with Cluster(own_lab.cluster(3, SETTINGS)) as cluster:
        topic = cluster.place_topic(4, 3)
        address = cluster.brokers[1].address
        members = [start(own_lab, program, address, topic, group) for _ in range(2)]
        until(lambda: all(events(each, "assigned") for each in members), "both to join")
        shares = [await_share(member, 2) for member in members]
        before = members[1].stdout()
        with cluster.brokers[1].connect() as client:
            coordinator = client.call("FindCoordinator", 3, key=group).node_id
        cluster.brokers[coordinator].kill()
        cluster.await_registration(coordinator, present=False)

        cluster.write(topic, b"leave", partition=min(shares[0]))
        assert members[0].wait() == 0
        await_share(members[1], 4)
        assert "revoked" not in members[1].stdout().removeprefix(before)


def test_a_pattern_follows_new_topics_and_tools_show_the_group(broker, client, topic, group):
    settings = {"bootstrap.servers": broker.address}
    membership = {"group.id": group, "group.protocol": "consumer", "group.remote.assignor": "range"}
    consumer = Consumer(settings | membership)
    later = fresh_name("later")

    def await_count(count):
        until(lambda: consumer.poll(0.05) or len(consumer.assignment()) == count, "partitions")

    try:
        consumer.subscribe([f"^{topic}", f"^{later}.*"])
        await_count(4)
        new = {"name": f"{later}-1", "num_partitions": 2, "replication_factor": 1}
        client.call("CreateTopics", 7, topics=[new], timeout_ms=60_000)
        await_count(6)

        admin = AdminClient(settings)
        found = admin.describe_consumer_groups([group])[group].result(DEADLINE_SECONDS)
        assert (found.type, found.state) == (ConsumerGroupType.CONSUMER, ConsumerGroupState.STABLE)
        assert len(found.members[0].target_assignment.topic_partitions) == 6

        tool = f"consumer-groups --bootstrap-server {broker.address}"
        [ours] = json.loads(scripts.ours(f"{tool} --describe --group {group} --json").output)
        assert (ours["state"], ours["assignor"], len(ours["offsets"])) == ("Stable", "range", 6)
        listed = scripts.ours(f"{tool} --list --type consumer --state stable").words()
        assert ["Consumer", "Stable", group] in listed
    finally:
        consumer.close()


def test_refusals_and_epochs(client, topic, group):
    def beat(**fields):
        return client.call("ConsumerGroupHeartbeat", 0, group_id=group, **fields)

    def commit(member, epoch):
        fields = {"member_id": member, "generation_id_or_member_epoch": epoch}
        return client.commit(group, topic, 7, version=9, **fields)

    assert beat().error_code == Code.INVALID_REQUEST
    assert beat(member_id="m", member_epoch=1).error_code == Code.UNKNOWN_MEMBER_ID
    assert join(client, group, topic, server_assignor="x").error_code == Code.UNSUPPORTED_ASSIGNOR
    joined = join(client, group, topic)
    member, [share] = joined.member_id, joined.assignment.topic_partitions
    assert (share.topic_id, share.partitions) == (client.metadata(topic).topic_id, [0, 1, 2, 3])
    assert beat(member_id=member, member_epoch=2).error_code == Code.FENCED_MEMBER_EPOCH
    assert (commit(member, 1), commit(member, 2)) == (Code.NONE, Code.STALE_MEMBER_EPOCH)
    asked = [{"group_id": group, "member_id": member, "member_epoch": 2}]
    assert (
        client.call("OffsetFetch", 9, groups=asked).groups[0].error_code == Code.STALE_MEMBER_EPOCH
    )

    ours, missing = client.call("ConsumerGroupDescribe", 0, group_ids=[group, "none"]).groups
    assert (ours.members[0].subscribed_topic_names, ours.group_epoch) == ([topic], 1)
    assert missing.error_code == Code.GROUP_ID_NOT_FOUND


def test_the_tool_still_describes_the_group_with_the_empty_id(broker, client, topic):
    client.await_coordinator("")
    assert client.commit("", topic, 7) == Code.NONE
    line = f"consumer-groups --bootstrap-server {broker.address} --describe --group= --json"
    assert json.loads(scripts.ours(line).output)[0]["offsets"][0]["committed"] == 7


def test_a_pattern_finds_only_what_the_acls_let_its_member_see(own_lab):
    authorizer = {
        "authorizer.class.name": "kafka.security.authorizer.AclAuthorizer",
        "allow.everyone.if.no.acl.found": "true",
    }
    broker = own_lab.broker(SETTINGS | authorizer)
    with broker.connect() as client:
        seen, hidden = client.create_topic(), client.create_topic()
        client.await_coordinator("g")
        settings = {"bootstrap.servers": broker.address, "group.protocol": "consumer"}
        consumer = Consumer(settings | {"group.id": "g"})

        def await_topics(topics):
            def assigned():
                consumer.poll(0.05)
                [group] = client.call("ConsumerGroupDescribe", 0, group_ids=["g"]).groups
                shares = [s for each in group.members for s in each.assignment.topic_partitions]
                return {share.topic_name for share in shares} == topics

            until(assigned, f"the member to have {topics}")

        try:
            consumer.subscribe(["^topic-.*"])
            await_topics({seen, hidden})
            # Once a topic has an ACL, it is closed to everyone else.
            topic = {"resource_type": 2, "resource_name": hidden}
            everything = {"host": "*", "operation": 2, "permission_type": 3}
            acl = {**topic, **everything, "principal": "User:other"}
            assert client.call("CreateAcls", 3, creations=[acl]).results[0].error_code == Code.NONE
            await_topics({seen})
            assert join(client, "g", hidden).error_code == Code.TOPIC_AUTHORIZATION_FAILED
        finally:
            consumer.close()


def test_a_setting_withdraws_it(own_lab):
    broker = own_lab.broker({"group.coordinator.rebalance.protocols": "classic"})
    assert not offers_it(broker)
    with broker.connect() as client:
        assert join(client, "g", "t").error_code == Code.UNSUPPORTED_VERSION


@pytest.mark.slow
def test_kafka_withdraws_it_and_takes_over_the_offsets(own_lab):
    group, settings = fresh_name("group"), {"offsets.topic.num.partitions": 1}
    [ours] = own_lab.cluster(1, SETTINGS | settings)
    with Cluster([ours]) as cluster, ours.connect() as client:
        topic = client.create_topic()
        client.await_coordinator(group)
        member = {"member_id": join(client, group, topic).member_id}
        assert client.commit(group, topic, 7, **member, generation_id_or_member_epoch=1) == 0

        kafka = own_lab.broker({"broker.id": 2}, kind="kafka", zookeeper=ours.zookeeper)
        until(lambda: not offers_it(ours), "the protocol to be withdrawn")
        assert join(client, group, topic).error_code == Code.UNSUPPORTED_VERSION
        assert cluster.reassign("__consumer_offsets", [2]) == Code.NONE
        with kafka.connect() as theirs:
            theirs.await_coordinator(group)
            assert theirs.committed(group, topic) == 7
            [loaded] = theirs.call("DescribeGroups", 5, groups=[group]).groups
            assert (loaded.group_state, len(loaded.members)) == ("Stable", 1)

        assert cluster.reassign("__consumer_offsets", [1]) == Code.NONE
        cluster.await_state("__consumer_offsets", replicas=[1])
        kafka.stop()
        until(lambda: offers_it(ours), "the protocol to be offered again")
        client.await_coordinator(group)
        beat = client.call("ConsumerGroupHeartbeat", 0, group_id=group, member_epoch=1, **member)
        assert beat.assignment.topic_partitions[0].partitions == [0]

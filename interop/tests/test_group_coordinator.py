"""The group coordinator's less common answers at each version, and its failover."""

from contextlib import ExitStack

import pytest

from harness.client import fresh_name
from harness.codes import Code
from harness.wait import until

JOIN = {
    "session_timeout_ms": 300_000,
    "rebalance_timeout_ms": 60_000,
    "protocol_type": "interop",
    "protocols": [{"name": "range", "metadata": b"subscription"}],
}
PROTOCOL = {"protocol_type": "interop", "protocol_name": "range"}


def lead_statically(client, group):
    """Make a stable group of one static member, and return that member's fields."""
    member = {"group_id": group, "group_instance_id": "i"}
    answer = client.call("JoinGroup", 9, **member, **JOIN)
    member |= {"member_id": answer.member_id, "generation_id": answer.generation_id}
    given = [{"member_id": answer.member_id, "assignment": b"all"}]
    assert client.call("SyncGroup", 5, **member, **PROTOCOL, assignments=given).assignment == b"all"
    return member


def by_partition(topics, field):
    return {
        (topic.name, each.partition_index): getattr(each, field)
        for topic in topics
        for each in topic.partitions
    }


@pytest.mark.parametrize("version", range(10))
def test_a_refused_join_has_a_null_protocol_only_from_v7(client, group, version):
    answer = client.call("JoinGroup", version, group_id=group, member_id="x", **JOIN)
    assert (answer.error_code, answer.member_id) == (Code.UNKNOWN_MEMBER_ID, "x")
    assert (answer.generation_id, answer.leader) == (-1, "")
    assert answer.protocol_name == (None if version >= 7 else "")


@pytest.mark.parametrize("version", range(6))
def test_strangers_are_refused(client, group, version):
    for group_id, code in [(group, Code.UNKNOWN_MEMBER_ID), ("", Code.INVALID_GROUP_ID)]:
        fields = {"group_id": group_id, "member_id": "x"}
        assert client.call("Heartbeat", min(version, 4), **fields).error_code == code
        assert client.call("SyncGroup", version, **fields, **PROTOCOL).error_code == code
        left = client.call("LeaveGroup", version, **fields, members=[{"member_id": "x"}])
        assert (left.error_code or left.members[0].error_code) == code


@pytest.mark.parametrize("version", range(6))
def test_a_static_member_is_listed_and_described(client, group, version):
    member = lead_statically(client, group)
    filters = {"states_filter": ["STABLE"], "types_filter": ["Classic"]}
    listed = client.call("ListGroups", version, **filters).groups
    assert [each.protocol_type for each in listed if each.group_id == group] == ["interop"]
    asked = {"groups": [group], "include_authorized_operations": True}
    [shown] = client.call("DescribeGroups", version, **asked).groups
    assert (shown.group_state, shown.protocol_data) == ("Stable", "range")
    assert shown.members[0].member_id == member["member_id"]
    if version >= 4:
        assert (shown.members[0].group_instance_id, shown.authorized_operations) == ("i", 328)


@pytest.mark.parametrize("version", range(10))
def test_each_partition_of_a_commit_has_its_own_outcome(client, group, version):
    topic = client.create_topic(2)
    partitions = [
        {"partition_index": 9},
        {"partition_index": 0, "committed_offset": 7, "committed_leader_epoch": 4},
        {"partition_index": 1, "committed_metadata": "m" * 4097},
    ]
    topics = [{"name": "a/b", "partitions": [{}]}, {"name": topic, "partitions": partitions}]
    answer = client.call("OffsetCommit", version, group_id=group, topics=topics)
    assert by_partition(answer.topics, "error_code") == {
        ("a/b", 0): Code.UNKNOWN_TOPIC_OR_PARTITION,
        (topic, 9): Code.UNKNOWN_TOPIC_OR_PARTITION,
        (topic, 0): Code.NONE,
        (topic, 1): Code.OFFSET_METADATA_TOO_LARGE,
    }

    wanted = [
        {"name": topic, "partition_indexes": [0, 1]},
        {"name": "a/b", "partition_indexes": [0]},
    ]
    asked = {"group_id": group, "topics": wanted}
    answer = client.call("OffsetFetch", version, **asked, groups=[asked])
    found = answer.topics if version < 8 else answer.groups[0].topics
    assert by_partition(found, "committed_offset") == {
        (topic, 0): 7,
        (topic, 1): -1,
        ("a/b", 0): -1,
    }
    missing = Code.UNKNOWN_TOPIC_OR_PARTITION if version == 0 else Code.NONE
    assert by_partition(found, "error_code")[topic, 1] == missing
    assert set(by_partition(found, "metadata").values()) == {""}
    if version >= 6:
        assert by_partition(found, "committed_leader_epoch")[topic, 0] == 4


def test_version_0_keeps_its_offsets_in_zookeeper(client, tree, group, topic):
    path = f"/consumers/{group}/offsets/{topic}/0"
    assert client.commit(group, topic, 7, version=0) == Code.NONE
    assert tree.get(path)[0] == b"7"
    assert client.committed(group, topic) == -1
    tree.set(path, b"8")
    assert client.commit(group, topic, 9) == Code.NONE
    assert client.committed(group, topic, version=0) == 8


def test_one_fetch_reads_all_offsets_of_several_groups(client, group, topic):
    other = fresh_name("group")
    client.await_coordinator(other)
    assert [client.commit(group, topic, 1), client.commit(other, topic, 2)] == [Code.NONE] * 2
    asked = [{"group_id": name, "topics": None} for name in (group, other)]
    answers = client.call("OffsetFetch", 9, groups=asked, require_stable=True).groups
    found = [by_partition(each.topics, "committed_offset") for each in answers]
    assert found == [{(topic, 0): 1}, {(topic, 0): 2}]


def test_offsets_go_by_request_and_with_their_topic(client, group, topic):
    def delete():
        topics = [{"name": topic, "partitions": [{"partition_index": 9}, {"partition_index": 0}]}]
        return client.call("OffsetDelete", 0, group_id=group, topics=topics)

    doomed = client.create_topic()
    assert delete().error_code == Code.GROUP_ID_NOT_FOUND
    assert [client.commit(group, topic, 1), client.commit(group, doomed, 2)] == [Code.NONE] * 2
    codes = by_partition(delete().topics, "error_code")
    assert codes == {(topic, 9): Code.UNKNOWN_TOPIC_OR_PARTITION, (topic, 0): Code.NONE}
    assert [client.committed(group, topic), client.committed(group, doomed)] == [-1, 2]
    client.call("DeleteTopics", 5, topic_names=[doomed], timeout_ms=60_000)
    until(lambda: client.committed(group, doomed) == -1, "the offset to go")


@pytest.mark.parametrize("codec", [0, 4])
def test_a_group_outlives_a_killed_broker(own_lab, codec):
    broker = own_lab.broker({"offsets.topic.compression.codec": codec})
    with broker.connect() as client:
        topic = client.create_topic()
        client.await_coordinator("g")
        assert client.commit("g", topic, 5) == Code.NONE
        member = lead_statically(client, "g")
    broker.kill()
    with broker.start().connect() as client:
        client.await_coordinator("g")
        assert client.committed("g", topic) == 5
        assert client.call("SyncGroup", 5, **member, **PROTOCOL).assignment == b"all"


@pytest.mark.slow
def test_a_group_moves_with_the_leader_of_its_partition(own_lab):
    brokers = dict(enumerate(own_lab.cluster(3), 1))
    with ExitStack() as stack:
        clients = {number: stack.enter_context(each.connect()) for number, each in brokers.items()}

        def coordinator():
            found = next(iter(clients.values())).call("FindCoordinator", 3, key="g").node_id
            return found in clients and found

        topic = "t"
        until(lambda: clients[1].metadata(topic, create=True).partitions, "the topic")
        first = until(coordinator, "a coordinator")
        client = clients.pop(first)
        client.await_coordinator("g")
        until(lambda: client.commit("g", topic, 5) == Code.NONE, "a commit")
        member = lead_statically(client, "g")
        for bystander in clients.values():
            assert bystander.call("Heartbeat", 4, **member).error_code == Code.NOT_COORDINATOR

        client.send("JoinGroup", 3, group_id="g", **JOIN)
        with brokers[first].connect() as probe:
            rebalancing = Code.REBALANCE_IN_PROGRESS
            until(
                lambda: probe.call("Heartbeat", 4, **member).error_code == rebalancing, "the join"
            )
        brokers[first].kill()

        client = clients[until(coordinator, "a new coordinator")]
        client.await_coordinator("g")
        assert client.committed("g", topic) == 5
        assert client.call("Heartbeat", 4, **member).error_code == Code.NONE
        assert client.call("SyncGroup", 5, **member, **PROTOCOL).assignment == b"all"


@pytest.mark.slow
@pytest.mark.zooka_only
def test_a_commit_that_timed_out_counts_once_it_is_replicated(own_lab):
    settings = {"min.insync.replicas": 2, "offsets.commit.timeout.ms": 300}
    brokers = dict(enumerate(own_lab.cluster(2, settings), 1))
    with brokers[1].connect() as client:
        until(lambda: client.metadata("t", create=True).partitions, "the topic")
        until(
            lambda: client.call("FindCoordinator", 3, key="g").error_code == Code.NONE, "a leader"
        )
        leader = brokers.pop(client.call("FindCoordinator", 3, key="g").node_id)
    [follower] = brokers.values()
    with leader.connect() as client:
        until(lambda: client.commit("g", "t", 1) == Code.NONE, "a commit")
        follower.pause()
        assert client.commit("g", "t", 2) == Code.REQUEST_TIMED_OUT
        assert client.committed("g", "t") == 1
        follower.resume()
        until(lambda: client.committed("g", "t") == 2, "the second commit")

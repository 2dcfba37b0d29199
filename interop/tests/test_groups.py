"""The classic group protocol and committed offsets, by raw requests."""

import struct
from contextlib import ExitStack

import pytest

from harness.codes import Code
from harness.wait import until


class Member:
    """One member of a group, on a connection of its own."""

    def __init__(self, client, group, *, version=9, instance=None, session_ms=300_000):
        self.client, self.version, self.session_ms = client, version, session_ms
        self.identity = {"group_id": group, "member_id": "", "group_instance_id": instance}
        self.generation = -1

    @property
    def id(self):
        return self.identity["member_id"]

    def send_join(self):
        self.client.send(
            "JoinGroup",
            self.version,
            **self.identity,
            session_timeout_ms=self.session_ms,
            rebalance_timeout_ms=60_000,
            protocol_type="interop",
            protocols=[{"name": "range", "metadata": b"subscription"}],
        )

    def joined(self):
        answer = self.client.receive()
        self.identity["member_id"], self.generation = answer.member_id, answer.generation_id
        return answer

    def join(self):
        self.send_join()
        return self.joined()

    def send_sync(self, assignments=()):
        given = [{"member_id": member.id, "assignment": data} for member, data in assignments]
        self.client.send(
            "SyncGroup",
            min(self.version, 5),
            **self.identity,
            generation_id=self.generation,
            protocol_type="interop",
            protocol_name="range",
            assignments=given,
        )

    def sync(self, assignments=()):
        self.send_sync(assignments)
        return self.client.receive().assignment

    def lead_alone(self):
        if (answer := self.join()).error_code == Code.MEMBER_ID_REQUIRED:
            answer = self.join()
        assert (answer.error_code, answer.leader) == (Code.NONE, self.id)
        assert self.sync([(self, b"everything")]) == b"everything"
        return self

    def heartbeat(self):
        fields = {**self.identity, "generation_id": self.generation}
        return self.client.call("Heartbeat", min(self.version, 4), **fields).error_code

    def leave(self):
        fields = {"group_id": self.identity["group_id"], "member_id": self.id}
        answer = self.client.call(
            "LeaveGroup", min(self.version, 5), **fields, members=[{"member_id": self.id}]
        )
        assert answer.error_code == Code.NONE


@pytest.fixture
def member(broker, group):
    with ExitStack() as stack:
        yield lambda **options: Member(stack.enter_context(broker.connect()), group, **options)


def describe(client, group):
    return client.call("DescribeGroups", 5, groups=[group]).groups[0]


@pytest.mark.parametrize("version", range(10))
def test_a_member_joins_syncs_and_leaves(client, group, member, version):
    alone = member(version=version).lead_alone()
    assert (alone.generation, alone.heartbeat()) == (1, Code.NONE)
    alone.leave()
    assert alone.heartbeat() == Code.UNKNOWN_MEMBER_ID
    assert describe(client, group).group_state == "Empty"


def test_from_v4_a_new_member_is_first_given_its_id(member):
    new = member(version=4)
    refusal = new.join()
    assert refusal.error_code == Code.MEMBER_ID_REQUIRED
    accepted = new.join()
    assert (accepted.error_code, accepted.member_id) == (Code.NONE, refusal.member_id)


def test_a_second_member_causes_one_rebalance(client, group, member):
    first, second = member().lead_alone(), member()
    first_id = first.id
    second.join()
    second.send_join()
    until(lambda: first.heartbeat() == Code.REBALANCE_IN_PROGRESS, "the rebalance")
    as_leader, as_follower = first.join(), second.joined()
    assert (first.id, first.generation, second.generation) == (first_id, 2, 2)
    assert {listed.member_id for listed in as_leader.members} == {first.id, second.id}
    assert (as_follower.leader, as_follower.members) == (first.id, [])

    second.send_sync()
    assert describe(client, group).group_state == "CompletingRebalance"
    assert first.sync([(first, b"\0two"), (second, b"\xffone")]) == b"\0two"
    assert second.client.receive().assignment == b"\xffone"

    second.generation = 1
    assert second.heartbeat() == Code.ILLEGAL_GENERATION


@pytest.mark.parametrize("version", [5, 9])
def test_a_static_leader_restarts_without_a_rebalance(member, version):
    old = member(version=version, instance="i").lead_alone()
    new = member(version=version, instance="i")
    answer = new.join()
    assert new.id != old.id
    assert new.generation == old.generation
    if version == 5:
        assert answer.leader == old.id
    else:
        assert (answer.leader, answer.skip_assignment) == (new.id, True)
    assert new.sync() == b"everything"
    assert old.heartbeat() == Code.FENCED_INSTANCE_ID


def test_a_silent_member_expires(client, group, member):
    silent = member(version=3, session_ms=500)
    assert silent.join().error_code == Code.NONE
    until(lambda: describe(client, group).group_state == "Empty", "the member to expire")
    assert silent.heartbeat() == Code.UNKNOWN_MEMBER_ID


@pytest.mark.parametrize("version", range(1, 10))
def test_a_commit_with_default_times_outlives_its_member(client, group, topic, member, version):
    first = member().lead_alone()
    assert client.committed(group, topic, version=min(version, 7)) == -1
    identity = {"member_id": first.id, "generation_id_or_member_epoch": first.generation}
    assert client.commit(group, topic, 3, version=version, **identity) == Code.NONE
    first.leave()
    member().lead_alone()
    assert client.committed(group, topic, version=min(version, 7)) == 3


def test_only_a_member_of_this_generation_may_commit(client, group, topic, member):
    only = member().lead_alone()
    stale = {"member_id": only.id, "generation_id_or_member_epoch": 7}
    assert client.commit(group, topic, 1, **stale) == Code.ILLEGAL_GENERATION
    assert client.commit(group, topic, 1) == Code.UNKNOWN_MEMBER_ID
    assert client.committed(group, topic) == -1


def test_a_group_is_listed_described_and_deleted(client, group, topic, member):
    def delete():
        return client.call("DeleteGroups", 2, groups_names=[group]).results[0].error_code

    def listed(*states):
        return [each.group_id for each in client.call("ListGroups", 4, states_filter=states).groups]

    assert client.commit(group, topic, 1) == Code.NONE
    only = member().lead_alone()
    assert group in listed("Stable")
    assert group not in listed("Empty")
    [shown] = describe(client, group).members
    assert (shown.client_id, shown.client_host) == ("interop", "/127.0.0.1")
    assert (shown.member_metadata, shown.member_assignment) == (b"subscription", b"everything")
    assert delete() == Code.NON_EMPTY_GROUP
    only.leave()
    assert [delete(), delete()] == [Code.NONE, Code.GROUP_ID_NOT_FOUND]
    assert group not in listed()
    assert client.committed(group, topic) == -1


def test_an_offset_is_stored_as_kafka_stores_it(client, topic):
    # Java's hash of "test" is 3556498, and the topic has three partitions.
    client.await_coordinator("test")
    assert client.commit("test", topic, 42) == Code.NONE
    stored = {record.key: record.value for record in client.read("__consumer_offsets", 3556498 % 3)}
    key = struct.pack(f">hh4sh{len(topic)}si", 1, 4, b"test", len(topic), topic.encode(), 0)
    version, offset, leader_epoch, metadata_length, _ = struct.unpack(">hqihq", stored[key])
    assert (version, offset, leader_epoch, metadata_length) == (3, 42, -1, 0)


@pytest.mark.zooka_only
def test_a_group_that_is_named_many_times_is_answered_once(client, group):
    asked = [{"group_id": group, "topics": None}] * 3
    assert len(client.call("OffsetFetch", 8, groups=asked).groups) == 1
    assert len(client.call("DescribeGroups", 5, groups=[group] * 3).groups) == 1

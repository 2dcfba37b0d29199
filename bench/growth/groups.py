"""Many groups, and many members in one group of either protocol."""

import random
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from growth.brokers import Population
from growth.comparison import Work
from growth.requests import TAKE, all_fine, call_all, call_apart
from harness.client import Client
from harness.codes import Code
from harness.wait import until

_TOPIC = "read"
_GROUP = "large"
_PATIENCE_MS = 600_000
_LEAVING = -1
_VISITS = 2


@dataclass
class _Member:
    group: str
    id: str
    # The generation, in the classic protocol.
    epoch: int
    share: list[Any] = field(default_factory=list)


class _Coordinated(Population):
    """Members on one coordinator. Each group has committed the offset 1."""

    members: list[_Member]

    def prepare(self, partitions: int) -> None:
        self.create_topic("__consumer_offsets", configs={"cleanup.policy": "compact"})
        self.create_topic(_TOPIC, partitions)
        self.client.await_coordinator(_GROUP)

    def some(self) -> list[_Member]:
        return random.choices(self.members, k=TAKE)

    def commit(self, members: Iterable[_Member]) -> int:
        topics = [{"name": _TOPIC, "partitions": [{"committed_offset": 1}]}]
        requests = (
            {
                "group_id": each.group,
                "member_id": each.id,
                "generation_id_or_member_epoch": each.epoch,
                "topics": topics,
            }
            for each in members
        )
        answers = call_all(self.client, "OffsetCommit", 9, requests)
        return all_fine([answer.topics[0].partitions[0] for answer in answers])

    def is_served(self, client: Client) -> bool:
        last = self.members[-1]
        if client.call("OffsetFetch", 7, group_id=last.group).error_code != Code.NONE:
            return False
        assert client.committed(last.group, _TOPIC) == 1
        member = {"member_id": last.id, "generation_id_or_member_epoch": last.epoch}
        code = client.commit(last.group, _TOPIC, 1, version=9, **member)
        assert code != Code.UNKNOWN_MEMBER_ID, "the coordinator forgot a member"
        return code == Code.NONE


class _OfConsumerProtocol(_Coordinated):
    # A change of a group is answered after its next write, which only requests on different
    # connections can share.
    connection_each = False

    def join(self, groups: list[str]) -> list[_Member]:
        joining = {
            "rebalance_timeout_ms": _PATIENCE_MS,
            "subscribed_topic_names": [_TOPIC],
            "topic_partitions": [],
        }
        answers = self._send_heartbeats({"group_id": group, **joining} for group in groups)
        return [
            _Member(group, answer.member_id, answer.member_epoch, _share_in(answer))
            for group, answer in zip(groups, answers, strict=True)
        ]

    def beat(self, members: list[_Member]) -> int:
        """Send what each member holds, and have it take what it is given."""
        requests = ({**_identity(each), "topic_partitions": each.share} for each in members)
        for member, answer in zip(members, self._send_heartbeats(requests), strict=True):
            member.epoch = answer.member_epoch
            if answer.assignment:
                member.share = _share_in(answer)
        return len(members)

    def visit(self, group: str) -> None:
        [visitor] = self.join([group])
        self._send_heartbeats([{**_identity(visitor), "member_epoch": _LEAVING}])

    def _send_heartbeats(self, requests: Iterable[Any]) -> list[Any]:
        if self.connection_each:
            answers = call_apart(self.broker, "ConsumerGroupHeartbeat", 0, list(requests))
        else:
            answers = call_all(self.client, "ConsumerGroupHeartbeat", 0, requests)
        all_fine(answers)
        return answers


class Groups(_OfConsumerProtocol):
    def fill(self) -> None:
        self.prepare(partitions=1)
        self.members = self.join([f"group{number}" for number in range(self.size)])
        self.commit(self.members)

    def works(self) -> Mapping[str, Work]:
        return {
            "heartbeat": lambda: self.beat(self.some()),
            "offset commit": lambda: self.commit(self.some()),
            "offset fetch": self._fetch_offsets,
        }

    def _fetch_offsets(self) -> int:
        requests = ({"group_id": each.group, "topics": None} for each in self.some())
        answers = call_all(self.client, "OffsetFetch", 7, requests)
        assert {answer.topics[0].partitions[0].committed_offset for answer in answers} == {1}
        return TAKE


class ConsumerMembers(_OfConsumerProtocol):
    """The topic has a partition for each member."""

    def fill(self) -> None:
        self.prepare(partitions=self.size)
        self.connection_each = True
        self.members = self.join([_GROUP] * self.size)
        until(self._is_even, "each member to hold one partition")
        self.connection_each = False
        self.commit(self.members[-1:])

    def works(self) -> Mapping[str, Work]:
        return {
            "heartbeat": lambda: self.beat(self.some()),
            "offset commit": lambda: self.commit(self.some()),
            "member that joins and leaves": self._visit_often,
        }

    def _is_even(self) -> bool:
        self.beat(self.members)
        held = ([i for topic in each.share for i in topic["partitions"]] for each in self.members)
        return sorted(held) == [[index] for index in range(self.size)]

    def _visit_often(self) -> int:
        for _ in range(_VISITS):
            self.visit(_GROUP)
        return _VISITS


class ClassicMembers(_Coordinated):
    def fill(self) -> None:
        self.prepare(partitions=1)
        self.members = []
        # A group's first rebalance does not wait for all that have an id, as later ones do.
        for newcomers in (1, self.size - 1):
            answers = call_all(self.client, "JoinGroup", 7, [_joining("")] * newcomers)
            assert all(answer.error_code == Code.MEMBER_ID_REQUIRED for answer in answers)
            self.members += [_Member(_GROUP, answer.member_id, -1) for answer in answers]
            self._rebalance()
        self.commit(self.members[-1:])

    def works(self) -> Mapping[str, Work]:
        return {
            "heartbeat": self._beat,
            "offset commit": lambda: self.commit(self.some()),
            "member in a rebalance": self._rebalance,
        }

    def _beat(self) -> int:
        return all_fine(call_all(self.client, "Heartbeat", 4, map(_in_generation, self.some())))

    def _rebalance(self) -> int:
        """Every member joins and gets its share, on one connection of its own."""
        with ExitStack() as connections:
            clients = [connections.enter_context(self.broker.connect()) for _ in self.members]
            pairs = list(zip(clients, self.members, strict=True))
            for client, member in pairs:
                client.send("JoinGroup", 7, **_joining(member.id))
            answers = [client.receive() for client in clients]
            all_fine(answers)
            assert sum(len(answer.members) for answer in answers) == len(self.members)
            shares = [{"member_id": m.id, "assignment": m.id.encode()} for m in self.members]
            for (client, member), answer in zip(pairs, answers, strict=True):
                member.epoch = answer.generation_id
                given = shares if answer.leader == member.id else []
                client.send("SyncGroup", 4, **_in_generation(member), assignments=given)
            for client, member in pairs:
                assert client.receive().assignment == member.id.encode()
        return len(self.members)


def _identity(member: _Member) -> dict[str, Any]:
    return {"group_id": member.group, "member_id": member.id, "member_epoch": member.epoch}


def _share_in(answer: Any) -> list[Any]:
    return [vars(topic) for topic in answer.assignment.topic_partitions]


def _in_generation(member: _Member) -> dict[str, Any]:
    return {"group_id": member.group, "member_id": member.id, "generation_id": member.epoch}


def _joining(member_id: str) -> dict[str, Any]:
    return {
        "group_id": _GROUP,
        "member_id": member_id,
        "session_timeout_ms": _PATIENCE_MS,
        "rebalance_timeout_ms": _PATIENCE_MS,
        "protocol_type": "bench",
        # A subscription that differs from the last one starts a rebalance.
        "protocols": [{"name": "any", "metadata": random.randbytes(16)}],
    }

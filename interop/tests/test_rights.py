"""Every request at every version: from a stranger, without each right it needs, and with all."""

# A row of the table is one line.
# ruff: noqa: E501

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import pytest

from harness import schema
from harness.acls import Guarded, acl, acl_filter, grant
from harness.batches import batch
from harness.client import LATEST, Client, fetch_fields, produce_fields
from harness.codes import Code
from harness.transactions import Producer
from harness.wait import until

# Users are granted their rights on this prefix. The broker has all of these but `ABSENT`.
PREFIX = "r-"
TOPIC, ABSENT, GROUP, WRITER = "r-topic", "r-absent", "r-group", "r-writer"
REFUSALS = {"Topic": 29, "Group": 30, "Cluster": 31, "TransactionalId": 53, "User": 65}
BEFORE_LOGIN = {"ApiVersions", "SaslHandshake"}


@dataclass(frozen=True)
class Row:
    api: str
    needs: str
    # A function is given the topic's id.
    fields: dict[str, Any] | Callable[[bytes], dict[str, Any]]
    versions: range = range(100)
    # For a request that leaves things out in place of refusing: whether the answer has them.
    shows: Callable[[Any], Any] | None = None
    # Where the code is not that of the missing right's resource.
    refusal: int | None = None

    @property
    def rights(self):
        return [right for right in self.needs.split(", ") if right]


def since(version):
    return range(version, 100)


def topics(name=TOPIC, key="name", **fields):
    return {"topics": [{key: name, **fields}]}


def new_topic(**more):
    topic = topics(ABSENT, num_partitions=1, replication_factor=1)
    return {**topic, "validate_only": True, "timeout_ms": 60_000, **more}


def settings_of(kind, name, **more):
    return {"resources": [{"resource_type": kind, "resource_name": name, **more}]}


def offsets_of(topic):
    wanted = topic and [{"name": topic, "partition_indexes": [0]}]
    return {"group_id": GROUP, "topics": wanted, "groups": [{"group_id": GROUP, "topics": wanted}]}


def coordinator_of(key, key_type):
    return {"key": key, "coordinator_keys": [key], "key_type": key_type}


def addition(topic):
    # No producer has this id, so the transaction stays as it is.
    fields = {"transactional_id": WRITER, "producer_id": 1 << 40, **topics(topic, partitions=[0])}
    return {"transactions": [fields]} | {f"v3_and_below_{k}": v for k, v in fields.items()}


STALE = {"controller_epoch": 0, "broker_epoch": -1}
WRITE_TOPIC, READ_TOPIC, SEE_TOPIC = "Write Topic", "Read Topic", "Describe Topic"
READ_GROUP, SEE_GROUP = "Read Group", "Describe Group"
WRITE_ID, SEE_ID = "Write TransactionalId", "Describe TransactionalId"
BROKER, ALTER, SEE = "ClusterAction Cluster", "Alter Cluster", "Describe Cluster"
MEMBER = {"group_id": GROUP, "member_id": "m"}
OTHER_WRITER = {"transactional_id": WRITER, "producer_id": 1 << 40}
IN_TRANSACTION = batch(b"v", producer_id=1 << 40, producer_epoch=0, sequence=0, transactional=True)
MARKERS = {"markers": [{"producer_id": 1 << 40, **topics(ABSENT, partition_indexes=[0])}]}
QUOTA = {"entity": [{"entity_type": "user", "entity_name": "someone"}], "ops": []}
NOBODYS = acl_filter(principal_filter="User:unknown")
DELETION = {"topic_names": [ABSENT], **topics(ABSENT)}
TOKEN = {"owner_principal_type": "User", "owner_principal_name": "owner", "max_lifetime_ms": -1}
OWNERS = {"owners": [{"principal_type": "User", "principal_name": "owner"}]}
COMMITS = [{"name": name, "partitions": [{}]} for name in (TOPIC, ABSENT)]

ROWS = [
    # A topic that exists and one that does not are refused alike.
    *(
        row
        for name in (TOPIC, ABSENT)
        for row in [
            Row("Produce", WRITE_TOPIC, produce_fields(name, batch(b"v")), since(3)),
            Row("Fetch", READ_TOPIC, fetch_fields(name), range(13)),
            Row("ListOffsets", SEE_TOPIC, {"replica_id": -1, **topics(name, partitions=[{"timestamp": LATEST}])}),
            Row("Metadata", SEE_TOPIC, {**topics(name), "allow_auto_topic_creation": False}, since(4)),
            Row("OffsetFetch", f"{SEE_GROUP}, {SEE_TOPIC}", offsets_of(name)),
            Row("DeleteRecords", "Delete Topic", topics(name, partitions=[{}])),
            Row("OffsetForLeaderEpoch", SEE_TOPIC, topics(name, "topic", partitions=[{}])),
            Row("AddPartitionsToTxn", f"{WRITE_ID}, {WRITE_TOPIC}", addition(name), range(4)),
            Row("DescribeConfigs", "DescribeConfigs Topic", settings_of(2, name)),
            Row("AlterConfigs", "AlterConfigs Topic", settings_of(2, name)),
            Row("IncrementalAlterConfigs", "AlterConfigs Topic", settings_of(2, name)),
            Row("CreatePartitions", "Alter Topic", topics(name, count=1, assignments=None)),
            Row("DescribeProducers", READ_TOPIC, topics(name, partition_indexes=[0])),
        ]
    ),
    Row("Produce", f"{WRITE_ID}, {WRITE_TOPIC}", {**produce_fields(TOPIC, IN_TRANSACTION), "transactional_id": WRITER}, since(3)),
    Row("Fetch", READ_TOPIC, fetch_fields, since(13)),
    Row("Fetch", BROKER, {**fetch_fields(ABSENT), "replica_id": 7}, range(13), refusal=29),
    Row("Fetch", BROKER, {**fetch_fields(b"x" * 16), "replica_state": {"replica_id": 7}}, since(15), refusal=29),
    Row("Metadata", SEE_TOPIC, topics(), range(4)),
    Row("Metadata", SEE_TOPIC, {"topics": None}, since(1), lambda answer: answer.topics),
    Row("Metadata", SEE_TOPIC, lambda id: topics(None, topic_id=id), since(12), lambda answer: answer.topics[0].name),
    Row("Metadata", SEE, {"topics": [], "include_cluster_authorized_operations": True}, range(8, 11), lambda answer: answer.cluster_authorized_operations),
    Row("Metadata", "Alter Topic", {**topics(), "include_topic_authorized_operations": True}, since(8), lambda answer: max(answer.topics[0].topic_authorized_operations, 0)),
    Row("DescribeCluster", ALTER, {"include_cluster_authorized_operations": True}, shows=lambda answer: answer.cluster_authorized_operations),
    Row("ApiVersions", "", {"client_software_name": "a", "client_software_version": "1"}),
    Row("LeaderAndIsr", BROKER, STALE),
    Row("StopReplica", BROKER, STALE),
    Row("UpdateMetadata", BROKER, STALE),
    Row("ControlledShutdown", BROKER, {"broker_id": 7, "broker_epoch": -1}),
    Row("AlterPartition", BROKER, {"broker_id": 7}),
    Row("AllocateProducerIds", BROKER, {"broker_id": 1, "broker_epoch": 1}),
    Row("OffsetForLeaderEpoch", BROKER, topics(key="topic", partitions=[{}]), refusal=29),
    Row("OffsetCommit", f"{READ_GROUP}, {READ_TOPIC}", {"group_id": GROUP, "topics": COMMITS}),
    Row("OffsetFetch", f"{SEE_GROUP}, {SEE_TOPIC}", offsets_of(None), range(2, 8), lambda answer: answer.topics),
    Row("OffsetDelete", f"Delete Group, {READ_TOPIC}", {"group_id": GROUP, "topics": COMMITS[1:]}),
    Row("FindCoordinator", SEE_GROUP, coordinator_of(GROUP, 0)),
    Row("FindCoordinator", SEE_ID, coordinator_of(WRITER, 1), since(1)),
    Row("JoinGroup", READ_GROUP, {"group_id": GROUP}),
    Row("Heartbeat", READ_GROUP, MEMBER),
    Row("LeaveGroup", READ_GROUP, {**MEMBER, "members": [{"member_id": "m"}]}),
    Row("SyncGroup", READ_GROUP, {**MEMBER, "protocol_type": "a", "protocol_name": "b"}),
    Row("DescribeGroups", SEE_GROUP, {"groups": [GROUP]}),
    Row("DescribeGroups", READ_GROUP, {"groups": [GROUP], "include_authorized_operations": True}, since(3), lambda answer: max(answer.groups[0].authorized_operations, 0)),
    Row("ListGroups", SEE_GROUP, {}, shows=lambda answer: [each.group_id for each in answer.groups]),
    Row("ListGroups", SEE, {}, shows=lambda answer: [each.group_id for each in answer.groups]),
    Row("DeleteGroups", "Delete Group", {"groups_names": [ABSENT]}),
    Row("CreateTopics", "Create Topic", new_topic(), since(1)),
    Row("CreateTopics", "Create Cluster", new_topic(), since(1), refusal=29),
    Row("CreateTopics", "Create Topic, DescribeConfigs Topic", new_topic(), since(5), lambda answer: bool(answer.topics[0].configs)),
    Row("DeleteTopics", "Delete Topic", DELETION),
    Row("InitProducerId", WRITE_TOPIC, {"transactional_id": None}, refusal=31),
    Row("InitProducerId", "IdempotentWrite Cluster", {"transactional_id": None}),
    Row("InitProducerId", WRITE_ID, {"transactional_id": WRITER}),
    Row("AddPartitionsToTxn", BROKER, addition(TOPIC), since(4)),
    Row("AddOffsetsToTxn", f"{WRITE_ID}, {READ_GROUP}", {**OTHER_WRITER, "group_id": GROUP}),
    Row("EndTxn", WRITE_ID, OTHER_WRITER),
    Row("TxnOffsetCommit", f"{WRITE_ID}, {READ_GROUP}, {READ_TOPIC}", {**OTHER_WRITER, "group_id": GROUP, "topics": COMMITS[1:]}),
    Row("WriteTxnMarkers", BROKER, MARKERS),
    Row("WriteTxnMarkers", ALTER, MARKERS),
    Row("DescribeTransactions", SEE_ID, {"transactional_ids": [WRITER]}),
    Row("DescribeTransactions", f"{SEE_ID}, {SEE_TOPIC}", {"transactional_ids": [WRITER]}, shows=lambda answer: len(answer.transaction_states[0].topics)),
    Row("ListTransactions", SEE_ID, {}, shows=lambda answer: len(answer.transaction_states)),
    Row("DescribeAcls", SEE, NOBODYS),
    Row("CreateAcls", ALTER, {"creations": [acl("Deny someone Read Topic other")]}),
    Row("DeleteAcls", ALTER, {"filters": [NOBODYS]}),
    Row("DescribeConfigs", "DescribeConfigs Cluster", settings_of(4, "")),
    Row("AlterConfigs", "AlterConfigs Cluster", settings_of(4, "")),
    Row("IncrementalAlterConfigs", "AlterConfigs Cluster", settings_of(4, "")),
    Row("DescribeClientQuotas", "DescribeConfigs Cluster", {}),
    Row("AlterClientQuotas", "AlterConfigs Cluster", {"entries": [QUOTA], "validate_only": True}),
    Row("AlterReplicaLogDirs", ALTER, {"dirs": [{"path": "/absent", **topics(partitions=[0])}]}),
    Row("DescribeLogDirs", SEE, {"topics": None}, range(3), lambda answer: len(answer.results)),
    Row("DescribeLogDirs", SEE, {"topics": None}, since(3)),
    Row("ElectLeaders", ALTER, {"topic_partitions": [{"topic": TOPIC, "partitions": [0]}]}),
    Row("AlterPartitionReassignments", ALTER, topics(partitions=[{"replicas": None}])),
    Row("ListPartitionReassignments", SEE, {"topics": None}),
    Row("UpdateFeatures", ALTER, {}),
    Row("DescribeQuorum", SEE, {}),
    # The schemas are those of Kafka 3.9, which has only their first version.
    Row("ConsumerGroupHeartbeat", f"{READ_GROUP}, {SEE_TOPIC}", {**MEMBER, "member_epoch": 5, "subscribed_topic_names": [TOPIC]}, range(1)),
    Row("ConsumerGroupDescribe", SEE_GROUP, {"group_ids": [GROUP]}, range(1)),
    # Every login here sends it, and a second one begins another login.
    Row("SaslHandshake", "", {"mechanism": "PLAIN"}, range(0)),
    Row("SaslAuthenticate", "", {}),
    Row("DescribeUserScramCredentials", SEE, {"users": [{"name": "someone"}]}),
    Row("AlterUserScramCredentials", ALTER, {"deletions": [{"name": "someone", "mechanism": 1}]}),
    Row("CreateDelegationToken", "CreateTokens User", TOKEN, since(3)),
    Row("DescribeDelegationToken", "DescribeTokens User", OWNERS, shows=lambda answer: answer.tokens),
    Row("DescribeDelegationToken", "Describe DelegationToken", OWNERS, shows=lambda answer: answer.tokens),
    Row("RenewDelegationToken", "", {"hmac": b"unknown"}),
    Row("ExpireDelegationToken", "", {"hmac": b"unknown"}),
]  # fmt: skip


def cases(row):
    """Yield each right that a user lacks, or None for no lack, with the rights that it has."""
    for lacking in [*row.rights, None]:
        yield lacking, frozenset(row.rights) - {lacking}


USERS = {
    rights: f"user{number}"
    for number, rights in enumerate(dict.fromkeys(has for row in ROWS for _, has in cases(row)))
}


def codes_in(value):
    if isinstance(value, list):
        return {code for item in value for code in codes_in(item)}
    if isinstance(value, SimpleNamespace):
        own = {getattr(value, name, Code.NONE) for name in ("error_code", "partition_error_code")}
        return (own | codes_in(list(vars(value).values()))) - {Code.NONE}
    return set()


def advertised(client):
    names = {api.key: api.name for api in schema.apis().values()}
    offers = client.call("ApiVersions", 0).api_keys
    return {names[each.api_key]: range(each.max_version + 1) for each in offers}


def prepare(client):
    """Create the resources and grant the rights. Return the topic's id."""
    new = {"name": TOPIC, "num_partitions": 1, "replication_factor": 1}
    client.new_producer_id()
    client.call("CreateTopics", 7, topics=[new], timeout_ms=60_000)
    client.await_topic(TOPIC)
    for group in (GROUP, ABSENT):
        client.await_coordinator(group)
    assert client.commit(GROUP, TOPIC, 0) == Code.NONE
    producer = Producer(client, WRITER)
    assert (producer.init(), producer.add(TOPIC)) == (Code.NONE, Code.NONE)
    scopes = {"Cluster": "", "User": "User:*", "DelegationToken": "*"}
    grant(
        client,
        *(
            f"Allow {user} {right} {scopes.get(right.split()[1], PREFIX + '*')}"
            for rights, user in USERS.items()
            for right in rights
        ),
    )
    return client.metadata(TOPIC).topic_id


def try_everything(lab, kind):
    """Return the codes and what is shown, by row, version and the right that was lacking."""
    guarded = Guarded(lab, USERS.values(), {"delegation.token.secret.key": "key"}, kind=kind)
    with guarded.broker.connect() as client:
        offered, topic_id = advertised(client), prepare(client)
    if kind == "zooka":
        assert offered.keys() <= {row.api for row in ROWS}, "each request needs a row"
    else:
        # With ZooKeeper, Kafka 3.9 offers these only to refuse their version.
        offered = {api: each for api, each in offered.items() if "ConsumerGroup" not in api}
    outcomes = {}
    for number, row in enumerate(ROWS):
        fields = row.fields(topic_id) if callable(row.fields) else row.fields
        versions = [version for version in offered.get(row.api, []) if version in row.versions]
        if versions and row.api not in BEFORE_LOGIN:
            with Client(guarded.address) as stranger:
                stranger.send(row.api, versions[-1], **fields)
                assert stranger.hangs_up(), f"{row.api} is served before a login"
        for lacking, rights in cases(row):
            with guarded.connect(USERS[rights]) as client:
                for version in versions:
                    answer = client.call(row.api, version, **fields)
                    shown = row.shows and row.shows(answer)
                    shown = shown if isinstance(shown, int) else bool(shown)
                    outcomes[row.api, number, version, lacking] = (codes_in(answer), shown)
    guarded.broker.kill()
    return outcomes


def check(outcomes):
    wrong = {}
    for key, (codes, shown) in outcomes.items():
        row, lacking = ROWS[key[1]], key[3]
        if lacking is None:
            is_right = shown if row.shows else not codes & {*REFUSALS.values()}
        elif row.shows:
            is_right = not shown
        else:
            is_right = codes == {row.refusal or REFUSALS[lacking.split()[1]]}
        if not is_right:
            wrong[key] = (codes, shown)
    assert not wrong


@pytest.mark.zooka_only
def test_every_answer_that_can_tells_of_a_throttle(own_lab):
    broker = own_lab.broker()
    with broker.connect() as client:
        offered = advertised(client)
        entity = [{"entity_type": "user", "entity_name": None}]
        ops = [{"key": "request_percentage", "value": 1e-9}]
        client.call("AlterClientQuotas", 1, entries=[{"entity": entity, "ops": ops}])
    rows = [row for row in ROWS if BROKER not in row.needs and not callable(row.fields)]
    for row in {row.api: row for row in rows}.values():
        for version in set(offered.get(row.api, [])) & set(row.versions):
            until(partial(is_told, broker, row, version), f"a throttle in {row.api} v{version}")


def is_told(broker, row, version):
    # A new connection is not muted.
    with broker.connect() as client:
        return getattr(client.call(row.api, version, **row.fields), "throttle_time_ms", True)


def test_each_request_needs_the_rights_in_its_row(own_lab, server):
    check(try_everything(own_lab, server))


@pytest.mark.slow
@pytest.mark.zooka_only
def test_the_codes_are_kafkas(own_lab):
    ours, kafkas = (try_everything(own_lab, kind) for kind in ("zooka", "kafka"))
    check(kafkas)
    assert {key: (ours[key], each) for key, each in kafkas.items() if ours[key] != each} == {}

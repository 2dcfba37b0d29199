"""Every advertised request is answered at every version, in the layout of Kafka's schemas."""

from types import SimpleNamespace

import pytest

from harness import schema
from harness.batches import batch
from harness.client import LATEST, fetch_fields, fresh_name, produce_fields
from harness.codes import Code
from harness.connection import framed, request

# Envelope is of use only in a migration to KRaft.
NOT_SERVED = {"Envelope"}
# Earlier versions carry old message formats, or keep offsets in ZooKeeper.
SUCCEEDS_FROM = {"Produce": 3, "OffsetCommit": 1, "OffsetFetch": 1}
# Other requests are sent with default fields, but Kafka does not answer these two that way.
LEAST_FIELDS = {
    "AddPartitionsToTxn": {"transactions": [{"transactional_id": "t", "topics": []}]},
    "DescribeAcls": dict.fromkeys(["resource_type_filter", "operation", "permission_type"], 1),
}


def sound_request(api, version, client, topic, group):
    """Return the fields of a request that must succeed, or None if this file knows none."""
    named = {"name": topic, "partition_indexes": [0]}
    match api:
        case "Produce":
            return produce_fields(topic, batch(b"value"))
        case "Fetch":
            return fetch_fields(topic if version < 13 else client.metadata(topic).topic_id)
        case "ListOffsets":
            wanted = [{"name": topic, "partitions": [{"timestamp": LATEST}]}]
            return {"replica_id": -1, "topics": wanted}
        case "Metadata":
            return {"topics": [{"name": topic}]}
        case "OffsetCommit":
            return {"group_id": group, "topics": [{"name": topic, "partitions": [{}]}]}
        case "OffsetFetch":
            groups = [{"group_id": group, "topics": [named]}]
            return {"group_id": group, "topics": [named], "groups": groups}
        case "FindCoordinator":
            return {"key": group, "coordinator_keys": [group]}
        case "DescribeGroups":
            return {"groups": [group]}
        case "DeleteGroups":
            client.commit(group, topic, 0)
            return {"groups_names": [group]}
        case "ApiVersions":
            return {"client_software_name": "interop", "client_software_version": "1"}
        case "CreateTopics":
            new = {"name": fresh_name("new"), "num_partitions": 1, "replication_factor": 1}
            return {"topics": [new], "timeout_ms": 60_000}
        case "DeleteTopics":
            doomed = client.create_topic()
            return {"topics": [{"name": doomed}], "topic_names": [doomed], "timeout_ms": 60_000}
        case "CreatePartitions":
            grown = {"name": client.create_topic(), "count": 2, "assignments": None}
            return {"topics": [grown], "timeout_ms": 60_000}
        case "InitProducerId":
            client.new_producer_id()
            return {"transactional_id": None}
        case "OffsetForLeaderEpoch":
            return {"topics": [{"topic": topic, "partitions": [{}]}]}
        case "DescribeConfigs":
            resource = {"resource_type": 2, "resource_name": topic, "configuration_keys": None}
            return {"resources": [resource], "include_synonyms": True}
        case "DescribeLogDirs":
            return {"topics": None}
        case "ListGroups" | "DescribeCluster":
            return {}
    return None


def error_codes(value):
    """Return every error code in a response, at any depth."""
    if isinstance(value, list):
        return {code for item in value for code in error_codes(item)}
    if isinstance(value, SimpleNamespace):
        own = {value.error_code} if hasattr(value, "error_code") else set()
        return own | error_codes(list(vars(value).values()))
    return set()


def test_all_that_kafka_offers_is_offered_at_every_version(client):
    offered, kafkas = client.offered(), schema.in_zookeeper_mode()
    assert {"Produce", "LeaderAndIsr", "ConsumerGroupHeartbeat"} <= kafkas.keys()
    lacking = {api for api in kafkas if not set(kafkas[api]) <= set(offered.get(api, ()))}
    assert lacking <= NOT_SERVED


def test_every_advertised_version_is_answered(broker, client, topic, group, subtests):
    # Outside a migration, Kafka hangs up on the Envelope that it advertises.
    apis = {api: versions for api, versions in client.offered().items() if api != "Envelope"}
    for api, versions in apis.items():
        # Kafka 4's clients try the versions for which Kafka 3.9 has no schema.
        for version in sorted(set(versions) & set(schema.message(f"{api}Request").versions)):
            with subtests.test(api=api, version=version), broker.connect() as connection:
                fields = sound_request(api, version, client, topic, group)
                answer = connection.call(api, version, **(fields or LEAST_FIELDS.get(api, {})))
                if fields is not None and version >= SUCCEEDS_FROM.get(api, 0):
                    assert error_codes(answer) == {Code.NONE}, answer


def test_api_versions_from_the_future_names_the_versions_to_use(client):
    client.send("ApiVersions", 99)
    refusal = client.receive(layout=0)
    assert refusal.error_code == Code.UNSUPPORTED_VERSION
    assert refusal.api_keys == [SimpleNamespace(api_key=18, min_version=0, max_version=4)]
    retry = client.call("ApiVersions", 4, client_software_name="a", client_software_version="1")
    assert retry.error_code == Code.NONE


@pytest.mark.parametrize("api", ["Metadata", "Produce"])
def test_any_other_request_from_the_future_closes_the_connection(client, api):
    client.socket.sendall(framed(request(api, 99)))
    assert client.hangs_up()

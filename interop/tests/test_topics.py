"""Topics, and the requests that describe a cluster, by raw requests."""

import pytest

from harness.batches import batch
from harness.client import fresh_name
from harness.codes import Code
from harness.wait import until

TOPIC_RESOURCE, BROKER_RESOURCE = 2, 4
SET_ON_TOPIC, SET_IN_FILE, DEFAULT = 1, 4, 5


def create(client, name, *, version=7, validate_only=False, **fields):
    topic = {"name": name, "num_partitions": -1, "replication_factor": -1, **fields}
    request = {"topics": [topic], "timeout_ms": 60_000, "validate_only": validate_only}
    return client.call("CreateTopics", version, **request).topics[0]


def describe_configs(client, resource_type, name):
    resource = {"resource_type": resource_type, "resource_name": name, "configuration_keys": None}
    [result] = client.call("DescribeConfigs", 4, resources=[resource]).results
    return {config.name: (config.value, config.config_source) for config in result.configs}


@pytest.mark.parametrize(("version", "create"), [(12, True), (3, False)])
def test_metadata_creates_a_missing_topic(client, version, create):
    name = fresh_name("auto")
    first = client.metadata(name, create=create, version=version)
    assert (first.error_code, first.partitions) == (Code.LEADER_NOT_AVAILABLE, [])
    client.await_topic(name, partitions=2)
    partitions = client.metadata(name).partitions
    assert [(p.leader_id, p.replica_nodes, p.isr_nodes) for p in partitions] == [(1, [1], [1])] * 2


def test_metadata_creates_nothing_unless_allowed(client):
    name = fresh_name("missing")
    assert client.metadata(name).error_code == Code.UNKNOWN_TOPIC_OR_PARTITION
    assert create(client, name).error_code == Code.NONE


@pytest.mark.parametrize("name", ["a b", "..", "../escape", "x" * 250, "é"])
def test_an_illegal_name_is_refused(client, name):
    assert client.metadata(name, create=True).error_code == Code.INVALID_TOPIC_EXCEPTION
    assert create(client, name).error_code == Code.INVALID_TOPIC_EXCEPTION


@pytest.mark.parametrize("version", [0, 3, 4, 5, 7])
def test_minus_one_means_the_defaults(client, version):
    name = fresh_name("defaults")
    result = create(client, name, version=version)
    assert result.error_code == Code.NONE
    if version >= 5:
        assert (result.num_partitions, result.replication_factor) == (2, 1)
    client.await_topic(name, partitions=2)


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"num_partitions": 0}, Code.INVALID_PARTITIONS),
        ({"replication_factor": 2}, Code.INVALID_REPLICATION_FACTOR),
        ({"configs": [{"name": "retention.ms", "value": "soon"}]}, Code.INVALID_CONFIG),
        ({"configs": [{"name": "no.such.key", "value": "1"}]}, Code.INVALID_CONFIG),
        ({"validate_only": True}, Code.NONE),
    ],
)
def test_a_refused_or_only_validated_topic_is_not_made(client, fields, code):
    name = fresh_name("refused")
    assert create(client, name, **fields).error_code == code
    assert create(client, name).error_code == Code.NONE


def test_a_name_in_use_is_refused(client, topic):
    assert create(client, topic).error_code == Code.TOPIC_ALREADY_EXISTS


def test_a_deleted_topic_leaves_nothing_to_its_successor(broker, client, topic, group):
    client.write(topic, b"old")
    assert client.commit(group, topic, 1) == Code.NONE
    old_id = client.metadata(topic).topic_id
    [deleted] = client.call("DeleteTopics", 5, topic_names=[topic], timeout_ms=60_000).responses
    assert deleted.error_code == Code.NONE
    until(lambda: not list(broker.log_dir.glob(f"{topic}-0")), "the directory to go")
    until(lambda: client.committed(group, topic) == -1, "the committed offset to go")
    until(lambda: create(client, topic).error_code == Code.NONE, "the name to be free")
    client.await_topic(topic, partitions=2)
    assert client.metadata(topic).topic_id != old_id
    assert client.values(topic) == []


def test_partitions_are_added_and_never_removed(client, topic):
    def grow(count):
        wanted = [{"name": topic, "count": count, "assignments": None}]
        return client.call("CreatePartitions", 3, topics=wanted, timeout_ms=60_000).results[0]

    client.write(topic, b"kept")
    assert grow(3).error_code == Code.NONE
    client.await_topic(topic, partitions=3)
    assert client.write(topic, b"new", partition=2) == 0
    assert grow(2).error_code == Code.INVALID_PARTITIONS
    assert client.values(topic) == [b"kept"]


def test_configs_name_their_source(client):
    topic = client.create_topic(configs={"retention.ms": 1234567})
    of_topic = describe_configs(client, TOPIC_RESOURCE, topic)
    assert of_topic["retention.ms"] == ("1234567", SET_ON_TOPIC)
    assert of_topic["segment.bytes"] == ("1073741824", DEFAULT)
    assert of_topic["file.delete.delay.ms"] == ("100", SET_IN_FILE)
    assert describe_configs(client, BROKER_RESOURCE, "1")["num.partitions"] == ("2", SET_IN_FILE)


def test_describe_cluster_agrees_with_metadata(broker, client):
    cluster, metadata = client.call("DescribeCluster", 1), client.call("Metadata", 12)
    assert (cluster.cluster_id, cluster.controller_id) == (metadata.cluster_id, 1)
    assert [(b.broker_id, f"{b.host}:{b.port}") for b in cluster.brokers] == [(1, broker.address)]


def test_describe_log_dirs(broker, client, topic):
    def describe(topics):
        [directory] = client.call("DescribeLogDirs", 4, topics=topics).results
        assert (directory.error_code, directory.log_dir) == (Code.NONE, str(broker.log_dir))
        assert 0 < directory.usable_bytes <= directory.total_bytes
        return {
            (t.name, p.partition_index): (p.partition_size, p.offset_lag, p.is_future_key)
            for t in directory.topics
            for p in t.partitions
        }

    client.produce(topic, batch(b"x"))
    assert describe(None)[topic, 0] == (69, 0, False)
    assert describe([]) == {}
    assert describe([{"topic": topic, "partitions": [0, 7]}]) == {(topic, 0): (69, 0, False)}

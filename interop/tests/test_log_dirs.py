"""Moving replicas between a broker's log directories."""

import pytest

from harness.codes import Code
from harness.wait import until

RATE = "replica.alter.log.dirs.io.max.bytes.per.second"
VALUES = [b"%d" % number * 1000 for number in range(30)]


def move(client, topic, path):
    dirs = [{"path": str(path), "topics": [{"name": topic, "partitions": [0]}]}]
    return client.call("AlterReplicaLogDirs", 2, dirs=dirs).results[0].partitions[0].error_code


def places(client, topic):
    """Return, for each directory that holds the replica, whether it is a future one."""
    results = client.call(
        "DescribeLogDirs", 4, topics=[{"topic": topic, "partitions": [0]}]
    ).results
    return {
        result.log_dir: partition.is_future_key
        for result in results
        for each in result.topics
        for partition in each.partitions
    }


def filled(own_lab, tmp_path, settings):
    dirs = [str(tmp_path / name) for name in "ab"]
    broker = own_lab.broker({"log.dirs": ",".join(dirs), **settings})
    with broker.connect() as client:
        topic = client.create_topic(configs={"segment.bytes": 8000, "max.message.bytes": 4000})
        for value in VALUES:
            client.write(topic, value)
        [source] = places(client, topic)
    return broker, topic, source, dirs[dirs[0] == source]


@pytest.mark.slow
def test_a_replica_moves_while_it_is_written(own_lab, tmp_path):
    broker, topic, source, target = filled(own_lab, tmp_path, {})
    written = list(VALUES)
    with broker.connect() as client:
        assert move(client, topic, tmp_path) == Code.LOG_DIR_NOT_FOUND
        assert move(client, "missing", target) == Code.UNKNOWN_TOPIC_OR_PARTITION
        for path in (target, source, target):
            assert move(client, topic, path) == Code.NONE

            def arrived(path=path):
                written.append(b"%d" % len(written))
                client.write(topic, written[-1])
                return places(client, topic) == {path: False}

            until(arrived, "the move")
        assert client.values(topic) == written
    broker.restart()
    with broker.connect() as client:
        client.await_topic(topic)
        assert (places(client, topic), client.values(topic)) == ({target: False}, written)


@pytest.mark.slow
def test_a_move_can_be_called_off_and_outlives_a_restart(own_lab, tmp_path):
    broker, topic, source, target = filled(own_lab, tmp_path, {"replica.fetch.max.bytes": 4000})

    def set_rate(client, rate):
        resource = {
            "resource_type": 4,
            "resource_name": "1",
            "configs": [{"name": RATE, "value": rate}],
        }
        [answer] = client.call("IncrementalAlterConfigs", 1, resources=[resource]).responses
        assert answer.error_code == Code.NONE

    with broker.connect() as client:
        set_rate(client, "1")
    broker.restart()
    with broker.connect() as client:
        client.await_topic(topic)
        for path, expected in [(target, {target: True}), (source, {}), (target, {target: True})]:
            assert move(client, topic, path) == Code.NONE
            assert places(client, topic) == {source: False, **expected}
    broker.restart()
    with broker.connect() as client:
        client.await_topic(topic)
        set_rate(client, "100000000")
        until(lambda: places(client, topic) == {target: False}, "the move")
        assert client.values(topic) == VALUES

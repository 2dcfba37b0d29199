"""A directory on which zooka and Apache Kafka are killed in turn."""

import pytest

from harness.client import EARLIEST
from harness.codes import Code
from harness.servers import kazoo
from harness.wait import until

pytestmark = [pytest.mark.zooka_only, pytest.mark.slow]

VALUES = [b"value %d" % index for index in range(10)]


def delete_records(broker, topic, offset):
    topics = [{"name": topic, "partitions": [{"partition_index": 0, "offset": offset}]}]
    with broker.connect() as client:

        def send_request():
            response = client.call("DeleteRecords", 1, topics=topics, timeout_ms=5000)
            return response.topics[0].partitions[0].error_code

        until(lambda: send_request() == Code.NONE, "a leader to delete the records")
    checkpoint = broker.log_dir / "log-start-offset-checkpoint"
    until(lambda: f"{topic} 0 {offset}" in checkpoint.read_text(), "the log start checkpoint")


def kill_and_replace(lab, broker, zookeeper, kind):
    broker.kill()
    with kazoo(zookeeper.address) as session:
        until(lambda: not session.get_children("/brokers/ids"), "the session to expire")
    lab.convert(broker, kind)
    broker.start()


def test_records_that_kafka_deleted_stay_deleted(own_lab):
    zookeeper = own_lab.zookeeper({"tickTime": 200})
    settings = {
        "zookeeper.session.timeout.ms": 4000,
        "log.initial.task.delay.ms": 100,
        "log.flush.start.offset.checkpoint.interval.ms": 200,
    }
    broker = own_lab.broker(settings, zookeeper=zookeeper.address)
    with broker.connect() as client:
        topic = client.create_topic()
        for value in VALUES:
            client.write(topic, value)
    delete_records(broker, topic, 1)
    high_watermarks = broker.log_dir / "replication-offset-checkpoint"
    until(
        lambda: high_watermarks.exists() and f"{topic} 0 10" in high_watermarks.read_text(),
        "a checkpoint",
    )
    kill_and_replace(own_lab, broker, zookeeper, "kafka")
    delete_records(broker, topic, 5)
    assert high_watermarks.read_text().endswith("\n")
    kill_and_replace(own_lab, broker, zookeeper, "zooka")
    with broker.connect() as client:
        until(lambda: client.list_offset(topic, EARLIEST).error_code == Code.NONE, "a leader")
        assert client.values(topic) == VALUES[5:]

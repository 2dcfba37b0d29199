"""A batch is acknowledged only if it is stored, whatever its sequence number."""

import logging
import os

import pytest
from confluent_kafka import KafkaException
from confluent_kafka import Producer as LibrdkafkaProducer

from harness import clients
from harness.batches import batch
from harness.client import produce_fields
from harness.cluster import Cluster, await_agreement
from harness.codes import Code
from harness.transactions import Producer, committed_values
from harness.wait import DEADLINE_SECONDS, until

pytestmark = pytest.mark.zooka_only


@pytest.mark.parametrize("restart", [False, True])
def test_a_sequence_number_of_an_aborted_transaction_is_rejected(own_lab, restart):
    broker = own_lab.broker()
    with broker.connect() as client:
        topic, producer = client.create_topic(), Producer(client)
        assert producer.init() == Code.NONE
        producer.write(topic, b"aborted")
        producer.finish(commit=False)
    if restart:
        broker.restart()
    with broker.connect() as producer.client:
        producer.client.await_topic(topic)
        assert producer.add(topic) == Code.NONE
        fields = produce_fields(topic, producer.batch(b"next", 0))
        response = producer.client.call("Produce", 11, transactional_id=producer.name, **fields)
        assert response.responses[0].partition_responses[0].error_code == Code.UNKNOWN_PRODUCER_ID


@pytest.mark.parametrize("values", [[b"one"], [b"one", b"two"]])
def test_librdkafka_aborts_and_continues_after_reusing_a_sequence_number(own_lab, caplog, values):
    brokers = own_lab.cluster(2)
    with Cluster(brokers) as cluster:
        cluster.await_agreement()
        topic = cluster.create_topic([1, 2])
        settings = {
            "bootstrap.servers": brokers[0].address,
            "transactional.id": "id",
            "request.timeout.ms": 200,
            "retry.backoff.ms": 2000,
            "retry.backoff.max.ms": 2000,
            "linger.ms": 100,
            "debug": "msg",
        }
        caplog.set_level(logging.DEBUG, "librdkafka")
        producer = LibrdkafkaProducer(settings, logger=logging.getLogger("librdkafka"))
        producer.init_transactions(DEADLINE_SECONDS)

        def run_transaction():
            producer.begin_transaction()
            for value in values:
                producer.produce(topic, value)
            producer.commit_transaction(DEADLINE_SECONDS)

        def has_timed_out():
            producer.poll(0)
            return "Request timed out" in caplog.text

        # A batch that the leader has stored times out, and the abort purges its retry.
        producer.begin_transaction()
        producer.produce(topic, b"acknowledged")
        producer.flush()
        brokers[1].pause()
        producer.produce(topic, b"timed out")
        until(has_timed_out, "the timeout")
        brokers[1].resume()
        producer.abort_transaction(DEADLINE_SECONDS)

        with pytest.raises(KafkaException) as failure:
            run_transaction()
        assert failure.value.args[0].txn_requires_abort()
        producer.abort_transaction(DEADLINE_SECONDS)
        run_transaction()
        with brokers[0].connect() as client:
            assert until(lambda: committed_values(client, topic), "the commit marker") == values


@pytest.mark.parametrize("earlier_values", [[], [b"of another producer"]])
def test_a_second_batch_cannot_overtake_the_first(client, topic, earlier_values):
    for value in earlier_values:
        client.write(
            topic, value, producer_id=client.new_producer_id(), producer_epoch=0, sequence=0
        )
    producer = {"producer_id": client.new_producer_id(), "producer_epoch": 0}
    batches = [batch(b"%d" % sequence, sequence=sequence, **producer) for sequence in range(2)]
    codes = [client.produce(topic, batches[index]).error_code for index in (1, 0, 1)]
    assert codes == [Code.NOT_ENOUGH_REPLICAS, Code.NONE, Code.NONE]
    assert client.values(topic) == [*earlier_values, b"0", b"1"]


def recreate_topic(client, topic, broker_id):
    client.call("DeleteTopics", 5, topic_names=[topic], timeout_ms=60_000)
    assignments = [{"partition_index": 0, "broker_ids": [broker_id]}]
    new_topic = {
        "name": topic,
        "num_partitions": -1,
        "replication_factor": -1,
        "assignments": assignments,
    }
    [result] = client.call("CreateTopics", 7, topics=[new_topic], timeout_ms=60_000).topics
    assert result.error_code == Code.NONE


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("new_leader_id", [1, 2])
def test_librdkafka_continues_its_sequence_in_a_recreated_topic(own_lab, new_leader_id, restart):
    brokers = own_lab.cluster(2)
    with Cluster(brokers) as cluster:
        controller = cluster.brokers[await_agreement(brokers)]
        topic, new_leader = cluster.create_topic([1]), cluster.brokers[new_leader_id]
    settings = {
        "bootstrap.servers": brokers[0].address,
        "enable.idempotence": True,
        "batch.num.messages": 1,
        "reconnect.backoff.max.ms": 200,
    }
    producer, errors = LibrdkafkaProducer(settings), []
    producer.produce(topic, b"old")
    assert producer.flush(DEADLINE_SECONDS) == 0
    with controller.connect() as client:
        recreate_topic(client, topic, new_leader_id)
    if restart:
        new_leader.restart()
    values = [b"%d" % index for index in range(20)]
    with new_leader.connect() as client:
        client.await_topic(topic)
        for value in values:
            producer.produce(topic, value, on_delivery=lambda error, _: errors.append(error))
        assert producer.flush(DEADLINE_SECONDS) == 0
        assert (errors, client.values(topic)) == ([None] * len(values), values)


def test_the_java_client_continues_its_sequence_in_a_recreated_topic(own_lab, tmp_path):
    broker, pipe_path = own_lab.broker(), tmp_path / "lines"
    with broker.connect() as client:
        topic = client.create_topic()
    os.mkfifo(pipe_path)
    command = [*clients.java("LineProducer"), broker.address, topic, pipe_path]
    producer = own_lab.spawn("producer", command)
    with pipe_path.open("r+b", buffering=0) as pipe:
        pipe.write(b"old\n")
        producer.await_output("acknowledged old")
        with broker.connect() as client:
            recreate_topic(client, topic, 1)
        broker.restart()
        pipe.write(b"first\nsecond\n")
        producer.await_output("acknowledged second")
    with broker.connect() as client:
        assert client.values(topic) == [b"first", b"second"]


def test_a_batch_behind_a_rejected_first_batch_is_rejected_after_a_restart(own_lab):
    brokers = own_lab.cluster(2)
    with Cluster(brokers) as cluster:
        cluster.await_agreement()
        topic = cluster.create_topic([1, 2])
        cluster.write(topic, b"earlier")
        brokers[0].restart()
        cluster.await_state(topic, leader=2, isr={1, 2})
        with brokers[0].connect() as client:
            producer = {"producer_id": client.new_producer_id(), "producer_epoch": 0}
            first, second = (batch(b"%d" % index, sequence=index, **producer) for index in range(2))
            assert client.produce(topic, first).error_code == Code.NOT_LEADER_OR_FOLLOWER
            assert cluster.elect(topic) == [Code.NONE]
            client.await_topic(topic)
            codes = [client.produce(topic, each).error_code for each in (second, first, second)]
            assert codes == [Code.NOT_LEADER_OR_FOLLOWER, Code.NONE, Code.NONE]
            assert client.values(topic) == [b"earlier", b"0", b"1"]

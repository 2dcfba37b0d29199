"""librdkafka, through confluent-kafka, behind the command line of tests/test_clients.py."""

import os
from functools import partial

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

from command_line import dispatch


def produce(address: str, topic: str, count: int, mode: str) -> None:
    def delivered(error: KafkaError | None, _: Message) -> None:
        if error:
            raise KafkaException(error)

    codec, acks = mode.split("/")
    producer = Producer(
        {
            "bootstrap.servers": address,
            "compression.type": codec,
            "acks": "all" if acks == "idempotent" else acks,
            "enable.idempotence": acks == "idempotent",
        }
    )
    # A producer that has not yet heard of the topic or a broker asks again only once a second.
    producer.list_topics(topic)
    for number in range(count):
        value = f"{mode} {number} {'x' * 500}"
        producer.produce(topic, value.encode(), str(number).encode(), on_delivery=delivered)
    producer.flush()


def announce(event: str, _: Consumer, partitions: list[TopicPartition]) -> None:
    for each in partitions:
        print(event, each.partition)


def consume(address: str, topic: str, count: int, group: str, instance: str | None = None) -> None:
    protocol: dict[str, str | int] = {
        "partition.assignment.strategy": "cooperative-sticky",
        "heartbeat.interval.ms": 200,
        "session.timeout.ms": 300_000,
    }
    if "CONSUMER_PROTOCOL" in os.environ:
        protocol = {"group.protocol": "consumer"}
    consumer = Consumer(
        {
            "bootstrap.servers": address,
            "group.id": group,
            "group.instance.id": instance,
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
            **protocol,
        }
    )
    consumer.subscribe(
        [topic], on_assign=partial(announce, "assigned"), on_revoke=partial(announce, "revoked")
    )
    for _ in range(count):
        [record] = consumer.consume(1)
        if error := record.error():
            raise KafkaException(error)
        print("record", record.partition(), record.offset(), (record.value() or b"").decode())
    consumer.commit(asynchronous=False)
    consumer.close()


if __name__ == "__main__":
    dispatch(produce, consume)

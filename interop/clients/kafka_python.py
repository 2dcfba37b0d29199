"""kafka-python behind the command line of tests/test_clients.py."""

from collections.abc import Iterable
from itertools import islice

from kafka import ConsumerRebalanceListener, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor

from command_line import dispatch


def produce(address: str, topic: str, count: int, mode: str) -> None:
    codec, acks = mode.split("/")
    producer = KafkaProducer(
        bootstrap_servers=address,
        compression_type=None if codec == "none" else codec,
        acks=int(acks) if acks.isdigit() else "all",
        enable_idempotence=acks == "idempotent",
    )
    results = [
        producer.send(topic, f"{mode} {number} {'x' * 500}".encode(), str(number).encode())
        for number in range(count)
    ]
    for result in results:
        result.get()
    producer.close()


class Announcer(ConsumerRebalanceListener):  # type: ignore[misc]
    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        for each in assigned:
            print("assigned", each.partition)

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        for each in revoked:
            print("revoked", each.partition)


def consume(address: str, topic: str, count: int, group: str, instance: str | None = None) -> None:
    consumer = KafkaConsumer(
        bootstrap_servers=address,
        group_id=group,
        group_instance_id=instance,
        partition_assignment_strategy=[CooperativeStickyAssignor],
        auto_offset_reset="earliest",
        enable_auto_commit=False,
        heartbeat_interval_ms=200,
        session_timeout_ms=300_000,
        request_timeout_ms=305_000,
    )
    consumer.subscribe([topic], listener=Announcer())
    for record in islice(consumer, count):
        print("record", record.partition, record.offset, record.value.decode())
    consumer.commit()
    consumer.close()


if __name__ == "__main__":
    dispatch(produce, consume)

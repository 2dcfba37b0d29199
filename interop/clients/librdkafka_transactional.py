"""librdkafka's producer behind the command line of tests/test_transactional_clients.py."""

import sys
import time
from pathlib import Path

from confluent_kafka import Consumer, Producer, TopicPartition


def main(address: str, name: str, topic: str, *steps: str) -> None:
    servers = {"bootstrap.servers": address}
    producer = Producer({**servers, "transactional.id": name, "transaction.timeout.ms": 600_000})
    group = Consumer({**servers, "group.id": name})
    producer.list_topics(topic)
    producer.init_transactions()
    for step in steps:
        match step.split("="):
            case ["begin"]:
                producer.begin_transaction()
            case ["write", value]:
                producer.produce(topic, value.encode())
                producer.flush()
            case ["offset", offset]:
                offsets = [TopicPartition(topic, 0, int(offset))]
                producer.send_offsets_to_transaction(offsets, group.consumer_group_metadata())
            case ["commit"]:
                producer.commit_transaction()
            case ["abort"]:
                producer.abort_transaction()
            case ["await", path]:
                print("waiting")
                while not Path(path).exists():
                    time.sleep(0.02)
            case _:
                raise ValueError(step)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""librdkafka behind the command line that tests/test_secured_clients.py describes."""

import json
import sys
import time
from pathlib import Path
from typing import Any

from confluent_kafka import Consumer, Producer, TopicPartition


def round_trip(case: dict[str, Any]) -> None:
    settings = {"bootstrap.servers": case["address"], "security.protocol": case["protocol"]}
    if case["authority"]:
        settings["ssl.ca.location"] = case["authority"]
    if case["mechanism"] == "OAUTHBEARER":
        settings["sasl.mechanism"] = case["mechanism"]
        settings["oauth_cb"] = lambda _: (case["password"], time.time() + 600)
    elif case["mechanism"]:
        settings["sasl.mechanism"] = case["mechanism"]
        settings |= {"sasl.username": case["user"], "sasl.password": case["password"]}
    else:
        settings |= {"ssl.certificate.location": case["chain"], "ssl.key.location": case["key"]}
    producer = Producer(settings)
    producer.poll(0)
    producer.list_topics(case["topic"])
    for value, pause in ((b"first", case["pause_ms"]), (b"second", 0)):
        producer.produce(case["topic"], value)
        producer.flush()
        time.sleep(pause / 1000)
    consumer = Consumer({**settings, "group.id": case["topic"], "enable.auto.commit": False})
    consumer.assign([TopicPartition(case["topic"], 0, 0)])
    for record in consumer.consume(2):
        print((record.value() or b"").decode())
    consumer.close()


if __name__ == "__main__":
    for file in sys.argv[1:]:
        round_trip(json.loads(Path(file).read_text()))

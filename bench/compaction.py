"""The cost of one pass of compaction."""

import random
import time

from contender import GIB, MIB, Contender, Cost, Deployment
from harness.batches import batch
from harness.client import Client
from harness.codes import Code
from harness.wait import until
from report import Figures, Measure

_BATCH_RECORDS = 1000
_VALUE = bytes(100)
# Each key is written this many times.
_REPEATS = 20


def compaction(contender: Contender) -> Figures:
    distinct = max(1, round(contender.bulk(100).value_bytes / 2 / _REPEATS / 107_000))
    keys = [b"key-%d" % number for number in range(distinct * _BATCH_RECORDS)]
    random.Random(1).shuffle(keys)
    values = [_VALUE] * _BATCH_RECORDS
    batches = [batch(*values, keys=keys[first::distinct]) for first in range(distinct)]
    size = sum(map(len, batches)) * _REPEATS
    # The first pass lets a JVM compile its cleaner.
    *_, cost = (_one_pass(contender.warm, batches, size) for _ in range(2))
    return {
        Measure("CPU per GiB compacted", "s", share=1): cost.cpu_seconds * GIB / size,
        Measure("Throughput compacted", "MiB/s"): size / MIB / cost.seconds,
    }


def _one_pass(deployment: Deployment, batches: list[bytes], size: int) -> Cost:
    log_dir = deployment.broker.log_dir
    with deployment.broker.connect() as client:
        # Kafka 4 takes no segment below 1 MiB.
        rolls = {"segment.bytes": max(MIB, size // 8), "segment.ms": 1_200_000}
        topic = client.create_topic(configs=rolls)
        for each in batches * _REPEATS:
            assert client.produce(topic, each).error_code == Code.NONE
        # A later time rolls the last segment. Kafka 4 takes none that is an hour ahead.
        later = time.time_ns() // 1_000_000 + 2_400_000
        end = client.write(topic, _VALUE, keys=[b"last"], timestamps=[later])

        def is_compacted() -> bool:
            return _log_bytes(client, topic) <= size // _REPEATS + 1000

        before, began = deployment.cpu_seconds(), time.perf_counter()
        policy = [{"name": "cleanup.policy", "value": "compact"}]
        resource = {"resource_type": 2, "resource_name": topic, "configs": policy}
        client.call("IncrementalAlterConfigs", 1, resources=[resource])
        until(is_compacted, "the pass", pause=0.1)
        cost = Cost(deployment.cpu_seconds() - before, time.perf_counter() - began)

        kept = len(batches) * _BATCH_RECORDS
        assert [record.offset for record in client.read(topic)] == list(range(end - kept, end + 1))
        client.call("DeleteTopics", 5, topic_names=[topic], timeout_ms=60_000)
    until(lambda: not list(log_dir.glob(f"{topic}-*")), "the deletion")
    return cost


def _log_bytes(client: Client, topic: str) -> int:
    answer = client.call("DescribeLogDirs", 4, topics=[{"topic": topic, "partitions": [0]}])
    return int(answer.results[0].topics[0].partitions[0].partition_size)

"""Kafka requests in bursts, so that a server's time goes to serving them and not to waking up."""

import socket
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from harness.client import Client, fetch_fields, produce_fields
from harness.codes import Code
from harness.servers import Broker

# The requests in one take of a figure.
TAKE = 400
BURST = 100


@contextmanager
def corked(connection: socket.socket) -> Iterator[None]:
    """Have all that is sent within the block arrive together."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
    yield
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 0)


def call_all(client: Client, api: str, version: int, requests: Iterable[Any]) -> list[Any]:
    answers: list[Any] = []
    waiting = iter(requests)
    while burst := [fields for _, fields in zip(range(BURST), waiting, strict=False)]:
        with corked(client.socket):
            for fields in burst:
                client.send(api, version, **fields)
        answers += [client.receive() for _ in burst]
    return answers


def call_apart(broker: Broker, api: str, version: int, requests: Sequence[Any]) -> list[Any]:
    """Send each request on a connection of its own, so that all can wait at once."""
    with ExitStack() as connections:
        clients = [connections.enter_context(broker.connect()) for _ in requests]
        for client, fields in zip(clients, requests, strict=True):
            client.send(api, version, **fields)
        return [client.receive() for client in clients]


def all_fine(results: Sequence[Any]) -> int:
    """Check that no result has an error, and return their number."""
    for result in results:
        assert result.error_code == Code.NONE, result
    return len(results)


def produce_all(client: Client, writes: Iterable[tuple[str, bytes, int]]) -> list[int]:
    """Store each topic's batch in that partition, and return the offsets."""
    answers = call_all(client, "Produce", 11, (produce_fields(*each) for each in writes))
    results = [answer.responses[0].partition_responses[0] for answer in answers]
    all_fine(results)
    return [result.base_offset for result in results]


def fetch_all(client: Client, places: Iterable[tuple[str, int, int]], **more: Any) -> list[bytes]:
    """Return the batch at each topic's offset in that partition."""
    requests = (fetch_fields(*each, partition_max_bytes=1) | more for each in places)
    results = [each.responses[0].partitions[0] for each in call_all(client, "Fetch", 12, requests)]
    all_fine(results)
    return [result.records for result in results]


def create_topics(
    client: Client,
    names: Sequence[str],
    placement: Sequence[Sequence[int]],
    configs: Mapping[str, object] | None = None,
) -> None:
    """Ask the controller for topics with one partition for each list of replicas."""
    shape = {
        "num_partitions": -1,
        "replication_factor": -1,
        "assignments": [{"partition_index": i, "broker_ids": r} for i, r in enumerate(placement)],
        "configs": [{"name": key, "value": str(value)} for key, value in (configs or {}).items()],
    }
    topics = [{"name": name, **shape} for name in names]
    all_fine(client.call("CreateTopics", 7, topics=topics, timeout_ms=120_000).topics)

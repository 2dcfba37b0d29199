"""Measures what a broker holds: requests, recovery and start on one broker, failover on two."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from contender import Contender
from growth.comparison import Probe, Work, compare, cpu_probes, failover_probe, restart_probes
from growth.requests import create_topics
from growth.table import Row
from harness.client import Client
from harness.servers import Broker
from harness.wait import until

_SETTINGS = {
    # No member has to send heartbeats while others are measured.
    "group.consumer.session.timeout.ms": 600_000,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
}


class Population(ABC):
    """So many of something, on a broker that is the controller and leads every partition."""

    def __init__(self, broker: Broker, client: Client, size: int, replicas: list[int]) -> None:
        self.broker = broker
        self.client = client
        self.size = size
        self.replicas = replicas

    @abstractmethod
    def fill(self) -> None: ...

    @abstractmethod
    def works(self) -> Mapping[str, Work]:
        """Return the typical requests, by name."""

    @abstractmethod
    def is_served(self, client: Client) -> bool:
        """Tell whether that broker has taken over. It fails if the broker has lost something."""

    def create_topic(
        self, name: str, partitions: int = 1, configs: Mapping[str, object] | None = None
    ) -> None:
        create_topics(self.client, [name], [self.replicas] * partitions, configs)
        self.client.await_topic(name, partitions)


def on_brokers(kind: type[Population], what: str, usual: int, contender: Contender) -> list[Row]:
    return [
        row
        for setup in (_alone, _with_follower)
        for row in compare(what, contender.scaled(usual), partial(setup, kind, contender))
    ]


@contextmanager
def _alone(kind: type[Population], contender: Contender, size: int) -> Iterator[Sequence[Probe]]:
    with contender.lab() as lab, (broker := lab.broker(_SETTINGS)).connect() as client:
        population = kind(broker, client, size, [1])
        population.fill()
        yield [
            *cpu_probes([broker], population.works()),
            *restart_probes(broker, partial(_is_served, population, broker)),
        ]


@contextmanager
def _with_follower(
    kind: type[Population], contender: Contender, size: int
) -> Iterator[Sequence[Probe]]:
    with contender.lab() as lab:
        keeper = lab.zookeeper().address
        with (leader := lab.broker(_SETTINGS, zookeeper=keeper)).connect() as client:
            until(lambda: client.call("Metadata", 1).controller_id == 1, "a controller")
            follower = lab.broker({**_SETTINGS, "broker.id": 2}, zookeeper=keeper)
            until(lambda: len(client.call("Metadata", 1).brokers) == 2, "the follower")
            population = kind(leader, client, size, [1, 2])
            population.fill()
        yield [failover_probe(leader, partial(_is_served, population, follower))]


def _is_served(population: Population, broker: Broker) -> bool:
    assert broker.running, broker.tail()
    with broker.connect() as client:
        return population.is_served(client)

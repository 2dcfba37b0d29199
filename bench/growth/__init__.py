"""How costs grow: each dimension at a usual size and at ten times that."""

from collections.abc import Callable
from functools import partial

from contender import Contender
from growth.brokers import on_brokers
from growth.changes import one_change
from growth.connections import connections
from growth.groups import ClassicMembers, ConsumerMembers, Groups
from growth.keepers import watches, znodes
from growth.logs import LargeLog, ManySegments
from growth.partitions import Partitions, Topics
from growth.producers import ProducerIds, TransactionalIds
from growth.table import Row, markdown

__all__ = ["GROWTH", "Row", "markdown"]

GROWTH: dict[str, Callable[[Contender], list[Row]]] = {
    "log-size": partial(on_brokers, LargeLog, "MiB in a log", 50),
    "segments": partial(on_brokers, ManySegments, "segments", 200),
    "partitions": partial(on_brokers, Partitions, "partitions", 1000),
    "topics": partial(on_brokers, Topics, "topics", 300),
    "groups": partial(on_brokers, Groups, "groups", 1000),
    "classic-members": partial(on_brokers, ClassicMembers, "members, classic protocol", 100),
    "consumer-members": partial(on_brokers, ConsumerMembers, "members, consumer protocol", 100),
    "connections": connections,
    "producer-ids": partial(on_brokers, ProducerIds, "producer ids", 2000),
    "transactional-ids": partial(on_brokers, TransactionalIds, "transactional ids", 1000),
    "znodes": znodes,
    "watches": watches,
    "one-change": one_change,
}

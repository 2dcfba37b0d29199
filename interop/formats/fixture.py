"""What each release's fixture holds: a keeper and broker 1, both killed, and a stopped broker 2."""

from pathlib import Path

from harness.lab import Lab
from harness.servers import Broker, ZooKeeper

DIRECTORY = Path(__file__).parent
REPLICATED_TOPIC, TRANSACTED_TOPIC = "replicated", "transacted"
VALUES = [b"value-%d" % number for number in range(10)]
CLASSIC_GROUP, CONSUMER_GROUP, MEMBER_ID = "classic", "consumer", "member"
TRANSACTIONAL_ID = "producer"
ZNODE_IN_SNAPSHOT, ZNODE_IN_LOG = "/in-snapshot", "/in-log"
WAITING = {"version": 1, "reason": "waiting-for-replicas"}


def create_servers(lab: Lab) -> tuple[ZooKeeper, list[Broker]]:
    keeper = lab.zookeeper(start=False)
    settings = {
        "group.consumer.session.timeout.ms": 300_000,
        # The fixture's transactional id and offsets must not expire as it ages.
        "transaction.remove.expired.transaction.cleanup.interval.ms": 2**31 - 1,
        "offsets.retention.minutes": 2**31 - 1,
    }
    brokers = [
        lab.broker({**settings, "broker.id": number}, zookeeper=keeper.address, start=False)
        for number in (1, 2)
    ]
    return keeper, brokers

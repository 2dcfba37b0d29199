"""Apache Kafka's brokers are replaced with zooka one at a time, and back, under load."""

import pytest
from confluent_kafka import KafkaError, Producer
from confluent_kafka.admin import AclBinding

from harness import peers
from harness.client import fresh_name
from harness.process import free_port
from harness.secured import ADMIN, PASSWORD, Security
from harness.wait import DEADLINE_SECONDS, until
from migration.fleet import Fleet, Setup
from migration.load import COPIES, HELD, PARTITIONS, SOURCE, TABLE, Load

pytestmark = [pytest.mark.zooka_only, pytest.mark.timeout(1500)]

ROTATED = [[1, 2, 3], [2, 3, 1], [3, 1, 2]]


def there_and_back(fleet, setup, after_each_step=lambda: None):
    for topic in (SOURCE, COPIES, HELD):
        fleet.add_topic(topic, ROTATED, segment_bytes="5000", index_interval_bytes="500")
    compacted = {"cleanup_policy": "compact", "min_cleanable_dirty_ratio": "0.1"}
    fleet.add_topic(TABLE, ROTATED, segment_bytes="1000", **compacted)

    with Load({"bootstrap.servers": fleet.address, **setup.client_settings}) as load:

        def replace(number, kind, *, kill):
            fleet.replace(number, kind, kill=kill)
            load.await_progress()
            after_each_step()

        def under_each_controller(*kinds):
            for kind in kinds:
                fleet.crown(kind)
                fleet.exercise_topics()

        load.await_progress()
        kept, dropped = map(load.hold_transaction, ("kept-by-kafka", "dropped-by-kafka"))
        replace(1, "zooka", kill=False)
        under_each_controller("kafka", "zooka")
        replace(2, "zooka", kill=True)
        fleet.crown("kafka")
        replace(3, "zooka", kill=False)
        kept(True)
        dropped(False)

        kept, dropped = map(load.hold_transaction, ("kept-by-zooka", "dropped-by-zooka"))
        replace(1, "kafka", kill=True)
        under_each_controller("zooka", "kafka")
        replace(2, "kafka", kill=True)
        fleet.crown("zooka")
        replace(3, "kafka", kill=False)
        kept(True)
        dropped(False)
        load.drain()
        load.check()

    for topic in (SOURCE, COPIES, HELD):
        for partition in PARTITIONS:

            def alike(topic=topic, partition=partition):
                first, *others = fleet.batches(topic, partition)
                return first and others == [first, first]

            until(alike, f"the replicas of {topic}-{partition} to hold the same batches")
    assert fleet.complaints() == []


def three_listeners(broker):
    listeners = {"CLIENTS": broker.port, "BROKERS": free_port(), "CONTROL": free_port()}
    broker.settings |= {
        "listeners": ",".join(f"{name}://{broker.host}:{port}" for name, port in listeners.items()),
        "listener.security.protocol.map": ",".join(f"{name}:PLAINTEXT" for name in listeners),
        "inter.broker.listener.name": "BROKERS",
        "control.plane.listener.name": "CONTROL",
    }


def test_there_and_back(own_lab):
    setup = Setup(peers.KAFKA, three_listeners)
    with Fleet(own_lab, setup) as fleet:
        there_and_back(fleet, setup)


@pytest.mark.slow
@pytest.mark.parametrize("release", peers.EARLIER_KAFKAS)
def test_there_and_back_with_an_earlier_release(own_lab, release):
    setup = Setup(release)
    with Fleet(own_lab, setup) as fleet:
        there_and_back(fleet, setup)


@pytest.mark.slow
def test_there_and_back_with_sasl_ssl_and_acls(own_lab):
    security = Security(own_lab)

    def prepare(broker):
        if broker.settings["broker.id"] == 1:
            security.store_users(broker.zookeeper)
        security.secure(broker, "SASL_SSL", "SCRAM-SHA-512")
        broker.settings["authorizer.class.name"] = "kafka.security.authorizer.AclAuthorizer"
        broker.settings["super.users"] = f"User:{ADMIN}"

    def login(user, mechanism):
        return {
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": str(security.authority.certificate),
            "sasl.mechanism": mechanism,
            "sasl.username": user,
            "sasl.password": PASSWORD,
        }

    setup = Setup(peers.KAFKA, prepare, login("alice", "SCRAM-SHA-256"), login(ADMIN, "PLAIN"))
    with Fleet(own_lab, setup) as fleet:

        def allow(user, operation, kind, name="*"):
            binding = AclBinding(kind, name, "LITERAL", f"User:{user}", "*", operation, "ALLOW")
            admin = fleet.admin()
            admin.create_acls([binding])[binding].result(DEADLINE_SECONDS)

        def bobs_writes(topic):
            """Return the error that each broker gives, or None."""
            errors = []
            producer = Producer({"bootstrap.servers": fleet.address, **login("bob", "PLAIN")})
            for partition in PARTITIONS:
                producer.produce(
                    topic,
                    b"",
                    partition=partition,
                    on_delivery=lambda error, _: errors.append(error),
                )
            assert producer.flush(DEADLINE_SECONDS) == 0
            return [error and error.code() for error in errors]

        def is_refused_everywhere():
            """librdkafka may fail a record by itself, when it drops a bootstrap connection."""
            codes = bobs_writes(SOURCE)
            assert None not in codes
            return codes == [KafkaError.TOPIC_AUTHORIZATION_FAILED] * 3

        def every_broker_follows_a_new_acl():
            fleet.add_topic(topic := fresh_name("bobs"), ROTATED)
            until(is_refused_everywhere, "each broker's refusal")
            allow("bob", "WRITE", "TOPIC", topic)
            until(lambda: bobs_writes(topic) == [None] * 3, "the new ACL")

        allow("bob", "DESCRIBE", "TOPIC")
        for kind in ("TOPIC", "GROUP", "TRANSACTIONAL_ID"):
            allow("alice", "ALL", kind)
        there_and_back(fleet, setup, every_broker_follows_a_new_acl)

"""Brokers reach each other by TLS and SASL: replicas, the controller, transactions and probes."""

import os

import pytest
from confluent_kafka import Producer

from harness.cluster import Cluster
from harness.secured import ADMIN, PASSWORD, Security
from harness.wait import until

pytestmark = pytest.mark.zooka_only
slow = pytest.mark.slow
# Far longer than a test waits, so that only a probe can explain a quick failover.
LONG_SESSION = {"zookeeper.session.timeout.ms": 40_000}


def await_probes(cluster):
    """A probe is quicker to connect than a fetcher, so wait until each follows each other."""
    cluster.await_agreement()
    topic = cluster.create_topic([1, 2, 3], [2, 3, 1], [3, 1, 2])
    for partition in range(3):
        cluster.write(topic, b"probed", partition=partition)


@pytest.mark.parametrize(
    ("protocol", "mechanism"),
    [
        ("SASL_SSL", "SCRAM-SHA-512"),
        pytest.param("SSL", "PLAIN", marks=slow),
        pytest.param("SASL_PLAINTEXT", "PLAIN", marks=slow),
        pytest.param("SASL_SSL", "OAUTHBEARER", marks=slow),
    ],
)
def test_a_cluster_replicates_and_outlives_a_broker(own_lab, protocol, mechanism):
    brokers = Security(own_lab).cluster(["zooka"] * 3, protocol, mechanism, LONG_SESSION)
    with Cluster(brokers) as cluster:
        await_probes(cluster)
        topic, value = cluster.create_topic([1, 2, 3]), os.urandom(900_000)
        cluster.write(topic, value)
        assert cluster.values(3, topic) == [value]
        cluster.brokers[1].kill()
        cluster.write(topic, b"after")
        logs = lambda: "".join(broker.stdout() + broker.stderr() for broker in brokers)  # noqa: E731
        until(lambda: "broker 1 no longer listens" in logs(), "a probe to evict the broker")
        cluster.revive(1)
        cluster.await_state(topic, isr={1, 2, 3})
        assert cluster.values(1, topic) == [value, b"after"]


def test_brokers_log_in_again_and_commit_transactions(own_lab):
    security = Security(own_lab)
    brokers = security.cluster(["zooka"] * 3, settings={"connections.max.reauth.ms": 3000})
    with Cluster(brokers) as cluster:
        topic = cluster.create_topic([1, 2], [2, 3], [3, 1])
        producer = Producer(
            {
                "bootstrap.servers": cluster.address,
                "security.protocol": "SASL_SSL",
                "ssl.ca.location": str(security.authority.certificate),
                "sasl.mechanism": "PLAIN",
                "sasl.username": ADMIN,
                "sasl.password": PASSWORD,
                "transactional.id": "secured",
            }
        )
        producer.init_transactions(60)
        for rounds in (1, 2):
            producer.begin_transaction()
            for partition in range(3):
                producer.produce(topic, b"value", partition=partition)
            producer.commit_transaction(60)
            for partition, follower in enumerate((2, 3, 1)):
                until(
                    lambda: len(cluster.stored(follower, topic, partition)) == 2 * rounds,  # noqa: B023
                    "a record and its marker",
                )
            # Nothing is sent, and every session so far runs out.
            producer.poll(3.1 if rounds == 1 else 0)


@slow
def test_a_broker_that_refuses_a_login_is_not_taken_for_dead(own_lab):
    settings = {**LONG_SESSION, "connections.max.idle.ms": 1000}
    brokers = Security(own_lab).cluster(["zooka"] * 3, settings=settings)
    with Cluster(brokers) as cluster:
        await_probes(cluster)
        registered = [cluster.tree.exists(f"/brokers/ids/{id}") for id in cluster.brokers]
        with brokers[0].connect() as client:
            client.call("AlterUserScramCredentials", 0, deletions=[{"name": ADMIN, "mechanism": 2}])
        # Each probe's connection is closed as idle, and each new one fails.
        for broker in brokers:
            until(lambda: broker.stderr().count("SCRAM-SHA-512 failed") > 6, "refusals")  # noqa: B023
        assert [cluster.tree.exists(f"/brokers/ids/{id}") for id in cluster.brokers] == registered


@slow
def test_kafka_and_zooka_share_users_tokens_and_replicas(own_lab):
    settings = {"delegation.token.secret.key": "token-hush"}
    brokers = Security(own_lab).cluster(["kafka", "zooka"], settings=settings)
    with Cluster(brokers) as cluster:
        topic = cluster.create_topic([1, 2], [2, 1])
        for partition, follower in enumerate((2, 1)):
            cluster.write(topic, b"value", partition=partition)
            until(lambda: cluster.values(follower, topic, partition), "a copy")  # noqa: B023
        for maker, other in (brokers, reversed(brokers)):
            with maker.connect() as client, other.connect() as reader:
                made = client.call("CreateDelegationToken", 3, max_lifetime_ms=-1)

                def is_known(made=made, reader=reader):
                    tokens = reader.call("DescribeDelegationToken", 3, owners=None).tokens
                    return (made.token_id, made.hmac) in [(it.token_id, it.hmac) for it in tokens]

                until(is_known, "the other broker to know the token")

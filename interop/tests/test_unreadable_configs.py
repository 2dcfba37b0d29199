"""A znode of settings, quotas, users, tokens or ACLs that is unreadable never counts as empty."""

import base64
import json

import pytest
from kazoo.security import OPEN_ACL_UNSAFE, make_acl

from harness.acls import AUTHORIZER, Guarded, grant
from harness.batches import batch
from harness.client import EARLIEST, LATEST, Client, fresh_name, produce_fields
from harness.codes import Code
from harness.sasl import LoginError, log_in, stored_credential
from harness.secured import PASSWORD, Security
from harness.servers import kazoo
from harness.wait import until

pytestmark = pytest.mark.zooka_only

TOPIC, BROKER = 2, 4
ADMIN_ONLY_ACL = [make_acl("world", "anyone", admin=True)]
SHORT_RETENTION = {"log.retention.ms": 1, "log.retention.check.interval.ms": 50}
CORRUPTIONS = ["truncated", "invalid value", "permission denied"]


def encode_config(config):
    return json.dumps({"version": 1, "config": config}).encode()


def write_znode(session, path, data):
    session.ensure_path(path)
    session.set(path, data)


def notify(session, entity):
    data = json.dumps({"version": 2, "entity_path": entity}).encode()
    session.create("/config/changes/config_change_", data, sequence=True)


def write_corrupt_config(session, entity, key, value, corruption):
    data = encode_config({key: value + "x" if corruption == "invalid value" else value})
    write_znode(session, f"/config/{entity}", data[:-1] if corruption == "truncated" else data)
    if corruption == "permission denied":
        session.set_acls(f"/config/{entity}", ADMIN_ONLY_ACL)


def correct_config(session, entity, config):
    """Write no notification, as an operator with a shell would not."""
    session.set_acls(f"/config/{entity}", OPEN_ACL_UNSAFE)
    session.set(f"/config/{entity}", encode_config(config))


def describe_configs(client, resource_type, name):
    resource = {"resource_type": resource_type, "resource_name": name, "configuration_keys": None}
    [result] = client.call("DescribeConfigs", 4, resources=[resource]).results
    return result.error_code, {entry.name: entry.value for entry in result.configs}


def set_config(client, resource_type, name, key, value):
    configs = [{"name": key, "config_operation": 0, "value": value}]
    resource = {"resource_type": resource_type, "resource_name": name, "configs": configs}
    return client.call("IncrementalAlterConfigs", 1, resources=[resource]).responses[0].error_code


def wait_for_retention_passes(client):
    """Return after a whole retention pass that began after this call."""
    overrides = {"cleanup.policy": "delete", "retention.ms": 1, "retention.bytes": -1}
    topic = client.create_topic(configs=overrides)
    for end_offset in (1, 2, 3):
        client.write(topic, b"expired", timestamps=[1])
        until(
            lambda offset=end_offset: client.list_offset(topic, EARLIEST).offset == offset,
            "retention",
        )


@pytest.mark.parametrize(
    ("entity", "corruption", "restarts"),
    [
        *(("brokers/<default>", corruption, True) for corruption in CORRUPTIONS),
        ("brokers/1", "truncated", True),
        ("topics", "invalid value", True),
        ("topics", "permission denied", False),
        ("brokers/<default>", "invalid value", False),
    ],
)
def test_nothing_is_deleted_while_retention_is_unreadable(own_lab, entity, corruption, restarts):
    zookeeper = own_lab.zookeeper().address
    broker = own_lab.broker(SHORT_RETENTION, zookeeper=zookeeper)
    with kazoo(zookeeper) as session:
        with broker.connect() as client:
            topic = client.create_topic()
            if entity == "topics":
                entity, key, resource = f"topics/{topic}", "retention.ms", (TOPIC, topic)
            else:
                key, resource = "log.retention.ms", (BROKER, "1" if entity == "brokers/1" else "")
            assert set_config(client, *resource, key, "-1") == Code.NONE
            client.write(topic, b"kept")
        write_corrupt_config(session, entity, key, "-1", corruption)
        if restarts:
            broker.restart()
        else:
            notify(session, entity)
        with broker.connect() as client:
            client.await_topic(topic)
            wait_for_retention_passes(client)
            assert client.values(topic) == [b"kept"]
            for described, name in ((resource, key), ((TOPIC, topic), "retention.ms")):
                code, values = describe_configs(client, *described)
                if corruption == "invalid value":
                    assert (code, values[name]) == (Code.NONE, None)
                else:
                    assert code == Code.INVALID_CONFIG
            broker.await_output(f'"/config/{entity}"')

            correct_config(session, entity, {key: "2"})
            until(lambda: client.list_offset(topic, EARLIEST).offset == 1, "retention to resume")
            assert describe_configs(client, TOPIC, topic)[1]["retention.ms"] == "2"


@pytest.mark.parametrize(
    ("entity", "corruption"),
    [("topics", "truncated"), ("topics", "invalid value"), ("brokers/<default>", "truncated")],
)
def test_acks_all_is_not_weakened_while_min_isr_is_unreadable(own_lab, entity, corruption):
    leader, follower = own_lab.cluster(2)
    topic = fresh_name("topic")
    entity = f"topics/{topic}" if entity == "topics" else entity
    with kazoo(leader.zookeeper) as session:
        write_corrupt_config(session, entity, "min.insync.replicas", "2", corruption)
        notify(session, entity)
        session.create(f"/brokers/topics/{topic}", b'{"version":1,"partitions":{"0":[1,2]}}')
        with leader.connect() as client:
            client.await_topic(topic)
            assert client.write(topic, b"on both replicas") == 0
        follower.stop()
        leader.restart()
        with leader.connect() as client:
            client.await_topic(topic)
            assert client.produce(topic, batch(b"v")).error_code == Code.NOT_ENOUGH_REPLICAS
            correct_config(session, entity, {"min.insync.replicas": "1"})
            until(lambda: client.produce(topic, batch(b"v")).error_code == 0, "the correction")
            assert client.list_offset(topic, LATEST).offset == 2


def test_a_compacted_log_is_intact_after_a_crash_with_its_policy_unreadable(own_lab):
    settings = {"log.cleaner.backoff.ms": 50, "log.retention.check.interval.ms": 50}
    broker = own_lab.broker(settings, zookeeper=own_lab.zookeeper().address)
    config = {"cleanup.policy": "compact", "segment.bytes": "100", "min.cleanable.dirty.ratio": "0"}
    with broker.connect() as client, kazoo(broker.zookeeper) as session:
        topic = client.create_topic(configs=config)
        for index, key in enumerate([b"a", b"b", b"b", b"b", b"c", b"d"]):
            client.write(topic, b"%d" % index, keys=[key])
        expected = [b"0", b"3", b"4", b"5"]
        until(lambda: client.values(topic) == expected, "compaction")
        session.set(f"/config/topics/{topic}", encode_config(config)[:-1])
    broker.kill()
    broker.start()
    with broker.connect() as client, kazoo(broker.zookeeper) as session:
        client.await_topic(topic)
        for value in (b"6", b"7"):
            client.write(topic, value, keys=[b"a"])
        wait_for_retention_passes(client)
        assert client.values(topic) == [*expected, b"6", b"7"]
        correct_config(session, f"topics/{topic}", config)

        def is_compacted():
            client.write(topic, b"rolls the segment", keys=[b"e"])
            return b"0" not in client.values(topic)

        until(is_compacted, "compaction to resume", seconds=30, pause=0.2)


def test_an_incremental_alter_keeps_an_unreadable_znode_and_repairs_an_invalid_value(own_lab):
    broker = own_lab.broker(zookeeper=own_lab.zookeeper().address)
    with broker.connect() as client, kazoo(broker.zookeeper) as session:
        topic = client.create_topic()
        write_corrupt_config(session, f"topics/{topic}", "retention.ms", "-1", "truncated")
        stored = session.get(f"/config/topics/{topic}")[0]
        assert set_config(client, TOPIC, topic, "segment.ms", "5") == Code.INVALID_CONFIG
        assert session.get(f"/config/topics/{topic}")[0] == stored
        write_corrupt_config(session, f"topics/{topic}", "retention.ms", "-1", "invalid value")
        assert set_config(client, TOPIC, topic, "segment.ms", "5") == Code.INVALID_CONFIG
        assert set_config(client, TOPIC, topic, "retention.ms", "-1") == Code.NONE


def test_listeners_wait_for_their_dynamic_passwords(own_lab):
    zookeeper = own_lab.zookeeper().address
    guarded = Guarded(own_lab, ["ann"], {"password.encoder.secret": "s"}, zookeeper=zookeeper)
    broker, key = guarded.broker, "listener.name.sasl_plaintext.plain.sasl.jaas.config"
    with broker.connect() as client:
        rotated = broker.settings[key].replace('"secret"', '"rotated"')
        assert set_config(client, BROKER, "1", key, rotated) == Code.NONE
    broker.stop()
    with kazoo(zookeeper) as session:
        stored = session.get("/config/brokers/1")[0]
        session.set("/config/brokers/1", stored[:-1])
        broker.launch()
        broker.await_output('"/config/brokers/1" cannot be read')
        until(lambda: "starts once" in broker.stderr() or broker.stdout(), "the start")
        assert not broker.stdout()
        session.set("/config/brokers/1", stored)
    broker.await_ready()
    with Client(guarded.address) as client, pytest.raises(LoginError):
        log_in(client, "PLAIN", "ann", "secret")
    with Client(guarded.address) as client:
        log_in(client, "PLAIN", "ann", "rotated")


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_an_unreadable_quota_throttles_and_is_not_described_as_absent(own_lab, corruption):
    broker = own_lab.broker(zookeeper=own_lab.zookeeper().address)
    with broker.connect() as client:
        topic = client.create_topic()

    def get_throttle_ms():
        with broker.connect() as client:
            response = client.call("Produce", 11, **produce_fields(topic, batch(b"v")))
            return response.throttle_time_ms

    with kazoo(broker.zookeeper) as session:
        write_corrupt_config(session, "clients/interop", "producer_byte_rate", "5", corruption)
        notify(session, "clients/interop")
        broker.await_output('"/config/clients/interop"')
        until(lambda: get_throttle_ms() == 1000, "the throttle", seconds=20)
        with broker.connect() as client:
            response = client.call("DescribeClientQuotas", 1, components=[], strict=False)
        assert response.error_code == Code.INVALID_CONFIG
        correct_config(session, "clients/interop", {"producer_byte_rate": "1000000"})
        until(lambda: get_throttle_ms() == 0, "the correction")


def test_unreadable_users_and_tokens_authenticate_once_corrected(own_lab):
    security, mechanism = Security(own_lab), "SCRAM-SHA-256"
    settings = {"delegation.token.secret.key": "key"}
    [broker] = security.cluster(["zooka"], "SASL_PLAINTEXT", "PLAIN", settings)
    with security.connect(broker.address, "SASL_PLAINTEXT", user="alice") as client:
        token = client.call("CreateDelegationToken", 3, renewers=[], max_lifetime_ms=-1)
    token_password = base64.b64encode(token.hmac).decode()
    token_path = f"/delegation_token/tokens/{token.token_id}"

    def authenticate_both():
        results = []
        for user, password in (("bob", PASSWORD), (token.token_id, token_password)):
            with Client(broker.address) as client:
                try:
                    log_in(client, mechanism, user, password, by_token=user != "bob")
                    results.append(True)
                except LoginError:
                    results.append(False)
        return results

    with kazoo(broker.zookeeper) as session:
        stored_token = session.get(token_path)[0]
        session.set(token_path, stored_token[:-1])
        session.set("/config/users/bob", b"{")
    broker.restart()
    assert authenticate_both() == [False, False]
    with broker.connect() as client:
        response = client.call("DescribeUserScramCredentials", 0, users=[{"name": "bob"}])
        assert response.results[0].error_code == Code.INVALID_CONFIG
    with kazoo(broker.zookeeper) as session:
        session.set(token_path, stored_token)
        correct_config(session, "users/bob", {mechanism: stored_credential(mechanism, PASSWORD)})
    until(lambda: authenticate_both() == [True, True], "both corrections")


@pytest.mark.parametrize("hidden_path", ["/kafka-acl/Topic/t", "/kafka-acl/Topic"])
def test_acls_that_the_broker_may_not_read_deny(own_lab, hidden_path):
    settings = {**AUTHORIZER, "allow.everyone.if.no.acl.found": "true"}
    broker = own_lab.broker(settings, zookeeper=own_lab.zookeeper().address)
    with broker.connect() as client, kazoo(broker.zookeeper) as session:

        def is_denied():
            return client.produce("t", batch(b"v")).error_code == Code.TOPIC_AUTHORIZATION_FAILED

        grant(client, "Allow ANONYMOUS All Topic t")
        assert not is_denied()
        session.set_acls(hidden_path, ADMIN_ONLY_ACL)
        # A notification that does not parse leads to a full reload.
        session.create("/kafka-acl-changes/acl_changes_", b"?", sequence=True)
        until(is_denied, "the denial", seconds=20)
        session.set_acls(hidden_path, OPEN_ACL_UNSAFE)
        until(lambda: not is_denied(), "the correction")


def test_a_partition_with_an_impossible_directory_name_is_reported(own_lab):
    broker = own_lab.broker(zookeeper=own_lab.zookeeper().address)
    topic = "t" * 249
    path = f"/brokers/topics/{topic}"
    with kazoo(broker.zookeeper) as session, broker.connect() as client:
        session.create(path, b'{"version":1,"partitions":{"100000":[1]}}')
        broker.await_output("partition 100000 needs a directory name of 256 bytes")
        assert client.write(client.create_topic(), b"served") == 0
        session.set(path, b'{"version":1,"partitions":{"0":[1]}}')
        client.await_topic(topic)
        assert client.write(topic, b"corrected") == 0

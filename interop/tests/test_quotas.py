"""Quotas by user, client id and address, set on a running broker."""

import pytest

from harness.acls import Guarded
from harness.batches import batch
from harness.client import fetch_fields, fresh_name, produce_fields
from harness.codes import Code
from harness.wait import until


def set_quota(client, entity, **rates):
    """A rate of None is removed, and a name of None is the default."""
    parts = [{"entity_type": kind, "entity_name": name} for kind, name in entity.items()]
    ops = [{"key": key, "value": rate or 0, "remove": not rate} for key, rate in rates.items()]
    answer = client.call("AlterClientQuotas", 1, entries=[{"entity": parts, "ops": ops}])
    assert answer.entries[0].error_code == Code.NONE, answer


def test_a_users_own_quota_beats_its_client_ids_and_binds_no_other_user(own_lab):
    guarded = Guarded(own_lab, ["alice", "bob"], {"allow.everyone.if.no.acl.found": "true"})
    with guarded.broker.connect() as admin:
        fields = produce_fields(admin.create_topic(), batch(bytes(100_000)))

        def is_throttled(user):
            with guarded.connect(user) as client:
                return client.call("Produce", 11, **fields).throttle_time_ms > 0

        set_quota(admin, {"user": "bob"}, producer_byte_rate=1e9)
        set_quota(admin, {"client-id": "interop"}, producer_byte_rate=100)
        until(lambda: is_throttled("alice"), "the client id's quota")
        assert not is_throttled("bob")
        set_quota(admin, {"user": "bob", "client-id": None}, producer_byte_rate=100)
        until(lambda: is_throttled("bob"), "the quota of each of the user's clients")
        set_quota(admin, {"user": None}, producer_byte_rate=1e9)
        until(lambda: not is_throttled("alice"), "the default user's quota")


@pytest.mark.zooka_only
def test_a_consumer_in_debt_gets_nothing_by_connecting_again(own_lab):
    broker = own_lab.broker()
    with broker.connect() as client:
        topic = client.create_topic()
        client.write(topic, bytes(100_000))
        set_quota(client, {"user": "ANONYMOUS"}, consumer_byte_rate=100)
        assert client.call("Fetch", 12, **fetch_fields(topic)).responses
    with broker.connect() as client:
        answer = client.call("Fetch", 12, session_epoch=0, **fetch_fields(topic))
    assert (answer.responses, answer.session_id) == ([], 0)
    assert answer.throttle_time_ms > 0


def test_topic_changes_past_the_quota_are_refused_or_for_old_clients_delayed(own_lab):
    broker = own_lab.broker()

    def create(version):
        new = {"name": fresh_name("topic"), "num_partitions": 2, "replication_factor": 1}
        with broker.connect() as client:
            answer = client.call("CreateTopics", version, topics=[new], timeout_ms=60_000)
        return answer.topics[0].error_code, answer.throttle_time_ms > 0

    with broker.connect() as client:
        topic = client.create_topic()
        set_quota(client, {"client-id": None}, controller_mutation_rate=0.001)
    until(lambda: create(7) == (Code.THROTTLING_QUOTA_EXCEEDED, True), "the quota")
    assert create(5) == (Code.NONE, True)
    with broker.connect() as client:
        [result] = client.call("DeleteTopics", 5, topic_names=[topic], timeout_ms=60_000).responses
    assert result.error_code == Code.THROTTLING_QUOTA_EXCEEDED


def test_an_address_that_connects_too_often_is_turned_away(own_lab):
    broker = own_lab.broker({"quota.window.num": 2})

    def is_served():
        with broker.connect() as client:
            client.send("ApiVersions", 0)
            return not client.hangs_up()

    with broker.connect() as admin:
        set_quota(admin, {"ip": broker.host}, connection_creation_rate=1)
        until(lambda: not is_served(), "the quota")
        until(is_served, "the debt to be paid")

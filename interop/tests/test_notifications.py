"""Change notifications reach every broker, whatever its wall clock says."""

import json
import shutil

import pytest

from harness.acls import AUTHORIZER, grant
from harness.batches import batch
from harness.codes import Code
from harness.process import run
from harness.servers import kazoo
from harness.wait import until

pytestmark = pytest.mark.zooka_only

SETTINGS = {**AUTHORIZER, "allow.everyone.if.no.acl.found": "true"}


def is_denied(broker, topic):
    with broker.connect() as client:
        return client.produce(topic, batch(b"v")).error_code == Code.TOPIC_AUTHORIZATION_FAILED


@pytest.mark.skipif(not shutil.which("faketime"), reason="faketime is not installed")
def test_a_broker_whose_clock_is_ahead_purges_no_notification(own_lab):
    zookeeper = own_lab.zookeeper().address
    paused = own_lab.broker(SETTINGS, zookeeper=zookeeper)
    ahead = own_lab.broker({**SETTINGS, "broker.id": 2}, zookeeper=zookeeper, start=False)
    library = run(["faketime", "-m", "-f", "+0", "printenv", "LD_PRELOAD"]).stdout.strip()
    ahead.env |= {"LD_PRELOAD": library, "FAKETIME": "+1d", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
    ahead.start()
    with kazoo(zookeeper) as session:
        paused.pause()
        with ahead.connect() as client:
            grant(client, "Deny ANONYMOUS Write Topic first")
        # The broker purges right after it reads, so it has done so for the first once it
        # enforces a later ACL that it learns only by a notification.
        entry = {"principal": "User:*", "permissionType": "Deny", "operation": "All", "host": "*"}
        acls = json.dumps({"version": 1, "acls": [entry]}).encode()
        session.create("/kafka-acl/Topic/second", acls)
        session.create("/kafka-acl-changes/acl_changes_", b"Topic:second", sequence=True)
        until(lambda: is_denied(ahead, "second"), "the second ACL")
        paused.resume()
        until(lambda: is_denied(paused, "first"), "the paused broker to deny", seconds=20)
        assert len(session.get_children("/kafka-acl-changes")) == 2


def test_a_purged_notification_leads_to_a_full_reload(lab):
    broker = lab.broker(SETTINGS, zookeeper=lab.zookeeper().address)
    with broker.connect() as client, kazoo(broker.zookeeper) as session:
        topic = client.create_topic()
        entry = {"principal": "User:*", "permissionType": "Deny", "operation": "All", "host": "*"}
        broker.pause()
        session.create("/kafka-acl/Topic/t", json.dumps({"version": 1, "acls": [entry]}).encode())
        config = b'{"version":1,"config":{"max.message.bytes":"100"}}'
        session.set(f"/config/topics/{topic}", config)
        for prefix in ("/kafka-acl-changes/acl_changes_", "/config/changes/config_change_"):
            session.delete(session.create(prefix, sequence=True))
        broker.resume()
        until(lambda: is_denied(broker, "t"), "the ACL", seconds=20)
        large = batch(bytes(200))
        until(
            lambda: client.produce(topic, large).error_code == Code.MESSAGE_TOO_LARGE,
            "the topic's limit",
            seconds=20,
        )

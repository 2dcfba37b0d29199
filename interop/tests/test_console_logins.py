"""Where a cluster has logins or ACLs, the console gives a visitor no right but their own."""

import pytest

from harness import programs
from harness.acls import AUTHORIZER, Guarded, grant
from harness.console import Console
from harness.process import run
from harness.secured import PASSWORD, Security
from harness.wait import until

pytestmark = pytest.mark.zooka_only

FOR_OPERATORS = ("znode", "events", "quorum", "doctor")


def named_series(console):
    return [
        name
        for name in console.metrics()
        if any(f"{label}=" in name for label in ("topic", "group", "path"))
    ]


def test_a_plain_listener_for_a_super_user_is_no_way_in(own_lab):
    guarded = Guarded(own_lab, ["alice", "watcher", "operator"])
    with guarded.broker.connect() as admin:
        hers, other = admin.create_topic(), admin.create_topic()
        for topic in (hers, other):
            admin.write(topic, b"a")
            admin.await_coordinator(topic)
            admin.commit(topic, topic, 0)
        grant(admin, f"Allow alice Read Topic {hers}", f"Allow alice Read Group {hers}")
        grant(admin, "Allow watcher Describe Cluster", "Allow operator Alter Cluster")
    stranger = Console.of(guarded.broker)
    alice, watcher, operator = (
        stranger.as_user(user, "secret") for user in ("alice", "watcher", "operator")
    )

    for visitor in (stranger, stranger.as_user("alice", "wrong")):
        for route in ("cluster", "session", f"topics/{hers}/records", *FOR_OPERATORS):
            assert visitor.api("GET", route).status == 401, route
    assert stranger.as_user("alice", "wrong").request("GET", "/metrics").status == 401

    assert [topic["name"] for topic in alice.get("cluster")["topics"]] == [hers]
    assert [(group["id"], group["lag"]) for group in alice.get("groups")["groups"]] == [(hers, 1)]
    assert len(alice.get(f"topics/{hers}/records")["records"]) == 1
    for method, route, body in [
        ("GET", f"topics/{other}", None),
        ("GET", f"topics/{other}/records", None),
        ("GET", f"topics/{hers}/settings", None),
        ("POST", f"topics/{hers}/records", {"value": "v"}),
        ("POST", f"topics/{hers}/partitions", {"count": 2}),
        ("POST", "topics", {"name": "new"}),
        ("DELETE", f"topics/{hers}", None),
    ]:
        assert alice.api(method, route, body).status == 403, (method, route)
    for route in FOR_OPERATORS:
        statuses = [each.api("GET", route).status for each in (alice, watcher, operator)]
        assert statuses == [403, 403, 200], route

    assert stranger.metrics()["zooka_records_in_total"] == 2
    assert (named_series(stranger), named_series(alice)) == ([], [])
    assert f'zooka_topic_size_bytes{{topic="{other}"}}' in named_series(watcher)
    assert not [name for name in named_series(watcher) if "group=" in name]

    token = stranger.api("POST", "session", {"user": "alice", "password": "secret"}).json["token"]
    bearer = Console(stranger.port, {"Authorization": f"Bearer {token}"})
    assert bearer.get("session")["user"] == "alice"
    bearer.api("DELETE", "session")
    assert bearer.api("GET", "session").status == 401


def test_with_acls_and_no_logins_a_visitor_is_anonymous_and_only_on_loopback(own_lab):
    broker = own_lab.broker({**AUTHORIZER, "allow.everyone.if.no.acl.found": "true"})
    with broker.connect() as client:
        topic = client.create_topic()
        grant(client, f"Allow alice All Topic {topic}", "Allow ANONYMOUS ClusterAction Cluster")
    console = Console.of(broker)
    assert console.get("cluster")["topics"] == []
    assert (console.api("GET", "znode").status, named_series(console)) == (403, [])

    broker.settings["console.listener"] = "0.0.0.0:0"
    broker.restart()
    answer = Console.of(broker).api("GET", "cluster")
    assert (answer.status, "ACLs and no logins" in answer.text) == (403, True)


@pytest.mark.slow
def test_scram_over_tls_reaches_every_broker_and_the_tree_hides_the_keys(own_lab):
    security = Security(own_lab)
    brokers = security.cluster(["zooka", "zooka"])
    file = security.write({"security.protocol": "SASL_SSL", **security.authority.as_trust_store()})
    flags = [f"--bootstrap-server={brokers[0].address}", f"--zookeeper={brokers[0].zookeeper}"]
    apart = Console.start(own_lab, *flags, f"--command-config={file}")
    for stranger in (Console.of(brokers[0]), apart):
        assert stranger.api("GET", "cluster").status == 401
        assert stranger.as_user("alice", "wrong").api("GET", "cluster").status == 401
        alice = stranger.as_user("alice", PASSWORD)

        def both_answer(alice=alice):
            return [broker["state"] for broker in alice.get("cluster")["brokers"]] == ["up", "up"]

        until(both_answer, "both brokers to answer")
        node = alice.get("znode", path="/config/users/bob")
        assert "SCRAM-SHA-512" in node["data"]["text"]
        assert "stored_key" not in str(node)


@pytest.mark.slow
def test_a_certificate_is_never_lent_to_strangers(own_lab):
    security = Security(own_lab)
    broker = security.broker("SSL")
    own = Console.of(broker)
    assert (own.api("GET", "cluster").status, own.api("GET", "znode").status) == (403, 403)
    assert named_series(own) == []

    flags = [f"--bootstrap-server={broker.address}"]
    flags.append(f"--command-config={security.client_file('SSL', user='alice')}")
    assert Console.start(own_lab, *flags).get("cluster")["controller"] == 1
    exposed = run([programs.zooka(), "console", *flags, "--listener=0.0.0.0:0"], check=False)
    assert (exposed.returncode, "keep --listener on loopback" in exposed.stderr) == (1, True)

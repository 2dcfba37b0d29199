"""The console's JSON API, and what keeps it from being a back door."""

import json
import os
import signal
import socket
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection, IncompleteRead

import pytest
from confluent_kafka import Producer

from harness import programs
from harness.client import fresh_name
from harness.console import Console
from harness.process import free_port
from harness.servers import LOOPBACK
from harness.wait import until

pytestmark = pytest.mark.zooka_only


@pytest.fixture
def console(broker):
    return Console.of(broker)


def values(page):
    return [record["value"]["text"] for record in page["records"]]


def test_a_topic_is_created_grown_and_deleted(console, client):
    name = fresh_name("topic")
    wanted = {"name": name, "partitions": 2, "settings": {"retention.ms": "123456"}}
    assert console.api("POST", "topics", wanted).status == 200
    assert console.api("POST", "topics", wanted).status == 409
    assert console.api("POST", f"topics/{name}/partitions", {"count": 3}).status == 200
    client.await_topic(name, 3)
    client.write(name, b"a", b"b", partition=2)

    partitions = console.get(f"topics/{name}")["partitions"]
    assert [(p["leader"], p["isr"], p["end"]) for p in partitions] == [
        (1, [1], n) for n in (0, 0, 2)
    ]
    own = {"name": "retention.ms", "value": "123456", "source": "topic"}
    assert own in console.get(f"topics/{name}/settings")["settings"]
    [line] = [topic for topic in console.get("cluster")["topics"] if topic["name"] == name]
    assert (line["partitions"], line["written"], line["bytes"]) == (3, 2, partitions[2]["bytes"])
    assert line["bytes"] > 0

    assert console.api("DELETE", f"topics/{name}").status == 200
    until(lambda: console.api("GET", f"topics/{name}").status == 404, "the topic to go")


def test_bad_input_is_refused_with_its_cause_and_creates_nothing(console, client, topic):
    absent = fresh_name("absent")
    for answer, status, cause in [
        (console.api("POST", "topics", {"name": "a b"}), 400, "a b"),
        (console.api("POST", "topics", {"name": absent, "partition": 1}), 400, "`partition`"),
        (console.api("POST", "topics", {"name": absent, "replication_factor": 9}), 400, "9"),
        (console.api("POST", f"topics/{absent}/records", {"value": "v"}), 404, absent),
        (console.api("GET", f"topics/{absent}/records"), 404, absent),
        (console.api("GET", f"topics/{topic}/records", partition=7), 404, "partition 7"),
        (console.api("GET", f"topics/{topic}/records", cursor="1.x"), 400, "not an offset"),
        (console.api("GET", "group", id=absent), 404, absent),
        (console.api("GET", "znode", path="/a//b"), 400, "not a znode's path"),
        (console.api("GET", "znode", path=f"/{absent}"), 404, "does not exist"),
        (console.request("GET", "/../Cargo.toml"), 404, "no such page"),
    ]:
        assert (answer.status, cause in answer.json["error"]) == (status, True), answer.text
    assert absent not in client.topic_names()


def test_pages_of_records_follow_each_other_in_time_across_partitions(console, client):
    topic = client.create_topic(3, {"retention.ms": -1})
    for partition in range(3):
        times = range(1000 + partition, 1060, 3)
        texts = (f"Record {time}".encode() for time in times)
        client.write(topic, *texts, partition=partition, timestamps=times, codec="zstd")
    everything = [f"Record {time}" for time in range(1000, 1060)]

    def read(**query):
        return console.get(f"topics/{topic}/records", **query)

    pages = [read(limit=7)]
    while not pages[-1]["at_end"]:
        pages.append(read(limit=7, cursor=pages[-1]["cursor"]))
    assert [value for page in pages for value in values(page)] == everything
    assert values(read(time=1055)) == everything[55:]
    assert values(read(partition=1, **{"from": 18})) == ["Record 1055", "Record 1058"]
    assert values(read(search="rECORD 102")) == everything[20:30]

    newest = read(limit=4, **{"from": "newest"})
    assert values(newest) == everything[-4:]
    client.write(topic, b"later", partition=1)
    assert values(read(cursor=newest["cursor"], **{"from": "newest"})) == ["later"]


@pytest.mark.slow
def test_the_newest_records_of_a_wide_topic_come_in_one_page(console, client):
    topic = client.create_topic(20, {"retention.ms": -1})
    for partition in range(20):
        times = range(1000 + partition, 1200, 20)
        client.write(topic, *[b"x" * 60_000] * 10, partition=partition, timestamps=times)

    def whole_page():
        # A request also ends when its time is up.
        page = console.get(f"topics/{topic}/records", limit=10, **{"from": "newest"})
        return page["at_end"] and page

    records = until(whole_page, "every partition to fit one request")["records"]
    assert [record["time"] for record in records] == list(range(1190, 1200))


def test_waiting_pages_leave_room_for_a_probe(own_lab):
    console = Console.of(own_lab.broker())
    question = f"GET /api/v1/events?after={1 << 62} HTTP/1.1\r\nHost: {LOOPBACK}\r\n\r\n".encode()
    with ExitStack() as held:
        for _ in range(300):
            page = held.enter_context(socket.create_connection((LOOPBACK, console.port), 20))
            page.sendall(question)
        assert page.recv(12) == b"HTTP/1.1 503"
        assert console.request("GET", "/healthz").status == 200


@pytest.mark.slow
def test_answers_that_nobody_takes_are_given_up(own_lab):
    broker = own_lab.broker()
    console, size = Console.of(broker), 0
    with broker.connect() as client:
        topic = client.create_topic()
        for _ in range(10):
            client.write(topic, *[b"x" * 60_000] * 14)
    with ExitStack() as held:
        answers = []
        while size < 80 << 20:
            reader = held.enter_context(closing(HTTPConnection(LOOPBACK, console.port, timeout=99)))
            reader.sock = socket.socket()
            reader.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            reader.sock.connect((LOOPBACK, console.port))
            reader.request("GET", f"/api/v1/topics/{topic}/records?limit=500")
            answers.append(reader.getresponse())
            size += answers[-1].length
        assert json.loads(answers[-1].read())["records"]
        with pytest.raises((IncompleteRead, ConnectionError)):
            answers[0].read()


def test_a_transaction_marker_at_the_end_of_a_log_ends_the_page(console, broker, topic):
    producer = Producer({"bootstrap.servers": broker.address, "transactional.id": topic})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(topic, b"inside")
    producer.commit_transaction()

    def page_past_the_marker():
        page = console.get(f"topics/{topic}/records")
        return page["cursor"] == "2" and page

    page = until(page_past_the_marker, "the marker")
    assert (values(page), page["at_end"]) == (["inside"], True)


def test_a_sent_record_reaches_clients_and_binary_comes_back_as_base64(console, client, topic):
    sent = {"key": "k", "value": "héllo", "headers": [{"key": "h", "value": "1"}]}
    assert console.api("POST", f"topics/{topic}/records", sent).status == 200
    [stored] = client.read(topic)
    assert (stored.key, stored.value, stored.headers) == (b"k", "héllo".encode(), [("h", b"1")])
    client.write(topic, b"\x00\xff", None, b"x" * 100_000)

    first, binary, null, long = console.get(f"topics/{topic}/records")["records"]
    assert first["headers"][0]["value"]["text"] == "1"
    assert (binary["value"]["base64"], null["value"]) == ("AP8=", None)
    assert long["value"] == {"size": 100_000, "truncated": True, "text": "x" * 65536}


def test_another_site_cannot_drive_it(console, client, topic):
    route = f"/api/v1/topics/{topic}"
    for headers in [
        {"Origin": "http://other.example"},
        {"Origin": f"http://{LOOPBACK}:{console.port + 1}"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": f"other.example:{console.port}", "Origin": f"http://other.example:{console.port}"},
    ]:
        for method, path in [("DELETE", route), ("GET", route), ("GET", "/metrics")]:
            assert console.request(method, path, headers=headers).status == 403, headers
    as_a_form = {"Content-Type": "text/plain"}
    assert console.request("POST", f"{route}/records", {"value": "v"}, as_a_form).status == 400
    assert client.values(topic) == []

    assert console.request("GET", route, headers={"Origin": console.url[:-1]}).status == 200
    assert console.request("GET", "/healthz", headers={"Host": "other.example"}).status == 200
    policy = console.request("GET", "/").headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy


def test_idle_connections_give_way_to_a_probe_and_large_requests_take_turns(console, client, topic):
    with ExitStack() as held:
        address = (LOOPBACK, console.port)
        idle = [held.enter_context(socket.create_connection(address, 20)) for _ in range(300)]
        assert idle[0].recv(1) == b""
        assert console.request("GET", "/healthz").status == 200
    for _ in range(6):
        assert (
            console.api("POST", f"topics/{topic}/records", {"value": "x" * 500_000}).status == 200
        )
    assert len(client.values(topic)) == 6


def test_credentials_in_znodes_are_hidden(console, tree):
    chroot = f"/{fresh_name('chroot')}"
    secret = "stored_key=c2VjcmV0"
    settings = {"SCRAM-SHA-256": secret, "ssl.key.password": secret, "producer_byte_rate": "77"}
    whole = json.dumps({"version": 1, "config": settings})
    for path, data in [
        ("/config/users/alice", whole),
        ("/config/users/cut", whole[:-9]),
        ("/config/users/wrong", json.dumps({"version": 1, "config": secret})),
        ("/config/brokers/1", whole),
        ("/delegation_token/tokens/t", json.dumps({"version": 3, "tokenId": secret})),
    ]:
        tree.create(chroot + path, data.encode(), makepath=True)
        node = console.get("znode", path=chroot + path)
        assert node["has_hidden_parts"], path
        assert "c2VjcmV0" not in json.dumps(node), path
    shown = console.get("znode", path=f"{chroot}/config/users/alice")["data"]["text"]
    assert json.loads(shown)["config"]["producer_byte_rate"] == "77"
    tree.delete(chroot, recursive=True)


def test_off_loopback_it_is_read_only_unless_told_otherwise(own_lab):
    broker = own_lab.broker({"console.listener": "0.0.0.0:0", "console.allowed.hosts": "a, b.test"})
    console = Console.of(broker)
    with broker.connect() as client:
        topic = client.create_topic()
    for method, route, body in [
        ("POST", "topics", {"name": "t"}),
        ("POST", f"topics/{topic}/records", {"value": "v"}),
        ("POST", f"topics/{topic}/partitions", {"count": 2}),
        ("DELETE", f"topics/{topic}", None),
    ]:
        answer = console.api(method, route, body)
        assert (answer.status, "console.read.only=false" in answer.text) == (403, True)
    assert console.request("GET", "/api/v1/cluster", headers={"Host": "B.test:1"}).status == 200

    broker.settings |= {"console.listener": f"{LOOPBACK}:0", "console.read.only": "true"}
    broker.restart()
    assert Console.of(broker).api("POST", "topics", {"name": "t"}).status == 403


def test_a_taken_port_warns_if_it_is_the_default_and_else_stops_the_start(own_lab):
    with socket.socket() as default, socket.create_server((LOOPBACK, free_port())) as chosen:
        # If this fails, the port is taken all the same.
        with suppress(OSError):
            default.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            default.bind((LOOPBACK, 9180))
            default.listen()
        broker = own_lab.broker({"console.listener": None})
        assert "going on without the console" in broker.stderr()
        assert "Console" not in broker.stdout()

        broker.stop()
        broker.settings["console.listener"] = f"{LOOPBACK}:{chosen.getsockname()[1]}"
        broker.launch()
        assert broker.wait() == 1
        assert "choose another port in console.listener" in broker.stderr()


def test_its_own_broker_is_reached_whatever_it_advertises(own_lab):
    broker = own_lab.broker({"advertised.listeners": f"PLAINTEXT://{LOOPBACK}:{free_port()}"})
    console = Console.of(broker)
    assert console.api("POST", "topics", {"name": "mapped"}).status == 200
    until(
        lambda: console.api("POST", "topics/mapped/records", {"value": "v"}).status == 200,
        "a write",
    )
    assert len(console.get("topics/mapped/records")["records"]) == 1


def test_a_local_cluster_s_console_outlives_its_first_broker(own_lab):
    ports = ["--port=0", "--keeper-port=0", "--console-port=0"]
    cluster = own_lab.spawn("cluster", [programs.zooka(), "cluster", "--brokers=3", *ports])
    console = Console.of(cluster)
    try:
        [line] = [line for line in cluster.stdout().splitlines() if "broker-1 " in line]
        os.kill(int(line.split()[-1]), signal.SIGKILL)

        def running():
            return [each["id"] for each in console.api("GET", "cluster").json.get("brokers", [])]

        until(lambda: running() == [2, 3], "the console to list only brokers 2 and 3")

        def modes():
            servers = console.get("quorum")["servers"]
            return {server.get("id"): server["mode"] for server in servers}

        rest = [{1: None, 2: "leader", 3: "follower"}, {1: None, 2: "follower", 3: "leader"}]
        until(lambda: modes() in rest, "the quorum to show that it lacks node 1", pause=0.2)
    finally:
        cluster.stop()


@pytest.mark.slow
def test_it_serves_apache_kafka(own_lab):
    kafka = own_lab.broker(kind="kafka", zookeeper=own_lab.zookeeper().address)
    flags = [f"--bootstrap-server={kafka.address}", f"--zookeeper={kafka.zookeeper}"]
    console = Console.start(own_lab, *flags)
    with kafka.connect() as client:
        topic = client.create_topic()
        assert console.api("POST", f"topics/{topic}/records", {"value": "a"}).status == 200
        client.write(topic, b"b", b"c")
        client.await_coordinator("readers")
        client.commit("readers", topic, 1)

    assert values(console.get(f"topics/{topic}/records")) == ["a", "b", "c"]
    cluster = console.get("cluster")
    assert (cluster["controller"], cluster["brokers"][0]["state"]) == (1, "up")
    assert console.get(f"topics/{topic}")["partitions"][0]["bytes"] > 0
    assert console.get("group", id="readers")["positions"][0]["lag"] == 2
    assert console.metrics()[f'zooka_group_lag_records{{group="readers",topic="{topic}"}}'] == 2
    assert (
        "Broker 1 is running"
        in console.get("znode", path="/brokers/ids/1")["explanation"]["purpose"]
    )
    assert console.get("events")["events"][0]["kind"] == "found"
    assert console.get("doctor")["findings"] == []

"""`/metrics`, the probes and the log, with a real Prometheus as their judge."""

import json
import re
from contextlib import suppress
from datetime import datetime
from urllib.parse import urlencode

import pytest

from harness import peers, programs
from harness.batches import batch
from harness.cluster import Cluster
from harness.console import Console
from harness.process import free_port, run
from harness.servers import LOOPBACK
from harness.wait import until

pytestmark = pytest.mark.zooka_only

ROOT = peers.INTEROP.parent
ALERTS = ROOT / "packaging/monitoring/alerts.yml"
DASHBOARD = ROOT / "packaging/monitoring/dashboard.json"


def test_counters_count_what_clients_did(own_lab):
    broker = own_lab.broker()
    group, records = 'a "quoted"\ngroup', batch(b"a", b"b", b"c")
    with broker.connect() as client:
        topic = client.create_topic(2)
        client.produce(topic, records, 0)
        client.produce(topic, records, 1)
        client.produce(topic, records, 2)
        client.fetch(topic)
        client.fetch(topic, 99)
        client.await_coordinator(group)
        client.await_topic("__consumer_offsets", 3)
        client.commit(group, topic, 1)

    expected = {
        "zooka_records_in_total": 6,
        "zooka_bytes_in_total": 2 * len(records),
        "zooka_bytes_out_total": len(records),
        "zooka_produce_errors_total": 1,
        "zooka_fetch_errors_total": 1,
        f'zooka_topic_records_in_total{{topic="{topic}"}}': 6,
        f'zooka_topic_size_bytes{{topic="{topic}"}}': 2 * len(records),
        'zooka_request_duration_seconds_count{request="Produce"}': 3,
        'zooka_request_duration_seconds_count{request="FetchConsumer"}': 2,
        'zooka_request_duration_seconds_count{request="OffsetCommit"}': 1,
        f'zooka_group_lag_records{{group="a \\"quoted\\"\\ngroup",topic="{topic}"}}': 2,
        "zooka_controller_active": 1,
        "zooka_controller_partitions": 2 + 3,
        "zooka_leader_partitions": 2 + 3,
        "zooka_under_replicated_partitions": 0,
        "zooka_zookeeper_connected": 1,
        "zooka_keeper_leader": 1,
        "zooka_keeper_sessions": 1,
    }
    metrics = Console.of(broker).metrics()
    assert {name: metrics.get(name) for name in expected} == expected
    assert metrics['zooka_log_dir_free_bytes{dir="0"}'] > 0
    assert 0 < metrics["process_cpu_seconds_total"] <= broker.cpu_seconds()


def test_the_manual_lists_exactly_the_metrics(own_lab):
    text = Console.of(own_lab.broker()).request("GET", "/metrics").text
    rows = [line for line in (ROOT / "docs/monitoring.md").read_text().splitlines() if "|" in line]
    listed = re.findall(r"`((?:zooka|process)_\w+)", "".join(rows))
    assert set(listed) == set(re.findall(r"# TYPE (\w+)", text))


def test_a_broker_is_healthy_while_it_starts_and_ready_once_it_serves(own_lab):
    zookeeper = own_lab.zookeeper(start=False)
    console = Console(free_port())
    settings = {
        "console.listener": f"{LOOPBACK}:{console.port}",
        "zookeeper.connection.timeout.ms": 120_000,
    }
    own_lab.broker(settings, zookeeper=zookeeper.address, start=False).launch()

    def is_healthy():
        with suppress(ConnectionError):
            return console.request("GET", "/healthz").status == 200
        return False

    until(is_healthy, "/healthz")
    unready = console.request("GET", "/readyz")
    assert (unready.status, unready.text) == (503, "starting\n")
    zookeeper.start()
    until(lambda: console.request("GET", "/readyz").status == 200, "/readyz")


@pytest.mark.slow
def test_a_keeper_is_ready_while_it_has_a_quorum(own_lab):
    keepers = own_lab.ensemble(3, {"metricsProvider.httpHost": LOOPBACK})
    probe = Console(free_port())
    keepers[0].settings["metricsProvider.httpPort"] = probe.port
    keepers[0].restart()
    until(lambda: probe.request("GET", "/readyz").status == 200, "a quorum")
    assert probe.metrics()["zooka_keeper_has_quorum"] == 1
    assert [probe.request("GET", path).status for path in ("/", "/api/v1/znode")] == [404, 404]

    keepers[1].kill()
    keepers[2].kill()
    until(lambda: probe.request("GET", "/readyz").status == 503, "the quorum to be lost")
    assert probe.request("GET", "/healthz").status == 200
    assert probe.metrics()["zooka_keeper_has_quorum"] == 0


def test_the_log_can_be_json(own_lab):
    broker = own_lab.broker({'odd"key': 1}, start=False)
    broker.env["ZOOKA_LOG_FORMAT"] = " JSON "
    broker.start().stop()
    lines = [json.loads(line) for line in broker.stderr().splitlines()]
    assert (lines[0]["level"], lines[0]["message"].split()[0]) == ("WARN", '"odd\\"key"')
    assert all(datetime.fromisoformat(line["time"]).tzinfo and line["target"] for line in lines)

    broker.env["ZOOKA_LOG_FORMAT"] = "xml"
    broker.launch()
    assert (broker.wait(), "text or json" in broker.stderr()) == (1, True)


@pytest.mark.slow
def test_isr_changes_and_an_unclean_election_are_counted(own_lab):
    with Cluster(own_lab.cluster(3, {"replica.lag.time.max.ms": 2000})) as cluster:
        controller = cluster.controller()
        leader, follower = sorted(cluster.brokers.keys() - {controller})
        topic = cluster.create_topic([leader, follower], configs={"min.insync.replicas": 2})

        def await_metrics(broker, **expected):
            console = Console.of(cluster.brokers[broker])
            wanted = {(f"zooka_{name}", value) for name, value in expected.items()}
            until(lambda: wanted <= console.metrics().items(), f"{expected}", pause=0.1)

        cluster.write(topic, b"a")
        await_metrics(leader, at_min_isr_partitions=1, under_replicated_partitions=0)
        cluster.brokers[follower].pause()
        with cluster.brokers[leader].connect() as client:
            client.produce(topic, batch(b"b"), acks=1)
        await_metrics(leader, isr_shrinks_total=1, under_min_isr_partitions=1)
        cluster.brokers[follower].resume()
        await_metrics(leader, isr_expands_total=1, under_replicated_partitions=0)

        cluster.brokers[follower].kill()
        cluster.await_state(topic, isr={leader})
        cluster.brokers[leader].kill()
        await_metrics(controller, controller_offline_partitions=1, controller_brokers=1)
        cluster.revive(follower)
        until(lambda: cluster.elect(topic, unclean=True) == [0], "an unclean election")
        await_metrics(
            controller, controller_offline_partitions=0, controller_unclean_elections_total=1
        )


@pytest.mark.slow
def test_prometheus_scrapes_it_and_the_alerts_and_dashboard_find_their_metrics(own_lab):
    keeper = Console(free_port())
    asked = {"metricsProvider.httpHost": LOOPBACK, "metricsProvider.httpPort": keeper.port}
    with Cluster(own_lab.cluster(3, zookeepers=[own_lab.zookeeper(asked)])) as cluster:
        topic = cluster.create_topic([1, 2, 3])
        cluster.write(topic, b"a", b"b")
        consume = ["consume", "--topic", topic, "--group=g", "--from-beginning", "--max-messages=1"]
        run([programs.zooka(), *consume, "--bootstrap-server", cluster.address])
        targets = [keeper, *map(Console.of, cluster.brokers.values())]

        promtool = peers.prometheus("promtool")
        run([promtool, "check", "rules", ALERTS])
        for target in targets:
            run([promtool, "check", "metrics"], stdin=target.request("GET", "/metrics").text)

        query = start_prometheus(own_lab, targets)
        until(lambda: len(query("up == 1")) == 4, "every target to be scraped", pause=0.2)
        for name in set(re.findall(r"(?:zooka|process)_\w+", ALERTS.read_text())):
            until(lambda name=name: query(name), f"samples of {name}", pause=0.2)
        for panel in json.loads(DASHBOARD.read_text())["panels"]:
            for target in panel["targets"]:
                text = target["expr"].replace("$job", "zooka").replace("$__rate_interval", "1m")
                until(lambda text=text: query(text), f"data for {panel['title']}", pause=0.2)

        def alerts():
            return {row["metric"]["alertname"] for row in query("ALERTS")} - {"ZookaDiskNearlyFull"}

        until(lambda: not alerts(), "a healthy cluster to raise no alert", pause=0.2)
        cluster.brokers[3].kill()
        until(lambda: alerts() == {"ZookaDown", "ZookaUnderReplicated"}, "two alerts", pause=0.2)


def start_prometheus(lab, targets):
    """Return a function that evaluates an expression."""
    server, file = Console(free_port()), lab.directory / "prometheus.yml"
    scraped = [{"targets": [f"{LOOPBACK}:{target.port}" for target in targets]}]
    settings = {
        "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
        "rule_files": [str(ALERTS)],
        "scrape_configs": [{"job_name": "zooka", "static_configs": scraped}],
    }
    file.write_text(json.dumps(settings))
    flags = [
        f"--config.file={file}",
        "--storage.tsdb.path=data",
        f"--web.listen-address={LOOPBACK}:{server.port}",
    ]
    lab.spawn("prometheus", [peers.prometheus(), *flags]).await_output("Server is ready")

    def query(expression):
        answer = server.request("GET", f"/api/v1/query?{urlencode({'query': expression})}")
        assert answer.status == 200, answer.text
        return answer.json["data"]["result"]

    return query

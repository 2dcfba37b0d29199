"""The tools that change a cluster, and the requests behind them."""

import json
import time

import pytest

from harness.batches import batch
from harness.client import EARLIEST, fetch_fields, produce_fields
from harness.cluster import await_agreement
from harness.codes import Code
from harness.process import free_port, run
from harness.programs import zooka
from harness.scripts import ours
from harness.wait import until

TOPIC, APPEND = 2, 2


def described(route, topic):
    return json.loads(ours(f"topics --describe --json --topic {topic} {route}").output)[0]


def replicas(route, topic):
    return [partition["replicas"] for partition in described(route, topic)["partitions"]]


def acquainted(lab, size):
    brokers = lab.cluster(size)
    await_agreement(brokers)
    return brokers


def create(broker, topic, assignment):
    route = f"--bootstrap-server {broker.address}"
    assert (
        ours(f"topics --create --topic {topic} --replica-assignment {assignment} {route}").code == 0
    )
    with broker.connect() as client:
        client.await_topic(topic, assignment.count(",") + 1)
    return route


def alter(client, api, version, topic, **entry):
    resources = [{"resource_type": TOPIC, "resource_name": topic, "configs": [entry]}]
    return client.call(api, version, resources=resources).responses[0].error_code


@pytest.mark.zooka_only
@pytest.mark.parametrize(
    ("api", "version"), [("AlterConfigs", 0), ("AlterConfigs", 2), ("IncrementalAlterConfigs", 1)]
)
def test_a_setting_is_in_force_when_its_change_is_answered(client, topic, api, version):
    assert (
        alter(client, api, version, topic, name="max.message.bytes", value="x")
        == Code.INVALID_CONFIG
    )
    assert alter(client, api, version, topic, name="max.message.bytes", value="100") == Code.NONE
    assert client.produce(topic, batch(bytes(200))).error_code == Code.MESSAGE_TOO_LARGE


@pytest.mark.zooka_only
def test_a_pattern_does_not_delete_the_groups(broker, client, group):
    assert ours(f"topics --bootstrap-server {broker.address} --delete --topic __c.*").code == 1
    assert "__consumer_offsets" in client.topic_names()


def test_a_list_grows_from_its_default(broker, client, topic):
    entry = {"name": "cleanup.policy", "value": "compact", "config_operation": APPEND}
    assert alter(client, "IncrementalAlterConfigs", 0, topic, **entry) == Code.NONE
    configs = described(f"--zookeeper {broker.zookeeper}", topic)["configs"]
    assert configs == {"cleanup.policy": "delete,compact"}


def test_a_client_over_its_quota_is_told_and_muted(own_lab):
    broker = own_lab.broker({"quota.window.num": 2})
    quotas = "--add-config producer_byte_rate=10000,consumer_byte_rate=10000"
    with broker.connect() as client:
        topic = client.create_topic()
        fields = produce_fields(topic, batch(bytes(30_000)))
        assert client.call("Produce", 11, **fields).throttle_time_ms == 0
        ours(f"configs --alter --client-defaults {quotas} --zookeeper {broker.zookeeper}")
        for api, version, asked in (("Produce", 11, fields), ("Fetch", 12, fetch_fields(topic))):

            def throttled(api=api, version=version, asked=asked):
                began = time.monotonic()
                owed = client.call(api, version, **asked).throttle_time_ms
                return owed and began + owed / 1000

            muted_until = until(throttled, "the quota")
            client.call("ApiVersions", 0)
            assert time.monotonic() >= muted_until - 0.01
        lift = "--client interop --add-config producer_byte_rate=900000000"
        ours(f"configs --alter {lift} --bootstrap-server {broker.address}")
        until(lambda: client.call("Produce", 11, **fields).throttle_time_ms == 0, "its own quota")


@pytest.mark.zooka_only
def test_what_cannot_take_effect_is_refused_or_reported(own_lab):
    broker = own_lab.broker()
    change = f"configs --alter --bootstrap-server {broker.address}"
    assert ours(f"{change} --broker-defaults --add-config num.replica.fetchers=4").code == 1
    assert ours(f"{change} --broker-defaults --add-config num.io.threads=9").code == 0
    broker.await_output('"num.io.threads" is ignored')


def test_deleted_records_are_gone_from_the_follower_too(own_lab, tmp_path):
    leader, follower = acquainted(own_lab, 2)
    route = create(leader, "t", "1:2")
    with leader.connect() as client:
        client.write("t", b"a", b"b", b"c")
    cuts = [{"topic": "t", "partition": index, "offset": 2} for index in (0, 1)]
    (tmp_path / "cuts").write_text(json.dumps({"partitions": cuts}), encoding="utf-8-sig")
    done = ours(f"delete-records --offset-json-file {tmp_path}/cuts {route}").output
    assert "t-0\tlow_watermark: 2\npartition: t-1\terror: UNKNOWN_TOPIC_OR_PARTITION" in done
    leader.stop()
    with follower.connect() as client:
        client.await_topic("t")
        assert client.list_offset("t", EARLIEST).offset == 2


def test_a_throttled_move_is_listed_and_cancelled(own_lab, tmp_path):
    first, _ = acquainted(own_lab, 2)
    route = create(first, "t", "1")
    with first.connect() as client:
        for _ in range(8):
            client.write("t", bytes(900_000))
    moves = [{"topic": "t", "partition": 0, "replicas": [2]}]
    (tmp_path / "plan").write_text(json.dumps({"partitions": moves}))
    tool = f"reassign-partitions {route}"
    planned = f"{tool} --reassignment-json-file {tmp_path}/plan"
    assert ours(f"{planned} --execute --throttle 1000").code == 0
    assert "t-0: replicas: 2,1. adding: 2. removing: 1." in ours(f"{tool} --list").output
    assert "still in progress" in ours(f"{planned} --verify").output
    assert "Successfully cancelled" in ours(f"{planned} --cancel").output
    until(lambda: replicas(route, "t") == [[1]], "the old replicas")


def test_a_topic_waits_for_its_broker_and_is_listed_as_marked(own_lab):
    broker = own_lab.broker(zookeeper=own_lab.zookeeper().address)
    topics = f"topics --zookeeper {broker.zookeeper}"
    made = ours(f"{topics} --create --replication-factor 1 --partitions 2 --topic TEST")
    assert made == (0, "Created topic TEST.\n")
    with broker.connect() as client:
        client.await_topic("TEST", 2)
    broker.stop()
    ours(f"{topics} --delete --topic TEST")
    assert ours(f"{topics} --list").output == "TEST - marked for deletion\n"


def test_a_balance_is_resumed_and_a_drain_empties_the_broker(own_lab):
    brokers = acquainted(own_lab, 3)
    route = create(brokers[0], "t", "1:2,1:2,1:2")
    with brokers[0].connect() as client:
        for partition in (0, 1, 2) * 4:
            client.write("t", bytes(900_000), partition=partition)
    assert "2 replicas to copy" in ours(f"balance {route}").output
    slow = own_lab.spawn(
        "balance", [zooka(), "balance", "--execute", "--throttle=1000", *route.split()]
    )
    slow.await_output("Moved ")
    slow.kill()
    resumed = ours(f"balance --execute {route}").output
    assert "Moves under way" in resumed
    assert resumed.endswith("Nothing more has to move.\nDone.\n")

    def is_even():
        topic = described(route, "t")
        leaders = sorted(partition["leader"] for partition in topic["partitions"])
        held = sorted(id for partition in topic["partitions"] for id in partition["replicas"])
        return (leaders, held, topic["configs"]) == ([1, 2, 3], [1, 1, 2, 2, 3, 3], {})

    until(is_even, "an even cluster with no throttle")
    assert ours(f"drain 1 2 {route}").code == 1
    assert ours(f"drain 11 --execute {route}").code == 1
    # The work goes on when nobody reads the plan.
    run(["bash", "-o", "pipefail", "-c", f"{zooka()} drain 1 --execute {route} | true"])
    until(lambda: list(map(sorted, replicas(route, "t"))) == [[2, 3]] * 3, "broker 1 to be empty")
    consume = f"consume --topic t --from-beginning --max-messages 12 {route}"
    assert len(ours(consume).output) == 12 * 900_001


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("configs --alter --topic t --add-config a=1,b", "key=[a,b]"),
        ("configs --alter --entity-type topics --add-config a=1", "--entity-name"),
        ("consumer-groups --reset-offsets --group g --topic t", "--to-earliest"),
        ("consumer-groups --reset-offsets --group g --topic t --by-duration 5m", "PT30M"),
        ("reassign-partitions --execute --reassignment-json-file BAD", "line 1 column"),
        ("delete-records --offset-json-file BAD.absent", "check the path"),
        ("dump-log --files BAD.log", "cannot dump"),
        ("topics --list --zookeeper NOBODY", "correct --zookeeper"),
        ("drain one", "BROKER"),
    ],
)
def test_bad_input_gives_one_line(line, cause, tmp_path):
    (tmp_path / "bad").write_text('{"partitions":[{"topic":"t",}]}')
    nobody = f"127.0.0.1:{free_port()}"
    if not line.startswith(("dump-log", "topics")):
        line += " --bootstrap-server NOBODY"
    words = line.replace("BAD", str(tmp_path / "bad")).replace("NOBODY", nobody).split()
    done = run([str(zooka()), *words], check=False)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert cause in done.stderr

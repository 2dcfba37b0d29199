"""zooka on what Apache Kafka left behind, beside its controller, and `zooka migrate`."""

import json
import shutil

import pytest
from kafka.record.legacy_records import LegacyRecordBatchBuilder

from harness import programs
from harness.batches import CODECS, batch, batches_in
from harness.cluster import Cluster
from harness.codes import Code
from harness.process import free_port, run
from harness.servers import kazoo
from harness.wait import until

pytestmark = pytest.mark.zooka_only

BRIEF = {"zookeeper.session.timeout.ms": 6000, "zookeeper.connection.timeout.ms": 60_000}


def migrate(*arguments):
    done = run([programs.zooka(), "migrate", *arguments, "--json"], check=False)
    return done.returncode, json.loads(done.stdout)


def everything(broker):
    """Return each of a broker's files, and the state of its whole tree."""
    files = {path: path.is_file() and path.read_bytes() for path in broker.log_dir.rglob("*")}
    with kazoo(broker.zookeeper) as tree:

        def below(path):
            children = (f"{path}/{name}" for name in tree.get_children(path or "/"))
            return {path: tree.get(path or "/"), **{child: below(child) for child in children}}

        return files, below("")


def swap(lab, cluster, number, kind):
    """Kill a broker, and start the other program in its place."""
    cluster.brokers[number].kill()
    lab.convert(cluster.brokers[number], kind)
    cluster.revive(number)


def rows(broker, topic):
    with broker.connect() as client:
        client.await_topic(topic)
        return [(record.offset, record.key, record.value) for record in client.read(topic)]


def test_old_formats_and_unfinished_work_go_to_zooka_and_back(own_lab, tmp_path):
    spare = tmp_path / "spare"
    settings = {
        **BRIEF,
        "inter.broker.protocol.version": "2.8",
        "log.cleaner.backoff.ms": 100,
        "log.cleaner.dedupe.buffer.size": 2_000_000,
    }
    zookeeper = own_lab.zookeeper().address
    first = own_lab.broker(settings, kind="kafka", zookeeper=zookeeper, start=False)
    dirs = {"log.dirs": f"{first.log_dir},{spare}", "log.cleaner.enable": "false"}
    first.settings.update({**dirs, "log.segment.delete.delay.ms": 3_600_000})
    second = own_lab.broker({**settings, "broker.id": 2}, zookeeper=zookeeper, start=False)
    with Cluster([first.start(), second.start()]) as cluster:
        cluster.await_agreement()
        compacted = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 0}
        topics = [
            cluster.create_topic([1, 2], configs={**more, "message.format.version": version})
            for version in ("0.9.0", "0.10.2")
            for more in ({"segment.bytes": 500}, {"segment.bytes": 500, **compacted})
        ]
        with first.connect() as client:
            for magic, topic in zip((0, 0, 1, 1), topics, strict=True):
                client.await_topic(topic)
                for number, codec in enumerate(CODECS[: 3 + magic] * 5):
                    builder = LegacyRecordBatchBuilder(magic, CODECS.index(codec), 1 << 20)
                    for index, key in enumerate((b"often", b"%d" % number, b"too")):
                        builder.append(index, None, key, b"%d" % number)
                    result = client.produce(topic, bytes(builder.build()), version=2)
                    assert result.error_code == Code.NONE
            gone, moving = (cluster.create_topic([1]) for _ in range(2))
            cluster.write(moving, b"moved")
            cluster.ask_controller("DeleteTopics", 5, topic_names=[gone])
        # Kafka answers before it renames the directory.
        until(lambda: gone not in cluster.children("/brokers/topics"), "the topic to go")
        written = {topic: rows(first, topic) for topic in topics}
        assert migrate("check", first.settings_file)[0] == 0

        first.kill()
        [deleted] = [*first.log_dir.glob("*-delete"), *spare.glob("*-delete")]
        # A move that had just begun.
        target = first.log_dir if (spare / f"{moving}-0").exists() else spare
        (target / f"{moving}-0.{'a' * 32}-future").mkdir()
        first.settings["log.cleaner.enable"] = None
        swap(own_lab, cluster, 1, "zooka")
        until(lambda: not deleted.exists(), "the deletion to end")
        until((target / f"{moving}-0").exists, "the move to end")
        assert rows(first, moving) == [(0, None, b"moved")]

        for magic, topic in zip((0, 0, 1, 1), topics, strict=True):
            cluster.await_state(topic, isr={1, 2})
            cluster.elect(topic)
            cluster.await_state(topic, leader=1)
            # It fills a segment, so all before it can be compacted.
            end = cluster.write(topic, bytes(420), keys=[b"new"])
            written[topic].append((end, b"new", bytes(420)))
            if topic in topics[1::2]:
                written[topic] = sorted({row[1]: row for row in written[topic]}.values())
            until(lambda topic=topic: rows(first, topic) == written[topic], "zooka's records")
            stored = sorted((second.log_dir / f"{topic}-0").glob("*.log"))[0]
            assert stored.read_bytes()[16] == magic
            assert batches_in(stored.read_bytes())
            dump = run(
                [programs.zooka(), "dump-log", "--files", stored, "--print-data-log"], check=False
            )
            assert f"magic: {magic} " in dump.stdout and "key: 0 payload: 0" in dump.stdout

        swap(own_lab, cluster, 1, "kafka")
        for topic in topics:
            cluster.await_state(topic, isr={1, 2})
            cluster.elect(topic)
            assert rows(first, topic) == written[topic]
            # zooka follows a leader that knows no epochs, though its own log now has some.
            with first.connect() as client:
                assert client.produce(topic, batch(b"last", keys=[b"k"])).error_code == Code.NONE
            assert cluster.state(topic).isr == {1, 2}


def test_an_emptied_broker_does_not_lead_on_a_kafka_controllers_word(own_lab):
    zookeeper = own_lab.zookeeper().address
    brokers = [
        own_lab.broker({**BRIEF, "broker.id": number}, kind=kind, zookeeper=zookeeper)
        for number, kind in enumerate(("kafka", "zooka", "zooka"), 1)
    ]
    with Cluster(brokers) as cluster:
        cluster.await_agreement()
        topic = cluster.create_topic([2, 3], configs={"min.insync.replicas": 2})
        cluster.write(topic, b"kept")

        def empty(number):
            cluster.brokers[number].stop()
            shutil.rmtree(cluster.brokers[number].log_dir)

        # Kafka has taken it out of the ISR, which is all that its doubt calls for.
        empty(3)
        cluster.revive(3)
        cluster.await_state(topic, isr={2, 3})
        until(lambda: not cluster.children("/cluster/zooka-doubt"), "the doubt to end")
        assert cluster.controller() == 1

        cluster.brokers[3].stop()
        empty(2)
        cluster.await_state(topic, leader=-1, isr={2})
        cluster.revive(3, 2)
        cluster.await_state(topic, leader=3, isr={2, 3})
        assert cluster.controller() == 2
        assert [cluster.values(number, topic) for number in (2, 3)] == [[b"kept"]] * 2


def test_a_topic_gets_back_the_id_that_its_znode_lost(own_lab):
    with Cluster(own_lab.cluster(1)) as cluster:
        topic = cluster.create_topic([1])
        cluster.write(topic, b"kept")
        path = f"/brokers/topics/{topic}"
        before = cluster.znode(path)
        cluster.brokers[1].stop()
        cluster.tree.set(path, b'{"version":1,"partitions":{"0":[1]}}')
        cluster.revive(1)
        assert (rows(cluster.brokers[1], topic), cluster.znode(path)) == (
            [(0, None, b"kept")],
            before,
        )


@pytest.fixture
def kafkas(own_lab):
    """A stopped broker with the topic `held`, whose directory zooka seems never to have used."""
    broker = own_lab.broker(zookeeper=own_lab.zookeeper().address)
    with broker.connect() as client:
        client.metadata("held", create=True)
        client.await_topic("held")
    broker.stop()
    (broker.log_dir / "zooka-session.json").unlink()
    with kazoo(broker.zookeeper) as tree:
        tree.delete("/cluster/zooka")
    return broker


def test_check_lists_every_obstacle_and_changes_nothing(kafkas):
    assert migrate("check", kafkas.settings_file) == (0, {"obstacles": [], "notes": []})
    with kafkas.settings_file.open("a") as file:
        file.write(
            "metric.reporters=com.example.Reporter\n"
            "create.topic.policy.class.name=com.example.Policy\n"
            "sasl.enabled.mechanisms=PLAIN,GSSAPI\n"
            "remote.log.storage.system.enable=true\n"
            "zookeeper.metadata.migration.enable=true\n"
            "inter.broker.protocol.version=2.7\n"
            "num.io.threads=4\n"
        )
    (kafkas.log_dir / "backup").mkdir()
    with kazoo(kafkas.zookeeper) as tree:
        tree.set("/config/topics/held", b'{"version":1,"config":{"remote.storage.enable":"true"}}')
        tree.set("/brokers/topics/held/partitions/0/state", b"?")
    before = everything(kafkas)
    code, report = migrate("check", kafkas.settings_file)
    expected = [
        "com.example.Policy",
        "Java plug-in",
        "remote.log.storage.system.enable",
        "Kerberos",
        "zookeeper.metadata.migration.enable",
        "protocol.version=2.7",
        "backup",
        "/state",
        "topic held: remote.storage.enable",
    ]
    assert (code, len(report["obstacles"])) == (1, len(expected)), report
    assert [words for words in expected if words not in "\n".join(report["obstacles"])] == []
    assert "num.io.threads" in report["notes"][0]
    assert everything(kafkas) == before


@pytest.mark.parametrize(
    ("path", "data", "words"),
    [
        ("/brokers/topics/held", b"{", '"/brokers/topics/held" cannot be read'),
        ("/feature", b'{"status":1,"features":{"f":{"max_version_level":1}}}', 'feature "f"'),
        ("/migration", b"{}", "migrating to KRaft"),
        ("/cluster/id", b'{"id":"other"}', 'holds cluster "other"'),
    ],
)
def test_a_tree_that_is_not_understood_stops_a_takeover(kafkas, path, data, words):
    with kazoo(kafkas.zookeeper) as tree:
        tree.ensure_path(path)
        tree.set(path, data)
    before = everything(kafkas)
    kafkas.launch()
    assert kafkas.wait() == 1
    assert words in kafkas.stderr()
    assert everything(kafkas) == before
    assert words in migrate("check", kafkas.settings_file)[1]["obstacles"][0]


def test_zooka_does_not_join_brokers_that_speak_a_protocol_before_2_8(kafkas):
    with kazoo(kafkas.zookeeper) as tree:
        tree.set("/brokers/topics/held", b'{"version":2,"partitions":{"0":[1]}}')
        registration = json.dumps(
            {"version": 4, "endpoints": [f"PLAINTEXT://127.0.0.1:{free_port()}"]}
        ).encode()
        tree.create("/brokers/ids/7", registration, ephemeral=True)
        kafkas.launch()
        assert kafkas.wait() == 1
    assert "(broker 7) speaks a protocol older than 2.8" in kafkas.stderr()


def test_status_says_when_a_stop_would_cost_writes(own_lab):
    with Cluster(own_lab.cluster(3, {"min.insync.replicas": 2})) as cluster:
        cluster.await_agreement()
        file = cluster.brokers[1].settings_file
        topic = cluster.create_topic([1, 2, 3])
        pair = cluster.create_topic([1, 2])
        code, status = migrate("status", file)
        assert (code, [each["safe_to_stop"] for each in status["brokers"]]) == (
            0,
            [False, False, True],
        )
        code, status = migrate("status", file, "--broker", "2")
        assert code == 1 and f"without broker 2, {pair}-0 would" in status["objections"][0]

        cluster.brokers[3].stop()
        done = run([programs.zooka(), "migrate", "status", file], check=False)
        assert done.returncode == 1
        assert done.stdout.splitlines()[3].split() == ["3", "(away)", "1", "0", "1", "no"]
        assert f"out of sync: {topic}-0" in done.stdout


@pytest.mark.slow
def test_the_ensemble_is_replaced_under_running_brokers_and_comes_back(own_lab):
    apaches = own_lab.ensemble(kind="apache")
    keepers = [own_lab.zookeeper(each.settings, kind="keeper", start=False) for each in apaches]
    for keeper, apache in zip(keepers, apaches, strict=True):
        keeper.port, keeper.data_dir = apache.port, apache.data_dir
    brokers = own_lab.cluster(3, {"zookeeper.session.timeout.ms": 40_000}, zookeepers=apaches)

    def stop(servers):
        """Return the former leader, and the others."""
        *followers, leader = sorted(servers, key=lambda server: server.mode() == "leader")
        for server in (*followers, leader):
            server.stop()
        return leader, followers

    def start(servers):
        for server in servers:
            server.launch()
        for server in servers:
            server.await_ready()

    with Cluster(brokers) as cluster:
        topic = cluster.create_topic([1, 2, 3], configs={"min.insync.replicas": 2})
        cluster.write(topic, b"before")
        state = f"/brokers/topics/{topic}/partitions/0/state"
        before = cluster.znode(state), cluster.znode("/controller")

        leader, followers = stop(apaches)
        with brokers[0].connect() as client:
            client.write(topic, b"between")
        run([programs.zooka(), "keeper", "import", leader.settings_file])
        for follower in followers:
            shutil.rmtree(follower.data_dir / "version-2")
        start(keepers)
        newer = cluster.create_topic([1, 2, 3])
        assert (cluster.znode(state), cluster.znode("/controller")) == before

        leader, followers = stop(keepers)
        for keeper in keepers:
            shutil.rmtree(keeper.data_dir / "version-2", ignore_errors=True)
        run([programs.zooka(), "keeper", "export", leader.settings_file, "--to", leader.data_dir])
        for follower in followers:
            shutil.copytree(leader.data_dir / "version-2", follower.data_dir / "version-2")
        start(apaches)
        for each in (newer, cluster.create_topic([3, 2, 1])):
            cluster.write(each, b"after")
        assert (cluster.znode(state), cluster.znode("/controller")) == before
        assert cluster.values(3, topic) == [b"before", b"between"]

"""Starting and stopping: listeners, signals, and each reason to refuse a start."""

import re
import shutil
import signal
import socket

import pytest

from harness import programs
from harness.client import Client
from harness.codes import Code
from harness.process import free_port, run
from harness.servers import LOOPBACK, four_letters, kazoo

BRIEF_SESSION = {"zookeeper.session.timeout.ms": 4000}
ANY_PORTS = ["--override", "listeners=PLAINTEXT://localhost:0"]
ANY_PORTS += ["--override", "keeper.listener=localhost:0"]


def assert_refused(broker, *words):
    """The start fails. zooka also says why, in one line that holds these words."""
    broker.launch()
    assert broker.wait() == 1
    if broker.kind == "zooka":
        [line] = [line for line in broker.stderr().splitlines() if line.startswith("error: ")]
        assert broker.stderr().endswith(f"{line}\n")
        assert [word for word in words if str(word) not in line] == [], line
        assert broker.stdout() == ""


def use_with_no_settings(lab, binary):
    process = lab.spawn("zooka", [binary, "start", *ANY_PORTS])
    process.await_output("  ZooKeeper  ")
    [address] = re.findall(r"(?m)^  Kafka +PLAINTEXT://(localhost:[1-9]\d*)$", process.stdout())
    [keeper_port] = re.findall(r"(?m)^  ZooKeeper +localhost:([1-9]\d*)$", process.stdout())
    assert four_letters(int(keeper_port), "ruok") == "imok"
    with Client(address) as client:
        [listed] = client.call("Metadata", 12).brokers
        assert f"{listed.host}:{listed.port}" == address
        topic = client.create_topic()
        client.write(topic, b"hello")
        client.await_coordinator("group")
        assert client.commit("group", topic, 1) == Code.NONE
    assert (process.directory / "zooka-data" / f"{topic}-0").is_dir()
    assert process.stop() == 0


@pytest.mark.zooka_only
def test_no_settings_are_needed_and_port_0_is_advertised_as_bound(own_lab):
    use_with_no_settings(own_lab, programs.zooka())


@pytest.mark.slow
@pytest.mark.zooka_only
@pytest.mark.timeout(2 * programs.BUILD_SECONDS)
def test_cargo_install_gives_a_working_binary(own_lab, tmp_path):
    source = ["--git", programs.REPOSITORY.as_uri(), "zooka"]
    run(
        ["cargo", "install", "--locked", "--root", tmp_path, *source],
        seconds=programs.BUILD_SECONDS,
    )
    use_with_no_settings(own_lab, tmp_path / "bin/zooka")


def test_each_listener_advertises_its_own_address(lab):
    broker = lab.broker(start=False)
    outside = f"{LOOPBACK}:{free_port()}"
    broker.settings |= {
        "listeners": f"INSIDE://{broker.address},OUTSIDE://{outside}",
        "advertised.listeners": f"INSIDE://{broker.address},OUTSIDE://localhost:1",
        "listener.security.protocol.map": "INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT",
        "inter.broker.listener.name": "INSIDE",
    }
    broker.start()
    for bound, advertised in [(broker.address, broker.address), (outside, "localhost:1")]:
        with Client(bound) as client:
            client.await_coordinator("group")
            [listed] = client.call("Metadata", 12).brokers
            coordinator = client.call("FindCoordinator", 3, key="group")
            assert {f"{each.host}:{each.port}" for each in (listed, coordinator)} == {advertised}
            assert client.write(client.create_topic(), b"served") == 0


@pytest.mark.parametrize("by", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_the_broker_cleanly(lab, by):
    broker = lab.broker()
    with broker.connect() as client:
        topic = client.create_topic()
        client.write(topic, b"kept")
        # A JVM reports the signal in its exit code.
        assert broker.stop(by) == (0 if broker.kind == "zooka" else 128 + by)
    assert (broker.log_dir / ".kafka_cleanshutdown").exists()
    with broker.start().connect() as client:
        client.await_topic(topic)
        assert client.values(topic) == [b"kept"]
    assert not (broker.log_dir / ".kafka_cleanshutdown").exists()


def test_a_clean_stop_ends_the_session(lab):
    broker = lab.broker(zookeeper=lab.zookeeper().address)
    broker.stop()
    with kazoo(broker.zookeeper) as tree:
        assert tree.get_children("/brokers/ids") == []
        assert not tree.exists("/controller")


@pytest.mark.zooka_only
def test_an_unknown_key_warns_and_suggests_the_nearest(own_lab):
    broker = own_lab.broker({"num.partitons": 3})
    assert re.search(r"num\.partitons.*num\.partitions", broker.stderr())


def test_a_bad_value_is_refused(own_lab):
    assert_refused(
        own_lab.broker({"num.partitions": "many"}, start=False), "num.partitions", "many"
    )


@pytest.mark.zooka_only
def test_an_empty_log_dirs_is_refused(own_lab):
    assert_refused(own_lab.broker({"log.dirs": ""}, start=False), "log.dirs", "empty")


def test_a_port_in_use_is_refused(own_lab):
    broker = own_lab.broker(start=False)
    with socket.create_server((LOOPBACK, broker.port)):
        assert_refused(broker, broker.port, "listeners")


@pytest.mark.zooka_only
def test_a_keeper_port_in_use_is_refused(own_lab):
    with socket.create_server((LOOPBACK, port := free_port())):
        broker = own_lab.broker({"keeper.listener": f"{LOOPBACK}:{port}"}, start=False)
        assert_refused(broker, port, "keeper.listener")


def test_an_unreachable_zookeeper_is_refused(own_lab):
    nobody = f"{LOOPBACK}:{free_port()}"
    broker = own_lab.broker(
        {"zookeeper.connection.timeout.ms": 1000}, zookeeper=nobody, start=False
    )
    assert_refused(broker, nobody, "zookeeper.connect")


def test_a_locked_directory_is_refused(own_lab):
    first = own_lab.broker()
    same_cluster = first.settings.get("zookeeper.connect")
    second = own_lab.broker({"log.dirs": first.log_dir}, zookeeper=same_cluster, start=False)
    assert_refused(second, first.log_dir)
    with first.connect() as client:
        assert client.write(client.create_topic(), b"unharmed") == 0


def test_a_directory_of_another_cluster_or_broker_is_refused(own_lab):
    zookeeper = own_lab.zookeeper().address
    broker = own_lab.broker(zookeeper=f"{zookeeper}/one")
    with broker.connect() as client:
        cluster_id = client.call("Metadata", 12).cluster_id
    broker.stop()
    broker.settings["zookeeper.connect"] = f"{zookeeper}/another"
    assert_refused(broker, cluster_id, broker.log_dir)
    broker.settings |= {"zookeeper.connect": f"{zookeeper}/one", "broker.id": 2}
    assert_refused(broker, "broker.id", broker.log_dir)


@pytest.mark.parametrize("directory", ["empty", "copied"])
def test_a_duplicate_id_is_refused(lab, directory):
    zookeeper = lab.zookeeper().address
    first = lab.broker(zookeeper=zookeeper)
    second = lab.broker(BRIEF_SESSION, zookeeper=zookeeper, start=False)
    with first.connect() as client, kazoo(zookeeper) as tree:
        topic = client.create_topic()
        registration = tree.exists("/brokers/ids/1")
        if directory == "copied":
            # Or a temporary file may go between its listing and its copy.
            first.pause()
            shutil.copytree(first.log_dir, second.log_dir)
            first.resume()
        assert_refused(second, "broker.id")
        assert tree.exists("/brokers/ids/1") == registration
        assert client.write(topic, b"unharmed") == 0

"""Brokers that die, freeze, lose their disks or lose ZooKeeper; and `zooka cluster`."""

import os
import re
import shutil
import signal

import psutil
import pytest

from harness import programs
from harness.batches import batch
from harness.client import Client
from harness.cluster import Cluster
from harness.codes import Code
from harness.wait import DEADLINE_SECONDS, until

# Longer than any wait of a test, so that whatever happens is not due to an expired session.
ENDLESS_MS = int(DEADLINE_SECONDS * 5000)


@pytest.mark.zooka_only
@pytest.mark.parametrize("whom", ["broker", "controller"])
def test_a_killed_process_is_replaced_without_waiting_for_its_session(lab, whom):
    zookeeper = lab.zookeeper({"maxSessionTimeout": ENDLESS_MS})
    settings = {"zookeeper.session.timeout.ms": ENDLESS_MS}
    with Cluster(lab.cluster(3, settings, zookeepers=[zookeeper])) as cluster:
        controller = cluster.await_agreement()
        victim = controller if whom == "controller" else controller % 3 + 1
        others = sorted(cluster.brokers.keys() - {victim})
        topic = cluster.create_topic([victim, *others])
        cluster.write(topic, b"a")
        cluster.brokers[victim].kill()
        cluster.await_state(topic, leader=others[0], isr=set(others))
        assert cluster.registered() == set(others)
        assert cluster.write(topic, b"b") == 1


@pytest.mark.slow
def test_a_frozen_broker_keeps_its_place_until_its_session_expires(lab):
    zookeeper = lab.zookeeper({"maxSessionTimeout": ENDLESS_MS})
    settings = {"zookeeper.session.timeout.ms": ENDLESS_MS, "replica.lag.time.max.ms": 2000}
    first, patient, hasty = brokers = lab.cluster(3, settings, zookeepers=[zookeeper])
    hasty.settings["zookeeper.session.timeout.ms"] = 4000
    patient.stop()
    hasty.restart()
    patient.start()
    with Cluster(brokers) as cluster:
        topic = cluster.create_topic([2, 1], [3, 1])
        patient.pause()
        hasty.pause()
        cluster.await_state(topic, 1, leader=1)
        assert (cluster.registered(), cluster.state(topic, 0).leader) == ({1, 2}, 2)
        cluster.revive()
        cluster.await_state(topic, 1, isr={1, 3})
    assert first.running


@pytest.mark.slow
def test_an_empty_broker_under_an_old_id_copies_its_partitions(cluster):
    topic = cluster.create_topic([1, 2, 3])
    cluster.write(topic, b"a")
    cluster.brokers[1].kill()
    shutil.rmtree(cluster.brokers[1].log_dir)
    cluster.await_state(topic, isr={2, 3})
    cluster.revive(1)
    cluster.await_state(topic, isr={1, 2, 3})
    assert cluster.values(1, topic) == [b"a"]


@pytest.mark.slow
@pytest.mark.zooka_only
def test_an_emptied_last_replica_waits_for_the_others_and_does_not_lead(cluster):
    topic = cluster.create_topic([1, 2], configs={"min.insync.replicas": 2})
    cluster.write(topic, b"a")
    cluster.brokers[2].stop()
    cluster.brokers[1].kill()
    cluster.await_state(topic, leader=-1, isr={1})
    shutil.rmtree(cluster.brokers[1].log_dir)
    cluster.revive(1)
    cluster.brokers[cluster.controller()].await_output("broker 1 may have lost records")
    assert cluster.state(topic).leader == -1
    cluster.revive(2)
    cluster.await_state(topic, leader=2, isr={1, 2})
    assert cluster.values(1, topic) == [b"a"]


@pytest.mark.slow
@pytest.mark.zooka_only
def test_the_replicas_of_a_broker_that_stays_away_are_rebuilt(lab):
    with Cluster(lab.cluster(3, {"broker.replace.after.ms": 1000})) as cluster:
        topic = cluster.create_topic([1, 2])
        cluster.write(topic, b"a")
        cluster.brokers[1].kill()
        cluster.await_state(topic, isr={2, 3})
        until(lambda: sorted(cluster.state(topic).replicas) == [2, 3], "broker 1 to be dropped")
        assert cluster.values(3, topic) == [b"a"]


@pytest.mark.slow
@pytest.mark.zooka_only
def test_without_zookeeper_acks_all_and_reads_go_on_and_acks_1_ends(lab):
    zookeeper = lab.zookeeper()
    brokers = lab.cluster(3, {"zookeeper.session.timeout.ms": 9000}, zookeepers=[zookeeper])
    with Cluster(brokers) as cluster, brokers[0].connect() as client:
        topic, probe = cluster.create_topic([1, 2, 3]), cluster.create_topic([1, 2, 3])
        cluster.write(topic, b"before")
        cluster.write(probe, b"before")

        def acks_1():
            return client.produce(probe, batch(b"x"), acks=1).error_code

        zookeeper.kill()
        until(lambda: acks_1() == Code.NOT_LEADER_OR_FOLLOWER, "the lease to lapse", pause=0.2)
        client.write(topic, b"during")
        assert client.values(topic) == [b"before", b"during"]
        zookeeper.start()
        until(lambda: acks_1() == Code.NONE, "a new lease")
        assert cluster.znode(f"/brokers/topics/{topic}/partitions/0/state")["leader_epoch"] == 0


@pytest.mark.slow
@pytest.mark.zooka_only
@pytest.mark.parametrize("by", [signal.SIGINT, signal.SIGTERM], ids=lambda by: by.name)
def test_zooka_cluster_runs_brokers_that_can_be_killed_and_ends_them_all(own_lab, by):
    command = [
        programs.zooka(),
        "cluster",
        "--brokers=3",
        "--port=0",
        "--keeper-port=0",
        "--console-port=0",
    ]
    supervisor = own_lab.spawn("cluster", command)
    try:
        supervisor.await_output("broker-3")
        members = psutil.Process(supervisor.pid).children()
        listed = re.findall(r"broker-(\d) +(\S+) +pid (\d+)", supervisor.stdout())
        brokers = {int(number): (address, int(pid)) for number, address, pid in listed}
        settings = supervisor.directory / "zooka-cluster/broker-2.properties"
        assert "broker.id=2\n" in settings.read_text()

        def leader(asked, *, unless=-1):
            with Client(brokers[asked][0]) as client:

                def led():
                    found = client.metadata("words", create=True).partitions
                    return next((p for p in found if p.leader_id not in (-1, unless)), None)

                return until(led, "a leader").leader_id

        def write(number, value):
            with Client(brokers[number][0]) as client:
                until(lambda: not client.produce("words", batch(value)).error_code, "a write")
                return client.values("words")

        with Client(brokers[1][0]) as client:
            until(lambda: len(client.call("Metadata", 1).brokers) == 3, "three brokers")
        first = leader(1)
        write(first, b"a")
        os.kill(brokers[first][1], signal.SIGKILL)
        supervisor.await_output(f"broker-{first} ended")
        assert write(leader(first % 3 + 1, unless=first), b"b") == [b"a", b"b"]
    finally:
        # Its children have process groups of their own, so only it can end them.
        code = supervisor.stop(by)
    assert (code, len(members)) == (0, 3)
    assert not any(member.is_running() for member in members)


@pytest.mark.slow
@pytest.mark.zooka_only
def test_a_local_cluster_that_has_a_keeper_of_its_own_keeps_it_as_it_grows(own_lab, tmp_path):
    command = [
        programs.zooka(),
        "cluster",
        f"--dir={tmp_path}/c",
        "--port=0",
        "--keeper-port=0",
        "--console-port=0",
    ]
    for brokers in (1, 3):
        supervisor = own_lab.spawn("cluster", [*command, f"--brokers={brokers}"])
        try:
            supervisor.await_output("Ctrl-C")
            assert len(psutil.Process(supervisor.pid).children()) == brokers + 1
        finally:
            supervisor.stop()
    assert "zookeeper.connect=" in (tmp_path / "c/broker-3.properties").read_text()

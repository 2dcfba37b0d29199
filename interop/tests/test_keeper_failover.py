"""Others' programs on three keepers, while the keepers' leader is killed."""

import re
import shlex
import sys

import pytest
from kazoo.retry import KazooRetry

from harness import clients, peers, programs
from harness.cluster import Cluster
from harness.process import run
from harness.servers import addresses, kazoo, leader_of
from harness.wait import until

pytestmark = pytest.mark.slow


def test_curators_lock_latch_and_cache(own_lab):
    source = clients.SOURCES / "curator/Recipes.java"

    def fill(folder):
        jars = peers.jars(peers.CURATOR) / "*"
        peers.install_step("javac", "-proc:none", "-cp", jars, "-d", folder, source, cwd=folder)

    classes = peers.prepare("java-curator-recipes", source.read_text(), fill)
    keepers = own_lab.ensemble()
    retry = KazooRetry(max_tries=-1, max_delay=0.2, deadline=60)
    with kazoo(addresses(keepers), command_retry=retry) as tree:
        tree.create("/count", b"0")
        command = programs.java(peers.CURATOR, "Recipes", classes=[classes])
        recipes = own_lab.spawn("curator", [*command, addresses(keepers)])

        def count():
            return int(tree.retry(tree.get, "/count")[0])

        def await_turns():
            enough = count() + 20
            until(lambda: not recipes.running or count() > enough, "the lock to go round")

        for _ in range(3):
            await_turns()
            leader = leader_of(keepers)
            leader.kill()
            await_turns()
            leader.start()
        tree.retry(tree.ensure_path, "/stop")
        assert recipes.wait() == 0
        tree.sync("/count")
        assert int(recipes.stdout()) == count() > 120


def test_three_apache_kafka_brokers(own_lab):
    keepers = own_lab.ensemble()
    own_lab.server = "kafka"
    with Cluster(own_lab.cluster(3, zookeepers=keepers)) as cluster:
        topic = cluster.create_topic([1, 2, 3], configs={"min.insync.replicas": 2})
        registrations = [cluster.znode(f"/brokers/ids/{number}") for number in (1, 2, 3)]
        epoch = cluster.znode("/controller_epoch")
        for round_number in range(3):
            leader = leader_of(keepers)
            leader.kill()
            assert cluster.write(cluster.create_topic([2, 3, 1]), b"new") == 0
            assert cluster.write(topic, b"kept") == round_number
            leader.start()
        assert [cluster.znode(f"/brokers/ids/{number}") for number in (1, 2, 3)] == registrations
        assert cluster.znode("/controller_epoch") == epoch

        # The new leader ends the dead controller's session, and the others take over.
        controller = cluster.controller()
        leader_of(keepers).kill()
        cluster.brokers[controller].kill()
        cluster.await_state(topic, isr={1, 2, 3} - {controller})
        assert cluster.controller() != controller
        assert cluster.write(topic, b"last") == 3


@pytest.mark.zooka_only
@pytest.mark.parametrize("lone_servers", ["lone", "three whose leader is killed"])
def test_go_zookeepers_own_suite(tmp_path, lone_servers):
    module, package = clients.SOURCES / "gozk", "github.com/go-zookeeper/zk"
    suite = clients.go_program("gozk-suite", module, "test", "-c", "-vet=off", package)
    script, kills = tmp_path / "zkServer.sh", tmp_path / "kills"
    if lone_servers == "lone":
        script.symlink_to(programs.zooka())
    else:
        python = shlex.quote(sys.executable)
        script.write_text(f'#!/bin/sh\nexec {python} -m harness.three_for_one "$@"\n')
        script.chmod(0o755)
    environment = {
        "ZOOKEEPER_BIN_PATH": str(tmp_path),
        "ZK_VERSION": "3.9.0",
        "ZOOKA_BIN": str(programs.zooka()),
        "KILLS": str(kills),
    }
    options = ["-test.v", "-test.timeout=540s"]
    if lone_servers != "lone":
        # 20,000 writes, one at a time, are too slow for three keepers that are not optimised.
        options.append("-test.skip=^TestIntegration_Children$")
    done = run([suite, *options], cwd=tmp_path, env=environment, check=False, seconds=550)
    print(done.stdout, done.stderr)
    outcomes = dict(re.findall(r"(?m)^--- (?=\w+: (\w+))(\w+)", done.stdout))
    assert {name: outcome for name, outcome in outcomes.items() if outcome != "PASS"} == {}
    assert (done.returncode, outcomes["TestIntegration_NoQuorum"]) == (0, "PASS")
    assert lone_servers == "lone" or len(kills.read_text().split()) >= 5

"""Clusters that KRaft's settings start, with the quorum of keepers inside their nodes."""

import json
import shutil

import pytest

from harness import nodes, peers, programs
from harness.batches import batch
from harness.cluster import Cluster
from harness.nodes import BOTH, status_fields
from harness.process import free_port, run
from harness.scripts import ours
from harness.servers import kazoo
from harness.wait import until

pytestmark = pytest.mark.zooka_only


def voters(asked):
    answer = ours(f"quorum --bootstrap-server {asked.address} describe --status")
    return {
        voter["id"] for voter in json.loads(status_fields(answer.output).get("CurrentVoters", "[]"))
    }


def files(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def test_three_nodes_keep_their_records_when_the_quorums_leader_or_all_of_them_are_killed(own_lab):
    three = nodes.nodes(own_lab, settings={"min.insync.replicas": 2})
    nodes.start(three)
    with Cluster(three) as cluster:
        cluster.await_agreement()
        leader = nodes.quorum_leader(three)
        topic = cluster.create_topic([(three.index(leader) + n) % 3 + 1 for n in range(3)])
        # A write may be stored and yet fail while the brokers come and go, and is then repeated.
        once = {"producer_id": 1, "producer_epoch": 0}
        cluster.write(topic, b"a", sequence=0, **once)
        leader.kill()
        cluster.write(topic, b"b", sequence=1, **once)
        leader.start()
        cluster.await_state(topic, isr={1, 2, 3})

        for node in three:
            node.kill()
        nodes.start(three)
        cluster.write(topic, b"c", sequence=2, **once)
        until(lambda: all(cluster.values(n, topic) == [b"a", b"b", b"c"] for n in (1, 2, 3)), "all")
    assert [node.stop() for node in three] == [0, 0, 0]


def test_a_broker_finds_a_separate_controller_which_opens_the_tree_to_tools(own_lab):
    controller, broker = both = nodes.nodes(own_lab, ["controller", "broker"])
    controller.settings["keeper.listener"] = tools = f"127.0.0.1:{free_port()}"
    nodes.start(both)
    with kazoo(tools) as tree:
        assert tree.get_children("/brokers/ids") == ["2"]
    assert voters(broker) == {1}
    direct = ours(f"quorum --bootstrap-controller {nodes.controller_address(controller)}")
    assert status_fields(direct.output)["LeaderId"] == "1"
    with broker.connect() as client:
        asked = [{"topic_name": "__cluster_metadata", "partitions": [{"partition_index": 0}]}]
        for version in range(3):
            [topic] = client.call("DescribeQuorum", version, topics=asked).topics
            assert topic.partitions[0].leader_id == 1
            assert client.call("DescribeQuorum", version, topics=[]).error_code == 3


def test_a_cluster_on_zookeeper_says_that_it_has_no_quorum(broker):
    done = run([programs.zooka(), "quorum", "--bootstrap-server", broker.address], check=False)
    assert (done.returncode, "does not set process.roles" in done.stderr) == (1, True)


def test_a_script_that_formats_first_goes_on_and_gets_its_cluster_id(own_lab, tmp_path):
    [node] = nodes.nodes(own_lab, [BOTH])
    node.settings["metadata.log.dir"] = tmp_path / "metadata"
    node.write_settings()
    ours(f"link {tmp_path}/bin")
    storage = tmp_path / "bin/kafka-storage.sh"

    def format_as(cluster_id, *flags):
        command = [storage, "format", "-t", cluster_id, "-c", node.settings_file, *flags]
        return run(command, check=False).returncode

    cluster_id = run([storage, "random-uuid"]).stdout.strip()
    assert format_as(cluster_id, "--standalone") == 0
    with node.start().connect() as client:
        assert client.call("Metadata", 2).cluster_id == cluster_id
    node.stop()
    assert any((tmp_path / "metadata").glob("zooka-keeper.log.*"))
    before = files(node.log_dir)
    assert [format_as(cluster_id), format_as("other"), format_as("other", "-g")] == [0, 1, 0]
    assert files(node.log_dir) == before


def test_brokers_refuse_a_quorum_that_has_lost_all_its_data(own_lab):
    controller, broker = both = nodes.nodes(own_lab, ["controller", "broker"])
    nodes.start(both)
    broker.stop()
    controller.stop()
    shutil.rmtree(controller.log_dir)
    nodes.start([controller])
    broker.launch()
    assert broker.wait() == 1
    assert "belongs to cluster" in broker.stderr()


def test_a_lone_broker_grows_into_three_nodes_with_its_data(own_lab):
    first, *_ = three = nodes.nodes(own_lab)
    settings = first.settings
    first.settings = {
        "broker.id": 1,
        "listeners": f"PLAINTEXT://{first.address}",
        "log.dirs": first.log_dir,
        "keeper.listener": f"127.0.0.1:{free_port()}",
    }
    with first.start().connect() as client:
        until(lambda: client.metadata("words", create=True).partitions, "the topic")
        until(lambda: not client.produce("words", batch(b"a")).error_code, "a write")
    first.stop()
    first.settings = settings
    nodes.start(three)
    with Cluster(three) as cluster:
        cluster.await_agreement()
        assert cluster.reassign("words", [2, 3]) == 0
        cluster.await_state("words", replicas=[2, 3])
        until(lambda: voters(first) == {1, 2, 3}, "three voters")
        first.kill()
        cluster.write("words", b"b")
        assert cluster.values(3, "words") == [b"a", b"b"]


@pytest.mark.slow
def test_a_voter_is_added_and_another_removed_while_the_cluster_serves(own_lab):
    *three, fourth = four = nodes.nodes(own_lab, [BOTH] * 4)
    *first_voters, newcomer = fourth.settings["controller.quorum.voters"].split(",")
    for node in three:
        node.settings["controller.quorum.voters"] = ",".join(first_voters)
    nodes.start(three)
    quorum = f"quorum --bootstrap-server {three[1].address}"
    fourth.launch()
    assert ours(f"{quorum} add-controller {newcomer}").code == 0
    fourth.await_ready()
    until(lambda: voters(fourth) == {1, 2, 3, 4}, "four voters")
    assert ours(f"{quorum} remove-controller -i 9").code == 1
    assert ours(f"{quorum} remove-controller -i 1").code == 0
    three[0].kill()
    three[1].kill()
    with Cluster(four) as cluster:
        cluster.write(cluster.create_topic([3, 4]), b"a")
    assert voters(fourth) == {2, 3, 4}


@pytest.mark.slow
def test_kafkas_quorum_tool_prints_what_ours_does(own_lab):
    three = nodes.nodes(own_lab)
    nodes.start(three)
    until(lambda: voters(three[0]) == {1, 2, 3}, "three voters")
    flags = f"--bootstrap-server {three[0].address} describe"
    tool = programs.kafka_tool("metadata-quorum")
    theirs = status_fields(run([*tool, *flags.split(), "--status"]).stdout)
    mine = status_fields(ours(f"quorum {flags} --status").output)
    assert list(theirs) == list(mine)
    for key in ("ClusterId", "CurrentVoters", "CurrentObservers"):
        assert theirs[key] == mine[key]
    assert int(theirs["LeaderId"]) in (1, 2, 3)

    def names(table):
        return sorted(line.split("\t")[:2] for line in table.splitlines())

    table = run([*tool, *flags.split(), "--replication"]).stdout
    assert names(table) == names(ours(f"quorum {flags} --replication").output)


@pytest.mark.slow
@pytest.mark.parametrize("role", [BOTH, "controller"])
def test_a_directory_that_kraft_wrote_is_refused_and_left_as_it_is(own_lab, role):
    [node] = nodes.nodes(own_lab, [role])
    node.write_settings()
    tool = programs.java(peers.KAFKA, "kafka.tools.StorageTool")
    run([*tool, "format", "-t", "Zm9vYmFyZm9vYmFyZm9vYg", "-c", node.settings_file])
    before = files(node.log_dir)
    node.launch()
    assert node.wait() == 1
    assert "KRaft mode" in node.stderr()
    assert files(node.log_dir) == before

"""Failed fsyncs, corrupt entries and copied data directories of the keeper."""

import shutil

import pytest

from harness import nodes
from harness.cluster import Cluster
from harness.keeper_requests import OPEN
from harness.wait import until
from harness.zookeeper_wire import Op, Session

pytestmark = pytest.mark.zooka_only


def test_a_failed_fsync_of_a_snapshot_stops_the_keeper(own_lab):
    keeper = own_lab.zookeeper()
    # Writes to /dev/null succeed, and its fsync fails with EINVAL.
    (draft := keeper.data_dir / "zooka-keeper.snapshot.tmp").symlink_to("/dev/null")
    session = Session(keeper.port)
    assert session.call(Op.CREATE, "/node", None, [OPEN], 0).code == 0

    def write_until_snapshot():
        try:
            session.call(Op.SET_DATA, "/node", bytes(500_000), -1)
        except ConnectionError:
            return True
        return not draft.is_symlink()

    until(write_until_snapshot, "a snapshot")
    assert keeper.wait(seconds=10) == 1
    assert "fsync of" in keeper.stderr()
    assert Session(keeper.start().port).call(Op.EXISTS, "/node", False).code == 0


def test_a_corrupt_last_entry_stops_the_start_after_a_crash(own_lab):
    keeper = own_lab.zookeeper()
    assert Session(keeper.port).call(Op.CREATE, "/acknowledged", None, [OPEN], 0).code == 0
    keeper.kill()
    [log] = keeper.data_dir.glob("zooka-keeper.log.*")
    corrupt = log.read_bytes().replace(b"/acknowledged", b"/Acknowledged")
    log.write_bytes(corrupt)
    keeper.launch()
    assert keeper.wait(seconds=10) == 1
    assert f'{log.name}" is damaged at byte' in keeper.stderr()
    assert log.read_bytes() == corrupt


@pytest.mark.slow
def test_a_copy_of_three_nodes_on_other_ports_is_a_separate_cluster(own_lab):
    original_nodes, copied_nodes = nodes.nodes(own_lab), nodes.nodes(own_lab)
    nodes.start(original_nodes)
    with Cluster(original_nodes) as original:
        original.await_agreement()
        topic = original.create_topic([1, 2, 3])
        original.write(topic, b"shared")
        for node in original_nodes:
            node.pause()
        for source, target in zip(original_nodes, copied_nodes, strict=True):
            shutil.copytree(source.log_dir, target.log_dir)
        for node in original_nodes:
            node.resume()
        original.await_agreement()
        controller_epoch = original.znode("/controller_epoch")

        nodes.start(copied_nodes)
        with Cluster(copied_nodes) as copy:
            copy.await_agreement()
            copy.await_state(topic, isr={1, 2, 3})
            copy.write(topic, b"copy")
            original.write(topic, b"original")
            for cluster, last in (original, b"original"), (copy, b"copy"):
                assert [cluster.values(n, topic) for n in (1, 2, 3)] == [[b"shared", last]] * 3
                for number, node in cluster.brokers.items():
                    assert cluster.znode(f"/brokers/ids/{number}")["port"] == node.port
        assert original.znode("/controller_epoch") == controller_epoch

"""Write the fixture of a release: `ZOOKA_BIN=FILE interop/python -m formats COMMIT`."""

import sys
import tarfile
import tempfile
from pathlib import Path

from formats import fixture
from harness.cluster import Cluster
from harness.codes import Code
from harness.lab import Lab
from harness.servers import Broker, ZooKeeper
from harness.transactions import Producer
from harness.wait import until

SNAPSHOT_FILLER = bytes(900_000)


def write_keeper_snapshot(cluster: Cluster, keeper: ZooKeeper) -> None:
    """Store one znode in the snapshot and one in the log after it."""
    cluster.tree.create(fixture.ZNODE_IN_SNAPSHOT, b"before")
    cluster.tree.create("/filler")

    def has_snapshot() -> bool:
        cluster.tree.set("/filler", SNAPSHOT_FILLER)
        return any(keeper.data_dir.rglob("zooka-keeper.snapshot"))

    until(has_snapshot, "a keeper snapshot", pause=0.2)
    cluster.tree.delete("/filler")
    cluster.tree.create(fixture.ZNODE_IN_LOG, b"after")


def write_client_state(cluster: Cluster, broker: Broker) -> None:
    for topic, replicas in ((fixture.REPLICATED_TOPIC, [1, 2]), (fixture.TRANSACTED_TOPIC, [1])):
        settings = [{"name": "retention.ms", "value": "-1"}]
        settings.append({"name": "segment.bytes", "value": "300"})
        assignments = [{"partition_index": 0, "broker_ids": replicas}]
        request = {"name": topic, "num_partitions": -1, "replication_factor": -1}
        topics = [{**request, "assignments": assignments, "configs": settings}]
        cluster.ask_controller("CreateTopics", 7, topics=topics)
        cluster.await_state(topic, leader=1, isr=set(replicas))
    for value in fixture.VALUES:
        cluster.write(fixture.REPLICATED_TOPIC, value)
    cluster.brokers[2].stop()
    cluster.await_state(fixture.REPLICATED_TOPIC, isr={1})

    with broker.connect() as client:
        client.await_coordinator(fixture.CLASSIC_GROUP)
        assert client.commit(fixture.CLASSIC_GROUP, fixture.REPLICATED_TOPIC, 7) == Code.NONE
        producer = Producer(client, fixture.TRANSACTIONAL_ID)
        assert producer.init() == Code.NONE
        for value, commit in ((b"aborted", False), (b"committed", True)):
            producer.write(fixture.TRANSACTED_TOPIC, value)
            assert producer.end(commit=commit) == Code.NONE
        until(lambda: client.fetch(fixture.TRANSACTED_TOPIC).high_watermark == 4, "the markers")
        joined = client.call(
            "ConsumerGroupHeartbeat",
            0,
            group_id=fixture.CONSUMER_GROUP,
            member_id=fixture.MEMBER_ID,
            subscribed_topic_names=[fixture.TRANSACTED_TOPIC],
            rebalance_timeout_ms=60_000,
            topic_partitions=[],
        )
        assert joined.error_code == Code.NONE, joined


def write_unclean_shutdown_znode(cluster: Cluster, broker: Broker) -> None:
    """Restart the only ISR member as after a reboot, so that it waits for the other replica."""
    broker.kill()
    (broker.log_dir / "zooka-session.json").rename(moved := broker.directory / "session")
    (broker.log_dir / "zooka-session.json").write_bytes(moved.read_bytes())
    broker.start()
    until(lambda: cluster.znode("/cluster/zooka-doubt/1") == fixture.WAITING, "the waiting znode")


def remove_owner(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)


def write_fixture(commit: str) -> None:
    with (
        tempfile.TemporaryDirectory() as directory,
        Lab(Path(directory), "zooka", "keeper") as lab,
    ):
        keeper, brokers = fixture.create_servers(lab)
        for server in (keeper, *brokers):
            server.start()
        with Cluster(brokers) as cluster:
            cluster.await_agreement()
            write_keeper_snapshot(cluster, keeper)
            write_client_state(cluster, brokers[0])
            write_unclean_shutdown_znode(cluster, brokers[0])
        brokers[0].kill()
        keeper.kill()
        with tarfile.open(fixture.DIRECTORY / f"{commit}.tar.gz", "w:gz") as archive:
            for server in (keeper, *brokers):
                data = server.directory / "data"
                archive.add(data, data.relative_to(directory), filter=remove_owner)


if __name__ == "__main__":
    write_fixture(sys.argv[1])

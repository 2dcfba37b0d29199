"""What a release stored opens completely, and its cluster upgrades one node at a time."""

import tarfile

import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from formats import fixture
from harness import nodes, programs
from harness.cluster import Cluster
from harness.codes import Code
from harness.transactions import Producer, committed_values
from harness.wait import DEADLINE_SECONDS, until
from migration.load import COPIES, HELD, PARTITIONS, SOURCE, TABLE, Load

pytestmark = pytest.mark.zooka_only

RELEASES = ["f28688a"]


@pytest.mark.parametrize("release", RELEASES)
def test_every_stored_format_of_a_release_opens(own_lab, release):
    keeper, brokers = fixture.create_servers(own_lab)
    with tarfile.open(fixture.DIRECTORY / f"{release}.tar.gz") as archive:
        archive.extractall(own_lab.directory, filter="data")
    keeper.start()
    with Cluster(brokers) as cluster:
        assert cluster.tree.get(fixture.ZNODE_IN_SNAPSHOT)[0] == b"before"
        assert cluster.tree.get(fixture.ZNODE_IN_LOG)[0] == b"after"
        assert cluster.znode("/cluster/zooka-doubt/1") == fixture.WAITING
        [old_marker] = cluster.children("/cluster/zooka")

        brokers[0].start()
        # Only the session file and the marker together let it replace its registration at once.
        assert "registered already" not in brokers[0].stderr()
        assert old_marker not in cluster.children("/cluster/zooka")
        assert cluster.state(fixture.REPLICATED_TOPIC).leader == -1
        brokers[1].start()
        cluster.await_state(fixture.REPLICATED_TOPIC, leader=1, isr={1, 2})

    with brokers[0].connect() as client:
        client.await_topic(fixture.REPLICATED_TOPIC)
        assert client.values(fixture.REPLICATED_TOPIC) == fixture.VALUES
        client.await_topic(fixture.TRANSACTED_TOPIC)
        assert committed_values(client, fixture.TRANSACTED_TOPIC) == [b"committed"]
        Producer(client, fixture.TRANSACTIONAL_ID).await_state("CompleteCommit")
        client.await_coordinator(fixture.CLASSIC_GROUP)
        assert client.committed(fixture.CLASSIC_GROUP, fixture.REPLICATED_TOPIC) == 7
        client.await_coordinator(fixture.CONSUMER_GROUP)
        [group] = client.call("ConsumerGroupDescribe", 0, group_ids=[fixture.CONSUMER_GROUP]).groups
        assert group.error_code == Code.NONE
        [member] = group.members
        assert (member.member_id, member.member_epoch) == (fixture.MEMBER_ID, 1)
        [assigned] = member.assignment.topic_partitions
        assert (assigned.topic_name, assigned.partitions) == (fixture.TRANSACTED_TOPIC, [0])


@pytest.mark.slow
@pytest.mark.timeout(2400)
@pytest.mark.parametrize("release", RELEASES)
def test_three_nodes_of_a_release_upgrade_one_at_a_time_under_load(own_lab, release):
    settings = {"min.insync.replicas": 2, "log.cleaner.backoff.ms": 200}
    three = nodes.nodes(own_lab, settings=settings)
    for node in three:
        node.command = [programs.build_released_zooka(release), "start", node.settings_file]
    nodes.start(three)
    compacted = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0.1"}
    topics = {SOURCE: {}, COPIES: {}, HELD: {}, TABLE: {**compacted, "segment.bytes": "300"}}

    with Cluster(three) as cluster:
        cluster.await_agreement()
        admin = AdminClient({"bootstrap.servers": cluster.address})
        requests = [NewTopic(name, len(PARTITIONS), 3, config=it) for name, it in topics.items()]
        for created in admin.create_topics(requests).values():
            created.result(DEADLINE_SECONDS)

        def is_replicated():
            names = cluster.children("/brokers/topics")
            return all(state.isr == {1, 2, 3} for name in names for state in cluster.states(name))

        with Load({"bootstrap.servers": cluster.address}) as load:
            load.await_progress()
            end_committed, end_aborted = map(load.hold_transaction, ("committed", "aborted"))
            for node, kill in zip(three, (False, True, False), strict=True):
                until(is_replicated, "every replica to be in sync")
                node.kill() if kill else node.stop()
                load.await_progress()
                own_lab.convert(node, "zooka")
                node.start()
                load.await_progress()
            end_committed(True)
            end_aborted(False)
            load.drain()
            load.check()
        until(is_replicated, "every replica to be in sync")
    assert [node.stop() for node in three] == [0, 0, 0]

"""Followers, the ISR, and what survives a change of leader."""

import pytest

from harness.batches import batch, records_in
from harness.client import LATEST, fetch_fields, fresh_name, produce_fields
from harness.codes import Code
from harness.wait import until


def await_copies(cluster, topic, values, *brokers):
    def copied():
        return all(cluster.values(broker, topic) == values for broker in brokers)

    until(copied, f"brokers {brokers} to hold {values}")


def bystanders(cluster):
    """Pausing one of these brokers leaves the controller at work."""
    return sorted(cluster.brokers.keys() - {cluster.controller()})


def test_a_leader_is_replaced_and_returns_as_a_follower(cluster):
    topic = cluster.create_topic([1, 2, 3])
    cluster.write(topic, b"a")
    cluster.brokers[1].kill()
    cluster.await_state(topic, leader=2, isr={2, 3})
    cluster.write(topic, b"b")
    cluster.revive(1)
    cluster.await_state(topic, leader=2, isr={1, 2, 3})
    await_copies(cluster, topic, [b"a", b"b"], 1, 2, 3)


@pytest.mark.slow
def test_a_silent_follower_leaves_the_isr_and_rejoins(cluster):
    leader, steady, silent = replicas = bystanders(cluster)
    topic = cluster.create_topic(replicas)
    cluster.write(topic, b"a")
    cluster.brokers[silent].pause()
    cluster.write(topic, b"b")
    assert cluster.state(topic).isr == {leader, steady}
    cluster.revive(silent)
    cluster.await_state(topic, isr=set(replicas))
    await_copies(cluster, topic, [b"a", b"b"], *replicas)


@pytest.mark.slow
def test_a_follower_that_is_dropped_after_it_has_caught_up_rejoins(cluster):
    leader, follower, _ = bystanders(cluster)
    controller = cluster.controller()
    topic = cluster.create_topic([leader, follower])
    cluster.write(topic, b"a")
    cluster.brokers[controller].pause()
    cluster.brokers[follower].pause()
    with cluster.brokers[leader].connect() as client:
        # By the time this gives up, the leader has asked the controller to drop the follower.
        fields = produce_fields(topic, batch(b"b")) | {"timeout_ms": 3200}
        [answer] = client.call("Produce", 11, **fields).responses[0].partition_responses
        assert answer.error_code == Code.REQUEST_TIMED_OUT
        cluster.brokers[follower].resume()
        until(lambda: client.values(topic) == [b"a", b"b"], "the follower to catch up")
        idle = client.call("Fetch", 12, min_bytes=1, max_wait_ms=1200, **fetch_fields(topic, 2))
        assert not idle.responses[0].partitions[0].records
    cluster.brokers[controller].resume()
    path = f"/brokers/topics/{topic}/partitions/0/state"
    until(lambda: cluster.tree.exists(path).version >= 2, "the follower to leave and return")
    cluster.await_state(topic, isr={leader, follower})


@pytest.mark.slow
def test_min_insync_replicas_refuses_acks_all_and_hides_the_rest(cluster):
    topic = cluster.create_topic([1, 2], configs={"min.insync.replicas": 2})
    cluster.write(topic, b"a")
    cluster.brokers[2].stop()
    with cluster.brokers[1].connect() as client:

        def refused():
            return client.produce(topic, batch(b"x")).error_code == Code.NOT_ENOUGH_REPLICAS

        until(refused, "a refusal")
        offset = client.produce(topic, batch(b"b"), acks=1).base_offset
        assert client.fetch(topic).high_watermark <= offset
        cluster.revive(2)
        until(lambda: client.list_offset(topic, LATEST).offset > offset, "the high watermark")
        assert client.values(topic)[-1] == b"b"


@pytest.mark.slow
def test_unclean_election_is_only_where_it_is_on_and_the_loser_truncates(cluster):
    safe = cluster.create_topic([1, 2])
    unclean = cluster.create_topic([1, 2], configs={"unclean.leader.election.enable": "true"})
    for topic in (safe, unclean):
        cluster.write(topic, b"on both")
    cluster.brokers[2].stop()
    for topic in (safe, unclean):
        cluster.write(topic, b"on one")
    cluster.brokers[1].kill()
    cluster.await_state(safe, leader=-1, isr={1})
    cluster.revive(2)
    assert cluster.write(unclean, b"instead") == 1
    assert cluster.state(safe).leader == -1
    cluster.revive(1)
    await_copies(cluster, safe, [b"on both", b"on one"], 1, 2)
    await_copies(cluster, unclean, [b"on both", b"instead"], 1, 2)


@pytest.mark.slow
def test_an_operator_can_ask_for_an_unclean_election(cluster):
    topic = cluster.create_topic([1, 2])
    cluster.write(topic, b"on both")
    cluster.brokers[2].stop()
    cluster.write(topic, b"on one")
    cluster.brokers[1].kill()
    cluster.await_state(topic, leader=-1)
    cluster.revive(2)
    until(lambda: cluster.elect(topic, unclean=True) == [Code.NONE], "the election")
    assert cluster.write(topic, b"instead") == 1


@pytest.mark.slow
def test_a_consumer_is_sent_to_the_replica_in_its_rack(cluster):
    topic = cluster.create_topic([1, 2])
    cluster.write(topic, b"a")

    def fetch(broker, rack):
        with cluster.brokers[broker].connect() as client:
            answer = client.call("Fetch", 12, rack_id=rack, **fetch_fields(topic))
            return answer.responses[0].partitions[0]

    assert fetch(1, "east").preferred_read_replica == -1
    until(lambda: fetch(1, "west").preferred_read_replica == 2, "a nearer replica")
    [record] = until(lambda: records_in(fetch(2, "west").records), "the follower's records")
    assert record.value == b"a"


@pytest.mark.slow
def test_a_new_leader_knows_a_batch_that_is_sent_again(cluster):
    topic = cluster.create_topic([1, 2, 3])
    producer_ids = set()
    for broker in cluster.brokers.values():
        with broker.connect() as client:
            producer_ids.add(client.new_producer_id())
    assert len(producer_ids) == len(cluster.brokers)
    producer = {"producer_id": min(producer_ids), "producer_epoch": 0}
    cluster.write(topic, b"a", sequence=0, **producer)
    cluster.brokers[1].kill()
    assert cluster.write(topic, b"a", sequence=0, **producer) == 0
    assert cluster.write(topic, b"b", sequence=1, **producer) == 1
    with cluster.brokers[cluster.state(topic).leader].connect() as client:
        gap = client.produce(topic, batch(b"d", sequence=3, **producer))
    assert gap.error_code == Code.OUT_OF_ORDER_SEQUENCE_NUMBER


@pytest.mark.slow
def test_a_group_keeps_its_member_and_offsets_under_a_new_coordinator(cluster):
    topic, group = cluster.create_topic([1, 2, 3]), fresh_name("group")

    def coordinator():
        for broker in filter(lambda broker: broker.running, cluster.brokers.values()):
            with broker.connect() as client:
                client.call("FindCoordinator", 3, key=group)
                if client.call("OffsetFetch", 7, group_id=group).error_code == Code.NONE:
                    return broker
        return None

    first = until(coordinator, "a coordinator")
    with first.connect() as client:
        joined = client.call(
            "JoinGroup",
            3,
            group_id=group,
            session_timeout_ms=300_000,
            rebalance_timeout_ms=300_000,
            protocol_type="consumer",
            protocols=[{"name": "range"}],
        )
        member = {"member_id": joined.member_id, "generation_id": joined.generation_id}
        shares = [{"member_id": joined.member_id, "assignment": b"all"}]
        synced = client.call("SyncGroup", 3, group_id=group, assignments=shares, **member)
        assert synced.error_code == Code.NONE
        by = {"member_id": joined.member_id, "generation_id_or_member_epoch": joined.generation_id}
        until(lambda: client.commit(group, topic, 7, **by) == Code.NONE, "a commit")
    first.kill()
    with until(coordinator, "the next coordinator").connect() as client:
        assert client.committed(group, topic) == 7
        assert client.call("Heartbeat", 3, group_id=group, **member).error_code == Code.NONE


@pytest.mark.zooka_only
def test_batches_behind_a_rejected_one_get_its_retriable_error(cluster):
    leader, follower, _ = bystanders(cluster)
    topic = cluster.create_topic([leader, follower], configs={"min.insync.replicas": 2})
    producer = {"producer_id": 1, "producer_epoch": 0}
    batches = [batch(b"%d" % number, sequence=number, **producer) for number in range(3)]
    cluster.write(topic, b"0", sequence=0, **producer)
    cluster.brokers[follower].stop()
    cluster.await_state(topic, isr={leader})
    with cluster.brokers[leader].connect() as client:
        probe = batch(b"probe")
        until(
            lambda: client.produce(topic, probe).error_code == Code.NOT_ENOUGH_REPLICAS, "the ISR"
        )
        assert client.produce(topic, batches[1]).error_code == Code.NOT_ENOUGH_REPLICAS
        cluster.revive(follower)
        cluster.write(topic, b"in sync again")
        codes = [client.produce(topic, batches[2]).error_code for _ in range(5)]
        # No producer has more than four batches in flight behind another.
        assert codes == [Code.NOT_ENOUGH_REPLICAS] * 4 + [Code.OUT_OF_ORDER_SEQUENCE_NUMBER]
        assert [client.produce(topic, each).error_code for each in batches[1:]] == [Code.NONE] * 2

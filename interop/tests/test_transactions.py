"""Transactions on one broker, request by request."""

import copy

import pytest

from harness import programs
from harness.client import fresh_name, produce_fields
from harness.codes import Code
from harness.process import run
from harness.transactions import Producer, committed_values, fetch_committed
from harness.wait import until


def started(client, name=None, **options):
    producer = Producer(client, name)
    assert producer.init(**options) == Code.NONE
    return producer


@pytest.fixture
def producer(client):
    return started(client)


def aborted_from(client, topic, offset):
    return [
        each.first_offset for each in fetch_committed(client, topic, offset).aborted_transactions
    ]


def write_marker(producer, topic, *, coordinator_epoch, partition=0):
    marker = {
        "producer_id": producer.id,
        "producer_epoch": producer.epoch,
        "coordinator_epoch": coordinator_epoch,
        "topics": [{"name": topic, "partition_indexes": [partition]}],
    }
    answer = producer.client.call("WriteTxnMarkers", 1, markers=[marker])
    return answer.markers[0].topics[0].partitions[0].error_code


def test_only_committed_records_are_read(client, topic, producer):
    producer.write(topic, b"committed")
    client.write(topic, b"plain")
    assert committed_values(client, topic) == []
    producer.finish(commit=True)
    producer.write(topic, b"aborted")
    producer.finish(commit=False)
    producer.write(topic, b"open")
    assert committed_values(client, topic) == [b"committed", b"plain"]
    assert fetch_committed(client, topic).last_stable_offset == 5


def test_aborts_are_listed_in_the_order_of_their_markers(client, topic, producer):
    other = started(client)
    producer.write(topic, b"a")
    other.write(topic, b"b")
    other.finish(commit=False)
    producer.finish(commit=False)
    assert aborted_from(client, topic, 0) == [1, 0]


def test_an_end_can_be_repeated_but_not_reversed(topic, producer):
    assert producer.end(commit=True) == Code.INVALID_TXN_STATE
    producer.write(topic, b"a")
    assert [producer.end(commit=True), producer.end(commit=True)] == [Code.NONE, Code.NONE]
    assert producer.end(commit=False) == Code.INVALID_TXN_STATE


def test_a_new_producer_fences_the_old_one(client, topic, group, producer):
    client.await_coordinator(group)
    producer.write(topic, b"old")
    successor = started(client, producer.name)
    assert (successor.id, successor.epoch) == (producer.id, producer.epoch + 2)
    for version, code in [(1, Code.INVALID_PRODUCER_EPOCH), (2, Code.PRODUCER_FENCED)]:
        assert producer.add(topic, version=version) == code
        assert producer.add_group(group, version=version) == code
        assert producer.end(commit=True, version=version) == code
        assert producer.init(version=version + 2) == code
    assert producer.produce(topic, b"late") == Code.INVALID_PRODUCER_EPOCH
    assert producer.commit_offset(group, topic, 1) == Code.INVALID_PRODUCER_EPOCH
    successor.write(topic, b"new")
    successor.finish(commit=True)
    assert committed_values(client, topic) == [b"new"]


def test_a_producers_request_for_a_new_epoch_can_be_repeated(producer):
    retrying = copy.copy(producer)
    assert (producer.init(), retrying.init()) == (Code.NONE, Code.NONE)
    assert (retrying.id, retrying.epoch) == (producer.id, producer.epoch) == (producer.id, 1)


def test_a_write_outside_the_transaction_is_refused(client, topic, producer):
    assert producer.produce(topic, b"early", version=10) == Code.INVALID_TXN_STATE
    assert producer.produce(topic, b"early", version=11) == Code.TRANSACTION_ABORTABLE
    producer.write(topic, b"in time")
    unnamed = client.produce(topic, producer.batch(b"no id", 1))
    assert unnamed.error_code == Code.TRANSACTIONAL_ID_AUTHORIZATION_FAILED
    producer.finish(commit=True)
    assert producer.produce(topic, b"late") == Code.TRANSACTION_ABORTABLE
    result = fetch_committed(client, topic)
    assert (result.last_stable_offset, result.high_watermark) == (2, 2)


def test_pipelined_writes_keep_their_order(client, topic, producer):
    assert producer.add(topic) == Code.NONE
    for sequence in range(5):
        fields = produce_fields(topic, producer.batch(b"x", sequence))
        client.send("Produce", 11, transactional_id=producer.name, **fields)
    answers = [client.receive().responses[0].partition_responses[0] for _ in range(5)]
    assert [each.base_offset for each in answers] == list(range(5))


def test_bad_requests(client, topic, producer):
    for timeout_ms in (0, -1, 900_001):
        assert Producer(client).init(timeout_ms) == Code.INVALID_TRANSACTION_TIMEOUT
    assert producer.add("no-such-topic") == Code.UNKNOWN_TOPIC_OR_PARTITION
    assert producer.add(topic, 99) == Code.UNKNOWN_TOPIC_OR_PARTITION
    assert producer.add("__transaction_state") == Code.TOPIC_AUTHORIZATION_FAILED
    producer.id += 1
    assert producer.add(topic) == Code.INVALID_PRODUCER_ID_MAPPING
    producer.name = fresh_name("unknown")
    assert producer.end(commit=True) == Code.INVALID_PRODUCER_ID_MAPPING
    assert producer.describe().error_code == Code.TRANSACTIONAL_ID_NOT_FOUND
    producer.name = ""
    codes = [producer.init(), producer.add(topic), producer.end(commit=True)]
    assert {*codes, producer.describe().error_code} == {Code.INVALID_REQUEST}


def test_a_broker_asks_about_several_transactions_at_once(client, producer):
    topic, other = client.create_topic(2), started(client)

    def ask(*questions):
        transactions = [
            {
                **asker.fields,
                "verify_only": only,
                "topics": [{"name": topic, "partitions": indexes}],
            }
            for asker, only, indexes in questions
        ]
        answer = client.call("AddPartitionsToTxn", 5, transactions=transactions)
        return {
            (result.transactional_id, each.partition_index): each.partition_error_code
            for result in answer.results_by_transaction
            for each in result.topic_results[0].results_by_partition
        }

    assert ask((producer, False, [0]), (other, False, [0, 2])) == {
        (producer.name, 0): Code.NONE,
        (other.name, 0): Code.OPERATION_NOT_ATTEMPTED,
        (other.name, 2): Code.UNKNOWN_TOPIC_OR_PARTITION,
    }
    assert ask((producer, True, [0, 1]), (other, True, [0])) == {
        (producer.name, 0): Code.NONE,
        (producer.name, 1): Code.TRANSACTION_ABORTABLE,
        (other.name, 0): Code.TRANSACTION_ABORTABLE,
    }


def test_offsets_count_only_when_their_transaction_commits(client, topic, group, producer):
    def stable():
        wanted = [{"name": topic, "partition_indexes": [0]}]
        answer = client.call("OffsetFetch", 7, group_id=group, topics=wanted, require_stable=True)
        result = answer.topics[0].partitions[0]
        return result.error_code, result.committed_offset

    client.await_coordinator(group)
    assert producer.commit_offset(group, topic, 1, version=3) == Code.INVALID_TXN_STATE
    assert producer.commit_offset(group, topic, 1, version=4) == Code.TRANSACTION_ABORTABLE
    for version, commit, before, after in [(0, True, -1, 5), (4, False, 5, 5), (3, True, 5, 8)]:
        assert producer.add_group(group) == Code.NONE
        assert producer.commit_offset(group, topic, 5 + version, version) == Code.NONE
        assert client.committed(group, topic) == before
        assert stable() == (Code.UNSTABLE_OFFSET_COMMIT, -1)
        producer.finish(commit=commit)
        assert until(lambda: stable()[0] == Code.NONE and stable(), "a stable offset")[1] == after

    assert producer.add_group(group) == Code.NONE
    stranger = {"member_id": "stranger", "generation_id": 1}
    assert producer.commit_offset(group, topic, 9, **stranger) == Code.UNKNOWN_MEMBER_ID


def test_a_transaction_ends_though_its_topic_is_deleted(client, topic, producer):
    doomed = client.create_topic()
    producer.write(doomed, b"a")
    producer.write(topic, b"b")
    client.call("DeleteTopics", 5, topic_names=[doomed], timeout_ms=60_000)
    producer.finish(commit=True)
    assert committed_values(client, topic) == [b"b"]


def test_markers_are_fenced_by_both_epochs(client, topic, producer):
    assert producer.init() == Code.NONE
    producer.write(topic, b"a")
    assert write_marker(producer, topic, coordinator_epoch=5) == Code.NONE
    assert aborted_from(client, topic, 0) == [0]
    assert write_marker(producer, topic, coordinator_epoch=4) == Code.TRANSACTION_COORDINATOR_FENCED
    missing = write_marker(producer, topic, coordinator_epoch=5, partition=99)
    assert missing == Code.UNKNOWN_TOPIC_OR_PARTITION
    producer.epoch -= 1
    assert write_marker(producer, topic, coordinator_epoch=5) == Code.INVALID_PRODUCER_EPOCH


def test_transactions_and_producers_are_described(client, topic, producer):
    def listed(**filters):
        answer = client.call("ListTransactions", 1, producer_id_filters=[producer.id], **filters)
        names = [each.transactional_id for each in answer.transaction_states]
        return names, answer.unknown_state_filters

    def producers(name, index):
        topics = [{"name": name, "partition_indexes": [index]}]
        return client.call("DescribeProducers", 0, topics=topics).topics[0].partitions[0]

    assert producer.describe().transaction_start_time_ms == -1
    client.write(topic, b"plain")
    producer.write(topic, b"a")
    state = producer.describe()
    assert (state.transaction_state, state.transaction_timeout_ms) == ("Ongoing", 600_000)
    assert [(each.topic, each.partitions) for each in state.topics] == [(topic, [0])]
    assert listed() == ([producer.name], [])
    assert listed(state_filters=["Ongoing", "Dead", "ongoing"]) == ([producer.name], ["ongoing"])
    assert listed(state_filters=["Empty"]) == listed(duration_filter=600_000) == ([], [])

    [active] = producers(topic, 0).active_producers
    assert (active.producer_id, active.last_sequence) == (producer.id, 0)
    assert (active.current_txn_start_offset, active.coordinator_epoch) == (1, -1)
    assert producers(topic, 99).error_code == Code.UNKNOWN_TOPIC_OR_PARTITION
    assert producers("a/b", 0).error_code == Code.INVALID_TOPIC_EXCEPTION


def test_there_are_no_features_to_update(client):
    updates = [{"feature": "group.version", "max_version_level": 1}]
    answer = client.call("UpdateFeatures", 1, timeout_ms=60_000, feature_updates=updates)
    assert [answer.error_code, answer.results[0].error_code] == [Code.NONE, Code.INVALID_REQUEST]


@pytest.mark.slow
def test_transactions_outlive_a_restart(lab):
    broker = lab.broker()
    with broker.connect() as client:
        topic, producer = client.create_topic(), started(client)
        producer.write(topic, b"aborted")
        producer.finish(commit=False)
        producer.write(topic, b"committed")
    broker.restart()
    with broker.connect() as client:
        producer.client = client
        client.await_topic(topic)
        producer.finish(commit=True)
        producer.write(topic, b"aborted")
        producer.finish(commit=False)
        assert (aborted_from(client, topic, 0), aborted_from(client, topic, 2)) == ([0, 4], [4])
        assert committed_values(client, topic) == [b"committed"]


@pytest.mark.slow
def test_a_silent_producer_is_aborted_and_then_forgotten(own_lab):
    settings = {
        "transaction.abort.timed.out.transaction.cleanup.interval.ms": 100,
        "transaction.remove.expired.transaction.cleanup.interval.ms": 100,
        "transactional.id.expiration.ms": 10_000,
    }
    with own_lab.broker(settings).connect() as client:
        topic = client.create_topic()
        producer = started(client, timeout_ms=3000)
        producer.write(topic, b"abandoned")
        client.write(topic, b"plain")
        assert until(lambda: committed_values(client, topic), "the abort") == [b"plain"]
        assert producer.end(commit=True) == Code.PRODUCER_FENCED
        until(lambda: producer.describe().error_code == Code.TRANSACTIONAL_ID_NOT_FOUND, "expiry")
        assert started(client, producer.name).id != producer.id


@pytest.mark.slow
def test_the_tool_finds_and_aborts_a_hanging_transaction(own_lab):
    broker = own_lab.broker({"transaction.partition.verification.enable": "false"})
    ours = [programs.zooka(), "transactions"]

    def tool(*arguments, command=ours, check=True):
        return run([*command, "--bootstrap-server", broker.address, *arguments], check=check)

    def rows(*arguments):
        """Return the rows of a table that Kafka's own tool prints too."""
        printed = tool(*arguments).stdout
        assert printed == tool(*arguments, command=programs.kafka_tool("transactions")).stdout
        return [line.split() for line in printed.splitlines()[1:]]

    with broker.connect() as client:
        topic, producer = client.create_topic(2), started(client)
        place = ("--topic", topic, "--partition", "0")
        assert len(rows("describe", "--transactional-id", producer.name)) == 1
        producer.write(topic, b"live", partition=1)
        assert producer.produce(topic, b"never added") == Code.NONE
        client.write(topic, b"behind it")
        assert rows("list") == [[producer.name, "1", str(producer.id), "Ongoing"]]
        assert [row[-1] for row in rows("describe-producers", *place)] == ["0"]
        hanging = rows("find-hanging", "--broker-id", "1", "--max-transaction-timeout", "0")
        assert [row[:6] for row in hanging] == [[topic, "0", str(producer.id), "0", "-1", "0"]]

        for wrong, cause in [
            (("abort", *place), "name the transaction by --start-offset"),
            (("abort", *place, "--start-offset", "1"), "no open transaction begins at offset 1"),
            (("describe", "--transactional-id", "nobody"), 'no transactional id "nobody"'),
            (("describe-producers", "--topic", topic, "--partition", "2"), "there is no partition"),
        ]:
            refused = tool(*wrong, check=False)
            assert refused.returncode == 1
            assert cause in refused.stderr
        assert committed_values(client, topic) == []
        tool("abort", *place, "--start-offset", "0")
        assert committed_values(client, topic) == [b"behind it"]

"""The migration's check of the logs, on samples of faults and of what timing alone brings."""

import pytest

from migration.complaints import complaints_in

ERRORS = "org.apache.kafka.common.errors"


def kafka(message, *trace, level="ERROR"):
    return "\n".join([f"[2026-01-02 03:04:05,678] {level} {message} (kafka.Logger)", *trace])


def zooka(level, message):
    return f"2026-01-02T03:04:05.678901Z {level:>5} {message}"


def log(*entries):
    return "\n".join([kafka("starting", level="INFO"), *entries, zooka("INFO", "stopped"), ""])


TORN_SNAPSHOT = kafka(
    "Failed to load producer snapshot from '0.snapshot': Snapshot failed schema validation",
    level="WARN",
)
FAULTS = {
    "zooka's error": zooka("ERROR", "t-0 cannot take its role: InterruptedException"),
    "zooka's panic": "thread 'main' (7) panicked at src/lib.rs:1:1:\nattempt to divide by zero",
    "zooka's exit": "error: every log directory has failed",
    "unreadable request": kafka(
        "Closing socket for 1-2-0 because of error",
        f"{ERRORS}.InvalidRequestException: Error getting request for apiKey: LEADER_AND_ISR",
    ),
    "unreadable response, as a warning's second cause": kafka(
        "[ReplicaFetcher replicaId=1, leaderId=2, fetcherId=0] Error in response for fetch request",
        "java.lang.RuntimeException",
        "\tat kafka.server.RemoteLeaderEndPoint.fetch(RemoteLeaderEndPoint.scala:79)",
        "Caused by: org.apache.kafka.common.protocol.types.SchemaException: Buffer underflow",
        level="WARN",
    ),
    "null in a response": kafka(
        "[RequestSendThread controllerId=3] Controller 3 epoch 1 fails to send request",
        "java.lang.RuntimeException: non-nullable field topics was serialized as null",
        "\tat org.apache.kafka.common.message.LeaderAndIsrResponseData.read(Unknown Source)",
        level="WARN",
    ),
    "unsupported version": kafka(
        "Request AlterPartition failed due to unsupported version error",
        f"{ERRORS}.UnsupportedVersionException: The node does not support ALTER_PARTITION",
    ),
    "refused request": kafka("Received error INVALID_REQUEST in LeaderAndIsr response"),
    "refused fetch": kafka(
        "Error for partition t-0 at offset 5", f"{ERRORS}.UnknownServerException"
    ),
    "refused marker": kafka(
        "Uncaught error in request completion:",
        "java.lang.IllegalStateException: Unexpected error X while sending txn marker for copier",
    ),
    "corrupt record": kafka(
        "Found invalid messages during fetch for partition t-0 offset 5",
        f"{ERRORS}.CorruptRecordException: Record is corrupt",
    ),
    "corrupt index": kafka("Found a corrupted index file corresponding to log file", level="WARN"),
    "corrupt snapshot": TORN_SNAPSHOT,
    "corrupt checkpoint": kafka(
        "Error while reading checkpoint file leader-epoch-checkpoint",
        "java.io.IOException: Malformed line in checkpoint file",
    ),
    "unreadable group": kafka(
        "Error loading offsets from __consumer_offsets-0",
        "java.lang.IllegalStateException: Unknown group metadata message version: 9",
    ),
    "unreadable znode": kafka(
        "Error processing event TopicChange",
        "java.util.NoSuchElementException: key not found: leader",
        "\tat kafka.zk.TopicPartitionStateZNode$.$anonfun$decode$9(ZkData.scala:396)",
        "\tat kafka.zk.TopicPartitionStateZNode$.decode(ZkData.scala:393)",
    ),
    "another topic id": kafka("Topic ID in memory: a does not match the topic ID for partition"),
    "dead thread": kafka("[ReplicaFetcherThread-0-2]: Error due to", "java.lang.Error"),
    "fatal exit": kafka("Shutdown broker because all log dirs in data have failed"),
    "no memory": 'Exception in thread "main" java.lang.OutOfMemoryError: Java heap space',
}
NOISE = {
    "zooka's warning": zooka("WARN", "t-0 cannot follow broker 2: UNKNOWN_SERVER_ERROR"),
    "interrupted sender": kafka(
        "[RequestSendThread controllerId=3] Controller 3 fails to send a request to broker 3",
        "java.lang.InterruptedException",
        "\tat kafka.controller.RequestSendThread.doWork(ControllerChannelManager.scala:240)",
    ),
    "stale controller": kafka("Received error STALE_CONTROLLER_EPOCH in UpdateMetadata response"),
    "stale broker": kafka("Received error STALE_BROKER_EPOCH in LeaderAndIsr response"),
    "moved controller": kafka(
        "Controller moved to another broker when moving some replicas to OfflineReplica state",
        f"{ERRORS}.ControllerMovedException: Controller epoch zkVersion check fails",
        "\tat kafka.zk.KafkaZkClient$.unwrapResponseWithControllerEpochCheck(Unknown Source)",
    ),
    "lost election": kafka("Error while creating ephemeral at /controller, node already exists"),
    "no producer ids yet": kafka(
        "Received an unexpected error code from the controller: NOT_CONTROLLER"
    ),
    "preferred leader out of sync": kafka(
        "Error completing replica leader election (PREFERRED) for partition t-0",
        "kafka.common.StateChangeFailedException: Failed to elect leader for partition t-0",
    ),
    "dead leader": kafka(
        "Received LeaderAndIsrRequest with correlation id 1 for partition t-0 but cannot become "
        "follower since the new leader -1 is unavailable."
    ),
    "expired session": kafka(
        "Error processing event IsrChangeNotification",
        "kafka.zookeeper.ZooKeeperClientExpiredException: Session expired",
    ),
    "ISR of a deleted topic": kafka(
        "Failed to update ISR for partition t-0",
        "org.apache.zookeeper.KeeperException$NoNodeException: KeeperErrorCode = NoNode",
    ),
    "fetch for a deleted topic": kafka(
        "Unexpected error occurred while processing data for partition t-0 at offset 1",
        f"{ERRORS}.NotLeaderOrFollowerException: Error while fetching partition state for t-0",
    ),
    "load during a stop": kafka(
        "Error loading offsets from __consumer_offsets-0",
        "java.nio.channels.ClosedChannelException",
    ),
    "killed peer": kafka(
        "Error in response for fetch request",
        "java.io.IOException: Connection to 2 was disconnected before the response was read",
        level="WARN",
    ),
    "retried write": kafka(
        "Error processing append operation on partition t-0",
        f"{ERRORS}.OutOfOrderSequenceException: Out of order sequence number",
    ),
    "index not yet written": kafka("Could not find offset index file corresponding to log file"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found_among_the_noise(name):
    assert complaints_in(log(*NOISE.values(), FAULTS[name], *NOISE.values())) == [FAULTS[name]]


def test_timing_alone_is_no_fault():
    assert complaints_in(log(*NOISE.values())) == []


def test_a_kill_excuses_a_torn_file_and_nothing_else():
    recovery = kafka("Recovering 9 logs since no clean shutdown file was found", level="INFO")
    other = FAULTS["corrupt record"]
    assert complaints_in(log(recovery, TORN_SNAPSHOT, other)) == [other]


def test_a_stop_excuses_the_work_that_it_cuts_short_and_nothing_else():
    stop = kafka("[KafkaServer id=3] shutting down", level="INFO")
    cut_short = kafka(
        "Unexpected exception thrown when cleaning log Log(topic=t, partition=0)",
        "kafka.log.LogCleaningException: Kafka scheduler is not running.",
        level="WARN",
    )
    other = FAULTS["unreadable request"]
    assert complaints_in(log(cut_short, stop, cut_short, other)) == [cut_short, other]

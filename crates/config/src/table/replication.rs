//! Followers and the ISR.

use crate::setting::Valid;

table! {
    Key;
    DEFAULT_REPLICATION_FACTOR as i32 = "default.replication.factor": Int = "1"
        => "Replicas of a topic that is created with no factor.";
    REPLICA_LAG_TIME_MAX_MS as Duration = "replica.lag.time.max.ms": Long = "30000"
        => "A follower that has not caught up for this long leaves the ISR.";
    REPLICA_SOCKET_TIMEOUT_MS as Duration = "replica.socket.timeout.ms": Int = "30000"
        => "How long a follower waits for its leader's answer.";
    "replica.socket.receive.buffer.bytes": Int = "65536"
        => "The receive buffer of a follower's connection.";
    REPLICA_FETCH_MAX_BYTES as i32 = "replica.fetch.max.bytes": Int = "1048576", min(0)
        => "What a follower asks for from each partition.";
    REPLICA_FETCH_RESPONSE_MAX_BYTES as i32 = "replica.fetch.response.max.bytes": Int = "10485760", min(0)
        => "What a follower asks for in one fetch.";
    REPLICA_FETCH_MIN_BYTES as i32 = "replica.fetch.min.bytes": Int = "1"
        => "What a follower's fetch waits for.";
    REPLICA_FETCH_WAIT_MAX_MS as Duration = "replica.fetch.wait.max.ms": Int = "500"
        => "How long it waits.";
    REPLICA_FETCH_BACKOFF_MS as Duration = "replica.fetch.backoff.ms": Int = "1000", min(0)
        => "A follower's pause after an error.";
    REPLICA_HIGH_WATERMARK_CHECKPOINT_INTERVAL_MS as Duration = "replica.high.watermark.checkpoint.interval.ms": Long = "5000"
        => "How often high watermarks are written down.";
    REPLICA_SELECTOR_CLASS as Option<String> = "replica.selector.class": String, one_of(&["org.apache.kafka.common.replica.RackAwareReplicaSelector"])
        => "Lets consumers fetch from a replica in their own rack.";
    NUM_REPLICA_FETCHERS as i32 = "num.replica.fetchers": Int = "1", cluster_wide(), read_at_start()
        => "Connections from a follower to each leader.";
    LEADER_REPLICATION_THROTTLED_RATE as i64 = "leader.replication.throttled.rate": Long = "9223372036854775807", min(0), cluster_wide(), unlisted()
        => "Bytes a second that a leader sends for throttled replicas.";
    FOLLOWER_REPLICATION_THROTTLED_RATE as i64 = "follower.replication.throttled.rate": Long = "9223372036854775807", min(0), cluster_wide(), unlisted()
        => "Bytes a second that a follower fetches for throttled replicas.";
    INTER_BROKER_PROTOCOL_VERSION as String = "inter.broker.protocol.version": String = "3.9-IV0", valid(Valid::Version)
        => "The Kafka release whose requests brokers send each other: 2.8 or later.";
    REPLICA_ALTER_LOG_DIRS_IO_MAX_BYTES_PER_SECOND as i64 = "replica.alter.log.dirs.io.max.bytes.per.second": Long = "9223372036854775807", min(0), cluster_wide(), unlisted()
        => "Bytes a second moved between a broker's directories.";
    "num.replica.alter.log.dirs.threads": Int => "Threads that move replicas between directories.";
}

//! Consumer groups and their offsets.

table! {
    Key;
    GROUP_MIN_SESSION_TIMEOUT_MS as Duration = "group.min.session.timeout.ms": Int = "6000"
        => "The shortest session that a member may ask for.";
    GROUP_MAX_SESSION_TIMEOUT_MS as Duration = "group.max.session.timeout.ms": Int = "1800000"
        => "The longest session that a member may ask for.";
    GROUP_INITIAL_REBALANCE_DELAY_MS as Duration = "group.initial.rebalance.delay.ms": Int = "3000"
        => "How long a new group waits for more members.";
    GROUP_MAX_SIZE as i32 = "group.max.size": Int = "2147483647", min(1)
        => "The most members in a group.";
    OFFSET_METADATA_MAX_BYTES as i32 = "offset.metadata.max.bytes": Int = "4096"
        => "The longest note on a committed offset.";
    OFFSETS_TOPIC_NUM_PARTITIONS as i32 = "offsets.topic.num.partitions": Int = "50", min(1)
        => "Partitions of __consumer_offsets. The count cannot change once the topic exists.";
    OFFSETS_TOPIC_REPLICATION_FACTOR as i16 = "offsets.topic.replication.factor": Short = "3", min(1)
        => "Replicas of __consumer_offsets. Groups wait until that many brokers are up.";
    OFFSETS_TOPIC_SEGMENT_BYTES as i32 = "offsets.topic.segment.bytes": Int = "104857600", min(1)
        => "The segment size of __consumer_offsets.";
    OFFSETS_TOPIC_COMPRESSION_CODEC as i32 = "offsets.topic.compression.codec": Int = "0", between(0, 4)
        => "The compression of __consumer_offsets: none, gzip, snappy, lz4 or zstd, counted from 0.";
    OFFSETS_LOAD_BUFFER_SIZE as i32 = "offsets.load.buffer.size": Int = "5242880", min(1)
        => "Bytes read at a time when a coordinator loads its groups.";
    COORDINATOR_SKIPPED_OFFSETS as Vec<String> = "coordinator.skipped.offsets": List = "", cluster_wide(), unlisted()
        => "Unreadable batches that coordinators load without, each as TOPIC-PARTITION:OFFSET. What they held is lost. Kafka has no such key.";
    OFFSETS_RETENTION_MINUTES as Duration = "offsets.retention.minutes": Int = "10080", min(1)
        => "How long an empty group keeps its offsets.";
    OFFSETS_RETENTION_CHECK_INTERVAL_MS as Duration = "offsets.retention.check.interval.ms": Long = "600000", min(1)
        => "How often expired offsets are looked for.";
    OFFSETS_COMMIT_TIMEOUT_MS as Duration = "offsets.commit.timeout.ms": Int = "5000", min(1)
        => "How long a commit waits for the replicas.";
    "offsets.commit.required.acks": Short = "-1"
        => "Replicas that must have a commit. zooka always waits for the whole ISR.";
    GROUP_COORDINATOR_REBALANCE_PROTOCOLS as Vec<String> = "group.coordinator.rebalance.protocols": List = "classic,consumer", one_of(&["classic", "consumer", "share", "unknown"])
        => "The group protocols on offer. The classic one always is, and the share one never.";
    "group.coordinator.new.enable": Boolean = "false", unlisted()
        => "Switches to Kafka's newer coordinator.";
    "group.coordinator.threads": Int = "1", min(1) => "Threads of that coordinator.";
    "group.coordinator.append.linger.ms": Int = "10", min(0)
        => "How long that coordinator gathers writes.";
    GROUP_CONSUMER_SESSION_TIMEOUT_MS as Duration = "group.consumer.session.timeout.ms": Int = "45000", min(1)
        => "A member's session in the Kafka 4 group protocol.";
    "group.consumer.min.session.timeout.ms": Int = "45000", min(1) => "The shortest session that one such group may be given.";
    "group.consumer.max.session.timeout.ms": Int = "60000", min(1) => "The longest session that one such group may be given.";
    GROUP_CONSUMER_HEARTBEAT_INTERVAL_MS as Duration = "group.consumer.heartbeat.interval.ms": Int = "5000", min(1)
        => "The time between heartbeats in that protocol.";
    "group.consumer.min.heartbeat.interval.ms": Int = "5000", min(1) => "The shortest such time that one group may be given.";
    "group.consumer.max.heartbeat.interval.ms": Int = "15000", min(1) => "The longest such time that one group may be given.";
    GROUP_CONSUMER_MAX_SIZE as i32 = "group.consumer.max.size": Int = "2147483647", min(1)
        => "The most members in a group of that protocol.";
    GROUP_CONSUMER_ASSIGNORS as Vec<String> = "group.consumer.assignors": List = "org.apache.kafka.coordinator.group.assignor.UniformAssignor,org.apache.kafka.coordinator.group.assignor.RangeAssignor"
        => "The assignors of that protocol, the default first.";
    GROUP_CONSUMER_MIGRATION_POLICY as String = "group.consumer.migration.policy": String = "bidirectional", one_of(&["disabled", "upgrade", "downgrade", "bidirectional"]), unlisted()
        => "Which way a live group may change its protocol.";
    "group.share.enable": Boolean = "false", unlisted() => "Offers share groups.";
    "group.share.session.timeout.ms": Int = "45000", min(1)
        => "A member's session in a share group.";
    "group.share.min.session.timeout.ms": Int = "45000", min(1) => "The shortest such session.";
    "group.share.max.session.timeout.ms": Int = "60000", min(1) => "The longest such session.";
    "group.share.heartbeat.interval.ms": Int = "5000", min(1)
        => "The time between heartbeats in a share group.";
    "group.share.min.heartbeat.interval.ms": Int = "5000", min(1) => "The shortest such time.";
    "group.share.max.heartbeat.interval.ms": Int = "15000", min(1) => "The longest such time.";
    "group.share.max.size": Short = "200", between(10, 1000)
        => "The most members in a share group.";
    "group.share.max.groups": Short = "10", between(1, 100) => "The most share groups.";
    "group.share.delivery.count.limit": Int = "5", between(2, 10)
        => "How often a share group is offered one record.";
    "group.share.record.lock.duration.ms": Int = "30000", between(1000, 60000)
        => "How long a member holds a record.";
    "group.share.min.record.lock.duration.ms": Int = "15000", between(1000, 30000)
        => "The shortest such hold.";
    "group.share.max.record.lock.duration.ms": Int = "60000", between(30000, 3600000)
        => "The longest such hold.";
    "group.share.partition.max.record.locks": Int = "200", between(100, 10000)
        => "Records of one partition that are held at once.";
}

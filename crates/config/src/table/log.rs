//! Log directories, and the defaults of topics.

use crate::setting::Valid;

table! {
    Key;
    LOG_DIRS as Option<String> = "log.dirs": String
        => "The directories that hold the data, separated by commas.";
    LOG_DIR as String = "log.dir": String = "./zooka-data"
        => "Used when log.dirs is unset. Kafka's default is /tmp/kafka-logs.";
    NUM_PARTITIONS as i32 = "num.partitions": Int = "1", min(1)
        => "Partitions of a topic that is created with no count.";
    AUTO_CREATE_TOPICS_ENABLE as bool = "auto.create.topics.enable": Boolean = "true"
        => "Whether asking for a missing topic creates it.";
    LOG_RETENTION_CHECK_INTERVAL_MS as Duration = "log.retention.check.interval.ms": Long = "300000", min(1)
        => "How often old segments are looked for.";
    "log.flush.offset.checkpoint.interval.ms": Int = "60000", min(0)
        => "How often recovery points are written down.";
    "log.flush.start.offset.checkpoint.interval.ms": Int = "60000", min(0)
        => "How often log start offsets are written down.";
    NUM_RECOVERY_THREADS_PER_DATA_DIR as i32 = "num.recovery.threads.per.data.dir": Int = "1", min(1), cluster_wide()
        => "Threads that open each directory's logs at the start. Unless it is set, four for each core.";
    "log.initial.task.delay.ms": Long = "30000", min(0), unlisted()
        => "The wait before the first retention check.";
    "log.dir.failure.timeout.ms": Long = "30000", min(1)
        => "How long a KRaft broker may fail to report a broken directory.";
    LOG_CLEANUP_POLICY as Vec<String> = "log.cleanup.policy": List = "delete", one_of(&["compact", "delete"]), cluster_wide()
        => "The default of a topic's cleanup.policy.";
    "log.retention.ms": Long, cluster_wide() => "The default of a topic's retention.ms.";
    "log.retention.minutes": Int
        => "The default of a topic's retention.ms, where log.retention.ms is unset.";
    "log.retention.hours": Int = "168"
        => "The default of a topic's retention.ms, where log.retention.minutes is unset.";
    LOG_RETENTION_BYTES as i64 = "log.retention.bytes": Long = "-1", cluster_wide()
        => "The default of a topic's retention.bytes.";
    LOG_SEGMENT_BYTES as i32 = "log.segment.bytes": Int = "1073741824", min(14), cluster_wide()
        => "The default of a topic's segment.bytes.";
    "log.roll.ms": Long, min(1), cluster_wide() => "The default of a topic's segment.ms.";
    "log.roll.hours": Int = "168", min(1)
        => "The default of a topic's segment.ms, where log.roll.ms is unset.";
    "log.roll.jitter.ms": Long, min(0), cluster_wide()
        => "The default of a topic's segment.jitter.ms.";
    "log.roll.jitter.hours": Int = "0", min(0)
        => "The default of a topic's segment.jitter.ms, where log.roll.jitter.ms is unset.";
    LOG_INDEX_SIZE_MAX_BYTES as i32 = "log.index.size.max.bytes": Int = "10485760", min(4), cluster_wide()
        => "The default of a topic's segment.index.bytes.";
    LOG_INDEX_INTERVAL_BYTES as i32 = "log.index.interval.bytes": Int = "4096", min(0), cluster_wide()
        => "The default of a topic's index.interval.bytes.";
    LOG_FLUSH_INTERVAL_MESSAGES as i64 = "log.flush.interval.messages": Long = "9223372036854775807", min(1), cluster_wide()
        => "The default of a topic's flush.messages.";
    "log.flush.before.ack": String = "auto", one_of(&["auto", "always", "never"]), cluster_wide(), unlisted()
        => "zooka only. The default of a topic's flush.before.ack.";
    "log.flush.interval.ms": Long, min(0), cluster_wide() => "The default of a topic's flush.ms.";
    "log.flush.scheduler.interval.ms": Long = "9223372036854775807"
        => "The default of a topic's flush.ms, where log.flush.interval.ms is unset.";
    LOG_SEGMENT_DELETE_DELAY_MS as Duration = "log.segment.delete.delay.ms": Long = "60000", min(0), cluster_wide()
        => "The default of a topic's file.delete.delay.ms.";
    MESSAGE_MAX_BYTES as i32 = "message.max.bytes": Int = "1048588", min(0), cluster_wide()
        => "The default of a topic's max.message.bytes.";
    MIN_INSYNC_REPLICAS as i32 = "min.insync.replicas": Int = "1", min(1), cluster_wide()
        => "The default of a topic's min.insync.replicas.";
    UNCLEAN_LEADER_ELECTION_ENABLE as bool = "unclean.leader.election.enable": Boolean = "false", cluster_wide()
        => "The default of a topic's unclean.leader.election.enable.";
    COMPRESSION_TYPE as String = "compression.type": String = "producer", one_of(&["uncompressed", "zstd", "lz4", "snappy", "gzip", "producer"]), cluster_wide()
        => "The default of a topic's compression.type.";
    COMPRESSION_GZIP_LEVEL as i32 = "compression.gzip.level": Int = "-1", between(-1, 9), cluster_wide()
        => "The default of a topic's compression.gzip.level.";
    COMPRESSION_LZ4_LEVEL as i32 = "compression.lz4.level": Int = "9", between(1, 17), cluster_wide()
        => "The default of a topic's compression.lz4.level.";
    COMPRESSION_ZSTD_LEVEL as i32 = "compression.zstd.level": Int = "3", between(-131072, 22), cluster_wide()
        => "The default of a topic's compression.zstd.level.";
    LOG_MESSAGE_TIMESTAMP_TYPE as String = "log.message.timestamp.type": String = "CreateTime", one_of(&["CreateTime", "LogAppendTime"]), cluster_wide()
        => "The default of a topic's message.timestamp.type.";
    LOG_MESSAGE_TIMESTAMP_BEFORE_MAX_MS as Option<Duration> = "log.message.timestamp.before.max.ms": Long = "9223372036854775807", min(0), cluster_wide()
        => "The default of a topic's message.timestamp.before.max.ms.";
    LOG_MESSAGE_TIMESTAMP_AFTER_MAX_MS as Option<Duration> = "log.message.timestamp.after.max.ms": Long = "9223372036854775807", min(0), cluster_wide()
        => "The default of a topic's message.timestamp.after.max.ms.";
    LOG_MESSAGE_TIMESTAMP_DIFFERENCE_MAX_MS as Option<Duration> = "log.message.timestamp.difference.max.ms": Long = "9223372036854775807", min(0), cluster_wide()
        => "The default of a topic's message.timestamp.difference.max.ms.";
    LOG_CLEANER_DELETE_RETENTION_MS as Duration = "log.cleaner.delete.retention.ms": Long = "86400000", min(0), cluster_wide()
        => "The default of a topic's delete.retention.ms.";
    LOG_CLEANER_MIN_COMPACTION_LAG_MS as Duration = "log.cleaner.min.compaction.lag.ms": Long = "0", min(0), cluster_wide()
        => "The default of a topic's min.compaction.lag.ms.";
    LOG_CLEANER_MAX_COMPACTION_LAG_MS as Option<Duration> = "log.cleaner.max.compaction.lag.ms": Long = "9223372036854775807", min(1), cluster_wide()
        => "The default of a topic's max.compaction.lag.ms.";
    LOG_CLEANER_MIN_CLEANABLE_RATIO as f64 = "log.cleaner.min.cleanable.ratio": Double = "0.5", between(0, 1), cluster_wide()
        => "The default of a topic's min.cleanable.dirty.ratio.";
    LOG_PREALLOCATE as bool = "log.preallocate": Boolean = "false", cluster_wide() => "The default of a topic's preallocate.";
    "log.message.format.version": String = "3.0-IV1", valid(Valid::Version)
        => "The default of a topic's message.format.version.";
    LOG_MESSAGE_DOWNCONVERSION_ENABLE as bool = "log.message.downconversion.enable": Boolean = "true", cluster_wide()
        => "The default of a topic's message.downconversion.enable.";
    "log.local.retention.ms": Long = "-2", min(-2), cluster_wide()
        => "The default of a topic's local.retention.ms.";
    "log.local.retention.bytes": Long = "-2", min(-2), cluster_wide()
        => "The default of a topic's local.retention.bytes.";
    LOG_CLEANER_ENABLE as bool = "log.cleaner.enable": Boolean = "true" => "Whether compaction runs.";
    LOG_CLEANER_THREADS as i32 = "log.cleaner.threads": Int = "1", min(0), cluster_wide() => "Threads that compact.";
    LOG_CLEANER_BACKOFF_MS as Duration = "log.cleaner.backoff.ms": Long = "15000", min(0), cluster_wide()
        => "The pause when there is nothing to compact.";
    LOG_CLEANER_DEDUPE_BUFFER_SIZE as i64 = "log.cleaner.dedupe.buffer.size": Long = "134217728", cluster_wide()
        => "The most memory for the keys of compaction, shared by its threads.";
    LOG_CLEANER_IO_BUFFER_LOAD_FACTOR as f64 = "log.cleaner.io.buffer.load.factor": Double = "0.9", cluster_wide()
        => "How full that memory may get.";
    "log.cleaner.io.buffer.size": Int = "524288", min(0), cluster_wide()
        => "Memory for compaction's reads and writes.";
    LOG_CLEANER_IO_MAX_BYTES_PER_SECOND as f64 = "log.cleaner.io.max.bytes.per.second": Double = "1.7976931348623157E308", cluster_wide()
        => "A limit on compaction's disk traffic.";
}

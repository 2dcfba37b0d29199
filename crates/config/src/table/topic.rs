//! A topic's own settings. Each has its default from the broker keys that it names.

use crate::setting::Valid;

table! {
    TopicKey;
    CLEANUP_POLICY as Vec<String> = "cleanup.policy": List = "delete", one_of(&["compact", "delete"]), from(&["log.cleanup.policy"])
        => "Whether old records go by age and size (delete), by key (compact), or both.";
    RETENTION_MS as Option<Duration> = "retention.ms": Long = "604800000", min(-1), from(&["log.retention.ms", "log.retention.minutes", "log.retention.hours"])
        => "How long records are kept; -1 means for ever.";
    RETENTION_BYTES as i64 = "retention.bytes": Long = "-1", from(&["log.retention.bytes"])
        => "How much each partition keeps; -1 means no limit.";
    SEGMENT_BYTES as i32 = "segment.bytes": Int = "1073741824", min(14), from(&["log.segment.bytes"])
        => "The size at which a new segment begins.";
    SEGMENT_MS as Duration = "segment.ms": Long = "604800000", min(1), from(&["log.roll.ms", "log.roll.hours"])
        => "The age at which a new segment begins.";
    SEGMENT_JITTER_MS as Duration = "segment.jitter.ms": Long = "0", min(0), from(&["log.roll.jitter.ms", "log.roll.jitter.hours"])
        => "Up to this much is taken off that age at random.";
    SEGMENT_INDEX_BYTES as i32 = "segment.index.bytes": Int = "10485760", min(4), from(&["log.index.size.max.bytes"])
        => "The index size at which a new segment begins.";
    INDEX_INTERVAL_BYTES as i32 = "index.interval.bytes": Int = "4096", min(0), from(&["log.index.interval.bytes"])
        => "The bytes between index entries.";
    FLUSH_MESSAGES as i64 = "flush.messages": Long = "9223372036854775807", min(1), from(&["log.flush.interval.messages"])
        => "Records between syncs to disk; 1 syncs before each acknowledgement.";
    FLUSH_BEFORE_ACK as String = "flush.before.ack": String = "auto", one_of(&["auto", "always", "never"]), from(&["log.flush.before.ack"]), unlisted()
        => "zooka only. When a write with acks=all is synced before its acknowledgement: while the ISR has one member (auto), always on every in-sync replica, or never.";
    FLUSH_MS as Option<Duration> = "flush.ms": Long = "9223372036854775807", min(0), from(&["log.flush.interval.ms", "log.flush.scheduler.interval.ms"])
        => "The longest that a record stays unsynced.";
    FILE_DELETE_DELAY_MS as Duration = "file.delete.delay.ms": Long = "60000", min(0), from(&["log.segment.delete.delay.ms"])
        => "How long a deleted segment's files stay.";
    MAX_MESSAGE_BYTES as i32 = "max.message.bytes": Int = "1048588", min(0), from(&["message.max.bytes"])
        => "The largest batch, after compression.";
    MIN_INSYNC_REPLICAS as i32 = "min.insync.replicas": Int = "1", min(1), from(&["min.insync.replicas"])
        => "With fewer replicas in sync, a write with acks=all is refused.";
    UNCLEAN_LEADER_ELECTION_ENABLE as bool = "unclean.leader.election.enable": Boolean = "false", from(&["unclean.leader.election.enable"])
        => "Lets a replica that is out of sync lead, which loses records.";
    COMPRESSION_TYPE as String = "compression.type": String = "producer", one_of(&["uncompressed", "zstd", "lz4", "snappy", "gzip", "producer"]), from(&["compression.type"])
        => "How batches are stored; producer keeps them as they come.";
    COMPRESSION_GZIP_LEVEL as i32 = "compression.gzip.level": Int = "-1", between(-1, 9), from(&["compression.gzip.level"])
        => "The level at which the broker writes gzip; -1 is the library's choice.";
    COMPRESSION_LZ4_LEVEL as i32 = "compression.lz4.level": Int = "9", between(1, 17), from(&["compression.lz4.level"])
        => "The level at which the broker writes lz4.";
    COMPRESSION_ZSTD_LEVEL as i32 = "compression.zstd.level": Int = "3", between(-131072, 22), from(&["compression.zstd.level"])
        => "The level at which the broker writes zstd.";
    MESSAGE_TIMESTAMP_TYPE as String = "message.timestamp.type": String = "CreateTime", one_of(&["CreateTime", "LogAppendTime"]), from(&["log.message.timestamp.type"])
        => "Whether a record has the producer's time or the broker's.";
    MESSAGE_TIMESTAMP_BEFORE_MAX_MS as Option<Duration> = "message.timestamp.before.max.ms": Long = "9223372036854775807", min(0), from(&["log.message.timestamp.before.max.ms"])
        => "How far a record's time may lie behind the broker's.";
    MESSAGE_TIMESTAMP_AFTER_MAX_MS as Option<Duration> = "message.timestamp.after.max.ms": Long = "9223372036854775807", min(0), from(&["log.message.timestamp.after.max.ms"])
        => "How far a record's time may lie ahead of the broker's.";
    MESSAGE_TIMESTAMP_DIFFERENCE_MAX_MS as Option<Duration> = "message.timestamp.difference.max.ms": Long = "9223372036854775807", min(0), from(&["log.message.timestamp.difference.max.ms"])
        => "Stands in for either of those two limits where it is unset.";
    LEADER_REPLICATION_THROTTLED_REPLICAS as Vec<String> = "leader.replication.throttled.replicas": List = "", valid(Valid::Replicas)
        => "Replicas whose sending is throttled.";
    FOLLOWER_REPLICATION_THROTTLED_REPLICAS as Vec<String> = "follower.replication.throttled.replicas": List = "", valid(Valid::Replicas)
        => "Replicas whose fetching is throttled.";
    DELETE_RETENTION_MS as Duration = "delete.retention.ms": Long = "86400000", min(0), from(&["log.cleaner.delete.retention.ms"])
        => "How long compaction keeps a tombstone.";
    MIN_COMPACTION_LAG_MS as Duration = "min.compaction.lag.ms": Long = "0", min(0), from(&["log.cleaner.min.compaction.lag.ms"])
        => "How long a record is safe from compaction.";
    MAX_COMPACTION_LAG_MS as Option<Duration> = "max.compaction.lag.ms": Long = "9223372036854775807", min(1), from(&["log.cleaner.max.compaction.lag.ms"])
        => "How long a record may wait for compaction.";
    MIN_CLEANABLE_DIRTY_RATIO as f64 = "min.cleanable.dirty.ratio": Double = "0.5", between(0, 1), from(&["log.cleaner.min.cleanable.ratio"])
        => "The share of a log that must be new before it is compacted.";
    PREALLOCATE as bool = "preallocate": Boolean = "false", from(&["log.preallocate"])
        => "Gives a new segment its full size at once.";
    "message.format.version": String = "3.0-IV1", valid(Valid::Version), from(&["log.message.format.version"])
        => "The format on disk. Kafka 3.9 ignores it too, unless inter.broker.protocol.version is below 3.0; zooka writes format 2 even then.";
    MESSAGE_DOWNCONVERSION_ENABLE as bool = "message.downconversion.enable": Boolean = "true", from(&["log.message.downconversion.enable"])
        => "Converts records for consumers older than Kafka 0.11.";
    "remote.storage.enable": Boolean = "false", protective()
        => "Keeps this topic's old segments in remote storage.";
    "remote.log.copy.disable": Boolean = "false" => "Stops uploads to remote storage.";
    "remote.log.delete.on.disable": Boolean = "false"
        => "Deletes remote segments when remote storage is switched off.";
    "local.retention.ms": Long = "-2", min(-2), from(&["log.local.retention.ms"])
        => "How long uploaded segments also stay on disk.";
    "local.retention.bytes": Long = "-2", min(-2), from(&["log.local.retention.bytes"])
        => "How much of them also stays on disk.";
}

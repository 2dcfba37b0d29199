//! Idempotent producers and transactions.

table! {
    Key;
    PRODUCER_ID_EXPIRATION_MS as Duration = "producer.id.expiration.ms": Int = "86400000", min(1), cluster_wide()
        => "How long a partition remembers a silent producer.";
    PRODUCER_ID_EXPIRATION_CHECK_INTERVAL_MS as Duration = "producer.id.expiration.check.interval.ms": Int = "600000", min(1), unlisted()
        => "How often silent producers are looked for.";
    TRANSACTION_STATE_LOG_NUM_PARTITIONS as i32 = "transaction.state.log.num.partitions": Int = "50", min(1)
        => "Partitions of __transaction_state. The count cannot change once the topic exists.";
    TRANSACTION_STATE_LOG_REPLICATION_FACTOR as i16 = "transaction.state.log.replication.factor": Short = "3", min(1)
        => "Replicas of __transaction_state.";
    TRANSACTION_STATE_LOG_MIN_ISR as i32 = "transaction.state.log.min.isr": Int = "2", min(1)
        => "The min.insync.replicas of __transaction_state.";
    TRANSACTION_STATE_LOG_SEGMENT_BYTES as i32 = "transaction.state.log.segment.bytes": Int = "104857600", min(1)
        => "The segment size of __transaction_state.";
    TRANSACTION_STATE_LOG_LOAD_BUFFER_SIZE as i32 = "transaction.state.log.load.buffer.size": Int = "5242880", min(1)
        => "Bytes read at a time when a coordinator loads its transactions.";
    TRANSACTION_MAX_TIMEOUT_MS as Duration = "transaction.max.timeout.ms": Int = "900000", min(1)
        => "The longest timeout that a transaction may ask for.";
    TRANSACTIONAL_ID_EXPIRATION_MS as Duration = "transactional.id.expiration.ms": Int = "604800000", min(1)
        => "How long an unused transactional id is kept.";
    TRANSACTION_ABORT_TIMED_OUT_TRANSACTION_CLEANUP_INTERVAL_MS as Duration = "transaction.abort.timed.out.transaction.cleanup.interval.ms": Int = "10000", min(1)
        => "How often overdue transactions are aborted.";
    TRANSACTION_REMOVE_EXPIRED_TRANSACTION_CLEANUP_INTERVAL_MS as Duration = "transaction.remove.expired.transaction.cleanup.interval.ms": Int = "3600000", min(1)
        => "How often unused transactional ids are dropped.";
    TRANSACTION_PARTITION_VERIFICATION_ENABLE as bool = "transaction.partition.verification.enable": Boolean = "true", cluster_wide()
        => "Checks that a partition is in a transaction before its first write.";
}

//! The controller.

table! {
    Key;
    DELETE_TOPIC_ENABLE as bool = "delete.topic.enable": Boolean = "true"
        => "Whether topics can be deleted.";
    AUTO_LEADER_REBALANCE_ENABLE as bool = "auto.leader.rebalance.enable": Boolean = "true"
        => "Whether leadership returns to preferred replicas by itself.";
    LEADER_IMBALANCE_CHECK_INTERVAL_SECONDS as Duration = "leader.imbalance.check.interval.seconds": Long = "300", min(1)
        => "How often that is considered.";
    LEADER_IMBALANCE_PER_BROKER_PERCENTAGE as i32 = "leader.imbalance.per.broker.percentage": Int = "10"
        => "The share of a broker's partitions that others may lead before it happens.";
    CONTROLLED_SHUTDOWN_ENABLE as bool = "controlled.shutdown.enable": Boolean = "true"
        => "Whether a broker hands over its leaderships before it stops.";
    CONTROLLED_SHUTDOWN_MAX_RETRIES as i32 = "controlled.shutdown.max.retries": Int = "3"
        => "How often it tries.";
    CONTROLLED_SHUTDOWN_RETRY_BACKOFF_MS as Duration = "controlled.shutdown.retry.backoff.ms": Long = "5000"
        => "The pause between those tries.";
    CONTROLLER_SOCKET_TIMEOUT_MS as Duration = "controller.socket.timeout.ms": Int = "30000"
        => "How long the controller waits for a broker's answer.";
    BROKER_REPLACE_AFTER_MS as Option<Duration> = "broker.replace.after.ms": Long = "-1", min(-1), unlisted()
        => "zooka only. The replicas of a broker that is away this long are rebuilt on the others; -1 means never.";
    "unclean.leader.election.interval.ms": Long = "300000", min(1), unlisted()
        => "How often a KRaft controller looks for unclean elections.";
}

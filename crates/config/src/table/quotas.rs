//! Limits on clients, and the windows that rates are measured in.

table! {
    Key;
    MAX_CONNECTIONS as i32 = "max.connections": Int = "2147483647", min(0), cluster_wide()
        => "The most connections to a broker or, behind a listener's prefix, to that listener.";
    MAX_CONNECTIONS_PER_IP as i32 = "max.connections.per.ip": Int = "2147483647", min(0), cluster_wide()
        => "The most connections from one address.";
    MAX_CONNECTIONS_PER_IP_OVERRIDES as String = "max.connections.per.ip.overrides": String = "", valid(crate::setting::Valid::HostCounts), cluster_wide()
        => "Exceptions to that, as host:count.";
    MAX_CONNECTION_CREATION_RATE as i32 = "max.connection.creation.rate": Int = "2147483647", min(0), cluster_wide()
        => "New connections a second, to a broker or to a listener.";
    QUEUED_MAX_REQUEST_BYTES as i64 = "queued.max.request.bytes": Long = "-1"
        => "The memory for requests and responses on their way; -1 is a sixteenth of what the process may use.";
    OFFSETS_PARTITION_MAX_GROUPS as i32 = "offsets.partition.max.groups": Int = "100000", min(1), unlisted()
        => "The most groups in one partition of __consumer_offsets. Kafka has no such key.";
    TRANSACTION_PARTITION_MAX_IDS as i32 = "transaction.partition.max.ids": Int = "1000000", min(1), unlisted()
        => "The most transactional ids in one partition of __transaction_state. Kafka has no such key.";
    "client.quota.callback.class": Class => "A class that decides quotas.";
    QUOTA_WINDOW_NUM as i32 = "quota.window.num": Int = "11", min(1)
        => "A client may save up its quota for one window fewer than this.";
    QUOTA_WINDOW_SIZE_SECONDS as Duration = "quota.window.size.seconds": Int = "1", min(1)
        => "The length of each.";
    "replication.quota.window.num": Int = "11", min(1) => "Samples kept for replication throttles.";
    "replication.quota.window.size.seconds": Int = "1", min(1) => "The length of each.";
    "alter.log.dirs.replication.quota.window.num": Int = "11", min(1)
        => "Samples kept for moves between directories.";
    "alter.log.dirs.replication.quota.window.size.seconds": Int = "1", min(1)
        => "The length of each.";
    CONTROLLER_QUOTA_WINDOW_NUM as i32 = "controller.quota.window.num": Int = "11", min(1)
        => "A client may save up its quota on topic changes for this many windows.";
    CONTROLLER_QUOTA_WINDOW_SIZE_SECONDS as Duration = "controller.quota.window.size.seconds": Int = "1", min(1) => "The length of each.";
}

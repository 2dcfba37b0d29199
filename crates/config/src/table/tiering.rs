//! Tiered storage.

table! {
    Key;
    "remote.log.storage.system.enable": Boolean = "false", protective()
        => "Keeps old segments in remote storage.";
    "remote.log.storage.manager.class.name": String => "The class that reaches that storage.";
    "remote.log.storage.manager.class.path": String => "Its class path.";
    "remote.log.storage.manager.impl.prefix": String = "rsm.config."
        => "The prefix of its settings.";
    "remote.log.metadata.manager.class.name": String = "org.apache.kafka.server.log.remote.metadata.storage.TopicBasedRemoteLogMetadataManager"
        => "The class that tracks remote segments.";
    "remote.log.metadata.manager.class.path": String => "Its class path.";
    "remote.log.metadata.manager.impl.prefix": String = "rlmm.config."
        => "The prefix of its settings.";
    "remote.log.metadata.manager.listener.name": String => "The listener that it uses.";
    "remote.log.metadata.custom.metadata.max.bytes": Int = "128", min(0)
        => "A plug-in's own bytes for each remote segment.";
    "remote.log.index.file.cache.total.size.bytes": Long = "1073741824", min(1), cluster_wide()
        => "Disk space for the indexes of remote segments.";
    "remote.log.manager.thread.pool.size": Int = "10", min(1)
        => "Threads that manage remote segments.";
    "remote.log.manager.copier.thread.pool.size": Int = "-1", min(-1)
        => "Threads that upload them.";
    "remote.log.manager.expiration.thread.pool.size": Int = "-1", min(-1)
        => "Threads that delete them.";
    "remote.log.manager.task.interval.ms": Long = "30000", min(1) => "How often that work runs.";
    "remote.log.manager.task.retry.backoff.ms": Long = "500", min(1), unlisted()
        => "The first pause after it fails.";
    "remote.log.manager.task.retry.backoff.max.ms": Long = "30000", min(1), unlisted()
        => "The longest such pause.";
    "remote.log.manager.task.retry.jitter": Double = "0.2", unlisted()
        => "A random addition to that pause.";
    "remote.log.manager.copy.max.bytes.per.second": Long = "9223372036854775807", min(1), cluster_wide()
        => "A limit on uploads.";
    "remote.log.manager.copy.quota.window.num": Int = "11", min(1)
        => "Samples kept for that limit.";
    "remote.log.manager.copy.quota.window.size.seconds": Int = "1", min(1) => "The length of each.";
    "remote.log.manager.fetch.max.bytes.per.second": Long = "9223372036854775807", min(1), cluster_wide()
        => "A limit on downloads.";
    "remote.log.manager.fetch.quota.window.num": Int = "11", min(1)
        => "Samples kept for that limit.";
    "remote.log.manager.fetch.quota.window.size.seconds": Int = "1", min(1)
        => "The length of each.";
    "remote.log.reader.threads": Int = "10", min(1) => "Threads that read remote segments.";
    "remote.log.reader.max.pending.tasks": Int = "100", min(1) => "Reads that may wait for them.";
    "remote.fetch.max.wait.ms": Int = "500", min(1), cluster_wide()
        => "How long a fetch waits for remote storage.";
}

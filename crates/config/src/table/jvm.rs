//! Settings that tune the insides of the Java broker.

table! {
    Key;
    "num.io.threads": Int = "8", min(1), cluster_wide() => "Threads that handle requests.";
    "background.threads": Int = "10", min(1), cluster_wide() => "Threads for periodic work.";
    "queued.max.requests": Int = "500", min(1) => "Requests that may wait for a thread.";
    "fetch.purgatory.purge.interval.requests": Int = "1000"
        => "How often finished fetches are swept up.";
    "producer.purgatory.purge.interval.requests": Int = "1000"
        => "How often finished writes are swept up.";
    "delete.records.purgatory.purge.interval.requests": Int = "1"
        => "How often finished deletions are swept up.";
    "metric.reporters": List = "", cluster_wide() => "Classes that publish metrics.";
    "metrics.num.samples": Int = "2", min(1) => "Samples kept for each metric.";
    "metrics.sample.window.ms": Long = "30000", min(1) => "The length of each.";
    "metrics.recording.level": String = "INFO" => "How detailed metrics are.";
    "auto.include.jmx.reporter": Boolean = "true" => "Publishes metrics by JMX.";
    "kafka.metrics.reporters": List = "" => "Classes that publish the older Yammer metrics.";
    "kafka.metrics.polling.interval.secs": Int = "10", min(1) => "How often they run.";
    "telemetry.max.bytes": Int = "1048576", min(1) => "The largest push of a client's metrics.";
    "unstable.api.versions.enable": Boolean = "false", unlisted()
        => "Offers requests that are still in development.";
    "unstable.feature.versions.enable": Boolean = "false", unlisted()
        => "Offers features that are still in development.";
}

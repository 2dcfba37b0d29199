//! KRaft's settings, which start a quorum of keepers.

table! {
    Key;
    PROCESS_ROLES as String = "process.roles": List = "", one_of(&["broker", "controller"])
        => "Makes the process a node of a cluster with no ZooKeeper. A controller runs a keeper.";
    CONTROLLER_QUORUM_VOTERS as String = "controller.quorum.voters": List = ""
        => "The controllers of that cluster, as id@host:port.";
    CONTROLLER_QUORUM_BOOTSTRAP_SERVERS as String = "controller.quorum.bootstrap.servers": List = ""
        => "In place of that list, on a broker or a lone controller: the voters as host:port.";
    "zookeeper.metadata.migration.enable": Boolean = "false", protective()
        => "Takes part in a migration to KRaft.";
    "zookeeper.metadata.migration.min.batch.size": Int = "200", min(1), unlisted()
        => "Records in each batch of that migration.";
    CONTROLLER_LISTENER_NAMES as Option<String> = "controller.listener.names": String
        => "The listener on which a controller's keeper serves other keepers and the brokers.";
    SASL_MECHANISM_CONTROLLER_PROTOCOL as String = "sasl.mechanism.controller.protocol": String = "GSSAPI"
        => "The mechanism whose JAAS settings hold the passwords for that listener.";
    "controller.quorum.election.timeout.ms": Int = "1000" => "How long a KRaft election may take.";
    "controller.quorum.election.backoff.max.ms": Int = "1000"
        => "The longest pause between elections.";
    "controller.quorum.fetch.timeout.ms": Int = "2000"
        => "The silence after which a voter stands for election.";
    "controller.quorum.append.linger.ms": Int = "25" => "How long the KRaft leader gathers writes.";
    "controller.quorum.request.timeout.ms": Int = "2000" => "How long a voter waits for an answer.";
    "controller.quorum.retry.backoff.ms": Int = "20" => "Its pause before another try.";
    INITIAL_BROKER_REGISTRATION_TIMEOUT_MS as Duration = "initial.broker.registration.timeout.ms":
        Int = "60000" => "How long a starting broker waits for the quorum.";
    "broker.heartbeat.interval.ms": Int = "2000" => "The time between a KRaft broker's heartbeats.";
    BROKER_SESSION_TIMEOUT_MS as Duration = "broker.session.timeout.ms": Int = "9000"
        => "How long a silent broker stays registered with the quorum.";
    "eligible.leader.replicas.enable": Boolean = "false"
        => "Lets KRaft track safe leaders outside the ISR.";
    METADATA_LOG_DIR as Option<String> = "metadata.log.dir": String
        => "On a controller, another name for keeper.data.dir.";
    "metadata.log.segment.bytes": Int = "1073741824", min(12)
        => "The segment size of KRaft's log.";
    "metadata.log.segment.min.bytes": Int = "8388608", min(12), unlisted()
        => "The least that this size may be.";
    "metadata.log.segment.ms": Long = "604800000" => "The age at which its segments roll.";
    "metadata.log.max.record.bytes.between.snapshots": Long = "20971520", min(1)
        => "The growth that causes a snapshot.";
    "metadata.log.max.snapshot.interval.ms": Long = "3600000", min(0)
        => "The time that causes one.";
    "metadata.max.retention.bytes": Long = "104857600" => "How much of that log is kept.";
    "metadata.max.retention.ms": Long = "604800000" => "How long it is kept.";
    "metadata.max.idle.interval.ms": Int = "500", min(0)
        => "How often an idle controller writes to it.";
    "server.max.startup.time.ms": Long = "9223372036854775807", min(0), unlisted()
        => "How long a KRaft server may take to start.";
}

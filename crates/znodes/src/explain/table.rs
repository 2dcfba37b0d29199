//! One row for each kind of znode. A star in a purpose is the name at that star of the path.

use zooka_types::{ControllerEpoch, LeaderAndIsr};

use crate::{
    ClusterId, Config, ConfigChange, Controller, Doubt, Features, LastSession, LogDirEvent, Marker,
    ParseError, Partitions, Payload, ProducerIdBlock, Reassignments, Registration, Topic,
};

type Fields = &'static [(&'static str, &'static str)];

pub struct Row {
    pub path: &'static str,
    pub purpose: &'static str,
    pub writer: &'static str,
    pub watcher: &'static str,
    pub fields: Fields,
    pub check: fn(&str, &[u8]) -> Result<(), ParseError>,
}

/// The names of the fields for a value that is not JSON, and for a version that has a meaning.
pub const TEXT: &str = "(value)";
pub const DATA_VERSION: &str = "(data version)";
pub const COMMON: Fields = &[("version", "the version of this JSON format")];

const NOBODY: &str = "nobody";
const CONTROLLER: &str = "the controller";
const EVERY_BROKER: &str = "every broker";
const FIRST_BROKER: &str = "the first broker to start";
const ANY_BROKER: &str = "the broker that is asked for the change, or a tool with --zookeeper";
const SETTINGS: Fields = &[("config", "the settings that differ from the defaults, all in quotes")];
const ACLS: Fields = &[("acls", "who is allowed or denied which operation, from which host")];

fn reads<P: Payload>(path: &str, data: &[u8]) -> Result<(), ParseError> {
    P::decode(path, data).map(drop)
}

const fn row(
    path: &'static str,
    purpose: &'static str,
    writer: &'static str,
    watcher: &'static str,
) -> Row {
    Row { path, purpose, writer, watcher, fields: &[], check: |_, _| Ok(()) }
}

const fn folder(path: &'static str, purpose: &'static str, watcher: &'static str) -> Row {
    row(path, purpose, FIRST_BROKER, watcher)
}

const fn settings(path: &'static str, purpose: &'static str) -> Row {
    let watcher = "nobody: brokers read it again only after a notice in /config/changes";
    row(path, purpose, ANY_BROKER, watcher).holds::<Config>(SETTINGS)
}

impl Row {
    const fn holds<P: Payload>(self, fields: Fields) -> Row {
        Row { fields, check: reads::<P>, ..self }
    }

    const fn with(self, fields: Fields) -> Row {
        Row { fields, ..self }
    }
}

#[rustfmt::skip]
pub static ROWS: &[Row] = &[
    row("/", "The root. Kafka keeps brokers and topics in /brokers, settings in /config and requests in /admin.", "ZooKeeper", NOBODY),
    row("/zookeeper", "ZooKeeper's own nodes.", "ZooKeeper", NOBODY),
    row("/zookeeper/config", "The servers of the ensemble. It is empty on a lone server.", "ZooKeeper", "clients that follow the ensemble"),
    row("/zookeeper/quota", "Limits on the size of subtrees.", "ZooKeeper's setquota command", NOBODY),

    folder("/brokers", "The running brokers, and the topics.", NOBODY),
    folder("/brokers/ids", "One child for each running broker.", "the controller, which elects new leaders when a child goes"),
    row("/brokers/ids/*", "Broker * is running, and clients reach it at these addresses. The znode is ephemeral: it ends with the broker's session.", "that broker, when it starts", CONTROLLER).holds::<Registration>(&[
        ("endpoints", "its advertised listeners: what clients are told to connect to"),
        ("listener_security_protocol_map", "the protocol that each listener speaks"),
        ("host", "the host of the first PLAINTEXT listener, for old clients"),
        ("port", "the port of that listener"),
        ("rack", "its rack; a partition's replicas go to different racks"),
        ("jmx_port", "its JMX port, or -1 for none"),
        ("timestamp", "when it registered, in milliseconds since 1970"),
        ("features", "the versioned features that it supports"),
    ]),
    row("/brokers/seqid", "The counter of generated broker ids.", "a broker that starts without an id", NOBODY).with(&[
        (DATA_VERSION, "how many ids were generated; they follow reserved.broker.max.id"),
    ]),
    folder("/brokers/topics", "One child for each topic. Creating a child creates the topic.", "the controller, which elects leaders for a new topic"),
    row("/brokers/topics/*", "Which brokers hold each partition of topic *.", "whoever creates the topic; the controller, in a reassignment", "the controller, which acts only on added partitions").holds::<Topic>(&[
        ("partitions", "each partition's replicas; the first is its preferred leader"),
        ("topic_id", "tells this topic from an earlier one of the same name"),
        ("adding_replicas", "replicas that a reassignment is adding"),
        ("removing_replicas", "replicas that go once the added ones are in sync"),
    ]),
    row("/brokers/topics/*/partitions", "One child for each partition of topic *.", CONTROLLER, NOBODY),
    row("/brokers/topics/*/partitions/*", "In topic *, holds the state of partition *.", CONTROLLER, NOBODY),
    row("/brokers/topics/*/partitions/*/state", "In topic *, who leads partition * and which replicas are in sync.", "the controller; the leader asks it for changes to the ISR", "nobody: the controller tells the brokers itself").holds::<LeaderAndIsr>(&[
        ("leader", "the broker that takes the writes; -1 means offline"),
        ("isr", "the in-sync replicas: they hold every committed record, so one can take over"),
        ("leader_epoch", "rises at each election, so that a deposed leader is refused"),
        ("controller_epoch", "the epoch of the controller that wrote this"),
        ("leader_recovery_state", "1 while the winner of an unclean election recovers"),
        (DATA_VERSION, "the partition epoch; a change of the ISR must name it"),
    ]),

    row("/controller", "Which broker is the controller. The znode is ephemeral: when it goes, the first broker to create it again takes over.", "the broker that wins the election", EVERY_BROKER).holds::<Controller>(&[
        ("brokerid", "the broker that elects leaders and carries out changes to topics"),
        ("timestamp", "when it won, in milliseconds since 1970"),
        ("kraftControllerEpoch", "-1, unless a KRaft controller has taken over"),
    ]),
    row("/controller_epoch", "Counts the elections of a controller.", "each new controller, together with /controller", NOBODY).holds::<ControllerEpoch>(&[
        (TEXT, "the present epoch; brokers refuse requests that carry a lower one"),
        (DATA_VERSION, "the controller's writes check it, so a deposed one cannot write"),
    ]),

    folder("/cluster", "What identifies the cluster.", NOBODY),
    row("/cluster/id", "The cluster's name for life.", FIRST_BROKER, NOBODY).holds::<ClusterId>(&[
        ("id", "a broker whose meta.properties has another id refuses to start"),
    ]),
    folder("/cluster/zooka", "One child for each running zooka broker. Apache Kafka ignores it.", "zooka's brokers"),
    row("/cluster/zooka/*", "The broker and session * belong to zooka, so its peers may remove its registration as soon as its process is gone.", "that broker, together with its registration", "zooka's brokers").holds::<Marker>(&[
        ("process", "random for each start; it tells peers which process answers at its address"),
        ("evictions", "how often it was lately removed while it lived"),
    ]),
    folder("/cluster/zooka-doubt", "One child for each zooka broker whose logs may lack acknowledged records.", "zooka's controller"),
    row("/cluster/zooka-doubt/*", "Broker * may have lost records, so it may not lead until its logs are compared with the other replicas'.", "that broker; the controller deletes it", "zooka's controller").holds::<Doubt>(&[
        ("reason", "what it found when it started"),
    ]),
    folder("/cluster/zooka-session", "One child for each zooka broker that has ever registered.", "zooka's brokers"),
    row("/cluster/zooka-session/*", "The session in which broker * last registered. A log directory that does not name it is an older copy.", "that broker, together with its registration", "that broker, when it starts").holds::<LastSession>(&[
        ("session", "the ZooKeeper session id"),
    ]),

    folder("/config", "Settings that can change while the cluster runs.", NOBODY),
    folder("/config/topics", "One child with the settings of each topic.", NOBODY),
    folder("/config/brokers", "Brokers' settings that override server.properties.", NOBODY),
    folder("/config/clients", "Quotas by client id.", NOBODY),
    folder("/config/users", "Quotas and SCRAM credentials by user.", NOBODY),
    folder("/config/ips", "Limits on new connections by address.", NOBODY),
    settings("/config/topics/*", "The settings of topic *."),
    settings("/config/brokers/*", "The settings of broker * that override its server.properties."),
    settings("/config/clients/*", "The quotas of client *."),
    settings("/config/users/*", "The quotas and SCRAM credentials of user *."),
    row("/config/users/*/clients", "The quotas of user *, by client id.", ANY_BROKER, NOBODY),
    settings("/config/users/*/clients/*", "The quotas of user * when it is client *."),
    settings("/config/ips/*", "The limit on new connections from *."),
    folder("/config/changes", "Notices of changed settings. An edit without one takes no effect on running brokers.", EVERY_BROKER),
    row("/config/changes/*", "Tells the brokers to read some settings again. They delete it after 15 minutes.", "whoever changed the settings", "every broker, through its parent").holds::<ConfigChange>(&[
        ("entity_path", "the znode below /config that changed"),
        ("entity_type", "the kind of settings that changed"),
        ("entity_name", "whose settings changed"),
    ]),

    folder("/admin", "Requests to the controller.", NOBODY),
    folder("/admin/delete_topics", "One child for each topic that is to be deleted.", CONTROLLER),
    row("/admin/delete_topics/*", "Topic * is marked for deletion. It stays until every broker that holds a replica has deleted it.", "whoever deletes the topic; the controller removes it", "the controller, through its parent"),
    row("/admin/reassign_partitions", "A request to move partitions. The controller removes each one that is done, and then the znode.", "a tool with --zookeeper", "the controller, for its creation only").holds::<Reassignments>(&[
        ("partitions", "each partition that has yet to move, with the replicas that it is to have"),
    ]),
    row("/admin/preferred_replica_election", "A request to give partitions back to their first replicas. The controller tries once, and removes it.", "a tool with --zookeeper", "the controller, for its creation only").holds::<Partitions>(&[
        ("partitions", "the partitions to hold an election for"),
    ]),

    folder("/isr_change_notification", "Notices from leaders before Kafka 2.7, which wrote the ISR themselves.", CONTROLLER),
    row("/isr_change_notification/*", "Tells the controller that some ISRs have changed. It reads them, and deletes this.", "a partition's leader", "the controller, through its parent").holds::<Partitions>(&[
        ("partitions", "the partitions whose ISR changed"),
    ]),
    folder("/log_dir_event_notification", "Notices of failed disks.", CONTROLLER),
    row("/log_dir_event_notification/*", "A log directory has failed. The controller finds new leaders for its partitions, and deletes this.", "the broker with that directory", "the controller, through its parent").holds::<LogDirEvent>(&[
        ("broker", "the broker whose directory failed"),
        ("event", "1, which stands for a failure"),
    ]),
    Row {
        check: |path, data| if data.is_empty() { Ok(()) } else { reads::<ProducerIdBlock>(path, data) },
        ..row("/latest_producer_id_block", "The last producer ids that were handed out. It is empty until a producer needs one.", "the controller, for a broker that needs more ids", NOBODY).with(&[
            ("broker", "the broker that got the block"),
            ("block_start", "the block's first id"),
            ("block_end", "its last id; the next block follows it"),
        ])
    },
    row("/feature", "The versioned features that every broker must support.", CONTROLLER, "Apache Kafka's brokers").holds::<Features>(&[
        ("status", "1 if feature versions are in use"),
        ("features", "each feature's level; Kafka defines none for ZooKeeper mode"),
    ]),
    row("/migration", "A KRaft controller has begun to take this cluster over. zooka does not join such a cluster.", "the KRaft controller", NOBODY).with(&[
        ("kraft_controller_id", "the KRaft controller"),
        ("kraft_controller_epoch", "its epoch"),
        ("kraft_metadata_offset", "how far its log has been copied back into ZooKeeper"),
        ("kraft_metadata_epoch", "the epoch at that offset"),
    ]),

    folder("/consumers", "Groups of Kafka 0.8's consumers. Today's groups are in the topic __consumer_offsets.", NOBODY),
    row("/consumers/*", "The members, partition owners and offsets of the old-style group *.", "that group's consumers", "that group's consumers"),
    row("/consumers/*/offsets/*/*", "Where group * goes on reading topic *, partition *.", "that group's consumers", NOBODY).with(&[
        (TEXT, "the offset of the next record to read"),
    ]),
    folder("/kafka-acl", "Who may do what, by kind and name of resource.", NOBODY),
    folder("/kafka-acl/*", "One child for each * that has ACLs.", NOBODY),
    row("/kafka-acl/*/*", "Who may do what with the * *.", "the broker that is asked for the change", "nobody: a notice in /kafka-acl-changes follows").with(ACLS),
    folder("/kafka-acl-extended", "ACLs for all names with a prefix.", NOBODY),
    row("/kafka-acl-extended/prefixed/*/*", "Who may do what with each * whose name starts with *.", "the broker that is asked for the change", "nobody: a notice in /kafka-acl-extended-changes follows").with(ACLS),
    folder("/kafka-acl-changes", "Notices of changed ACLs.", EVERY_BROKER),
    folder("/kafka-acl-extended-changes", "Notices of changed ACLs for prefixes.", EVERY_BROKER),
    folder("/delegation_token", "Delegation tokens, and notices of their changes.", EVERY_BROKER),
];

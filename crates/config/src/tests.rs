use std::time::Duration;

use crate::setting::Setting;
use crate::value::{FromValue, Value};
use crate::*;

/// A constant's type must hold its row's default and the row's largest value.
pub fn check_type<T: FromValue>(row: &Setting) {
    let largest = match row.kind {
        Kind::Boolean => Value::Flag(true),
        Kind::Short => Value::Number(i16::MAX.into()),
        Kind::Int => Value::Number(i32::MAX.into()),
        Kind::Long => Value::Number(i64::MAX - 1),
        Kind::Double => Value::Real(1.0),
        _ => Value::Text("text".into()),
    };
    for value in [row.default_value(), largest] {
        assert!(T::from_value(&value, 1).is_some(), "{} cannot hold {value:?}", row.name);
    }
}

fn entries(text: &str) -> Properties {
    properties::parse(text).unwrap()
}

fn broker(text: &str) -> BrokerConfig {
    BrokerConfig::from_properties(entries(text)).unwrap()
}

#[test]
fn files_read_the_same_however_they_are_saved() {
    let clean = entries("a=1\nb=x,é");
    for saved in
        ["\u{feff}a=1\r\nb=x,é\r\n", " a = 1 \t\n\n# c\n! d\nb: x,\\\n  é", "a=0\ra 1\rb=x,\\u00e9"]
    {
        assert_eq!(entries(saved), clean, "{saved:?}");
    }
    let error = properties::parse("a=1\nlog.dirs=C:\\users").unwrap_err();
    assert!(error.to_string().starts_with("line 2:"), "{error}");
}

#[test]
fn names_are_unique_and_topic_defaults_agree_with_the_brokers() {
    let config = broker("");
    for (index, row) in table::broker_settings().enumerate() {
        assert_eq!(table::position(table::AREAS, row.name), Some(index), "{}", row.name);
    }
    for row in table::topic::SETTINGS {
        assert!(row.broker_keys.iter().all(|name| table::broker_setting(name).is_some()));
        assert_eq!(topic::inherited(&config.values, row), row.default_value(), "{}", row.name);
    }
}

#[test]
fn no_file_fits_one_broker_and_a_file_has_kafkas_defaults() {
    let alone = BrokerConfig::load(None, &["num.partitions = 3".to_owned()]).unwrap();
    assert_eq!(alone.advertised_listeners()[0].to_string(), "PLAINTEXT://localhost:9092");
    assert_eq!(alone.get(keys::NUM_PARTITIONS), 3);
    assert_eq!(alone.get(keys::OFFSETS_TOPIC_REPLICATION_FACTOR), 1);
    assert!(alone.warnings().is_empty());
    let kafka = broker("");
    assert_eq!(kafka.get(keys::OFFSETS_TOPIC_REPLICATION_FACTOR), 3);
    assert_eq!(kafka.get(keys::OFFSETS_RETENTION_MINUTES), Duration::from_secs(7 * 86400));
    assert_eq!(kafka.get(keys::BROKER_REPLACE_AFTER_MS), None);
    assert!(kafka.log_dirs()[0].is_absolute() && kafka.log_dirs()[0].ends_with("zooka-data"));
}

const CLUSTER: &str = "listeners=in://0.0.0.0:1, OUT://[::1]:2
listener.security.protocol.map=IN:plaintext,OUT:PLAINTEXT
inter.broker.listener.name=in
zookeeper.connect=a:1, b,[::1]/kafka/
inter.broker.protocol.version=2.8
node.id=7";

#[test]
fn a_cluster_file_is_parsed() {
    let config = broker(CLUSTER);
    let advertised: Vec<_> = config.advertised_listeners().iter().map(|e| e.to_string()).collect();
    assert_eq!(advertised, ["IN://:1", "OUT://[::1]:2"]);
    assert_eq!(config.inter_broker_listener().as_str(), "IN");
    assert_eq!(config.zookeeper().unwrap().to_string(), "a:1,b:2181,[::1]:2181/kafka");
    assert_eq!(config.protocol_version(), Some(ProtocolVersion::new(2, 8, 1)));
    assert_eq!(config.broker_id(), Some(zooka_types::BrokerId(7)));
}

#[test]
fn bad_and_protective_settings_stop_the_start() {
    for (text, expected) in [
        ("num.partitions=0", "from 1 to 2147483647"),
        ("delete.topic.enable=yes", "true or false"),
        ("authorizer.class.name=x.Y", "one of kafka.security.authorizer.AclAuthorizer"),
        ("max.connections.per.ip.overrides=a:1,b", "host:count"),
        ("authorizer.zookeeper.url=a:1", "cannot give"),
        ("create.topic.policy.class.name=x.Y", "cannot give"),
        ("listeners=SSL://:1", "no listener \"PLAINTEXT\""),
        ("listeners=A://:1", "add A:PLAINTEXT"),
        ("listeners=localhost:9092", "NAME://host:port"),
        ("advertised.listeners=PLAINTEXT://0.0.0.0:1", "no client can connect"),
        ("advertised.listeners=SSL://a:1", "listeners has no SSL"),
        (
            "listeners=A://:1,B://:1\nlistener.security.protocol.map=A:PLAINTEXT,B:PLAINTEXT",
            "share a port",
        ),
        ("inter.broker.listener.name=X", "one of PLAINTEXT"),
        ("zookeeper.connect=a:1/k,b:1/k", "once at the end"),
        ("zookeeper.connect=a:port", "host:port"),
        ("log.dirs=/a,/a/", "twice"),
        ("broker.id=1001", "reserved.broker.max.id"),
        ("inter.broker.protocol.version=2.7", "raise it to 2.8"),
        ("log.retention.hours=0", "delete every record"),
    ] {
        let error = BrokerConfig::from_properties(entries(text)).unwrap_err().to_string();
        assert!(error.contains(expected), "{text}: {error}");
    }
    assert!(broker("authorizer.class.name=\nzookeeper.set.acl=false").warnings().is_empty());
}

#[test]
fn unknown_and_ignored_keys_warn() {
    let config = broker(
        "listener.name.a.plain.sasl.jaas.config=secret\nlog.retention.hours=1\nnum.io.threads=8\n\
         num.partitons=3\nretention.ms=1",
    );
    let expected = ["no effect", "mean num.partitions?", "mean log.retention.ms?"];
    assert_eq!(config.warnings().len(), expected.len());
    for (warning, expected) in config.warnings().iter().zip(expected) {
        assert!(warning.contains(expected), "{warning}");
    }
    assert!(!format!("{:?}", config.describe()).contains("\"secret\""));
}

#[test]
fn a_topic_inherits_through_the_layers() {
    let retention = |config: &BrokerConfig, own| {
        TopicConfig::new(config, &entries(own))
            .get(topic_keys::RETENTION_MS)
            .map(|time| time.as_secs())
    };
    let file = broker("log.retention.hours=1\nlog.retention.minutes=2");
    let cluster =
        file.with_dynamic(Layer::ClusterWide, &entries("log.retention.ms=5000\nbroker.id=3"));
    let own = cluster.with_dynamic(Layer::PerBroker, &entries("log.retention.ms=-7"));
    assert_eq!(
        [&file, &cluster, &own].map(|config| retention(config, "")),
        [Some(120), Some(5), None]
    );
    assert_eq!(retention(&own, "retention.ms=9000"), Some(9));
    assert_eq!(retention(&file, "retention.ms=soon"), Some(120));
    assert_eq!((cluster.broker_id(), cluster.warnings().len()), (None, 1));
    assert!(file.check_dynamic(Layer::ClusterWide, &entries("listeners=PLAINTEXT://:1")).is_err());

    let described = TopicConfig::new(&own, &entries("retention.ms=1")).describe(&own);
    let retention = described.iter().find(|entry| entry.name == "retention.ms").unwrap();
    let sources: Vec<_> = retention.synonyms.iter().map(|synonym| synonym.source as i8).collect();
    assert_eq!((retention.source, sources), (Source::Topic, vec![1, 2, 3, 4, 4, 5]));
}

#[test]
fn topic_overrides_follow_kafkas_rules() {
    let config = broker("");
    let good =
        entries("cleanup.policy=compact, delete\nleader.replication.throttled.replicas=0:1,1:2");
    assert_eq!(TopicConfig::check(&config, &good), Ok(()));
    assert!(TopicConfig::new(&config, &good).compacts());
    for bad in [
        "retention.ms=-2",
        "retentoin.ms=1",
        "cleanup.policy=keep",
        "min.cleanable.dirty.ratio=1.5",
        "min.compaction.lag.ms=2\nmax.compaction.lag.ms=1",
        "leader.replication.throttled.replicas=*,0:1",
        "remote.storage.enable=true",
    ] {
        assert!(TopicConfig::check(&config, &entries(bad)).is_err(), "{bad}");
    }
}

#[test]
fn damaged_files_give_a_config_or_one_line() {
    let mut seed = 1u64;
    let mut below = |limit: usize| {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (seed >> 33) as usize % limit
    };
    let noise: Vec<char> = "\\u\n\r=:,/[]-09 é\0\u{1b}".chars().collect();
    let mut refused = 0;
    for _ in 0..500 {
        let mut text: Vec<char> = CLUSTER.chars().collect();
        for _ in 0..=below(3) {
            let position = below(text.len());
            text[position] = noise[below(noise.len())];
        }
        let text: String = text.into_iter().collect();
        if let Err(error) = properties::parse(&text).and_then(BrokerConfig::from_properties) {
            assert!(!error.to_string().contains(char::is_control), "{error:?}");
            refused += 1;
        }
    }
    assert!((100..500).contains(&refused), "{refused}");
}

use std::path::Path;

use super::*;
use crate::sources::Given;
use crate::{BrokerConfig, keys};

/// Variables are separated by `|`.
fn environment(text: &str, root: &Path) -> Environment {
    let pairs = text.split('|').filter_map(|pair| pair.split_once('='));
    Environment::new(pairs.map(|(name, value)| (name.trim().into(), value.into())), root.into())
}

fn broker(text: &str, root: &Path, file: Option<&Path>) -> BrokerConfig {
    Given::read(file, &[], &environment(text, root)).unwrap().build().unwrap()
}

fn lines(settings: &Properties) -> String {
    Vec::from_iter(settings.iter().map(|(key, value)| format!("{key}={value}"))).join(" ")
}

#[test]
fn confluents_broker_gets_its_listeners_and_directory() {
    let root = tempfile::tempdir().unwrap();
    let data = root.path().join("var/lib/kafka/data");
    std::fs::create_dir_all(&data).unwrap();
    let config = broker(
        "KAFKA_BROKER_ID=7 |KAFKA_ZOOKEEPER_CONNECT=zk:2181|KAFKA_BROKER_RACK=|KAFKA_HEAP_OPTS=-Xmx1g
        |KAFKA_ADVERTISED_LISTENERS=PLAINTEXT://kafka:29092,HOST://localhost:9092
        |KAFKA_LISTENER_SECURITY_PROTOCOL_MAP=PLAINTEXT:PLAINTEXT,HOST:PLAINTEXT
        |KAFKA_PORT=tcp://10.0.0.1:9092|KAFKA_PORT_9092_TCP_ADDR=10.0.0.1|KAFKA_SERVICE_HOST=10.0.0.1
        |KAFKA_JMX_PORT=9101|KAFKA_NUM_PARTITION=3",
        root.path(),
        None,
    );
    let listeners: Vec<_> = config.listeners().iter().map(ToString::to_string).collect();
    assert_eq!(listeners, ["PLAINTEXT://:29092", "HOST://:9092"]);
    assert_eq!((config.broker_id().unwrap().0, config.log_dirs()), (7, &[data][..]));
    assert_eq!(config.get(keys::OFFSETS_TOPIC_NUM_PARTITIONS), 50);
    let [warning] = config.warnings() else { panic!("{:?}", config.warnings()) };
    assert!(warning.ends_with("did you mean KAFKA_NUM_PARTITIONS?"), "{warning}");
}

#[test]
fn variables_beat_the_file_but_do_not_move_its_data_by_accident() {
    let root = tempfile::tempdir().unwrap();
    let file = root.path().join("server.properties");
    std::fs::write(&file, "num.partitions=2\nlog.dir=/data").unwrap();
    let text = "KAFKA_NUM_PARTITIONS=3|KAFKA_CFG_NUM_PARTITIONS=4|KAFKA_LOG_DIR=/var/log";
    let config = broker(text, root.path(), Some(&file));
    assert_eq!((config.get(keys::NUM_PARTITIONS), config.log_dirs()), (4, &["/data".into()][..]));
}

#[test]
fn a_shells_variables_neither_open_a_lone_broker_nor_move_its_data() {
    let root = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(root.path().join("var/lib/kafka/data")).unwrap();
    let config = broker("KAFKA_PORT=9093|KAFKA_NUM_PARTITIONS=3", root.path(), None);
    assert_eq!(config.listeners()[0].to_string(), "PLAINTEXT://localhost:9092");
    assert!(config.log_dirs()[0].ends_with("zooka-data"));
}

#[test]
fn the_listener_keys_of_kafka_2_are_understood() {
    let config =
        broker("KAFKA_ADVERTISED_HOST_NAME=example|KAFKA_PORT=9093", Path::new("/none"), None);
    assert_eq!(config.listeners()[0].to_string(), "PLAINTEXT://:9093");
    assert_eq!(config.advertised_listeners()[0].to_string(), "PLAINTEXT://example:9093");
    assert_eq!(config.warnings(), [""; 0]);
}

#[test]
fn dashes_underscores_and_secrets_are_spelled_as_the_images_do() {
    let root = tempfile::tempdir().unwrap();
    let secrets = root.path().join("etc/kafka/secrets");
    std::fs::create_dir_all(&secrets).unwrap();
    std::fs::write(secrets.join("key"), "hush\r\n").unwrap();
    let text = "KAFKA_LISTENER_NAME_SASL__SSL_SCRAM___SHA___256_SASL_JAAS_CONFIG=x|KAFKA_SSL_KEY_CREDENTIALS=key";
    assert_eq!(
        lines(&environment(text, root.path()).broker_settings(true).unwrap().settings),
        "listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config=x ssl.key.password=hush"
    );
}

#[test]
fn each_images_ensemble_gives_the_same_servers() {
    let keeper = |text| environment(text, Path::new("/none")).keeper_settings();
    for text in [
        "ZOOKEEPER_SERVER_ID=2|ZOOKEEPER_CLIENT_PORT=2182|ZOOKEEPER_SERVERS=a:1:2;b:1:2",
        "ZOO_MY_ID=2|ZOO_CFG_EXTRA=clientPort=2182|ZOO_SERVERS=server.1=a:1:2 server.2=b:1:2",
        "ZOO_SERVER_ID=2|ZOO_PORT_NUMBER=2182|ZOO_SERVERS=b:1:2::2, a:1:2::1|ZOO_ENABLE_AUTH=no",
    ] {
        let found = keeper(text).unwrap().unwrap();
        let expected = "clientPort=2182 dataDir=./zooka-keeper-data initLimit=10 server.1=a:1:2 \
                        server.2=b:1:2 syncLimit=5 tickTime=2000";
        assert_eq!(
            (&*lines(&found.settings), found.id, found.warnings),
            (expected, Some(2), vec![])
        );
    }
    assert!(keeper("ZOOKEEPER_HOME=/opt|ZOOKEEPER_PORT=tcp://a:1").unwrap().is_none());
    assert!(keeper("ZOO_ENABLE_AUTH=yes").unwrap_err().to_string().contains("at risk"));
}

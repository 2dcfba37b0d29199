//! The throw-away cluster, as a user's test meets it.

use std::net::TcpStream;
use std::time::Duration;

use zooka::Cluster;
use zooka_admin::{
    Acks, Client, ClientSettings, NewRecord, OffsetSpec, Producer, ProducerSettings,
};
use zooka_records::Compression;
use zooka_types::TopicName;

fn client(cluster: &Cluster) -> Client {
    let servers = cluster.bootstrap_servers();
    Client::new(ClientSettings {
        security: Default::default(),
        bootstrap: servers.split(',').map(|address| address.parse().unwrap()).collect(),
        client_id: "test".to_owned(),
        request_timeout: Duration::from_secs(60),
        retry_for: Duration::from_secs(60),
        retry_pause: Duration::from_millis(10),
    })
}

/// Writes one record, and returns how many the topic then holds.
async fn write(cluster: &Cluster) -> i64 {
    let topic = TopicName::new("words").unwrap();
    let settings = ProducerSettings {
        acks: Acks::All,
        idempotent: true,
        compression: Compression::None,
        batch_bytes: 1024,
    };
    let mut producer = Producer::open(client(cluster), topic.clone(), settings).await.unwrap();
    producer.push(&NewRecord { value: Some(b"word"), ..NewRecord::default() });
    producer.flush().await.unwrap();
    let ends = client(cluster).log_offsets(&[topic.partition(0)], OffsetSpec::Latest).await;
    ends.unwrap()[&topic.partition(0)].0
}

#[tokio::test]
async fn records_outlive_the_restart_of_each_broker() {
    let mut cluster = Cluster::start(3).unwrap();
    assert_eq!(write(&cluster).await, 1);
    for id in 1..=3 {
        cluster.stop_broker(id).unwrap();
        assert_eq!(write(&cluster).await, i64::from(id) + 1);
        cluster.start_broker(id).unwrap();
    }
}

#[tokio::test]
async fn a_lone_broker_comes_back_with_its_data_and_nothing_is_left_after_the_drop() {
    let mut cluster = Cluster::start(1).unwrap();
    write(&cluster).await;
    cluster.stop_broker(1).unwrap();
    cluster.start_broker(1).unwrap();
    assert_eq!(write(&cluster).await, 2);

    let (dir, zookeeper) = (cluster.data_dir().to_owned(), cluster.zookeeper());
    assert!(dir.join("broker-1/words-0").is_dir());
    let mut session = TcpStream::connect(zookeeper).unwrap();
    drop(cluster);
    assert!(!dir.exists());
    assert_eq!(std::io::Read::read(&mut session, &mut [0]).unwrap_or(0), 0);
}

#[test]
fn mistakes_are_named() {
    let error = |builder: zooka::Builder| builder.start().unwrap_err().to_string();
    assert!(error(Cluster::builder().brokers(0)).contains("one or more"));
    assert!(error(Cluster::builder().set("num.partitions", "many")).contains("num.partitions"));
    assert!(error(Cluster::builder().set("log.dirs", "/data")).contains("leave it out"));
    let unknown = Cluster::start(1).unwrap().stop_broker(0).unwrap_err();
    assert!(unknown.to_string().contains("from 1 to 1"));
}

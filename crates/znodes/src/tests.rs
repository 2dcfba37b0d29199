use std::fmt::Debug;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::Value;
use zooka_types::{BrokerId, ControllerEpoch, LeaderAndIsr, SessionId};

use crate::*;

/// Reads `text` and writes the same JSON back. Damaged copies are refused, or read as something
/// that survives a round trip.
fn check<P: Payload + PartialEq + Debug>(text: &str) {
    let payload = P::decode("/p", text.as_bytes()).unwrap();
    let written: Value = serde_json::from_slice(&payload.encode()).unwrap();
    assert_eq!(written, serde_json::from_str::<Value>(text).unwrap());
    assert_eq!(P::decode("/p", format!("\u{feff} {text}\r\n").as_bytes()), Ok(payload));
    P::decode("/p", P::EXAMPLE.as_bytes()).unwrap();

    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..500 {
        let mut data = text.as_bytes().to_vec();
        let at = random.random_range(0..data.len());
        match random.random_range(0..3) {
            0 => data[at] = random.random(),
            1 => data.insert(at, b"-9\"{[,"[random.random_range(0..6)]),
            _ => data.truncate(at),
        }
        match P::decode("/p", &data) {
            Ok(read) => assert_eq!(P::decode("/p", &read.encode()), Ok(read)),
            Err(error) => assert!(!error.to_string().contains(char::is_control)),
        }
    }
}

#[test]
fn payloads_are_kafkas() {
    check::<Registration>(
        r#"{"listener_security_protocol_map":{"OUT":"SSL","IN":"PLAINTEXT"},"rack":"r","features":{},
        "endpoints":["OUT://h:1","IN://[::1]:2"],"jmx_port":-1,"port":2,"host":"::1","version":5,
        "timestamp":"1700000000000"}"#,
    );
    check::<Topic>(
        r#"{"partitions":{"0":[1,2],"10":[3]},"topic_id":"Zm9vYmFyZm9vYmFyZm9vYg",
        "adding_replicas":{"0":[1]},"removing_replicas":{"0":[2]},"version":3}"#,
    );
    check::<LeaderAndIsr>(LeaderAndIsr::EXAMPLE);
    check::<LeaderAndIsr>(
        r#"{"controller_epoch":2,"leader":-1,"version":1,"leader_epoch":3,"isr":[1],
        "leader_recovery_state":1}"#,
    );
    check::<Controller>(r#"{"version":2,"brokerid":1,"timestamp":"5","kraftControllerEpoch":-1}"#);
    check::<ControllerEpoch>("12");
    check::<ClusterId>(ClusterId::EXAMPLE);
    check::<Config>(Config::EXAMPLE);
    check::<ConfigChange>(r#"{"version":2,"entity_path":"users/CN%3Da%20b/clients/<default>"}"#);
    check::<Partitions>(Partitions::EXAMPLE);
    check::<Reassignments>(Reassignments::EXAMPLE);
    check::<LogDirEvent>(LogDirEvent::EXAMPLE);
    check::<ProducerIdBlock>(ProducerIdBlock::EXAMPLE);
    check::<Features>(Features::EXAMPLE);
    check::<Marker>(Marker::EXAMPLE);
    check::<Doubt>(Doubt::EXAMPLE);
}

#[test]
fn errors_give_path_cause_and_remedy() {
    let cases: [(&[u8], &str); 6] = [
        (b"\xac\xed\x00\x05t\x00\x02{}", "Java-serialized string"),
        (b"", "it is empty"),
        (b"{'partitions':{}}", "not Kafka's JSON"),
        (br#"{"partitions":{"0":[]}}"#, "partition 0 has no replica"),
        (br#"{"partitions":{"0":[1,1]}}"#, "lists a broker twice"),
        (br#"{"partitions":{"-1":[1]}}"#, "is negative"),
    ];
    for (data, cause) in cases {
        let error = Topic::decode("/brokers/topics/t", data).unwrap_err().to_string();
        let parts = ["/brokers/topics/t", cause, Topic::EXAMPLE];
        assert!(parts.iter().all(|part| error.contains(part)), "{error}");
    }
    assert!(Marker::decode("/m", br#"{"version":2}"#).unwrap_err().cause.contains("newer zooka"));
}

#[test]
fn names_in_paths_round_trip() {
    let entity = ConfigEntity::UserClient(Some("a b*+/é&=".into()), Some("<default>".into()));
    let path = "users/a%20b%2A%2B%2F%C3%A9%26%3D/clients/%3Cdefault%3E";
    assert_eq!(entity.path(), format!("/config/{path}"));
    assert_eq!(ConfigEntity::from_relative_path(path), Some(entity));

    let old = br#"{"version":1,"entity_type":"topics","entity_name":"t"}"#;
    assert_eq!(ConfigChange::decode("/c", old).unwrap().0.path(), "/config/topics/t");

    let owner = (BrokerId(3), SessionId(-2));
    assert_eq!(paths::marker(owner.0, owner.1), "/cluster/zooka/3-0xfffffffffffffffe");
    assert_eq!(paths::marker_owner("3-0xfffffffffffffffe"), Some(owner));
    assert_eq!(paths::parse("/brokers/ids/3"), Some(Znode::Broker(BrokerId(3))));
    assert_eq!(paths::parse("/brokers/ids/03"), None);
    assert_eq!(paths::sequence("config_change_0000000012"), Some(12));
}

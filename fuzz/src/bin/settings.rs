//! `server.properties` and `zoo.cfg`: each gives settings, or an error of one line.

#![no_main]

use libfuzzer_sys::fuzz_target;
use zooka_config::{BrokerConfig, properties};
use zooka_fuzz::{plant, tagged};
use zooka_keeper::KeeperConfig;

fuzz_target!(init: plant("settings", seeds()), |input: &[u8]| {
    let [choice, bytes @ ..] = input else { return };
    let text = String::from_utf8_lossy(bytes);
    let error = match choice % 2 {
        0 => broker(&text),
        _ => keeper(&text),
    };
    assert!(error.as_ref().is_none_or(|error| !error.contains(char::is_control)), "{error:?}");
});

fn broker(text: &str) -> Option<String> {
    Some(properties::parse(text).and_then(BrokerConfig::from_properties).err()?.to_string())
}

fn keeper(text: &str) -> Option<String> {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("myid"), "1").unwrap();
    let file = dir.path().join("zoo.cfg");
    std::fs::write(&file, format!("{text}\n\ndataDir={}", dir.path().display())).unwrap();
    Some(KeeperConfig::from_zoo_cfg(&file, &Default::default()).err()?.to_string())
}

fn seeds() -> Vec<Vec<u8>> {
    let listeners = "listeners=A://[::1]:1,C://:2\ninter.broker.listener.name=A\n\
                     listener.security.protocol.map=A:PLAINTEXT,C:PLAINTEXT\nlog.dirs=/a\\\n,/b\n";
    let roles = "process.roles=broker,controller\nnode.id=1\ncontroller.listener.names=C\n\
                 controller.quorum.voters=1@a:2,2@b:2";
    vec![
        tagged(0, format!("{listeners}zookeeper.connect=a:1,b/kafka")),
        tagged(0, format!("{listeners}{roles}")),
        tagged(1, "tickTime=2000\nserver.1=a:1:2;3\nserver.2=[::1]:1:2:observer;b:3"),
    ]
}

use std::time::Duration;

use zooka_security::jvm::JvmOptions;

use super::damaged_input::mutate;
use crate::{KeeperConfig, Listen};

const LEAST: &str = "dataDir=/data\nclientPort=2181\n";

fn read(text: impl AsRef<[u8]>, jvm_flags: &str) -> Result<(KeeperConfig, Vec<String>), String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    KeeperConfig::from_zoo_cfg(file.path(), &JvmOptions::parse(jvm_flags))
        .map_err(|error| error.to_string())
}

#[test]
fn the_settings_that_kafka_ships_start_without_a_warning() {
    let (config, warnings) =
        read(format!("{LEAST}maxClientCnxns=0\nadmin.enableServer=false"), "").unwrap();
    assert_eq!(warnings, [""; 0]);
    assert_eq!(config.max_connections_per_host, 0);
    assert_eq!(config.min_session_timeout, Duration::from_secs(6));
    assert_eq!(config.max_session_timeout, Duration::from_secs(60));
    assert!(matches!(config.listen, Listen::Address(at) if at.host.is_empty() && at.port == 2181));
}

#[test]
fn a_lone_server_line_may_give_the_client_address() {
    let (config, _) =
        read("dataDir=/data\nserver.1=h:2888:3888:participant;[::1]:2281", "").unwrap();
    assert!(matches!(config.listen, Listen::Address(at) if at.host == "::1" && at.port == 2281));
}

#[test]
fn server_lines_and_myid_make_an_ensemble_however_they_are_typed() {
    let dir = tempfile::TempDir::new().unwrap();
    let start = |myid: &str| {
        std::fs::write(dir.path().join("myid"), myid).unwrap();
        let lines =
            "server.10=c:1:2\nserver.2 = [::1]:3:4:Observer ; 2181\nserver.1=a:1:2|z:1:2;a:5";
        read(format!("dataDir={}\n{lines}", dir.path().display()), "")
    };
    let (config, _) = start("\u{feff} 2\r\n\r\n").unwrap();
    let quorum = config.quorum.unwrap();
    assert_eq!(
        crate::server_lines::text(&quorum.members),
        "server.1=a:1:2:participant;a:5\nserver.2=[::1]:3:4:observer;0.0.0.0:2181\n\
         server.10=c:1:2:participant\n"
    );
    assert!(matches!(quorum.listen, Listen::Address(at) if at.host == "::1" && at.port == 3));
    assert!(matches!(config.listen, Listen::Address(at) if at.port == 2181));
    let weighted = format!("{LEAST}dataDir={}\nweight.2=3\n", dir.path().display());
    assert!(read(&weighted, "").is_ok());
    assert!(
        read(weighted + "server.1=a:1:2\nserver.2=b:1:2", "").unwrap_err().contains("majority")
    );
    assert!(start("3").unwrap_err().contains("there is no server.3 line"));
    assert!(start("1\n2").unwrap_err().contains("and nothing else"));
    mutate(b"[::1]:3:4:observer;a:5", |line| {
        crate::server_lines::parse("server.1", &String::from_utf8_lossy(line)).is_ok()
    });
}

#[test]
fn java_switches_count_and_the_file_wins() {
    let flags = "-Xmx1g -Dlog4j.x=y -Dzookeeper.extendedTypesEnabled=true -Djute.maxbuffer=0x200000 \
                 -Dzookeeper.forceSync=no";
    let (config, warnings) =
        read(format!("{LEAST}forceSync=Yes\n4lw.commands.whitelist=ruok, MNTR"), flags).unwrap();
    assert!(config.ttl_nodes && config.sync_writes && warnings.is_empty());
    assert_eq!(config.max_request_bytes, 2 << 20);
    assert_eq!(config.allowed_words, ["ruok", "mntr"]);
}

#[test]
fn switches_take_only_the_values_that_zookeeper_takes() {
    let read_line = |line: &str| read(format!("{LEAST}{line}"), "").unwrap();
    for (value, skips_acls, warning_count) in
        [("yes", true, 0), ("true", false, 1), ("YES", false, 1), ("no", false, 0)]
    {
        let (config, warnings) = read_line(&format!("skipACL={value}"));
        assert_eq!((config.skip_acl, warnings.len()), (skips_acls, warning_count), "{value}");
    }
    for (value, syncs) in [("no", false), ("false", true), ("No", true), ("yes", true)] {
        assert_eq!(read_line(&format!("forceSync={value}")).0.sync_writes, syncs, "{value}");
    }
    for (value, is_on) in [("TRUE", true), ("yes", false), ("false", false)] {
        let (config, _) =
            read_line(&format!("extendedTypesEnabled={value}\nreadonlymode.enabled={value}"));
        assert_eq!([config.ttl_nodes, config.read_only_mode], [is_on; 2], "{value}");
    }
    let (config, _) = read_line("superUser=a\nsuperUser.1=b\nsuperUsers=c");
    assert!(config.security.super_users.iter().map(|user| &user.id).eq(["a", "b"]));
}

#[test]
fn keys_without_effect_are_named() {
    let (_, warnings) =
        read(format!("{LEAST}autopurge.purgeInterval=1\nticktime=2000\nenforceQuota=false"), "")
            .unwrap();
    let ignored = "\"autopurge.purgeInterval\" is ignored: the keeper keeps one snapshot, and \
                   deletes the log that it covers";
    assert_eq!(
        warnings,
        [ignored, "\"ticktime\" is unknown, and is ignored; did you mean tickTime?"]
    );
}

#[test]
fn what_cannot_be_honoured_stops_the_start() {
    for (lines, reason) in [
        ("server.1=a:1:2\nserver.2=b:1:2", "myid\" is missing"),
        ("server.1=a:1:2\nserver.2=b:1", "\"server.2=b:1\" is no server"),
        ("server.1=a:1:2\nserver.2=b:1:2:3", "is no server"),
        ("server.1=a:1:2\nserver.2=A:1:3", "both have the address"),
        ("server.1=a:1:2\ndynamicConfigFile=/x", "keep one"),
        ("secureClientPort=2281", "ssl.keyStore.location is not set"),
        ("secureClientPort=2281\nssl.crl=true", "cannot honour ssl.crl"),
        ("sessionRequireClientSASLAuth=true", "no JAAS section \"Server\" names a user"),
        ("enforce.auth.enabled=true", "enforce.auth.schemes is not set"),
        ("authProvider.1=x.KeyAuthenticationProvider", "runs no Java"),
        ("DigestAuthenticationProvider.digestAlg=SHA3-256", "set it to SHA1"),
        ("sessionRequireClientSASLAuth=yes", "set it to true or false"),
        ("enforceQuota=yes", "set it to true or false"),
        ("reconfigEnabled=yes", "set it to true or false"),
        ("tickTime=0", "tickTime is \"0\""),
        ("clientPort=70000", "set it to a port"),
        ("minSessionTimeout=99000", "is above maxSessionTimeout"),
        ("dataDir=\ndatadir=/data", "dataDir is not set; did you mean it by \"datadir\"?"),
    ] {
        let error = read(format!("{LEAST}{lines}"), "").unwrap_err();
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn a_damaged_file_never_panics() {
    let text = format!("{LEAST}tickTime=2000\nserver.1=h:1:2;[::1]:3\njute.maxbuffer=0xfffff\n");
    mutate(text.as_bytes(), |bytes| read(bytes, "").is_ok());
}

use super::{damaged, settings};
use crate::jaas::{Jaas, Module};
use crate::mapping::MappingRules;
use crate::{PasswordEncoder, Principal};

const FILE: &str = r#"// Brokers.
KafkaServer {
    org.apache.kafka.common.security.plain.PlainLoginModule required
    username="admin" /* not */ password='it\'s "hush"\101'
    user_a.b-c=hush;
};
Client { org.apache.zookeeper.server.auth.DigestLoginModule REQUIRED; };
"#;

#[test]
fn a_jaas_file_reads_as_in_java() {
    let jaas = Jaas::parse(FILE).unwrap();
    let [module] = jaas.section("KafkaServer") else { panic!("{jaas:?}") };
    assert!(module.is("PlainLoginModule"));
    assert_eq!(module.option("password").unwrap().expose(), "it's \"hush\"A");
    assert_eq!(Vec::from_iter(module.users()), [("a.b-c", &"hush".into())]);
    assert_eq!(jaas.section("client").len(), 1);
    assert!(jaas.section("Server").is_empty());
    assert!(!format!("{jaas:?}").contains("hush"));
    for line_end in ["\r\n", "\r", " \t\n\n"] {
        assert_eq!(Jaas::parse(&FILE.replace('\n', line_end)).unwrap(), jaas);
    }
}

#[test]
fn a_jaas_error_names_the_line_and_no_secret() {
    for (text, expected) in [
        ("A {\n m required\n p=\"hush\n};", "line 3: expected a closing quote"),
        ("A {\n m required p=\"hush\"\n};", "line 3: expected another option, or ;"),
        ("A { m p=hush; };", "\"required\""),
        ("A { m required p hush; };", "name=\"value\""),
        ("A { m required p=“hush”; };", "straight quotes"),
        ("A { m required p=\"${hush}\"; };", "-Dname=value"),
        ("A { };\nA { };", "line 2: the section \"A\" appears twice"),
    ] {
        let error = Jaas::parse(text).unwrap_err().0;
        assert!(error.contains(expected) && !error.contains("hush"), "{error}");
    }
    assert!(Module::parse("m required p=\"${x}\";").is_ok());
    assert!(Module::parse("m required p=x").is_err());
    assert!(Module::parse("m required; n required;").is_err());
}

const RULES: &str = r"RULE:^CN=(.*?),OU=Service\/Users.*$/$1_x/,
    RULE:^CN=(.*?),OU=(.*?),O=.*$/$1@$2$3/L, RULE:^.*[Cc][Nn]=([a-z.]*)$/$10/U";

#[test]
fn the_first_rule_that_fits_names_the_user() {
    let rules = MappingRules::parse(RULES).unwrap();
    for (subject, user) in [
        ("CN=Duke,OU=Service/Users,O=Org", Some("Duke_x")),
        ("CN=Duke,OU=SME,O=Org", Some("duke@sme$3")),
        ("O=Org,cn=duke", Some("DUKE0")),
        ("O=Org", None),
    ] {
        assert_eq!(rules.principal(subject), user.map(Principal::user));
    }
    let whole = MappingRules::parse(&format!("{RULES},DEFAULT")).unwrap();
    assert_eq!(whole.principal("O=Org"), Some(Principal::user("O=Org")));
    for bad in ["RULE:a/b", "RULE:(/b/", "rule:a/b/", "RULE:(?=a)/b/"] {
        assert!(MappingRules::parse(bad).is_err(), "{bad}");
    }
}

#[test]
fn a_stored_password_opens_with_its_secret_or_the_old_one() {
    let encoder = |text: &str| PasswordEncoder::new(&settings(text)).unwrap();
    for recipe in ["", "password.encoder.cipher.algorithm=AES/GCM/NoPadding"] {
        let first = encoder(&format!("password.encoder.secret=one\n{recipe}"));
        let stored = first.encode("hüsh").unwrap();
        let decoded = first.decode(&stored).unwrap();
        assert_eq!((decoded.password.expose(), decoded.is_outdated), ("hüsh", false));
        assert!(encoder("password.encoder.secret=two").decode(&stored).is_err());
        let second = encoder("password.encoder.secret=two\npassword.encoder.old.secret=one");
        assert!(second.decode(&stored).unwrap().is_outdated);
    }
    assert!(encoder("").encode("hush").is_err());
}

#[test]
fn damaged_text_is_read_or_refused() {
    let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
    let files = damaged(FILE.as_bytes(), 3000).map(text);
    assert!(files.filter(|file| Jaas::parse(file).is_err()).count() > 500);
    let rules = damaged(RULES.as_bytes(), 500).map(text);
    let rules = rules.filter_map(|rules| MappingRules::parse(&rules).ok());
    assert!(rules.filter_map(|rules| rules.principal("CN=é,OU=b,O=c")).count() > 50);
}

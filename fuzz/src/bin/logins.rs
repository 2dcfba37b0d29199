//! JAAS files, key stores, certificates, and the messages of each login mechanism.

#![no_main]

use std::sync::{Arc, LazyLock};

use futures_util::FutureExt;
use libfuzzer_sys::fuzz_target;
use zooka_config::{BrokerConfig, properties};
use zooka_fuzz::{plant, tagged};
use zooka_security::ListenerSecurity;
use zooka_security::jaas::{Jaas, Module};
use zooka_security::sasl::scram::{Credential, Hash};
use zooka_security::sasl::{Accounts, Exchange, Offer, Step, TokenAccount};
use zooka_security::tls::{Identity, Trust};
use zooka_security::zookeeper::digest_md5::{Answer, Challenge, Service};
use zooka_security::zookeeper::{Login, Users};

const JAAS: &str = r#"// A comment.
KafkaServer {
    org.apache.kafka.common.security.plain.PlainLoginModule required /* and another */
        username="a" password='se\143ret' user_a="secret";
    org.apache.kafka.common.security.scram.ScramLoginModule required;
};"#;

static OFFERS: LazyLock<Vec<Arc<Offer>>> = LazyLock::new(|| {
    let text = "listeners=SASL_PLAINTEXT://:1,PLAINTEXT://:2\n\
                sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256";
    let config = BrokerConfig::from_properties(properties::parse(text).unwrap()).unwrap();
    let jaas = Jaas::parse(JAAS).unwrap();
    ListenerSecurity::new(&config, &config.listeners()[0], &jaas, None).unwrap().offers
});

struct OneUser;

impl Accounts for OneUser {
    fn user(&self, hash: Hash, name: &str) -> Option<Credential> {
        (name == "a").then(|| Credential::new(hash, &"secret".into(), 1))
    }

    fn token(&self, _: Hash, _: &str) -> Option<TokenAccount> {
        None
    }
}

fuzz_target!(init: plant("logins", seeds()), |input: &[u8]| {
    let [choice, bytes @ ..] = input else { return };
    let text = String::from_utf8_lossy(bytes);
    match choice % 5 {
        0 => drop((Jaas::parse(&text), Module::parse(&text))),
        1 => drop((Identity::parse(bytes, None, None), Trust::parse(bytes, None))),
        2 => drop(Credential::from_stored(&text)),
        4 => digest_md5(bytes),
        _ => OFFERS.iter().for_each(|offer| log_in(offer, &text)),
    }
});

/// Each line is a message. Nobody gets in without the password.
fn log_in(offer: &Arc<Offer>, messages: &str) {
    let mut exchange = Exchange::new(offer.clone());
    for message in messages.split('\n') {
        match exchange.step(message.as_bytes(), &OneUser).now_or_never().unwrap() {
            Ok(Step::Challenge(_)) => {}
            Ok(Step::Done(..)) => return assert!(message.ends_with("\0a\0secret"), "{message:?}"),
            Err(_) => return,
        }
    }
}

fn digest_md5(message: &[u8]) {
    let login = Login { user: "a".to_owned(), password: "secret".into() };
    let users = Users::from([(login.user.clone(), login.password.clone())]);
    assert!(Challenge::new(Service::Clients).check(message, &users).is_err());
    if let Ok(answer) = Answer::new(Service::Clients, &login, message) {
        assert!(answer.confirm(message).is_err());
    }
}

fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [&[tag, 0x82][..], &(body.len() as u16).to_be_bytes(), &body].concat()
}

/// A PKCS#12 store and a JKS store, each with the frame of a certificate.
fn stores() -> [Vec<u8>; 2] {
    let sequence = |parts: &[&[u8]]| der(0x30, parts);
    let pkcs = |tail: &[u8], value: &[u8]| {
        let oid = der(6, &[b"\x2a\x86\x48\x86\xf7\x0d\x01", tail]);
        sequence(&[&oid, &der(0xa0, &[value])])
    };
    let data = |inner: &[u8]| pkcs(&[7, 1], &der(4, &[&sequence(&[inner])]));
    let name = sequence(&[&der(0x31, &[&sequence(&[b"\x06\x03\x55\x04\x03\x0c\x01a"])])]);
    let (algorithm, time) = (sequence(&[b"\x06\x03\x2b\x65\x70"]), der(0x17, &[b"260101000000Z"]));
    let key = sequence(&[&algorithm, &der(3, &[&[0; 33]])]);
    let signed =
        sequence(&[b"\x02\x01\x01", &algorithm, &name, &sequence(&[&time, &time]), &name, &key]);
    let certificate = sequence(&[&signed, &algorithm, &der(3, &[&[0; 65]])]);

    let bag = pkcs(&[12, 10, 1, 3], &pkcs(&[9, 22, 1], &der(4, &[&certificate])));
    let head = [0xfeed_feed, 1, 1, 2].map(u32::to_be_bytes).concat();
    [
        sequence(&[b"\x02\x01\x03", &data(&data(&bag))]),
        [head, vec![0; 10], zooka_fuzz::sized(certificate), vec![0; 20]].concat(),
    ]
}

fn seeds() -> Vec<Vec<u8>> {
    let [pkcs12, jks] = stores();
    vec![
        tagged(0, JAAS),
        tagged(1, pkcs12),
        tagged(1, jks),
        tagged(1, "-----BEGIN CERTIFICATE-----\nMAA=\n-----END CERTIFICATE-----\n"),
        tagged(2, Credential::new(Hash::Sha256, &"secret".into(), 4096).to_stored()),
        tagged(4, Challenge::new(Service::Clients).text() + ",username=\"a\",digest-uri=\"b\""),
        tagged(3, "\0a\0secret"),
        tagged(3, "n,a=a,n=a,r=nonce,tokenauth=false\nc=biws,r=nonce,p=AAAA"),
    ]
}

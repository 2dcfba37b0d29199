use std::path::Path;
use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::{Value, json};
use zooka_config::BrokerConfig;
use zooka_types::Timestamp;

use super::{block_on, damaged, settings};
use crate::jaas::{Jaas, Module};
use crate::sasl::scram::{Credential, Hash};
use crate::sasl::{Accounts, Credentials, Exchange, Mechanism, Offer, Step, TokenAccount};
use crate::{ListenerSecurity, Principal};

const PACKAGE: &str = "org.apache.kafka.common.security";

struct OneUser(Credential);

impl Accounts for OneUser {
    fn user(&self, _: Hash, name: &str) -> Option<Credential> {
        (name == "a,=b").then(|| self.0.clone())
    }

    fn token(&self, _: Hash, id: &str) -> Option<TokenAccount> {
        let expires = Timestamp(if id == "live" { i64::MAX } else { 1 });
        Some(TokenAccount { credential: self.0.clone(), owner: Principal::user("owner"), expires })
    }
}

fn accounts() -> OneUser {
    let stored = Credential::new(Hash::Sha256, &"hush".into(), 4096).to_stored();
    OneUser(Credential::from_stored(&stored).unwrap())
}

fn offer(mechanism: Mechanism, given: &str) -> Arc<Offer> {
    let users = format!("{PACKAGE}.plain.PlainLoginModule required user_alice=hush;");
    Arc::new(Offer::new(mechanism, &settings(given), &[Module::parse(&users).unwrap()]).unwrap())
}

/// The user's name, or the cause that the server logs.
fn log_in(offer: &Arc<Offer>, credentials: &Credentials) -> String {
    block_on(async {
        let (mut exchange, accounts) = (Exchange::new(offer.clone()), accounts());
        let (mut message, mut proof) = credentials.begin().await.unwrap();
        loop {
            match exchange.step(&message, &accounts).await {
                Ok(Step::Challenge(answer)) => message = proof.step(&answer).unwrap().unwrap(),
                Ok(Step::Done(answer, login)) => {
                    assert_eq!(proof.step(&answer), Ok(None));
                    return login.principal.to_string();
                }
                Err(refusal) => return refusal.cause,
            }
        }
    })
}

#[test]
fn only_the_right_password_logs_in() {
    use Mechanism::{Plain, ScramSha256};
    for (mechanism, options, expected) in [
        (Plain, "username=alice password=hush", "User:alice"),
        (Plain, "username=alice password=hus", "a wrong password for \"alice\""),
        (Plain, "username=bob password=''", "an unknown user"),
        (ScramSha256, "username='a,=b' password=hush", "User:a,=b"),
        (ScramSha256, "username='a,=b' password=hus", "a wrong password for \"a,=b\""),
        (ScramSha256, "username=live password=hush", "an unknown user"),
        (ScramSha256, "username=live password=hush tokenauth=true", "User:owner"),
        (ScramSha256, "username=old password=hush tokenauth=true", "an unknown or expired token"),
    ] {
        let module = format!("{PACKAGE}.scram.ScramLoginModule required {options};");
        let credentials =
            Credentials::new(mechanism, &settings(""), &[Module::parse(&module).unwrap()]);
        assert_eq!(log_in(&offer(mechanism, ""), &credentials.unwrap()), expected);
    }
}

#[test]
fn a_long_scram_message_is_not_kept() {
    let mut exchange = Exchange::new(offer(Mechanism::ScramSha256, ""));
    let message = format!("n,,n=a=2C=3Db,r={}", "r".repeat(5000));
    let refusal = block_on(exchange.step(message.as_bytes(), &accounts())).unwrap_err();
    assert!(refusal.cause.contains("over the limit"), "{refusal:?}");
}

#[test]
fn a_damaged_proof_never_logs_in() {
    let (offer, accounts) = (offer(Mechanism::ScramSha256, ""), accounts());
    let credentials = Credentials::password(Mechanism::ScramSha256, "a,=b", "hush".into());
    block_on(async {
        let (first, mut proof) = credentials.begin().await.unwrap();
        let challenge = Exchange::new(offer.clone()).step(&first, &accounts).await;
        let Ok(Step::Challenge(challenge)) = challenge else { panic!("{challenge:?}") };
        let last = proof.step(&challenge).unwrap().unwrap();
        assert!(proof.step(b"v=AAAA").is_err());
        // The sound proof comes first: it is a replay, since each exchange has its own nonce.
        let firsts = std::iter::once(first.clone()).chain(damaged(&first, 1000));
        for (first, last) in firsts.zip(std::iter::once(last.clone()).chain(damaged(&last, 1000))) {
            let mut exchange = Exchange::new(offer.clone());
            if exchange.step(&first, &accounts).await.is_ok() {
                assert!(exchange.step(&last, &accounts).await.is_err());
            }
        }
    });
}

fn key(seed: u8) -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap()
}

fn publish(path: &Path, seed: u8) {
    let x = BASE64_URL_SAFE_NO_PAD.encode(key(seed).public_key());
    let set = json!({ "keys": [{ "kty": "OKP", "crv": "Ed25519", "x": x }] });
    std::fs::write(path, set.to_string()).unwrap();
}

fn token(seed: u8, algorithm: &str, changes: Value) -> String {
    let now = Timestamp::now().0 / 1000;
    let mut claims = json!({ "sub": "a", "iat": now, "exp": now + 900, "iss": "us", "aud": ["k"] });
    claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let parts = [json!({ "alg": algorithm }), claims];
    let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(key(seed).sign(signed.as_bytes())))
}

#[test]
fn a_token_must_be_signed_current_and_meant_for_us() {
    let file = tempfile::NamedTempFile::new().unwrap();
    publish(file.path(), 1);
    let given = format!(
        "sasl.oauthbearer.jwks.endpoint.url=file://{}\nsasl.oauthbearer.expected.audience=j,k\n\
         sasl.oauthbearer.expected.issuer=us",
        file.path().display()
    );
    let offer = offer(Mechanism::OAuthBearer, &given);
    let show = |token: String| {
        log_in(&offer, &Credentials::password(Mechanism::OAuthBearer, "", token.into()))
    };
    assert_eq!(show(token(1, "EdDSA", json!({}))), "User:a");
    publish(file.path(), 2);
    for (seed, algorithm, changes, expected) in [
        (2, "EdDSA", json!({}), "User:a"),
        (1, "EdDSA", json!({}), "no key"),
        (2, "none", json!({}), "no key"),
        (2, "EdDSA", json!({ "exp": 1 }), "expired"),
        (2, "EdDSA", json!({ "exp": null }), "claim exp"),
        (2, "EdDSA", json!({ "nbf": 1e11 }), "not valid yet"),
        (2, "EdDSA", json!({ "iss": "them" }), "issuer"),
        (2, "EdDSA", json!({ "aud": "x" }), "audience"),
        (2, "EdDSA", json!({ "aud": null }), "audience"),
        (2, "EdDSA", json!({ "sub": " " }), "no user"),
        (2, "EdDSA", json!({ "groups": "g".repeat(20_000) }), "User:a"),
        (2, "EdDSA", json!({ "groups": "g".repeat(30_000) }), "over the limit"),
    ] {
        let outcome = show(token(seed, algorithm, changes));
        assert!(outcome.contains(expected), "{outcome}, not {expected}");
    }
    let (sound, accounts) = (token(2, "EdDSA", json!({})), accounts());
    block_on(async {
        for message in damaged(format!("n,,\x01auth=Bearer {sound}\x01\x01").as_bytes(), 300) {
            if let Ok(Step::Done(..)) = Exchange::new(offer.clone()).step(&message, &accounts).await
            {
                assert!(String::from_utf8_lossy(&message).contains(&sound));
            }
        }
    });
}

#[test]
fn what_cannot_be_honoured_stops_a_listener() {
    let base = "listeners=SASL_PLAINTEXT://a:1\ninter.broker.listener.name=SASL_PLAINTEXT\n";
    let scram = "sasl.enabled.mechanisms=SCRAM-SHA-256\n";
    let own = "listener.name.sasl_plaintext.scram-sha-256";
    for (given, expected) in [
        (String::new(), "no Kerberos"),
        ("sasl.enabled.mechanisms=PLAIN".into(), "PLAIN has no users"),
        ("sasl.enabled.mechanisms=OAUTHBEARER".into(), "no unsigned token"),
        (format!("{scram}principal.builder.class=a.B"), "runs no Java"),
        (format!("{scram}{own}.sasl.server.callback.handler.class=a.B"), "runs no Java"),
        (format!("{scram}{own}.sasl.jaas.config=a.Krb5LoginModule required;"), "no Kerberos"),
        (format!("{scram}sasl.mechanism.inter.broker.protocol=PLAIN"), "add that to"),
        (format!("{scram}sasl.mechanism.inter.broker.protocol=SCRAM-SHA-256"), "nothing to log in"),
    ] {
        let config = BrokerConfig::from_properties(settings(&format!("{base}{given}"))).unwrap();
        let built = ListenerSecurity::new(&config, &config.listeners()[0], &Jaas::default(), None);
        let error = built.err().unwrap().0;
        assert!(error.contains(expected), "{error}");
    }
}

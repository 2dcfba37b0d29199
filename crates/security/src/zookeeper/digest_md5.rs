//! SASL's DIGEST-MD5 (RFC 2831), by which each end shows that it knows a user's password.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use md5::{Digest, Md5};

use super::{Login, Users};
use crate::{Error, same_secret};

/// The RFC's bound on the longest message.
const MAX_MESSAGE_BYTES: usize = 4096;

/// What is logged in to. It is signed, so an answer for one is of no use with the other.
#[derive(Debug, Clone, Copy)]
pub enum Service {
    Clients,
    Peers,
}

impl Service {
    fn realm_and_uri(self) -> (&'static str, &'static str) {
        match self {
            Service::Clients => ("zk-sasl-md5", "zookeeper/zk-sasl-md5"),
            Service::Peers => ("zk-quorum-sasl-md5", "zookeeper-quorum/zk-quorum-sasl-md5"),
        }
    }
}

/// The server's half of one login.
pub struct Challenge {
    service: Service,
    nonce: String,
}

impl Challenge {
    pub fn new(service: Service) -> Challenge {
        Challenge { service, nonce: nonce() }
    }

    pub fn text(&self) -> String {
        let (realm, nonce) = (self.service.realm_and_uri().0, &self.nonce);
        format!("realm=\"{realm}\",nonce=\"{nonce}\",charset=utf-8,algorithm=md5-sess")
    }

    /// Gives the user, and the last message, which shows that we know the password too.
    pub fn check(self, answer: &[u8], users: &Users) -> Result<(String, String), Error> {
        let fields = Fields::parse(answer)?;
        let (user, uri) = (fields.get("username")?, fields.get("digest-uri")?);
        let is_ours = fields.get("nonce")? == self.nonce
            && fields.get("nc")? == "00000001"
            && fields.get("qop").unwrap_or("auth") == "auth"
            && uri.eq_ignore_ascii_case(self.service.realm_and_uri().1);
        let password = users.get(user);
        // An unknown user costs the same time.
        let signer = Signer {
            user,
            password: password.map_or("", |password| password.expose()),
            realm: fields.get("realm").unwrap_or_default(),
            nonce: &self.nonce,
            client_nonce: fields.get("cnonce")?,
            acts_as: fields.get("authzid").ok(),
            uri,
        };
        let given = fields.get("response")?.as_bytes();
        if same_secret(signer.sign("AUTHENTICATE").as_bytes(), given)
            && is_ours
            && password.is_some()
        {
            Ok((user.to_owned(), format!("rspauth={}", signer.sign(""))))
        } else {
            Err(Error(format!("the user {user:?} is unknown, or gave a wrong password")))
        }
    }
}

/// The client's half of one login.
pub struct Answer {
    pub text: String,
    expected_proof: String,
}

impl Answer {
    pub fn new(service: Service, login: &Login, challenge: &[u8]) -> Result<Answer, Error> {
        let fields = Fields::parse(challenge)?;
        let signer = Signer {
            user: &login.user,
            password: login.password.expose(),
            realm: fields.get("realm").unwrap_or_default(),
            nonce: fields.get("nonce")?,
            client_nonce: &nonce(),
            acts_as: None,
            uri: service.realm_and_uri().1,
        };
        let [user, realm, nonce] = [signer.user, signer.realm, signer.nonce]
            .map(|text| text.replace('\\', "\\\\").replace('"', "\\\""));
        let text = format!(
            "charset=utf-8,username=\"{user}\",realm=\"{realm}\",nonce=\"{nonce}\",nc=00000001,\
             cnonce=\"{}\",digest-uri=\"{}\",response={},qop=auth",
            signer.client_nonce,
            signer.uri,
            signer.sign("AUTHENTICATE"),
        );
        Ok(Answer { text, expected_proof: signer.sign("") })
    }

    /// Checks the server's last message.
    pub fn confirm(&self, proof: &[u8]) -> Result<(), Error> {
        let fields = Fields::parse(proof)?;
        if same_secret(fields.get("rspauth")?.as_bytes(), self.expected_proof.as_bytes()) {
            return Ok(());
        }
        Err(Error("the server does not know the password that it accepted".to_owned()))
    }
}

fn nonce() -> String {
    BASE64_STANDARD.encode(rand::random::<[u8; 30]>())
}

struct Signer<'a> {
    user: &'a str,
    password: &'a str,
    realm: &'a str,
    nonce: &'a str,
    client_nonce: &'a str,
    acts_as: Option<&'a str>,
    uri: &'a str,
}

impl Signer<'_> {
    fn sign(&self, method: &str) -> String {
        let Signer { nonce, client_nonce, uri, .. } = self;
        let secret = [self.user, self.realm, self.password].map(latin1_if_it_fits).join(&b':');
        let mut key = Md5::digest(secret).to_vec();
        key.extend(format!(":{nonce}:{client_nonce}").bytes());
        key.extend(self.acts_as.into_iter().flat_map(|id| format!(":{id}").into_bytes()));
        let (key, request) = (md5_in_hex(key), md5_in_hex(format!("{method}:{uri}")));
        md5_in_hex(format!("{key}:{nonce}:00000001:{client_nonce}:auth:{request}"))
    }
}

/// The RFC asks for this, to agree with HTTP's digests.
fn latin1_if_it_fits(text: &str) -> Vec<u8> {
    text.chars().map(u8::try_from).collect::<Result<_, _>>().unwrap_or_else(|_| text.into())
}

fn md5_in_hex(bytes: impl AsRef<[u8]>) -> String {
    format!("{:032x}", u128::from_be_bytes(Md5::digest(bytes).into()))
}

/// `name=value` or `name="value"`, separated by commas.
struct Fields(BTreeMap<String, String>);

impl Fields {
    fn parse(message: &[u8]) -> Result<Fields, Error> {
        let text = str::from_utf8(message).ok().filter(|text| text.len() <= MAX_MESSAGE_BYTES);
        let mut characters = text.ok_or_else(not_digest)?.chars();
        let (mut pairs, mut pair, mut is_quoted) = (Vec::new(), String::new(), false);
        while let Some(character) = characters.next() {
            match character {
                '"' => is_quoted = !is_quoted,
                '\\' if is_quoted => pair.extend(characters.next()),
                ',' if !is_quoted => pairs.push(std::mem::take(&mut pair)),
                _ if character.is_whitespace() && !is_quoted => {}
                _ => pair.push(character),
            }
        }
        let pairs = pairs.iter().chain([&pair]).filter_map(|pair| pair.split_once('='));
        Ok(Fields(pairs.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect()))
    }

    fn get(&self, name: &str) -> Result<&str, Error> {
        self.0.get(name).map(String::as_str).ok_or_else(not_digest)
    }
}

fn not_digest() -> Error {
    Error("the other end does not speak DIGEST-MD5, the one SASL mechanism served".to_owned())
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn the_example_of_the_rfc_is_signed_as_it_says() {
        let signer = Signer {
            user: "chris",
            password: "secret",
            realm: "elwood.innosoft.com",
            nonce: "OA6MG9tEQGm2hh",
            client_nonce: "OA6MHXh6VqTrRk",
            acts_as: None,
            uri: "imap/elwood.innosoft.com",
        };
        assert_eq!(signer.sign("AUTHENTICATE"), "d388dad90d4bbd760a152321f2143af7");
        assert_eq!(signer.sign(""), "ea40f60335c427b5527b84dbabcdfffd");
    }

    #[test]
    fn only_the_right_password_for_this_challenge_logs_in() {
        const USER: &str = "a \"b\", c";
        let users = Users::from([(USER.to_owned(), "s\u{e9}cret".into())]);
        let challenge = |nonce: &str| Challenge { service: Service::Clients, nonce: nonce.into() };
        let answer = |service, user: &str, password: &str| {
            let login = Login { user: user.to_owned(), password: password.into() };
            Answer::new(service, &login, challenge("n").text().as_bytes()).unwrap()
        };
        let right = answer(Service::Clients, USER, "s\u{e9}cret");
        let (user, proof) = challenge("n").check(right.text.as_bytes(), &users).unwrap();
        assert_eq!((&*user, right.confirm(proof.as_bytes())), (USER, Ok(())));
        assert!(right.confirm(b"rspauth=0").is_err());
        assert!(challenge("later").check(right.text.as_bytes(), &users).is_err());
        for wrong in [
            answer(Service::Clients, USER, "secret"),
            answer(Service::Clients, "nobody", ""),
            answer(Service::Peers, USER, "s\u{e9}cret"),
        ] {
            assert!(challenge("n").check(wrong.text.as_bytes(), &users).is_err());
        }
        let (mut random, mut refused) = (StdRng::seed_from_u64(1), 0);
        for _ in 0..2_000 {
            let mut damaged = right.text.clone().into_bytes();
            damaged[random.random_range(0..right.text.len())] = random.random();
            match challenge("n").check(&damaged, &users) {
                Ok((user, _)) => assert_eq!(user, USER),
                Err(_) => refused += 1,
            }
        }
        assert!(refused > 1_500);
    }
}

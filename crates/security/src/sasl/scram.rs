//! SCRAM (RFC 5802) as Kafka speaks it: no channel binding, and passwords taken as they are.

use std::fmt;
use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use ring::{digest, hmac, pbkdf2};

use super::Mechanism;
use crate::{Error, Secret, random_word, refuse, same_secret};

/// Kafka's bounds for a stored credential.
pub const ITERATIONS: RangeInclusive<u32> = 4096..=16384;

/// What a client will compute for a server that has yet to prove itself.
const MAX_CLIENT_ITERATIONS: u32 = 1 << 20;

/// The discriminant is the mechanism's number in the admin requests.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Hash {
    Sha256 = 1,
    Sha512 = 2,
}

impl Hash {
    pub const ALL: [Hash; 2] = [Hash::Sha256, Hash::Sha512];

    pub fn from_number(number: i8) -> Option<Hash> {
        Hash::ALL.into_iter().find(|hash| *hash as i8 == number)
    }

    pub fn of(mechanism: Mechanism) -> Option<Hash> {
        Hash::ALL.into_iter().find(|hash| hash.mechanism() == mechanism)
    }

    /// Its index in `ALL`.
    pub fn place(self) -> usize {
        self as usize - 1
    }

    pub fn mechanism(self) -> Mechanism {
        match self {
            Hash::Sha256 => Mechanism::ScramSha256,
            Hash::Sha512 => Mechanism::ScramSha512,
        }
    }

    /// What the admin request carries in place of the password.
    pub fn salted(self, password: &Secret, salt: &[u8], iterations: u32) -> Vec<u8> {
        let algorithm = match self {
            Hash::Sha256 => pbkdf2::PBKDF2_HMAC_SHA256,
            Hash::Sha512 => pbkdf2::PBKDF2_HMAC_SHA512,
        };
        let mut salted = vec![0; self.hmac().digest_algorithm().output_len()];
        let rounds = NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN);
        pbkdf2::derive(algorithm, rounds, salt, password.expose().as_bytes(), &mut salted);
        salted
    }

    fn hmac(self) -> hmac::Algorithm {
        match self {
            Hash::Sha256 => hmac::HMAC_SHA256,
            Hash::Sha512 => hmac::HMAC_SHA512,
        }
    }

    fn sign(self, key: &[u8], message: &str) -> Vec<u8> {
        hmac::sign(&hmac::Key::new(self.hmac(), key), message.as_bytes()).as_ref().to_vec()
    }

    fn digest(self, bytes: &[u8]) -> Vec<u8> {
        digest::digest(self.hmac().digest_algorithm(), bytes).as_ref().to_vec()
    }
}

/// What a server keeps of a password.
#[derive(Clone)]
pub struct Credential {
    salt: Vec<u8>,
    stored_key: Vec<u8>,
    server_key: Vec<u8>,
    pub iterations: u32,
}

impl Credential {
    pub fn new(hash: Hash, password: &Secret, iterations: u32) -> Credential {
        let salt = random_word().into_bytes();
        Credential::from_salted(hash, &hash.salted(password, &salt, iterations), salt, iterations)
    }

    pub fn from_salted(hash: Hash, salted: &[u8], salt: Vec<u8>, iterations: u32) -> Credential {
        let stored_key = hash.digest(&hash.sign(salted, "Client Key"));
        Credential { salt, stored_key, server_key: hash.sign(salted, "Server Key"), iterations }
    }

    /// Reads the text that a user's znode holds under the mechanism's name.
    pub fn from_stored(text: &str) -> Option<Credential> {
        let bytes = |name| BASE64.decode(field(text, name)?).ok();
        Some(Credential {
            salt: bytes("salt")?,
            stored_key: bytes("stored_key")?,
            server_key: bytes("server_key")?,
            iterations: field(text, "iterations")?.parse().ok()?,
        })
    }

    pub fn to_stored(&self) -> String {
        let [salt, stored_key, server_key] =
            [&self.salt, &self.stored_key, &self.server_key].map(|bytes| BASE64.encode(bytes));
        let iterations = self.iterations;
        format!(
            "salt={salt},stored_key={stored_key},server_key={server_key},iterations={iterations}"
        )
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credential").field("iterations", &self.iterations).finish_non_exhaustive()
    }
}

fn field<'a>(message: &'a str, name: &str) -> Option<&'a str> {
    message.split(',').find_map(|part| part.strip_prefix(name)?.strip_prefix('='))
}

fn xor(a: &[u8], b: &[u8]) -> Vec<u8> {
    a.iter().zip(b).map(|(a, b)| a ^ b).collect()
}

/// A client's first message.
pub(super) struct Greeting<'a> {
    pub user: String,
    pub acting_as: Option<String>,
    pub by_token: bool,
    nonce: &'a str,
    bare: &'a str,
}

impl<'a> Greeting<'a> {
    pub fn parse(message: &'a str) -> Option<Greeting<'a>> {
        let name = |text: &str| text.replace("=2C", ",").replace("=3D", "=");
        let (acting_as, bare) = message.strip_prefix("n,")?.split_once(',')?;
        Some(Greeting {
            user: name(field(bare, "n")?),
            acting_as: match acting_as {
                "" => None,
                given => Some(name(given.strip_prefix("a=")?)),
            },
            by_token: field(bare, "tokenauth").is_some_and(|it| it.eq_ignore_ascii_case("true")),
            nonce: field(bare, "r").filter(|nonce| !nonce.is_empty())?,
            bare,
        })
    }

    /// The server's first message, and what judges the answer to it.
    pub fn challenge(&self, hash: Hash, credential: Credential) -> (String, Challenge) {
        let nonce = format!("{}{}", self.nonce, random_word());
        let salt = BASE64.encode(&credential.salt);
        let message = format!("r={nonce},s={salt},i={}", credential.iterations);
        let transcript = format!("{},{message}", self.bare);
        (message, Challenge { hash, credential, nonce, transcript })
    }
}

pub(super) struct Challenge {
    hash: Hash,
    credential: Credential,
    nonce: String,
    transcript: String,
}

impl Challenge {
    /// The server's last message, if the client has proved that it knows the password.
    pub fn judge(&self, message: &str) -> Option<String> {
        let Challenge { hash, credential, .. } = self;
        let (unproved, proof) = message.rsplit_once(",p=")?;
        // librdkafka before 2.6.1 repeats its own nonce in front, and Kafka allows it.
        field(unproved, "r").filter(|nonce| nonce.ends_with(&self.nonce))?;
        let transcript = format!("{},{unproved}", self.transcript);
        let signature = hash.sign(&credential.stored_key, &transcript);
        let proof = BASE64.decode(proof).ok().filter(|proof| proof.len() == signature.len())?;
        same_secret(&hash.digest(&xor(&proof, &signature)), &credential.stored_key)
            .then(|| format!("v={}", BASE64.encode(hash.sign(&credential.server_key, &transcript))))
    }
}

/// A client that has sent its first message.
pub(super) struct Claim {
    hash: Hash,
    password: Secret,
    nonce: String,
    bare: String,
}

impl Claim {
    pub fn new(hash: Hash, user: &str, password: Secret, by_token: bool) -> (String, Claim) {
        let (user, nonce) = (user.replace('=', "=3D").replace(',', "=2C"), random_word());
        let bare = format!("n={user},r={nonce}{}", if by_token { ",tokenauth=true" } else { "" });
        (format!("n,,{bare}"), Claim { hash, password, nonce, bare })
    }

    /// The client's last message, and the signature that the server must answer with.
    pub fn prove(&self, challenge: &str) -> Result<(String, Vec<u8>), Error> {
        let nonce = field(challenge, "r").filter(|nonce| nonce.starts_with(&self.nonce));
        let salt = field(challenge, "s").and_then(|salt| BASE64.decode(salt).ok());
        let iterations = field(challenge, "i").and_then(|count| count.parse().ok());
        let allowed = *ITERATIONS.start()..=MAX_CLIENT_ITERATIONS;
        let iterations = iterations.filter(|count| allowed.contains(count));
        let (Some(nonce), Some(salt), Some(iterations)) = (nonce, salt, iterations) else {
            refuse!("the server's SCRAM challenge is unsound; check that it is the right server");
        };
        let hash = self.hash;
        let salted = hash.salted(&self.password, &salt, iterations);
        let client_key = hash.sign(&salted, "Client Key");
        let unproved = format!("c=biws,r={nonce}");
        let transcript = format!("{},{challenge},{unproved}", self.bare);
        let proof = xor(&client_key, &hash.sign(&hash.digest(&client_key), &transcript));
        let expected = hash.sign(&hash.sign(&salted, "Server Key"), &transcript);
        Ok((format!("{unproved},p={}", BASE64.encode(proof)), expected))
    }
}

pub(super) fn check_server(message: &str, expected: &[u8]) -> Result<(), Error> {
    let signature = field(message, "v").and_then(|signature| BASE64.decode(signature).ok());
    if !signature.is_some_and(|signature| same_secret(&signature, expected)) {
        refuse!("the server does not know this user's password; check that it is the right server");
    }
    Ok(())
}

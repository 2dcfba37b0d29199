//! A JSON web token (RFC 7519), and the public keys that may have signed it (RFC 7517).

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::signature::{self, RsaPublicKeyComponents, UnparsedPublicKey, VerificationAlgorithm};
use serde_json::Value;
use zooka_types::Timestamp;

fn decode(text: &str) -> Option<Vec<u8>> {
    BASE64_URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).ok()
}

fn json(part: &str) -> Option<Value> {
    serde_json::from_slice(&decode(part)?).ok()
}

/// It holds no JSON, which takes many times the room of its text, while a login waits for keys.
pub struct Jwt<'a> {
    algorithm: String,
    key_id: Option<String>,
    pub has_critical_header: bool,
    claims: &'a str,
    signed: &'a str,
    signature: Vec<u8>,
}

impl<'a> Jwt<'a> {
    pub fn parse(token: &'a str) -> Option<Jwt<'a>> {
        let (signed, signature) = token.rsplit_once('.')?;
        let (header, claims) = signed.split_once('.')?;
        let header = json(header)?;
        Some(Jwt {
            algorithm: header["alg"].as_str()?.to_owned(),
            key_id: header["kid"].as_str().map(str::to_owned),
            has_critical_header: !header["crit"].is_null(),
            claims,
            signed,
            signature: decode(signature)?,
        })
    }

    /// Null if they are not JSON.
    pub fn claims(&self) -> Value {
        json(self.claims).unwrap_or_default()
    }
}

pub fn time(claim: &Value) -> Option<Timestamp> {
    Some(Timestamp((claim.as_f64()? * 1000.0) as i64))
}

pub struct PublicKey {
    id: Option<String>,
    algorithm: Option<String>,
    material: Material,
}

enum Material {
    Rsa(RsaPublicKeyComponents<Vec<u8>>),
    /// With the name of the one algorithm that its curve is for.
    Curve(&'static str, UnparsedPublicKey<Vec<u8>>),
}

/// The keys of a set that can check a signature. `None` if it is not a key set.
pub fn key_set(bytes: &[u8]) -> Option<Vec<PublicKey>> {
    let set: Value = serde_json::from_str(&encoding_rs::UTF_8.decode(bytes).0).ok()?;
    Some(set["keys"].as_array()?.iter().filter_map(PublicKey::parse).collect())
}

impl PublicKey {
    fn parse(key: &Value) -> Option<PublicKey> {
        if key["use"].as_str().is_some_and(|purpose| purpose != "sig") {
            return None;
        }
        let bytes = |name: &str| decode(key[name].as_str()?);
        // Some issuers write a number with the sign byte of Java's BigInteger.
        let number = |name| Some(bytes(name)?.into_iter().skip_while(|byte| *byte == 0).collect());
        let point = || Some([vec![4], bytes("x")?, bytes("y")?].concat());
        let curve = |name, algorithm: &'static dyn VerificationAlgorithm, point| {
            Material::Curve(name, UnparsedPublicKey::new(algorithm, point))
        };
        let material = match (key["kty"].as_str()?, key["crv"].as_str()) {
            ("RSA", _) => {
                Material::Rsa(RsaPublicKeyComponents { n: number("n")?, e: number("e")? })
            }
            ("EC", Some("P-256")) => curve("ES256", &signature::ECDSA_P256_SHA256_FIXED, point()?),
            ("EC", Some("P-384")) => curve("ES384", &signature::ECDSA_P384_SHA384_FIXED, point()?),
            ("OKP", Some("Ed25519")) => curve("EdDSA", &signature::ED25519, bytes("x")?),
            _ => return None,
        };
        let text = |name: &str| key[name].as_str().map(str::to_owned);
        Some(PublicKey { id: text("kid"), algorithm: text("alg"), material })
    }

    pub fn has_signed(&self, token: &Jwt<'_>) -> bool {
        let algorithm = token.algorithm.as_str();
        if (token.key_id.is_some() && token.key_id != self.id)
            || self.algorithm.as_ref().is_some_and(|own| own != algorithm)
        {
            return false;
        }
        let (message, signature) = (token.signed.as_bytes(), &token.signature);
        match &self.material {
            Material::Curve(name, key) => {
                *name == algorithm && key.verify(message, signature).is_ok()
            }
            Material::Rsa(key) => {
                let padding = match algorithm {
                    "RS256" => &signature::RSA_PKCS1_2048_8192_SHA256,
                    "RS384" => &signature::RSA_PKCS1_2048_8192_SHA384,
                    "RS512" => &signature::RSA_PKCS1_2048_8192_SHA512,
                    "PS256" => &signature::RSA_PSS_2048_8192_SHA256,
                    "PS384" => &signature::RSA_PSS_2048_8192_SHA384,
                    "PS512" => &signature::RSA_PSS_2048_8192_SHA512,
                    _ => return false,
                };
                key.verify(padding, message, signature).is_ok()
            }
        }
    }
}

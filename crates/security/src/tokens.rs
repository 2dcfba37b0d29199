//! Delegation tokens: their lives, and the passwords that the cluster's secret gives them.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::hmac;
use zooka_config::{BrokerConfig, keys};
use zooka_types::Timestamp;

use crate::Secret;

pub struct Issuer {
    key: hmac::Key,
    max_life_ms: i64,
    renewal_ms: i64,
    /// How often expired tokens are dropped.
    pub sweep_interval: Duration,
}

impl Issuer {
    /// `None` unless the broker has the secret.
    pub fn new(config: &BrokerConfig) -> Option<Issuer> {
        let secret = config.get(keys::DELEGATION_TOKEN_SECRET_KEY);
        let secret = secret.or(config.get(keys::DELEGATION_TOKEN_MASTER_KEY))?;
        Some(Issuer {
            key: hmac::Key::new(hmac::HMAC_SHA512, secret.as_bytes()),
            max_life_ms: config.get(keys::DELEGATION_TOKEN_MAX_LIFETIME_MS),
            renewal_ms: config.get(keys::DELEGATION_TOKEN_EXPIRY_TIME_MS),
            sweep_interval: config.get(keys::DELEGATION_TOKEN_EXPIRY_CHECK_INTERVAL_MS),
        })
    }

    /// The token's secret. No znode holds it.
    pub fn hmac(&self, id: &str) -> Vec<u8> {
        hmac::sign(&self.key, id.as_bytes()).as_ref().to_vec()
    }

    /// What to look a token's secret up by, so that the time of the search tells nothing of it.
    pub fn fingerprint(&self, secret: &[u8]) -> [u8; 32] {
        let digest = ring::digest::digest(&ring::digest::SHA256, secret);
        *digest.as_ref().first_chunk().expect("SHA-256 has 32 bytes")
    }

    /// When a token that is issued now ends for good. Zero or less asks for the longest life.
    pub fn end_of_life(&self, now: Timestamp, asked_ms: i64) -> Timestamp {
        let life = if asked_ms > 0 { asked_ms.min(self.max_life_ms) } else { self.max_life_ms };
        Timestamp(now.0.saturating_add(life))
    }

    /// When a token expires that is issued or renewed now. Less than zero asks for the default.
    pub fn expiry(&self, now: Timestamp, asked_ms: i64, end_of_life: Timestamp) -> Timestamp {
        let period = if asked_ms < 0 { self.renewal_ms } else { asked_ms };
        Timestamp(now.0.saturating_add(period)).min(end_of_life)
    }
}

/// What a token's holder gives SCRAM as the password.
pub fn password(hmac: &[u8]) -> Secret {
    BASE64_STANDARD.encode(hmac).into()
}

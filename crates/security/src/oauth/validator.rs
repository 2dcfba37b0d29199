//! Judging the tokens that clients show.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::Value;
use zooka_config::{Properties, keys};
use zooka_types::Timestamp;

use super::jwt::{self, Jwt, PublicKey};
use super::location::Location;
use crate::jaas::Module;
use crate::{Error, refuse};

/// Anyone can show a token by an unknown key, and must not be able to flood the issuer that way.
const PAUSE: Duration = Duration::from_secs(2);

pub struct Validator {
    location: Location,
    max_age: Duration,
    /// With when they were read.
    keys: Mutex<(Arc<[PublicKey]>, Option<Instant>)>,
    /// When the last attempt to read them ended. Held during an attempt.
    tried: tokio::sync::Mutex<Option<Instant>>,
    audiences: Vec<String>,
    issuer: Option<String>,
    user_claim: String,
    skew_ms: i64,
}

impl Validator {
    pub fn new(settings: &Properties, module: Option<&Module>) -> Result<Validator, Error> {
        let key = keys::SASL_OAUTHBEARER_JWKS_ENDPOINT_URL;
        let Some(location) = Location::new(key, settings, module)? else {
            refuse!(
                "OAUTHBEARER has no keys to check tokens by, and zooka takes no unsigned token; \
                 set {}",
                key.name()
            );
        };
        // A provider that is away must not keep a broker down, but a wrong path is best told now.
        let keys = match location.is_file() {
            true => (parse_keys(&location.fetch_now(None)?)?, Some(Instant::now())),
            false => Default::default(),
        };
        let audiences = keys::SASL_OAUTHBEARER_EXPECTED_AUDIENCE.among_given(settings)?;
        let skew = keys::SASL_OAUTHBEARER_CLOCK_SKEW_SECONDS.among_given(settings)?;
        Ok(Validator {
            location,
            max_age: keys::SASL_OAUTHBEARER_JWKS_ENDPOINT_REFRESH_MS.among_given(settings)?,
            keys: Mutex::new(keys),
            tried: Default::default(),
            audiences: audiences.unwrap_or_default(),
            issuer: keys::SASL_OAUTHBEARER_EXPECTED_ISSUER.among_given(settings)?,
            user_claim: keys::SASL_OAUTHBEARER_SUB_CLAIM_NAME.among_given(settings)?,
            skew_ms: i64::from(skew) * 1000,
        })
    }

    /// The user and the end of the token's life, or what is wrong with it.
    pub async fn check(self: &Arc<Self>, token: &str) -> Result<(String, Timestamp), &'static str> {
        let token = Jwt::parse(token).ok_or("a token that is not a JWT")?;
        let is_signed = || {
            let keys = self.keys.lock().0.clone();
            keys.iter().any(|key| key.has_signed(&token))
        };
        // In a task of its own, a refresh outlives an authentication that times out.
        let spawn_refresh = |is_urgent| {
            let validator = self.clone();
            tokio::spawn(async move { validator.refresh(is_urgent).await })
        };
        if is_signed() {
            if !self.has_fresh_keys() {
                spawn_refresh(false);
            }
        } else {
            let _ = spawn_refresh(true).await;
            if !is_signed() {
                return Err("a token that no key of the key set has signed");
            }
        }
        self.check_claims(&token, Timestamp::now())
    }

    fn check_claims(
        &self,
        token: &Jwt<'_>,
        now: Timestamp,
    ) -> Result<(String, Timestamp), &'static str> {
        let require = |holds: bool, otherwise| if holds { Ok(()) } else { Err(otherwise) };
        require(!token.has_critical_header, "a token with a critical header")?;
        let claims = token.claims();
        let expires = jwt::time(&claims["exp"]).ok_or("a token without the claim exp")?;
        jwt::time(&claims["iat"]).ok_or("a token without the claim iat")?;
        require(expires.0 > now.0 - self.skew_ms, "an expired token")?;
        let has_begun =
            jwt::time(&claims["nbf"]).is_none_or(|begins| begins.0 <= now.0 + self.skew_ms);
        require(has_begun, "a token that is not valid yet")?;
        let is_issuer = self.issuer.as_ref().is_none_or(|issuer| claims["iss"] == **issuer);
        require(is_issuer, "a token of another issuer than sasl.oauthbearer.expected.issuer")?;
        let is_ours = |audience: &Value| self.audiences.iter().any(|ours| *audience == **ours);
        let is_for_us = match &claims["aud"] {
            Value::Null => self.audiences.is_empty(),
            Value::Array(audiences) => audiences.iter().any(is_ours),
            audience => is_ours(audience),
        };
        require(is_for_us, "a token whose audience is not in sasl.oauthbearer.expected.audience")?;
        let user = claims[&self.user_claim].as_str().map(str::trim).filter(|it| !it.is_empty());
        Ok((user.ok_or("a token that names no user")?.to_owned(), expires))
    }

    fn has_fresh_keys(&self) -> bool {
        self.keys.lock().1.is_some_and(|read| read.elapsed() < self.max_age)
    }

    /// Reads the keys again if they are old, or `is_urgent`. The old ones stay if that fails.
    pub async fn refresh(&self, is_urgent: bool) {
        let mut tried = match self.tried.try_lock() {
            _ if self.has_fresh_keys() && !is_urgent => return,
            Ok(tried) => tried,
            Err(_) if is_urgent => self.tried.lock().await,
            Err(_) => return,
        };
        if tried.is_some_and(|ended| ended.elapsed() < PAUSE) {
            return;
        }
        match self.location.fetch(None).await.and_then(|bytes| parse_keys(&bytes)) {
            Ok(keys) => *self.keys.lock() = (keys, Some(Instant::now())),
            Err(error) => tracing::warn!("{error}"),
        }
        *tried = Some(Instant::now());
    }
}

fn parse_keys(bytes: &[u8]) -> Result<Arc<[PublicKey]>, Error> {
    let Some(keys) = jwt::key_set(bytes) else {
        refuse!(
            "sasl.oauthbearer.jwks.endpoint.url does not give a key set, which is JSON with a \
             list \"keys\"; correct it"
        );
    };
    Ok(keys.into())
}

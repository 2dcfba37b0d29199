//! Getting a token to log in with: from a file, or by OAuth's grant of client credentials.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use serde_json::Value;
use zooka_config::{Properties, keys};
use zooka_types::Timestamp;

use super::jwt::{self, Jwt};
use super::location::{Form, Location};
use crate::jaas::Module;
use crate::{Error, Secret, refuse};

pub struct TokenSource {
    location: Location,
    form: Option<Form>,
    /// The share of a token's life after which another is fetched.
    window: f64,
    held: Mutex<Option<Held>>,
    /// Held while there is no valid token, so that concurrent logins share one request.
    fetch_lock: tokio::sync::Mutex<()>,
}

struct Held {
    token: Secret,
    renew_at: Timestamp,
    expires: Timestamp,
}

impl TokenSource {
    pub fn new(settings: &Properties, module: Option<&Module>) -> Result<TokenSource, Error> {
        let key = keys::SASL_OAUTHBEARER_TOKEN_ENDPOINT_URL;
        let Some(location) = Location::new(key, settings, module)? else {
            refuse!("OAUTHBEARER needs a signed token to log in with; set {}", key.name());
        };
        let option = |name| Some(module?.option(name)?.expose());
        let form = match option("clientId").zip(option("clientSecret")) {
            _ if location.is_file() => None,
            None => refuse!(
                "the provider of tokens needs to know who asks; give clientId=\"...\" and \
                 clientSecret=\"...\" to the OAuthBearerLoginModule"
            ),
            Some((id, secret)) => {
                let mut fields = vec![("grant_type", "client_credentials".to_owned())];
                fields.extend(option("scope").map(|scope| ("scope", scope.to_owned())));
                let authorization =
                    format!("Basic {}", BASE64_STANDARD.encode([id, secret].join(":")));
                Some(Form { authorization, fields })
            }
        };
        let window = keys::SASL_LOGIN_REFRESH_WINDOW_FACTOR.among_given(settings)?;
        Ok(TokenSource {
            location,
            form,
            window,
            held: Mutex::new(None),
            fetch_lock: Default::default(),
        })
    }

    /// A token that is due for renewal is returned while it is valid, and renewed in the background.
    pub async fn token(self: &Arc<Self>) -> Result<Secret, Error> {
        if let Some(token) = self.get_cached_token() {
            return Ok(token);
        }
        let _guard = self.fetch_lock.lock().await;
        match self.get_cached_token() {
            Some(token) => Ok(token),
            None => self.renew_token().await,
        }
    }

    fn get_cached_token(self: &Arc<Self>) -> Option<Secret> {
        let (mut held, now) = (self.held.lock(), Timestamp::now());
        let held = held.as_mut().filter(|held| now < held.expires)?;
        if now >= held.renew_at {
            // If this renewal fails, the next starts after half of the remaining lifetime.
            held.renew_at = Timestamp(now.0.midpoint(held.expires.0));
            let source = self.clone();
            tokio::spawn(async move {
                if let Err(error) = source.renew_token().await {
                    tracing::warn!("{error}");
                }
            });
        }
        Some(held.token.clone())
    }

    async fn renew_token(&self) -> Result<Secret, Error> {
        let fetched = self.fetch().await?;
        Ok(self.held.lock().insert(fetched).token.clone())
    }

    async fn fetch(&self) -> Result<Held, Error> {
        let bytes = self.location.fetch(self.form.clone()).await?;
        let now = Timestamp::now();
        if self.location.is_file() {
            // Whoever writes the file renews it, so it is read for each login.
            let token = String::from_utf8_lossy(&bytes).trim().into();
            return Ok(Held { token, renew_at: now, expires: now });
        }
        let answer: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let Some(token) = answer["access_token"].as_str() else {
            refuse!("sasl.oauthbearer.token.endpoint.url gave no access_token; check the URL");
        };
        let expires =
            Jwt::parse(token).and_then(|token| jwt::time(&token.claims()["exp"])).unwrap_or(now);
        let life_ms = expires.0.saturating_sub(now.0) as f64;
        let renew_at = Timestamp(now.0.saturating_add((life_ms * self.window.min(1.0)) as i64));
        Ok(Held { token: token.into(), renew_at, expires })
    }
}

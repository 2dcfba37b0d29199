//! Where keys or tokens come from: a file, or an identity provider's URL.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ureq::Agent;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use zooka_config::properties::items;
use zooka_config::{Key, Properties, keys, properties};

use crate::jaas::{self, Module};
use crate::tls::{Tls, Trust};
use crate::{Error, refuse};

const ALLOWED_URLS: &str = "org.apache.kafka.sasl.oauthbearer.allowed.urls";
const MAX_MIB: u64 = 1;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Location {
    /// Errors name the setting, since a URL may hold a password.
    key: &'static str,
    place: Place,
}

#[derive(Clone)]
enum Place {
    File(PathBuf),
    Web(Agent, String),
}

/// A form to post, and who posts it.
#[derive(Clone)]
pub struct Form {
    pub authorization: String,
    pub fields: Vec<(&'static str, String)>,
}

impl Location {
    /// As in Kafka, the `ssl.*` options of the login module say whom to trust.
    pub fn new(
        key: Key<Option<String>>,
        settings: &Properties,
        module: Option<&Module>,
    ) -> Result<Option<Location>, Error> {
        let Some(url) = key.among_given(settings)? else { return Ok(None) };
        if jaas::property(ALLOWED_URLS).is_some_and(|list| !items(&list).any(|item| item == url)) {
            refuse!("{} is not listed in -D{ALLOWED_URLS}; add it there", key.name());
        }
        let (scheme, path) = url.split_once(':').unwrap_or_default();
        let place = match scheme.to_ascii_lowercase().as_str() {
            "file" => Place::File(path.strip_prefix("//").unwrap_or(path).into()),
            "http" | "https" => Place::Web(agent(settings, module)?, url),
            _ => refuse!("{} is not a URL; start it with https:// or file:", key.name()),
        };
        Ok(Some(Location { key: key.name(), place }))
    }

    pub fn is_file(&self) -> bool {
        matches!(self.place, Place::File(_))
    }

    pub async fn fetch(&self, form: Option<Form>) -> Result<Vec<u8>, Error> {
        let location = self.clone();
        let fetched = tokio::task::spawn_blocking(move || location.fetch_now(form)).await;
        fetched.map_err(|stopped| Error(stopped.to_string()))?
    }

    pub fn fetch_now(&self, form: Option<Form>) -> Result<Vec<u8>, Error> {
        let key = self.key;
        let (agent, url) = match &self.place {
            Place::Web(agent, url) => (agent, url),
            Place::File(path) => {
                let text = properties::read_text(path, MAX_MIB);
                return text.map(Into::into).map_err(|error| Error(format!("{key}: {error}")));
            }
        };
        let response = match form {
            None => agent.get(url).call(),
            Some(Form { authorization, fields }) => {
                agent.post(url).header("Authorization", authorization).send_form(fields)
            }
        };
        let body = response
            .and_then(|it| it.into_body().into_with_config().limit(MAX_MIB << 20).read_to_vec());
        body.map_err(|error| match error {
            ureq::Error::BadUri(_) => Error(format!("{key} is not a valid URL; correct it")),
            _ => Error(format!("{key} gave no answer to use ({error}); check it and its provider")),
        })
    }
}

fn agent(settings: &Properties, module: Option<&Module>) -> Result<Agent, Error> {
    let options = module.iter().flat_map(|module| module.options_after("ssl."));
    let options = options.map(|(name, value)| (format!("ssl.{name}"), value.expose().to_owned()));
    let trust = Tls::from_settings(&options.collect())?.trust;
    let trust = trust.map_or_else(Trust::default_store, Ok)?;
    let roots: Vec<_> = trust.0.iter().map(|der| Certificate::from_der(der).to_owned()).collect();
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(crate::tls::ring()))
        .root_certs(RootCerts::new_with_certs(&roots));
    let limit = |key: Key<Option<Duration>>| {
        let given = key.among_given(settings)?.filter(|limit| !limit.is_zero());
        Ok::<_, Error>(given.unwrap_or(DEFAULT_TIMEOUT))
    };
    let connect = limit(keys::SASL_LOGIN_CONNECT_TIMEOUT_MS)?;
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .timeout_connect(Some(connect))
        .timeout_global(Some(connect + limit(keys::SASL_LOGIN_READ_TIMEOUT_MS)?))
        // A redirect could lead from https to http, and Java heeds no proxy in the environment.
        .max_redirects(0)
        .proxy(None);
    Ok(config.build().into())
}

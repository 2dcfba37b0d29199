//! Kafka's `ssl.*` keys, which are the same for a listener and for a client.

use std::path::Path;

use zooka_config::{Key, Properties, keys};

use super::{Client, Identity, Tls, Trust};
use crate::{Error, Secret, check_class, refuse};

impl Tls {
    pub fn from_settings(settings: &Properties) -> Result<Tls, Error> {
        check_class(settings, keys::SSL_ENGINE_FACTORY_CLASS, &["DefaultSslEngineFactory"])?;
        Ok(Tls {
            identity: identity(settings)?,
            trust: trust(settings)?,
            protocols: keys::SSL_ENABLED_PROTOCOLS.among_given(settings)?,
            cipher_suites: keys::SSL_CIPHER_SUITES.among_given(settings)?,
        })
    }

    /// A client that checks host names unless `settings` turn that off.
    pub(crate) fn client_by(&self, settings: &Properties) -> Result<Client, Error> {
        let key = keys::SSL_ENDPOINT_IDENTIFICATION_ALGORITHM;
        match key.among_given(settings)?.to_ascii_lowercase().as_str() {
            "" => self.client(false),
            "https" | "ldaps" => self.client(true),
            other => refuse!("{} is {other:?}; set it to https, or to nothing", key.name()),
        }
    }
}

fn identity(settings: &Properties) -> Result<Option<Identity>, Error> {
    check_type(settings, keys::SSL_KEYSTORE_TYPE)?;
    let secret =
        |key: Key<Option<String>>| key.among_given(settings).map(|it| it.map(Secret::from));
    let key_password = secret(keys::SSL_KEY_PASSWORD)?;
    let inline = (secret(keys::SSL_KEYSTORE_KEY)?, secret(keys::SSL_KEYSTORE_CERTIFICATE_CHAIN)?);
    match (keys::SSL_KEYSTORE_LOCATION.among_given(settings)?, inline) {
        (None, (None, None)) => Ok(None),
        (Some(path), (None, None)) => {
            let password = secret(keys::SSL_KEYSTORE_PASSWORD)?;
            Identity::from_file(Path::new(&path), password.as_ref(), key_password.as_ref())
                .map(Some)
        }
        (None, (Some(key), Some(chain))) => {
            let text = [key.expose(), chain.expose()].join("\n");
            let identity = Identity::parse(text.as_bytes(), None, key_password.as_ref());
            identity.map(Some).map_err(|fault| {
                Error(format!("ssl.keystore.key with ssl.keystore.certificate.chain {fault}"))
            })
        }
        _ => refuse!(
            "the key is given in part, or twice; set either ssl.keystore.location, or both \
             ssl.keystore.key and ssl.keystore.certificate.chain"
        ),
    }
}

fn trust(settings: &Properties) -> Result<Option<Trust>, Error> {
    check_type(settings, keys::SSL_TRUSTSTORE_TYPE)?;
    let path = keys::SSL_TRUSTSTORE_LOCATION.among_given(settings)?;
    match (path, keys::SSL_TRUSTSTORE_CERTIFICATES.among_given(settings)?) {
        (None, None) => Ok(None),
        (Some(path), None) => {
            let password = keys::SSL_TRUSTSTORE_PASSWORD.among_given(settings)?.map(Secret::from);
            Trust::from_file(Path::new(&path), password.as_ref()).map(Some)
        }
        (None, Some(text)) => Trust::parse(text.as_bytes(), None)
            .map(Some)
            .map_err(|fault| Error(format!("ssl.truststore.certificates {fault}"))),
        (Some(_), Some(_)) => {
            refuse!(
                "ssl.truststore.location and ssl.truststore.certificates are both set; keep one"
            )
        }
    }
}

fn check_type(settings: &Properties, key: Key<String>) -> Result<(), Error> {
    match key.among_given(settings)?.to_ascii_uppercase().as_str() {
        "JKS" | "PKCS12" | "PEM" => Ok(()),
        other => refuse!("{} is {other:?}; convert the store to JKS, PKCS12 or PEM", key.name()),
    }
}

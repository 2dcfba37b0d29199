//! How a Kafka client reaches a broker.

use std::fmt;

use zooka_config::{Properties, is_honoured, keys};
use zooka_types::SecurityProtocol;

use crate::jaas::{Jaas, Module};
use crate::sasl::{Credentials, Mechanism};
use crate::tls::{self, Tls};
use crate::{Error, Secret, refuse};

/// The default is plaintext.
#[derive(Clone, Default)]
pub struct ClientSecurity {
    pub tls: Option<tls::Client>,
    pub credentials: Option<Credentials>,
}

impl ClientSecurity {
    /// Reads the keys of Kafka's Java client.
    pub fn from_properties(settings: &Properties) -> Result<ClientSecurity, Error> {
        let name = settings.get("security.protocol").map_or("PLAINTEXT", String::as_str);
        let Some(protocol) = SecurityProtocol::from_name(name) else {
            let names = SecurityProtocol::ALL.map(SecurityProtocol::name).join(", ");
            refuse!("security.protocol is {name:?}; set it to one of {names}");
        };
        let mut security = ClientSecurity::default();
        if matches!(protocol, SecurityProtocol::Ssl | SecurityProtocol::SaslSsl) {
            security.tls = Some(Tls::from_settings(settings)?.client_by(settings)?);
        }
        if matches!(protocol, SecurityProtocol::SaslPlaintext | SecurityProtocol::SaslSsl) {
            let name = settings.get("sasl.mechanism").map_or("GSSAPI", String::as_str);
            let mechanism = Mechanism::parse("sasl.mechanism", name)?;
            let modules = match keys::SASL_JAAS_CONFIG.among_given(settings)? {
                Some(text) => vec![inline_module("sasl.jaas.config", &text)?],
                None => Jaas::from_environment()?.section("KafkaClient").to_vec(),
            };
            security.credentials = Some(Credentials::new(mechanism, settings, &modules)?);
        }
        Ok(security)
    }

    /// Whether `from_properties` goes by this key.
    pub fn reads(key: &str) -> bool {
        let is_shared = key.starts_with("ssl.") || key.starts_with("sasl.");
        matches!(key, "security.protocol" | "sasl.mechanism") || (is_shared && is_honoured(key))
    }

    /// The same TLS with another login. For OAUTHBEARER the password is the token.
    pub fn with_password(&self, mechanism: Mechanism, user: &str, password: Secret) -> Self {
        let credentials = Some(Credentials::password(mechanism, user, password));
        ClientSecurity { tls: self.tls.clone(), credentials }
    }

    pub fn protocol(&self) -> SecurityProtocol {
        match (&self.credentials, &self.tls) {
            (None, None) => SecurityProtocol::Plaintext,
            (None, Some(_)) => SecurityProtocol::Ssl,
            (Some(_), None) => SecurityProtocol::SaslPlaintext,
            (Some(_), Some(_)) => SecurityProtocol::SaslSsl,
        }
    }
}

impl fmt::Debug for ClientSecurity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.protocol().name())
    }
}

pub(crate) fn inline_module(key: &str, text: &str) -> Result<Module, Error> {
    Module::parse(text).map_err(|error| Error(format!("{key}, {error}")))
}

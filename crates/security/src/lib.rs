//! Who is at the other end of a connection: TLS, SASL, and the files that configure them.
//!
//! It knows Kafka's and ZooKeeper's settings, and nothing of their requests.
//!
//! Internal to zooka: nothing here is promised to stay.

mod client;
mod encoder;
pub mod jaas;
pub mod jvm;
mod listener;
mod mapping;
mod oauth;
mod principal;
mod renewing;
pub mod sasl;
mod secret;
mod stores;
#[cfg(test)]
mod tests;
pub mod tls;
pub mod tokens;
pub mod zookeeper;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use zooka_config::{ConfigError, Key, Properties};

pub use client::ClientSecurity;
pub use encoder::{Decoded, PasswordEncoder};
pub use listener::ListenerSecurity;
pub use principal::Principal;
pub use renewing::Renewing;
pub use secret::{Secret, same_secret};

/// One line with the cause and the remedy. It never holds a secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Error {
        Error(error.to_string())
    }
}

macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::Error(format!($($message)*)))
    };
}
use refuse;

/// 128 bits that nobody can guess, as printable text.
pub fn random_word() -> String {
    BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 16]>())
}

/// Whether `class` is one of Kafka's own with one of these last names.
fn is_kafkas(class: &str, names: &[&str]) -> bool {
    let rest = class.strip_prefix("org.apache.kafka.common.security.");
    rest.and_then(|rest| rest.rsplit(['.', '$']).next()).is_some_and(|name| names.contains(&name))
}

/// Refuses a Java class, unless it is one of those whose work zooka does itself.
fn check_class(
    settings: &Properties,
    key: Key<Option<String>>,
    ours: &[&str],
) -> Result<(), Error> {
    match key.among_given(settings)? {
        Some(class) if !class.is_empty() && !is_kafkas(&class, ours) => refuse!(
            "{} is {class:?}, and zooka runs no Java; remove the setting, or use Kafka's own {}",
            key.name(),
            ours.join(" or ")
        ),
        _ => Ok(()),
    }
}

fn check_modules(modules: &[jaas::Module]) -> Result<(), Error> {
    let ours = ["PlainLoginModule", "ScramLoginModule", "OAuthBearerLoginModule"];
    match modules.iter().find(|module| !is_kafkas(&module.class, &ours)) {
        Some(module) => refuse!(
            "the login module {:?} is not Kafka's {}, and zooka has no Kerberos and runs no Java; \
             remove it",
            module.class,
            ours.join(" or ")
        ),
        None => Ok(()),
    }
}

//! Logins and TLS as ZooKeeper's servers and clients are set up for them.

mod controller;
pub mod digest_md5;
pub mod operator;

use std::collections::BTreeMap;
use std::path::PathBuf;

use zooka_config::properties::{items, read_text};

pub use self::controller::ControllerSecurity;
use crate::jaas::{Jaas, Module};
use crate::tls::{Identity, Tls, Trust};
use crate::{Error, Secret};

/// Passwords by user.
pub type Users = BTreeMap<String, Secret>;

#[derive(Debug, Clone)]
pub struct Login {
    pub user: String,
    pub password: Secret,
}

impl Login {
    /// `None` if there is no such section.
    pub fn from_section(jaas: &Jaas, section: &str) -> Result<Option<Login>, Error> {
        let Some(module) = modules(jaas, section)?.first() else { return Ok(None) };
        let lacking =
            || Error(format!("the JAAS section {section} needs a username and a password"));
        Login::from_module(module).ok_or_else(lacking).map(Some)
    }

    pub fn from_module(module: &Module) -> Option<Login> {
        let user = module.option("username")?.expose().to_owned();
        Some(Login { user, password: module.option("password")?.clone() })
    }
}

/// The section's `user_NAME` options.
pub fn users(jaas: &Jaas, section: &str) -> Result<Users, Error> {
    let users = modules(jaas, section)?.iter().flat_map(Module::users);
    Ok(users.map(|(user, password)| (user.to_owned(), password.clone())).collect())
}

fn modules<'a>(jaas: &'a Jaas, section: &str) -> Result<&'a [Module], Error> {
    let modules = jaas.section(section);
    if modules.iter().any(|module| module.is("Krb5LoginModule")) {
        return Err(Error(format!(
            "the JAAS section {section} asks for Kerberos, which zooka does not have; use \
             DigestLoginModule, or certificates"
        )));
    }
    Ok(modules)
}

/// ZooKeeper's keys behind one prefix, such as `ssl.keyStore.location` behind `ssl.`.
#[derive(Clone)]
pub struct TlsSettings {
    key_store: Option<Store>,
    trust_store: Option<Store>,
    protocols: Vec<String>,
    cipher_suites: Vec<String>,
}

type Store = (PathBuf, Option<Secret>);

impl TlsSettings {
    pub fn new(
        prefix: &str,
        mut setting: impl FnMut(&str) -> Option<String>,
    ) -> Result<TlsSettings, Error> {
        let mut setting = |key: &str| setting(&format!("{prefix}{key}"));
        for key in ["crl", "ocsp", "context.supplier.class"] {
            if setting(key).is_some_and(|value| !value.eq_ignore_ascii_case("false")) {
                return Err(Error(format!("zooka cannot honour {prefix}{key}; remove it")));
            }
        }
        let mut store = |name: &str| {
            let [location, password, password_path, _told_by_content] =
                ["location", "password", "passwordPath", "type"]
                    .map(|key| setting(&format!("{name}.{key}")));
            let from_file = password_path.map(|path| read_text(path.as_ref(), 1)).transpose()?;
            let from_file = from_file.map(|text| text.trim_end_matches(['\r', '\n']).to_owned());
            let password = from_file.or(password).map(Secret::from);
            Ok::<_, Error>(location.map(|location| (location.into(), password)))
        };
        let (key_store, trust_store) = (store("keyStore")?, store("trustStore")?);
        // It names only the version that Java prefers.
        setting("protocol");
        let [protocols, cipher_suites] = ["enabledProtocols", "ciphersuites"]
            .map(|key| items(&setting(key).unwrap_or_default()).map(str::to_owned).collect());
        Ok(TlsSettings { key_store, trust_store, protocols, cipher_suites })
    }

    pub fn files(&self) -> Vec<PathBuf> {
        self.key_store.iter().chain(&self.trust_store).map(|(path, _)| path.clone()).collect()
    }

    pub fn load(&self) -> Result<Tls, Error> {
        let identity = |(path, password): &Store| {
            Identity::from_file(path, password.as_ref(), password.as_ref())
        };
        let trust = |(path, password): &Store| Trust::from_file(path, password.as_ref());
        Ok(Tls {
            identity: self.key_store.as_ref().map(identity).transpose()?,
            trust: self.trust_store.as_ref().map(trust).transpose()?,
            protocols: self.protocols.clone(),
            cipher_suites: self.cipher_suites.clone(),
        })
    }
}

//! TLS for servers and clients, set up in Java's terms.

mod settings;
mod stream;
mod verify;

use std::sync::Arc;

use rustls::client::{ResolvesClientCert, Resumption};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::UnixTime;
use rustls::server::NoServerSessionStorage;
use rustls::server::danger::ClientCertVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{
    ClientConfig, ServerConfig, SignatureScheme, SupportedCipherSuite, SupportedProtocolVersion,
};

pub use self::stream::Stream;
use self::verify::Verifier;
use crate::stores::x509::Certificate;
pub use crate::stores::{Fault, Identity, Trust};
use crate::{Error, refuse};

/// What one side of TLS is given.
#[derive(Clone, Default)]
pub struct Tls {
    pub identity: Option<Identity>,
    /// With none, the system's authorities are trusted.
    pub trust: Option<Trust>,
    /// By Java's names. Empty means all, and names that rustls lacks are passed over.
    pub protocols: Vec<String>,
    /// The same, in the order that a server prefers.
    pub cipher_suites: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ClientAuth {
    None,
    Requested,
    Required,
}

#[derive(Clone)]
pub struct Server(Arc<ServerConfig>);

#[derive(Clone)]
pub struct Client(Arc<ClientConfig>);

type Versions = Vec<&'static SupportedProtocolVersion>;

impl Tls {
    pub fn server(&self, client_auth: ClientAuth) -> Result<Server, Error> {
        let Some(identity) = &self.identity else {
            refuse!("TLS needs a private key and its certificate; name a key store");
        };
        let (provider, versions) = self.provider()?;
        let builder = ServerConfig::builder_with_provider(provider.clone());
        let builder = builder.with_protocol_versions(&versions).map_err(unusable)?;
        let builder = if client_auth == ClientAuth::None {
            builder.with_no_client_auth()
        } else {
            let mut verifier = self.verifier(&provider)?;
            verifier.client_auth = client_auth;
            builder.with_client_cert_verifier(Arc::new(verifier))
        };
        let mut config =
            builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(identity.0.clone())));
        config.ignore_client_order = true;
        // Connections are long, and a resumed one would not have its certificate checked again.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(Server(Arc::new(config)))
    }

    pub fn client(&self, check_host: bool) -> Result<Client, Error> {
        let (provider, versions) = self.provider()?;
        let mut verifier = self.verifier(&provider)?;
        verifier.checks_host = check_host;
        let mut config = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions)
            .map_err(unusable)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_client_cert_resolver(Arc::new(OwnCertificate(
                self.identity.clone().map(|it| it.0),
            )));
        config.resumption = Resumption::disabled();
        Ok(Client(Arc::new(config)))
    }

    /// Whether this side would take `other` for a server and, with `as_client`, for a client.
    pub(crate) fn check_trusts(&self, other: &Tls, as_client: bool) -> Result<(), Error> {
        let chain = other.identity.as_ref().and_then(|identity| identity.0.cert.split_first());
        let Some((leaf, issuers)) = chain else { return Ok(()) };
        let (verifier, now) = (self.verifier(&self.provider()?.0)?, UnixTime::now());
        let mut outcome = verifier.check_server(leaf, issuers, now);
        if as_client {
            outcome = outcome.and(verifier.verify_client_cert(leaf, issuers, now).map(drop));
        }
        outcome.map_err(|error| {
            Error(format!(
                "brokers would not accept each other's certificate ({error}); it must be current, \
                 and its issuer must be in the trust store"
            ))
        })
    }

    fn verifier(&self, provider: &Arc<CryptoProvider>) -> Result<Verifier, Error> {
        Ok(Verifier::new(&self.trust.clone().map_or_else(Trust::default_store, Ok)?, provider))
    }

    fn provider(&self) -> Result<(Arc<CryptoProvider>, Versions), Error> {
        crate::jvm::JvmOptions::from_environment().check_supported()?;
        let mut provider = ring();
        let all = provider.cipher_suites.clone();
        if !self.cipher_suites.is_empty() {
            let find =
                |name: &String| all.iter().find(|it| java_name(it).eq_ignore_ascii_case(name));
            provider.cipher_suites = self.cipher_suites.iter().filter_map(find).copied().collect();
        }
        let is_asked = |name: &str| {
            self.protocols.is_empty()
                || self.protocols.iter().any(|it| it.eq_ignore_ascii_case(name))
        };
        let named = [("TLSv1.3", &TLS13), ("TLSv1.2", &TLS12)].into_iter();
        let mut versions: Versions = named.filter(|row| is_asked(row.0)).map(|row| row.1).collect();
        if versions.is_empty() {
            refuse!(
                "zooka has none of the protocols {:?}; allow TLSv1.2 or TLSv1.3",
                self.protocols
            );
        }
        versions.retain(|version| provider.cipher_suites.iter().any(|it| it.version() == *version));
        if versions.is_empty() {
            refuse!(
                "zooka has none of the cipher suites {:?} for the allowed protocols; choose from {}",
                self.cipher_suites,
                Vec::from_iter(all.iter().map(java_name)).join(", ")
            );
        }
        Ok((Arc::new(provider), versions))
    }
}

#[allow(deprecated, reason = "it lacks post-quantum key exchange, as Kafka's Java does")]
pub(crate) fn ring() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn java_name(suite: &SupportedCipherSuite) -> String {
    suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_")
}

fn unusable(error: rustls::Error) -> Error {
    Error(format!("cannot set up TLS: {error}; check the protocols and cipher suites"))
}

/// Like Java, it shows its certificate only to a server that names one of its issuers, or none.
#[derive(Debug)]
struct OwnCertificate(Option<Arc<CertifiedKey>>);

impl ResolvesClientCert for OwnCertificate {
    fn resolve(&self, wanted: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.0.clone().filter(|own| {
            let mut chain = own.cert.iter().filter_map(|der| Certificate::parse(der));
            wanted.is_empty()
                || chain.any(|it| {
                    wanted.contains(&it.issuer.whole) || wanted.contains(&it.subject.whole)
                })
        })
    }

    fn has_certs(&self) -> bool {
        self.0.is_some()
    }
}

//! How a client proves itself to ZooKeeper, from Kafka's settings or ZooKeeper's own.

use std::fmt;
use std::io;
use std::path::Path;

use tokio::net::TcpStream;
use zooka_config::{BrokerConfig, keys, properties};
use zooka_security::jaas::{self, Jaas};
use zooka_security::tls::Stream;
use zooka_security::zookeeper::{Login, TlsSettings};
use zooka_security::{Error, Renewing, tls};
use zooka_types::HostPort;

#[derive(Clone, Default)]
pub struct Security {
    pub tls: Option<Renewing<tls::Client>>,
    pub login: Option<Login>,
    /// Gives new znodes Kafka's ACLs, as `zookeeper.set.acl` does.
    pub protects_nodes: bool,
}

impl fmt::Debug for Security {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TLS: {}, login: {:?}", self.tls.is_some(), self.login)
    }
}

impl Security {
    /// `given` looks a key up. What it lacks may come from Java's `-D` switches in the environment.
    /// As with Kafka's tools, whoever has a login or a certificate protects what it creates.
    pub fn new(given: impl Fn(&str) -> Option<String>) -> Result<Security, Error> {
        let setting = |key: &str| {
            let found = in_kafkas_words(key, &given).or_else(|| given(key));
            found.or_else(|| jaas::property(key)).filter(|value| !value.is_empty())
        };
        let switch = |key: &str, default: bool| match setting(key) {
            None => Ok(default),
            Some(value) => value
                .to_lowercase()
                .parse()
                .map_err(|_| Error(format!("{key} is {value:?}; set it to true or false"))),
        };
        let mut security = Security::default();
        if switch("zookeeper.sasl.client", true)? {
            let section = setting("zookeeper.sasl.clientconfig").unwrap_or("Client".to_owned());
            security.login = Login::from_section(&Jaas::from_environment()?, &section)?;
            security.protects_nodes = security.login.is_some();
        }
        if switch("zookeeper.client.secure", false)? {
            let stores = TlsSettings::new("zookeeper.ssl.", setting)?;
            let checks_host = switch("zookeeper.ssl.hostnameVerification", true)?;
            security.protects_nodes |= stores.load()?.identity.is_some();
            let tls = Renewing::new(stores.files(), move || stores.load()?.client(checks_host));
            security.tls = Some(tls?);
        }
        Ok(security)
    }

    /// For a broker with `zookeeper.connect`.
    pub fn of_broker(config: &BrokerConfig) -> Result<Security, Error> {
        let given = config.given();
        let security = Security::new(|key| given.get(key).cloned())?;
        let protects_nodes = config.get(keys::ZOOKEEPER_SET_ACL);
        if protects_nodes && !security.protects_nodes {
            return Err(Error(
                "zookeeper.set.acl needs someone to own the znodes; add a section named Client to \
                 the JAAS file in KAFKA_OPTS, or set zookeeper.ssl.client.enable and \
                 zookeeper.ssl.keystore.location"
                    .to_owned(),
            ));
        }
        Ok(Security { protects_nodes, ..security })
    }

    /// Begins TLS on a new connection, if the ensemble needs that.
    pub async fn wrap(&self, stream: TcpStream, to: &HostPort) -> io::Result<Stream> {
        Stream::connect(stream, &to.host, self.tls.as_ref().map(Renewing::current).as_ref()).await
    }

    /// From a tool's `--zk-tls-config-file`, if it has one.
    pub fn from_file(file: Option<&Path>) -> Result<Security, Error> {
        let given = file.map(properties::read).transpose()?.unwrap_or_default();
        Security::new(|key| given.get(key).cloned())
    }
}

/// Kafka has names of its own for ZooKeeper's keys.
fn in_kafkas_words(key: &str, given: impl Fn(&str) -> Option<String>) -> Option<String> {
    given(match key.strip_prefix("zookeeper.")? {
        "client.secure" => keys::ZOOKEEPER_SSL_CLIENT_ENABLE.name(),
        "ssl.keyStore.location" => keys::ZOOKEEPER_SSL_KEYSTORE_LOCATION.name(),
        "ssl.keyStore.password" => keys::ZOOKEEPER_SSL_KEYSTORE_PASSWORD.name(),
        "ssl.keyStore.type" => keys::ZOOKEEPER_SSL_KEYSTORE_TYPE.name(),
        "ssl.trustStore.location" => keys::ZOOKEEPER_SSL_TRUSTSTORE_LOCATION.name(),
        "ssl.trustStore.password" => keys::ZOOKEEPER_SSL_TRUSTSTORE_PASSWORD.name(),
        "ssl.trustStore.type" => keys::ZOOKEEPER_SSL_TRUSTSTORE_TYPE.name(),
        "ssl.enabledProtocols" => keys::ZOOKEEPER_SSL_ENABLED_PROTOCOLS.name(),
        "ssl.ciphersuites" => keys::ZOOKEEPER_SSL_CIPHER_SUITES.name(),
        "ssl.crl" => "zookeeper.ssl.crl.enable",
        "ssl.ocsp" => "zookeeper.ssl.ocsp.enable",
        "ssl.hostnameVerification" => {
            let algorithm = given(keys::ZOOKEEPER_SSL_ENDPOINT_IDENTIFICATION_ALGORITHM.name())?;
            return Some((!algorithm.is_empty()).to_string());
        }
        _ => return None,
    })
}

//! What one listener of a broker asks of its clients, and how the broker reaches others on it.

use std::sync::Arc;
use std::time::Duration;

use zooka_config::{BrokerConfig, Properties, keys};
use zooka_types::{Endpoint, ListenerName, SecurityProtocol};

use crate::client::inline_module;
use crate::jaas::{Jaas, Module};
use crate::mapping::MappingRules;
use crate::sasl::{Credentials, Mechanism, Offer};
use crate::tls::{self, ClientAuth, Stream, Tls, Trust};
use crate::{ClientSecurity, Error, Principal, check_class, refuse};

pub struct ListenerSecurity {
    pub tls: Option<tls::Server>,
    /// Empty unless the listener has SASL.
    pub offers: Vec<Arc<Offer>>,
    /// Plaintext unless brokers use this listener among themselves.
    pub as_broker: ClientSecurity,
    /// For a client in this process: it trusts this very listener, and shows nothing of its own.
    pub as_visitor: ClientSecurity,
    /// For that client, with the other brokers' listeners of this name.
    pub as_visitor_elsewhere: ClientSecurity,
    /// The largest frame of a client that has yet to log in.
    pub max_login_bytes: usize,
    /// The pause before a failed login is answered.
    pub failure_delay: Duration,
    /// What `offers` and the broker's credentials were made from.
    sasl_settings: Properties,
    rules: Option<MappingRules>,
    stores: Tls,
    client_auth: ClientAuth,
}

impl ListenerSecurity {
    pub fn needs_certificate(&self) -> bool {
        self.client_auth == ClientAuth::Required
    }

    /// Reads the stores from their files. `previous` is what it replaces on a running broker.
    pub fn new(
        config: &BrokerConfig,
        endpoint: &Endpoint,
        jaas: &Jaas,
        previous: Option<&ListenerSecurity>,
    ) -> Result<ListenerSecurity, Error> {
        let name = &endpoint.listener;
        let setup = Setup {
            config,
            name,
            jaas,
            settings: config.of_listener(name, None),
            is_between_brokers: name == config.inter_broker_listener()
                || Some(name) == config.control_plane_listener(),
        };
        let built = setup.build(endpoint.protocol, previous);
        built.map_err(|error| Error(format!("listener {name}: {error}")))
    }

    /// Who is there once TLS is set up. A login, where there is one, has the last word.
    pub fn principal(&self, stream: &Stream) -> Result<Principal, Error> {
        let (Some(rules), Some(subject)) = (&self.rules, stream.peer_subject()) else {
            return Ok(Principal::anonymous());
        };
        rules.principal(&subject).ok_or_else(|| {
            Error(format!(
                "none of ssl.principal.mapping.rules fits {subject:?}; add a rule for it"
            ))
        })
    }
}

pub(crate) fn login_modules(
    config: &BrokerConfig,
    name: &ListenerName,
    jaas: &Jaas,
    mechanism: Mechanism,
) -> Result<Vec<Module>, Error> {
    let setup = Setup { config, name, jaas, settings: Properties::new(), is_between_brokers: true };
    Ok(setup.of_mechanism(mechanism)?.1)
}

struct Setup<'a> {
    config: &'a BrokerConfig,
    name: &'a ListenerName,
    jaas: &'a Jaas,
    settings: Properties,
    is_between_brokers: bool,
}

impl Setup<'_> {
    fn build(
        &self,
        protocol: SecurityProtocol,
        previous: Option<&ListenerSecurity>,
    ) -> Result<ListenerSecurity, Error> {
        use SecurityProtocol::{Plaintext, SaslPlaintext, SaslSsl, Ssl};
        let max_login_bytes = keys::SASL_SERVER_MAX_RECEIVE_SIZE.among_given(&self.settings)?;
        let mut sasl_settings = self.settings.clone();
        sasl_settings.retain(|name, _| name.contains("sasl."));
        let mut listener = ListenerSecurity {
            max_login_bytes: usize::try_from(max_login_bytes).unwrap_or(usize::MAX),
            failure_delay: self.config.get(keys::CONNECTION_FAILED_AUTHENTICATION_DELAY_MS),
            sasl_settings,
            tls: None,
            offers: Vec::new(),
            as_broker: ClientSecurity::default(),
            as_visitor: ClientSecurity::default(),
            as_visitor_elsewhere: ClientSecurity::default(),
            rules: None,
            stores: Tls::default(),
            client_auth: ClientAuth::None,
        };
        let has_acls = self.settings.get("authorizer.class.name").is_some_and(|it| !it.is_empty());
        if protocol != Plaintext || has_acls {
            let own = ["DefaultKafkaPrincipalBuilder"];
            check_class(&self.settings, keys::PRINCIPAL_BUILDER_CLASS, &own)?;
        }
        if protocol == Ssl {
            let rules = keys::SSL_PRINCIPAL_MAPPING_RULES.among_given(&self.settings)?;
            listener.rules = Some(MappingRules::parse(&rules)?);
        }
        if matches!(protocol, Ssl | SaslSsl) {
            self.add_tls(&mut listener, protocol == SaslSsl)?;
            previous.map_or(Ok(()), |previous| self.check_successor(previous, &listener))?;
        }
        // Keys and tokens that were fetched stay, since their provider may be away now.
        if let Some(previous) = previous.filter(|it| it.sasl_settings == listener.sasl_settings) {
            listener.offers.clone_from(&previous.offers);
            listener.as_broker.credentials.clone_from(&previous.as_broker.credentials);
        } else if matches!(protocol, SaslPlaintext | SaslSsl) {
            self.add_sasl(&mut listener)?;
        }
        Ok(listener)
    }

    fn add_tls(&self, listener: &mut ListenerSecurity, has_sasl: bool) -> Result<(), Error> {
        let stores = Tls::from_settings(&self.settings)?;
        let Some(identity) = &stores.identity else {
            refuse!("TLS needs a private key and its certificate; set ssl.keystore.location");
        };
        // As in Kafka, a listener with SASL asks for certificates only if it is told so by name.
        let key = keys::SSL_CLIENT_AUTH;
        let applies = !has_sasl || self.settings.contains_key(&self.prefixed(key.name()));
        listener.client_auth = match key.among_given(&self.settings)?.as_str() {
            "required" if applies => ClientAuth::Required,
            "requested" if applies => ClientAuth::Requested,
            _ => ClientAuth::None,
        };
        listener.tls = Some(stores.server(listener.client_auth)?);
        let itself = Some(Trust(identity.0.cert.iter().take(1).cloned().collect()));
        let visitor = Tls { identity: None, trust: itself, ..stores.clone() };
        listener.as_visitor.tls = Some(visitor.client(false)?);
        // A listener for clients often has no trust store. Its peers then share its issuer.
        let own_chain = || Trust(identity.0.cert.iter().cloned().collect());
        let visitor =
            Tls { trust: Some(stores.trust.clone().unwrap_or_else(own_chain)), ..visitor };
        listener.as_visitor_elsewhere.tls = Some(visitor.client_by(&self.settings)?);
        if self.is_between_brokers {
            stores.check_trusts(&stores, listener.client_auth == ClientAuth::Required)?;
            listener.as_broker.tls = Some(stores.client_by(&self.settings)?);
        }
        listener.stores = stores;
        Ok(())
    }

    /// A new certificate must not lock out the clients and brokers that took the old one.
    fn check_successor(&self, old: &ListenerSecurity, new: &ListenerSecurity) -> Result<(), Error> {
        let certificates = [old, new].map(|it| it.stores.identity.as_ref()?.certificate());
        let [Some(before), Some(after)] = certificates else { return Ok(()) };
        let (subject, old_subject) = (after.subject_name(), before.subject_name());
        if subject != old_subject && !self.config.get(keys::SSL_ALLOW_DN_CHANGES) {
            refuse!(
                "the new certificate is for {:?}, and the old one for {:?}; keep the subject, or \
                 restart, or start with ssl.allow.dn.changes=true",
                subject.unwrap_or_default(),
                old_subject.unwrap_or_default()
            );
        }
        let keeps_hosts = before.hosts.iter().all(|host| after.hosts.contains(host));
        if !keeps_hosts && !self.config.get(keys::SSL_ALLOW_SAN_CHANGES) {
            refuse!(
                "the new certificate lacks a host name of the old one; keep them all, or restart, \
                 or start with ssl.allow.san.changes=true"
            );
        }
        if self.is_between_brokers {
            let as_client = new.client_auth == ClientAuth::Required;
            old.stores.check_trusts(&new.stores, as_client)?;
            // An old certificate that has expired is the very reason for a new one.
            if old.stores.check_trusts(&old.stores, as_client).is_ok() {
                new.stores.check_trusts(&old.stores, as_client)?;
            }
        }
        Ok(())
    }

    fn add_sasl(&self, listener: &mut ListenerSecurity) -> Result<(), Error> {
        let enabled = keys::SASL_ENABLED_MECHANISMS;
        for name in enabled.among_given(&self.settings)? {
            let mechanism = Mechanism::parse(enabled.name(), &name)?;
            let (settings, modules) = self.of_mechanism(mechanism)?;
            let offer = Offer::new(mechanism, &settings, &modules)?;
            if offer.admits_nobody() && modules.is_empty() {
                refuse!(
                    "PLAIN has no users; give them as user_NAME=\"password\" in {}, or in the \
                     section KafkaServer of a JAAS file named in KAFKA_OPTS",
                    self.prefixed("plain.sasl.jaas.config")
                );
            }
            listener.offers.push(Arc::new(offer));
        }
        if listener.offers.is_empty() {
            refuse!("{} is empty; name a mechanism, such as SCRAM-SHA-512", enabled.name());
        }
        if self.is_between_brokers {
            let key = keys::SASL_MECHANISM_INTER_BROKER_PROTOCOL;
            let mechanism = Mechanism::parse(key.name(), &key.among_given(&self.settings)?)?;
            if !listener.offers.iter().any(|offer| offer.mechanism == mechanism) {
                refuse!("{} is {mechanism}; add that to {}", key.name(), enabled.name());
            }
            let (settings, modules) = self.of_mechanism(mechanism)?;
            listener.as_broker.credentials =
                Some(Credentials::new(mechanism, &settings, &modules)?);
        }
        Ok(())
    }

    /// The modules are from the first of Kafka's three places that has any.
    fn of_mechanism(&self, mechanism: Mechanism) -> Result<(Properties, Vec<Module>), Error> {
        let settings = self.config.of_listener(self.name, Some(mechanism.name()));
        let key = self.prefixed(&format!("{mechanism}.{}", keys::SASL_JAAS_CONFIG.name()));
        let modules =
            match (settings.get(&key), self.jaas.section(&format!("{}.KafkaServer", self.name))) {
                (Some(text), _) => vec![inline_module(&key, text)?],
                (None, []) => self.jaas.section("KafkaServer").to_vec(),
                (None, own) => own.to_vec(),
            };
        Ok((settings, modules))
    }

    fn prefixed(&self, key: &str) -> String {
        format!("listener.name.{}.{key}", self.name).to_ascii_lowercase()
    }
}

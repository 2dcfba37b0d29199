//! The controller listener of a cluster that is set up as KRaft's. Keepers serve it, so its TLS
//! stays as it is, and its SASL users log in by DIGEST-MD5.

use std::path::PathBuf;

use zooka_config::{BrokerConfig, Properties, keys};
use zooka_types::{ListenerName, SecurityProtocol};

use super::{Login, Users};
use crate::jaas::{Jaas, Module};
use crate::listener::login_modules;
use crate::mapping::MappingRules;
use crate::sasl::Mechanism;
use crate::tls::{self, ClientAuth, Tls};
use crate::{Error, Principal, Renewing, check_modules, refuse};

#[derive(Default)]
pub struct ControllerSecurity {
    /// Only a voter has it.
    pub server: Option<Renewing<tls::Server>>,
    pub client: Option<Renewing<tls::Client>>,
    pub login: Option<Login>,
    pub users: Users,
    /// Who this node is, if the listener tells nodes from strangers.
    pub principal: Option<Principal>,
    /// Set if it is certificates that tell.
    rules: Option<MappingRules>,
}

impl ControllerSecurity {
    pub fn new(config: &BrokerConfig, jaas: &Jaas) -> Result<ControllerSecurity, Error> {
        use SecurityProtocol::{SaslPlaintext, SaslSsl, Ssl};
        let mut security = ControllerSecurity::default();
        let Some(quorum) = config.quorum() else { return Ok(security) };
        let (name, protocol) = (&quorum.listener_name, quorum.protocol);
        let named = |error| Error(format!("listener {name}: {error}"));
        let settings = config.of_listener(name, None);
        if matches!(protocol, SaslPlaintext | SaslSsl) {
            security.add_logins(config, name, jaas, &settings).map_err(named)?;
        }
        if matches!(protocol, Ssl | SaslSsl) {
            security.add_tls(name, settings, quorum.listener.is_some()).map_err(named)?;
        }
        Ok(security)
    }

    /// Who an identity of ZooKeeper's is on this listener, if it counts here.
    pub fn principal_of(&self, scheme: &str, id: &str) -> Option<Principal> {
        match scheme {
            "sasl" => self.users.contains_key(id).then(|| Principal::user(id)),
            "x509" => self.rules.as_ref()?.principal(id),
            _ => None,
        }
    }

    fn add_logins(
        &mut self,
        config: &BrokerConfig,
        name: &ListenerName,
        jaas: &Jaas,
        settings: &Properties,
    ) -> Result<(), Error> {
        let key = keys::SASL_MECHANISM_CONTROLLER_PROTOCOL;
        let mechanism = Mechanism::parse(key.name(), &key.among_given(settings)?)?;
        let modules = login_modules(config, name, jaas, mechanism)?;
        check_modules(&modules)?;
        let Some(login) = modules.iter().find_map(Login::from_module) else {
            refuse!(
                "nodes prove who they are by a password; set {}=PLAIN, and give username, password \
                 and each node's user_NAME in listener.name.{}.plain.sasl.jaas.config",
                key.name(),
                name.as_str().to_lowercase()
            );
        };
        let users = modules.iter().flat_map(Module::users);
        self.users = users.map(|(user, password)| (user.to_owned(), password.clone())).collect();
        self.users.entry(login.user.clone()).or_insert_with(|| login.password.clone());
        self.principal = Some(Principal::user(&login.user));
        self.login = Some(login);
        Ok(())
    }

    fn add_tls(
        &mut self,
        name: &ListenerName,
        settings: Properties,
        is_voter: bool,
    ) -> Result<(), Error> {
        let key = keys::SSL_CLIENT_AUTH;
        // As in Kafka, a listener with SASL asks for certificates only if it is told so by name.
        let by_name = format!("listener.name.{name}.{}", key.name()).to_ascii_lowercase();
        let applies = self.login.is_none() || settings.contains_key(&by_name);
        let client_auth = match key.among_given(&settings)?.as_str() {
            "required" if applies => ClientAuth::Required,
            "requested" if applies => ClientAuth::Requested,
            _ => ClientAuth::None,
        };
        let stores = Tls::from_settings(&settings)?;
        let subject = stores.identity.as_ref().and_then(|own| own.certificate()?.subject_name());
        // The system's authorities would let anyone in who can buy a certificate.
        let is_checked = client_auth != ClientAuth::None && stores.trust.is_some();
        if let Some(subject) = subject.filter(|_| is_checked && self.login.is_none()) {
            let rules = keys::SSL_PRINCIPAL_MAPPING_RULES.among_given(&settings)?;
            let rules = self.rules.insert(MappingRules::parse(&rules)?);
            let Some(principal) = rules.principal(&subject) else {
                refuse!("none of ssl.principal.mapping.rules fits {subject:?}; add a rule for it");
            };
            self.principal = Some(principal);
        }
        let files = [keys::SSL_KEYSTORE_LOCATION, keys::SSL_TRUSTSTORE_LOCATION];
        let files = files.iter().filter_map(|key| settings.get(key.name()));
        let files = Vec::from_iter(files.map(PathBuf::from));
        if is_voter {
            let settings = settings.clone();
            let make = move || Tls::from_settings(&settings)?.server(client_auth);
            self.server = Some(Renewing::new(files.clone(), make)?);
        }
        let make = move || Tls::from_settings(&settings)?.client_by(&settings);
        self.client = Some(Renewing::new(files, make)?);
        Ok(())
    }
}

//! What a broker knows people by: each listener's TLS and SASL, SCRAM users, delegation tokens.

pub(crate) mod passwords;
pub(crate) mod tokens;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::{Mutex, RwLock};
use zooka_config::{BrokerConfig, Properties};
use zooka_security::jaas::Jaas;
use zooka_security::sasl::scram::{self, Credential, Hash};
use zooka_security::sasl::{Accounts, Mechanism, TokenAccount};
use zooka_security::{ClientSecurity, Error, ListenerSecurity};
use zooka_types::{BrokerId, HostPort, ListenerName, SecurityProtocol, Time};
use zooka_wire::ClientError;
use zooka_znodes::ConfigEntity;

use self::tokens::Tokens;
use crate::broker::blocking;
use crate::{Broker, Server};

type Listeners = HashMap<ListenerName, Arc<ListenerSecurity>>;

pub(crate) struct Logins {
    jaas: Jaas,
    /// Has every listener of the broker.
    listeners: ArcSwap<Listeners>,
    /// With a credential in the place that its hash has in `Hash::ALL`.
    users: RwLock<HashMap<String, [Option<Credential>; 2]>>,
    quiet_until: Mutex<Time>,
    /// `None` without `delegation.token.secret.key`.
    pub tokens: Option<Arc<Tokens>>,
}

impl Logins {
    /// Reads the stores and the JAAS file.
    pub fn new(config: &BrokerConfig) -> Result<Logins, Error> {
        use SecurityProtocol::{SaslPlaintext, SaslSsl};
        let has_sasl =
            config.listeners().iter().any(|it| matches!(it.protocol, SaslPlaintext | SaslSsl));
        let logins = Logins {
            jaas: if has_sasl { Jaas::from_environment()? } else { Jaas::default() },
            listeners: Default::default(),
            users: Default::default(),
            quiet_until: Mutex::new(Time(0)),
            tokens: Tokens::new(config),
        };
        logins.listeners.store(Arc::new(logins.build(config)?));
        Ok(logins)
    }

    pub fn listener(&self, name: &ListenerName) -> Arc<ListenerSecurity> {
        self.listeners.load()[name].clone()
    }

    /// What the listeners would be under `config`, if that may replace what they are.
    pub fn build(&self, config: &BrokerConfig) -> Result<Listeners, Error> {
        let previous = self.listeners.load();
        let built = config.listeners().iter().map(|endpoint| {
            let previous = previous.get(&endpoint.listener).map(Arc::as_ref);
            let security = ListenerSecurity::new(config, endpoint, &self.jaas, previous)?;
            Ok((endpoint.listener.clone(), Arc::new(security)))
        });
        built.collect()
    }

    /// Warns if TLS or a login keeps us from another broker. Callers retry, and tell of little.
    pub fn report_failure(&self, broker: BrokerId, error: &ClientError) {
        const PAUSE: Duration = Duration::from_secs(30);
        let mut quiet_until = self.quiet_until.lock();
        if error.is_about_security() && *quiet_until <= Time::now() {
            *quiet_until = Time::now() + PAUSE;
            tracing::warn!("cannot connect to broker {broker}: {error}");
        }
    }

    /// Takes the credentials among the settings of users. `is_all` drops those of any other user.
    pub fn set_users<'a>(
        &self,
        entities: impl Iterator<Item = (&'a ConfigEntity, &'a Properties)>,
        is_all: bool,
    ) {
        let mut users = self.users.write();
        if is_all {
            users.clear();
        }
        for (entity, settings) in entities {
            let ConfigEntity::User(Some(name)) = entity else { continue };
            let credentials = Hash::ALL
                .map(|hash| Credential::from_stored(settings.get(hash.mechanism().name())?));
            if credentials.iter().any(Option::is_some) {
                users.insert(name.clone(), credentials);
            } else {
                users.remove(name);
            }
        }
    }
}

/// Names a SCRAM credential among a user's `settings` that does not parse.
pub(crate) fn find_credential_error(settings: &Properties) -> Option<String> {
    let mechanism = Hash::ALL.into_iter().map(|hash| hash.mechanism().name()).find(|name| {
        settings.get(*name).is_some_and(|stored| Credential::from_stored(stored).is_none())
    })?;
    Some(format!("the {mechanism} credential is corrupt; set it again"))
}

impl Accounts for Logins {
    fn user(&self, hash: Hash, name: &str) -> Option<Credential> {
        self.users.read().get(name)?[hash.place()].clone()
    }

    fn token(&self, hash: Hash, id: &str) -> Option<TokenAccount> {
        self.tokens.as_ref()?.account(hash, id)
    }
}

/// How a client in this process enters by a listener. It has no login and no certificate.
pub struct VisitorAccess {
    pub own_address: HostPort,
    pub at_home: ClientSecurity,
    /// With the other brokers.
    pub elsewhere: ClientSecurity,
    pub mechanisms: Vec<Mechanism>,
    pub needs_certificate: bool,
}

impl Server {
    /// A function, since the listener's certificate can change. It keeps the broker in memory.
    pub fn visitor_access(
        &self,
        name: &ListenerName,
    ) -> Option<impl Fn() -> VisitorAccess + Send + Sync + use<>> {
        let own_address = self.broker.own_addresses.get(name)?.clone();
        let (broker, name) = (self.broker.clone(), name.clone());
        Some(move || {
            let listener = broker.logins.listener(&name);
            VisitorAccess {
                own_address: own_address.clone(),
                at_home: listener.as_visitor.clone(),
                elsewhere: listener.as_visitor_elsewhere.clone(),
                mechanisms: listener.offers.iter().map(|offer| offer.mechanism).collect(),
                needs_certificate: listener.needs_certificate(),
            }
        })
    }
}

/// Reads the stores again, for the connections that come from now on.
pub(crate) async fn reload(broker: &Arc<Broker>) {
    let own = broker.clone();
    match blocking(move || own.logins.build(&own.config())).await {
        Ok(listeners) => broker.logins.listeners.store(Arc::new(listeners)),
        Err(error) => {
            let error = broker.config().redact(error);
            tracing::error!("the listeners keep their certificates and logins: {error}");
        }
    }
    equip_probes(broker);
}

fn equip_probes(broker: &Broker) {
    let listener = broker.logins.listener(broker.config().inter_broker_listener());
    broker.membership.probe_with(listener.as_broker.clone());
}

/// Call it once the users are read, and before the broker registers.
pub(crate) async fn start(broker: &Broker) -> Result<(), zooka_zk::Error> {
    equip_probes(broker);
    for offer in broker.logins.listeners.load().values().flat_map(|it| it.offers.clone()) {
        tokio::spawn(async move { offer.prepare().await });
    }
    store_first_user(broker).await
}

/// Brokers that log in to each other by SCRAM need a user, and making one needs a login. Once the
/// cluster has any user this does nothing, so that a restart cannot bring back one that was removed.
async fn store_first_user(broker: &Broker) -> Result<(), zooka_zk::Error> {
    let listener = broker.logins.listener(broker.config().inter_broker_listener());
    let own = listener.as_broker.credentials.as_ref().and_then(|it| it.scram_user());
    let has_users =
        !broker.logins.users.read().is_empty() || broker.settings.has_unreadable_users();
    let Some((hash, name, password)) = own.filter(|_| !has_users) else {
        return Ok(());
    };
    let stored = Credential::new(hash, password, *scram::ITERATIONS.start()).to_stored();
    let entity = ConfigEntity::User(Some(name.to_owned()));
    let add = |settings: &mut Properties| {
        settings.entry(hash.mechanism().name().to_owned()).or_insert_with(|| stored.clone());
        Ok::<_, Infallible>(())
    };
    let Ok(()) = broker.zk.update_config(&entity, add).await?;
    tracing::info!("the cluster had no SCRAM user, and now has this broker's own, {name:?}");
    crate::settings::reload_quotas(broker, Some(vec![entity])).await
}

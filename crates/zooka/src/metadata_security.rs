//! How a node proves itself to its ZooKeeper, and whom the keeper inside it trusts.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, bail};
use zooka_config::{BrokerConfig, keys};
use zooka_keeper::machine::Identity;
use zooka_keeper::{Gate, Guard, PeerCredentials, PeerSecurity};
use zooka_security::jaas::Jaas;
use zooka_security::jvm::JvmOptions;
use zooka_security::zookeeper::{self, ControllerSecurity, Login, operator};
use zooka_security::{Principal, random_word};
use zooka_types::{Endpoint, SecurityProtocol};

/// The user of a broker that logs in to nothing but its own keeper.
const OWN_USER: &str = "zooka-broker";

pub struct MetadataSecurity {
    pub client: zooka_zk::Security,
    pub keeper: zooka_keeper::Security,
}

impl MetadataSecurity {
    pub fn new(config: &BrokerConfig) -> Result<MetadataSecurity> {
        JvmOptions::from_environment().check_supported()?;
        if config.zookeeper().is_none() || config.quorum().is_some() {
            return of_keepers(config);
        }
        let client = zooka_zk::Security::of_broker(config)?;
        Ok(MetadataSecurity { client, keeper: Default::default() })
    }
}

fn of_keepers(config: &BrokerConfig) -> Result<MetadataSecurity> {
    let jaas = Jaas::from_environment()?;
    let mut controller = ControllerSecurity::new(config, &jaas)?;
    let mut operators = zookeeper::users(&jaas, "Server")?;
    let asks_for_acls = config.get(keys::ZOOKEEPER_SET_ACL);
    // The nodes of a quorum may each have an identity of their own.
    let protects_nodes = asks_for_acls && config.quorum().is_none();
    let mut keeper = zooka_keeper::Security::default();
    if controller.principal.is_none() && (asks_for_acls || has_logins_or_acls(config)) {
        require_no_other_node(config)?;
        let login = Login { user: OWN_USER.to_owned(), password: random_word().into() };
        controller.users.insert(login.user.clone(), login.password.clone());
        controller.principal = Some(Principal::user(OWN_USER));
        controller.login = Some(login);
    }
    let (tls, login) = (controller.client.clone(), controller.login.clone());
    let client = zooka_zk::Security { tls: tls.clone(), login: login.clone(), protects_nodes };
    keeper.users = operators.clone().into_iter().chain(controller.users.clone()).collect();
    keeper.peers = PeerSecurity {
        gate: Gate { tls: controller.server.clone(), allows_plaintext: false },
        checks_hosts: false,
        users: controller.users.clone(),
        requires_login: login.is_some(),
        credentials: PeerCredentials { tls, login },
    };
    if let Some(own) = controller.principal.clone() {
        // Without ACLs, whoever may log in to a controller may do anything, as in Kafka.
        let allowed = has_acls(config).then(|| {
            let listed = config.get(keys::SUPER_USERS).unwrap_or_default();
            let listed = listed.split(';').filter_map(|name| name.trim().parse().ok());
            listed.chain([own]).collect::<BTreeSet<Principal>>()
        });
        // A name that the controller listener has too is checked against that password.
        operators.retain(|user, _| !controller.users.contains_key(user));
        let controller = Arc::new(controller);
        let is_node = move |Identity { scheme, id }: &Identity| {
            let principal = controller.principal_of(scheme, id);
            principal.is_some_and(|principal| {
                allowed.as_ref().is_none_or(|all| all.contains(&principal))
            })
        };
        let trusts = {
            let is_node = is_node.clone();
            move |identity: &Identity| {
                let is_operator =
                    identity.id == operator::USER || operators.contains_key(&identity.id);
                is_node(identity) || identity.scheme == "sasl" && is_operator
            }
        };
        keeper.guard = Some(Guard { trusts: Box::new(trusts), is_node: Box::new(is_node) });
    }
    Ok(MetadataSecurity { client, keeper })
}

fn has_acls(config: &BrokerConfig) -> bool {
    !config.get(keys::AUTHORIZER_CLASS_NAME).is_empty()
}

fn has_logins_or_acls(config: &BrokerConfig) -> bool {
    let has_logins = |endpoint: &Endpoint| match endpoint.protocol {
        SecurityProtocol::Plaintext => false,
        SecurityProtocol::Ssl => {
            let settings = config.of_listener(&endpoint.listener, None);
            keys::SSL_CLIENT_AUTH.among_given(&settings).is_ok_and(|asked| asked != "none")
        }
        SecurityProtocol::SaslPlaintext | SecurityProtocol::SaslSsl => true,
    };
    has_acls(config) || config.listeners().iter().any(has_logins)
}

/// A secret that only this process knows is enough, unless other nodes must share the keepers.
fn require_no_other_node(config: &BrokerConfig) -> Result<()> {
    let Some(quorum) = config.quorum() else { return Ok(()) };
    if quorum.is_broker && quorum.listener.is_some() && quorum.voters.len() == 1 {
        return Ok(());
    }
    let (name, own) = (&quorum.listener_name, quorum.listener_name.as_str().to_lowercase());
    bail!(
        "this node has logins or ACLs, but its controller listener {name} would let anyone change \
         them. On every node, either map {name} to SSL, with a key store, a trust store and \
         listener.name.{own}.ssl.client.auth=required; or map it to SASL_SSL or SASL_PLAINTEXT, \
         with sasl.mechanism.controller.protocol=PLAIN and \
         listener.name.{own}.plain.sasl.jaas.config"
    )
}

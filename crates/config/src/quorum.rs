//! KRaft's settings, which in zooka describe a quorum of keepers.

use std::net::IpAddr;

use zooka_types::{BrokerId, Endpoint, HostPort, ListenerName, SecurityProtocol};

use crate::broker::Values;
use crate::listeners::Listeners;
use crate::properties::items;
use crate::{ConfigError, keys, refuse};

/// The keys that mean nothing without `process.roles`.
pub const ONLY_WITH_ROLES: [&str; 4] = [
    "controller.listener.names",
    "initial.broker.registration.timeout.ms",
    "broker.session.timeout.ms",
    "metadata.log.dir",
];

pub const ONLY_ON_CONTROLLERS: [&str; 3] =
    ["keeper.listener", "keeper.data.dir", "metadata.log.dir"];

/// What `process.roles` and `controller.listener.names` say.
pub struct Roles {
    pub broker: bool,
    pub controller: bool,
    /// Never empty. The first is the one in use.
    pub listeners: Vec<ListenerName>,
}

/// A node's place in a cluster that has no ZooKeeper.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Quorum {
    pub id: BrokerId,
    pub is_broker: bool,
    /// Where this node's keeper listens, if it is a voter.
    pub listener: Option<Endpoint>,
    pub listener_name: ListenerName,
    pub protocol: SecurityProtocol,
    /// Empty on a broker that knows only `controller.quorum.bootstrap.servers`.
    pub voters: Vec<(BrokerId, HostPort)>,
    /// Where voters are found. Never empty.
    pub addresses: Vec<HostPort>,
}

impl Roles {
    pub fn new(values: &Values) -> Result<Option<Roles>, ConfigError> {
        let roles = values.get(keys::PROCESS_ROLES);
        let has = |role: &str| items(&roles).any(|item| item.eq_ignore_ascii_case(role));
        let (broker, controller) = (has("broker"), has("controller"));
        if !broker && !controller {
            let lists = [keys::CONTROLLER_QUORUM_VOTERS, keys::CONTROLLER_QUORUM_BOOTSTRAP_SERVERS];
            if let Some(key) = lists.iter().find(|key| items(&values.get(**key)).next().is_some()) {
                refuse!(
                    "{} is set, but process.roles is not; set process.roles=broker,controller, or \
                     remove the list",
                    key.name()
                );
            }
            return Ok(None);
        }
        if values.get(keys::ZOOKEEPER_CONNECT).is_some() {
            refuse!(
                "process.roles and zookeeper.connect each name a place for the cluster's metadata; \
                 keep one of them"
            );
        }
        let names = values.get(keys::CONTROLLER_LISTENER_NAMES).unwrap_or_default();
        let listeners: Vec<_> = items(&names).map(ListenerName::new).collect();
        if listeners.is_empty() {
            refuse!("process.roles needs controller.listener.names; set it to CONTROLLER");
        }
        Ok(Some(Roles { broker, controller, listeners }))
    }
}

impl Quorum {
    pub(crate) fn new(
        values: &Values,
        roles: &Roles,
        listeners: &Listeners,
        id: Option<BrokerId>,
    ) -> Result<Quorum, ConfigError> {
        let Some(id) = id else {
            refuse!("process.roles needs node.id; give each node a number of its own");
        };
        let listener_name = roles.listeners[0].clone();
        let listener = match (&listeners.controller[..], roles.controller) {
            ([], false) => None,
            ([own], true) if own.listener == listener_name => Some(own.clone()),
            ([own, ..], false) => refuse!(
                "listeners has the controller's listener {own}; remove it, or add controller to \
                 process.roles"
            ),
            _ => refuse!(
                "a controller needs {listener_name}, and no other of controller.listener.names, \
                 in listeners; write {listener_name}://:9093 there"
            ),
        };
        let Some(protocol) = listeners.controller_protocol else {
            refuse!(
                "the listener {listener_name} has no protocol; add {listener_name}:PLAINTEXT to \
                 listener.security.protocol.map"
            );
        };
        let mut voters = voters(&values.get(keys::CONTROLLER_QUORUM_VOTERS))?;
        let mut addresses: Vec<_> = voters.iter().map(|(_, address)| address.clone()).collect();
        if voters.is_empty() {
            addresses = bootstrap(&values.get(keys::CONTROLLER_QUORUM_BOOTSTRAP_SERVERS))?;
            voters.extend(listener.as_ref().map(|own| alone(id, own, &addresses)).transpose()?);
        }
        match (voters.iter().any(|(voter, _)| *voter == id), roles.controller) {
            (false, true) => refuse!(
                "node {id} is a controller, but controller.quorum.voters lacks it; add {id}@host:port"
            ),
            (true, false) => refuse!(
                "controller.quorum.voters lists node {id}, which is no controller; add controller \
                 to process.roles, or give this node another node.id"
            ),
            _ => {}
        }
        let is_broker = roles.broker;
        Ok(Quorum { id, is_broker, listener, listener_name, protocol, voters, addresses })
    }
}

/// Reads `id@host:port`.
pub fn voter(text: &str) -> Result<(BrokerId, HostPort), ConfigError> {
    let parts = text
        .split_once('@')
        .and_then(|(id, at)| Some((BrokerId::from_wire(id.trim().parse().ok()?)?, address(at)?)));
    let Some(parts) = parts else {
        refuse!("{text:?} is not a voter; write id@host:port, such as 1@localhost:9093");
    };
    Ok(parts)
}

fn address(text: &str) -> Option<HostPort> {
    text.trim().parse().ok().filter(|at: &HostPort| !at.host.is_empty() && at.port != 0)
}

fn voters(list: &str) -> Result<Vec<(BrokerId, HostPort)>, ConfigError> {
    let mut voters: Vec<(BrokerId, HostPort)> = Vec::new();
    for item in items(list) {
        let (id, at) = voter(item)
            .map_err(|error| ConfigError(format!("controller.quorum.voters: {error}")))?;
        if voters.iter().any(|other| other.0 == id || other.1 == at) {
            refuse!(
                "controller.quorum.voters repeats the id or address of {item:?}; list each once"
            );
        }
        voters.push((id, at));
    }
    Ok(voters)
}

fn bootstrap(list: &str) -> Result<Vec<HostPort>, ConfigError> {
    match items(list).map(address).collect::<Option<Vec<_>>>() {
        None => {
            refuse!("controller.quorum.bootstrap.servers is {list:?}; write host:port,host:port")
        }
        Some(addresses) if addresses.is_empty() => {
            refuse!("process.roles needs controller.quorum.voters; list them as id@host:port")
        }
        Some(addresses) => Ok(addresses),
    }
}

/// Kafka 4's stock file names its one controller by address only.
fn alone(
    id: BrokerId,
    own: &Endpoint,
    addresses: &[HostPort],
) -> Result<(BrokerId, HostPort), ConfigError> {
    let is_here = |host: &str| {
        host == own.address.host
            || host == "localhost"
            || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    };
    match addresses {
        [only] if only.port == own.address.port && is_here(&only.host) => Ok((id, only.clone())),
        _ => refuse!(
            "a controller must know every voter's id, which controller.quorum.bootstrap.servers \
             does not give; list them in controller.quorum.voters as id@host:port"
        ),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use crate::{BrokerConfig, ConfigError, properties};

    const NODE: &str = "process.roles=Broker, controller\nnode.id=2000\n\
        controller.quorum.voters=1@a:1, 2000@b:2 ,3@[::1]:3\ncontroller.listener.names=controller\n\
        listeners=PLAINTEXT://:9092,CONTROLLER://:2\n";

    fn with(lines: &str) -> Result<BrokerConfig, ConfigError> {
        BrokerConfig::from_properties(properties::parse(&format!("{NODE}{lines}"))?)
    }

    #[test]
    fn the_controller_listener_is_the_keepers_and_not_the_brokers() {
        let config = with("advertised.listeners=PLAINTEXT://b:9092,CONTROLLER://b:2").unwrap();
        assert_eq!(config.warnings(), [""; 0]);
        assert_eq!((config.listeners().len(), config.advertised_listeners().len()), (1, 1));
        assert_eq!(config.quorum().unwrap().listener.as_ref().unwrap().address.port, 2);
        assert_eq!(config.zookeeper().unwrap().to_string(), "a:1,b:2,[::1]:3");
        assert_eq!(config.session_timeout(), Duration::from_secs(9));
        assert_eq!(config.connect_timeout(), Duration::from_secs(60));
    }

    #[test]
    fn a_node_may_have_one_role_and_a_lone_controller_needs_no_list_of_voters() {
        let controller = with("process.roles=controller\nlisteners=CONTROLLER://:2").unwrap();
        assert!(!controller.quorum().unwrap().is_broker);
        let found = "controller.quorum.voters=\ncontroller.quorum.bootstrap.servers=localhost:2\n";
        assert_eq!(with(found).unwrap().quorum().unwrap().voters.len(), 1);
        let broker =
            with(&format!("{found}process.roles=broker\nlisteners=PLAINTEXT://:9")).unwrap();
        assert_eq!(broker.zookeeper().unwrap().to_string(), "localhost:2");
    }

    #[test]
    fn settings_that_contradict_each_other_stop_the_start() {
        for (lines, expected) in [
            ("process.roles=", "process.roles is not"),
            ("zookeeper.connect=z", "keep one"),
            ("node.id=-1", "needs node.id"),
            ("node.id=4", "lacks it"),
            ("controller.listener.names=", "needs controller.listener.names"),
            ("listeners=PLAINTEXT://:9092", "a controller needs CONTROLLER"),
            ("listeners=CONTROLLER://:2", "a broker needs"),
            ("process.roles=broker", "remove it"),
            ("process.roles=broker\nlisteners=PLAINTEXT://:9", "is no controller"),
            ("process.roles=controller", "add broker"),
            ("controller.quorum.voters=", "needs controller.quorum.voters"),
            ("controller.quorum.voters=b:2", "is not a voter"),
            ("controller.quorum.voters=2000@b:2,1@b:2", "repeats"),
            ("controller.quorum.voters=\ncontroller.quorum.bootstrap.servers=a:2", "voter's id"),
        ] {
            let error = with(lines).unwrap_err().to_string();
            assert!(error.contains(expected), "{lines}: {error}");
        }
    }

    #[test]
    fn keys_of_the_other_mode_are_reported() {
        let config = BrokerConfig::standalone([("metadata.log.dir", "/m")]).unwrap();
        assert!(config.warnings()[0].contains("without process.roles"));
    }
}

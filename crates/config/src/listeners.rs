//! The listener settings, parsed and checked against each other.

use std::net::IpAddr;

use zooka_types::{Endpoint, HostPort, ListenerName, SecurityProtocol};

use crate::broker::Values;
use crate::properties::items;
use crate::quorum::Roles;
use crate::{ConfigError, keys, refuse};

#[derive(Debug, Clone)]
pub struct Listeners {
    pub bound: Vec<Endpoint>,
    pub advertised: Vec<Endpoint>,
    pub inter_broker: ListenerName,
    pub control_plane: Option<ListenerName>,
    /// Those of `controller.listener.names`, which are the keeper's and not among the others.
    pub controller: Vec<Endpoint>,
    pub controller_protocol: Option<SecurityProtocol>,
}

type ProtocolMap = Vec<(ListenerName, SecurityProtocol)>;

impl Listeners {
    pub fn new(
        values: &Values,
        roles: Option<&Roles>,
        has_map: bool,
    ) -> Result<Listeners, ConfigError> {
        let mut protocols = protocol_map(&values.get(keys::LISTENER_SECURITY_PROTOCOL_MAP))?;
        let controller_names = roles.map_or(&[][..], |roles| &roles.listeners);
        if !has_map {
            let plain =
                controller_names.iter().map(|name| (name.clone(), SecurityProtocol::Plaintext));
            protocols.splice(..0, plain);
        }
        let bound = endpoints("listeners", &values.get(keys::LISTENERS), &protocols)?;
        check_bound(&bound)?;
        let advertised = match values.get(keys::ADVERTISED_LISTENERS) {
            Some(list) => endpoints("advertised.listeners", &list, &protocols)?,
            None => bound.iter().cloned().map(without_wildcard).collect(),
        };
        let is_controller = |endpoint: &Endpoint| controller_names.contains(&endpoint.listener);
        let advertised: Vec<_> = advertised.into_iter().filter(|at| !is_controller(at)).collect();
        let (controller, bound): (Vec<_>, Vec<_>) = bound.into_iter().partition(is_controller);
        let in_use = protocols.iter().rfind(|(name, _)| Some(name) == controller_names.first());
        let controller_protocol = in_use.map(|(_, protocol)| *protocol);
        let is_broker = roles.is_none_or(|roles| roles.broker);
        match (bound.first(), is_broker) {
            (None, true) => refuse!(
                "a broker needs a listener beside the controller's; add PLAINTEXT://:9092 to listeners"
            ),
            (Some(endpoint), false) => refuse!(
                "listeners has {endpoint}, which is for clients; remove it, or add broker to \
                 process.roles"
            ),
            _ => check_advertised(&advertised, &bound)?,
        }

        let protocol = values.get(keys::SECURITY_INTER_BROKER_PROTOCOL);
        let named = values.get(keys::INTER_BROKER_LISTENER_NAME);
        if named.is_some() && protocol != SecurityProtocol::Plaintext.name() {
            refuse!(
                "inter.broker.listener.name and security.inter.broker.protocol are both set; \
                 keep one of them"
            );
        }
        let inter_broker = ListenerName::new(&named.unwrap_or(protocol));
        if is_broker {
            require_advertised("inter.broker.listener.name", &inter_broker, &advertised)?;
        }
        let control_plane =
            values.get(keys::CONTROL_PLANE_LISTENER_NAME).map(|name| ListenerName::new(&name));
        if let Some(name) = &control_plane {
            require_advertised("control.plane.listener.name", name, &advertised)?;
            if *name == inter_broker {
                refuse!(
                    "control.plane.listener.name is {name}, the listener between brokers; give \
                     the controller a listener of its own, or remove the setting"
                );
            }
        }
        Ok(Listeners {
            bound,
            advertised,
            inter_broker,
            control_plane,
            controller,
            controller_protocol,
        })
    }
}

fn protocol_map(text: &str) -> Result<ProtocolMap, ConfigError> {
    let entry = |item: &str| {
        let pair = item.rsplit_once(':').and_then(|(name, protocol)| {
            Some((ListenerName::new(name), SecurityProtocol::from_name(protocol)?))
        });
        let Some(pair) = pair else {
            refuse!(
                "listener.security.protocol.map has {item:?}; write NAME:PROTOCOL, with PLAINTEXT, \
                 SSL, SASL_PLAINTEXT or SASL_SSL as the protocol"
            );
        };
        Ok(pair)
    };
    items(text).map(entry).collect()
}

fn endpoints(key: &str, list: &str, protocols: &ProtocolMap) -> Result<Vec<Endpoint>, ConfigError> {
    let mut endpoints: Vec<Endpoint> = Vec::new();
    for item in items(list) {
        let is_name = |name: &str| !name.is_empty() && !name.contains(char::is_control);
        let parts = item.split_once("://").filter(|(name, _)| is_name(name));
        let Some((name, Ok(address))) = parts.map(|(name, rest)| (name, rest.parse())) else {
            refuse!(
                "{key} has {item:?}; write NAME://host:port, such as PLAINTEXT://localhost:9092"
            );
        };
        let listener = ListenerName::new(name);
        let Some(&(_, protocol)) = protocols.iter().rfind(|(name, _)| *name == listener) else {
            refuse!(
                "{key} names the listener {listener}, which has no protocol; add \
                 {listener}:PLAINTEXT to listener.security.protocol.map"
            );
        };
        if endpoints.iter().any(|other| other.listener == listener) {
            refuse!("{key} names {listener} twice; give each listener its own name");
        }
        endpoints.push(Endpoint { listener, protocol, address });
    }
    if endpoints.is_empty() {
        refuse!("{key} is empty; name a listener, such as PLAINTEXT://localhost:9092");
    }
    Ok(endpoints)
}

fn check_bound(bound: &[Endpoint]) -> Result<(), ConfigError> {
    for (position, endpoint) in bound.iter().enumerate() {
        let clashes = |other: &&Endpoint| share_a_port(&other.address, &endpoint.address);
        if let Some(other) = bound.iter().take(position).find(clashes) {
            refuse!("the listeners {other} and {endpoint} share a port; give each its own");
        }
    }
    Ok(())
}

/// Kafka lets one IPv4 and one IPv6 address have the same port.
fn share_a_port(a: &HostPort, b: &HostPort) -> bool {
    let is_ipv4 = |address: &HostPort| address.host.parse().ok().map(|ip: IpAddr| ip.is_ipv4());
    let two_families = is_ipv4(a).zip(is_ipv4(b)).is_some_and(|(a, b)| a != b);
    a.port == b.port && a.port != 0 && !two_families
}

fn check_advertised(advertised: &[Endpoint], bound: &[Endpoint]) -> Result<(), ConfigError> {
    for endpoint in advertised {
        if !bound.iter().any(|other| other.listener == endpoint.listener) {
            refuse!(
                "advertised.listeners has {endpoint}, but listeners has no {}; add it there, or \
                 remove it here",
                endpoint.listener
            );
        }
        if is_wildcard(&endpoint.address) {
            refuse!(
                "advertised.listeners has {endpoint}, which no client can connect to; give a name \
                 or address of this machine"
            );
        }
    }
    Ok(())
}

fn require_advertised(
    key: &str,
    name: &ListenerName,
    advertised: &[Endpoint],
) -> Result<(), ConfigError> {
    if advertised.iter().any(|endpoint| endpoint.listener == *name) {
        return Ok(());
    }
    let names: Vec<_> = advertised.iter().map(|endpoint| endpoint.listener.as_str()).collect();
    refuse!(
        "no listener {:?} is advertised; set {key} to one of {}",
        name.as_str(),
        names.join(", ")
    )
}

fn is_wildcard(address: &HostPort) -> bool {
    address.host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
}

fn without_wildcard(mut endpoint: Endpoint) -> Endpoint {
    if is_wildcard(&endpoint.address) {
        endpoint.address.host.clear();
    }
    endpoint
}

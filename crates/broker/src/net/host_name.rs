//! The name by which this machine is advertised when a listener has no host.

use std::net::ToSocketAddrs;

/// As Java's `InetAddress.getLocalHost().getCanonicalHostName()`: the reverse lookup of the host
/// name's address, or that address if it has no name that resolves back to it.
pub(crate) fn get_canonical_host_name() -> String {
    let host_name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let resolve = |name: &str| (name, 0).to_socket_addrs().into_iter().flatten().map(|it| it.ip());
    // Java prefers IPv4.
    let Some(address) = resolve(&host_name).min_by_key(|address| address.is_ipv6()) else {
        tracing::warn!(
            "the host name {host_name:?} does not resolve, and is advertised as it is; set \
             advertised.listeners if clients cannot reach it"
        );
        return host_name;
    };
    let name = dns_lookup::lookup_addr(&address).ok();
    name.filter(|name| resolve(name).any(|resolved| resolved == address))
        .unwrap_or_else(|| address.to_string())
}

//! ZooKeeper's `server.N=host:port:port[:observer][;[host:]port]`, as `zoo.cfg`, `reconfig` and
//! `/zookeeper/config` have it.

use zooka_types::HostPort;

use crate::Member;

pub fn parse(key: &str, value: &str) -> Result<Member, String> {
    let id = key.rsplit('.').next().and_then(|id| id.trim().parse().ok()).filter(|id| *id >= 0);
    id.and_then(|id| member(id, value)).ok_or_else(|| {
        format!(
            "{:?} is no server; write server.1=host:2888:3888, then :observer if it is one, and \
             ;2181 if you like",
            format!("{key}={value}")
        )
    })
}

fn member(id: i64, value: &str) -> Option<Member> {
    let value = value.split_whitespace().collect::<String>().to_lowercase();
    let (addresses, client) = value.split_once(';').unwrap_or((&value, ""));
    // Of several ways to one server, the first is used.
    let address = addresses.split('|').next()?;
    let (address, observer) = match address.rsplit_once(':')? {
        (address, "observer") => (address, true),
        (address, "participant") => (address, false),
        _ => (address, false),
    };
    let (peer, election_port) = address.rsplit_once(':')?;
    let peer = peer.parse().ok().filter(|peer: &HostPort| !peer.host.is_empty())?;
    let client = match client {
        "" => None,
        address if address.contains(':') => Some(address.parse().ok()?),
        port => Some(HostPort { host: "0.0.0.0".to_owned(), port: port.parse().ok()? }),
    };
    // Without brackets, a third port would pass for the end of an IPv6 address.
    let is_plain = !peer.host.contains(':') || address.starts_with('[');
    let election_port = Some(election_port.parse().ok()?);
    is_plain.then_some(Member { id, peer, election_port, client, observer })
}

/// One line for each, by rising id.
pub fn text(members: &[Member]) -> String {
    let mut members = Vec::from_iter(members);
    members.sort_by_key(|member| member.id);
    let line = |Member { id, peer, election_port, client, observer }: &Member| {
        let election_port = election_port.unwrap_or(0);
        let role = if *observer { "observer" } else { "participant" };
        let client = client.as_ref().map(|client| format!(";{client}")).unwrap_or_default();
        format!("server.{id}={peer}:{election_port}:{role}{client}\n")
    };
    members.into_iter().map(line).collect()
}

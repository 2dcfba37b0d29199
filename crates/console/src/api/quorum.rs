//! The servers that hold the cluster's metadata.

use std::io;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use zooka_types::HostPort;

use super::{OPTIONAL_WITHIN, optional};
use crate::visitors::Visitor;

const MAX_STATUS_BYTES: u64 = 4096;

/// A member that the leader has not heard for this long is taken to be away.
const SILENCE: Duration = Duration::from_secs(3);

/// `None` unless the brokers have a quorum of their own, with a leader.
pub async fn of_brokers(visitor: &Visitor) -> Option<Value> {
    let quorum = optional(visitor.client().quorum()).await??;
    let latest = quorum.members.iter().filter_map(|member| member.last_fetch).max();
    let servers = quorum.members.iter().map(|member| {
        let is_heard = member.last_fetch.map(|time| time + SILENCE) > latest;
        let mode = match member.id == quorum.leader {
            true => Some("leader"),
            false => is_heard.then_some(if member.votes { "follower" } else { "observer" }),
        };
        json!({
            "id": member.id.0,
            "address": member.endpoint.as_ref().map(|(_, address)| address.to_string()),
            "mode": mode,
            "lag": quorum.lag(member),
        })
    });
    Some(json!({ "kind": "brokers", "servers": servers.collect::<Value>() }))
}

/// By `srvr`, the one four-letter command that ZooKeeper allows unasked.
pub async fn of_zookeeper(zookeeper: &zooka_zk::Options) -> Value {
    let servers = zookeeper.hosts.iter().map(async |address| {
        let answer = timeout(OPTIONAL_WITHIN, status(address, &zookeeper.security)).await;
        let answer = answer.ok().and_then(io::Result::ok).unwrap_or_default();
        let field = |label| answer.lines().find_map(|line| line.strip_prefix(label));
        let number = |label| field(label).and_then(|text: &str| text.parse::<u64>().ok());
        json!({
            "address": address.to_string(),
            "mode": field("Mode: "),
            "zxid": field("Zxid: "),
            "znodes": number("Node count: "),
            "connections": number("Connections: "),
        })
    });
    json!({ "kind": "zookeeper", "servers": join_all(servers).await })
}

async fn status(address: &HostPort, security: &zooka_zk::Security) -> io::Result<String> {
    let stream = TcpStream::connect((address.host.as_str(), address.port)).await?;
    let mut stream = security.wrap(stream, address).await?;
    stream.write_all(b"srvr").await?;
    stream.flush().await?;
    let mut answer = Vec::new();
    // Under TLS a server may hang up without a goodbye.
    let _ = stream.take(MAX_STATUS_BYTES).read_to_end(&mut answer).await;
    Ok(String::from_utf8_lossy(&answer).into_owned())
}

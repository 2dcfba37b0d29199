//! The commands that describe the server.

use std::net::SocketAddr;
use std::path::Path;

use rustix::process::{Resource, getrlimit};
use zooka_types::Time;

use super::{VERSION, mode};
use crate::machine::CONFIG_PATH;
use crate::server::{Hub, Shared};
use crate::{MemberStatus, storage};

fn outstanding(hub: &Hub) -> usize {
    hub.links.values().map(|link| link.waiting()).sum()
}

/// ZooKeeper counts the root twice.
fn node_count(hub: &Hub) -> usize {
    hub.machine.node_count() + 1
}

pub fn summary(shared: &Shared, clients: &str) -> String {
    let (mode, connections) = (mode(shared).unwrap_or("read-only"), shared.peers.lock().count);
    let notice =
        if mode == "read-only" { "READ-ONLY mode; serving only read-only clients\n" } else { "" };
    let hub = shared.hub.lock();
    let (min, mean, max) = hub.traffic.latencies();
    format!(
        "Zookeeper version: {VERSION}\n{notice}{clients}Latency min/avg/max: {min}/{mean:?}/{max}\n\
         Received: {}\nSent: {}\nConnections: {connections}\nOutstanding: {}\nZxid: {:#x}\n\
         Mode: {mode}\nNode count: {}\n",
        hub.traffic.received,
        hub.traffic.sent,
        outstanding(&hub),
        hub.machine.zxid().0,
        node_count(&hub),
    )
}

pub fn monitor(shared: &Shared) -> String {
    let (mode, connections) = (mode(shared).unwrap_or("read-only"), shared.peers.lock().count);
    let mut text = String::new();
    let mut put =
        |name: &str, value: &dyn std::fmt::Display| text += &format!("zk_{name}\t{value}\n");
    put("version", &VERSION);
    put("server_state", &mode);
    {
        let hub = shared.hub.lock();
        let (min, mean, max) = hub.traffic.latencies();
        put("min_latency", &min);
        put("avg_latency", &format!("{mean:?}"));
        put("max_latency", &max);
        put("packets_received", &hub.traffic.received);
        put("packets_sent", &hub.traffic.sent);
        put("num_alive_connections", &connections);
        put("outstanding_requests", &outstanding(&hub));
        put("znode_count", &node_count(&hub));
        put("watch_count", &hub.machine.watch_count());
        put("ephemerals_count", &hub.machine.ephemeral_count());
        put("approximate_data_size", &hub.machine.data_bytes());
        put("global_sessions", &hub.machine.session_count());
        put("local_sessions", &if hub.is_read_only() { hub.links.len() } else { 0 });
        put("auth_failed_count", &hub.traffic.failed_logins);
    }
    put("uptime", &(Time::now() - shared.since).as_millis());
    if let Ok(open) = std::fs::read_dir("/dev/fd") {
        put("open_file_descriptor_count", &open.count());
    }
    if let Some(limit) = getrlimit(Resource::Nofile).current {
        put("max_file_descriptor_count", &limit);
    }
    let Ok(quorum) = shared.quorum() else { return text };
    let status = quorum.status_here();
    let state = match mode {
        "leader" => "leading - broadcast",
        "follower" => "following - broadcast",
        "observer" => "observing - broadcast",
        _ => "looking",
    };
    put("peer_state", &state);
    let votes = |status: &MemberStatus| !status.joining && !status.member.observer;
    put("quorum_size", &status.members.iter().filter(|status| votes(status)).count());
    if let Some(leader) = status.leader {
        let patience = 2 * shared.config.election_timeout();
        let in_touch = || {
            let others = status.members.iter().filter(move |other| other.member.id != leader);
            others.filter(|other| other.last_contact.is_some_and(|ago| ago < patience))
        };
        put("learners", &in_touch().count());
        put("synced_followers", &in_touch().filter(|status| votes(status)).count());
        put("synced_non_voting_followers", &in_touch().filter(|status| status.joining).count());
        put("synced_observers", &in_touch().filter(|status| status.member.observer).count());
    }
    text
}

pub fn directories(shared: &Shared) -> String {
    let [data, log] = dirs(shared).map(storage::bytes_in);
    format!("datadir_size: {data}\nlogdir_size: {log}\n")
}

fn dirs(shared: &Shared) -> [&Path; 2] {
    let config = &shared.config;
    [&config.data_dir, config.log_dir.as_ref().unwrap_or(&config.data_dir)]
}

pub fn settings(shared: &Shared) -> String {
    let (config, [data_dir, log_dir]) = (&shared.config, dirs(shared));
    let secure_port = config.security.secure_port.as_ref().map(|(address, _)| address.port);
    let port =
        shared.addresses.iter().map(SocketAddr::port).find(|port| Some(*port) != secure_port);
    let text = format!(
        "clientPort={}\nsecureClientPort={}\ndataDir={}\ndataDirSize={}\ndataLogDir={}\n\
         dataLogSize={}\ntickTime={}\nmaxClientCnxns={}\nminSessionTimeout={}\n\
         maxSessionTimeout={}\nserverId={}\n",
        port.map_or(-1, i32::from),
        secure_port.map_or(-1, i32::from),
        data_dir.display(),
        storage::bytes_in(data_dir),
        log_dir.display(),
        storage::bytes_in(log_dir),
        config.tick.as_millis(),
        config.max_connections_per_host,
        config.min_session_timeout.as_millis(),
        config.max_session_timeout.as_millis(),
        config.quorum.as_ref().map_or(0, |quorum| quorum.id),
    );
    let hub = shared.hub.lock();
    let id = config.quorum.as_ref().map(|quorum| quorum.id);
    let Some(own) = hub.members.iter().find(|member| Some(member.id) == id) else { return text };
    format!(
        "{text}electionPort={}\nquorumPort={}\npeerType={}\nmembership: \n{}",
        own.election_port.unwrap_or(0),
        own.peer.port,
        u8::from(own.observer),
        String::from_utf8_lossy(hub.machine.data_of(CONFIG_PATH)),
    )
}

pub fn environment() -> String {
    let system = if cfg!(target_os = "linux") { "Linux" } else { std::env::consts::OS };
    format!(
        "Environment:\nzookeeper.version={VERSION}\nos.name={system}\nos.arch={}\nuser.dir={}\n",
        std::env::consts::ARCH,
        std::env::current_dir().unwrap_or_default().display(),
    )
}

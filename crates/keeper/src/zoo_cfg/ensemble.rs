//! The `server.N` lines, `myid`, and the client port that may stand in either place.

use std::path::Path;

use zooka_config::properties;
use zooka_types::HostPort;

use super::keys::Keys;
use crate::members::check_list;
use crate::{Listen, QuorumConfig, server_lines};

pub struct Ensemble {
    /// `None` for a lone keeper.
    pub quorum: Option<QuorumConfig>,
    /// From behind the semicolon of this server's line.
    pub client: Option<HostPort>,
}

pub fn read(keys: &mut Keys, data_dir: &Path) -> Result<Ensemble, String> {
    let mut lines = keys.take_all("server.");
    if let Some(path) = keys.text("dynamicConfigFile") {
        if !lines.is_empty() {
            return Err("it has both server.N lines and a dynamicConfigFile; keep one".to_owned());
        }
        keys.unread.extend(properties::read(path.as_ref()).map_err(|error| error.to_string())?);
        lines = keys.take_all("server.");
        if lines.is_empty() {
            return Err(format!("its dynamicConfigFile, {path:?}, has no server.N lines"));
        }
    }
    let may_be_alone = keys.switch("standaloneEnabled")?.unwrap_or(true);
    let listens_on_all = keys.switch("quorumListenOnAllIPs")?.unwrap_or(false);
    let is_observer = |kind: &str| match &*kind.to_lowercase() {
        "observer" => Some(true),
        "participant" => Some(false),
        _ => None,
    };
    let observer = keys.parsed("peerType", "participant or observer", is_observer)?;
    let myid = data_dir.join("myid");
    if lines.is_empty() || lines.len() == 1 && (may_be_alone || !myid.exists()) {
        for (key, _) in ["group.", "weight.", "oraclePath"].map(|key| keys.take_all(key)).concat() {
            keys.warnings.push(format!("{key:?} is ignored: this keeper runs alone"));
        }
        let client = lines.first().and_then(|(_, line)| Some(line.split_once(';')?.1.trim()));
        let client = client.and_then(|client| {
            let (host, port) = client.rsplit_once(':').unwrap_or(("", client));
            Some(HostPort { host: host.to_owned(), port: port.parse().ok()? })
        });
        return Ok(Ensemble { quorum: None, client });
    }

    let members = lines.iter().map(|(key, value)| server_lines::parse(key, value));
    let members = members.collect::<Result<Vec<_>, _>>()?;
    check_list(&members)?;
    let id = read_id(&myid)?;
    let own = members.iter().find(|member| member.id == id).cloned().ok_or_else(|| {
        format!("{myid:?} holds {id}, but there is no server.{id} line; add it, or correct myid")
    })?;
    if observer.is_some_and(|observer| observer != own.observer) {
        keys.warnings.push(format!("peerType disagrees with the line server.{id}, which counts"));
    }
    let host = if listens_on_all { String::new() } else { own.peer.host };
    let listen = Listen::Address(HostPort { host, port: own.peer.port });
    Ok(Ensemble { quorum: Some(QuorumConfig::new(id, members, listen)), client: own.client })
}

fn read_id(myid: &Path) -> Result<i64, String> {
    const REMEDY: &str = "write into it the N of this server's server.N line, and nothing else";
    if !myid.exists() {
        return Err(format!("it lists an ensemble, but {myid:?} is missing; {REMEDY}"));
    }
    let text = properties::read_text(myid, 1).map_err(|error| error.to_string())?;
    let shown: String = text.trim().chars().take(40).collect();
    text.trim().parse().map_err(|_| format!("{myid:?} holds {shown:?}; {REMEDY}"))
}

//! The servers of a quorum, as settings name them and as operators see them.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use zooka_types::HostPort;

use crate::Listen;

/// ZooKeeper's own ids end at 255.
const MAX_MEMBERS: usize = 255;

/// `myid`, or `node.id`.
pub type ServerId = i64;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Member {
    pub id: ServerId,
    /// Where the other members reach it.
    pub peer: HostPort,
    /// The second port of a `server.N` line. Only shown.
    pub election_port: Option<u16>,
    /// Only shown.
    pub client: Option<HostPort>,
    /// It holds the tree and serves clients, but has no vote.
    pub observer: bool,
}

impl Member {
    pub fn voter(id: ServerId, peer: HostPort) -> Member {
        Member { id, peer, election_port: None, client: None, observer: false }
    }

    /// A server's own line often says `0.0.0.0` where the others' files name its host.
    pub(crate) fn agrees_with(&self, other: &Member) -> bool {
        (self.id, self.observer) == (other.id, other.observer) && self.has_address(&other.peer)
    }

    /// A wildcard host on either side matches any host.
    pub(crate) fn has_address(&self, address: &HostPort) -> bool {
        self.peer.port == address.port
            && (self.peer.host == address.host || is_wildcard(&self.peer) || is_wildcard(address))
    }
}

pub(crate) fn is_wildcard(address: &HostPort) -> bool {
    address.host.is_empty() || address.host.parse().is_ok_and(|host: IpAddr| host.is_unspecified())
}

pub(crate) fn lists_agree(ours: &[Member], theirs: &[Member]) -> bool {
    ours.len() == theirs.len()
        && ours.iter().all(|member| theirs.iter().any(|other| member.agrees_with(other)))
}

/// Whether these servers can be a quorum. An error is the reason why not.
pub(crate) fn check_list(members: &[Member]) -> Result<(), String> {
    if members.len() > MAX_MEMBERS {
        return Err(format!("a quorum has at most {MAX_MEMBERS} members"));
    }
    if members.iter().all(|member| member.observer) {
        return Err("a quorum needs at least one voter".to_owned());
    }
    for (place, Member { id, peer, .. }) in members.iter().enumerate() {
        for earlier in &members[..place] {
            if earlier.id == *id {
                return Err(format!("server {id} is listed twice"));
            }
            if earlier.peer == *peer {
                return Err(format!(
                    "servers {} and {id} both have the address {peer}",
                    earlier.id
                ));
            }
        }
    }
    Ok(())
}

#[derive(Debug)]
pub struct QuorumConfig {
    pub id: ServerId,
    /// With this server among them.
    pub members: Vec<Member>,
    /// Where the other members connect.
    pub listen: Listen,
    /// Whether ZooKeeper clients are served there too.
    pub admits_clients: bool,
    /// A leader that is silent for between one and a half and twice this long is replaced.
    pub election_timeout: Duration,
}

impl QuorumConfig {
    pub(crate) const ELECTION_TIMEOUT: Duration = Duration::from_millis(1500);

    pub fn new(id: ServerId, members: Vec<Member>, listen: Listen) -> QuorumConfig {
        let election_timeout = QuorumConfig::ELECTION_TIMEOUT;
        QuorumConfig { id, members, listen, admits_clients: false, election_timeout }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Standalone,
    Leader,
    Follower,
    Observer,
    /// Out of touch with a majority, or not a member.
    Looking,
}

impl Role {
    pub fn has_quorum(self) -> bool {
        self != Role::Looking
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct MemberChange {
    /// Each takes the place of a member with its id.
    pub add: Vec<Member>,
    pub remove: Vec<ServerId>,
    /// Whether `add` is the whole new list.
    pub replace: bool,
    /// The change is refused unless these are the present members.
    pub only_if: Option<Vec<Member>>,
}

impl MemberChange {
    /// The new list, in the order of ids.
    pub(crate) fn applied_to(&self, present: &[Member]) -> Result<Vec<Member>, QuorumError> {
        if self.only_if.as_ref().is_some_and(|expected| !lists_agree(expected, present)) {
            return Err(QuorumError::Changed);
        }
        let kept = present.iter().filter(|_| !self.replace);
        let mut by_id: BTreeMap<_, _> = kept.map(|member| (member.id, member)).collect();
        by_id.retain(|id, _| !self.remove.contains(id));
        by_id.extend(self.add.iter().map(|member| (member.id, member)));
        let members: Vec<Member> = by_id.into_values().cloned().collect();
        check_list(&members).map_err(QuorumError::Invalid)?;
        Ok(members)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum QuorumError {
    #[error("the quorum has no leader; see that a majority of its voters run and reach each other")]
    NoLeader,
    #[error("another change of the quorum's members is under way; try again when it is done")]
    InProgress,
    #[error("a majority of the new voters is not running or not reachable; start them first")]
    NoQuorumAfterChange,
    #[error("the quorum's members have changed meanwhile; look at them and try again")]
    Changed,
    #[error("{0}")]
    Invalid(String),
    #[error("no member of the quorum answers ({0}); check the addresses, and that they run")]
    Unreachable(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct QuorumStatus {
    /// Random, and 0 until the quorum has formed.
    pub cluster: u64,
    /// Without a leader, the rest is one member's view.
    pub leader: Option<ServerId>,
    pub term: u64,
    /// How many entries of the log are committed.
    pub committed: u64,
    pub members: Vec<MemberStatus>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MemberStatus {
    pub member: Member,
    /// The random id of its data directory.
    pub directory: u64,
    /// It is copying the data, and is no member until it has.
    pub joining: bool,
    /// How many entries it is known to hold.
    pub log_end: Option<u64>,
    /// How many entries it lacks.
    pub lag: Option<u64>,
    /// How long ago it was last heard.
    pub last_contact: Option<Duration>,
}

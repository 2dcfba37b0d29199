//! Who this server is, and how it finds the others.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use parking_lot::Mutex;
use zooka_types::HostPort;

use super::connection::{Connection, connect};
use super::election_guard::ElectionGuard;
use super::messages::Card;
use super::relocation::Relocation;
use crate::members::is_wildcard;
use crate::raft::{Membership, RaftId, seat};
use crate::storage::Storage;
use crate::{KeeperConfig, Member, ServerId};

pub struct Identity {
    pub raft_id: RaftId,
    pub config: Arc<KeeperConfig>,
    /// The Raft id of the founder. `None` while the log is empty.
    pub cluster: Mutex<Option<u64>>,
    /// The latest, committed or not.
    pub membership: Mutex<Membership>,
    pub election_guard: ElectionGuard,
    /// Locked after `membership`.
    relocation: Mutex<Relocation>,
    /// The last warning about each server.
    warnings: Mutex<BTreeMap<ServerId, String>>,
}

impl Identity {
    pub fn new(raft_id: RaftId, config: Arc<KeeperConfig>, storage: &Storage) -> Identity {
        let membership = storage.membership().ok().flatten();
        let cluster = membership.as_ref().map(|_| storage.log.cluster().unwrap_or(raft_id));
        let membership = membership.unwrap_or_default();
        let (server, configured) =
            config.quorum.as_ref().map_or((0, &[][..]), |quorum| (quorum.id, &quorum.members));
        let relocation = Relocation::new(raft_id, server, configured, &membership);
        if let Some(stored) = seat::member_at(&membership, raft_id)
            && config.quorum.is_some()
            && relocation.is_relocated(&membership)
        {
            tracing::warn!(
                "Server {server} is stored with the address {}, but its settings differ, so its data \
                 directory was moved or copied. It dials no stored address until the quorum has \
                 accepted the new one; list the new addresses in every server's settings",
                stored.peer
            );
        }
        Identity {
            raft_id,
            config,
            cluster: Mutex::new(cluster),
            membership: Mutex::new(membership),
            election_guard: ElectionGuard::new(storage.log.is_copy()),
            relocation: Mutex::new(relocation),
            warnings: Mutex::default(),
        }
    }

    pub fn server(&self) -> ServerId {
        self.config.quorum.as_ref().map_or(0, |quorum| quorum.id)
    }

    /// The members that this server's settings name.
    pub fn configured(&self) -> &[Member] {
        self.config.quorum.as_ref().map_or(&[], |quorum| &quorum.members)
    }

    pub fn card(&self) -> Card {
        Card {
            server: self.server(),
            raft_id: self.raft_id,
            cluster: *self.cluster.lock(),
            is_only_voter: seat::is_only_voter(&self.membership.lock(), self.raft_id),
            configured: self.configured().to_vec(),
        }
    }

    pub fn is_foreign(&self, card: &Card) -> bool {
        self.cluster.lock().zip(card.cluster).is_some_and(|(ours, theirs)| ours != theirs)
    }

    /// Logs what is tried again and again only when the news is another.
    pub fn warn_once(&self, about: ServerId, warning: String) {
        let mut warnings = self.warnings.lock();
        // Anyone who connects can claim an id.
        if warnings.len() > 1000 {
            warnings.clear();
        }
        if warnings.get(&about) != Some(&warning) {
            tracing::warn!("{warning}");
            warnings.insert(about, warning);
        }
    }

    /// All is well, so the next trouble is news even if it is the last one again.
    pub fn forget_warnings(&self) {
        self.warnings.lock().retain(|about, _| *about < 0 || *about == self.server());
    }

    /// The settings' address is tried too, so that servers can move while they are all down.
    fn addresses_of(&self, member: &Member) -> Vec<HostPort> {
        let configured = self.configured().iter().filter(|other| other.id == member.id);
        let mut addresses: Vec<_> =
            [member].into_iter().chain(configured).map(|member| member.peer.clone()).collect();
        addresses.dedup();
        if !addresses.iter().all(is_wildcard) {
            addresses.retain(|address| !is_wildcard(address));
        }
        let (membership, relocation) = (self.membership.lock(), self.relocation.lock());
        addresses.retain(|address| relocation.may_dial(&membership, member.id, address));
        addresses
    }

    pub fn is_whole_quorum_relocated(&self, membership: &Membership) -> bool {
        self.relocation.lock().is_whole_quorum_relocated(membership)
    }

    /// Call it for each connection with another member.
    pub fn record_peer(&self, card: &Card) {
        if card.cluster.is_some() && !self.is_foreign(card) {
            self.relocation.lock().record_peer(card);
        }
    }

    /// Whichever directory now stands for this member. `ConnectionRefused` means that none of its
    /// addresses has it, and not that one is slow.
    pub async fn probe(&self, member: &Member) -> io::Result<(Connection, Card)> {
        let mut failure: Option<io::Error> = None;
        for address in self.addresses_of(member) {
            let error = match connect(&address, &self.config.security.peers.credentials, Some(self))
                .await
            {
                Ok((connection, card)) if card.server == member.id => {
                    self.record_peer(&card);
                    return Ok((connection, card));
                }
                Ok((_, card)) => refused(format!("{address} is server {}", card.server)),
                Err(error) => io::Error::new(error.kind(), format!("{address}: {error}")),
            };
            let doubtful = failure.filter(|known| known.kind() != ErrorKind::ConnectionRefused);
            failure = doubtful.or(Some(error));
        }
        Err(failure.unwrap_or_else(|| {
            let reason = "this server's address has changed, and that server has not accepted it";
            io::Error::new(ErrorKind::AddrNotAvailable, reason)
        }))
    }

    /// That very directory. `first_known` serves until the membership here names it.
    pub async fn dial(&self, id: RaftId, first_known: Option<Member>) -> io::Result<Connection> {
        let member = {
            let membership = self.membership.lock();
            // `first_known` is a stored address too, which `Relocation` has not seen yet.
            let first_known =
                first_known.filter(|_| !self.relocation.lock().is_relocated(&membership));
            seat::member_at(&membership, id).cloned().or(first_known)
        };
        let member = member.ok_or_else(|| io::Error::other("its address is not known"))?;
        let (connection, card) = self.probe(&member).await?;
        if card.raft_id != id || self.is_foreign(&card) {
            return Err(refused(format!("server {} has another data directory", member.id)));
        }
        Ok(connection)
    }
}

fn refused(reason: String) -> io::Error {
    io::Error::new(ErrorKind::ConnectionRefused, reason)
}

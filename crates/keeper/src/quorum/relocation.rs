//! Keeps a copied data directory away from the cluster that it was copied from.
//!
//! A server is relocated while its configured address differs from the one in the stored
//! membership. It cannot tell a move from a copy, whose stored addresses lead to the original
//! servers, so it does not dial them.

use std::collections::BTreeSet;

use zooka_types::HostPort;

use super::messages::Card;
use crate::members::is_wildcard;
use crate::raft::{Membership, RaftId, seat};
use crate::{Member, ServerId};

pub struct Relocation {
    raft_id: RaftId,
    /// `None` for a standalone keeper.
    own: Option<Member>,
    configured: Vec<Member>,
    /// The stored members at the start, if this server was relocated then.
    original_members: Vec<Member>,
    /// The peers that have connected with this server. A copy's originals never do.
    confirmed_peers: BTreeSet<ServerId>,
    /// A peer's settings list other addresses, so the quorum is being moved one server at a time.
    is_rolling_move: bool,
}

impl Relocation {
    pub fn new(
        raft_id: RaftId,
        server: ServerId,
        configured: &[Member],
        stored: &Membership,
    ) -> Relocation {
        let mut relocation = Relocation {
            raft_id,
            own: configured.iter().find(|member| member.id == server).cloned(),
            configured: configured.to_vec(),
            original_members: Vec::new(),
            confirmed_peers: BTreeSet::new(),
            is_rolling_move: false,
        };
        if relocation.is_relocated(stored) {
            relocation.original_members = get_stored_members(stored).cloned().collect();
        }
        relocation
    }

    pub fn is_relocated(&self, stored: &Membership) -> bool {
        let Some(own) = &self.own else { return true };
        let Some(stored_own) = seat::member_at(stored, self.raft_id) else { return false };
        // A wildcard hides a change of this server's host, so the other members' addresses decide.
        let is_host_unknown = is_wildcard(&own.peer) || is_wildcard(&stored_own.peer);
        let has_peers = stored.nodes().count() > 1;
        !own.has_address(&stored_own.peer)
            || is_host_unknown && has_peers && !self.shares_peer_with(get_stored_members(stored))
    }

    /// Whether the settings give any other member the address that it has in `members`.
    fn shares_peer_with<'a>(&self, members: impl Iterator<Item = &'a Member>) -> bool {
        let own_id = self.own.as_ref().map(|own| own.id);
        let mut peers = members.filter(|member| Some(member.id) != own_id);
        peers.any(|peer| self.is_configured(peer.id, &peer.peer))
    }

    fn is_configured(&self, server: ServerId, address: &HostPort) -> bool {
        self.configured.iter().any(|member| member.id == server && member.has_address(address))
    }

    /// Whether every server was started at a new address at once, as a copy of the cluster is,
    /// and `stored` does not record that yet.
    pub fn is_whole_quorum_relocated(&self, stored: &Membership) -> bool {
        !self.original_members.is_empty()
            && !self.is_rolling_move
            && self.is_relocated(stored)
            && !self.shares_peer_with(self.original_members.iter())
    }

    /// Records the settings of a member of this cluster.
    pub fn record_peer(&mut self, peer: &Card) {
        let Some(own) = &self.own else { return };
        let is_own = |member: &Member| member.id == own.id && member.has_address(&own.peer);
        self.is_rolling_move |= !peer.configured.iter().any(is_own);
        self.confirmed_peers.insert(peer.server);
    }

    pub fn may_dial(&self, stored: &Membership, server: ServerId, address: &HostPort) -> bool {
        let is_relocated = self.is_relocated(stored);
        let current_members = get_stored_members(stored).filter(|_| is_relocated);
        let mut members = self.original_members.iter().chain(current_members);
        let is_stored = members.any(|member| member.id == server && member.peer == *address);
        // A stored address is safe once its server has accepted this server's new address.
        let is_accepted = !is_relocated || self.confirmed_peers.contains(&server);
        // The settings of a whole cluster's copy share no address with the original.
        let is_same_cluster = self.is_configured(server, address)
            || self.shares_peer_with(self.original_members.iter());
        self.own.is_some() && (!is_stored || is_accepted && is_same_cluster)
    }
}

fn get_stored_members(membership: &Membership) -> impl Iterator<Item = &Member> {
    membership.nodes().filter_map(|(_, seat)| seat.member.as_ref())
}

//! What Raft's membership says of each data directory.

use super::{Membership, RaftId};
use crate::{Member, ServerId};

/// The default is the seat of a lone keeper.
///
/// A member that has never been reached gets a seat under a Raft id that nobody has. It then
/// comes in the way a wiped voter does.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Seat {
    pub member: Option<Member>,
    /// False while it is on its way in or out.
    pub listed: bool,
    /// An operator has changed the members, so settings files no longer do.
    pub pinned: bool,
}

impl Seat {
    /// An operator has removed it. It follows the log a little longer, to answer its clients.
    pub fn is_dismissed(&self) -> bool {
        self.pinned && !self.listed
    }
}

pub fn listed(membership: &Membership) -> impl Iterator<Item = (RaftId, &Member)> {
    let seats = membership.nodes().filter(|(_, seat)| seat.listed);
    seats.filter_map(|(id, seat)| Some((*id, seat.member.as_ref()?)))
}

/// In the order of their ids. A lone keeper has none.
pub fn members_of(membership: &Membership) -> Vec<Member> {
    let mut members: Vec<Member> = listed(membership).map(|(_, member)| member.clone()).collect();
    members.sort_by_key(|member| member.id);
    members
}

pub fn member_at(membership: &Membership, id: RaftId) -> Option<&Member> {
    membership.get_node(&id)?.member.as_ref()
}

pub fn holder_of(membership: &Membership, server: ServerId) -> Option<(RaftId, &Member)> {
    listed(membership).find(|(_, member)| member.id == server)
}

pub fn is_listed(membership: &Membership, id: RaftId) -> bool {
    membership.get_node(&id).is_some_and(|seat| seat.listed)
}

pub fn may_serve(membership: &Membership, id: RaftId) -> bool {
    membership.get_node(&id).is_some_and(|seat| seat.listed || seat.is_dismissed())
}

pub fn is_pinned(membership: &Membership) -> bool {
    membership.nodes().any(|(_, seat)| seat.pinned)
}

pub fn is_only_voter(membership: &Membership, id: RaftId) -> bool {
    membership.voter_ids().eq([id])
}

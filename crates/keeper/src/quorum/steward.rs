//! What a quorum does about its members unasked: it forms, follows the settings files, and takes
//! in a server that has lost its data.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;

use super::Quorum;
use super::messages::Card;
use super::state_changes::StateChanges;
use crate::members::lists_agree;
use crate::raft::{Membership, Seat, seat};
use crate::{Member, MemberChange, QuorumError, ServerId};

const FORMING_INTERVAL: Duration = Duration::from_millis(50);
const MENDING_INTERVAL: Duration = Duration::from_millis(250);

impl Quorum {
    pub(super) async fn steward(&self) -> Infallible {
        if self.identity.card().is_only_voter {
            // Sooner than Raft's first tick. A failure is reported by the task that watches for it.
            let _ = self.raft.trigger().elect(false).await;
        }
        let mut pause = FORMING_INTERVAL;
        while self.identity.card().cluster.is_none() {
            if let Err(waiting) = self.form().await {
                // Servers that start together are no cause for a warning.
                if pause == MENDING_INTERVAL {
                    self.identity.warn_once(self.identity.server(), waiting);
                }
                sleep(pause).await;
                pause = (pause + FORMING_INTERVAL / 5).min(MENDING_INTERVAL);
            }
        }
        let mut changes = StateChanges::subscribe(&self.raft);
        loop {
            self.warn_of_stale_settings();
            let is_settled = self.leads_as().is_none() || self.mend().await;
            tokio::select! {
                Some(()) = changes.wait_for_change() => {}
                () = sleep(MENDING_INTERVAL), if !is_settled => {}
                else => sleep(MENDING_INTERVAL).await,
            }
        }
    }

    /// Should this server lose its data, its settings are all that tells it of the others.
    fn warn_of_stale_settings(&self) {
        let stored = self.metrics().membership_config;
        let members = seat::members_of(stored.membership());
        if seat::is_pinned(stored.membership())
            && !lists_agree(&members, self.identity.configured())
        {
            let ids: Vec<ServerId> = members.iter().map(|member| member.id).collect();
            let warning = format!(
                "The quorum's members are servers {ids:?}, unlike those in this server's settings; \
                 write them there, or after losing its data it may form a quorum of its own"
            );
            self.identity.warn_once(self.identity.server(), warning);
        }
    }

    async fn cards_of(&self, members: &[Member]) -> Vec<Result<Card, String>> {
        let mut probes = Vec::new();
        for member in members {
            probes.push(self.card_of(member));
        }
        join_all(probes).await
    }

    async fn card_of(&self, member: &Member) -> Result<Card, String> {
        if member.id == self.identity.server() {
            return Ok(self.identity.card());
        }
        let probed = self.identity.probe(member).await;
        probed.map(|(_, card)| card).map_err(|error| format!("server {} ({error})", member.id))
    }

    /// A majority of empty voters is not enough: the one that is away may hold the only copy.
    /// An error says what this server waits for.
    async fn form(&self) -> Result<(), String> {
        let mut voters = self.identity.configured().to_vec();
        voters.retain(|member| !member.observer);
        let mut observers = self.identity.configured().to_vec();
        observers.retain(|member| member.observer);
        let (cards, observed) = tokio::join!(self.cards_of(&voters), self.cards_of(&observers));
        let has_data = |card: &&Card| card.cluster.is_some();
        if let Some(card) = cards.iter().chain(&observed).flatten().find(has_data) {
            return Err(format!(
                "The keeper is empty, and waits until the leader of server {}'s quorum takes it \
                 in; that needs a majority of its voters, and this server among its members",
                card.server
            ));
        }
        let absent: Vec<_> = cards.iter().filter_map(|card| card.clone().err()).collect();
        if !absent.is_empty() {
            let absent = absent.join(" and ");
            return Err(format!("A new quorum needs all its voters once: waiting for {absent}"));
        }
        let cards: Vec<Card> = cards.into_iter().flatten().collect();
        let ours = voter_ids(self.identity.configured());
        let differs = |card: &&Card| voter_ids(&card.configured) != ours;
        if let Some(card) = cards.iter().find(differs) {
            return Err(format!(
                "No quorum forms, since server {} lists other voters; give all the same list",
                card.server
            ));
        }
        let founder = ours.first().copied().unwrap_or_default();
        if founder != self.identity.server() {
            return Err(format!("The keeper waits for server {founder} to form the quorum"));
        }
        let seat_of = |(card, member): (Card, Member)| {
            (card.raft_id, Seat { member: Some(member), listed: true, pinned: false })
        };
        let seats: BTreeMap<_, _> = cards.into_iter().zip(voters).map(seat_of).collect();
        let failed = |error: &dyn ToString| format!("No quorum forms: {}", error.to_string());
        self.join(self.id()).await.map_err(|error| failed(&error))?;
        self.raft.initialize(seats).await.map_err(|error| failed(&error))
    }

    /// The leader's round. Whether nothing can need another until the members change.
    async fn mend(&self) -> bool {
        let metrics = self.metrics();
        let membership = metrics.membership_config.membership();
        let (stored, configured) = (seat::members_of(membership), self.identity.configured());
        let is_in_order = membership.get_joint_config().len() == 1
            && membership.voter_ids().any(|id| id == self.id())
            && membership.nodes().all(|(id, seat)| seat.listed && self.hears(&metrics, *id));
        let mut change = MemberChange::default();
        let is_relocated = self.identity.is_whole_quorum_relocated(membership);
        if is_relocated && !self.has_closed_copied_sessions.load(Ordering::Relaxed) {
            return false;
        }
        if !lists_agree(&stored, configured) && self.files_prevail(membership, &stored).await {
            (change.add, change.replace) = (configured.to_vec(), true);
        } else if is_relocated {
            // An operator has fixed the set of members, so only their addresses are updated.
            let relocate = |member: &Member| {
                let new = configured.iter().find(|new| new.id == member.id)?;
                Some(Member { observer: member.observer, ..new.clone() })
            };
            change.add = stored.iter().filter_map(relocate).collect();
        } else if is_in_order {
            self.identity.forget_warnings();
            return stored.len() == 1;
        }
        match self.change_as_leader(&change, false).await {
            Err(QuorumError::NoQuorumAfterChange) if change.replace => self.identity.warn_once(
                self.identity.server(),
                "The keeper waits for a majority of the voters in its settings".to_owned(),
            ),
            Err(error) => tracing::debug!("The quorum's members stay as they are: {error}"),
            Ok(_) => {}
        }
        false
    }

    /// Whether a majority of the voters was started with the list in this server's settings.
    async fn files_prevail(&self, membership: &Membership, stored: &[Member]) -> bool {
        if seat::is_pinned(membership) {
            return false;
        }
        let voters: Vec<Member> =
            stored.iter().filter(|member| !member.observer).cloned().collect();
        let cards = self.cards_of(&voters).await;
        let agrees = |card: &&Card| lists_agree(&card.configured, self.identity.configured());
        // A lone keeper's directory names no members.
        voters.is_empty() || 2 * cards.iter().flatten().filter(agrees).count() > voters.len()
    }
}

fn voter_ids(members: &[Member]) -> BTreeSet<ServerId> {
    members.iter().filter(|member| !member.observer).map(|member| member.id).collect()
}

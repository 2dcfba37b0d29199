//! A group's members, with the tallies that keep a request from having to visit them all.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use zooka_types::ErrorCode;

use crate::machine::Ticket;
use crate::timers::Alarm;
use crate::{DescribedMember, Identity, Protocol, Text};

pub(super) struct Member {
    pub identity: Identity,
    pub client_id: Text,
    pub client_host: Text,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    /// No name comes twice. Counted by `Members`, so change it only while the member is out.
    pub protocols: Vec<Protocol>,
    pub assignment: Bytes,
    /// It has not been through a rebalance, so waiting for one does not keep it alive.
    pub is_new: bool,
    pub session: Alarm,
}

/// About the memory that a member takes.
pub(super) fn weight(client_id: &str, identity: &Identity, protocols: &[Protocol]) -> usize {
    let offers = protocols.iter().map(|each| 128 + each.name.len() + each.metadata.len());
    // The member id is made of one of these two.
    let names = client_id.len() + identity.instance_id.as_ref().map_or(0, |id| id.len());
    512 + 2 * names + offers.sum::<usize>()
}

impl Member {
    pub fn weight(&self) -> usize {
        weight(&self.client_id, &self.identity, &self.protocols)
    }

    fn metadata(&self, protocol: Option<&Text>) -> Bytes {
        let chosen = self.protocols.iter().find(|offered| Some(&offered.name) == protocol);
        chosen.map(|chosen| chosen.metadata.clone()).unwrap_or_default()
    }

    /// Without a protocol, the metadata and the assignment are left out.
    pub fn describe(&self, protocol: Option<&Text>) -> DescribedMember {
        DescribedMember {
            identity: self.identity.clone(),
            client_id: self.client_id.clone(),
            client_host: self.client_host.clone(),
            metadata: self.metadata(protocol),
            assignment: protocol.map(|_| self.assignment.clone()).unwrap_or_default(),
        }
    }
}

/// All members share at least one protocol.
#[derive(Default)]
pub(super) struct Members {
    by_id: BTreeMap<Text, Box<Member>>,
    by_instance: BTreeMap<Text, Text>,
    supporters: BTreeMap<Text, usize>,
    /// The sum of each member's `weight`.
    pub weight: usize,
}

impl Members {
    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn get(&self, id: &str) -> Option<&Member> {
        self.by_id.get(id).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, id: &str) -> Option<&mut Member> {
        self.by_id.get_mut(id).map(Box::as_mut)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Member> {
        self.by_id.values().map(Box::as_ref)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Member> {
        self.by_id.values_mut().map(Box::as_mut)
    }

    pub fn ids(&self) -> impl Iterator<Item = &Text> {
        self.by_id.keys()
    }

    pub fn id_of_instance(&self, instance: Option<&Text>) -> Option<&Text> {
        self.by_instance.get(instance?)
    }

    /// Finds the sender of a request, unless another process has taken its instance id.
    pub fn check(&self, sender: &Identity) -> Result<&Member, ErrorCode> {
        if let Some(instance) = &sender.instance_id {
            let holder = self.by_instance.get(instance).ok_or(ErrorCode::UnknownMemberId)?;
            if *holder != sender.member_id {
                return Err(ErrorCode::FencedInstanceId);
            }
        }
        self.get(&sender.member_id).ok_or(ErrorCode::UnknownMemberId)
    }

    pub fn insert(&mut self, member: Box<Member>) {
        let id = member.identity.member_id.clone();
        self.remove(&id);
        if let Some(instance) = &member.identity.instance_id {
            self.by_instance.insert(instance.clone(), id.clone());
        }
        for protocol in &member.protocols {
            *self.supporters.entry(protocol.name.clone()).or_default() += 1;
        }
        self.weight += member.weight();
        self.by_id.insert(id, member);
    }

    pub fn remove(&mut self, id: &str) -> Option<Box<Member>> {
        let member = self.by_id.remove(id)?;
        self.weight -= member.weight();
        if let Some(instance) = &member.identity.instance_id {
            self.by_instance.remove(instance);
        }
        for protocol in &member.protocols {
            match self.supporters.get_mut(&protocol.name) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.supporters.remove(&protocol.name)),
            }
        }
        Some(member)
    }

    pub fn all_support(&self, protocol: &Protocol) -> bool {
        self.supporters.get(&protocol.name).copied().unwrap_or(0) == self.len()
    }

    /// Each member votes for its favourite among the protocols that all support. A tie goes to
    /// the one that `leader` prefers.
    pub fn vote(&self, leader: &str) -> Option<Text> {
        let mut votes = BTreeMap::<&Text, usize>::new();
        for member in self.iter() {
            let favourite = member.protocols.iter().find(|protocol| self.all_support(protocol))?;
            *votes.entry(&favourite.name).or_default() += 1;
        }
        let names = self.get(leader)?.protocols.iter().map(|protocol| &protocol.name);
        names.rev().max_by_key(|name| votes.get(name)).cloned()
    }

    pub fn metadata(&self, protocol: Option<&Text>) -> Vec<(Identity, Bytes)> {
        self.iter().map(|member| (member.identity.clone(), member.metadata(protocol))).collect()
    }

    pub fn rebalance_timeout(&self) -> Duration {
        self.iter().map(|member| member.rebalance_timeout).max().unwrap_or_default()
    }
}

/// Parked requests by member id.
pub(super) type Parked = BTreeMap<Text, Ticket>;

/// Keeps the first of each name, so that no member counts twice for a protocol.
pub(super) fn drop_repeats(protocols: &mut Vec<Protocol>) {
    let mut seen = BTreeSet::new();
    protocols.retain(|protocol| seen.insert(protocol.name.clone()));
}

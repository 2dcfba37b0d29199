//! A group's distinct subscriptions, each matched against the topics once for all who share it.
//! Members share a pattern's entry only if they have the same principal and host.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use regex_lite::{Regex, RegexBuilder};
use zooka_types::{ApiError, ErrorCode, TopicName};

use crate::{Catalog, Sight, Subscription, Topic};

/// Matching takes at most the compiled size times the length of a name.
const MAX_COMPILED_BYTES: usize = 256 << 10;

/// A pattern must match a topic's whole name.
pub(super) fn compile(pattern: &str) -> Result<Regex, ApiError> {
    let build = |pattern: &str| RegexBuilder::new(pattern).size_limit(MAX_COMPILED_BYTES).build();
    // Alone first, since `a)(b` would pass inside the brackets.
    build(pattern).and_then(|_| build(&format!("^(?:{pattern})$"))).map_err(|error| {
        ErrorCode::InvalidRegularExpression
            .because(format_args!("the subscription's pattern cannot be used: {error}"))
    })
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SubscriptionId(u64);

pub(super) struct Entry {
    pub asked: Arc<Subscription>,
    /// The topics that exist.
    pub found: BTreeMap<TopicName, Topic>,
    regex: Option<Arc<Regex>>,
    /// Filters what the pattern matches.
    sight: Sight,
    /// Whether `sight` comes from a heartbeat, as opposed to a placeholder until the first one.
    is_authorized: bool,
    members: usize,
}

impl Entry {
    fn has_principal_of(&self, sight: &Sight) -> bool {
        self.is_authorized && self.sight.principal_and_host == sight.principal_and_host
    }

    /// `found` is up to date with `old`, so the pattern need only see the names that are new.
    fn resolve(&mut self, old: &Catalog, new: &Catalog) -> bool {
        let named = self.asked.topics.iter().filter_map(|name| new.topics().get_key_value(name));
        let matching = self.regex.iter().flat_map(|regex| {
            new.topics().iter().filter(|(name, _)| match old.topics().contains_key(*name) {
                true => self.found.contains_key(*name),
                false => {
                    regex.is_match(name)
                        && self.sight.allows.as_ref().is_none_or(|allows| allows(name))
                }
            })
        });
        let found = named.chain(matching).map(|(name, topic)| (name.clone(), *topic)).collect();
        std::mem::replace(&mut self.found, found) != self.found
    }
}

#[derive(Default)]
pub(super) struct Subscriptions {
    entries: BTreeMap<SubscriptionId, Entry>,
    last: SubscriptionId,
    pub catalog: Arc<Catalog>,
}

impl Subscriptions {
    /// Each call is matched by one of `release`. A pattern matches nothing until `authorize`.
    pub fn hold(&mut self, asked: &Subscription) -> SubscriptionId {
        let is_same = |entry: &Entry| !entry.is_authorized && *entry.asked == *asked;
        if let Some((&id, _)) = self.entries.iter().find(|(_, entry)| is_same(entry)) {
            return self.hold_again(id);
        }
        let sight = Sight { allows: Some(Arc::new(|_| false)), ..Sight::default() };
        self.insert_entry(asked, sight, false)
    }

    fn insert_entry(
        &mut self,
        asked: &Subscription,
        sight: Sight,
        is_authorized: bool,
    ) -> SubscriptionId {
        let (asked, regex) = match self.entries.values().find(|entry| *entry.asked == *asked) {
            Some(entry) => (entry.asked.clone(), entry.regex.clone()),
            None => {
                let regex = asked.pattern.as_deref().and_then(|pattern| compile(pattern).ok());
                (Arc::new(asked.clone()), regex.map(Arc::new))
            }
        };
        let mut entry =
            Entry { asked, found: BTreeMap::new(), regex, sight, is_authorized, members: 1 };
        entry.resolve(&Catalog::default(), &self.catalog);
        self.last.0 += 1;
        self.entries.insert(self.last, entry);
        self.last
    }

    pub fn hold_again(&mut self, id: SubscriptionId) -> SubscriptionId {
        self.entries.entry(id).and_modify(|entry| entry.members += 1);
        id
    }

    pub fn release(&mut self, id: SubscriptionId) {
        match self.entries.get_mut(&id) {
            Some(entry) if entry.members > 1 => entry.members -= 1,
            _ => drop(self.entries.remove(&id)),
        }
    }

    pub fn get(&self, id: SubscriptionId) -> &Entry {
        &self.entries[&id]
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&SubscriptionId, &Entry)> {
        self.entries.iter()
    }

    /// Returns whether any topic that is subscribed to has come, gone or grown.
    pub fn see(&mut self, catalog: Arc<Catalog>) -> bool {
        let old = std::mem::replace(&mut self.catalog, catalog);
        let mut changed = false;
        if !Arc::ptr_eq(&old, &self.catalog) {
            self.entries.values_mut().for_each(|it| changed |= it.resolve(&old, &self.catalog));
        }
        changed
    }

    /// The record holds no rights, so until its member is heard from a pattern finds only `topics`.
    pub fn confine(&mut self, topics: BTreeSet<TopicName>) {
        let allows = move |name: &str| topics.contains(name);
        let sight = Sight { allows: Some(Arc::new(allows)), ..Sight::default() };
        self.entries.values_mut().for_each(|entry| entry.sight = sight.clone());
    }

    /// Moves one member from entry `id` to the entry for its principal and host, and applies newer
    /// ACLs to that. Returns whether the member's pattern now matches other topics.
    pub fn authorize(&mut self, id: &mut SubscriptionId, sight: Sight) -> bool {
        let (old_id, old_entry) = (*id, self.get(*id));
        if old_entry.regex.is_none() {
            return false;
        }
        if old_entry.has_principal_of(&sight) {
            return self.apply_newer_acls(old_id, sight);
        }
        let asked = old_entry.asked.clone();
        let is_same = |entry: &Entry| entry.has_principal_of(&sight) && entry.asked == asked;
        *id = match self.entries.iter().find(|(_, entry)| is_same(entry)) {
            Some((&shared_id, _)) => self.hold_again(shared_id),
            None => self.insert_entry(&asked, sight.clone(), true),
        };
        let has_changed =
            self.apply_newer_acls(*id, sight) || self.get(*id).found != self.get(old_id).found;
        self.release(old_id);
        has_changed
    }

    fn apply_newer_acls(&mut self, id: SubscriptionId, sight: Sight) -> bool {
        let entry = self.entries.get_mut(&id).filter(|it| it.sight.edition < sight.edition);
        entry.is_some_and(|entry| {
            entry.sight = sight;
            entry.resolve(&Catalog::default(), &self.catalog)
        })
    }

    /// The distinct values of `get_key` among the entries, and each entry's index in that list.
    pub fn group_by<'a, K: Ord + Clone>(
        &'a self,
        get_key: impl Fn(&'a Entry) -> K,
    ) -> (Vec<K>, BTreeMap<SubscriptionId, usize>) {
        let (mut keys, mut key_indexes) = (Vec::new(), BTreeMap::new());
        let entry_indexes = self.entries.iter().map(|(id, entry)| {
            let index = key_indexes.entry(get_key(entry)).or_insert_with_key(|key| {
                keys.push(key.clone());
                keys.len() - 1
            });
            (*id, *index)
        });
        let entry_indexes = entry_indexes.collect();
        (keys, entry_indexes)
    }

    pub fn all_topics(&self) -> BTreeSet<TopicName> {
        let mut all = BTreeSet::new();
        for entry in self.entries.values() {
            all.extend(entry.asked.topics.iter().chain(entry.found.keys()).cloned());
        }
        all
    }
}

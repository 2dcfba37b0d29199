//! All ACLs, and the decisions that follow from them. A decision reads only the entries of the
//! asker and of `User:*`, on the patterns that apply, so it costs the logarithm of the table.

use std::net::IpAddr;
use std::sync::Arc;

use imbl::{HashMap, OrdMap, OrdSet};

use super::filter::{Filter, Matching};
use super::words::{Operation, PatternType, Permission, Resource, ResourceType};
use super::{ANY_NAME, ANY_PRINCIPAL, Entry, Pattern};

/// Sorted entries by the pattern's name. No list is empty.
type Shelf = OrdMap<Arc<str>, Arc<[Entry]>>;
type Listed<'a> = (&'a Arc<str>, &'a Arc<[Entry]>);

/// Who sent a request, and from where.
#[derive(Debug, Clone, Copy)]
pub struct Asker<'a> {
    /// As `User:alice`.
    pub principal: &'a str,
    pub address: IpAddr,
}

/// A clone shares nearly everything.
#[derive(Debug, Clone, Default)]
pub struct Table {
    shelves: [[Shelf; PatternType::EACH.len()]; ResourceType::EACH.len()],
    /// The topic patterns that each principal is allowed to write.
    writers: HashMap<Arc<str>, OrdSet<(PatternType, Arc<str>)>>,
    /// `allow.everyone.if.no.acl.found`
    open_by_default: bool,
}

impl Table {
    pub fn new(open_by_default: bool) -> Table {
        Table { open_by_default, ..Table::default() }
    }

    /// Replaces the pattern's entries.
    pub fn set(&mut self, pattern: &Pattern, entries: impl IntoIterator<Item = Entry>) {
        let mut entries = Vec::from_iter(entries);
        entries.sort();
        let entries: Arc<[Entry]> = entries.into();
        let (kind, way) = place(pattern.resource_type, pattern.pattern_type);
        let shelf = &mut self.shelves[kind][way];
        let old = match entries.is_empty() {
            true => shelf.remove(&pattern.name),
            false => shelf.insert(pattern.name.clone(), entries.clone()),
        };
        if pattern.resource_type != ResourceType::Topic {
            return;
        }
        let key = (pattern.pattern_type, pattern.name.clone());
        let lets_write = |entry: &&Entry| {
            entry.permission == Permission::Allow && entry.operation.covers(Operation::Write)
        };
        for entry in old.as_deref().unwrap_or_default().iter().filter(lets_write) {
            let patterns = self.writers.entry(entry.principal.clone()).or_default();
            patterns.remove(&key);
            if patterns.is_empty() {
                self.writers.remove(&entry.principal);
            }
        }
        for entry in entries.iter().filter(lets_write) {
            self.writers.entry(entry.principal.clone()).or_default().insert(key.clone());
        }
    }

    pub fn allows(&self, asker: Asker, operation: Operation, resource: Resource) -> bool {
        let (kind, name) = resource.parts();
        let (mut is_listed, mut is_allowed) = (false, false);
        for (_, entries) in self.literals(kind, name).chain(self.prefixes(kind, name)) {
            is_listed = true;
            for entry in about(asker, entries) {
                match entry.permission {
                    Permission::Deny if entry.operation.covers(operation) => return false,
                    Permission::Deny => {}
                    Permission::Allow => is_allowed |= entry.operation.implies(operation),
                }
            }
        }
        if is_listed { is_allowed } else { self.open_by_default }
    }

    /// Whether some topic can be named that the asker may write, which earns a producer id.
    pub fn allows_some_write(&self, asker: Asker) -> bool {
        let has = |permission, entries: &[Entry]| {
            about(asker, entries).any(|entry| {
                entry.permission == permission && entry.operation.covers(Operation::Write)
            })
        };
        let says = |permission, way, name: &str| {
            self.shelf(ResourceType::Topic, way).get(name).is_some_and(|own| has(permission, own))
        };
        if says(Permission::Deny, PatternType::Literal, ANY_NAME) {
            return false;
        }
        let is_undenied = |way, name: &str| {
            let mut prefixes = self.prefixes(ResourceType::Topic, name);
            (way, name) == (PatternType::Literal, ANY_NAME)
                || !(says(Permission::Deny, way, name)
                    || prefixes.any(|(_, entries)| has(Permission::Deny, entries)))
        };
        let principals = [asker.principal, ANY_PRINCIPAL].into_iter();
        let mut granted = principals.filter_map(|principal| self.writers.get(principal)).flatten();
        self.open_by_default
            || granted
                .any(|(way, name)| says(Permission::Allow, *way, name) && is_undenied(*way, name))
    }

    /// The patterns that the filter picks, each with all of its entries.
    pub fn find(&self, filter: &Filter) -> Vec<(Pattern, &[Entry])> {
        let mut found = Vec::new();
        for (resource_type, pattern_type) in filter.shelves() {
            let shelf = self.shelf(resource_type, pattern_type);
            let listed: Vec<Listed> = match (filter.name.as_deref(), filter.matching) {
                (None, _) => shelf.iter().collect(),
                (Some(name), Matching::Applying) => match pattern_type {
                    PatternType::Literal => self.literals(resource_type, name).collect(),
                    PatternType::Prefixed => self.prefixes(resource_type, name).collect(),
                },
                (Some(name), _) => shelf.get_key_value(name).into_iter().collect(),
            };
            found.extend(listed.into_iter().map(|(name, entries)| {
                (Pattern { resource_type, pattern_type, name: name.clone() }, &**entries)
            }));
        }
        found
    }

    fn shelf(&self, resource_type: ResourceType, pattern_type: PatternType) -> &Shelf {
        let (kind, way) = place(resource_type, pattern_type);
        &self.shelves[kind][way]
    }

    fn literals(&self, kind: ResourceType, name: &str) -> impl Iterator<Item = Listed<'_>> {
        let shelf = self.shelf(kind, PatternType::Literal);
        let own = if name == ANY_NAME { None } else { shelf.get_key_value(name) };
        own.into_iter().chain(shelf.get_key_value(ANY_NAME))
    }

    /// Every stored prefix of `name` is also a prefix of the last key at or before `name`, so each
    /// step cuts the name to what it shares with that key.
    fn prefixes(&self, kind: ResourceType, mut name: &str) -> impl Iterator<Item = Listed<'_>> {
        let shelf = self.shelf(kind, PatternType::Prefixed);
        std::iter::from_fn(move || {
            while !name.is_empty() {
                let (key, entries) = shelf.get_prev(name)?;
                let shared = name.bytes().zip(key.bytes()).take_while(|(a, b)| a == b).count();
                if shared == key.len() {
                    name = &name[..name.floor_char_boundary(shared.saturating_sub(1))];
                    return Some((key, entries));
                }
                name = &name[..name.floor_char_boundary(shared)];
            }
            None
        })
    }
}

fn place(resource_type: ResourceType, pattern_type: PatternType) -> (usize, usize) {
    (
        resource_type as usize - ResourceType::Topic as usize,
        pattern_type as usize - PatternType::Literal as usize,
    )
}

/// Those of the sorted `entries` that speak of the asker.
fn about<'a>(asker: Asker<'a>, entries: &'a [Entry]) -> impl Iterator<Item = &'a Entry> {
    let own = [asker.principal, ANY_PRINCIPAL].into_iter().flat_map(move |principal| {
        let first = entries.partition_point(|entry| &*entry.principal < principal);
        entries[first..].iter().take_while(move |entry| &*entry.principal == principal)
    });
    own.filter(move |entry| entry.is_for_host(asker.address))
}

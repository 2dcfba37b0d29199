use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use zooka_znodes::Payload;

use super::znodes::{Entries, Notice};
use crate::*;

/// Each line reads `allow User:a Read topic* HOST`, where `name*` is a prefix and `*` the wildcard.
fn table(open_by_default: bool, lines: &[&str]) -> Table {
    let mut lists = BTreeMap::<_, Vec<_>>::new();
    for line in lines {
        let words: Vec<_> = line.split(' ').collect();
        let entry = Entry {
            permission: words[0].parse().unwrap(),
            principal: words[1].into(),
            operation: words[2].parse().unwrap(),
            host: words.get(4).copied().unwrap_or(ANY_HOST).into(),
        };
        lists.entry(pattern(words[3])).or_default().push(entry);
    }
    let mut table = Table::new(open_by_default);
    lists.into_iter().for_each(|(pattern, entries)| table.set(&pattern, entries));
    table
}

fn pattern(text: &str) -> Pattern {
    let (pattern_type, name) = match text.strip_suffix('*') {
        None | Some("") => (PatternType::Literal, text),
        Some(prefix) => (PatternType::Prefixed, prefix),
    };
    Pattern { resource_type: ResourceType::Topic, pattern_type, name: name.into() }
}

fn asker<'a>(principal: &'a str, address: &str) -> Asker<'a> {
    Asker { principal, address: address.parse().unwrap() }
}

#[test]
fn decisions_are_kafkas() {
    use Operation::*;
    let cases: &[(&[&str], Operation, bool)] = &[
        (&[], Read, false),
        (&["allow User:a Read orders"], Read, true),
        (&["allow User:a Read orders"], Write, false),
        (&["allow User:b Read orders"], Read, false),
        (&["allow Group:a Read orders"], Read, false),
        (&["allow User:* Read orders"], Read, true),
        (&["allow User:a All *"], Alter, true),
        (&["allow User:a Read ord*", "allow User:b Read order*"], Read, true),
        (&["allow User:a Read orders*"], Read, true),
        (&["allow User:a Read orders2*", "allow User:a Read ord"], Read, false),
        (&["allow User:a All orders", "deny User:* Read o*"], Read, false),
        (&["allow User:a Read orders", "deny User:a All *"], Read, false),
        (&["allow User:a Delete orders"], Describe, true),
        (&["allow User:a Create orders"], Describe, false),
        (&["allow User:a AlterConfigs orders"], DescribeConfigs, true),
        (&["allow User:a Describe orders", "deny User:a Read orders"], Describe, true),
        (&["allow User:a Read orders", "deny User:a Describe orders"], Describe, false),
        (&["allow User:a Read orders 127.0.0.1"], Read, true),
        (&["allow User:a Read orders 127.0.0.2"], Read, false),
        (&["allow User:a Read orders", "deny User:a Read orders 127.0.0.2"], Read, true),
    ];
    for (lines, operation, expected) in cases {
        let a = asker("User:a", "127.0.0.1");
        let allowed = table(false, lines).allows(a, *operation, Resource::Topic("orders"));
        assert_eq!(allowed, *expected, "{operation} under {lines:?}");
        assert!(!table(false, lines).allows(a, *operation, Resource::Group("orders")));
    }
}

#[test]
fn anyones_entry_closes_a_resource_that_is_open_by_default() {
    let table = table(true, &["deny User:b Write ord*"]);
    let reads = |name| table.allows(asker("User:a", "::1"), Operation::Read, Resource::Topic(name));
    assert_eq!((reads("orders"), reads("other")), (false, true));
}

#[test]
fn hosts_count_in_javas_spelling() {
    let reads = |host: &str, address| {
        let table = table(false, &[&format!("allow User:a Read t {host}")]);
        table.allows(asker("User:a", address), Operation::Read, Resource::Topic("t"))
    };
    assert!(reads("0:0:0:0:0:0:0:1", "::1"));
    assert!(reads("127.0.0.1", "::ffff:127.0.0.1"));
    assert!(!reads("::1", "::1"));
    assert!(!reads("localhost", "127.0.0.1"));
}

#[test]
fn a_producer_id_needs_a_grant_that_no_denial_swallows() {
    let cases: &[(&[&str], bool)] = &[
        (&["allow User:a Read t"], false),
        (&["allow User:a Write t"], true),
        (&["allow User:* All t*"], true),
        (&["allow User:a Write t 127.0.0.2"], false),
        (&["allow User:a Write t", "deny User:a Write t"], false),
        (&["allow User:a Write t*", "deny User:a Write t"], true),
        (&["allow User:a Write tu*", "deny User:* All t*"], false),
        (&["allow User:a Write t*", "deny User:a Write tu*"], true),
        (&["allow User:a Write *", "deny User:a Write t*"], true),
        (&["allow User:a Write t", "deny User:a Write *"], false),
    ];
    let a = asker("User:a", "127.0.0.1");
    for (lines, expected) in cases {
        assert_eq!(table(false, lines).allows_some_write(a), *expected, "{lines:?}");
    }
    assert!(table(true, &["deny User:a Write t"]).allows_some_write(a));
    assert!(!table(true, &["deny User:a Write *"]).allows_some_write(a));
    let mut revoked = table(false, &["allow User:a Write t", "allow User:a All t"]);
    revoked.set(&pattern("t"), []);
    assert!(!revoked.allows_some_write(a));
}

#[test]
fn the_search_for_prefixes_finds_what_a_scan_finds() {
    let mut dice = StdRng::seed_from_u64(1);
    let mut name = || -> String {
        (0..dice.random_range(1..6))
            .map(|_| ['a', 'b', 'é', 'è'].choose(&mut dice).unwrap())
            .collect()
    };
    for _ in 0..50 {
        let stored: std::collections::BTreeSet<_> = (0..60).map(|_| name()).collect();
        let lines: Vec<_> =
            stored.iter().map(|each| format!("allow User:a Read {each}*")).collect();
        let table = table(false, &Vec::from_iter(lines.iter().map(String::as_str)));
        for asked in (0..50).map(|_| name()) {
            let (name, matching) = (Some(asked.clone()), Matching::Applying);
            let found = table.find(&Filter { name, matching, ..Filter::default() });
            let found: Vec<_> = found.iter().rev().map(|(pattern, _)| &*pattern.name).collect();
            let scanned: Vec<_> = stored.iter().filter(|each| asked.starts_with(*each)).collect();
            assert_eq!(found, scanned);
        }
    }
}

#[test]
fn filters_pick_patterns_as_kafkas() {
    let names = ["*", "ab", "b", "a*", "ab*", "abc*"];
    let lines = names.map(|name| format!("allow User:a Read {name}"));
    let table = table(false, &lines.each_ref().map(String::as_str));
    let check = |name: Option<&str>, matching, expected: &[&str]| {
        let filter = Filter { name: name.map(Into::into), matching, ..Filter::default() };
        assert_eq!(Filter::from_wire(filter.codes(), [name, None, None]).as_ref(), Ok(&filter));
        let found: Vec<_> = table.find(&filter).into_iter().map(|(pattern, _)| pattern).collect();
        assert_eq!(found, Vec::from_iter(expected.iter().copied().map(pattern)));
    };
    check(None, Matching::Applying, &names);
    check(Some("ab"), Matching::Any, &["ab", "ab*"]);
    check(Some("ab"), Matching::Applying, &["ab", "*", "ab*", "a*"]);
    check(Some("*"), Matching::Applying, &["*"]);
    check(Some("ab"), Matching::Only(PatternType::Prefixed), &["ab*"]);
}

#[test]
fn znodes_are_kafkas() {
    let resource_type = ResourceType::TransactionalId;
    let literal = Pattern { resource_type, ..pattern("a:b ") };
    assert_eq!(literal.path(), "/kafka-acl/TransactionalId/a:b ");
    assert_eq!(Notice(literal.clone()).encode(), b"TRANSACTIONAL_ID:a:b ");
    assert_eq!(Notice::decode("/", b"TransactionalId:a:b "), Ok(Notice(literal)));
    assert_eq!(pattern("t*").path(), "/kafka-acl-extended/prefixed/Topic/t");
    let notice = br#"{"version":1,"resourceType":"TOPIC","name":"t","patternType":"PREFIXED"}"#;
    assert_eq!(Notice::decode("/", notice), Ok(Notice(pattern("t*"))));
    for bad in ["{", r#"{"version":2,"acls":[]}"#, &Entries::EXAMPLE.replace("User:", "")] {
        assert!(Entries::decode("/", bad.as_bytes()).is_err(), "{bad}");
    }
}

fn survives_damage<P: Payload + PartialEq + std::fmt::Debug>(sound: &[u8]) {
    let mut dice = StdRng::seed_from_u64(2);
    assert!(P::decode("/", sound).is_ok());
    for _ in 0..3000 {
        let mut data = sound.to_vec();
        data[dice.random_range(0..sound.len())] = dice.random();
        data.truncate(dice.random_range(0..sound.len() * 4));
        if let Ok(read) = P::decode("/", &data) {
            assert_eq!(P::decode("/", &read.encode()), Ok(read));
        }
    }
}

#[test]
fn damaged_znodes_are_refused_or_read_whole() {
    survives_damage::<Entries>(Entries::EXAMPLE.as_bytes());
    survives_damage::<Notice>(Notice::EXAMPLE.as_bytes());
    survives_damage::<Notice>(&Notice(pattern("t*")).encode());
}

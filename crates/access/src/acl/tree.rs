//! Reading and writing the ACLs' znodes.

use std::collections::BTreeSet;

use tokio::time::Instant;
use zooka_zk::{Error, Zk};
use zooka_znodes::{Op, Payload};

use super::znodes::{self, Entries};
use super::{Entry, Pattern};

/// Every pattern that has a znode.
pub async fn patterns(zk: &Zk) -> Result<Vec<Pattern>, Error> {
    let mut all = Vec::new();
    for (resource_type, pattern_type, folder) in Vec::from_iter(znodes::folders()) {
        let names = zk.children(&folder).await?.into_iter().map(Into::into);
        all.extend(names.map(|name| Pattern { resource_type, pattern_type, name }));
    }
    Ok(all)
}

/// Pipelined. A pattern with no znode has no entries; an unreadable znode affects no other.
pub async fn read(zk: &Zk, patterns: &[Pattern]) -> Result<Vec<Result<Entries, Error>>, Error> {
    let paths: Vec<_> = patterns.iter().map(Pattern::path).collect();
    let results = zk.read_each::<Entries>(&paths).await?.into_iter();
    Ok(results.map(|result| result.map(Option::unwrap_or_default)).collect())
}

/// Writes what `change` makes of the pattern's entries, together with the notice that brokers
/// follow. `change` runs again if someone else wrote meanwhile.
pub async fn write<T>(
    zk: &Zk,
    pattern: Pattern,
    change: &impl Fn(&Pattern, &mut BTreeSet<Entry>) -> T,
) -> Result<T, Error> {
    let (path, since) = (pattern.path(), Instant::now());
    loop {
        let (old, stat) = zk.read::<Entries>(&path).await?.unzip();
        let old = old.unwrap_or_default();
        let mut new = old.clone();
        let outcome = change(&pattern, &mut new.0);
        let write = match stat {
            _ if new == old => return Ok(outcome),
            None => Op::create(&path, new.encode()),
            Some(stat) if new.0.is_empty() => Op::delete(&path, Some(stat.version)),
            Some(stat) => Op::set(&path, new.encode(), Some(stat.version)),
        };
        match zk.multi(vec![write, pattern.announcement()]).await {
            Ok(_) => return Ok(outcome),
            Err(error) if error.is_conflict() && zk.has_patience(since) => {}
            Err(error) => return Err(error),
        }
    }
}

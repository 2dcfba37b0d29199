//! The ACLs, reached through a broker or in their znodes.

use std::collections::BTreeSet;

use anyhow::Result;
use zooka_access::{Entry, Filter, Pattern, Table, tree, znodes};
use zooka_zk::Zk;

use crate::connect::Access;
use crate::output;

pub async fn find(access: &mut Access, filters: &[Filter]) -> Result<Vec<(Pattern, Entry)>> {
    let mut found = Vec::new();
    match access {
        Access::Brokers(client) => {
            for filter in filters {
                found.extend(client.acls(filter).await?);
            }
        }
        Access::Tree(zk) => {
            let table = table(zk).await?;
            for (pattern, entries) in filters.iter().flat_map(|filter| table.find(filter)) {
                found.extend(entries.iter().map(|entry| (pattern.clone(), entry.clone())));
            }
        }
    }
    Ok(found)
}

pub async fn add(access: &mut Access, pattern: Pattern, new: &BTreeSet<Entry>) -> Result<()> {
    match access {
        Access::Brokers(client) => Ok(client.add_acls(&pattern, new).await?),
        Access::Tree(zk) => {
            zk.ensure_paths(znodes::skeleton()).await?;
            Ok(tree::write(zk, pattern, &|_, entries| entries.extend(new.iter().cloned())).await?)
        }
    }
}

pub async fn remove(access: &mut Access, filters: &[Filter]) -> Result<()> {
    let zk = match access {
        Access::Brokers(client) => return Ok(client.remove_acls(filters).await?),
        Access::Tree(zk) => zk,
    };
    let table = table(zk).await?;
    for filter in filters {
        for (pattern, _) in table.find(filter) {
            tree::write(zk, pattern, &|_, entries| entries.retain(|each| !filter.picks(each)))
                .await?;
        }
    }
    Ok(())
}

async fn table(zk: &Zk) -> Result<Table> {
    let (patterns, mut table) = (tree::patterns(zk).await?, Table::default());
    for (pattern, read) in patterns.iter().zip(tree::read(zk, &patterns).await?) {
        match read {
            Ok(entries) => table.set(pattern, entries.0),
            Err(error) => output::note(format_args!("warning: {error}")),
        }
    }
    Ok(table)
}

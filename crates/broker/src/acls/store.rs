//! Keeping the ACLs in force equal to those in ZooKeeper.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::sleep;
use zooka_access::znodes::{self, Notice};
use zooka_access::{
    ANY_HOST, ANY_NAME, Entry, Filter, Operation, Pattern, PatternType, Permission, ResourceType,
    tree,
};
use zooka_zk::{Error, Zk};

use super::{Acls, Edition};
use crate::settings::retry_until_success;

/// Writes in flight together share ZooKeeper's syncs.
const PIPELINED_WRITES: usize = 128;
/// Bounds the memory of the replies that wait to be parsed.
const PIPELINED_READS: usize = 4096;
/// Someone who corrects a znode by hand is unlikely to write a notice of the change.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// Puts all ACLs in force, and returns the task that keeps them so.
pub(crate) async fn follow(acls: Arc<Acls>, zk: Zk) -> Result<impl Future<Output = ()>, Error> {
    zk.ensure_paths(znodes::skeleton()).await?;
    let mut literal = zk.notices::<Notice>(znodes::LITERAL_CHANGES).await?;
    let mut prefixed = zk.notices::<Notice>(znodes::PREFIXED_CHANGES).await?;
    reload(&acls, &zk, None).await?;
    Ok(async move {
        let mut unreadable = acls.unreadable.subscribe();
        loop {
            let in_need_of_correction = async {
                let _ = unreadable.wait_for(|patterns| !patterns.is_empty()).await;
                sleep(LOOK_AGAIN).await;
                unreadable.borrow().iter().cloned().map(Notice).collect()
            };
            let notices = tokio::select! {
                notices = literal.next() => notices,
                notices = prefixed.next() => notices,
                notices = in_need_of_correction => Some(notices),
            };
            let patterns = notices.map(|all| Vec::from_iter(all.into_iter().map(|each| each.0)));
            retry_until_success(|| reload(&acls, &zk, patterns.clone())).await;
        }
    })
}

/// Changes each pattern's entries by `change`, which runs again if someone else wrote meanwhile.
/// When it returns, the changes are in force on this broker.
pub(crate) async fn edit<T: Send>(
    acls: &Acls,
    zk: &Zk,
    patterns: Vec<Pattern>,
    change: impl Fn(&Pattern, &mut BTreeSet<Entry>) -> T + Sync,
) -> Vec<Result<T, Error>> {
    let writes = stream::iter(patterns.clone()).map(|pattern| tree::write(zk, pattern, &change));
    let outcomes: Vec<_> = writes.buffered(PIPELINED_WRITES).collect().await;
    let written = patterns.into_iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_ok());
    let written = written.map(|(pattern, _)| pattern).collect();
    if let Err(error) = reload(acls, zk, Some(written)).await {
        tracing::warn!("the changed ACLs take effect once ZooKeeper answers again: {error}");
    }
    outcomes
}

/// Reads `patterns` again, or all that there are or were.
async fn reload(acls: &Acls, zk: &Zk, patterns: Option<Vec<Pattern>>) -> Result<(), Error> {
    let _turn = acls.turn.lock().await;
    let mut edition = Edition::clone(&acls.current());
    let patterns = match patterns {
        Some(patterns) => patterns,
        None => {
            let known = edition.table.find(&Filter::default()).into_iter();
            let mut all: BTreeSet<_> = known.map(|(pattern, _)| pattern).collect();
            all.extend(tree::patterns(zk).await.inspect_err(|error| {
                if error.is_permission_denied() {
                    deny_all_resources(acls);
                }
            })?);
            Vec::from_iter(all)
        }
    };
    for patterns in patterns.chunks(PIPELINED_READS) {
        for (pattern, read) in patterns.iter().zip(tree::read(zk, patterns).await?) {
            let is_news = acls.unreadable.send_if_modified(|unreadable| match read {
                Ok(_) => unreadable.remove(pattern),
                Err(_) => unreadable.insert(pattern.clone()),
            });
            match read {
                Ok(entries) => edition.table.set(pattern, entries.0),
                Err(error) => {
                    if is_news {
                        tracing::error!("{error}; until then only super users have its resources");
                    }
                    edition.table.set(pattern, [denial_of_all()]);
                }
            }
        }
    }
    edition.number += 1;
    acls.current.store(Arc::new(edition));
    Ok(())
}

/// For when the patterns cannot be listed. The next full reload replaces these entries.
fn deny_all_resources(acls: &Acls) {
    let mut edition = Edition::clone(&acls.current());
    for &resource_type in ResourceType::EACH {
        let pattern_type = PatternType::Literal;
        let pattern = Pattern { resource_type, pattern_type, name: ANY_NAME.into() };
        edition.table.set(&pattern, [denial_of_all()]);
    }
    edition.number += 1;
    acls.current.store(Arc::new(edition));
}

/// What stands in for entries that cannot be read, since any of them may be a denial.
fn denial_of_all() -> Entry {
    Entry {
        principal: "User:*".into(),
        host: ANY_HOST.into(),
        operation: Operation::All,
        permission: Permission::Deny,
    }
}

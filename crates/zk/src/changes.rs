//! Following a folder of notices, such as `/config/changes`, and deleting those that every broker has had time to read.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use tracing::warn;
use zooka_types::SessionId;
use zooka_znodes::{ConfigChange, ConfigEntity, Op, Payload, Request, SessionEvent, Stat, paths};

use crate::{Error, Event, Events, Zk};

const NOTICE_LIFETIME: Duration = Duration::from_secs(15 * 60);
const RETRY_BACKOFF: Duration = Duration::from_secs(1);
/// The digits that ZooKeeper appends to the name of a sequential znode.
const SEQUENCE_DIGITS: usize = 10;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Changed {
    Entities(Vec<ConfigEntity>),
    /// Notices may have been missed: read all settings again.
    Unknown,
}

pub struct ConfigChanges(Notices<ConfigChange>);

impl ConfigChanges {
    /// It may be cancelled.
    pub async fn next(&mut self) -> Changed {
        let entities =
            |notices: Vec<ConfigChange>| notices.into_iter().map(|each| each.0).collect();
        self.0.next().await.map(entities).map_or(Changed::Unknown, Changed::Entities)
    }
}

pub struct Notices<P>(mpsc::Receiver<Option<Vec<P>>>);

impl<P> Notices<P> {
    /// The new notices, each once, or `None` if some may have been missed. It may be cancelled.
    pub async fn next(&mut self) -> Option<Vec<P>> {
        match self.0.recv().await {
            Some(notices) => notices,
            None => std::future::pending().await,
        }
    }
}

impl Zk {
    /// Reports the changes that come after this call: read the settings themselves afterwards.
    pub async fn config_changes(&self) -> Result<ConfigChanges, Error> {
        self.notices(paths::CONFIG_CHANGES).await.map(ConfigChanges)
    }

    /// Reports the children that `folder`, which must exist, gets after this call.
    pub async fn notices<P: Payload + Ord + Send + 'static>(
        &self,
        folder: &'static str,
    ) -> Result<Notices<P>, Error> {
        let (zk, events) = self.subscribe();
        let mut follower = Follower { zk, folder, seen: BTreeMap::new(), parent: None };
        follower.read_new::<P>(false).await?;
        let (sender, receiver) = mpsc::channel(1);
        tokio::spawn(async move {
            tokio::select! {
                () = follower.run(events, &sender) => {}
                () = sender.closed() => {}
            }
        });
        Ok(Notices(receiver))
    }
}

struct Follower {
    zk: Zk,
    folder: &'static str,
    /// The existing notifications, with when each was first read. A znode's `ctime` is from
    /// another machine's wall clock, so it cannot time the purge.
    seen: BTreeMap<String, Instant>,
    /// The parent znode before the last listing.
    parent: Option<Stat>,
}

impl Follower {
    async fn run<P: Payload + Ord>(
        &mut self,
        mut events: Events,
        changes: &mpsc::Sender<Option<Vec<P>>>,
    ) {
        let mut session: Option<SessionId> = None;
        let (mut missed, mut has_failed) = (false, false);
        loop {
            // No watch can be set on a parent that is missing or that we may not read.
            let must_poll = has_failed || self.parent.is_none();
            tokio::select! {
                event = events.recv() => match event {
                    Some(Event::Session(SessionEvent::Connected { session: id, .. })) => {
                        missed |= session.replace(id).is_some_and(|old| old != id);
                    }
                    Some(Event::Watch(_)) => {}
                    Some(Event::Session(_) | Event::Reply(..)) => continue,
                    None => return,
                },
                () = sleep(RETRY_BACKOFF), if must_poll => {}
            }
            let Some(session) = session else { continue };
            // Requests keep their order, so the watch is set before the notices are listed.
            let path = self.folder.to_owned();
            self.zk.submit(session, 0, Request::Children { path, watch: true });
            let result = self.read_new(true).await;
            let had_failed = std::mem::replace(&mut has_failed, result.is_err());
            let changed = match result {
                Ok(_) if std::mem::take(&mut missed) => None,
                Ok(changed) => changed,
                Err(error) => {
                    if !had_failed {
                        warn!("cannot follow {} for now: {error}", self.folder);
                    }
                    if error.is_interruption() {
                        continue;
                    }
                    None
                }
            };
            self.purge();
            if !changed.as_ref().is_some_and(Vec::is_empty) && changes.send(changed).await.is_err()
            {
                return;
            }
        }
    }

    /// Returns `None` if a notification was deleted before it was read, or is unreadable.
    async fn read_new<P: Payload + Ord>(
        &mut self,
        logs_errors: bool,
    ) -> Result<Option<Vec<P>>, Error> {
        // Read first, so that every child that it counts is either listed or deleted.
        let parent = self.zk.exists(self.folder).await?;
        let names = self.zk.children(self.folder).await?;
        let listed: BTreeSet<String> =
            names.iter().map(|name| paths::child(self.folder, name)).collect();
        let is_recreated = parent.map(|stat| stat.czxid) != self.parent.map(|stat| stat.czxid);
        if is_recreated {
            self.seen.clear();
        }
        let new_paths: Vec<_> =
            listed.iter().filter(|path| !self.seen.contains_key(*path)).cloned().collect();
        let results = self.zk.read_each::<P>(&new_paths).await?;
        let (mut notifications, mut missed) = (BTreeSet::new(), is_recreated);
        for (path, result) in new_paths.into_iter().zip(results) {
            match result {
                Ok(Some(notification)) => drop(notifications.insert(notification)),
                Ok(None) => missed = true,
                Err(error) => {
                    missed = true;
                    if logs_errors {
                        warn!("{error}");
                    }
                }
            }
            self.seen.insert(path, Instant::now());
        }
        if let Some((previous, current)) = self.parent.zip(parent) {
            missed |=
                self.has_gap(count_created_children(previous), count_created_children(current));
        }
        self.parent = parent;
        self.seen.retain(|path, _| listed.contains(path));
        Ok((!missed).then(|| Vec::from_iter(notifications)))
    }

    /// Whether a sequence number in `start..end` belongs to no notification that was read.
    fn has_gap(&self, start: i64, end: i64) -> bool {
        let parse_sequence = |path: &String| {
            path.get(path.len().checked_sub(SEQUENCE_DIGITS)?..)?.parse::<i64>().ok()
        };
        let sequences = self.seen.keys().filter_map(parse_sequence);
        let read_count = sequences.filter(|sequence| (start..end).contains(sequence)).count();
        usize::try_from(end - start) != Ok(read_count)
    }

    fn purge(&mut self) {
        for (path, first_read) in &mut self.seen {
            if first_read.elapsed() > NOTICE_LIFETIME {
                // Every broker tries, so a failure means little. It is retried a lifetime later.
                drop(self.zk.send(Request::Multi(vec![Op::delete(path, None)])));
                *first_read = Instant::now();
            }
        }
    }
}

/// Also the next sequence number: `cversion` counts each creation and each deletion of a child.
fn count_created_children(parent: Stat) -> i64 {
    (i64::from(parent.cversion) + i64::from(parent.children)) / 2
}

//! ZooKeeper's quotas. `/zookeeper/quota/a/zookeeper_limits` limits the subtree `/a`, and
//! `zookeeper_stats` beside it shows what that holds.

use std::iter::successors;

use super::nodes::Node;
use super::{Caller, Machine, Rules, ZkError, path};

const ROOT: &str = "/zookeeper/quota";
const LIMITS: &str = "/zookeeper_limits";
const STATS: &str = "/zookeeper_stats";

/// Follows from the tree alone, so it is not stored.
#[derive(Clone, Copy)]
pub struct Usage {
    pub nodes: i64,
    pub bytes: i64,
}

pub fn bytes_of(data: Option<&[u8]>) -> i64 {
    data.map_or(0, |data| data.len() as i64)
}

/// The subtree that a node of this name is about.
fn subject<'a>(path: &'a str, name: &str) -> Option<&'a str> {
    let subject = path.strip_prefix(ROOT)?.strip_suffix(name)?;
    let top = subject.strip_prefix('/')?.split('/').next();
    (top != Some("zookeeper")).then_some(subject)
}

fn upwards(path: &str) -> impl Iterator<Item = &str> {
    successors(Some(path), |path| path::parent(path))
}

/// From text such as `count=-1,bytes=-1=;byteHardLimit=-1;countHardLimit=5`.
fn figure(data: &[u8], name: &str) -> Option<i64> {
    let mut pairs = str::from_utf8(data).ok()?.split([',', ';']);
    let value = pairs.find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))?;
    value.parse().ok().filter(|figure| *figure >= 0)
}

impl Machine {
    pub(super) fn count_usage(&mut self, path: &str, change: Usage) {
        self.data_bytes += change.bytes + change.nodes * path.len() as i64;
        if !self.quotas.is_empty() {
            for above in upwards(path) {
                if let Some(usage) = self.quotas.get_mut(above) {
                    usage.nodes += change.nodes;
                    usage.bytes += change.bytes;
                }
            }
        }
        match subject(path, LIMITS) {
            Some(subject) if change.nodes > 0 => {
                let all =
                    self.nodes.get(subject).into_iter().chain(self.nodes.descendants(subject));
                let usage = all.fold(Usage { nodes: 0, bytes: 0 }, |sum, node| Usage {
                    nodes: sum.nodes + 1,
                    bytes: sum.bytes + bytes_of(node.data()),
                });
                self.quotas.insert(subject.to_owned(), usage);
            }
            Some(subject) if change.nodes < 0 => _ = self.quotas.remove(subject),
            _ => {}
        }
    }

    /// As in ZooKeeper, this changes no version and fires no watch.
    pub(super) fn show_usage(&mut self, changed: &str) {
        if self.quotas.is_empty() {
            return;
        }
        for subject in upwards(subject(changed, STATS).unwrap_or(changed)) {
            if let Some(&Usage { nodes, bytes }) = self.quotas.get(subject) {
                let text = format!("count={nodes},bytes={bytes}");
                self.replace_data(&format!("{ROOT}{subject}{STATS}"), Some(text.as_bytes()));
            }
        }
    }

    /// Only the nearest quota above `path` counts, and only its hard limits.
    pub(super) fn check_quota(
        &self,
        caller: &Caller,
        path: &str,
        change: Usage,
    ) -> Result<(), ZkError> {
        if !caller.rules.has(Rules::QUOTAS) {
            return Ok(());
        }
        let nearest = upwards(path).find(|above| self.quotas.contains_key(*above));
        let Some(subject) = nearest else { return Ok(()) };
        let figure = |node: &str, name| {
            figure(self.nodes.get(&format!("{ROOT}{subject}{node}")).and_then(Node::data)?, name)
        };
        // As in ZooKeeper, what a multi has added so far is not yet in the figures.
        let exceeds = |limit, used, more: i64| {
            let both = figure(LIMITS, limit).zip(figure(STATS, used));
            more != 0 && both.is_some_and(|(limit, used)| used.saturating_add(more) > limit)
        };
        if exceeds("countHardLimit", "count", change.nodes)
            || exceeds("byteHardLimit", "bytes", change.bytes)
        {
            return Err(ZkError::QuotaExceeded);
        }
        Ok(())
    }
}

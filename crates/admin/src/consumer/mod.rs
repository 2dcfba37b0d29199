//! A consumer, alone or in a classic group.

pub(crate) mod assignment;
mod fetch;
mod group;

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::slice;
use std::time::{Duration, Instant};

use zooka_records::Record;
use zooka_types::{ErrorCode, Offset, TopicName, TopicPartition};

pub use self::group::GroupSettings;
use self::group::Member;
use crate::{Client, OffsetSpec, Offsets, Result};

/// How soon new topics and partitions are noticed.
const METADATA_AGE: Duration = Duration::from_secs(5);

pub enum Subscription {
    /// The broker creates a missing topic, if it is set to.
    Topic(TopicName),
    Matching(Box<dyn Fn(&TopicName) -> bool>),
    /// From this offset, if there is one. It takes no part in a group.
    Partition(TopicPartition, Option<Offset>),
}

#[derive(Debug, Clone)]
pub struct ConsumerSettings {
    /// Where to start with no commit, or after falling off the log.
    pub reset: OffsetSpec,
    pub read_committed: bool,
    pub group: Option<GroupSettings>,
}

pub struct Consumed<'a> {
    pub partition: &'a TopicPartition,
    pub record: Record<'a>,
    pub log_append_time: bool,
}

pub struct Consumer {
    client: Client,
    settings: ConsumerSettings,
    subscription: Subscription,
    member: Option<Member>,
    /// The subscribed topics, with their partition counts.
    topics: BTreeMap<TopicName, i32>,
    refreshed: Option<Instant>,
    /// The next offset to read.
    positions: Offsets,
    /// Our partitions that have no position yet.
    unplaced: Vec<TopicPartition>,
    had_records: bool,
    failing_since: Option<Instant>,
}

impl Consumer {
    pub fn new(client: Client, subscription: Subscription, settings: ConsumerSettings) -> Consumer {
        let mut positions = Offsets::new();
        let mut member = settings.group.clone().map(Member::new);
        if let Subscription::Partition(partition, offset) = &subscription {
            positions.extend(offset.map(|offset| (partition.clone(), offset)));
            member = None;
        }
        Consumer {
            client,
            settings,
            subscription,
            member,
            topics: BTreeMap::new(),
            refreshed: None,
            positions,
            unplaced: Vec::new(),
            had_records: true,
            failing_since: None,
        }
    }

    /// Hands one round of records to `sink`, until it breaks. A later call may commit them, so be
    /// done with them first. It may be cancelled.
    pub async fn poll(&mut self, sink: &mut impl FnMut(Consumed) -> ControlFlow<()>) -> Result<()> {
        match self.try_poll(sink).await {
            Ok(()) => self.failing_since = None,
            Err(error) => self.client.back_off(error, &mut self.failing_since).await?,
        }
        Ok(())
    }

    /// Keeps the group session alive between polls. `unprocessed` holds the first offset, if any,
    /// of each partition's records that were handed out and must not be committed yet.
    pub async fn maintain_session(&mut self, unprocessed: Offsets) -> Result<()> {
        let Some(member) = &mut self.member else { return Ok(()) };
        let mut positions = self.positions.clone();
        positions.extend(unprocessed);
        match member.keep_alive(&mut self.client, &positions).await {
            Ok(()) => self.failing_since = None,
            Err(error) => self.client.back_off(error, &mut self.failing_since).await?,
        }
        Ok(())
    }

    /// Whether the group is waiting for this member's next poll.
    pub fn must_rejoin(&self) -> bool {
        self.member.as_ref().is_some_and(|member| member.must_join)
    }

    /// Takes back the records of the last poll from these offsets on.
    pub fn rewind_positions(&mut self, offsets: Offsets) {
        self.positions.extend(offsets);
    }

    /// Whether the last poll got as far as a fetch.
    pub fn is_healthy(&self) -> bool {
        self.refreshed.is_some() && self.failing_since.is_none()
    }

    /// Leaves the group, after committing what was handed out if `commit` says so.
    pub async fn close(mut self, commit: bool) -> Result<()> {
        let Some(member) = &mut self.member else { return Ok(()) };
        let mut outcome = Ok(());
        if commit {
            outcome = self
                .client
                .retrying(async |client| member.commit(client, &self.positions).await)
                .await;
        }
        member.leave(&mut self.client).await;
        outcome
    }

    async fn try_poll(&mut self, sink: &mut impl FnMut(Consumed) -> ControlFlow<()>) -> Result<()> {
        if self.client.stale || self.refreshed.is_none_or(|at| at.elapsed() > METADATA_AGE) {
            self.refresh().await?;
        }
        if let Some(member) = &mut self.member {
            member.keep_alive(&mut self.client, &self.positions).await?;
            if member.must_join {
                let topics: Vec<_> = self.topics.keys().cloned().collect();
                let assigned = member.join(&mut self.client, &topics).await?;
                let Some(assigned) = assigned else { return Ok(()) };
                let id = &member.settings.id;
                let committed = self.client.committed_offsets(id, Some(&assigned)).await?;
                let mut before = std::mem::replace(&mut self.positions, committed);
                self.unplaced.clear();
                for partition in assigned {
                    // What we read and could not commit need not be read again.
                    match (before.remove(&partition), self.positions.get(&partition)) {
                        (Some(ours), theirs) if Some(&ours) > theirs => {
                            self.positions.insert(partition, ours);
                        }
                        (None, None) => self.unplaced.push(partition),
                        _ => {}
                    }
                }
                member.must_join = false;
            }
        }
        if !self.unplaced.is_empty() {
            let ConsumerSettings { reset, read_committed, .. } = self.settings;
            self.positions
                .extend(self.client.list_offsets(&self.unplaced, reset, read_committed).await?);
            self.unplaced.clear();
        }
        self.fetch(sink).await
    }

    async fn refresh(&mut self) -> Result<()> {
        let named = match &self.subscription {
            Subscription::Topic(topic)
            | Subscription::Partition(TopicPartition { topic, .. }, _) => Some(topic),
            Subscription::Matching(_) => None,
        };
        self.client.fetch_metadata(named.map(slice::from_ref), named.is_some()).await?;
        let cluster = &self.client.cluster;
        let topics: Vec<_> = match &self.subscription {
            Subscription::Matching(matches) => {
                cluster.topics.keys().filter(|name| matches(name)).collect()
            }
            _ => named.into_iter().collect(),
        };
        let topics =
            topics.into_iter().map(|name| (name.clone(), cluster.partition_count(name))).collect();
        if topics != self.topics {
            self.adopt(topics)?;
        }
        self.refreshed = Some(Instant::now());
        Ok(())
    }

    fn adopt(&mut self, topics: BTreeMap<TopicName, i32>) -> Result<()> {
        let exists = |partition: &TopicPartition| {
            topics.get(&partition.topic).is_some_and(|count| partition.index < *count)
        };
        if let Subscription::Partition(partition, _) = &self.subscription {
            if !exists(partition) {
                let cause =
                    format!("there is no partition {partition}; see `zooka topics --describe`");
                return Err(ErrorCode::UnknownTopicOrPartition.because(cause).into());
            }
            if self.positions.is_empty() {
                self.unplaced = vec![partition.clone()];
            }
        } else {
            self.positions.retain(|partition, _| exists(partition));
            self.unplaced.retain(exists);
            if let Some(member) = &mut self.member {
                member.must_join = true;
            } else {
                let added = topics.iter().flat_map(|(name, count)| {
                    (self.topics.get(name).copied().unwrap_or(0)..*count)
                        .map(|index| name.partition(index))
                });
                match self.refreshed {
                    None => self.unplaced.extend(added),
                    // All that a new partition holds was written since we started.
                    Some(_) => self.positions.extend(added.map(|partition| (partition, Offset(0)))),
                }
            }
        }
        self.topics = topics;
        Ok(())
    }
}

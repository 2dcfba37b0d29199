//! Elections that nothing forces: by request, by znode, and to balance leadership.

use std::collections::{BTreeMap, BTreeSet};

use zooka_types::{ApiError, BrokerId, ErrorCode, LeaderEpoch, Time, TopicPartition};
use zooka_znodes::{Op, Partitions, paths};

use super::Term;
use super::settle::Change;
use crate::partition::listed;
use crate::port::Flow;
use crate::subject::Subject;
use crate::tree::{Read, Watching};
use crate::{Election, Severity};

impl Term<'_> {
    pub(super) async fn elect(
        &mut self,
        election: Election,
        named: Option<BTreeSet<TopicPartition>>,
    ) -> Flow<BTreeMap<TopicPartition, Result<LeaderEpoch, ApiError>>> {
        let is_for_all = named.is_none();
        let keys = named.unwrap_or_else(|| self.topics.iter().map(|(key, _)| key).collect());
        let (mut changes, mut results) = (Vec::new(), BTreeMap::new());
        for key in keys {
            let result = self.plan_election(&key, election).map(|change| {
                let epoch = change.state.as_ref().map(|state| state.leader_epoch);
                changes.push(change);
                epoch.unwrap_or_default()
            });
            if !is_for_all || result != Err(ErrorCode::ElectionNotNeeded.into()) {
                results.insert(key, result);
            }
        }
        results.extend(self.commit(changes).await?.into_iter().map(|(key, why)| (key, Err(why))));
        Ok(results)
    }

    fn plan_election(&self, key: &TopicPartition, election: Election) -> Result<Change, ApiError> {
        if self.deletions.contains_key(&key.topic) {
            return Err(ErrorCode::InvalidTopicException.because("the topic is being deleted"));
        }
        let partition = self.topics.get(key).ok_or_else(unknown_partition)?;
        let preferred = partition.assignment.replicas.first().copied();
        let suits = |leader: Option<BrokerId>| match election {
            Election::Preferred => leader == preferred,
            Election::Unclean => leader.is_some(),
        };
        if suits(partition.leader()) {
            return Err(ErrorCode::ElectionNotNeeded.into());
        }
        let change = self.plan(key, partition, Some(election));
        match election {
            _ if suits(change.leader()) => Ok(change),
            Election::Preferred => Err(ErrorCode::PreferredLeaderNotAvailable
                .because("the preferred replica is not live or not in sync")),
            Election::Unclean => Err(ErrorCode::EligibleLeadersNotAvailable
                .because("no replica is live, or a live one has yet to say where its log ends")),
        }
    }

    /// The znode is deleted whatever comes of it.
    pub(super) async fn elect_by_znode(&mut self) -> Flow {
        let path = paths::PREFERRED_ELECTION;
        let Read::Found(Partitions(keys), stat) =
            self.port.read(path, Watching::EvenIfMissing).await?
        else {
            return Ok(());
        };
        let results = self.elect(Election::Preferred, Some(keys.into_iter().collect())).await?;
        let mut failures: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (key, result) in results {
            if let Some(error) = result.err().filter(|e| e.code != ErrorCode::ElectionNotNeeded) {
                failures.entry(error.to_string()).or_default().push(key);
            }
        }
        for (cause, keys) in failures {
            let warning = format!("{path} had no effect on {}: {cause}", listed(keys));
            self.port.report(Severity::Warning, warning);
        }
        let delete = vec![Op::delete(path, Some(stat.version))];
        self.port.write_for(self.mandate.fence, Subject::PreferredElection, delete).await.map(drop)
    }

    pub(super) fn balance_deadline(&self) -> Option<Time> {
        self.port.settings.balance.map(|_| self.balance_at)
    }

    pub(super) async fn balance(&mut self) -> Flow {
        let is_due = self.balance_at <= self.port.now;
        let Some(balance) = self.port.settings.balance.filter(|_| is_due) else { return Ok(()) };
        self.balance_at = self.port.now + balance.interval;
        // For each broker, how many partitions prefer it and which of those it does not lead.
        let mut shares: BTreeMap<_, (usize, Vec<_>)> = BTreeMap::new();
        for (key, partition) in self.topics.iter() {
            let preferred = partition.assignment.replicas.first().copied();
            let (count, astray) = shares.entry(preferred).or_default();
            *count += 1;
            if partition.leader() != preferred && !partition.assignment.is_moving() {
                astray.push(key);
            }
        }
        let unbalanced = shares
            .into_values()
            .filter(|(count, astray)| astray.len() * 100 > count * balance.tolerated_percent);
        let keys = unbalanced.flat_map(|(_, astray)| astray).collect();
        self.elect(Election::Preferred, Some(keys)).await.map(drop)
    }
}

pub(super) fn unknown_partition() -> ApiError {
    ErrorCode::UnknownTopicOrPartition.because("the partition does not exist")
}

//! Who should lead a partition and who is in sync, given how things stand. Every kind of election
//! is this one decision, with other inputs.

use zooka_types::{BrokerId, LeaderAndIsr};

use crate::partition::{Brokers, Partition, only};
use crate::{Election, LogEnd};

pub(crate) struct Situation<'a> {
    pub partition: &'a Partition,
    pub state: &'a LeaderAndIsr,
    /// The replicas that the partition is to have, which a reassignment may be about to change.
    pub replicas: &'a [BrokerId],
    pub brokers: &'a Brokers,
    /// ISR members whose logs may lack acknowledged records.
    pub doubted: Vec<BrokerId>,
    /// The topic's `min.insync.replicas`, or `usize::MAX` if its config has not been read.
    pub min_isr: usize,
    /// Beyond what has to be done anyway.
    pub election: Option<Election>,
}

pub(crate) struct Decision {
    pub leader: Option<BrokerId>,
    pub isr: Vec<BrokerId>,
    /// The leader may lack acknowledged records that another replica holds.
    pub is_unclean: bool,
}

impl Decision {
    fn clean(leader: Option<BrokerId>, isr: Vec<BrokerId>) -> Decision {
        Decision { leader, isr, is_unclean: false }
    }

    fn alone(leader: BrokerId, is_unclean: bool) -> Decision {
        Decision { leader: Some(leader), isr: vec![leader], is_unclean }
    }
}

impl Situation<'_> {
    fn is_online(&self, broker: BrokerId) -> bool {
        self.partition.is_online(broker, self.brokers)
    }

    fn is_eligible(&self, broker: BrokerId) -> bool {
        self.partition.is_eligible(broker, self.brokers)
    }

    fn first_replica(&self, suits: impl Fn(BrokerId) -> bool) -> Option<BrokerId> {
        self.replicas.iter().copied().find(|broker| suits(*broker))
    }

    /// The ISR members that are sure to hold every acknowledged record.
    pub fn trusted(&self) -> Vec<BrokerId> {
        only(&self.state.isr, |id| self.replicas.contains(&id) && !self.doubted.contains(&id))
    }

    /// Whether only the replicas' logs can tell who should lead.
    pub fn is_in_doubt(&self) -> bool {
        !self.doubted.is_empty() && self.trusted().is_empty()
    }

    /// Whether the ISR's logs must be compared before one leads, since no member ran throughout.
    /// A stopped broker's files can lose records in ways that it cannot detect.
    pub fn needs_isr_comparison(&self) -> bool {
        let trusted = self.trusted();
        let online = only(&trusted, |id| self.is_online(id));
        let has_restarted =
            |id| self.state.leader.is_none() || self.partition.restarted.contains(id);
        self.min_isr > 1
            && trusted.len() > 1
            && !online.is_empty()
            && online.iter().all(has_restarted)
    }

    pub fn decide(&self) -> Decision {
        let trusted = self.trusted();
        if self.needs_isr_comparison() {
            return self.compare_isr_logs(&trusted).unwrap_or(Decision::clean(None, trusted));
        }
        let eligible = only(&trusted, |id| self.is_eligible(id));
        // A Java broker raises no doubt after a crash, so one that ran throughout is the safer.
        let steady = only(&eligible, |id| !self.partition.restarted.contains(&id));
        let fit = if steady.is_empty() { eligible } else { steady };
        if let Some(first) = self.first_replica(|id| fit.contains(&id)) {
            let is_preferred =
                self.election == Some(Election::Preferred) && self.replicas.first() == Some(&first);
            let sitting = self.state.leader.filter(|id| fit.contains(id) && !is_preferred);
            return Decision::clean(sitting.or(Some(first)), fit);
        }
        let stopping = only(&trusted, |id| self.is_online(id));
        if self.state.leader.is_some_and(|leader| stopping.contains(&leader)) {
            return Decision::clean(self.state.leader, stopping);
        }
        let found = if self.is_in_doubt() {
            self.by_log_ends()
        } else if self.election == Some(Election::Unclean) && stopping.is_empty() {
            self.first_replica(|id| self.is_eligible(id)).map(|id| Decision::alone(id, true))
        } else {
            None
        };
        // With no leader nothing is written, so every member stays complete and may lead on return.
        let isr = if trusted.is_empty() { self.state.isr.clone() } else { trusted };
        found.unwrap_or(Decision::clean(None, isr))
    }

    /// The replica that holds every acknowledged record that any of them still holds.
    fn by_log_ends(&self) -> Option<Decision> {
        if let [sole] = *self.replicas {
            return self.is_eligible(sole).then(|| Decision::alone(sole, false));
        }
        let mut heard = Vec::new();
        for broker in self.replicas.iter().copied() {
            if self.is_online(broker) {
                heard.push((broker, self.partition.log_end(broker)?));
            } else if self.election != Some(Election::Unclean) {
                return None;
            }
        }
        let best = *self.select_best_logs(&heard).first()?;
        Some(Decision::alone(best, heard.len() < self.replicas.len()))
    }

    /// Fewer than `min.insync.replicas` replicas may lose records, so the best log among that many
    /// ISR members is complete.
    fn compare_isr_logs(&self, isr: &[BrokerId]) -> Option<Decision> {
        let online = only(self.replicas, |id| isr.contains(&id) && self.is_online(id));
        let is_unclean = online.len() < self.min_isr.min(isr.len());
        if is_unclean && self.election != Some(Election::Unclean) {
            return None;
        }
        let log_ends = online.iter().map(|id| Some((*id, self.partition.log_end(*id)?)));
        let isr = self.select_best_logs(&log_ends.collect::<Option<Vec<_>>>()?);
        Some(Decision { leader: Some(*isr.first()?), isr, is_unclean })
    }

    /// The eligible replicas among those with the highest leader epoch and then the longest log.
    fn select_best_logs(&self, log_ends: &[(BrokerId, LogEnd)]) -> Vec<BrokerId> {
        // A Java broker names the partition's epoch, not its last batch's. Then only length is left.
        let has_epochs = log_ends.iter().all(|(_, end)| end.epoch < Some(self.state.leader_epoch));
        let get_rank = |end: &LogEnd| (end.epoch.filter(|_| has_epochs), end.offset);
        let best_rank = log_ends.iter().map(|(_, end)| get_rank(end)).max();
        let best = log_ends.iter().filter(|(_, end)| Some(get_rank(end)) == best_rank);
        best.map(|(broker, _)| *broker).filter(|broker| self.is_eligible(*broker)).collect()
    }
}

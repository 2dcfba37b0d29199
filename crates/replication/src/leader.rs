//! What a leader knows of its followers, and what follows from it: the high watermark and the ISR.

use std::time::Duration;

use zooka_types::{
    BrokerEpoch, BrokerId, ErrorCode, LeaderAndIsr, Offset, PartitionEpoch, PartitionRole, Time,
};

/// How long the high watermark waits for a follower that is one fetch short of the ISR. Under
/// constant writes it could otherwise never be level with the high watermark.
const JOIN_WAIT: Duration = Duration::from_millis(100);

/// Keeps a follower that fails to join from slowing every write.
const JOIN_RETRY: Duration = Duration::from_millis(500);

/// What a follower's fetch says about its log.
#[derive(Debug, Clone, Copy)]
pub struct FollowerFetch {
    pub id: BrokerId,
    pub broker_epoch: Option<BrokerEpoch>,
    pub log_start: Offset,
    pub log_end: Offset,
}

#[derive(Debug)]
struct Follower {
    id: BrokerId,
    /// Only a fetch at this leader epoch counts: an earlier one may since have been truncated.
    last_fetch: Option<FollowerFetch>,
    /// When that fetch came, and where our log then ended.
    fetched_at: Option<(Time, Offset)>,
    caught_up_at: Time,
    joining_since: Option<Time>,
    /// When its fetch offset last changed, while it is outside the ISR and behind our log end.
    copied_at: Option<Time>,
}

impl Follower {
    fn log_end(&self) -> Option<Offset> {
        self.last_fetch.map(|fetch| fetch.log_end)
    }

    fn awaited_until(&self, now: Time) -> Option<Time> {
        self.joining_since.map(|since| since + JOIN_WAIT).filter(|until| now < *until)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Proposal {
    pub isr: Vec<(BrokerId, Option<BrokerEpoch>)>,
    /// To be sent, or sent again.
    pub due: bool,
    pub may_have_arrived: bool,
}

/// A leader for one leader epoch.
#[derive(Debug)]
pub(crate) struct Leader {
    me: BrokerId,
    pub epoch_start: Offset,
    /// The end offset of the last batch that was, or may have been, written with `acks=all`.
    pub acks_all_end: Offset,
    pub partition_epoch: PartitionEpoch,
    pub isr: Vec<BrokerId>,
    /// Without the replicas that a reassignment is adding.
    pub replication_factor: usize,
    /// One change is in flight at a time. Until it is refused it may have been applied.
    pub proposal: Option<Proposal>,
    followers: Vec<Follower>,
}

impl Leader {
    pub fn new(me: BrokerId, role: &PartitionRole, log_end: Offset, now: Time) -> Leader {
        let others = role.assignment.replicas.iter().filter(|id| **id != me);
        let followers = others.map(|&id| Follower {
            id,
            last_fetch: None,
            fetched_at: None,
            caught_up_at: now,
            joining_since: None,
            copied_at: None,
        });
        let mut leader = Leader {
            me,
            epoch_start: log_end,
            acks_all_end: Offset(0),
            partition_epoch: role.state.partition_epoch,
            isr: role.state.isr.clone(),
            replication_factor: role
                .assignment
                .replicas
                .len()
                .saturating_sub(role.assignment.adding.len()),
            proposal: None,
            followers: followers.collect(),
        };
        if role.state.recovering {
            // There is nothing to recover; a proposal is how the controller is told so.
            leader.propose(|_| true, None);
        }
        leader
    }

    pub fn replica_count(&self) -> usize {
        self.followers.len() + 1
    }

    /// The followers that have fetched at this epoch.
    pub fn fetches(&self) -> impl Iterator<Item = FollowerFetch> {
        self.followers.iter().filter_map(|follower| follower.last_fetch)
    }

    /// Where each follower's log starts, if it has said so at this epoch.
    pub fn log_starts(&self) -> impl Iterator<Item = (BrokerId, Option<Offset>)> {
        self.followers.iter().map(|each| (each.id, each.last_fetch.map(|fetch| fetch.log_start)))
    }

    /// Whether `fetch` comes from the present life of one of our followers.
    pub fn knows(&self, fetch: &FollowerFetch) -> bool {
        self.followers.iter().any(|follower| {
            let known = follower.last_fetch.and_then(|last| last.broker_epoch);
            follower.id == fetch.id && (fetch.broker_epoch.is_none() || known <= fetch.broker_epoch)
        })
    }

    /// A follower that waits at the log end was caught up until this very append.
    pub fn note_append(&mut self, previous_end: Offset, now: Time) {
        for follower in &mut self.followers {
            if follower.log_end() == Some(previous_end) {
                follower.caught_up_at = now;
            }
        }
    }

    pub fn note_fetch(&mut self, fetch: FollowerFetch, log_end: Offset, now: Time) {
        let in_isr = self.isr.contains(&fetch.id);
        let Some(follower) = self.followers.iter_mut().find(|known| known.id == fetch.id) else {
            return;
        };
        let caught_up_at = match follower.fetched_at {
            _ if fetch.log_end >= log_end => Some(now),
            Some((then, end_then)) if fetch.log_end >= end_then => Some(then),
            _ => None,
        };
        if in_isr || fetch.log_end >= log_end {
            follower.copied_at = None;
        } else if follower.log_end() != Some(fetch.log_end) {
            follower.copied_at = Some(now);
        }
        follower.last_fetch = Some(fetch);
        follower.fetched_at = Some((now, log_end));
        if let Some(caught_up_at) = caught_up_at {
            follower.caught_up_at = follower.caught_up_at.max(caught_up_at);
            let may_retry = follower.joining_since.is_none_or(|since| now - since >= JOIN_RETRY);
            if !in_isr && may_retry {
                follower.joining_since = Some(now);
            }
        }
    }

    /// Asks to add the follower that has just fetched, or to remove it if it has lost records.
    pub fn review(&mut self, fetch: &FollowerFetch, high_watermark: Offset) {
        let id = fetch.id;
        if self.isr.contains(&id) {
            if fetch.log_end < high_watermark {
                self.propose(|member| member != id, None);
            }
        } else if fetch.log_end >= high_watermark.max(self.epoch_start) {
            // The epoch lets the controller refuse a follower that has since restarted empty.
            self.propose(|_| true, Some((id, fetch.broker_epoch)));
        }
    }

    pub fn drop_laggards(&mut self, log_end: Offset, lag_max: Duration, now: Time) {
        let lags = |follower: &&Follower| {
            self.isr.contains(&follower.id)
                && follower.log_end() != Some(log_end)
                && now - follower.caught_up_at > lag_max
        };
        let laggards: Vec<BrokerId> = self.followers.iter().filter(lags).map(|f| f.id).collect();
        if !laggards.is_empty() {
            self.propose(|member| !laggards.contains(&member), None);
        }
    }

    fn propose(
        &mut self,
        stays: impl Fn(BrokerId) -> bool,
        joins: Option<(BrokerId, Option<BrokerEpoch>)>,
    ) {
        if self.proposal.is_none() {
            let staying = self.isr.iter().filter(|id| stays(**id)).map(|id| (*id, None));
            let isr = staying.chain(joins).collect();
            self.proposal = Some(Proposal { isr, due: true, may_have_arrived: false });
        }
    }

    pub fn adopt(&mut self, state: &LeaderAndIsr) {
        if state.partition_epoch >= self.partition_epoch {
            self.partition_epoch = state.partition_epoch;
            self.isr.clone_from(&state.isr);
            self.proposal = None;
        }
    }

    pub fn note_refusal(&mut self, error: ErrorCode) {
        match error {
            ErrorCode::IneligibleReplica | ErrorCode::OperationNotAttempted => self.proposal = None,
            // Our state is stale, and the controller is about to send a newer one.
            ErrorCode::FencedLeaderEpoch
            | ErrorCode::InvalidUpdateVersion
            | ErrorCode::InvalidRequest
            | ErrorCode::NewLeaderElected
            | ErrorCode::UnknownTopicOrPartition
            | ErrorCode::UnknownTopicId => {}
            _ => {
                if let Some(proposal) = &mut self.proposal {
                    (proposal.due, proposal.may_have_arrived) = (true, true);
                }
            }
        }
    }

    /// The offset below which every replica that may be elected holds our records.
    pub fn replicated_end(&self, own_end: Offset, now: Time) -> Option<Offset> {
        // A follower that we asked to add or remove counts either way: until the controller has
        // answered, it may elect that follower, which must then hold all that we acknowledged.
        let proposed = self.proposal.iter().flat_map(|p| &p.isr).map(|(id, _)| *id);
        let joining = self.followers.iter().filter(|f| f.awaited_until(now).is_some());
        let members = self.isr.iter().copied().chain(proposed).chain(joining.map(|f| f.id));
        members.filter(|id| *id != self.me).try_fold(own_end, |end, id| {
            Some(end.min(self.followers.iter().find(|follower| follower.id == id)?.log_end()?))
        })
    }

    /// The lowest fetch offset among followers that advanced outside the ISR within `timeout`.
    pub fn get_min_copy_offset(&self, timeout: Duration, now: Time) -> Option<Offset> {
        let is_copying = |it: &&Follower| it.copied_at.is_some_and(|at| now - at < timeout);
        self.followers.iter().filter(is_copying).filter_map(Follower::log_end).min()
    }

    /// When the wait for a joining follower ends.
    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        self.followers.iter().filter_map(|follower| follower.awaited_until(now)).min()
    }
}

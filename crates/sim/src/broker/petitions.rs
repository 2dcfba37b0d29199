//! Stands for `replicas/isr.rs`, `controller_link.rs` and the handover in `stop.rs`: what a broker
//! asks of the controller, one request at a time.

use std::collections::BTreeMap;
use std::time::Duration;

use zooka_controller::{Request as Petition, Response as Ruling};
use zooka_types::{BrokerId, ErrorCode, IsrProposal, Time, TopicPartition};

use super::{Process, Purpose};
use crate::Count;
use crate::env::Env;
use crate::message::{Request, Response};

const RETRY: Duration = Duration::from_millis(100);
const HANDOVER_LIMIT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Petitions {
    queued: BTreeMap<TopicPartition, IsrProposal>,
    /// The proposals of the open call. A request to be relieved has none.
    sent: Option<Vec<IsrProposal>>,
    paused_until: Time,
    stops_by: Option<Time>,
    pub is_relieved: bool,
}

impl Petitions {
    pub fn hand_over(&mut self, env: &Env) {
        self.stops_by.get_or_insert(env.now + HANDOVER_LIMIT);
    }
}

impl Process {
    pub(super) fn poll_petitions(&mut self, env: &mut Env) {
        for (name, partition) in &mut self.partitions {
            if let Some(proposal) = partition.replica.take_proposal() {
                self.petitions.queued.insert(name.clone(), proposal);
            }
        }
        let lease_holds = self.membership.lease_holds(env.now);
        if let Some(limit) = self.petitions.stops_by {
            self.petitions.is_relieved |=
                env.is_due(limit) || !lease_holds || !self.has_successors();
        }
        let petitions = &mut self.petitions;
        let is_wanted = !petitions.queued.is_empty() || petitions.stops_by.is_some();
        // With a lapsed lease the ISR is frozen.
        if !is_wanted
            || !lease_holds
            || petitions.sent.is_some()
            || !env.is_due(petitions.paused_until)
        {
            return;
        }
        let Some(controller) = self.view.controller else { return };
        let (broker, epoch) = (self.id, self.membership.epoch);
        let proposals: Vec<_> = std::mem::take(&mut petitions.queued).into_values().collect();
        let petition = match proposals.is_empty() {
            true => Petition::ControlledShutdown { broker, epoch },
            false => Petition::AlterPartition {
                broker,
                epoch,
                proposals: proposals.clone(),
                is_irrevocable: false,
            },
        };
        petitions.sent = Some(proposals);
        self.calls.start(controller, Request::Controller(petition), Purpose::Petition, env);
    }

    pub(super) fn petition_answered(&mut self, response: Response, env: &mut Env) {
        let sent = self.petitions.sent.take().unwrap_or_default();
        let answers = match response {
            Response::Controller(Ruling::AlterPartition(answers)) => answers,
            Response::Failed(error) => vec![Err(error); sent.len()],
            _ => vec![Err(ErrorCode::NetworkException); sent.len()],
        };
        if answers.is_empty() || answers.iter().any(Result::is_err) {
            self.petitions.paused_until = env.after(RETRY);
        }
        for (proposal, answer) in sent.iter().zip(answers) {
            let replica = self.partitions.get_mut(&proposal.partition).map(|it| &mut it.replica);
            let Some(replica) = replica.filter(|it| it.log.topic_id() == proposal.topic_id) else {
                continue;
            };
            let before = replica.isr().len();
            replica.proposal_answered(proposal, answer, env.now);
            env.counters[Count::IsrShrink] += u64::from(replica.isr().len() < before);
            env.counters[Count::IsrGrowth] += u64::from(replica.isr().len() > before);
        }
    }

    fn has_successors(&self) -> bool {
        let is_other =
            |id: &BrokerId| *id != self.id && self.view.brokers.iter().any(|it| it.id == *id);
        let mut held = self.partitions.keys().filter_map(|name| self.view.partitions.get(name));
        held.any(|it| it.state.isr.contains(&self.id) && it.state.isr.iter().any(is_other))
    }

    pub fn is_stopping(&self) -> bool {
        self.petitions.stops_by.is_some()
    }
}

//! Leaders' changes to their ISRs, on their way to the controller as AlterPartition requests.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;
use zooka_config::keys;
use zooka_types::{
    BrokerEpoch, BrokerId, ErrorCode, IsrProposal, LeaderAndIsr, LeaderEpoch, PartitionEpoch, Time,
};
use zooka_wire::convert::{brokers_from_wire, topic_id_from_wire, topic_id_to_wire, topic_name};
use zooka_wire::messages::alter_partition_request::{BrokerState, PartitionData, TopicData};
use zooka_wire::messages::{AlterPartitionRequest, AlterPartitionResponse};

use super::Partition;
use crate::Broker;
use crate::controller_link::ControllerLink;

const RETRY: Duration = Duration::from_millis(50);

type Queued = (Arc<Partition>, IsrProposal);

/// Bounded, since a leader has one proposal under way at most.
#[derive(Default)]
pub(crate) struct Proposals {
    queue: Mutex<Vec<Queued>>,
    arrived: Notify,
}

impl Proposals {
    pub(super) fn push(&self, partition: Arc<Partition>, proposal: IsrProposal) {
        self.queue.lock().push((partition, proposal));
        self.arrived.notify_one();
    }
}

pub(crate) async fn drop_laggards(broker: Arc<Broker>) {
    loop {
        let lag_max = broker.config().get(keys::REPLICA_LAG_TIME_MAX_MS);
        sleep(lag_max / 2).await;
        for partition in broker.replicas.all() {
            partition.act(|replica| replica.drop_laggards(lag_max, Time::now()));
        }
    }
}

pub(crate) async fn send_proposals(broker: Arc<Broker>) {
    let proposals = &broker.replicas.proposals;
    let mut link = ControllerLink::default();
    loop {
        proposals.arrived.notified().await;
        let mut batch = std::mem::take(&mut *proposals.queue.lock());
        // Only a partition's last proposal is still awaited: the others are of earlier epochs.
        batch.reverse();
        batch.sort_by(|a, b| a.1.partition.cmp(&b.1.partition));
        batch.dedup_by(|a, b| a.1.partition == b.1.partition);
        if batch.is_empty() {
            continue;
        }
        // With a lapsed lease the ISR is frozen.
        if !broker.membership.lease_holds(Time::now()) {
            for (partition, proposal) in batch {
                partition.act(|replica| replica.withhold_proposal(&proposal, Time::now()));
            }
            sleep(RETRY).await;
            continue;
        }
        let max_version =
            if batch.iter().all(|queued| queued.1.topic_id.is_some()) { 3 } else { 1 };
        let response = link.call(&broker, max_version, |version| request(&broker, &batch, version));
        let answers = answers(&batch, response.await);
        let any_failed = answers.iter().any(Result::is_err);
        for ((partition, proposal), answer) in batch.into_iter().zip(answers) {
            let isr: Vec<i32> = proposal.isr.iter().map(|(id, _)| id.0).collect();
            match &answer {
                Ok(_) => tracing::info!("the ISR of {} is now {isr:?}", partition.id),
                Err(error) => {
                    tracing::debug!("{} cannot have the ISR {isr:?}: {error}", partition.id)
                }
            }
            partition.act(|replica| {
                let before = replica.isr().len();
                replica.proposal_answered(&proposal, answer, Time::now());
                broker.metrics.isr_shrinks.add((replica.isr().len() < before).into());
                broker.metrics.isr_expansions.add((replica.isr().len() > before).into());
            });
        }
        if any_failed {
            sleep(RETRY).await;
        }
    }
}

fn request(broker: &Broker, batch: &[Queued], version: i16) -> AlterPartitionRequest {
    let partition = |(_, proposal): &Queued| {
        let data = PartitionData::default()
            .with_partition_index(proposal.partition.index)
            .with_leader_epoch(proposal.leader_epoch.0)
            .with_partition_epoch(proposal.partition_epoch.0)
            .with_leader_recovery_state(proposal.recovering.into());
        let members = proposal.isr.iter();
        if version < 3 {
            return data.with_new_isr(members.map(|(id, _)| id.0.into()).collect());
        }
        let with_epoch = |(id, epoch): &(BrokerId, _)| {
            let state = BrokerState::default().with_broker_id(id.0.into());
            state.with_broker_epoch(BrokerEpoch::to_wire(*epoch))
        };
        data.with_new_isr_with_epochs(members.map(with_epoch).collect())
    };
    let topic = |of_topic: &[Queued]| {
        TopicData::default()
            .with_topic_name(topic_name(&of_topic[0].1.partition.topic))
            .with_topic_id(topic_id_to_wire(of_topic[0].1.topic_id))
            .with_partitions(of_topic.iter().map(partition).collect())
    };
    let topics = batch.chunk_by(|a, b| a.1.partition.topic == b.1.partition.topic);
    AlterPartitionRequest::default()
        .with_broker_id(broker.id.0.into())
        .with_broker_epoch(BrokerEpoch::to_wire(broker.membership.broker_epoch()))
        .with_topics(topics.map(topic).collect())
}

/// One for each proposal of `batch`.
fn answers(
    batch: &[Queued],
    response: Result<AlterPartitionResponse, ErrorCode>,
) -> Vec<Result<LeaderAndIsr, ErrorCode>> {
    let response =
        match response.and_then(|whole| ErrorCode::check(whole.error_code).map(|()| whole)) {
            Ok(response) => response,
            Err(error) => return vec![Err(error); batch.len()],
        };
    // A version names topics either by name or by id.
    let mut found = HashMap::new();
    for topic in &response.topics {
        let key = topic_id_from_wire(topic.topic_id).ok_or(topic.topic_name.as_str());
        found.extend(topic.partitions.iter().map(|data| ((key, data.partition_index), data)));
    }
    let answer = |(_, proposal): &Queued| {
        let (name, index) = (proposal.partition.topic.as_str(), proposal.partition.index);
        let data = found.get(&(proposal.topic_id.ok_or(name), index));
        let data = data.or(found.get(&(Err(name), index))).ok_or(ErrorCode::UnknownServerError)?;
        ErrorCode::check(data.error_code)?;
        Ok(LeaderAndIsr {
            leader: BrokerId::from_wire(data.leader_id.0),
            leader_epoch: LeaderEpoch(data.leader_epoch),
            isr: brokers_from_wire(&data.isr),
            partition_epoch: PartitionEpoch(data.partition_epoch),
            ..LeaderAndIsr::default()
        })
    };
    batch.iter().map(answer).collect()
}

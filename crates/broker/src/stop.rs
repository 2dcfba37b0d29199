//! A running broker, and how it stops.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use zooka_config::keys;
use zooka_log::StorageError;
use zooka_types::{BrokerEpoch, BrokerId, Endpoint, ErrorCode, Time};
use zooka_wire::messages::ControlledShutdownRequest;

use crate::Broker;
use crate::broker::blocking;
use crate::controller_link::ControllerLink;
use crate::membership::Status;

/// The pause between two requests to be relieved.
const HANDOVER_RETRY: Duration = Duration::from_millis(100);

/// How long the controller's new roles may take to arrive once it has agreed.
const NEW_ROLES_WAIT: Duration = Duration::from_secs(2);

pub struct Server {
    pub(crate) broker: Arc<Broker>,
    pub(crate) endpoints: Vec<Endpoint>,
    /// A task ends only with the reason why the broker cannot go on.
    pub(crate) tasks: JoinSet<String>,
}

impl Server {
    pub fn id(&self) -> BrokerId {
        self.broker.id
    }

    /// As advertised.
    pub fn endpoints(&self) -> &[Endpoint] {
        &self.endpoints
    }

    /// How it reaches ZooKeeper.
    pub fn zookeeper_options(&self) -> zooka_zk::Options {
        self.broker.zk.options().clone()
    }

    /// Resolves, with cause and remedy, if the broker cannot go on. It may be cancelled.
    pub async fn failed(&mut self) -> String {
        let mut status = self.broker.membership.status();
        let expelled = async {
            match status.wait_for(|status| matches!(status, Status::Fatal(_))).await.as_deref() {
                Ok(Status::Fatal(reason)) => Some(reason.to_string()),
                _ => None,
            }
        };
        tokio::select! {
            Some(reason) = expelled => reason,
            Some(ended) = self.tasks.join_next() => ended.unwrap_or_else(|error| error.to_string()),
        }
    }

    /// Asks the controller to move this broker's leaderships to others. It may be cancelled.
    pub async fn hand_over(&self) {
        let (broker, config) = (&self.broker, self.broker.config());
        if !config.get(keys::CONTROLLED_SHUTDOWN_ENABLE) {
            return;
        }
        let tries = config.get(keys::CONTROLLED_SHUTDOWN_MAX_RETRIES).max(1).unsigned_abs();
        let limit = config.get(keys::CONTROLLED_SHUTDOWN_RETRY_BACKOFF_MS).saturating_mul(tries);
        let relieved = async {
            let mut link = ControllerLink::default();
            while has_successors(broker) && ask_relief(broker, &mut link).await != Ok(0) {
                sleep(HANDOVER_RETRY).await;
            }
            // Clients that ask us in the last moment are then sent to the new leaders.
            broker
                .cluster
                .wait_for(NEW_ROLES_WAIT, |_| (!has_successors(broker)).then_some(()))
                .await;
        };
        if timeout(limit.max(NEW_ROLES_WAIT), relieved).await.is_err() {
            tracing::warn!("stopping while still leading partitions that no other broker can take");
        }
    }

    /// Stops serving, leaves the logs whole and synced, and then leaves the cluster.
    pub async fn stop(mut self) -> Result<(), StorageError> {
        self.halt().await;
        let broker = self.broker.clone();
        let closed = blocking(move || close_logs(&broker)).await;
        self.broker.membership.shutdown().await;
        closed.or_else(|error| {
            if !error.is_full() {
                return Err(error);
            }
            tracing::warn!("{error}; the records are safe, and the next start rebuilds the rest");
            Ok(())
        })
    }

    /// Ends a start that failed, and claims no clean stop.
    pub(crate) async fn abandon(mut self) {
        self.halt().await;
        self.broker.membership.shutdown().await;
    }

    async fn halt(&mut self) {
        self.broker.membership.stop_rejoining();
        self.tasks.shutdown().await;
        self.broker.groups.stop();
        self.broker.transactions.coordinator.stop();
        self.broker.replicas.fetchers.stop().await;
    }
}

/// Whether the controller can be asked, and has us in the ISR of a partition with a live twin.
fn has_successors(broker: &Broker) -> bool {
    let view = broker.cluster.view();
    let mut held =
        broker.replicas.all().filter_map(|held| view.partition(&held.id.topic, held.id.index));
    let is_other = |id: &BrokerId| *id != broker.id && view.brokers.contains_key(id);
    broker.membership.lease_holds(Time::now())
        && held.any(|partition| {
            partition.isr.contains(&broker.id) && partition.isr.iter().any(is_other)
        })
}

/// Returns how many partitions the broker still leads.
async fn ask_relief(broker: &Broker, link: &mut ControllerLink) -> Result<usize, ErrorCode> {
    let request = ControlledShutdownRequest::default()
        .with_broker_id(broker.id.0.into())
        .with_broker_epoch(BrokerEpoch::to_wire(broker.membership.broker_epoch()));
    let response = link.call(broker, 3, |_| request).await?;
    ErrorCode::check(response.error_code).map(|()| response.remaining_partitions.len())
}

fn close_logs(broker: &Broker) -> Result<(), StorageError> {
    let mut outcome = Ok(());
    for dir in broker.storage.live_dirs() {
        let (mut logs, mut high_watermarks) = (Vec::new(), Vec::new());
        for partition in broker.replicas.in_dir(dir) {
            if let Some(replica) = partition.retire(ErrorCode::NotLeaderOrFollower) {
                high_watermarks.push((partition.id.clone(), replica.high_watermark()));
                logs.push(replica.log);
            }
        }
        outcome = outcome.and(zooka_log::close_all(logs));
        outcome = outcome.and(dir.logs.close(high_watermarks));
    }
    outcome
}

//! Confirms that a shard had no successor when a request arrived.
//!
//! The session lease alone does not show that: the controller can move a partition away from a
//! paused broker whose session is still valid.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, watch};
use tokio::time::{sleep, timeout};
use zooka_records::{BatchBuilder, Compression, check_internal};
use zooka_replication::Acks;
use zooka_types::{ErrorCode, LeaderAndIsr, LeaderEpoch, Time};
use zooka_znodes::paths;

use super::Coordinator;
use crate::Broker;
use crate::broker::now;
use crate::replicas::Partition;

/// How long ZooKeeper may take to respond before a barrier record is written too.
const BARRIER_DELAY: Duration = Duration::from_millis(100);

const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct LeadershipCheck {
    partition: Arc<Partition>,
    epochs: watch::Receiver<LeaderEpoch>,
    /// When the last successful confirmation started. It covers all requests that arrived earlier.
    confirmed_at: Mutex<Option<Instant>>,
}

impl LeadershipCheck {
    pub fn new(partition: Arc<Partition>, epochs: watch::Receiver<LeaderEpoch>) -> LeadershipCheck {
        LeadershipCheck { partition, epochs, confirmed_at: Mutex::default() }
    }

    /// Fails with `NotCoordinator` if another broker leads the partition, and with
    /// `CoordinatorNotAvailable` if neither ZooKeeper nor the ISR confirms that this one does.
    pub async fn confirm_since<M: Coordinator>(
        &self,
        broker: &Broker,
        arrival_time: Instant,
    ) -> Result<(), ErrorCode> {
        if self.partition.inspect(|replica| Ok(replica.replica_count())) == Ok(Some(1)) {
            return Ok(());
        }
        let confirmation = async {
            let mut confirmed_at = self.confirmed_at.lock().await;
            if *confirmed_at <= Some(arrival_time) {
                let start_time = Instant::now();
                self.confirm_now::<M>(broker).await?;
                *confirmed_at = Some(start_time);
            }
            Ok(())
        };
        let result = timeout(CONFIRMATION_TIMEOUT, Box::pin(confirmation)).await;
        result.unwrap_or(Err(ErrorCode::CoordinatorNotAvailable))
    }

    async fn confirm_now<M: Coordinator>(&self, broker: &Broker) -> Result<(), ErrorCode> {
        let has_lease = broker.membership.lease_holds(Time::now());
        let is_leader_in_zookeeper = async {
            // Without a lease ZooKeeper is probably unreachable, and requests would only queue up.
            let path = has_lease.then(|| paths::state(&self.partition.id))?;
            let (state, _) = broker.zk.read_latest::<LeaderAndIsr>(&path).await.ok()??;
            Some(state.leader == Some(broker.id))
        };
        let barrier = async {
            if has_lease {
                sleep(BARRIER_DELAY).await;
            }
            self.replicate_barrier::<M>(broker).await
        };
        tokio::select! {
            Some(is_leader) = is_leader_in_zookeeper => {
                is_leader.then_some(()).ok_or(ErrorCode::NotCoordinator)
            }
            Ok(()) = barrier => Ok(()),
            else => Err(match self.epochs.has_changed() {
                Ok(_) => ErrorCode::CoordinatorNotAvailable,
                Err(_) => ErrorCode::NotCoordinator,
            }),
        }
    }

    /// A successor comes from the ISR and stops fetching from this broker, so the record commits
    /// only if there is none.
    async fn replicate_barrier<M: Coordinator>(&self, broker: &Broker) -> Result<(), ErrorCode> {
        let now = now();
        let mut builder = BatchBuilder::new(Compression::None);
        builder.push(now.wall, Some(&M::encode_barrier_key()), None);
        let mut bytes = builder.finish();
        let batch = check_internal(&mut bytes, &self.partition.settings().produce, now.wall);
        let batch = batch.map_err(|error| error.code)?;
        let (epoch, has_lease) = (*self.epochs.borrow(), broker.membership.lease_holds(now.time));
        let stored = self.partition.append(batch, Acks::All, Some(epoch), has_lease, now);
        stored.map_err(|error| error.code)?.commit.await
    }
}

//! A broker that may have lost records, under a controller that knows nothing of doubt.
//!
//! Apache Kafka drops a broker that has restarted from every ISR but those of which it is the last
//! member, provided that one controller saw it go and come back. If that has happened, the doubt is
//! settled. If not, Kafka would let this broker lead, and the others would truncate to it. So it
//! refuses its roles, and takes that controller's place.

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use zooka_types::{BrokerId, ControllerEpoch, ErrorCode, PartitionRole};
use zooka_zk::Error;
use zooka_znodes::{Doubt, Op, Payload, paths};

use super::tree::{Program, census};
use crate::Broker;
use crate::settings::retry_until_success;

#[derive(Default)]
pub(crate) struct DoubtGuard {
    /// Only a start raises a doubt.
    is_settled: AtomicBool,
    /// That controller's later requests name only some partitions, and so can settle nothing.
    refused: Mutex<Option<ControllerEpoch>>,
}

impl DoubtGuard {
    /// A controller's first roles for a broker are all of that broker's roles.
    pub async fn admit(
        &self,
        broker: &Broker,
        controller: BrokerId,
        epoch: ControllerEpoch,
        roles: &[PartitionRole],
    ) -> Result<(), ErrorCode> {
        if controller == broker.id || self.is_settled.load(Ordering::Relaxed) {
            return Ok(());
        }
        let is_trusted = roles.iter().any(|PartitionRole { state, assignment, is_new, .. }| {
            !is_new && assignment.replicas.len() > 1 && state.isr.contains(&broker.id)
        });
        let was_refused = *self.refused.lock() == Some(epoch);
        if !was_refused
            && retry_until_success(|| self.may_obey(broker, controller, is_trusted)).await
        {
            return Ok(());
        }
        *self.refused.lock() = Some(epoch);
        tracing::warn!(
            "this broker may have lost records, and the controller, Apache Kafka on broker \
             {controller}, counts it as in sync; taking its place"
        );
        broker.controller.overthrow(epoch);
        Err(ErrorCode::StaleControllerEpoch)
    }

    async fn may_obey(
        &self,
        broker: &Broker,
        controller: BrokerId,
        is_trusted: bool,
    ) -> Result<bool, Error> {
        let path = paths::doubt(broker.id);
        let Some(node) = broker.zk.get(&path).await? else {
            self.is_settled.store(true, Ordering::Relaxed);
            return Ok(true);
        };
        if census(&broker.zk).await?.get(&controller) == Some(&Program::Zooka) {
            return Ok(true);
        }
        let version = Some(node.stat.version);
        // A doubt that was waiting is raised in full: Kafka may have ended the wait by naming us leader.
        let raised = Doubt::decode(&path, &node.data).map_or(node.data, |doubt| doubt.encode());
        let write =
            if is_trusted { Op::set(path, raised, version) } else { Op::delete(path, version) };
        broker.zk.multi(vec![write]).await?;
        Ok(!is_trusted)
    }
}

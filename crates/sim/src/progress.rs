//! What a healed cluster must reach by itself. Each check names the first thing that is missing.

use zooka_membership::Status;
use zooka_types::Offset;
use zooka_znodes::paths;

use crate::Count;
use crate::message::{LogId, Node};
use crate::world::World;

fn ensure(holds: bool, complaint: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(complaint()) }
}

impl World<'_> {
    pub fn check_progress(&mut self) -> Result<(), String> {
        let controller = self.zookeeper.controller().ok_or("there is no controller")?;
        for host in &self.hosts {
            let (id, process) = (host.id, host.process.as_ref().filter(|it| !it.is_stopping()));
            let process = process.ok_or_else(|| format!("broker {id} does not run"))?;
            let (status, view) = (&process.membership.status, &process.view);
            ensure(matches!(status, Status::Registered { .. }), || {
                format!("broker {id} is {status:?}")
            })?;
            let knows =
                view.controller == Some(controller) && view.brokers.len() == self.hosts.len();
            ensure(knows, || format!("broker {id} does not know the controller and every broker"))?;
            ensure(self.zookeeper.get(paths::doubt(id)).is_none(), || {
                format!("broker {id} is in doubt")
            })?;
        }
        let missing = &self.operator.missing;
        ensure(missing.is_empty(), || format!("the deletion of {missing:?} has not finished"))?;
        for path in [paths::REASSIGN_PARTITIONS, paths::PREFERRED_ELECTION] {
            ensure(self.zookeeper.get(path).is_none(), || format!("{path} is still there"))?;
        }
        for log in self.operator.logs.clone() {
            self.check_partition(&log).map_err(|lack| format!("{log:?} {lack}"))?;
        }
        self.operator
            .clients
            .iter()
            .flatten()
            .find_map(|client| client.awaits())
            .map_or(Ok(()), Err)
    }

    fn check_partition(&mut self, log: &LogId) -> Result<(), String> {
        let name = &log.partition;
        let state = self.zookeeper.state(name).ok_or("has no state")?;
        let topic = self.zookeeper.topic(&name.topic).filter(|it| it.id == Some(log.topic_id));
        let assignment =
            topic.and_then(|mut it| it.partitions.remove(&name.index)).ok_or("is gone")?;
        ensure(state.leader.is_some(), || "has no leader".to_owned())?;
        ensure(!assignment.is_moving(), || format!("is still moving: {assignment:?}"))?;
        let wanted = self.plan.topic(&name.topic).replicas;
        let is_full = state.isr.len() == wanted && assignment.replicas.len() == wanted;
        ensure(is_full, || format!("has the ISR {:?} of {:?}", state.isr, assignment.replicas))?;
        let account = self.env.ledger.account(log);
        let mut end = (!account.is_forfeit).then(|| account.end());
        for (id, process) in self.hosts.iter().filter_map(|it| Some((it.id, it.process.as_ref()?)))
        {
            let seen = process.view.partitions.get(name);
            let is_current = seen.is_some_and(|it| {
                (it.topic_id, it.state.leader, &it.state.isr)
                    == (log.topic_id, state.leader, &state.isr)
            });
            ensure(is_current, || format!("is {state:?}, but broker {id} shows {seen:?}"))?;
            if !assignment.replicas.contains(&id) {
                let stray = process.partitions.get(name).filter(|it| it.id().as_ref() == Some(log));
                let has_role = stray.is_some_and(|it| it.replica.has_role());
                ensure(!has_role, || format!("has left broker {id}, which keeps its role"))?;
                continue;
            }
            let partition = process.partitions.get(name).filter(|it| it.id().as_ref() == Some(log));
            let replica = &partition.ok_or_else(|| format!("is not on broker {id}"))?.replica;
            let end = *end.get_or_insert(replica.log.end_offset());
            let found = (replica.high_watermark(), replica.log.end_offset());
            ensure(found == (end, end), || {
                format!("ends at {end}, but broker {id} has {found:?}")
            })?;
        }
        Ok(())
    }

    /// Reads every replica from its start, and compares it with the ledger once more.
    pub fn audit_everything(&mut self) {
        for host in &mut self.hosts {
            self.env.here = Node::Broker(host.id);
            for partition in host.process.iter_mut().flat_map(|it| it.partitions.values_mut()) {
                (partition.audited, partition.audited_stable) = (Offset(0), Offset(0));
                partition.audit(&mut self.env);
            }
        }
        for log in &self.operator.logs {
            let is_forfeit = self.env.ledger.account(log).is_forfeit;
            self.env.count(if is_forfeit { Count::Forfeited } else { Count::Covered });
        }
    }
}

//! The keeper's metrics, as Prometheus reads them. `docs/monitoring.md` promises their names.

use std::sync::{Arc, Weak};

use zooka_metrics::{Exposition, Monitored};

use super::Shared;
use crate::Role;

/// It does not keep a keeper that has stopped.
pub struct Monitor(Weak<Shared>);

impl Monitor {
    pub(crate) fn of(shared: &Arc<Shared>) -> Monitor {
        Monitor(Arc::downgrade(shared))
    }
}

impl Monitored for Monitor {
    fn write_metrics(&self, out: &mut Exposition, _with_names: bool) {
        let Some(shared) = self.0.upgrade() else { return };
        let role = *shared.role.borrow();
        let connections = shared.peers.lock().count;
        let leads = matches!(role, Role::Standalone | Role::Leader);
        let hub = shared.hub.lock();
        let (machine, waiting) = (&hub.machine, hub.links.values().map(|link| link.waiting()));
        let mut gauge = |name, help, value: usize| out.gauge(name, help).value(value);
        gauge("zooka_keeper_has_quorum", "1 while it can take writes.", role.has_quorum().into());
        gauge("zooka_keeper_leader", "1 on the leader, and on a lone keeper.", leads.into());
        gauge("zooka_keeper_znodes", "Znodes in the tree.", machine.node_count());
        gauge("zooka_keeper_ephemerals", "Ephemeral znodes.", machine.ephemeral_count());
        gauge("zooka_keeper_sessions", "Sessions in the whole quorum.", machine.session_count());
        gauge("zooka_keeper_watches", "Watches on this server.", machine.watch_count());
        gauge("zooka_keeper_connections", "Open connections.", connections);
        gauge("zooka_keeper_outstanding_requests", "Requests not yet answered.", waiting.sum());
        out.gauge("zooka_keeper_data_bytes", "The znodes' paths and data.")
            .value(machine.data_bytes());
        let (replies, spent) = hub.traffic.replies();
        out.counter("zooka_keeper_requests_total", "Requests answered.").value(replies);
        out.counter("zooka_keeper_request_seconds_total", "The time that they took.")
            .value(spent.as_secs_f64());
    }

    fn readiness(&self) -> Result<(), &'static str> {
        let has_quorum = self.0.upgrade().is_some_and(|shared| shared.role.borrow().has_quorum());
        if has_quorum { Ok(()) } else { Err("the keeper has no quorum") }
    }
}

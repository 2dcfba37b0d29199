//! Removing one session's registration, just as its expiry would.

use zooka_types::{BrokerId, HostPort, ListenerName, SessionId};
use zooka_znodes::{Marker, Op, Payload, Registration, Request, paths};

use crate::outbox::{Found, get};

/// To be read before `Resident::eviction`. The epoch comes first: if it is unchanged at the
/// write, nobody has won an election since `/controller` was read.
pub fn controller_reads() -> [Request; 2] {
    [get(paths::CONTROLLER_EPOCH), get(paths::CONTROLLER)]
}

/// A registration with its marker. A broker without a marker is never evicted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Resident {
    pub id: BrokerId,
    pub session: SessionId,
    pub marker: Marker,
    pub address: Option<HostPort>,
}

impl Resident {
    pub fn find(
        found: &Found,
        id: BrokerId,
        session: SessionId,
        listener: &ListenerName,
    ) -> Option<Resident> {
        let (path, marker_path) = (paths::broker(id), paths::marker(id, session));
        let node = found.get(&path).filter(|node| node.stat.owner == Some(session))?;
        let marker = Marker::decode(&marker_path, &found.get(&marker_path)?.data).ok()?;
        let info = Registration::decode(&path, &node.data).ok()?.info(id);
        let endpoint = info.endpoint(listener).or(info.endpoints.first());
        Some(Resident { id, session, marker, address: endpoint.map(|found| found.address.clone()) })
    }

    /// Every registration has the same data version, so deleting one by version could hit its
    /// successor. The marker is named after the session, and makes the whole multi fail instead.
    pub fn eviction(&self, found: &Found) -> Vec<Op> {
        let mut ops = Vec::new();
        let epoch = found.get(paths::CONTROLLER_EPOCH);
        ops.extend(epoch.map(|epoch| Op::check(paths::CONTROLLER_EPOCH, epoch.stat.version)));
        ops.push(Op::delete(paths::marker(self.id, self.session), None));
        ops.push(Op::delete(paths::broker(self.id), None));
        if found.get(paths::CONTROLLER).is_some_and(|node| node.stat.owner == Some(self.session)) {
            ops.push(Op::delete(paths::CONTROLLER, None));
        }
        ops
    }
}

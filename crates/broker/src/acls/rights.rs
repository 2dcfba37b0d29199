//! What the sender of one request may do.

use std::net::IpAddr;
use std::sync::Arc;

use zooka_access::{Asker, Operation, Resource};
use zooka_security::Principal;
use zooka_types::ErrorCode;
use zooka_wire::Api;

use super::{Acls, Edition};
use crate::Broker;
use crate::net::Peer;

/// In a field of authorized operations.
const NOT_ASKED: i32 = i32::MIN;

/// By the ACLs as they were when the request came. It is empty for a sender whom no ACL binds.
pub(crate) struct Rights(Option<Bound>);

struct Bound {
    acls: Arc<Acls>,
    edition: Arc<Edition>,
    principal: Principal,
    address: IpAddr,
    request: &'static str,
}

impl Bound {
    fn asker(&self) -> Asker<'_> {
        Asker { principal: self.principal.as_str(), address: self.address }
    }
}

impl Rights {
    #[inline]
    pub fn of(broker: &Broker, peer: &Peer, api: Api) -> Rights {
        let acls = broker.acls.as_ref().filter(|acls| !acls.super_users.contains(&peer.principal));
        Rights(acls.map(|acls| Bound {
            acls: acls.clone(),
            edition: acls.current(),
            principal: peer.principal.clone(),
            address: peer.address.ip(),
            request: api.name,
        }))
    }

    /// Logs nothing: it is for what the sender did not ask for by name.
    #[inline]
    pub fn allows(&self, operation: Operation, resource: Resource) -> bool {
        let allows = |bound: &Bound| bound.edition.table.allows(bound.asker(), operation, resource);
        self.0.as_ref().is_none_or(allows)
    }

    /// A denial is logged.
    #[inline]
    pub fn require(&self, operation: Operation, resource: Resource) -> Result<(), ErrorCode> {
        match &self.0 {
            Some(bound) if !self.allows(operation, resource) => {
                let asker = (&bound.principal, bound.address);
                bound.acls.denials.record(asker, bound.request, operation, resource);
                Err(resource.parts().0.refusal())
            }
            _ => Ok(()),
        }
    }

    /// The right on the cluster stands for the right on every topic.
    pub fn require_creation(&self, topic: &str) -> Result<(), ErrorCode> {
        if self.allows(Operation::Create, Resource::Cluster) {
            return Ok(());
        }
        self.require(Operation::Create, Resource::Topic(topic))
    }

    /// Whoever may write some topic may do so idempotently.
    pub fn require_idempotence(&self) -> Result<(), ErrorCode> {
        match &self.0 {
            Some(bound) if bound.edition.table.allows_some_write(bound.asker()) => Ok(()),
            _ => self.require(Operation::IdempotentWrite, Resource::Cluster),
        }
    }

    /// The bit set of a response's authorized operations.
    pub fn operations(&self, is_asked: bool, resource: Resource) -> i32 {
        let is_cluster = resource == Resource::Cluster;
        if !is_asked {
            return NOT_ASKED;
        }
        if is_cluster && self.require(Operation::Describe, resource).is_err() {
            return 0;
        }
        let operations = resource.parts().0.operations().iter();
        operations.filter(|each| self.allows(**each, resource)).map(|each| 1 << each.code()).sum()
    }

    /// Differs between two requests of a connection if the ACLs have changed meanwhile.
    pub fn edition(&self) -> u64 {
        self.0.as_ref().map_or(0, |bound| bound.edition.number)
    }

    /// All that ACLs can tell senders apart by. `None` for a sender to whom none applies.
    pub fn principal_and_host(&self) -> Option<(Arc<str>, IpAddr)> {
        self.0.as_ref().map(|bound| (bound.principal.as_str().into(), bound.address))
    }
}

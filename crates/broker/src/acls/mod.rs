//! The ACLs in force: read from ZooKeeper before the first request, and kept up with its notices.

mod denials;
mod rights;
mod store;

pub(crate) use rights::Rights;
pub(crate) use store::{edit, follow};

use std::collections::HashSet;
use std::sync::Arc;

use arc_swap::ArcSwap;
use zooka_access::Table;
use zooka_config::{BrokerConfig, keys};
use zooka_security::Principal;

pub(crate) struct Acls {
    super_users: HashSet<Principal>,
    current: ArcSwap<Edition>,
    /// Held from reading znodes until the result is in force, so that an older reading never
    /// replaces a newer one.
    turn: tokio::sync::Mutex<()>,
    unreadable: tokio::sync::watch::Sender<HashSet<zooka_access::Pattern>>,
    denials: denials::Denials,
}

#[derive(Clone)]
pub(crate) struct Edition {
    pub table: Table,
    /// Rises with every change.
    number: u64,
}

impl Acls {
    /// `None` without an authorizer. Until `follow` has read the tree there are no ACLs.
    pub fn new(config: &BrokerConfig) -> Result<Option<Arc<Acls>>, zooka_security::Error> {
        if config.get(keys::AUTHORIZER_CLASS_NAME).is_empty() {
            return Ok(None);
        }
        let super_users = config.get(keys::SUPER_USERS).unwrap_or_default();
        let super_users = super_users.split(';').map(str::trim).filter(|name| !name.is_empty());
        let table = Table::new(config.get(keys::ALLOW_EVERYONE_IF_NO_ACL_FOUND));
        Ok(Some(Arc::new(Acls {
            super_users: super_users.map(str::parse).collect::<Result<_, _>>()?,
            current: ArcSwap::from_pointee(Edition { table, number: 0 }),
            turn: Default::default(),
            unreadable: Default::default(),
            denials: Default::default(),
        })))
    }

    pub fn current(&self) -> Arc<Edition> {
        self.current.load_full()
    }
}

//! Kafka's access control lists.

pub mod filter;
pub mod table;
#[cfg(test)]
mod tests;
pub mod tree;
pub mod words;
pub mod znodes;

use std::net::IpAddr;
use std::sync::Arc;

use words::{Operation, PatternType, Permission, ResourceType};

/// As a literal name, it stands for every resource of its type.
pub const ANY_NAME: &str = "*";
pub const ANY_HOST: &str = "*";
const ANY_PRINCIPAL: &str = "User:*";
pub const CLUSTER_NAME: &str = "kafka-cluster";

/// The resources that a list of entries is about.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pattern {
    pub resource_type: ResourceType,
    pub pattern_type: PatternType,
    pub name: Arc<str>,
}

impl Pattern {
    /// Whether ACLs can be stored for it.
    pub fn check(&self) -> Result<(), String> {
        let name = &*self.name;
        if self.resource_type == ResourceType::Cluster && name != CLUSTER_NAME {
            return Err(format!("the only name of the cluster resource is {CLUSTER_NAME}"));
        }
        if matches!(name, "" | "." | "..") || name.contains('/') {
            return Err(
                "a resource's name becomes a znode's, so it cannot be empty, '.' or '..', \
                        or hold '/'"
                    .to_owned(),
            );
        }
        Ok(())
    }
}

/// Allows or denies one operation to one principal. Entries sort by principal first.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Entry {
    pub principal: Arc<str>,
    pub host: Arc<str>,
    pub operation: Operation,
    pub permission: Permission,
}

impl Entry {
    /// Apache Kafka does not start while a znode holds an entry that fails this.
    pub fn check(&self) -> Result<(), String> {
        match self.principal.contains(':') {
            true => Ok(()),
            false => Err(format!("{:?} is not a principal; write it as User:NAME", self.principal)),
        }
    }

    /// Kafka compares hosts as text, so only Java's spelling of an address counts.
    fn is_for_host(&self, address: IpAddr) -> bool {
        &*self.host == ANY_HOST
            || match address.to_canonical() {
                IpAddr::V4(address) => self.host.parse() == Ok(address),
                address => *self.host == host_text(address),
            }
    }
}

/// As Java prints an address.
pub fn host_text(address: IpAddr) -> String {
    match address.to_canonical() {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => address.segments().map(|part| format!("{part:x}")).join(":"),
    }
}

//! The flags that name resources, and the ACLs on each.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use zooka_access::{
    ANY_HOST, CLUSTER_NAME, Entry, Filter, Matching, Operation, PatternType, Permission,
    ResourceType, host_text,
};

use crate::output;

type Named = (ResourceType, String);

#[derive(Debug, clap::Args)]
pub struct Selection {
    /// A topic, or '*' for all
    #[arg(long)]
    topic: Vec<String>,
    /// A group, or '*' for all
    #[arg(long)]
    group: Vec<String>,
    /// The cluster
    #[arg(long)]
    cluster: bool,
    /// A transactional id, or '*' for all
    #[arg(long, value_name = "ID")]
    transactional_id: Vec<String>,
    /// A delegation token's id, or '*' for all
    #[arg(long, value_name = "ID")]
    delegation_token: Vec<String>,
    /// A user as the owner of tokens, as User:NAME
    #[arg(long, value_name = "PRINCIPAL")]
    user_principal: Vec<String>,
    /// literal or prefixed; to list or remove, also any (both) or match (all that apply to the name)
    #[arg(long, value_name = "TYPE", default_value = "literal", value_parser = matching)]
    pub resource_pattern_type: Matching,
    /// Read, Write, Create, Delete, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs,
    /// IdempotentWrite, CreateTokens, DescribeTokens or All
    #[arg(long, default_value = "All", conflicts_with_all = ["producer", "consumer"])]
    operation: Vec<Operation>,
    /// Who is allowed, as User:NAME; 'User:*' is everyone
    #[arg(long, value_name = "PRINCIPAL", value_parser = principal)]
    allow_principal: Vec<String>,
    /// Who is denied, whatever allows it
    #[arg(long, value_name = "PRINCIPAL", value_parser = principal)]
    #[arg(conflicts_with_all = ["producer", "consumer"])]
    deny_principal: Vec<String>,
    /// The IP address that they are allowed from [default: any]
    #[arg(long, value_name = "ADDRESS", requires = "allow_principal")]
    allow_host: Vec<String>,
    /// The IP address that they are denied from [default: any]
    #[arg(long, value_name = "ADDRESS", requires = "deny_principal")]
    deny_host: Vec<String>,
    /// Write, Describe and Create on the topics, and Write and Describe on the transactional ids
    #[arg(long, requires = "topic")]
    producer: bool,
    /// With --producer, also IdempotentWrite on the cluster
    #[arg(long, requires = "producer")]
    idempotent: bool,
    /// Read and Describe on the topics, and Read on the groups
    #[arg(long, requires_all = ["topic", "group"])]
    consumer: bool,
}

pub fn principal(text: &str) -> Result<String, &'static str> {
    if text.contains(':') { Ok(text.trim().to_owned()) } else { Err("write it as User:NAME") }
}

fn matching(text: &str) -> Result<Matching, &'static str> {
    match text.trim().to_ascii_lowercase().as_str() {
        "any" => Ok(Matching::Any),
        "match" => Ok(Matching::Applying),
        other => other.parse().map(Matching::Only).or(Err("use literal, prefixed, any or match")),
    }
}

/// Brokers compare a host with the client's address as Java prints it.
pub fn as_brokers_match(entry: Entry) -> Entry {
    match entry.host.parse() {
        Ok(address) => Entry { host: host_text(address).into(), ..entry },
        Err(_) => entry,
    }
}

impl Selection {
    pub fn resources(&self) -> Result<BTreeSet<Named>> {
        let has_cluster = self.cluster || self.idempotent;
        ensure!(
            !has_cluster || self.resource_pattern_type != Matching::Only(PatternType::Prefixed),
            "the cluster has no prefix; give --cluster or --idempotent a command of its own"
        );
        let cluster = Vec::from_iter(has_cluster.then(|| CLUSTER_NAME.to_owned()));
        let lists = [
            (ResourceType::Topic, &self.topic),
            (ResourceType::Group, &self.group),
            (ResourceType::Cluster, &cluster),
            (ResourceType::TransactionalId, &self.transactional_id),
            (ResourceType::DelegationToken, &self.delegation_token),
            (ResourceType::User, &self.user_principal),
        ];
        let named = lists
            .into_iter()
            .flat_map(|(kind, names)| names.iter().map(move |name| (kind, name.trim().to_owned())));
        Ok(named.collect())
    }

    pub fn filter(&self, (resource_type, name): Named) -> Filter {
        let (resource_type, name) = (Some(resource_type), Some(name));
        Filter { resource_type, name, matching: self.resource_pattern_type, ..Filter::default() }
    }

    /// With no principal, each resource has no entries.
    pub fn entries(&self) -> Result<BTreeMap<Named, BTreeSet<Entry>>> {
        for host in self.allow_host.iter().chain(&self.deny_host).map(|host| host.trim()) {
            if host != ANY_HOST && host.parse::<std::net::IpAddr>().is_err() {
                output::note(format_args!(
                    "warning: {host:?} is no IP address, so no client has it"
                ));
            }
        }
        let mut all = BTreeMap::new();
        for (resource_type, name) in self.resources()? {
            let operations = self.operations(resource_type)?;
            if !operations.is_empty() {
                all.insert((resource_type, name), self.entries_for(&operations));
            }
        }
        ensure!(!all.is_empty(), "name a resource, such as --topic, --group or --cluster");
        Ok(all)
    }

    fn operations(&self, resource_type: ResourceType) -> Result<Vec<Operation>> {
        use Operation::*;
        if !self.producer && !self.consumer {
            let known = resource_type.operations();
            ensure!(
                self.operation.iter().all(|each| *each == All || known.contains(each)),
                "the operations on a {} are {} and All",
                resource_type.name(),
                Vec::from_iter(known.iter().map(|each| each.name())).join(", "),
            );
            return Ok(self.operation.clone());
        }
        ensure!(
            self.producer || !self.cluster && self.transactional_id.is_empty(),
            "--consumer takes no --cluster or --transactional-id"
        );
        let (to_produce, to_consume): (&[_], &[_]) = match resource_type {
            ResourceType::Topic => (&[Write, Describe, Create], &[Read, Describe]),
            ResourceType::Group => (&[], &[Read]),
            ResourceType::TransactionalId => (&[Write, Describe], &[]),
            ResourceType::Cluster if self.idempotent => (&[IdempotentWrite], &[]),
            _ => (&[], &[]),
        };
        let to_produce = to_produce.iter().filter(|_| self.producer);
        Ok(to_produce.chain(to_consume.iter().filter(|_| self.consumer)).copied().collect())
    }

    fn entries_for(&self, operations: &[Operation]) -> BTreeSet<Entry> {
        let mut entries = BTreeSet::new();
        for (permission, principals, hosts) in [
            (Permission::Allow, &self.allow_principal, &self.allow_host),
            (Permission::Deny, &self.deny_principal, &self.deny_host),
        ] {
            for host in
                hosts.iter().map(|host| host.trim()).chain(hosts.is_empty().then_some(ANY_HOST))
            {
                for principal in principals {
                    entries.extend(operations.iter().map(|&operation| Entry {
                        principal: principal.as_str().into(),
                        host: host.into(),
                        operation,
                        permission,
                    }));
                }
            }
        }
        entries
    }
}

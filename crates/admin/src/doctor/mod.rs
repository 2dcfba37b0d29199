//! Finds what is wrong with a cluster. It only reads.
//!
//! A healthy cluster passes through states that look like faults, so whatever the first look finds
//! must still be there at a second.

mod finding;
mod partitions;
mod progress;
mod skew;
mod tree;

use std::time::Duration;

use tokio::task::JoinSet;
use zooka_security::ClientSecurity;
use zooka_types::{BrokerId, HostPort};
use zooka_wire::Connection;
use zooka_wire::messages::MetadataRequest;
use zooka_zk::Zk;

pub use finding::{Finding, Keys, Obstacle};

use crate::{Client, Cluster, ConfigEntry, Error, Resource, Result, Target};
use progress::Progress;

const PROBE_WITHIN: Duration = Duration::from_secs(5);
/// Enough for an election, or for a new topic's first leaders.
const SETTLE: Duration = Duration::from_secs(2);

/// Without one of the two, the checks that need it are left out.
pub struct Doctor {
    pub client: Option<Client>,
    pub zk: Option<Zk>,
}

#[derive(Default)]
pub struct Look {
    findings: Vec<Finding>,
    progress: Progress,
}

impl Look {
    /// How long to wait for the second look, if one is needed. `watch` is for groups that lag and
    /// replicas that are being copied.
    pub fn pause(&self, watch: Duration) -> Option<Duration> {
        if self.progress.has_work_left() {
            Some(watch)
        } else {
            (!self.findings.is_empty()).then_some(SETTLE.min(watch))
        }
    }

    /// A broker that is too old for a question, or keeps the answer from us, is not at fault.
    fn answer<T>(&mut self, subject: &'static str, outcome: Result<T>) -> Option<T> {
        if let Err(error) = &outcome
            && !error.is_withheld()
        {
            self.findings.push(Finding::Unanswered { subject, cause: error.to_string() });
        }
        outcome.ok()
    }
}

impl Doctor {
    /// Whether the brokers and the tree belong to different clusters.
    pub async fn is_mismatched(&mut self) -> bool {
        let (Some(client), Some(zk)) = (&mut self.client, &self.zk) else { return false };
        let request = MetadataRequest::default().with_topics(Some(Vec::new()));
        let answer = client.call(Target::Any, &request, 12).await;
        let ids = answer.ok().and_then(|answer| answer.cluster_id).zip(zk.cluster_id().await.ok());
        ids.is_some_and(|(of_brokers, of_tree)| *of_brokers != *of_tree)
    }

    pub async fn look(&mut self) -> Result<Look> {
        let (mut look, mut registered) = (Look::default(), Vec::new());
        if let Some(zk) = &self.zk {
            match tree::examine(zk, &mut look.findings).await {
                Ok(addresses) => registered = addresses,
                Err(error) => {
                    let (subject, cause) = ("the znodes", error.to_string());
                    look.findings.push(Finding::Unanswered { subject, cause });
                }
            }
        }
        let Some(client) = &mut self.client else { return Ok(look) };
        let mut cluster = match client.cluster().await {
            Ok(cluster) => cluster,
            Err(error) if self.zk.is_none() => return Err(error),
            Err(error) => {
                look.findings.extend(probe(registered, &ClientSecurity::default()).await);
                look.answer::<()>("partitions and groups", Err(error));
                return Ok(look);
            }
        };
        if cluster.controller.is_none() {
            look.findings.push(Finding::NoController);
        }
        let own = client.shortcut.as_ref().map(|shortcut| &shortcut.advertised);
        let brokers = cluster.brokers.clone().into_iter().filter(|(_, at)| Some(at) != own);
        let brokers = brokers.collect();
        let unreachable = probe(brokers, &client.settings.security).await;
        let is_whole = unreachable.is_empty();
        look.findings.extend(unreachable);
        // Their partitions go offline on purpose, and what holds them up is reported by itself.
        for finding in &look.findings {
            if let Finding::StuckDeletion { topic, .. } = finding {
                cluster.topics.remove(topic);
            }
        }
        examine_brokers(client, &cluster, is_whole, &mut look).await;
        Ok(look)
    }

    /// Call it `watched` after the first look.
    pub async fn confirm(&mut self, first: Look, watched: Duration) -> Result<Vec<Finding>> {
        let Look { mut findings, progress } = self.look().await?;
        findings.retain(|now| first.findings.iter().any(|before| before.kind() == now.kind()));
        if let (Some(client), false) = (&mut self.client, watched.is_zero()) {
            findings.extend(progress.since(&first.progress, watched, client).await);
        }
        Ok(findings)
    }
}

async fn probe(brokers: Vec<(BrokerId, HostPort)>, security: &ClientSecurity) -> Vec<Finding> {
    let brokers = brokers.into_iter().zip(std::iter::repeat(security.clone()));
    let probes = brokers.map(async |((broker, address), security)| {
        let greet = async {
            Connection::open(&address, &security, "zooka-doctor", PROBE_WITHIN)
                .await?
                .negotiate()
                .await
        };
        let cause = greet.await.err()?.to_string();
        Some((broker, Finding::Unreachable { broker, address, cause }))
    });
    let mut failed: Vec<_> =
        JoinSet::from_iter(probes).join_all().await.into_iter().flatten().collect();
    failed.sort_by_key(|(broker, _)| *broker);
    failed.into_iter().map(|(_, finding)| finding).collect()
}

fn value_of<'a>(entries: &'a [ConfigEntry], name: &str) -> Option<&'a str> {
    entries.iter().find(|entry| entry.name == name)?.value.as_deref()
}

/// Unless `is_whole`, it leaves out what must be asked of each broker.
async fn examine_brokers(client: &mut Client, cluster: &Cluster, is_whole: bool, look: &mut Look) {
    let topics: Vec<_> = cluster.topics.keys().cloned().map(Resource::Topic).collect();
    let described = match client.describe_configs(&topics).await {
        // One topic's damaged znode fails them all, and is reported by itself.
        Err(Error::Refused(_)) if look.findings.iter().any(|f| f.kind() == "unreadable-znode") => {
            None
        }
        outcome => look.answer("min.insync.replicas", outcome),
    };
    let minimums =
        cluster.topics.keys().zip(described.iter().flatten()).filter_map(|(name, set)| {
            Some((name.clone(), value_of(set, "min.insync.replicas")?.parse().ok()?))
        });
    let moves = if is_whole && cluster.controller.is_some() {
        look.answer("reassignments", client.reassignments().await).unwrap_or_default()
    } else {
        Default::default()
    };
    look.findings.extend(partitions::examine(cluster, &minimums.collect(), &moves));
    if !is_whole {
        return;
    }

    let brokers: Vec<_> = cluster.brokers.keys().copied().map(Resource::Broker).collect();
    let described = look.answer("delete.topic.enable", client.describe_configs(&brokers).await);
    let off = cluster.brokers.keys().zip(described.iter().flatten()).filter_map(|(id, set)| {
        value_of(set, "delete.topic.enable")?.eq_ignore_ascii_case("false").then_some(*id)
    });
    let off: Vec<_> = off.collect();
    look.findings.extend((!off.is_empty()).then_some(Finding::DeletionOff(off)));

    let hot = look.answer("the spread of records", skew::examine(client, cluster).await);
    look.findings.extend(hot.into_iter().flatten());
    let copies = progress::copies(client, cluster, &moves).await;
    look.progress.copies = look.answer("the copying of replicas", copies).unwrap_or_default();
    look.progress.groups =
        look.answer("groups", progress::groups(client).await).unwrap_or_default();
}

//! What Kafka 4's consumer protocol needs of the broker: its settings, the cluster's topics, and
//! the knowledge that no group can move to a coordinator that lacks the protocol.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use zooka_config::{BrokerConfig, keys};
use zooka_groups::{Assignor, Catalog, ConsumerConfig, Topic};
use zooka_types::{ApiError, BrokerId, ErrorCode, TopicName};
use zooka_zk::{Event, Zk};
use zooka_znodes::{Request, SessionEvent, paths};

use crate::Broker;
use crate::cluster_view::ClusterView;

const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct ConsumerProtocol {
    /// Some registered broker is not zooka.
    is_mixed: AtomicBool,
    /// With the view that it was last compared with.
    catalog: Mutex<(Weak<ClusterView>, Arc<Catalog>)>,
}

impl ConsumerProtocol {
    pub fn check_offered(&self, config: &BrokerConfig) -> Result<(), ApiError> {
        let protocols = config.get(keys::GROUP_COORDINATOR_REBALANCE_PROTOCOLS);
        let cause = if !protocols.iter().any(|name| name.eq_ignore_ascii_case("consumer")) {
            "group.coordinator.rebalance.protocols leaves it out"
        } else if self.is_mixed.load(Ordering::Relaxed) {
            "some brokers of this cluster are Apache Kafka"
        } else {
            return Ok(());
        };
        Err(ErrorCode::UnsupportedVersion.because(format_args!(
            "the consumer protocol is not on offer, since {cause}; use group.protocol=classic"
        )))
    }

    /// `None` until the controller has described the topics, among which is the coordinator's own.
    pub fn catalog(&self, view: &Arc<ClusterView>) -> Option<Arc<Catalog>> {
        view.topics.get(TopicName::CONSUMER_OFFSETS)?;
        let topics = || {
            view.topics.iter().filter_map(|(name, topic)| {
                let partitions = topic.partitions.get_max()?.0.checked_add(1)?;
                Some((name, Topic { id: topic.id?, partitions }))
            })
        };
        let (seen, catalog) = &mut *self.catalog.lock();
        if seen.as_ptr() != Arc::as_ptr(view) {
            *seen = Arc::downgrade(view);
            // Most views differ only in leaders and replicas.
            if !topics().eq(catalog.topics().iter().map(|(name, topic)| (name, *topic))) {
                *catalog = Arc::new(topics().map(|(name, topic)| (name.clone(), topic)).collect());
            }
        }
        Some(catalog.clone())
    }
}

/// Reads `uniform`, or the name of Kafka's class for it.
fn assignor(name: &str) -> Option<Assignor> {
    let class = name.strip_prefix("org.apache.kafka.coordinator.group.assignor.");
    let name = class.and_then(|class| class.strip_suffix("Assignor")).unwrap_or(name);
    Assignor::named(&name.to_ascii_lowercase())
}

pub(super) fn settings(config: &BrokerConfig) -> ConsumerConfig {
    let policy = config.get(keys::GROUP_CONSUMER_MIGRATION_POLICY).to_ascii_lowercase();
    let named = config.get(keys::GROUP_CONSUMER_ASSIGNORS);
    let named = Vec::from_iter(named.iter().filter_map(|name| assignor(name)));
    ConsumerConfig {
        session_timeout: config.get(keys::GROUP_CONSUMER_SESSION_TIMEOUT_MS),
        heartbeat_interval: config.get(keys::GROUP_CONSUMER_HEARTBEAT_INTERVAL_MS),
        max_size: config.get(keys::GROUP_CONSUMER_MAX_SIZE).try_into().unwrap_or(0),
        assignors: if named.is_empty() { Assignor::ALL.to_vec() } else { named },
        upgrades: matches!(&*policy, "upgrade" | "bidirectional"),
        downgrades: matches!(&*policy, "downgrade" | "bidirectional"),
    }
}

/// Keeps `is_mixed` current.
pub(crate) async fn watch_brokers(broker: Arc<Broker>) {
    for name in broker.config().get(keys::GROUP_CONSUMER_ASSIGNORS) {
        if assignor(&name).is_none() {
            tracing::warn!(
                "ignoring {name:?} in group.consumer.assignors: zooka has uniform and range"
            );
        }
    }
    let (zk, mut events) = broker.zk.subscribe();
    let mut session = None;
    while let Some(event) = events.recv().await {
        match event {
            Event::Session(SessionEvent::Connected { session: new, .. }) => session = Some(new),
            Event::Watch(_) => {}
            Event::Reply(_, Ok(_)) => {
                if let Ok(others) = other_brokers(&zk).await {
                    let (state, is_mixed) =
                        (&broker.consumer_protocol.is_mixed, !others.is_empty());
                    match (state.swap(is_mixed, Ordering::Relaxed), is_mixed) {
                        (false, true) => tracing::info!(
                            "the consumer protocol is withdrawn while brokers {:?} are not zooka",
                            Vec::from_iter(others.iter().map(|id| id.0))
                        ),
                        (true, false) => tracing::info!("every broker is zooka now"),
                        _ => {}
                    }
                    continue;
                }
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            Event::Reply(_, Err(_)) => tokio::time::sleep(RETRY_PAUSE).await,
            Event::Session(_) => session = None,
        }
        if let Some(session) = session {
            zk.submit(
                session,
                0,
                Request::Children { path: paths::BROKER_IDS.into(), watch: true },
            );
        }
    }
    // The session was closed, so the broker is stopping.
    std::future::pending().await
}

/// The registered brokers that have no marker.
async fn other_brokers(zk: &Zk) -> Result<BTreeSet<BrokerId>, zooka_zk::Error> {
    let registered = async || {
        let names = zk.children(paths::BROKER_IDS).await;
        names.map(|names| BTreeSet::from_iter(names.iter().flat_map(|id| id.parse()).map(BrokerId)))
    };
    let mut others = registered().await?;
    for name in zk.children(paths::MARKERS).await? {
        if let Some((id, _)) = paths::marker_owner(&name) {
            others.remove(&id);
        }
    }
    // A broker that left between the two listings took its marker with it.
    Ok(if others.is_empty() { others } else { &others & &registered().await? })
}

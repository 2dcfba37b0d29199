//! The settings in force: the file's, overlaid with those in ZooKeeper, for the broker and for
//! each topic that it holds.

mod unreadable;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::sync::{Mutex, MutexGuard};
use zooka_access::quota::get_quota_keys;
use zooka_config::{BrokerConfig, Layer, TopicConfig, keys, topic_keys};
use zooka_log::LogConfig;
use zooka_records::{Compression, ProduceRules};
use zooka_replication::Policy;
use zooka_types::{BrokerId, TopicName};
use zooka_zk::{Changed, ConfigChanges, Zk};
use zooka_znodes::ConfigEntity;

use self::unreadable::UnreadableZnodes;
use crate::Broker;
use crate::broker::blocking;
use crate::logins::{self, passwords};

const RETRY: Duration = Duration::from_millis(500);
/// For unreadable znodes: whoever corrects one by hand is unlikely to write a change notification.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// A topic's settings, in the forms that the path of a record uses.
pub(crate) struct TopicSettings {
    pub config: TopicConfig,
    pub produce: ProduceRules,
    pub log: Arc<LogConfig>,
    pub policy: Policy,
}

impl TopicSettings {
    fn new(broker: &BrokerConfig, config: TopicConfig) -> TopicSettings {
        use topic_keys::*;
        let compression = Compression::from_name(&config.get(COMPRESSION_TYPE));
        let compression_level = match compression {
            Some(Compression::Gzip) => Some(config.get(COMPRESSION_GZIP_LEVEL)),
            Some(Compression::Lz4) => Some(config.get(COMPRESSION_LZ4_LEVEL)),
            Some(Compression::Zstd) => Some(config.get(COMPRESSION_ZSTD_LEVEL)),
            _ => None,
        };
        let produce = ProduceRules {
            max_batch_bytes: config.get(MAX_MESSAGE_BYTES).unsigned_abs() as usize,
            compacted: config.compacts(),
            log_append_time: config.log_append_time(),
            timestamp_before_max: config.get(MESSAGE_TIMESTAMP_BEFORE_MAX_MS),
            timestamp_after_max: config.get(MESSAGE_TIMESTAMP_AFTER_MAX_MS),
            compression,
            compression_level,
        };
        let is_compaction_suspended = config.is_compaction_suspended();
        let log = Arc::new(LogConfig {
            segment_bytes: config.get(SEGMENT_BYTES).unsigned_abs(),
            segment_age: config.get(SEGMENT_MS),
            segment_jitter: config.get(SEGMENT_JITTER_MS),
            index_bytes: config.get(SEGMENT_INDEX_BYTES).unsigned_abs(),
            index_interval_bytes: config.get(INDEX_INTERVAL_BYTES).unsigned_abs(),
            retention_age: config.get(RETENTION_MS),
            retention_bytes: config.get(RETENTION_BYTES).try_into().ok(),
            deletes: config.allows_deletion(),
            // Recovery takes a gap in the offsets of any other log for lost records.
            compacts: config.compacts() || !config.is_readable(CLEANUP_POLICY),
            delete_retention: config.get(DELETE_RETENTION_MS),
            min_compaction_lag: if is_compaction_suspended {
                Duration::MAX
            } else {
                config.get(MIN_COMPACTION_LAG_MS)
            },
            max_compaction_lag: config
                .get(MAX_COMPACTION_LAG_MS)
                .filter(|_| !is_compaction_suspended),
            min_dirty_ratio: config.get(MIN_CLEANABLE_DIRTY_RATIO),
            preallocate: config.get(PREALLOCATE),
            flush_messages: Some(config.get(FLUSH_MESSAGES))
                .filter(|count| *count < i64::MAX)
                .map(|count| count.max(1).unsigned_abs()),
            flush_interval: config.get(FLUSH_MS),
            producer_expiry: broker.get(keys::PRODUCER_ID_EXPIRATION_MS),
        });
        let policy = Policy {
            min_isr: config.get(MIN_INSYNC_REPLICAS).unsigned_abs() as usize,
            // A leader is stricter where an unclean election is possible.
            unclean_election: config.get(UNCLEAN_LEADER_ELECTION_ENABLE)
                || !config.is_readable(UNCLEAN_LEADER_ELECTION_ENABLE),
            flush_before_ack: zooka_replication::FlushBeforeAck::from_name(
                &config.get(FLUSH_BEFORE_ACK),
            ),
        };
        TopicSettings { config, produce, log, policy }
    }
}

pub(crate) type Topics = HashMap<TopicName, Arc<TopicSettings>>;

pub(crate) struct Settings {
    broker: ArcSwap<BrokerConfig>,
    /// Held from reading a topic's znode until its replicas have the result, so that an older
    /// reading never replaces a newer one.
    turn: Mutex<()>,
    unreadable: UnreadableZnodes,
}

impl Settings {
    pub fn new(config: BrokerConfig) -> Settings {
        Settings {
            broker: ArcSwap::from_pointee(config),
            turn: Mutex::new(()),
            unreadable: Default::default(),
        }
    }

    pub fn broker(&self) -> Arc<BrokerConfig> {
        self.broker.load_full()
    }

    pub async fn turn(&self) -> MutexGuard<'_, ()> {
        self.turn.lock().await
    }

    pub async fn reload_broker(&self, zk: &Zk, id: BrokerId) -> Result<(), zooka_zk::Error> {
        let entities = [ConfigEntity::Broker(None), ConfigEntity::Broker(Some(id))];
        let layers = [Layer::ClusterWide, Layer::PerBroker];
        let known = self.broker();
        let mut config = BrokerConfig::clone(&known);
        let mut is_outdated = false;
        let results = zk.configs(&entities).await?;
        for ((layer, entity), stored) in layers.into_iter().zip(&entities).zip(results) {
            config = match &stored {
                Ok(entries) => {
                    let (decrypted, has_outdated) = passwords::decrypt(&known, entries);
                    is_outdated |= has_outdated;
                    let undecrypted = entries.keys().filter(|key| !decrypted.contains_key(*key));
                    config.with_partial_dynamic(
                        layer,
                        &decrypted,
                        &Vec::from_iter(undecrypted.cloned()),
                    )
                }
                Err(error) => config.with_unreadable_layer(layer, error),
            };
            self.unreadable.record(entity, &stored, config.get_layer_error(layer));
            for warning in config.warnings().iter().filter(|new| !known.warnings().contains(new)) {
                tracing::warn!("{warning}");
            }
        }
        self.broker.store(Arc::new(config));
        if is_outdated {
            passwords::renew(&known, zk, &ConfigEntity::Broker(Some(id))).await?;
        }
        Ok(())
    }

    /// Waits while the TLS or SASL settings in ZooKeeper are unreadable: the file's alone may
    /// admit a password or a certificate that has since been revoked.
    pub async fn load_listener_security(
        &self,
        zk: &Zk,
        id: BrokerId,
    ) -> Result<(), zooka_zk::Error> {
        self.reload_broker(zk, id).await?;
        if let Err(error) = self.broker().check_listener_security_readable() {
            tracing::error!("the broker starts once its listeners' settings are readable: {error}");
        }
        while self.broker().check_listener_security_readable().is_err() {
            self.unreadable.wait_for_changes(zk).await;
            self.reload_broker(zk, id).await?;
        }
        Ok(())
    }

    pub fn has_unreadable_users(&self) -> bool {
        self.unreadable.has_users()
    }

    pub async fn read_topics(
        &self,
        zk: &Zk,
        names: impl IntoIterator<Item = TopicName>,
    ) -> Result<Topics, zooka_zk::Error> {
        self.reload_topics(zk, names, |_| None).await
    }

    /// `get_previous` gives the settings in force, which stand in for part of an unreadable znode.
    async fn reload_topics(
        &self,
        zk: &Zk,
        names: impl IntoIterator<Item = TopicName>,
        get_previous: impl Fn(&TopicName) -> Option<Arc<TopicSettings>>,
    ) -> Result<Topics, zooka_zk::Error> {
        let mut names: Vec<TopicName> = names.into_iter().collect();
        names.sort();
        names.dedup();
        let entities: Vec<_> = names.iter().cloned().map(ConfigEntity::Topic).collect();
        let results = zk.configs(&entities).await?;
        let broker = self.broker();
        let build_settings = |config| Arc::new(TopicSettings::new(&broker, config));
        let mut settings_by_overrides = HashMap::new();
        let mut topics = Topics::new();
        for ((name, entity), stored) in names.into_iter().zip(&entities).zip(&results) {
            let settings = match stored {
                Ok(overrides) => settings_by_overrides
                    .entry(overrides)
                    .or_insert_with(|| build_settings(TopicConfig::new(&broker, overrides)))
                    .clone(),
                Err(_) => {
                    let last_overrides =
                        get_previous(&name).map(|it| it.config.overrides().clone());
                    build_settings(TopicConfig::unreadable(
                        &broker,
                        &last_overrides.unwrap_or_default(),
                    ))
                }
            };
            self.unreadable.record(entity, stored, settings.config.get_override_error());
            for warning in settings.config.warnings() {
                tracing::warn!("topic {name}: {warning}");
            }
            topics.insert(name, settings);
        }
        Ok(topics)
    }
}

/// Repeats a ZooKeeper request until it works.
pub(crate) async fn retry_until_success<T, F>(mut request: impl FnMut() -> F) -> T
where
    F: Future<Output = Result<T, zooka_zk::Error>>,
{
    loop {
        match request().await {
            Ok(value) => return value,
            Err(error) => {
                tracing::warn!("ZooKeeper failed a request, which will be sent again: {error}")
            }
        }
        tokio::time::sleep(RETRY).await;
    }
}

/// Reads the quotas and the SCRAM credentials of `entities`, or of all that have any.
pub(crate) async fn reload_quotas(
    broker: &Broker,
    entities: Option<Vec<ConfigEntity>>,
) -> Result<(), zooka_zk::Error> {
    let is_all = entities.is_none();
    let entities = match entities {
        Some(entities) => entities,
        None => broker.zk.quota_entities().await?,
    };
    let mut configs = Vec::with_capacity(entities.len());
    for (entity, stored) in entities.iter().zip(broker.zk.configs(&entities).await?) {
        let keys = get_quota_keys(entity);
        let value_error = stored.as_ref().ok().and_then(|entries| {
            keys.parse_rates(entries)
                .err()
                .map(|error| error.to_string())
                .or_else(|| logins::find_credential_error(entries))
        });
        broker.settings.unreadable.record(entity, &stored, value_error);
        configs.push(stored.unwrap_or_else(|_| keys.to_zero_rates()));
    }
    broker.logins.set_users(entities.iter().zip(&configs), is_all);
    let windows = crate::quotas::windows(&broker.config());
    broker.quotas.configure(windows, entities.into_iter().zip(configs), is_all);
    Ok(())
}

/// Puts each change under `/config` into force.
pub(crate) async fn follow_changes(broker: Arc<Broker>, mut changes: ConfigChanges) {
    loop {
        apply(&broker, changes.next().await).await;
    }
}

/// Applies each correction of an unreadable znode.
pub(crate) async fn await_corrections(broker: Arc<Broker>) {
    loop {
        let changed = broker.settings.unreadable.wait_for_changes(&broker.zk).await;
        apply(&broker, changed).await;
    }
}

/// Reads what has changed, and returns once it is in force.
pub(crate) async fn apply(broker: &Arc<Broker>, changed: Changed) {
    let Broker { settings, zk, replicas, .. } = &**broker;
    let _turn = settings.turn().await;
    let (mut names, mut quotas) = (Vec::new(), Vec::new());
    let is_all = matches!(changed, Changed::Unknown);
    let mut is_ours = is_all;
    if let Changed::Entities(entities) = changed {
        for entity in entities {
            match entity {
                ConfigEntity::Topic(name) => names.push(name),
                ConfigEntity::Broker(id) => is_ours |= id.is_none_or(|id| id == broker.id),
                other => quotas.push(other),
            }
        }
    }
    if is_all || !quotas.is_empty() {
        retry_until_success(|| async {
            match reload_quotas(broker, (!is_all).then(|| quotas.clone())).await {
                // Retrying here would hold up every other change, and the controller's requests.
                Err(error) if error.is_permission_denied() => {
                    settings.unreadable.record_listing_error(&error);
                    Ok(())
                }
                result => result,
            }
        })
        .await;
    }
    if is_ours {
        retry_until_success(|| settings.reload_broker(zk, broker.id)).await;
        logins::reload(broker).await;
        replicas.throttles.configure(&broker.config());
        broker.limits.connections.configure(&broker.config()).await;
        names = replicas.all().map(|partition| partition.id.topic.clone()).collect();
    }
    broker.controller.reconfigure();
    let get_previous =
        |name: &TopicName| replicas.of_topic(name).next().map(|it| Arc::clone(&it.settings()));
    let topics =
        retry_until_success(|| settings.reload_topics(zk, names.clone(), get_previous)).await;
    let broker = broker.clone();
    blocking(move || {
        for (name, settings) in topics {
            for partition in broker.replicas.of_topic(&name) {
                partition.configure(settings.clone());
            }
        }
    })
    .await;
}

#[test]
fn an_unreadable_topic_may_have_offset_gaps_and_is_not_cleaned() {
    let broker = BrokerConfig::from_properties(Default::default()).unwrap();
    let config = TopicConfig::unreadable(&broker, &Default::default());
    let log = TopicSettings::new(&broker, config).log;
    assert_eq!((log.compacts, log.deletes, log.min_compaction_lag), (true, false, Duration::MAX));
}

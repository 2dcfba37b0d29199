//! The znodes under `/config` that are unreadable or hold an invalid value: each is logged once,
//! and polled until it changes.

use std::collections::HashMap;
use std::fmt::Display;

use tokio::sync::watch;
use zooka_config::Properties;
use zooka_zk::{Changed, Error, Zk};
use zooka_znodes::ConfigEntity;

use super::POLL_INTERVAL;

type ReadResult = Result<Properties, Error>;

#[derive(Default)]
pub(super) struct UnreadableZnodes(watch::Sender<State>);

#[derive(Default, Clone)]
struct State {
    /// What the last read of each returned.
    results: HashMap<ConfigEntity, ReadResult>,
    /// The users, clients and addresses could not be listed.
    has_listing_error: bool,
}

impl UnreadableZnodes {
    /// Call it after each read of `entity`. `value_error` is about an entry of a znode that parsed.
    pub fn record(
        &self,
        entity: &ConfigEntity,
        result: &ReadResult,
        value_error: Option<impl Display>,
    ) {
        let message = match (result, value_error) {
            (Err(error), _) => Some(error.to_string()),
            (Ok(_), error) => error.map(|error| format!("the znode {:?}: {error}", entity.path())),
        };
        self.0.send_if_modified(|state| {
            let Some(message) = message else {
                if state.results.remove(entity).is_some() {
                    tracing::info!("the znode {:?} is no longer unreadable", entity.path());
                }
                return false;
            };
            if state.results.insert(entity.clone(), result.clone()).as_ref() != Some(result) {
                tracing::error!("{message}; until then {}", describe_fail_safe(entity));
            }
            true
        });
    }

    pub fn record_listing_error(&self, error: &Error) {
        tracing::error!("{error}; until then changes to users and quotas may be missed");
        self.0.send_modify(|state| state.has_listing_error = true);
    }

    pub fn has_users(&self) -> bool {
        self.0.borrow().results.keys().any(|entity| matches!(entity, ConfigEntity::User(Some(_))))
    }

    /// Returns once one of the znodes reads differently.
    pub async fn wait_for_changes(&self, zk: &Zk) -> Changed {
        let mut receiver = self.0.subscribe();
        loop {
            let _ = receiver.wait_for(|it| it.has_listing_error || !it.results.is_empty()).await;
            tokio::time::sleep(POLL_INTERVAL).await;
            let State { results, has_listing_error } = receiver.borrow().clone();
            if has_listing_error && zk.quota_entities().await.is_ok() {
                self.0.send_modify(|state| state.has_listing_error = false);
                return Changed::Unknown;
            }
            let entities = Vec::from_iter(results.keys().cloned());
            let Ok(current) = zk.configs(&entities).await else { continue };
            let changed = entities.into_iter().zip(current).filter(|(it, now)| results[it] != *now);
            let changed = Vec::from_iter(changed.map(|(entity, _)| entity));
            if !changed.is_empty() {
                return Changed::Entities(changed);
            }
        }
    }
}

fn describe_fail_safe(entity: &ConfigEntity) -> &'static str {
    match entity {
        ConfigEntity::Topic(_) | ConfigEntity::Broker(_) => {
            "each unreadable key has its safest value: nothing is deleted, and acks=all needs \
             every replica"
        }
        _ => "an unreadable quota counts as 0, and an unreadable credential does not authenticate",
    }
}

//! `configs --describe`.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};
use zooka_admin::{Client, ConfigEntry, QuotaEntity, QuotaKind, Resource};
use zooka_zk::Zk;
use zooka_znodes::{ConfigEntity, paths};

use super::Arguments;
use super::entities::{Kind, Selection, quota_entity};
use crate::output::{self, joined, line};
use crate::tree;

pub async fn by_request(
    client: &mut Client,
    selection: &Selection,
    arguments: &Arguments,
) -> Result<()> {
    let (kinds, names) = selection.quota_filter();
    if !kinds.is_empty() {
        return quotas(client, &kinds, &names, arguments.json).await;
    }
    let resources: Vec<_> = match selection.kind() {
        _ if selection.is_one() => selection.resource()?.into_iter().collect(),
        Kind::Topics => client.cluster().await?.topics.into_keys().map(Resource::Topic).collect(),
        Kind::Brokers => {
            let each = client.brokers().await?.into_iter().map(Resource::Broker);
            each.chain([Resource::BrokerDefaults]).collect()
        }
        _ => client.brokers().await?.into_iter().map(Resource::BrokerLoggers).collect(),
    };
    let (kind, mut listed) = (selection.kind().singular(), Vec::new());
    for (resource, mut entries) in resources.iter().zip(client.explain_configs(&resources).await?) {
        entries.retain(|entry| entry.is_own || arguments.all);
        let name = match resource {
            Resource::Topic(name) => Some(name.to_string()),
            Resource::Broker(id) | Resource::BrokerLoggers(id) => Some(id.to_string()),
            Resource::BrokerDefaults => None,
        };
        if arguments.json {
            let configs: BTreeMap<_, _> = entries.iter().map(|e| (&e.name, &e.value)).collect();
            listed.push(json!({ "entity": { kind: name }, "configs": configs }));
            continue;
        }
        line(match name {
            None => format!("Default configs for {kind}s in the cluster are:"),
            Some(name) if arguments.all => format!("All configs for {kind} {name} are:"),
            Some(name) => format!("Dynamic configs for {kind} {name} are:"),
        })?;
        entries.iter().try_for_each(|entry| line(explained(entry)))?;
    }
    if arguments.json { output::json(&listed) } else { Ok(()) }
}

fn explained(ConfigEntry { name, value, is_sensitive, synonyms, .. }: &ConfigEntry) -> String {
    let pair =
        |name, value: &Option<String>| format!("{name}={}", value.as_deref().unwrap_or("null"));
    let synonyms = synonyms
        .iter()
        .map(|each| format!("{}:{}", each.source.name(), pair(&each.name, &each.value)));
    let synonyms = synonyms.collect::<Vec<_>>().join(", ");
    format!("  {} sensitive={is_sensitive} synonyms={{{synonyms}}}", pair(name, value))
}

async fn quotas(
    client: &mut Client,
    kinds: &[QuotaKind],
    names: &QuotaEntity,
    as_json: bool,
) -> Result<()> {
    let mut found = client.quotas(kinds, names).await?;
    let users = match (kinds, names.get(&QuotaKind::User)) {
        ([QuotaKind::User], name @ (None | Some(Some(_)))) => {
            match client.scram_users(name.and_then(Option::as_deref)).await {
                Err(error) if error.is_withheld() => BTreeMap::new(),
                outcome => outcome?,
            }
        }
        _ => BTreeMap::new(),
    };
    let entity_of = |user: &String| QuotaEntity::from([(QuotaKind::User, Some(user.clone()))]);
    if as_json {
        for user in users.keys() {
            found.entry(entity_of(user)).or_default();
        }
        let entry = |(entity, quotas): (&QuotaEntity, _)| {
            let mut entry = json!({ "entity": quota_json(entity), "configs": quotas });
            let user = entity.get(&QuotaKind::User).and_then(|name| users.get(name.as_ref()?));
            for (hash, iterations) in user.into_iter().flatten() {
                entry["scram_iterations"][hash.mechanism().name()] = json!(iterations);
            }
            entry
        };
        return output::json(&Vec::from_iter(found.iter().map(entry)));
    }
    for (entity, quotas) in found {
        let quotas = quotas.iter().map(|(key, value)| format!("{key}={}", java_double(*value)));
        let (entity, quotas) = (quota_name(&entity, "the "), Vec::from_iter(quotas).join(", "));
        line(format_args!("Quota configs for {entity} are {quotas}"))?;
    }
    for (user, credentials) in &users {
        let listed = credentials
            .iter()
            .map(|(hash, count)| format!("{}=iterations={count}", hash.mechanism()));
        let listed = Vec::from_iter(listed).join(", ");
        line(format_args!("SCRAM credential configs for user-principal '{user}' are {listed}"))?;
    }
    Ok(())
}

pub async fn znodes(zk: &Zk, selection: &Selection, as_json: bool) -> Result<()> {
    let (kinds, names) = selection.quota_filter();
    let entities = match selection.kind() {
        _ if selection.is_one() => vec![selection.znode()?],
        Kind::Topics => {
            let topics = tree::topic_names(zk, paths::TOPICS).await?;
            topics.into_iter().map(ConfigEntity::Topic).collect()
        }
        Kind::Brokers => {
            let entity = |name| ConfigEntity::from_relative_path(&format!("brokers/{name}"));
            zk.children("/config/brokers").await?.into_iter().filter_map(entity).collect()
        }
        _ => {
            let mut all = zk.quota_entities().await?;
            all.retain(|entity| {
                let parts = quota_entity(entity);
                parts.len() == kinds.len()
                    && kinds.iter().all(|kind| parts.contains_key(kind))
                    && names.iter().all(|(kind, name)| parts.get(kind) == Some(name))
            });
            all
        }
    };
    let mut listed = Vec::new();
    for (entity, configs) in entities.iter().zip(zk.configs(&entities).await?) {
        let configs = configs?;
        // A user's znode may be there only to hold its clients.
        if configs.is_empty() && matches!(entity, ConfigEntity::User(_)) && !selection.is_one() {
            continue;
        }
        if as_json {
            let entity = match entity {
                ConfigEntity::Topic(name) => json!({ "topic": name.as_str() }),
                ConfigEntity::Broker(id) => json!({ "broker": id.map(|id| id.to_string()) }),
                other => quota_json(&quota_entity(other)),
            };
            listed.push(json!({ "entity": entity, "configs": configs }));
        } else {
            let configs = joined(configs.iter().map(|(key, value)| format!("{key}={value}")));
            line(format_args!("Configs for {} are {configs}", old_name(entity)))?;
        }
    }
    if as_json { output::json(&listed) } else { Ok(()) }
}

/// As Kafka 2.2 wrote it.
pub fn old_name(entity: &ConfigEntity) -> String {
    match entity {
        ConfigEntity::Topic(name) => format!("topic '{name}'"),
        ConfigEntity::Broker(Some(id)) => format!("brokers '{id}'"),
        ConfigEntity::Broker(None) => "default brokers".to_owned(),
        other => quota_name(&quota_entity(other), ""),
    }
}

fn quota_name(entity: &QuotaEntity, article: &str) -> String {
    let parts = entity.iter().map(|(kind, name)| {
        let kind = ["user-principal", "client-id", "ip"][*kind as usize];
        match name {
            Some(name) => format!("{kind} '{name}'"),
            None => format!("{article}default {kind}"),
        }
    });
    Vec::from_iter(parts).join(", ")
}

fn quota_json(entity: &QuotaEntity) -> Value {
    entity
        .iter()
        .map(|(kind, name)| (["user", "client", "ip"][*kind as usize], name.clone()))
        .collect()
}

fn java_double(value: f64) -> String {
    if value == 0.0 || (1e-3..1e7).contains(&value.abs()) {
        return format!("{value:?}");
    }
    let text = format!("{value:E}");
    if text.contains('.') { text } else { text.replace('E', ".0E") }
}

#[test]
fn numbers_are_written_as_in_java() {
    assert_eq!([1024.0, 1e7, 12_345_678.0].map(java_double), ["1024.0", "1.0E7", "1.2345678E7"]);
}

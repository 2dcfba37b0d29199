//! One topic: its partitions and settings, and creating, growing and deleting it.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use zooka_admin::{NewTopic, OffsetSpec, Resource};
use zooka_types::TopicName;

use super::cluster::Sizes;
use super::{ids, optional};
use crate::http::{Request, Result};
use crate::visitors::Visitor;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Creation {
    name: String,
    partitions: Option<i32>,
    replication_factor: Option<i16>,
    #[serde(default)]
    settings: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Growth {
    count: i32,
}

pub async fn describe(visitor: &Visitor, name: &TopicName) -> Result<Value> {
    let mut client = visitor.client();
    let cluster = client.cluster_with(name).await?;
    visitor.note_brokers(&cluster);
    let all: Vec<_> = cluster.partitions().map(|(partition, _)| partition).collect();
    let starts = optional(client.log_offsets(&all, OffsetSpec::Earliest)).await.unwrap_or_default();
    let ends = optional(client.log_offsets(&all, OffsetSpec::Latest)).await.unwrap_or_default();
    drop(client);
    let sizes = Sizes::ask(visitor, &cluster, Some(&all)).await;
    let partitions = cluster.partitions().map(|(key, partition)| {
        json!({
            "partition": partition.index,
            "leader": partition.leader.map(|id| id.0),
            "replicas": ids(&partition.replicas),
            "isr": ids(&partition.isr),
            "start": starts.get(&key).map(|offset| offset.0),
            "end": ends.get(&key).map(|offset| offset.0),
            "bytes": sizes.partitions.get(&key),
        })
    });
    Ok(json!({
        "name": name.as_str(),
        "id": cluster.topics.get(name).and_then(|topic| topic.id).map(|id| id.to_string()),
        "internal": name.is_internal(),
        "running_brokers": cluster.brokers.keys().map(|id| id.0).collect::<Value>(),
        "partitions": partitions.collect::<Value>(),
    }))
}

pub async fn settings(visitor: &Visitor, name: TopicName) -> Result<Value> {
    let described = visitor.client().describe_configs(&[Resource::Topic(name)]).await?;
    let settings = described.iter().flatten().map(|entry| {
        let source = match (entry.is_own, entry.is_default) {
            (true, _) => "topic",
            (_, true) => "default",
            _ => "broker",
        };
        let value = entry.value.as_ref().filter(|_| !entry.is_sensitive);
        json!({ "name": entry.name, "value": value, "source": source })
    });
    Ok(json!({ "settings": settings.collect::<Value>() }))
}

pub async fn create(visitor: &Visitor, request: &Request) -> Result<Value> {
    let Creation { name, partitions, replication_factor, settings } = request.json()?;
    let topic = NewTopic {
        name: super::topic(&name)?,
        partitions,
        replication_factor,
        assignment: Vec::new(),
        configs: settings,
    };
    visitor.client().create_topic(&topic).await?;
    Ok(json!({}))
}

pub async fn grow(visitor: &Visitor, name: &TopicName, request: &Request) -> Result<Value> {
    let Growth { count } = request.json()?;
    visitor.client().grow_topic(name, count, &[]).await?;
    Ok(json!({}))
}

pub async fn delete(visitor: &Visitor, name: TopicName) -> Result<Value> {
    visitor.client().delete_topics(&[name]).await?;
    Ok(json!({}))
}

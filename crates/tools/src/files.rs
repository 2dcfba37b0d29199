//! The JSON files that name partitions.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use zooka_config::properties::read_text;
use zooka_types::{TopicName, TopicPartition};

/// Some two million partitions.
pub const MAX_MIB: u64 = 256;

/// One kind of entry in a file's `partitions`.
pub trait Entry: DeserializeOwned {
    const EXAMPLE: &str;

    fn place(&self) -> (&str, i32);
}

pub fn read<T>(path: &Path, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    parse(&read_text(path, MAX_MIB)?).with_context(|| format!("cannot use {path:?}"))
}

pub fn json<T: DeserializeOwned>(text: &str, example: &str) -> Result<T> {
    #[derive(Deserialize)]
    #[serde(expecting = "an object")]
    struct Versioned {
        version: Option<i64>,
    }
    let explain = |error| anyhow!("{error}; write it like {example}");
    let version = serde_json::from_str::<Versioned>(text).map_err(explain)?.version.unwrap_or(1);
    ensure!(version == 1, "it has version {version}, and only version 1 is known");
    serde_json::from_str(text).map_err(explain)
}

pub fn partitions<E: Entry>(text: &str) -> Result<BTreeMap<TopicPartition, E>> {
    #[derive(Deserialize)]
    struct File<E> {
        partitions: Vec<E>,
    }
    let example = format!(r#"{{"version":1,"partitions":[{}]}}"#, E::EXAMPLE);
    let mut entries = BTreeMap::new();
    for entry in json::<File<E>>(text, &example)?.partitions {
        let (topic, index) = entry.place();
        let partition = TopicName::new(topic.trim())?.partition(index);
        ensure!(index >= 0, "{topic:?} has partition {index}; they count from 0");
        ensure!(!entries.contains_key(&partition), "it names {partition} twice; keep one");
        entries.insert(partition, entry);
    }
    ensure!(!entries.is_empty(), "it names no partition; write it like {example}");
    Ok(entries)
}

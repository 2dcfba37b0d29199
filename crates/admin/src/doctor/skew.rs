//! Topics whose records nearly all lie in one partition.

use std::collections::HashMap;

use zooka_types::{Offset, TopicPartition};

use super::{Finding, Keys};
use crate::{Client, Cluster, OffsetSpec, Result};

const HOT_PERCENT: i64 = 90;
const ONE_KEY_PERCENT: i64 = 50;
const MIN_RECORDS: i64 = 1_000;
/// Producers keep records without a key together, a whole batch at a time.
const MIN_RECORDS_WITHOUT_KEYS: i64 = 100_000;
const SAMPLE_RECORDS: i64 = 1_000;
const SAMPLE_BYTES: i32 = 1 << 20;

fn percent(part: i64, whole: i64) -> i64 {
    (i128::from(part) * 100 / i128::from(whole.max(1))) as i64
}

pub async fn examine(client: &mut Client, cluster: &Cluster) -> Result<Vec<Finding>> {
    let partitions = cluster.partitions().map(|(partition, _)| partition).filter(|partition| {
        !partition.topic.is_internal() && cluster.partition_count(&partition.topic) > 1
    });
    let partitions: Vec<_> = partitions.collect();
    let starts = client.log_offsets(&partitions, OffsetSpec::Earliest).await?;
    let ends = client.log_offsets(&partitions, OffsetSpec::Latest).await?;
    let mut findings = Vec::new();
    for topic in partitions.chunk_by(|a, b| a.topic == b.topic) {
        let sizes = topic.iter().map(|each| Some((*ends.get(each)? - *starts.get(each)?, each)));
        // With a partition offline the shares are unknown.
        let Some(sizes) = sizes.collect::<Option<Vec<_>>>() else { continue };
        let total = sizes.iter().fold(0i64, |sum, (size, _)| sum.saturating_add(*size));
        let Some((most, partition)) = sizes.into_iter().max() else { continue };
        if total >= MIN_RECORDS && percent(most, total) >= HOT_PERCENT {
            let from = ends[partition] + -SAMPLE_RECORDS.min(most);
            let keys = keys_in(client, partition, from).await?;
            if keys != Keys::None || total >= MIN_RECORDS_WITHOUT_KEYS {
                let (partition, percent) = (partition.clone(), percent(most, total));
                findings.push(Finding::HotPartition { partition, percent, keys });
            }
        }
    }
    Ok(findings)
}

async fn keys_in(client: &mut Client, partition: &TopicPartition, from: Offset) -> Result<Keys> {
    let mut counts = HashMap::<_, i64>::new();
    let count = |record: zooka_records::Record| {
        *counts.entry(record.key.map(<[u8]>::to_vec)).or_default() += 1;
    };
    client.sample(partition, from, SAMPLE_BYTES, count).await?;
    let total = counts.values().sum();
    Ok(match counts.into_iter().max_by_key(|(_, count)| *count) {
        Some((_, count)) if percent(count, total) <= ONE_KEY_PERCENT => Keys::Many,
        Some((Some(key), count)) => Keys::One { key, percent: percent(count, total) },
        _ => Keys::None,
    })
}

//! DescribeLogDirs (key 35). v4 adds the size of each directory's volume.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use zooka_types::{ErrorCode, TopicPartition};
use zooka_wire::convert::{text, topic_name};
use zooka_wire::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use zooka_wire::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse};

use super::Context;
use crate::broker::blocking;
use crate::replicas::Partition;
use crate::storage::{Dir, FutureReplica};

pub(super) async fn handle(
    cx: Context,
    request: DescribeLogDirsRequest,
) -> DescribeLogDirsResponse {
    blocking(move || {
        let (replicas, storage) = (&cx.broker.replicas, &cx.broker.storage);
        let asked: Vec<Arc<Partition>> = match &request.topics {
            None => replicas.all().collect(),
            Some(topics) => topics
                .iter()
                .flat_map(|asked| {
                    asked.partitions.iter().filter_map(|i| replicas.get(&asked.topic, *i))
                })
                .collect(),
        };
        let futures =
            asked.iter().filter_map(|each| Some((&each.id, storage.moves.future_of(&each.id)?)));
        let futures: Vec<_> = futures.collect();
        let usable = storage.dirs.iter().map(|dir| describe(dir, &asked, &futures));
        let results = usable.chain(storage.unusable.iter().map(|path| offline(path)));
        DescribeLogDirsResponse::default().with_results(results.collect())
    })
    .await
}

fn offline(path: &Path) -> DescribeLogDirsResult {
    DescribeLogDirsResult::default()
        .with_log_dir(text(&path.to_string_lossy()))
        .with_error_code(ErrorCode::KafkaStorageError.code())
}

fn describe(
    dir: &Arc<Dir>,
    asked: &[Arc<Partition>],
    futures: &[(&TopicPartition, FutureReplica)],
) -> DescribeLogDirsResult {
    let (Ok(space), false) = (dir.logs.space(), dir.is_failed()) else {
        return offline(dir.logs.path());
    };
    let mut topics: BTreeMap<_, BTreeMap<_, _>> = BTreeMap::new();
    for (id, future) in futures.iter().filter(|(_, future)| Arc::ptr_eq(&future.dir, dir)) {
        let described = DescribeLogDirsPartition::default()
            .with_partition_index(id.index)
            .with_partition_size(future.bytes as i64)
            .with_offset_lag(future.offset_lag)
            .with_is_future_key(true);
        topics.entry(&id.topic).or_default().insert(id.index, described);
    }
    for partition in asked.iter().filter(|partition| Arc::ptr_eq(&partition.dir(), dir)) {
        if let Ok(size) = partition.inspect(|replica| Ok(replica.log.size_bytes())) {
            let described = DescribeLogDirsPartition::default()
                .with_partition_index(partition.id.index)
                .with_partition_size(size as i64);
            topics.entry(&partition.id.topic).or_default().insert(partition.id.index, described);
        }
    }
    let topics = topics.into_iter().map(|(name, partitions)| {
        let topic = DescribeLogDirsTopic::default().with_name(topic_name(name));
        topic.with_partitions(partitions.into_values().collect())
    });
    DescribeLogDirsResult::default()
        .with_log_dir(text(&dir.logs.path().to_string_lossy()))
        .with_topics(topics.collect())
        .with_total_bytes(space.total_bytes.try_into().unwrap_or(i64::MAX))
        .with_usable_bytes(space.usable_bytes.try_into().unwrap_or(i64::MAX))
}

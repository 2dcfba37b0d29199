//! AlterReplicaLogDirs (key 34): move replicas between this broker's log directories.

use std::collections::BTreeMap;
use std::path::Path;

use zooka_types::{ErrorCode, TopicName};
use zooka_wire::messages::alter_replica_log_dirs_response::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
};
use zooka_wire::messages::{AlterReplicaLogDirsRequest, AlterReplicaLogDirsResponse};

use super::Context;
use crate::Broker;
use crate::broker::blocking;

/// What a file's name leaves for `topic-partition`, beside the tag of a `-future` directory.
const MAX_REPLICA_NAME_BYTES: usize = 255 - 40;

pub(super) async fn handle(
    cx: Context,
    request: AlterReplicaLogDirsRequest,
) -> AlterReplicaLogDirsResponse {
    blocking(move || {
        // Of two directories for one replica, the last counts.
        let mut wanted: BTreeMap<_, BTreeMap<_, _>> = BTreeMap::new();
        for dir in &request.dirs {
            for topic in &dir.topics {
                let paths = topic.partitions.iter().map(|index| (*index, dir.path.as_str()));
                wanted.entry(&topic.name).or_default().extend(paths);
            }
        }
        let results = wanted.into_iter().map(|(name, paths)| {
            let partitions = paths.into_iter().map(|(index, path)| {
                let error = alter(&cx.broker, name, index, Path::new(path)).err();
                AlterReplicaLogDirPartitionResult::default()
                    .with_partition_index(index)
                    .with_error_code(error.map_or(0, ErrorCode::code))
            });
            AlterReplicaLogDirTopicResult::default()
                .with_topic_name(name.clone())
                .with_partitions(partitions.collect())
        });
        AlterReplicaLogDirsResponse::default().with_results(results.collect())
    })
    .await
}

pub(super) fn refuse(
    request: AlterReplicaLogDirsRequest,
    code: i16,
) -> AlterReplicaLogDirsResponse {
    let refused = AlterReplicaLogDirPartitionResult::default().with_error_code(code);
    let results = request.dirs.into_iter().flat_map(|dir| dir.topics).map(|topic| {
        let indexes = topic.partitions.into_iter();
        AlterReplicaLogDirTopicResult::default()
            .with_topic_name(topic.name)
            .with_partitions(indexes.map(|at| refused.clone().with_partition_index(at)).collect())
    });
    AlterReplicaLogDirsResponse::default().with_results(results.collect())
}

fn alter(broker: &Broker, topic: &str, index: i32, path: &Path) -> Result<(), ErrorCode> {
    let storage = &broker.storage;
    if format!("{topic}-{index}").len() > MAX_REPLICA_NAME_BYTES {
        return Err(ErrorCode::InvalidTopicException);
    }
    let Some(target) = storage.live_dirs().find(|dir| dir.logs.path() == path) else {
        let is_ours = broker.config().log_dirs().iter().any(|ours| ours == path);
        return Err(if is_ours { ErrorCode::KafkaStorageError } else { ErrorCode::LogDirNotFound });
    };
    let moved = match broker.partition(topic, index) {
        // The failed directory may hold a copy already, and two must not meet at the next start.
        Ok(_) if storage.has_offline_dirs() => Err(ErrorCode::KafkaStorageError),
        Ok(partition) => storage.moves.begin(&partition, target),
        Err(code) => {
            // A reassignment names the directory before the controller names the replica.
            if let Ok(topic) = TopicName::new(topic) {
                storage.moves.wish(topic.partition(index), target);
            }
            Err(code)
        }
    };
    moved.map_err(|code| match code {
        ErrorCode::NotLeaderOrFollower => ErrorCode::ReplicaNotAvailable,
        other => other,
    })
}

//! The offsets of version 0: decimal text in `/consumers/<group>/offsets/<topic>/<partition>`,
//! where consumers that speak to ZooKeeper themselves also keep theirs.

use futures_util::{StreamExt, stream};
use zooka_groups::CommittedOffset;
use zooka_types::{ErrorCode, Timestamp, TopicPartition};
use zooka_zk::Zk;
use zooka_znodes::{Op, ZkError};

use super::existing;
use crate::{Broker, coordinator};

/// Writes in flight together share ZooKeeper's syncs.
const PIPELINED_WRITES: usize = 64;

/// As in Kafka, each '/' in a group id makes another level of znodes.
const MAX_GROUP_LEVELS: usize = 32;

/// What Kafka answers to every failure of these requests.
const FAILED: ErrorCode = ErrorCode::UnknownServerError;

fn path(group: &str, partition: &TopicPartition) -> String {
    format!("/consumers/{group}/offsets/{}/{}", partition.topic, partition.index)
}

fn check_group(group: &str) -> Result<(), ErrorCode> {
    let mut levels = group.split('/').enumerate();
    let is_legal =
        levels.all(|(depth, name)| depth < MAX_GROUP_LEVELS && !matches!(name, "" | "." | ".."));
    if is_legal && group.len() <= zooka_groups::format::MAX_TEXT_BYTES {
        Ok(())
    } else {
        Err(FAILED)
    }
}

fn report(error: zooka_zk::Error) -> ErrorCode {
    tracing::warn!("an offset in ZooKeeper is out of reach: {error}");
    FAILED
}

pub(super) async fn commit(
    broker: &Broker,
    group: &str,
    offsets: Vec<(TopicPartition, CommittedOffset)>,
) -> Vec<Result<(), ErrorCode>> {
    let settings = &coordinator::settings(&broker.config());
    let writes = offsets.into_iter().map(|(partition, offset)| async move {
        // The metadata is not stored, but it has the same limit.
        if !settings.metadata_fits(&offset.metadata) {
            return Err(ErrorCode::OffsetMetadataTooLarge);
        }
        check_group(group)?;
        store(&broker.zk, &path(group, &partition), offset.offset).await.map_err(report)
    });
    stream::iter(writes).buffered(PIPELINED_WRITES).collect().await
}

async fn store(zk: &Zk, path: &str, offset: i64) -> Result<(), zooka_zk::Error> {
    let data = || offset.to_string().into_bytes();
    let set = || zk.multi(vec![Op::set(path, data(), None)]);
    match set().await {
        Err(error) if error.zk() == Some(ZkError::NoNode) => {}
        outcome => return outcome.map(drop),
    }
    let parents = path.match_indices('/').skip(2).map(|(end, _)| Op::create_empty(&path[..end]));
    for op in parents.chain([Op::create(path, data())]).collect::<Vec<_>>() {
        match zk.multi(vec![op]).await {
            Err(error) if error.zk() != Some(ZkError::NodeExists) => return Err(error),
            _ => {}
        }
    }
    // Another commit may have created it first.
    set().await.map(drop)
}

/// Partitions that do not exist or have no offset are left out.
pub(super) async fn fetch(
    broker: &Broker,
    group: &str,
    mut partitions: Vec<TopicPartition>,
) -> Result<Vec<(TopicPartition, Result<Option<CommittedOffset>, ErrorCode>)>, ErrorCode> {
    check_group(group)?;
    broker.introduced.wait().await;
    let view = broker.cluster.view();
    partitions.retain(|partition| existing(&view, &partition.topic, partition.index).is_ok());
    let paths: Vec<_> = partitions.iter().map(|partition| path(group, partition)).collect();
    let nodes = broker.zk.get_all(paths).await.map_err(report)?;
    let found = partitions.into_iter().zip(nodes).filter_map(|(partition, node)| {
        let offset = String::from_utf8_lossy(&node?.data).parse().or(Err(FAILED));
        let committed = |offset| CommittedOffset {
            topic_id: None,
            offset,
            leader_epoch: None,
            metadata: Default::default(),
            committed_at: Timestamp::NONE,
            expires_at: None,
        };
        Some((partition, offset.map(committed).map(Some)))
    });
    Ok(found.collect())
}

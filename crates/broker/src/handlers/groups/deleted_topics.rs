//! Finds the offsets of deleted topics. A coordinator that was down during a deletion still has them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::timeout;
use zooka_types::{ErrorCode, TopicId, TopicName};
use zooka_znodes::{Topic, paths};

use crate::Broker;

const ZOOKEEPER_TIMEOUT: Duration = Duration::from_secs(1);

/// Returns the ids among `topics` that have been deleted, and has their offsets removed.
pub(super) async fn find_deleted_topic_ids(
    broker: &Broker,
    topics: Vec<(&TopicName, TopicId)>,
) -> Result<BTreeSet<TopicId>, ErrorCode> {
    let view = broker.cluster.view();
    let unknown_topics = topics.into_iter().filter(|(_, id)| view.topic_name(*id).is_none());
    let unknown_topics: BTreeMap<_, _> = unknown_topics.map(|(name, id)| (id, name)).collect();
    // The view can lag behind that of the coordinator that accepted the commit.
    let checks = unknown_topics.into_iter().map(|(id, name)| async move {
        let path = paths::topic(name);
        let Ok(Ok(znode)) = timeout(ZOOKEEPER_TIMEOUT, broker.zk.read_latest::<Topic>(&path)).await
        else {
            return Err(ErrorCode::CoordinatorLoadInProgress);
        };
        let is_deleted = znode.is_none_or(|(topic, _)| topic.id.is_some_and(|other| other != id));
        Ok(is_deleted.then_some(id))
    });
    let deleted_ids = try_join_all(Vec::from_iter(checks)).await?.into_iter().flatten().collect();
    broker.groups.delete_offsets_by_topic_id(&deleted_ids);
    Ok(deleted_ids)
}

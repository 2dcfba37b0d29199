//! The cluster as the controller last described it: an immutable snapshot, swapped whole.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::sync::Notify;
use zooka_types::{
    BrokerId, BrokerInfo, HostPort, LeaderEpoch, ListenerName, TopicId, TopicName, TopicPartition,
};
use zooka_wire::Redirect;

/// A clone shares nearly everything, so a change to one partition costs little.
#[derive(Debug, Clone, Default)]
pub(crate) struct ClusterView {
    pub controller: Option<BrokerId>,
    /// The live ones.
    pub brokers: Arc<BTreeMap<BrokerId, BrokerInfo>>,
    pub topics: imbl::OrdMap<TopicName, TopicView>,
    names: imbl::HashMap<TopicId, TopicName>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct TopicView {
    pub id: Option<TopicId>,
    pub partitions: imbl::OrdMap<i32, Arc<PartitionView>>,
}

#[derive(Debug)]
pub(crate) struct PartitionView {
    pub leader: Option<BrokerId>,
    pub leader_epoch: LeaderEpoch,
    pub replicas: Vec<BrokerId>,
    pub isr: Vec<BrokerId>,
    pub offline: Vec<BrokerId>,
}

impl ClusterView {
    pub fn topic_name(&self, id: TopicId) -> Option<&TopicName> {
        self.names.get(&id)
    }

    pub fn partition(&self, topic: &str, index: i32) -> Option<&PartitionView> {
        self.topics.get(topic)?.partitions.get(&index).map(Arc::as_ref)
    }

    /// Where a live broker is reached by `listener`.
    pub fn address(&self, id: BrokerId, listener: &ListenerName) -> Option<&HostPort> {
        Some(&self.brokers.get(&id)?.endpoint(listener)?.address)
    }

    /// The partition's live leader, as a client of `listener` reaches it.
    pub fn leader(&self, topic: &str, index: i32, listener: &ListenerName) -> Option<Redirect> {
        let partition = self.partition(topic, index)?;
        let leader = partition.leader?;
        Some(Redirect {
            leader,
            epoch: partition.leader_epoch,
            address: self.address(leader, listener)?.clone(),
            rack: self.brokers.get(&leader)?.rack.clone(),
        })
    }

    pub fn set_partition(
        &mut self,
        partition: &TopicPartition,
        topic_id: Option<TopicId>,
        view: PartitionView,
    ) {
        let topic = self.topics.entry(partition.topic.clone()).or_default();
        if let Some(id) = topic_id.filter(|id| topic.id != Some(*id)) {
            // The name now belongs to a new topic, whose predecessor's end we missed.
            if let Some(previous) = topic.id.replace(id) {
                self.names.remove(&previous);
                topic.partitions.clear();
            }
            self.names.insert(id, partition.topic.clone());
        }
        topic.partitions.insert(partition.index, Arc::new(view));
    }

    pub fn remove_partition(&mut self, partition: &TopicPartition) {
        let Some(topic) = self.topics.get_mut(&partition.topic) else { return };
        topic.partitions.remove(&partition.index);
        if topic.partitions.is_empty() {
            if let Some(id) = topic.id {
                self.names.remove(&id);
            }
            self.topics.remove(&partition.topic);
        }
    }
}

#[derive(Default)]
pub(crate) struct Cluster {
    view: ArcSwap<ClusterView>,
    changed: Notify,
}

impl Cluster {
    pub fn view(&self) -> Arc<ClusterView> {
        self.view.load_full()
    }

    /// The caller holds `Broker::obey`'s turn, so no update is lost.
    pub fn publish(&self, view: ClusterView) {
        self.view.store(Arc::new(view));
        self.changed.notify_waiters();
    }

    /// Waits until `find` finds something in the view, or for `limit`.
    pub async fn wait_for<T>(
        &self,
        limit: Duration,
        mut find: impl FnMut(&ClusterView) -> Option<T>,
    ) -> Option<T> {
        let search = async {
            loop {
                let changed = self.changed.notified();
                if let Some(found) = find(&self.view()) {
                    return found;
                }
                changed.await;
            }
        };
        tokio::time::timeout(limit, search).await.ok()
    }
}

//! The replicas that this broker holds.

mod fetcher;
mod follower_session;
mod isr;
mod partition;
mod roles;
mod throttle;
mod watch;

pub(crate) use isr::{drop_laggards, send_proposals};
pub(crate) use partition::{Commit, Partition, Stored};
pub(crate) use roles::{Stop, assume_roles, stop_replicas, take_failed_offline};
pub(crate) use throttle::Side;
pub(crate) use watch::{Interest, Watcher};

use std::sync::Arc;

use arc_swap::ArcSwap;
use zooka_log::LogConfig;
use zooka_types::{ErrorCode, ListenerName, Offset, TopicName, TopicPartition};
use zooka_wire::Redirect;

use crate::Broker;
use crate::storage::Dir;

type Index = imbl::HashMap<TopicName, imbl::OrdMap<i32, Arc<Partition>>>;

#[derive(Default)]
pub(crate) struct Replicas {
    /// Read without a lock. Changed only by a command of the controller, one at a time.
    index: ArcSwap<Index>,
    pub fetchers: fetcher::Fetchers,
    pub proposals: Arc<isr::Proposals>,
    pub throttles: throttle::Throttles,
}

impl Replicas {
    pub fn get(&self, topic: &str, index: i32) -> Option<Arc<Partition>> {
        self.index.load().get(topic)?.get(&index).cloned()
    }

    pub fn of_topic(&self, topic: &str) -> impl Iterator<Item = Arc<Partition>> + use<> {
        let partitions = self.index.load().get(topic).cloned().unwrap_or_default();
        partitions.into_iter().map(|(_, partition)| partition)
    }

    pub fn all(&self) -> impl Iterator<Item = Arc<Partition>> + use<> {
        self.of_topics(|_| true)
    }

    /// It costs one look for each topic that does not suit, whatever its size.
    pub fn with_settings(
        &self,
        suit: fn(&LogConfig) -> bool,
    ) -> std::vec::IntoIter<Arc<Partition>> {
        self.of_topics(|first| suit(&first.settings().log))
    }

    /// A topic is chosen by its first partition.
    fn of_topics(&self, choose: impl Fn(&Partition) -> bool) -> std::vec::IntoIter<Arc<Partition>> {
        let index = self.index.load();
        let topics = index.values().filter(|topic| topic.get_min().is_some_and(|it| choose(&it.1)));
        topics.flat_map(|topic| topic.values().cloned()).collect::<Vec<_>>().into_iter()
    }

    pub fn in_dir(&self, dir: &Arc<Dir>) -> impl Iterator<Item = Arc<Partition>> {
        self.all().filter(move |partition| Arc::ptr_eq(&partition.dir(), dir))
    }

    pub fn high_watermarks(&self, dir: &Arc<Dir>) -> Vec<(TopicPartition, Offset)> {
        let with_mark = |partition: Arc<Partition>| {
            let mark = partition.inspect(|replica| Ok(replica.high_watermark())).ok()?;
            Some((partition.id.clone(), mark))
        };
        self.in_dir(dir).filter_map(with_mark).collect()
    }

    pub fn insert(&self, partition: Arc<Partition>) {
        let mut index = Index::clone(&self.index.load());
        index.entry(partition.id.topic.clone()).or_default().insert(partition.id.index, partition);
        self.index.store(Arc::new(index));
    }

    fn remove(&self, id: &TopicPartition) {
        let mut index = Index::clone(&self.index.load());
        if let Some(topic) = index.get_mut(&id.topic) {
            topic.remove(&id.index);
            if topic.is_empty() {
                index.remove(&id.topic);
            }
        }
        self.index.store(Arc::new(index));
    }
}

impl Broker {
    /// The replica that a client asks for, or the code that says why it is not here.
    pub fn partition(&self, topic: &str, index: i32) -> Result<Arc<Partition>, ErrorCode> {
        // A request may list a very long name once, and very many partitions under it.
        if topic.len() > TopicName::MAX_LENGTH {
            return Err(ErrorCode::UnknownTopicOrPartition);
        }
        self.replicas.get(topic, index).ok_or_else(|| {
            match self.cluster.view().partition(topic, index) {
                Some(_) => ErrorCode::NotLeaderOrFollower,
                None => ErrorCode::UnknownTopicOrPartition,
            }
        })
    }

    /// Where to send a client that has come to the wrong broker, if we know better.
    pub fn redirect(&self, topic: &str, index: i32, by: &ListenerName) -> Option<Box<Redirect>> {
        let leader = self.cluster.view().leader(topic, index, by)?;
        (leader.leader != self.id).then(|| Box::new(leader))
    }
}

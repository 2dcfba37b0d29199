//! The cluster's topics, for the groups whose partitions the coordinator assigns.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use zooka_types::{ApiError, ErrorCode, TopicId, TopicName};

/// A partition takes four bytes in a request, and ten times that on its way into a set.
const MAX_CLAIMED: usize = 1 << 20;

/// As the consumer protocol names them: by topic id and index.
pub type Partitions = BTreeSet<(TopicId, i32)>;

/// Gives the same `Arc` while no topic changes, and `None` until the topics are known.
pub type CatalogSource = Box<dyn Fn() -> Option<Arc<Catalog>> + Send>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Topic {
    pub id: TopicId,
    pub partitions: i32,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Catalog {
    topics: BTreeMap<TopicName, Topic>,
    names: BTreeMap<TopicId, TopicName>,
}

impl FromIterator<(TopicName, Topic)> for Catalog {
    fn from_iter<I: IntoIterator<Item = (TopicName, Topic)>>(topics: I) -> Catalog {
        let topics: BTreeMap<_, _> = topics.into_iter().collect();
        let names = topics.iter().map(|(name, topic)| (topic.id, name.clone())).collect();
        Catalog { topics, names }
    }
}

/// Some partitions of one topic.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Share {
    pub id: TopicId,
    pub name: TopicName,
    pub indexes: Vec<i32>,
}

impl Catalog {
    pub fn topics(&self) -> &BTreeMap<TopicName, Topic> {
        &self.topics
    }

    /// Leaves out the partitions of deleted topics.
    pub fn shares(&self, partitions: &Partitions) -> Vec<Share> {
        let named = |(id, indexes)| Some(Share { id, name: self.names.get(&id)?.clone(), indexes });
        by_topic(partitions).into_iter().filter_map(named).collect()
    }

    /// Leaves out the partitions that do not exist.
    pub(crate) fn partitions(&self, named: &[(TopicName, Vec<i32>)]) -> Partitions {
        let known = named.iter().filter_map(|(name, all)| Some((self.topics.get(name)?, all)));
        let existing = known.flat_map(|(topic, indexes)| {
            let indexes = indexes.iter().filter(|index| (0..topic.partitions).contains(index));
            indexes.map(|index| (topic.id, *index))
        });
        existing.collect()
    }
}

pub fn by_topic(partitions: &Partitions) -> Vec<(TopicId, Vec<i32>)> {
    let mut topics = Vec::<(TopicId, Vec<i32>)>::new();
    for &(id, index) in partitions {
        match topics.last_mut() {
            Some((last, indexes)) if *last == id => indexes.push(index),
            _ => topics.push((id, vec![index])),
        }
    }
    topics
}

/// The partitions that a member says it owns.
pub fn claimed(topics: &[(TopicId, Vec<i32>)]) -> Result<Partitions, ApiError> {
    if topics.iter().map(|(_, indexes)| indexes.len()).sum::<usize>() > MAX_CLAIMED {
        return Err(ErrorCode::InvalidRequest
            .because(format_args!("a member owns at most {MAX_CLAIMED} partitions")));
    }
    Ok(topics.iter().flat_map(|(id, indexes)| indexes.iter().map(|index| (*id, *index))).collect())
}
